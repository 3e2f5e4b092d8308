"""Operations on the coordinator itself."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import closing
from functools import partial
from typing import Any, NotRequired, TypedDict, cast

import trio
from attrs import frozen

from moorage.actors.coordinator import archive, backups
from moorage.actors.coordinator.line import Line
from moorage.actors.coordinator.record import ledger, members, views
from moorage.actors.coordinator.record.database import Db
from moorage.model.messages import ShowTree, Tree
from moorage.runtime.codec import converter
from moorage.web.api.fleet import BusyNode, node_rows
from moorage.web.api.operations import Nothing, Stream, operation
from moorage.web.api.overview import Backup, last_backup
from moorage.web.api.requests import caller, current

TREE_SECONDS = 3


async def _node_trees() -> dict[str, Any]:
    """Of the nodes in other processes that answer in time."""
    trees: dict[str, Any] = {}

    async def ask(line: Line) -> None:
        def deliver(tree: Tree) -> None:
            trees[line.node] = converter.unstructure(tree.root)
            answered.set()

        answered = trio.Event()
        with line.asking(ShowTree, Tree, deliver), trio.move_on_after(TREE_SECONDS):
            await answered.wait()

    async with trio.open_nursery() as nursery:
        for line in list(current().coordinator.scheduler.lines.values()):
            if line.key != members.LOCAL:
                nursery.start_soon(ask, line)
    return dict(sorted(trees.items()))


class StatusCounts(views.Counts):
    nodes: int
    """Those that are online."""


class Status(TypedDict):
    pid: int
    version: str
    private: bool
    home: str
    started: float
    api_url: str
    console_url: str | None
    console_local_url: str | None
    frames_port: int
    gateway_port: int
    addresses: list[str]
    counts: StatusCounts
    nodes: list[BusyNode]
    backup: Backup
    tree: NotRequired[dict[str, Any]]
    node_trees: NotRequired[dict[str, Any]]


@operation("GET", "/status", "viewer")
async def status(*, tree: bool = False) -> Status:
    """What `moorage status` shows, and with `tree`, the actors of the coordinator and of each node."""
    daemon = current()
    census = await daemon.coordinator.census()

    def view(db: Db) -> dict[str, Any]:
        return {
            "counts": {**views.counts(db), "nodes": census.states["online"]},
            "nodes": node_rows(list(census.nodes.values()), db),
            "backup": last_backup(db),
        }

    found = await daemon.coordinator.record.read(view)
    found["addresses"] = list(daemon.coordinator.announcer.whereabouts.addresses)
    if tree:
        found |= {"tree": daemon.root.statistics(), "node_trees": await _node_trees()}
    return cast(Status, daemon.facts | found)


@operation("GET", "/backup", "admin", media_type="application/x-tar")
async def read_backup() -> Stream:
    """An archive of the whole coordinator, its keys included. Asking for one is noted in the ledger."""
    coordinator, by = current().coordinator, caller().user
    await coordinator.record.write(lambda db: ledger.note(db, time.time(), "backup.taken", by))

    def next_piece(chunks: Iterator[bytes]) -> bytes:
        piece = bytearray()
        while len(piece) < archive.CHUNK_BYTES and (chunk := next(chunks, None)):
            piece += chunk
        return bytes(piece)

    async def stream() -> AsyncIterator[bytes]:
        async with coordinator.collector.pause:
            with closing(archive.write(coordinator.folder)) as chunks:
                while piece := await trio.to_thread.run_sync(next_piece, chunks):
                    yield piece

    return Stream(stream(), "application/x-tar")


@frozen
class Saved:
    file: str


@operation("POST", "/backup", "admin")
async def note_backup(body: Saved) -> Nothing:
    """Note that a backup was saved."""
    await current().coordinator.record.write(partial(backups.note, user=caller().user, file=body.file))
    return {}


@frozen
class Collection:
    older_than_seconds: float | None = None


class Collected(TypedDict):
    batches: int
    jobs: int
    blobs: int
    freed_bytes: int
    ledger_entries: int


@operation("POST", "/gc", "admin")
async def collect(body: Collection) -> Collected:
    """Forget finished batches, and the files that only they held."""
    age = body.older_than_seconds
    return cast(Collected, await current().coordinator.collector.collect(caller().user, age))
