"""What a back end keeps outside its own folder, under a name by which its successor finds it."""

import hashlib
import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from moorage.confinement.interface import SandboxError

# Where seats go that have no root of their own: a job's user must be able to reach them, by a path short
# enough for a Unix socket. The first is on disk even where /tmp is not.
SHARED_FOLDERS = ("/var/tmp", "/tmp")
# A prefix goes into PATH, and into the first line of each script that is installed.
PLAIN_PATH = re.compile(r"[^\s:]{1,100}")


def name_for(folder: Path) -> str:
    return "moorage-" + hashlib.sha256(os.fsencode(os.path.realpath(folder))).hexdigest()[:16]


def outside_folders(name: str) -> list[str]:
    found = []
    for shared in SHARED_FOLDERS:
        with suppress(OSError), os.scandir(shared) as entries:
            for entry in entries:
                if entry.name.startswith(f"{name}-"):
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid():
                        found.append(entry.path)
    return found


def shared_prefixes(folder: Path) -> Path:
    """For a back end beside whose folder no prefix can be. No sweep takes it."""
    shared = next((each for each in SHARED_FOLDERS if os.access(each, os.W_OK)), "/tmp")
    return Path(os.path.realpath(shared), f"{name_for(folder)}.prefixes")


def make_prefixes(path: Path, owner: tuple[int, int] | None) -> Path:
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
