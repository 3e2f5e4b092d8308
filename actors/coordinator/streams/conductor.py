"""The streams' actor. It has a child for each errand, which waits for its end and draws the consequences.

It keeps nothing in memory: whichever errands the record names are followed, so a restart is no special case.
"""

import logging
from functools import partial
from typing import Any

import trio

from moorage.actors.coordinator.desk import Desk
from moorage.actors.coordinator.record import streams
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.writer import StorageError
from moorage.actors.coordinator.streams import NEWS, endings
from moorage.actors.coordinator.streams.jobs import Consequence, await_jobs, await_sync, inspect
from moorage.actors.coordinator.streams.shift import Shift
from moorage.actors.coordinator.streams.turns import await_turn
from moorage.actors.coordinator.tree import Coordinator
from moorage.model.errors import MoorageError, NotFoundError
from moorage.model.stream_rules import Board
from moorage.model.streams import Commit, Stream, Task
from moorage.runtime.actor import become
from moorage.runtime.mailbox import ActorDownError

log = logging.getLogger(__name__)

PAUSE_SECONDS = 5


async def conduct(coordinator: Coordinator) -> None:
    following: dict[str, trio.CancelScope] = {}
    async with trio.open_nursery() as nursery:
        while True:
            with coordinator.bulletin.watch(NEWS) as news:
                errands = await coordinator.record.read(streams.errands)
                for key in following.keys() - errands.keys():
                    following.pop(key).cancel()
                for key in errands.keys() - following.keys():
                    following[key] = trio.CancelScope()
                    nursery.start_soon(_follow, coordinator, following[key], key, *errands[key])
                await news.wait()


async def _follow(
    coordinator: Coordinator, scope: trio.CancelScope, key: str, name: str, number: int
) -> None:
    def look(db: Db) -> Board | None:
        return streams.board(db, name) if key in streams.errands(db) else None

    with scope, become(f"stream {name}, task {number}" if number else f"stream {name}"):
        while True:
            try:
                if (board := await coordinator.record.read(look)) is None:
                    return
                if number:
                    task = next(each for each in board.tasks if each.number == number)
                    return await _follow_task(coordinator, key, board.stream, task)
                return await _follow_sync(coordinator, key, board.stream)
            except (MoorageError, ActorDownError, OSError) as error:  # Such as a full disk.
                log.error("stream %s: %s", name, error)
                await trio.sleep(PAUSE_SECONDS)


async def _follow_sync(coordinator: Coordinator, key: str, stream: Stream) -> None:
    commit: Commit | None = None
    try:
        commit, trouble = await await_sync(coordinator, stream), ""
    except StorageError:
        raise
    except MoorageError as error:
        trouble = str(error)

    def conclude(desk: Desk[Any]) -> None:
        if key not in streams.errands(desk.db):
            return
        shift = Shift(coordinator, desk, stream.name)
        shift.amend(errand=None, trouble=trouble, stale=shift.stream.stale or bool(trouble))
        if commit:
            later = shift.stream.offer if shift.stream.offer != stream.offer else None
            shift.amend(tip=commit, fetched=commit.id, offer=later)
        shift.finish()

    await coordinator.scheduler.call(conclude)


async def _follow_task(coordinator: Coordinator, key: str, stream: Stream, task: Task) -> None:
    assert task.errand
    consequence: Consequence
    try:
        if task.errand.kind == "inspection":
            consequence = await trio.to_thread.run_sync(inspect, coordinator.blobs, stream, task)
        else:
            consequence = await (await_turn if task.errand.session else await_jobs)(coordinator, stream, task)
    except StorageError:
        raise
    except NotFoundError as error:  # Its session was removed, or `gc` took its job.
        consequence = partial(endings.cut_short, str(error), ())
    except MoorageError as error:
        consequence = partial(endings.halted, str(error), ())

    def conclude(desk: Desk[Any]) -> None:
        if key not in streams.errands(desk.db):
            return
        shift = Shift(coordinator, desk, stream.name)
        now = shift.task(task.number)
        assert now
        consequence(shift, shift.charge(now))
        shift.finish()

    await coordinator.scheduler.call(conclude)
