"""A workspace's changes as they leave the seat: git's raw diff records, and the contents that they name.

    notes NUL   changed records NUL   records of all files, if asked for, NUL   `git cat-file --batch`

The agent can forge every byte, so nothing here is more than a claim.
"""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypedDict

from moorage.model.errors import MoorageError

TRANSFER_BYTES = 4 << 30
PATH_BYTES = 4096
PATCH_BYTES = 2 << 20
LISTED_FILES = 10_000
NOTES = 20

Mode = Literal["file", "program", "link"]
Status = Literal["added", "modified", "deleted", "renamed"]

_MODES: dict[bytes, Mode] = {b"100644": "file", b"100755": "program", b"120000": "link"}
_STATUS: dict[bytes, Status] = {b"A": "added", b"D": "deleted", b"R": "renamed"}
_RECORD = re.compile(rb":([0-7]{6}) ([0-7]{6}) ([0-9a-f]{40,64}) ([0-9a-f]{40,64}) ([AMDT]|R(?=.))[0-9]{0,3}")
_COUNTS = re.compile(rb"([0-9]{1,12})\t([0-9]{1,12})\t|-\t-\t")
_ID = "(?:[0-9a-f]{24})?[0-9a-f]{40}"
is_git_id = re.compile(_ID).fullmatch
_HEAD = re.compile(f"({_ID}) ([0-9]{{1,9}}) (.*)\n((?:{_ID} )*)\n((?:{_ID} )*)")
_HEAD_BYTES = 64 << 10


class ForgedError(MoorageError):
    def __init__(self, what: str = "is malformed or was cut short") -> None:
        super().__init__(f"the session's answer {what}; try again, or look with `moorage session exec`")


class Version(NamedTuple):
    mode: Mode
    content: str
    """A hash."""


class Record(NamedTuple):
    old_path: str
    path: str
    old: Version | None
    new: Version | None


def _raw(words: Sequence[bytes]) -> tuple[list[tuple[re.Match[bytes], str, str]], int]:
    """The records that the words start with, with their old and new paths, and how many words they take."""
    records, at = [], 0
    while at < len(words) and words[at].startswith(b":"):
        if not (match := _RECORD.fullmatch(words[at])):
            raise ForgedError
        count = 2 if match[5] == b"R" else 1
        names = words[at + 1 : (at := at + 1 + count)]
        if len(names) < count or max(map(len, names)) > PATH_BYTES:
            raise ForgedError
        old_path, path = (name.decode(errors="surrogateescape") for name in (names[0], names[-1]))
        records.append((match, old_path, path))
    return records, at


def parse_records(words: Sequence[bytes]) -> tuple[list[Record], int]:
    """Those that the words start with, and how many words they take. None may be a submodule's."""

    def version(mode: bytes, content: bytes) -> Version | None:
        if mode not in (*_MODES, b"000000"):
            raise ForgedError
        return Version(_MODES[mode], content.decode()) if mode in _MODES else None

    raw, used = _raw(words)
    return [Record(old, new, version(m[1], m[3]), version(m[2], m[4])) for m, old, new in raw], used


class Changed(NamedTuple):
    path: str
    old_path: str | None
    status: Status
    added: int | None
    removed: int | None
    is_link: bool


def parse_listing(data: bytes) -> list[Changed]:
    """From `git diff-tree -r -z -M --raw --numstat`."""
    raw, used = _raw(words := data.split(b"\0"))
    found = []
    for record, old_path, path in raw:
        if used >= len(words) or not (counts := _COUNTS.match(words[used])):
            raise ForgedError
        added, removed = (None if count is None else int(count) for count in counts.groups())
        renamed = (status := _STATUS.get(record[5], "modified")) == "renamed"
        found.append(
            Changed(path, old_path if renamed else None, status, added, removed, record[2] == b"120000")
        )
        used += 3 if renamed else 1
    if words[used:] != [b""]:
        raise ForgedError
    return found


class ChangedFile(TypedDict):
    path: str
    old_path: str | None
    """If it was renamed."""
    status: Status
    added: int | None
    """Lines. None for a binary file, as is `removed`."""
    removed: int | None


class Diff(TypedDict):
    files: list[ChangedFile]
    """The first 10,000."""
    total: int
    patch: str
    """As `git diff` prints it."""
    truncated: bool
    """Whether the patch was cut short."""
    notes: list[str]
    """What could not be compared, and why."""


def shown(text: str) -> str:
    """A file's name need not be UTF-8, as a prompt and a page must."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def notes_in(data: bytes) -> list[str]:
    return [line[:300] for line in data.decode(errors="backslashreplace").splitlines()[:NOTES]]


def diff_of(listing: bytes, patch: bytes, patch_bytes: int, notes: bytes = b"") -> Diff:
    changed = parse_listing(listing)
    return {
        "files": [
            {
                "path": shown(each.path),
                "old_path": each.old_path and shown(each.old_path),
                "status": each.status,
                "added": each.added,
                "removed": each.removed,
            }
            for each in changed[:LISTED_FILES]
        ],
        "total": len(changed),
        "patch": patch[:patch_bytes].decode(errors="replace"),
        "truncated": len(patch) > patch_bytes or bool(changed and not patch_bytes),
        "notes": notes_in(notes),
    }


def parse_diff(answer: bytes, patch_bytes: int) -> Diff:
    """Notes, NUL, a listing, NUL, and a patch."""
    notes, ended, rest = answer.partition(b"\0")
    if (end := (ended + rest).find(b"\0\0")) < 0:
        raise ForgedError
    return diff_of(rest[:end], rest[end + 1 :], patch_bytes, notes)


class BundleHead(NamedTuple):
    """Three lines, which a pack follows."""

    commit: str
    uncommitted: str
    """What work is in no commit, in words, if any."""
    bases: list[str]
    """The commits that the pack builds on."""
    shallow: list[str]
    """Those in it whose parents the session lacks."""


def parse_bundle_head(data: bytes) -> tuple[BundleHead, bytes] | None:
    """With what follows it, once all of it has come."""
    *lines, rest = data.split(b"\n", 3)
    if len(lines) < 3 and len(data) <= _HEAD_BYTES:
        return None
    text = b"\n".join(lines).decode("latin-1")
    if len(text) > _HEAD_BYTES or not (match := _HEAD.fullmatch(text)):
        raise ForgedError
    others = int(match[2]) - 1
    more = f"and {others:,} more {'file' if others == 1 else 'files'} have" if others else "has"
    uncommitted = f"{match[3][:200]} {more} changes that are in no commit" if others >= 0 else ""
    return BundleHead(match[1], uncommitted, match[4].split(), match[5].split()), rest
