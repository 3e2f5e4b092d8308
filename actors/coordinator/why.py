"""`moorage why`: a waiting job is explained by the scheduler's own rules, a failed one by its result."""

from typing import Any

from moorage.actors.coordinator.desk import Desk
from moorage.actors.coordinator.record import dependencies, views
from moorage.actors.coordinator.record.ids import Target, resolve
from moorage.actors.coordinator.record.schema import Db
from moorage.model.diagnosis import cause, guess
from moorage.model.jobs import Log, Outcome, Spec, job_id
from moorage.model.placement import hindrance
from moorage.runtime import codec
from moorage.runtime.blobs import BlobStore

TAIL_BYTES = 4096
FAILURES = 1000
"""How many of a batch's unsuccessful jobs are looked at."""
NODES = 50


def waiting(text: str, desk: Desk[Any]) -> dict[str, Any]:
    """Where the target's unfinished jobs stand."""
    target = resolve(desk.db, text)
    spec = codec.loads(target.batch["spec"], Spec)
    batch = desk.fleet.batches.get(target.batch["number"])
    query = "SELECT DISTINCT node FROM leases WHERE batch = ? AND position BETWEEN ? AND ?"
    holders = [desk.fleet.nodes[row[0]] for row in desk.db.execute(query, target.span)]
    if target.position:
        query = "SELECT state IS NULL FROM jobs WHERE batch = ? AND position = ?"
        queued = not holders and desk.db.execute(query, target.span[:2]).fetchone()[0]
    else:
        queued = batch is not None and batch.queued > 0
    nodes = [node for node in desk.fleet.nodes.values() if not node.revoked][:NODES] if queued else []
    return {
        "id": target.id,
        "after": dependencies.unmet(desk.db, spec) if target.batch["state"] == "waiting" else [],
        "running_on": [node.name for node in holders if node.online],
        "frozen": [
            {"name": n.name, "reason": n.closed} for n in holders if "freeze" in (n.order, n.stance.mode)
        ],
        "out_of_touch": [node.name for node in holders if not node.online],
        "left_out": views.left_out(desk.db, target.batch["number"]),
        "queued": bool(queued and batch),
        "nodes": [{"name": node.name, "reason": hindrance(batch, node)} for node in nodes if batch],
    }


def failures(blobs: BlobStore, text: str, db: Db) -> list[dict[str, Any]]:
    """The target's unsuccessful jobs, grouped by cause."""
    target: Target = resolve(db, text)
    spec = codec.loads(target.batch["spec"], Spec)
    query = """SELECT jobs.position, state, outcome FROM jobs JOIN results ON seq = result
        WHERE jobs.batch = ? AND jobs.position BETWEEN ? AND ? AND state != 'succeeded' LIMIT ?"""
    groups: dict[tuple[object, ...], dict[str, Any]] = {}
    for position, state, stored in db.execute(query, (*target.span, FAILURES)):
        outcome = codec.loads(stored, Outcome)
        (what, remedy), tail = cause(spec, outcome), _tail(blobs, outcome.stderr)
        guessed = guess(tail) if outcome.reason in ("exit", "signal") and not outcome.refusals else ""
        last_line = tail.strip().rpartition("\n")[2][-300:]
        group: dict[str, Any] = {
            "state": state,
            "reason": outcome.reason,
            "cause": what,
            "remedy": remedy,
            "guess": guessed,
        }
        group |= {"refusals": outcome.refusals, "last_line": last_line, "jobs": []}
        group = groups.setdefault((what, guessed, outcome.refusals), group)
        group["jobs"].append(job_id(target.batch["id"], position))
    return sorted(groups.values(), key=lambda group: -len(group["jobs"]))


def _tail(blobs: BlobStore, log: Log) -> str:
    data = blobs.tail(log.digest, TAIL_BYTES) if log.digest else log.data[-TAIL_BYTES:]
    return data.decode(errors="replace")
