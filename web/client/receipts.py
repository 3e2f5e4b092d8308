"""What a session has sent to one folder. The last pull's files are kept, as the next one's base."""

import hashlib
import io
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from moorage.model import limits
from moorage.model.changes import (
    NOTES,
    PATH_BYTES,
    TRANSFER_BYTES,
    ForgedError,
    Record,
    Version,
    parse_records,
)
from moorage.model.errors import MoorageError
from moorage.model.merging import Pulled
from moorage.model.units import format_size
from moorage.runtime import system
from moorage.runtime.files import write_whole

FORMAT = 1
LIST_BYTES = 48 << 20

_CHUNK_BYTES = 1 << 20


class Reader(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        self._unread = self._unread or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._unread))
        buffer[:count], self._unread = self._unread[:count], self._unread[count:]
        return count


class Received(NamedTuple):
    """Contents are named by their SHA-256."""

    notes: list[str]
    changed: list[Record]
    whole: list[Record]


class Receipts:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file = folder / "pulled.json"

    def path(self, content: str) -> str:
        return f"{self._folder}/{content}"

    def add(self, chunks: Iterable[bytes]) -> str:
        found = hashlib.sha256()
        with open(self.path("draft"), "wb") as file:
            for data in chunks:
                found.update(data)
                file.write(data)
        os.replace(self.path("draft"), self.path(found.hexdigest()))
        return found.hexdigest()

    def receive(self, chunks: Iterable[bytes]) -> Received:
        """An answer in the form that model/changes.py gives."""
        stream = io.BufferedReader(Reader(chunks))
        notes = _word(stream, 64 << 10).decode(errors="replace").splitlines()[:NOTES]
        changed, whole = _records(stream), _records(stream)
        wanted = {each.content for record in (*changed, *whole) for each in (record.old, record.new) if each}
        contents: dict[str, str] = {}
        sizes: dict[str, int] = {}
        room = TRANSFER_BYTES
        while len(contents) < len(wanted):
            head = re.fullmatch(r"(\w+) blob ([0-9]{1,18})\n", stream.readline(100).decode("latin-1"))
            if not head or head[1] not in wanted or head[1] in contents:
                raise ForgedError
            sizes[head[1]] = int(head[2])
            if (room := room - sizes[head[1]]) < 0:
                raise ForgedError(f"is larger than {format_size(TRANSFER_BYTES)}")
            contents[head[1]] = self.add(_exactly(stream, sizes[head[1]]))
            stream.read(1)
        for records in changed, whole:  # One content may be named by any number of paths.
            if sum(sizes[record.new.content] for record in records if record.new) > TRANSFER_BYTES:
                raise ForgedError(f"is larger than {format_size(TRANSFER_BYTES)}")

        def renamed(record: Record) -> Record:
            old, new = (
                each and Version(each.mode, contents[each.content]) for each in (record.old, record.new)
            )
            return record._replace(old=old, new=new)

        return Received(
            [note[:300] for note in notes], list(map(renamed, changed)), list(map(renamed, whole))
        )

    def earlier(self) -> dict[str, Pulled]:
        try:
            note = json.loads(self._file.read_bytes())
        except FileNotFoundError:
            return {}
        if note["format"] > FORMAT:
            raise MoorageError(f"{self._file} was written by a newer Moorage; upgrade this one")
        listed = note["files"].items()
        return {path: Pulled(*(each and Version(*each) for each in pair)) for path, pair in listed}

    def remember(self, pulled: Mapping[str, Pulled]) -> None:
        write_whole(self._file, json.dumps({"format": FORMAT, "files": pulled}).encode())

    def prune(self) -> None:
        kept = {self._file.name, *(each.content for pair in self.earlier().values() for each in pair if each)}
        for name in set(os.listdir(self._folder)) - kept:
            os.unlink(self.path(name))


@contextmanager
def open_receipts(moorage_home: Path, session: str, destination: str) -> Iterator[Receipts]:
    folder = moorage_home / "pulls" / session / hashlib.sha256(os.fsencode(destination)).hexdigest()[:32]
    moorage_home.mkdir(system.FOLDER_MODE, parents=True, exist_ok=True)
    folder.mkdir(system.FOLDER_MODE, parents=True, exist_ok=True)
    receipts = Receipts(folder)
    with system.locked(folder.with_suffix(".lock")):
        try:
            yield receipts
        finally:
            receipts.prune()


def forget_pulls(moorage_home: Path, session: str) -> None:
    if session.isalnum():
        shutil.rmtree(moorage_home / "pulls" / session, ignore_errors=True)


def _word(stream: "io.BufferedReader[Reader]", most_bytes: int) -> bytes:
    word = b""
    while len(word) <= most_bytes and (ahead := stream.peek(1)):
        if (end := ahead.find(b"\0")) >= 0:
            return word + stream.read(end + 1)[:-1]
        word += stream.read(len(ahead))
    raise ForgedError


def _records(stream: "io.BufferedReader[Reader]") -> list[Record]:
    words, room = [], LIST_BYTES
    while word := _word(stream, PATH_BYTES):
        words.append(word)
        if (room := room - len(word)) < 0 or len(words) > 2 * limits.FILES:
            raise ForgedError(f"lists more than {limits.FILES:,} files")
    records, used = parse_records(words)
    if used < len(words):
        raise ForgedError
    return records


def _exactly(stream: "io.BufferedReader[Reader]", size: int) -> Iterator[bytes]:
    while size:
        if not (data := stream.read(min(size, _CHUNK_BYTES))):
            raise ForgedError
        size -= len(data)
        yield data
