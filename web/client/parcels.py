"""The archives in which files go to a workspace. actors/coordinator/workspace/furnish.sh opens them."""

import io
import os
import stat
import tarfile
from collections.abc import Iterable, Mapping
from typing import BinaryIO, cast

from moorage.model.errors import MoorageError
from moorage.model.files import decode_manifest
from moorage.runtime import paths
from moorage.runtime.packs import Source, describe
from moorage.web.client.inputs import Inputs, mode_of

_COPY_BYTES = 1 << 20

Members = Mapping[str, str | bytes | None]
"""By their path in the archive: a path on this machine, the content itself, or None for a folder."""


def joined(names: Iterable[str], end: str = "\0") -> bytes:
    return os.fsencode("".join(name + end for name in names))


def write_parcel(file: str, members: Members, *parts: bytes) -> Source:
    """A line with the lengths of the parts, if there are any, those parts, and a tar."""
    with open(file, "wb") as stream:
        if parts:
            stream.write(b"".join([b" ".join(b"%d" % len(part) for part in parts), b"\n", *parts]))
        _write_tar(stream, members)
    return describe(file)


def tar_of(members: Members) -> bytes:
    _write_tar(stream := io.BytesIO(), members)
    return stream.getvalue()


def _write_tar(stream: BinaryIO, members: Members) -> None:
    """With no times or owners, so that the same files make the same blob, and are sent once."""
    with tarfile.TarFile(None, "w", stream, tarfile.GNU_FORMAT, copybufsize=_COPY_BYTES) as tar:
        for name, source in members.items():
            try:
                _add(tar, tarfile.TarInfo(name), source)
            except OSError as error:
                raise MoorageError(f"cannot pack {name!r}: {error.strerror or 'it shrank'}") from None


def _add(tar: tarfile.TarFile, info: tarfile.TarInfo, source: str | bytes | None) -> None:
    if source is None:
        info.type, info.mode = tarfile.DIRTYPE, 0o755
        tar.addfile(info)
    elif isinstance(source, bytes):
        info.size = len(source)
        tar.addfile(info, io.BytesIO(source))
    elif stat.S_ISLNK((status := os.lstat(source)).st_mode):
        info.type, info.linkname = tarfile.SYMTYPE, paths.slashed(os.readlink(source))
        tar.addfile(info)
    else:
        info.size, info.mode = status.st_size, mode_of(source, status) | 0o600
        with open(source, "rb") as content:
            tar.addfile(info, content)


def walk(folder: str, place: str, moorage_home: str) -> dict[str, str | None]:
    """What git does not ignore in that folder, less any `.git`, as members below `place`."""
    inputs = Inputs(folder, 0, moorage_home, hashing=False)
    manifest = inputs.share(["."], [])
    entries = decode_manifest(cast(bytes, inputs.sources[manifest].content)) if manifest else []
    prefix = "" if place == "." else f"{place}/"
    return {
        prefix + each.path: None if each.kind == "folder" else f"{folder}/{each.path}" for each in entries
    }
