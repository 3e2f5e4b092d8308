"""The one way out of a seat's network namespace: a socket inside it, on which the node accepts."""

from __future__ import annotations

import _socket
import os

from moorage.confinement.linux.syscalls import write
from moorage.confinement.linux.wire import Plan

# Set aside for experiments, and privileged, so no job could have had it for a server of its own.
_PORT = 1021
_BACKLOG = 1024


def open_listener(plan: Plan) -> _socket.socket:
    """In the seat's namespaces, before privileges are dropped."""
    own_network = not plan.without & {"network", "loopback"}
    if own_network:
        # Or a connection that found the backlog full could complete later, after its job had ended.
        write("/proc/sys/net/ipv4/tcp_abort_on_overflow", "1")
        if os.path.exists("/proc/sys/net/ipv4/tcp_syncookies"):
            write("/proc/sys/net/ipv4/tcp_syncookies", "0")
    listener = _socket.socket(_socket.AF_INET, _socket.SOCK_STREAM)
    listener.bind(("127.0.0.1", _PORT if own_network else 0))
    listener.listen(_BACKLOG)
    listener.setblocking(False)
    return listener


def drop_waiting(listener: _socket.socket) -> None:
    """While no process of a job is alive."""
    listener.setblocking(False)  # The node shares this flag.
    while True:
        try:
            os.close(listener._accept()[0])  # type: ignore[attr-defined]
        except BlockingIOError:
            return
        except ConnectionError:
            continue
