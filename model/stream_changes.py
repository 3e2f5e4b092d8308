"""What a task's commit changes, and whether it may."""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from moorage.model.changes import Changed, shown
from moorage.model.files import Entry, is_within
from moorage.model.globs import matcher
from moorage.model.projects import FILE
from moorage.model.streams import Gate, Plan

NAMED = 10
STEPS = 256
"""On the way along one path. Links may form a loop."""

_AGENTS_OBEY = frozenset(
    (
        *("agents.md", "agents.override.md", "claude.md", "claude.local.md", "gemini.md"),
        *(".agents", ".claude", ".codex", ".cursor", ".cursorrules", ".devin", ".gemini", ".opencode"),
        *(".mcp.json", "opencode.json", "opencode.jsonc"),
    )
)
_MARKER = re.compile(rb"^(<{7} HEAD|>{7} [0-9a-f]{4,} \(.*)\r?$", re.MULTILINE)
_STAND_IN = re.compile(r"~(HEAD|[0-9a-f]{4,} \(the task\))(_[0-9]+)?\Z")
_WORD = re.compile(r"""[^\s'";&|()<>=]+""")


def paths_in(texts: Iterable[str | None]) -> set[str]:
    """The words of a command that may be paths."""
    words = (word for text in texts if text for word in (text, *_WORD.findall(text)))
    return {word.removeprefix("./").rstrip("/") or "." for word in words}


def _way(path: str, links: Mapping[str, str]) -> list[str]:
    """Each place that is passed on the way along a path, links included. The last is where it leads."""
    ahead, here, way = path.split("/")[::-1], "", list[str]()
    while ahead and len(way) < STEPS:
        way.append(here := posixpath.normpath(posixpath.join(here, ahead.pop())))
        if here in links:
            ahead += links[here].split("/")[::-1]
            here = posixpath.dirname(here)
    return way


def _guard(gate: Gate, links: Mapping[str, str]) -> Callable[[str, bool], bool]:
    """It is given a path, and whether the base has that. What a protected link leads to is protected too,
    and so is each link on the way to a protected file."""
    specs = [trial.spec for trial in gate.trials]
    # What a setup installs comes first on the command's PATH.
    setups = [spec.setup.command for spec in specs if spec.setup]
    named = paths_in([*setups, *(word for spec in specs for word in spec.command)])
    given = named if gate.protect is None else gate.protect
    ways = [_way(path, links) for path in given if not path.startswith("/")]
    ends = {*given, *(way[-1] for way in ways)}

    def is_obeyed(path: str) -> bool:
        return not _AGENTS_OBEY.isdisjoint(path.lower().split("/"))

    covers_new = gate.protect is not None or gate.kind == "verdict"
    covers = matcher([*ends]) if gate.protect is not None else is_obeyed if covers_new else ends.__contains__
    unreached, targets = set(links), list[str]()
    reached = set(filter(covers, unreached))
    while reached:
        unreached -= reached
        ways += (newest := [_way(path, links) for path in reached])
        targets += (newest_ends := [way[-1] for way in newest])
        reached = {path for path in unreached if is_within(path, *newest_ends)}
    passed = {place for way in ways for place in way}
    return lambda path, was_there: (
        ((was_there or covers_new) and (covers(path) or path in passed)) or is_within(path, *targets)
    )


def objections(
    plan: Plan, changed: Sequence[Changed], checkout: Sequence[Entry], unsettled: Sequence[str]
) -> list[str]:
    found = [
        f"{path} was left by a conflict. Give it a proper name, or remove it."
        if is_stand_in(path)
        else f"{path} still has the markers of a conflict."
        for path in unsettled
    ]
    # One of the task's own that mattered would be refused itself, so it cannot make these many or long.
    own = {file.path for file in changed}
    links = {each.path: each.source for each in checkout if each.kind == "link" and each.path not in own}
    guards = {name: _guard(gate, links) for name, gate in plan.gates.items()}
    present = {entry.path for entry in checkout}
    is_read = any(gate.kind != "approval" for gate in plan.gates.values())
    for file in changed:
        if file.status != "deleted" and file.path not in present:
            why = "is a link that leads out of the repository" if file.is_link else "cannot be given to gates"
            found.append(f"{file.path} {why}.")
        sides = [(file.path, file.status in ("modified", "deleted"))]
        for path, was_there in [*sides, (file.old_path, True)] if file.old_path else sides:
            if (base := path.rpartition("/")[2].lower()) == FILE:
                found.append(f"{path} declares the gates, so a task may not change it. Undo that.")
            elif base == ".gitattributes" and is_read:
                found.append(f"{path} decides what gates see, so a task may not change it. Undo that.")
            elif gate := next((name for name, guard in guards.items() if guard(path, was_there)), None):
                found.append(f"{path} belongs to the gate {gate}, so a task may not change it. Undo that.")
    return list(map(shown, found[:NAMED]))


def is_stand_in(path: str) -> bool:
    """Git's name for a file that has a folder, or a file of another kind, in its way."""
    return bool(_STAND_IN.search(path))


def has_markers(content: bytes) -> bool:
    return bool(_MARKER.search(content))
