"""When backups are made: on a schedule, and before the record is migrated."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import trio

from moorage.actors.coordinator import archive
from moorage.actors.coordinator.record import ledger
from moorage.actors.coordinator.record.database import Db, is_outdated
from moorage.actors.coordinator.record.writer import Record
from moorage.model.errors import MoorageError
from moorage.model.settings import Settings
from moorage.runtime.actor import Actor

log = logging.getLogger(__name__)

RETRY_SECONDS = 600
_PATTERN = "moorage-????????-??????.backup"


def note(db: Db, user: str, file: str) -> None:
    ledger.note(db, now := time.time(), "backup.made", user, file=file)
    _set(db, {"time": now, "file": file})


def _set(db: Db, fact: dict[str, Any]) -> None:
    db.execute("INSERT OR REPLACE INTO facts VALUES ('backup', ?)", (json.dumps(fact),))


def latest(db: Db) -> dict[str, Any]:
    """Its `time` and `file`, if there was one, and an `error` if the schedule has failed since."""
    row = db.execute("SELECT value FROM facts WHERE name = 'backup'").fetchone()
    fact: dict[str, Any] = json.loads(row[0]) if row else {"time": None, "file": None}
    return fact


def before_migration(folder: Path) -> None:
    if is_outdated(folder / archive.RECORD):
        path = folder.parent / f"before-upgrade-{time.strftime('%Y%m%d-%H%M%S')}.backup"
        archive.save(archive.write(folder), path)
        log.info("the record is about to be migrated; its last state is in %s", path)


async def keep_backing_up(
    folder: Path, record: Record, pause: trio.Semaphore, settings: Settings, me: Actor
) -> None:
    me.ready()
    assert settings.backup_folder is not None
    to = Path(settings.backup_folder).expanduser()
    while True:
        # By the calendar, and in short steps, as Trio's clock stops while the machine sleeps.
        due = await trio.to_thread.run_sync(_newest, to) + settings.backup_every
        if (wait := due - time.time()) > 0:
            await trio.sleep(min(wait, RETRY_SECONDS))
            continue
        try:
            async with pause:
                path = await trio.to_thread.run_sync(_back_up, folder, to, settings.backup_keep)
            await record.write(partial(note, user=ledger.COORDINATOR, file=str(path)))
        except (OSError, MoorageError) as error:
            log.error("the scheduled backup failed: %s", error)
            with suppress(MoorageError):
                await record.write(partial(_note_failure, str(error)))
            await trio.sleep(min(settings.backup_every, RETRY_SECONDS))


def _note_failure(error: str, db: Db) -> None:
    _set(db, latest(db) | {"error": error})


def _newest(to: Path) -> float:
    try:
        return min(time.time(), max((path.stat().st_mtime for path in to.glob(_PATTERN)), default=0))
    except OSError:
        return 0


def _back_up(folder: Path, to: Path, keep: int) -> Path:
    def chunks() -> Iterator[bytes]:
        for chunk in archive.write(folder):
            trio.from_thread.check_cancelled()
            yield chunk

    to.mkdir(0o700, parents=True, exist_ok=True)
    archive.save(chunks(), path := to / f"moorage-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}.backup")
    for old in sorted(to.glob(_PATTERN))[:-keep]:
        old.unlink()
    return path
