"""A Job Object: processes that are limited, counted, frozen and killed together.

The node holds its only handle, so Windows kills them all when the node dies, however it dies. No flag that
allows breaking away is set.
"""

import sys

assert sys.platform == "win32"

import ctypes
import os
import threading
from contextlib import suppress
from ctypes import byref, c_int32, c_size_t, c_uint32, sizeof
from typing import Self, TypeVar

import trio

from moorage.confinement.windows import calls
from moorage.confinement.windows import layouts as win
from moorage.confinement.windows.calls import Handle

_S = TypeVar("_S", bound=ctypes.Structure)

DEATH_SECONDS = 20

_WHOLE_MACHINE = 10_000
_TICKS_PER_SECOND = 10**7
_FIRST_LOOK_SECONDS, _LONGEST_LOOK_SECONDS = 0.001, 0.05
_FREEZE_ROUNDS = 20
_MESSAGES_AT_ONCE = 10_000
_ROOM_FOR_PROCESSES = 256, 8192, 1 << 18
_KILLED_STATUS = 137

_open: set["JobObject"] = set()
_open_lock = threading.Lock()


def all_members() -> set[int]:
    """The processes in any Job Object of this node's. Any thread may ask."""
    with _open_lock:
        return {pid for job in _open for pid in job.members()}


class JobObject:
    def __init__(
        self,
        *,
        processes: int | None = None,
        memory_bytes: int | None = None,
        cpus: float | None = None,
        restrict_ui: bool = True,
    ) -> None:
        self.handle = Handle(calls.CreateJobObjectW(None, None))
        self._port = Handle(None)
        self._suspended: dict[int, Handle] = {}
        try:
            self._limit(processes, memory_bytes)
            if restrict_ui:
                everything = win.JOBOBJECT_BASIC_UI_RESTRICTIONS(win.JOB_OBJECT_UILIMIT_ALL)
                self._set(win.JobObjectBasicUIRestrictions, everything)
            if cpus:
                # Remote Desktop's fair sharing forbids it. The node then reports `cpu` as absent.
                with suppress(OSError):
                    self.cap_cpu(cpus)
        except BaseException:
            self.close()
            raise
        with _open_lock:
            _open.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with _open_lock:
            _open.discard(self)
        for handle in (self.handle, self._port, *self._suspended.values()):
            handle.close()

    def cap_cpu(self, cpus: float) -> None:
        if (rate := max(1, round(cpus / (os.cpu_count() or 1) * _WHOLE_MACHINE))) < _WHOLE_MACHINE:
            flags = win.JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | win.JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP
            self._set(
                win.JobObjectCpuRateControlInformation,
                win.JOBOBJECT_CPU_RATE_CONTROL_INFORMATION(flags, rate),
            )

    def holds(self, process: Handle) -> bool:
        calls.IsProcessInJob(process, self._opened(), byref(answer := c_int32()))
        return bool(answer.value)

    def members(self) -> list[int]:
        header = win.JOBOBJECT_BASIC_PROCESS_ID_LIST
        for room in _ROOM_FOR_PROCESSES:
            buffer = ctypes.create_string_buffer(sizeof(header) + room * sizeof(c_size_t))
            try:
                kind = win.JobObjectBasicProcessIdList
                calls.QueryInformationJobObject(self._opened(), kind, buffer, len(buffer), None)
                break
            except OSError as error:
                if error.winerror != win.ERROR_MORE_DATA:
                    raise
        count = header.from_buffer(buffer).NumberOfProcessIdsInList
        return list((c_size_t * count).from_buffer(buffer, header.ProcessIdList.offset))

    def is_empty(self) -> bool:
        return not self._account().ActiveProcesses

    def cpu_seconds(self) -> float:
        account = self._account()
        return float(account.TotalUserTime + account.TotalKernelTime) / _TICKS_PER_SECOND

    def peak_bytes(self) -> int | None:
        """Of committed memory, which is also what the limit counts."""
        limits = self._query(
            win.JobObjectExtendedLimitInformation, win.JOBOBJECT_EXTENDED_LIMIT_INFORMATION()
        )
        return limits.PeakJobMemoryUsed or None

    def refused_memory(self) -> set[int]:
        """The processes that the limit has refused memory since the last call."""
        refused = set()
        message, key, pid = c_uint32(), c_size_t(), c_size_t()
        for _ in range(_MESSAGES_AT_ONCE if self._port.value else 0):
            if not calls.GetQueuedCompletionStatus(self._port, byref(message), byref(key), byref(pid), 0):
                break
            if message.value == win.JOB_OBJECT_MSG_JOB_MEMORY_LIMIT:
                refused.add(pid.value)
        return refused

    def kill(self) -> None:
        if self.handle.value:
            calls.TerminateJobObject(self.handle, _KILLED_STATUS)

    async def end(self) -> None:
        """Kill them, and wait until they are dead, even when cancelled."""
        pause = _FIRST_LOOK_SECONDS
        with trio.move_on_after(DEATH_SECONDS, shield=True):
            while self.handle.value and not self.is_empty():
                self.kill()
                await trio.sleep(pause)
                pause = min(2 * pause, _LONGEST_LOOK_SECONDS)
            return
        raise TimeoutError(f"a process was still there {DEATH_SECONDS} s after it was killed")

    def freeze(self) -> bool:
        """Suspend those that are not yet. Return whether there were any: each may have started another."""
        found = False
        for _ in range(_FREEZE_ROUNDS):
            fresh = [self._suspend(pid) for pid in self.members() if pid not in self._suspended]
            if not any(fresh):
                break
            found = True
        return found

    def thaw(self) -> None:
        while self._suspended:
            with self._suspended.popitem()[1] as process, suppress(OSError):  # It may have been killed.
                calls.NtResumeProcess(process)

    def _suspend(self, pid: int) -> bool:
        access = win.PROCESS_SUSPEND_RESUME | win.PROCESS_QUERY_INFORMATION
        process = Handle(None)
        with suppress(OSError):  # It has ended, or shuts the node out. The watch sees whether it runs on.
            process = Handle(calls.OpenProcess(access, False, pid))
            if self.holds(process):  # The number may have passed to another since the list was made.
                calls.NtSuspendProcess(process)
                self._suspended[pid] = process
                return True
        process.close()
        return False

    def _limit(self, processes: int | None, memory_bytes: int | None) -> None:
        limits = win.JOBOBJECT_EXTENDED_LIMIT_INFORMATION()
        basic = limits.BasicLimitInformation
        # Without the second, a crash waits for someone to close a dialog.
        basic.LimitFlags = (
            win.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | win.JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION
        )
        if processes is not None:
            basic.LimitFlags |= win.JOB_OBJECT_LIMIT_ACTIVE_PROCESS
            basic.ActiveProcessLimit = processes
        if memory_bytes is not None:
            basic.LimitFlags |= win.JOB_OBJECT_LIMIT_JOB_MEMORY
            limits.JobMemoryLimit = min(max(memory_bytes, 1 << 20), 1 << 60)
            self._port = Handle(calls.CreateIoCompletionPort(calls.INVALID_HANDLE, None, 0, 1))
            port = win.JOBOBJECT_ASSOCIATE_COMPLETION_PORT(None, self._port.value)
            self._set(win.JobObjectAssociateCompletionPortInformation, port)
        self._set(win.JobObjectExtendedLimitInformation, limits)

    def _account(self) -> win.JOBOBJECT_BASIC_ACCOUNTING_INFORMATION:
        return self._query(
            win.JobObjectBasicAccountingInformation, win.JOBOBJECT_BASIC_ACCOUNTING_INFORMATION()
        )

    def _set(self, kind: int, value: ctypes.Structure) -> None:
        calls.SetInformationJobObject(self.handle, kind, byref(value), sizeof(value))

    def _query(self, kind: int, value: _S) -> _S:
        calls.QueryInformationJobObject(self._opened(), kind, byref(value), sizeof(value), None)
        return value

    def _opened(self) -> Handle:
        if not self.handle.value:  # To Windows, no handle means the job that the node itself is in.
            raise ValueError("the Job Object is closed")
        return self.handle
