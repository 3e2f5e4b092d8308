"""Operations on streams. Each can be sent again without harm."""

import json
import re
from collections.abc import Callable
from typing import Annotated, Any, TypedDict, TypeVar

import trio
from attrs import evolve, field, frozen

from moorage.actors.coordinator.desk import Desk
from moorage.actors.coordinator.record import refs, streams
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.streams import deeds, views
from moorage.actors.coordinator.streams.shift import Shift, topic
from moorage.model.access import Caller, may_lend_tools
from moorage.model.changes import is_git_id
from moorage.model.errors import FieldError, MoorageError, UsageError
from moorage.model.files import is_digest
from moorage.model.streams import ENDED, OPEN_TASKS, STREAMS, TASK_CHARACTERS, Commit, Offer, Plan, Stream
from moorage.model.workspace import BLOBS
from moorage.web.api.operations import Nothing, Within, operation
from moorage.web.api.requests import caller, current, patience
from moorage.web.api.sessions import check_key
from moorage.web.api.stream_plans import Definition, demand_means, plans_of

R = TypeVar("R")

ORIGIN_BYTES = 8 << 10


async def in_shift(name: str, deed: Callable[[Shift], R], *tasks: int) -> R:
    coordinator = current().coordinator

    def act(desk: Desk[Any]) -> R:
        result = deed(shift := Shift(coordinator, desk, name, *tasks))
        shift.finish()
        return result

    return await coordinator.scheduler.call(act)


def plain_text(text: str, name: str) -> str:
    """A task's text, or a message about one."""
    if len(text := text.replace("\r\n", "\n").strip()) > TASK_CHARACTERS:
        raise FieldError(name, f"that has at most {TASK_CHARACTERS:,} characters; commit a file, and name it")
    if re.search("[\0\ud800-\udfff]", text):
        raise FieldError(name, "that is not plain text in UTF-8")
    return text


@frozen
class Source:
    """For a stream with no remote: its branch's commit in the sender's repository."""

    offer: Offer
    replaces: str = ""
    """The stream's commit, when the sender looked."""


async def _check_source(source: Source | None) -> None:
    if source is None:
        return
    offer = source.offer
    if not is_git_id(offer.commit):
        raise UsageError("the offered commit is not a git id")
    if not (0 < len(offer.tars) <= BLOBS and all(map(is_digest, offer.tars))):
        raise UsageError(f"a history comes in 1 to {BLOBS} blobs, each named by its SHA-256")
    await trio.to_thread.run_sync(refs.demand, current().coordinator.blobs, offer.tars, [])


@frozen
class Application:
    definition: Definition
    sources: dict[str, Source] = field(factory=dict)
    """By stream."""
    origin: dict[str, str] = field(factory=dict)
    replace: bool = False
    """Even a stream that was applied from another folder."""


class Streams(TypedDict):
    streams: list[views.StreamSummary]


def _known(db: Db, who: Caller, name: str, plan: Plan, body: Application) -> Stream | None:
    if name not in (names := streams.names(db)):
        if len(names) >= STREAMS:
            raise MoorageError(f"the fleet has {STREAMS:,} streams; remove some with `moorage stream rm`")
        return None
    if (known := streams.get(db, name)).user != who.user:
        raise UsageError(f"the stream {name} is {known.user}'s; give yours another name")
    if known.origin != body.origin and not body.replace:
        where = known.origin.get("dir", "elsewhere")
        raise UsageError(
            f"the stream {name} was applied from {where}; name yours otherwise, or add --replace"
        )
    was = known.plan
    if (was.branch, was.remote, was.pull_request) != (plan.branch, plan.remote, plan.pull_request):
        if known.errand or not set(streams.counts(db, name)) <= set(ENDED):
            raise MoorageError(f"{name} has open tasks, so where they land cannot change; let them end first")
        if not was.remote and known.tip and known.tip.id != known.fetched:
            raise MoorageError(
                f"only {name} itself may have what landed on it; `moorage stream pull` that and merge it, "
                "and `moorage stream rm` it, before its branch or remote changes"
            )
        return evolve(known, tip=None, fetched="", pulled="", offer=None)
    return known


@operation("POST", "/streams", "operator", stable=True)
async def apply_streams(body: Application, *, dry_run: bool = False) -> Streams:
    """Make or change all the streams that a moorage.toml declares, or none. A dry run only checks, and lists
    those of them that exist."""
    coordinator, who = current().coordinator, caller()
    given = body.definition if may_lend_tools(who) else evolve(body.definition, tool_env={})
    if len(json.dumps(body.origin)) > ORIGIN_BYTES:
        raise UsageError("the streams' origin is too long")
    plans = await trio.to_thread.run_sync(plans_of, given)
    for source in body.sources.values():
        await _check_source(source)

    def act(desk: Desk[Any]) -> Streams:
        db, known = desk.db, {name: _known(desk.db, who, name, plan, body) for name, plan in plans.items()}
        for name, plan in plans.items():
            demand_means(desk, coordinator.vault, who.user, given, name, plan)
            was = known[name]
            if not (dry_run or plan.remote or name in body.sources or (was and deeds.head_of(was))):
                raise UsageError(f"the stream {name} has no remote, so it needs its branch's history")
        for name, plan in () if dry_run else plans.items():
            stream = evolve(known[name] or Stream(name, str(who.user), plan), plan=plan, origin=body.origin)
            streams.put(db, evolve(stream, trouble=""))
            shift, source = Shift(coordinator, desk, name), body.sources.get(name)
            deeds.refresh(shift, source.offer if source else None, source.replaces if source else "")
            facts = {"definition": plan.source, "steps": plan.steps, "branch": plan.branch}
            shift.note("stream.applied", who.user, remote=plan.remote or None, **facts)
            shift.finish()
        there = known.values() if dry_run else (streams.get(db, name) for name in plans)
        return {"streams": [views.stream_summary(db, each) for each in there if each]}

    return await coordinator.scheduler.call(act)


@operation("GET", "/streams", "viewer", stable=True)
async def list_streams() -> Streams:
    """Every user's streams, by name."""

    def view(db: Db) -> Streams:
        return {"streams": [views.stream_summary(db, streams.get(db, name)) for name in streams.names(db)]}

    return await current().coordinator.record.read(view)


class StreamDetail(views.StreamSummary):
    tasks: list[views.TaskSummary]
    busy: bool
    """Whether anything is under way. If not, nothing will change until a person acts."""


@operation("GET", "/streams/<name>", "viewer", stable=True)
async def show_stream(
    name: str, *, ended: Annotated[int, Within(0, 1000)] = 20, wait_ms: int = 0
) -> StreamDetail:
    """A stream with its open tasks, and so many of those that `ended` last. It waits that long for a change
    first."""
    coordinator = current().coordinator

    def view(db: Db) -> StreamDetail:
        board = streams.board(db, name)
        busy = bool(board.stream.errand) or any(task.errand for task in board.tasks)
        tasks = views.tasks_of(db, coordinator.scheduler.fleet, board, ended)
        return {**views.stream_summary(db, board.stream), "tasks": tasks, "busy": busy}

    with coordinator.bulletin.watch(topic(name)) as news, patience(wait_ms):
        await news.wait()
    return await coordinator.record.read(view)


@frozen
class NewTasks:
    key: str
    """32 random hex digits, so that a repeat adds nothing."""
    texts: tuple[str, ...]
    source: Source | None = None


class Added(TypedDict):
    tasks: list[int]


@operation("POST", "/streams/<name>/tasks", "operator", stable=True)
async def add_tasks(name: str, body: NewTasks) -> Added:
    """Add tasks, all or none."""
    who, source = caller(), body.source
    check_key(body.key)
    if not 0 < len(body.texts) <= OPEN_TASKS:
        raise UsageError(f"add 1 to {OPEN_TASKS:,} tasks at once")
    if not all(texts := tuple(plain_text(text, "text") for text in body.texts)):
        raise FieldError("text", "a task needs some text, which says what is to be done")
    await _check_source(source)

    def add(shift: Shift) -> list[int]:
        deeds.demand_own(who, shift.stream)
        numbers = deeds.add(shift, who, body.key, texts)
        deeds.refresh(shift, source.offer if source else None, source.replaces if source else "")
        return numbers

    return {"tasks": await in_shift(name, add)}


async def _set_paused(name: str, paused: bool) -> Nothing:
    who = caller()

    def deed(shift: Shift) -> None:
        deeds.demand_own(who, shift.stream, or_admin=paused)
        shift.note("stream.paused" if paused else "stream.resumed", who.user)
        shift.amend(paused=paused)
        if not paused:
            shift.amend(trouble="")
            deeds.refresh(shift, None, "")

    await in_shift(name, deed)
    return {}


@operation("POST", "/streams/<name>/pause", "operator", stable=True)
async def pause_stream(name: str) -> Nothing:
    """Start nothing more. The turns and jobs that are under way run to their end."""
    return await _set_paused(name, True)


@operation("POST", "/streams/<name>/resume", "operator", stable=True)
async def resume_stream(name: str) -> Nothing:
    """Go on after a pause, or after its trouble was mended."""
    return await _set_paused(name, False)


@operation("POST", "/streams/<name>/remove", "operator", stable=True)
async def remove_stream(name: str, *, force: bool = False) -> Nothing:
    """Remove it, with its tasks and their sessions. With open tasks, that takes `force`."""
    coordinator, who = current().coordinator, caller()
    await coordinator.scheduler.call(
        lambda desk: deeds.remove(Shift(coordinator, desk, name), who, force=force)
    )
    return {}


class History(TypedDict):
    commit: str
    packs: list[tuple[str, str]]
    """Each one's blob, and a commit whose history has all that it holds."""


def history_of(commit: Commit | None) -> History:
    if commit is None:
        raise MoorageError("there is no such commit yet, or no longer")
    return {"commit": commit.id, "packs": [(pack.data, pack.tip) for pack in commit.packs]}


@operation("GET", "/streams/<name>/history", "viewer")
async def stream_history(name: str) -> History:
    """Its branch, for `stream pull`."""
    return history_of((await current().coordinator.record.read(lambda db: streams.get(db, name))).tip)


@frozen
class Pulled:
    commit: str


@operation("POST", "/streams/<name>/pulled", "operator")
async def note_pulled(name: str, body: Pulled) -> Nothing:
    """Its user has this commit of its branch now, and need not be told to pull it."""
    who = caller()

    def deed(shift: Shift) -> None:
        deeds.demand_own(who, shift.stream)
        if shift.stream.tip and shift.stream.tip.id == body.commit:
            shift.amend(pulled=body.commit)

    await in_shift(name, deed)
    return {}
