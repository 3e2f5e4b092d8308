"""Walk, measure and remove trees that a job made. A junction looks like a folder, and is never entered.

Such a tree may be deeper than any path can name, hold names such as `nul`, and shut its own user out.
"""

import sys

assert sys.platform == "win32"

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from ctypes import byref, c_uint32, sizeof
from functools import partial
from typing import Literal, TypeVar

from moorage.confinement.windows import access, acls, calls
from moorage.confinement.windows import layouts as win

_T = TypeVar("_T")

Kind = Literal["file", "folder", "link"]

UNMEASURABLE_BYTES = 1 << 62

# A folder this far below the top is moved up before it is entered, so that paths stay short.
_HOIST_CHARACTERS = 1024
_LONGEST_CHARACTERS = 32000
# A virus scanner, or a process that was killed just now, may still have a file open.
_RETRY_SECONDS = (0, 0.01, 0.05, 0.25, 1, 2)
_IN_THE_WAY = (win.ERROR_ACCESS_DENIED, win.ERROR_SHARING_VIOLATION, win.ERROR_DIR_NOT_EMPTY)
# It removes a name though the file is read-only, or open under another, and changes nothing else.
_ONLY_THE_NAME = (
    win.FILE_DISPOSITION_FLAG_DELETE
    | win.FILE_DISPOSITION_FLAG_POSIX_SEMANTICS
    | win.FILE_DISPOSITION_FLAG_IGNORE_READONLY_ATTRIBUTE
)
_NO_ATTRIBUTES = 0xFFFFFFFF
# What an entry is taken to cost, so that a million empty files are not free.
_ENTRY_BYTES = 1024


def kind_of(path: str) -> Kind | None:
    """Every reparse point counts as a link, whatever its tag: none is safe to open."""
    attributes = calls.GetFileAttributesW(access.verbatim(path))
    if attributes == _NO_ATTRIBUTES:
        return None
    if attributes & win.FILE_ATTRIBUTE_REPARSE_POINT:
        return "link"
    return "folder" if attributes & win.FILE_ATTRIBUTE_DIRECTORY else "file"


def walk(top: str, *, idle: bool) -> Iterator[tuple[str, str, Kind]]:
    """Each entry's `/`-separated path, verbatim path and kind, parents first, less those too long to name.

    If no process of the job is left (`idle`), a folder that shuts the node out is opened up.
    """
    pending = [("", access.verbatim(top))]
    while pending:
        prefix, folder = pending.pop()
        try:
            if kind_of(folder) != "folder":
                continue
            names = insisting(os.listdir, folder) if idle else os.listdir(folder)
        except (FileNotFoundError, NotADirectoryError):
            continue
        for name in sorted(names):
            if len(full := f"{folder}\\{name}") < _LONGEST_CHARACTERS and (kind := kind_of(full)):
                yield prefix + name, full, kind
                if kind == "folder":
                    pending.append((f"{prefix}{name}/", full))


def usage(top: str) -> int:
    """The bytes beneath a folder. The job may be running. A tree that is shut counts as too much."""
    for pause in _RETRY_SECONDS:  # A folder that is being deleted refuses a listing, as a locked one does.
        time.sleep(pause)
        total, linked = 0, set[int]()
        with suppress(PermissionError):
            for _, path, kind in walk(top, idle=False):
                total += _ENTRY_BYTES
                if len(path) > _LONGEST_CHARACTERS - win.MAX_PATH:
                    return UNMEASURABLE_BYTES
                with suppress(OSError):
                    # Not the size in the folder's listing, which lags while a file is open.
                    if kind != "link" and (status := os.lstat(path)).st_ino not in linked:
                        total += max(status.st_size, _in_streams(path))
                        if status.st_nlink > 1:
                            linked.add(status.st_ino)
            return total
    return UNMEASURABLE_BYTES


def remove(path: str) -> None:
    """Whatever is at `path`, if anything. No process of the job may be left.

    All that can go does, and then the first error is raised.
    """
    top = access.verbatim(os.path.join(os.getcwd(), path))
    pending = [(top, False)]
    failure: OSError | None = None
    while pending:
        path, emptied = pending.pop()
        pauses = _RETRY_SECONDS[:1] if failure else _RETRY_SECONDS
        try:
            if emptied or kind_of(path) != "folder":
                insisting(_delete, path, pauses)
                continue
            if len(path) - len(top) > _HOIST_CHARACTERS:
                insisting(partial(os.rename, dst=(hoisted := f"{top}\\{os.urandom(12).hex()}")), path, pauses)
                path = hoisted
            pending.append((path, True))
            pending += [(f"{path}\\{name}", False) for name in insisting(os.listdir, path, pauses)]
        except FileNotFoundError:
            continue
        except OSError as error:
            failure = failure or error
    if failure:
        raise failure


def insisting(action: Callable[[str], _T], path: str, pauses: Sequence[float] = _RETRY_SECONDS) -> _T:
    """Do it; and if that is refused, take the path back from the job and try again, for a few seconds."""
    for pause in pauses:
        try:
            return action(path)
        except OSError as error:
            if not isinstance(error, PermissionError) and error.winerror not in _IN_THE_WAY:
                raise
        time.sleep(pause)
        _open_up(path)
    return action(path)


def _open_up(path: str) -> None:
    """The node's user owns what a job makes, and an owner may replace the access list.

    A file with another name is left as it is, since that name may be in a share.
    """
    with suppress(OSError), access.open_itself(path, win.READ_CONTROL | win.WRITE_DAC) as handle:
        if access.has_other_names(handle):
            return
        own = acls.adding(acls.EMPTY, [acls.allow(access.own_user(), win.FILE_ALL_ACCESS)])
        access.write_list(handle, own, protected=False)
    with suppress(OSError), access.open_itself(path, win.FILE_WRITE_ATTRIBUTES) as handle:
        if access.has_other_names(handle):
            return
        plain = win.FILE_BASIC_INFO(FileAttributes=win.FILE_ATTRIBUTE_NORMAL)
        calls.SetFileInformationByHandle(handle, win.FileBasicInfo, byref(plain), sizeof(plain))


def _delete(path: str) -> None:
    attributes = calls.GetFileAttributesW(path)
    if attributes != _NO_ATTRIBUTES and attributes & win.FILE_ATTRIBUTE_DIRECTORY:
        os.rmdir(path)  # Of a junction, this removes only the junction.
        return
    try:
        os.unlink(path)
    except PermissionError:
        with suppress(OSError), access.open_itself(path, win.DELETE) as handle:
            flags = c_uint32(_ONLY_THE_NAME)
            calls.SetFileInformationByHandle(handle, win.FileDispositionInfoEx, byref(flags), sizeof(flags))
            return
        raise


def _in_streams(path: str) -> int:
    """NTFS lets a file or folder hold further streams, which its size leaves out."""
    stream = win.WIN32_FIND_STREAM_DATA()
    try:
        search = calls.FindFirstStreamW(path, win.FindStreamInfoStandard, byref(stream), 0)
    except OSError:
        return 0
    total: int = stream.StreamSize
    while calls.FindNextStreamW(search, byref(stream)):
        total += stream.StreamSize
    calls.FindClose(search)
    return total
