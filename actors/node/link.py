"""The node's control connection. It dials until it gets through, for as long as the node runs."""

import logging
import random
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager

import trio

from moorage.actors.heartbeat import Pulse
from moorage.model.errors import MoorageError
from moorage.model.messages import (
    CONTROL_PATH,
    LEASE_SECONDS,
    SKEW_SECONDS,
    FromNode,
    Hello,
    Refused,
    ToNode,
    Welcome,
    Whereabouts,
)
from moorage.model.units import format_duration
from moorage.runtime.actor import Actor, become, ungrouped
from moorage.runtime.codec import Codec
from moorage.runtime.link import Connection, Link, LinkError, open_connection
from moorage.runtime.mailbox import ActorDownError, Mailbox, MailboxFullError

log = logging.getLogger(__name__)

Dial = Callable[[str], AbstractAsyncContextManager[Connection]]
"""Connects to a path on the coordinator, or raises LinkError."""

LONGEST_PAUSE_SECONDS = 3
OUTBOX_MESSAGES = 65536

_TO_NODE: Codec[ToNode] = Codec(ToNode)
_FROM_NODE: Codec[FromNode] = Codec(FromNode)


class RefusedError(MoorageError):
    """The coordinator answered, and said no."""


class DismissedError(RefusedError):
    """And will never say otherwise."""


def refusal(message: object) -> RefusedError:
    if not isinstance(message, Refused):
        return RefusedError(f"it answered out of turn, with {type(message).__name__}")
    return (DismissedError if message.final else RefusedError)(message.reason)


def skew_warning(their_time: float) -> str:
    skew = time.time() - their_time
    if abs(skew) < SKEW_SECONDS:
        return ""
    way = "ahead of" if skew > 0 else "behind"
    return f"this machine's clock is {format_duration(round(abs(skew), -1))} {way} the coordinator's"


def pauses() -> Iterator[float]:
    """Growing, and jittered so that a fleet does not come back all at once."""
    pause = 0.05
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(pause * 2, LONGEST_PAUSE_SECONDS)


class LocalTies:
    """For the node in the coordinator's own process. It dials the same port as any other."""

    def __init__(
        self, gateway: socket.socket, context: Callable[[], ssl.SSLContext], dismissed: Callable[[str], None]
    ) -> None:
        host, self._port = gateway.getsockname()[:2]
        self._host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self._context = context
        self.dismissed = dismissed

    def dial(self, path: str) -> AbstractAsyncContextManager[Connection]:
        return open_connection(self._host, self._port, self._context(), path)

    async def learn(self, whereabouts: Whereabouts) -> None:
        """It needs no directions."""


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
            except* DismissedError as group:
                await self._deliver([Refused(str(group.exceptions[0]), final=True)])
                await trio.sleep_forever()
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
            welcome, *messages = await Pulse(LEASE_SECONDS).listen(link)
            if not isinstance(welcome, Welcome):
                raise refusal(welcome)
            self.connected, pulse = True, Pulse(welcome.lease_seconds)
            log.info("connected to the coordinator at %s", link.connection.address)
            if warning := skew_warning(welcome.time):
                log.warning("%s; set it right", warning)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(pulse.keep_sending, link, self._outbox)
                while True:
                    await self._deliver(messages)
                    if refused := [message for message in messages if isinstance(message, Refused)]:
                        raise refusal(refused[0])
                    messages = await pulse.listen(link)
