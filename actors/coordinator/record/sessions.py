"""Sessions in the record: finding them, who may see them, and how they are shown."""

import json
import re
import sqlite3
from collections.abc import Sequence
from typing import Any, Literal, TypedDict

from moorage.actors.coordinator.record import ledger, prompts, refs
from moorage.actors.coordinator.record.database import Db
from moorage.model.access import EVERYONE, Caller
from moorage.model.errors import FieldError, ForbiddenError, MoorageError, NotFoundError
from moorage.model.sessions import SESSIONS_PER_USER, Charter, State, Step
from moorage.runtime import codec

Row = sqlite3.Row

Use = Literal["read", "drive", "end"]
"""Its user may do all. Those whom it is shared with may read. An admin may end it, but not look inside."""

_SHARED = f"""EXISTS (
    SELECT 1 FROM session_readers WHERE session = sessions.number AND reader IN (:user, '{EVERYONE}'))"""
_VISIBLE = f"(user = :user OR :admin OR {_SHARED})"
_HINT = "`moorage session list` shows them"


class Summary(TypedDict):
    id: str
    user: str
    agent: str
    title: str
    state: State
    detail: str
    """Why it stopped, or why its workspace is not fully prepared."""
    node: str | None
    seat: str
    """As --env gives it."""
    created: float
    active: float
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    seconds: float
    """That its turns took."""


def get(db: Db, session: str) -> Row:
    row: Row | None = db.execute("SELECT * FROM sessions WHERE id = ?", (session,)).fetchone()
    if row is None:
        raise NotFoundError(f"the session {session} was removed")
    return row


def find(db: Db, who: Caller, text: str, use: Use) -> Row:
    """By its id, or the start of that."""
    if not re.fullmatch(r"[0-9a-f]{1,12}", prefix := text.strip().lower()):
        raise NotFoundError(f"{text[:80]!r} is not a session's id; {_HINT}")
    query = f"""SELECT *, {_SHARED} AS shared FROM sessions
        WHERE id >= :prefix AND id < :prefix || 'g' AND {_VISIBLE} LIMIT 4"""
    rows: list[Row] = db.execute(
        query, {"prefix": prefix, "user": who.user, "admin": who.may("admin")}
    ).fetchall()
    if not rows:
        raise NotFoundError(f"no session has an id that starts with {prefix}; {_HINT}")
    if len(rows) > 1:
        raise NotFoundError(f"{prefix} could be {' or '.join(r['id'] for r in rows)}; give more of the id")
    (row,) = rows
    if not (row["user"] == who.user or {"read": row["shared"], "end": who.may("admin")}.get(use)):
        raise ForbiddenError(f"only {row['user']}, whose session {row['id']} is, may do that")
    return row


def leased(db: Db, node: str, attempt: str) -> Row | None:
    """The session whose stay that attempt is, while the node holds its lease."""
    query = "SELECT * FROM sessions WHERE stay = ?"
    row: Row | None = db.execute(query, (refs.leased_batch(db, node, attempt),)).fetchone()
    return row


def charter_of(row: Row) -> Charter:
    return codec.loads(row["charter"], Charter)


def steps_of(row: Row) -> tuple[Step, ...]:
    return codec.loads(row["steps"], tuple[Step, ...])


def tokens_of(row: Row) -> int:
    return int(row["input_tokens"] + row["output_tokens"])


def update(db: Db, row: Row, **columns: object) -> None:
    assignments = ", ".join(f"{name} = ?" for name in columns)
    db.execute(f"UPDATE sessions SET {assignments} WHERE number = ?", (*columns.values(), row["number"]))


def hold(db: Db, row: Row, digests: Sequence[str]) -> None:
    """Keep these blobs for as long as the session."""
    refs.hold(db, -row["number"], digests, [])


def create(
    db: Db, time: float, user: str, key: str, charter: Charter, steps: Sequence[Step], origin: dict[str, Any]
) -> Row:
    if db.execute("SELECT count(*) FROM sessions WHERE user = ?", (user,)).fetchone()[0] >= SESSIONS_PER_USER:
        raise MoorageError(f"you have {SESSIONS_PER_USER:,} sessions; remove some with `moorage session rm`")
    stored = codec.dumps(charter), codec.dumps(tuple(steps), tuple[Step, ...]), json.dumps(origin)
    row: Row = db.execute(
        """INSERT INTO sessions (id, key, user, agent, title, charter, steps, origin, created, active, seat)
        VALUES (?, ?, ?, ?, '', ?, ?, ?, ?, ?, ?) RETURNING *""",
        (key[:12], key, user, charter.agent, *stored, time, time, charter.spec.seat),
    ).fetchall()[0]
    hold(db, row, [step.stdin for step in steps if step.stdin])
    terms = {"agent": charter.agent, "mcp": charter.mcp}
    if image := charter.spec.image:
        hold(db, row, list(image.files.values()))
        terms["seat"] = charter.spec.seat
    ledger.note(db, time, "session.created", user, session=row["id"], **terms)
    return row


def remove(db: Db, time: float, by: str, row: Row) -> None:
    for table in "prompts", "transcript", "session_readers", "recordings", "recording_pieces":
        db.execute(f"DELETE FROM {table} WHERE session = ?", (row["number"],))
    db.execute("UPDATE snapshots SET session = NULL WHERE session = ?", (row["number"],))
    db.execute("DELETE FROM refs WHERE batch = ?", (-row["number"],))
    db.execute("DELETE FROM sessions WHERE number = ?", (row["number"],))
    if row["node"]:
        db.execute("INSERT OR IGNORE INTO discards VALUES (?, ?)", (row["node"], row["id"]))
    ledger.note(db, time, "session.removed", by, session=row["id"], node=row["node"])


def readers(db: Db, row: Row) -> list[str]:
    query = "SELECT reader FROM session_readers WHERE session = ? ORDER BY reader"
    return [reader for (reader,) in db.execute(query, (row["number"],))]


def share(db: Db, row: Row, added: Sequence[str], removed: Sequence[str]) -> None:
    known = {EVERYONE, *(name for (name,) in db.execute("SELECT name FROM users"))}
    if strangers := [each for each in (*added, *removed) if each not in known]:
        raise FieldError("share", f"there is no user named {strangers[0][:60]!r}")
    for each in added:
        db.execute("INSERT OR IGNORE INTO session_readers VALUES (?, ?)", (row["number"], each))
    for each in removed:
        db.execute("DELETE FROM session_readers WHERE session = ? AND reader = ?", (row["number"], each))


def state_of(db: Db, row: Row) -> State:
    if row["stay"] is None:
        return "failed" if row["failed"] else "stopped"
    if row["ending"]:
        return "stopping"
    if not row["ready"]:
        return "preparing" if row["attempt"] else "waiting"
    return "working" if prompts.count_open(db, row) else "idle"


def summary(db: Db, row: Row) -> Summary:
    return {
        "id": row["id"],
        "user": row["user"],
        "agent": row["agent"],
        "title": row["title"],
        "state": state_of(db, row),
        "detail": "; ".join(filter(None, [row["ending"], row["trouble"]])),
        "node": row["node"],
        "seat": row["seat"],
        "created": row["created"],
        "active": row["active"],
        "input_tokens": row["input_tokens"],
        "output_tokens": row["output_tokens"],
        "cached_tokens": row["cached_tokens"],
        "seconds": row["seconds"],
    }


def listing(
    db: Db, who: Caller, before: int, limit: int, *, all_users: bool
) -> tuple[list[Summary], int | None]:
    """Newest first, and where to go on."""
    query = f"""SELECT *, {_SHARED} AS shared FROM sessions
        WHERE (number < :before OR NOT :before) AND {_VISIBLE} ORDER BY number DESC LIMIT :limit"""
    values = {"user": who.user, "admin": all_users and who.may("admin"), "before": before, "limit": limit}
    rows, shown = db.execute(query, values).fetchall(), []
    for row in rows:
        shown.append(each := summary(db, row))
        if row["user"] != who.user and not row["shared"]:
            each["title"] = each["detail"] = ""
    return shown, rows[-1]["number"] if len(rows) == limit else None
