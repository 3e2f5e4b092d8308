"""Find a job's program, and say why it would not start. This runs in a seat, so it imports little."""

from __future__ import annotations

import errno
import os


def find_program(name: str, path: str) -> str | None:
    """As execvp: the first that can be run, or else the first that is there, to fail with its reason."""
    if "/" in name:
        return name
    fallback = None
    for folder in path.split(":") if name else ():
        candidate = f"{folder or '.'}/{name}"
        if os.access(candidate, os.F_OK) and not os.path.isdir(candidate):
            if os.access(candidate, os.X_OK):
                return candidate
            fallback = fallback or candidate
    return fallback


def _head(program: str) -> bytes:
    try:
        with open(os.open(program, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return file.read(256).partition(b"\n")[0]
    except OSError:
        return b""


def is_binary(program: str) -> bool:
    return b"\0" in _head(program)


def explain_refusal(name: str, program: str, number: int, exec_written: bool) -> tuple[str, int]:
    if number == errno.ENOENT:
        if not os.path.exists(program):
            return f"{name}: no such file", 127
        head = _head(program)
        if head.startswith(b"#!"):
            interpreter = os.fsdecode(head[2:].lstrip().partition(b" ")[0])
            return f"{name}: its interpreter {interpreter!r} was not found", 127
        return f"{name}: the loader that it was built for was not found", 127
    hint = ""
    if number in (errno.EACCES, errno.EPERM) and not exec_written:
        hint = " (with --no-exec-written, a file that the job can write cannot be executed)"
    return f"{name}: {os.strerror(number).lower()}{hint}", 126
