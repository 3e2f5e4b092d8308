"""The node's end of the relay, which is all that leads out of an AppContainer.

A job can take the relay over, since they have one identity. So nothing that it sends is trusted, it has
limits of its own, and it is killed with the job, before the node looks at any file.
"""

import sys

assert sys.platform == "win32"

import errno
import itertools
import secrets
import socket
from collections import deque
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import trio

from moorage.confinement.interface import SandboxError
from moorage.confinement.windows import reach
from moorage.confinement.windows import relay_inside as wire
from moorage.confinement.windows.endings import CannotExecute
from moorage.confinement.windows.jobs import JobObject
from moorage.confinement.windows.pipes import Inlet, Outlet
from moorage.confinement.windows.seats import Seat

_START_SECONDS = 60
# Below the ports that Windows hands out by itself, so that no connection takes this one between two jobs.
_PORTS = range(20_000, 32_000)
_PORT_TRIES = 5
_MEMORY_BYTES = 256 << 20
_OUTBOX_FRAMES = 64
_MAX_CONNECTIONS = wire.CONNECTIONS + 128  # The rest are for the node's own.
_DIAL_SECONDS = 3 * wire.DIAL_SECONDS


class Listener(socket.socket):
    """It accepts the relay's connections, and has the relay's address. It is readable while any waits.

    A real one would lie on the machine's loopback, where any user could have the proxy's grants and secrets.
    """

    def __init__(self) -> None:
        bell, self._ringer = socket.socketpair()
        super().__init__(bell.family, bell.type, bell.proto, bell.detach())
        for each in (self, self._ringer):
            each.setblocking(False)
        self._ringer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._waiting: deque[socket.socket] = deque()
        self.port = 0

    def getsockname(self) -> tuple[str, int]:
        return "127.0.0.1", self.port

    def accept(self) -> tuple[socket.socket, Any]:
        with suppress(BlockingIOError):
            self.recv(1)
        if not self._waiting:
            raise BlockingIOError(errno.EWOULDBLOCK, "no connection waits")
        return self._waiting.popleft(), ("127.0.0.1", 0)

    def offer(self, connection: socket.socket) -> None:
        if len(self._waiting) >= _MAX_CONNECTIONS:
            return connection.close()
        self._waiting.append(connection)
        with suppress(OSError):  # It is full, and so readable.
            self._ringer.send(b"\0")

    def drop_waiting(self) -> None:
        while self._waiting:
            self._waiting.pop().close()

    def close(self) -> None:
        self.drop_waiting()
        self._ringer.close()
        with suppress(OSError, ValueError, RuntimeError):
            trio.lowlevel.notify_closing(self)
        super().close()


class _Connection:
    def __init__(self) -> None:
        # The window, and then an END and a RESET from each of the relay's two threads.
        self.post, self.frames = trio.open_memory_channel[tuple[int, bytes]](wire.WINDOW + 4)
        self.credit = trio.Semaphore(wire.WINDOW, max_value=wire.WINDOW)


class Relay:
    """One run of the relay. Whoever makes one awaits `close`, even if `start` failed."""

    def __init__(self, seat: Seat, listener: Listener | None) -> None:
        self._seat, self._listener = seat, listener
        self._stack = ExitStack()
        self._job: JobObject | None = None
        self._inbox = bytearray()
        self._outbox, self._outgoing = trio.open_memory_channel[bytes](_OUTBOX_FRAMES)
        self._connections: dict[int, _Connection] = {}
        self._numbers = itertools.count(2, 2)
        self._nursery: trio.Nursery | None = None

    @property
    def is_serving(self) -> bool:
        return self._nursery is not None

    async def start(self) -> None:
        """The first run for a listener chooses its port."""
        listener = self._listener
        for _ in range(_PORT_TRIES if listener and not listener.port else 1):
            port = listener.port or secrets.choice(_PORTS) if listener else 0
            if (said := await self._start(port)) is None:
                if listener:
                    listener.port = port
                return
            await self.close()
        raise SandboxError(f"The sandbox's relay did not start: {said}")

    async def serve(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Until it ends or makes no sense. Its job then has no network."""
        try:
            async with trio.open_nursery() as self._nursery:
                self._nursery.start_soon(self._write)
                task_status.started()
                with suppress(OSError, ValueError, trio.WouldBlock, trio.BrokenResourceError):
                    while frame := await self._read():
                        await self._take(*frame)
                self._nursery.cancel_scope.cancel()
        finally:
            self._nursery = None

    async def connect(self, port: int) -> trio.SocketStream:
        if not 0 < port <= 0xFFFF:
            raise OSError(errno.EINVAL, f"{port} is no port")
        if self._nursery is None or len(self._connections) >= _MAX_CONNECTIONS:
            raise OSError(
                errno.EMFILE, "the sandbox's relay has ended, or has all the connections that it may"
            )
        self._connections[number := next(self._numbers)] = connection = _Connection()
        try:
            with trio.move_on_after(_DIAL_SECONDS):
                await self._send(wire.DIAL, number, b"%d" % port)
                if (await connection.frames.receive())[0] == wire.OPEN and self.is_serving:
                    return trio.SocketStream(trio.socket.from_stdlib_socket(self._pair(number, connection)))
            raise ConnectionRefusedError(errno.ECONNREFUSED, f"nothing listens on port {port} in the sandbox")
        except BaseException:
            del self._connections[number]
            with suppress(trio.WouldBlock):
                self._outbox.send_nowait(wire.HEADER.pack(wire.RESET, number, 0))
            raise

    async def close(self) -> None:
        with self._stack:
            if self._job:
                await self._job.end()
            if self._listener:
                self._listener.drop_waiting()

    async def _start(self, port: int) -> str | None:
        """What it said, if it failed."""
        self._job = self._stack.enter_context(JobObject(processes=1, memory_bytes=_MEMORY_BYTES, cpus=1))
        self._inlet = Inlet()
        self._stack.callback(self._inlet.close)
        self._outlet = Outlet()
        self._stack.callback(self._outlet.close)
        errors = Outlet()
        self._stack.callback(errors.close)
        seat, argv = self._seat, [reach.own_python(), "-I", "-S", "-c", _script(), str(port)]
        streams = [self._inlet.theirs, self._outlet.theirs, errors.theirs]
        make = partial(seat.create, argv, seat.environment(), seat.files, [self._job], streams, console=False)
        try:
            child = await trio.to_thread.run_sync(make)
        except CannotExecute as refusal:
            raise SandboxError(f"The sandbox's relay did not start: {refusal}") from None
        self._stack.callback(child.close)
        child.resume()
        with trio.move_on_after(_START_SECONDS):
            if await self._read():
                return None
            status = await child.wait()
            last = (await errors.read()).decode(errors="replace").strip().rpartition("\n")[2]
            return last or f"{argv[0]} ended with {status:#x}. May an AppContainer read its folder?"
        return f"it took more than {_START_SECONDS} s"

    async def _read(self) -> tuple[int, int, bytes] | None:
        while True:
            if len(self._inbox) >= wire.HEADER.size:
                kind, number, size = wire.HEADER.unpack_from(self._inbox)
                if size > wire.PIECE_BYTES:
                    return None
                if len(self._inbox) >= (end := wire.HEADER.size + size):
                    body = bytes(self._inbox[wire.HEADER.size : end])
                    del self._inbox[:end]
                    await trio.lowlevel.cancel_shielded_checkpoint()
                    return kind, number, body
            if not (data := await self._outlet.read()):
                return None
            self._inbox += data

    async def _write(self) -> None:
        with suppress(trio.BrokenResourceError):
            async for frame in self._outgoing:
                await self._inlet.send_all(frame)

    async def _send(self, kind: int, number: int, body: bytes = b"") -> None:
        await self._outbox.send(wire.HEADER.pack(kind, number, len(body)) + body)

    async def _take(self, kind: int, number: int, body: bytes) -> None:
        """More than the window holds raises WouldBlock, and credit that was not due ValueError."""
        if connection := self._connections.get(number):
            if kind == wire.TAKEN:
                connection.credit.release()
            else:
                connection.post.send_nowait((kind, body))
        elif kind == wire.OPEN and number % 2:
            if self._listener and len(self._connections) < _MAX_CONNECTIONS:
                self._listener.offer(self._pair(number, _Connection()))
            else:
                await self._send(wire.RESET, number)

    def _pair(self, number: int, connection: _Connection) -> socket.socket:
        assert self._nursery
        ours, theirs = socket.socketpair()
        self._connections[number] = connection
        self._nursery.start_soon(self._carry, number, connection, ours)
        return theirs

    async def _carry(self, number: int, connection: _Connection, sock: socket.socket) -> None:
        async def inwards() -> None:
            try:
                while data := await stream.receive_some(wire.PIECE_BYTES):
                    await connection.credit.acquire()
                    await self._send(wire.DATA, number, data)
                await self._send(wire.END, number)
            except trio.BrokenResourceError:
                await self._send(wire.RESET, number)
                nursery.cancel_scope.cancel()
            else:
                with suppress(trio.WouldBlock):
                    connection.post.send_nowait((wire.READY, b""))

        with trio.socket.from_stdlib_socket(sock) as wrapped:
            stream, directions = trio.SocketStream(wrapped), 2
            async with trio.open_nursery() as nursery:
                nursery.start_soon(inwards)
                try:
                    while directions and (frame := await connection.frames.receive())[0] != wire.RESET:
                        if frame[0] == wire.DATA:
                            await stream.send_all(frame[1])
                            await self._send(wire.TAKEN, number)
                            continue
                        directions -= 1
                        if frame[0] == wire.END:
                            await stream.send_eof()
                except (trio.BrokenResourceError, trio.ClosedResourceError):
                    await self._send(wire.RESET, number)
                nursery.cancel_scope.cancel()
        del self._connections[number]


@cache
def _script() -> str:
    return Path(wire.__file__).read_text(encoding="utf-8")
