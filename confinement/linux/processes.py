"""Find and end a process's descendants through /proc, where no namespace or cgroup gathers them."""

from __future__ import annotations

import os

from moorage.confinement.linux.syscalls import call, read

SIGKILL, SIGCONT, SIGSTOP = 9, 18, 19
WAIT_ALL = 0x40000000


def everyone(proc: int) -> list[int]:
    return [int(name) for name in os.listdir(proc) if name.isdigit()]


def parent(proc: int, pid: int) -> int:
    """Zero once the process has gone."""
    try:
        return int(read(f"{pid}/stat", proc).rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return 0


def cpu_ticks(proc: int, pid: int) -> int:
    """Of all its threads, and of the children that it has reaped."""
    try:
        return sum(map(int, read(f"{pid}/stat", proc).rpartition(b")")[2].split()[11:15]))
    except OSError:
        return 0


def children(proc: int, pid: int) -> list[int]:
    if not os.access("thread-self/children", os.F_OK, dir_fd=proc):
        return [each for each in everyone(proc) if parent(proc, each) == pid]
    found: list[int] = []
    for thread in names(proc, f"{pid}/task"):
        try:
            found += map(int, read(f"{pid}/task/{thread}/children", proc).split())
        except OSError:
            continue
    return found


def descendants(proc: int, pid: int) -> list[int]:
    found = children(proc, pid)
    for each in found:
        found += children(proc, each)
    return found


def names(proc: int, path: str) -> list[str]:
    """What one of a process's folders holds; nothing once the process has gone."""
    try:
        folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY, dir_fd=proc)
    except OSError:
        return []
    try:
        return os.listdir(folder)
    except OSError:
        return []
    finally:
        os.close(folder)


def signal_descendants(proc: int, number: int) -> None:
    """Each is held by a descriptor before its parent is checked, since its number may have passed on."""
    family = {os.getpid()}
    for pid in descendants(proc, os.getpid()):
        try:
            handle = call("pidfd_open", pid, 0)
        except OSError:
            continue
        try:
            if parent(proc, pid) in family:
                family.add(pid)
                call("pidfd_send_signal", handle, number, None, 0)
        except ProcessLookupError:
            continue
        finally:
            os.close(handle)


def kill_children(proc: int) -> None:
    """Only children are safe to kill by number: until they are reaped, no other process can take it.

    Their groups go too, which stops a process that forks faster than it can be found.
    """
    own_group = os.getpgrp()
    for child in children(proc, os.getpid()):
        os.kill(child, SIGKILL)
        if (group := os.getpgid(child)) != own_group:
            os.killpg(group, SIGKILL)


def end_descendants(proc: int) -> None:
    """As a subreaper, which inherits each generation as the one before it dies."""
    try:
        while True:
            kill_children(proc)
            os.waitpid(-1, WAIT_ALL)
            while os.waitpid(-1, WAIT_ALL | os.WNOHANG)[0]:
                pass
    except ChildProcessError:
        return
