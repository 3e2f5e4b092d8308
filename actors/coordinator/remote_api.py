"""The admin API on the nodes' port, for a CLI on another machine.

The gateway checks the token on a connection's first request itself, and only then passes it to the API on
loopback. So a stranger never reaches the web server, and stays within the gateway's bounds.
"""

import json
import time
from collections.abc import Callable
from contextlib import suppress

import h11
import trio

from moorage.actors.coordinator.record import tokens
from moorage.actors.coordinator.record.writer import Record

AUTHORITY_TARGET = b"/api/v1/authority"

_BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError, OSError)


async def attend_http(
    record: Record,
    authority: bytes,
    api_port: int | None,
    stream: trio.abc.Stream,
    received: bytes,
    trust: Callable[[], None],
) -> None:
    """`received` holds the head of the first request. With no `api_port`, the remote API is switched off."""
    parser = h11.Connection(h11.SERVER)
    parser.receive_data(received)
    with suppress(h11.RemoteProtocolError, *_BROKEN):
        if not isinstance(request := parser.next_event(), h11.Request):
            return
        token = dict(request.headers).get(b"authorization", b"").decode("latin-1").removeprefix("Bearer ")
        if request.target == AUTHORITY_TARGET:
            await _answer(stream, parser, 200, {"certificate": authority.decode()})
        elif api_port is None:
            await _answer(stream, parser, 403, {"error": "the coordinator was started without --remote-api"})
        elif await record.read(lambda db: tokens.holder(db, time.time(), token)) is None:
            error = "the token is wrong, expired or removed; make one with `moorage token create`"
            await _answer(stream, parser, 401, {"error": error})
        else:
            trust()
            async with (
                await trio.open_tcp_stream("127.0.0.1", api_port) as api,
                trio.open_nursery() as nursery,
            ):
                nursery.start_soon(_copy, stream, api, received, nursery.cancel_scope)
                nursery.start_soon(_copy, api, stream, b"", nursery.cancel_scope)


async def _answer(
    stream: trio.abc.Stream, parser: h11.Connection, status: int, value: dict[str, str]
) -> None:
    body = json.dumps(value).encode()
    head = h11.Response(
        status_code=status, headers=[("Content-Length", str(len(body))), ("Connection", "close")]
    )
    await stream.send_all(parser.send(head) + body)
    async for _ in stream:  # Closing with its request unread would reset the connection, and lose the answer.
        pass


async def _copy(source: trio.abc.Stream, sink: trio.abc.Stream, data: bytes, scope: trio.CancelScope) -> None:
    with suppress(*_BROKEN):
        while data := data or bytes(await source.receive_some(256 << 10)):
            await sink.send_all(data)
            data = b""
    scope.cancel()
