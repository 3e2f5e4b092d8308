"""The system calls that a job may not make, as a classic BPF program.

Each rule is a list of instructions that returns on every path. A call with no rule is allowed, and the kernel
caches that verdict, so the filter costs an ordinary call nothing.
"""

from __future__ import annotations

import _socket
import ctypes
import errno
import os
import stat
import struct

from moorage.confinement.linux import syscalls
from moorage.confinement.linux.wire import Plan

_LOAD, _AND, _JUMP_EQUAL, _JUMP_ABOVE, _RETURN = 0x20, 0x54, 0x15, 0x25, 0x06
_NUMBER_AT, _ARCH_AT, _ARGUMENTS_AT = 0, 4, 16
_SET_MODE_FILTER, _FLAG_NEW_LISTENER = 1, 8

# mseal. Later calls are refused unread: some are new ways to do what is denied below, and x32's numbers
# are among them. Programs take ENOSYS for an older kernel.
_LAST_KNOWN_CALL = 462

TIOCGPTPEER = 0x5441
# All the requests of file systems, by their type. Landlock governs none, and many work on a folder that is
# only open for reading: to make a subvolume or a Lustre folder in it, to set flags that no wipe undoes, or to
# take away the key of its user's encrypted files.
_FILE_SYSTEMS = (
    0x6600,  # File flags, encryption, verity, ext4 and Lustre
    0x5800,  # Extended flags and XFS
    0x7600,  # An inode's generation
    0x7200,  # FAT and exFAT
    0x6F00,  # OCFS2
    0x8300,  # ZFS
    0x9400,  # btrfs
    0x9700,  # Ceph
    0xBC00,  # bcachefs
    0xCF00,  # SMB
    0xF500,  # F2FS
)
_IOCTL_TYPE = 0xFF00
# Of those types. The first two write only to a file that is open for writing, and the others only ask. A
# request's direction bits do not tell that: FS_IOC_SET_ENCRYPTION_POLICY's say that it reads.
_HARMLESS_IOCTLS = (
    0x40049409,  # FICLONE
    0x4020940D,  # FICLONERANGE
    0x80086601,  # FS_IOC_GETFLAGS
    0x80087601,  # FS_IOC_GETVERSION
    0x801C581F,  # FS_IOC_FSGETXATTR
    0xC020660B,  # FS_IOC_FIEMAP
    0x800C581E,  # XFS_IOC_DIOINFO
    0x4008669B,  # LL_IOC_LOV_GETSTRIPE
    0xC0606610,  # PAGEMAP_SCAN
    0xC0686611,  # PROCMAP_QUERY
)
_SYSTEM_V = "shmget shmat shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl"
_ATTRIBUTES = (
    "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr "
    "getxattr lgetxattr listxattr llistxattr"
)

# Calls that change a process named by its first argument. A keeper would hand the change on to later jobs.
TUNING = ("prlimit64", "sched_setaffinity", "sched_setattr", "sched_setparam", "sched_setscheduler")
# The same by a kind and an id, with the value that means "one process". The next value means "a group".
PRIORITIES = {"setpriority": 0, "ioprio_set": 1}
# Landlock does not govern these, so the keeper makes them on the job's behalf.
BROKERED = ("chmod", "fchmod", "fchmodat", "chown", "lchown", "fchown", "fchownat", "utimensat")
# Calls that give a file its mode, and which argument that is. The two that open have their flags before it.
_MODE_AT = {"chmod": 1, "fchmod": 1, "fchmodat": 2, "fchmodat2": 2, "creat": 1, "mknod": 1, "mknodat": 2}
_OPEN_MODE_AT = {"open": 2, "openat": 3}
_CREATING = os.O_CREAT | os.O_TMPFILE & ~os.O_DIRECTORY


def _step(code: int, value: int, if_true: int = 0, if_false: int = 0) -> list[bytes]:
    return [struct.pack("HBBI", code, if_true, if_false, value)]


def _fail(number: int) -> list[bytes]:
    return _step(_RETURN, 0x00050000 | number)


_ALLOW = _step(_RETURN, 0x7FFF0000)
_ASK_KEEPER = _step(_RETURN, 0x7FC00000)
_DENY = _fail(errno.EPERM)
_MISSING = _fail(errno.ENOSYS)
_UNSUPPORTED = _fail(errno.ENOTSUP)


def _switch(
    argument: int, cases: dict[int, list[bytes]], otherwise: list[bytes], mask: int | None = None
) -> list[bytes]:
    """Branch on an argument's low 32 bits, which are all that the kernel reads of those tested here."""
    steps = _step(_LOAD, _ARGUMENTS_AT + 8 * argument)
    if mask is not None:
        steps += _step(_AND, mask)
    for value, rule in cases.items():
        steps += _step(_JUMP_EQUAL, value, 0, len(rule)) + rule
    return steps + otherwise


def _each(names: str, rule: list[bytes]) -> dict[str, list[bytes]]:
    return dict.fromkeys(names.split(), rule)


def _rules(plan: Plan, unix_sockets_scoped: bool) -> dict[str, list[bytes]]:
    # Keyrings outlive a job, io_uring does its work unseen by this filter, and clone3 hides its flags.
    rules = _each("add_key request_key keyctl io_uring_setup", _MISSING)
    if not plan.workspace:  # A lodging's keeper needs it, so each tenant loads `TenantFilter` on top.
        rules["clone3"] = _MISSING
    rules |= _each("bpf perf_event_open userfaultfd syslog setns open_by_handle_at fanotify_init", _DENY)
    rules |= _each("clone unshare", _switch(0, {0: _ALLOW}, _DENY, mask=syscalls.CLONE_NEWUSER))
    if not plan.exec_written:
        rules["memfd_create"] = _MISSING  # It lies on no mount that could be made noexec.
    ioctls = dict.fromkeys(_HARMLESS_IOCTLS, _ALLOW)
    other_ioctls = _switch(1, dict.fromkeys(_FILE_SYSTEMS, _UNSUPPORTED), _ALLOW, mask=_IOCTL_TYPE)

    # The other families include vsock, which a network namespace does not hold in.
    families = [_socket.AF_UNIX, _socket.AF_INET, _socket.AF_INET6, _socket.AF_NETLINK]
    if plan.namespaces:
        target = {1: _DENY}, _ALLOW
    else:
        target = {0: _ALLOW}, _ASK_KEEPER
        ioctls[TIOCGPTPEER] = _ASK_KEEPER
        rules |= dict.fromkeys(BROKERED, _ASK_KEEPER)
        rules |= _each("utime utimes futimesat fchmodat2", _MISSING)
        rules |= _each(_ATTRIBUTES, _UNSUPPORTED)
        if "ipc" not in plan.without:
            rules |= _each(f"{_SYSTEM_V} mq_open mq_unlink", _MISSING)
        if not plan.without & {"network", "loopback"}:
            families = [_socket.AF_UNIX] if unix_sockets_scoped else []

    # One of a pair of datagram sockets can still send to any address.
    kinds: dict[int, list[bytes]] = {_socket.SOCK_STREAM: _ALLOW, _socket.SOCK_SEQPACKET: _ALLOW}
    pair = _ALLOW if unix_sockets_scoped else _switch(1, kinds, _DENY, mask=0xF)
    rules["socketpair"] = _switch(0, {_socket.AF_UNIX: pair}, _DENY)
    rules["socket"] = _switch(0, dict.fromkeys(families, _ALLOW), _fail(errno.EACCES))
    rules["ioctl"] = _switch(1, ioctls, other_ioctls)
    rules |= dict.fromkeys(TUNING, _switch(0, *target))
    for name, process in PRIORITIES.items():
        own_group = _switch(1, {0: _ALLOW}, _DENY)
        rules[name] = _switch(0, {process: _switch(1, *target), process + 1: own_group}, _DENY)
    if plan.write:
        _deny_set_id(rules)
    return rules


def _deny_set_id(rules: dict[str, list[bytes]]) -> None:
    """What a job leaves in a share is also seen from outside, where the mount is not nosuid."""
    for name, at in (_MODE_AT | _OPEN_MODE_AT).items():
        rule = _switch(at, {0: rules.get(name, _ALLOW)}, _DENY, mask=stat.S_ISUID | stat.S_ISGID)
        rules[name] = _switch(at - 1, {0: _ALLOW}, rule, mask=_CREATING) if name in _OPEN_MODE_AT else rule
    rules["openat2"] = _MISSING  # Its mode lies in memory, which a filter cannot read.


class _Program:
    def __init__(self, rules: dict[str, list[bytes]], flags: int) -> None:
        steps = _step(_LOAD, _ARCH_AT) + _step(_JUMP_EQUAL, syscalls.AUDIT_ARCH, 1, 0) + _MISSING
        steps += _step(_LOAD, _NUMBER_AT) + _step(_JUMP_ABOVE, _LAST_KNOWN_CALL, 0, 1) + _MISSING
        for name, rule in rules.items():
            if name in syscalls.NUMBERS:
                steps += _step(_JUMP_EQUAL, syscalls.NUMBERS[name], 0, len(rule)) + rule
        steps += _ALLOW
        self._code = ctypes.create_string_buffer(b"".join(steps))
        self._program = struct.pack("HP", len(steps), ctypes.addressof(self._code))
        self._flags = flags

    def load(self) -> int:
        """Confine this process. In the Landlock tier, return the descriptor on which its questions arrive."""
        return syscalls.call("seccomp", _SET_MODE_FILTER, self._flags, self._program)


class Filter(_Program):
    def __init__(self, plan: Plan, *, unix_sockets_scoped: bool) -> None:
        super().__init__(_rules(plan, unix_sockets_scoped), 0 if plan.namespaces else _FLAG_NEW_LISTENER)


class PretendChown(_Program):
    """For a container with one user: giving a file away succeeds and does nothing, so tar and dpkg go on."""

    def __init__(self) -> None:
        super().__init__(_each("chown lchown fchown fchownat", _fail(0)), 0)


class TenantFilter(_Program):
    def __init__(self) -> None:
        super().__init__({"clone3": _MISSING}, 0)
