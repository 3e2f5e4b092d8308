"""What a node keeps for its VMs: bases, saved memory, and which base each session's disk lies on.

A base's files are hard links to the node's cache, so they cost nothing more until the cache drops them. Each
folder is made under `drafts` and renamed once it is whole.
"""

import hashlib
import itertools
import os
import shutil
import stat
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio
from attrs import frozen

from moorage.confinement import trees
from moorage.confinement.interface import SandboxError
from moorage.guests.interface import GuestError, Order
from moorage.guests.vm.tenants import on_node
from moorage.model.images import is_file_name
from moorage.runtime import codec
from moorage.runtime.actor import tidy_in_thread
from moorage.runtime.files import write_whole
from moorage.runtime.system import sync_path

MAX_UNUSED = {"bases": 3, "saved": 4}
UNUSED_SECONDS = 14 * 86400
MAX_SCREENS = 8

_FORMAT = "1"
_BERTH_FILE = "vm.json"


@frozen
class Berth:
    """In a workspace, out of its sandbox's sight, once it has a disk."""

    base: str
    prefix: str = ""
    """Which one that disk is known to hold."""
    format: int = 1


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def read_berth(workspace: Path) -> Berth | None:
    try:
        berth = codec.loads((workspace / _BERTH_FILE).read_bytes(), Berth)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except codec.DecodeError as error:
        raise SandboxError(f"{workspace / _BERTH_FILE} is damaged: {error}") from None
    if berth.format != 1:
        raise SandboxError(f"{workspace} was made by a later version of Moorage. Upgrade this node.")
    return berth


def write_berth(workspace: Path, berth: Berth) -> None:
    write_whole(workspace / _BERTH_FILE, codec.dumps(berth).encode())


def remove_berth(workspace: Path) -> None:
    (workspace / _BERTH_FILE).unlink(missing_ok=True)


def take_out(source: Path, target: Path) -> None:
    """From the top of a folder that a sandbox writes to. Once it is moved, no link can take its place."""
    held = source.parent.parent / f"taken-{source.name}"
    os.rename(source, held)
    if not stat.S_ISREG(held.lstat().st_mode):
        raise SandboxError(f"A VM's sandbox left something other than a file as {source.name}.")
    shutil.move(held, target)
    os.chown(target, os.geteuid(), os.getegid())
    target.chmod(0o444)


async def link_files(order: Order, folder: Path) -> None:
    for name, digest in order.image.files.items():
        if not is_file_name(name):
            raise GuestError(f"the base {order.image.name} has a file with the unusable name {name!r}")
        await on_node(_link, await order.fetch(digest), folder / name)


def _link(source: str, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
    # QEMU may run as another user. The folders above keep everybody else out.
    target.chmod(stat.S_IMODE(target.stat().st_mode) | 0o444)


class Store:
    def __init__(self, folder: Path, workspaces: Path) -> None:
        self.folder = folder / _FORMAT
        self._workspaces = workspaces
        self._numbers = itertools.count(1)
        self._users = Counter[Path]()
        self._locks = defaultdict[Path, trio.Lock](trio.Lock)
        self._pruning = trio.Lock()

    def prepare(self) -> None:
        """It blocks."""
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        for name in ("drafts", "screens", *MAX_UNUSED):
            (self.folder / name).mkdir(exist_ok=True)
        trees.empty(str(self.folder / "drafts"))

    def has(self, shelf: str, key: str) -> bool:
        return (self.folder / shelf / key).is_dir()

    @asynccontextmanager
    async def draft(self) -> AsyncIterator[Path]:
        """An empty folder, which a sandbox can be lent."""
        path = self._new_draft()
        try:
            await on_node(path.mkdir)
            path.chmod(0o755)
            yield path
        finally:
            await tidy_in_thread(trees.remove, str(path))

    @asynccontextmanager
    async def hold(
        self, shelf: str, key: str, fill: Callable[[Path], Awaitable[None]]
    ) -> AsyncIterator[Path]:
        """The folder of that key, which is filled if it is missing, and not pruned while it is held."""
        path = self.folder / shelf / key
        self._users[path] += 1
        try:
            async with self._locks[path]:
                if missing := not path.is_dir():
                    async with self.draft() as draft:
                        await fill(draft)
                        await on_node(_publish, draft, path)
                await on_node(os.utime, path)
            if missing:
                await self.prune()
            yield path
        finally:
            self._users[path] -= 1
            if not self._users[path]:
                del self._users[path]
                self._locks.pop(path, None)

    async def forget(self, path: Path) -> None:
        """Sandboxes that were lent it may find it empty."""
        with suppress(FileNotFoundError):
            path.rename(draft := self._new_draft())
            await tidy_in_thread(trees.remove, str(draft))

    async def prune(self) -> None:
        async with self._pruning:
            # One that is let go of during the look may have gained a berth that the look did not see.
            held = set(self._users)
            for path in await on_node(self._unwanted, held):
                if path not in self._users:
                    await self.forget(path)

    def keep_screen(self, picture: bytes) -> Path:
        """It blocks."""
        path = self.folder / "screens" / f"{time.time_ns()}.png"
        path.write_bytes(picture)
        for old in sorted(path.parent.iterdir())[:-MAX_SCREENS]:
            old.unlink(missing_ok=True)
        return path

    def _new_draft(self) -> Path:
        return self.folder / "drafts" / str(next(self._numbers))

    def _unwanted(self, held: set[Path]) -> list[Path]:
        try:
            berths = [read_berth(workspace) for workspace in self._workspaces.iterdir()]
            kept = held | {self.folder / "bases" / berth.base for berth in berths if berth}
        except SandboxError:  # Any of them may be the one that it needs.
            kept = held | set((self.folder / "bases").iterdir())
        bases = _stale(set((self.folder / "bases").iterdir()) - kept, MAX_UNUSED["bases"])
        saved = set((self.folder / "saved").iterdir()) - held
        gone = {path.name for path in bases}
        orphans = {path for path in saved if path.name.partition("-")[0] in gone}
        return [*orphans, *_stale(saved - orphans, MAX_UNUSED["saved"]), *bases]


def _stale(paths: Iterable[Path], most: int) -> list[Path]:
    newest_first = sorted(((path.stat().st_mtime, path) for path in paths), reverse=True)
    oldest = time.time() - UNUSED_SECONDS
    return [path for rank, (used, path) in enumerate(newest_first) if rank >= most or used < oldest]


def _publish(draft: Path, path: Path) -> None:
    for each in (*draft.iterdir(), draft):
        sync_path(each)
    draft.rename(path)
    sync_path(path.parent)
