"""Recordings of a session's desktop. They are rows, as its transcript is, and last as long as it does.

The pieces are a node's work, and are stored and handed on unread.
"""

from typing import TypedDict

from moorage.actors.coordinator.record import ledger
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.sessions import Row
from moorage.model.desktop import PIECE_BYTES, SESSION_BYTES, SESSION_RECORDINGS
from moorage.model.errors import NotFoundError
from moorage.model.session_messages import Filmed, Filming

PIECES_AT_ONCE = 32

_PIECE_COST = 50
_LARGEST = (1 << 31) - 1


class Recording(TypedDict):
    number: int
    started: float
    prompt: int | None
    """Whose turn it shows. With none, a person had control."""
    width: int
    height: int
    frames: int
    seconds: float
    """That it plays for."""
    size: int
    """Of its frames."""


def has_room(db: Db, row: Row) -> bool:
    query = "SELECT count(*) - total(open), total(cost) FROM recordings WHERE session = ?"
    ended, cost = db.execute(query, (row["number"],)).fetchone()
    return bool(ended < SESSION_RECORDINGS and cost < SESSION_BYTES)


def _end(db: Db, session: int) -> None:
    """One with no whole frame goes: it is not listed, so nobody could remove it."""
    statement = "UPDATE recordings SET open = 0 WHERE session = ? AND open RETURNING number, frames"
    for number, frames in db.execute(statement, (session,)).fetchall():
        if not frames:
            _delete(db, session, number)


def _delete(db: Db, session: int, number: int) -> None:
    db.execute("DELETE FROM recording_pieces WHERE session = ? AND recording = ?", (session, number))
    db.execute("DELETE FROM recordings WHERE session = ? AND number = ?", (session, number))


def begin(db: Db, time: float, row: Row, filming: Filming) -> None:
    session = row["number"]
    _end(db, session)
    if not has_room(db, row):
        return
    statement = "UPDATE sessions SET recordings = recordings + 1 WHERE number = ? RETURNING recordings"
    ((number,),) = db.execute(statement, (session,)).fetchall()
    size = min(filming.width, _LARGEST), min(filming.height, _LARGEST)
    db.execute(
        """INSERT INTO recordings (session, number, started, prompt, width, height, format)
        VALUES (?, ?, ?, ?, ?, ?, ?)""",
        (session, number, time, filming.prompt or None, *size, filming.format),
    )


def extend(db: Db, row: Row, filmed: Filmed) -> None:
    """A piece that is not kept ends its recording, since no later one would fit."""
    session, data = row["number"], filmed.data
    if len(data) > PIECE_BYTES or not has_room(db, row):
        _end(db, session)
    statement = """UPDATE recordings SET pieces = pieces + 1, cost = cost + ? WHERE session = ? AND open
        RETURNING number, pieces, cost"""
    for number, pieces, cost in db.execute(statement, (len(data) + _PIECE_COST, session)).fetchall():
        db.execute("INSERT INTO recording_pieces VALUES (?, ?, ?, ?)", (session, number, pieces, data))
        if filmed.frames:
            whole = min(filmed.frames, _LARGEST), filmed.milliseconds, pieces, cost - pieces * _PIECE_COST
            db.execute(
                """UPDATE recordings SET frames = ?, milliseconds = ?, whole_pieces = ?, bytes = ?
                WHERE session = ? AND number = ?""",
                (*whole, session, number),
            )


def listing(db: Db, row: Row) -> list[Recording]:
    query = "SELECT * FROM recordings WHERE session = ? AND frames ORDER BY number"
    return [
        {
            "number": each["number"],
            "started": each["started"],
            "prompt": each["prompt"],
            "width": each["width"],
            "height": each["height"],
            "frames": each["frames"],
            "seconds": each["milliseconds"] / 1000,
            "size": each["bytes"],
        }
        for each in db.execute(query, (row["number"],))
    ]


def get(db: Db, row: Row, number: int) -> Row:
    query = "SELECT * FROM recordings WHERE session = ? AND number = ? AND frames"
    found: Row | None = db.execute(query, (row["number"], min(number, _LARGEST))).fetchone()
    if found is None:
        raise NotFoundError(
            f"the session has no recording {number}; `moorage session recordings list {row['id']}` shows them"
        )
    return found


def read(recording: Row, after: int, db: Db) -> bytes:
    """Some pieces, up to the last frame that was whole when `recording` was read."""
    last = min(after + PIECES_AT_ONCE, recording["whole_pieces"])
    query = """SELECT data FROM recording_pieces WHERE session = ? AND recording = ? AND seq > ? AND seq <= ?
        ORDER BY seq"""
    pieces = db.execute(query, (recording["session"], recording["number"], after, last)).fetchall()
    if len(pieces) < last - after:
        raise NotFoundError("the recording was removed")
    return b"".join(data for (data,) in pieces)


def remove(db: Db, time: float, by: str, row: Row, number: int) -> None:
    _delete(db, row["number"], get(db, row, number)["number"])
    ledger.note(db, time, "recording.removed", by, session=row["id"], recording=number)
