"""How many of a batch's jobs stand unsuccessful for each cause, kept so that nobody need count them."""

from collections import defaultdict
from collections.abc import Sequence

from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.ids import Target
from moorage.model.jobs import Outcome
from moorage.runtime import codec

Cause = tuple[int, str, str, int]
"""The batch's number, the final state, the reason and the exit code."""


def cause_of(batch: int, state: str, outcome: Outcome) -> Cause:
    return batch, state, outcome.reason, -1 if outcome.exit_code is None else outcome.exit_code


def count(db: Db, cause: Cause, jobs: int, first_result: int) -> None:
    db.execute(
        """INSERT INTO causes SELECT ?, ?, ?, ?, ?, seq, position FROM results WHERE seq = ?
        ON CONFLICT DO UPDATE SET jobs = jobs + excluded.jobs, lowest = min(lowest, excluded.lowest)""",
        (*cause, jobs, first_result),
    )


def count_each(db: Db, ended: Sequence[tuple[Cause, int, int]]) -> None:
    """Each comes with its job's index and its result's number."""
    alike: defaultdict[Cause, list[tuple[int, int]]] = defaultdict(list)
    for cause, position, seq in ended:
        alike[cause].append((position, seq))
    for cause, jobs in alike.items():
        count(db, cause, len(jobs), min(jobs)[1])


def withdraw(db: Db, target: Target) -> None:
    """Before the target's unsuccessful jobs go back in the queue."""
    number = target.batch["number"]
    if not target.position:
        db.execute("DELETE FROM causes WHERE batch = ?", (number,))
        return
    query = """SELECT state, outcome FROM jobs JOIN results ON seq = result
        WHERE jobs.batch = ? AND jobs.position = ?"""
    state, outcome = db.execute(query, (number, target.position)).fetchone()
    db.execute(
        "UPDATE causes SET jobs = jobs - 1 WHERE (batch, state, reason, exit_code) = (?, ?, ?, ?)",
        cause_of(number, state, codec.loads(outcome, Outcome)),
    )
