"""The record as the admin API shows it."""

import json
import sqlite3
from collections.abc import Iterable
from typing import Any, Literal, NotRequired, TypedDict, cast

from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.ids import Target
from moorage.model.jobs import FINAL_STATES, Final, job_id

PAGE_ROWS = 2000
PAGE_BYTES = 4 << 20
TITLE_CHARACTERS = 1000

_WORST_FIRST: tuple[Final, ...] = ("failed", "lost", "cancelled")

State = Literal["waiting", "queued", "running", "succeeded", "failed", "cancelled", "lost"]


class Summary(TypedDict):
    id: str
    state: State
    command: str
    seat: str
    """As --env gives it."""
    user: str
    submitted: float
    finished: float | None
    total: int
    queued: int
    running: int
    succeeded: int
    failed: int
    cancelled: int
    lost: int
    left_out: dict[str, str]
    """Nodes that turned out unfit for it, with the reason."""


class StoredLog(TypedDict, total=False):
    size: int
    data: str
    """Base64, if it is short; else `digest` names its blob."""
    digest: str


class Ending(TypedDict):
    reason: str | None
    exit_code: int | None
    detail: str
    wall_seconds: float
    cpu_seconds: float
    peak_memory_bytes: int | None
    refusals: list[str]
    stdout: NotRequired[StoredLog]
    stderr: NotRequired[StoredLog]
    files: NotRequired[list[tuple[str, str, str, int, int]]]
    tree: NotRequired[str]
    began: NotRequired[bool]


class JobRow(Ending):
    id: str
    batch: str
    index: int
    item: Any
    state: State
    node: str | None
    seat: str
    attempt: str | None
    attempts: int
    started: float | None
    ended: float | None
    seq: int | None
    given: NotRequired[dict[str, Any]]
    """Its own words, outputs and inputs."""


class Earlier(Ending):
    seq: int
    attempt: str | None


class Results(TypedDict):
    batch: Summary
    results: list[JobRow]
    more: bool
    done: bool


class Latest(TypedDict):
    job: JobRow
    earlier: Earlier | None
    left_out: dict[str, str]


class Counts(TypedDict):
    batches: int
    unfinished_batches: int
    queued: int
    running: int
    succeeded: int
    failed: int
    cancelled: int
    lost: int


_NO_OUTCOME: dict[str, Any] = {
    "reason": None,
    "exit_code": None,
    "detail": "",
    "wall_seconds": 0.0,
    "cpu_seconds": 0.0,
    "peak_memory_bytes": None,
    "refusals": [],
}
JOBS = """SELECT jobs.position, item, body, state, attempts, seq, ended, outcome, started,
        coalesce(results.node, leases.node) AS node, coalesce(results.attempt, leases.attempt) AS attempt
    FROM jobs LEFT JOIN results ON seq = result
    LEFT JOIN leases ON leases.batch = jobs.batch AND leases.position = jobs.position"""


def left_out(db: Db, number: int) -> dict[str, str]:
    return dict(
        db.execute("SELECT node, reason FROM exclusions WHERE batch = ? LIMIT 20", (number,)).fetchall()
    )


def summary(db: Db, row: sqlite3.Row) -> Summary:
    query = "SELECT count(*) FROM leases INDEXED BY leases_running WHERE batch = ? AND started IS NOT NULL"
    running = 0 if row["state"] == "done" else db.execute(query, (row["number"],)).fetchone()[0]
    ended = sum(row[final] for final in FINAL_STATES)
    state: State
    if row["state"] == "done":
        state = next((final for final in _WORST_FIRST if row[final]), "succeeded")
    else:
        state = "waiting" if row["state"] == "waiting" else "running" if running or ended else "queued"
    return {
        "id": row["id"],
        "state": state,
        "command": title(row["origin"]),
        "seat": row["seat"],
        "user": row["user"],
        "submitted": row["submitted"],
        "finished": row["finished"],
        "total": row["total"],
        "queued": row["total"] - ended - running,
        "running": running,
        "succeeded": row["succeeded"],
        "failed": row["failed"],
        "cancelled": row["cancelled"],
        "lost": row["lost"],
        "left_out": left_out(db, row["number"]),
    }


def title(origin: str) -> str:
    return str(json.loads(origin).get("title", ""))[:TITLE_CHARACTERS]


def ending(outcome: str | None) -> Ending:
    return cast(Ending, _NO_OUTCOME | json.loads(outcome or "{}"))


def job(target: Target, row: sqlite3.Row) -> JobRow:
    batch_id = target.batch["id"]
    unfinished: State = (
        "waiting" if target.batch["state"] == "waiting" else "running" if row["started"] else "queued"
    )
    return {
        "id": job_id(batch_id, row["position"]),
        "batch": batch_id,
        "index": row["position"],
        "item": json.loads(row["item"]),
        "state": row["state"] or unfinished,
        "node": row["node"],
        "seat": target.batch["seat"],
        "attempt": row["attempt"],
        "attempts": row["attempts"] + (row["started"] is not None),
        "started": row["started"],
        "ended": row["ended"],
        "seq": row["seq"],
        **ending(row["outcome"]),  # type: ignore[typeddict-item]  # Only some callers add `given`.
    }


def page(rows: Iterable[sqlite3.Row]) -> list[sqlite3.Row]:
    taken, size = [], 0
    for row in rows:
        taken.append(row)
        size += len(row["item"]) + len(row["body"]) + len(row["outcome"] or "")
        if size > PAGE_BYTES:
            break
    return taken


def results(db: Db, target: Target, after: int) -> Results:
    """Finished jobs in the order that they finished. `more` says that others are in already, and `done`
    that none will follow."""
    more = False
    if target.position:
        query = f"{JOBS} WHERE jobs.batch = ? AND jobs.position = ?"
        row = db.execute(query, target.span[:2]).fetchone()
        rows, done = [row] if (row["seq"] or 0) > after else [], row["state"] is not None
    else:
        query = """SELECT jobs.position, item, '' AS body, state, attempts, seq, ended, outcome,
                node, attempt, NULL AS started
            FROM results INDEXED BY results_in_order CROSS JOIN jobs USING (batch, position)
            WHERE batch = ? AND seq > ? AND result = seq ORDER BY seq LIMIT ?"""
        number = target.batch["number"]
        rows = page(db.execute(query, (number, after, PAGE_ROWS)))
        more = bool(rows and db.execute(query, (number, rows[-1]["seq"], 1)).fetchone())
        done = target.batch["state"] == "done" and not more
    found = [job(target, row) for row in rows]
    return {"batch": summary(db, target.batch), "results": found, "more": more, "done": done}


def latest(db: Db, target: Target, after: int) -> Latest:
    """One job now, and the first attempt of it to end after `after`, unless that is the job's result."""
    row = db.execute(f"{JOBS} WHERE jobs.batch = ? AND jobs.position = ?", target.span[:2]).fetchone()
    query = """SELECT seq, attempt, outcome FROM results INDEXED BY results_by_job
        WHERE batch = ? AND position = ? AND seq > ? ORDER BY seq LIMIT 1"""
    ended = db.execute(query, (*target.span[:2], after)).fetchone()
    earlier: Earlier | None = None
    if ended is not None and ended["seq"] != row["seq"]:
        earlier = {"seq": ended["seq"], "attempt": ended["attempt"], **ending(ended["outcome"])}
    return {"job": job(target, row), "earlier": earlier, "left_out": left_out(db, target.batch["number"])}


def counts(db: Db) -> Counts:
    query = """SELECT batches, unfinished AS unfinished_batches, running, succeeded, failed, cancelled, lost,
            jobs - succeeded - failed - cancelled - lost - running AS queued
        FROM totals, (SELECT count(*) AS running FROM leases INDEXED BY leases_running
            WHERE started IS NOT NULL)"""
    return cast(Counts, dict(db.execute(query).fetchone()))


def ever_ended(db: Db) -> dict[str, int]:
    """How often a job has come to each final state. Neither a retry nor retention lowers it."""
    row = db.execute("SELECT * FROM totals").fetchone()
    return {final: row[f"ever_{final}"] for final in FINAL_STATES}
