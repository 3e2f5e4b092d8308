"""Files on their way into a VM and out of it, as tar streams.

No name from a guest is ever followed on the node: changes are kept under numbers, and a prefix is rebuilt
only through folders that this module has just made.
"""

import math
import os
import shutil
import stat
import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import IO, TypeVar, cast

import trio

from moorage.confinement import trees, workspace
from moorage.confinement.interface import Change, GrantError, Placement, SandboxError
from moorage.guests.interface import GuestError
from moorage.guests.vm.system import Shell
from moorage.guests.vm.tenants import Reader, on_node, open_attendants
from moorage.model.units import format_size
from moorage.runtime.tars import Header

T = TypeVar("T")
Entries = dict[str, tuple[tarfile.TarInfo, str]]
"""By its path, parents first: each one's header, and where the node has a file's content."""

RESERVE_BYTES = 256 << 20
"""What a VM leaves free on the node's disk."""
TAKE_SECONDS = 2 * 3600
"""For all that a guest sends. By then a job's own timeout no longer counts."""

_PIECE_BYTES = 1 << 18
_QUIET_SECONDS = 900
"""For a guest that neither takes nor gives a byte."""
_MAX_HEADER_BYTES = 1 << 16
_MAX_PATH_BYTES = 4095
_MAX_PREFIX_ENTRIES = 2_000_000
_MAX_SKIPPED = 1_000_000


def gather(layers: Sequence[Path], placements: Sequence[Placement] = (), cwd: str = "") -> Entries:
    """It blocks."""
    entries: Entries = {}
    for layer in layers:
        for path, status in _walk(str(layer)):
            kind, source = stat.S_IFMT(status.st_mode), f"{layer}/{path}"
            if kind in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK):
                source = os.readlink(source) if kind == stat.S_IFLNK else source
                _add(entries, path, kind, source, status.st_mode, status.st_mtime_ns)
    kinds, past_ns = {"file": stat.S_IFREG, "folder": stat.S_IFDIR, "link": stat.S_IFLNK}, workspace.past_ns()
    for each in (*placements, Placement(cwd, "folder")):
        if (parts := _parts(each.path)) is None:
            raise GrantError(f"{each.path!r} is not a path inside the work folder.")
        for depth in range(1, len(parts) + 1):
            path, last = "/".join(parts[:depth]), depth == len(parts)
            kind = kinds[each.kind] if last else stat.S_IFDIR
            if not (kind == stat.S_IFDIR and path in entries and entries[path][0].isdir()):
                _add(entries, path, kind, each.source, each.mode if last else 0o755, past_ns)
    return entries


def demand_room(entries: Entries, disk_bytes: int | None, what: str) -> None:
    if disk_bytes and (size := sum(header.size for header, _ in entries.values())) >= disk_bytes:
        raise GrantError(f"In a VM, {what} towards --disk. Raise it above {format_size(size)}.")


async def send(shell: Shell, line: str, entries: Entries) -> None:
    async with shell.open(line) as channel, open_attendants() as attendants:
        reader, ended = Reader(channel), trio.Event()

        async def listen() -> None:
            with suppress(SandboxError):
                while await reader.read():
                    pass
            ended.set()

        attendants.start_soon(listen)
        pieces = _archive(entries)
        with trio.move_on_after(_QUIET_SECONDS) as patience:
            with suppress(trio.BrokenResourceError):
                while piece := await on_node(next, pieces, b""):
                    await channel.stdin.send_all(piece)
                    patience.deadline = trio.current_time() + _QUIET_SECONDS
                await channel.stdin.aclose()
            await ended.wait()
    if not reader.succeeded:
        raise GuestError(f"files could not be put into the VM: {reader.complaint}")


async def take_changes(
    shell: Shell, line: str, folder: Path, limit: int, disk_bytes: int | None = None
) -> list[Change]:
    return await _take(shell, line, partial(_keep_numbered, folder, limit, disk_bytes or math.inf))


async def take_tree(shell: Shell, line: str, folder: Path, owner: tuple[int, int] | None) -> None:
    """In place of what `folder` holds."""
    await _take(shell, line, lambda members: _rebuild(members, folder, owner))


_Members = Iterable[tuple[str, tarfile.TarInfo, Callable[[str], None]]]
"""Each one's clean path and header, and what writes its content to a new file."""


async def _take(shell: Shell, line: str, keep: Callable[[_Members], T]) -> T:
    async with shell.open(line) as channel:
        await channel.stdin.aclose()
        source = _Source(Reader(channel))
        try:
            return await on_node(keep, source.members())
        except (tarfile.TarError, ValueError, IndexError, RecursionError, OverflowError) as error:
            cause = source.reader.complaint if source.reader.exit and not source.reader.succeeded else error
            # Any work can bring this about, so it must not count against the node.
            raise GuestError(f"the VM's files could not be read: {cause}") from None


class _Source:
    """Its methods run in a thread. `tarfile` would hold a header of any length in memory."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self._held = b""
        self._position = self._next_header = 0
        self._deadline = trio.current_time() + TAKE_SECONDS

    def read(self, count: int) -> bytes:
        self._held = self._held or trio.from_thread.run(self._more)
        piece, self._held = self._held[:count], self._held[count:]
        self._position += len(piece)
        if not piece and self._position < self._next_header:  # `tarfile` would go on skipping nothing.
            raise ValueError("unexpected end of data")
        if self._position > self._next_header + _MAX_HEADER_BYTES:
            raise ValueError("a header is too long")
        return piece

    def members(self) -> _Members:
        skipped = 0
        with tarfile.open(fileobj=cast(IO[bytes], self), mode="r|", tarinfo=Header) as archive:
            while (member := archive.next()) is not None:
                archive.members.clear()  # type: ignore[attr-defined]  # Or it keeps one for every file.
                archive.pax_headers = {}  # Or it gathers all those that are meant for the whole archive.
                if member.issparse():
                    raise ValueError("a file is sparse")
                self._next_header = archive.offset  # A member may claim a size and have no content.
                known = (
                    member.isreg() or member.isdir() or member.islnk() or (member.issym() and member.linkname)
                )
                target = os.fsencode(member.linkname)
                holdable = b"\0" not in target and len(target) <= _MAX_PATH_BYTES
                if known and holdable and (parts := _parts(member.name)):
                    yield "/".join(parts), member, partial(_copy, archive, member)
                elif (skipped := skipped + 1) > _MAX_SKIPPED:
                    raise ValueError("too many are of no use")
        self._next_header = self._position
        while self.read(_PIECE_BYTES):
            pass
        if not self.reader.succeeded:
            raise ValueError(self.reader.complaint)

    async def _more(self) -> bytes:
        with trio.move_on_at(min(trio.current_time() + _QUIET_SECONDS, self._deadline)):
            return await self.reader.read()
        raise ValueError("it took too long to send them")


def _copy(archive: tarfile.TarFile, member: tarfile.TarInfo, path: str) -> None:
    if member.size > max(shutil.disk_usage(os.path.dirname(path)).free - RESERVE_BYTES, 0):
        raise SandboxError("The node's disk has no room for the VM's files.")
    with open(path, "xb") as file:
        shutil.copyfileobj(cast(IO[bytes], archive.extractfile(member)), file, _PIECE_BYTES)


def _keep_numbered(folder: Path, limit: int, disk_bytes: float, members: _Members) -> list[Change]:
    changes: dict[str, Change] = {}
    taken_bytes = 0
    for number, (path, member, copy) in enumerate(members):
        if path in changes:
            raise ValueError(f"{path!r} comes twice")
        if (parent := changes.get(path.rpartition("/")[0])) and parent.kind == "folder":
            del changes[parent.path]  # One that turns out not to be empty does not count.
        if len(changes) >= limit:
            break
        mode = member.mode & 0o777
        if member.isreg():
            if (taken_bytes := taken_bytes + member.size) > disk_bytes:
                raise ValueError(
                    "they come to more than --disk, with holes and hard links at their full size; raise it, "
                    "or put such files in /tmp"
                )
            copy(f"{folder}/{number}")
            changes[path] = Change(path, "file", f"{folder}/{number}", mode, member.size)
        elif member.isdir():
            changes[path] = Change(path, "folder", "", mode, 0)
        elif member.issym():
            changes[path] = Change(path, "link", member.linkname, mode, 0)
        elif (first := changes.get("/".join(_parts(member.linkname) or ()))) and first.kind == "file":
            changes[path] = Change(path, "file", first.source, mode, first.size)
        else:
            raise ValueError(f"{path!r} is a hard link to no file")
    # In whatever order they came, no tree holds a name under a file or a link.
    ordered = sorted(f"{path}/" for path in changes)
    parents = {path[:-1] for path, following in pairwise(ordered) if following.startswith(path)}
    return [change for path, change in changes.items() if path not in parents]


def _rebuild(members: _Members, top: Path, owner: tuple[int, int] | None) -> None:
    trees.empty(str(top))
    folders, files = {""}, set()
    for count, (path, member, copy) in enumerate(members):
        if count >= _MAX_PREFIX_ENTRIES:
            raise ValueError(f"they are more than {_MAX_PREFIX_ENTRIES:,}")
        if len(os.fsencode(full := f"{top}/{path}")) > _MAX_PATH_BYTES:
            raise ValueError(f"{path[:200]!r} starts too long a path")
        if path.rpartition("/")[0] not in folders or os.path.lexists(full):
            raise ValueError(f"{path!r} is out of place")
        if member.isdir():
            os.mkdir(full)
            os.chmod(full, member.mode & 0o777 | 0o700)
            folders.add(path)
        elif member.issym():
            os.symlink(member.linkname, full)
        elif member.isreg():
            copy(full)
            os.chmod(full, member.mode & 0o777 | 0o400)
            os.utime(full, (member.mtime, member.mtime))
            files.add(path)
        elif (first := "/".join(_parts(member.linkname) or ())) in files:
            os.link(f"{top}/{first}", full)
        else:
            continue
        if owner:
            os.lchown(full, *owner)


def _parts(path: str) -> list[str] | None:
    parts = [part for part in path.split("/") if part not in ("", ".")]
    too_long = len(os.fsencode(path)) > _MAX_PATH_BYTES or any(len(os.fsencode(each)) > 255 for each in parts)
    return None if ".." in parts or "\0" in path or path.startswith("/") or too_long else parts


def _walk(top: str) -> Iterator[tuple[str, os.stat_result]]:
    """Unlike `trees.walk`, it changes no folder's mode."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        for name in sorted(os.listdir(f"{top}/{prefix}")):
            yield prefix + name, (status := os.lstat(f"{top}/{prefix}{name}"))
            if stat.S_ISDIR(status.st_mode):
                pending.append(f"{prefix}{name}/")


def _add(entries: Entries, path: str, kind: int, source: str, mode: int, time_ns: int) -> None:
    if kind != stat.S_IFDIR and path in entries and entries[path][0].isdir():
        for hidden in [other for other in entries if other.startswith(f"{path}/")]:
            del entries[hidden]
    header = tarfile.TarInfo(path)
    header.mode, header.mtime = mode & 0o777, time_ns // 10**9
    if kind == stat.S_IFDIR:
        header.type, header.mode = tarfile.DIRTYPE, header.mode | 0o700
    elif kind == stat.S_IFLNK:
        header.type, header.linkname = tarfile.SYMTYPE, source
    else:
        header.size = os.stat(source).st_size
    entries[path] = header, source


def _archive(entries: Entries) -> Iterator[bytes]:
    held = bytearray()
    for header, source in entries.values():
        held += header.tobuf(tarfile.PAX_FORMAT)
        if header.size:
            with open(source, "rb") as file:
                for at in range(0, header.size, _PIECE_BYTES):
                    wanted = min(_PIECE_BYTES, header.size - at)
                    if len(piece := file.read(wanted)) != wanted:
                        raise OSError(f"{source} was cut short while it was read")
                    held += piece
                    if len(held) >= _PIECE_BYTES:
                        yield bytes(held)
                        held.clear()
            held += bytes(-header.size % tarfile.BLOCKSIZE)
    yield bytes(held) + bytes(2 * tarfile.BLOCKSIZE)
