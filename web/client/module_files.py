"""Reading a module from a folder or an archive. An archive is never unpacked: its members are hashed in
memory, and only names that stay within the module are listed."""

import lzma
import os
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from moorage.model.errors import MoorageError, UsageError
from moorage.model.files import Entry, encode_manifest
from moorage.model.module_toml import parse_declaration
from moorage.model.modules import (
    DECLARATION,
    FILES,
    Declaration,
    check_files,
    check_path,
    check_size,
    plain_mode,
)
from moorage.runtime import paths
from moorage.runtime.packs import Source, describe
from moorage.runtime.tars import Header
from moorage.web.client.ignores import Ignores
from moorage.web.client.inputs import mode_of

_DEBRIS = {".git", "__pycache__", ".DS_Store", "__MACOSX", "Thumbs.db"}
_DAMAGED = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError),
    *(OSError, ValueError),  # From gzip and bzip2, an offset before the start, and a name that is no text.
)


class Packed(NamedTuple):
    declared: Declaration
    digest: str
    entries: list[Entry]
    sources: list[Source]
    """With that of the manifest."""


class _Member(NamedTuple):
    path: str
    mode: int
    """With its type."""
    size: int
    content: Callable[[], str | bytes]
    """Its bytes, or the path of a file that holds them."""


def _in_folder(top: str) -> Iterator[_Member]:
    ignores = Ignores(top)
    pending = [(top, "", ignores.inherited)]
    while pending:
        folder, prefix, rules = pending.pop()
        rules = ignores.within(folder, rules)
        with os.scandir(folder) as listing:
            for entry in listing:
                is_folder, status = entry.is_dir(follow_symlinks=False), entry.stat(follow_symlinks=False)
                source = paths.slashed(entry.path)
                if entry.name not in _DEBRIS and not ignores.ignores(rules, source, is_folder):
                    kind = stat.S_IFLNK if paths.is_junction(entry) else stat.S_IFMT(status.st_mode)
                    mode = kind | mode_of(source, status)
                    yield _Member(prefix + entry.name, mode, status.st_size, partial(str, source))
                    pending += [(source, f"{prefix}{entry.name}/", rules)] * stat.S_ISDIR(kind)


def _in_tar(archive: tarfile.TarFile) -> Iterator[_Member]:
    def read(member: tarfile.TarInfo) -> bytes:
        file = archive.extractfile(member)
        return file.read() if file else b""

    for member in archive:
        kind = stat.S_IFREG if member.isreg() else stat.S_IFDIR if member.isdir() else stat.S_IFLNK
        yield _Member(member.name, kind | (member.mode & 0o777), member.size, partial(read, member))


def _in_zip(archive: zipfile.ZipFile) -> Iterator[_Member]:
    def read(member: zipfile.ZipInfo) -> bytes:
        with archive.open(member) as file:
            return file.read(member.file_size)

    for member in archive.infolist():
        path, mode = member.filename.replace("\\", "/"), member.external_attr >> 16  # As Windows writes it.
        kind = stat.S_IFDIR if path.endswith("/") else stat.S_IFMT(mode) or stat.S_IFREG
        yield _Member(path, kind | (mode & 0o777), member.file_size, partial(read, member))


def _files(members: Iterable[_Member]) -> list[tuple[Entry, Source]]:
    """All is counted and checked before anything is read."""
    chosen, size = list[_Member](), 0
    for count, member in enumerate(members, 1):
        path = member.path.removeprefix("./").removesuffix("/") or member.path
        check_size(max(len(chosen), count - 2 * FILES), size := size + max(member.size, 0))
        if stat.S_ISDIR(member.mode) and path in (".", "./"):
            continue
        check_path(path)
        if stat.S_ISDIR(member.mode) or _DEBRIS & {*path.split("/")} or f"/{path}".count("/._"):
            continue
        if not stat.S_ISREG(member.mode):
            raise UsageError(f"{path!r} is a link or a device, and a module holds plain files only")
        chosen.append(member._replace(path=path))
    check_size(len(chosen), size)
    described = ((member, describe(member.content())) for member in chosen)
    return [(Entry(m.path, "file", s.digest, s.size, plain_mode(m.mode)), s) for m, s in described]


def _is_tar(path: str) -> bool:
    """`tarfile.is_tarfile` would read the first header with no guard."""
    try:
        with tarfile.open(path, tarinfo=Header):
            return True
    except tarfile.TarError:
        return False


def _in_archive(path: str) -> list[tuple[Entry, Source]]:
    try:
        if _is_tar(path):  # First, for a tar that ends with a jar passes for a zip.
            with tarfile.open(path, tarinfo=Header) as tar:
                files = _files(_in_tar(tar))
        else:
            with zipfile.ZipFile(path) as archive:
                files = _files(_in_zip(archive))
    except _DAMAGED as error:
        raise UsageError(f"it is neither a folder nor a sound tar or zip archive ({error})") from None
    tops = {entry.path.partition("/")[0] for entry, _ in files}
    if len(tops) == 1 and all("/" in entry.path for entry, _ in files):  # The folder itself was packed.
        return [(entry._replace(path=entry.path.partition("/")[2]), source) for entry, source in files]
    return files


def read_module(path: str) -> Packed:
    """`path` is a folder, its `module.toml`, or an archive."""
    if os.path.basename(path) == DECLARATION and os.path.isfile(path):
        path = os.path.dirname(path) or "."
    if not (os.path.isdir(path) or os.path.isfile(path)):
        raise MoorageError(
            f"there is no folder or archive {path!r}; `moorage module init DIR` makes a module"
        )
    try:
        if not os.path.isdir(path):
            files = _in_archive(path)
        else:  # With no declaration it is not walked, for it may be anything.
            files = _files(_in_folder(paths.realpath(path))) if Path(path, DECLARATION).exists() else []
        entries = sorted(entry for entry, _ in files)
        own = check_files(entries)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    content = next(source.content for entry, source in files if entry == own)
    data = content if isinstance(content, bytes) else Path(content).read_bytes()
    declared = parse_declaration(data, {entry.path for entry in entries}, os.path.join(path, DECLARATION))
    manifest = describe(encode_manifest(entries))
    sources = {source.digest: source for _, source in files}
    return Packed(declared, manifest.digest, entries, [*sources.values(), manifest])
