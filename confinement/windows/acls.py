"""Access lists and security identifiers as bytes. Entries that are not Moorage's are kept as they are."""

import struct
from collections.abc import Iterable

from moorage.confinement.windows import layouts as win

READ = win.FILE_GENERIC_READ | win.FILE_GENERIC_EXECUTE
WRITE = READ | win.FILE_GENERIC_WRITE
INHERIT = win.OBJECT_INHERIT_ACE | win.CONTAINER_INHERIT_ACE
HEADER = struct.Struct("<BxHH2x")
"""Revision, size, and the number of entries."""

_ENTRY = struct.Struct("<BBHI")  # Type, flags, size and rights. The identifier follows.
_MAX_BYTES = 0xFFFF
_GENERIC = {
    win.GENERIC_READ: win.FILE_GENERIC_READ,
    win.GENERIC_WRITE: win.FILE_GENERIC_WRITE,
    win.GENERIC_EXECUTE: win.FILE_GENERIC_EXECUTE,
    win.GENERIC_ALL: win.FILE_ALL_ACCESS,
}


def sid_from_text(text: str) -> bytes:
    revision, authority, *parts = map(int, text.split("-")[1:])
    return bytes([revision, len(parts)]) + authority.to_bytes(6) + struct.pack(f"<{len(parts)}I", *parts)


def sid_text(sid: bytes) -> str:
    parts = sid[0], int.from_bytes(sid[2:8]), *struct.unpack_from(f"<{sid[1]}I", sid, 8)
    return "-".join(["S", *map(str, parts)])


ALL_PACKAGES = sid_from_text("S-1-15-2-1")
"""ALL APPLICATION PACKAGES: every AppContainer."""
EMPTY = HEADER.pack(win.ACL_REVISION, HEADER.size, 0)


def allow(sid: bytes, rights: int, flags: int = 0) -> bytes:
    return _ENTRY.pack(win.ACCESS_ALLOWED_ACE_TYPE, flags, _ENTRY.size + len(sid), rights) + sid


def grant(sid: bytes, *, writable: bool, folder: bool) -> list[bytes]:
    """What is granted cannot itself be deleted or moved, or its entry could not be found to be taken back."""
    if not folder:
        return [allow(sid, WRITE if writable else READ)]
    if not writable:
        return [allow(sid, READ, INHERIT)]
    return [allow(sid, WRITE), allow(sid, WRITE | win.DELETE, INHERIT | win.INHERIT_ONLY_ACE)]


def adding(acl: bytes, added: Iterable[bytes]) -> bytes:
    """Windows wants an object's own entries before those that it inherits, and refusals first of all."""
    present = entries(acl)
    place = next((index for index, entry in enumerate(present) if entry[1] & win.INHERITED_ACE), len(present))
    return _packed(
        acl, [*present[:place], *(each for each in added if each not in present), *present[place:]]
    )


def without(acl: bytes, sid: bytes) -> bytes:
    return _packed(acl, [entry for entry in entries(acl) if not _allows(entry, sid)])


def rights(acl: bytes, sid: bytes, *, of_contents: bool = False) -> int:
    """What the list allows that very identifier, on a file or folder or else on the files in it."""
    total = 0
    for entry in entries(acl):
        applies = entry[1] & win.OBJECT_INHERIT_ACE if of_contents else not entry[1] & win.INHERIT_ONLY_ACE
        if applies and _allows(entry, sid):
            total |= _ENTRY.unpack_from(entry)[3]
    for generic, specific in _GENERIC.items():
        if total & generic:
            total = total & ~generic | specific
    return total


def entries(acl: bytes) -> list[bytes]:
    found, offset = [], HEADER.size
    for _ in range(HEADER.unpack_from(acl)[2]):
        size = _ENTRY.unpack_from(acl, offset)[2]
        found.append(acl[offset : offset + size])
        offset += size
    return found


def _allows(entry: bytes, sid: bytes) -> bool:
    return entry[0] == win.ACCESS_ALLOWED_ACE_TYPE and entry[_ENTRY.size :].startswith(sid)


def _packed(old: bytes, new: list[bytes]) -> bytes:
    size = HEADER.size + sum(map(len, new))
    if size > _MAX_BYTES:
        raise OSError("its access list is full")
    return HEADER.pack(old[0], size, len(new)) + b"".join(new)
