"""Operations on snapshots and forks, which are for a session's own user alone.

Taking a snapshot may outlast a request. The caller then sends the same one again, until it is done.
"""

import time
from collections.abc import AsyncIterator
from functools import partial
from typing import Any, TypedDict

import trio
from attrs import evolve, field, frozen

from moorage.actors.agents.casting import cast
from moorage.actors.coordinator import stays
from moorage.actors.coordinator.desk import Desk
from moorage.actors.coordinator.record import images, ledger, sessions, snapshots
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.ids import ID_DIGITS
from moorage.actors.coordinator.record.sessions import Row
from moorage.actors.coordinator.record.snapshots import Snapshot, Taken
from moorage.actors.coordinator.snapshotter import Taking
from moorage.model.errors import FieldError, MoorageError, UsageError
from moorage.model.images import moved, seated
from moorage.model.sessions import NO_AGENT, Charter, check_charter, check_desktop, check_prompt, title_of
from moorage.model.snapshots import SnapshotTerms, check_terms
from moorage.web.api.operations import Nothing, Stream, operation
from moorage.web.api.requests import caller, current, patience
from moorage.web.api.sessions import check_key, find_session

CHUNK_BYTES = 1 << 20


async def _wait(taking: Taking, wait_ms: int) -> None:
    with patience(wait_ms):
        await taking.ended.wait()
    if taking.failure:
        raise taking.failure


@frozen
class NewSnapshot:
    key: str
    """32 random hex digits."""
    name: str = ""
    terms: SnapshotTerms = field(factory=SnapshotTerms)


class SnapshotProgress(TypedDict):
    id: str
    read_bytes: int
    snapshot: Snapshot | None
    """Null until it is stored."""


@operation("POST", "/sessions/<target>/snapshots", "operator", stable=True)
async def take_snapshot(target: str, body: NewSnapshot, *, wait_ms: int = 30_000) -> SnapshotProgress:
    """Take a snapshot of the work folder and HOME. A stopped session starts for it."""
    coordinator, by = current().coordinator, caller().user
    check_key(body.key)
    check_terms(body.terms)
    row = await find_session(target, "drive")
    session, record = row["id"], coordinator.record

    def stored(db: Db) -> Snapshot | None:
        return next(
            (snapshots.shown(each) for each in snapshots.of(db, row) if each["key"] == body.key), None
        )

    def add(taken: Taken, db: Db) -> None:
        now, allowed = sessions.get(db, session), body.terms.allow_secrets
        snapshots.add(db, time.time(), by, now, body.name, body.key, taken, allowed)

    if (taking := coordinator.snapshotter.under_way(session, body.key)) is None:
        if snapshot := await record.read(stored):
            return {"id": session, "read_bytes": snapshot["unpacked_bytes"], "snapshot": snapshot}
        await record.read(lambda db: snapshots.free_name(db, row, body.name))
        taking = coordinator.snapshotter.start(
            by, session, body.key, body.terms, lambda taken: record.write(partial(add, taken))
        )
    await _wait(taking, wait_ms)
    return {"id": session, "read_bytes": taking.read_bytes, "snapshot": await record.read(stored)}


class SnapshotList(TypedDict):
    snapshots: list[Snapshot]


@operation("GET", "/sessions/<target>/snapshots", "operator", stable=True)
async def list_snapshots(target: str) -> SnapshotList:
    """A session's snapshots, oldest first."""
    row = await find_session(target, "drive")
    rows = await current().coordinator.record.read(lambda db: snapshots.of(db, row))
    return {"snapshots": [snapshots.shown(each) for each in rows]}


@operation("POST", "/sessions/<target>/snapshots/<name>/remove", "operator", stable=True)
async def remove_snapshot(target: str, name: str) -> Nothing:
    """Remove a snapshot. Its forks are not affected."""
    by, row = caller().user, await find_session(target, "drive")
    await current().coordinator.record.write(lambda db: snapshots.remove(db, time.time(), by, row, name))
    return {}


@operation(
    "GET", "/sessions/<target>/snapshots/<name>", "operator", media_type="application/gzip", stable=True
)
async def read_snapshot(target: str, name: str) -> Stream:
    """A snapshot as a gzipped tar file. All in it but `snapshot.json` is the agent's work."""
    coordinator, by, row = current().coordinator, caller().user, await find_session(target, "drive")

    def note(db: Db) -> str:
        digest: str = snapshots.get(db, row, name)["digest"]
        _demand_blob(digest in coordinator.blobs)
        ledger.note(db, time.time(), "snapshot.read", by, session=row["id"], snapshot=name)
        return coordinator.blobs.path(digest)

    async def chunks(path: str) -> AsyncIterator[bytes]:
        with await trio.to_thread.run_sync(lambda: open(path, "rb")) as file:
            while data := await trio.to_thread.run_sync(file.read, CHUNK_BYTES):
                yield data

    return Stream(
        chunks(await coordinator.record.write(note)), "application/gzip", f"{row['id']}-{name}.tar.gz"
    )


def _demand_blob(present: bool) -> None:
    if not present:
        raise MoorageError("the coordinator has lost that snapshot's file; restore a backup")


@frozen
class NewFork:
    key: str
    """32 random hex digits. The fork's id is the start of them."""
    snapshot: str = ""
    """With none named, it is of the workspace as it is now, on `terms`."""
    terms: SnapshotTerms = field(factory=SnapshotTerms)
    on: tuple[str, ...] | None = None
    """In place of the session's own placement."""
    seat: str | None = None
    """In place of the session's own."""
    emulate: bool | None = None
    prompt: str = ""
    title: str = ""


class Forked(TypedDict):
    id: str
    after: int
    """Its own part of the transcript comes after this entry."""
    prompt: int | None


class ForkProgress(TypedDict):
    read_bytes: int
    fork: Forked | None
    """Null until the snapshot is stored."""


def _charter(db: Db, parent: Row, body: NewFork) -> Charter:
    charter = sessions.charter_of(parent)
    spec = charter.spec if body.emulate is None else evolve(charter.spec, emulate=body.emulate)
    if body.seat:
        spec = images.resolve(db, moved(spec, body.seat, lasting=True), lasting=True)
    charter = evolve(charter, spec=seated(spec, spec.image, lasting=True))
    if body.on is not None:
        charter = evolve(charter, spec=evolve(charter.spec, needs=evolve(charter.spec.needs, on=body.on)))
    check_charter(charter)
    check_desktop(charter)
    return charter


@operation("POST", "/sessions/<target>/forks", "operator", stable=True)
async def fork_session(target: str, body: NewFork, *, wait_ms: int = 30_000) -> ForkProgress:
    """Start a session with another's workspace, conversation and terms, and fresh budgets."""
    coordinator, by, child = current().coordinator, caller().user, body.key[:ID_DIGITS]
    check_key(body.key)
    check_terms(body.terms)
    if body.snapshot and body.terms != SnapshotTerms():
        raise UsageError("--live, --exclude and --allow-secret are for a new snapshot, not one that is named")
    found = await find_session(target, "drive")
    session = found["id"]
    if body.prompt:
        check_prompt(body.prompt)
        if found["agent"] == NO_AGENT:
            raise FieldError("prompt", "a prompt needs an agent, and this session has none")

    def made(db: Db) -> Forked | None:
        if (row := db.execute("SELECT * FROM sessions WHERE id = ?", (child,)).fetchone()) is None:
            return None
        if (row["key"], row["user"]) != (body.key, by):
            raise MoorageError(f"another session already has the id {child}; try again")
        prompt = db.execute(
            "SELECT number FROM prompts WHERE session = ? AND key = ?", (row["number"], body.key)
        )
        return {"id": child, "after": row["inherited"], "prompt": next((each[0] for each in prompt), None)}

    def check(db: Db) -> Charter:
        charter = _charter(db, sessions.get(db, session), body)
        if charter.agent != NO_AGENT and body.prompt:
            cast(db, coordinator.vault, by, charter.agent, charter.model)
        return charter

    def act(fresh: Taken | None, desk: Desk[Any]) -> None:
        db, now = desk.db, desk.clock.wall
        if made(db):
            return
        parent = sessions.get(db, session)
        if fresh:
            snapshots.add_passing(db, now, fresh)
        taken = fresh or snapshots.taken_of(snapshots.get(db, parent, body.snapshot))
        _demand_blob(taken.digest in coordinator.blobs)
        row = snapshots.fork(db, now, parent, body.key, check(db), taken, body.snapshot)
        sessions.update(db, row, title=title_of(body.title) or parent["title"])
        particulars = {"parent": session, "snapshot": body.snapshot, "secrets": body.terms.allow_secrets}
        ledger.note(db, now, "session.forked", by, session=child, **particulars)
        if body.prompt:
            stays.prompt(desk, by, child, body.key, body.prompt)
        else:
            stays.wake(desk, by, child)

    async def settle(fresh: Taken | None) -> None:
        await coordinator.scheduler.call(partial(act, fresh))

    taking = coordinator.snapshotter.under_way(session, body.key)
    if body.snapshot:
        await settle(None)
    elif taking is None and not await coordinator.record.read(made):
        await coordinator.record.read(check)
        taking = coordinator.snapshotter.start(by, session, body.key, body.terms, settle)
    try:
        if taking:
            await _wait(taking, wait_ms)
    except MoorageError as error:
        kept = await coordinator.record.read(lambda db: snapshots.of(db, found))
        if kept and found["node"] not in coordinator.scheduler.lines:
            raise MoorageError(
                f"{error}\nits newest snapshot needs no node: --snapshot {kept[-1]['name']}"
            ) from None
        raise
    return {"read_bytes": taking.read_bytes if taking else 0, "fork": await coordinator.record.read(made)}
