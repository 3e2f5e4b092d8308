"""Read and change who may use a file or a window station, always through a handle that followed no link."""

import sys

assert sys.platform == "win32"

import ctypes
import ntpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ctypes import byref, c_uint16, c_uint32, c_void_p, sizeof
from functools import cache

from moorage.confinement.windows import acls, calls
from moorage.confinement.windows import layouts as win
from moorage.confinement.windows.calls import Handle

# A change is passed down to every file beneath, which takes minutes for the largest trees.
_TURN_SECONDS = 600
_TURN = r"Local\moorage-access-lists"
_LONGEST_PATH = 32768
_TOKEN_BYTES = 4096
_VERBATIM = "\\\\?\\"


def verbatim(path: str) -> str:
    """A form with no limit of 260 characters, in which `nul` and `a.` are names like any other."""
    return path if path.startswith("\\\\") else _VERBATIM + path.replace("/", "\\")


def open_itself(path: str, access: int) -> Handle:
    """A file or folder; or if it is a link or junction, that and not its target."""
    sharing = win.FILE_SHARE_READ | win.FILE_SHARE_WRITE | win.FILE_SHARE_DELETE
    flags = win.FILE_FLAG_BACKUP_SEMANTICS | win.FILE_FLAG_OPEN_REPARSE_POINT
    return Handle(calls.CreateFileW(verbatim(path), access, sharing, None, win.OPEN_EXISTING, flags, None))


def attributes_of(handle: Handle) -> int:
    basic = win.FILE_BASIC_INFO()
    calls.GetFileInformationByHandleEx(handle, win.FileBasicInfo, byref(basic), sizeof(basic))
    return int(basic.FileAttributes)


def has_other_names(handle: Handle) -> bool:
    """Hard links share one access list and one set of attributes."""
    facts = win.FILE_STANDARD_INFO()
    calls.GetFileInformationByHandleEx(handle, win.FileStandardInfo, byref(facts), sizeof(facts))
    return bool(facts.NumberOfLinks > 1 and not facts.Directory)


def is_at(handle: Handle, path: str) -> bool:
    """False if a folder on the way was a link."""
    calls.GetFinalPathNameByHandleW(
        handle, found := ctypes.create_unicode_buffer(_LONGEST_PATH), len(found), 0
    )
    return ntpath.normcase(found.value) == ntpath.normcase(verbatim(path))


def keeps_lists(handle: Handle) -> bool:
    """FAT and exFAT keep none, so nothing on them can be granted or withheld."""
    calls.GetVolumeInformationByHandleW(handle, None, 0, None, None, byref(flags := c_uint32()), None, 0)
    return bool(flags.value & win.FILE_PERSISTENT_ACLS)


def read_list(handle: Handle, kind: int = win.SE_FILE_OBJECT) -> tuple[bytes | None, bool]:
    """The access list, if it has one, and whether it is closed to inheritance."""
    acl, descriptor, control = c_void_p(), c_void_p(), c_uint16()
    part = win.DACL_SECURITY_INFORMATION
    calls.GetSecurityInfo(handle, kind, part, None, None, byref(acl), None, byref(descriptor))
    try:
        calls.GetSecurityDescriptorControl(descriptor, byref(control), byref(c_uint32()))
        size = acls.HEADER.unpack(ctypes.string_at(acl, acls.HEADER.size))[1] if acl else 0
        return ctypes.string_at(acl, size) if acl else None, bool(control.value & win.SE_DACL_PROTECTED)
    finally:
        calls.LocalFree(descriptor)


def write_list(handle: Handle, acl: bytes, *, protected: bool, kind: int = win.SE_FILE_OBJECT) -> None:
    parts = win.DACL_SECURITY_INFORMATION
    if kind == win.SE_FILE_OBJECT:
        parts |= (
            win.PROTECTED_DACL_SECURITY_INFORMATION
            if protected
            else win.UNPROTECTED_DACL_SECURITY_INFORMATION
        )
    calls.SetSecurityInfo(handle, kind, parts, None, None, acl, None)


def edit_list(
    handle: Handle, change: Callable[[bytes], bytes], kind: int = win.SE_FILE_OBJECT, *, always: bool = False
) -> None:
    """An object with no list is left so, since giving it one would shut everyone else out."""
    with _turn():
        acl, protected = read_list(handle, kind)
        if acl is not None and (acls.entries(new := change(acl)) != acls.entries(acl) or always):
            write_list(handle, new, protected=protected, kind=kind)


def is_open_to_all(path: str) -> bool:
    """Whether every AppContainer may read and run it already, as under Program Files."""
    itself, contents = _rights_of_all(path)
    return itself & contents & acls.READ == acls.READ


def can_be_shown(path: str) -> bool:
    """Whether a sandbox may read it already, or the node may let it."""
    with suppress(OSError):
        open_itself(path, win.WRITE_DAC).close()
        return True
    with suppress(OSError):
        return is_open_to_all(path)
    return False


def lets_all_read(path: str) -> bool:
    try:
        itself, contents = _rights_of_all(path)
    except (FileNotFoundError, PermissionError):  # A job has no more rights than the node.
        return False
    return bool((itself | contents) & win.FILE_READ_DATA)


def _rights_of_all(path: str) -> tuple[int, int]:
    with open_itself(path, win.READ_CONTROL | win.FILE_READ_ATTRIBUTES) as handle:
        acl = read_list(handle)[0] or acls.EMPTY
        folder = bool(attributes_of(handle) & win.FILE_ATTRIBUTE_DIRECTORY)
    return acls.rights(acl, acls.ALL_PACKAGES), acls.rights(acl, acls.ALL_PACKAGES, of_contents=folder)


def token_fact(process: Handle | int, kind: int) -> ctypes.Array[ctypes.c_char]:
    calls.OpenProcessToken(process, win.TOKEN_QUERY, byref(opened := c_void_p()))
    with Handle(opened.value) as token:
        size = sizeof(c_uint32) if kind == win.TokenIsAppContainer else _TOKEN_BYTES
        calls.GetTokenInformation(
            token, kind, fact := ctypes.create_string_buffer(size), size, byref(c_uint32())
        )
    return fact


def token_sid(process: Handle | int, kind: int) -> bytes:
    """For the kinds of fact that start with a pointer to an identifier."""
    fact = token_fact(process, kind)
    return sid_at(c_void_p.from_buffer(fact))


def token_sids(process: Handle | int, kind: int) -> list[bytes]:
    """For the kinds of fact that are a list of them."""
    fact = token_fact(process, kind)
    listed = win.SID_AND_ATTRIBUTES * win.TOKEN_GROUPS.from_buffer(fact).GroupCount
    return [sid_at(c_void_p(each.Sid)) for each in listed.from_buffer(fact, win.TOKEN_GROUPS.Groups.offset)]


def sid_at(pointer: c_void_p) -> bytes:
    return ctypes.string_at(pointer, calls.GetLengthSid(pointer)) if pointer else b""


@cache
def own_user() -> bytes:
    return token_sid(calls.GetCurrentProcess(), win.TokenUser)


@contextmanager
def _turn() -> Iterator[None]:
    """Of two changes at once, by two threads or by a node and `doctor`, one would undo the other."""
    with Handle(calls.CreateMutexW(None, False, _TURN)) as mutex:
        if calls.WaitForSingleObject(mutex, _TURN_SECONDS * 1000) == win.WAIT_TIMEOUT:
            raise TimeoutError(f"another change of an access list took more than {_TURN_SECONDS} s")
        try:
            yield
        finally:
            calls.ReleaseMutex(mutex)
