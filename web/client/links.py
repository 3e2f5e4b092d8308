"""Which links untrusted work may leave in the user's folder.

It is not enough that a link ends inside. If it ends at a folder with a link of the user's own that leads out,
a second link can go on through both, and that one may have come at any time, and dangled until now. So
nothing that can be reached through a link may lie outside.
"""

import os
import posixpath
from contextlib import suppress

from moorage.model.files import is_within, link_stays_inside
from moorage.model.names import is_gits
from moorage.runtime import paths

WHY = "it is a link that leads out of the folder or into .git, or to a folder with a link that does"


class Links:
    def __init__(self, folder: str, moorage_home: str) -> None:
        self._folder = folder
        self._private = moorage_home
        self._enclosed: dict[str, bool] = {}

    def is_harmless(self, path: str, target: str) -> bool:
        """`path` is within the folder. Its parents are to be folders, whatever they are now."""
        if not target or "\0" in target or not link_stays_inside(path, target) or is_gits(target):
            return False
        named = posixpath.normpath(posixpath.join(self._folder, posixpath.dirname(path), target))
        if (reached := paths.realpath(named)) not in self._enclosed:
            self._enclosed[reached] = self._is_enclosed(reached)
        return self._enclosed[reached]

    def _is_enclosed(self, start: str) -> bool:
        pending, seen = [start], set[str]()
        while pending:
            if (place := pending.pop()) in seen or self._enclosed.get(place):
                continue
            outside = not is_within(place, self._folder) or is_within(place, self._private)
            if outside or is_gits(place[len(self._folder) :]):
                return False
            seen.add(place)
            with suppress(OSError), os.scandir(place) as entries:
                ways = (each for each in entries if each.is_symlink() or each.is_dir())
                pending += [paths.realpath(each.path) for each in ways if not is_gits(each.name)]
        self._enclosed |= dict.fromkeys(seen, True)
        return True
