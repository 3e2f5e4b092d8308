"""`session pull`: a three-way merge of a session's changes into a local folder."""

import os
import subprocess
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from moorage.model.changes import Version
from moorage.model.errors import MoorageError
from moorage.model.files import is_within, parents
from moorage.model.merging import Local, Pulled, is_undone, merge, sides
from moorage.runtime import paths, system
from moorage.web.client.destination import Destination
from moorage.web.client.receipts import Receipts

MERGED_BYTES = 64 << 20
"""A larger file is not merged line by line."""


class Pull(NamedTuple):
    files: dict[str, str]
    """What was done to each: added, modified, merged or deleted. Nothing, if there are conflicts."""
    conflicts: dict[str, str]
    left_out: dict[str, str]
    notes: list[str]


def is_vacant(folder: str) -> bool:
    return not (os.path.lexists(folder) and os.listdir(folder))


def pull(
    answer: Iterable[bytes],
    receipts: Receipts,
    folder: str,
    moorage_home: str,
    inputs: Collection[str] = (),
    *,
    afresh: bool = False,
) -> Pull:
    """`inputs` are the paths of `-i`, which the folder may lack. `afresh` ignores earlier pulls."""
    notes, changed, whole = receipts.receive(answer)
    start: dict[str, Version | None] = {record.path: None for record in changed}
    now: dict[str, Version | None] = {record.old_path: None for record in changed}
    start |= {record.old_path: record.old for record in changed}
    now |= {record.path: record.new for record in changed}
    everything = {record.path: record.new for record in whole}
    destination, vacant = Destination(folder, moorage_home, receipts.path), is_vacant(folder)
    earlier = {} if afresh or vacant else receipts.earlier()
    # A file that is no longer listed goes back to what was said to be its start, so that is checked too.
    left_out = destination.objections({path: each.start for path, each in earlier.items()} | everything | now)
    spared = {path: earlier.pop(path) for path in left_out if path in earlier}
    for side in start, now, everything:
        for path in left_out:
            side.pop(path, None)
    if is_undone(earlier, destination.look):
        earlier = {}
    base, theirs = sides(start, now, earlier)
    if vacant:
        base, theirs = dict.fromkeys(everything), everything
    for path in base.keys() - earlier.keys():
        if any(each in inputs for each in (path, *parents(path))) and destination.look(path) is None:
            base[path] = None
    renames = {each.path: each.old_path for each in changed if each.path != each.old_path}
    changes, conflicts = merge(
        base, theirs, destination.look, renames, partial(_merge_text, destination, receipts)
    )
    for path, why in destination.aliases(changes, theirs).items():
        left_out[path] = why
        del changes[path]
    if conflicts := destination.obstacles(changes) | conflicts:
        return Pull({}, conflicts, left_out, notes)
    files = {path: _deed(destination.look(path), theirs[path], changes[path]) for path in sorted(changes)}
    for path in sorted(earlier.keys() - changes.keys()):
        if destination.look(path) == earlier[path].start != theirs[path]:
            notes.append(f"an earlier pull changed {path}, and that was undone here; --afresh does it again")
            break
    if changes or vacant:
        destination.write(changes)
    receipts.remember(spared | {path: Pulled(start[path], now[path]) for path in now})
    return Pull(files, {}, left_out, notes)


def _deed(ours: Local, theirs: Version | None, written: Version | None) -> str:
    if written is None:
        return "deleted"
    return "merged" if written != theirs else "modified" if ours else "added"


def check_destination(folder: str, moorage_home: str) -> None:
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise MoorageError(f"{folder} is not a folder")
    if is_within(folder, moorage_home) or ".git" in folder.split("/"):
        raise MoorageError(f"{folder} is git's or Moorage's own; give another with --to")
    if is_within(paths.realpath(os.path.expanduser("~")), folder):
        raise MoorageError(
            f"{folder} holds your home, whose dot files would be the agent's to write; give another"
        )


def _merge_text(destination: Destination, receipts: Receipts, *contents: str) -> str | None:
    files = [destination.file_of(content) for content in contents]
    if max(map(os.path.getsize, files)) > MERGED_BYTES:
        return None
    base, ours, theirs = (Path(file).read_bytes() for file in files)
    if (
        ours.count(b"\r\n") == ours.count(b"\n") > 0 and b"\r" not in base + theirs
    ):  # As core.autocrlf has it.
        base, theirs = (text.replace(b"\n", b"\r\n") for text in (base, theirs))
    # With no repository, it reads no attributes and has no drivers.
    command = [
        "merge-file",
        "-p",
        "-q",
        *(receipts.path(receipts.add([text])) for text in (ours, base, theirs)),
    ]
    try:
        done = subprocess.run(
            [system.program("git"), *command],
            cwd="/",
            env=os.environ | {"GIT_DIR": os.devnull},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except FileNotFoundError:
        raise MoorageError(
            "merging needs git on this machine; install it, or pull --to an empty folder"
        ) from None
    return None if done.returncode else receipts.add([done.stdout])
