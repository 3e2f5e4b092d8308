"""The few kinds of mount that a seat's root is made of."""

from __future__ import annotations

import os
import struct

from moorage.confinement.linux import syscalls
from moorage.confinement.linux.syscalls import call
from moorage.confinement.linux.wire import Plan

# mount and mount_setattr have different names for these four, with the same values.
READ_ONLY, NOSUID, NODEV, NOEXEC = 1, 2, 4, 8
INERT = NOSUID | NODEV | NOEXEC
_BIND, RECURSIVE = 1 << 12, 1 << 14
PRIVATE, SLAVE, SHARED = 1 << 18, 1 << 19, 1 << 20
AT_RECURSIVE = 0x8000
_DETACH = 2


def mount(source: str, target: str, kind: str | None, flags: int, options: str | None = None) -> None:
    call("mount", source, target, kind, flags, options, about=target)


def unmount(target: str) -> None:
    call("umount2", target, _DETACH, about=target)


def writable_flags(plan: Plan) -> int:
    return NOSUID | NODEV if plan.exec_written else INERT


def make_point(target: str, *, is_folder: bool) -> None:
    if is_folder:
        os.makedirs(target, exist_ok=True)
    else:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.close(os.open(target, os.O_CREAT | os.O_RDONLY, 0o644))


def bind(source: str, target: str, flags: int) -> None:
    make_point(target, is_folder=os.path.isdir(source))
    mount(source, target, None, _BIND | RECURSIVE)
    restrict(target, flags, AT_RECURSIVE)


def restrict(target: str, flags: int, reach: int) -> None:
    # Private, or what the machine mounts later would appear inside, and writable.
    attributes = struct.pack("QQQQ", flags, 0, PRIVATE, 0)
    call("mount_setattr", syscalls.AT_FDCWD, target, reach, attributes, len(attributes), about=target)


def hide(target: str) -> None:
    """`target` may be a descriptor's name in /proc, which goes on naming what lies beneath the new mount."""
    if os.path.isdir(target):
        mount("tmpfs", target, "tmpfs", READ_ONLY | INERT, "mode=000")
    elif os.path.exists(target):
        mount("/dev/null", target, None, _BIND)
        restrict(os.path.realpath(target), READ_ONLY | INERT, 0)
