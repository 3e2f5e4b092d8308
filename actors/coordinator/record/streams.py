"""Streams and their tasks in the record, and the blobs that they hold on to."""

import json
import re
import sqlite3
from collections.abc import Iterable
from typing import Any, get_args

from attrs import evolve

from moorage.actors.coordinator.record import refs
from moorage.actors.coordinator.record.database import Db
from moorage.model.errors import NotFoundError
from moorage.model.sessions import title_of
from moorage.model.stream_rules import Board, hold_of
from moorage.model.streams import ENDED, Commit, Event, State, Stream, Task
from moorage.model.toml_files import nearest
from moorage.runtime import codec

Row = sqlite3.Row

_STREAM_HOLDERS, _TASK_HOLDERS = -(1 << 41), -(1 << 42)
"""In `refs`, these less its number stand for a stream and for a task."""
_BEGUN = tuple(state for state in get_args(State) if state not in ("queued", *ENDED))


def names(db: Db) -> list[str]:
    return [name for (name,) in db.execute("SELECT name FROM streams ORDER BY name")]


def get(db: Db, name: str) -> Stream:
    query = "SELECT body FROM streams WHERE name = ?"
    if not (name.isascii() and (row := db.execute(query, (name,)).fetchone())):
        raise NotFoundError(f"there is no stream named {name[:60]!r}; {nearest(name, names(db))}")
    return codec.loads(row["body"], Stream)


def task_of(row: Row) -> Task:
    return codec.loads(row["body"], Task)


def find_task(db: Db, text: str) -> Row:
    """By its number, or by seven or more digits of its commit."""
    rows: list[Row] = []
    if re.fullmatch(r"[0-9]{1,15}", text := text.strip().removeprefix("#").lower()):
        rows = db.execute("SELECT * FROM tasks WHERE number = ?", (int(text),)).fetchall()
    if not rows and re.fullmatch(r"[0-9a-f]{7,64}", text):
        rows = db.execute("SELECT * FROM tasks WHERE head >= ?1 AND head < ?1 || 'g'", (text,)).fetchmany(2)
    if len(rows) != 1:
        cause = "more than one task has that commit" if rows else f"there is no task {text[:70]!r}"
        raise NotFoundError(f"{cause}; `moorage stream list` shows the streams, and `show` their tasks")
    return rows[0]


def board(db: Db, name: str, *also: int) -> Board:
    """`also` are tasks to load in any case."""
    stream = get(db, name)
    rows = db.execute(f"SELECT * FROM tasks WHERE stream = ? AND state IN {_BEGUN}", (name,)).fetchall()
    query = "SELECT * FROM tasks WHERE stream = ? AND state = 'queued' ORDER BY number LIMIT ?"
    rows += db.execute(query, (name, stream.plan.parallel))
    for number in also:
        rows += db.execute("SELECT * FROM tasks WHERE number = ? AND stream = ?", (number, name))
    by_number = {row["number"]: row for row in rows}
    return Board(stream, tuple(task_of(by_number[number]) for number in sorted(by_number)))


def open_rows(db: Db, name: str) -> list[Row]:
    query = f"SELECT * FROM tasks WHERE stream = ? AND state IN {('queued', *_BEGUN)} ORDER BY number"
    return db.execute(query, (name,)).fetchall()


def ended_rows(db: Db, name: str, most: int) -> list[Row]:
    """The last to end comes first."""
    query = "SELECT * FROM tasks WHERE stream = ? AND state = ? ORDER BY changed DESC, number DESC LIMIT ?"
    rows = [row for state in ENDED for row in db.execute(query, (name, state, most))]
    return sorted(rows, key=lambda row: (row["changed"], row["number"]), reverse=True)[:most]


def _hold(db: Db, holder: int, commits: Iterable[Commit | None], files: Iterable[str]) -> None:
    """A commit's manifest lists its packs too."""
    db.execute("DELETE FROM refs WHERE batch = ?", (holder,))
    refs.hold(db, holder, filter(None, files), [commit.checkout for commit in commits if commit])


def put(db: Db, stream: Stream) -> None:
    statement = """INSERT INTO streams (name, user, errand, held, body) VALUES (?1, ?2, ?3, ?4, ?5)
        ON CONFLICT (name) DO UPDATE SET errand = ?3, held = ?4, body = ?5 RETURNING number"""
    errand, held = stream.errand and stream.errand.key, bool(hold_of(evolve(stream, paused=False)))
    values = stream.name, stream.user, errand, held, codec.dumps(stream)
    ((number,),) = db.execute(statement, values).fetchall()
    _hold(db, _STREAM_HOLDERS - number, [stream.tip], stream.offer.tars if stream.offer else ())


def add_task(db: Db, time: float, stream: str, key: str, text: str) -> int:
    statement = """INSERT INTO tasks (stream, key, title, state, changed, body)
        VALUES (?, ?, ?, 'queued', ?, '') RETURNING number"""
    title = title_of(text.partition("\n")[0])
    ((number,),) = db.execute(statement, (stream, key, title, time)).fetchall()
    put_task(db, Task(number, text, time))
    return int(number)


def put_task(db: Db, task: Task) -> None:
    errand, work, change = task.errand, task.work, task.change
    values = errand and errand.key, task.commit and task.commit.id, codec.dumps(task), task.number
    db.execute("UPDATE tasks SET errand = ?, head = ?, body = ?, kept = 1 WHERE number = ?", values)
    files = [work.pack if work else "", *([change.listing, change.patch] if change else [])]
    _hold(db, _TASK_HOLDERS - task.number, [task.base, task.commit, errand.onto if errand else None], files)


def set_state(db: Db, time: float, number: int, state: State) -> None:
    statement = "UPDATE tasks SET state = ?1, changed = ?2 WHERE number = ?3 AND state != ?1"
    db.execute(statement, (state, time, number))


def set_account(db: Db, number: int, entry: dict[str, Any]) -> None:
    db.execute("UPDATE tasks SET account = ? WHERE number = ?", (json.dumps(entry), number))


def counts(db: Db, name: str) -> dict[str, int]:
    return dict(
        db.execute("SELECT state, count(*) FROM tasks WHERE stream = ? GROUP BY 1", (name,)).fetchall()
    )


def add_event(db: Db, time: float, number: int, event: Event) -> None:
    statement = """INSERT INTO task_events
        SELECT ?1, coalesce(max(seq), 0) + 1, ?2, ?3 FROM task_events WHERE task = ?1"""
    db.execute(statement, (number, time, codec.dumps(event)))


def events(db: Db, number: int) -> list[tuple[float, Event]]:
    rows = db.execute("SELECT time, body FROM task_events WHERE task = ? ORDER BY seq", (number,))
    return [(time, codec.loads(body, Event)) for time, body in rows]


def errands(db: Db) -> dict[str, tuple[str, int]]:
    """By its key, the stream of each, and its task or else 0."""
    query = """SELECT errand, name, 0 FROM streams WHERE errand IS NOT NULL
        UNION ALL SELECT errand, stream, number FROM tasks WHERE errand IS NOT NULL"""
    return {key: (name, number) for key, name, number in db.execute(query)}


def let_go(db: Db, name: str, keep: int) -> list[str]:
    """Release the files of all ended tasks but the last few. Returns their sessions."""
    query = f"""SELECT * FROM tasks WHERE stream = ? AND state IN {ENDED} AND kept
        ORDER BY changed DESC, number DESC LIMIT -1 OFFSET ?"""
    sessions: list[str] = []
    for task in map(task_of, db.execute(query, (name, keep)).fetchall()):
        sessions += task.sessions
        bare = Task(task.number, task.text, task.added, ending=task.ending, pull_request=task.pull_request)
        body = codec.dumps(evolve(bare, used=task.used))
        db.execute("UPDATE tasks SET kept = 0, body = ? WHERE number = ?", (body, task.number))
        _hold(db, _TASK_HOLDERS - task.number, (), ())
    return sessions


def remove(db: Db, name: str) -> list[str]:
    """Returns the sessions of its tasks."""
    sessions: list[str] = []
    for row in db.execute("DELETE FROM tasks WHERE stream = ? RETURNING number, body", (name,)).fetchall():
        sessions += task_of(row).sessions
        db.execute("DELETE FROM task_events WHERE task = ?", (row["number"],))
        _hold(db, _TASK_HOLDERS - row["number"], (), ())
    ((number,),) = db.execute("DELETE FROM streams WHERE name = ? RETURNING number", (name,)).fetchall()
    _hold(db, _STREAM_HOLDERS - number, (), ())
    return sessions
