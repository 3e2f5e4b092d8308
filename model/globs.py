"""Patterns for a job's outputs, with the rules of a shell.

A path is matched one part at a time against the set of places that the pattern can have reached, and
within a part each `*` commits to its first fit. So the work is bounded by the pattern's length times the
path's, whatever a job names its files.
"""

import re
from collections.abc import Callable, Sequence

from moorage.model.errors import UsageError

_SPECIAL = re.compile(r"[\\*?\[\]]|^[~!^]")
_ESCAPED = re.compile(r"\\(.)", re.DOTALL)
_TOKEN = re.compile(
    r"\\(?P<escaped>.)|(?P<set>\[[!^]?+\]?+(?:\[:[a-z]+:\]|\\.|[^\]])*+\])|(?P<wild>[*?])|.", re.DOTALL
)
_SET_MEMBER = re.compile(r"\[:([a-z]+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_NAMED_SETS = {
    "alnum": r"[^\W_]",
    "alpha": r"[^\W\d_]",
    "blank": r"[ \t]",
    "digit": "[0-9]",
    "lower": "[a-z]",
    "punct": r"[!-/:-@\[-`{-~]",
    "space": r"\s",
    "upper": "[A-Z]",
    "xdigit": "[0-9A-Fa-f]",
}
_NOTHING = "(?!)"

# One part of a pattern. None stands for `**`.
_Step = re.Pattern[str] | None


def escape(text: str) -> str:
    """The pattern that matches this path and no other."""
    return _SPECIAL.sub(r"\\\g<0>", text)


def literal(pattern: str) -> str | None:
    """The normalised path that a pattern without wildcards names, else None."""
    parts = _parts(pattern)
    if any(map(_is_wild, parts)):
        return None
    return ("/" if pattern.startswith("/") else "") + "/".join(map(_unescape, parts)) or "."


def check_output(pattern: str) -> None:
    """Refuse a pattern that could name something outside the current folder."""
    advice = "Give a path inside it, such as 'out/*.png'."
    if not pattern or "\0" in pattern:
        raise UsageError(f"The output pattern {pattern!r} names no file in the current folder. {advice}")
    if pattern.startswith(("/", "\\/", "~/")):
        raise UsageError(
            f"The output {pattern!r} is an absolute path, but outputs land in the current folder. {advice}"
        )
    if ".." in _parts(pattern):
        raise UsageError(f"The output {pattern!r} would land outside the current folder. {advice}")


def matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Says whether any pattern matches a relative path, or a folder that the path is in."""
    paths: set[str] = set()
    wild: list[list[_Step]] = []
    for pattern in filter(None, patterns):
        path = literal(pattern)
        if path is None:
            wild.append(_compile(pattern))
        else:
            paths.add(path)

    deepest = max((path.count("/") + 1 for path in paths), default=0)

    def matches(path: str) -> bool:
        if "." in paths:
            return True
        names = [name for name in path.split("/") if name not in ("", ".")]
        if any("/".join(names[: end + 1]) in paths for end in range(min(len(names), deepest))):
            return True
        return any(_walk(steps, names) for steps in wild)

    return matches


def _parts(pattern: str) -> list[str]:
    parts: list[str] = []
    for part in pattern.split("/"):
        name = _unescape(part)
        if name == "..":
            # `**` may stand for no folder at all, so a step back from it cannot be cancelled out.
            if parts and parts[-1] not in ("..", "**"):
                parts.pop()
            else:
                parts.append(name)
        elif name not in ("", "."):
            parts.append(part)
    return parts


def _unescape(part: str) -> str:
    return _ESCAPED.sub(r"\1", part) if "\\" in part else part


def _is_wild(part: str) -> bool:
    if "*" not in part and "?" not in part and "[" not in part:
        return False
    return any(token["set"] or token["wild"] for token in _TOKEN.finditer(part))


def _compile(pattern: str) -> list[_Step]:
    parts = _parts(pattern)
    if parts[-1] == "**":
        # A matching folder takes all inside it, so one level reaches every depth.
        parts[-1] = "*"
    steps = [None if part == "**" else _compile_part(part) for part in parts]
    if pattern.endswith("/"):
        # Only folders match, and a folder is known by having something inside it.
        steps.append(re.compile(".+", re.DOTALL))
    return steps


def _compile_part(part: str) -> re.Pattern[str]:
    runs = [""]
    for token in _TOKEN.finditer(part):
        if token["wild"] == "*":
            runs.append("")
        elif token["wild"]:
            runs[-1] += "."
        elif token["set"]:
            runs[-1] += _compile_set(token["set"][1:-1])
        else:
            runs[-1] += re.escape(token["escaped"] or token[0])
    expression = runs[0] + "".join(f"(?>.*?{run})" for run in runs[1:-1])
    if len(runs) > 1:
        expression += ".*" + runs[-1]
    return re.compile(expression if part.startswith((".", "\\.")) else rf"(?!\.){expression}", re.DOTALL)


def _compile_set(members: str) -> str:
    negated = members[0] in "!^"
    choices = [_NOTHING]
    for name, low, high in _SET_MEMBER.findall(members[negated:]):
        if name:
            choices.append(_NAMED_SETS.get(name, _NOTHING))
        elif low <= (high or low):
            choices.append(f"[{re.escape(low)}-{re.escape(high or low)}]")
    return f"(?{'!' if negated else '='}{'|'.join(choices)})."


def _walk(steps: Sequence[_Step], names: Sequence[str]) -> bool:
    reached = {0}
    for name in names:
        following = set()
        for start in reached:
            for place in range(start, len(steps)):
                step = steps[place]
                if step is not None:
                    if step.fullmatch(name):
                        following.add(place + 1)
                    break
                if not name.startswith("."):
                    following.add(place)
        if len(steps) in following:
            return True
        reached = following
    return False
