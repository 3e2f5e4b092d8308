"""Making a Windows console behave as a terminal does."""

import atexit
import ctypes
import msvcrt
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPDWORD, LPVOID, UINT

assert sys.platform == "win32"

from moorage.runtime.system.win32 import bind, check  # noqa: E402

RESIZE_POLL_SECONDS = 0.1
CLOSING_SECONDS = 20
"""No less than Windows gives a program whose window is closed."""

_CTRL_CLOSE_EVENT, _CTRL_LOGOFF_EVENT, _CTRL_SHUTDOWN_EVENT = 2, 5, 6
_ENABLE_PROCESSED_INPUT, _ENABLE_LINE_INPUT, _ENABLE_ECHO_INPUT = 1, 2, 4
_ENABLE_VIRTUAL_TERMINAL_INPUT = 0x200
_ENABLE_PROCESSED_OUTPUT, _ENABLE_VIRTUAL_TERMINAL_PROCESSING, _DISABLE_NEWLINE_AUTO_RETURN = 1, 4, 8
_CP_UTF8 = 65001
_KEYS_AT_ONCE = 1024

_closing = threading.Event()

_get_mode = bind("kernel32", "GetConsoleMode", BOOL, HANDLE, LPDWORD)
_set_mode = bind("kernel32", "SetConsoleMode", BOOL, HANDLE, DWORD)
_read_console = bind("kernel32", "ReadConsoleW", BOOL, HANDLE, LPVOID, DWORD, LPDWORD, LPVOID)


def _mode(descriptor: int) -> int | None:
    mode = DWORD()
    with suppress(OSError):
        if _get_mode(msvcrt.get_osfhandle(descriptor), ctypes.byref(mode)):
            return mode.value
    return None


def is_console(descriptor: int) -> bool:
    """`isatty` is true of NUL as well."""
    return _mode(descriptor) is not None


def _switch(undo: ExitStack, descriptor: int, on: int, off: int = 0) -> None:
    if (before := _mode(descriptor)) is not None:
        _set_mode(handle := msvcrt.get_osfhandle(descriptor), before & ~off | on)
        undo.callback(_set_mode, handle, before)


def _on_event(event: int) -> bool:
    if event in (_CTRL_CLOSE_EVENT, _CTRL_SHUTDOWN_EVENT):
        _closing.set()
        signal.raise_signal(signal.SIGBREAK)
        time.sleep(CLOSING_SECONDS)  # The process is killed as soon as this returns.
    return event == _CTRL_LOGOFF_EVENT  # Only a service hears that, and it is another user who is leaving.


_handler = ctypes.WINFUNCTYPE(BOOL, DWORD)(_on_event)


def prepare() -> None:
    """From now on, UTF-8 and escape sequences are shown, and closing the window is a clean stop."""
    atexit.register((undo := ExitStack()).close)
    set_handler = bind("kernel32", "SetConsoleCtrlHandler", BOOL, LPVOID, BOOL)
    set_handler(_handler, True)
    undo.callback(lambda: _closing.is_set() or set_handler(_handler, False))  # It would wait for the handler.
    for descriptor in 1, 2:
        _switch(undo, descriptor, _ENABLE_PROCESSED_OUTPUT | _ENABLE_VIRTUAL_TERMINAL_PROCESSING)
    if is_console(1):  # In a pipeline it would change how the shell reads other programs.
        set_code_page = bind("kernel32", "SetConsoleOutputCP", BOOL, UINT)
        undo.callback(set_code_page, bind("kernel32", "GetConsoleOutputCP", UINT)())
        set_code_page(_CP_UTF8)


def read_stdin(most_bytes: int) -> bytes:
    """Read as bytes, a console gives nothing for a letter beyond its code page."""
    if (mode := _mode(0)) is None:
        return os.read(0, most_bytes)
    units = _read_keys(min(_KEYS_AT_ONCE, most_bytes // 4))
    if units and 0xD8 <= units[-1] <= 0xDB:
        units += _read_keys(1)
    text = units.decode("utf-16-le", "replace")
    if mode & _ENABLE_LINE_INPUT:
        text = "" if text.startswith("\x1a") else text.replace("\r\n", "\n")  # Ctrl-Z ends the input.
    return text.encode()


def _read_keys(most: int) -> bytes:
    buffer, count = ctypes.create_string_buffer(2 * most), DWORD()
    while not count.value:  # Ctrl-C cuts a read short.
        check(_read_console(msvcrt.get_osfhandle(0), buffer, most, ctypes.byref(count), None))
    return buffer.raw[: 2 * count.value]


@contextmanager
def raw(resized: Callable[[], None]) -> Iterator[None]:
    def watch(known: os.terminal_size | None) -> None:
        while not over.wait(RESIZE_POLL_SECONDS):
            if known != (known := _size()):
                resized()

    over = threading.Event()
    with ExitStack() as undo:
        cooking = _ENABLE_PROCESSED_INPUT | _ENABLE_LINE_INPUT | _ENABLE_ECHO_INPUT
        _switch(undo, 0, _ENABLE_VIRTUAL_TERMINAL_INPUT, cooking)
        _switch(undo, 1, _DISABLE_NEWLINE_AUTO_RETURN)
        undo.callback(over.set)
        threading.Thread(target=watch, args=(_size(),), daemon=True).start()
        yield


def _size() -> os.terminal_size | None:
    try:
        return os.get_terminal_size(1)
    except (OSError, ValueError):
        return None
