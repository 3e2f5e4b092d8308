"""A patch from `git diff`, as numbered lines. An agent can forge it, so any text must do."""

import re
from itertools import groupby
from typing import Literal, NamedTuple

from moorage.model.changes import ChangedFile, Diff

LINES = 4000
"""On one page, of a file or of all the changes together."""
CHANGED_FILES = 300
PATCH_BYTES = 512 << 10

_HUNK = re.compile(r"@@ -([0-9]{1,12})(?:,[0-9]+)? \+([0-9]{1,12})(?:,[0-9]+)? @@")
_SECTION = re.compile(r"^(?=diff --git )", re.MULTILINE)
_TOLD = "old mode ", "new mode ", "new file mode 100755", "new file mode 120000", "Binary files "
"""The lines of a header that say more than the file's name and status do."""


class Line(NamedTuple):
    kind: Literal["added", "removed", "same", "remark"]
    text: str
    old: int | None = None
    new: int | None = None


def by_file(patch: str) -> list[str]:
    """A file that has become a link is in two sections, with the same first line."""
    sections = filter(None, _SECTION.split(patch))
    return ["".join(same) for _, same in groupby(sections, lambda section: section.partition("\n")[0])]


def numbered(section: str, most: int) -> list[Line]:
    lines: list[Line] = []
    in_hunk, old, new = False, 0, 0
    for text in section.removesuffix("\n").split("\n"):
        if len(lines) >= most:
            break
        if hunk := _HUNK.match(text):
            in_hunk, old, new = True, int(hunk[1]), int(hunk[2])
            lines.append(Line("remark", text))
        elif not in_hunk or text.startswith("diff --git "):
            in_hunk = False
            lines += [Line("remark", text)] if text.startswith(_TOLD) else []
        elif text.startswith("+"):
            lines.append(Line("added", text, None, new))
            new += 1
        elif text.startswith("-"):
            lines.append(Line("removed", text, old, None))
            old += 1
        elif text.startswith(" "):
            lines.append(Line("same", text, old, new))
            old, new = old + 1, new + 1
        else:
            lines.append(Line("remark", text))
    return lines


def laid_out(diff: Diff) -> list[tuple[ChangedFile, list[Line], bool]]:
    """Each file with the lines that a page has room for, and whether it has more."""
    sections, changes, room = by_file(diff["patch"]), [], LINES
    whole = len(sections) - diff["truncated"]
    for at, file in enumerate(diff["files"][:CHANGED_FILES]):
        # One long change, such as a lock file's, leaves room for those after it.
        share = room if len(diff["files"]) == 1 else min(room, LINES // 4)
        lines = numbered(sections[at], share + 1) if at < len(sections) else []
        changes.append((file, lines[:share], at >= whole or len(lines) > share))
        room -= len(lines[:share])
    return changes
