"""A container's root as a tar, in both directions. What an archive or a root holds is hostile."""

from __future__ import annotations

import errno
import gzip  # noqa: F401  `tarfile` would look for it only once the image is the root.
import lzma
import os
import re
import resource
import stat
import sys
import tarfile
import zlib

from moorage.confinement import trees
from moorage.confinement.linux import syscalls
from moorage.confinement.posix.programs import find_program
from moorage.guests.container.inside.plan import IDS, TOP, BadImage
from moorage.runtime.tars import Header

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import IO, BinaryIO

_MAX_MEMBERS = 2_000_000
# `tarfile` keeps every member's header in memory.
_MEMORY_GIB = 2
# Left free, so that an archive that swells cannot fill the node's disk.
_SPARE_BYTES = 256 << 20
_PIECE_BYTES = 1 << 20
_ZSTD = b"\x28\xb5\x2f\xfd"
# Moorage and the engines mount their own at these.
_RESERVED = (TOP[1:], "dev", "proc", "sys", "tmp")
_SAVED_IMAGE = {"manifest.json", "oci-layout"}
_DESKTOPS = ("Xvnc", "Xtigervnc")
_NODES_FAULTS = (errno.EIO, errno.ENOMEM, errno.ENFILE, errno.EMFILE, errno.ENOSPC, errno.EROFS, errno.EDQUOT)
_DAMAGE = (
    *(tarfile.TarError, EOFError, zlib.error, lzma.LZMAError),
    *(ValueError, OverflowError, RecursionError, IndexError),
)


def _read_root(file: BinaryIO, room_bytes: int) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
    """The members that belong in a root, with plain names. It raises once the archive proves unsound."""
    soft, most = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY or soft > _MEMORY_GIB << 30:
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_GIB << 30, most))
    magic = os.pread(file.fileno(), len(_ZSTD), 0)
    try:
        archive = tarfile.open(fileobj=file, tarinfo=Header, copybufsize=_PIECE_BYTES)  # type: ignore[call-overload]  # noqa: SIM115
    except _DAMAGE:
        hint = "; unpack it with zstd first" if magic == _ZSTD else ", plain or packed by gzip, bzip2 or xz"
        raise BadImage(f"its file is damaged, or is not a tar archive{hint}") from None
    tops = set()
    for count, member in enumerate(archive):
        room_bytes -= member.size + 4096
        if room_bytes < _SPARE_BYTES:
            raise OSError(errno.ENOSPC, "it is larger than the node's free disk")
        if count >= _MAX_MEMBERS:
            raise BadImage(f"it holds more than {_MAX_MEMBERS:,} files")
        member.name = _plain(member.name)
        member.linkname = _plain(member.linkname) if member.islnk() else member.linkname
        if (top := member.name.partition("/")[0]) and top not in _RESERVED and not member.isdev():
            tops.add(top)
            yield archive, member
    _check_end(archive)
    if tops & _SAVED_IMAGE and not tops & {"bin", "usr", "etc"}:
        raise BadImage("its file is not a root but a saved image; use `docker export` of a container of it")
    if not tops:
        raise BadImage("its file is not a root: the archive is empty")


def _explain(error: Exception) -> Exception:
    """Whose fault it is that an archive could not be read or unpacked."""
    if isinstance(error, OSError) and error.errno in _NODES_FAULTS:
        return error
    if isinstance(error, MemoryError):
        return BadImage(f"its archive's headers take more than {_MEMORY_GIB} GiB of memory")
    if isinstance(error, (*_DAMAGE, OSError, KeyError)):
        return BadImage(f"its archive is damaged: {str(error)[:300]}")
    return error


def unpack(file: BinaryIO, *, many_users: bool) -> None:
    """Into the current folder, which first becomes the root, so that no name or link leads out of it."""
    sys.meta_path.clear()  # No import from now on: the archive could put a module where Python looks.
    os.chroot(".")
    os.umask(0o022)
    free = os.statvfs("/")
    try:
        for archive, member in _read_root(file, free.f_bavail * free.f_frsize):
            member.uid, member.gid = (
                n if many_users and 0 <= n < IDS else 0 for n in (member.uid, member.gid)
            )
            archive.extraction_filter = lambda member, _: member
            archive.extract(member, "/", numeric_owner=True)
    except Exception as error:
        raise _explain(error) from None
    for name in _RESERVED:  # A member could have reached one through a link.
        trees.remove(f"/{name}")
        os.mkdir(f"/{name}")
    os.chmod("/", 0o755)
    # The folder gets its name next, and is trusted from then on, also after a power cut.
    syscalls.call("syncfs", os.open("/", os.O_RDONLY))


def give_away(file: BinaryIO, copy: BinaryIO, owner: tuple[int, int]) -> None:
    """Copy an archive, with all in it given to one user, and with no device or attribute."""
    free = os.fstatvfs(copy.fileno())
    folders = {""}

    def add(name: str, kind: bytes, like: tarfile.TarInfo, content: IO[bytes] | None) -> None:
        member = tarfile.TarInfo(name)
        member.type, member.linkname, member.mtime = kind, like.linkname, like.mtime
        member.mode, member.size = like.mode & 0o1777, like.size if content else 0
        member.uid, member.gid = owner
        output.addfile(member, content)

    unlisted = tarfile.TarInfo()
    unlisted.mode = 0o755
    try:
        with tarfile.open(fileobj=copy, mode="w", copybufsize=_PIECE_BYTES) as output:  # type: ignore[call-overload]
            # Docker then makes a copy of its own.
            for archive, member in _read_root(file, free.f_bavail * free.f_frsize // 2):
                parts = member.name.split("/")
                for parent in ("/".join(parts[:depth]) for depth in range(1, len(parts))):
                    if parent not in folders:
                        folders.add(parent)
                        add(parent, tarfile.DIRTYPE, unlisted, None)
                if member.isreg():
                    add(member.name, tarfile.REGTYPE, member, archive.extractfile(member))
                elif member.isdir() or member.issym() or member.islnk():
                    folders.add(member.name)
                    add(member.name, member.type, member, None)
    except Exception as error:
        raise _explain(error) from None


def export(file: BinaryIO, path: str) -> bool:
    """As the keeper, once no tenant lives. Return whether a desktop's server is on `path`."""
    lines = syscalls.read("/proc/self/mountinfo").splitlines()
    mounted = {
        os.fsdecode(re.sub(rb"\\(\d{3})", lambda found: bytes([int(found[1], 8)]), line.split()[4]))
        for line in lines
    }
    first_names: dict[tuple[int, int], str] = {}
    pending = [f"/{name}" for name in sorted(os.listdir("/"), reverse=True)]
    with tarfile.open(fileobj=file, mode="w", copybufsize=_PIECE_BYTES) as archive:  # type: ignore[call-overload]
        while pending:
            name = pending.pop()
            if name in mounted and name[1:] not in _RESERVED[1:]:
                continue
            if not (member := _describe(name, first_names)):
                continue
            if member.isreg():
                free = os.fstatvfs(file.fileno())
                if free.f_bavail * free.f_frsize - member.size < _SPARE_BYTES:
                    raise OSError(f"the node's disk has no room for {name}")
                with open(name, "rb") as content:
                    archive.addfile(member, content)
            else:
                archive.addfile(member)
            if member.isdir() and name not in mounted:
                pending += [f"{name}/{entry}" for entry in sorted(os.listdir(name), reverse=True)]
    return any(find_program(name, f"{path}:/usr/bin") for name in _DESKTOPS)


def _describe(path: str, first_names: dict[tuple[int, int], str]) -> tarfile.TarInfo | None:
    """Not `gettarinfo`, which would load the image's own libraries to look up the owner's name."""
    status = os.lstat(path)
    member = tarfile.TarInfo(path[1:])
    member.mode, member.mtime = stat.S_IMODE(status.st_mode), int(status.st_mtime)
    member.uid, member.gid = status.st_uid, status.st_gid
    if stat.S_ISDIR(status.st_mode):
        member.type = tarfile.DIRTYPE
    elif stat.S_ISLNK(status.st_mode):
        member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)
    elif not stat.S_ISREG(status.st_mode):
        return None
    elif (
        status.st_nlink > 1
        and (first := first_names.setdefault((status.st_dev, status.st_ino), path)) != path
    ):
        member.type, member.linkname = tarfile.LNKTYPE, first[1:]
    else:
        member.size = status.st_size
    return member


def _plain(name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise BadImage(f"its archive is not a root: {name[:200]!r} leads out of it")
    return "/".join(parts)


def _check_end(archive: tarfile.TarFile) -> None:
    """`tarfile` takes a broken header for the end, and stops short of a packed stream's checksum."""
    assert archive.fileobj
    if archive.fileobj.tell() != archive.offset + tarfile.BLOCKSIZE:
        raise tarfile.ReadError("it is cut short")
    if archive.fileobj.read(_PIECE_BYTES).strip(b"\0"):
        raise tarfile.ReadError("a header in it is broken")
