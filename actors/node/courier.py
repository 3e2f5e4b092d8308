"""Carrying files and stdin between node and coordinator, on connections apart from the control link.

An errand outlasts a broken connection: it is taken up again, from where it broke off, for as long as
someone still waits for it.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import trio
from attrs import define

from moorage.actors.node.link import Dial, RefusedError, pauses, refusal
from moorage.actors.transfer import REPLIES, REQUESTS, receive_blobs, send_blobs, unless_stalled
from moorage.model.messages import (
    TRANSFER_PATH,
    Fetch,
    Proceed,
    Push,
    ReadStdin,
    TransferReply,
    TransferRequest,
)
from moorage.runtime.actor import Actor
from moorage.runtime.blobs import BlobStore
from moorage.runtime.link import Link, LinkError
from moorage.runtime.mailbox import Mailbox, Request
from moorage.runtime.packs import BlobError

log = logging.getLogger(__name__)

CONNECTIONS = 4
IDLE_SECONDS = 30

_SENDER = "coordinator"

TransferLink = Link[TransferReply, TransferRequest]


@define(eq=False)
class _Errand(Request[None]):
    digests: list[str]
    fetch_for: str = ""
    """The attempt that needs these. With none, they go the other way."""
    tree: str = ""


class Courier:
    def __init__(self, dial: Dial, blobs: BlobStore) -> None:
        self.mailbox: Mailbox[_Errand] = Mailbox("the courier", 1024)
        self._dial = dial
        self._blobs = blobs
        self._redials = 0
        self._listening: set[trio.CancelScope] = set()

    def redial(self) -> None:
        """Give up the open connections. Whatever broke the control link may have stranded them too, and
        they have no heartbeat that would tell."""
        self._redials += 1
        for scope in self._listening:
            scope.cancel()

    @contextmanager
    def _until_redial(self, redials: int) -> Iterator[None]:
        """For a connection that was dialled after so many."""
        with trio.CancelScope() as scope:
            if redials == self._redials:
                self._listening.add(scope)
            else:
                scope.cancel()
            try:
                yield
            finally:
                self._listening.discard(scope)
        if scope.cancelled_caught:
            raise LinkError("the node has connected anew")

    async def fetch(self, attempt: str, digests: list[str], tree: str = "") -> None:
        await _Errand(digests, attempt, tree).ask(self.mailbox)

    async def push(self, digests: list[str]) -> None:
        await _Errand(digests).ask(self.mailbox)

    async def run(self, me: Actor) -> None:
        async with trio.open_nursery() as nursery:
            for _ in range(CONNECTIONS):
                nursery.start_soon(self._work)
            me.ready()

    async def _work(self) -> None:
        while True:
            errand, waits = await self.mailbox.receive(), pauses()
            while not errand.settled:
                try:
                    with self._until_redial(self._redials):
                        async with self._dial(TRANSFER_PATH) as connection:
                            link = Link(connection, REPLIES, REQUESTS)
                            while not errand.settled:
                                await self._carry(link, errand)
                                errand.reply(None)
                                waits = pauses()
                                with trio.move_on_after(IDLE_SECONDS):
                                    errand = await self.mailbox.receive()
                except* LinkError as group:
                    log.info("a transfer broke off: %s", group.exceptions[0])
                    await trio.sleep(next(waits))
                except* (RefusedError, BlobError, OSError) as group:
                    errand.refuse(group.exceptions[0])

    async def _carry(self, link: TransferLink, errand: _Errand) -> None:
        if not errand.fetch_for:
            wanted = await _ask(link, Push(tuple(errand.digests)))
            offsets = {digest: wanted[digest] for digest in errand.digests if digest in wanted}
            await send_blobs(link.connection, self._blobs, offsets)
            await _answer(link)
        elif offsets := await trio.to_thread.run_sync(self._blobs.missing, errand.digests, _SENDER):
            await _ask(link, Fetch(errand.fetch_for, offsets, errand.tree))
            await receive_blobs(link.connection, self._blobs, offsets, _SENDER)

    async def feed(self, attempt: str, stdin: trio.abc.SendStream) -> None:
        """Pass the submitter's stdin on, until it ends or the job stops reading."""
        offset, waits = 0, pauses()
        while True:
            redials = self._redials
            try:
                async with self._dial(TRANSFER_PATH) as connection:
                    with self._until_redial(redials):
                        await _ask(Link(connection, REPLIES, REQUESTS), ReadStdin(attempt, offset))
                    while True:
                        # Not around the write: cut short, it would leave the offset unknown.
                        with self._until_redial(redials):
                            data = await connection.receive()
                        if not isinstance(data, bytes):
                            return
                        await stdin.send_all(data)
                        offset, waits = offset + len(data), pauses()
            except trio.BrokenResourceError:
                return
            except LinkError:
                await trio.sleep(next(waits))


async def _ask(link: TransferLink, request: TransferRequest) -> dict[str, int]:
    with unless_stalled():
        await link.send(request)
    return await _answer(link)


async def _answer(link: TransferLink) -> dict[str, int]:
    with unless_stalled():
        reply = await link.receive_one()
    if not isinstance(reply, Proceed):
        raise refusal(reply)
    return reply.offsets
