"""One tenant as the node knows it. The node reads and writes its streams itself."""

import errno
import fcntl
import os
import struct
import sys
import termios
from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress
from typing import Literal

import trio

from moorage.confinement.interface import Exit, Output, SandboxError, check_signal, check_terminal
from moorage.runtime.actor import ungrouped

# More than any kernel holds between a pty's two ends, or in a pipe whose size cannot be changed.
_BUFFER_BYTES = 1 << 20
_PIECE_BYTES = 1 << 16
_NO_STREAMS = Exit("cannot_execute", 126, "no file descriptors were left for its streams", 0, 0, None, True)


def window(rows: int, columns: int) -> bytes:
    check_terminal(rows, columns)
    return struct.pack("HH4x", rows, columns)


class Stdin(trio.abc.SendStream):
    """To its user it is broken, not closed, once the tenant has ended."""

    def __init__(self) -> None:
        self.stream: trio.lowlevel.FdStream | None = None
        self._closed = False

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        with suppress(trio.ClosedResourceError):
            if self.stream:
                return await self.stream.send_all(bytes(data))
        raise self._refusal()

    async def wait_send_all_might_not_block(self) -> None:
        with suppress(trio.ClosedResourceError):
            if self.stream:
                return await self.stream.wait_send_all_might_not_block()
        raise self._refusal()

    async def aclose(self) -> None:
        self._closed = True
        self.cut()
        await trio.lowlevel.checkpoint()

    def cut(self) -> None:
        if self.stream:
            self.stream.close()

    def _refusal(self) -> Exception:
        if self._closed:
            return trio.ClosedResourceError("this stream was closed")
        return trio.BrokenResourceError("the command has ended")


class StreamedTenant(ABC):
    """The streams of a `Tenant`. A back end adds the means to reach its processes."""

    def __init__(self, *, terminal: bool) -> None:
        self._terminal = terminal
        self._outputs: dict[int, Literal["stdout", "stderr"]] = {}
        self._backlog: deque[Output] = deque()
        self._outcome: Exit | str | None = None
        self._streamless = self._released = False
        self.stdin = Stdin()
        self.answered = trio.Event()
        self.over = trio.Event()

    @abstractmethod
    def _send_signal(self, number: int) -> None: ...

    @abstractmethod
    def _send_kill(self) -> None: ...

    @abstractmethod
    def _streams_closing(self, *, hang_up: bool) -> None:
        """Called once. `hang_up` says that the node lets go before the exit is known."""

    async def receive(self) -> Output | Exit:
        await trio.lowlevel.checkpoint()
        while not self._backlog:
            if isinstance(self._outcome, Exit):
                return self._outcome
            if self._outcome:
                raise SandboxError(self._outcome)
            for descriptor in list(self._outputs):
                self._read(descriptor)
            if not self._backlog:
                await self._wait()
        return self._backlog.popleft()

    def resize(self, rows: int, columns: int) -> None:
        size = window(rows, columns)
        for master in self._outputs if self._terminal else ():
            fcntl.ioctl(master, termios.TIOCSWINSZ, size)

    def signal(self, number: int) -> None:
        check_signal(number)
        if not self._released:
            self._send_signal(int(number))

    def kill(self) -> None:
        if not self._released:
            self._send_kill()

    def take_streams(self, descriptors: list[int]) -> None:
        """It removes from `descriptors` those that it takes over."""
        self.answered.set()
        if self._terminal and len(descriptors) == 1:
            with suppress(OSError):
                descriptors.insert(0, os.dup(descriptors[0]))
        if self._released or len(descriptors) != (2 if self._terminal else 3):
            self._streamless = not self._released
            return self.let_go()
        for descriptor in descriptors:
            os.set_blocking(descriptor, False)
        self.stdin.stream = trio.lowlevel.FdStream(descriptors.pop(0))
        self._outputs[descriptors.pop(0)] = "stdout"
        if descriptors:
            self._outputs[descriptors.pop()] = "stderr"

    def finish(self, outcome: Exit | str) -> None:
        """With its exit, or with the reason why the sandbox broke.

        All that the first process wrote is in the kernel's buffers by now. Taking no more than those can
        hold leaves out nothing of it, and ends even while a background process goes on writing.
        """
        for descriptor in list(self._outputs):
            room = _BUFFER_BYTES
            if sys.platform == "linux" and not self._terminal:
                room = fcntl.fcntl(descriptor, fcntl.F_GETPIPE_SZ)
            while room > 0 and (count := self._read(descriptor)):
                room -= count
        self._release(hang_up=False)
        self._outcome = _NO_STREAMS if self._streamless and isinstance(outcome, Exit) else outcome
        self.answered.set()
        self.over.set()

    def let_go(self) -> None:
        self._release(hang_up=True)

    def _release(self, *, hang_up: bool) -> None:
        if not self._released:
            self._released = True
            self._streams_closing(hang_up=hang_up)
            self.stdin.cut()
            for descriptor in list(self._outputs):
                self._close(descriptor)

    def _read(self, descriptor: int) -> int:
        try:
            data = os.read(descriptor, _PIECE_BYTES)
        except BlockingIOError:
            return 0
        except OSError as error:
            if error.errno != errno.EIO:  # A pty's way to say that it was hung up.
                raise
            data = b""
        if data:
            self._backlog.append(Output(self._outputs[descriptor], data))
        else:
            self._close(descriptor)
        return len(data)

    def _close(self, descriptor: int) -> None:
        del self._outputs[descriptor]
        trio.lowlevel.notify_closing(descriptor)
        os.close(descriptor)

    async def _wait(self) -> None:
        if len(self._outputs) < 2:
            return await (self._readable(*self._outputs) if self._outputs else self.over.wait())

        async def first(descriptor: int) -> None:
            await self._readable(descriptor)
            nursery.cancel_scope.cancel()

        with ungrouped():
            async with trio.open_nursery() as nursery:
                for descriptor in self._outputs:
                    nursery.start_soon(first, descriptor)

    async def _readable(self, descriptor: int) -> None:
        with suppress(trio.ClosedResourceError):
            if descriptor in self._outputs:  # It may have been closed before this task got its first turn.
                await trio.lowlevel.wait_readable(descriptor)
