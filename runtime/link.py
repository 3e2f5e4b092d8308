"""Typed links: batches of messages, and raw bytes, over a TLS 1.3 websocket.

This is the only module that touches trio-websocket. That library hangs if the stream fails before the
websocket is up, and hides TLS errors behind a time-out. So the TLS handshake is made here, and the
stream is wrapped so that its end is noticed. Links are closed by dropping the connection: what matters
is acknowledged by messages, since a peer can vanish at any moment anyway.
"""

import logging
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Generic, TypeVar, cast

import trio
import trio_websocket
from wsproto.utilities import ProtocolError

from moorage.runtime.actor import Actor, ungrouped
from moorage.runtime.codec import Codec, DecodeError
from moorage.runtime.identity import Peer, peer_of
from moorage.runtime.supervisor import Child, open_supervisor

log = logging.getLogger(__name__)

In = TypeVar("In")
Out = TypeVar("Out")

HANDSHAKE_SECONDS = 10
FRAME_BYTES = 32 << 20
STRANGER_BYTES = 64 << 10
"""All that a connection with no certificate may send."""
STRANGER_SECONDS = 20
STRANGERS = 128
"""Connections that have not shown a certificate. Past this, the oldest is dropped."""
_RECEIVE_BYTES = 256 << 10


class LinkError(Exception):
    """The connection failed, ended or carried nonsense. Connect again."""


class Connection:
    """An established websocket, and who is at its other end."""

    def __init__(
        self, socket: trio_websocket.WebSocketConnection, stream: "_Watched", peer: Peer | None, address: str
    ) -> None:
        self._socket = socket
        self._stream = stream
        self.peer = peer
        """From the certificate, never from a message. None if the other side showed none."""
        self.address = address
        self.path = socket.path or ""

    @property
    def received_bytes(self) -> int:
        return self._stream.received_bytes

    async def send(self, frame: str | bytes) -> None:
        """Cancelling a send leaves half a frame on the wire, so the connection must then be dropped."""
        try:
            await self._socket.send_message(frame)
        except (trio_websocket.ConnectionClosed, ProtocolError):
            raise LinkError("the connection closed") from None

    async def receive(self) -> str | bytes:
        try:
            return await self._socket.get_message()
        except trio_websocket.ConnectionClosed as closed:
            raise LinkError((closed.reason and closed.reason.reason) or "the connection closed") from None


class Link(Generic[In, Out]):
    """A connection that receives `In` and sends `Out`. Use one reader and one writer."""

    def __init__(self, connection: Connection, incoming: Codec[In], outgoing: Codec[Out]) -> None:
        self.connection = connection
        self._incoming = incoming
        self._outgoing = outgoing

    async def send(self, *messages: Out) -> None:
        """Send in as few frames as fit. With no messages, this is a heartbeat."""
        frame = self._outgoing.encode(list(messages))
        if len(frame) <= FRAME_BYTES:
            await self.connection.send(frame)
        elif len(messages) == 1:
            raise LinkError(f"a message of {len(frame)} bytes is over the limit of {FRAME_BYTES}")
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


class _Watched(trio.abc.Stream):
    """Cancels `opening` when the stream ends, and can cap how much is read from it."""

    def __init__(self, stream: trio.abc.Stream, opening: trio.CancelScope, allowance: int | None) -> None:
        self._stream = stream
        self._opening = opening
        self._allowance = allowance
        self.failure = "the connection closed"
        self.received_bytes = 0

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        try:
            data = await self._stream.receive_some(max_bytes)
        except trio.BrokenResourceError as error:
            # In TLS 1.3 a client hears that its certificate was refused only on its first read.
            self.failure, data = _explain(error), b""
        self.received_bytes += len(data)
        if self._allowance is not None and self.received_bytes > self._allowance:
            self.failure, data = "too much data from a peer with no certificate", b""
        if not data:
            self._opening.cancel()
        return data

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self._stream.send_all(data)

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        self._opening.cancel()
        await trio.aclose_forcefully(self._stream)


def _explain(error: BaseException) -> str:
    cause = error.__cause__ or error
    if isinstance(cause, ssl.SSLCertVerificationError):
        return f"its certificate was refused: {cause.verify_message}"
    if isinstance(cause, ssl.SSLError):
        return f"TLS failed: {(cause.reason or str(cause)).lower().replace('_', ' ')}"
    return (cause.strerror if isinstance(cause, OSError) else None) or str(cause) or "the connection closed"


@asynccontextmanager
async def _establish(
    tcp: trio.SocketStream, context: ssl.SSLContext, path: str | None
) -> AsyncIterator[Connection]:
    """Shake hands as a client if there is a `path` to ask for, and else as a server."""
    try:
        with ungrouped():
            async with trio.open_nursery() as nursery:
                with trio.move_on_after(HANDSHAKE_SECONDS) as opening:
                    watched = None
                    tls = trio.SSLStream(tcp, context, server_side=path is None, https_compatible=True)
                    try:
                        address = str(tcp.socket.getpeername()[0])
                        await tls.do_handshake()
                    except (OSError, trio.BrokenResourceError) as error:
                        raise LinkError(_explain(error)) from error
                    peer = peer_of(tls.getpeercert(True))
                    watched = _Watched(tls, opening, None if peer else STRANGER_BYTES)
                    if path is None:
                        request = await trio_websocket.wrap_server_stream(
                            nursery, watched, 1, FRAME_BYTES, _RECEIVE_BYTES
                        )
                        socket = await request.accept()
                    else:
                        socket = await trio_websocket.wrap_client_stream(
                            nursery,
                            cast(trio.SocketStream, watched),
                            "moorage",
                            path,
                            max_message_size=FRAME_BYTES,
                            receive_buffer_size=_RECEIVE_BYTES,
                        )
                if opening.cancelled_caught:
                    ended = watched is not None and trio.current_time() < opening.deadline
                    raise LinkError(watched.failure if watched and ended else "the handshake timed out")
                assert watched is not None
                yield Connection(socket, watched, peer, address)
                nursery.cancel_scope.cancel()
    except* (trio_websocket.HandshakeError, trio_websocket.ConnectionClosed, ProtocolError) as group:
        raise LinkError(f"not a link: {group.exceptions[0]!r}") from None
    finally:
        tcp.socket.close()


@asynccontextmanager
async def open_connection(
    host: str, port: int, context: ssl.SSLContext, path: str = "/"
) -> AsyncIterator[Connection]:
    try:
        with trio.fail_after(HANDSHAKE_SECONDS):
            tcp = await trio.open_tcp_stream(host, port)
    except trio.TooSlowError:
        raise LinkError("the connection timed out") from None
    except OSError as error:
        raise LinkError(_explain(error)) from error
    with ungrouped():
        async with _establish(tcp, context, path) as connection:
            yield connection


async def serve_connections(
    handler: Callable[[Connection, Actor], Awaitable[None]],
    listeners: Sequence[trio.SocketListener],
    context: Callable[[], ssl.SSLContext],
    me: Actor,
) -> None:
    """Run `handler` as a temporary child for each connection, until cancelled. Its errors go no further."""
    strangers: dict[trio.CancelScope, None] = {}

    async def attend(tcp: trio.SocketStream, scope: trio.CancelScope, child: Actor) -> None:
        try:
            with scope:
                async with _establish(tcp, context(), None) as connection:
                    if connection.peer is not None:
                        strangers.pop(scope, None)
                        scope.deadline = float("inf")
                    await handler(connection, child)
        except* LinkError as group:
            log.info("%s: %s", child.name, group.exceptions[0])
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
