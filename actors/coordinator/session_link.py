"""The coordinator's side of a running session: it keeps the seat briefed, and stores the seat's reports."""

import time
from functools import partial

import trio
from attrs import evolve

from moorage.actors.agents.casting import NoLoginError, cast
from moorage.actors.coordinator import furnishing
from moorage.actors.coordinator.bulletin import Bulletin
from moorage.actors.coordinator.record import mcp, prompts, recordings, sessions, transcripts
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.vault import Vault
from moorage.actors.coordinator.record.writer import Record
from moorage.actors.heartbeat import STEADY
from moorage.model.errors import MoorageError
from moorage.model.mcp import equipped
from moorage.model.session_messages import (
    Brief,
    Enter,
    FromSeat,
    Prompt,
    Report,
    Stored,
    ToSeat,
)
from moorage.model.sessions import NO_AGENT
from moorage.runtime.actor import become
from moorage.runtime.link import Link, LinkError
from moorage.runtime.mailbox import ActorDownError, Mailbox

EVERY_SESSION = "sessions"
"""Posted on the bulletin when something changed that any session's brief may depend on."""


def _admit(node: str, attempt: str, db: Db) -> int:
    if (row := sessions.leased(db, node, attempt)) is None:
        raise MoorageError("that stay has ended")
    stored = int(row["stored"]) if row["attempt"] == attempt else 0
    sessions.update(db, row, node=node, attempt=attempt, stored=stored)
    return stored


def _brief(vault: Vault, node: str, attempt: str, db: Db) -> Brief:
    if (row := sessions.leased(db, node, attempt)) is None:
        raise MoorageError("that stay has ended")
    charter, user = sessions.charter_of(row), row["user"]
    if db.execute("SELECT disabled FROM users WHERE name = ?", (user,)).fetchone()[0]:
        return Brief(charter.allowance, stop=f"the user {user} was disabled")
    routes, env = furnishing.access(db, vault, user, charter)
    brief = Brief(
        charter.allowance,
        charter.spec.net,
        env,
        routes,
        bool(row["made"]),
        row["furnished"],
        () if row["trouble"] else sessions.steps_of(row)[row["furnished"] :],
        conversation=row["conversation"],
        prompts=tuple(Prompt(turn["prompt"], turn["text"]) for turn in prompts.open_turns(db, row)),
        interrupt=row["interrupt"],
        tokens=row["tokens_before"],
        seconds=row["seconds_before"],
        stop=row["ending"],
        desktop=charter.desktop,
        recorded=charter.desktop and recordings.has_room(db, row),
    )
    try:
        casting = None if charter.agent == NO_AGENT else cast(db, vault, user, charter.agent, charter.model)
        if casting and charter.mcp:
            casting, to_servers = equipped(casting, mcp.chosen(db, vault, user, charter.mcp))
            brief = evolve(brief, routes=(*brief.routes, *to_servers))
    except MoorageError as error:
        return evolve(
            brief, uncast=("no_login" if isinstance(error, NoLoginError) else "no_agent", str(error))
        )
    return evolve(brief, casting=casting)


class SessionLink:
    def __init__(self, session: str, node: str, attempt: str) -> None:
        self.session = session
        self.node = node
        self.attempt = attempt
        self.mailbox: Mailbox[ToSeat] = Mailbox(f"the link to session {session}", 1024)
        self.scope = trio.CancelScope()
        self.open = False

    async def serve(
        self, link: Link[FromSeat, ToSeat], record: Record, bulletin: Bulletin, vault: Vault
    ) -> None:
        try:
            with self.scope, become("outbox", self.mailbox):
                stored = await record.write(partial(_admit, self.node, self.attempt))
                self.mailbox.tell_nowait(Stored(stored))
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(STEADY.keep_sending, link, self.mailbox)
                    nursery.start_soon(self._keep_briefed, record, bulletin, vault)
                    while True:
                        reports = [each for each in await STEADY.listen(link) if not isinstance(each, Enter)]
                        stored = await self._store(reports, stored, record, bulletin)
        except* (MoorageError, ActorDownError) as group:
            raise LinkError(str(group.exceptions[0])) from None
        finally:
            self.open = False
            bulletin.post([self.session])

    async def _store(self, reports: list[Report], stored: int, record: Record, bulletin: Bulletin) -> int:
        try:
            stored = await record.write(
                lambda db: transcripts.take(db, time.time(), self.node, self.attempt, stored, reports)
            )
        finally:
            bulletin.post([self.session])
        await self.mailbox.tell(Stored(stored))
        return stored

    async def _keep_briefed(self, record: Record, bulletin: Bulletin, vault: Vault) -> None:
        sent = None
        while True:
            with bulletin.watch(self.session, EVERY_SESSION) as news:
                if (brief := await record.read(partial(_brief, vault, self.node, self.attempt))) != sent:
                    await self.mailbox.tell(sent := brief)
                if not self.open:
                    self.open = True
                    bulletin.post([self.session])
                await news.wait()
