"""Sessions' snapshots in the record, and the forks that are made from them.

A snapshot that was removed keeps its row, with no session, until no fork has yet to unpack it.
"""

import json
from collections.abc import Sequence
from typing import TypedDict

from attrs import frozen

from moorage.actors.coordinator.record import ledger, prompts, sessions, transcripts
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.sessions import Row
from moorage.model.errors import FieldError, MoorageError, NotFoundError
from moorage.model.sessions import Charter
from moorage.model.snapshots import FORMAT, SNAPSHOTS_PER_SESSION, Mark, check_name, unpacking
from moorage.model.transcript import Notice
from moorage.runtime import codec

INHERITED_BYTES = 32 << 20
"""Of a transcript, by a fork. So the copy is brief, and a session whose transcript is full can go on."""


@frozen
class Taken:
    digest: str
    size: int
    unpacked: int
    mark: Mark
    format: int = FORMAT


class Snapshot(TypedDict):
    """Never with its hash, by which any viewer could read it."""

    name: str
    taken: float
    size: int
    unpacked_bytes: int
    prompts: int
    """How many the session had had."""
    mid_turn: bool


def mark_of(db: Db, session: Row) -> Mark:
    query = "SELECT coalesce(max(number), 0) FROM prompts WHERE session = ?"
    (last,) = db.execute(query, (session["number"],)).fetchone()
    unfinished = tuple(turn["prompt"] for turn in prompts.open_turns(db, session))
    return Mark(session["conversation"], session["entries"], last, unfinished)


def taken_of(row: Row) -> Taken:
    return Taken(row["digest"], row["size"], row["unpacked"], codec.loads(row["mark"], Mark), row["format"])


def shown(row: Row) -> Snapshot:
    mark = taken_of(row).mark
    return Snapshot(
        name=row["name"],
        taken=row["taken"],
        size=row["size"],
        unpacked_bytes=row["unpacked"],
        prompts=mark.prompts,
        mid_turn=bool(mark.unfinished),
    )


def of(db: Db, session: Row) -> list[Row]:
    """Oldest first."""
    query = "SELECT * FROM snapshots WHERE session = ? ORDER BY number"
    return db.execute(query, (session["number"],)).fetchall()


def get(db: Db, session: Row, name: str) -> Row:
    if found := next((row for row in of(db, session) if row["name"] == name), None):
        return found
    raise NotFoundError(
        f"the session has no snapshot named {name[:80]!r}; "
        f"`moorage session snapshots list {session['id']}` shows them"
    )


def free_name(db: Db, session: Row, wanted: str) -> str:
    """With none wanted, the next number."""
    if len(names := [row["name"] for row in of(db, session)]) >= SNAPSHOTS_PER_SESSION:
        raise MoorageError(
            f"it has {SNAPSHOTS_PER_SESSION} snapshots; remove some with `moorage session snapshots rm`"
        )
    check_name(name := wanted or str(max((int(each) for each in names if each.isdigit()), default=0) + 1))
    if name in names:
        raise FieldError("name", f"the session already has a snapshot named {name}; choose another --name")
    return name


def _insert(db: Db, time: float, session: int | None, name: str, key: str, taken: Taken) -> Row:
    stored = taken.digest, taken.size, taken.unpacked, taken.format, codec.dumps(taken.mark)
    statement = "INSERT INTO snapshots VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING *"
    row: Row = db.execute(statement, (session, name, key, time, *stored)).fetchall()[0]
    return row


def add(
    db: Db, time: float, by: str, session: Row, name: str, key: str, taken: Taken, kept: Sequence[str]
) -> Row:
    """`kept` names the secrets that it was allowed to hold."""
    row = _insert(db, time, session["number"], name := free_name(db, session, name), key, taken)
    sessions.hold(db, session, [taken.digest])
    particulars = {"session": session["id"], "snapshot": name, "size": taken.size, "secrets": kept}
    ledger.note(db, time, "snapshot.taken", by, **particulars)
    return row


def add_passing(db: Db, time: float, taken: Taken) -> None:
    """One that is only for a fork to unpack."""
    _insert(db, time, None, "", "", taken)


def remove(db: Db, time: float, by: str, session: Row, name: str) -> None:
    row = get(db, session, name)
    db.execute("UPDATE snapshots SET session = NULL WHERE number = ?", (row["number"],))
    db.execute("DELETE FROM refs WHERE batch = ? AND digest = ?", (-session["number"], row["digest"]))
    ledger.note(db, time, "snapshot.removed", by, session=session["id"], snapshot=name)


def expire(db: Db) -> list[str]:
    """Forget those that nothing needs, and return their blobs."""
    statement = """DELETE FROM snapshots WHERE session IS NULL AND digest NOT IN (
        SELECT digest FROM sessions CROSS JOIN refs ON batch = -sessions.number WHERE furnished = 0
    ) RETURNING digest"""
    if digests := [digest for (digest,) in db.execute(statement).fetchall()]:
        db.execute(
            "DELETE FROM refs WHERE digest IN (SELECT value FROM json_each(?))", (json.dumps(digests),)
        )
    return digests


def fork(db: Db, time: float, parent: Row, key: str, charter: Charter, taken: Taken, name: str) -> Row:
    """`name` is the snapshot's, if it has one."""
    image, mark = charter.spec.image, taken.mark
    same_image = image == (old := sessions.charter_of(parent).spec.image)
    steps = [unpacking(taken.digest, taken.format, in_guest=image is not None, same_image=same_image)]
    row = sessions.create(db, time, parent["user"], key, charter, steps, json.loads(parent["origin"]))
    sessions.update(db, row, conversation=mark.conversation)
    query = "SELECT digest FROM refs WHERE batch = ? AND digest NOT IN (SELECT digest FROM snapshots)"
    held = {digest for (digest,) in db.execute(query, (-parent["number"],))}
    sessions.hold(db, row, list(held.difference(old.files.values() if old else ())))
    left_out = _inherit(db, parent, row, mark)
    for prompt in mark.unfinished:
        transcripts.end_turn(db, time, row, prompt, "stopped", "the snapshot was taken before it ended")
    db.execute("UPDATE sessions SET inherited = entries WHERE number = ?", (row["number"],))
    source = f"the snapshot {name} of the session {parent['id']}" if name else f"the session {parent['id']}"
    rest = f", whose first {left_out:,} entries were not copied" if left_out else ""
    transcripts.append(db, time, row, Notice(f"This is a fork of {source}{rest}"))
    return row


def _inherit(db: Db, parent: Row, child: Row, mark: Mark) -> int:
    """Copy the prompts and the transcript. Returns how many of the oldest entries are left out."""
    query = "SELECT seq, length(body) + 50 FROM transcript WHERE session = ? AND seq <= ? ORDER BY seq DESC"
    size = skipped = 0
    for seq, length in db.execute(query, (parent["number"], mark.entries)):
        if size + length > INHERITED_BYTES:
            skipped = seq
            break
        size += length
    values = {"parent": parent["number"], "child": child["number"], "skipped": skipped}
    db.execute(
        """INSERT INTO transcript SELECT :child, seq - :skipped, time, kind, body FROM transcript
        WHERE session = :parent AND seq > :skipped AND seq <= :last""",
        values | {"last": mark.entries},
    )
    db.execute(
        """INSERT INTO prompts (session, number, key, text, submitted, entry, ended, reason, detail)
        SELECT :child, number, key, iif(entry <= :skipped, '""', text), submitted, max(entry - :skipped, 1),
            ended, reason, detail
        FROM prompts WHERE session = :parent AND number <= :last""",
        values | {"last": mark.prompts},
    )
    sessions.update(db, child, entries=mark.entries - skipped, bytes=size)
    return skipped
