"""File names that go from one system to another. Linux takes any name, and tells any two apart. macOS takes
two for one if they differ only by case or by how an accent is encoded. Windows ignores case, and reads some
names as devices, streams, other folders or other files."""

import os.path
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from moorage.model.systems import TITLES

LINK_SUFFIX = ".link"
"""On the text file that stands for a link, and holds its target."""

_FORBIDDEN = frozenset('<>:"\\|?*').union(map(chr, range(32)))
_DEVICES = frozenset(
    [
        "CON",
        "PRN",
        "AUX",
        "NUL",
        "CONIN$",
        "CONOUT$",
        *(a + b for a in ("COM", "LPT") for b in "123456789¹²³"),
    ]
)
_GIT = re.compile(r"(\.git|git~[0-9]+)[. ]*(:.*)?", re.DOTALL)


def is_gits(path: str) -> bool:
    """Whether some file system takes a part of it for `.git`. They ignore case, invisible characters and
    final dots, and have short names and streams."""
    visible = path if path.isascii() else "".join(c for c in path if unicodedata.category(c) != "Cf")
    return any(map(_GIT.fullmatch, re.split(r"[/\\]", unicodedata.normalize("NFKC", visible).casefold())))


def fault(name: str, system: str) -> str:
    """Why nothing can be called that on the system, or nothing. `name` is one part of a path."""
    if system == "linux":
        return ""
    if not name.isascii() and any(map(_is_stray_byte, name)):
        return f"{TITLES.get(system, system)} takes only names that are valid Unicode"
    if system != "windows":
        return ""
    if not _FORBIDDEN.isdisjoint(name):
        return f"Windows allows no {min(_FORBIDDEN.intersection(name))!r} in a name"
    if name.endswith((".", " ")):
        return "Windows drops a dot or a space at the end of a name"
    if (stem := name.partition(".")[0].rstrip(" ").upper()) in _DEVICES:
        return f"Windows takes the name for the device {stem}"
    return ""


def _is_stray_byte(character: str) -> bool:
    return "\ud800" <= character <= "\udfff"


def folded(path: str, system: str) -> str:
    """Equal for paths that the system's usual file system takes for one."""
    if system == "windows":  # It maps each letter to one capital, so ß is not SS.
        return "".join(each if len(each.upper()) > 1 else each.upper() for each in path)
    if system == "macos":
        return unicodedata.normalize("NFD", unicodedata.normalize("NFD", path).casefold())
    return path


def _mended(name: str, system: str) -> str:
    """With what is at fault written as in a URL."""

    def escaped(character: str) -> str:
        return f"%{ord(character) & 0xFF:02X}"

    forbidden = _FORBIDDEN if system == "windows" else frozenset()
    name = "".join(escaped(each) if each in forbidden or _is_stray_byte(each) else each for each in name)
    if system == "windows" and name.endswith((".", " ")):
        name = name[:-1] + escaped(name[-1])
    return f"_{name}" if fault(name, system) else name


def _is_short(name: str) -> bool:
    """Whether it has the form of the second name that Windows gives to a file with a long one."""
    stem, _, extension = name.partition(".")
    start, tilde, number = stem.rpartition("~")
    return bool(start and tilde and number.isdigit() and len(stem) <= 8 and len(extension) <= 3)


class Spelt(NamedTuple):
    path: str
    """One that the system can hold, and that no other file has."""
    why: str = ""
    """Why that is not the path which was asked for."""


class Spelling:
    """The names that a set of files get on one system. The first to ask for a name keeps it."""

    def __init__(self, system: str) -> None:
        self._system = system
        self._spelt: dict[tuple[str, bool], Spelt] = {}
        self._holders: dict[str, tuple[str, bool]] = {}

    def of(self, path: str, kind: str) -> Spelt:
        spelt, asked, names = Spelt(""), "", path.split("/")
        for depth, name in enumerate(names, 1):
            asked, each = f"{asked}/{name}" if asked else name, kind if depth == len(names) else "folder"
            if (key := (asked, each == "folder")) not in self._spelt:
                self._spelt[key] = self._choose(spelt, asked, name, each)
            spelt = self._spelt[key]
        return spelt

    def _choose(self, parent: Spelt, asked: str, name: str, kind: str) -> Spelt:
        system, is_folder = self._system, kind == "folder"
        if why := fault(name, system):
            name = _mended(name, system)
        if system == "windows" and _is_short(name):
            name, why = name.replace("~", "%7E"), why or "Windows may take it for another file's short name"
        if system == "windows" and kind == "link":
            name, why = name + LINK_SUFFIX, why or "it is a link, which Windows lets few users make"
        stem, extension = os.path.splitext(name)
        number, above = 1, f"{parent.path}/" if parent.path else ""
        while True:
            holder, holds_folder = self._holders.setdefault(folded(above + name, system), (asked, is_folder))
            if (holder, holds_folder) == (asked, is_folder) or (is_folder and holds_folder and not why):
                return Spelt(above + name, parent.why or why)
            why = why or f"{TITLES.get(system, system)} takes {asked!r} and {holder!r} for one name"
            name = f"{stem}-{(number := number + 1)}{extension}"


def unfitting(files: Iterable[tuple[str, str]], system: str) -> str:
    """Why a node cannot hold these paths, each given with its kind, just as they are. Or nothing."""
    spelling = Spelling(system)
    for path, kind in files:
        if why := spelling.of(path, kind).why:
            return f"its input {path[:300]!r} cannot exist on the node: {why}"
    return ""
