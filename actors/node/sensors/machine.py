"""What the guard asks of a system, with the answers that psutil has for any. Each may block."""

import glob
import os
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

from moorage.model.protection import Battery, Memory

ANCESTRY_TRIES = 8
MAX_REAL_CELSIUS = 125
"""A sensor that is not wired to anything reads 127 or more."""


class Machine:
    """None, an OSError or a ValueError says that the machine has no such sensor."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        """`warn` tells the owner, once for each message."""
        self.warn = warn

    def cgroup_memory(self) -> Memory | None:
        """The room within a limit on the node itself. This one is asked often, and must not block."""
        return None

    def names(self, process: psutil.Process) -> Iterable[str]:
        """Those by which the owner may know a program, in lower case."""
        name = process.name().lower()
        return name, name.removesuffix(".exe")

    def is_owners(self, pid: int) -> bool:
        """Whether it is neither the node nor descended from it. That is enough where seats adopt orphans."""
        node, missing = os.getpid(), None
        for _ in range(ANCESTRY_TRIES):
            ancestor, seen = pid, set()
            try:
                while ancestor not in (0, node) and ancestor not in seen:
                    seen.add(ancestor)
                    ancestor = psutil.Process(ancestor).ppid()
            except psutil.Error:
                # An ancestor that ended just now leaves a new line of descent. One that stays missing is
                # hidden from the node, which none of its own descendants is.
                if ancestor == missing:
                    return ancestor != pid
                missing = ancestor
            else:
                return ancestor != node
        return False

    def idle_seconds(self) -> float | None:
        """Since the last input from a person."""
        return None

    def battery(self) -> Battery | None:
        battery = psutil.sensors_battery() if hasattr(psutil, "sensors_battery") else None
        # A battery held at a charge limit reports neither charging nor discharging, and is plugged in.
        return None if battery is None else Battery(battery.percent, battery.power_plugged is not False)

    def celsius(self) -> float | None:
        chips = psutil.sensors_temperatures() if hasattr(psutil, "sensors_temperatures") else {}
        return hottest(sensor.current for sensors in chips.values() for sensor in sensors)


def hottest(readings: Iterable[float]) -> float | None:
    return max((celsius for celsius in readings if 0 < celsius <= MAX_REAL_CELSIUS), default=None)


def statuses(pattern: str) -> list[os.stat_result]:
    found = []
    for path in glob.glob(pattern):
        with suppress(OSError):
            found.append(os.stat(path))
    return found
