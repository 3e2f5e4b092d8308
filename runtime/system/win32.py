"""Calling Windows' own functions."""

import ctypes
import sys
from functools import cache
from typing import Any

assert sys.platform == "win32"

_LOAD_LIBRARY_SEARCH_SYSTEM32 = 0x800


@cache
def _library(name: str) -> ctypes.WinDLL:
    return ctypes.WinDLL(f"{name}.dll", use_last_error=True, winmode=_LOAD_LIBRARY_SEARCH_SYSTEM32)


def bind(library: str, name: str, result: Any, *arguments: Any) -> Any:
    function = _library(library)[name]
    function.restype, function.argtypes = result, arguments
    return function


def check(succeeded: int) -> None:
    if not succeeded:
        raise ctypes.WinError(ctypes.get_last_error())


def check_status(status: int) -> None:
    """For a function that returns its error."""
    if status:
        raise ctypes.WinError(status)
