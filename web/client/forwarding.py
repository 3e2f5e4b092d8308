"""A port on this machine's loopback that leads to one in a session. Each connection has a line of its own."""

import errno
import selectors
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from moorage.model.channel_limits import PIECE_BYTES, TERMINALS
from moorage.model.doorman import Doorman, TurnedAwayError, page
from moorage.model.errors import MoorageError
from moorage.runtime import system
from moorage.web.client.api import Api
from moorage.web.client.line import Line
from moorage.web.client.sessions import session_path

FIRST_WORD_SECONDS = 0.2
"""How long a client has to speak first, before the server is given the chance."""
LINGER_SECONDS = 1
REPEAT_SECONDS = 10
CONNECTIONS = TERMINALS // 2
"""At once. More wait their turn."""
PORT_TRIES = 20

_NO_IPV6 = errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT


def _bind(port: int) -> list[socket.socket]:
    """Browsers try ::1 first for a name under localhost, so that must not be left to someone else."""
    first = socket.create_server(("127.0.0.1", port))
    try:
        return [first, socket.create_server(("::1", first.getsockname()[1]), family=socket.AF_INET6)]
    except OSError as error:
        if error.errno in _NO_IPV6:
            return [first]
        first.close()
        raise


@contextmanager
def listen(port: int, *, or_any: bool) -> Iterator[list[socket.socket]]:
    for each in [port, *[0] * PORT_TRIES * or_any]:
        try:
            listeners = _bind(each)
            break
        except OSError as error:
            cause = "it is in use" if error.errno == errno.EADDRINUSE else "it is not allowed"
    else:
        raise MoorageError(f"cannot listen on port {port} here: {cause}; name another, or none")
    with ExitStack() as stack:
        yield [stack.enter_context(each) for each in listeners]


class Forwarder:
    def __init__(self, api: Api, session: str, port: int, listeners: list[socket.socket]) -> None:
        self.name = f"{session}.localhost"
        self.local_port: int = listeners[0].getsockname()[1]
        self._api = api
        self._session = session
        self._port = port
        self._listeners = listeners
        self._forward = ""
        self._room = threading.Semaphore(CONNECTIONS)
        self._told: dict[str, float] = {}
        self._lines: set[Line] = set()

    def run(self, ready: Callable[[], None]) -> None:
        """Until the session stops, which is an error. One that ran on through a long outage is taken up."""
        try:
            while True:
                with Line(self._api, self._session, ("Forward", {"port": self._port})) as line:
                    line.wait_attached()
                    first, self._forward = not self._forward, line.terminal
                    if first:
                        threading.Thread(target=self._accept, daemon=True).start()
                        ready()
                    try:
                        line.wait()
                    except MoorageError:
                        if self._api.get(session_path(self._session))["state"] not in ("idle", "working"):
                            raise
        finally:
            for each in (lines := self._lines.copy()):
                each.leave("Close")
            for each in lines:
                each.wait_gone()

    def _tell(self, text: str) -> None:
        if text and time.monotonic() >= self._told.get(text, 0):
            self._told[text] = time.monotonic() + REPEAT_SECONDS
            self._api.tell(text)

    def _accept(self) -> None:
        with selectors.DefaultSelector() as selector:
            for listener in self._listeners:
                selector.register(listener, selectors.EVENT_READ, listener)
            while True:
                for key, _ in selector.select(system.LONGEST_WAIT_SECONDS):
                    self._room.acquire()
                    try:
                        near = key.data.accept()[0]
                    except OSError as error:
                        if error.errno == errno.EBADF:
                            return
                        self._room.release()
                        self._tell(f"cannot accept a connection: {error.strerror}")
                        time.sleep(0.1)
                    else:
                        threading.Thread(target=self._attend, args=(near,), daemon=True).start()

    def _attend(self, near: socket.socket) -> None:
        doorman = Doorman(self.name, self.local_port)
        with near, suppress(OSError):
            try:
                self._carry(near, doorman)
            except TurnedAwayError as error:
                self._tell(str(error))
                _send_last(near, error.answer)
            except MoorageError as error:
                self._tell(str(error))
                _send_last(near, page("502 Bad Gateway", str(error)) * doorman.http)
            finally:
                self._room.release()
                near.shutdown(socket.SHUT_RDWR)

    def _carry(self, near: socket.socket, doorman: Doorman) -> None:
        first, answered = b"", False
        turned_away: list[TurnedAwayError] = []
        near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        near.settimeout(FIRST_WORD_SECONDS)
        with suppress(TimeoutError):
            first = doorman.admit(near.recv(PIECE_BYTES))
        near.settimeout(None)

        def show(_: bytes, data: bytes) -> None:
            nonlocal answered
            answered = True
            near.sendall(data)

        def feed() -> None:
            try:
                while line.type(doorman.admit(data := near.recv(PIECE_BYTES))) and data:
                    pass
                line.end_input()
            except (TurnedAwayError, OSError) as error:
                turned_away.extend([error] if isinstance(error, TurnedAwayError) else [])
                line.leave("Close")

        with Line(self._api, self._session, ("Connect", {"forward": self._forward}), show) as line:
            self._lines.add(line)
            try:
                line.type(first)
                threading.Thread(target=feed, daemon=True).start()
                if (ended := line.wait()) and not ended.code:
                    near.shutdown(socket.SHUT_WR)
                    line.wait_taken()
            finally:
                self._lines.remove(line)
                doorman.http &= not answered  # A page of ours would land in the middle of the server's.
        if turned_away:
            raise turned_away[0]
        if ended and ended.detail:
            raise MoorageError(ended.detail)


def _send_last(near: socket.socket, answer: bytes) -> None:
    """Closing on a request that is unread would reset the connection, and lose the answer."""
    near.settimeout(LINGER_SECONDS)
    near.sendall(answer)
    near.shutdown(socket.SHUT_WR)
    deadline = time.monotonic() + LINGER_SECONDS
    while near.recv(PIECE_BYTES) and time.monotonic() < deadline:
        pass
