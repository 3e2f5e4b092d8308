"""Operations on the tasks of streams. A task is named by its number, or by its commit."""

from collections.abc import Callable
from typing import Annotated

import trio
from attrs import frozen

from moorage.actors.coordinator.record import streams
from moorage.actors.coordinator.streams import deeds, views
from moorage.actors.coordinator.streams.shift import Shift
from moorage.model.changes import PATCH_BYTES, Diff, diff_of
from moorage.model.errors import NotFoundError
from moorage.model.streams import Task
from moorage.web.api.operations import Within, operation
from moorage.web.api.requests import caller, current
from moorage.web.api.streams import History, history_of, in_shift, plain_text


async def _row(target: str) -> streams.Row:
    return await current().coordinator.record.read(lambda db: streams.find_task(db, target))


@operation("GET", "/tasks/<target>", "viewer", stable=True)
async def show_task(target: str) -> views.TaskDetail:
    """A task and its history, with the end of each gate's output."""
    coordinator, who = current().coordinator, caller()
    return await coordinator.record.read(
        lambda db: views.task_detail(db, coordinator.scheduler.fleet, who, streams.find_task(db, target))
    )


class TaskDiff(Diff):
    commit: str


@operation("GET", "/tasks/<target>/diff", "viewer", stable=True)
async def task_diff(
    target: str, *, patch_bytes: Annotated[int, Within(0, PATCH_BYTES)] = PATCH_BYTES
) -> TaskDiff:
    """What its commit changes. It was made in a clean seat, so no agent could forge it."""
    task, blobs = streams.task_of(row := await _row(target)), current().coordinator.blobs
    if not (task.change and task.commit):
        raise NotFoundError(f"task {task.number} has no commit" + (" yet" if row["kept"] else " any more"))
    change, commit = task.change, task.commit.id

    def read() -> TaskDiff:
        return {
            **diff_of(blobs.read(change.listing), blobs.read(change.patch), patch_bytes),
            "commit": commit,
        }

    return await trio.to_thread.run_sync(read)


@operation("GET", "/tasks/<target>/history", "viewer")
async def task_history(target: str) -> History:
    """Its commit, for `stream pull`."""
    return history_of(streams.task_of(await _row(target)).commit)


async def _decide(target: str, deed: Callable[[Shift, Task], None]) -> views.TaskDetail:
    row = await _row(target)

    def act(shift: Shift) -> None:
        if (task := shift.task(row["number"])) is None:
            raise NotFoundError(f"task {row['number']} was removed with its stream")
        deed(shift, task)

    await in_shift(row["stream"], act, row["number"])
    return await show_task(str(row["number"]))


@frozen
class Approval:
    commit: str
    """The one that was looked at, or 12 or more of its digits."""


@operation("POST", "/tasks/<target>/approve", "operator", stable=True)
async def approve_task(target: str, body: Approval) -> views.TaskDetail:
    """Approve that commit of it. It lands when those before it have."""
    who = caller()
    return await _decide(target, lambda shift, task: deeds.approve(shift, who, task, body.commit))


@frozen
class Rejection:
    message: str = ""
    commit: str = ""
    """If given, the task must still have this one."""


@operation("POST", "/tasks/<target>/reject", "operator", stable=True)
async def reject_task(target: str, body: Rejection) -> views.TaskDetail:
    """With a message, send it back to its role. Without one, end it."""
    who, message = caller(), plain_text(body.message, "message")
    return await _decide(target, lambda shift, task: deeds.reject(shift, who, task, body.commit, message))


@operation("POST", "/tasks/<target>/retry", "operator", stable=True)
async def retry_task(target: str) -> views.TaskDetail:
    """Go on with one that needs help or was rejected, with all its rounds."""
    who = caller()
    return await _decide(target, lambda shift, task: deeds.retry(shift, who, task))
