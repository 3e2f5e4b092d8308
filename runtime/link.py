"""Typed links: batches of messages, and raw bytes, over a TLS 1.3 websocket.

This is the only module that touches trio-websocket. That library hangs if the stream fails before the
websocket is up, and hides TLS errors behind a time-out. So the TLS handshake is made here, over a
stream whose end is noticed. Links are closed by dropping the connection: what matters is acknowledged
by messages, since a peer can vanish at any moment anyway.

A websocket's frames are masked and copied in Python, which costs more than encrypting them. So a path
under BULK_PREFIX is upgraded to plain frames instead: a kind, a length and the bytes.
"""

import logging
import re
import ssl
import struct
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Generic, TypeVar, cast

import trio
import trio_websocket
from wsproto.utilities import ProtocolError

from moorage.runtime.actor import Actor, ungrouped
from moorage.runtime.codec import Codec, DecodeError
from moorage.runtime.identity import Peer, peer_of
from moorage.runtime.supervisor import Child, open_supervisor
from moorage.runtime.tls import BURST_BYTES, CLOSED, TlsStream, explain

log = logging.getLogger(__name__)

In = TypeVar("In")
Out = TypeVar("Out")

BULK_PREFIX = "/bulk/"
HANDSHAKE_SECONDS = 10
FRAME_BYTES = 32 << 20
STRANGER_BYTES = 64 << 10
"""All that a connection with no certificate may send."""
STRANGER_SECONDS = 20
STRANGERS = 1024
"""Connections that have not shown a certificate. Past this, the oldest is dropped."""
_RECEIVE_BYTES = 64 << 10
_UPGRADE = b"Connection: Upgrade\r\nUpgrade: moorage-frames\r\n\r\n"
_SWITCHED = b"HTTP/1.1 101 Switching Protocols\r\n" + _UPGRADE
_asks_for_frames = re.compile(rb"GET ([!-~]+) HTTP/1\.1\r\nHost: moorage\r\n" + _UPGRADE).fullmatch
_asks_for_api = re.compile(rb"[A-Z]+ /api/").match
"""Those are never links, though they may be websockets."""
_FRAME_HEADER = struct.Struct("!?I")
"""Whether it is text, and its length."""
_KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}
"""An idle connection to a machine that has vanished ends after two minutes. The names differ by system."""


class LinkError(Exception):
    """The connection failed, ended or carried nonsense. Connect again."""


class _NotAWebsocketError(LinkError):
    def __init__(self, stream: TlsStream, received: bytes) -> None:
        super().__init__("not a link: it did not ask for a websocket")
        self.stream = stream
        self.received = received


OtherHandler = Callable[[trio.abc.Stream, bytes, Callable[[], None]], Awaitable[None]]
"""Given the stream, what was read from it, and a function that lifts the bounds on strangers from it."""


class Connection(ABC):
    """An established connection, and who is at its other end."""

    def __init__(self, stream: TlsStream, peer: Peer | None, address: str, path: str) -> None:
        self._stream = stream
        self.peer = peer
        """From the certificate, never from a message. None if none was shown, or it was not checked."""
        self.address = address
        self.path = path

    @property
    def received_bytes(self) -> int:
        return self._stream.received_bytes

    async def send(self, frame: str | bytes) -> None:
        """A send that is cancelled part-way drops the connection, since half a frame is on the wire."""
        if len(frame) > FRAME_BYTES:
            raise LinkError(f"a message of {len(frame)} bytes is over the limit of {FRAME_BYTES}")
        try:
            await self._send(frame)
        except (trio_websocket.ConnectionClosed, ProtocolError, trio.BrokenResourceError):
            raise self._why_closed() from None

    @abstractmethod
    async def _send(self, frame: str | bytes) -> None: ...

    @abstractmethod
    async def receive(self) -> str | bytes:
        """If it is cancelled, nothing is lost."""

    def _why_closed(self) -> LinkError:
        return LinkError(self._stream.failure or CLOSED)


class _Websocket(Connection):
    def __init__(
        self, socket: trio_websocket.WebSocketConnection, stream: TlsStream, peer: Peer | None, address: str
    ) -> None:
        super().__init__(stream, peer, address, socket.path or "")
        self._socket = socket

    async def _send(self, frame: str | bytes) -> None:
        await self._socket.send_message(frame)

    async def receive(self) -> str | bytes:
        try:
            return await self._socket.get_message()
        except trio_websocket.ConnectionClosed:
            raise self._why_closed() from None

    def _why_closed(self) -> LinkError:
        closed = self._socket.closed
        return LinkError(closed.reason) if closed and closed.reason else super()._why_closed()


class _PlainFrames(Connection):
    def __init__(self, stream: TlsStream, peer: Peer | None, address: str, path: str) -> None:
        super().__init__(stream, peer, address, path)
        self._parts: list[bytes] = []
        self._held_bytes = 0
        self._header: tuple[bool, int] | None = None

    async def _send(self, frame: str | bytes) -> None:
        data = frame.encode() if isinstance(frame, str) else frame
        await self._stream.send_all(_FRAME_HEADER.pack(isinstance(frame, str), len(data)) + data)

    async def receive(self) -> str | bytes:
        is_text, length = self._header = self._header or _FRAME_HEADER.unpack(
            await self.take(_FRAME_HEADER.size)
        )
        if length > FRAME_BYTES:
            self._stream.drop(f"a message of {length} bytes is over the limit of {FRAME_BYTES}")
            raise self._why_closed()
        data, self._header = await self.take(length), None
        try:
            return data.decode() if is_text else data
        except UnicodeDecodeError:
            raise LinkError("a message is not UTF-8") from None

    async def take(self, count: int) -> bytes:
        while self._held_bytes < count:
            if not (part := await self._stream.receive_some(BURST_BYTES)):
                raise self._why_closed()
            self._parts.append(part)
            self._held_bytes += len(part)
        self._held_bytes -= count
        parts, self._parts = self._parts, []
        if self._held_bytes:
            last = parts.pop()
            parts.append(last[: -self._held_bytes])
            self._parts.append(last[-self._held_bytes :])
        return b"".join(parts)


class Link(Generic[In, Out]):
    """A connection that receives `In` and sends `Out`. Use one reader and one writer."""

    def __init__(self, connection: Connection, incoming: Codec[In], outgoing: Codec[Out]) -> None:
        self.connection = connection
        self._incoming = incoming
        self._outgoing = outgoing

    async def send(self, *messages: Out) -> None:
        """Send in as few frames as fit. With no messages, this is a heartbeat."""
        frame = self._outgoing.encode(list(messages))
        if len(frame) <= FRAME_BYTES or len(messages) == 1:
            await self.connection.send(frame)
        else:
            await self.send(*messages[: len(messages) // 2])
            await self.send(*messages[len(messages) // 2 :])

    async def receive(self) -> list[In]:
        frame = await self.connection.receive()
        if not isinstance(frame, str):
            raise LinkError("expected messages, and got data")
        try:
            return self._incoming.decode(frame)
        except DecodeError as error:
            raise LinkError(str(error)) from error

    async def receive_one(self) -> In:
        messages = await self.receive()
        if len(messages) != 1:
            raise LinkError(f"expected one message, and got {len(messages)}")
        return messages[0]


class _Readers:
    """Stands in for the nursery that trio-websocket wants. Its reader lets out errors of many kinds when
    it meets nonsense. They must end the connection, and not the task that holds it."""

    def __init__(self, nursery: trio.Nursery, stream: TlsStream) -> None:
        self._nursery = nursery
        self._stream = stream

    def start_soon(self, reader: Callable[[], Awaitable[None]]) -> None:
        self._nursery.start_soon(self._read, reader)

    async def _read(self, reader: Callable[[], Awaitable[None]]) -> None:
        try:
            await reader()
        except Exception as error:
            self._stream.drop(f"not a link: {error!r:.200}")
        else:
            self._stream.drop()


def _keep_alive(tcp: trio.SocketStream) -> None:
    tcp.setsockopt(trio.socket.SOL_SOCKET, trio.socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        with suppress(AttributeError, OSError):
            tcp.setsockopt(trio.socket.IPPROTO_TCP, getattr(trio.socket, name), value)


async def _read_head(stream: TlsStream) -> bytes:
    """At least the head of the first HTTP request, unless the stream ends first or the head is absurd."""
    head = b""
    while b"\r\n\r\n" not in head and len(head) <= STRANGER_BYTES and (data := await stream.receive_some()):
        head += data
    return head


async def _answer(readers: trio.Nursery, stream: TlsStream, peer: Peer | None, address: str) -> Connection:
    head = await _read_head(stream)
    await trio.lowlevel.checkpoint_if_cancelled()
    if peer is None and (_asks_for_api(head) or b"websocket" not in head.lower()):
        raise _NotAWebsocketError(stream, head)
    if peer is not None and (asked := _asks_for_frames(head)):
        await stream.send_all(_SWITCHED)
        return _PlainFrames(stream, peer, address, asked[1].decode())
    stream.unread(head)
    request = await trio_websocket.wrap_server_stream(readers, stream, 1, FRAME_BYTES, _RECEIVE_BYTES)
    return _Websocket(await request.accept(), stream, peer, address)


async def _ask(
    readers: trio.Nursery, stream: TlsStream, peer: Peer | None, address: str, path: str
) -> Connection:
    if path.startswith(BULK_PREFIX):
        await stream.send_all(f"GET {path} HTTP/1.1\r\nHost: moorage\r\n".encode() + _UPGRADE)
        frames = _PlainFrames(stream, peer, address, path)
        if await frames.take(len(_SWITCHED)) != _SWITCHED:
            stream.drop("not a link: it does not speak plain frames")
            raise LinkError(stream.failure)
        return frames
    socket = await trio_websocket.wrap_client_stream(
        readers,
        cast(trio.SocketStream, stream),
        "moorage",
        path,
        max_message_size=FRAME_BYTES,
        receive_buffer_size=_RECEIVE_BYTES,
    )
    return _Websocket(socket, stream, peer, address)


async def _shake_hands(
    nursery: trio.Nursery, tcp: trio.SocketStream, context: ssl.SSLContext, path: str | None
) -> Connection:
    """As a client if there is a `path` to ask for, and else as a server."""
    stream = TlsStream(tcp, context, server_side=path is None)
    with trio.move_on_after(HANDSHAKE_SECONDS):
        try:
            address = str(tcp.socket.getpeername()[0])
            _keep_alive(tcp)
            certificate = await stream.shake_hands()
        except (OSError, trio.BrokenResourceError) as error:
            raise LinkError(explain(error)) from error
        peer = None if context.verify_mode == ssl.CERT_NONE else peer_of(certificate)
        stream.allowance_bytes = None if peer else STRANGER_BYTES
        readers = cast(trio.Nursery, _Readers(nursery, stream))
        broken = trio_websocket.ConnectionClosed, ProtocolError, trio.BrokenResourceError
        with stream.while_open, suppress(*broken):
            if path is None:
                return await _answer(readers, stream, peer, address)
            with suppress(LinkError):
                return await _ask(readers, stream, peer, address, path)
        # In TLS 1.3 a client's handshake is over before the server has looked at its certificate, and
        # no alert is sent. So all that a refused client sees is the end of the stream.
        hint = "" if path is None or stream.received_bytes else "; it may have refused this certificate"
        raise LinkError(f"{stream.failure or 'the other side hung up during the handshake'}{hint}")
    raise LinkError("the handshake timed out")


@asynccontextmanager
async def _establish(
    tcp: trio.SocketStream, context: ssl.SSLContext, path: str | None
) -> AsyncIterator[Connection]:
    with ungrouped():
        async with trio.open_nursery() as nursery:
            yield await _shake_hands(nursery, tcp, context, path)
            nursery.cancel_scope.cancel()


@asynccontextmanager
async def open_connection(
    host: str, port: int, context: ssl.SSLContext, path: str = "/"
) -> AsyncIterator[Connection]:
    try:
        with trio.fail_after(HANDSHAKE_SECONDS):
            tcp = await trio.open_tcp_stream(host, port)
    except trio.TooSlowError:
        raise LinkError("the connection timed out") from None
    except (OSError, UnicodeError) as error:  # The second is for a host name that cannot be one.
        raise LinkError(explain(error)) from error
    with tcp.socket:
        async with _establish(tcp, context, path) as connection:
            yield connection


async def serve_connections(
    handler: Callable[[Connection, Actor], Awaitable[None]],
    listeners: Sequence[trio.SocketListener],
    context: Callable[[], ssl.SSLContext],
    me: Actor,
    others: OtherHandler | None = None,
) -> None:
    """Run `handler` as a temporary child for each connection, until cancelled. Its errors go no further.
    The listeners stay open, so that a restart serves the same port. Plain HTTPS requests go to `others`,
    as do all under /api/."""
    strangers: dict[trio.CancelScope, None] = {}

    async def attend(tcp: trio.SocketStream, scope: trio.CancelScope, child: Actor) -> None:
        def trust(stream: TlsStream | None = None) -> None:
            strangers.pop(scope, None)
            scope.deadline = float("inf")
            if stream is not None:
                stream.allowance_bytes = None

        try:
            with tcp.socket, scope:
                try:
                    async with _establish(tcp, context(), None) as connection:
                        if connection.peer is not None:
                            trust()
                        await handler(connection, child)
                except _NotAWebsocketError as other:
                    if others is None:
                        raise
                    await others(other.stream, other.received, partial(trust, other.stream))
        except* LinkError as group:
            why = str(group.exceptions[0])
            log.log(logging.DEBUG if why == CLOSED else logging.INFO, "%s: %s", child.name, why)
        finally:
            strangers.pop(scope, None)

    async def accept(listener: trio.SocketListener) -> None:
        while True:
            try:
                tcp = await listener.accept()
            except OSError as error:  # Out of descriptors or memory: others may give some back.
                log.error("cannot accept a connection: %s", error)
                await trio.sleep(0.1)
                continue
            if len(strangers) >= STRANGERS:
                oldest = next(iter(strangers))
                del strangers[oldest]
                oldest.cancel()
            scope = trio.move_on_after(STRANGER_SECONDS)
            strangers[scope] = None
            supervisor.start_soon(Child("connection", partial(attend, tcp, scope), restart="temporary"))

    async with open_supervisor() as supervisor, trio.open_nursery() as nursery:
        for listener in listeners:
            nursery.start_soon(accept, listener)
        me.ready()
