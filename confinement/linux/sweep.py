"""Remove all that a back end made, whether it closed or was killed.

Whatever lies outside the back end's folder bears a name made from that folder's path, and nothing without
that name is touched.
"""

import os
import select
import signal
from contextlib import suppress
from pathlib import Path

from moorage.confinement import trees
from moorage.confinement.linux import cgroups, processes, syscalls
from moorage.confinement.posix.places import name_for, outside_folders

# In the back end's folder: the path of its cgroup, for a successor that runs in another.
CGROUP_NOTE = "cgroup"

_DEATH_MILLISECONDS = 10_000


def sweep(folder: Path, owner: tuple[int, int] | None) -> None:
    """It blocks. Processes go first, so that none can swap a folder for a link while it is being removed."""
    name = name_for(folder)
    _end_seats(name, {os.geteuid(), owner[0] if owner else os.geteuid()})
    places = [found[1] / name] if (found := cgroups.hierarchy()) else []
    with suppress(FileNotFoundError):
        places.append(Path(os.fsdecode((folder / CGROUP_NOTE).read_bytes())))
    for place in places:
        if place.name == name and (place / "cgroup.events").exists():
            cgroups.remove(place)
    for path in outside_folders(name):
        trees.remove(path)
    trees.empty(str(folder))


def _end_seats(name: str, users: set[int]) -> None:
    """The lifeline has ended them already, unless they were stopped or a fork of the node holds it."""
    proc = os.open("/proc", os.O_RDONLY | os.O_DIRECTORY)
    try:
        seats = [pid for pid in processes.everyone(proc) if _is_seat(proc, pid, name, users)]
        # Youngest first: while a seat's own processes live, they inherit each orphan, so none is lost.
        for seat in seats:
            while _is_seat(proc, seat, name, users) and (living := _living_descendants(proc, seat)):
                for pid, born in reversed(living):
                    _kill(proc, pid, born)
        for seat in seats:
            if (started := _birth(proc, seat)) and _is_seat(proc, seat, name, users):
                _kill(proc, seat, started)
    finally:
        os.close(proc)


def _is_seat(proc: int, pid: int, name: str, users: set[int]) -> bool:
    try:
        words = syscalls.read(f"{pid}/cmdline", proc).split(b"\0")[:-1]
        if len(words) < 2 or words[-1] != name.encode() or not words[-2].endswith(b"/linux/boot.py"):
            return False
        return int(syscalls.read(f"{pid}/status", proc).partition(b"\nUid:")[2].split()[0]) in users
    except OSError:
        return False


def _living_descendants(proc: int, seat: int) -> list[tuple[int, bytes]]:
    return [(pid, born) for pid in processes.descendants(proc, seat) if (born := _birth(proc, pid))]


def _birth(proc: int, pid: int) -> bytes | None:
    """When a live process started, which tells it from a later one with its number."""
    try:
        fields = syscalls.read(f"{pid}/stat", proc).rpartition(b")")[2].split()
    except OSError:
        return None
    return None if not fields or (fields[0] == b"Z" and fields[17] == b"1") else fields[19]


def _kill(proc: int, pid: int, born: bytes) -> None:
    with suppress(ProcessLookupError):
        handle = syscalls.call("pidfd_open", pid, 0)  # Not every Python has these two.
        try:
            if _birth(proc, pid) == born:
                syscalls.call("pidfd_send_signal", handle, signal.SIGKILL, None, 0)
                death = select.poll()
                death.register(handle, select.POLLIN)
                if not death.poll(_DEATH_MILLISECONDS):
                    raise TimeoutError(f"process {pid} of an earlier sandbox does not die")
        finally:
            os.close(handle)
