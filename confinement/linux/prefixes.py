"""Where setups are installed. Unlike all else that a back end makes, they outlast it."""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from moorage.confinement.interface import SandboxError
from moorage.confinement.linux import reach, sweep

IN_NAMESPACES = "/moorage/prefix"

# It goes into PATH, and into the first line of each script that is installed.
_PLAIN_PATH = re.compile(r"[^\s:]{1,100}")


def place(folder: Path, owner: tuple[int, int] | None, *, namespaces: bool) -> Path:
    """Each tier has its own, since what is installed holds the path at which its tier shows it."""
    if namespaces:
        return folder.with_name(f"{folder.name}-prefixes")
    beside = folder.with_name(f"{folder.name}-prefixes-landlock")
    if _PLAIN_PATH.fullmatch(str(beside)) and all(reach.may_execute(each, owner) for each in beside.parents):
        return beside
    shared = next((each for each in sweep.SHARED_FOLDERS if os.access(each, os.W_OK)), "/tmp")
    return Path(os.path.realpath(shared), f"{sweep.name_for(folder)}.prefixes")


def make(path: Path, owner: tuple[int, int] | None) -> Path:
    try:
        with suppress(FileExistsError):
            path.mkdir(mode=0o700)
        status = path.lstat()
        # In a shared folder, anyone could have taken the name first.
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
            raise SandboxError(f"{path} is not a folder of the node's user. Remove it.")
        if owner and (status.st_gid, stat.S_IMODE(status.st_mode)) != (owner[1], 0o710):
            os.chown(path, -1, owner[1])
            path.chmod(0o710)
    except OSError as error:
        raise SandboxError(f"The folder for setups could not be made: {error}") from error
    return path
