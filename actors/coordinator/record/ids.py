"""Ids. A batch's is 12 hex digits, or any unique start of them; a job's adds a dot and its index."""

import re
import sqlite3
from typing import NamedTuple

from moorage.actors.coordinator.record.database import Db
from moorage.model.errors import NotFoundError

ID_DIGITS = 12

_ID = re.compile(r"([0-9a-f]{1,12})(?:\.([0-9]{0,9}))?")


class Target(NamedTuple):
    batch: sqlite3.Row
    position: int
    """0 for the whole batch."""

    @property
    def id(self) -> str:
        return f"{self.batch['id']}.{self.position}" if self.position else str(self.batch["id"])

    @property
    def span(self) -> tuple[int, int, int]:
        """For `batch = ? AND position BETWEEN ? AND ?`."""
        return self.batch["number"], self.position or 1, self.position or self.batch["total"]


def batch_row(db: Db, number: int) -> sqlite3.Row:
    row: sqlite3.Row = db.execute("SELECT * FROM batches WHERE number = ?", (number,)).fetchone()
    return row


def resolve(db: Db, text: str) -> Target:
    if not (match := _ID.fullmatch(text.strip().lower())):
        raise NotFoundError(f"{text[:80]!r} is not an id; `moorage jobs` lists them")
    prefix, index = match.groups()
    query = "SELECT * FROM batches WHERE id >= ? AND id < ? AND state != 'open' LIMIT 4"
    rows = db.execute(query, (prefix, prefix + "g")).fetchall()
    if not rows:
        raise NotFoundError(f"no batch has an id that starts with {prefix}; `moorage jobs` lists them")
    if len(rows) > 1:
        raise NotFoundError(
            f"{prefix} could be {' or '.join(row['id'] for row in rows)}; give more of the id"
        )
    if index and not 1 <= int(index) <= rows[0]["total"]:
        raise NotFoundError(f"batch {rows[0]['id']} has jobs 1 to {rows[0]['total']}, and no job {index}")
    return Target(rows[0], int(index or 0))
