"""The node's cache of blobs, and of large inputs laid out as folders that jobs share.

It is capped in size, and drops what was used longest ago, but never what a job has pinned. Nothing in it
is synced, so a blob from before this start is checked against its hash before its first use.

A large blob is not copied into the first layer that needs it, but lent: the file moves there, and a
symbolic link takes its place in the store until the layer goes.
"""

import itertools
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

import trio
from attrs import field, frozen

from moorage.actors.node.courier import Courier
from moorage.actors.node.link import RefusedError
from moorage.confinement.interface import GrantError, Placement
from moorage.confinement.trees import give
from moorage.model.files import (
    INLINE_BYTES,
    Entry,
    decode_manifest,
    digests_of,
    is_inside,
    is_small,
    overlay,
    parents,
)
from moorage.model.jobs import Job, Spec
from moorage.model.names import folded, unfitting
from moorage.runtime import system
from moorage.runtime.actor import Actor
from moorage.runtime.blobs import BlobStore
from moorage.runtime.mailbox import ActorDownError, Mailbox
from moorage.runtime.packs import PACK_BYTES, PACK_PIECES, BlobError, describe

_BLOCK_BYTES = 4096
_LOW_WATER = 0.9
_AHEAD_SHARE = 16
"""No more than one part in so many of the cache is fetched ahead at once."""
LEAST_FREE_BYTES = 4 << 20

_TreeKey = tuple[tuple[str, str], ...]
"""Manifests, each with the folder that it goes in. A later one hides an earlier one."""
Key = str | _TreeKey


@frozen
class _Tree:
    paths: frozenset[str]
    layer: Path | None = None
    """Where it is laid out, if it is large."""
    entries: Sequence[Entry] = ()
    """What to copy for each job, if it is small."""
    borrowed: Sequence[str] = ()
    """Blobs whose files are in the layer."""
    pins: list[Key] = field(factory=list)
    names: dict[str, tuple[str, str]] = field(factory=dict)
    """Of a layer, unless the system is Linux: each path and its kind, by its folded form."""


def _check_names(files: Iterable[tuple[str, str]]) -> None:
    """On Windows this is also what keeps `..\\x` and `C:x` from being written outside the job's folder."""
    if reason := unfitting(files, system.NAME):
        raise GrantError(f"{reason}; rename it, or add --on os=linux")


def _check_together(own: Sequence[Entry], layers: Sequence[_Tree], cwd: str) -> None:
    """The last layer is every job's, so only those of its names are looked at that could clash."""
    files = [(cwd, "folder")] * bool(cwd)
    files += ((entry.path, entry.kind) for entry in own)
    files += (each for layer in layers[:-1] for each in layer.names.values())
    last = layers[-1].names if layers else {}
    keys = {folded(each, system.NAME) for path, _ in files for each in (path, *parents(path))}
    _check_names([*(last[key] for key in keys if key in last), *files])


def _names_of(entries: Sequence[Entry]) -> dict[str, tuple[str, str]]:
    _check_names((entry.path, entry.kind) for entry in entries)
    kinds: dict[str, str] = {parent: "folder" for entry in entries for parent in parents(entry.path)}
    kinds |= {entry.path: entry.kind for entry in entries}
    return {folded(path, system.NAME): (path, kind) for path, kind in kinds.items()}


class Cache:
    def __init__(
        self,
        folder: Path,
        blobs: BlobStore,
        courier: Courier,
        limit_bytes: int,
        owner: tuple[int, int] | None,
        upcoming: Callable[[str], Iterable[Job]] = lambda _: (),
    ) -> None:
        """`upcoming` gives the jobs that wait on this node in the same batch as an attempt."""
        self.blobs = blobs
        self.scratch = folder / "scratch"
        """For files in the making, and those being deleted. It is emptied at start."""
        self.mailbox: Mailbox[None] = Mailbox("the cache", 1)
        self._courier = courier
        self._limit_bytes = limit_bytes
        self._owner = owner
        self._upcoming = upcoming
        self._fetching_ahead = trio.Lock()
        self._names = itertools.count()
        self._sizes: dict[Key, int] = {}
        """Least recently used first."""
        self._total_bytes = 0
        self._pins: Counter[Key] = Counter()
        self._unchecked: set[str] = set()
        self._leaving: set[str] = set()
        """Blobs that are being removed from the disk, or moved back from a layer."""
        self._lent: set[str] = set()
        self._left = trio.Event()
        self._trees: dict[_TreeKey, _Tree] = {}
        self._building: WeakValueDictionary[_TreeKey, trio.Lock] = WeakValueDictionary()

    async def sweep(self) -> None:
        """Once, before any job: clear what the last run left, and take stock of its blobs."""

        def sweep() -> None:
            self.blobs.take_back_all()
            with suppress(FileNotFoundError):
                shutil.rmtree(self.scratch)
            self.scratch.mkdir()
            self.blobs.drop_partial(float("inf"))
            for blob in sorted(self.blobs, key=lambda blob: blob.used):
                self._account(blob.digest, blob.size)
                self._unchecked.add(blob.digest)

        await trio.to_thread.run_sync(sweep)

    async def run(self, me: Actor) -> None:
        me.describe = lambda: {"bytes": self._total_bytes, "limit_bytes": self._limit_bytes}
        me.ready()
        while True:
            if trash := self._evict():
                try:
                    await trio.to_thread.run_sync(self._remove_all, trash)
                finally:
                    self._left.set()
                    self._leaving, self._left = set(), trio.Event()
            await self.mailbox.receive()

    def disk_trouble(self) -> str:
        """What is wrong with the disk that jobs work on, if anything."""
        try:
            if shutil.disk_usage(self.scratch).free < LEAST_FREE_BYTES:
                return "its disk is full"
            return "" if os.access(self.scratch, os.W_OK) else "its disk cannot be written to"
        except OSError as error:
            return f"its disk failed: {error.strerror}"

    def scratch_path(self) -> Path:
        """Never the same twice, so a sandbox cannot mistake a new layer for one that it has mounted."""
        return self.scratch / str(next(self._names))

    def pin(self, keys: Iterable[Key], pins: list[Key]) -> None:
        for key in keys:
            self._pins[key] += 1
            pins.append(key)
            if key in self._sizes:
                self._sizes[key] = self._sizes.pop(key)

    def unpin(self, pins: list[Key]) -> None:
        if not pins:
            return
        while pins:
            key = pins.pop()
            self._pins[key] -= 1
            if not self._pins[key]:
                del self._pins[key]
        if self._total_bytes > self._limit_bytes and not self.mailbox:
            with suppress(ActorDownError):
                self.mailbox.tell_nowait(None)

    async def _pin_blobs(self, digests: Sequence[str], pins: list[Key]) -> None:
        """One that is being removed must be gone before it is brought in again."""
        self.pin(digests, pins)
        if not self._leaving.isdisjoint(digests):
            await self._left.wait()

    async def admit(self, files: Sequence[tuple[Path, str, int]], pins: list[Key]) -> None:
        """Move in scratch files, each given with its hash and size."""
        await self._pin_blobs([digest for _, digest, _ in files], pins)
        await trio.to_thread.run_sync(self._adopt, files)
        for _, digest, size in files:
            self._account(digest, size)

    def _adopt(self, files: Sequence[tuple[Path, str, int]]) -> None:
        for path, digest, _ in files:
            if digest in self._lent:  # In place of the loan's link, it would take room that is not counted.
                path.unlink()
            else:
                self.blobs.adopt([(path, digest)])

    async def inputs(
        self, attempt: str, spec: Spec, job: Job, pins: list[Key]
    ) -> tuple[list[Path], list[Placement]]:
        """A job's layers and placements. Once the shared ones are here, this costs nothing for them."""
        shared = tuple((digest, at) for digest, at in ((spec.tree, ""), (spec.handed, spec.cwd)) if digest)
        trees = [await self._tree(attempt, ((digest, ""),), pins) for digest in job.trees]
        own = [*job.files, *(entry for tree in trees for entry in tree.entries)]
        if shared:
            trees.append(common := await self._tree(attempt, shared, pins))
            own = [*(entry for entry in own if entry.path not in common.paths), *common.entries]
        if system.NAME != "linux":
            _check_together(own, [tree for tree in trees if tree.layer], spec.cwd)
        if self._lacks(digests := digests_of(job.files)) and is_small(job.files):
            await self._fetch_ahead(attempt, digests, pins)
        await self._have(attempt, digests, "", pins)
        placements = [
            Placement(path, kind, self.blobs.path(source) if kind == "file" else source, mode)
            for path, kind, source, _, mode in overlay(own)
        ]
        return [tree.layer for tree in trees if tree.layer], placements

    async def blob(self, attempt: str, digest: str, pins: list[Key]) -> str:
        """The path of one that the attempt's batch holds."""
        await self._have(attempt, [digest], "", pins)
        return self.blobs.path(digest)

    def _lacks(self, digests: Sequence[str]) -> bool:
        return any(digest not in self._sizes or digest in self._unchecked for digest in digests)

    async def _fetch_ahead(self, attempt: str, digests: Sequence[str], pins: list[Key]) -> None:
        """A round trip costs more than a short job, so fill the pack with what the next jobs need."""
        async with self._fetching_ahead:
            if not self._lacks(digests):
                return
            wanted, room = list(digests), min(PACK_BYTES, self._limit_bytes // _AHEAD_SHARE)
            for entry in itertools.islice(
                (e for job in self._upcoming(attempt) for e in job.files), PACK_PIECES
            ):
                if entry.kind == "file" and self._lacks([entry.source]):
                    if (room := room - entry.size - _BLOCK_BYTES) < 0:
                        break
                    wanted.append(entry.source)
            with suppress(RefusedError, BlobError, OSError):  # The trouble may be with another job's file.
                await self._have(attempt, wanted, "", pins)

    async def _have(self, attempt: str, digests: Sequence[str], tree: str, pins: list[Key]) -> None:
        await self._pin_blobs(digests, pins)
        if doubtful := self._unchecked.intersection(digests):
            await trio.to_thread.run_sync(self._check, doubtful)
        if needed := [d for d in dict.fromkeys(digests) if d in doubtful or d not in self._sizes]:
            await self._courier.fetch(attempt, needed, tree)
            for source in await trio.to_thread.run_sync(lambda: [self.blobs.source(d) for d in needed]):
                self._account(source.digest, source.size)

    def _check(self, digests: set[str]) -> None:
        for digest in digests:
            with suppress(FileNotFoundError):
                if describe(self.blobs.path(digest)).digest != digest:
                    self.blobs.remove(digest)

    async def _tree(self, attempt: str, key: _TreeKey, pins: list[Key]) -> _Tree:
        self.pin([key], pins)
        if key not in self._trees:
            async with self._building.setdefault(key, trio.Lock()):
                if key not in self._trees:
                    await self._build(attempt, key)
        return self._trees[key]

    async def _build(self, attempt: str, key: _TreeKey) -> None:
        entries: list[Entry] = []
        pins: list[Key] = []
        try:
            for digest, at in key:
                await self._have(attempt, [digest], "", pins)
                listed = await trio.to_thread.run_sync(self._read_manifest, digest, at)
                await self._have(attempt, digests_of(listed), digest, pins)
                entries += listed
            entries = await trio.to_thread.run_sync(overlay, entries)
            paths = frozenset(entry.path for entry in entries)
            if is_small(entries):
                self._trees[key] = tree = _Tree(paths, entries=entries)
                self.pin(digests_of(entries), tree.pins)
                self._account(key, 0)
            else:
                await self._build_layer(key, entries, paths)
        finally:
            self.unpin(pins)

    async def _build_layer(self, key: _TreeKey, entries: Sequence[Entry], paths: frozenset[str]) -> None:
        names = {} if system.NAME == "linux" else await trio.to_thread.run_sync(_names_of, entries)
        loans = {
            entry.source: entry
            for entry in entries
            if entry.kind == "file"
            and system.NAME != "windows"  # It lets few users make links.
            and self._sizes[entry.source] > INLINE_BYTES + _BLOCK_BYTES
            and entry.source not in self._lent
        }
        self._lent.update(loans)
        try:
            await trio.to_thread.run_sync(self._lay_out, entries, loans, layer := self.scratch_path())
        except BaseException:
            self._lent.difference_update(loans)
            raise
        self._trees[key] = tree = _Tree(paths, layer, borrowed=list(loans), names=names)
        self.pin(loans, tree.pins)
        copied = sum(entry.size for entry in entries) - sum(entry.size for entry in loans.values())
        self._account(key, copied + len(entries) * _BLOCK_BYTES)

    def _read_manifest(self, digest: str, at: str) -> list[Entry]:
        if at and not is_inside(at):
            raise GrantError(f"the folder {at!r} leaves the job's folder")
        entries = decode_manifest(self.blobs.read(digest))
        return [entry._replace(path=f"{at}/{entry.path}") for entry in entries] if at else entries

    def _lay_out(self, entries: Sequence[Entry], loans: dict[str, Entry], layer: Path) -> None:
        """Copies and loans, not hard links: programs such as gzip refuse a file that has another name."""
        folders = {parent: 0o755 for entry in entries for parent in parents(entry.path)} | {"": 0o755}
        folders |= {entry.path: entry.mode | 0o700 for entry in entries if entry.kind == "folder"}
        try:
            made = [Entry(path, "folder", mode=mode) for path, mode in sorted(folders.items())]
            for path, kind, source, _, mode in made + [entry for entry in entries if entry.kind != "folder"]:
                trio.from_thread.check_cancelled()
                target = f"{layer}/{path}"
                if kind == "link":
                    os.symlink(source, target)
                elif kind == "folder":
                    os.mkdir(target)
                elif source in loans and loans[source].path == path:
                    self.blobs.lend(source, target)
                else:
                    shutil.copyfile(self.blobs.path(source), target)
                give(target, self._owner)
                if kind != "link":
                    os.chmod(target, mode | system.OWNER_BITS)
        except BaseException:
            self._remove_all([_Tree(frozenset(), layer, borrowed=list(loans))])
            raise

    def _account(self, key: Key, size: int) -> None:
        self._total_bytes += size + _BLOCK_BYTES - self._sizes.pop(key, 0)
        self._sizes[key] = size + _BLOCK_BYTES
        if isinstance(key, str):
            self._unchecked.discard(key)

    def _evict(self) -> list[str | _Tree]:
        """Returns what to remove. It must not touch the disk, for heartbeats share this thread."""
        trash: list[str | _Tree] = []
        for key in list(self._sizes) if self._total_bytes > self._limit_bytes else ():
            if self._total_bytes <= self._limit_bytes * _LOW_WATER:
                break
            if key in self._pins:
                continue
            if isinstance(key, str):
                self._total_bytes -= self._sizes.pop(key)
                self._unchecked.discard(key)
                self._leaving.add(key)
                trash.append(key)
            elif all(self._pins[digest] == 1 for digest in self._trees[key].borrowed):
                self._total_bytes -= self._sizes.pop(key)
                trash.append(tree := self._trees.pop(key))
                self._lent.difference_update(tree.borrowed)
                self._leaving.update(tree.borrowed)
                self.unpin(tree.pins)
                if tree.borrowed:
                    break  # They are older than what follows, and `unpin` has asked for another round.
        return trash

    def _remove_all(self, trash: Sequence[str | _Tree]) -> None:
        for each in trash:
            with suppress(OSError):  # The next start sweeps what is left.
                if isinstance(each, str):
                    self.blobs.remove(each)
                elif each.layer is not None:
                    for digest in each.borrowed:
                        self.blobs.take_back(digest)
                    shutil.rmtree(each.layer, ignore_errors=True)
