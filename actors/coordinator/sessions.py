"""The way into running sessions: their links, and channels to their seats."""

import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any

import trio
from attrs import define, field

from moorage.actors.coordinator import stays
from moorage.actors.coordinator.bulletin import Bulletin
from moorage.actors.coordinator.desk import Desk
from moorage.actors.coordinator.record import members, sessions
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.sessions import Row
from moorage.actors.coordinator.record.vault import Vault
from moorage.actors.coordinator.record.writer import Record
from moorage.actors.coordinator.scheduler import Scheduler
from moorage.actors.coordinator.session_link import EVERY_SESSION, SessionLink
from moorage.actors.transfer import unless_stalled
from moorage.model.errors import MoorageError
from moorage.model.guests import is_mirrored
from moorage.model.messages import OpenMirror, Refused
from moorage.model.placement import hindrance
from moorage.model.session_messages import Enter, FromSeat, Summon, ToSeat
from moorage.runtime.actor import Actor
from moorage.runtime.codec import Codec
from moorage.runtime.link import Connection, Link, LinkError

ABSENT_SECONDS = 10
"""How long a caller waits for a session that has no seat in touch. It covers a node's reconnection."""
PREPARING_SECONDS = 120
SUMMON_SECONDS = 30
STOP_SECONDS = 15
REASONS = 3

_FROM_SEAT: Codec[FromSeat] = Codec(FromSeat)
_TO_SEAT: Codec[ToSeat] = Codec(ToSeat)


@define(eq=False)
class _Summons:
    node: str
    session: str
    connection: Connection | None = None
    released: trio.Event = field(factory=trio.Event)


class Sessions:
    def __init__(self, record: Record, scheduler: Scheduler, bulletin: Bulletin, vault: Vault) -> None:
        self._record = record
        self._scheduler = scheduler
        self._bulletin = bulletin
        self._vault = vault
        self._links: dict[str, SessionLink] = {}
        self._summons: dict[str, _Summons] = {}

    def rebrief(self) -> None:
        """After a change to a login, an agent or a user."""
        self._bulletin.post([EVERY_SESSION])

    def obstacle(self, row: Row) -> str:
        """Why a session that is to run has no seat in touch, or nothing."""
        if row["stay"] is None or self._link_of(row):
            return ""
        fleet = self._scheduler.fleet
        if fleet is None or (batch := fleet.batches.get(row["stay"])) is None:
            return ""
        if holders := [lease.node for lease in list(batch.leases.values())]:
            return "" if holders[0].online else f"its node, {holders[0].name}, is out of touch"
        nodes = [
            node
            for node in list(fleet.nodes.values())
            if node.name == row["node"] or not (row["pinned"] or node.revoked)
        ]
        reasons = (f"{node.name}: {hindrance(batch, node)}" for node in nodes[:REASONS])
        pooled = " of its own, and a session cannot run on a pool's" * bool(batch.spec.needs.lasting)
        return "; ".join(reasons) or f"the fleet has no node{pooled}"

    def _link_of(self, row: Row) -> SessionLink | None:
        link = self._links.get(row["id"])
        return link if link and link.open and row["stay"] and link.attempt == row["attempt"] else None

    async def _read(self, session: str) -> Row:
        return await self._record.read(lambda db: sessions.get(db, session))

    async def stop(self, by: str, session: str) -> None:
        """Returns once the stay that it has now is over."""
        if (stay := (row := await self._read(session))["stay"]) is None:
            return
        ask = partial(stays.stop, by=by, session=session, stay=stay)
        await self._scheduler.call(partial(ask, force=bool(self.obstacle(row))))
        with trio.move_on_after(STOP_SECONDS):
            while True:
                with self._bulletin.watch(session) as news:
                    if (await self._read(session))["stay"] != stay:
                        return
                    await news.wait()
        await self._scheduler.call(partial(ask, force=True))

    @asynccontextmanager
    async def open_channel(
        self, by: str, session: str, *, wake: bool = True, looking: bool = False
    ) -> AsyncIterator[Connection]:
        """A connection to the seat, in the protocol of `model.channels`. Its user starts a stopped one,
        unless they are only `looking`, with one Run, and a VM's mirror can answer."""
        if looking and (row := await self._read(session))["stay"] is None and by == row["user"]:
            with self._ticket(row["node"], session) as (summons, ticket):
                if is_mirrored(sessions.charter_of(row).spec.image) and await self._mirror(summons, ticket):
                    assert summons.connection is not None
                    yield summons.connection
                    return
        while True:
            link = await self._ready(by, session, wake)
            with self._ticket(link.node, session) as (summons, ticket):
                if connection := await self._summon(link, summons, ticket):
                    yield connection
                    return

    @contextmanager
    def _ticket(self, node: str, session: str) -> Iterator[tuple[_Summons, str]]:
        self._summons[ticket := secrets.token_hex(16)] = summons = _Summons(node, session)
        try:
            yield summons, ticket
        finally:
            del self._summons[ticket]
            summons.released.set()

    async def _mirror(self, summons: _Summons, ticket: str) -> bool:
        def ask(desk: Desk[Any]) -> bool:
            if online := summons.node in desk.channels:
                desk.fleet.outbox.append((summons.node, OpenMirror(summons.session, ticket)))
            return online

        if await self._scheduler.call(ask):
            with trio.move_on_after(SUMMON_SECONDS), suppress(LinkError):
                while summons.connection is None:
                    with self._bulletin.watch(ticket) as news:
                        await news.wait()
                await summons.connection.receive()
                return True
        return False

    async def _summon(self, link: SessionLink, summons: _Summons, ticket: str) -> Connection | None:
        """None if the seat went first, as when it had just found itself idle."""
        link.mailbox.tell_nowait(Summon(ticket))
        with trio.move_on_after(SUMMON_SECONDS):
            while summons.connection is None and link.open:
                with self._bulletin.watch(link.session, ticket) as news:
                    await news.wait()
            return summons.connection
        raise MoorageError(f"the session's node, {link.node}, does not answer")

    async def _ready(self, by: str, session: str, wake: bool) -> SessionLink:
        began, woken = trio.current_time(), False
        while True:
            with self._bulletin.watch(session) as news:
                row = await self._read(session)
                if (link := self._link_of(row)) and row["ready"] and not row["ending"]:
                    return link
                if row["stay"] is None:
                    if woken or not wake or by != row["user"]:
                        raise MoorageError(f"the session has stopped: {row['ending']}")
                    await self._scheduler.call(lambda desk: stays.wake(desk, by, session))
                    woken = True
                    continue
                waited = trio.current_time() - began
                if waited >= ABSENT_SECONDS and (obstacle := self.obstacle(row)):
                    raise MoorageError(f"the session cannot run just now: {obstacle}")
                if waited >= PREPARING_SECONDS:
                    raise MoorageError(f"it is still being prepared; see `moorage session show {session}`")
                with trio.move_on_after(1):  # Nothing announces that a node has gone.
                    await news.wait()

    async def attend(self, connection: Connection, node: str, key: str, me: Actor) -> None:
        """A connection from a node, which may touch only a session whose lease it holds."""
        link = Link(connection, _FROM_SEAT, _TO_SEAT)
        with unless_stalled():
            if not isinstance(enter := await link.receive_one(), Enter):
                raise LinkError("a seat must say Enter first")

        def look(db: Db) -> Row | None:
            return None if members.objection(db, node, key) else sessions.leased(db, node, enter.attempt)

        if enter.ticket:
            summons = self._summons.get(enter.ticket)
            if summons and not summons.connection and summons.node == node:
                me.name = f"channel of session {summons.session}"
                summons.connection = connection
                self._bulletin.post([enter.ticket])
                await summons.released.wait()
        elif (row := await self._record.read(look)) is None:
            await link.send(Refused("that stay has ended", final=True))
        else:
            me.name = f"session {row['id']}"
            await self._serve(SessionLink(row["id"], node, enter.attempt), link)

    async def _serve(self, own: SessionLink, link: Link[FromSeat, ToSeat]) -> None:
        if older := self._links.get(own.session):
            older.scope.cancel()
        self._links[own.session] = own
        try:
            await own.serve(link, self._record, self._bulletin, self._vault)
        finally:
            if self._links.get(own.session) is own:
                del self._links[own.session]
