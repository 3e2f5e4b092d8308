"""Hypercorn on listeners of our own. This is the only module that touches it.

Its `serve` lets one connection's error end them all, as when a client hangs up inside a request's body. So
connections are accepted here, and each is handed to the class that `serve` would have used.
"""

import logging
import socket
import sys
from contextlib import ExitStack, suppress
from typing import Any

import trio
from hypercorn import Config
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.trio import tcp_server
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState

from moorage.web.api import gate
from moorage.web.api.websockets import upgrading

log = logging.getLogger(__name__)

STALLED_CLIENT_MILLISECONDS = 60_000
IDLE_SECONDS = 120

_PERSIST_TIMEOUT, _TCP_RXT_CONNDROPTIME = 0x40, 0x80
"""From macOS's netinet/tcp.h: for a client that reads nothing, and for one that is gone."""

tcp_server.MAX_RECV = 256 << 10  # Each read costs an upload several rounds of the event loop.


class _Connection(tcp_server.TCPServer):
    async def _close(self) -> None:
        """Hypercorn awaits `send_eof`, which marks the stream busy and so fails an answer in flight."""
        stream: Any = self.stream
        with suppress(OSError):
            stream.socket.shutdown(socket.SHUT_WR)
        await stream.aclose()


def _limit_stalls(stream: trio.SocketStream) -> None:
    """Hypercorn's writes are shielded, so a stuck one must fail."""
    if sys.platform == "linux":
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALLED_CLIENT_MILLISECONDS)
    elif sys.platform == "darwin":
        for option in _PERSIST_TIMEOUT, _TCP_RXT_CONNDROPTIME:
            with suppress(OSError):
                stream.setsockopt(socket.IPPROTO_TCP, option, STALLED_CLIENT_MILLISECONDS // 1000)


async def serve(app: gate.Application, listeners: list[socket.socket]) -> None:
    """The listeners stay open, so that a restart serves the same ports."""
    config: Any = Config()
    config.errorlog = logging.getLogger("hypercorn.error")
    config.keep_alive_timeout = IDLE_SECONDS
    config.keep_alive_max_requests = 1 << 30
    config.include_server_header = False
    wrapped, context = ASGIWrapper(upgrading(gate.gated(app))), WorkerContext(None)

    async def attend(stream: Any) -> None:
        try:
            with stream.socket:
                _limit_stalls(stream)
                await _Connection(wrapped, config, context, ConnectionState({}), stream)
        except* (OSError, trio.BrokenResourceError, trio.ClosedResourceError):
            pass
        except* Exception:
            log.exception("a connection to the web server failed")

    with ExitStack() as stack:
        copies = [stack.enter_context(trio.socket.from_stdlib_socket(each.dup())) for each in listeners]
        await trio.serve_listeners(attend, [trio.SocketListener(each) for each in copies])
