"""The node as a Windows service, under a virtual account: one with no password, that only it can use."""

import ctypes
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil

from moorage.installers.interface import RESTART_SECONDS, STOP_SECONDS, Service, Undo
from moorage.installers.windows import calls, homes, winsvc
from moorage.model.errors import MoorageError
from moorage.web.client.home import check_coordinator_can_run

assert sys.platform == "win32"

LOOK_SECONDS = 0.1
_CONFIG_BYTES = 8192  # The most that QueryServiceConfig asks for.
_DAY_SECONDS = 86400
_DESCRIPTION = "Lends this computer to a Moorage fleet, whose jobs run in sandboxes."


def service_name(role: str) -> str:
    return f"moorage-{role}"


class WindowsServices:
    system = True

    def home(self, role: str) -> Path:
        return Path(os.environ.get("PROGRAMDATA", r"C:\ProgramData"), "Moorage", role)

    installed_home = home

    def account(self, role: str) -> str:
        return rf"NT SERVICE\{service_name(role)}"

    def log(self, role: str) -> str:
        return str(self.home(role) / f"{role}.log")

    def check_rights(self) -> None:
        with _opened(None, winsvc.SC_MANAGER_CREATE_SERVICE):
            pass

    def define(self, service: Service) -> str:
        if service.role != "node":
            check_coordinator_can_run()
        program, *words = service.command
        if Path(program).is_relative_to(Path.home().parent) or Path(sys.base_prefix).is_relative_to(
            Path.home().parent
        ):
            raise MoorageError(
                f"{self.account(service.role)} could not run {program}, which is in a user's profile or "
                "rests on a Python there. Install Moorage from its .msi, or in a Python for all users."
            )
        return f'"{program}" {subprocess.list2cmdline(words)}'

    def prepare(self, service: Service, undo: Undo) -> None:
        homes.make(service.home, service_name(service.role), undo)

    def read(self, role: str) -> str | None:
        with suppress(_AbsentError):
            return str(_config(role).lpBinaryPathName)
        return None

    def write(self, role: str, definition: str) -> None:
        kind = winsvc.SERVICE_WIN32_OWN_PROCESS, winsvc.SERVICE_AUTO_START, winsvc.SERVICE_ERROR_NORMAL
        # A virtual account's password must be NULL.
        settings = *kind, definition, None, None, None, self.account(role), None
        shown = f"Moorage {role}"
        if self.read(role) is None:
            with _opened(None, winsvc.SC_MANAGER_CREATE_SERVICE) as manager:
                made = calls.CreateServiceW(
                    manager, service_name(role), shown, winsvc.SERVICE_QUERY_STATUS, *settings
                )
                calls.CloseServiceHandle(made)
        # The last action is the one for all later failures.
        restart = (winsvc.SC_ACTION * 1)(winsvc.SC_ACTION(winsvc.SC_ACTION_RESTART, RESTART_SECONDS * 1000))
        more = {
            winsvc.SERVICE_CONFIG_DESCRIPTION: winsvc.SERVICE_DESCRIPTIONW(_DESCRIPTION),
            winsvc.SERVICE_CONFIG_FAILURE_ACTIONS: winsvc.SERVICE_FAILURE_ACTIONSW(
                _DAY_SECONDS, None, None, len(restart), restart
            ),
        }
        with _opened(role, winsvc.SERVICE_ALL_ACCESS) as service:
            calls.ChangeServiceConfigW(service, *settings, shown)
            for level, value in more.items():
                calls.ChangeServiceConfig2W(service, level, ctypes.byref(value))
            try:  # Or only a crash would count as a failure.
                flag = ctypes.byref(winsvc.SERVICE_FAILURE_ACTIONS_FLAG(True))
                calls.ChangeServiceConfig2W(service, winsvc.SERVICE_CONFIG_FAILURE_ACTIONS_FLAG, flag)
            except OSError as error:
                if error.winerror != winsvc.ERROR_INVALID_LEVEL:  # Wine has no such setting.
                    raise

    def remove(self, role: str) -> None:
        with suppress(_AbsentError), _opened(role, winsvc.SERVICE_ALL_ACCESS) as service:
            calls.DeleteService(service)

    def start(self, role: str) -> None:
        with _opened(role, winsvc.SERVICE_ALL_ACCESS) as service:
            try:
                calls.StartServiceW(service, 0, None)
            except OSError as error:
                if error.winerror != winsvc.ERROR_SERVICE_ALREADY_RUNNING:
                    raise

    def stop(self, role: str) -> None:
        deadline, process = time.monotonic() + STOP_SECONDS, None
        with _opened(role, winsvc.SERVICE_ALL_ACCESS) as service:
            # It says that it has stopped while its process still holds the home, and its own files.
            while (status := _status(service)).dwCurrentState != winsvc.SERVICE_STOPPED or (
                process and process.is_running()
            ):
                if status.dwProcessId and not process:
                    with suppress(psutil.Error):
                        process = psutil.Process(status.dwProcessId)
                if status.dwCurrentState == winsvc.SERVICE_RUNNING:
                    with suppress(OSError):  # It may have just ended by itself.
                        answer = winsvc.SERVICE_STATUS()
                        calls.ControlService(service, winsvc.SERVICE_CONTROL_STOP, ctypes.byref(answer))
                if time.monotonic() > deadline:
                    raise MoorageError(
                        f"the {role} has not stopped in {STOP_SECONDS} s; see {self.log(role)}"
                    )
                time.sleep(LOOK_SECONDS)

    def is_enabled(self, role: str) -> bool:
        return bool(_config(role).dwStartType == winsvc.SERVICE_AUTO_START)

    def keep_disabled(self, role: str, undo: Undo) -> None:
        undo.append(partial(_set_start_type, role, _config(role).dwStartType))  # Manual, or disabled.

    def is_running(self, role: str) -> bool:
        with _opened(role, winsvc.SERVICE_QUERY_STATUS) as service:
            return _status(service).dwCurrentState in (winsvc.SERVICE_START_PENDING, winsvc.SERVICE_RUNNING)


class _AbsentError(MoorageError):
    pass


def _config(role: str) -> winsvc.QUERY_SERVICE_CONFIGW:
    room, needed = ctypes.create_string_buffer(_CONFIG_BYTES), ctypes.c_uint32()
    with _opened(role, winsvc.SERVICE_QUERY_CONFIG) as service:
        calls.QueryServiceConfigW(service, room, len(room), ctypes.byref(needed))
    return winsvc.QUERY_SERVICE_CONFIGW.from_buffer(room)


def _set_start_type(role: str, start_type: int) -> None:
    same = winsvc.SERVICE_NO_CHANGE
    with _opened(role, winsvc.SERVICE_ALL_ACCESS) as service:
        calls.ChangeServiceConfigW(service, same, start_type, same, *[None] * 7)


def _status(service: int) -> winsvc.SERVICE_STATUS_PROCESS:
    status, needed = winsvc.SERVICE_STATUS_PROCESS(), ctypes.c_uint32()
    calls.QueryServiceStatusEx(
        service,
        winsvc.SC_STATUS_PROCESS_INFO,
        ctypes.byref(status),
        ctypes.sizeof(status),
        ctypes.byref(needed),
    )
    return status


@contextmanager
def _opened(role: str | None, access: int) -> Iterator[int]:
    """A role's service, or with none the manager itself."""
    handles = []
    try:
        handles.append(calls.OpenSCManagerW(None, None, winsvc.SC_MANAGER_CONNECT | (0 if role else access)))
        if role:
            handles.append(calls.OpenServiceW(handles[0], service_name(role), access))
        yield handles[-1]
    except OSError as error:
        if error.winerror == winsvc.ERROR_SERVICE_DOES_NOT_EXIST:
            raise _AbsentError(f"no {role} service is installed") from None
        step = {
            winsvc.ERROR_ACCESS_DENIED: "Run this in a terminal that was started as an administrator.",
            winsvc.ERROR_SERVICE_MARKED_FOR_DELETE: "Close the Services window, and try again.",
        }.get(error.winerror, "The System event log may say more.")
        raise MoorageError(f"the service control manager refused: {error.strerror}. {step}") from None
    finally:
        for handle in reversed(handles):
            calls.CloseServiceHandle(handle)
