"""macOS's readings: the HID system's idle time, the terminals that people have logged in on, and heat."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from moorage.actors.node.sensors.machine import Machine, hottest
from moorage.confinement.macos import family

ANSWER_SECONDS = 5

_IOREG = ("/usr/sbin/ioreg", "-r", "-c", "IOHIDSystem", "-d", "1")
_THERMOMETERS = (sys.executable, "-I", "-S", str(Path(__file__).with_name("macos_heat.py")))
_BUNDLE = re.compile(r"/([^/]+)\.app/contents/macos/[^/]+$")


class MacosMachine(Machine):
    def __init__(self, warn: Callable[[str], None]) -> None:
        super().__init__(warn)
        self._last_typed = 0.0

    def names(self, process: psutil.Process) -> Iterable[str]:
        """The owner knows an app by its bundle: the program of `Visual Studio Code.app` is `Electron`."""
        names = [*super().names(process)]
        with suppress(psutil.Error):
            names += names_of(process.exe())
        return names

    def is_owners(self, pid: int) -> bool:
        """A job's orphans go to launchd, and are known by their profile. A dead one no longer has that."""
        if family.bears(pid, family.ANY_JOB) or not super().is_owners(pid):
            return False
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE

    def idle_seconds(self) -> float | None:
        desk, now = idle_by_ioreg(_ask(_IOREG)), time.time()
        # Terminal and SSH enter their logins in utmpx, which no job can write to.
        times = [self._last_typed]
        for login in psutil.users():
            with suppress(OSError):
                times += [os.stat(f"/dev/{login.terminal}").st_atime] * (login.terminal != "console")
        # It is remembered because a terminal goes with its window. Later times are from another clock.
        self._last_typed = max((moment for moment in times if moment <= now + 1), default=0)
        typed = max(0, now - self._last_typed) if self._last_typed else None
        if desk is None and typed is not None:
            self.warn("owner.idle sees typing in terminals, but not the keyboard: ioreg gives no HIDIdleTime")
        return min((seconds for seconds in (desk, typed) if seconds is not None), default=None)

    def celsius(self) -> float | None:
        return hottest_of(_ask(_THERMOMETERS))


def names_of(program: str) -> list[str]:
    """The kernel keeps only the start of a long name, so the program's file is asked as well."""
    bundle = _BUNDLE.search(program := program.lower())
    return [*filter(None, [os.path.basename(program)]), *([bundle[1], f"{bundle[1]}.app"] if bundle else [])]


def idle_by_ioreg(listing: str) -> float | None:
    nanoseconds = re.findall(r'"HIDIdleTime" = (\d+)$', listing, re.MULTILINE)
    return min(map(int, nanoseconds)) / 1e9 if nanoseconds else None


def hottest_of(readings: str) -> float | None:
    """From lines of degrees and a name. `PMU tcal` is a constant for calibration, not a temperature."""
    pairs = [line.partition(" ") for line in readings.splitlines()]
    return hottest(float(celsius) for celsius, _, name in pairs if not name.endswith("tcal"))


def _ask(command: tuple[str, ...]) -> str:
    try:
        answer = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=ANSWER_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return answer.stdout.decode(errors="replace")
