"""Writing a file so that a crash leaves the old content or the new, and nothing in between."""

import ctypes
import os
import sys
import tempfile
from pathlib import Path

from moorage.runtime import system

_SYNC_FILE_RANGE_WRITE = 2
_sync_file_range = ctypes.CDLL(None).sync_file_range if sys.platform == "linux" else None


def start_writing_back(descriptor: int, offset: int, count: int) -> None:
    """Have the disk start on these bytes, where the system can, so that a later sync has little left to do.
    It promises nothing: that sync is what reports a failure."""
    if _sync_file_range is not None:
        _sync_file_range(descriptor, ctypes.c_int64(offset), ctypes.c_int64(count), _SYNC_FILE_RANGE_WRITE)


def new_folder(parent: str | Path, prefix: str = "") -> Path:
    """As `mkdtemp`, but on Windows what is made in it has the access that it would have in `parent`."""
    (folder := Path(parent, prefix + os.urandom(8).hex())).mkdir(system.FOLDER_MODE)
    return folder


def write_whole(path: Path, data: bytes) -> None:
    """Replace `path` durably. Only its owner can read it."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            system.sync_file(descriptor)
        system.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise
    system.sync_path(path.parent)
