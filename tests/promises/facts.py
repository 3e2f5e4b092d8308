"""The files in surface/: what is promised, one fact to a line, and how two such lists differ.

moorage user add                       a subject; several in a row share the facts under them
  --role: text = admin | viewer        a name, its kind, and its choices if it has any
"""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).with_name("surface")
REQUIRED = ", required"
"""Ends the kind of what a caller must give."""
UNSEEN = "null in the example"


class Fact(NamedTuple):
    kind: str = ""
    choices: frozenset[str] = frozenset()

    def __str__(self):
        return self.kind + (f" = {' | '.join(sorted(self.choices))}" if self.choices else "")


Surface = dict[str, dict[str, Fact]]


def parse(text) -> Surface:
    surface, facts = {}, {}
    for before, line in zip(["", *(lines := text.splitlines())], lines, strict=False):
        if line.startswith("  "):
            name, _, rest = line.strip().partition(": ")
            kind, _, choices = rest.partition(" = ")
            facts[name] = Fact(kind, frozenset(choices.split(" | ") if choices else ()))
        elif line:
            surface[line] = facts = facts if before and not before.startswith("  ") else {}
    return surface


def render(surface: Surface):
    alike = defaultdict(list)
    for subject, facts in surface.items():
        alike["".join(f"  {name}: {fact}".rstrip(": ") + "\n" for name, fact in facts.items())].append(
            subject
        )
    return "\n".join("".join(f"{each}\n" for each in subjects) + facts for facts, subjects in alike.items())


def promised(part) -> Surface:
    return parse((FOLDER / f"{part}.txt").read_text())


def compare(old: Surface, new: Surface):
    """What would break a program that was written against `old`, and what is only more."""
    broken = [f"{subject} is gone" for subject in old if subject not in new]
    added = [subject for subject in new if subject not in old]
    for subject in filter(new.__contains__, old):
        broken += [f"{subject}: {name} is gone" for name in old[subject] if name not in new[subject]]
        for name, now in new[subject].items():
            was = old[subject].get(name)
            if was is None:
                demanded = now.kind.endswith(REQUIRED) and not _is_within_new(name, old[subject])
                (broken if demanded else added).append(f"{subject}: {name} is new{REQUIRED * demanded}")
            elif was != now and UNSEEN not in (was.kind, now.kind):
                wider = was.kind in (now.kind, now.kind + REQUIRED) and _allows(now.choices, was.choices)
                (added if wider else broken).append(f"{subject}: {name} was `{was}`, and is `{now}`")
    return broken, added


def _allows(choices, earlier):
    return bool(earlier) and choices >= earlier if choices else not earlier


def _is_within_new(name, facts):
    """What is required of a new, optional object is required of no old caller."""
    parent = name.rpartition(".")[0].removesuffix("[]")
    return bool(parent) and parent not in facts


def keeping_kinds(old: Surface, new: Surface) -> Surface:
    """A field that happens to be null on this machine keeps the kind that it was seen to have."""
    return {
        subject: {
            name: old.get(subject, {}).get(name, fact) if fact.kind == UNSEEN else fact
            for name, fact in facts.items()
        }
        for subject, facts in new.items()
    }
