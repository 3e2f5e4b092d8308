"""Builds in the record. What one made enters the catalogue in the commit that accepts its result."""

import sqlite3
from itertools import chain, count

from attrs import evolve

from moorage.actors.coordinator.record import images, refs, views
from moorage.actors.coordinator.record.database import Db
from moorage.model.errors import MoorageError, UsageError
from moorage.model.guests import FACTS_FILE, NOUNS, Facts, Image
from moorage.model.images import FACTS_BYTES, FILES, check_image, is_arch, seat_of
from moorage.model.jobs import Outcome
from moorage.model.placement import Lease
from moorage.model.settings import NAME_LENGTH
from moorage.runtime import codec
from moorage.runtime.blobs import BlobStore

MANIFEST_BYTES = 64 << 10
"""The list of a build's files is read within a turn of the scheduler."""


class Listed(views.Summary):
    builds: str
    """The seat that it was asked to make."""
    made: str | None
    """The seat that it made, while the catalogue has that."""
    detail: str
    """How it ended, if not well."""


def _made(blobs: BlobStore, lease: Lease, outcome: Outcome) -> Image:
    """A guest had its hands on every byte of this."""
    start, build = lease.batch.spec.image, lease.batch.spec.build
    assert start is not None and build is not None
    too_many = outcome.tree and blobs.source(outcome.tree).size > MANIFEST_BYTES
    kept = () if too_many else refs.kept_files(blobs, outcome)
    if too_many or len(kept) > FILES or any(entry.kind != "file" for entry in kept):
        raise UsageError(f"it left other than a few plain files, of which there may be {FILES}")
    files = {entry.path: entry.source for entry in kept}
    if (digest := files.pop(FACTS_FILE, None)) is None:
        raise UsageError(f"it left no {FACTS_FILE}")
    if blobs.source(digest).size > FACTS_BYTES:
        raise UsageError("its facts are too long")
    try:
        facts = codec.loads(blobs.read(digest), Facts)
    except codec.DecodeError as error:
        raise UsageError(f"its {FACTS_FILE} is malformed: {ascii(str(error))[1:-1][:200]}") from None
    # The offer may change between `vetted` and `enter`, and the second must not fail.
    arch = lease.node.offer.arch if is_arch(lease.node.offer.arch) else ""
    size = sum(blobs.source(each).size for each in files.values())
    check_image(image := Image(start.kind, build.name, start.system, arch, files, size, facts))
    return image


def vetted(blobs: BlobStore, lease: Lease, outcome: Outcome) -> Outcome:
    """A build has succeeded only if what it left can be entered."""
    if not outcome.succeeded:
        return outcome
    try:
        _made(blobs, lease, outcome)
    except (MoorageError, OSError) as error:
        assert lease.batch.spec.image is not None
        detail = f"the build made no usable {NOUNS[lease.batch.spec.image.kind]}: {error}"[:1000]
        detail = detail.encode(errors="backslashreplace").decode()
        return evolve(outcome, reason="guest", exit_code=None, detail=detail, files=(), tree="")
    return outcome


def _other_name(db: Db, image: Image, batch: str) -> str:
    """A client chooses its batch's id, so a name that ends in it may well be somebody else's."""
    ends = chain([f"-{batch}"], (f"-{batch}-{number}" for number in count(2)))
    names = (image.name[: NAME_LENGTH - len(end)] + end for end in ends)
    return next(name for name in names if not images.is_taken(db, image.kind, name))


def enter(db: Db, blobs: BlobStore, time: float, lease: Lease, outcome: Outcome) -> None:
    """The one that it was to replace may have come into use meanwhile. Then both are kept."""
    image, batch = _made(blobs, lease, outcome), lease.batch
    if images.uses(db, seat_of(image.kind, image.name)) and images.exists(db, image.kind, image.name):
        image = evolve(image, name=_other_name(db, image, batch.id))
    images.enter(db, time, batch.user, image, batch.id)


def shown(db: Db, row: sqlite3.Row) -> Listed:
    made = db.execute("SELECT kind || ':' || name FROM images WHERE batch = ?", (row["id"],)).fetchone()
    query = (
        "SELECT outcome FROM jobs JOIN results ON seq = result WHERE jobs.batch = ? AND state != 'succeeded'"
    )
    detail = ""
    if ended := db.execute(query, (row["number"],)).fetchone():
        outcome = codec.loads(ended[0], Outcome)
        detail = outcome.detail or f"its command ended with code {outcome.exit_code}"
    return {**views.summary(db, row), "builds": row["builds"], "made": made and made[0], "detail": detail}


def listing(db: Db, limit: int) -> list[Listed]:
    """Newest first."""
    query = """SELECT * FROM batches INDEXED BY batches_building
        WHERE builds IS NOT NULL ORDER BY number DESC LIMIT ?"""
    return [shown(db, row) for row in db.execute(query, (limit,)).fetchall()]
