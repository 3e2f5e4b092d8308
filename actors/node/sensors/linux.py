"""Linux's readings: the node's cgroup, logind, and the times of terminals and input devices."""

import os
import re
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from moorage.actors.node.sensors.machine import Machine, statuses
from moorage.confinement.linux import cgroups
from moorage.model.protection import Memory

LOGIND_SECONDS = 2

_DESK_DEVICES = ("/dev/tty[1-9]*", "/dev/input/event*", "/dev/input/mice")
_PSEUDO_TERMINALS = "/dev/pts/[0-9]*"


class LinuxMachine(Machine):
    def __init__(self, warn: Callable[[str], None]) -> None:
        super().__init__(warn)
        self._last_input = 0.0
        self._cgroups: list[Path] = []
        if found := cgroups.hierarchy():
            top, own = found
            above = [folder for folder in (own, *own.parents) if folder.is_relative_to(top)]
            self._cgroups = [folder for folder in above if (folder / "memory.max").exists()]

    def cgroup_memory(self) -> Memory | None:
        """The tightest of the limits on the node's cgroup and on those above it."""
        limited = []
        for folder in self._cgroups:
            with suppress(OSError):
                limits = [(folder / name).read_text().strip() for name in ("memory.max", "memory.high")]
                if numbers := [int(limit) for limit in limits if limit != "max"]:
                    used = int((folder / "memory.current").read_text())
                    limited.append(room_in_cgroup(min(numbers), used, (folder / "memory.stat").read_text()))
        return min(limited, key=lambda memory: memory.available, default=None)

    def idle_seconds(self) -> float | None:
        desktop = _desktop_input()
        now = time.time()
        devices = [status for pattern in _DESK_DEVICES for status in statuses(pattern)]
        if desktop is None:
            if not (devices or os.path.isdir("/dev/pts")):
                return None
            self.warn("owner.idle sees typing in terminals, but may miss a desktop: logind reports on none")
        # Times in the future are from before the clock was set back.
        times = [self._last_input, desktop or 0, *(status.st_atime for status in devices)]
        last = max((moment for moment in times if moment <= now + 1), default=0)
        typed = [status for status in statuses(_PSEUDO_TERMINALS) if last < status.st_atime <= now + 1]
        if typed:
            owners = self._owners_terminals({status.st_rdev for status in typed})
            last = max([last, *(status.st_atime for status in typed if status.st_rdev in owners)])
        # It is remembered because a terminal's times go when its window is closed.
        self._last_input = last
        return max(0, now - last)

    def _owners_terminals(self, devices: set[int]) -> set[int]:
        """Those that control a process of the owner's. A job can open a terminal too, and type into it."""
        owners = set()
        for pid in psutil.pids():
            # `Process.terminal` knows only the terminals that existed when it was first called.
            with suppress(OSError, IndexError):
                device = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[4])
                if device in devices and device not in owners and self.is_owners(pid):
                    owners.add(device)
        return owners


def room_in_cgroup(limit: int, used: int, statistics: str) -> Memory:
    """Cached files count as used, but the kernel drops them before it kills anything."""
    figures = dict(line.split() for line in statistics.splitlines())
    cached = sum(int(figures.get(name, 0)) for name in ("active_file", "inactive_file", "slab_reclaimable"))
    return Memory(limit, max(0, min(limit, limit - used + cached)))


def _desktop_input() -> float | None:
    """Only the seat is asked: for the whole machine, logind counts a login with no terminal as never idle."""
    if not os.path.exists("/run/systemd/seats/seat0"):
        return None
    command = ["loginctl", "show-seat", "seat0", "--property=IdleHint", "--property=IdleSinceHint"]
    try:
        answer = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=LOGIND_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return last_input_by_logind(answer.stdout, time.time())


def last_input_by_logind(properties: str, now: float) -> float | None:
    values = dict(re.findall(r"^(\w+)=(\w+)$", properties, re.MULTILINE))
    if "IdleHint" not in values:
        return None
    return int(values.get("IdleSinceHint", 0)) / 1e6 if values["IdleHint"] == "yes" else now
