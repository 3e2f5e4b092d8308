"""One command as the node knows it: its Job Object, its first process, its streams, and how it ended."""

import sys

assert sys.platform == "win32"

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from ctypes import byref, c_void_p
from functools import partial
from typing import Literal

import trio

from moorage.confinement.interface import Exit, Output, SandboxError
from moorage.confinement.windows import calls, endings
from moorage.confinement.windows import layouts as win
from moorage.confinement.windows.births import Child
from moorage.confinement.windows.endings import CannotExecute, Verdict
from moorage.confinement.windows.jobs import JobObject
from moorage.confinement.windows.pipes import PIECE_BYTES, Inlet, Outlet
from moorage.confinement.windows.seats import Seat

Stream = Literal["stdout", "stderr"]

# The most that a command can have written, and the node not read, when it ends.
_LAST_BYTES = 4 * PIECE_BYTES
# What finished commands left in the background is read and dropped, a piece at a time.
_DRAIN_SECONDS = 0.01
# A terminal's host draws the last of the screen and ends. One that does not end is given up on.
_LAST_SCREEN_SECONDS = 2
_LARGEST_TERMINAL = 0x7FFF


class Terminal:
    """A pseudoconsole. Its host is Windows' conhost.exe, which runs outside the sandbox."""

    def __init__(self, size: tuple[int, int], keys: Inlet, screen: Outlet) -> None:
        with keys.theirs, screen.theirs:
            calls.CreatePseudoConsole(
                _coordinates(*size), keys.theirs, screen.theirs, 0, byref(made := c_void_p())
            )
        self.value = made.value or 0

    def resize(self, rows: int, columns: int) -> None:
        if self.value:
            with suppress(OSError):  # Its host has gone, and the command with it.
                calls.ResizePseudoConsole(self.value, _coordinates(rows, columns))

    def hang_up(self) -> None:
        """The call lasts until the last of the screen was read, so it gets a thread that nobody awaits."""
        value, self.value = self.value, 0
        if value:
            trio.lowlevel.start_thread_soon(partial(calls.ClosePseudoConsole, value), lambda _: None)


def _coordinates(rows: int, columns: int) -> win.COORD:
    return win.COORD(*(min(max(each, 1), _LARGEST_TERMINAL) for each in (columns, rows)))


class Running:
    """Call `create`, `begin`, and once it is `over`, `settle`. Whoever makes one closes it."""

    def __init__(self) -> None:
        self.job: JobObject | None = None
        self.child: Child | None = None
        self.terminal: Terminal | None = None
        self.inlet = Inlet()
        self.verdict: Verdict | None = None
        self.exit: Exit | None = None
        self.over = trio.Event()
        """Set once the first process has ended, or could not start."""
        self._stack = ExitStack()
        self._stack.callback(self.inlet.close)
        self._outlets: dict[Stream, Outlet] = {}
        self._sender, self._receiver = trio.open_memory_channel[Output](0)
        self._reading: set[trio.CancelScope] = set()
        self._settled = trio.Event()
        self._failure = ""
        self._started = self._ended = time.monotonic()
        self._status = 0

    async def create(
        self,
        seat: Seat,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: str,
        jobs: Sequence[JobObject],
        size: tuple[int, int] | None = None,
    ) -> None:
        """It takes over the last of `jobs`. A command that cannot start gets a verdict, and no child."""
        self.job = self._stack.enter_context(jobs[-1])
        streams: tuple[Stream, ...] = ("stdout",) if size else ("stdout", "stderr")
        for stream in streams:
            self._outlets[stream] = outlet = Outlet()
            self._stack.callback(outlet.close)
        if size:
            self.inlet.stays_open = True
            self.terminal = Terminal(size, self.inlet, self._outlets["stdout"])
            self._stack.callback(self.terminal.hang_up)
            make = partial(seat.create, argv, env, cwd, jobs, terminal=self.terminal.value)
        else:
            theirs = [self.inlet.theirs, *(outlet.theirs for outlet in self._outlets.values())]
            make = partial(seat.create, argv, env, cwd, jobs, theirs)
        try:
            self.child = await trio.to_thread.run_sync(make)
        except CannotExecute as refusal:
            self.refuse(refusal.verdict)
        else:
            self._stack.callback(self.child.close)

    def refuse(self, verdict: Verdict) -> None:
        self.verdict = self.verdict or verdict
        self.inlet.close()
        self._sender.close()
        self.over.set()

    def begin(self, nursery: trio.Nursery, *, drain: bool = False) -> None:
        """Let it run. With `drain`, the tasks last while any process holds its pipes."""
        if self.child:
            self._started = time.monotonic()
            self.child.resume()
            with self._sender:
                for stream, outlet in self._outlets.items():
                    nursery.start_soon(self._pump, stream, outlet, self._sender.clone(), drain)
            nursery.start_soon(self._await_first, self.child)

    def stop(self, verdict: Verdict) -> None:
        """The first reason is the one that is reported."""
        if not self.over.is_set():
            self.verdict = self.verdict or verdict
            if self.job:
                self.job.kill()

    def settle(self, *, wrote: bool) -> None:
        """Give it its Exit, which `receive` hands out after the last of the output."""
        job = self.job if self.child else None
        ending, code, detail = self.verdict or endings.of_status(self._status)
        usage = (job.cpu_seconds(), job.peak_bytes()) if job else (0.0, None)
        self.exit = Exit(ending, code, detail, max(0.0, self._ended - self._started), *usage, wrote)
        self._settled.set()

    def fail(self, reason: str) -> None:
        self._failure = self._failure or reason
        self._sender.close()
        if self.exit is None:
            self.discard()
        self._settled.set()

    def discard(self) -> None:
        """Nobody wants the rest of its output."""
        self._receiver.close()

    async def receive(self) -> Output | Exit:
        with suppress(trio.EndOfChannel, trio.ClosedResourceError):
            return await self._receiver.receive()
        await self._settled.wait()
        if self.exit is None:
            raise SandboxError(self._failure)
        return self.exit

    def close(self) -> None:
        """With the Job Object goes every process in it."""
        self.fail("The sandbox is closed.")
        self.over.set()
        self._stack.close()

    async def _await_first(self, child: Child) -> None:
        self._status = await child.wait()
        self._ended = time.monotonic()
        self.over.set()
        if self.terminal:
            self.terminal.hang_up()
        for scope in self._reading:
            scope.relative_deadline = _LAST_SCREEN_SECONDS if self.terminal else 0

    async def _pump(
        self, stream: Stream, outlet: Outlet, sender: trio.MemorySendChannel[Output], drain: bool
    ) -> None:
        async def pass_one() -> int:
            """Zero at the end, which for a command that is over may be a silence."""
            data = b""
            with trio.move_on_after(_LAST_SCREEN_SECONDS if self.over.is_set() else math.inf) as scope:
                self._reading.add(scope)
                data = await outlet.read()
            self._reading.remove(scope)
            with suppress(trio.BrokenResourceError):
                if data:
                    await sender.send(Output(stream, data))
            return len(data)

        try:
            with sender:
                while (self.terminal or not self.over.is_set()) and await pass_one():
                    pass
                # What it wrote is in the pipe by now. Others may hold that open, and write on for ever.
                left = min(outlet.waiting_bytes(), _LAST_BYTES)
                while left > 0 and outlet.waiting_bytes():
                    left -= await pass_one() or left
            while drain and not self.terminal and await outlet.read():  # noqa: ASYNC110
                await trio.sleep(_DRAIN_SECONDS)
        except OSError as error:
            self.fail(f"A command's output could not be read: {calls.reason(error)}.")
            self.stop(endings.KILLED)
