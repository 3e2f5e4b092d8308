"""Calling the system's own tools."""

import os
import shutil
import subprocess
from typing import Any

from moorage.model.errors import MoorageError

CALL_SECONDS = 300
# A package's scripts, and `su`, may leave these off the PATH.
_ADMINS_PATH = "/usr/sbin", "/usr/bin", "/sbin", "/bin"


def find(program: str) -> str | None:
    return shutil.which(program) or shutil.which(program, path=os.pathsep.join(_ADMINS_PATH))


def attempt(
    *command: object, seconds: float = CALL_SECONDS, **options: Any
) -> subprocess.CompletedProcess[str]:
    program, *words = map(str, command)
    if not (found := find(program)):
        raise MoorageError(f"{program} is missing here; install it, and try again")
    try:
        return subprocess.run(
            [found, *words],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
            **options,
        )
    except subprocess.TimeoutExpired:
        raise MoorageError(f"{program} did not finish within {seconds:g} s; try again") from None


def run(*command: object, **options: Any) -> str:
    """Its output, if it succeeds."""
    done = attempt(*command, **options)
    if done.returncode:
        raise MoorageError(f"`{' '.join(map(str, command))[:200]}` failed: {complaint(done)}")
    return done.stdout


def complaint(done: subprocess.CompletedProcess[str]) -> str:
    return (done.stderr.strip() or done.stdout.strip())[-2000:] or f"it exited with {done.returncode}"
