"""A package's own Python: conda-forge's CPython, less all that Moorage does not load."""

import json
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from moorage.installers import programs
from moorage.installers.packages.build import GLIBC, MACOS, PREFIX, STEP_SECONDS, Build, need, write

_SUBDIRS = {
    "linux": ("linux-64", "linux-aarch64"),
    "macos": ("osx-64", "osx-arm64"),
    "windows": ("win-64", "win-arm64"),
}
# Without `readline`, whose library is under the GPL, and `_tkinter`, which brings in Tk.
_UNUSED = shutil.ignore_patterns(
    *("__pycache__", "site-packages", "config-3.*", "test", "idlelib", "ensurepip", "venv", "pydoc_data"),
    *("tkinter", "turtle*", "_tkinter*", "readline*", "curses", "_curses*", "_dbm*", "_gdbm*", "_uuid.*"),
    *("_test*", "_ctypes_test*", "xx*", "_xx*", "*.pdb", "*.lib", "*.ico", "*.orig"),
)
_BINARY = re.compile(r"\.(so(\.\d+)*|dylib|dll|pyd|exe)$")
_PART_OF_THE_SYSTEM = re.compile(r"api-ms-|ucrtbase|libgcc_s")


def version(build: Build) -> str:
    """conda-forge has no earlier one for Windows on ARM64."""
    return "3.14" if (build.system, build.arch) == ("windows", "arm64") else "3.13"


def fetch(build: Build, wanted: str, folder: Path) -> Path:
    """The whole environment, with the paths in it that it will have once installed. Returns its Python."""
    need("micromamba", "get it from https://mamba.readthedocs.io")
    windows = build.system == "windows"
    programs.run(
        *("micromamba", "create", "--yes", "--override-channels", "--channel", "conda-forge"),
        *("--platform", build.spelled(*_SUBDIRS[build.system]), "--prefix", folder, "--no-pyc"),
        *(() if windows else ("--relocate-prefix", PREFIX)),
        f"python={wanted}.*=*_cp{wanted.replace('.', '')}",  # Not the free-threaded build.
        env=os.environ
        | {"CONDA_OVERRIDE_GLIBC": GLIBC, "CONDA_OVERRIDE_OSX": MACOS, "CONDA_OVERRIDE_WIN": "10"},
        seconds=STEP_SECONDS,
    )
    return folder / ("python.exe" if windows else f"bin/python{wanted}")


def library(build: Build) -> str:
    return "Lib" if build.system == "windows" else f"lib/python{version(build)}"


def lay_out(build: Build, fetched: Path, root: Path) -> None:
    """Add Python to `root`, which holds the dependencies already: they too need shared libraries."""
    if build.system == "windows":
        shutil.copytree(fetched / "DLLs", root / "DLLs", ignore=_UNUSED)
        taken = [_copy(fetched / "python.exe", root / "python.exe")]
        # Beside the program is the one place where Windows looks with no help.
        offered, shelf = [*fetched.glob("Library/bin/*.dll"), *fetched.glob("*.dll")], root
    else:
        # No link, and no version in its name: units and the AppArmor profile name it across upgrades.
        taken = [_copy(fetched / f"bin/python{version(build)}", root / "bin/python3")]
        taken += [_copy(fetched / "ssl/cacert.pem", root / "ssl/cert.pem")] * (build.system == "linux")
        offered, shelf = [path for path in fetched.glob("lib/*") if _BINARY.search(path.name)], root / "lib"
    if build.system == "linux" and build.runs_here and programs.find("strip"):
        programs.run("strip", "--strip-debug", root / "bin/python3")  # Four fifths of it.
    offered = [path for path in offered if not _PART_OF_THE_SYSTEM.match(path.name)]
    shutil.copytree(fetched / library(build), root / library(build), ignore=_UNUSED, dirs_exist_ok=True)
    binaries = [*root.glob("bin/python3"), *(path for path in root.rglob("*") if _BINARY.search(path.name))]
    taken += [_copy(path, shelf / path.name) for path in _needed(binaries, offered)]
    _credit(fetched, taken, root / "licenses")


def _needed(binaries: list[Path], offered: Iterable[Path]) -> list[Path]:
    """ELF, Mach-O and PE all name a library in plain text, so a search serves for the three."""
    left, needed = {path.name.lower().encode() + b"\0": path for path in offered}, []
    while binaries:
        content = binaries.pop().read_bytes().lower()
        for name in [name for name in left if name in content]:
            needed.append(left.pop(name))
            binaries.append(needed[-1])
    return needed


def _copy(source: Path, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
    return source


def _credit(fetched: Path, taken: list[Path], folder: Path) -> None:
    """The licences of the conda packages that a file was taken from. A wheel's are in its .dist-info."""
    names = {path.relative_to(fetched).as_posix() for path in taken}
    lines = []
    for file in sorted(fetched.glob("conda-meta/*.json")):
        package = json.loads(file.read_bytes())
        if names.intersection(name.replace("\\", "/") for name in package["files"]):
            lines.append(
                f"{package['name']} {package['version']} ({package['build']}): {package['license']}\n"
            )
            if (texts := Path(package["link"]["source"], "info/licenses")).is_dir():
                shutil.copytree(texts, folder / package["name"])
    write(
        folder / "README.txt",
        "Moorage is under the MIT licence. Each Python package's is in its .dist-info, in site-packages.\n"
        "These come from conda-forge, which also has their sources:\n\n" + "".join(lines),
    )
