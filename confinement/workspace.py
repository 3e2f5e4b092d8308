"""A job's work folder: fill it, tell what the job changed, and put it back. For any system.

Layers are copied once, and between jobs only what changed is copied again. A change is known by a file's
inode, size, mode and times, so no content is read. No process of a job may be alive during any call.
"""

from __future__ import annotations

import os
import stat
import time

from moorage.confinement import trees

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

    Owner = tuple[int, int] | None
    Mark = tuple[int, ...]
    Input = tuple[str, str, str, int]
    """The fields of a Placement."""
    Found = tuple[str, str, str, int, int]
    """The fields of a Change."""
    Clone = Callable[[str, str], bool] | None
    """Makes a copy of a file that shares its blocks, and says whether it could."""

LISTED_CHARACTERS = 128 << 20
"""Of the paths and links' targets in one job's changes. Each may be 4 KiB long, and costs the job nothing."""

_PIECE_BYTES = 1 << 20
# The coarsest clock that a file system keeps.
_TICK_SECONDS = 2


class BadInput(Exception):
    """The job's fault: it names a path that cannot be made."""


def mark(status: os.stat_result) -> Mark:
    return (status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def past_ns() -> int:
    """A time to give to inputs, so that a write within the same clock tick still moves their mtime."""
    return (int(time.time()) - _TICK_SECONDS) * 10**9


def place(top: str, inputs: Iterable[Input], owner: Owner, clone: Clone = None) -> list[str]:
    """Put inputs in place, over whatever is in their way. Return the paths made, parents included."""
    made: dict[str, None] = {}
    time_ns = past_ns()
    for path, kind, source, mode in inputs:
        parts = [part for part in path.split("/") if part not in ("", ".")]
        if ".." in parts or "\0" in path or path.startswith("/"):
            raise BadInput(f"{path!r} is not a path inside the work folder")
        if any(len(os.fsencode(part)) > 255 for part in parts):
            raise BadInput(f"{path!r} has a name longer than 255 bytes")
        for depth in range(1, len(parts) + 1):
            relative = "/".join(parts[:depth])
            if depth < len(parts):
                _make(f"{top}/{relative}", "folder", "", 0o755, time_ns, owner)
            else:
                _make(f"{top}/{relative}", kind, source, mode, time_ns, owner, clone)
            made[relative] = None
    return list(made)


def marks(top: str, paths: Iterable[str]) -> dict[str, Mark]:
    found = {}
    for path in paths:
        try:
            found[path] = mark(os.lstat(f"{top}/{path}"))
        except (FileNotFoundError, NotADirectoryError):
            continue  # A later input took its parent's place.
    return found


def find_changes(top: str, given: Mapping[str, Mark], was_folder: Callable[[str], bool]) -> Iterator[Found]:
    """What differs from `given`. Files are opened up to their owner, so that the node can read them.

    It stops after the change that takes them past LISTED_CHARACTERS, by which the reader can tell.
    """
    room = LISTED_CHARACTERS
    for found in _differences(top, given, was_folder):
        yield found
        if (room := room - listed_characters(*found[:3])) < 0:
            return


def listed_characters(path: str, kind: str, source: str) -> int:
    return len(path) + (len(source) if kind == "link" else 0)


def _differences(top: str, given: Mapping[str, Mark], was_folder: Callable[[str], bool]) -> Iterator[Found]:
    for path, status in trees.walk(top):
        if given.get(path) == mark(status):
            continue
        full, mode = f"{top}/{path}", status.st_mode & 0o777
        if stat.S_ISREG(status.st_mode):
            if not mode & 0o400:
                os.chmod(full, mode | 0o400)
            yield path, "file", full, mode, status.st_size
        elif stat.S_ISLNK(status.st_mode):
            yield path, "link", os.readlink(full), mode, 0
        elif stat.S_ISDIR(status.st_mode) and not was_folder(path):
            os.chmod(full, mode | 0o700)
            if not os.listdir(full):
                yield path, "folder", "", mode, 0


class CopiedWorkspace:
    def __init__(self, top: str, owner: Owner, clone: Clone = None) -> None:
        self._top = top
        self._owner = owner
        self._clone = clone
        self._layers: dict[str, tuple[str, os.stat_result]] = {}
        self._copied: dict[str, Mark] = {}
        self._placed: dict[str, Mark] = {}

    def use_layers(self, layers: Sequence[str]) -> None:
        trees.empty(self._top)
        self._copied = {}
        self._layers = {}
        for layer in layers:
            for path, status in _read_layer(layer):
                hidden = self._layers.get(path)
                if hidden and stat.S_ISDIR(hidden[1].st_mode) and not stat.S_ISDIR(status.st_mode):
                    self._layers = {k: v for k, v in self._layers.items() if not k.startswith(f"{path}/")}
                self._layers[path] = (f"{layer}/{path}", status)
        self.reset()

    def place(self, inputs: Iterable[Input]) -> None:
        self._placed = marks(self._top, place(self._top, inputs, self._owner, self._clone))

    def changes(self) -> Iterator[Found]:
        given = self._copied | self._placed
        return find_changes(self._top, given, lambda path: path in given and stat.S_ISDIR(given[path][0]))

    def reset(self) -> None:
        """Back to the layers alone."""
        self._placed = {}
        if not self._layers:
            trees.empty(self._top)
            return
        kept = self._remove_changes()
        stale = [path for path in self._layers if path not in kept]
        for path in stale:
            source, status = self._layers[path]
            kind = "folder" if stat.S_ISDIR(status.st_mode) else "file"
            if stat.S_ISLNK(status.st_mode):
                kind, source = "link", os.readlink(source)
            made = f"{self._top}/{path}"
            _make(made, kind, source, status.st_mode, status.st_mtime_ns, self._owner, self._clone)
        touched = {*stale, *(path.rpartition("/")[0] for path in stale)} - {""}
        for path in touched:
            status = self._layers[path][1]
            if stat.S_ISDIR(status.st_mode):
                trees.restore_folder(
                    f"{self._top}/{path}", status.st_mode & 0o777 | 0o700, status.st_mtime_ns
                )
        if touched:
            self._copied |= marks(self._top, touched)
            self._outwait_tick(max(self._copied[path][-1] for path in touched))

    def _remove_changes(self) -> set[str]:
        """Remove what is not from the layers, and return the paths that are just as they were copied."""
        kept = set()
        for path, status in trees.walk(self._top):
            before = self._copied.get(path)
            if before == mark(status):
                kept.add(path)
            elif not (before and stat.S_ISDIR(before[0]) and stat.S_ISDIR(status.st_mode)):
                trees.remove(f"{self._top}/{path}")
        return kept

    def _outwait_tick(self, ctime_ns: int) -> None:
        """A job can set a file's mtime back, so only a later ctime gives its change away."""
        deadline = time.monotonic() + _TICK_SECONDS
        while time.monotonic() < deadline:
            os.utime(self._top)
            if os.stat(self._top).st_mtime_ns > ctime_ns:
                return
            time.sleep(0.001)


def _read_layer(layer: str) -> Iterator[tuple[str, os.stat_result]]:
    pending = [""]
    while pending:
        prefix = pending.pop()
        for name in os.listdir(f"{layer}/{prefix}"):
            status = os.lstat(f"{layer}/{prefix}{name}")
            if stat.S_ISDIR(status.st_mode):
                pending.append(f"{prefix}{name}/")
            if stat.S_IFMT(status.st_mode) in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK):
                yield prefix + name, status


def _make(
    path: str, kind: str, source: str, mode: int, time_ns: int, owner: Owner, clone: Clone = None
) -> None:
    if kind == "folder" and not os.path.islink(path) and os.path.isdir(path):
        return
    trees.remove(path)
    if kind == "link":
        os.symlink(source, path)
    elif kind == "folder":
        os.mkdir(path)
        os.chmod(path, mode & 0o777 | 0o700)
    else:
        if not (clone and clone(source, path)):
            with open(source, "rb", buffering=0) as reader, open(path, "xb") as writer:
                while piece := reader.read(_PIECE_BYTES):
                    writer.write(piece)
        os.chmod(path, mode & 0o777)
        os.utime(path, ns=(time_ns, time_ns))
    trees.give(path, owner)
