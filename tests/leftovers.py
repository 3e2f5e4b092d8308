"""What the back end of one folder has on this machine now. Other back ends may be running meanwhile."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from moorage.confinement.posix import places

if sys.platform == "linux":
    from moorage.confinement.linux import cgroups


def leftovers(folder: Path) -> list[str]:
    """Its processes, cgroups, mounts and folders; empty when it has left nothing."""
    name = places.name_for(folder)
    found = [f"process {process.pid}" for process in processes_of(folder)]
    if sys.platform == "linux" and (hierarchy := cgroups.hierarchy()):
        found += [f"cgroup {path}" for path, _, _ in os.walk(hierarchy[0]) if name in path]
    for mount in psutil.disk_partitions(all=True):
        if name in mount.mountpoint or Path(mount.mountpoint).is_relative_to(folder):
            found.append(f"mount {mount.mountpoint}")
    found += [f"folder {path}" for shared in places.SHARED_FOLDERS for path in Path(shared).glob(f"{name}-*")]
    found += [f"folder {path}" for path in folder.glob("*")]
    return found


def descriptors() -> set[tuple[str, str]]:
    """This process's. Look for new ones, since a thread of an earlier test may close one at any time."""
    found = set()
    for name in os.listdir("/dev/fd"):
        with suppress(OSError):
            path = f"/dev/fd/{name}"
            found.add(
                (name, os.readlink(path) if sys.platform == "linux" else str(os.fstat(int(name)).st_ino))
            )
    return found


def processes_of(folder: Path) -> list[psutil.Process]:
    """Stewards, keepers and jobs. A job whose keeper has gone is known by its cgroup or its HOME."""
    name = places.name_for(folder)
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.cmdline()[-1:] == [name]:
                found |= {process, *process.children(recursive=True)}
            elif sys.platform == "linux" and f"/{name}/" in Path(f"/proc/{process.pid}/cgroup").read_text():  # noqa: SIM114
                found.add(process)
            elif name in process.environ().get("HOME", ""):
                found.add(process)
    return sorted(filter(_is_alive, found), key=lambda process: process.pid)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
