"""Which blobs each batch holds on to, and who may therefore have them."""

from collections.abc import Iterable, Sequence

from moorage.actors.coordinator.record.database import Db
from moorage.model import limits
from moorage.model.errors import MoorageError, UsageError
from moorage.model.files import Entry, decode_manifest, digests_of
from moorage.model.jobs import Outcome, job_of_attempt
from moorage.runtime.blobs import BlobStore


class MissingBlobError(MoorageError):
    pass


def hold(db: Db, batch: int, files: Iterable[str], manifests: Iterable[str]) -> None:
    rows = [(batch, digest, 0) for digest in files] + [(batch, digest, 1) for digest in manifests if digest]
    if rows:
        db.executemany("INSERT OR IGNORE INTO refs VALUES (?, ?, ?)", rows)


def demand(blobs: BlobStore, files: Iterable[str], manifests: Iterable[str]) -> None:
    """Check that all of it is in the store, and mark it as in use so that it stays until it is held."""
    manifests = [digest for digest in set(manifests) if digest]
    missing = blobs.missing([*files, *manifests], "")
    for digest in () if missing else manifests:
        if blobs.source(digest).size > limits.MANIFEST_BYTES:
            raise UsageError("a list of files is too long; send a part, or an archive")
        missing |= blobs.missing(digests_of(decode_manifest(blobs.read(digest), limits.FILES)), "")
    if missing:
        raise MissingBlobError(f"the coordinator lacks the file {next(iter(missing))}; send it again")


def kept_files(blobs: BlobStore, outcome: Outcome) -> Sequence[Entry]:
    return decode_manifest(blobs.read(outcome.tree)) if outcome.tree else outcome.files


def leased_batch(db: Db, node: str, attempt: str) -> int | None:
    if (job := job_of_attempt(attempt)) is None:
        return None
    query = "SELECT batch FROM leases WHERE batch = ? AND position = ? AND node = ? AND attempt = ?"
    row = db.execute(query, (*job, node, attempt)).fetchone()
    return None if row is None else int(row[0])


def holds(db: Db, blobs: BlobStore, batch: int, digests: Iterable[str], tree: str) -> bool:
    """Whether the batch holds all these blobs, itself or through the manifest `tree`."""

    def held(digest: str, manifest: int = 0) -> bool:
        query = "SELECT 1 FROM refs WHERE batch = ? AND digest = ? AND manifest >= ?"
        return db.execute(query, (batch, digest, manifest)).fetchone() is not None

    listed = set(digests_of(decode_manifest(blobs.read(tree)))) if tree and held(tree, 1) else set()
    return all(digest in listed or held(digest) for digest in digests)
