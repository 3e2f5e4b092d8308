"""One command, be it a job or a tenant: from `sandbox-exec` to the death of its first process."""

import fcntl
import marshal
import math
import os
import re
import resource
import signal
import socket
import subprocess
import sys
import termios
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

import trio

from moorage.confinement.interface import Ending, Exit
from moorage.confinement.macos import family, reach
from moorage.confinement.macos.seat import Seat
from moorage.confinement.posix import programs
from moorage.confinement.posix.tenant import StreamedTenant

Verdict = tuple[Ending, int, str]
KILLED: Verdict = ("killed", 137, "")

_START_SECONDS = 60
_HANG_UP_SECONDS = 2
_READY = re.compile(rb"\0ready (\d+)\n")
_MAX_SAID_BYTES = 1 << 13
_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024
# The kernel's high-water mark may be the launcher's, and its count of resident pages is approximate.
_RESIDENT_SLACK_BYTES = 1 << 20
_IUTF8 = 0x4000


class Resident(StreamedTenant):
    def __init__(self, seat: Seat, size: bytes | None) -> None:
        """`size` is that of its terminal, if it has one."""
        super().__init__(terminal=size is not None)
        self._seat, self._size = seat, size
        self.mark = f"{seat.marks[-1]}.{next(seat.numbers)}"
        self.pid = 0
        self.launched = False
        """Whether the launcher has been given its command."""
        self.seen_bytes = 0
        """The most that its first process was seen to hold."""
        self.kept: list[int] = []
        """Its terminal, or copies of its two pipes for what is written after its exit. Close them."""
        self._launcher_bytes = 0
        self._verdict: Verdict | None = None
        self._failure: str | None = None
        self._early_signals: list[int] = []
        self._running = self.hung_up = False
        self._patience = trio.CancelScope()

    def start(self) -> None:
        """Raises OSError, and has then left nothing open."""
        with ExitStack() as always, ExitStack() as on_failure:
            theirs, ours = self._open_streams(always, on_failure)
            self._socket, far_end = socket.socketpair()
            on_failure.enter_context(self._socket).setblocking(False)
            always.enter_context(far_end)
            launcher = [reach.interpreter(), "-I", "-S", "-B", "-X", "utf8", "-c", _launcher()]
            argv = self._seat.profile.command([*self._seat.marks, self.mark], [*launcher, *map(str, theirs)])
            self._process = subprocess.Popen(
                argv,
                stdin=far_end.fileno(),
                stdout=far_end.fileno(),
                stderr=far_end.fileno(),
                pass_fds=theirs,
                cwd="/",
                env={},
                start_new_session=True,
            )
            on_failure.pop_all()
        self.pid, self._running, self._started = self._process.pid, True, trio.current_time()
        self.take_streams(ours)
        for descriptor in ours:
            os.close(descriptor)

    async def attend(
        self, argv: Sequence[str], env: Mapping[str, str], cwd: str, thawed: Callable[[], Awaitable[None]]
    ) -> Exit | str:
        """Launch the command, and wait for its first process. Text is why the sandbox failed."""
        command = marshal.dumps((list(argv), dict(env), cwd, self._seat.policy.exec_written))
        self._said = b""
        with self._socket:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._launch, command, thawed)
                nursery.start_soon(self._outwait_hang_up)
                status, usage = await trio.to_thread.run_sync(
                    _reap, self.pid, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
                )
                self._running = False
                self._process.returncode = code = os.waitstatus_to_exitcode(status)
                nursery.cancel_scope.cancel()
            with suppress(OSError):
                self._said += self._socket.recv(_MAX_SAID_BYTES)
        if self._failure or not (self.launched or self._verdict):
            said = self._said.decode(errors="replace").strip()[-1000:]
            return self._failure or said or f"its launcher ended with {code}"
        own: Verdict = ("exit", code, "") if code >= 0 else ("signal", 128 - code, "")
        if self.launched and self._said:
            own = "cannot_execute", self._said[0], self._said[1:].decode(errors="replace")
        peak = usage.ru_maxrss * _MAXRSS_BYTES
        if not self.launched or peak <= self._launcher_bytes + _RESIDENT_SLACK_BYTES:
            peak = 0
        wall, cpu = trio.current_time() - self._started, usage.ru_utime + usage.ru_stime
        return Exit(*(self._verdict or own), wall, cpu, max(peak, self.seen_bytes) or None, True)

    def stop(self, verdict: Verdict) -> None:
        """The first reason is the one that is reported."""
        if self._running:
            self._verdict = self._verdict or verdict
            self.signal_group(signal.SIGKILL)
            # On macOS a session's leader does not die until its terminal has been read.
            for terminal in self.kept if self._size else ():
                with suppress(termios.error):
                    termios.tcflush(terminal, termios.TCOFLUSH)

    def signal_group(self, number: int) -> None:
        """A group's number is not given out again while it has a member."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def _send_signal(self, number: int) -> None:
        if not self.launched:
            self._early_signals.append(number)
        elif self._running:
            self.signal_group(number)

    def _send_kill(self) -> None:
        self.stop(KILLED)

    def _streams_closing(self, *, hang_up: bool) -> None:
        self.hung_up = hang_up
        if hang_up and not self.launched:
            self.stop(KILLED)
        elif hang_up and self._running:
            self.signal_group(signal.SIGHUP)
            self.signal_group(signal.SIGCONT)
            self._patience.deadline = trio.current_time() + _HANG_UP_SECONDS

    async def _outwait_hang_up(self) -> None:
        with self._patience:
            await trio.sleep(math.inf)
        self.stop(KILLED)

    async def _launch(self, command: bytes, thawed: Callable[[], Awaitable[None]]) -> None:
        with trio.move_on_after(_START_SECONDS) as starting:
            while not (ready := _READY.search(self._said)):
                await trio.lowlevel.wait_readable(self._socket)
                with suppress(BlockingIOError):
                    if not (data := self._socket.recv(_MAX_SAID_BYTES)):
                        return
                    self._said = self._said[-_MAX_SAID_BYTES:] + data
        if starting.cancelled_caught or not ready:
            return self._fail(f"its launcher did not start within {_START_SECONDS} s")
        self._said = b""
        self._launcher_bytes = int(ready[1]) * _MAXRSS_BYTES
        await thawed()
        if self._verdict:
            return
        # This shows both that the profile is in force, and that the job's processes can be found again.
        if not all(family.bears(self.pid, mark) for mark in (*self._seat.marks, self.mark)):
            return self._fail("the kernel does not confirm that the command is under its Seatbelt profile")
        self.launched = True
        with suppress(OSError):  # It has been killed.
            rest = memoryview(command)
            while rest:
                with suppress(BlockingIOError):
                    rest = rest[self._socket.send(rest) :]
                if rest:
                    await trio.lowlevel.wait_writable(self._socket)
            self._socket.shutdown(socket.SHUT_WR)
        for number in self._early_signals:
            self.signal_group(number)

    def _fail(self, reason: str) -> None:
        self._failure = reason
        self.stop(KILLED)

    def _open_streams(self, always: ExitStack, on_failure: ExitStack) -> tuple[list[int], list[int]]:
        """The command's three ends, and the node's."""

        def held(stack: ExitStack, descriptor: int) -> int:
            stack.callback(os.close, descriptor)
            return descriptor

        if self._size is None:
            theirs, ours = [], []
            for stream in range(3):
                reader, writer = os.pipe()
                theirs.append(held(always, writer if stream else reader))
                ours.append(held(on_failure, reader if stream else writer))
            self.kept = [held(on_failure, os.dup(pipe)) for pipe in ours[1:]]
            return theirs, ours
        master, terminal = (held(on_failure, descriptor) for descriptor in os.openpty())
        try:
            fcntl.ioctl(master, termios.TIOCSWINSZ, self._size)
            modes = termios.tcgetattr(terminal)
            modes[0] |= _IUTF8
            termios.tcsetattr(terminal, termios.TCSANOW, modes)
        except termios.error as error:
            raise OSError(*error.args) from None
        # Or the master would read as hung up whenever the command had no descriptor on it.
        self.kept = [terminal]
        return [terminal] * 3, [master]


def _reap(pid: int) -> tuple[int, resource.struct_rusage]:
    while True:
        _, status, usage = os.wait4(pid, 0)
        if not os.WIFSTOPPED(status):  # It asked to be traced by its parent.
            return status, usage


@cache
def _launcher() -> str:
    return "\n".join(
        Path(path).read_text() for path in (programs.__file__, Path(__file__).with_name("launcher.py"))
    )
