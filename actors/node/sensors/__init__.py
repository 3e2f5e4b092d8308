"""Readings of this machine for the guard. Nothing that a job does may pass for the owner's doing.

What is particular to a system is a subclass of `machine.Machine`, in the module that bears its name.
"""

import fnmatch
import logging
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import psutil

from moorage.actors.node.sensors.machine import Machine
from moorage.model.owner_rules import DAY_MINUTES, OwnerRules
from moorage.model.protection import Memory, Signs

if sys.platform == "linux":
    from moorage.actors.node.sensors.linux import LinuxMachine as ThisMachine
elif sys.platform == "darwin":
    from moorage.actors.node.sensors.macos import MacosMachine as ThisMachine
elif sys.platform == "win32":
    from moorage.actors.node.sensors.windows import WindowsMachine as ThisMachine
else:
    ThisMachine = Machine

log = logging.getLogger(__name__)

_T = TypeVar("_T")


class Sensors:
    def __init__(self, rules: OwnerRules) -> None:
        self._rules = rules
        self._names = re.compile("|".join(map(fnmatch.translate, rules.processes)))
        self._warned: set[str] = set()
        self._machine: Machine = ThisMachine(self._warn)

    def machine_memory(self) -> Memory:
        memory = psutil.virtual_memory()
        if (self._rules.keep_free or 0) >= memory.total:
            self._warn("owner.keep_free is more than all of this machine's memory, so no job will start")
        return Memory(memory.total, memory.available)

    def cgroup_memory(self) -> Memory | None:
        return self._machine.cgroup_memory()

    def signs(self) -> Signs:
        """Read what the owner's rules need, and no more. It blocks."""
        rules, machine = self._rules, self._machine
        battery_key = "min_battery" if rules.on_battery else "on_battery"
        return Signs(
            self._read("processes", "list of processes", self._program_running) if rules.processes else None,
            self._read("idle", "keyboard or terminal", machine.idle_seconds) if rules.idle else None,
            self._read(battery_key, "battery", machine.battery) if rules.minds_battery else None,
            self._read("max_temperature", "thermometer", machine.celsius) if rules.max_temperature else None,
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
                named = any(map(self._names.match, self._machine.names(process)))
                if named and process.status() != psutil.STATUS_ZOMBIE and self._machine.is_owners(pid):
                    return True
        return False


def _minute_of_week() -> int:
    local = time.localtime()
    return local.tm_wday * DAY_MINUTES + local.tm_hour * 60 + local.tm_min
