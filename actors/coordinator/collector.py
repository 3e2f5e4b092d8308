"""Retention: forgetting old batches, the blobs that only they held, and the ledger's oldest entries."""

import logging
import math
import sqlite3
import time
from functools import partial
from typing import Any

import trio

from moorage.actors.coordinator.record import ledger, retention
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.writer import Record
from moorage.actors.coordinator.stdin import Spools
from moorage.model.errors import MoorageError
from moorage.model.files import decode_manifest, digests_of
from moorage.runtime.actor import Actor
from moorage.runtime.blobs import BlobStore

log = logging.getLogger(__name__)

FIRST_SECONDS = 60
PERIOD_SECONDS = 3600
UNCLAIMED_SECONDS = 86400
"""How long an upload may wait for the submission or result that names it."""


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
            except (MoorageError, OSError) as error:  # A crash would restart the API and the console too.
                log.error("nothing more is collected for now: %s", error)
            await trio.sleep(min(PERIOD_SECONDS, max(self._retention_seconds / 4, 1)))

    async def collect(self, user: str, older_than_seconds: float | None = None) -> dict[str, Any]:
        """`older_than_seconds` applies to batches. The ledger always keeps the whole retention period."""
        from moorage.actors.coordinator.record import snapshots  # A start does not wait for it.

        async with self.pause:
            now = time.time()
            age = self._retention_seconds if older_than_seconds is None else older_than_seconds
            report = {"batches": 0, "jobs": 0, "blobs": 0, "freed_bytes": 0}
            released: dict[str, float] = {}
            forget = partial(
                retention.forget,
                time=now,
                user=user,
                done_before=now - age,
                open_before=now - UNCLAIMED_SECONDS,
            )
            while gone := await self._record.write(forget):
                await self._record.read(partial(self._release, gone, released))
                for batch in gone:
                    report["batches"] += 1
                    report["jobs"] += batch["total"]
                    report["freed_bytes"] += self._spools.remove(batch["id"])
            while await self._record.write(retention.purge):
                pass
            released |= dict.fromkeys(await self._record.write(snapshots.expire), math.inf)
            held = await self._record.read(self._named)
            blobs, size = await trio.to_thread.run_sync(self._sweep, now, released, held)
            trimmed = await self._trim(user, now)
            while await self._record.write(retention.shrink):
                pass
            report["freed_bytes"] += size
            return report | {"blobs": blobs, "ledger_entries": trimmed}

    def _named(self, db: Db, where: str = "", *values: int) -> set[str]:
        named = set()
        for digest, manifest in db.execute(f"SELECT DISTINCT digest, manifest FROM refs {where}", values):
            named.add(digest)
            if manifest and digest in self._blobs:
                named.update(digests_of(decode_manifest(self._blobs.read(digest))))
        return named

    def _release(self, gone: list[sqlite3.Row], released: dict[str, float], db: Db) -> None:
        for batch in gone:
            for digest in self._named(db, "WHERE batch = ?", batch["number"]):
                released[digest] = max(batch["since"], released.get(digest, 0))

    def _sweep(self, now: float, released: dict[str, float], held: set[str]) -> tuple[int, int]:
        """A blob asked about since its last holder finished is about to be held again, so it stays."""
        count = size = 0
        for blob in self._blobs:
            unclaimed_since = max(released.get(blob.digest, 0), now - UNCLAIMED_SECONDS)
            if blob.digest not in held and self._blobs.remove(blob.digest, unused_since=unclaimed_since):
                count, size = count + 1, size + blob.size
        self._blobs.drop_partial(now - UNCLAIMED_SECONDS)
        return count, size

    async def _trim(self, user: str, now: float) -> int:
        trim, total = partial(ledger.trim, time=now, by=user, before=now - self._retention_seconds), 0
        while (count := await self._record.write(trim)) == ledger.TRIMMED_AT_ONCE:
            total += count
        return total + count
