"""A sandbox's writable folders, from a job's inputs to the wipe after it. All of it blocks."""

import errno
import os
import stat
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, cast

from moorage.confinement import trees, workspace
from moorage.confinement.interface import Change, Launch
from moorage.confinement.macos import darwin
from moorage.confinement.posix import disk

# No path on macOS can name anything deeper.
_MAX_DEPTH = 512


class Storage:
    def __init__(self, folder: str, lasting: str | None) -> None:
        """`lasting` holds the `work` and `home` of a workspace, which nothing here wipes."""
        self.work, self.home = (f"{lasting or folder}/{name}" for name in ("work", "home"))
        self.tmp = f"{folder}/tmp"
        self.memory = f"{folder}/memory" if lasting else ""
        self.folders = [path for path in (self.work, self.home, self.tmp, self.memory) if path]
        for path in (self.tmp, self.memory) if lasting else self.folders:
            _renew(path)
        self._copied = workspace.CopiedWorkspace(self.work, None, darwin.clone)
        self._layers: list[tuple[str, int, int]] = []
        self._given_bytes = 0
        self._used = False
        # A wipe that was given up on for being slow may still be running.
        self._lock = threading.RLock()

    def prepare(self, launch: Launch) -> None:
        """Raises BadInput, which is the job's fault."""
        statuses = [(os.path.abspath(layer), os.stat(layer)) for layer in launch.layers]
        layers = [(path, status.st_ino, status.st_ctime_ns) for path, status in statuses]
        inputs = [(each.path, str(each.kind), each.source, each.mode) for each in launch.placements]
        with self._lock:
            self.wipe()
            self._used = True
            if layers != self._layers:
                self._layers = [("", 0, 0)]  # Half a copy matches no layers.
                self._copied.use_layers([path for path, _, _ in layers])
                self._layers = layers
            self._copied.place([*inputs, *([(launch.cwd, "folder", "", 0o755)] if launch.cwd else [])])
            self._given_bytes = 0
            if launch.disk_bytes is not None:
                self._given_bytes = self.measure()

    def measure(self) -> int:
        """The disk that has been taken, beyond a job's inputs. It may be running."""
        return sum(disk.usage(path, _open_folder, _MAX_DEPTH) for path in self.folders) - self._given_bytes

    def free_bytes(self) -> list[int]:
        return [each.f_bfree * each.f_frsize for each in (os.statvfs(Path(p).parent) for p in self.folders)]

    def changes(self) -> Iterator[Change]:
        for path, kind, source, mode, size in self._copied.changes():
            yield Change(path, cast(Literal["file", "folder", "link"], kind), source, mode, size)

    def wipe(self) -> None:
        """A new folder has none of the attributes and flags that a job gave to the old one."""
        with self._lock:
            if not self._used:
                return
            for path in self.home, self.tmp:
                _renew(path)
            if self._layers:
                self._copied.reset()
                trees.restore_folder(self.work, 0o755, workspace.past_ns())
            else:
                _renew(self.work)
            self._used = False


def _renew(path: str) -> None:
    trees.remove(path)
    os.mkdir(path)
    os.chmod(path, 0o755)


def _open_folder(name: str, parent: int) -> tuple[int, list[str]]:
    try:
        mode = os.lstat(name, dir_fd=parent).st_mode
        if stat.S_ISDIR(mode) and mode & 0o500 != 0o500:
            os.chmod(name, stat.S_IMODE(mode) | 0o500, dir_fd=parent, follow_symlinks=False)
        folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    except OSError as error:
        # It has become a link, or the job has locked it with a flag.
        number = {errno.ELOOP: errno.ENOTDIR, errno.EPERM: errno.EACCES}.get(error.errno or 0, error.errno)
        raise OSError(number, error.strerror) from None
    try:
        return folder, os.listdir(folder)
    except OSError:
        os.close(folder)
        raise
