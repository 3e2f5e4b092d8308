"""A connection to the record: opening it, which brings an older file up to date, and writing through it."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from itertools import chain
from pathlib import Path

from moorage.actors.coordinator.record.schema import MIGRATIONS
from moorage.model.errors import MoorageError

Db = sqlite3.Connection

APPLICATION_ID = 0x4D4F4F52
OLDEST_SQLITE = 3, 35
"""For RETURNING, and ON CONFLICT with no target."""

_ROWS_AT_ONCE = 256, 64, 16, 4, 1
"""Few sizes, so that each statement is compiled once."""


def connect(path: Path | str, *, write: bool) -> Db:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise MoorageError(
            f"a coordinator needs SQLite {'.'.join(map(str, OLDEST_SQLITE))} or later, and this Python has "
            f"{sqlite3.sqlite_version}; use one of Moorage's installers, or a Python from uv or conda"
        )
    try:
        with ExitStack() as unless_open:
            db = sqlite3.connect(path, isolation_level=None, check_same_thread=False, cached_statements=256)
            unless_open.callback(db.close)
            db.row_factory = sqlite3.Row
            if write:
                _prepare(db, path)
            else:
                db.execute("PRAGMA query_only = ON")
            unless_open.pop_all()
    except sqlite3.DatabaseError as error:
        raise MoorageError(f"the record {path} cannot be opened: {error}") from error
    return db


def is_outdated(path: Path) -> bool:
    """Whether opening it to write would migrate it."""
    if not path.exists():
        return False
    with closing(connect(path, write=False)) as db, suppress(sqlite3.DatabaseError):
        return bool(0 < db.execute("PRAGMA user_version").fetchone()[0] < len(MIGRATIONS))
    return False


def _prepare(db: Db, path: Path | str) -> None:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > len(MIGRATIONS):
        raise MoorageError(f"the record {path} was written by a newer Moorage; upgrade this one")
    db.execute("PRAGMA auto_vacuum = INCREMENTAL")  # It takes effect only before the first table.
    db.execute("PRAGMA journal_mode = WAL")
    db.execute("PRAGMA synchronous = FULL")
    db.execute("PRAGMA fullfsync = ON")  # On macOS a plain fsync stops at the drive's cache.
    db.execute(f"PRAGMA journal_size_limit = {16 << 20}")
    for number, step in enumerate(MIGRATIONS[version:], version + 1):
        stamp = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {number};"
        db.executescript(f"BEGIN IMMEDIATE; {step} {stamp} COMMIT;")


def execute_rows(db: Db, statement: str, rows: Sequence[tuple[object, ...]]) -> None:
    """Run a statement whose `{}` stands for a list of values, on many rows at once. `executemany` would give
    up the interpreter's lock at each row, and must then win it back from the event loop.

    Say `OR FAIL`: else SQLite copies the pages that it touches, in order to undo this one statement."""
    start = 0
    for count in _ROWS_AT_ONCE:
        while len(rows) - start >= count:
            values = list(chain.from_iterable(rows[start : start + count]))
            db.execute(_with_values(statement, count, len(rows[0])), values)
            start += count


@cache
def _with_values(statement: str, rows: int, columns: int) -> str:
    return statement.format(",".join([f"({','.join('?' * columns)})"] * rows))


@contextmanager
def atomically(db: Db, *, lock: bool = False) -> Iterator[None]:
    """A transaction, or within one, a part that can fail alone. With `lock` it first waits for the right to
    write. SQLite would not wait for that after a read, and even a reader may hold it for a moment."""
    outermost = not db.in_transaction
    db.execute(("BEGIN IMMEDIATE" if lock else "BEGIN") if outermost else "SAVEPOINT part")
    try:
        yield
        db.execute("COMMIT" if outermost else "RELEASE part")
    except BaseException:
        if db.in_transaction:  # After some errors, such as a full disk, SQLite has rolled back already.
            db.execute("ROLLBACK" if outermost else "ROLLBACK TO part")
            if not outermost:
                db.execute("RELEASE part")
        raise
