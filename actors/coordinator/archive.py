"""The backup format: a tar file of all that a coordinator is, whose last member lists the others' hashes.

Blobs are not in that list, since each is named for its own hash; their number is. The archive holds the
CA's key and the key to the secrets, so it needs the same care as the home.
"""

import hashlib
import json
import os
import re
import sqlite3
import tarfile
import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import IO

from attrs import asdict, field, frozen

from moorage.actors.coordinator.record import attempts, ledger, users
from moorage.actors.coordinator.record.database import Db, atomically, connect
from moorage.actors.coordinator.record.ids import Target
from moorage.model.errors import MoorageError
from moorage.model.jobs import Outcome, Spec
from moorage.runtime import codec
from moorage.runtime.system import sync_path
from moorage.runtime.tars import Header

VERSION = 1
RECORD = "record.sqlite"
CHUNK_BYTES = 1 << 20

_INDEX = "backup.json"
_BLOBS = "blobs/sha256"
_KEYS = ("ca.pem", "secrets.key")
_MEMBER = re.compile(
    r"record\.sqlite|ca\.pem|secrets\.key|config\.toml|fleet|stdin/[0-9a-f]{12}(\.end)?|blobs/sha256/[0-9a-f]{64}"
)
HOME_FILES = ("config.toml", "fleet")
"""These sit beside the coordinator's folder, not in it."""


@frozen
class _Index:
    version: int
    files: dict[str, str] = field(factory=dict)
    """The hash of each member that is not a blob."""
    blobs: int = 0


def write(folder: Path) -> Generator[bytes, None, None]:
    """The archive of a coordinator's folder, which may be in use as long as nothing is being collected."""
    index: dict[str, str] = {}
    blobs = 0
    with tempfile.TemporaryDirectory(prefix="snapshot-", dir=folder) as scratch:
        try:
            with (
                closing(connect(folder / RECORD, write=False)) as db,
                closing(sqlite3.connect(f"{scratch}/r")) as copy,
            ):
                db.backup(copy)
        except sqlite3.Error as error:
            raise MoorageError(f"the record could not be copied: {error}") from error
        # After the snapshot, so that all that it names is among them.
        listed = [
            f"{part}/{name}" for part in ("stdin", _BLOBS) for name in sorted(os.listdir(folder / part))[::-1]
        ]
        members = {RECORD: Path(scratch, "r")} | {name: folder.parent / name for name in HOME_FILES}
        for name in (*members, *_KEYS, *filter(_MEMBER.fullmatch, listed)):
            path = members.get(name, folder / name)
            if name not in HOME_FILES or path.exists():
                with path.open("rb") as file:
                    digest = yield from _member(name, file, os.fstat(file.fileno()).st_size)
                if name.startswith(_BLOBS):
                    blobs += 1
                else:
                    index[name] = digest
    closing_words = json.dumps(asdict(_Index(VERSION, index, blobs))).encode()
    yield _header(_INDEX, len(closing_words)) + closing_words + _padding(len(closing_words))
    yield bytes(2 * tarfile.BLOCKSIZE)


def _header(name: str, size: int) -> bytes:
    info = tarfile.TarInfo(name)
    info.size, info.mode = size, 0o600
    return info.tobuf(tarfile.GNU_FORMAT)


def _padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


def _member(name: str, file: IO[bytes], size: int) -> Generator[bytes, None, str]:
    found, left, lead = hashlib.sha256(), size, _header(name, size)
    while True:
        found.update(data := file.read(min(left, CHUNK_BYTES)))
        if left and not data:
            raise MoorageError(f"{name} shrank while it was being copied")
        left -= len(data)
        yield lead + data + (b"" if left else _padding(size))
        if not left:
            return found.hexdigest()
        lead = b""


def save(chunks: Iterator[bytes], path: Path) -> int:
    """Write an archive and read it back. An earlier one at `path` stays until this one is known good."""
    descriptor, draft = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.writelines(chunks)
        sync_path(draft)
        unpack(Path(draft), None)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
    sync_path(path.parent)
    return path.stat().st_size


def unpack(path: Path, into: Path | None) -> None:
    """Check an archive, and with a folder to put it `into`, extract it."""
    found: dict[str, str] = {}
    blobs, index, stranger = 0, None, ""
    try:
        with tarfile.open(path, "r|*", tarinfo=Header) as archive:
            while (member := archive.next()) is not None:
                archive.members.clear()  # type: ignore[attr-defined]  # Or it keeps one for every blob.
                name, content = member.name, archive.extractfile(member) if member.isreg() else None
                if content is None or not (name == _INDEX or _MEMBER.fullmatch(name)):
                    stranger = stranger or repr(name[:80])  # Only the last member tells if that is damage.
                    continue
                if name == _INDEX:
                    index = codec.loads(content.read(64 << 20), _Index)
                    continue
                digest = _extract(content, into and into / name)
                if not name.startswith(_BLOBS):
                    found[name] = digest
                elif name.endswith(digest):
                    blobs += 1
                else:
                    raise ValueError(f"{name} does not match its hash")
        if index is not None and index.version > VERSION:
            raise MoorageError(f"{path} was written by a newer Moorage; upgrade this one")
        if stranger:
            raise ValueError(f"it holds {stranger}, which no backup of this version does")
        if index is None:
            raise ValueError("it was cut short")
        for name in {*found, *index.files, RECORD, *_KEYS}:
            if name not in found or found[name] != index.files.get(name):
                raise ValueError(f"{name} is missing, or does not match its hash")
        if blobs != index.blobs:
            raise ValueError(f"it holds {blobs} of its {index.blobs} stored files")
    except (tarfile.TarError, codec.DecodeError, ValueError, EOFError) as error:
        raise MoorageError(f"{path} is damaged, or is not a Moorage backup: {error}") from None


def _extract(content: IO[bytes], target: Path | None) -> str:
    found = hashlib.sha256()
    if target is not None:
        target.parent.mkdir(0o700, parents=True, exist_ok=True)
    with open(os.open(target or os.devnull, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        while data := content.read(CHUNK_BYTES):
            found.update(data)
            file.write(data)
    return found.hexdigest()


def mark_restored(db: Db, time: float, user: str) -> int:
    """Allow for all that may have happened after the backup. Returns how many jobs that cost."""
    lost = 0
    with atomically(db):
        # A client that is still waiting holds a place in the results, which must not be ahead of new ones.
        floor = max(attempts.last_result(db), round(time * 1_000_000))
        db.execute("DELETE FROM sqlite_sequence WHERE name = 'results'")
        db.execute("INSERT INTO sqlite_sequence VALUES ('results', ?)", (floor,))
        db.execute("DELETE FROM join_codes")  # They may have been used since.
        db.execute("UPDATE allocations SET code = NULL")
        users.mark_restored(db, time)
        ledger.note(db, time, "record.restored", user)
        why = Outcome(
            "node_lost", detail="it may have run after the backup that the record was restored from"
        )
        for row in db.execute("SELECT * FROM batches WHERE state IN ('active', 'waiting')").fetchall():
            if codec.loads(row["spec"], Spec).at_most_once:
                lost += attempts.stop(db, time, user, Target(row, 0), why, "lost")
                db.execute("DELETE FROM waits WHERE batch = ?", (row["number"],))
    return lost
