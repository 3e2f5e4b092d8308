"""The functions of Windows that Moorage calls. Each raises OSError, with its own name, if it fails.

The tests check each one's library, and the number and widths of its arguments, against the headers. A
function is looked up when it is first called, so a system that lacks one fails only there.
"""

import ctypes
import sys
from collections.abc import Callable
from ctypes import c_int32, c_size_t, c_uint32, c_void_p, c_wchar_p
from functools import cached_property
from typing import Any, Literal, Self

from moorage.confinement.windows import layouts as win

INVALID_HANDLE = c_void_p(-1).value

Failure = Literal["false", "handle", "hresult", "code", "ntstatus", "never"]

_RESULTS: dict[Failure, type] = {
    "false": c_int32,
    "handle": c_void_p,
    "hresult": c_int32,
    "code": c_uint32,
    "ntstatus": c_int32,
    "never": c_uint32,
}
_TYPES: dict[str, Any] = {"p": c_void_p, "s": c_wchar_p, "d": c_uint32, "z": c_size_t, "c": win.COORD}
_WIN32_IN_HRESULT = 0x8007


class Call:
    def __init__(self, library: str, name: str, fails: Failure, arguments: str, result: Any = ...) -> None:
        """A letter for each argument: Pointer or handle, String, DWORD, siZe, or COORD."""
        self.library, self.name, self.fails = library, name, fails
        self.arguments = [_TYPES[letter] for letter in arguments]
        self.result = _RESULTS[fails] if result is ... else result

    def __call__(self, *arguments: object) -> int:
        if sys.platform != "win32":
            raise OSError(f"{self.name} is a function of Windows")
        result: int = self._function(*arguments) or 0
        if self.fails in ("false", "handle") and result in (0, INVALID_HANDLE):
            raise self.error(ctypes.get_last_error())
        if self.fails == "code" and result:
            raise self.error(result)
        if self.fails in ("hresult", "ntstatus") and result < 0:
            code = result & 0xFFFFFFFF
            raise self.error(code & 0xFFFF if code >> 16 == _WIN32_IN_HRESULT else code)
        return result

    def error(self, code: int) -> OSError:
        if sys.platform != "win32":
            return OSError(f"{self.name} failed with {code}")
        signed = c_int32(code).value
        text = ctypes.FormatError(signed).strip().rstrip(".")
        words = "" if text == "<no description>" else f" ({text})"
        return OSError(0, f"{self.name} gave {code if signed >= 0 else hex(code)}{words}", None, signed)

    @cached_property
    def _function(self) -> Callable[..., Any]:
        if sys.platform != "win32":
            raise NotImplementedError
        library = ctypes.WinDLL(self.library, use_last_error=True, winmode=win.LOAD_LIBRARY_SEARCH_SYSTEM32)
        try:
            function = library[self.name]
        except AttributeError:
            raise OSError(0, f"this system has no {self.name}", None, win.ERROR_PROC_NOT_FOUND) from None
        function.argtypes, function.restype = self.arguments, self.result
        return function


class Handle:
    """It is closed once, and can be given to any call until then."""

    def __init__(self, value: int | None) -> None:
        self.value = value or 0

    @property
    def _as_parameter_(self) -> c_void_p:
        return c_void_p(self.value)

    def close(self) -> None:
        value, self.value = self.value, 0
        if value:
            CloseHandle(value)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def reason(error: OSError) -> str:
    """Without the number that Python puts in front, and with the path if there is one."""
    words = (error.strerror or str(error)).rstrip(".")
    return f"{words}: {error.filename}" if error.filename else words


CloseHandle = Call("kernel32", "CloseHandle", "false", "p")
LocalFree = Call("kernel32", "LocalFree", "never", "p", c_void_p)
SetHandleInformation = Call("kernel32", "SetHandleInformation", "false", "pdd")
SetErrorMode = Call("kernel32", "SetErrorMode", "never", "d")
WaitForSingleObject = Call("kernel32", "WaitForSingleObject", "never", "pd")
CreateMutexW = Call("kernel32", "CreateMutexW", "handle", "pds")
ReleaseMutex = Call("kernel32", "ReleaseMutex", "false", "p")
GetSystemWindowsDirectoryW = Call("kernel32", "GetSystemWindowsDirectoryW", "false", "pd")
GetTickCount = Call("kernel32", "GetTickCount", "never", "")

CreateFileW = Call("kernel32", "CreateFileW", "handle", "sddpddp")
GetFileAttributesW = Call("kernel32", "GetFileAttributesW", "never", "s")
GetFinalPathNameByHandleW = Call("kernel32", "GetFinalPathNameByHandleW", "false", "ppdd")
GetFileInformationByHandleEx = Call("kernel32", "GetFileInformationByHandleEx", "false", "pdpd")
SetFileInformationByHandle = Call("kernel32", "SetFileInformationByHandle", "false", "pdpd")
GetVolumeInformationByHandleW = Call("kernel32", "GetVolumeInformationByHandleW", "false", "ppdppppd")
FindFirstStreamW = Call("kernel32", "FindFirstStreamW", "handle", "sdpd")
FindNextStreamW = Call("kernel32", "FindNextStreamW", "never", "pp")
FindClose = Call("kernel32", "FindClose", "false", "p")
CreateNamedPipeW = Call("kernel32", "CreateNamedPipeW", "handle", "sddddddp")
PeekNamedPipe = Call("kernel32", "PeekNamedPipe", "false", "ppdppp")
CreatePseudoConsole = Call("kernel32", "CreatePseudoConsole", "hresult", "cppdp")
ResizePseudoConsole = Call("kernel32", "ResizePseudoConsole", "hresult", "pc")
ClosePseudoConsole = Call("kernel32", "ClosePseudoConsole", "never", "p", None)

InitializeProcThreadAttributeList = Call("kernel32", "InitializeProcThreadAttributeList", "false", "pddp")
UpdateProcThreadAttribute = Call("kernel32", "UpdateProcThreadAttribute", "false", "pdzpzpp")
DeleteProcThreadAttributeList = Call("kernel32", "DeleteProcThreadAttributeList", "never", "p", None)
CreateProcessW = Call("kernel32", "CreateProcessW", "false", "spppddpspp")
ResumeThread = Call("kernel32", "ResumeThread", "never", "p")
OpenProcess = Call("kernel32", "OpenProcess", "handle", "ddd")
GetCurrentProcess = Call("kernel32", "GetCurrentProcess", "never", "", c_void_p)
TerminateProcess = Call("kernel32", "TerminateProcess", "false", "pd")
GetExitCodeProcess = Call("kernel32", "GetExitCodeProcess", "false", "pp")
ProcessIdToSessionId = Call("kernel32", "ProcessIdToSessionId", "false", "dp")
NtSuspendProcess = Call("ntdll", "NtSuspendProcess", "ntstatus", "p")
NtResumeProcess = Call("ntdll", "NtResumeProcess", "ntstatus", "p")

CreateJobObjectW = Call("kernel32", "CreateJobObjectW", "handle", "ps")
SetInformationJobObject = Call("kernel32", "SetInformationJobObject", "false", "pdpd")
QueryInformationJobObject = Call("kernel32", "QueryInformationJobObject", "false", "pdpdp")
TerminateJobObject = Call("kernel32", "TerminateJobObject", "false", "pd")
IsProcessInJob = Call("kernel32", "IsProcessInJob", "false", "ppp")
CreateIoCompletionPort = Call("kernel32", "CreateIoCompletionPort", "handle", "ppzd")
GetQueuedCompletionStatus = Call("kernel32", "GetQueuedCompletionStatus", "never", "ppppd")

OpenProcessToken = Call("advapi32", "OpenProcessToken", "false", "pdp")
GetTokenInformation = Call("advapi32", "GetTokenInformation", "false", "pdpdp")
GetLengthSid = Call("advapi32", "GetLengthSid", "never", "p")
FreeSid = Call("advapi32", "FreeSid", "never", "p", c_void_p)
GetSecurityInfo = Call("advapi32", "GetSecurityInfo", "code", "pddppppp")
SetSecurityInfo = Call("advapi32", "SetSecurityInfo", "code", "pddpppp")
GetSecurityDescriptorControl = Call("advapi32", "GetSecurityDescriptorControl", "false", "ppp")
ConvertStringSecurityDescriptorToSecurityDescriptorW = Call(
    "advapi32", "ConvertStringSecurityDescriptorToSecurityDescriptorW", "false", "sdpp"
)
CreateAppContainerProfile = Call("userenv", "CreateAppContainerProfile", "hresult", "ssspdp")
DeleteAppContainerProfile = Call("userenv", "DeleteAppContainerProfile", "hresult", "s")
GetAppContainerFolderPath = Call("userenv", "GetAppContainerFolderPath", "hresult", "sp")
CoTaskMemFree = Call("ole32", "CoTaskMemFree", "never", "p", None)

GetProcessWindowStation = Call("user32", "GetProcessWindowStation", "handle", "")
OpenWindowStationW = Call("user32", "OpenWindowStationW", "handle", "sdd")
CloseWindowStation = Call("user32", "CloseWindowStation", "false", "p")
GetUserObjectInformationW = Call("user32", "GetUserObjectInformationW", "false", "pdpdp")
CreateDesktopW = Call("user32", "CreateDesktopW", "handle", "sspddp")
CloseDesktop = Call("user32", "CloseDesktop", "false", "p")
GetLastInputInfo = Call("user32", "GetLastInputInfo", "false", "p")

WTSGetActiveConsoleSessionId = Call("kernel32", "WTSGetActiveConsoleSessionId", "never", "")
WTSEnumerateSessionsW = Call("wtsapi32", "WTSEnumerateSessionsW", "false", "pddpp")
WTSQuerySessionInformationW = Call("wtsapi32", "WTSQuerySessionInformationW", "false", "pddpp")
WTSFreeMemory = Call("wtsapi32", "WTSFreeMemory", "never", "p", None)
PdhOpenQueryW = Call("pdh", "PdhOpenQueryW", "code", "szp")
PdhAddEnglishCounterW = Call("pdh", "PdhAddEnglishCounterW", "code", "pszp")
PdhCollectQueryData = Call("pdh", "PdhCollectQueryData", "code", "p")
PdhGetFormattedCounterArrayW = Call("pdh", "PdhGetFormattedCounterArrayW", "never", "pdppp")
PdhCloseQuery = Call("pdh", "PdhCloseQuery", "code", "p")
