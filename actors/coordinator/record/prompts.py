"""A session's prompts: queued, then running, then ended."""

import json
import sqlite3
from typing import TypedDict

from moorage.actors.coordinator.record.database import Db
from moorage.model.errors import MoorageError
from moorage.model.sessions import QUEUED_PROMPTS

Row = sqlite3.Row

_OPEN = "FROM prompts INDEXED BY prompts_open WHERE session = ? AND ended IS NULL"


class Turn(TypedDict):
    prompt: int
    text: str
    state: str
    """`queued`, `running` or `ended`."""
    reason: str | None
    detail: str


def _shown(prompt: Row) -> Turn:
    return {
        "prompt": prompt["number"],
        "text": json.loads(prompt["text"]),
        "state": "ended" if prompt["ended"] else "running" if prompt["entry"] else "queued",
        "reason": prompt["reason"],
        "detail": prompt["detail"],
    }


def count_open(db: Db, session: Row) -> int:
    return int(db.execute(f"SELECT count(*) {_OPEN}", (session["number"],)).fetchone()[0])


def open_turns(db: Db, session: Row) -> list[Turn]:
    return list(map(_shown, db.execute(f"SELECT * {_OPEN} ORDER BY number", (session["number"],))))


def last_ended(db: Db, session: Row) -> Turn | None:
    query = "SELECT * FROM prompts WHERE session = ? AND ended IS NOT NULL ORDER BY number DESC LIMIT 1"
    return next(map(_shown, db.execute(query, (session["number"],))), None)


def with_key(db: Db, session: Row, key: str) -> int | None:
    query = "SELECT number FROM prompts WHERE session = ? AND key = ?"
    return next((number for (number,) in db.execute(query, (session["number"], key))), None)


def add(db: Db, time: float, session: Row, key: str, text: str) -> int:
    if count_open(db, session) > QUEUED_PROMPTS:
        raise MoorageError(f"{QUEUED_PROMPTS} prompts are waiting already; wait for one, or withdraw it")
    query = """INSERT INTO prompts (session, number, key, text, submitted)
        SELECT ?1, coalesce(max(number), 0) + 1, ?2, ?3, ?4 FROM prompts WHERE session = ?1
        RETURNING number"""
    return int(db.execute(query, (session["number"], key, json.dumps(text), time)).fetchall()[0][0])


def begin(db: Db, session: Row, number: int, entry: int) -> None:
    """Also one that was withdrawn a moment too late."""
    statement = "UPDATE prompts SET entry = ?, reason = NULL, ended = NULL WHERE session = ? AND number = ?"
    db.execute(statement, (entry, session["number"], number))


def running_since(db: Db, session: Row, number: int) -> float | None:
    query = """SELECT time FROM prompts JOIN transcript USING (session)
        WHERE session = ? AND number = ? AND seq = entry"""
    return next((time for (time,) in db.execute(query, (session["number"], number))), None)


def end(db: Db, time: float, session: Row, number: int, reason: str, detail: str) -> None:
    statement = "UPDATE prompts SET ended = ?, reason = ?, detail = ? WHERE session = ? AND number = ?"
    db.execute(statement, (time, reason, detail, session["number"], number))
