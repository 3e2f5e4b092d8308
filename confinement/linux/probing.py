"""What the probe sets up and runs on Linux."""

import glob
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from moorage.confinement.linux import cgroups, syscalls
from moorage.confinement.posix import probing
from moorage.confinement.posix.probing import interpreters, tools

__all__ = ["interpreters", "script", "targets", "tools", "was_throttled"]

GPU_DEVICES = ("/dev/nvidia*", "/dev/dri/card*", "/dev/dri/render*", "/dev/kfd", "/dev/dxg", "/dev/accel/*")


def script() -> str:
    return probing.script(Path(__file__).with_name("probe_job.py"))


@contextmanager
def targets(prefix: str, owner: tuple[int, int] | None) -> Iterator[dict[str, str]]:
    with (
        probing.targets(prefix, owner) as shared,
        socket.create_server(f"\0{shared['abstract']}", family=socket.AF_UNIX),
    ):
        yield shared | {
            "pids": os.readlink("/proc/self/ns/pid"),
            "network": os.readlink("/proc/self/ns/net"),
            "gpus": ":".join(path for pattern in GPU_DEVICES for path in glob.glob(pattern)),
        }


def was_throttled(argument: str, cpus: float) -> bool:
    """Whether the kernel has held the job with that argument to so many CPUs. It blocks."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            words = syscalls.read(f"/proc/{pid}/cmdline").split(b"\0")
            if argument.encode() in words and cgroups.was_throttled(int(pid), cpus):
                return True
    return False
