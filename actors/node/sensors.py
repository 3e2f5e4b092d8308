"""Readings of this machine for the guard. Nothing that a job does may pass for the owner's doing."""

import fnmatch
import glob
import logging
import os
import re
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

from moorage.confinement.linux import cgroups
from moorage.model.owner_rules import DAY_MINUTES, OwnerRules
from moorage.model.protection import Battery, Memory, Signs

log = logging.getLogger(__name__)

_T = TypeVar("_T")

LOGIND_SECONDS = 2
ANCESTRY_TRIES = 8
MAX_REAL_CELSIUS = 125
"""A sensor that is not wired to anything reads 127 or more."""

_DESK_DEVICES = ("/dev/tty[1-9]*", "/dev/input/event*", "/dev/input/mice")
_PSEUDO_TERMINALS = "/dev/pts/[0-9]*"


class Sensors:
    def __init__(self, rules: OwnerRules) -> None:
        self._rules = rules
        self._names = re.compile("|".join(map(fnmatch.translate, rules.processes)))
        self._last_input = 0.0
        self._warned: set[str] = set()
        self._cgroups: list[Path] = []
        if found := cgroups.hierarchy():
            top, own = found
            above = [folder for folder in (own, *own.parents) if folder.is_relative_to(top)]
            self._cgroups = [folder for folder in above if (folder / "memory.max").exists()]

    def machine_memory(self) -> Memory:
        memory = psutil.virtual_memory()
        if (self._rules.keep_free or 0) >= memory.total:
            self._warn("owner.keep_free is more than all of this machine's memory, so no job will start")
        return Memory(memory.total, memory.available)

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

    def signs(self) -> Signs:
        """Read what the owner's rules need, and no more. It blocks."""
        rules = self._rules
        battery_key = "min_battery" if rules.on_battery else "on_battery"
        return Signs(
            self._read("processes", "list of processes", self._program_running) if rules.processes else None,
            self._read("idle", "keyboard or terminal", self._idle_seconds) if rules.idle else None,
            self._read(battery_key, "battery", _battery) if rules.minds_battery else None,
            self._read("max_temperature", "thermometer", _celsius) if rules.max_temperature else None,
            _minute_of_week() if rules.hours else None,
        )

    def _read(self, key: str, sensor: str, read: Callable[[], _T | None]) -> _T | None:
        try:
            if (reading := read()) is not None:
                return reading
        except (OSError, ValueError, psutil.Error):  # drivers put all sorts in sysfs
            log.debug("could not read the %s", sensor, exc_info=True)
        self._warn(f"owner.{key} has no effect: this machine has no {sensor} that the node can read")
        return None

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s", message)

    def _program_running(self) -> bool:
        for pid in psutil.pids():
            # Not `process_iter`, which keeps its objects, and with them names from before an exec.
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                name = process.name().lower()
                named = self._names.match(name) or self._names.match(name.removesuffix(".exe"))
                if named and process.status() != psutil.STATUS_ZOMBIE and _is_owners(pid):
                    return True
        return False

    def _idle_seconds(self) -> float | None:
        desktop = _desktop_input()
        now = time.time()
        devices = [status for pattern in _DESK_DEVICES for status in _statuses(pattern)]
        if desktop is None:
            if not (devices or os.path.isdir("/dev/pts")):
                return None
            self._warn("owner.idle sees typing in terminals, but may miss a desktop: logind reports on none")
        # Times in the future are from before the clock was set back.
        times = [self._last_input, desktop or 0, *(status.st_atime for status in devices)]
        last = max((moment for moment in times if moment <= now + 1), default=0)
        typed = [status for status in _statuses(_PSEUDO_TERMINALS) if last < status.st_atime <= now + 1]
        if typed:
            owners = _owners_terminals({status.st_rdev for status in typed})
            last = max([last, *(status.st_atime for status in typed if status.st_rdev in owners)])
        # It is remembered because a terminal's times go when its window is closed.
        self._last_input = last
        return max(0, now - last)


def room_in_cgroup(limit: int, used: int, statistics: str) -> Memory:
    """Cached files count as used, but the kernel drops them before it kills anything."""
    figures = dict(line.split() for line in statistics.splitlines())
    cached = sum(int(figures.get(name, 0)) for name in ("active_file", "inactive_file", "slab_reclaimable"))
    return Memory(limit, max(0, min(limit, limit - used + cached)))


def _is_owners(pid: int) -> bool:
    """Whether it is neither the node nor descended from it. Seats adopt their orphans, so no job gets out."""
    node, missing = os.getpid(), None
    for _ in range(ANCESTRY_TRIES):
        ancestor, seen = pid, set()
        try:
            while ancestor not in (0, node) and ancestor not in seen:
                seen.add(ancestor)
                ancestor = psutil.Process(ancestor).ppid()
        except psutil.Error:
            # An ancestor that ended just now leaves a new line of descent. One that stays missing is hidden
            # from the node, which none of its own descendants is.
            if ancestor == missing:
                return ancestor != pid
            missing = ancestor
        else:
            return ancestor != node
    return False


def _statuses(pattern: str) -> list[os.stat_result]:
    found = []
    for path in glob.glob(pattern):
        with suppress(OSError):
            found.append(os.stat(path))
    return found


def _owners_terminals(devices: set[int]) -> set[int]:
    """Those that control a process of the owner's. A job can open a terminal too, and type into it."""
    owners = set()
    for pid in psutil.pids():
        # `Process.terminal` knows only the terminals that existed when it was first called.
        with suppress(OSError, IndexError):
            device = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[4])
            if device in devices and device not in owners and _is_owners(pid):
                owners.add(device)
    return owners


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


def _battery() -> Battery | None:
    battery = psutil.sensors_battery() if hasattr(psutil, "sensors_battery") else None
    # A battery that is held at a charge limit reports neither charging nor discharging, and is plugged in.
    return None if battery is None else Battery(battery.percent, battery.power_plugged is not False)


def _celsius() -> float | None:
    chips = psutil.sensors_temperatures() if hasattr(psutil, "sensors_temperatures") else {}
    readings = [sensor.current for sensors in chips.values() for sensor in sensors]
    return max((celsius for celsius in readings if 0 < celsius <= MAX_REAL_CELSIUS), default=None)


def _minute_of_week() -> int:
    local = time.localtime()
    return local.tm_wday * DAY_MINUTES + local.tm_hour * 60 + local.tm_min
