"""One output stream of a running job: in memory while it is short, and then in a file."""

from collections.abc import Callable, Collection
from hashlib import sha256
from pathlib import Path

import trio

from moorage.model.jobs import INLINE_LOG_BYTES, Log
from moorage.model.limits import LIVE_BYTES
from moorage.model.masking import Masker

SPILL_BYTES = 512 << 10


class LogSpool:
    def __init__(self, new_path: Callable[[], Path], secrets: Collection[str]) -> None:
        self._masker = Masker(secrets) if secrets else None
        self.size = 0
        self.path: Path | None = None
        self._new_path = new_path
        self._tail = bytearray()

    async def write(self, data: bytes) -> None:
        await self._keep(self._masker.feed(data) if self._masker else data)

    async def _keep(self, data: bytes) -> None:
        self._tail += data
        self.size += len(data)
        if len(self._tail) >= SPILL_BYTES:
            await self._spill()

    async def _spill(self) -> None:
        if self.path is None:
            self.path, self._hash = self._new_path(), sha256()
        await trio.to_thread.run_sync(self._append, self.path, bytes(self._tail))
        self._tail.clear()

    def _append(self, path: Path, data: bytes) -> None:
        self._hash.update(data)
        with path.open("ab") as file:
            file.write(data)

    def read(self, offset: int) -> bytes:
        spilled = self.size - len(self._tail)
        if offset >= spilled or self.path is None:
            return bytes(self._tail[offset - spilled : offset - spilled + LIVE_BYTES])
        try:
            with self.path.open("rb") as file:
                file.seek(offset)
                data = file.read(min(LIVE_BYTES, spilled - offset))
            return data + self._tail[: LIVE_BYTES - len(data)]
        except FileNotFoundError:  # The job has ended, and the reader will get the rest with its result.
            return b""

    async def finish(self) -> Log:
        """If the result has a digest, its content is at `path`."""
        if self._masker:
            await self._keep(self._masker.flush())
        if self.size <= INLINE_LOG_BYTES:
            return Log(self.size, bytes(self._tail))
        await self._spill()
        return Log(self.size, digest=self._hash.hexdigest())

    def discard(self) -> None:
        if self.path is not None:
            self.path.unlink(missing_ok=True)
