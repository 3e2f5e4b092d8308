"""Operations on batches and jobs. Each can be sent again without harm, so clients retry freely."""

import json
import math
import sqlite3
import time
from base64 import b64encode
from collections.abc import AsyncIterator
from contextlib import ExitStack
from functools import partial
from typing import Annotated, Any, TypedDict, cast

import trio
from attrs import evolve, field, frozen

from moorage.actors.coordinator import why
from moorage.actors.coordinator.census import Census
from moorage.actors.coordinator.desk import Desk
from moorage.actors.coordinator.pace import AWAITED_SHARE, read_gently
from moorage.actors.coordinator.record import images, listings, refs, submissions, timeline, views
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.ids import ID_DIGITS, Target, resolve
from moorage.model.access import Caller, may_alter, may_cancel, may_lend_tools, may_see_variables
from moorage.model.checks import check_spec
from moorage.model.errors import ForbiddenError, MoorageError, UsageError
from moorage.model.fleet import Fleet
from moorage.model.images import moved, seated
from moorage.model.jobs import FINAL_STATES, Spec
from moorage.model.messages import Output, ReadOutput
from moorage.runtime import codec
from moorage.web.api import spreadsheet
from moorage.web.api.operations import Nothing, Stream, Within, operation
from moorage.web.api.requests import caller, current, patience

FEW_JOBS = 20
MEASURING_SECONDS = 120
LONGEST_HOLD_SECONDS = 3
EXPORTED_AT_ONCE = 500
_COLUMNS = (
    *("id", "index", "item", "state", "reason", "exit_code", "detail", "node", "attempts", "ended"),
    *("wall_seconds", "cpu_seconds", "peak_memory_bytes", "refusals"),
)


async def _resolve(text: str) -> Target:
    return await current().coordinator.record.read(lambda db: resolve(db, text))


async def _own(text: str) -> Target:
    target = await _resolve(text)
    if not may_alter(caller(), submitter := target.batch["user"]):
        raise ForbiddenError(f"only {submitter}, who submitted {target.id}, may run it again or feed it")
    return target


async def _batch_id(text: str) -> str:
    """The whole id of the batch, without a trip to the record if `text` holds it."""
    given = text.partition(".")[0].lower()
    return given if len(given) == ID_DIGITS else str((await _resolve(text)).batch["id"])


class Submitted(TypedDict):
    id: str
    obstacle: str


@operation("POST", "/batches", "operator", stable=True)
async def submit(body: submissions.Submission) -> Submitted:
    """Submit a batch, or one piece of a long one."""
    coordinator, by = current().coordinator, caller().user
    piece = body
    if not may_lend_tools(caller()):
        piece = evolve(piece, spec=evolve(piece.spec, tool_env={}))
    if len(piece.jobs) == 1 and not (piece.spec.trees or piece.jobs[0].files or piece.jobs[0].trees):
        submissions.check(coordinator.blobs, piece)  # With no file to look for, the trip would cost more.
    else:
        await trio.to_thread.run_sync(submissions.check, coordinator.blobs, piece)
    obstacle = await coordinator.scheduler.call(
        lambda desk: desk.submit(by, evolve(piece, spec=images.resolve(desk.db, piece.spec)))
    )
    return {"id": piece.key[:ID_DIGITS], "obstacle": obstacle}


class Outlook(TypedDict):
    obstacle: str


def _resolved(asked: Spec, session: bool, db: Db) -> Spec:
    if asked.module is None:
        return images.resolve(db, asked, lasting=session)
    from moorage.actors.coordinator.modules import runs

    return runs.spec_for(db, asked, single=False)[1]


@operation("POST", "/batches/check", "operator")
async def check_batch(body: Spec, *, session: bool = False) -> Outlook:
    """Fail as a submission would for its image or its placement, but before its inputs are sent."""
    coordinator = current().coordinator
    check_spec(evolve(body, needs=evolve(body.needs, cpus=body.needs.cpus or 1)))  # A session may have none.
    spec = await coordinator.record.read(partial(_resolved, body, session))
    if spec.image and spec.image.kind == "vm":  # Only a trial boot shows whether KVM works.
        from moorage.actors.coordinator import hosting

        await hosting.measure(coordinator, MEASURING_SECONDS, spec.needs)
    return {"obstacle": await coordinator.scheduler.call(lambda desk: desk.obstacle(spec))}


@operation("GET", "/batches", "viewer", stable=True)
async def list_batches(
    *,
    state: listings.BatchFilter | None = None,
    user: str = "",
    search: str = "",
    before: int = 0,
    limit: Annotated[int, Within(1, 1000)] = 100,
) -> listings.BatchPage:
    """List batches, newest first. `search` is a part of the command, or the start of the id. Go on with
    `next` as `before` until it is null."""
    return await current().coordinator.record.read(
        lambda db: listings.batches(db, time.time(), before, limit, state, user, search.strip())
    )


class Stalled(listings.Progress):
    obstacle: str
    """Why no node can take its queued jobs even when it has room, or nothing."""


class BatchDetail(Stalled):
    spec: dict[str, Any]
    origin: dict[str, Any]
    round: int
    target: str
    index: int | None


def with_obstacle(db: Db, row: sqlite3.Row, census: Census, fleet: Fleet | None) -> Stalled:
    batch = fleet.batches.get(row["number"]) if fleet else None
    obstacle = census.obstacle(batch.spec.needs) if batch and batch.queued > 0 else ""
    if obstacle and batch and db.execute("SELECT 1 FROM pools").fetchone():
        from moorage.actors.coordinator.pools.views import will_serve

        obstacle = "" if will_serve(db, batch, time.time()) else obstacle
    return {**listings.progress(db, row, time.time()), "obstacle": obstacle}


def visible_spec(who: Caller, batch: sqlite3.Row) -> dict[str, Any]:
    spec: dict[str, Any] = json.loads(batch["spec"])
    anothers_session = spec.get("session") and who.user != batch["user"]
    if anothers_session or not may_see_variables(who, batch["user"]):
        spec |= {"env": dict.fromkeys(spec.get("env", ()), ""), "tool_env": {}}
        if build := spec.get("build"):  # One of them may be a product key.
            build["options"] = dict.fromkeys(build.get("options", ()), "")
    return spec


@operation("GET", "/batches/<target>", "viewer", stable=True)
async def show_batch(target: str) -> BatchDetail:
    """One batch. The values of another user's variables are left empty, except a job's for admins."""
    coordinator, who = current().coordinator, caller()
    census = await coordinator.census()

    def view(db: Db) -> BatchDetail:
        row, position = found = resolve(db, target)
        return {
            **with_obstacle(db, row, census, coordinator.scheduler.fleet),
            "spec": visible_spec(who, row),
            "origin": json.loads(row["origin"]),
            "round": row["round"],
            "target": found.id,
            "index": position or None,
        }

    return await coordinator.record.read(view)


def _jobs(
    fleet: Fleet | None, text: str, after: int, limit: int, state: listings.JobFilter | None, db: Db
) -> listings.JobPage:
    target, unread_from = resolve(db, text), 1
    if state == "queued" and fleet and (batch := fleet.batches.get(target.batch["number"])):
        unread_from = min([batch.cursor + 1, *(job.position for job in list(batch.window))])
    return listings.jobs(db, target, after, limit, state, unread_from)


@operation("GET", "/batches/<target>/jobs", "viewer", stable=True)
async def list_jobs(
    target: str,
    *,
    state: listings.JobFilter | None = None,
    after: int = 0,
    limit: Annotated[int, Within(1, views.PAGE_ROWS)] = views.PAGE_ROWS,
) -> listings.JobPage:
    """List a batch's jobs by index. Go on with `next` as `after` until it is null."""
    coordinator = current().coordinator
    return await coordinator.record.read(
        partial(_jobs, coordinator.scheduler.fleet, target, after, limit, state)
    )


def _exported(job: views.JobRow) -> list[object]:
    item = job["item"] if isinstance(job["item"], str) else json.dumps(job["item"], ensure_ascii=False)
    row = {
        **job,
        "item": item,
        "ended": spreadsheet.moment(job["ended"]),
        "refusals": " ".join(job["refusals"]),
    }
    return [row[name] for name in _COLUMNS]


@operation("GET", "/batches/<target>/jobs.csv", "viewer", media_type=spreadsheet.MEDIA_TYPE, stable=True)
async def export_jobs(target: str, *, state: listings.JobFilter | None = None) -> Stream:
    """A batch's jobs, as CSV."""
    coordinator, whole = current().coordinator, (await _resolve(target)).id

    def stretch(after: int, db: Db) -> tuple[bytes, int | None]:
        page = _jobs(coordinator.scheduler.fleet, whole, after, EXPORTED_AT_ONCE, state, db)
        return spreadsheet.lines(map(_exported, page["jobs"])), page["next"]

    async def chunks() -> AsyncIterator[bytes]:
        yield spreadsheet.BYTE_ORDER_MARK + spreadsheet.lines([_COLUMNS])
        after: int | None = 0
        while after is not None:
            data, after = await read_gently(coordinator.record, partial(stretch, after), AWAITED_SHARE)
            yield data

    return Stream(chunks(), spreadsheet.MEDIA_TYPE, f"{whole}.csv")


@operation("GET", "/batches/<target>/timeline", "viewer")
async def batch_timeline(target: str) -> timeline.Timeline:
    """Which node worked on the batch when."""
    coordinator, found = current().coordinator, await _resolve(target)
    batch = found.batch
    hold_seconds = math.inf if batch["finished"] else min(batch["total"] / 100, LONGEST_HOLD_SECONDS)
    take = partial(coordinator.record.read, lambda db: timeline.timeline(db, found, time.time()))
    return await coordinator.readings.get(("timeline", batch["id"], batch["finished"]), take, hold_seconds)


@operation("GET", "/batches/<target>/results", "viewer", stable=True)
async def results(target: str, *, after: int = 0, wait_ms: int = 0) -> views.Results:
    """The jobs that finished after the one whose `seq` is `after`, waiting up to 30 seconds for one."""
    coordinator, deadline = current().coordinator, patience(wait_ms)
    batch_id = await _batch_id(target)

    async def look() -> views.Results:
        return await coordinator.record.read(lambda db: views.results(db, resolve(db, target), after))

    with coordinator.bulletin.watch(batch_id) as news:
        page = await look()
        if page["results"] or page["done"]:
            return page
        with deadline:
            await news.wait()
    return await look()


class Live(TypedDict):
    stdout: str
    """Base64, as is `stderr`."""
    stderr: str


class Following(views.Latest):
    live: Live | None


@operation("GET", "/batches/<target>/output", "viewer")
async def output(
    target: str, *, after: int = 0, attempt: str = "", stdout: int = 0, stderr: int = 0, wait_ms: int = 0
) -> Following:
    """Follow one job: the next thing after the attempt and offsets that the caller has seen.

    That is an `earlier` attempt's end, the job's own end, or `live` output fetched from its node.
    """
    coordinator, deadline = current().coordinator, patience(wait_ms)
    batch_id = await _batch_id(target)
    live: list[Output] = []

    def deliver(chunk: Output) -> None:
        live.append(chunk)
        news.set()

    async def look() -> Following:
        latest = await coordinator.record.read(lambda db: views.latest(db, resolve(db, target), after))
        return {**latest, "live": None}

    if not target.partition(".")[2].strip("0"):
        raise UsageError("output belongs to a job, so its id needs an index")
    with coordinator.bulletin.watch(batch_id) as news, ExitStack() as stack:
        seen = await look()
        job = seen["job"]
        if seen["earlier"] or job["state"] in FINAL_STATES:
            return seen
        if job["attempt"] and (line := coordinator.scheduler.lines.get(job["node"] or "")):
            offsets = (stdout, stderr) if attempt == job["attempt"] else (0, 0)
            question = partial(ReadOutput, attempt=job["attempt"], stdout=offsets[0], stderr=offsets[1])
            stack.enter_context(line.asking(question, Output, deliver))
        elif job["node"]:  # Nothing announces the node's return.
            deadline = trio.move_on_after(1)
        with deadline:
            await news.wait()
    if not live:
        return await look()
    out, err = (b64encode(data).decode() for data in (live[0].stdout, live[0].stderr))
    return {**seen, "live": {"stdout": out, "stderr": err}}


class Fed(TypedDict):
    taken: bool
    wanted: bool


@operation("POST", "/batches/<target>/stdin", "operator")
async def feed_stdin(
    target: str, body: bytes, *, offset: int = 0, end: bool = False, wait_ms: int = 0
) -> Fed:
    """Add to what a job reads on stdin."""
    spools = current().coordinator.spools
    batch = (await _own(target)).batch
    if batch["state"] == "done":
        return {"taken": False, "wanted": False}
    with patience(wait_ms) as waiting:
        await spools.wait_for_room(batch["id"], offset)
    if not waiting.cancelled_caught:
        await spools.append(batch["id"], offset, body, end=end)
    return {"taken": not waiting.cancelled_caught, "wanted": True}


class Cancelled(TypedDict):
    id: str
    cancelled: int


@operation("POST", "/batches/<target>/cancel", "operator", stable=True)
async def cancel(target: str) -> Cancelled:
    """Cancel a batch's unfinished jobs, or one job."""
    who = caller()

    def act(desk: Desk[Any]) -> dict[str, Any]:
        found = resolve(desk.db, target)
        if not may_cancel(who, submitter := found.batch["user"]):
            raise ForbiddenError(f"only {submitter}, who submitted {found.id}, or an admin may cancel it")
        return desk.cancel(who.user, found.id)

    return cast(Cancelled, await current().coordinator.scheduler.call(act))


@operation("POST", "/batches/<target>/inputs", "operator")
async def renew_inputs(target: str, body: list[submissions.Inputs]) -> Nothing:
    """Replace unsuccessful jobs' own inputs, before a retry."""
    coordinator = current().coordinator
    total = (await _own(target)).batch["total"]
    if not all(1 <= each.index <= total for each in body):
        raise UsageError(f"the batch has jobs 1 to {total:,}, and no others")
    await trio.to_thread.run_sync(submissions.check_inputs, coordinator.blobs, body)
    await coordinator.record.write(lambda db: submissions.renew_inputs(db, resolve(db, target), body))
    return {}


@frozen
class Retry:
    round: int
    tree: str | None = None
    setup_tree: str | None = None
    cwd: str | None = None
    tool_env: dict[str, str] | None = None
    timeout_seconds: float | None = None
    needs: dict[str, float] = field(factory=dict)
    seat: str | None = None
    emulate: bool | None = None
    same_image: bool = False
    """The one that it had, and not what has that name now."""


def _reseated(db: Db, who: Caller, before: Spec, spec: Spec, body: Retry) -> Spec:
    if spec.module:
        from moorage.actors.coordinator.modules import runs

        spec = runs.retried(db, before, spec)
    if spec.build and spec.image:
        if body.seat:
            raise UsageError("a build runs in what it starts from, so leave --env out")
        images.demand_free(db, who.user, who.may("admin"), spec.image.kind, spec.build.name)
        return evolve(seated(spec, spec.image, lasting=True), build=spec.build)
    if spec.seat == "host" or not body.same_image or body.seat:
        return images.resolve(db, spec)
    return seated(spec, spec.image)


class Retried(TypedDict):
    retried: int | None
    """None if the batch is no longer in that round."""
    after: int
    obstacle: str


@operation("POST", "/batches/<target>/retry", "operator", stable=True)
async def retry(target: str, body: Retry) -> Retried:
    """Run one's own unsuccessful jobs again. `round` is the batch's, so that a repeat does nothing."""
    coordinator, who = current().coordinator, caller()
    batch, position = await _own(target)
    before = codec.loads(batch["spec"], Spec)
    plain = codec.converter.unstructure(moved(before, body.seat) if body.seat else before)
    if "stream" in json.loads(batch["origin"]):  # Or a gate could pass in another seat, or on other files.
        raise UsageError("that was part of a stream; `moorage stream retry` goes on with a task")
    if plain.get("login"):
        raise UsageError("that was part of `moorage session push`; give that command again")
    if session := plain.get("session"):
        raise UsageError(f"that was a session; `moorage session resume {session}` starts it again")
    plain["needs"] = plain.get("needs", {}) | body.needs
    changes = {
        name: getattr(body, name) for name in ("tree", "cwd", "tool_env", "timeout_seconds", "emulate")
    }
    spec = evolve(codec.structure(plain, Spec), **{k: v for k, v in changes.items() if v is not None})
    if (
        position and spec.max_fails
    ):  # The other jobs' failures still stand, and must not stop this one at once.
        spec = evolve(spec, max_fails=max(spec.max_fails, batch["failed"] + batch["lost"] + 1))
    if spec.setup and body.setup_tree is not None:
        spec = evolve(spec, setup=evolve(spec.setup, tree=body.setup_tree))
    if not may_lend_tools(caller()):
        spec = evolve(spec, tool_env={})
    check_spec(spec)
    await trio.to_thread.run_sync(refs.demand, coordinator.blobs, [], spec.trees)
    if spec.stdin and batch["state"] == "done" and not coordinator.spools.is_whole(batch["id"]):
        if coordinator.spools.size(batch["id"]):
            raise MoorageError("the job ended before all its piped input had come; run it again instead")
        await coordinator.spools.append(batch["id"], 0, b"", end=True)
    retried = await coordinator.scheduler.call(
        lambda desk: desk.retry(who.user, target, body.round, _reseated(desk.db, who, before, spec, body))
    )
    return cast(Retried, retried)


class Explanation(why.Waiting):
    failures: list[why.Failure]


@operation("GET", "/batches/<target>/why", "viewer", stable=True)
async def explain(target: str) -> Explanation:
    """Why a batch or job waits, and its failures grouped by cause."""
    coordinator, found = current().coordinator, await _resolve(target)
    blobs, fleet = coordinator.blobs, coordinator.scheduler.fleet
    take = partial(coordinator.record.read, lambda db: why.examples(db, blobs, found))
    # A cancelled job's last words arrive after its result, and are worth having where the jobs are few.
    hold_seconds = 0 if found.position or found.batch["total"] <= FEW_JOBS else math.inf
    examples = await coordinator.readings.get(why.examples_key(found), take, hold_seconds)

    def view(db: Db) -> Explanation:
        now = resolve(db, found.id)
        read = examples if now.batch["round"] == found.batch["round"] else {}
        return {**why.waiting(db, fleet, now), "failures": why.failures(db, blobs, now, read)}

    return await coordinator.record.read(view)
