"""The catalogue of images and bases. Anyone may run in each, and only its owner or an admin changes it."""

import sqlite3
from typing import TypedDict, cast

from attrs import evolve

from moorage.actors.coordinator.record import ledger, refs
from moorage.actors.coordinator.record.database import Db
from moorage.model.access import OWNER
from moorage.model.errors import ForbiddenError, MoorageError, NotFoundError
from moorage.model.guests import NOUNS, Image, Kind, System
from moorage.model.images import COMMANDS, ENTRIES, seat_of, seated
from moorage.model.jobs import Spec
from moorage.model.recipes import TEMPLATES
from moorage.model.settings import parse_env
from moorage.runtime import codec
from moorage.runtime.blobs import BlobStore

HOLDER = 0
"""What stands for the catalogue in `refs`."""
NAMED = 20
"""How many an error lists."""
USES = 3


class Entry(TypedDict):
    kind: Kind
    name: str
    seat: str
    """For --env."""
    system: System
    arch: str
    size: int
    desktop: bool
    user: str
    created: float
    batch: str | None
    """The build that made it, unless it was imported."""
    used_by: list[str]
    """A few of the sessions and unfinished batches that keep it from being changed."""


def _row(db: Db, kind: Kind, name: str) -> sqlite3.Row | None:
    query = "SELECT * FROM images WHERE kind = ? AND name = ?"
    row: sqlite3.Row | None = db.execute(query, (kind, name)).fetchone()
    return row


def exists(db: Db, kind: Kind, name: str) -> bool:
    return name.isascii() and _row(db, kind, name) is not None


def find(db: Db, kind: Kind, name: str) -> sqlite3.Row:
    if name.isascii() and (row := _row(db, kind, name)):
        return row
    noun, name = NOUNS[kind], name[:60]
    if building := name.isascii() and _build_of(db, seat_of(kind, name)):
        raise NotFoundError(f"the {noun} {name} is still being built; `moorage wait {building}` waits for it")
    other: Kind = "container" if kind == "vm" else "vm"
    but = f", though there is {seat_of(other, name)}" if exists(db, other, name) else ""
    query = "SELECT name FROM images WHERE kind = ? ORDER BY name LIMIT ?"
    names = [each for (each,) in db.execute(query, (kind, NAMED + 1))]
    known = ", ".join(names[:NAMED]) + ", and more" * (len(names) > NAMED)
    if kind == "vm":
        how = f"`moorage guest build {name} --cloud-image FILE`"
    elif name in TEMPLATES:
        how = f"`moorage image build {name}`"
    else:
        how = f"`moorage image pull REFERENCE {name}` or `moorage image import {name} ROOT.tar`"
    others = f"the fleet has {known}" if names else "the fleet has none"
    raise NotFoundError(f"there is no {noun} named {name}{but}; {others}. Make it with {how}")


def image_of(row: sqlite3.Row) -> Image:
    return codec.loads(row["image"], Image)


def named_by(db: Db, seat: str) -> Image | None:
    if parse_env(seat) == "host":
        return None
    kind, _, name = seat.partition(":")
    return image_of(find(db, cast(Kind, kind), name))


def resolve(db: Db, spec: Spec, *, lasting: bool = False) -> Spec:
    """Every spec that a client wrote goes through this, which alone decides what the work runs in."""
    return seated(spec, named_by(db, spec.seat), lasting=lasting)


def _build_of(db: Db, seat: str) -> str | None:
    query = "SELECT id FROM batches WHERE builds = ? AND builds IS NOT NULL AND state != 'done'"
    return next((batch for (batch,) in db.execute(query, (seat,))), None)


def is_taken(db: Db, kind: Kind, name: str) -> bool:
    return exists(db, kind, name) or _build_of(db, seat_of(kind, name)) is not None


def uses(db: Db, seat: str) -> list[str]:
    query = """SELECT 'the session ' || id FROM sessions WHERE seat = :seat AND seat != 'host'
        UNION ALL SELECT 'the batch ' || id FROM batches
        WHERE seat = :seat AND seat != 'host' AND state IN ('active', 'waiting')
            AND NOT EXISTS (SELECT 1 FROM sessions WHERE stay = batches.number) LIMIT :most"""
    return [use for (use,) in db.execute(query, {"seat": seat, "most": USES})]


def shown(db: Db, row: sqlite3.Row) -> Entry:
    image, seat = image_of(row), seat_of(row["kind"], row["name"])
    return {
        "kind": image.kind,
        "name": image.name,
        "seat": seat,
        "system": image.system,
        "arch": image.arch,
        "size": image.size,
        "desktop": image.facts.desktop,
        "user": row["user"],
        "created": row["made"],
        "batch": row["batch"],
        "used_by": uses(db, seat),
    }


def listing(db: Db, kind: Kind | None = None) -> list[Entry]:
    query = "SELECT * FROM images WHERE kind = coalesce(?, kind) ORDER BY kind, name"
    return [shown(db, row) for row in db.execute(query, (kind,)).fetchall()]


def demand_free(db: Db, by: str, admin: bool, kind: Kind, name: str) -> None:
    """That the name can be given to another image, or to none."""
    seat, what = seat_of(kind, name), f"the {NOUNS[kind]} {name}"
    if building := _build_of(db, seat):
        raise MoorageError(f"{what} is being built; wait for that, or `moorage cancel {building}`")
    if (row := _row(db, kind, name)) is None:
        if db.execute("SELECT count(*) FROM images").fetchone()[0] >= ENTRIES:
            raise MoorageError(f"the fleet has {ENTRIES:,} images and bases; `{COMMANDS[kind]} rm` some")
    elif not (admin or row["user"] == by):
        raise ForbiddenError(f"only {row['user']}, who made {what}, or an admin may replace or remove it")
    elif users := uses(db, seat):
        raise MoorageError(
            f"{what} is in use by {' and '.join(users)}, so it cannot be changed or removed; "
            "remove its sessions and let its batches end first"
        )


def weighed(blobs: BlobStore, image: Image) -> Image:
    """With its true size, once its files are known to be in the store."""
    refs.demand(blobs, image.files.values(), [])
    return evolve(image, size=sum(blobs.source(digest).size for digest in image.files.values()))


def put(db: Db, time: float, by: str, admin: bool, image: Image) -> Entry:
    """The same one again is no change."""
    if (was := _row(db, image.kind, image.name)) is None or image_of(was) != image:
        demand_free(db, by, admin, image.kind, image.name)
        enter(db, time, by, image, None)
    return shown(db, find(db, image.kind, image.name))


def enter(db: Db, time: float, by: str, image: Image, batch: str | None) -> None:
    """The caller has checked the image, and that its name is free."""
    particulars = {"seat": seat_of(image.kind, image.name), "files": image.files, "size": image.size}
    particulars |= {"replaced": exists(db, image.kind, image.name)} | ({"batch": batch} if batch else {})
    # A user may have been removed while their build ran.
    owner = by if db.execute("SELECT 1 FROM users WHERE name = ?", (by,)).fetchone() else OWNER
    row = image.kind, image.name, owner, codec.dumps(image), time, batch
    db.execute("INSERT OR REPLACE INTO images VALUES (?, ?, ?, ?, ?, ?)", row)
    _hold_all(db)
    ledger.note(db, time, "image.built" if batch else "image.imported", by, **particulars)


def remove(db: Db, time: float, by: str, admin: bool, kind: Kind, name: str) -> None:
    if not exists(db, kind, name):
        raise NotFoundError(
            f"there is no {NOUNS[kind]} named {name[:60]}; `{COMMANDS[kind]} list` shows them"
        )
    demand_free(db, by, admin, kind, name)
    db.execute("DELETE FROM images WHERE kind = ? AND name = ?", (kind, name))
    _hold_all(db)
    ledger.note(db, time, "image.removed", by, seat=seat_of(kind, name))


def _hold_all(db: Db) -> None:
    """Afresh, for two images may share a file."""
    db.execute("DELETE FROM refs WHERE batch = ?", (HOLDER,))
    statement = "INSERT OR IGNORE INTO refs SELECT ?, value, 0 FROM images, json_each(image, '$.files')"
    db.execute(statement, (HOLDER,))
