"""What the probe sets up and runs on macOS."""

from pathlib import Path

from moorage.confinement.posix import probing
from moorage.confinement.posix.probing import interpreters, targets, tools

__all__ = ["interpreters", "script", "targets", "tools"]


def script() -> str:
    return probing.script(Path(__file__).with_name("probe_job.py"))
