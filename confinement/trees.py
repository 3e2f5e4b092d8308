"""Walk and remove trees that a job made, once no process of that job is left.

Such a tree may be deeper than any path can name, have its permissions taken away, and hold links to
anywhere. Nothing here recurses or follows a link. It uses paths, not descriptors, so that it works on every
system, and only the standard library, so that a seat's own processes can import it.
"""

from __future__ import annotations

import errno
import os
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container, Iterator

# A folder this far below the top is moved up before it is entered, so that paths stay short.
_HOIST_CHARACTERS = 128


def walk(top: str) -> Iterator[tuple[str, os.stat_result]]:
    """Each entry's `/`-separated path and status, parents first, less those too long to name.

    A folder is opened up to its owner after it was yielded; one that the caller removed is not entered.
    """
    pending = [""]
    while pending:
        prefix = pending.pop()
        try:
            names = _entries(f"{top}/{prefix}"[:-1])
        except (FileNotFoundError, NotADirectoryError):
            continue
        for name in sorted(names):
            try:
                status = os.lstat(f"{top}/{prefix}{name}")
            except OSError as error:
                if error.errno == errno.ENAMETOOLONG:
                    continue
                raise
            _unlock(f"{top}/{prefix}{name}", status)
            yield prefix + name, status
            if stat.S_ISDIR(status.st_mode):
                pending.append(f"{prefix}{name}/")


def remove(path: str) -> None:
    """Remove whatever is at `path`, if anything."""
    if sys.platform == "win32":  # There `lstat` takes a junction for a folder.
        from moorage.confinement.windows import folders

        return folders.remove(path)
    try:
        status = _unlock(path, os.lstat(path))
    except FileNotFoundError:
        return
    if stat.S_ISDIR(status.st_mode):
        empty(path)
        os.rmdir(path)
    else:
        os.unlink(path)


def empty(top: str, keep: Container[str] = ()) -> None:
    """Remove all that a folder holds, but for the names in `keep`."""
    pending = [(f"{top}/{name}", False) for name in _entries(top) if name not in keep]
    while pending:
        path, emptied = pending.pop()
        if emptied:
            os.rmdir(path)
        elif not stat.S_ISDIR(_unlock(path, os.lstat(path)).st_mode):
            os.unlink(path)
        else:
            names = _entries(path)
            if names and len(path) - len(top) > _HOIST_CHARACTERS:
                hoisted = f"{top}/{os.urandom(12).hex()}"
                os.rename(path, hoisted)
                path = hoisted
            pending.append((path, True))
            pending += [(f"{path}/{name}", False) for name in names]


def give(path: str | os.PathLike[str], owner: tuple[int, int] | None) -> None:
    """To the user that jobs run as, if that is another."""
    if sys.platform != "win32" and owner:
        os.lchown(path, *owner)


def attributes(path: str) -> list[str]:
    """The extended attributes that a file's owner can set, access lists included."""
    if sys.platform != "linux":
        return []
    try:
        names = os.listxattr(path, follow_symlinks=False)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return []
    return [name for name in names if name.startswith(("user.", "system.posix_acl"))]


def restore_folder(path: str, mode: int, time_ns: int) -> None:
    """Undo what a job did to a folder itself, as opposed to its content."""
    os.chmod(path, 0o700)
    if sys.platform == "linux":
        for name in attributes(path):
            os.removexattr(path, name, follow_symlinks=False)
    os.chmod(path, mode)
    os.utime(path, ns=(time_ns, time_ns))


def _unlock(path: str, status: os.stat_result) -> os.stat_result:
    """On macOS a file's owner can give it a flag with which it cannot be changed or removed."""
    if sys.platform == "darwin" and status.st_flags & (stat.UF_IMMUTABLE | stat.UF_APPEND):
        os.lchflags(path, status.st_flags & ~(stat.UF_IMMUTABLE | stat.UF_APPEND))
    return status


def _entries(folder: str) -> list[str]:
    mode = _unlock(folder, os.lstat(folder)).st_mode
    if not stat.S_ISDIR(mode):
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), folder)
    if mode & 0o700 != 0o700:
        os.chmod(folder, stat.S_IMODE(mode) | 0o700)
    return os.listdir(folder)
