"""Retention: forgetting old batches, the blobs that only they held, and the ledger's oldest entries."""

import logging
import time
from functools import partial
from typing import Any

import trio

from moorage.actors.coordinator.record import ledger
from moorage.actors.coordinator.record.schema import Db
from moorage.actors.coordinator.record.writer import Record, StorageError
from moorage.actors.coordinator.stdin import Spools
from moorage.model.files import decode_manifest, digests_of
from moorage.runtime.actor import Actor
from moorage.runtime.blobs import BlobStore

log = logging.getLogger(__name__)

FIRST_SECONDS = 60
PERIOD_SECONDS = 3600
UNCLAIMED_SECONDS = 86400
"""How long an upload may wait for the submission or result that names it."""
BATCHES_AT_ONCE = 100


class Collector:
    def __init__(self, record: Record, blobs: BlobStore, spools: Spools, retention_seconds: float) -> None:
        self._record = record
        self._blobs = blobs
        self._spools = spools
        self._retention_seconds = retention_seconds
        self.pause = trio.Semaphore(1)
        """Hold this, and nothing is removed."""

    async def run(self, me: Actor) -> None:
        me.ready()
        await trio.sleep(min(FIRST_SECONDS, self._retention_seconds))
        while True:
            try:
                await self.collect(ledger.COORDINATOR)
            except StorageError as error:
                log.error("%s", error)
            await trio.sleep(min(PERIOD_SECONDS, max(self._retention_seconds / 4, 1)))

    async def collect(self, user: str, older_than_seconds: float | None = None) -> dict[str, Any]:
        """`older_than_seconds` applies to batches. The ledger always keeps the whole retention period."""
        async with self.pause:
            now = time.time()
            age = self._retention_seconds if older_than_seconds is None else older_than_seconds
            report = {"batches": 0, "jobs": 0, "blobs": 0, "bytes": 0}
            released: dict[str, float] = {}
            while gone := await self._record.write(partial(self._forget, user, now, now - age, released)):
                for batch_id, jobs in gone:
                    report["batches"] += 1
                    report["jobs"] += jobs
                    report["bytes"] += self._spools.remove(batch_id)
            blobs, size = await self._record.read(partial(self._sweep, now, released))
            trimmed = await self._record.write(partial(self._trim, user, now))
            return report | {"blobs": blobs, "bytes": report["bytes"] + size, "ledger_entries": trimmed}

    def _named(self, db: Db, where: str = "", *values: int) -> set[str]:
        named = set()
        for digest, manifest in db.execute(f"SELECT DISTINCT digest, manifest FROM refs {where}", values):
            named.add(digest)
            if manifest and digest in self._blobs:
                named.update(digests_of(decode_manifest(self._blobs.read(digest))))
        return named

    def _forget(
        self, user: str, now: float, before: float, released: dict[str, float], db: Db
    ) -> list[tuple[str, int]]:
        query = """SELECT number, id, total, coalesce(finished, submitted) FROM batches
            WHERE (state = 'done' AND finished < ? OR state = 'open' AND submitted < ?)
            AND number NOT IN (SELECT on_batch FROM waits) LIMIT ?"""
        rows = db.execute(query, (before, now - UNCLAIMED_SECONDS, BATCHES_AT_ONCE)).fetchall()
        for number, _, _, finished in rows:
            for digest in self._named(db, "WHERE batch = ?", number):
                released[digest] = max(finished, released.get(digest, 0))
            for table in "jobs", "results", "refs", "exclusions":
                db.execute(f"DELETE FROM {table} WHERE batch = ?", (number,))
            db.execute("DELETE FROM batches WHERE number = ?", (number,))
        if rows:
            ledger.note(db, now, "batches.forgotten", user, batches=[row["id"] for row in rows])
        return [(row["id"], row["total"]) for row in rows]

    def _sweep(self, now: float, released: dict[str, float], db: Db) -> tuple[int, int]:
        """A blob asked about since its last holder finished is about to be held again, so it stays."""
        held, count, size = self._named(db), 0, 0
        for blob in self._blobs:
            unclaimed_since = max(released.get(blob.digest, 0), now - UNCLAIMED_SECONDS)
            if blob.digest not in held and self._blobs.remove(blob.digest, unused_since=unclaimed_since):
                count, size = count + 1, size + blob.size
        self._blobs.drop_partial(now - UNCLAIMED_SECONDS)
        return count, size

    def _trim(self, user: str, now: float, db: Db) -> int:
        trimmed = ledger.trim(db, now, user, now - self._retention_seconds)
        # Python steps a statement with no result columns once, and each step frees one page.
        for _ in range(db.execute("PRAGMA freelist_count").fetchone()[0]):
            db.execute("PRAGMA incremental_vacuum(1)").fetchall()
        return trimmed
