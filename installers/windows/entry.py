"""The service's own side: telling the service control manager how it is, and being told to stop."""

import ctypes
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ctypes.wintypes import DWORD, LPVOID

from moorage.installers.interface import STOP_SECONDS
from moorage.installers.windows import calls, winsvc
from moorage.model.errors import MoorageError

assert sys.platform == "win32"

CONNECT_SECONDS = 60
"""The manager itself gives a process 30 s to call."""

_ServiceMain = ctypes.WINFUNCTYPE(None, DWORD, LPVOID)
_HandlerEx = ctypes.WINFUNCTYPE(DWORD, DWORD, DWORD, LPVOID, LPVOID)


@contextmanager
def under_service_control(name: str, stop: Callable[[], None]) -> Iterator[None]:
    """The service is running for as long as the block is. `stop` is called in another thread.

    The dispatcher takes a thread for good, and the daemon needs the main one for its signals.
    """
    connected: queue.SimpleQueue[int | OSError] = queue.SimpleQueue()
    ended = threading.Lock()

    def tell(state: int, code: int = winsvc.NO_ERROR) -> None:
        accepts = winsvc.SERVICE_ACCEPT_STOP | winsvc.SERVICE_ACCEPT_SHUTDOWN
        stopping = state == winsvc.SERVICE_STOP_PENDING
        status = winsvc.SERVICE_STATUS(
            dwServiceType=winsvc.SERVICE_WIN32_OWN_PROCESS,
            dwCurrentState=state,
            dwControlsAccepted=accepts if state == winsvc.SERVICE_RUNNING else 0,
            dwWin32ExitCode=code,
            dwServiceSpecificExitCode=bool(code),
            dwCheckPoint=stopping,
            dwWaitHint=STOP_SECONDS * 1000 * stopping,
        )
        calls.SetServiceStatus(handle, ctypes.byref(status))

    def on_control(control: int, *_: object) -> int:
        if control in (winsvc.SERVICE_CONTROL_STOP, winsvc.SERVICE_CONTROL_SHUTDOWN):
            if ended.acquire(blocking=False):  # Nothing may be said after SERVICE_STOPPED.
                with suppress(OSError):
                    tell(winsvc.SERVICE_STOP_PENDING)
                ended.release()
                stop()
        elif control != winsvc.SERVICE_CONTROL_INTERROGATE:
            return winsvc.ERROR_CALL_NOT_IMPLEMENTED
        return winsvc.NO_ERROR

    def on_start(*_: object) -> None:
        try:
            connected.put(calls.RegisterServiceCtrlHandlerExW(name, handler, None))
        except OSError as error:
            connected.put(error)

    def dispatch(*kept_alive: object) -> None:
        table = (winsvc.SERVICE_TABLE_ENTRYW * 2)(
            winsvc.SERVICE_TABLE_ENTRYW(name, ctypes.cast(main, LPVOID))
        )
        try:
            calls.StartServiceCtrlDispatcherW(table)
        except OSError as error:
            connected.put(error)

    handler, main = _HandlerEx(on_control), _ServiceMain(on_start)
    threading.Thread(target=dispatch, args=(handler, main), name="service control", daemon=True).start()
    try:
        handle = connected.get(timeout=CONNECT_SECONDS)
    except queue.Empty:
        handle = TimeoutError("it did not answer")
    if isinstance(handle, OSError):
        raise MoorageError(
            f"this was not started by the service control manager ({handle}); "
            "`moorage node` runs a node in the foreground"
        )
    tell(winsvc.SERVICE_RUNNING)
    code = winsvc.ERROR_SERVICE_SPECIFIC_ERROR  # Which has it restarted.
    try:
        yield
        code = winsvc.NO_ERROR
    finally:
        ended.acquire()
        tell(winsvc.SERVICE_STOPPED, code)
