"""From the keeper's fork to a tenant's exec.

A job's keeper steps into the job's cgroup to start it. This one cannot, for the lodging may be frozen or out
of memory. So it has the kernel put the child there, which also spares the wait that a move costs. For the
same reason it never waits for the exec: a child that fails leaves word in a pipe, which is read at its death.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import resource
import struct
import termios

from moorage.confinement.linux import seccomp, syscalls, view, wire
from moorage.confinement.linux.keeper import OPEN_FILES
from moorage.confinement.posix import programs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

# No kernel since 2.4 heeds this limit, and every descendant inherits it, so its value can mark a family.
RLIMIT_LOCKS = 10

_CLONE_INTO_CGROUP = 1 << 33
_SIGCHLD = 17
_IUTF8 = 0o40000

# Not through `syscalls.call`, which lets go of the interpreter's lock for the length of the call.
_syscall = ctypes.PyDLL(None, use_errno=True).syscall
_syscall.restype = ctypes.c_long
_FILTER = seccomp.TenantFilter()


class Streams:
    """A tenant's standard streams. Its user makes them, so it can open them again as /dev/stdout."""

    def __init__(self, window: bytes | None) -> None:
        self.is_terminal = window is not None
        self._opened: list[int] = []
        try:
            self.report, self.report_end = self._own(os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK))
            if window is None:
                (stdin, feed), (out, stdout), (err, stderr) = (self._own(os.pipe()) for _ in range(3))
                self.stdio = stdin, stdout, stderr
                self.for_node: tuple[int, ...] = feed, out, err
                # For what background children write once the node has stopped reading.
                self.kept = self._own((os.dup(out),)) + self._own((os.dup(err),))
            else:
                master, terminal = self._own(os.openpty())
                fcntl.ioctl(master, termios.TIOCSWINSZ, window)
                modes = termios.tcgetattr(terminal)
                modes[0] |= _IUTF8
                termios.tcsetattr(terminal, termios.TCSANOW, modes)
                self.stdio = terminal, terminal, terminal
                self.for_node = (master,)
                # Or the master would read as hung up whenever the tenant had no descriptor on it.
                self.kept = (terminal,)
        except (OSError, termios.error) as error:
            self.close()
            raise OSError(*error.args) from None

    def close(self, *, but: tuple[int, ...] = ()) -> None:
        for descriptor in self._opened:
            if descriptor not in but:
                os.close(descriptor)

    def _own(self, descriptors: tuple[int, ...]) -> tuple[int, ...]:
        self._opened += descriptors
        return descriptors


def start(
    plan: wire.Plan,
    command: tuple[list[str], dict[str, str], str],
    streams: Streams,
    cgroup: int | None,
    mark: int | None,
) -> int:
    """`command` is its arguments, its whole environment and its folder."""
    pid = None if cgroup is None or "clone3" in plan.without else _fork_into(cgroup)
    if pid is None:
        pid = os.fork()
    else:
        cgroup = None
    if pid == 0:
        _become(plan, command, streams, cgroup, mark)
    return pid


def take_refusal(report: int) -> tuple[str, int, str] | None:
    """Once the child is dead: why it could not execute, if it could not. It closes `report`."""
    try:
        word = os.read(report, 1 << 12)
    except BlockingIOError:
        word = b""
    os.close(report)
    return ("cannot_execute", word[0], word[1:].decode(errors="replace")) if word else None


def _fork_into(cgroup: int) -> int | None:
    """None where a container's filter denies the call."""
    arguments = struct.pack("11Q", _CLONE_INTO_CGROUP, 0, 0, 0, _SIGCHLD, 0, 0, 0, 0, 0, cgroup)
    pid: int = _syscall(ctypes.c_long(syscalls.NUMBERS["clone3"]), arguments, ctypes.c_long(len(arguments)))
    if pid != -1:
        return pid
    if (number := ctypes.get_errno()) in (errno.ENOSYS, errno.EPERM):
        return None
    raise OSError(number, os.strerror(number))


def _become(
    plan: wire.Plan,
    command: tuple[list[str], dict[str, str], str],
    streams: Streams,
    cgroup: int | None,
    mark: int | None,
) -> NoReturn:
    """Until the exec it is undumpable, as the keeper is, so no tenant can reach what it holds."""
    code = 126
    try:
        try:
            os.setsid()
            _FILTER.load()
            if cgroup is not None:
                syscalls.write("cgroup.procs", "0", cgroup)
            for target, source in enumerate(streams.stdio):
                os.dup2(source, target)
            if streams.is_terminal:
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            if mark is not None:
                resource.setrlimit(RLIMIT_LOCKS, (mark, mark))
            syscalls.block_signals(0)
            _close_all_but(streams.report_end)
            detail, code = _execute(plan, *command)
        except OSError as error:
            detail = f"it could not be confined: {error}"
        except ValueError:
            detail = "an argument or variable holds a NUL byte, or a variable's name is not valid"
        os.write(streams.report_end, bytes([code]) + detail[:1000].encode(errors="replace"))
    finally:
        os._exit(code)


def _close_all_but(kept: int) -> None:
    """The command's folder may be a link to one of the keeper's, such as that of the seat's cgroup."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2 and descriptor != kept:
            os.closerange(descriptor, descriptor + 1)  # The listing's own is closed already.


def _execute(plan: wire.Plan, argv: list[str], env: dict[str, str], cwd: str) -> tuple[str, int]:
    try:
        os.chdir(os.path.join(view.WORK, cwd))
    except OSError as error:
        return f"it cannot start in {error.filename}: {os.strerror(error.errno or 0).lower()}", 126
    name = argv[0] if argv else ""
    if (program := programs.find_program(name, env["PATH"])) is None:
        return f"{name}: command not found", 127
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(OPEN_FILES, most), most))
    for attempt, arguments in (program, argv), ("/bin/sh", ["sh", program, *argv[1:]]):
        try:
            os.execve(attempt, arguments, env)
        except OSError as error:
            number = error.errno or 0
        if number != errno.ENOEXEC or programs.is_binary(program):
            break
    return programs.explain_refusal(name, program, number, plan.exec_written)
