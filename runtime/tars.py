"""What `tarfile` must be given to read a stranger's archive: `tarfile.open(..., tarinfo=Header)`.

Some Pythons that Moorage runs on go round for ever where a size is negative (CVE-2025-8194), and take time
and memory that grow with the square of a pax header's length (CVE-2024-6232). They hold the interpreter's
lock meanwhile, so a thread is no shelter. All of them hold a header of any length in memory.
"""

import io
import re
import tarfile
from types import SimpleNamespace
from typing import Any

HEADER_BYTES = 1 << 20

_LONG_TYPES = tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK
_PAX_TYPES = tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.SOLARIS_XHDTYPE
_RECORD_START = re.compile(rb"([0-9]{1,20}) [^=]+=")
_LONG_NUMBER = re.compile(rb"[0-9]{20,}")
_MOST_STEPS = 1 << 22
"""Of a search that starts anew at each digit. The longest path and link, all of digits, take half as many."""


class Header(tarfile.TarInfo):
    def _proc_member(self, archive: Any) -> tarfile.TarInfo:
        """`tarfile` offers this to subclasses. It is called for each header, before what follows is read."""
        if self.size < 0:
            raise tarfile.ReadError("a size is negative")
        if self.type in (*_LONG_TYPES, *_PAX_TYPES) and self.size > HEADER_BYTES:
            raise tarfile.ReadError("a header is too long")
        if self.type in _PAX_TYPES:
            _check_records(body := archive.fileobj.read(self.size + -self.size % tarfile.BLOCKSIZE))
            _put_back(archive, body)
        member: tarfile.TarInfo = super()._proc_member(archive)  # type: ignore[misc]
        if member.size < 0 or archive.offset <= self.offset:
            raise tarfile.ReadError("a size is negative")
        return member


def _check_records(body: bytes) -> None:
    at = 0
    while at < len(body) and body[at]:
        start = _RECORD_START.match(body, at)
        if not (start and start.end() < (at := at + int(start[1])) and body[at - 1 : at] == b"\n"):
            raise tarfile.ReadError("a pax header is malformed")
    if sum(len(digits) ** 2 for digits in _LONG_NUMBER.findall(body)) > _MOST_STEPS:
        raise tarfile.ReadError("a pax header has too long a number")


def _put_back(archive: Any, body: bytes) -> None:
    """A stream cannot seek."""
    file, held = archive.fileobj, io.BytesIO(body)

    def read(count: int) -> bytes:
        piece = held.read(count)
        if held.tell() == len(body):
            archive.fileobj = file
        return piece

    if body:
        archive.fileobj = SimpleNamespace(read=read)
