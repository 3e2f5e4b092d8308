"""What is being built, for which machines, and where."""

import platform
import sys
from pathlib import Path
from typing import NamedTuple

from moorage import __version__
from moorage.installers import programs
from moorage.model.errors import MoorageError

PREFIX = "/opt/moorage"
"""Where it is installed on Linux and macOS. Every job can read /opt, so the probe's can run this Python."""
GLIBC = "2.28"
MACOS = "15.0"
SUMMARY = "Run work that you do not fully trust, sandboxed, on the computers you already own"
STEP_SECONDS = 3600
HERE = Path(__file__).parent

SYSTEM_HERE = {"darwin": "macos", "win32": "windows"}.get(sys.platform, "linux")
ARCH_HERE = "arm64" if platform.machine().lower() in ("arm64", "aarch64") else "x64"


class Build(NamedTuple):
    system: str
    arch: str
    """`x64` or `arm64`."""
    source: Path
    scratch: Path
    revision: int = 1
    quick: bool = False
    """Compress little."""
    signer: str | None = None

    @property
    def version(self) -> str:
        return f"{__version__}-{self.revision}"

    @property
    def runs_here(self) -> bool:
        return (self.system, self.arch) == (SYSTEM_HERE, ARCH_HERE)

    def spelled(self, x64: str, arm64: str) -> str:
        """Each format has its own names for the two."""
        return x64 if self.arch == "x64" else arm64


def need(program: str, hint: str) -> None:
    if not programs.find(program):
        raise MoorageError(f"this package is built with {program}, which is missing; {hint}")


def write(file: Path, text: str, mode: int = 0o644) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text.encode())
    file.chmod(mode)


def link(path: Path, target: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target)


def script(*lines: str) -> str:
    """One of a package's scripts: the functions of lifecycle.sh, and the lines that call them."""
    return "\n".join([(HERE / "lifecycle.sh").read_text("utf-8").replace("@PREFIX@", PREFIX), *lines, ""])
