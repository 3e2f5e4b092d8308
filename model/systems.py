"""The systems that a node may run, what people call them, and how a path on one is written."""

import posixpath
from collections.abc import Iterable

from moorage.model.files import is_inside

TITLES = {"linux": "Linux", "macos": "macOS", "windows": "Windows"}

_SPELLINGS = {
    "os": {"darwin": "macos", "mac": "macos", "osx": "macos", "win": "windows", "win32": "windows"},
    "arch": {"amd64": "x86_64", "x64": "x86_64", "x86-64": "x86_64", "arm64": "aarch64"},
}


def usual(key: str, value: str) -> str:
    """The one spelling of a label's value, if it is `os` or `arch`."""
    return _SPELLINGS[key].get(value.lower(), value.lower()) if key in _SPELLINGS else value


def is_for_windows(on: Iterable[str]) -> bool:
    """Whether --on allows no other system. Scripts are then PowerShell's."""
    return any(text.startswith("os=") and usual("os", text[3:]) == "windows" for text in on)


def has_drive(path: str) -> bool:
    return path[1:3] in (":/", ":\\") and path[0].isascii() and path[0].isalpha()


def node_path(text: str) -> str | None:
    """The plain form of an absolute path on a node, whatever system it was typed on. Else None."""
    if has_drive(text):
        return f"{text[0].upper()}:" + posixpath.normpath("/" + text[2:].replace("\\", "/").lstrip("/"))
    return posixpath.normpath(text) if text.startswith("/") else None


def is_plain_node_path(path: str) -> bool:
    if has_drive(path):
        return path == node_path(path) and (len(path) == 3 or is_inside(path[3:]))
    return path == "/" or (path.startswith("/") and is_inside(path[1:]))
