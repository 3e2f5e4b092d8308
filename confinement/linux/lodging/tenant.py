"""One tenant as the node knows it. Only the keeper can reach its processes."""

from collections.abc import Callable

from moorage.confinement.linux.lodging import messages
from moorage.confinement.posix.tenant import StreamedTenant


class LinuxTenant(StreamedTenant):
    def __init__(self, number: int, request: Callable[..., None], *, terminal: bool) -> None:
        super().__init__(terminal=terminal)
        self._number, self._request = number, request

    def _send_signal(self, number: int) -> None:
        self._request(messages.SIGNAL, self._number, number)

    def _send_kill(self) -> None:
        self._request(messages.KILL, self._number)

    def _streams_closing(self, *, hang_up: bool) -> None:
        self._request(messages.HANG_UP if hang_up else messages.RELEASE, self._number)
