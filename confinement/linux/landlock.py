"""Landlock rulesets: deny all that this kernel can deny, then allow by folder."""

from __future__ import annotations

import os
import stat
import struct

from moorage.confinement.linux import syscalls

EXECUTE, WRITE_FILE, READ_FILE, READ_DIR = 1, 2, 4, 8
_MAKE_CHAR, _MAKE_BLOCK = 1 << 6, 1 << 11
_REFER, _TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 13, 1 << 14, 1 << 15, 1 << 16
_FIRST_RIGHTS = (1 << 13) - 1
_ADDED_IN_ABI = {2: _REFER, 3: _TRUNCATE, 5: _IOCTL_DEV, 9: _RESOLVE_UNIX}
_FILE_RIGHTS = EXECUTE | WRITE_FILE | READ_FILE | _TRUNCATE | _IOCTL_DEV
_SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 3

READ = READ_FILE | READ_DIR
RUN = READ | EXECUTE
DEVICE = READ | WRITE_FILE | _TRUNCATE | _IOCTL_DEV
# No rule gives _RESOLVE_UNIX. A job's own sockets do not need it, and a share under /tmp would inherit it.
OWN = (_FIRST_RIGHTS | _REFER | _TRUNCATE) & ~(EXECUTE | _MAKE_CHAR | _MAKE_BLOCK)

# Before this, a ruleset forbids every rename between folders.
ABI_RENAMES = 2
# Before this, a job could truncate any file of its user's.
ABI_STANDS_ALONE = 3
ABI_SCOPES = 6
ABI_UNIX_SOCKETS = 9


def abi() -> int:
    """The kernel's Landlock version, or 0 where it has none."""
    try:
        return syscalls.call("landlock_create_ruleset", None, 0, 1)
    except OSError:
        return 0


class Ruleset:
    def __init__(self, *, scoped: bool) -> None:
        version = abi()
        self._handled = _FIRST_RIGHTS | sum(
            right for since, right in _ADDED_IN_ABI.items() if version >= since
        )
        scopes = _SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS if scoped and version >= ABI_SCOPES else 0
        attributes = struct.pack("QQQ", self._handled, 0, scopes)
        self._descriptor = syscalls.call("landlock_create_ruleset", attributes, len(attributes), 0)

    def allow(self, path: str, rights: int) -> None:
        try:
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except (FileNotFoundError, PermissionError):
            return
        try:
            self.allow_open(descriptor, rights)
        finally:
            os.close(descriptor)

    def allow_open(self, descriptor: int, rights: int) -> None:
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            rights &= _FILE_RIGHTS
        rule = struct.pack("=Qi", rights & self._handled, descriptor)
        syscalls.call("landlock_add_rule", self._descriptor, 1, rule, 0)

    def allow_around(self, path: str, rights: int, private: tuple[str, ...]) -> None:
        """Allow a tree but for the private paths in it. Landlock has no rule that denies."""
        if path in private:
            return
        if not any(each.startswith(f"{path}/") for each in private):
            self.allow(path, rights)
        elif os.access(path, os.R_OK):
            for name in os.listdir(path):
                self.allow_around(f"{path}/{name}", rights, private)

    def enforce(self) -> None:
        syscalls.call("landlock_restrict_self", self._descriptor, 0)
