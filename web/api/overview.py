"""Operations that sum up the whole fleet, for those who watch it."""

import time
from typing import NotRequired, TypedDict, cast

import trio

from moorage.actors.coordinator import backups, historian
from moorage.actors.coordinator.census import Capacity, NodeState
from moorage.actors.coordinator.pools import views as pools
from moorage.actors.coordinator.record import listings, views
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.streams import waiting
from moorage.web.api.batches import Stalled, with_obstacle
from moorage.web.api.fleet import BusyNode, node_rows
from moorage.web.api.operations import operation
from moorage.web.api.requests import current

NODES = 60
UNFINISHED_BATCHES = 20
FINISHED_BATCHES = 8
TOP_BATCHES = 100
HOLD_SECONDS = 1
FAILURE_SHOWN_SECONDS = 60


class Backup(TypedDict):
    time: float | None
    file: str | None
    age_seconds: float | None
    error: NotRequired[str]
    """If the schedule has failed since."""


class Overview(TypedDict):
    counts: views.Counts
    states: dict[NodeState, int]
    capacity: Capacity
    troubled: int
    """How many nodes are offline, benched, unconfined or wrong about the time."""
    nodes: list[BusyNode]
    """The troubled first, then those that take no work, then the busy."""
    pools: list[pools.PoolRow]
    streams: list[waiting.Waiting]
    """Those that wait for a person."""
    batches: list[Stalled]
    """The oldest unfinished ones."""
    recent: list[views.Summary]
    failure: str
    """Why the scheduler lately had to start again, such as a full disk."""
    backup: Backup
    private: bool


class Top(TypedDict):
    counts: views.Counts
    nodes: list[BusyNode]
    batches: list[listings.Progress]


def last_backup(db: Db) -> Backup:
    backup = backups.latest(db)
    return cast(Backup, backup | {"age_seconds": backup["time"] and round(time.time() - backup["time"])})


def _failure() -> str:
    when, why = current().coordinator.scheduler.failure
    return why if trio.current_time() - when < FAILURE_SHOWN_SECONDS else ""


@operation("GET", "/overview", "viewer")
async def overview() -> Overview:
    """The fleet at a glance, at most a second or two old."""
    coordinator = current().coordinator

    async def take() -> Overview:
        census, failure, fleet = await coordinator.census(), _failure(), coordinator.scheduler.fleet

        def view(db: Db) -> Overview:
            unfinished = listings.unfinished(db, UNFINISHED_BATCHES)
            return {
                "counts": views.counts(db),
                "states": census.states,
                "capacity": census.capacity,
                "troubled": len(census.troubled),
                "nodes": node_rows(census.notable(NODES), db),
                "pools": pools.listing(db, time.time()),
                "streams": waiting.listing(db),
                "batches": [with_obstacle(db, row, census, fleet) for row in unfinished],
                "recent": listings.lately_finished(db, FINISHED_BATCHES),
                "failure": failure,
                "backup": last_backup(db),
                "private": coordinator.exposure.private,
            }

        return await coordinator.record.read(view)

    return await coordinator.readings.get("overview", take, HOLD_SECONDS)


@operation("GET", "/history", "viewer", stable=True)
async def history(*, period: historian.Period = "1h") -> historian.History:
    """Throughput and use over time."""
    coordinator = current().coordinator

    async def take() -> historian.History:
        latest = coordinator.historian.latest
        return await coordinator.record.read(lambda db: historian.history(db, period, time.time(), latest))

    return await coordinator.readings.get(("history", period), take, HOLD_SECONDS)


@operation("GET", "/top", "viewer")
async def top() -> Top:
    """What `moorage top` shows."""
    coordinator = current().coordinator
    nodes = list((await coordinator.census()).nodes.values())

    def view(db: Db) -> Top:
        batches = [listings.progress(db, row, time.time()) for row in listings.unfinished(db, TOP_BATCHES)]
        return {"counts": views.counts(db), "nodes": node_rows(nodes, db), "batches": batches}

    return await coordinator.record.read(view)
