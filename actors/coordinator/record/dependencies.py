"""`--after`: when a waiting batch may start, and the files that it is handed."""

from attrs import evolve

from moorage.actors.coordinator.record import refs
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.ids import Target, batch_row, resolve
from moorage.model.errors import MoorageError, UsageError
from moorage.model.files import Entry, decode_manifest, encode_manifest, overlay
from moorage.model.jobs import Outcome, Spec, job_id
from moorage.runtime import codec
from moorage.runtime.blobs import BlobStore


class DependencyError(MoorageError):
    """The batch can never start as things stand."""


def waiters(db: Db, number: int) -> list[int]:
    return [row[0] for row in db.execute("SELECT DISTINCT batch FROM waits WHERE on_batch = ?", (number,))]


def unmet(db: Db, spec: Spec) -> list[str]:
    """The ids that are still awaited."""
    awaited = []
    for target in (resolve(db, text) for text in spec.after):
        if target.position:
            query = "SELECT state FROM jobs WHERE batch = ? AND position = ?"
            (state,) = db.execute(query, target.span[:2]).fetchone()
            ended, succeeded = state is not None, state == "succeeded"
        else:
            ended, succeeded = (
                target.batch["state"] == "done",
                target.batch["succeeded"] == target.batch["total"],
            )
        if ended and not succeeded:
            raise DependencyError(
                f"it comes after {target.id}, which did not succeed; retry that, and then this"
            )
        if not ended:
            awaited.append(target.id)
    return awaited


def _files_of(db: Db, blobs: BlobStore, target: Target) -> list[Entry]:
    """What the target's jobs wrote, on top of what they were handed themselves."""
    written: dict[str, tuple[Entry, int]] = {}
    query = """SELECT jobs.position, outcome FROM jobs JOIN results ON seq = result
        WHERE jobs.batch = ? AND jobs.position BETWEEN ? AND ?"""
    for position, text in db.execute(query, target.span):
        for entry in refs.kept_files(blobs, codec.loads(text, Outcome)):
            other, writer = written.setdefault(entry.path, (entry, position))
            if other[:3] != entry[:3]:
                both = " and ".join(job_id(target.batch["id"], index) for index in (writer, position))
                raise DependencyError(f"it comes after jobs {both}, which both wrote {entry.path!r}")
    handed = codec.loads(target.batch["spec"], Spec).handed
    return (decode_manifest(blobs.read(handed)) if handed else []) + [entry for entry, _ in written.values()]


def release(db: Db, blobs: BlobStore, number: int) -> bool:
    """Make a waiting batch active if all that it awaits has succeeded."""
    spec = codec.loads(batch_row(db, number)["spec"], Spec)
    if unmet(db, spec):
        return False
    try:
        files = overlay(entry for text in spec.after for entry in _files_of(db, blobs, resolve(db, text)))
    except (FileNotFoundError, UsageError) as error:
        raise DependencyError(f"the files that it was to be handed are damaged: {error}") from None
    spec = evolve(spec, handed=blobs.add(encode_manifest(files)).digest)
    refs.hold(db, number, [], [spec.handed])
    db.execute("UPDATE batches SET state = 'active', spec = ? WHERE number = ?", (codec.dumps(spec), number))
    return True


def forget(db: Db, number: int) -> None:
    db.execute("DELETE FROM waits WHERE batch = ?", (number,))
