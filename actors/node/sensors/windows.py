"""Windows' readings: Job Objects, the last input or the sessions' locks, and ACPI's thermal zones."""

import sys

assert sys.platform == "win32"

import ctypes
import os
import time
from collections.abc import Callable
from ctypes import byref, c_uint32, c_void_p, sizeof
from typing import NamedTuple

import psutil

from moorage.actors.node.sensors.machine import Machine, hottest
from moorage.confinement.windows import calls, jobs
from moorage.confinement.windows import layouts as win

_SERVICES_SESSION, _NO_SESSION = 0, 0xFFFFFFFF
_TICKS_PER_SECOND = 10**7
_ZONES = r"\Thermal Zone Information(*)\Temperature"
_ZERO_KELVIN = -273.15
_VALID_STATUSES = (0, 1)


class Session(NamedTuple):
    in_use: bool
    """Someone is signed in to it, and has not locked it."""
    idle_seconds: float | None = None
    """Windows tells this only of a remote one."""


class WindowsMachine(Machine):
    def __init__(self, warn: Callable[[str], None]) -> None:
        super().__init__(warn)
        self._last_input = time.monotonic() - (time.time() - psutil.boot_time())

    def is_owners(self, pid: int) -> bool:
        """A process keeps its dead parent's number, so descent says nothing. Its Job Object does.

        One that ended before the Job Objects were asked is in none of them, and is nobody's.
        """
        return pid != os.getpid() and pid not in jobs.all_members() and psutil.pid_exists(pid)

    def idle_seconds(self) -> float | None:
        own = own_session()
        readings = [] if own == _SERVICES_SESSION else [_own_idle_seconds()]
        for session in (_session(number) for number in _active_sessions() - {own}):
            if session.in_use and session.idle_seconds is None:
                self.warn(
                    "owner.idle cannot see the keyboard of another session, as a service never can: "
                    "the machine counts as in use until its screen is locked"
                )
            if session.in_use:
                readings.append(session.idle_seconds or 0)
        now = time.monotonic()
        # It is remembered because a session that was locked or left no longer says when it was last used.
        self._last_input = max([self._last_input, *(now - seconds for seconds in readings)])
        return now - self._last_input

    def celsius(self) -> float | None:
        return hottest(kelvin + _ZERO_KELVIN for kelvin in counters(_ZONES))


def own_session() -> int:
    calls.ProcessIdToSessionId(os.getpid(), byref(number := c_uint32()))
    return number.value


def counters(path: str) -> list[int]:
    """A performance counter's value for each of its instances."""
    calls.PdhOpenQueryW(None, 0, byref(query := c_void_p()))
    try:
        calls.PdhAddEnglishCounterW(query, path, 0, byref(counter := c_void_p()))
        calls.PdhCollectQueryData(query)
        size, count, read = c_uint32(), c_uint32(), calls.PdhGetFormattedCounterArrayW
        if read(counter, win.PDH_FMT_LARGE, byref(size), byref(count), None) != win.PDH_MORE_DATA:
            return []
        buffer = ctypes.create_string_buffer(size.value)
        if status := read(counter, win.PDH_FMT_LARGE, byref(size), byref(count), buffer):
            raise read.error(status)
        values = (
            item.FmtValue for item in (win.PDH_FMT_COUNTERVALUE_ITEM_W * count.value).from_buffer(buffer)
        )
        return [value.largeValue for value in values if value.CStatus in _VALID_STATUSES]
    finally:
        calls.PdhCloseQuery(query)


def _own_idle_seconds() -> float:
    """A job cannot fake input: it is on another desktop. The clock wraps every 49 days."""
    calls.GetLastInputInfo(byref(last := win.LASTINPUTINFO(sizeof(win.LASTINPUTINFO))))
    return float((calls.GetTickCount() - last.dwTime) % (1 << 32)) / 1000


def _active_sessions() -> set[int]:
    """The list leaves out those that the node may not ask about, so the console's is added."""
    calls.WTSEnumerateSessionsW(None, 0, 1, byref(found := c_void_p()), byref(count := c_uint32()))
    try:
        listed = (win.WTS_SESSION_INFOW * count.value).from_address(found.value) if found.value else ()
        numbers = {each.SessionId for each in listed if each.State == win.WTSActive}
    finally:
        calls.WTSFreeMemory(found)
    return {*numbers, calls.WTSGetActiveConsoleSessionId()} - {_SERVICES_SESSION, _NO_SESSION}


def _session(number: int) -> Session:
    """One that will not say is taken to be in use: the owner comes first."""
    found, size = c_void_p(), c_uint32()
    try:
        calls.WTSQuerySessionInformationW(None, number, win.WTSSessionInfoEx, byref(found), byref(size))
    except OSError:
        return Session(in_use=True)
    try:
        told = win.WTSINFOEXW.from_buffer_copy(ctypes.string_at(found, size.value))
    finally:
        calls.WTSFreeMemory(found)
    return session_from(told.Data, at_console=number == calls.WTSGetActiveConsoleSessionId())


def session_from(told: win.WTSINFOEX_LEVEL1_W, *, at_console: bool) -> Session:
    if (
        told.SessionState != win.WTSActive
        or not told.UserName[0]
        or told.SessionFlags == win.WTS_SESSIONSTATE_LOCK
    ):
        return Session(in_use=False)
    if at_console or not told.LastInputTime:
        return Session(in_use=True)
    return Session(True, max(0, told.CurrentTime - told.LastInputTime) / _TICKS_PER_SECOND)
