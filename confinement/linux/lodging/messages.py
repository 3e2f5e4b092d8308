"""What the node and a lodging's keeper say to each other.

Requests are marshalled frames on the seat's own socket. Replies are packets on a socket that comes with
LODGE, where the kernel keeps each one together with its descriptors.
"""

from __future__ import annotations

import _socket
import os
import struct

from moorage.confinement.linux import wire

# Requests. Each body is a tuple; from SPAWN on, its first item is the number that the reply will bear.
LODGE, LEAVE, FREEZE, SPAWN, SIGNAL, KILL, HANG_UP, RELEASE, OPEN_SOCKET = range(19, 28)
# Replies. STARTED brings the pty's master, or else stdin, stdout and stderr. SOCKET brings one, or an errno.
LODGED, STARTED, EXITED, SOCKET, USAGE, ENDED, LEFT = range(28, 35)

# The kind, and the number of the tenant or socket.
HEADER = struct.Struct("=BQ")
# CPU seconds, and peak bytes or -1.
USAGE_FIELDS = struct.Struct("=dq")
ERRNO = struct.Struct("=i")
MAX_REPLY_BYTES = 1 << 13
MAX_DESCRIPTORS = 3


def exit_body(verdict: tuple[str, int, str], wall: float, cpu: float, peak: int | None) -> bytes:
    ending, code, detail = verdict
    fields = wire.EXIT_FIELDS.pack(wire.ENDINGS.index(ending), code, wall, cpu, peak or -1, True)
    return fields + detail[:1000].encode(errors="replace")


class Replies:
    """The keeper's end, which never blocks. Only a request adds to the backlog, so the node bounds it."""

    def __init__(self, descriptor: int) -> None:
        self.socket = _socket.socket(fileno=descriptor)
        self.backlog: list[tuple[bytes, tuple[int, ...]]] = []

    def send(self, kind: int, number: int = 0, body: bytes = b"", descriptors: tuple[int, ...] = ()) -> None:
        """It takes over `descriptors`."""
        self.backlog.append((HEADER.pack(kind, number) + body, descriptors))
        self.flush()

    def flush(self, flags: int = _socket.MSG_DONTWAIT) -> None:
        while self.backlog:
            packet, descriptors = self.backlog[0]
            passed = wire.passing(*descriptors) if descriptors else []
            try:
                self.socket.sendmsg([packet], passed, flags | _socket.MSG_NOSIGNAL)
            except BlockingIOError:
                return
            except OSError:
                if not descriptors:
                    raise
                # Tenants can use up their user's descriptors in flight. That fails this one request.
                self.backlog[0] = packet, ()
            else:
                del self.backlog[0]
            for descriptor in descriptors:
                os.close(descriptor)

    def close(self) -> None:
        self.flush(0)
        self.socket.close()
