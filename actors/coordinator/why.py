"""`moorage why`: a waiting job is explained by the scheduler's own rules, a failed one by its result."""

import time
from collections import defaultdict
from contextlib import suppress
from itertools import chain, islice
from typing import TypedDict

from moorage.actors.coordinator.record import dependencies, listings, views
from moorage.actors.coordinator.record.causes import Cause, cause_of
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.ids import Target, resolve
from moorage.model.diagnosis import cause, guess
from moorage.model.fleet import Fleet
from moorage.model.jobs import Final, Log, Outcome, Spec, job_id
from moorage.model.placement import Batch, hindrance
from moorage.runtime import codec
from moorage.runtime.blobs import BlobStore

TAIL_BYTES = 4096
FAILURES = 300
"""How many of a batch's jobs in each unsuccessful state are read. All are counted."""
CAUSES = 50
CLUES = 3
"""Past so many different clues to one guess, they are taken to differ only by the item."""
LEASES = 500
NODES = 50


class Hindrance(TypedDict):
    name: str
    reason: str


class Waiting(TypedDict):
    id: str
    after: list[str]
    running_on: list[str]
    frozen: list[Hindrance]
    out_of_touch: list[str]
    left_out: dict[str, str]
    queued: bool
    nodes: list[Hindrance]
    pools: list[Hindrance]
    """What each pool does about it, or why nothing."""


class Failure(TypedDict):
    state: Final
    reason: str
    cause: str
    remedy: str
    guess: str
    clue: str
    """The line of stderr that the guess rests on."""
    refusals: list[str]
    last_line: str
    count: int
    jobs: list[str]
    """Some of them, if they are many. All the words are then from one of those."""


def waiting(db: Db, fleet: Fleet | None, target: Target) -> Waiting:
    """Where the target's unfinished jobs stand. For a module's request, those of the step that it is at."""
    if target.batch["state"] == "waiting" and target.batch["module"] is not None:
        spec = codec.loads(target.batch["spec"], Spec)
        if spec.module and spec.module.part == "merge":
            step = waiting(db, fleet, resolve(db, spec.after[-1]))
            return {**step, "id": target.id}
    known = dict(fleet.nodes) if fleet and target.batch["state"] == "active" else {}
    batch = fleet.batches.get(target.batch["number"]) if fleet else None
    query = """SELECT DISTINCT node FROM (
        SELECT node FROM leases WHERE batch = ? AND position BETWEEN ? AND ? LIMIT ?) LIMIT ?"""
    holders = [known[row[0]] for row in db.execute(query, (*target.span, LEASES, NODES)) if row[0] in known]
    if target.position:
        query = "SELECT state IS NULL FROM jobs WHERE batch = ? AND position = ?"
        queued = not holders and db.execute(query, target.span[:2]).fetchone()[0]
    else:
        queued = batch is not None and batch.queued > 0
    nodes = islice((node for node in known.values() if not node.revoked), NODES if queued else 0)
    awaits = target.batch["state"] == "waiting"
    return {
        "id": target.id,
        "after": dependencies.unmet(db, codec.loads(target.batch["spec"], Spec)) if awaits else [],
        "running_on": [node.name for node in holders if node.online],
        "frozen": [
            {"name": n.name, "reason": n.closed} for n in holders if "freeze" in (n.order, n.stance.mode)
        ],
        "out_of_touch": [node.name for node in holders if not node.online],
        "left_out": views.left_out(db, target.batch["number"]),
        "queued": bool(queued and batch),
        "nodes": [{"name": node.name, "reason": hindrance(batch, node)} for node in nodes if batch],
        "pools": _pools(db, batch) if queued and batch and fleet and not fleet.closed else [],
    }


def _pools(db: Db, batch: Batch) -> list[Hindrance]:
    if not db.execute("SELECT 1 FROM pools").fetchone():
        return []
    from moorage.actors.coordinator.pools.views import outlooks

    return [{"name": name, "reason": reason} for name, reason in outlooks(db, batch, time.time()).items()]


Examples = dict[Cause, list[Failure]]


def examples_key(target: Target) -> tuple[object, ...]:
    """While this is the same, so are the examples: within a round, a job that has failed stays so."""
    batch = target.batch
    most = 1 << 62 if target.position else FAILURES
    return target.id, batch["round"], *(min(batch[state], most) for state in ("failed", "lost", "cancelled"))


def examples(db: Db, blobs: BlobStore, target: Target) -> Examples:
    """The first unsuccessful jobs, grouped by all that tells them apart."""
    spec = codec.loads(target.batch["spec"], Spec)
    found: defaultdict[Cause, dict[object, list[Failure]]] = defaultdict(dict)
    state: Final
    for state in ("failed", "lost", "cancelled"):
        for job in listings.jobs(db, target, 0, FAILURES, state)["jobs"] if target.batch[state] else ():
            failure = _describe(blobs, spec, state, outcome := codec.structure(job, Outcome))
            alike = found[cause_of(target.batch["number"], state, outcome)]
            kind = failure["cause"], failure["guess"], outcome.refusals
            alike.setdefault(kind, []).append({**failure, "jobs": [job["id"]]})
    return {
        key: sorted(chain(*map(_by_clue, alike.values())), key=lambda each: -each["count"])
        for key, alike in found.items()
    }


def _by_clue(singles: list[Failure]) -> list[Failure]:
    split: defaultdict[str, list[Failure]] = defaultdict(list)
    for each in singles:
        split[each["clue"]].append(each)
    return [
        {**group[0], "count": len(group), "jobs": [each["jobs"][0] for each in group]}
        for group in (split.values() if len(split) <= CLUES else [singles])
    ]


def failures(db: Db, blobs: BlobStore, target: Target, read: Examples) -> list[Failure]:
    """A cause is split by what its jobs last said only if all of them were read, so every count is true."""
    if target.position:
        return [failure for alike in read.values() for failure in alike]
    groups: list[Failure] = []
    query = "SELECT * FROM causes WHERE batch = ? AND jobs > 0 ORDER BY jobs DESC LIMIT ?"
    for row in db.execute(query, (target.batch["number"], CAUSES)).fetchall():
        alike = read.get(tuple(row)[:4]) or [_example(db, blobs, target, row["state"], row["example"])]
        if sum(failure["count"] for failure in alike) == row["jobs"]:
            groups += alike
        else:
            groups.append({**alike[0], "count": row["jobs"]})
    return sorted(groups, key=lambda group: -group["count"])


def _example(db: Db, blobs: BlobStore, target: Target, state: Final, seq: int) -> Failure:
    query = """SELECT position, outcome, result FROM results CROSS JOIN jobs USING (batch, position)
        WHERE seq = ?"""
    position, outcome, result = db.execute(query, (seq,)).fetchone()
    failure = _describe(blobs, codec.loads(target.batch["spec"], Spec), state, codec.loads(outcome, Outcome))
    return {**failure, "jobs": [job_id(target.batch["id"], position)] if result == seq else []}


def _describe(blobs: BlobStore, spec: Spec, state: Final, outcome: Outcome) -> Failure:
    (what, remedy), tail = cause(spec, outcome), tail_of(blobs, outcome.stderr)
    guessed, clue = guess(tail if outcome.reason in ("exit", "signal") and not outcome.refusals else "")
    if spec.module and ("--allow-" in guessed or "--setup" in guessed):
        guessed += "; a module has its grants and its setup from its module.toml, and not from flags"
    return {
        "state": state,
        "reason": outcome.reason,
        "cause": what,
        "remedy": remedy,
        "guess": guessed,
        "clue": clue,
        "refusals": list(outcome.refusals),
        "last_line": tail.strip().rpartition("\n")[2][-300:],
        "count": 0,
        "jobs": [],
    }


def tail_of(blobs: BlobStore, log: Log) -> str:
    data = log.data[-TAIL_BYTES:]
    if log.digest:
        with suppress(FileNotFoundError):
            data = blobs.tail(log.digest, TAIL_BYTES)
    return data.decode(errors="replace")
