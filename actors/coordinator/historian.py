"""Throughput and use over time.

A sample holds running totals, so the mean between two times is a difference, however many samples between
them were never kept. Levels stand until the next sample, and none is taken until the record changes. So an
idle coordinator does nothing here, and a busy one the same little whatever its rate.
"""

import json
import math
import time
from bisect import bisect_right
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Literal, NamedTuple, TypedDict

import trio

from moorage.actors.coordinator.census import capacity
from moorage.actors.coordinator.record import views
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.writer import Record, StorageError
from moorage.actors.coordinator.scheduler import Scheduler
from moorage.runtime.actor import Actor

Period = Literal["15m", "1h", "1d", "7d"]

SAMPLE_SECONDS = 1
SAVE_SECONDS = 10
STEPS: dict[Period, tuple[int, int]] = {"15m": (10, 90), "1h": (30, 120), "1d": (900, 96), "7d": (7200, 84)}
"""The seconds in a step, which SAVE_SECONDS divides, and how many steps."""


class Sample(NamedTuple):
    time: float
    ended: list[int]
    """Jobs that ever succeeded, and that ever failed or were lost."""
    levels: list[float]
    """Running jobs, queued jobs, CPUs, and CPUs in use."""
    areas: list[float]
    """The integrals of those over time."""

    def areas_at(self, time: float) -> list[float]:
        seconds = max(0, time - self.time)
        return [area + level * seconds for area, level in zip(self.areas, self.levels, strict=True)]


class Point(TypedDict):
    time: float
    """The step's start."""
    seconds: float
    """Its length, which is shorter for the last."""
    succeeded: int
    failed: int
    running: float
    """A mean over the step, as are the rest."""
    queued: float
    cpus: float
    cpus_in_use: float


class History(TypedDict):
    step_seconds: int
    points: list[Point]


_NOTHING = Sample(0, [0, 0], [0] * 4, [0] * 4)
_LAST_BEFORE = "coalesce((SELECT max(slot) FROM history WHERE step = :step AND slot < :first), 0)"


def save(sample: Sample, db: Db) -> None:
    for step, count in STEPS.values():
        slot = int(sample.time // step)
        db.execute(
            "DELETE FROM history WHERE step = ? AND slot >= ?", (step, slot)
        )  # Also if time went back.
        db.execute("INSERT INTO history VALUES (?, ?, ?)", (step, slot, json.dumps(sample)))
        statement = f"DELETE FROM history WHERE step = :step AND slot < {_LAST_BEFORE}"
        db.execute(statement, {"step": step, "first": slot - count})


def _load(step: int, first: int, db: Db) -> list[Sample]:
    query = f"SELECT group_concat(sample) FROM history WHERE step = :step AND slot >= {_LAST_BEFORE}"
    (rows,) = db.execute(query, {"step": step, "first": first}).fetchone()
    return sorted(Sample(*row) for row in json.loads(f"[{rows or ''}]"))


def history(db: Db, period: Period, now: float, latest: Sample) -> History:
    step, count = STEPS[period]
    first = int(now // step) - count + 1
    samples = sorted([_NOTHING, *_load(step, first, db), latest])
    times, edges = [sample.time for sample in samples], []
    for edge in [*(slot * step for slot in range(first, first + count)), now]:
        sample = samples[bisect_right(times, edge) - 1]
        edges.append((edge, sample.ended, sample.areas_at(edge)))
    points: list[Point] = []
    for (start, before, low), (end, after, high) in pairwise(edges):
        seconds = max(end - start, 0.001)
        means = [max(0, round((b - a) / seconds, 2)) for a, b in zip(low, high, strict=True)]
        points.append(
            {
                "time": start,
                "seconds": seconds,
                "succeeded": after[0] - before[0],
                "failed": after[1] - before[1],
                "running": means[0],
                "queued": means[1],
                "cpus": means[2],
                "cpus_in_use": means[3],
            }
        )
    return {"step_seconds": step, "points": points}


class Historian:
    def __init__(self, record: Record, scheduler: Scheduler) -> None:
        self.latest = _NOTHING
        self._record = record
        self._scheduler = scheduler
        self._save_at = math.inf

    async def run(self, me: Actor) -> None:
        me.ready()
        await trio.sleep(SAMPLE_SECONDS)  # A start is busy enough.
        self.latest = [_NOTHING, *await self._record.read(partial(_load, SAVE_SECONDS, 1 << 62))][-1]
        while True:
            news = self._record.news
            await self._sample()
            await trio.sleep(SAMPLE_SECONDS)
            with trio.move_on_after(max(0, self._save_at - time.time())):
                await news.wait()

    async def _sample(self) -> None:
        counts, ever = await self._record.read(lambda db: (views.counts(db), views.ever_ended(db)))
        fleet, now, last = self._scheduler.fleet, time.time(), self.latest
        lent = capacity(list(fleet.nodes.values()) if fleet else [])
        ended = [ever["succeeded"], ever["failed"] + ever["lost"]]
        levels = [counts["running"], counts["queued"], lent["cpus"], lent["cpus_in_use"]]
        if self._save_at < math.inf and now // SAVE_SECONDS != last.time // SAVE_SECONDS:
            self._save_at = math.inf
            with suppress(StorageError):  # The next sample's totals cover this one's.
                await self._record.write(partial(save, last))
        if (ended, levels) != (last.ended, last.levels):
            self.latest = Sample(now, ended, levels, last.areas_at(now))
            self._save_at = (now // SAVE_SECONDS + 1) * SAVE_SECONDS
