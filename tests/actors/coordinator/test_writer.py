"""What the writer says of a change is what the file holds, whatever SQLite does to the transaction."""

import sqlite3
import threading
from contextlib import asynccontextmanager, closing

import pytest
import trio

from moorage.actors.coordinator.record.database import connect
from moorage.actors.coordinator.record.writer import Record, StorageError
from moorage.runtime.supervisor import Child, open_supervisor


@asynccontextmanager
async def running(record):
    async with open_supervisor() as supervisor:
        await supervisor.start(Child("record", record.run, record.mailbox))
        yield record


async def write_together(record, *statements):
    """The kind of error that each got, and what was kept. They queue while another write holds the writer."""
    errors, entered, queued = {}, threading.Event(), threading.Event()

    async def write(statement):
        try:
            await record.write(lambda db: db.execute(statement).fetchall())
        except (StorageError, sqlite3.Error) as error:
            errors[statement] = type(error)

    async with running(record), trio.open_nursery() as nursery:
        try:
            nursery.start_soon(record.write, lambda _: (entered.set(), queued.wait()))
            await trio.to_thread.run_sync(entered.wait)
            for count, statement in enumerate(statements, 1):
                nursery.start_soon(write, statement)
                while len(record.mailbox) < count:
                    await trio.lowlevel.checkpoint()
        finally:
            queued.set()
    with closing(connect(record.path, write=False)) as db:
        kept = [name for (name,) in db.execute("SELECT name FROM facts ORDER BY name")]
    return [errors.get(statement) for statement in statements], kept


def fact(name, on_conflict="ABORT"):
    return f"INSERT OR {on_conflict} INTO facts VALUES ('{name}', '')"


async def test_a_change_that_fails_takes_no_other_with_it(tmp_path):
    told, kept = await write_together(Record(tmp_path / "record"), fact("a"), fact("a", "FAIL"), fact("b"))
    assert told == [None, sqlite3.IntegrityError, None] and kept == ["a", "b"]


async def test_once_sqlite_has_rolled_all_back_no_later_change_is_kept_and_refused(tmp_path):
    """It does the same when it runs out of memory."""
    changes = fact("a"), fact("a", "ROLLBACK"), fact("b")
    assert await write_together(Record(tmp_path / "record"), *changes) == ([StorageError] * 3, [])


async def test_the_writer_has_the_lock_before_it_reads(tmp_path):
    """SQLite does not wait for a lock that a transaction asks for after its first read."""

    def intrude(_):
        other = sqlite3.connect(tmp_path / "record", timeout=0)
        with closing(other), pytest.raises(sqlite3.OperationalError, match="locked"):
            other.execute("BEGIN IMMEDIATE")

    async with running(Record(tmp_path / "record")) as record:
        await record.write(intrude)


async def test_a_damaged_record_is_called_that(tmp_path):
    with closing(connect(path := tmp_path / "record", write=True)) as db:
        (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'facts'").fetchone()
        (size,) = db.execute("PRAGMA page_size").fetchone()
    content = bytearray(path.read_bytes())
    content[(page - 1) * size : page * size] = b"\xff" * size
    path.write_bytes(content)
    async with running(Record(path)) as record:
        with pytest.raises(StorageError, match=r"malformed.*restore a backup"):
            await record.write(lambda db: db.execute(fact("a")))
