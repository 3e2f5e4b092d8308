"""The folder that every installer carries: Python, Moorage, its dependencies and the `moorage` command."""

import io
import os
import shutil
import sys
import zipfile
from importlib import resources
from pathlib import Path

from moorage.confinement.linux.advice import apparmor_profile
from moorage.installers import programs
from moorage.installers.packages import interpreter
from moorage.installers.packages.build import (
    ARCH_HERE,
    GLIBC,
    MACOS,
    PREFIX,
    STEP_SECONDS,
    SYSTEM_HERE,
    Build,
    link,
    write,
)
from moorage.model.errors import MoorageError

_PLATFORMS = {
    "linux": f"manylinux_{GLIBC.replace('.', '_')}",
    "macos": "apple-darwin",
    "windows": "pc-windows-msvc",
}
_COMMAND = "from moorage.cli.main import main\n\nmain()\n"
_SITECUSTOMIZE = """\
import site
import sys

# What root left here would outlast the package.
sys.dont_write_bytecode = True
# What a user has installed for another Python of this version must not stand in for Moorage's own.
sys.path[:] = [entry for entry in sys.path if entry != site.USER_SITE]
"""
# They say where it was built from, or list files that are not here.
_BUILDERS_NOTES = "direct_url.json", "uv_build.json", "uv_cache.json", "RECORD"
_LOADS = "ssl, sqlite3, lzma, bz2, ctypes, moorage.cli.node_process, moorage.cli.mcp_serve"


def assemble(build: Build, root: Path) -> None:
    fetched = build.scratch / "conda"
    python = interpreter.fetch(build, version := interpreter.version(build), fetched)
    if not build.runs_here:  # Bytecode is the same on every system, but not in every version.
        python = interpreter.fetch(
            build._replace(system=SYSTEM_HERE, arch=ARCH_HERE), version, build.scratch / "native"
        )
    site = root / interpreter.library(build) / "site-packages"
    _install_wheels(build, python, site)
    write(site / "sitecustomize.py", _SITECUSTOMIZE)
    interpreter.lay_out(build, fetched, root)
    shutil.copy(build.source / "LICENSE", root / "licenses/moorage.txt")
    if build.system == "windows":
        _write_launcher(build, root / "bin/moorage.exe")
    else:
        write(root / "bin/moorage", f"#!{PREFIX}/bin/python3 -I\n{_COMMAND}", 0o755)
    # No user can write here, and no file changes but with the whole package.
    options = "-qq", "-j0", "--invalidation-mode=unchecked-hash", "-s", root, "-p", _seen_as(build)
    programs.attempt(python, "-I", "-m", "compileall", *options, site.parent, seconds=STEP_SECONDS)
    for path in root.rglob("*"):
        path.chmod(0o755 if path.is_dir() or path.stat().st_mode & 0o100 else 0o644)
    if build.runs_here:
        own = root / ("python.exe" if build.system == "windows" else "bin/python3")
        programs.run(own, "-I", "-B", "-c", f"import {_LOADS}")
    _check_for_own_paths(build, root)


def assemble_for_linux(build: Build, top: Path, trusted: str) -> None:
    """The files of a .deb or an .rpm. `trusted` is that system's bundle of CA certificates."""
    assemble(build, root := top / PREFIX.lstrip("/"))
    # So that the admin's own CAs count, and one that is withdrawn does not.
    link(root / "ssl/cert.pem", trusted)
    link(top / "usr/bin/moorage", f"{PREFIX}/bin/moorage")
    write(root / "share/apparmor-profile", apparmor_profile("moorage-package", f"{PREFIX}/bin/python3"))


def _seen_as(build: Build) -> str:
    return "Moorage" if build.system == "windows" else PREFIX


def _install_wheels(build: Build, python: Path, site: Path) -> None:
    """By uv, since pip judges a requirement's `sys_platform` by the machine that it runs on."""
    uv = sys.executable, "-m", "uv", "--quiet"
    options = {"env": os.environ | {"MACOSX_DEPLOYMENT_TARGET": MACOS}, "cwd": build.source}
    wheels = build.scratch / "wheel"
    programs.run(
        *(*uv, "build", "--wheel", "--python", python, "--out-dir", wheels),
        "--build-constraints=constraints.txt",
        **options,
    )
    compiles = build.runs_here and (build.system, build.arch) == ("windows", "arm64")  # Some lack a wheel.
    programs.run(
        *(*uv, "pip", "install", "--python", python, "--target", site, "--link-mode=copy"),
        f"--python-platform={build.spelled('x86_64', 'aarch64')}-{_PLATFORMS[build.system]}",
        *("--constraints=constraints.txt", *(() if compiles else ("--only-binary=:all:",))),
        *wheels.glob("*.whl"),
        seconds=STEP_SECONDS,
        **options,
    )
    unused = [site / name for name in ("bin", "Scripts", "moorage/installers/packages")]
    for folder in *unused, *site.rglob("_tests"), *site.glob("*/tests"):
        shutil.rmtree(folder, ignore_errors=True)
    for file in (
        site / ".lock",
        *(each for name in _BUILDERS_NOTES for each in site.glob(f"*.dist-info/{name}")),
    ):
        file.unlink(missing_ok=True)


def _write_launcher(build: Build, file: Path) -> None:
    """The kind that pip makes. A .cmd would let cmd.exe read the arguments."""
    stub = resources.files("distlib").joinpath(build.spelled("t64.exe", "t64-arm.exe")).read_bytes()
    with zipfile.ZipFile(script := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("__main__.py"), _COMMAND)
    file.parent.mkdir()
    file.write_bytes(stub + b"#!<launcher_dir>\\..\\python.exe -I -X utf8\r\n" + script.getvalue())


def _check_for_own_paths(build: Build, root: Path) -> None:
    """One that is left in would be searched for modules or certificates on every user's machine."""
    for path in root.rglob("*"):
        if path.is_file() and os.fsencode(build.scratch.name) in path.read_bytes():
            raise MoorageError(f"{path.relative_to(root)} holds the path of the folder that it was built in")
