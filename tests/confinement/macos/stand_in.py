"""Run the macOS back end on Linux, with `stand_in.c` for `sandbox-exec` and for macOS's own calls.

Nothing is confined then. Give it only harmless, bounded commands.
"""

import ctypes
import subprocess
from pathlib import Path

from moorage.confinement import probe
from moorage.confinement.macos import backend, lifeline, probing, profile

SOURCE = Path(__file__).with_name("stand_in.c")
LIBRARY = "libSystem.so"


def build(folder: Path) -> Path:
    compiler = ["cc", "-Wall", "-Werror", SOURCE, "-o"]
    subprocess.run([*compiler, folder / "sandbox-exec", "-DPROGRAM"], check=True)
    subprocess.run([*compiler, folder / LIBRARY, "-shared", "-fPIC", "-Wl,-Bsymbolic"], check=True)
    run_keeper = (
        f"exec(open({lifeline.KEEPER!r}).read(), dict(__name__='__main__', __file__={lifeline.KEEPER!r}))"
    )
    (folder / "keeper.py").write_text(f"{_loading(folder)}\n{run_keeper}\n")
    return folder


def install(folder: Path, patch=setattr) -> None:
    """`patch` sets an attribute, as pytest's `monkeypatch.setattr` does."""
    ctypes.CDLL(str(folder / LIBRARY), ctypes.RTLD_GLOBAL)
    patch(profile, "SANDBOX_EXEC", str(folder / "sandbox-exec"))
    patch(lifeline, "KEEPER", str(folder / "keeper.py"))
    patch(backend, "_this_mac", lambda: ("24.1.0", "arm64", 501))
    patch(probe, "probing", probing)
    first = "from __future__ import annotations\n"
    script = probing.script().replace(first, f"{first}{_loading(folder)}\n")
    patch(probing, "script", lambda: script)


def _loading(folder: Path) -> str:
    return f"import ctypes; ctypes.CDLL({str(folder / LIBRARY)!r}, ctypes.RTLD_GLOBAL)"
