"""The record's actor, which commits everyone's changes together, and the readers beside it."""

import math
import os
import sqlite3
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

import trio
from attrs import define

from moorage.actors.coordinator.record.database import Db, atomically, connect
from moorage.model.errors import MoorageError
from moorage.runtime.actor import Actor
from moorage.runtime.mailbox import Mailbox, Request

R = TypeVar("R")

READERS = 4
LOG_BYTES = 64 << 20
"""Readers that always overlap keep SQLite from ever starting its log afresh. Past this, it waits for them."""
READERS_WAIT_MILLISECONDS = 500


class StorageError(MoorageError):
    """The disk refused. Nothing of the transaction was kept."""


@define(eq=False)
class _Write(Request[R], Generic[R]):
    change: Callable[[Db], R]


class Record:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.news = trio.Event()
        """Set, and replaced, after each commit."""
        self.changed_at = -math.inf
        self.mailbox: Mailbox[_Write[Any]] = Mailbox("the record", 256)
        self._idle_readers: list[Db] = []
        self._reading = trio.CapacityLimiter(READERS)
        self._writing = trio.CapacityLimiter(1)
        self._commits = 0
        self._log_limit_bytes = LOG_BYTES

    async def write(self, change: Callable[[Db], R]) -> R:
        """Run `change` in the writer's thread, and return its result once that is on the disk."""
        return await _Write(change).ask(self.mailbox)

    async def read(self, view: Callable[[Db], R]) -> R:
        """Run `view` in a thread, on one snapshot of what has been committed."""
        return await trio.to_thread.run_sync(self._read, view, limiter=self._reading)

    def _read(self, view: Callable[[Db], R]) -> R:
        try:
            db = self._idle_readers.pop()
        except IndexError:
            db = connect(self.path, write=False)
        try:
            with atomically(db):
                return view(db)
        finally:
            self._idle_readers.append(db)

    async def run(self, me: Actor) -> None:
        me.describe = lambda: {"commits": self._commits}
        db = await trio.to_thread.run_sync(lambda: connect(self.path, write=True))
        try:
            me.ready()
            while True:
                writes = await self.mailbox.receive_all()
                results = await trio.to_thread.run_sync(self._commit, db, writes, limiter=self._writing)
                for write, (value, error) in zip(writes, results, strict=True):
                    if error is None:
                        write.reply(value)
                    else:
                        write.refuse(error)
                self.news.set()
                self.news, self.changed_at = trio.Event(), trio.current_time()
        finally:
            while self._idle_readers:
                self._idle_readers.pop().close()
            db.close()

    def _commit(self, db: Db, writes: list[_Write[Any]]) -> list[tuple[Any, Exception | None]]:
        results: list[tuple[Any, Exception | None]] = []
        several = len(writes) > 1
        try:
            # A write by itself needs no savepoint, for which SQLite would copy each page that it changes.
            with atomically(db, lock=True) if several else nullcontext():
                for write in writes:
                    try:
                        with atomically(db, lock=True):
                            value = write.change(db)
                        results.append((value, None))
                    except Exception as error:
                        # Where SQLite has rolled everything back, each later write would commit by itself.
                        if _is_of_the_file(error) or (several and not db.in_transaction):
                            raise
                        results.append((None, error))
        except (sqlite3.Error, OSError, MemoryError) as error:
            step = ", and restore a backup" if _is_damage(error) else ", and its free space"
            said = str(error) or "out of memory"
            cause = f"the coordinator cannot write to {self.path}: {said}. Check that disk{step}."
            return [(None, StorageError(cause)) for _ in writes]
        self._commits += 1
        with suppress(sqlite3.OperationalError, OSError):  # The commit stands, and the next one will tell.
            self._bound_log(db)
        return results

    def _bound_log(self, db: Db) -> None:
        """A long reader, such as a backup, is waited for only once in each further LOG_BYTES."""
        if (size := os.stat(f"{self.path}-wal").st_size) < LOG_BYTES:
            self._log_limit_bytes = LOG_BYTES
        elif size >= self._log_limit_bytes:
            self._log_limit_bytes = size + LOG_BYTES
            (usual,) = db.execute("PRAGMA busy_timeout").fetchone()
            db.execute(f"PRAGMA busy_timeout = {READERS_WAIT_MILLISECONDS}")
            try:
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            finally:
                db.execute(f"PRAGMA busy_timeout = {usual}")


def _is_damage(error: Exception) -> bool:
    """Python has no narrower class for SQLITE_CORRUPT and SQLITE_NOTADB."""
    return type(error) is sqlite3.DatabaseError


def _is_of_the_file(error: Exception) -> bool:
    return isinstance(error, sqlite3.OperationalError | OSError) or _is_damage(error)
