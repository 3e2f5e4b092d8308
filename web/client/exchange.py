"""Requests and their answers on one socket, by h11. `http.client` would bring in `ssl` and `email`, and so
take a sixth of a short command's time."""

import io
import socket
from collections.abc import Sequence
from typing import Any

import h11

from moorage.runtime.system import receive

BROKEN = (OSError, h11.ProtocolError)
"""What a request or a read may raise. The connection is then of no more use."""

SWITCHED = 101

_RECEIVE_BYTES = 256 << 10
_ONE_SEND_BYTES = 64 << 10


class Exchange:
    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._http = h11.Connection(h11.CLIENT)

    def request(
        self, method: str, target: str, headers: Sequence[tuple[str, str]], data: bytes
    ) -> tuple[int, io.BufferedReader]:
        """The status and the body, which must be read to its end before the next request."""
        if self._http.our_state is not h11.IDLE:
            self._http.start_next_cycle()
        headers = [*headers, ("Content-Length", str(len(data)))]
        head = self._http.send(h11.Request(method=method, target=target, headers=headers))
        self._http.send_with_data_passthrough(h11.Data(data))
        self._http.send(h11.EndOfMessage())
        for part in [head + data] if len(data) <= _ONE_SEND_BYTES else [head, data]:
            self._socket.sendall(part)
        while (status := self.next_event().status_code) < 200 and status != SWITCHED:
            pass
        return status, io.BufferedReader(_Body(self))

    def hand_over(self) -> tuple[socket.socket, bytes]:
        """After SWITCHED: the socket, and what has already come in the new protocol."""
        return self._socket, self._http.trailing_data[0]

    def next_event(self) -> Any:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            data = receive(self._socket, _RECEIVE_BYTES)
            if not data and self._http.their_state is h11.SEND_RESPONSE:
                raise ConnectionError("it hung up without an answer")
            self._http.receive_data(data)
        return event

    def close(self) -> None:
        self._socket.close()


class _Body(io.RawIOBase):
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._unread = memoryview(b"")
        self._ended = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (self._unread or self._ended):
            if isinstance(event := self._exchange.next_event(), h11.Data):
                self._unread = memoryview(event.data)
            else:
                self._ended = True
        count = min(len(buffer), len(self._unread))
        buffer[:count], self._unread = self._unread[:count], self._unread[count:]
        return count
