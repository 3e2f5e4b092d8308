"""The catalogue of modules and their versions.

A version is `waiting` for approval, on `trial` on one node, `current`, `retired` by a later one, or
`withdrawn`. A module has at most one on trial, and one current.
"""

import json
import sqlite3
from typing import Any, Literal, NamedTuple

from moorage.actors.coordinator.record import ledger, refs
from moorage.actors.coordinator.record.database import Db
from moorage.model.errors import MoorageError, NotFoundError, UsageError
from moorage.model.files import decode_manifest
from moorage.model.module_specs import Version
from moorage.model.module_toml import parse_declaration
from moorage.model.modules import FILES, MODULES, VERSIONS, Declaration, Grants, check_files, is_name
from moorage.model.placement import names_in
from moorage.model.toml_files import nearest
from moorage.runtime import codec
from moorage.runtime.blobs import BlobStore

State = Literal["waiting", "trial", "current", "retired", "withdrawn"]

HOLDER = -(1 << 61)
"""What stands for the catalogue in `refs`, far from any session's number."""
MANIFEST_BYTES = 4 << 20
HASH_DIGITS = 6
"""A version may be named by so many of its hash, or more. Fewer digits are its number."""
ANY_NODE = "="
"""No name holds that."""

_VERSIONS = """SELECT versions.*, name, modules.user AS owner, approved
    FROM module_versions versions JOIN modules ON modules.number = module"""
_UNFINISHED = """FROM batches INDEXED BY batches_of_versions
    WHERE version IS NOT NULL AND state != 'done' AND state != 'open'"""


class Bundle(NamedTuple):
    digest: str
    declared: Declaration
    files: int
    size: int


def inspect(blobs: BlobStore, digest: str) -> Bundle:
    """A client's word counts for nothing: all is read from the stored files."""
    refs.demand(blobs, [digest], [])
    if blobs.source(digest).size > MANIFEST_BYTES:
        raise UsageError(f"a module holds at most {FILES:,} files")
    entries = decode_manifest(blobs.read(digest), FILES)
    own = check_files(entries)
    refs.demand(blobs, [], [digest])
    for entry in entries:
        if blobs.source(entry.source).size != entry.size:
            raise UsageError(f"the file {entry.path!r} is not of the size that its entry states")
    declared = parse_declaration(blobs.read(own.source), {entry.path for entry in entries})
    return Bundle(digest, declared, len(entries), sum(entry.size for entry in entries))


def get(db: Db, name: str) -> sqlite3.Row | None:
    query = "SELECT * FROM modules WHERE name = ?"
    row: sqlite3.Row | None = db.execute(query, (name,)).fetchone() if is_name(name) else None
    return row


def find(db: Db, name: str) -> sqlite3.Row:
    if (row := get(db, name)) is None:
        names = [each for (each,) in db.execute("SELECT name FROM modules ORDER BY name")]
        advice = nearest(name, names)[:300] if names else "`moorage module install DIR` adds one"
        raise NotFoundError(f"there is no module named {name[:60]!r}; {advice}")
    return row


def versions(db: Db, module: int) -> list[sqlite3.Row]:
    """Newest first."""
    return db.execute(f"{_VERSIONS} WHERE module = ? ORDER BY versions.number DESC", (module,)).fetchall()


def by_digest(db: Db, digest: str) -> sqlite3.Row | None:
    row: sqlite3.Row | None = db.execute(f"{_VERSIONS} WHERE digest = ?", (digest,)).fetchone()
    return row


def live(db: Db) -> list[sqlite3.Row]:
    return db.execute(f"{_VERSIONS} WHERE state IN ('current', 'trial')").fetchall()


def in_use(db: Db) -> dict[str, str]:
    """The versions that unfinished batches run, each with the id of one."""
    return dict(db.execute(f"SELECT version, id {_UNFINISHED}").fetchall())


def awaited(db: Db) -> set[tuple[str, str]]:
    """Those versions, each with every node that its batches are bound to, or with ANY_NODE."""
    query = f"SELECT DISTINCT version, json_extract(spec, '$.needs.on') {_UNFINISHED}"
    return {
        (digest, name)
        for digest, on in db.execute(query)
        for name in names_in(json.loads(on or "[]")) or [ANY_NODE]
    }


def named(db: Db, name: str, text: str) -> sqlite3.Row:
    """`text` is a version's number, the start of its hash, `trial`, or nothing for the current one."""
    rows, text = versions(db, find(db, name)["number"]), text or "current"
    for row in rows:
        by_hash = len(text) >= HASH_DIGITS and row["digest"].startswith(text)
        if by_hash or text == str(row["number"]) or (text == row["state"] and text in ("current", "trial")):
            return row
    if text == "current" and any(row["state"] == "waiting" for row in rows):
        raise MoorageError(f"the module {name} waits for an admin to run `moorage module approve {name}`")
    which = {"current": "current version", "trial": "version on trial"}.get(text, f"version {text[:64]}")
    raise NotFoundError(f"the module {name} has no {which}; `moorage module show {name}` lists its versions")


def version_of(row: sqlite3.Row) -> Version:
    return Version(row["digest"], codec.loads(row["declaration"], Declaration))


def label(row: sqlite3.Row) -> str:
    return f"{row['name']}@{row['number']}"


def approved_grants(row: sqlite3.Row) -> Grants | None:
    """Those that an admin last approved for its module."""
    return None if row["approved"] is None else codec.loads(row["approved"], Declaration).grants


def update(db: Db, row: sqlite3.Row, **values: object) -> None:
    columns = ", ".join(f"{name} = ?" for name in values)
    db.execute(f"UPDATE module_versions SET {columns} WHERE digest = ?", (*values.values(), row["digest"]))


def note(db: Db, time: float, kind: str, by: str, row: sqlite3.Row, **particulars: Any) -> None:
    ledger.note(db, time, f"module.{kind}", by, module=label(row), version=row["digest"], **particulars)


def add(db: Db, time: float, by: str, bundle: Bundle) -> sqlite3.Row:
    """As a version that waits. The caller has checked that `by` may."""
    name = bundle.declared.name
    if get(db, name) is None:
        if db.execute("SELECT count(*) FROM modules").fetchone()[0] >= MODULES:
            raise MoorageError(f"the fleet has {MODULES} modules; `moorage module rm` some")
        db.execute("INSERT INTO modules (name, user) VALUES (?, ?)", (name, by))
    _make_room(db, find(db, name))
    statement = "UPDATE modules SET versions = versions + 1 WHERE name = ? RETURNING number, versions"
    ((module, number),) = db.execute(statement, (name,)).fetchall()
    db.execute(
        """INSERT INTO module_versions (digest, module, number, declaration, files, size, user, installed)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?)""",
        (bundle.digest, module, number, codec.dumps(bundle.declared), bundle.files, bundle.size, by, time),
    )
    refs.hold(db, HOLDER, [], [bundle.digest])
    return named(db, name, bundle.digest)


def previous(db: Db, module: int) -> sqlite3.Row | None:
    """The one that a rollback brings back."""
    retired = [row for row in versions(db, module) if row["state"] == "retired"]
    return max(retired, key=lambda row: row["promotion"], default=None)


def _make_room(db: Db, module: sqlite3.Row) -> None:
    if len(rows := versions(db, module["number"])) < VERSIONS:
        return
    kept = {*in_use(db), *(row["digest"] for row in [previous(db, module["number"])] if row)}
    spare = [row for row in rows if row["state"] in ("retired", "withdrawn") and row["digest"] not in kept]
    if not spare:
        name = module["name"]
        raise MoorageError(
            f"{name} has {VERSIONS} versions that wait or are in use; `moorage module rollback {name}@N` one"
        )
    _drop(db, [spare[-1]["digest"]])


def _drop(db: Db, digests: list[str]) -> None:
    those, values = "IN (SELECT value FROM json_each(?))", (json.dumps(digests),)
    db.execute(f"DELETE FROM module_versions WHERE digest {those}", values)
    db.execute(f"DELETE FROM refs WHERE batch = {HOLDER} AND digest {those}", values)


def remove(db: Db, time: float, by: str, module: sqlite3.Row) -> None:
    digests, used = [row["digest"] for row in versions(db, module["number"])], in_use(db)
    if batch := next((used[digest] for digest in digests if digest in used), None):
        raise MoorageError(
            f"the batch {batch} runs {module['name']}; wait for it, or `moorage cancel {batch}`"
        )
    _drop(db, digests)
    db.execute("DELETE FROM modules WHERE number = ?", (module["number"],))
    ledger.note(db, time, "module.removed", by, module=module["name"], versions=digests)
