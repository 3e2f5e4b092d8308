"""A folder that only its owner can read, on Windows. Access lists are handled as text, in SDDL."""

import _winapi
import ctypes
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID, LPWSTR
from pathlib import Path

assert sys.platform == "win32"

from moorage.runtime.system.win32 import bind, check, check_status  # noqa: E402

_OWNER, _DACL, _PROTECTED_DACL = 1, 4, 0x8000_0000
_SE_FILE_OBJECT = _SDDL_REVISION = _TOKEN_USER = 1
_TOKEN_QUERY = 8
_TOKEN_USER_BYTES = 128

_ROOTS = "SY", "BA"
"""The system and the administrators, who could take any file in any case."""
_THE_OWNER = "OW", "CO"
_SERVICE = "S-1-5-80-"
"""The accounts of services. Only an administrator can make one, and a node may be one."""
_ALL_SERVICES = "S-1-5-80-0"

_free = bind("kernel32", "LocalFree", LPVOID, LPVOID)
_open_token = bind("advapi32", "OpenProcessToken", BOOL, HANDLE, DWORD, LPVOID)
_read_token = bind("advapi32", "GetTokenInformation", BOOL, HANDLE, DWORD, LPVOID, DWORD, LPVOID)
_sid_to_text = bind("advapi32", "ConvertSidToStringSidW", BOOL, LPVOID, LPVOID)
_to_text = bind(
    "advapi32",
    "ConvertSecurityDescriptorToStringSecurityDescriptorW",
    BOOL,
    LPVOID,
    DWORD,
    DWORD,
    *[LPVOID] * 2,
)
_from_text = bind(
    "advapi32", "ConvertStringSecurityDescriptorToSecurityDescriptorW", BOOL, LPCWSTR, DWORD, *[LPVOID] * 2
)
_dacl_of = bind("advapi32", "GetSecurityDescriptorDacl", BOOL, *[LPVOID] * 4)
_get_security = bind("advapi32", "GetNamedSecurityInfoW", DWORD, LPCWSTR, DWORD, DWORD, *[LPVOID] * 5)
_set_security = bind("advapi32", "SetNamedSecurityInfoW", DWORD, LPCWSTR, DWORD, DWORD, *[LPVOID] * 4)


def make_private(folder: Path) -> bool:
    def is_ours(account: str) -> bool:
        return account in (user, *_ROOTS) or (account.startswith(_SERVICE) and account != _ALL_SERVICES)

    user = _user()
    owner, _, dacl = describe(folder).removeprefix("O:").partition("D:")
    if not is_ours(owner):
        return False
    allowed = re.findall(r"\(X?A;(?:[^;]*;){4}([^;)]+)", dacl)
    if not allowed or not all(is_ours(account) or account in _THE_OWNER for account in allowed):
        kept = dict.fromkeys([user, owner, *_ROOTS, *filter(is_ours, allowed)])
        with _parsed("D:P" + "".join(f"(A;OICI;FA;;;{account})" for account in kept)) as descriptor:
            check(_dacl_of(descriptor, byref(BOOL()), byref(entries := LPVOID()), byref(BOOL())))
            parts = _DACL | _PROTECTED_DACL
            check_status(_set_security(str(folder), _SE_FILE_OBJECT, parts, None, None, entries, None))
    return True


def describe(path: Path) -> str:
    """Its owner and its access list."""
    descriptor, parts = LPVOID(), _OWNER | _DACL
    check_status(_get_security(str(path), _SE_FILE_OBJECT, parts, None, None, None, None, byref(descriptor)))
    try:
        return _text_of(descriptor, parts)
    finally:
        _free(descriptor)


def _user() -> str:
    """As SDDL spells this process's account, which for some is two letters."""
    token, found = HANDLE(), ctypes.create_string_buffer(_TOKEN_USER_BYTES)
    check(_open_token(_winapi.GetCurrentProcess(), _TOKEN_QUERY, byref(token)))
    try:
        check(_read_token(token, _TOKEN_USER, found, len(found), byref(DWORD())))
    finally:
        _winapi.CloseHandle(token.value or 0)
    check(_sid_to_text(LPVOID.from_buffer(found), byref(text := LPWSTR())))
    with _parsed(f"O:{_taken(text)}") as descriptor:
        return _text_of(descriptor, _OWNER).removeprefix("O:")


@contextmanager
def _parsed(text: str) -> Iterator[LPVOID]:
    check(_from_text(text, _SDDL_REVISION, byref(descriptor := LPVOID()), None))
    try:
        yield descriptor
    finally:
        _free(descriptor)


def _text_of(descriptor: LPVOID, parts: int) -> str:
    check(_to_text(descriptor, _SDDL_REVISION, parts, byref(text := LPWSTR()), None))
    return _taken(text)


def _taken(text: LPWSTR) -> str:
    value = text.value or ""
    _free(text)
    return value
