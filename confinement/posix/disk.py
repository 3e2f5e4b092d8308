"""Measure a tree that a running job is writing to."""

from __future__ import annotations

import errno
import os
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

UNMEASURABLE_BYTES = 1 << 62

_ONLY_TO_NAME = getattr(os, "O_PATH", os.O_RDONLY)


def usage(top: str, open_folder: Callable[[str, int], tuple[int, list[str]]], max_depth: int = 0) -> int:
    """Walk by descriptors, since a running job can swap any folder for a link.

    `open_folder` opens a name in a parent, following no link, and gives its descriptor and its names.
    Each level holds a descriptor, so a caller that needs its own for other work sets `max_depth`.
    """
    total = 0
    linked = set()
    trail: list[tuple[int, list[str]]] = []
    try:
        trail.append((os.open(os.path.dirname(top), _ONLY_TO_NAME), [os.path.basename(top)]))
        while trail:
            folder, names = trail[-1]
            if not names:
                os.close(trail.pop()[0])
                continue
            if 0 < max_depth < len(trail):
                return UNMEASURABLE_BYTES
            name = names.pop()
            try:
                status = os.lstat(name, dir_fd=folder)
                if stat.S_ISDIR(status.st_mode):
                    trail.append(open_folder(name, folder))
                elif status.st_nlink > 1:
                    if status.st_ino in linked:
                        continue
                    linked.add(status.st_ino)
            except (FileNotFoundError, NotADirectoryError):
                continue
            total += status.st_blocks * 512
    except OSError as error:
        # A tree that cannot be measured must not be a place to hide data.
        if error.errno not in (errno.EMFILE, errno.EACCES):
            raise
        return UNMEASURABLE_BYTES
    finally:
        for folder, _ in trail:
            os.close(folder)
    return total
