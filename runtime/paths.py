"""`os.path`, but with `/` between the parts on Windows too, which takes either. So one set of rules can
compare and split the paths of every system."""

import os
import stat
import sys
from collections.abc import Callable

if sys.platform == "win32":

    def slashed(path: str) -> str:
        return path.replace("\\", "/")

    def isabs(path: str) -> bool:
        """`D:file` and `\\file` are no more relative to the current folder than `D:\\file` is."""
        return path.startswith(("/", "\\")) or (path[1:2] == ":" and path[0].isascii() and path[0].isalpha())

    def normpath(path: str) -> str:
        return slashed(os.path.normpath(path))

    def abspath(path: str | os.PathLike[str]) -> str:
        return slashed(os.path.abspath(path))

    def realpath(path: str | os.PathLike[str]) -> str:
        return slashed(os.path.realpath(path))

    def relpath(path: str | os.PathLike[str], start: str = ".") -> str:
        try:
            return slashed(os.path.relpath(path, start))
        except ValueError:  # It is on another drive.
            return abspath(path)

    def getcwd() -> str:
        """As on the other systems, it is spelt as the disk has it and goes through no link."""
        return realpath(os.getcwd())

    def expand(word: str) -> list[str]:
        """Windows' shells leave wildcards to the program."""
        if "*" not in word and "?" not in word:
            return [word]
        import glob

        return sorted(glob.glob(word.replace("[", "[[]")), key=str.casefold) or [word]

    def is_junction(entry: os.DirEntry[str]) -> bool:
        """A link to a folder, which Python takes for the folder itself."""
        return entry.stat(follow_symlinks=False).st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT

else:
    slashed: Callable[[str], str] = str
    isabs, normpath, abspath = os.path.isabs, os.path.normpath, os.path.abspath
    realpath, relpath, getcwd = os.path.realpath, os.path.relpath, os.getcwd

    def expand(word: str) -> list[str]:
        return [word]

    def is_junction(entry: os.DirEntry[str]) -> bool:
        return False


def names_in(absolute: str) -> list[str]:
    """Its parts, less its drive."""
    return [name for name in os.path.splitdrive(absolute)[1].split("/") if name]
