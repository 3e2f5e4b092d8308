"""The list of streams, a stream's board, and a task's page with what can be decided there."""

import secrets
from collections.abc import Awaitable
from typing import Any

from quart import Blueprint, Response, request

from moorage.model.errors import ForbiddenError, MoorageError, NotFoundError
from moorage.web.api import streams, tasks
from moorage.web.api.operations import needs
from moorage.web.console import patches
from moorage.web.console.render import is_poll, page, see_other

routes = Blueprint("streams", __name__)

ENDED = 10
CARDS = 50
"""In one column."""
COLUMNS = {
    "Queued": ("queued",),
    "At work": ("working", "checking"),
    "Needs a person": ("needs_approval", "needs_help"),
    "Landing": ("in_line", "landing"),
    "Ended": ("landed", "rejected"),
}


@routes.get("/streams")
@needs("viewer")
async def listing() -> Response:
    return page("streams.html", streams=(await streams.list_streams())["streams"])


async def _board(name: str, text: str = "", error: str = "") -> Response:
    stream = await streams.show_stream(name, ended=ENDED)
    in_order = sorted(stream["tasks"], key=lambda task: task["place"] or len(stream["tasks"]) + 1)
    columns = [
        (
            title,
            [task for task in in_order if task["state"] in states][:CARDS],
            sum(stream["counts"].get(state, 0) for state in states),
        )
        for title, states in COLUMNS.items()
    ]
    form = {"text": text, "error": error, "key": secrets.token_hex(16)}
    return page("stream.html", 400 if error else 200, stream=stream, columns=columns, **form)


@routes.get("/streams/<name>")
@needs("viewer")
async def board(name: str) -> Response:
    return await _board(name)


@routes.post("/streams/<name>/tasks")
@needs("operator")
async def add(name: str) -> Response:
    form = await request.form
    try:
        added = await streams.add_tasks(name, streams.NewTasks(form.get("key", ""), (form.get("text", ""),)))
    except (ForbiddenError, NotFoundError):
        raise
    except MoorageError as error:
        return await _board(name, form.get("text", ""), str(error))
    return see_other(f"/streams/{name}", f"added task {added['tasks'][0]}")


@routes.post("/streams/<name>/pause")
@needs("operator")
async def pause(name: str) -> Response:
    await streams.pause_stream(name)
    return see_other(f"/streams/{name}")


@routes.post("/streams/<name>/resume")
@needs("operator")
async def resume(name: str) -> Response:
    await streams.resume_stream(name)
    held = (await streams.show_stream(name, ended=0))["hold"]
    return see_other(f"/streams/{name}", "it is still held, for the reason below" if held else "", "warn")


async def _task(target: str, message: str = "", error: str = "") -> Response:
    """The diff does not follow the task, and the buttons are for the commit that it shows. So nobody approves
    a commit that took the place of the one that they read."""
    task, values = await tasks.show_task(target), dict[str, Any](seen=request.args.get("seen", ""))
    if not is_poll():
        values["seen"] = ""
        if task["kept"] and task["commit"]:
            diff = await tasks.task_diff(target, patch_bytes=patches.PATCH_BYTES)
            values = {"diff": diff, "changes": patches.laid_out(diff), "seen": diff["commit"]}
    stream = await streams.show_stream(task["stream"], ended=0)
    return page(
        "task.html", 400 if error else 200, task=task, stream=stream, message=message, error=error, **values
    )


@routes.get("/tasks/<target>")
@needs("viewer")
async def task(target: str) -> Response:
    return await _task(target)


async def _decide(target: str, deed: Awaitable[Any], did: str, message: str = "") -> Response:
    try:
        decided = await deed
    except (ForbiddenError, NotFoundError):
        raise
    except MoorageError as error:
        return await _task(target, message, str(error))
    return see_other(f"/streams/{decided['stream']}", did.format(decided["id"]))


@routes.post("/tasks/<target>/approve")
@needs("operator")
async def approve(target: str) -> Response:
    approval = tasks.Approval((await request.form).get("commit", ""))
    return await _decide(target, tasks.approve_task(target, approval), "approved task {}")


@routes.post("/tasks/<target>/reject")
@needs("operator")
async def reject(target: str) -> Response:
    form = await request.form
    if "message" in form and not form["message"].strip():
        return await _task(target, "", "say what its role is to change")
    rejection = tasks.Rejection(message := form.get("message", ""), form.get("commit", ""))
    did = "sent task {} back" if message else "rejected task {}"
    return await _decide(target, tasks.reject_task(target, rejection), did, message)


@routes.post("/tasks/<target>/retry")
@needs("operator")
async def retry(target: str) -> Response:
    return await _decide(target, tasks.retry_task(target), "task {} goes on")
