"""A certificate outlives its node's membership, so no connection of a node may outlast that."""

from collections.abc import Awaitable, Callable
from functools import partial

import trio

from moorage.actors.coordinator.bulletin import Bulletin
from moorage.actors.coordinator.record import members
from moorage.actors.coordinator.record.writer import Record
from moorage.runtime.actor import ungrouped
from moorage.runtime.link import LinkError

LAST_WORDS_SECONDS = 3
"""Time for the connection's own handler to tell the node why."""


async def while_a_member(
    record: Record, bulletin: Bulletin, name: str, key: str, attend: Callable[[], Awaitable[None]]
) -> None:
    """Handlers check each request for themselves. This ends one that is under way, and a silent wait."""

    async def watch() -> None:
        while True:
            with bulletin.watch(members.news_of(name)) as changed:
                if objection := await record.read(partial(members.objection, name=name, key=key)):
                    await trio.sleep(LAST_WORDS_SECONDS)
                    raise LinkError(objection)
                await changed.wait()

    with ungrouped():
        async with trio.open_nursery() as nursery:
            if key != members.LOCAL:  # It cannot be revoked.
                nursery.start_soon(watch)
            await attend()
            nursery.cancel_scope.cancel()
