"""The hash-chained account of what was done. Each entry is written with the change that it records.

An entry is stored as JSON text. Its hash is the SHA-256, in hex, of the previous hash in hex followed by
that text. Old entries are trimmed only behind a `ledger.trimmed` entry that holds the last one's hash,
so the chain always has a start that the chain itself vouches for.
"""

import json
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any, TypedDict

from moorage.actors.coordinator.record.database import Db, execute_rows
from moorage.model.access import Author
from moorage.runtime import codec

GENESIS = "0" * 64
COORDINATOR = "coordinator"
TRIMMED_AT_ONCE = 5000

Event = tuple[str, str, dict[str, Any]]
"""Its kind, who did it, and the particulars."""


def _chain(previous: str, entry: str) -> str:
    return sha256((previous + entry).encode()).hexdigest()


def _rows(db: Db, clauses: str = "ORDER BY seq", *values: int) -> Iterator[tuple[int, str, str]]:
    """Read as bytes, for SQLite's own decoding fails on text that was damaged."""
    query = f"SELECT seq, CAST(entry AS BLOB), CAST(hash AS BLOB) FROM ledger {clauses}"
    for seq, entry, stored in db.execute(query, values):
        yield seq, entry.decode(errors="replace"), stored.decode(errors="replace")


def head(db: Db) -> tuple[int, str]:
    rows = list(_rows(db, "ORDER BY seq DESC LIMIT 1"))
    return (rows[0][0], rows[0][2]) if rows else (0, GENESIS)


def append(db: Db, time: float, events: Iterable[Event]) -> None:
    seq, previous = head(db)
    rows, time = [], round(time, 3)
    for kind, by, particulars in events:
        seq += 1
        if type(by) is Author:
            particulars = {"via": by.token, **particulars}
        entry = codec.encode({"seq": seq, "time": time, "kind": kind, "by": by, **particulars})
        previous = _chain(previous, entry)
        rows.append((seq, entry, previous))
    execute_rows(db, "INSERT OR FAIL INTO ledger VALUES {}", rows)


def note(db: Db, time: float, kind: str, by: str, /, **particulars: Any) -> None:
    append(db, time, [(kind, by, particulars)])


def _parse(text: str) -> dict[str, Any]:
    """Whoever altered an entry need not have left it readable."""
    try:
        entry = json.loads(text)
    except ValueError:
        entry = None
    return entry if isinstance(entry, dict) else {"kind": "unreadable"}


def entries(db: Db, after: int, limit: int) -> list[dict[str, Any]]:
    """A negative `after` counts back from the head."""
    if after < 0:
        after += head(db)[0]
    rows = _rows(db, "WHERE seq > ? ORDER BY seq LIMIT ?", after, limit)
    return [_parse(entry) | {"seq": seq, "hash": stored} for seq, entry, stored in rows]


def these(db: Db, numbers: list[int]) -> list[dict[str, Any]]:
    """Newest first."""
    rows = _rows(db, f"WHERE seq IN ({','.join('?' * len(numbers))}) ORDER BY seq DESC", *numbers)
    return [_parse(entry) | {"seq": seq, "hash": stored} for seq, entry, stored in rows]


def trim(db: Db, time: float, by: str, before: float) -> int:
    """Drop some entries older than `before`, but never one that fails to verify: that is evidence."""
    start, previous = _start(db)
    through = start
    for seq, entry, stored in _rows(db, "ORDER BY seq LIMIT ?", TRIMMED_AT_ONCE):
        sound = seq == through + 1 and _chain(previous, entry) == stored
        if not (sound and isinstance(written := _parse(entry).get("time"), int | float) and written < before):
            break
        through, previous = seq, stored
    if through > start:
        note(db, time, "ledger.trimmed", by, through=through, through_hash=previous)
        db.execute("INSERT OR REPLACE INTO facts VALUES ('ledger_trimmed', ?)", (head(db)[0],))
        db.execute("DELETE FROM ledger WHERE seq <= ?", (through,))
    return through - start


def _start(db: Db) -> tuple[int, str]:
    """The entry that the kept ones follow. The fact only says where to start looking for the last trim."""
    first = db.execute("SELECT min(seq) FROM ledger").fetchone()[0]
    if first not in (None, 1):
        hint = db.execute("SELECT CAST(value AS INTEGER) FROM facts WHERE name = 'ledger_trimmed'").fetchone()
        trims = """WHERE seq <= ? AND entry LIKE '%"kind":"ledger.trimmed"%' ORDER BY seq DESC"""
        for _, text, _ in _rows(db, trims, hint[0] if hint else head(db)[0]):
            entry = _parse(text)
            if entry.get("kind") == "ledger.trimmed" and isinstance(entry.get("through"), int):
                return entry["through"], str(entry.get("through_hash"))
    return 0, GENESIS


class Verdict(TypedDict):
    ok: bool
    entries: int
    first: int
    head: str
    bad_entry: int | None
    problem: str
    remaining: int
    """How many entries are still to be checked."""


def verify(db: Db, saved: tuple[int, str] | None = None, after: str = "0:", limit: int = -1) -> Verdict:
    """`saved` is a head from an earlier check: only that can show a cut tail, or a chain written anew.
    To check in stretches, give a `limit`, and the last verdict's head as `after`."""
    start, previous = _start(db)
    last, (reached, _, its_hash) = start, after.partition(":")
    if int(reached) > start:
        last, previous = int(reached), its_hash

    def report(bad: int | None = None, problem: str = "", remaining: int = 0) -> Verdict:
        return Verdict(
            ok=bad is None,
            entries=last - start,
            first=start + 1,
            head=f"{last}:{previous}",
            bad_entry=bad,
            problem=problem,
            remaining=remaining,
        )

    if saved is not None and saved[0] < start:
        return report(
            saved[0], f"the saved head is entry {saved[0]}, and all up to {start} were trimmed since"
        )
    rows = _rows(db, "WHERE seq > ? ORDER BY seq LIMIT ?", last if last > start else -(1 << 63), limit)
    while True:
        if saved is not None and saved[0] == last and saved[1] != previous:
            return report(last, f"entry {last} is not the saved head: it, or one before it, was rewritten")
        if (row := next(rows, None)) is None:
            break
        seq, entry, stored = row
        if seq != last + 1:
            return report(last + 1, f"entry {last + 1} was removed")
        if _chain(previous, entry) != stored:
            return report(last + 1, f"entry {last + 1} was altered")
        last, previous = seq, stored
    if (remaining := head(db)[0] - last) > 0:
        return report(remaining=remaining)
    if saved is not None and saved[0] > last:
        return report(last + 1, f"the tail was cut: the ledger ends at entry {last}, not {saved[0]} or later")
    return report()
