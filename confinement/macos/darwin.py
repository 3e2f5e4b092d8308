"""The calls of macOS that Python does not wrap. The keeper loads this, so it uses only the standard library.

Numbers and layouts are those of <libproc.h>, <sys/proc_info.h>, <sys/resource.h> and <sys/clonefile.h>.
`sandbox_check` is in no public header; WebKit declares it in SandboxSPI.h.
"""

import ctypes
import os
import socket
import stat
from ctypes import POINTER, byref, c_char, c_char_p, c_int, c_int64, c_size_t, c_uint16, c_uint32, c_uint64
from ctypes import c_void_p as address
from functools import cache

PROC_UID_ONLY = 4
PROC_PIDLISTFDS = 1
PROX_FDTYPE_VNODE = 1
PROX_FDTYPE_SOCKET = 2
PROC_PIDFDVNODEPATHINFO = 2
PROC_PIDFDSOCKETINFO = 3
SOCKINFO_TCP = 2
RUSAGE_INFO_V1 = 1
CLONE_NOOWNERCOPY = 2

_SANDBOX_FILTER_GLOBAL_NAME = 2
_SPARE_ENTRIES = 256
_MAX_NAME_BYTES = 256


class RusageInfo(ctypes.Structure):
    """`struct rusage_info_v1`. Its times are in Mach's ticks."""

    _fields_ = (
        ("ri_uuid", c_char * 16),
        ("ri_user_time", c_uint64),
        ("ri_system_time", c_uint64),
        ("_unread_1", c_uint64 * 5),
        ("ri_phys_footprint", c_uint64),
        ("_unread_2", c_uint64 * 2),
        ("ri_child_user_time", c_uint64),
        ("ri_child_system_time", c_uint64),
        ("_unread_3", c_uint64 * 4),
    )


class FdInfo(ctypes.Structure):
    """`struct proc_fdinfo`."""

    _fields_ = (("proc_fd", c_int), ("proc_fdtype", c_uint32))


class VnodeInfo(ctypes.Structure):
    """`struct vnode_fdinfowithpath`, with its parts laid flat."""

    _fields_ = (
        ("_unread_1", c_uint64 * 3),
        ("vst_dev", c_uint32),
        ("vst_mode", c_uint16),
        ("vst_nlink", c_uint16),
        ("vst_ino", c_uint64),
        ("_unread_2", c_uint64 * 10),
        ("vst_blocks", c_int64),
        ("_unread_3", c_uint64 * 6),
        ("vip_path", c_char * 1024),
    )


class SocketInfo(ctypes.Structure):
    """`struct socket_fdinfo`, laid flat as it is for TCP. Its ports are in network order."""

    _fields_ = (
        ("_unread_1", c_uint64 * 32),
        ("soi_kind", c_int),
        ("_unread_2", c_int),
        ("insi_fport", c_int),
        ("insi_lport", c_int),
        ("_unread_3", c_uint64 * 65),
    )


class Timebase(ctypes.Structure):
    """`struct mach_timebase_info`."""

    _fields_ = (("numer", c_uint32), ("denom", c_uint32))


# Each returns an int. For `sandbox_check` only the fixed arguments are named, since on Apple silicon the
# variadic ones are passed in another way.
SIGNATURES: dict[str, tuple[type, ...]] = {
    "sandbox_check": (c_int, c_char_p, c_int),
    "proc_listpids": (c_uint32, c_uint32, address, c_int),
    "proc_pid_rusage": (c_int, c_int, POINTER(RusageInfo)),
    "proc_pidinfo": (c_int, c_int, c_uint64, address, c_int),
    "proc_pidfdinfo": (c_int, c_int, c_int, address, c_int),
    "mach_timebase_info": (POINTER(Timebase),),
    "clonefile": (c_char_p, c_char_p, c_uint32),
    "sysctlbyname": (c_char_p, address, POINTER(c_size_t), address, c_size_t),
}


@cache
def _system() -> ctypes.CDLL:
    library = ctypes.CDLL(None, use_errno=True)
    for name, arguments in SIGNATURES.items():
        getattr(library, name).argtypes = arguments
    return library


@cache
def _unlogged_lookup() -> int:
    return _SANDBOX_FILTER_GLOBAL_NAME | c_int.in_dll(_system(), "SANDBOX_CHECK_NO_REPORT").value


@cache
def _tick_seconds() -> float:
    timebase = Timebase()
    _system().mach_timebase_info(byref(timebase))
    return float(timebase.numer / timebase.denom / 1e9)


def _error() -> OSError:
    number = ctypes.get_errno()
    return OSError(number, os.strerror(number))


def lookup_verdict(pid: int, service: str) -> int:
    """Whether its profile lets a process look up a Mach service: 0 if so, 1 if not, or else an error."""
    return int(_system().sandbox_check(pid, b"mach-lookup", _unlogged_lookup(), c_char_p(service.encode())))


def own_users_pids() -> list[int]:
    room = _system().proc_listpids(PROC_UID_ONLY, os.geteuid(), None, 0) // ctypes.sizeof(c_int)
    while True:
        pids = (c_int * (room := room + _SPARE_ENTRIES))()
        filled = _system().proc_listpids(PROC_UID_ONLY, os.geteuid(), pids, ctypes.sizeof(pids))
        if filled <= 0:  # The caller is one, so there is always at least that.
            raise _error()
        if filled < ctypes.sizeof(pids):
            return [pid for pid in pids[: filled // ctypes.sizeof(c_int)] if pid > 0]


def usage(pid: int) -> tuple[float, int]:
    """The CPU seconds of a process and the children that it has reaped, and its memory; zeros once gone.

    Its memory is its footprint, as Activity Monitor shows it. Unlike its resident size, that counts what has
    been compressed or swapped out, and leaves out clean pages of files.
    """
    info = RusageInfo()
    if _system().proc_pid_rusage(pid, RUSAGE_INFO_V1, byref(info)):
        return 0.0, 0
    ticks = info.ri_user_time + info.ri_system_time + info.ri_child_user_time + info.ri_child_system_time
    return ticks * _tick_seconds(), info.ri_phys_footprint


def nameless_files(pid: int) -> dict[tuple[int, int], int]:
    """The bytes on disk of each deleted file that a process holds open, by device and inode."""
    found = {}
    for descriptor in _descriptors(pid, PROX_FDTYPE_VNODE):
        info = _vnode(pid, descriptor)
        if info and stat.S_ISREG(info.vst_mode) and not info.vst_nlink:
            found[info.vst_dev, info.vst_ino] = info.vst_blocks * 512
    return found


def tcp_ports(pid: int) -> set[tuple[int, int]]:
    """The near and the far port of each TCP socket that a process holds."""
    found, info = set(), SocketInfo()
    for descriptor in _descriptors(pid, PROX_FDTYPE_SOCKET):
        if _fill(info, pid, descriptor, PROC_PIDFDSOCKETINFO) and info.soi_kind == SOCKINFO_TCP:
            found.add((socket.ntohs(info.insi_lport & 0xFFFF), socket.ntohs(info.insi_fport & 0xFFFF)))
    return found


def _descriptors(pid: int, kind: int) -> list[int]:
    room = max(0, _system().proc_pidinfo(pid, PROC_PIDLISTFDS, 0, None, 0)) // ctypes.sizeof(FdInfo)
    entries = (FdInfo * (room + _SPARE_ENTRIES))()
    filled = max(0, _system().proc_pidinfo(pid, PROC_PIDLISTFDS, 0, entries, ctypes.sizeof(entries)))
    return [each.proc_fd for each in entries[: filled // ctypes.sizeof(FdInfo)] if each.proc_fdtype == kind]


def _fill(info: ctypes.Structure, pid: int, descriptor: int, flavor: int) -> bool:
    size = ctypes.sizeof(info)
    return bool(_system().proc_pidfdinfo(pid, descriptor, flavor, byref(info), size) == size)


def _vnode(pid: int, descriptor: int) -> VnodeInfo | None:
    return info if _fill(info := VnodeInfo(), pid, descriptor, PROC_PIDFDVNODEPATHINFO) else None


def spelling(path: str) -> str:
    """A file's path as Seatbelt sees it: with no link or firmlink, in its stored letter case."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        if not (info := _vnode(os.getpid(), descriptor)) or not info.vip_path:
            raise _error()
        return os.fsdecode(info.vip_path)
    finally:
        os.close(descriptor)


def clone(source: str, path: str) -> bool:
    """Make a copy that shares the source's blocks. It works only within one APFS volume."""
    return bool(_system().clonefile(os.fsencode(source), os.fsencode(path), CLONE_NOOWNERCOPY) == 0)


def chip() -> str:
    name, size = ctypes.create_string_buffer(_MAX_NAME_BYTES), c_size_t(_MAX_NAME_BYTES)
    failed = _system().sysctlbyname(b"machdep.cpu.brand_string", name, byref(size), None, 0)
    return "Apple silicon" if failed else name.value.decode(errors="replace")
