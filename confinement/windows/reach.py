"""Which paths a sandbox is given. Windows ignores case, and an AppContainer ignores any refusal."""

import sys

assert sys.platform == "win32"

import ctypes
import ntpath
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache

from moorage.confinement.interface import GrantError, Policy
from moorage.confinement.windows import calls, folders
from moorage.confinement.windows import layouts as win
from moorage.model import names

PROGRAM_FOLDERS = ("ProgramFiles", "ProgramFiles(x86)", "ProgramFiles(Arm)", "ProgramW6432")

_LINKS_FOLLOWED = 8
_PATHS_REMEMBERED = 1024


@cache
def windows_folder() -> str:
    calls.GetSystemWindowsDirectoryW(found := ctypes.create_unicode_buffer(win.MAX_PATH), len(found))
    return found.value


def system_folders() -> list[str]:
    """Windows opens these to every AppContainer."""
    return [windows_folder(), *(os.environ[name] for name in PROGRAM_FOLDERS if os.environ.get(name))]


def own_python() -> str:
    """In a virtual environment, `sys.executable` only starts this one."""
    return os.path.realpath(ntpath.join(sys.base_prefix, "python.exe"))


def within(path: str, tops: Iterable[str]) -> bool:
    """By their text alone."""
    return _folded(path).startswith(tuple(map(_folded, tops)))


@lru_cache(_PATHS_REMEMBERED)
def _folded(path: str) -> str:
    return names.folded(path, "windows").rstrip("\\") + "\\"


def is_plain(path: str) -> bool:
    """On a drive, in its simplest form, and with no name that Windows would read as something else."""
    drive, *parts = path.split("\\")
    on_a_drive = len(drive) == 2 and drive[0].isalpha() and drive[1] == ":" and bool(parts)
    return on_a_drive and (parts == [""] or all(part and not names.fault(part, "windows") for part in parts))


def is_shown(path: str, shown: Sequence[str], private: Sequence[str], kind: folders.Kind) -> bool:
    """Whether it is a file, or a folder, among those shown. A link's target is judged before it is read."""
    for _ in range(_LINKS_FOLLOWED):
        if not (is_plain(path) and within(path, shown)):
            return False
        if (link := _first_link(path)) is None:
            if folders.kind_of(path) != kind:
                return False
            real = os.path.realpath(path)  # It spells short names out.
            own = [top for top in shown if within(top, private)]
            return within(real, own) or not within(real, private)
        try:
            target = os.readlink(link).removeprefix("\\\\?\\")
        except (OSError, ValueError):  # One of the Store's stubs, say.
            return False
        path = ntpath.normpath(ntpath.join(ntpath.dirname(link), target) + path[len(link) :])
    return False


def _first_link(path: str) -> str | None:
    parts = path.split("\\")
    steps = ("\\".join(parts[:depth]) for depth in range(2, len(parts) + 1))
    return next((step for step in steps if folders.kind_of(step) == "link"), None)


def check_shares(policy: Policy, private: Sequence[str]) -> None:
    for path in (*policy.read, *policy.write):
        if not is_plain(path):
            raise GrantError(f"{path!r} is not an absolute path on a drive, in its simplest form.")
        if len(path) == len("C:\\"):
            raise GrantError(f"{path} is a whole drive. Share a folder on it.")
        if within(path, private):
            raise GrantError(f"{path} is private to Moorage, and cannot be shared.")
        if _first_link(path) or not within(os.path.realpath(path), [path]):
            raise GrantError(f"{path} goes through a link or a short name. Share {os.path.realpath(path)}.")
        if folders.kind_of(path) is None:
            raise GrantError(f"{path} does not exist on the node.")
        if path not in policy.write and within(path, policy.write):
            raise GrantError(f"{path} lies in a writable share, where Windows cannot keep it read-only.")


def around(path: str, private: Sequence[str]) -> Iterator[str]:
    """The path; or if something private lies in it, all that it holds but that and the folders above that."""
    pending = [path]
    while pending:
        if within(path := pending.pop(), private):
            continue
        if not any(within(each, [path]) for each in private):
            yield path
        elif folders.kind_of(path) == "folder":
            inside = (ntpath.join(path, name) for name in os.listdir(path))
            pending += [each for each in inside if folders.kind_of(each) in ("file", "folder")]
