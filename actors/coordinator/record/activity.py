"""What nodes are doing and have lately done, and what became of each attempt of a job."""

import json
from typing import Any, TypedDict

from moorage.actors.coordinator.record import views
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.ids import Target
from moorage.model.jobs import job_id

RESULT_STRETCH = 4000
"""How many of the fleet's latest results are searched for a node's. An index would cost every job."""
ATTEMPTS = 200


class Work(TypedDict):
    batch: str
    running: int


class NodeJob(TypedDict):
    id: str
    batch: str
    index: int
    item: Any
    command: str
    started: float


class NodeResult(NodeJob):
    ended: float
    reason: str
    exit_code: int | None


class Attempt(TypedDict):
    seq: int | None
    """None while it runs."""
    attempt: str | None
    node: str | None
    started: float | None
    ended: float | None
    reason: str | None
    exit_code: int | None
    detail: str
    wall_seconds: float
    cpu_seconds: float
    peak_memory_bytes: int | None
    refusals: list[str]
    stdout_size: int
    stderr_size: int


def work(db: Db, nodes: list[str]) -> dict[str, list[Work]]:
    query = """SELECT json_group_array(json_array(node, id, running)) FROM (
            SELECT node, batch, count(*) AS running FROM leases INDEXED BY leases_by_node
            WHERE node IN (SELECT value FROM json_each(?)) AND started IS NOT NULL GROUP BY node, batch
        ) CROSS JOIN batches ON number = batch"""
    found: dict[str, list[Work]] = {name: [] for name in nodes}
    for node, batch, running in json.loads(db.execute(query, (json.dumps(nodes),)).fetchone()[0]):
        found[node].append({"batch": batch, "running": running})
    return found


def _node_job(row: Any, started: float) -> NodeJob:
    return {
        "id": job_id(row["id"], row["position"]),
        "batch": row["id"],
        "index": row["position"],
        "item": json.loads(row["item"]),
        "command": views.title(row["origin"]),
        "started": started,
    }


def running_on(db: Db, node: str, limit: int) -> list[NodeJob]:
    query = """SELECT id, origin, position, item, started FROM leases INDEXED BY leases_by_node
        CROSS JOIN jobs USING (batch, position) CROSS JOIN batches ON number = batch
        WHERE node = ? AND started IS NOT NULL ORDER BY started LIMIT ?"""
    return [_node_job(row, row["started"]) for row in db.execute(query, (node, limit))]


def lately_on(db: Db, node: str, limit: int) -> list[NodeResult]:
    query = """SELECT id, origin, position, item, ended, outcome FROM results NOT INDEXED
        CROSS JOIN jobs USING (batch, position) CROSS JOIN batches ON number = batch
        WHERE seq > (SELECT max(seq) FROM results) - ? AND node = ? ORDER BY seq DESC LIMIT ?"""
    found: list[NodeResult] = []
    for row in db.execute(query, (RESULT_STRETCH, node, limit)):
        ending = views.ending(row["outcome"])
        job = _node_job(row, row["ended"] - ending["wall_seconds"])
        reason, code = ending["reason"] or "", ending["exit_code"]
        found.append({**job, "ended": row["ended"], "reason": reason, "exit_code": code})
    return found


def attempts(db: Db, target: Target) -> list[Attempt]:
    """The latest ones, oldest first."""
    query = """SELECT seq, attempt, node, NULL AS started, ended, outcome FROM results
        INDEXED BY results_by_job WHERE batch = ? AND position = ? ORDER BY seq DESC LIMIT ?"""
    rows = db.execute(query, (*target.span[:2], ATTEMPTS)).fetchall()[::-1]
    query = """SELECT NULL AS seq, attempt, node, started, NULL AS ended, NULL AS outcome FROM leases
        WHERE batch = ? AND position = ? AND started IS NOT NULL"""
    return [_attempt(row) for row in rows + db.execute(query, target.span[:2]).fetchall()]


def _attempt(row: Any) -> Attempt:
    ending = views.ending(row["outcome"])
    return {
        "seq": row["seq"],
        "attempt": row["attempt"],
        "node": row["node"],
        "started": row["started"] or (row["ended"] - ending["wall_seconds"] if row["node"] else None),
        "ended": row["ended"],
        "reason": ending["reason"],
        "exit_code": ending["exit_code"],
        "detail": ending["detail"],
        "wall_seconds": ending["wall_seconds"],
        "cpu_seconds": ending["cpu_seconds"],
        "peak_memory_bytes": ending["peak_memory_bytes"],
        "refusals": ending["refusals"],
        "stdout_size": ending.get("stdout", {}).get("size", 0),
        "stderr_size": ending.get("stderr", {}).get("size", 0),
    }
