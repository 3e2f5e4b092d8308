"""Piped input on its way from `moorage run` to the job. It is spooled, for the sake of later attempts."""

import os
from collections.abc import AsyncGenerator
from pathlib import Path

import trio

from moorage.actors.coordinator.bulletin import Bulletin
from moorage.model import limits
from moorage.model.errors import MoorageError
from moorage.model.units import format_size
from moorage.runtime.files import write_whole
from moorage.runtime.system import sync_path

AHEAD_BYTES = 16 << 20
"""How far the spool may run ahead of the job, so that an endless pipe is held back as it would be locally."""
CHUNK_BYTES = 256 << 10


class Spools:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self._moved = Bulletin()
        self._taken: dict[str, int] = {}
        self._writing = trio.Lock()

    def _paths(self, batch_id: str) -> tuple[Path, Path]:
        return self._folder / batch_id, self._folder / f"{batch_id}.end"

    def size(self, batch_id: str) -> int:
        try:
            return self._paths(batch_id)[0].stat().st_size
        except FileNotFoundError:
            return 0

    def is_whole(self, batch_id: str) -> bool:
        return self._paths(batch_id)[1].exists()

    async def wait_for_room(self, batch_id: str, offset: int) -> None:
        while offset > self._taken.get(batch_id, 0) + AHEAD_BYTES:
            with self._moved.watch(batch_id) as moved:
                await moved.wait()

    async def append(self, batch_id: str, offset: int, data: bytes, *, end: bool) -> None:
        if offset + len(data) > limits.STREAM_BYTES:
            raise MoorageError(
                f"stdin is past the limit of {format_size(limits.STREAM_BYTES)}; send a file with -i"
            )
        async with self._writing:
            await trio.to_thread.run_sync(self._append, batch_id, offset, data, end)
        self._moved.post([batch_id])

    def _append(self, batch_id: str, offset: int, data: bytes, end: bool) -> None:
        spool, marker = self._paths(batch_id)
        if offset > self.size(batch_id):
            raise MoorageError(
                "the coordinator lost part of stdin when its machine went down; run the job again"
            )
        with open(os.open(spool, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.seek(offset)
            file.write(data)
        if end:
            sync_path(spool)
            write_whole(marker, b"")

    async def read(self, batch_id: str, offset: int) -> AsyncGenerator[bytes, None]:
        while True:
            if offset > self._taken.get(batch_id, 0):  # At the start too, for a restart forgets it.
                self._taken[batch_id] = offset
                self._moved.post([batch_id])
            with self._moved.watch(batch_id) as moved:
                whole = self.is_whole(batch_id)
                if offset >= self.size(batch_id):
                    if whole:
                        return
                    await moved.wait()
                    continue
            data = await trio.to_thread.run_sync(self._read, batch_id, offset)
            yield data
            offset += len(data)

    def _read(self, batch_id: str, offset: int) -> bytes:
        with self._paths(batch_id)[0].open("rb") as file:
            file.seek(offset)
            return file.read(CHUNK_BYTES)

    def remove(self, batch_id: str) -> int:
        size = self.size(batch_id)
        self._taken.pop(batch_id, None)
        for path in self._paths(batch_id):
            path.unlink(missing_ok=True)
        return size
