"""Git needs no `.git`: it takes any folder with a few certain names for a repository, and obeys it."""

import os
from collections.abc import Iterable

from moorage.model.files import parents

WHY = "git would take its folder for a repository, and might run what is in it"

_SIGNS = frozenset({"head", "commondir", "objects", "refs"})


class Repositories:
    """Which paths in a folder would lie in a repository, once those that are coming have been written."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._coming: set[str] = set()

    def expect(self, paths: Iterable[str]) -> None:
        named = (each for path in map(str.casefold, paths) for each in (path, *parents(path)))
        self._coming.update(each for each in named if each.rpartition("/")[2] in _SIGNS)

    def hold(self, folder: str) -> bool:
        """Whether it is one, or lies in one. The top is the empty text."""
        return any(map(self._is_one, ("", *(f"{each}/" for each in parents(f"{folder}/")))))

    def _is_one(self, folder: str) -> bool:
        def has(name: str) -> bool:
            return (folder + name).casefold() in self._coming or os.path.lexists(
                f"{self._folder}/{folder}{name}"
            )

        return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))
