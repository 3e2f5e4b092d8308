"""Whether a file is the tar of a root file system, and what can be seen of it without unpacking it."""

import bz2
import gzip
import lzma
import os
import posixpath
import tarfile
import zlib
from collections.abc import Callable
from typing import IO, Any, NamedTuple, cast

from moorage.model.errors import UsageError
from moorage.runtime.tars import HEADER_BYTES, Header

EARLY_MEMBERS = 200
"""An archive with nothing in so many that a root might have at its top is not read further."""

_OPENERS: dict[bytes, Callable[[str, str], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_DAMAGE = tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError
_MISCHIEF = ValueError, OverflowError, RecursionError, IndexError
_TOPS = {
    *("bin", "boot", "dev", "etc", "home", "lib", "lib32", "lib64", "libx32", "media", "mnt", "opt", "proc"),
    *("root", "run", "sbin", "srv", "sys", "tmp", "usr", "var"),
    *("app", "code", "data", "go", "nix", "src", "workspace"),
}
_SHELLS = "bin/sh", "usr/bin/sh"
_DESKTOPS = "usr/bin/Xtigervnc", "usr/bin/Xvnc"
_MACHINES = {62: "x86_64", 183: "aarch64", 243: "riscv64"}
"""By ELF's number for each."""
_MAKE_ONE = "`podman export`, `docker export` and mmdebstrap write such files"


class Root(NamedTuple):
    arch: str
    desktop: bool


class _Guarded:
    """The coordinator reads what users upload. Headers can be chained, and a sparse map has no size."""

    def __init__(self, file: IO[bytes]) -> None:
        self.allowed_bytes = HEADER_BYTES
        self.tell, self.seek, self.seekable = file.tell, file.seek, file.seekable
        self._file = file

    def read(self, count: int) -> bytes:
        if not 0 <= count <= self.allowed_bytes:
            raise ValueError("a header is too long")
        self.allowed_bytes -= count
        return self._file.read(count)


def demand_file(path: str) -> None:
    if not os.path.isfile(path):
        found = "is not a plain file" if os.path.exists(path) else "does not exist"
        raise UsageError(f"{path} {found}; check the path")


def inspect_root(path: str, called: str = "") -> Root:
    """`called` is what the user knows it as, if not as `path`."""
    demand_file(path)
    called = called or path
    with open(path, "rb") as file:
        head = file.read(5)
    if head.startswith(b"\x28\xb5\x2f\xfd"):
        raise UsageError(f"{called} is compressed with zstd; unpack it with unzstd, and name the tar")
    opener = next((each for sign, each in _OPENERS.items() if head.startswith(sign)), open)
    try:
        with opener(path, "rb") as file:
            return _read(_Guarded(file), called)
    except (*_DAMAGE, *_MISCHIEF) as error:
        raise UsageError(f"{called} is damaged or cut short ({error}); make or fetch it again") from None


def _read(file: _Guarded, called: str) -> Root:
    try:
        archive = tarfile.TarFile(fileobj=cast(IO[bytes], file), tarinfo=Header)
    except _DAMAGE:
        raise UsageError(f"{called} is not a tar of a root file system; {_MAKE_ONE}") from None
    tops: set[str] = set()
    arch, shell, desktop, count = "", False, False, 0
    while (member := archive.next()) is not None:
        archive.members.clear()  # type: ignore[attr-defined]  # Or it keeps one for every file.
        cast(dict[str, str], archive.pax_headers).clear()
        file.allowed_bytes = HEADER_BYTES
        name, count = posixpath.normpath(f"/{member.name}").lstrip("/"), count + 1
        if count <= EARLY_MEMBERS:
            tops.add(name.partition("/")[0])
        elif tops.isdisjoint(_TOPS):
            break
        shell, desktop = shell or name in _SHELLS, desktop or name in _DESKTOPS
        is_program = member.isreg() and name.startswith(("bin/", "usr/bin/"))
        if is_program and not arch and (content := archive.extractfile(member)):
            head = content.read(20)
            arch = _MACHINES.get(int.from_bytes(head[18:], "little"), "") if head[:4] == b"\x7fELF" else ""
    if shell:
        return Root(arch, desktop)
    if tops & {"oci-layout", "manifest.json", "blobs"}:
        raise UsageError(
            f"{called} holds an image's layers, as `docker save` writes them; "
            "write its root with `docker export $(docker create IMAGE) -o root.tar`"
        )
    top = ", ".join(sorted(tops - {""})[:5])[:200] or "nothing"
    raise UsageError(f"{called} is no root file system: it has no bin/sh, and at its top {top}; {_MAKE_ONE}")
