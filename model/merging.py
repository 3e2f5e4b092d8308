"""The rules of `session pull`: which paths may be written, and how the session's changes meet local ones."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from moorage.model.changes import Version
from moorage.model.files import is_inside
from moorage.model.names import is_gits

PATH_CHARACTERS = 1024
DEPTH = 64

Side = Mapping[str, Version | None]
"""None where there is no such file."""
Local = Version | Literal["other"] | None
"""`other` is a device, a pipe or a socket. A folder counts as no file."""


def unsafe(path: str) -> str:
    """Why nothing may be written there, if so."""
    if not is_inside(path):
        return "it leads out of the folder"
    if len(path) > PATH_CHARACTERS or path.count("/") > DEPTH:
        return f"it is longer than {PATH_CHARACTERS:,} characters, or deeper than {DEPTH} folders"
    if is_gits(path):
        return "git would take it for its own, and might run it"
    return ""


class Pulled(NamedTuple):
    start: Version | None
    last: Version | None


def is_undone(earlier: Mapping[str, Pulled], ours: Callable[[str], Local]) -> bool:
    """Whether all that the last pull brought has been taken back, as by `git stash`."""
    return all(ours(path) == each.start for path, each in earlier.items())


def sides(
    start: Side, now: Side, earlier: Mapping[str, Pulled]
) -> tuple[dict[str, Version | None], dict[str, Version | None]]:
    """The base and the session's side of the merge. The base is what the last pull to this folder brought."""
    base = {**start, **{path: each.last for path, each in earlier.items()}}
    return base, {**{path: each.start for path, each in earlier.items()}, **now}


class Merged(NamedTuple):
    changes: dict[str, Version | None]
    """Only what differs from the local file."""
    conflicts: dict[str, str]


def merge(
    base: Side,
    theirs: Side,
    ours: Callable[[str], Local],
    renames: Mapping[str, str],
    merge_text: Callable[[str, str, str], str | None],
) -> Merged:
    """`renames` leads from new paths to old ones. `merge_text` takes the contents of the base, ours and
    theirs, and gives that of their merge, or None."""
    merged = Merged({}, {})
    moved = {
        new: old
        for new, old in renames.items()
        if base.get(old) and theirs.get(new) and isinstance(ours(old), Version)
        if not (theirs[old] or base[new] or ours(new))
    }
    merged.changes.update(dict.fromkeys(moved.values()))
    for path in sorted(theirs.keys() - moved.values()):
        if base[source := moved.get(path, path)] == theirs[path] and source == path:
            continue
        outcome = _merge_one(base[source], ours(source), theirs[path], merge_text)
        if isinstance(outcome, str):
            merged.conflicts[source] = outcome
        elif outcome != ours(path):
            merged.changes[path] = outcome
    return merged


def _merge_one(
    base: Version | None,
    ours: Local,
    theirs: Version | None,
    merge_text: Callable[[str, str, str], str | None],
) -> Version | str | None:
    if isinstance(ours, str):
        return "it is not a plain file here"
    if ours in (base, theirs):
        return theirs
    if ours is None:
        return "it is missing here, and changed in the session"
    if theirs is None:
        return "it is changed here, and deleted in the session"
    if "link" in (ours.mode, theirs.mode, base and base.mode):
        return "it is changed both here and in the session"
    if base is None:
        return ours if ours.content == theirs.content else "it is new both here and in the session"
    mode = ours.mode if theirs.mode == base.mode else theirs.mode
    if ours.content == base.content:
        return Version(mode, theirs.content)
    if theirs.content in (base.content, ours.content):
        return Version(mode, ours.content)
    content = merge_text(base.content, ours.content, theirs.content)
    return Version(mode, content) if content else "it is changed both here and in the session"
