"""The node's control connection. It dials until it gets through, for as long as the node runs."""

import logging
import random
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager

import trio

from moorage.actors.heartbeat import keep_sending, listen
from moorage.model.errors import MoorageError
from moorage.model.messages import CONTROL_PATH, FromNode, Hello, Refused, ToNode, Welcome
from moorage.runtime.actor import Actor, become, ungrouped
from moorage.runtime.codec import Codec
from moorage.runtime.link import Connection, Link, LinkError
from moorage.runtime.mailbox import ActorDownError, Mailbox, MailboxFullError

log = logging.getLogger(__name__)

Dial = Callable[[str], AbstractAsyncContextManager[Connection]]
"""Connects to a path on the coordinator, or raises LinkError."""

LONGEST_PAUSE_SECONDS = 5
OUTBOX_MESSAGES = 65536

_TO_NODE: Codec[ToNode] = Codec(ToNode)
_FROM_NODE: Codec[FromNode] = Codec(FromNode)


class RefusedError(MoorageError):
    """The coordinator answered, and said no."""


def pauses() -> Iterator[float]:
    """Growing, and jittered so that a fleet does not come back all at once."""
    pause = 0.05
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(pause * 2, LONGEST_PAUSE_SECONDS)


class Uplink:
    def __init__(
        self,
        dial: Dial,
        greet: Callable[[], Awaitable[Hello]],
        deliver: Callable[[list[ToNode]], Awaitable[None]],
    ) -> None:
        self.connected = False
        self._dial = dial
        self._greet = greet
        self._deliver = deliver
        self._outbox: Mailbox[FromNode] = Mailbox("the link", OUTBOX_MESSAGES)
        self._scope = trio.CancelScope()

    def send(self, message: FromNode) -> None:
        """Never waits. What is lost with a connection is made good by the next Hello."""
        try:
            self._outbox.tell_nowait(message)
        except MailboxFullError:
            self._scope.cancel()
        except ActorDownError:
            pass

    async def run(self, me: Actor) -> None:
        me.describe = lambda: {"connected": self.connected}
        me.ready()
        waits, complaint = pauses(), ""
        while True:
            try:
                with trio.CancelScope() as self._scope:
                    async with self._dial(CONTROL_PATH) as connection:
                        await self._converse(Link(connection, _TO_NODE, _FROM_NODE))
            except* (LinkError, RefusedError) as group:
                if self.connected or complaint != str(group.exceptions[0]):
                    complaint = str(group.exceptions[0])
                    log.warning("no link to the coordinator: %s. Trying again.", complaint)
            if self.connected:
                waits, self.connected = pauses(), False
            await trio.sleep(next(waits))

    async def _converse(self, link: Link[ToNode, FromNode]) -> None:
        # The outbox opens first, so that nothing that happens after the Hello was drawn up goes unsaid.
        with become("outbox", self._outbox), ungrouped():
            await link.send(await self._greet())
            answer, *_ = await listen(link)
            if not isinstance(answer, Welcome):
                raise RefusedError(answer.reason if isinstance(answer, Refused) else "it did not say Welcome")
            self.connected = True
            log.info("connected to the coordinator at %s", link.connection.address)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(keep_sending, link, self._outbox)
                while True:
                    await self._deliver(await listen(link))
