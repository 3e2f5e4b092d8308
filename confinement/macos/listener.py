"""The proxy's listener. It is on the Mac's own loopback, where any user's program or web page can knock."""

import socket
from contextlib import suppress
from typing import Any

import trio

from moorage.confinement.macos import darwin, family

_LOOPBACK = "127.0.0.1"
_BACKLOG = 1024


class Listener(socket.socket):
    """It lets in only the sandbox's own processes, since a connection brings a job's grants and secrets."""

    def __init__(self, mark: str) -> None:
        super().__init__()
        self._mark = mark
        self._last_caller = 0
        try:
            self.bind((_LOOPBACK, 0))
            self.listen(_BACKLOG)
            self.setblocking(False)
        except OSError:
            self.close()
            raise

    def accept(self) -> tuple[socket.socket, Any]:
        """A stranger is hung up on, and to the caller it is as if nobody had been waiting."""
        connection, (host, port) = super().accept()
        with suppress(OSError):
            if host == _LOOPBACK and self._is_own(port):
                return connection, (host, port)
        connection.close()
        raise BlockingIOError

    def drop_waiting(self) -> None:
        """While no process of a job is alive."""
        for _ in range(2 * _BACKLOG):  # Strangers may keep coming.
            try:
                with suppress(ConnectionError):
                    super().accept()[0].close()
            except OSError:  # Nobody is waiting, or the proxy has closed it.
                return

    def shut(self) -> None:
        with suppress(OSError, ValueError):  # The proxy may have closed it already.
            trio.lowlevel.notify_closing(self)
        self.close()

    def _is_own(self, port: int) -> bool:
        """Whether a process of the sandbox holds the other end. Most often it is the one that called last."""
        ends = port, self.getsockname()[1]

        def holds(pid: int) -> bool:
            return ends in darwin.tcp_ports(pid)

        if not (
            self._last_caller and holds(self._last_caller) and family.bears(self._last_caller, self._mark)
        ):
            self._last_caller = next(filter(holds, family.Family(self._mark).members()), 0)
        return bool(self._last_caller)
