"""Storing what the scheduler decided: leases, results, and the jobs that they end."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from attrs import evolve

from moorage.actors.coordinator.record import causes, ledger, refs
from moorage.actors.coordinator.record.database import Db, execute_rows
from moorage.actors.coordinator.record.ids import Target
from moorage.model.fleet import Began, Change, Ended, Leased, LeftOut, Released
from moorage.model.jobs import Final, Job, Outcome, job_id
from moorage.model.lifecycle import Tally
from moorage.model.placement import Batch, Lease, Queued
from moorage.runtime import codec

WINDOW = 256


_FRESH = Tally()


def queued_of(row: Any) -> Queued:
    return Queued(row["position"], codec.loads(row["body"], Job), Tally(row["failures"], row["losses"]))


def read_queue(db: Db, batch: Batch) -> list[Queued]:
    query = """SELECT position, body, failures, losses FROM jobs
        WHERE batch = ? AND position > ? AND state IS NULL ORDER BY position LIMIT ?"""
    rows = db.execute(query, (batch.number, batch.cursor, WINDOW)).fetchall()
    jobs = codec.loads(f"[{','.join([row[1] for row in rows])}]", list[Job])
    return [
        Queued(row[0], job, Tally(row[2], row[3]) if row[2] or row[3] else _FRESH)
        for row, job in zip(rows, jobs, strict=True)
    ]


def store(db: Db, time: float, changes: Sequence[Change]) -> None:
    """A job is leased only after the end of its last lease was stored, so the kinds can go in any order."""
    leased: list[tuple[object, ...]] = []
    began: defaultdict[int, list[int]] = defaultdict(list)
    freed: defaultdict[int, list[int]] = defaultdict(list)
    ended = []
    for change in changes:
        lease = change.lease
        number = lease.batch.number
        if isinstance(change, Ended):
            ended.append(change)
            freed[number].append(lease.queued.position)
        elif isinstance(change, Leased):
            leased += [
                (number, each.queued.position, each.attempt, lease.node.name) for each in change.leases
            ]
        elif isinstance(change, Began):
            began[number].append(lease.queued.position)
        elif isinstance(change, Released):
            freed[number].append(lease.queued.position)
        elif isinstance(change, LeftOut):
            row = number, lease.node.name, change.reason
            if db.execute("INSERT OR IGNORE INTO exclusions VALUES (?, ?, ?)", row).rowcount:
                _note(db, time, "node.left_out", lease, batch=lease.batch.id, reason=change.reason[:300])
        else:
            _note(db, time, "node.benched", lease, reason=lease.node.benched)
    execute_rows(db, "INSERT OR FAIL INTO leases (batch, position, attempt, node) VALUES {}", leased)
    those = "batch = ? AND position IN (SELECT value FROM json_each(?))"
    for number, positions in began.items():
        statement = f"UPDATE OR FAIL leases SET started = ? WHERE started IS NULL AND {those}"
        db.execute(statement, (time, number, str(positions)))
    for number, positions in freed.items():
        db.execute(f"DELETE FROM leases WHERE {those}", (number, str(positions)))
    if ended:
        _store_results(db, time, ended)


def _note(db: Db, time: float, kind: str, lease: Lease, **particulars: str) -> None:
    ledger.note(db, time, kind, ledger.COORDINATOR, node=lease.node.name, **particulars)


def last_result(db: Db) -> int:
    row = db.execute("SELECT seq FROM sqlite_sequence WHERE name = 'results'").fetchone()
    return int(row[0]) if row else 0


def _store_results(db: Db, time: float, ended: Sequence[Ended]) -> None:
    results, jobs, unsuccessful = [], [], []
    events: list[ledger.Event] = []
    counts: Counter[tuple[int, str]] = Counter()
    for seq, (lease, outcome, state, tally) in enumerate(ended, last_result(db) + 1):
        batch, position, node, text = lease.batch, lease.queued.position, lease.node, codec.dumps(outcome)
        results.append((seq, batch.number, position, lease.attempt, node.name, time, text))
        jobs.append((state, state and seq, *tally, batch.number, position))
        if blobs := outcome.blobs:
            refs.hold(db, batch.number, blobs, [outcome.tree])
        if state:
            counts[batch.number, state] += 1
            if state != "succeeded":
                unsuccessful.append((causes.cause_of(batch.number, state, outcome), position, seq))
        particulars: dict[str, Any] = {
            "job": job_id(batch.id, position),
            "attempt": lease.attempt,
            "node": node.name,
            "confinement": node.offer.measurement.tier,
            "reason": outcome.reason,
            "exit_code": outcome.exit_code,
            "result": sha256(text.encode()).hexdigest(),
        }
        if guest := batch.spec.needs.guest:
            hosting = node.offer.guests.get(guest.kind)
            measured = hosting.measurement if hosting else None
            particulars |= {
                "seat": batch.spec.seat,
                "confinement": measured.tier if measured else "unmeasured",
            }
        if outcome.refusals:
            particulars["refusals"] = outcome.refusals
        events.append((f"job.{state or 'requeued'}", batch.user, particulars))
    execute_rows(db, "INSERT OR FAIL INTO results VALUES {}", results)
    execute_rows(
        db,
        """UPDATE OR FAIL jobs
        SET state = column1, result = column2, failures = column3, losses = column4, attempts = attempts + 1
        FROM (VALUES {}) WHERE batch = column5 AND position = column6""",
        jobs,
    )
    for (number, column), count in counts.items():
        _count(db, time, number, column, count)
    ledger.append(db, time, events)
    if unsuccessful:
        causes.count_each(db, unsuccessful)


def _count(db: Db, time: float, number: int, state: str, count: int) -> None:
    db.execute(f"UPDATE batches SET {state} = {state} + ? WHERE number = ?", (count, number))
    db.execute(
        """UPDATE batches SET state = 'done', finished = ?
        WHERE number = ? AND succeeded + failed + cancelled + lost = total""",
        (time, number),
    )


def stop(db: Db, time: float, user: str, target: Target, why: Outcome, state: Final = "cancelled") -> int:
    """End the target's unfinished jobs, and return how many there were."""
    number, span, before = target.batch["number"], target.span, last_result(db)
    count = db.execute(
        """INSERT INTO results (batch, position, attempt, node, ended, outcome)
        SELECT batch, position, attempt, node, ?, ? FROM jobs LEFT JOIN leases USING (batch, position)
        WHERE batch = ? AND position BETWEEN ? AND ? AND state IS NULL ORDER BY position""",
        (time, codec.dumps(why), *span),
    ).rowcount
    if count:
        db.execute(
            """UPDATE jobs SET state = ?, result = results.seq,
                attempts = attempts + (leases.started IS NOT NULL)
            FROM results LEFT JOIN leases USING (batch, position)
            WHERE results.seq > ? AND jobs.batch = results.batch AND jobs.position = results.position""",
            (state, before),
        )
        db.execute("DELETE FROM leases WHERE batch = ? AND position BETWEEN ? AND ?", span)
        _count(db, time, number, state, count)
        causes.count(db, causes.cause_of(number, state, why), count, before + 1)
        ledger.note(db, time, f"batch.{state}", user, batch=target.id, jobs=count, reason=why.reason)
    return count


def keep_last_words(db: Db, seq: int, late: Outcome) -> None:
    """Give a cancelled attempt's result the logs that it left. Nothing else of a fenced attempt counts."""
    if (row := db.execute("SELECT batch, outcome FROM results WHERE seq = ?", (seq,)).fetchone()) is None:
        return
    outcome = evolve(codec.loads(row["outcome"], Outcome), stdout=late.stdout, stderr=late.stderr)
    outcome = evolve(
        outcome, wall_seconds=late.wall_seconds, cpu_seconds=late.cpu_seconds, refusals=late.refusals
    )
    db.execute("UPDATE results SET outcome = ? WHERE seq = ?", (codec.dumps(outcome), seq))
    refs.hold(db, row["batch"], outcome.blobs, [])
