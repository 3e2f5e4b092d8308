"""A base as one file: a plain tar of INDEX, which has the hashes of its files, and then of those."""

import json
import os
import tarfile
import tempfile
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, BinaryIO

from moorage.model.errors import MoorageError, UsageError
from moorage.model.files import is_digest
from moorage.runtime import system
from moorage.runtime.packs import Source
from moorage.runtime.tars import Header
from moorage.web.client.api import Api
from moorage.web.client.blobs import ChangedError, download, upload
from moorage.web.client.images import Progress, image_path
from moorage.web.client.roots import demand_file

FORMAT = 1
INDEX = "moorage-base.json"
INDEX_BYTES = 1 << 20

_DAMAGE = tarfile.TarError, ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError
_DESCRIBED = "system", "arch", "files", "facts"


def _header(name: str, size: int) -> bytes:
    info = tarfile.TarInfo(name)
    info.size, info.mode = size, 0o600
    return info.tobuf(tarfile.GNU_FORMAT)


def _write(api: Api, base: dict[str, Any], file: BinaryIO) -> None:
    index = json.dumps({"format": FORMAT} | {name: base[name] for name in _DESCRIBED}).encode()
    file.write(_header(INDEX, len(index)) + index + bytes(-len(index) % tarfile.BLOCKSIZE))
    for name, digest in base["files"].items():
        found = sha256()
        for piece in download(api, [(digest, 0)]):
            file.write(b"" if piece.offset else _header(name, piece.size))
            file.write(piece.data)
            found.update(piece.data)
        if found.hexdigest() != digest:
            raise MoorageError(f"the coordinator's copy of {name} is damaged; restore a backup")
        file.write(bytes(-file.tell() % tarfile.BLOCKSIZE))
    file.write(bytes(2 * tarfile.BLOCKSIZE))


def export(api: Api, name: str, path: Path) -> None:
    if os.path.lexists(path):
        raise MoorageError(f"{path} exists already; remove it, or name another file")
    base = api.get(image_path("vm", name))
    try:
        descriptor, draft = tempfile.mkstemp(prefix=".moorage-", dir=path.parent)
    except OSError as error:
        raise MoorageError(f"cannot write {path}: {error.strerror}") from None
    try:
        with open(descriptor, "wb") as file:
            _write(api, base, file)
            file.flush()
            system.sync_file(descriptor)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def _read(path: str) -> tuple[dict[str, Any], list[Source]]:
    with tarfile.open(path, "r:", tarinfo=Header) as archive:
        first = archive.next()
        if not (first and first.name == INDEX and (content := archive.extractfile(first))):
            raise ValueError(f"it does not start with {INDEX}")
        if (index := json.loads(content.read(INDEX_BYTES)))["format"] > FORMAT:
            raise UsageError(f"{path} was written by a newer Moorage; upgrade this one")
        sources = []
        for name, digest in index["files"].items():
            if not ((member := archive.getmember(name)).isreg() and is_digest(digest)):
                raise ValueError(f"its {name} is malformed")
            sources.append(Source(digest, member.size, path, start=member.offset_data))
    return {name: index[name] for name in _DESCRIBED}, sources


def import_(api: Api, name: str, path: str, progress: Progress) -> dict[str, Any]:
    demand_file(path)
    try:
        base, sources = _read(path)
    except _DAMAGE as error:
        raise UsageError(
            f"{path} is damaged, or is not from `moorage guest export` ({error}); "
            "`moorage guest build` takes a cloud image or an ISO"
        ) from None
    api.post(image_path("vm", name, "/check"), size=sum(source.size for source in sources))
    try:
        upload(api, sources, progress)
    except ChangedError:
        raise UsageError(f"{path} is damaged: a file in it does not have its hash; export it again") from None
    return dict(api.post(image_path("vm", name), base))
