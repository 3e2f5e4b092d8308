"""A content-addressed store: a blob's name is its SHA-256, and it appears only whole and verified.

The methods block, and several threads may call them at once. Half-received blobs are kept per sender,
so that a transfer resumes where it broke off and one sender cannot spoil another's.

A large blob is hashed as it arrives, each piece while the next is on its way. The small blobs of one
pack are all written before any is synced, and then synced side by side, which a disk does in few flushes.
"""

import hashlib
import io
import math
import os
import re
import secrets
import shutil
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from moorage.runtime.files import start_writing_back
from moorage.runtime.packs import BlobError, Piece, Source, describe
from moorage.runtime.system import FOLDER_MODE, replace, sync_path, touch

SYNCS_AT_ONCE = 8
HASHES_AT_ONCE = 4
RUNNING_HASHES = 1024
"""Past this, the transfer that moved longest ago is hashed from the disk at its end."""

_WRITE_BACK_BYTES = 8 << 20
_is_digest = re.compile(r"[0-9a-f]{64}").fullmatch


class Stored(NamedTuple):
    digest: str
    size: int
    used: float
    """When it was last written or asked about, in seconds since 1970."""


def _verify(digest: str, found: str) -> None:
    if found != digest:
        raise BlobError(f"the content sent as {digest} does not have that hash")


def _open_draft(path: str) -> BinaryIO:
    return open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb", io.DEFAULT_BUFFER_SIZE)


class _RunningHash:
    """The hash of a draft's first `size` bytes."""

    def __init__(self) -> None:
        self.size = 0
        self._hash = hashlib.sha256()
        self._update: Future[None] | None = None

    def add(self, data: bytes, hashers: ThreadPoolExecutor) -> None:
        self._catch_up()
        self._update = hashers.submit(self._hash.update, data)
        self.size += len(data)

    def digest(self) -> str:
        self._catch_up()
        return self._hash.hexdigest()

    def _catch_up(self) -> None:
        if self._update is not None:
            self._update.result()


class BlobStore:
    def __init__(self, folder: Path, *, durable: bool = True) -> None:
        """A `durable` store syncs each blob before it says that it has it. A cache need not."""
        self._blobs = f"{folder}/sha256"
        self._partial = f"{folder}/partial"
        self._durable = durable
        self._busy: set[str] = set()
        self._freed = threading.Condition()
        self._running: dict[str, _RunningHash] = {}
        self._hashers = ThreadPoolExecutor(HASHES_AT_ONCE, "hash")
        self._syncers = ThreadPoolExecutor(SYNCS_AT_ONCE, "sync")
        for path in self._blobs, self._partial:
            os.makedirs(path, mode=FOLDER_MODE, exist_ok=True)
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
        draft = self._new_draft()
        try:
            with _open_draft(draft) as file:
                if isinstance(content, bytes):
                    file.write(content)
                else:
                    shutil.copyfile(content, draft)
            digest = describe(draft).digest
            self._admit([(draft, digest)])
        except BaseException:
            Path(draft).unlink(missing_ok=True)
            raise
        self._sync_names()
        return self.source(digest)

    def adopt(self, files: Iterable[tuple[Path, str]]) -> None:
        """Move files in from the same file system. The caller vouches for their hashes."""
        drafts = [(str(file), digest) for file, digest in files]
        for draft, _ in drafts:
            os.utime(draft)  # It may be old, and a collector would take it at once.
        self._admit(drafts)
        self._sync_names()

    def receive(self, pieces: Iterable[Piece], sender: str) -> list[str]:
        """Take pieces from another machine, and return the blobs that they completed."""
        completed = []
        small: list[tuple[str, str]] = []
        try:
            for piece in pieces:
                if len(piece.data) < piece.size:
                    if not self._take_part(piece, self._draft(piece.digest, sender)):
                        continue
                elif not self._touch(piece.digest):
                    _verify(piece.digest, hashlib.sha256(piece.data).hexdigest())
                    small.append((draft := self._new_draft(), piece.digest))
                    with _open_draft(draft) as file:
                        file.write(piece.data)
                completed.append(piece.digest)
            self._admit(small)
        except BaseException:
            for draft, _ in small:
                Path(draft).unlink(missing_ok=True)
            raise
        if completed:
            self._sync_names()
        return list(dict.fromkeys(completed))

    def append(self, sender: str, offset: int, data: bytes, *, end: bool) -> Source | None:
        """For a sender that cannot hash. A piece may come again, and the last one makes the blob."""
        with self._alone_with(draft := self._draft("unhashed", sender)):
            with _open_draft(draft) as file:
                if offset > os.fstat(file.fileno()).st_size:
                    raise BlobError("the start of that upload is not here; send it again")
                file.seek(offset)
                file.write(data)
                file.truncate()
            if not end:
                return None
            self._admit([(draft, digest := describe(draft).digest)])
        self._sync_names()
        return self.source(digest)

    def remove(self, digest: str, *, unused_since: float = math.inf) -> bool:
        """Remove a blob, unless it was written or asked about after that time."""
        with self._freed, suppress(FileNotFoundError):
            if os.stat(path := self.path(digest)).st_mtime <= unused_since:
                os.unlink(path)
                return True
        return False

    def lend(self, digest: str, target: str) -> None:
        """Move a blob's file to `target` on the same file system, where it must not be changed, and leave a
        symbolic link. It can be read from the store at every moment. This is not synced."""
        self.take_back(digest)
        path, link = self.path(digest), self._new_draft()
        os.link(path, target)
        os.utime(target)
        os.symlink(os.path.relpath(os.path.realpath(target), os.path.realpath(self._blobs)), link)
        os.replace(link, path)

    def take_back(self, digest: str) -> None:
        """Undo `lend`, if it was done. Nobody may open the blob meanwhile."""
        if os.path.islink(path := self.path(digest)):
            try:
                os.replace(os.path.realpath(path), path)
            except FileNotFoundError:
                os.unlink(path)

    def take_back_all(self) -> None:
        with os.scandir(self._blobs) as entries:
            lent = [entry.name for entry in entries if entry.is_symlink() and _is_digest(entry.name)]
        for digest in lent:
            self.take_back(digest)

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
                    if f"{self._partial}/{entry.name}" not in self._busy and entry.stat().st_mtime < before:
                        os.unlink(entry.path)

    def _touch(self, digest: str) -> bool:
        with self._freed, suppress(FileNotFoundError):
            touch(self.path(digest))
            return True
        return False

    def _new_draft(self) -> str:
        return f"{self._partial}/{secrets.token_hex(16)}"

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

    def _take_part(self, piece: Piece, draft: str) -> bool:
        """Whether the store has the blob now."""
        with self._alone_with(draft):
            with self._freed:
                running = self._running.pop(draft, None)
            if self._touch(piece.digest):
                Path(draft).unlink(missing_ok=True)
                return True
            if piece.offset == 0:
                running = _RunningHash()
            if running is not None and running.size == piece.offset:
                running.add(piece.data, self._hashers)
            else:
                running = None  # After a restart, or if this piece overwrites what was hashed.
            if not self._write(draft, piece):
                if running is not None:
                    self._keep_running(draft, running)
                return False
            try:
                _verify(piece.digest, running.digest() if running else describe(draft).digest)
            except BlobError:
                os.unlink(draft)
                raise
            self._admit([(draft, piece.digest)])
            return True

    def _keep_running(self, draft: str, running: _RunningHash) -> None:
        with self._freed:
            self._running[draft] = running
            if len(self._running) > RUNNING_HASHES:
                del self._running[next(iter(self._running))]

    def _write(self, draft: str, piece: Piece) -> bool:
        """Whether that was the last piece."""
        with _open_draft(draft) as file:
            held = file.seek(0, os.SEEK_END)
            if piece.offset > held:
                raise BlobError(f"a piece of {piece.digest} starts at {piece.offset}, past the {held} held")
            # What lies beyond this piece is kept: another connection of this sender may be further along.
            file.seek(piece.offset)
            file.write(piece.data)
            if file.tell() == piece.size:
                file.truncate()
                return True
            # Only whole stretches: the next piece would have to wait for a page that is being written.
            start, end = (at - at % _WRITE_BACK_BYTES for at in (piece.offset, file.tell()))
            if self._durable and start < end:
                start_writing_back(file.fileno(), start, end - start)
            return False

    def _admit(self, drafts: Sequence[tuple[str, str]]) -> None:
        if self._durable and len(drafts) == 1:
            sync_path(drafts[0][0])
        elif self._durable:
            syncs = [self._syncers.submit(sync_path, draft) for draft, _ in drafts]
            wait(syncs)
            for sync in syncs:
                sync.result()
        for draft, digest in drafts:
            with self._freed:
                try:
                    os.replace(draft, self.path(digest))
                except (
                    PermissionError
                ):  # Windows replaces no file that is being read. It has the same content.
                    if digest in self:
                        os.unlink(draft)
                    else:
                        replace(draft, self.path(digest))
                self._named += 1

    def _sync_names(self) -> None:
        with self._freed:
            named = self._named
        if self._durable and self._synced < named:
            sync_path(self._blobs)
            with self._freed:
                self._synced = max(self._synced, named)
