"""Files as they travel: entries that name content by hash, and manifests that list entries."""

import io
import json
import re
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Any, Literal, NamedTuple

from moorage.model.errors import UsageError

MANIFEST_VERSION = 1
INLINE_ENTRIES = 64
INLINE_BYTES = 1 << 20
PATH_LENGTH = 4096
"""Of an entry's path, and of a link's target. Linux opens no longer one."""

_LINE_BYTES = 64 << 10
_NO_NAMES = frozenset(("", ".", ".."))

_encode = json.JSONEncoder(separators=(",", ":")).encode
_has_stray_character = re.compile("[\0\ud800-\udc7f\udd00-\udfff]").search
"""NUL, or a surrogate that does not stand for a byte of a name that is not UTF-8."""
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
    return not _has_stray_character(path) and _NO_NAMES.isdisjoint(path.split("/"))


def is_within(path: str, *folders: str) -> bool:
    """Whether `path` is one of these folders or lies beneath one, going by their text alone."""
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


def link_stays_inside(path: str, target: str) -> bool:
    """A `..` after a name could step out of another link's target, so it may only lead."""
    parts = [part for part in target.split("/") if part not in ("", ".")]
    ups = parts.count("..")
    return not target.startswith("/") and ups <= path.count("/") and ".." not in parts[ups:]


def parents(path: str) -> Iterable[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _covers(entries: Sequence[Entry]) -> dict[str, str]:
    """For each path that lies beneath a file or a link of the list, the nearest such. Looking up each path's
    parents would cost the square of its depth; in this order, what is beneath a path follows it at once."""
    solid = {entry.path for entry in entries if entry.kind != "folder"}
    covers, above = {}, list[str]()
    for path in sorted({entry.path for entry in entries}, key=lambda each: each.replace("/", "\0")):
        while above and not path.startswith(f"{above[-1]}/"):
            above.pop()
        if above:
            covers[path] = above[-1]
        if path in solid:
            above.append(path)
    return covers


def check_entries(entries: Sequence[Entry]) -> None:
    """Refuse a list that, written out in any order, could touch something outside its folder."""
    if len({entry.path for entry in entries}) < len(entries):
        raise UsageError("a list of files names one path twice")
    for path, kind, source, size, mode in entries:
        if len(path) > PATH_LENGTH or len(source) > PATH_LENGTH:
            raise UsageError(f"the path {path[:200]!r}, or its target, has over {PATH_LENGTH:,} characters")
        if not is_inside(path):
            raise UsageError(f"the path {path!r} leaves the job's folder")
        fits = {
            "file": is_digest(source),
            "link": source and not _has_stray_character(source),
            "folder": True,
        }.get(kind)
        if not (fits and 0 <= size < 1 << 63 and 0 <= mode <= 0o777):
            raise UsageError(f"the entry for {path!r} is malformed")
    if len(entries) > 1 and (covered := _covers(entries)):
        raise UsageError(f"the path {next(iter(covered))!r} lies beneath a file or a link")


def is_small(entries: Sequence[Entry]) -> bool:
    """Whether copying these for each job costs less than sharing them."""
    return len(entries) <= INLINE_ENTRIES and sum(entry.size for entry in entries) <= INLINE_BYTES


def overlay(entries: Iterable[Entry]) -> list[Entry]:
    """Merge entries into a sorted list in which a later one hides whatever was in its way."""
    covers = _covers(listed := list(entries))
    merged: dict[str, Entry] = {}
    folders: set[str] = set()
    for entry in reversed(listed):
        above, path = [], entry.path
        while path := covers.get(path, ""):
            above.append(path)
        hidden = entry.path in merged or (entry.kind != "folder" and entry.path in folders)
        if not hidden and not any(p in merged and merged[p].kind != "folder" for p in above):
            merged[entry.path] = entry
            folders.update(above)
    return sorted(merged.values())


def encode_manifest(entries: Iterable[Entry]) -> bytes:
    """JSON lines, so that a reader can stop at a limit before a hostile one has cost it much memory."""
    rows = [{"version": MANIFEST_VERSION}, *sorted(entries)]
    return "".join(_encode(row) + "\n" for row in rows).encode()


def decode_manifest(data: bytes, most: int | None = None) -> list[Entry]:
    lines = iter(partial(io.BytesIO(data).readline, _LINE_BYTES), b"")
    try:
        if json.loads(next(lines, b""))["version"] != MANIFEST_VERSION:
            raise UsageError("a list of files comes from a newer Moorage; upgrade this one")
        entries = [_entry(*json.loads(line)) for line in islice(lines, most)]
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise UsageError(f"a list of files is malformed: {error}") from None
    if next(lines, None):
        raise UsageError(f"there are more than {most:,} files; send a part, or an archive")
    check_entries(entries)
    return entries


def _entry(*fields: Any) -> Entry:
    if tuple(map(type, fields)) != (str, str, str, int, int):
        raise TypeError("an entry must be three texts and two numbers")
    return Entry(*fields)


def digests_of(entries: Iterable[Entry]) -> list[str]:
    return [entry.source for entry in entries if entry.kind == "file"]
