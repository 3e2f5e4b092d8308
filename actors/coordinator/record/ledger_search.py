"""Searching the ledger backwards, a bounded stretch at a time."""

import json
from bisect import bisect_right
from typing import Any, NamedTuple, TypedDict

from moorage.actors.coordinator.record import ledger
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.ids import Target, resolve
from moorage.actors.coordinator.record.listings import containing
from moorage.model.errors import NotFoundError

STRETCH = 3000
_ROUNDING_SECONDS = 0.001


class Search(NamedTuple):
    text: str = ""
    kind: str = ""
    """A kind, or the start of one, such as `node.`."""
    by: str = ""
    target: str = ""
    """A batch's id, which finds its jobs' entries too, or a job's."""
    node: str = ""
    jobs: bool = True
    """Whether to include the entries of single attempts, which are nearly all."""


class Found(TypedDict):
    entries: list[dict[str, Any]]
    next: int | None
    """The `before` with which to go on, even if nothing was found yet."""


def _spelt(text: str) -> str:
    return json.dumps(text)[1:-1]


def _last_about(db: Db, target: Target, head: int) -> int:
    """Where a search for finished work can start, as entries are in order of time."""
    ended = target.batch["finished"]
    if target.position:
        query = """SELECT ended FROM jobs LEFT JOIN results ON seq = result
            WHERE jobs.batch = ? AND jobs.position = ?"""
        (ended,) = db.execute(query, target.span[:2]).fetchone()
    if ended is None:
        return head

    def time_of(seq: int) -> float:
        time = next((entry.get("time") for entry in ledger.these(db, [seq])), 0)
        return time if isinstance(time, int | float) else 0

    return bisect_right(range(1, head + 1), ended + _ROUNDING_SECONDS, key=time_of)


def search(db: Db, wanted: Search, before: int, limit: int, stretch: int = STRETCH) -> Found:
    """Quotes within an entry's values are escaped, so a value cannot pass for a field."""
    tests, values = ["1"], list[object]()
    last = before - 1 if before else ledger.head(db)[0]
    submitted = None

    def one_of(*fragments: str) -> None:
        tests.append(f"({' OR '.join(['instr(entry, ?)'] * len(fragments))})")
        values.extend(fragments)

    if wanted.kind:
        one_of(f'"kind":"{_spelt(wanted.kind)}')
    for name, value in ("by", wanted.by), ("node", wanted.node):
        if value:
            one_of(f'"{name}":"{_spelt(value)}"')
    if wanted.target:
        try:
            target = resolve(db, wanted.target)
            whole, submitted = target.id, target.batch["submitted"]
            last = last if before else _last_about(db, target, last)
        except NotFoundError:  # The ledger may outlast the batch.
            whole = _spelt(wanted.target.strip().lower())
        batch, one_job, _ = whole.partition(".")
        one_of(*((f'"{whole}"', f'"batch":"{batch}"') if one_job else (f'"{whole}',)))
    if wanted.text:
        tests.append("entry LIKE ? ESCAPE '!'")
        values.append(containing(_spelt(wanted.text)))
    source = "ledger WHERE"
    if not (wanted.jobs and "job.".startswith(wanted.kind[:4])):
        source = """ledger INDEXED BY ledger_acts WHERE instr(entry, '"kind":"job.') = 0 AND"""
    query = f"""SELECT seq FROM (SELECT seq, entry FROM {source} seq <= ? ORDER BY seq DESC LIMIT ?)
        WHERE {" AND ".join(tests)} LIMIT ?"""
    found = [row[0] for row in db.execute(query, (last, stretch, *values, limit + 1))]
    if len(found) > limit:
        return {"entries": ledger.these(db, found[:limit]), "next": found[limit - 1]}
    query = f"SELECT seq FROM {source} seq <= ? ORDER BY seq DESC LIMIT 2 OFFSET ?"
    edge = [row[0] for row in db.execute(query, (last, stretch - 1))]
    following = edge[0] if len(edge) == 2 else None
    if following and submitted:
        time = ledger.these(db, [following])[0].get("time")
        following = None if isinstance(time, float) and time < submitted - _ROUNDING_SECONDS else following
    return {"entries": ledger.these(db, found), "next": following}
