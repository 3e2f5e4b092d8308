"""What can be told of a grant from its text alone."""

import os
from collections.abc import Sequence

from moorage.confinement.interface import MAX_FILES_BYTES, GrantError


def check_path(path: str) -> None:
    if "\0" in path or not path.startswith("/") or path.startswith("//") or os.path.normpath(path) != path:
        raise GrantError(f"{path!r} is not an absolute path in its simplest form.")


def check_files(files: Sequence[tuple[str, bytes]]) -> None:
    names = [name for name, _ in files]
    for name in names:
        if name in ("", ".", "..") or "/" in name or "\0" in name or len(os.fsencode(name)) > 255:
            raise GrantError(f"{name!r} cannot be the name of a file.")
        if names.count(name) > 1:
            raise GrantError(f"Two of a sandbox's files are named {name!r}.")
    if sum(len(content) for _, content in files) > MAX_FILES_BYTES:
        raise GrantError(f"A sandbox's files may hold {MAX_FILES_BYTES >> 20} MiB. Send more as an input.")
