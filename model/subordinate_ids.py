"""Which subordinate user and group ids to give an account, so that its containers' users are nobody else."""

import re
from collections.abc import Iterable

COUNT = 65536
# The span in which shadow's own tools look, by default.
FIRST, LAST = 100_000, 600_100_000


def ranges(table: str) -> list[tuple[str, int, int]]:
    """The owner, first id and count on each line of /etc/subuid or /etc/subgid."""
    rows = re.findall(r"^[ \t]*([^:\n]*):([0-9]{1,20}):([0-9]{1,20})[ \t\r]*$", table, re.MULTILINE)
    return [(owner, int(first), int(count)) for owner, first, count in rows]


def first_free(taken: Iterable[tuple[int, int]]) -> int | None:
    """Where `COUNT` ids in a row touch none of `taken`, each of which is a first id and a count."""
    first = FIRST
    for start, count in sorted(taken):
        if start < first + COUNT:
            first = max(first, start + count)
    return first if first + COUNT - 1 <= LAST else None
