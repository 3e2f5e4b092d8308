"""A job's work folder: fill it, and tell what the job changed. No process of the job may be alive meanwhile.

Layers are copied for each job. A job can set every one of a file's times and hang further streams on it, so
no look at a copy could show that it is fit for the next.
"""

import sys

assert sys.platform == "win32"

import ntpath
import os
import shutil
from collections.abc import Iterator

import trio

from moorage.confinement import workspace
from moorage.confinement.interface import Change, Launch
from moorage.confinement.windows import access, commands, folders
from moorage.confinement.windows.endings import CannotExecute
from moorage.model import names
from moorage.model.files import link_stays_inside

_LONGEST_NAME = 255
_RUNNABLE = tuple(commands.PATHEXT.lower().split(";"))


class WorkFolder:
    def __init__(self, top: str) -> None:
        self._top = top
        self._time_ns = workspace.past_ns()
        self._given: dict[str, tuple[folders.Kind, int, object]] = {}
        """Each input's kind, mode and mark."""
        self._spellings: dict[str, str] = {}

    def fill(self, launch: Launch) -> str:
        """In a Trio thread. Return the folder in which the job starts."""
        for layer in map(os.path.abspath, launch.layers):
            os.stat(layer)  # A walk would take a missing one for an empty one.
            for path, source, kind in folders.walk(layer, idle=False):
                self._place(path, kind, os.readlink(source) if kind == "link" else source, 0o644)
        for each in launch.placements:
            self._place(each.path, each.kind, each.source, each.mode)
        return self._place(launch.cwd, "folder", "", 0o755)

    def changes(self) -> Iterator[Change]:
        for path, full, kind in folders.walk(self._top, idle=True):
            was, mode, mark = self._given.get(path, (None, 0, None))
            if was == kind and mark == _mark(full, kind):
                continue
            if kind == "file":
                folders.insisting(lambda each: open(each, "rb").close(), full)
                if was != "file":
                    mode = 0o755 if path.lower().endswith(_RUNNABLE) else 0o644
                yield Change(path, kind, full, mode & 0o777, os.lstat(full).st_size)
            elif kind == "link":
                if target := _target(full):
                    yield Change(path, kind, target, 0o777, 0)
            elif not folders.insisting(os.listdir, full):
                yield Change(path, kind, "", 0o755, 0)

    def _place(self, path: str, kind: folders.Kind, source: str, mode: int) -> str:
        trio.from_thread.check_cancelled()
        parts = [part for part in path.split("/") if part not in ("", ".")]
        if ".." in parts or path.startswith("/"):
            raise CannotExecute(f"{path!r} is not a path inside the work folder")
        for part in parts:
            long = (
                f"it has a name longer than {_LONGEST_NAME} characters" if len(part) > _LONGEST_NAME else ""
            )
            if why := long or names.fault(part, "windows"):
                raise CannotExecute(f"{path!r} cannot exist on the node: {why}")
        for depth in range(1, len(parts)):
            self._make("/".join(parts[:depth]), "folder", "", 0o755)
        if parts:
            self._make("/".join(parts), kind, source, mode)
        return ntpath.join(self._top, *parts)

    def _make(self, path: str, kind: folders.Kind, source: str, mode: int) -> None:
        full = access.verbatim(ntpath.join(self._top, *path.split("/")))
        present = folders.kind_of(full)
        first = self._spellings.setdefault(names.folded(path, "windows"), path)
        if present == kind == "folder":
            return
        if present:
            if first != path:
                raise CannotExecute(f"Windows takes the inputs {first!r} and {path!r} for one name")
            folders.remove(full)
        if kind == "folder":
            os.mkdir(full)
        elif kind == "link":
            _link(path, source, full)
        else:
            shutil.copyfile(source, full)
            os.utime(full, ns=(self._time_ns, self._time_ns))
        self._given[self._as_on_disk(path)] = (kind, mode, _mark(full, kind))

    def _as_on_disk(self, path: str) -> str:
        """Two folders whose names differ by case are one, under the name that came first."""
        parts = path.split("/")
        steps = ("/".join(parts[:depth]) for depth in range(1, len(parts) + 1))
        return "/".join(self._spellings[names.folded(step, "windows")].rpartition("/")[2] for step in steps)


def _mark(path: str, kind: folders.Kind) -> object:
    if kind != "file":
        return _target(path) if kind == "link" else None
    status = folders.insisting(os.lstat, path)
    return status.st_ino, status.st_size, status.st_mtime_ns


def _target(link: str) -> str:
    """Empty for what is no link, but a socket or the like."""
    try:
        return os.readlink(link).removeprefix("\\\\?\\").replace("\\", "/")
    except (OSError, ValueError):
        return ""


def _link(path: str, target: str, full: str) -> None:
    """To make one, Windows looks at its target, and a target may name another machine."""
    if not link_stays_inside(path, target) or "\\" in target or ":" in target:
        raise CannotExecute(f"the link {path!r} leads out of the work folder")
    try:
        os.symlink(target.replace("/", "\\"), full)
        os.lstat(full)
    except OSError:
        raise CannotExecute(
            f"{path!r} is a link, which Windows lets few users make; send its target"
        ) from None
