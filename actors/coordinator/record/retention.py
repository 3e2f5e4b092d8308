"""Forgetting batches, in pieces small enough that the writer is never held for long."""

import sqlite3

from moorage.actors.coordinator.record import ledger
from moorage.actors.coordinator.record.database import Db

BATCHES_AT_ONCE = 100
ROWS_AT_ONCE = 10_000
"""More than a turn of the scheduler adds, so that removal keeps up with any load."""
PAGES_AT_ONCE = 1000

_KEYS = {"jobs": "position", "results": "seq", "refs": "digest", "exclusions": "node"}


def forget(db: Db, time: float, user: str, done_before: float, open_before: float) -> list[sqlite3.Row]:
    """Each batch vanishes at once. The rows that hung from it are left for `purge`, also across a crash."""
    query = """SELECT number, id, total, coalesce(finished, submitted) AS since FROM batches
        WHERE (state = 'done' AND finished < ? OR state = 'open' AND submitted < ?)
        AND number NOT IN (SELECT on_batch FROM waits) LIMIT ?"""
    rows = db.execute(query, (done_before, open_before, BATCHES_AT_ONCE)).fetchall()
    for row in rows:
        db.execute("DELETE FROM batches WHERE number = ?", (row["number"],))
        db.execute("INSERT INTO forgotten VALUES (?)", (row["number"],))
    if rows:
        ledger.note(db, time, "batches.forgotten", user, batches=[row["id"] for row in rows])
    return rows


def purge(db: Db) -> bool:
    """Remove some rows of forgotten batches. Returns whether there may be more."""
    room = ROWS_AT_ONCE
    numbers = db.execute("SELECT batch FROM forgotten LIMIT ?", (BATCHES_AT_ONCE,)).fetchall()
    for (number,) in numbers:
        for table, key in _KEYS.items():
            some = f"SELECT {key} FROM {table} WHERE batch = :batch ORDER BY {key} LIMIT :room"
            statement = f"DELETE FROM {table} WHERE batch = :batch AND {key} IN ({some})"
            room -= db.execute(statement, {"batch": number, "room": room}).rowcount
            if room <= 0:
                return True
        db.execute("DELETE FROM forgotten WHERE batch = ?", (number,))
    return len(numbers) == BATCHES_AT_ONCE


def shrink(db: Db) -> bool:
    """Give some free pages back to the file system. Returns whether there may be more."""
    (before,) = db.execute("PRAGMA freelist_count").fetchone()
    # Python steps a statement with no result columns once, and each step frees one page.
    for _ in range(min(before, PAGES_AT_ONCE)):
        db.execute("PRAGMA incremental_vacuum(1)").fetchall()
    return bool(0 < db.execute("PRAGMA freelist_count").fetchone()[0] < before)
