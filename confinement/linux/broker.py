"""In the Landlock tier, the keeper answers for the calls that Landlock does not govern.

Left alone, a job could chmod or touch any file of its user's, and renice any process. seccomp holds each such
call and asks the keeper. A path in the job's memory can change after it was checked, so the keeper never lets
a call with a path go on: it opens the file once, checks where that is, and makes the change itself.
"""

from __future__ import annotations

import errno
import fcntl
import os
import struct

from moorage.confinement.linux import processes, seccomp, syscalls, view

_RECEIVE, _SEND, _STILL_VALID, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_QUESTION = struct.Struct("=QIIiIQ6Q")
_ANSWER = struct.Struct("=QqiI")
_GO_ON = 1
_AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = 0x100, 0x1000
_PATH_BYTES = 4096
_FIELDS_OF_ANY_FILE = (b"pos", b"flags", b"mnt_id", b"ino", b"lock")
_NAMES = {number: name for name, number in syscalls.NUMBERS.items()}


def _int(register: int) -> int:
    return (register + (1 << 31)) % (1 << 32) - (1 << 31)


def _refusal(number: int = errno.EPERM) -> OSError:
    return OSError(number, os.strerror(number))


def terminal_index(fdinfo: bytes) -> int | None:
    """Only a driver's first line counts. Later ones may hold the job's own text, as a dma-buf's name is."""
    for line in fdinfo.split(b"\n"):
        name, _, value = line.partition(b":")
        if name not in _FIELDS_OF_ANY_FILE:
            return int(value) if name == b"tty-index" else None
    return None


class Broker:
    def __init__(self, listener: int, proc: int, own: list[str]) -> None:
        self.listener = listener
        self._proc = proc
        self._own = own

    def answer(self) -> None:
        question = bytearray(_QUESTION.size)
        try:
            fcntl.ioctl(self.listener, _RECEIVE, question)
        except OSError:
            return  # The caller was interrupted or killed.
        ticket, pid, _, number, _, _, *arguments = _QUESTION.unpack(question)
        name = _NAMES[number]
        value = failure = flags = 0
        try:
            if name in seccomp.BROKERED:
                self._change_file(ticket, pid, name, arguments)
            elif name == "ioctl":
                value = self._open_terminal(ticket, pid, _int(arguments[0]), arguments[2])
            elif self._is_member(_int(arguments[name in seccomp.PRIORITIES])):
                flags = _GO_ON
            else:
                failure = errno.EPERM
        except OSError as error:
            failure = error.errno or errno.EPERM
        try:
            fcntl.ioctl(self.listener, _SEND, _ANSWER.pack(ticket, value, -failure, flags))
        except OSError:
            return

    def _is_member(self, pid: int) -> bool:
        keeper = os.getpid()
        while pid > 1:
            if (pid := processes.parent(self._proc, pid)) == keeper:
                return True
        return False

    def _change_file(self, ticket: int, pid: int, name: str, arguments: list[int]) -> None:
        # Bring every form to that of the *at calls. A path of zero means the descriptor itself.
        if name in ("chmod", "chown", "lchown"):
            arguments = [syscalls.AT_FDCWD, *arguments]
        elif name in ("fchmod", "fchown"):
            arguments = [arguments[0], 0, *arguments[1:]]
        start, address, first, second, third = arguments[:5]
        flags = {"lchown": _AT_SYMLINK_NOFOLLOW, "fchownat": third, "utimensat": second}.get(name, 0)

        path = self._read(pid, address, _PATH_BYTES).partition(b"\0")[0] if address else b""
        if address and not path and not flags & _AT_EMPTY_PATH:
            raise _refusal(errno.ENOENT)
        times = self._read(pid, first, 32).ljust(32, b"\xff") if name == "utimensat" and first else None
        target = self._open(pid, _int(start), path, flags)
        try:
            # The process that asked is still there, so it was its memory and its folders that were read.
            fcntl.ioctl(self.listener, _STILL_VALID, struct.pack("Q", ticket))
            handle = f"/proc/self/fd/{target}"
            if not view.within(os.readlink(handle), self._own):
                raise _refusal()
            if name == "utimensat":
                syscalls.call("utimensat", target, "", times, _AT_EMPTY_PATH)
            elif "chown" in name:
                syscalls.call("fchownat", target, "", _int(first), _int(second), _AT_EMPTY_PATH)
            else:
                os.chmod(handle, first & 0o7777)
        finally:
            os.close(target)

    def _open(self, pid: int, start: int, path: bytes, flags: int) -> int:
        for own_name in (b"/proc/self/", b"/proc/thread-self/"):
            if path.startswith(own_name):
                path = b"/proc/%d/%s" % (pid, path.removeprefix(own_name))
        how = os.O_PATH | (os.O_NOFOLLOW if flags & _AT_SYMLINK_NOFOLLOW else 0)
        if path.startswith(b"/"):
            return os.open(path, how)
        origin = f"{pid}/cwd" if start == syscalls.AT_FDCWD else f"{pid}/fd/{start}"
        folder = os.open(origin, os.O_PATH, dir_fd=self._proc)
        if not path:
            return folder
        try:
            return os.open(path, how, dir_fd=folder)
        finally:
            os.close(folder)

    def _read(self, pid: int, address: int, size: int) -> bytes:
        memory = os.open(f"{pid}/mem", os.O_RDONLY, dir_fd=self._proc)
        try:
            return os.pread(memory, size, address)
        except (OSError, OverflowError):
            raise _refusal(errno.EFAULT) from None
        finally:
            os.close(memory)

    def _open_terminal(self, ticket: int, pid: int, master: int, flags: int) -> int:
        """Give the job the other end of a pty that it holds. All of /dev/pts would include the user's own."""
        described = syscalls.read(f"{pid}/fdinfo/{master}", self._proc)
        if (index := terminal_index(described)) is None:
            raise _refusal(errno.ENOTTY)
        terminal = os.open(f"/dev/pts/{index}", flags & (os.O_ACCMODE | os.O_NONBLOCK) | os.O_NOCTTY)
        try:
            # Had the job closed its end meanwhile, the number could by now be another's terminal.
            if syscalls.read(f"{pid}/fdinfo/{master}", self._proc) != described:
                raise _refusal(errno.EBADF)
            request = bytearray(struct.pack("=QIIII", ticket, 0, terminal, 0, flags & os.O_CLOEXEC))
            return int(fcntl.ioctl(self.listener, _ADD_DESCRIPTOR, request))
        finally:
            os.close(terminal)
