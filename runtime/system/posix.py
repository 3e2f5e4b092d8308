"""Linux and macOS."""

from __future__ import annotations

import errno
import os
import select
import signal
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import socket
    from pathlib import Path

assert sys.platform != "win32"

NAME = "macos" if sys.platform == "darwin" else sys.platform
"""As `--on os=` spells it."""
STOP_SIGNALS: tuple[signal.Signals, ...] = signal.SIGTERM, signal.SIGHUP
"""Besides SIGINT."""
LONGEST_WAIT_SECONDS: float | None = None
"""How long the main thread may wait for a lock or a socket at a stretch, if Ctrl-C is to be heeded."""
OWNER_BITS = 0o400
"""The permissions that a file must keep, for its owner to read and delete it."""
FOLDER_MODE = 0o700
"""For a new folder of Moorage's own."""
HOME_VARIABLES: tuple[str, ...] = ("HOME",)
"""Those by which programs find the user's home."""

OPEN_FILES = 65536, 10240
"""The first that is allowed. macOS has a limit below the one that it states."""


def prepare_command() -> None:
    """The first thing that `moorage` does."""
    if sys.getfilesystemencoding() != "utf-8":  # Names and arguments must mean the same bytes on every node.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])


def prepare_daemon() -> None:
    import resource

    os.umask(0o077)
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in OPEN_FILES:
        with suppress(ValueError, OSError):
            return resource.setrlimit(
                resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(hard, wanted), hard)
            )


def usable_cpus() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def program(name: str) -> str:
    """The first word of a command that runs it from PATH, and never from the current folder."""
    return name


def receive(connected: socket.socket, most_bytes: int) -> bytes:
    """A `recv` that Ctrl-C interrupts."""
    return connected.recv(most_bytes)


@contextmanager
def locked(file: Path, *, wait: bool = True, shared: bool = False) -> Iterator[bool]:
    """Yields whether the lock was taken. The kernel frees it however its holder ends."""
    import fcntl

    descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(
                descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
            )
            taken = True
        except BlockingIOError:
            taken = False
        yield taken
    finally:
        os.close(descriptor)


def make_private(folder: Path) -> bool:
    """Close it to other users. Returns False, and changes nothing, if it is another's or meant for all."""
    status = folder.stat()
    if status.st_mode & stat.S_ISVTX or status.st_uid != os.geteuid():
        return False
    if status.st_mode & 0o077:
        folder.chmod(0o700)
    return True


def replace(source: str | Path, target: str | Path) -> None:
    """Rename, even over a file that is read-only or being read."""
    os.replace(source, target)


def touch(path: str) -> None:
    """Set the time of a file, or of a link itself."""
    os.utime(path, follow_symlinks=False)


def sync_file(descriptor: int) -> None:
    """Once this returns, the content outlasts a power cut."""
    if sys.platform == "darwin":  # There `fsync` stops at the drive's cache.
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:  # Some network file systems have no more than `fsync`.
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise
    os.fsync(descriptor)


def sync_path(path: str | Path) -> None:
    """The same for a file's content, or a folder's names."""
    _through_descriptor(sync_file, path)


def sync_tree(top: Path) -> None:
    """The same for all that a folder holds, which nothing may be changing."""
    os.sync()
    if sys.platform == "darwin":  # There it only starts the writing.
        for folder, _, names in os.walk(top):
            for path in folder, *(f"{folder}/{name}" for name in names):
                with suppress(PermissionError):
                    if stat.S_IFMT(os.lstat(path).st_mode) in (stat.S_IFREG, stat.S_IFDIR):
                        _through_descriptor(os.fsync, path)
        sync_path(top.parent)


def _through_descriptor(sync: Callable[[int], None], path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def is_terminal(descriptor: int) -> bool:
    return os.isatty(descriptor)


def is_broken_pipe(error: OSError) -> bool:
    """Of a failed write to stdout or stderr."""
    return error.errno == errno.EPIPE


def is_stdin_ready() -> bool:
    """True only if a read would not wait."""
    return bool(select.select([0], [], [], 0)[0])


def read_stdin(most_bytes: int) -> bytes:
    """Past Python's buffers, whose locks a thread must not hold when the process ends."""
    while True:
        try:
            return os.read(0, most_bytes)
        except BlockingIOError:  # Whoever shares it has left it so.
            select.select([0], [], [])


@contextmanager
def raw_terminal(resized: Callable[[], None]) -> Iterator[None]:
    """Each key is read as it is typed, and none is echoed or makes a signal."""
    import termios
    import tty

    before, earlier = termios.tcgetattr(0), signal.signal(signal.SIGWINCH, lambda *_: resized())
    try:
        tty.setraw(0, termios.TCSANOW)
        yield
    finally:
        signal.signal(signal.SIGWINCH, earlier)
        with suppress(termios.error):  # It may have been hung up.
            termios.tcsetattr(0, termios.TCSANOW, before)
