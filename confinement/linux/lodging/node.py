"""The node's end of a lodging: requests out, and one task that hands each reply to whoever waits for it."""

import array
import errno
import itertools
import marshal
import os
import socket
import struct
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import trio

from moorage.confinement.interface import MAX_TENANTS, Command, Exit, SandboxError, Terms
from moorage.confinement.linux import view, wire
from moorage.confinement.linux.lodging import messages
from moorage.confinement.linux.lodging.tenant import LinuxTenant
from moorage.confinement.linux.sandbox import NONSENSE, Link, LinuxSandbox, decode_exit
from moorage.confinement.posix.tenant import window
from moorage.runtime.actor import ungrouped

# With a disk limit, the whole workspace is measured first.
_START_SECONDS = 300
_END_TENANT_SECONDS = 10
_END_SECONDS = 30
_LEFT = "The lodging has been left."
_ROOM_FOR_DESCRIPTORS = socket.CMSG_LEN(4 * messages.MAX_DESCRIPTORS)


@asynccontextmanager
async def open_lodging(sandbox: LinuxSandbox, terms: Terms) -> AsyncIterator["LinuxLodging"]:
    await trio.lowlevel.checkpoint()
    if sandbox.link.broken:
        raise SandboxError(sandbox.link.broken)
    if sandbox.busy:
        raise trio.BusyResourceError("a sandbox has one lodging at a time")
    body = marshal.dumps((dict(terms.env), terms.cpus, terms.memory_bytes, terms.disk_bytes, MAX_TENANTS))
    try:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    except OSError as error:
        raise SandboxError(f"The lodging could not be started: {error}") from error
    sandbox.busy = True
    sandbox.link.post(wire.frame(messages.LODGE, body), theirs.detach())
    lodging = LinuxLodging(sandbox.link, ours)
    try:
        with ours, ungrouped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(lodging.serve)
                try:
                    await lodging.until_lodged()
                    yield lodging
                finally:
                    await lodging.leave()
    finally:
        sandbox.busy = False


class _Order:
    """For a socket in the seat's network."""

    def __init__(self) -> None:
        self.answered = trio.Event()
        self.descriptor: int | None = None
        self.errno = 0


class LinuxLodging:
    work_path, home_path, memory_path = view.WORK, view.HOME, view.MEMORY

    def __init__(self, link: Link, replies: socket.socket) -> None:
        replies.setblocking(False)
        self._link, self._replies = link, replies
        self._numbers = itertools.count(1)
        self._tenants: dict[int, LinuxTenant] = {}
        self._orders: dict[int, _Order] = {}
        self._usage: tuple[float, int | None] = 0.0, None
        self._exit: Exit | None = None
        self._closed: str | None = None
        # Shielded, since tenants that are being cancelled still wait for their exits.
        self._serving = trio.CancelScope(shield=True)
        self._posted, self._lodged, self._over, self._served = (trio.Event() for _ in range(4))

    @asynccontextmanager
    async def spawn(self, command: Command) -> AsyncIterator[LinuxTenant]:
        await trio.lowlevel.checkpoint()
        self._check_open()
        size = None if command.terminal is None else window(*command.terminal)
        number = next(self._numbers)
        argv, env = list(command.argv), dict(command.env)
        self._request(messages.SPAWN, number, argv, env, command.cwd, size, command.sweep)
        tenant = self._tenants[number] = LinuxTenant(number, self._request, terminal=size is not None)
        try:
            await tenant.answered.wait()
            self._check_open()
            yield tenant
        finally:
            tenant.let_go()
            with trio.move_on_after(_END_TENANT_SECONDS, shield=True):
                await tenant.over.wait()

    async def connect(self, port: int) -> trio.SocketStream:
        if not 0 < port < 1 << 16:
            raise OSError(errno.EINVAL, f"there is no port {port}")
        try:
            return await self._connect(socket.AF_INET, "127.0.0.1", port)
        except ConnectionRefusedError as refusal:
            try:
                return await self._connect(socket.AF_INET6, "::1", port)
            except OSError:
                raise refusal from None  # The machine may have no IPv6 at all.

    def freeze(self, frozen: bool) -> None:
        self._request(messages.FREEZE, bool(frozen))

    async def ended(self) -> Exit:
        await self._over.wait()
        if self._exit is None:
            raise SandboxError(self._closed)
        return self._exit

    def usage(self) -> tuple[float, int | None]:
        return self._usage

    async def until_lodged(self) -> None:
        with trio.move_on_after(_START_SECONDS):
            await self._lodged.wait()
            return self._check_open()
        raise self._link.cut(f"The lodging did not start within {_START_SECONDS} s.")

    async def leave(self) -> None:
        self._request(messages.LEAVE)
        self._closed = self._closed or _LEFT
        with trio.move_on_after(_END_SECONDS, shield=True):
            return await self._served.wait()
        self._link.cut("A lodging could not be ended.")
        self._serving.cancel()

    async def serve(self) -> None:
        with self._serving:
            try:
                with ungrouped():
                    async with trio.open_nursery() as nursery:
                        nursery.start_soon(self._send_requests)
                        left = await self._take_replies()
                        nursery.cancel_scope.cancel()
                if not left:
                    await self._link.receive()  # It raises, with the reason.
                    raise self._link.cut(NONSENSE)
            except SandboxError as error:
                self._link.cut(str(error))
        self._closed = self._link.broken or _LEFT
        while self._tenants:
            self._tenants.popitem()[1].finish(self._closed)
        for event in (*(order.answered for order in self._orders.values()), self._lodged, self._over):
            event.set()
        self._served.set()

    def _check_open(self) -> None:
        if self._closed:
            raise SandboxError(self._closed)

    def _request(self, kind: int, *arguments: Any) -> None:
        if not self._closed:
            self._link.post(wire.frame(kind, marshal.dumps(arguments)))
            self._posted.set()

    async def _send_requests(self) -> None:
        while True:
            await self._link.flush()
            await self._posted.wait()
            self._posted = trio.Event()

    async def _take_replies(self) -> bool:
        """Return whether the keeper said that the lodging is over, as opposed to going without a word."""
        while True:
            await trio.lowlevel.wait_readable(self._replies)
            try:
                packet, extras, _, _ = self._replies.recvmsg(
                    messages.MAX_REPLY_BYTES, _ROOM_FOR_DESCRIPTORS, socket.MSG_CMSG_CLOEXEC
                )
            except BlockingIOError:
                continue
            except OSError:
                return False
            descriptors = [each for _, _, data in extras for each in array.array("i", data)]
            try:
                if not packet:
                    return False
                kind, number = messages.HEADER.unpack_from(packet)
                if kind == messages.LEFT:
                    return True
                self._take(kind, number, packet[messages.HEADER.size :], descriptors)
            except (struct.error, KeyError, OSError):
                raise self._link.cut(NONSENSE) from None
            finally:
                for descriptor in descriptors:
                    os.close(descriptor)

    def _take(self, kind: int, number: int, body: bytes, descriptors: list[int]) -> None:
        if kind == messages.STARTED:
            self._tenants[number].take_streams(descriptors)
        elif kind == messages.EXITED:
            self._tenants[number].finish(decode_exit(self._link, body))
            del self._tenants[number]
        elif kind == messages.SOCKET:
            if order := self._orders.pop(number, None):
                order.descriptor = descriptors.pop() if descriptors else None
                order.errno = messages.ERRNO.unpack(body)[0] or errno.EMFILE
                order.answered.set()
        elif kind == messages.USAGE:
            seconds, peak = messages.USAGE_FIELDS.unpack(body)
            self._usage = seconds, None if peak < 0 else peak
        elif kind == messages.ENDED:
            self._exit = decode_exit(self._link, body)
            self._over.set()
        elif kind == messages.LODGED:
            self._lodged.set()
        else:
            raise self._link.cut(NONSENSE)

    async def _connect(self, family: socket.AddressFamily, host: str, port: int) -> trio.SocketStream:
        connection = trio.socket.socket(fileno=await self._open_socket(family))
        try:
            await connection.connect((host, port))
            # With nothing listening, a socket that is given that very port connects to itself.
            if connection.getsockname() == connection.getpeername():
                raise OSError(errno.ECONNREFUSED, os.strerror(errno.ECONNREFUSED))
            return trio.SocketStream(connection)
        except BaseException:
            connection.close()
            raise

    async def _open_socket(self, family: socket.AddressFamily) -> int:
        await trio.lowlevel.checkpoint()
        self._check_open()
        number = next(self._numbers)
        order = self._orders[number] = _Order()
        self._request(messages.OPEN_SOCKET, number, int(family))
        try:
            await order.answered.wait()
            self._check_open()
        except BaseException:
            if order.descriptor is not None:
                os.close(order.descriptor)
            raise
        finally:
            self._orders.pop(number, None)
        if order.descriptor is None:
            raise OSError(order.errno, os.strerror(order.errno))
        return order.descriptor
