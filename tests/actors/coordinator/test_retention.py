import os
import threading

import pytest
import trio

from moorage.actors.coordinator.collector import Collector
from moorage.actors.coordinator.record import attempts, ledger, refs, retention, submissions, writer
from moorage.actors.coordinator.record.ids import resolve
from moorage.actors.coordinator.record.writer import Record
from moorage.actors.coordinator.stdin import Spools
from moorage.model.jobs import Job, Outcome, Spec
from moorage.runtime.blobs import BlobStore
from moorage.runtime.supervisor import Child, open_supervisor

JOBS = 3000
TABLES = "batches", "jobs", "results", "refs", "forgotten"


@pytest.fixture
async def record(tmp_path):
    record = Record(tmp_path / "record.db")
    async with open_supervisor() as supervisor:
        await supervisor.start(Child("record", record.run, record.mailbox))
        yield record


@pytest.fixture
def collector(record, tmp_path):
    return Collector(record, BlobStore(tmp_path / "blobs"), Spools(tmp_path / "stdin"), 60)


def old_work(db):
    key = os.urandom(16).hex()
    piece = submissions.Submission(key, Spec(("x",)), JOBS, 1, [0] * JOBS, [Job()] * JOBS)
    refs.hold(db, submissions.take(db, 1, "ann", piece), [f"{n:064x}" for n in range(JOBS)], [])
    attempts.stop(db, 1, "ann", resolve(db, key[:12]), Outcome("cancelled"))
    ledger.append(db, 1, [("job.succeeded", "ann", {})] * JOBS)


def rows(db):
    return {table: db.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in TABLES}


async def test_old_work_goes_in_small_pieces_and_its_pages_are_given_back(record, collector, monkeypatch):
    monkeypatch.setattr(retention, "ROWS_AT_ONCE", 500)
    monkeypatch.setattr(retention, "PAGES_AT_ONCE", 20)
    monkeypatch.setattr(ledger, "TRIMMED_AT_ONCE", 500)

    def pages(db):
        return db.execute("PRAGMA page_count").fetchone()[0]

    empty, write, changes = await record.read(pages), record.write, []
    await write(old_work)

    async def counted(change):
        def count(db):
            before, value = db.total_changes, change(db)
            changes.append(db.total_changes - before)
            return value

        return await write(count)

    monkeypatch.setattr(record, "write", counted)
    report = await collector.collect("ann")
    assert (report["batches"], report["jobs"], report["ledger_entries"]) == (1, JOBS, JOBS + 2)
    assert max(changes) <= 502
    assert await record.read(rows) == dict.fromkeys(TABLES, 0)
    assert await record.read(pages) <= empty + 2
    assert (await record.read(ledger.verify))["ok"]


async def test_forgetting_that_was_cut_short_is_finished_the_next_time(record, collector):
    await record.write(old_work)
    await record.write(lambda db: retention.forget(db, 2, "ann", 2, 2))
    assert (await record.read(rows))["jobs"] == JOBS
    await collector.collect("ann")
    assert await record.read(rows) == dict.fromkeys(TABLES, 0)


async def test_a_damaged_list_of_files_stops_a_collection_and_nothing_else(record, tmp_path, caplog):
    blobs = BlobStore(tmp_path / "blobs")
    damaged = blobs.add(b"no longer a manifest").digest
    await record.write(lambda db: refs.hold(db, 1, [], [damaged]))
    async with open_supervisor() as supervisor:
        collector = Collector(record, blobs, Spools(tmp_path / "stdin"), 0.01)
        await supervisor.start(Child("collector", collector.run))
        while not caplog.records:
            await trio.sleep(0.01)
    assert [each.name for each in caplog.records] == ["moorage.actors.coordinator.collector"]
    assert damaged in blobs


async def test_readers_that_always_overlap_do_not_let_the_log_grow(record, monkeypatch):
    monkeypatch.setattr(writer, "LOG_BYTES", 1 << 20)
    monkeypatch.setattr(writer, "READERS_WAIT_MILLISECONDS", 60_000)
    bound_log, committed = record._bound_log, threading.Semaphore(0)
    monkeypatch.setattr(record, "_bound_log", lambda db: (committed.release(), bound_log(db)))

    def linger(reading, db):
        """It holds its snapshot across the next commit."""
        ledger.head(db)
        reading.set()
        committed.acquire()

    for _ in range(40):
        async with trio.open_nursery() as nursery:
            reading = threading.Event()
            nursery.start_soon(record.read, lambda db, reading=reading: linger(reading, db))
            await trio.to_thread.run_sync(reading.wait)
            await record.write(lambda db: ledger.note(db, 1, "filler", "ann", text="x" * (200 << 10)))
        assert os.path.getsize(f"{record.path}-wal") < 2 << 20
