"""`posix_spawn` into a new session, also for a Python that was built against an old C library.

conda's and the installers' are, and so refuse `setsid=True`, though the library that they run on has it.
"""

from __future__ import annotations

import ctypes
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

# All are at their default already, but the C library asks about each one that it is not told to reset.
_SIGNALS = (*range(1, 32), *range(35, 65))
_POSIX_SPAWN_SETSIGDEF, _POSIX_SPAWN_SETSIGMASK, _POSIX_SPAWN_SETSID = 0x04, 0x08, 0x80
# Enough for posix_spawnattr_t, posix_spawn_file_actions_t or sigset_t, and aligned for each.
_Opaque = ctypes.c_uint64 * 64

_libc = ctypes.CDLL(None)
_attributes: list[ctypes.Array[ctypes.c_uint64]] = []


def spawn(program: str, argv: list[str], env: dict[str, str], stdio: Sequence[int]) -> int:
    if not _attributes:
        actions = [(os.POSIX_SPAWN_DUP2, source, target) for target, source in enumerate(stdio)]
        try:
            return os.posix_spawn(
                program, argv, env, file_actions=actions, setsid=True, setsigmask=(), setsigdef=_SIGNALS
            )
        except NotImplementedError:
            _attributes.append(_new_attributes())
    pid, moves = ctypes.c_int(), _Opaque()
    words, variables = _strings(argv), _strings([f"{name}={value}" for name, value in env.items()])
    _check(_libc.posix_spawn_file_actions_init(moves))
    try:
        for target, source in enumerate(stdio):
            _check(_libc.posix_spawn_file_actions_adddup2(moves, source, target))
        _check(
            _libc.posix_spawn(
                ctypes.byref(pid), os.fsencode(program), moves, _attributes[0], words, variables
            )
        )
    finally:
        _libc.posix_spawn_file_actions_destroy(moves)
    return pid.value


def _new_attributes() -> ctypes.Array[ctypes.c_uint64]:
    _check(_libc.posix_spawnattr_init(attributes := _Opaque()))
    _check(_libc.posix_spawnattr_setsigmask(attributes, _Opaque()))
    _check(_libc.posix_spawnattr_setsigdefault(attributes, _Opaque(sum(1 << each - 1 for each in _SIGNALS))))
    flags = _POSIX_SPAWN_SETSIGDEF | _POSIX_SPAWN_SETSIGMASK | _POSIX_SPAWN_SETSID
    _check(_libc.posix_spawnattr_setflags(attributes, ctypes.c_short(flags)))
    return attributes


def _strings(texts: list[str]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * (len(texts) + 1))(*map(os.fsencode, texts))


def _check(number: int) -> None:
    if number:
        raise OSError(number, os.strerror(number))
