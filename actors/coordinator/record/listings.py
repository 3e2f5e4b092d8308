"""Batches and jobs, a page at a time.

A filter that no index serves looks at a bounded stretch of rows. So a page may be short or empty, and only a
`next` of None means the end.
"""

import json
import sqlite3
from typing import Any, Literal, TypedDict

from moorage.actors.coordinator.record import views
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.ids import Target
from moorage.actors.coordinator.record.views import JobRow, State, Summary
from moorage.model.errors import UsageError

BATCH_STRETCH = 2000
STRETCH_PER_JOB = 100
"""How many rows are looked at for each that a page may hold."""
PATTERN_BYTES = 50_000
"""SQLite's own limit for LIKE."""
RATE_SECONDS = 60
RATE_RESULTS = 4096, 512, 64, 8, 1
"""The rate is that of the most of the latest results that fit in RATE_SECONDS, or in ten jobs' time."""

BatchFilter = Literal[State, "unfinished", "unsuccessful"]
JobFilter = Literal[State, "unsuccessful"]


class Progress(Summary):
    rate: float | None
    """Jobs per second, lately."""
    seconds_left: float | None


class BatchPage(TypedDict):
    batches: list[Progress]
    next: int | None


class JobPage(TypedDict):
    jobs: list[JobRow]
    next: int | None


def progress(db: Db, row: sqlite3.Row, now: float) -> Progress:
    summary = views.summary(db, row)
    rate = _rate(db, row, now) if summary["state"] == "running" else None
    left = summary["queued"] + summary["running"]
    return {**summary, "rate": rate, "seconds_left": left / rate if rate else None}


def _rate(db: Db, batch: sqlite3.Row, now: float) -> float | None:
    def start(order: str, skip: int) -> sqlite3.Row | None:
        query = f"""SELECT ended - coalesce(json_extract(outcome, '$.wall_seconds'), 0), ended FROM results
            WHERE seq = (SELECT seq FROM results INDEXED BY results_in_order WHERE batch = ?
                ORDER BY seq {order} LIMIT 1 OFFSET ?)"""
        row: sqlite3.Row | None = db.execute(query, (batch["number"], skip)).fetchone()
        return row

    ran = batch["succeeded"] + batch["failed"] + batch["lost"]
    if not ran or not (first := start("ASC", 0)) or not (last := start("DESC", 0)):
        return None
    horizon = now - max(RATE_SECONDS, 10 * (last[1] - last[0]))
    if horizon <= first[0] < now:
        return float(ran / (now - first[0]))
    for count in RATE_RESULTS:
        if (earliest := start("DESC", count - 1)) and horizon <= earliest[0] < now:
            return float(count / (now - earliest[0]))
    return None


_BEFORE = "SELECT number FROM batches {} WHERE number < :before AND {}"
_ALL = _BEFORE.format("NOT INDEXED", "1")
_ACTIVE = _BEFORE.format("INDEXED BY batches_by_state", "state = 'active' AND finished IS NULL")
_WAITING = _BEFORE.format("INDEXED BY batches_by_state", "state = 'waiting' AND finished IS NULL")
_UNSUCCESSFUL = _BEFORE.format("INDEXED BY batches_unsuccessful", "failed + cancelled + lost > 0")
_BEGUN = """(succeeded + failed + cancelled + lost > 0 OR EXISTS (SELECT 1 FROM leases
    INDEXED BY leases_running WHERE batch = number AND started IS NOT NULL))"""
_BATCHES_IN: dict[BatchFilter | None, tuple[str, str]] = {
    None: (_ALL, "1"),
    "unfinished": (f"{_ACTIVE} UNION ALL {_WAITING}", "1"),
    "waiting": (_WAITING, "1"),
    "queued": (_ACTIVE, f"NOT {_BEGUN}"),
    "running": (_ACTIVE, _BEGUN),
    "succeeded": (_ALL, "succeeded = total"),
    "unsuccessful": (_UNSUCCESSFUL, "1"),
    "failed": (_UNSUCCESSFUL, "state = 'done' AND failed"),
    "lost": (_UNSUCCESSFUL, "state = 'done' AND lost AND NOT failed"),
    "cancelled": (_UNSUCCESSFUL, "state = 'done' AND NOT (failed OR lost)"),
}
"""The candidates, which an index gives in order, and the test of each."""
_NAMED = "id >= :id AND id < :id || 'g'"
# The first test is cheap, and rules out most. A client may have sent an origin that SQLite cannot parse.
_SAYS = """CASE WHEN origin LIKE :spelt ESCAPE '!' AND json_valid(origin)
    THEN json_extract(origin, '$.title') LIKE :search ESCAPE '!' END"""


def containing(text: str) -> str:
    """A pattern for `LIKE ? ESCAPE '!'`."""
    pattern = f"%{text.replace('!', '!!').replace('%', '!%').replace('_', '!_')}%"
    if len(pattern.encode()) > PATTERN_BYTES:
        raise UsageError("that is too long to search for; give a part of it")
    return pattern


def batches(
    db: Db,
    now: float,
    before: int,
    limit: int,
    state: BatchFilter | None = None,
    user: str = "",
    search: str = "",
) -> BatchPage:
    """Newest first. `search` is a part of the command, or the start of the id, and those come first."""
    source, test = _BATCHES_IN[state]
    test += " AND state != 'open'" + " AND user = :user" * bool(user)
    values: dict[str, Any] = {"before": before or 1 << 62, "user": user, "limit": limit, "id": search.lower()}
    values |= {"search": containing(search), "spelt": containing(json.dumps(search)[1:-1])}
    rows = []
    if len(search) >= 4 and not search.lower().strip("0123456789abcdef"):
        query = f"""SELECT * FROM batches INDEXED BY sqlite_autoindex_batches_1
            WHERE {_NAMED} AND {test} AND EXISTS (
                SELECT 1 FROM ({source}) AS candidate WHERE candidate.number = batches.number) LIMIT :limit"""
        rows = [] if before else db.execute(query, values).fetchall()
        test += f" AND NOT ({_NAMED})"
    test += f" AND {_SAYS}" * bool(search)
    source = f"{source} ORDER BY number DESC"
    query = f"""SELECT batches.* FROM ({source} LIMIT {BATCH_STRETCH}) CROSS JOIN batches USING (number)
        WHERE {test} LIMIT :limit"""
    rows += db.execute(query, values | {"limit": limit + 1 - len(rows)}).fetchall()
    if len(rows) > limit:
        following = rows.pop()["number"] + 1
    else:
        edge = db.execute(f"{source} LIMIT 2 OFFSET {BATCH_STRETCH - 1}", values).fetchall()
        following = edge[0][0] if len(edge) == 2 else None
    return {"batches": [progress(db, row, now) for row in rows], "next": following}


def unfinished(db: Db, limit: int) -> list[sqlite3.Row]:
    """Oldest first."""
    query = f"""SELECT batches.* FROM ({_ACTIVE} UNION ALL {_WAITING} ORDER BY number LIMIT :limit)
        CROSS JOIN batches USING (number)"""
    return db.execute(query, {"before": 1 << 62, "limit": limit}).fetchall()


def lately_finished(db: Db, limit: int) -> list[Summary]:
    query = "SELECT * FROM batches WHERE state = 'done' ORDER BY finished DESC LIMIT ?"
    return [views.summary(db, row) for row in db.execute(query, (limit,)).fetchall()]


_SPAN = "batch = :batch AND position BETWEEN :first AND :last"
_INDEXED: dict[JobFilter | None, str] = {
    None: f"jobs WHERE {_SPAN}",
    "failed": f"jobs INDEXED BY jobs_failed WHERE {_SPAN} AND state = 'failed'",
    "lost": f"jobs INDEXED BY jobs_lost WHERE {_SPAN} AND state = 'lost'",
    "running": f"leases INDEXED BY leases_running WHERE {_SPAN} AND started IS NOT NULL",
}
_UNINDEXED: dict[JobFilter | None, str] = {
    "succeeded": "state = 'succeeded'",
    "cancelled": "state = 'cancelled'",
    "unsuccessful": "state != 'succeeded'",
    "waiting": "state IS NULL",
    "queued": """state IS NULL AND NOT EXISTS (SELECT 1 FROM leases
        WHERE leases.batch = jobs.batch AND leases.position = jobs.position AND started IS NOT NULL)""",
}


def _lowest(db: Db, batch: sqlite3.Row, state: JobFilter | None, unread_from: int) -> int | None:
    """An index below which no job is in that state, or None if none at all is."""
    lowest: int | None = 1
    if state in ("cancelled", "unsuccessful"):
        query = "SELECT min(lowest) FROM causes WHERE batch = ? AND jobs > 0 AND ? IN (state, 'unsuccessful')"
        (lowest,) = db.execute(query, (batch["number"], state)).fetchone()
    elif state in ("queued", "waiting"):
        if batch["state"] != ("active" if state == "queued" else "waiting"):
            return None
        query = "SELECT min(position) FROM leases WHERE batch = ? AND started IS NULL"
        lowest = min(db.execute(query, (batch["number"],)).fetchone()[0] or unread_from, unread_from)
    elif state == "succeeded" and not batch["succeeded"]:
        return None
    return lowest


def jobs(
    db: Db, target: Target, after: int, limit: int, state: JobFilter | None = None, unread_from: int = 1
) -> JobPage:
    """In order of index. No job below `unread_from` is unfinished and without a lease."""
    number, first, last = target.span
    if (lowest := _lowest(db, target.batch, state, unread_from)) is None:
        return {"jobs": [], "next": None}
    first = max(first, after + 1, lowest)
    if (source := _INDEXED.get(state)) is not None:
        edge = last
    else:
        source = f"jobs WHERE {_SPAN} AND {_UNINDEXED[state]}"
        edge = min(last, first + limit * STRETCH_PER_JOB)
    query = f"""{views.JOBS} WHERE jobs.batch = :batch AND jobs.position IN (
        SELECT position FROM {source} ORDER BY position LIMIT :limit) ORDER BY jobs.position"""
    cursor = db.execute(query, {"batch": number, "first": first, "last": edge, "limit": limit + 1})
    rows = views.page(cursor)
    cut = len(rows) > limit or cursor.fetchone() is not None
    cursor.close()
    listed = [views.job(target, row) for row in rows[:limit]]
    for each, row in zip(listed, rows, strict=False):
        each["given"] = json.loads(row["body"])
    return {"jobs": listed, "next": listed[-1]["index"] if cut else edge if edge < last else None}
