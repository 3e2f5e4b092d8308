"""Writing jobs' files into a local folder. Their names come from untrusted work."""

import math
import os
import posixpath
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import groupby
from typing import Any
from unicodedata import normalize

from moorage.model.errors import MoorageError
from moorage.model.files import Entry, check_entries, decode_manifest, is_within
from moorage.model.names import Spelling, is_gits
from moorage.runtime import paths, system
from moorage.runtime.packs import Piece, describe
from moorage.web.client import links, repositories
from moorage.web.client.api import Api
from moorage.web.client.blobs import download

Row = dict[str, Any]

LISTED = 10
SKEW_SECONDS = 60
"""A file dated further ahead than this was not changed just now, whatever else it was."""


def kept_files(api: Api, row: Row) -> list[Entry]:
    if row.get("tree"):
        return decode_manifest(b"".join(piece.data for piece in download(api, [(row["tree"], 0)])))
    entries = [Entry(*entry) for entry in row.get("files", ())]
    check_entries(entries)
    return entries


class Delivery:
    def __init__(self, api: Api, folder: str, since: float, *, rename: bool = False) -> None:
        """A file that was changed here after `since` is not replaced by a different one. With `rename`, a
        file whose name this system cannot hold gets another."""
        self._since = since
        self.problems: list[str] = []
        """Files that were not written, and why. The coordinator still has them."""
        self.written: list[str] = []
        self._api = api
        self._folder = paths.realpath(folder)
        self._repositories = repositories.Repositories(self._folder)
        self._links = links.Links(self._folder, api.home.path.as_posix())
        self._claims: dict[str, tuple[str, Entry]] = {}
        self._pending: list[Entry] = []
        self._left_git = False
        self._rename = rename
        self._spelling = None if system.NAME == "linux" else Spelling(system.NAME)
        self._texts: dict[str, bytes] = {}
        """The targets of links that are written as files, by their hashes."""
        self._inodes: dict[int, str] = {}
        """Of what has been written. Even on Linux, a file system may take two names for one."""
        self._listing = cache(lambda folder: {normalize("NFC", name) for name in os.listdir(folder)})

    def conclude(self, consequence: str = "") -> None:
        """Raise an error that lists the problems, if there were any."""
        if self._left_git:
            self._left_git = False
            self._api.tell(
                "files in .git are left out, as git would run them; have the job make a patch or a bundle"
            )
        if self.problems:
            more = [f"and {len(self.problems) - LISTED:,} more"] if len(self.problems) > LISTED else []
            raise MoorageError("\n".join(filter(None, [*self.problems[:LISTED], *more, consequence])))

    def claim(self, row: Row, prefix: str = "") -> list[Entry]:
        """The job's files that no other job has written."""
        fresh = []
        for entry in kept_files(self._api, row):
            entry = entry._replace(path=prefix + entry.path)
            writer, first = self._claims.setdefault(entry.path, (row["id"], entry))
            if first is entry:
                fresh += self._respelt(entry, row) if self._spelling else [entry]
            elif first[:3] != entry[:3]:
                self.problems.append(
                    f"jobs {writer} and {row['id']} both wrote {entry.path!r}; "
                    f"`moorage pull --by-job {row['batch']}` gives each job a folder of its own"
                )
        return fresh

    def _respelt(self, entry: Entry, row: Row) -> list[Entry]:
        assert self._spelling is not None
        path, why = self._spelling.of(entry.path, entry.kind)
        if why and not self._rename:
            self.problems.append(
                f"{entry.path!r} of job {row['id']} was not written: {why}; "
                f"`moorage pull --rename {row['batch']}` writes it as {path!r}"
            )
            return []
        if entry.kind == "link" and system.NAME == "windows":
            digest, size, *_ = describe(text := entry.source.encode(errors="surrogateescape"))
            self._texts[digest] = text
            return [Entry(path, "file", digest, size, 0o644)]
        return [entry._replace(path=path)]

    def add(self, row: Row, *, prefix: str = "") -> None:
        """Plan to write a job's files."""
        entries = self.claim(row, prefix)
        self._repositories.expect(entry.path for entry in entries)
        for entry in entries:
            if is_gits(entry.path):
                self._left_git = True
            elif problem := self._objection(entry):
                self.problems.append(f"{entry.path!r} of job {row['id']} was not written: {problem}")
            else:
                self._pending.append(entry)

    def _objection(self, entry: Entry) -> str:
        path = f"{self._folder}/{entry.path}"
        parent = paths.realpath(os.path.dirname(path))
        if not self._holds(parent):
            return "it would land outside the current folder, through a link"
        if is_gits(within := parent[len(self._folder) :].lstrip("/")):
            return "it would land in .git, through a link"
        if any(map(self._repositories.hold, {entry.path.rpartition("/")[0], within})):
            return f"{repositories.WHY}; have the job make a bundle or an archive"
        place = posixpath.join(within, posixpath.basename(entry.path))
        if entry.kind == "link" and not self._links.is_harmless(place, entry.source):
            return links.WHY
        if entry.kind == "folder" or not os.path.lexists(path):
            return ""
        if os.path.isdir(path) and not os.path.islink(path):
            return "a folder is in its way"
        name = normalize("NFC", entry.path.rpartition("/")[2])
        if self._spelling and self._since < math.inf and name not in self._listing(parent):
            return "a file here has that name in other letters; `moorage pull` with --force replaces it"
        if self._since < os.lstat(path).st_mtime < time.time() + SKEW_SECONDS and not _is_same(path, entry):
            return "the file here has changed since; `moorage pull` with --force replaces it, or give --to"
        return ""

    def _holds(self, path: str) -> bool:
        return is_within(path, self._folder)

    def write(self) -> None:
        """Links go last, so that nothing is written through one that was not there when it was checked."""
        pending, self._pending = self._pending, []
        files = sorted((entry for entry in pending if entry.kind == "file"), key=lambda entry: entry.source)
        alike = [list(group) for _, group in groupby(files, lambda entry: entry.source)]
        pieces = download(
            self._api, [(group[0].source, 0) for group in alike if group[0].source not in self._texts]
        )
        for group in alike:
            text = self._texts.get(group[0].source)
            self._write_files(group, _one_blob(pieces) if text is None else iter([text]))
        next(pieces, None)
        for entry in sorted((e for e in pending if e.kind != "file"), key=lambda e: e.kind == "link"):
            try:
                if problem := self._objection(entry):
                    self.problems.append(f"{entry.path!r} was not written: {problem}")
                elif entry.kind == "folder":
                    os.makedirs(f"{self._folder}/{entry.path}", entry.mode | 0o700, exist_ok=True)
                else:
                    os.symlink(entry.source, draft := self._draft(entry))
                    self._finish(draft, entry)
            except OSError as error:
                self.problems.append(f"{entry.path!r} was not written: {error.strerror}")

    def _write_files(self, group: Sequence[Entry], chunks: Iterator[bytes]) -> None:
        import hashlib
        import shutil

        drafts: list[str] = []
        try:
            drafts.append(self._draft(group[0]))
            found = hashlib.sha256()
            with open(os.open(drafts[0], os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                for data in chunks:
                    found.update(data)
                    file.write(data)
            if found.hexdigest() != group[0].source:
                raise MoorageError(
                    f"the coordinator's copy of {group[0].path!r} is damaged; run the job again"
                )
            for entry in group[1:]:
                drafts.append(self._draft(entry))
                shutil.copyfile(drafts[0], drafts[-1])
            for draft, entry in zip(drafts, group, strict=True):
                os.chmod(draft, entry.mode | system.OWNER_BITS & stat.S_IWUSR)
                self._finish(draft, entry)
        except OSError as error:
            self.problems.append(
                f"{group[0].path!r} was not written: {error.strerror}; `moorage pull` tries again"
            )
            for _ in chunks:
                pass
        finally:
            for draft in drafts:
                if os.path.lexists(draft):
                    os.unlink(draft)

    def _draft(self, entry: Entry) -> str:
        parent = os.path.dirname(f"{self._folder}/{entry.path}")
        os.makedirs(parent, exist_ok=True)
        return f"{parent}/.moorage-{os.urandom(8).hex()}"

    def _finish(self, draft: str, entry: Entry) -> None:
        path, made = f"{self._folder}/{entry.path}", os.lstat(draft)
        with suppress(FileNotFoundError):
            other = self._inodes.get((found := os.lstat(path)).st_ino, entry.path)
            if (
                other != entry.path
                and found.st_ino
                and os.path.samestat(found, os.lstat(f"{self._folder}/{other}"))
            ):
                os.unlink(draft)
                self.problems.append(
                    f"{entry.path!r} was not written: this file system takes it for {other!r}; "
                    "`moorage pull` with --to can write both elsewhere"
                )
                return
        system.replace(draft, path)
        self._inodes[made.st_ino] = entry.path
        self.written.append(entry.path)


def _one_blob(pieces: Iterable[Piece]) -> Iterator[bytes]:
    for piece in pieces:
        yield piece.data
        if piece.offset + len(piece.data) == piece.size:
            return


def _is_same(path: str, entry: Entry) -> bool:
    if os.path.islink(path):
        return entry.kind == "link" and os.readlink(path) == entry.source
    return (
        os.path.isfile(path) and os.path.getsize(path) == entry.size and describe(path).digest == entry.source
    )
