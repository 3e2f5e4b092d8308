"""Waking those who wait for news of a batch."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import trio


class Bulletin:
    def __init__(self) -> None:
        self._watchers: dict[str, set[trio.Event]] = {}

    @contextmanager
    def watch(self, batch_id: str) -> Iterator[trio.Event]:
        """Start watching before looking, and no news can fall between the look and the wait."""
        event = trio.Event()
        watchers = self._watchers.setdefault(batch_id, set())
        watchers.add(event)
        try:
            yield event
        finally:
            watchers.remove(event)
            if not watchers:
                del self._watchers[batch_id]

    def post(self, batch_ids: Iterable[str]) -> None:
        for batch_id in batch_ids:
            for event in self._watchers.get(batch_id, ()):
                event.set()
