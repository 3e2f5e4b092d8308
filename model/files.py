"""Files as they travel: entries that name content by hash, and manifests that list entries."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from moorage.model.errors import UsageError

MANIFEST_VERSION = 1
INLINE_ENTRIES = 64
INLINE_BYTES = 1 << 20

is_digest = re.compile(r"[0-9a-f]{64}").fullmatch


class Entry(NamedTuple):
    path: str
    """Relative, with `/` between parts."""
    kind: Literal["file", "folder", "link"]
    source: str = ""
    """A file's SHA-256, or a link's target."""
    size: int = 0
    mode: int = 0o755


def is_inside(path: str) -> bool:
    """Whether `path` is plain and relative, and so cannot leave the folder that it is joined to."""
    return "\0" not in path and all(part not in ("", ".", "..") for part in path.split("/"))


def link_stays_inside(path: str, target: str) -> bool:
    """A `..` after a name could step out of another link's target, so it may only lead."""
    parts = [part for part in target.split("/") if part not in ("", ".")]
    ups = parts.count("..")
    return not target.startswith("/") and ups <= path.count("/") and ".." not in parts[ups:]


def parents(path: str) -> Iterable[str]:
    while path := path.rpartition("/")[0]:
        yield path


def check_entries(entries: Sequence[Entry]) -> None:
    """Refuse a list that, written out in any order, could touch something outside its folder."""
    kinds = {entry.path: entry.kind for entry in entries}
    if len(kinds) < len(entries):
        raise UsageError("a list of files names one path twice")
    for path, kind, source, size, mode in entries:
        if not is_inside(path):
            raise UsageError(f"the path {path!r} leaves the job's folder")
        if any(kinds.get(parent, "folder") != "folder" for parent in parents(path)):
            raise UsageError(f"the path {path!r} lies beneath a file or a link")
        fits = {"file": is_digest(source), "link": source and "\0" not in source, "folder": True}.get(kind)
        if not fits or size < 0 or not 0 <= mode <= 0o777:
            raise UsageError(f"the entry for {path!r} is malformed")


def is_small(entries: Sequence[Entry]) -> bool:
    """Whether copying these for each job costs less than sharing them."""
    return len(entries) <= INLINE_ENTRIES and sum(entry.size for entry in entries) <= INLINE_BYTES


def overlay(entries: Iterable[Entry]) -> list[Entry]:
    """Merge entries into a sorted list in which a later one hides whatever was in its way."""
    merged: dict[str, Entry] = {}
    folders: set[str] = set()
    for entry in reversed(list(entries)):
        above = list(parents(entry.path))
        hidden = entry.path in merged or (entry.kind != "folder" and entry.path in folders)
        if not hidden and not any(p in merged and merged[p].kind != "folder" for p in above):
            merged[entry.path] = entry
            folders.update(above)
    return sorted(merged.values())


def encode_manifest(entries: Iterable[Entry]) -> bytes:
    return json.dumps(
        {"version": MANIFEST_VERSION, "entries": sorted(entries)}, separators=(",", ":")
    ).encode()


def decode_manifest(data: bytes) -> list[Entry]:
    try:
        manifest = json.loads(data)
        if manifest["version"] != MANIFEST_VERSION:
            raise UsageError("a list of files comes from a newer Moorage; upgrade this one")
        entries = [Entry(*row) for row in manifest["entries"]]
        check_entries(entries)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise UsageError(f"a list of files is malformed: {error}") from None
    return entries


def digests_of(entries: Iterable[Entry]) -> list[str]:
    return [entry.source for entry in entries if entry.kind == "file"]
