"""Habits from a shell that a job does not share. They are guesses, so they are told only after a failure."""

import os
from collections.abc import Iterator, Sequence

from moorage.web.client.plan import Plan

_SYSTEM = ("/usr/", "/bin/", "/sbin/", "/lib", "/etc/", "/dev/", "/proc/", "/sys/", "/opt/")
_OPERATORS = frozenset({"|", "||", "&&", "<", ">", ">>", "2>", "2>&1"})


def about_paths(plan: Plan) -> Iterator[str]:
    for path in plan.absolute:
        if path != plan.command[0] and not path.startswith(_SYSTEM) and os.path.isfile(path):
            yield f"absolute paths such as {path} are not sent; name the file by a relative path"
            return


def about_the_shell(typed: Sequence[str]) -> Iterator[str]:
    """For a command that was given without --shell."""
    if operator := next((word for word in typed if word in _OPERATORS), None):
        yield f"no shell is involved, so {operator!r} was an argument; add --shell, and quote it all"
    elif typed and " " in typed[0] and not os.path.exists(typed[0]):
        yield "the command is in quotes, and no shell is involved; add --shell, or drop the quotes"
