"""Operations on sessions. Each can be sent again without harm, except `exec`."""

import json
import re
import time
from typing import Annotated, Any, TypedDict

import attrs
import trio
from attrs import evolve, field, frozen

from moorage.actors.agents.casting import cast
from moorage.actors.coordinator import furnishing, stays
from moorage.actors.coordinator.desk import Desk
from moorage.actors.coordinator.errands import Ran, run_in
from moorage.actors.coordinator.record import (
    images,
    ledger,
    mcp,
    members,
    prompts,
    refs,
    sessions,
    transcripts,
)
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.ids import ID_DIGITS
from moorage.actors.coordinator.record.sessions import Row, Use
from moorage.model import limits
from moorage.model.channels import Run
from moorage.model.errors import FieldError, MoorageError, UsageError
from moorage.model.sessions import (
    NO_AGENT,
    Allowance,
    Charter,
    check_charter,
    check_desktop,
    check_on_windows,
    check_prompt,
    regrant,
    title_of,
)
from moorage.model.transcript import Notice
from moorage.runtime import codec
from moorage.web.api.operations import Nothing, Within, operation
from moorage.web.api.requests import caller, current, patience

ORIGIN_BYTES = 64 << 10
EXEC_SECONDS = 240
DISCARD_SECONDS = 30


async def find_session(text: str, use: Use) -> Row:
    who = caller()
    return await current().coordinator.record.read(lambda db: sessions.find(db, who, text, use))


def check_key(key: str) -> None:
    if not re.fullmatch(r"[0-9a-f]{32}", key):
        raise UsageError("the key must be 32 random hex digits")


@frozen
class NewSession:
    key: str
    """32 random hex digits. The session's id is the start of them."""
    charter: Charter
    prompt: str = ""
    title: str = ""
    origin: dict[str, Any] = field(factory=dict)


class Created(TypedDict):
    id: str


@operation("POST", "/sessions", "operator", stable=True)
async def create_session(body: NewSession) -> Created:
    """Start a session, perhaps with a first prompt. Its transcript tells how the preparation goes."""
    coordinator, by, charter = current().coordinator, caller().user, body.charter
    session = body.key[:ID_DIGITS]
    check_key(body.key)
    if charter.spec.login:
        raise UsageError("a session cannot hold a git login; only `moorage session push` uses one")
    check_charter(charter)
    if body.prompt:
        check_prompt(body.prompt)
        if charter.agent == NO_AGENT:
            raise FieldError("prompt", "a prompt needs an agent; choose one with --agent")
    if len(json.dumps(body.origin)) > ORIGIN_BYTES:
        raise UsageError("the session's origin is too long")
    if not caller().is_home:  # The shell's tools are paths on the owner's machine.
        charter = evolve(charter, spec=evolve(charter.spec, tool_env={}))
    check_on_windows(charter)
    steps = furnishing.steps_for(charter)
    if blobs := [step.stdin for step in steps if step.stdin]:
        await trio.to_thread.run_sync(refs.demand, coordinator.blobs, blobs, [])

    def act(desk: Desk[Any]) -> None:
        db = desk.db
        if known := db.execute("SELECT key, user FROM sessions WHERE id = ?", (session,)).fetchone():
            if tuple(known) != (body.key, by):
                raise MoorageError(f"another session already has the id {session}; try again")
            return
        if charter.agent != NO_AGENT:
            cast(db, coordinator.vault, by, charter.agent, charter.model)
            mcp.chosen(db, coordinator.vault, by, charter.mcp)
        seated = evolve(charter, spec=images.resolve(db, charter.spec, lasting=True))
        check_desktop(seated)
        row = sessions.create(db, desk.clock.wall, by, body.key, seated, steps, body.origin)
        sessions.update(db, row, title=title_of(body.title))
        if body.prompt:
            stays.prompt(desk, by, session, body.key, body.prompt)
        else:
            stays.wake(desk, by, session)

    await coordinator.scheduler.call(act)
    return {"id": session}


class SessionPage(TypedDict):
    sessions: list[sessions.Summary]
    next: int | None


@operation("GET", "/sessions", "viewer", stable=True)
async def list_sessions(
    *, all_users: bool = False, before: int = 0, limit: Annotated[int, Within(1, 1000)] = 100
) -> SessionPage:
    """List one's own sessions and those shared with one, newest first. An admin may ask for everyone's."""
    who = caller()
    listed, following = await current().coordinator.record.read(
        lambda db: sessions.listing(db, who, before, limit, all_users=all_users)
    )
    return {"sessions": listed, "next": following}


class SessionDetail(sessions.Summary):
    obstacle: str
    """Why it has no seat in touch, though it is to run."""
    trouble: str
    """Why its workspace is not fully prepared."""
    beside_coordinator: bool
    """Whether its node is the one in the coordinator's process."""
    charter: dict[str, Any]
    origin: dict[str, Any]
    shared_with: list[str]
    turns: list[prompts.Turn]
    """The running one and those queued."""
    last_turn: prompts.Turn | None
    entries: int


@operation("GET", "/sessions/<target>", "viewer", stable=True)
async def show_session(target: str) -> SessionDetail:
    """One session. The values of another user's variables are left empty."""
    coordinator, who = current().coordinator, caller()

    def view(db: Db) -> SessionDetail:
        row = sessions.find(db, who, target, "read")
        charter = sessions.charter_of(row)
        if row["user"] != who.user:
            blank = dict.fromkeys(charter.spec.env, "")
            charter = evolve(charter, spec=evolve(charter.spec, env=blank, tool_env={}))
        local = "SELECT 1 FROM nodes WHERE name = ? AND key = ?"
        return {
            **sessions.summary(db, row),
            "obstacle": coordinator.sessions.obstacle(row),
            "trouble": row["trouble"],
            "beside_coordinator": bool(db.execute(local, (row["node"], members.LOCAL)).fetchone()),
            "charter": attrs.asdict(charter),
            "origin": json.loads(row["origin"]),
            "shared_with": sessions.readers(db, row),
            "turns": prompts.open_turns(db, row),
            "last_turn": prompts.last_ended(db, row),
            "entries": row["entries"],
        }

    return await coordinator.record.read(view)


class Transcript(TypedDict):
    session: sessions.Summary
    entries: list[dict[str, Any]]
    more: bool


@operation("GET", "/sessions/<target>/transcript", "viewer", stable=True)
async def session_transcript(
    target: str,
    *,
    after: int = 0,
    state: str = "",
    wait_ms: int = 0,
    limit: Annotated[int, Within(1, 1000)] = 1000,
) -> Transcript:
    """The entries after the one whose `seq` is `after`. It waits up to 30 seconds for one, or for the
    session's state to be other than `state`."""
    coordinator, who, deadline = current().coordinator, caller(), patience(wait_ms)
    session = target if len(target) == ID_DIGITS else (await find_session(target, "read"))["id"]

    def view(db: Db) -> Transcript:
        row = sessions.find(db, who, session, "read")
        entries = transcripts.read(db, row, after, limit)
        more = after + len(entries) < row["entries"]
        return {"session": sessions.summary(db, row), "entries": entries, "more": more}

    with coordinator.bulletin.watch(session.lower()) as news:
        page = await coordinator.record.read(view)
        if page["entries"] or (state and page["session"]["state"] != state):
            return page
        with deadline:
            await news.wait()
    return await coordinator.record.read(view)


@frozen
class NewPrompt:
    key: str
    """32 random hex digits, so that a repeat is not queued twice."""
    text: str


class Queued(TypedDict):
    id: str
    prompt: int
    after: int
    """Its turn comes after this entry of the transcript."""


@operation("POST", "/sessions/<target>/prompts", "operator", stable=True)
async def prompt_session(target: str, body: NewPrompt) -> Queued:
    """Queue a prompt. A stopped session starts again for it."""
    check_key(body.key)
    check_prompt(body.text)
    row, by = await find_session(target, "drive"), caller().user
    number = await current().coordinator.scheduler.call(
        lambda desk: stays.prompt(desk, by, row["id"], body.key, body.text)
    )
    return {"id": row["id"], "prompt": number, "after": row["entries"]}


@operation("POST", "/sessions/<target>/prompts/<int:number>/interrupt", "operator", stable=True)
async def interrupt_prompt(target: str, number: int) -> Nothing:
    """Interrupt that prompt's turn, or withdraw it if it is still queued."""
    session, by = (await find_session(target, "drive"))["id"], caller().user

    def act(desk: Desk[Any]) -> None:
        db, row = desk.db, sessions.get(desk.db, session)
        for place, turn in enumerate(prompts.open_turns(db, row)):
            if turn["prompt"] != number:
                continue
            if place == 0 and row["ready"]:  # The seat may have started it, and not said so yet.
                sessions.update(db, row, interrupt=number)
            else:
                transcripts.end_turn(db, desk.clock.wall, row, number, "interrupted", "it was withdrawn")
            ledger.note(db, desk.clock.wall, "session.interrupted", by, session=session, prompt=number)
            desk.announce(session)

    await current().coordinator.scheduler.call(act)
    return {}


@frozen
class Amendment:
    allow_net: tuple[str, ...] = ()
    deny_net: tuple[str, ...] = ()
    idle_seconds: float | None = None
    token_budget: int | None = None
    time_budget_seconds: float | None = None
    title: str | None = None
    share: tuple[str, ...] = ()
    unshare: tuple[str, ...] = ()


@operation("POST", "/sessions/<target>/amend", "operator", stable=True)
async def amend_session(target: str, body: Amendment) -> Nothing:
    """Change its network grants, budgets, title or readers. A running session needs no restart."""
    session, by = (await find_session(target, "drive"))["id"], caller().user
    changes = codec.converter.unstructure(body)
    limited = {name: changes[name] for name in attrs.fields_dict(Allowance) if name in changes}

    def act(desk: Desk[Any]) -> None:
        db, now, row = desk.db, desk.clock.wall, sessions.get(desk.db, session)
        before = sessions.charter_of(row)
        charter = regrant(
            evolve(before, allowance=evolve(before.allowance, **limited)), body.allow_net, body.deny_net
        )
        check_charter(charter)
        title = row["title"] if body.title is None else title_of(body.title)
        sessions.update(db, row, charter=codec.dumps(charter), title=title)
        sessions.share(db, row, body.share, body.unshare)
        if added := [each for each in charter.spec.net if each not in before.spec.net]:
            transcripts.append(db, now, row, Notice(f"{by} allowed {', '.join(added)}"))
        changes.pop("title", None)
        ledger.note(db, now, "session.amended", by, session=session, **changes)
        desk.announce(session)

    await current().coordinator.scheduler.call(act)
    return {}


@operation("POST", "/sessions/<target>/stop", "operator", stable=True)
async def stop_session(target: str) -> Nothing:
    """End all its processes. Its workspace and its conversation stay."""
    await current().coordinator.sessions.stop(caller().user, (await find_session(target, "end"))["id"])
    return {}


class Resumed(TypedDict):
    id: str
    after: int


@operation("POST", "/sessions/<target>/resume", "operator", stable=True)
async def resume_session(target: str) -> Resumed:
    """Start it again, on the node that has its workspace. A failed step of its preparation is retried."""
    coordinator, by, row = current().coordinator, caller().user, await find_session(target, "drive")
    if row["trouble"] or row["ending"]:
        await coordinator.sessions.stop(by, row["id"])

    def act(desk: Desk[Any]) -> int:
        sessions.update(desk.db, now := sessions.get(desk.db, row["id"]), trouble="")
        stays.wake(desk, by, row["id"])
        return int(now["entries"])

    return {"id": row["id"], "after": await coordinator.scheduler.call(act)}


class Removed(TypedDict):
    id: str
    pending_on: str | None
    """The node that has yet to remove the workspace, and will when it is next in touch."""


@operation("POST", "/sessions/<target>/remove", "operator", stable=True)
async def remove_session(target: str) -> Removed:
    """Stop it, and remove its workspace, its transcript and its snapshots for good."""
    coordinator, by = current().coordinator, caller().user
    session = (await find_session(target, "end"))["id"]

    def pending(db: Db) -> str | None:
        return next(
            (row[0] for row in db.execute("SELECT node FROM discards WHERE session = ?", (session,))), None
        )

    await coordinator.scheduler.call(lambda desk: stays.remove(desk, by, session))
    deadline = trio.current_time() + DISCARD_SECONDS
    while True:
        with coordinator.bulletin.watch(session) as news:
            node = await coordinator.record.read(pending)
            if node not in coordinator.scheduler.lines or trio.current_time() >= deadline:
                return {"id": session, "pending_on": node}
            with trio.move_on_at(deadline):
                await news.wait()


@frozen
class Execution:
    argv: tuple[str, ...]
    stdin: str = ""
    env: dict[str, str] = field(factory=dict)
    cwd: str = ""
    timeout_seconds: float = EXEC_SECONDS


class Executed(TypedDict):
    exit_code: int
    detail: str
    stdout: str
    """Its first 64 KiB, and the last of `stderr`."""
    stderr: str


@operation("POST", "/sessions/<target>/exec", "operator", stable=True)
async def exec_in_session(target: str, body: Execution) -> Executed:
    """Run a short command in the session, and answer when it has ended."""
    coordinator, by, stdout = current().coordinator, caller().user, bytearray()
    if not any(body.argv):
        raise UsageError("there is no command to run")
    if not 0 < body.timeout_seconds <= EXEC_SECONDS:
        raise UsageError(f"timeout_seconds is at most {EXEC_SECONDS}; `moorage session exec` has no limit")
    limits.argument_bytes([*body.argv, body.cwd, *body.env, *body.env.values()], "the command")
    session = (await find_session(target, "drive"))["id"]

    async def keep(data: bytes) -> None:
        stdout.extend(data[: limits.JSON_TEXT_BYTES - len(stdout)])

    words = [word[:200] for word in body.argv[:50]]
    await coordinator.record.write(
        lambda db: ledger.note(db, time.time(), "session.entered", by, session=session, command=words)
    )
    ran = Ran(124, f"it ran for more than {body.timeout_seconds:g} s", b"")
    with trio.move_on_after(body.timeout_seconds):
        run = Run(body.argv, body.env, body.cwd)
        ran = await run_in(coordinator.sessions, by, session, run, keep, body.stdin.encode(errors="replace"))
    out, err = (data.decode(errors="replace") for data in (stdout, ran.stderr))
    return {"exit_code": ran.code, "detail": ran.detail, "stdout": out, "stderr": err}
