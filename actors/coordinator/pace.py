"""Long reads, done in stretches that give way to the scheduler."""

import time
from collections.abc import Callable
from typing import TypeVar

import trio

from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.writer import Record

R = TypeVar("R")

AWAITED_SHARE = 0.25
"""Of one core, for a read that someone waits for, while the record is being written."""
BACKGROUND_SHARE = 0.02
QUIET_SECONDS = 0.1


async def read_gently(record: Record, view: Callable[[Db], R], share: float) -> R:
    def timed(db: Db) -> tuple[R, float]:
        began = time.thread_time()
        return view(db), time.thread_time() - began

    result, seconds = await record.read(timed)
    if trio.current_time() - record.changed_at < QUIET_SECONDS:
        await trio.sleep(seconds / share - seconds)
    return result
