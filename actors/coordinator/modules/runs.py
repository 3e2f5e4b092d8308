"""Running a module: one batch, or for a request to its coordinator part, three.

The batch that the user holds is the merge. It waits for the split as any batch waits for another. The
commit that accepts the split's result also makes the batch of jobs, and has the merge wait for that. So the
record alone says how far a request has come, and no restart can lose or double a step.
"""

import json
import secrets
import sqlite3
from typing import Any

from attrs import evolve

from moorage.actors.coordinator.desk import Desk
from moorage.actors.coordinator.modules import doctors
from moorage.actors.coordinator.record import dependencies, images, modules, refs, submissions, views
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.dependencies import DependencyError
from moorage.actors.coordinator.record.ids import ID_DIGITS, Target, batch_row, resolve
from moorage.actors.coordinator.record.submissions import Submission
from moorage.actors.coordinator.why import tail_of
from moorage.model import limits
from moorage.model.checks import check_job, check_spec
from moorage.model.errors import MoorageError, UsageError
from moorage.model.files import Entry, decode_manifest, encode_manifest, overlay
from moorage.model.jobs import Job, Log, Outcome, Spec
from moorage.model.module_specs import (
    RESULT_FILES,
    RESULTS,
    RESULTS_BYTES,
    SPLIT_BYTES,
    confined,
    jobs_of_split,
    part_spec,
    result_line,
    sized,
)
from moorage.model.placement import Node, names_in
from moorage.model.units import format_size
from moorage.runtime import codec
from moorage.runtime.blobs import BlobStore

_RESULTS = """SELECT jobs.position, item, outcome FROM jobs JOIN results ON seq = result
    WHERE jobs.batch = ? ORDER BY jobs.position"""


def usable(db: Db, name: str, text: str) -> sqlite3.Row:
    row = modules.named(db, name, text)
    label = modules.label(row)
    if row["state"] == "waiting":
        raise MoorageError(f"{label} waits for an admin to run `moorage module approve {label}`")
    if row["state"] == "withdrawn":
        raise MoorageError(f"{label} was withdrawn; run the current version, with --module {name}")
    if row["state"] == "trial" and row["node"] is None:
        raise MoorageError(f"{label} is on trial, and no node has been online to try it")
    return row


def spec_for(db: Db, asked: Spec, *, single: bool) -> tuple[sqlite3.Row, Spec]:
    """What runs, for what a client asked. `single` is `run`, which a coordinator part splits."""
    assert asked.module is not None
    row = usable(db, asked.module.name, asked.module.version)
    version, on = modules.version_of(row), row["node"] if row["state"] == "trial" else ""
    if on and (names := names_in(asked.needs.on)) and on not in names:
        raise UsageError(f"{modules.label(row)} is on trial on {on}, and runs nowhere else; leave --on out")
    request = single and bool(version.declared.split)
    if request and asked.stdin:
        raise UsageError(f"{row['name']} splits its work into jobs, so it reads no stdin; name a file")
    spec = images.resolve(db, confined(version, asked, "merge" if request else "", on))
    if request:
        spec = evolve(spec, env=spec.env | {"MOORAGE_RESULTS": RESULTS})
    check_spec(spec)
    return row, spec


def submit(desk: Desk[Any], user: str, piece: Submission) -> str:
    db, batch_id = desk.db, piece.key[:ID_DIGITS]
    known = db.execute("SELECT * FROM batches WHERE id = ?", (batch_id,)).fetchone()
    if known and known["state"] != "open":  # It is sent again, or its id is another's.
        submissions.take(db, desk.clock.wall, user, piece)
        return ""
    row, spec = spec_for(db, piece.spec, single=piece.items == [None] and piece.total == 1)
    assert spec.module is not None
    if known and (known["version"], len(json.loads(known["spec"])["command"])) != (
        row["digest"],
        len(spec.command),
    ):
        raise MoorageError(f"the pieces of batch {batch_id} differ in their module; submit it again")
    desk.demand(user, spec)
    if spec.module.part == "merge":
        if known or piece.jobs != [Job()] or None in spec.command:
            raise UsageError("a request's words and files belong in its spec, and not in its one job")
        split = part_spec(modules.version_of(row).declared, spec, "split", spec.after)
        title = f"split of {str(piece.origin.get('title', batch_id))[: views.TITLE_CHARACTERS]}"
        spec = evolve(spec, after=(_enter_part(desk, user, row, split, title, [None], [Job()]),))
    _enter(desk, user, row, evolve(piece, spec=spec))
    if unheard := [node for node in desk.fleet.nodes.values() if _is_unheard(node, row)]:
        doctors.review(desk, unheard)
    return desk.obstacle(spec, refusing=False)


def _is_unheard(node: Node, row: sqlite3.Row) -> bool:
    return node.online and row["digest"] not in node.doctors


def _enter(desk: Desk[Any], user: str, version: sqlite3.Row, piece: Submission) -> None:
    number = submissions.take(desk.db, desk.clock.wall, user, piece)
    statement = "UPDATE batches SET module = ?, version = ? WHERE id = ?"
    desk.db.execute(statement, (version["module"], version["digest"], piece.key[:ID_DIGITS]))
    if number is not None:
        desk.admit(number)


def _enter_part(
    desk: Desk[Any],
    user: str,
    version: sqlite3.Row,
    spec: Spec,
    title: str,
    items: list[Any],
    jobs: list[Job],
) -> str:
    key, origin = secrets.token_hex(16), {"title": title, "single": items == [None]}
    _enter(desk, user, version, Submission(key, spec, len(jobs), 1, items, jobs, origin))
    return key[:ID_DIGITS]


def _parts(db: Db, merge: Spec) -> list[Target]:
    """The split, and the jobs once there are any. Retention may have taken those of a merge that began."""
    rows = (db.execute("SELECT * FROM batches WHERE id = ?", (each,)).fetchone() for each in merge.after)
    return [Target(row, 0) for row in rows if row]


def release(desk: Desk[Any], row: sqlite3.Row) -> bool:
    """Take a waiting batch of a module as far as it can go. Returns whether it is now active."""
    db, number, spec = desk.db, row["number"], codec.loads(row["spec"], Spec)
    if spec.module is None or spec.module.part != "merge":
        return dependencies.release(db, desk.blobs, number)
    last = _parts(db, spec)[-1].batch
    if last["state"] != "done":
        return False
    if last["succeeded"] < last["total"]:
        raise DependencyError(_failure(desk, last, is_split=len(spec.after) == 1))
    try:
        if len(spec.after) == 1:
            _fan_out(desk, row, spec, last)
            return release(desk, batch_row(db, number))
        handed = _results(db, desk.blobs, last)
    except (UsageError, FileNotFoundError) as error:
        what = "its split, {}, cannot be used" if len(spec.after) == 1 else "its jobs, {}, cannot be merged"
        cause = str(error)[:500].encode(errors="backslashreplace").decode()
        raise DependencyError(f"{what.format(last['id'])}: {cause}") from None
    refs.hold(db, number, [], [handed])
    statement = "UPDATE batches SET state = 'active', spec = ? WHERE number = ?"
    db.execute(statement, (codec.dumps(evolve(spec, handed=handed)), number))
    return True


def _failure(desk: Desk[Any], part: sqlite3.Row, *, is_split: bool) -> str:
    if not is_split:
        count = part["total"] - part["succeeded"]
        return f"{count:,} of its {part['total']:,} jobs did not succeed; see `moorage why {part['id']}`"
    outcome = codec.loads(desk.db.execute(_RESULTS, (part["number"],)).fetchone()["outcome"], Outcome)
    said = tail_of(desk.blobs, outcome.stderr).strip().rpartition("\n")[2]
    how = (outcome.detail or said or f"exit code {outcome.exit_code}")[:300]
    return f"its split, {part['id']}, did not succeed: {how}"


def _read(blobs: BlobStore, log: Log, room: int, excess: str) -> bytes:
    """A node states a log's size, so the store is asked."""
    if (blobs.source(log.digest).size if log.digest else log.size) > room:
        raise UsageError(excess)
    return blobs.read(log.digest) if log.digest else log.data


def _fan_out(desk: Desk[Any], merge: sqlite3.Row, spec: Spec, split: sqlite3.Row) -> None:
    db, version = desk.db, modules.by_digest(desk.db, merge["version"])
    assert version is not None
    outcome = codec.loads(db.execute(_RESULTS, (split["number"],)).fetchone()["outcome"], Outcome)
    excess = f"it printed more than {format_size(SPLIT_BYTES)}"
    items, jobs = jobs_of_split(_read(desk.blobs, outcome.stdout, SPLIT_BYTES, excess))
    own = part_spec(modules.version_of(version).declared, spec, "jobs", (split["id"],))
    room = check_spec(own)
    for index, job in enumerate(jobs, 1):
        check_job(job, index, 1, room)
    title = f"jobs of {views.title(merge['origin']) or merge['id']}"
    work = _enter_part(desk, merge["user"], version, own, title, items, jobs)
    spec = evolve(spec, after=(split["id"], work))
    db.execute("UPDATE batches SET spec = ? WHERE number = ?", (codec.dumps(spec), merge["number"]))
    db.execute("INSERT INTO waits VALUES (?, 0, ?)", (resolve(db, work).batch["number"], merge["number"]))


def _results(db: Db, blobs: BlobStore, work: sqlite3.Row) -> str:
    """The manifest of what a merge is handed: what the jobs were, what they printed, and their files."""
    lines, entries, room = list[bytes](), list[Entry](), RESULTS_BYTES
    too_long = f"they printed more than {format_size(RESULTS_BYTES)}; they should write files instead"
    too_many = f"they left more than {RESULT_FILES:,} files"
    for position, item, text in db.execute(_RESULTS, (work["number"],)):
        outcome = codec.loads(text, Outcome)
        room -= len(printed := _read(blobs, outcome.stdout, room, too_long))
        lines.append(result_line(position, json.loads(item), printed))
        kept = outcome.files
        if outcome.tree:
            manifest = _read(blobs, Log(digest=outcome.tree), RESULTS_BYTES, too_many)
            kept = tuple(decode_manifest(manifest, RESULT_FILES))
        entries += [entry._replace(path=f"{RESULTS}/{position}/{entry.path}") for entry in kept]
        if len(entries) > RESULT_FILES:
            raise UsageError(too_many)
    listed = blobs.add(b"".join(lines))
    entries.append(Entry(f"{RESULTS}/jobs.jsonl", "file", listed.digest, listed.size, 0o644))
    handed = decode_manifest(blobs.read(codec.loads(work["spec"], Spec).handed), limits.FILES)
    earlier = (entry for entry in handed if entry.path.partition("/")[0] != RESULTS)
    return blobs.add(encode_manifest(overlay([*earlier, *entries]))).digest


def unfinished_parts(db: Db, row: sqlite3.Row) -> list[Target]:
    """Those that end with this batch, if it is a request."""
    spec = codec.loads(row["spec"], Spec)
    parts = _parts(db, spec) if spec.module and spec.module.part == "merge" else []
    return [part for part in parts if part.batch["state"] != "done"]


def retried(db: Db, before: Spec, wanted: Spec) -> Spec:
    """The spec for a retry, which may change sizes, time and inputs, and none of what was approved."""
    assert before.module is not None
    row = usable(db, before.module.name, before.module.version)
    if row["state"] == "trial" and row["node"] not in before.needs.on:
        raise MoorageError(f"{modules.label(row)} is now on trial on {row['node']}; run the work anew")
    sizes = {name: getattr(wanted.needs, name) for name in ("cpus", "memory_bytes", "disk_bytes")}
    if wanted.seat != before.seat or evolve(wanted.needs, guest=before.needs.guest) != evolve(
        before.needs, **sizes
    ):
        raise UsageError("a module's batch can be retried with other sizes and another timeout, and no more")
    needs = sized(modules.version_of(row).declared, wanted.needs)
    spec = evolve(wanted, needs=needs, setup=before.setup, tool_env={})
    return evolve(spec, tree=before.tree, cwd=before.cwd) if before.module.part else spec


def retry_parts(desk: Desk[Any], user: str, spec: Spec) -> None:
    """A request is retried from the step at which it failed."""
    assert spec.module is not None
    for part in _parts(desk.db, spec) if spec.module.part == "merge" and not spec.handed else ():
        own = codec.loads(part.batch["spec"], Spec)
        own = evolve(own, needs=spec.needs, image=spec.image, timeout_seconds=spec.timeout_seconds)
        desk.requeue(user, part, own)
