"""Waiting for an agent's turn, and taking its work or its verdict out of the session."""

import secrets
from functools import partial
from itertools import dropwhile, takewhile
from typing import NamedTuple

import trio
from attrs import evolve

from moorage.actors.coordinator.errands import FailedError
from moorage.actors.coordinator.record import sessions
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.writer import StorageError
from moorage.actors.coordinator.streams import endings
from moorage.actors.coordinator.streams.accounts import run_on
from moorage.actors.coordinator.streams.jobs import Consequence
from moorage.actors.coordinator.tree import Coordinator
from moorage.actors.coordinator.workspace.inspection import Inspector
from moorage.model.changes import ForgedError
from moorage.model.errors import MoorageError, NotFoundError
from moorage.model.stream_prompts import quoted, tail, verdict_in
from moorage.model.streams import Errand, Run, Stream, Task, Work
from moorage.model.transcript import Said
from moorage.runtime import codec

LOOK_SECONDS = 0.2
"""The least time between two looks at a session whose agent talks."""
ANSWER_ENTRIES = 2000

_ENDINGS = {
    **dict.fromkeys(("stopped", "crashed", "rubbish", "provider_error"), endings.cut_short),
    **dict.fromkeys(("no_agent", "no_login", "key_refused", "rate_limited"), endings.held_up),
}


class _Turn(NamedTuple):
    reason: str
    detail: str
    run: Run


def _answer(db: Db, session: sessions.Row, prompt: int) -> str:
    """The last message of that turn."""
    query = """SELECT kind, body FROM transcript WHERE session = :session AND kind IN ('said', 'tool_call')
        AND seq > (SELECT entry FROM prompts WHERE session = :session AND number = :prompt)
        AND seq < (
            SELECT coalesce(min(entry), 1e18) FROM prompts WHERE session = :session AND number > :prompt)
        ORDER BY seq DESC LIMIT :most"""
    rows = db.execute(query, {"session": session["number"], "prompt": prompt, "most": ANSWER_ENTRIES})
    last = takewhile(lambda row: row[0] == "said", dropwhile(lambda row: row[0] != "said", rows))
    return tail("".join(reversed([codec.loads(body, Said).text for _, body in last])))


def _look(errand: Errand, db: Db) -> _Turn | None:
    row = sessions.get(db, errand.session)
    query = "SELECT ended, reason, detail FROM prompts WHERE session = ? AND number = ?"
    ended, reason, detail = db.execute(query, (row["number"], errand.prompt)).fetchone()
    if ended is None:
        return None
    run = evolve(
        run_on(db, row["node"], row["seat"]),
        session=row["id"],
        agent=row["agent"],
        model=sessions.charter_of(row).model,
        passed=reason == "done",
        output=_answer(db, row, errand.prompt) if reason == "done" else detail,
    )
    if reason == "stopped" and (row["trouble"] or row["ending"].endswith(" stopped it")):
        return _Turn("interrupted", row["trouble"] or row["ending"], run)
    return _Turn(reason, detail, run)


async def _ended(coordinator: Coordinator, errand: Errand) -> _Turn:
    while True:
        with coordinator.bulletin.watch(errand.session) as news:
            if turn := await coordinator.record.read(partial(_look, errand)):
                return turn
            await trio.sleep(LOOK_SECONDS)
            await news.wait()


async def await_turn(coordinator: Coordinator, stream: Stream, task: Task) -> Consequence:
    """The session is stopped afterwards, so that nothing of the agent's runs on between its turns."""
    errand = task.errand
    assert errand
    consequence: Consequence = endings.cleared
    if errand.kind != "clear":
        consequence = await _conclude(coordinator, stream, task, await _ended(coordinator, errand))
    await coordinator.sessions.stop(stream.user, errand.session)
    return consequence


async def _conclude(coordinator: Coordinator, stream: Stream, task: Task, turn: _Turn) -> Consequence:
    errand, run = task.errand, turn.run
    assert errand
    if turn.reason == "budget":
        return partial(endings.out_of_share, (run,))
    if turn.reason != "done":
        ending = _ENDINGS.get(turn.reason, endings.halted)
        return partial(ending, f"the turn of {errand.step} did not finish: {turn.detail}", (run,))
    if errand.kind == "turn":
        return await _take_work(coordinator, stream, task, run)
    if (approved := verdict_in(run.output)) is None:
        return partial(endings.cut_short, f"the answers of {errand.step} do not end in a verdict", (run,))
    feedback = "" if approved else f"The gate {errand.step} rejected it:\n\n{quoted(run.output)}"
    return partial(endings.judged, feedback, (evolve(run, passed=approved),))


async def _take_work(coordinator: Coordinator, stream: Stream, task: Task, run: Run) -> Consequence:
    assert task.base
    inspector = Inspector(coordinator.sessions, stream.user, run.session, has_baseline=True)
    while True:
        try:
            await inspector.commit(".", f"Work on task {task.number}")
            return partial(endings.turned, run, await _bundle(coordinator, inspector, task.base.id))
        except (FailedError, ForgedError) as error:
            return partial(endings.unusable, str(error), (run,))
        except (NotFoundError, StorageError):
            raise
        except MoorageError as error:
            row = await coordinator.record.read(partial(sessions.get, session=run.session))
            if not coordinator.sessions.obstacle(row):  # Or else its node is away, and is waited for.
                return partial(endings.cut_short, f"its work could not be fetched: {error}", (run,))
            await trio.sleep(LOOK_SECONDS)


async def _bundle(coordinator: Coordinator, inspector: Inspector, base: str) -> Work:
    append = partial(coordinator.blobs.append, secrets.token_hex(16))
    size = 0
    async with inspector.open_bundle(".", [base]) as (head, pack):
        async for data in pack:
            await trio.to_thread.run_sync(partial(append, size, data, end=False))
            size += len(data)
    stored = await trio.to_thread.run_sync(partial(append, size, b"", end=True))
    assert stored
    return Work(head.commit, stored.digest)
