"""Taking a batch in, piece by piece, and putting its unsuccessful jobs back in the queue."""

import json
import re
from collections.abc import Sequence
from typing import Any

from attrs import evolve, field, frozen

from moorage.actors.coordinator.record import causes, ledger, refs
from moorage.actors.coordinator.record.database import Db, execute_rows
from moorage.actors.coordinator.record.ids import ID_DIGITS, Target, batch_row, resolve
from moorage.model import limits
from moorage.model.checks import check_job, check_spec
from moorage.model.errors import MoorageError, UsageError
from moorage.model.files import Entry, digests_of
from moorage.model.images import seat_of
from moorage.model.jobs import Job, Spec
from moorage.runtime import codec
from moorage.runtime.blobs import BlobStore


@frozen
class Submission:
    """One piece of a batch. The piece that completes it makes it run. Any piece may be sent again."""

    key: str
    """32 random hex digits. The batch's id is the start of them."""
    spec: Spec
    total: int
    first: int
    items: list[Any]
    jobs: list[Job]
    origin: dict[str, Any] = field(factory=dict)


@frozen
class Inputs:
    """A job's own inputs as they are now."""

    index: int
    files: tuple[Entry, ...] = ()
    trees: tuple[str, ...] = ()


def check(blobs: BlobStore, piece: Submission) -> None:
    """All that can be checked without the record, and so need not hold up its writer."""
    if not re.fullmatch(r"[0-9a-f]{32}", piece.key):
        raise UsageError("a submission's key must be 32 hex digits")
    if piece.spec.login:
        raise UsageError("a batch cannot use a git login; only `moorage session push` can")
    if piece.spec.session:
        raise UsageError("a batch cannot name a session; start one with `moorage session resume`")
    if not 1 <= piece.total <= limits.ITEMS:
        raise UsageError(f"a batch holds 1 to {limits.ITEMS:,} jobs, not {piece.total:,}; split the items")
    if len(piece.items) != len(piece.jobs) or not 1 <= piece.first <= piece.total + 1 - len(piece.jobs):
        raise UsageError("a submission's items and jobs do not add up to its total")
    room, words = check_spec(piece.spec), piece.spec.command.count(None)
    for index, job in enumerate(piece.jobs, piece.first):
        check_job(job, index, words, room)
    files, trees = _blobs_of(piece.jobs)
    refs.demand(blobs, files, [*trees, *piece.spec.trees])


def _blobs_of(jobs: Sequence[Job | Inputs]) -> tuple[set[str], set[str]]:
    files = {digest for job in jobs if job.files for digest in digests_of(job.files)}
    return files, {tree for job in jobs for tree in job.trees}


def take(db: Db, time: float, user: str, piece: Submission) -> int | None:
    """Returns the batch's number if this piece completed it."""
    batch_id = piece.key[:ID_DIGITS]
    if (row := db.execute("SELECT * FROM batches WHERE id = ?", (batch_id,)).fetchone()) is None:
        after = tuple(resolve(db, text).id for text in piece.spec.after)
        spec = codec.dumps(evolve(piece.spec, after=after, handed=""))
        (row,) = db.execute(
            """INSERT INTO batches (id, key, user, state, spec, origin, submitted, total)
            VALUES (?, ?, ?, 'open', ?, ?, ?, ?) RETURNING *""",
            (batch_id, piece.key, user, spec, json.dumps(piece.origin), time, piece.total),
        ).fetchall()
        if piece.spec.image:
            _seat(db, row["number"], piece.spec)
    number, arrived = row["number"], piece.first - 1 + len(piece.jobs)
    if (row["key"], row["total"], row["user"]) != (piece.key, piece.total, user):
        raise MoorageError(f"another batch already has the id {batch_id}; submit this one again")
    if row["module"] is not None and piece.spec.module is None:  # Its version would go unchecked.
        raise MoorageError(f"the pieces of batch {batch_id} differ in their module; submit it again")
    if arrived <= row["arrived"]:
        return None
    if piece.first != row["arrived"] + 1:
        raise MoorageError(
            f"batch {batch_id} has jobs up to {row['arrived']}, so {piece.first} cannot be next"
        )
    execute_rows(
        db,
        "INSERT OR FAIL INTO jobs (batch, position, item, body) VALUES {}",
        [
            (number, position, json.dumps(item), codec.dumps(job))
            for position, (item, job) in enumerate(zip(piece.items, piece.jobs, strict=True), piece.first)
        ],
    )
    files, trees = _blobs_of(piece.jobs)
    refs.hold(db, number, files, [*trees, *piece.spec.trees])
    db.execute("UPDATE batches SET arrived = ? WHERE number = ?", (arrived, number))
    if arrived < piece.total:
        return None
    stored = _open_for_work(db, number)
    ledger.note(db, time, "batch.submitted", user, batch=batch_id, jobs=piece.total, **_terms(stored))
    return int(number)


def _seat(db: Db, number: int, spec: Spec) -> None:
    """The batch holds its image's files, which is what lets a node fetch them."""
    builds = seat_of(spec.image.kind, spec.build.name) if spec.image and spec.build else None
    db.execute("UPDATE batches SET seat = ?, builds = ? WHERE number = ?", (spec.seat, builds, number))
    refs.hold(db, number, spec.image.files.values() if spec.image else (), [])


def _terms(spec: Spec) -> dict[str, Any]:
    """What the ledger says of a spec. The environment's values stay out, for they may be secret."""
    command = ["{}" if word is None else word[:200] for word in spec.command[:50]]
    needs, setup = spec.needs, spec.setup
    grants = {
        "net": spec.net,
        "read": needs.read,
        "write": needs.write,
        "secrets": spec.secrets,
        "secret_hosts": spec.secret_hosts,
        "gpus": needs.gpus,
    }
    if use := spec.module:
        command = [use.name, *command[4:]]  # Less the shell that finds its files.
        grants |= {"module": use.name, "version": use.version, "part": use.part}
        # A list, for in an object a parameter named `kind` or `by` could pass for the entry's own field.
        parameters = [f"{name}={value}" for name, value in use.parameters.items()]
        grants |= {"parameters": parameters, "setup_net": setup and setup.net}
    elif setup is not None:
        grants |= {"setup": setup.command[:1000], "setup_net": setup.net}
    if spec.image is not None:
        grants |= {"seat": spec.seat, "image": spec.image.files or spec.image.reference}
        grants |= {"emulate": spec.emulate, "builds": spec.build and spec.build.name}
    terms = {
        "command": command,
        "inputs": spec.tree,
        "env": list(spec.env),
        "exec_written": spec.exec_written,
    }
    return terms | {name: value for name, value in grants.items() if value}


def _open_for_work(db: Db, number: int) -> Spec:
    row = batch_row(db, number)
    spec = codec.loads(row["spec"], Spec)
    awaited = [] if spec.handed else [resolve(db, text) for text in spec.after]
    waits = [(target.batch["number"], target.position, number) for target in awaited]
    db.executemany("INSERT OR IGNORE INTO waits VALUES (?, ?, ?)", waits)
    state = "waiting" if waits else "active"
    db.execute("UPDATE batches SET state = ?, finished = NULL WHERE number = ?", (state, number))
    return spec


def renew_inputs(db: Db, target: Target, renewed: Sequence[Inputs]) -> None:
    number = target.batch["number"]
    for each in renewed:
        query = "SELECT body FROM jobs WHERE batch = ? AND position = ? AND state != 'succeeded'"
        if row := db.execute(query, (number, each.index)).fetchone():
            job = evolve(codec.loads(row[0], Job), files=each.files, trees=each.trees)
            query = "UPDATE jobs SET body = ? WHERE batch = ? AND position = ?"
            db.execute(query, (codec.dumps(job), number, each.index))
    refs.hold(db, number, *_blobs_of(renewed))


def check_inputs(blobs: BlobStore, renewed: Sequence[Inputs]) -> None:
    for each in renewed:
        check_job(Job(files=each.files, trees=each.trees), each.index, 0, 0)
    refs.demand(blobs, *_blobs_of(renewed))


def requeue(db: Db, time: float, user: str, target: Target, spec: Spec) -> int:
    """Put back the jobs that ended without success, under `spec`. Returns how many."""
    number, where = target.batch["number"], "batch = ? AND position BETWEEN ? AND ? AND state != 'succeeded'"
    counts = dict(
        db.execute(f"SELECT state, count(*) FROM jobs WHERE {where} GROUP BY 1", target.span).fetchall()
    )
    if not counts:
        return 0
    causes.withdraw(db, target)
    db.execute(
        f"UPDATE jobs SET state = NULL, result = NULL, failures = 0, losses = 0 WHERE {where}", target.span
    )
    db.execute(
        """UPDATE batches SET spec = ?, round = round + 1,
        failed = failed - ?, cancelled = cancelled - ?, lost = lost - ? WHERE number = ?""",
        (codec.dumps(spec), *(counts.get(state, 0) for state in ("failed", "cancelled", "lost")), number),
    )
    refs.hold(db, number, [], spec.trees)
    _seat(db, number, spec)
    db.execute("DELETE FROM exclusions WHERE batch = ?", (number,))
    _open_for_work(db, number)
    jobs: int = sum(counts.values())
    ledger.note(db, time, "batch.retried", user, batch=target.id, jobs=jobs, **_terms(spec))
    return jobs
