"""Windows. `posix` says what each name is for."""

import _winapi
import ctypes
import errno
import io
import math
import msvcrt
import os
import signal
import socket
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPVOID
from pathlib import Path

assert sys.platform == "win32"

from moorage.runtime.system import windows_console  # noqa: E402
from moorage.runtime.system.win32 import bind, check  # noqa: E402

NAME = "windows"
STOP_SIGNALS: tuple[signal.Signals, ...] = signal.SIGTERM, signal.SIGBREAK
LONGEST_WAIT_SECONDS: float | None = 0.2
OWNER_BITS = 0o600
FOLDER_MODE = 0o777
"""So that it inherits its access. For 0o700 Python would give it to "the owner" alone, who in an elevated
prompt is not the user, and whom OpenSSH takes for a stranger."""
HOME_VARIABLES: tuple[str, ...] = "HOME", "USERPROFILE"

LOCK_POLL_SECONDS = 0.02
IN_USE_SECONDS = 2
"""How long a virus scanner or an indexer may keep a file open."""

_LOCKFILE_FAIL_IMMEDIATELY, _LOCKFILE_EXCLUSIVE_LOCK = 1, 2
_ERROR_INVALID_FUNCTION, _ERROR_ACCESS_DENIED, _ERROR_LOCK_VIOLATION, _ERROR_NOT_SUPPORTED = 1, 5, 33, 50
_OVERLAPPED_BYTES = 32
_FILE_SHARE_ALL, _FILE_FLAG_BACKUP_SEMANTICS = 7, 0x0200_0000
_PEB_BIT_FIELD, _IS_LONG_PATH_AWARE = 3, 0x80

_lock_file = bind("kernel32", "LockFileEx", BOOL, HANDLE, DWORD, DWORD, DWORD, DWORD, LPVOID)
_unlock_file = bind("kernel32", "UnlockFile", BOOL, HANDLE, DWORD, DWORD, DWORD, DWORD)
_create_file = bind(
    "kernel32", "CreateFileW", HANDLE, ctypes.c_wchar_p, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE
)
_flush = bind("kernel32", "FlushFileBuffers", BOOL, HANDLE)

is_terminal = windows_console.is_console
read_stdin = windows_console.read_stdin
raw_terminal = windows_console.raw


def prepare_command() -> None:
    # What `program` does, for `shutil.which` and for the programs that this one starts.
    os.environ["NoDefaultCurrentDirectoryInExePath"] = "1"  # noqa: SIM112
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    _allow_long_paths()
    windows_console.prepare()


def _allow_long_paths() -> None:
    """Windows sets this flag only where an administrator has turned LongPathsEnabled on. It is not
    documented, but Go's runtime sets it in every program."""
    flags = ctypes.c_ubyte.from_address(bind("ntdll", "RtlGetCurrentPeb", LPVOID)() + _PEB_BIT_FIELD)
    flags.value |= _IS_LONG_PATH_AWARE


def prepare_daemon() -> None:
    """New files take their home's access list, and sockets have no limit to raise."""


def usable_cpus() -> int:
    return os.cpu_count() or 1


def program(name: str) -> str:
    """Windows would look in the current folder first, where a job's output may be called `git.exe`."""
    for folder in (each.strip('"') for each in os.get_exec_path()):
        if os.path.isabs(folder) and os.path.isfile(file := os.path.join(folder, f"{name}.exe")):
            return file
    raise FileNotFoundError(errno.ENOENT, "it is not on PATH", name)


def receive(connected: socket.socket, most_bytes: int) -> bytes:
    patience = connected.gettimeout()
    deadline = time.monotonic() + (patience or math.inf)
    connected.settimeout(LONGEST_WAIT_SECONDS)
    try:
        while True:
            try:
                return connected.recv(most_bytes)
            except TimeoutError as error:
                if error.errno or time.monotonic() > deadline:  # One with a number is the connection's own.
                    raise
    finally:
        connected.settimeout(patience)


@contextmanager
def locked(file: Path, *, wait: bool = True, shared: bool = False) -> Iterator[bool]:
    flags = _LOCKFILE_FAIL_IMMEDIATELY | (0 if shared else _LOCKFILE_EXCLUSIVE_LOCK)
    with open(file, "ab", buffering=0) as opened:
        handle = msvcrt.get_osfhandle(opened.fileno())
        while not (
            taken := _lock_file(handle, flags, 0, 1, 0, ctypes.create_string_buffer(_OVERLAPPED_BYTES))
        ):
            check(ctypes.get_last_error() == _ERROR_LOCK_VIOLATION)
            if not wait:
                break
            time.sleep(LOCK_POLL_SECONDS)  # Windows' own wait would not heed Ctrl-C.
        try:
            yield bool(taken)
        finally:
            if taken:  # Closing frees it too, but in Windows' own time.
                _unlock_file(handle, 0, 0, 1, 0)


def make_private(folder: Path) -> bool:
    from moorage.runtime.system import windows_access

    return windows_access.make_private(folder)


def replace(source: str | Path, target: str | Path) -> None:
    deadline = time.monotonic() + IN_USE_SECONDS
    while True:
        try:
            return os.replace(source, target)
        except PermissionError:
            if time.monotonic() > deadline or os.path.isdir(target):
                raise
        with suppress(OSError):
            os.chmod(target, stat.S_IWRITE)
        time.sleep(LOCK_POLL_SECONDS)


def touch(path: str) -> None:
    os.utime(path)


def sync_file(descriptor: int) -> None:
    os.fsync(descriptor)


def sync_path(path: str | Path) -> None:
    opening = _FILE_SHARE_ALL, None, _winapi.OPEN_EXISTING, _FILE_FLAG_BACKUP_SEMANTICS, None
    try:
        handle = _create_file(os.fspath(path), _winapi.GENERIC_WRITE, *opening)
        check(handle != HANDLE(-1).value)
        try:
            check(_flush(handle))
        finally:
            _winapi.CloseHandle(handle)
    except OSError as error:  # NTFS can flush a folder. FAT and network shares cannot.
        unable = error.winerror in (_ERROR_INVALID_FUNCTION, _ERROR_ACCESS_DENIED, _ERROR_NOT_SUPPORTED)
        if not (unable and os.path.isdir(path)):
            error.filename = os.fspath(path)
            raise


def sync_tree(top: Path) -> None:
    """Only an administrator may flush a whole volume."""
    pending = [os.fspath(top)]
    while pending:
        sync_path(folder := pending.pop())
        with os.scandir(folder) as entries:
            for entry in entries:
                attributes = entry.stat(follow_symlinks=False).st_file_attributes
                if attributes & stat.FILE_ATTRIBUTE_REPARSE_POINT:
                    continue
                if attributes & stat.FILE_ATTRIBUTE_DIRECTORY:
                    pending.append(entry.path)
                    continue
                if attributes & stat.FILE_ATTRIBUTE_READONLY:
                    os.chmod(entry.path, stat.S_IWRITE)
                sync_path(entry.path)


def is_broken_pipe(error: OSError) -> bool:
    return error.errno in (errno.EPIPE, errno.EINVAL)


def is_stdin_ready() -> bool:
    if stat.S_ISREG(os.fstat(0).st_mode):
        return True
    try:
        return bool(_winapi.PeekNamedPipe(msvcrt.get_osfhandle(0))[0])
    except OSError as error:
        return error.winerror == _winapi.ERROR_BROKEN_PIPE
