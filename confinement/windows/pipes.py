"""Pipes between the node and a process. The node's end is overlapped, for Trio; the other is not."""

import sys

assert sys.platform == "win32"

import os
from ctypes import byref, c_uint32

import trio

from moorage.confinement.windows import calls
from moorage.confinement.windows import layouts as win
from moorage.confinement.windows.calls import Handle

PIECE_BYTES = 1 << 16


class _End:
    def __init__(self, direction: int, their_access: int) -> None:
        """An anonymous pipe cannot be overlapped. This one has a single instance, which is taken at once."""
        name = rf"\\.\pipe\moorage-{os.urandom(16).hex()}"
        mode = direction | win.FILE_FLAG_OVERLAPPED | win.FILE_FLAG_FIRST_PIPE_INSTANCE
        local = win.PIPE_REJECT_REMOTE_CLIENTS
        self._ours = Handle(calls.CreateNamedPipeW(name, mode, local, 1, PIECE_BYTES, PIECE_BYTES, 0, None))
        self.theirs = Handle(None)
        try:
            self.theirs = Handle(calls.CreateFileW(name, their_access, 0, None, win.OPEN_EXISTING, 0, None))
            trio.lowlevel.register_with_iocp(self._ours.value)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._ours.close()
        self.theirs.close()


class Inlet(_End, trio.abc.SendStream):
    """What the process reads."""

    def __init__(self) -> None:
        self.stays_open = False
        """Whether only `close` closes the pipe. A console ends when its input does."""
        self._closed = self._broken = False
        self._sending: trio.CancelScope | None = None
        super().__init__(win.PIPE_ACCESS_OUTBOUND, win.GENERIC_READ | win.FILE_WRITE_ATTRIBUTES)

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self.wait_send_all_might_not_block()
        rest = memoryview(data)
        try:
            with trio.CancelScope() as self._sending:
                while rest and not self._broken:
                    rest = rest[
                        await trio.lowlevel.write_overlapped(self._ours.value, bytes(rest[:PIECE_BYTES])) :
                    ]
        except (OSError, trio.ClosedResourceError):
            pass
        finally:
            self._sending = None
        if rest:
            raise trio.ClosedResourceError if self._closed else trio.BrokenResourceError

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()
        if self._closed:
            raise trio.ClosedResourceError
        if self._sending:
            raise trio.BusyResourceError("another task is sending")

    async def aclose(self) -> None:
        self._closed = True
        self.break_off()
        await trio.lowlevel.checkpoint()

    def break_off(self) -> None:
        """Sending now finds the pipe broken, whoever holds its other end."""
        self._broken = True
        if self._sending:
            self._sending.cancel()
        if not self.stays_open:
            super().close()

    def close(self) -> None:
        self.stays_open = False
        self.break_off()


class Outlet(_End):
    """What the process writes."""

    def __init__(self) -> None:
        super().__init__(win.PIPE_ACCESS_INBOUND, win.GENERIC_WRITE | win.FILE_READ_ATTRIBUTES)
        self._buffer = bytearray(PIECE_BYTES)

    async def read(self) -> bytes:
        """Empty only at the end. A read that is cancelled has taken nothing."""
        count = 0
        try:
            while not count:  # A write of no bytes arrives as a read of none.
                await trio.lowlevel.checkpoint_if_cancelled()
                count = await trio.lowlevel.readinto_overlapped(self._ours.value, self._buffer)
        except BrokenPipeError:
            await trio.lowlevel.cancel_shielded_checkpoint()
        return bytes(memoryview(self._buffer)[:count])

    def waiting_bytes(self) -> int:
        try:
            calls.PeekNamedPipe(self._ours, None, 0, None, byref(count := c_uint32()), None)
        except BrokenPipeError:
            return 0
        return count.value
