"""A content-addressed store: a blob's name is its SHA-256, and it appears only whole and verified.

The methods block, and several threads may call them at once. Half-received blobs are kept per sender,
so that a transfer resumes where it broke off and one sender cannot spoil another's.
"""

import hashlib
import math
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from moorage.runtime.files import sync_path
from moorage.runtime.packs import BlobError, Piece, Source, describe

_is_digest = re.compile(r"[0-9a-f]{64}").fullmatch


class Stored(NamedTuple):
    digest: str
    size: int
    used: float
    """When it was last written or asked about, in seconds since 1970."""


class BlobStore:
    def __init__(self, folder: Path, *, durable: bool = True) -> None:
        """A `durable` store syncs each blob before it says that it has it. A cache need not."""
        self._blobs = f"{folder}/sha256"
        self._partial = f"{folder}/partial"
        self._durable = durable
        self._busy: set[str] = set()
        self._freed = threading.Condition()
        for path in self._blobs, self._partial:
            os.makedirs(path, mode=0o700, exist_ok=True)
        # An earlier process may have died between naming a blob and syncing the name.
        self._named, self._synced = 1, 0
        self._sync_names()

    def path(self, digest: str) -> str:
        if not _is_digest(digest):
            raise BlobError(f"{digest[:80]!r} is not a SHA-256 in lower-case hex")
        return f"{self._blobs}/{digest}"

    def __contains__(self, digest: str) -> bool:
        return os.path.exists(self.path(digest))

    def source(self, digest: str, offset: int = 0) -> Source:
        path = self.path(digest)
        size = os.stat(path).st_size
        return Source(digest, size, path, offset if 0 <= offset <= size else 0)

    def read(self, digest: str) -> bytes:
        """For blobs that are known to be small."""
        return Path(self.path(digest)).read_bytes()

    def tail(self, digest: str, count: int) -> bytes:
        with open(self.path(digest), "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - count))
            return file.read(count)

    def missing(self, digests: Iterable[str], sender: str) -> dict[str, int]:
        """Those that the store lacks, each with how much of it has come from `sender` so far.
        The others are marked as just used, which tells a collector that someone counts on them."""
        wanted = {}
        for digest in digests:
            if not self._touch(digest):
                try:
                    wanted[digest] = os.stat(self._draft(digest, sender)).st_size
                except FileNotFoundError:
                    wanted[digest] = 0
        self._sync_names()  # Another thread may have named one of them a moment ago.
        return wanted

    def add(self, content: str | Path | bytes) -> Source:
        """Copy content in from this machine."""
        descriptor, draft = tempfile.mkstemp(dir=self._partial)
        try:
            with open(descriptor, "wb") as file:
                if isinstance(content, bytes):
                    file.write(content)
                else:
                    shutil.copyfile(content, draft)
            digest = describe(draft).digest
            self._admit(draft, digest)
        except BaseException:
            Path(draft).unlink(missing_ok=True)
            raise
        self._sync_names()
        return self.source(digest)

    def adopt(self, files: Iterable[tuple[Path, str]]) -> None:
        """Move files in from the same file system. The caller vouches for their hashes."""
        for file, digest in files:
            self._admit(str(file), digest)
        self._sync_names()

    def receive(self, pieces: Iterable[Piece], sender: str) -> list[str]:
        """Take pieces from another machine, and return the blobs that they completed."""
        completed = []
        for piece in pieces:
            draft = self._draft(piece.digest, sender)
            with self._alone_with(draft):
                if self._touch(piece.digest):
                    Path(draft).unlink(missing_ok=True)
                    completed.append(piece.digest)
                elif self._append(draft, piece):
                    completed.append(piece.digest)
        if completed:
            self._sync_names()
        return list(dict.fromkeys(completed))

    def remove(self, digest: str, *, unused_since: float = math.inf) -> bool:
        """Remove a blob, unless it was written or asked about after that time."""
        with self._freed, suppress(FileNotFoundError):
            if os.stat(path := self.path(digest)).st_mtime <= unused_since:
                os.unlink(path)
                return True
        return False

    def __iter__(self) -> Iterator[Stored]:
        with os.scandir(self._blobs) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    if _is_digest(entry.name):
                        status = entry.stat()
                        yield Stored(entry.name, status.st_size, status.st_mtime)

    def drop_partial(self, before: float) -> None:
        """Give up on transfers that last moved before that time."""
        with os.scandir(self._partial) as entries:
            for entry in entries:
                with self._freed, suppress(FileNotFoundError):
                    if entry.path not in self._busy and entry.stat().st_mtime < before:
                        os.unlink(entry.path)

    def _touch(self, digest: str) -> bool:
        with self._freed, suppress(FileNotFoundError):
            os.utime(self.path(digest))
            return True
        return False

    def _draft(self, digest: str, sender: str) -> str:
        return f"{self._partial}/{digest}.{hashlib.sha256(sender.encode()).hexdigest()[:16]}"

    @contextmanager
    def _alone_with(self, draft: str) -> Iterator[None]:
        # Otherwise a second connection of the same sender could write to a file after it was verified.
        with self._freed:
            self._freed.wait_for(lambda: draft not in self._busy)
            self._busy.add(draft)
        try:
            yield
        finally:
            with self._freed:
                self._busy.remove(draft)
                self._freed.notify_all()

    def _append(self, draft: str, piece: Piece) -> bool:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            held = file.seek(0, os.SEEK_END)
            if piece.offset > held:
                raise BlobError(f"a piece of {piece.digest} starts at {piece.offset}, past the {held} held")
            # What lies beyond this piece is kept: another connection of this sender may be further along.
            file.seek(piece.offset)
            file.write(piece.data)
            if file.tell() < piece.size:
                return False
            file.truncate()
        found = hashlib.sha256(piece.data).hexdigest() if piece.offset == 0 else describe(draft).digest
        if found != piece.digest:
            os.unlink(draft)
            raise BlobError(f"the content sent as {piece.digest} does not have that hash")
        self._admit(draft, piece.digest)
        return True

    def _admit(self, draft: str, digest: str) -> None:
        if self._durable:
            sync_path(draft)
        with self._freed:
            os.utime(draft)  # An adopted file may be old, and a collector would take it at once.
            os.replace(draft, self.path(digest))
            self._named += 1

    def _sync_names(self) -> None:
        with self._freed:
            named = self._named
        if self._durable and self._synced < named:
            sync_path(self._blobs)
            with self._freed:
                self._synced = max(self._synced, named)
