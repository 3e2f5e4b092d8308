"""The relay's end inside the AppContainer, whose processes reach only each other on the loopback.

It is passed to the node's Python as text. It carries TCP connections over its standard input and output:
those that jobs make to its port, and those that the node asks it to make. It has no rights beyond a job's.
"""

from __future__ import annotations

import _socket
import os
import struct
import sys
from _queue import SimpleQueue
from _thread import allocate_lock, start_new_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HEADER = struct.Struct("<BIH")
"""A frame's kind, its connection's number, and the size of what follows. The relay's own numbers are odd."""
READY, OPEN, DIAL, DATA, TAKEN, END, RESET = range(7)
PIECE_BYTES = 1 << 15
WINDOW = 4
"""How many pieces of a connection may be on their way before one was TAKEN."""
CONNECTIONS = 512
DIAL_SECONDS = 5

_writing = allocate_lock()
_connections: dict[int, Connection] = {}
_room: SimpleQueue[None] = SimpleQueue()


def send(kind: int, number: int, body: bytes = b"") -> None:
    frame = HEADER.pack(kind, number, len(body)) + body
    with _writing:
        while frame:
            frame = frame[os.write(1, frame) :]


class Connection:
    def __init__(self, number: int) -> None:
        self.number = number
        self.frames: SimpleQueue[tuple[int, bytes]] = SimpleQueue()
        self.credit: SimpleQueue[bool] = SimpleQueue()
        for _ in range(WINDOW):
            self.credit.put(True)
        _connections[number] = self

    def dial(self, port: int) -> None:
        for family, host in (_socket.AF_INET, "127.0.0.1"), (_socket.AF_INET6, "::1"):
            try:
                sock = _socket.socket(family, _socket.SOCK_STREAM)
                sock.settimeout(DIAL_SECONDS)
                sock.connect((host, port))
            except OSError:
                continue
            sock.settimeout(None)
            return self.serve(sock)
        del _connections[self.number]
        send(RESET, self.number)

    def serve(self, sock: Any) -> None:
        send(OPEN, self.number)
        start_new_thread(self._read, (sock,))
        directions = 2
        try:
            sock.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
            while directions:
                kind, body = self.frames.get()
                if kind == RESET:
                    break
                if kind == DATA:
                    sock.sendall(body)
                    send(TAKEN, self.number)
                    continue
                directions -= 1
                if kind == END:
                    sock.shutdown(_socket.SHUT_WR)
        except OSError:
            send(RESET, self.number)
        self.credit.put(False)
        del _connections[self.number]
        sock.close()
        if self.number % 2:
            _room.put(None)

    def _read(self, sock: Any) -> None:
        try:
            while self.credit.get() and (data := sock.recv(PIECE_BYTES)):
                send(DATA, self.number, data)
            send(END, self.number)
            self.frames.put((READY, b""))  # Any other kind says that this direction is done.
        except OSError:
            send(RESET, self.number)
            self.frames.put((RESET, b""))


def accept(listener: Any) -> None:
    number = 1
    while True:
        _room.get()
        try:
            sock = _socket.socket(fileno=listener._accept()[0])
        except OSError:
            _room.put(None)
            continue
        start_new_thread(Connection(number).serve, (sock,))
        number = (number + 2) & 0xFFFFFFFF


def main(port: int) -> None:
    if port:
        listener = _socket.socket(_socket.AF_INET, _socket.SOCK_STREAM)
        listener.bind(("127.0.0.1", port))
        listener.listen(CONNECTIONS)
    send(READY, 0)
    if port:
        for _ in range(CONNECTIONS):
            _room.put(None)
        start_new_thread(accept, (listener,))
    while len(head := sys.stdin.buffer.read(HEADER.size)) == HEADER.size:
        kind, number, size = HEADER.unpack(head)
        body = sys.stdin.buffer.read(size)
        if kind == DIAL:
            start_new_thread(Connection(number).dial, (int(body),))
        elif connection := _connections.get(number):
            if kind == TAKEN:
                connection.credit.put(True)
            else:
                connection.frames.put((kind, body))
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]))
