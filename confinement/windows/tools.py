"""Find the programs that a user has installed on Windows, and the least of the disk that they need to run.

Programs here mostly keep their libraries beside them, so a folder on PATH is often the installation. Every
path is given with no junction in it, since a grant follows none.
"""

import sys

assert sys.platform == "win32"

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from moorage.confinement.interface import Tools
from moorage.confinement.tools import PREFIX_PARTS, RUSTUP_PARTS, SECRETS
from moorage.confinement.windows import access, commands, reach

# Folders of the user's that mix programs with data.
_MIXED = (
    *("", "Desktop", "Documents", "Downloads", "OneDrive", ".local/share", ".config", ".cache"),
    *("AppData/Local/Temp", "AppData/Local/Programs", "AppData/Local/Microsoft", "AppData/Roaming"),
)
_SECRETS = (
    *SECRETS,
    *("_netrc", "AppData/Roaming/GitHub CLI", "AppData/Roaming/gcloud", "AppData/Roaming/Microsoft"),
    *("AppData/Local/Microsoft/Credentials", "AppData/Local/Packages"),
)
# The stubs there open the Store, and a packaged app cannot start in another's AppContainer.
_STORE = "windowsapps"
_VENV_PARTS = ("Scripts", "Lib", "Include", "share", "pyvenv.cfg")
_GIT_PARTS = ("cmd", "bin", "usr", "etc", "mingw64", "clangarm64")


def discover_tools(environ: Mapping[str, str], private: Sequence[Path]) -> Tools:
    def folder(name: str) -> Path | None:
        return _local(commands.variable(environ, name))

    home = folder("USERPROFILE") or Path.home()
    search = _Search(home, private)
    entries = [_local(entry.strip('"')) for entry in commands.variable(environ, "PATH").split(";")]
    path = [str(entry) for entry in entries if entry and search.programs(entry)]
    env = {"PATH": ";".join(dict.fromkeys(path))}
    for name, part in (
        ("VIRTUAL_ENV", "Scripts"),
        ("CONDA_PREFIX", ""),
        ("JAVA_HOME", "bin"),
        ("GOROOT", "bin"),
    ):
        if (prefix := folder(name)) and search.programs(prefix / part):
            env[name] = str(prefix)
    # CARGO_HOME stays unset: cargo then writes under the job's own home, and finds no credentials there.
    rustup = folder("RUSTUP_HOME") or home / ".rustup"
    if any(os.path.exists(f"{entry}\\rustup.exe") for entry in path) and search.parts(rustup, RUSTUP_PARTS):
        env["RUSTUP_HOME"] = str(rustup)
    for name in ("PYENV_VERSION", "RUSTUP_TOOLCHAIN"):
        env |= {name: value} if (value := commands.variable(environ, name)) else {}
    return Tools(search.roots(), tuple(sorted(env.items())))


class _Search:
    def __init__(self, home: Path, private: Sequence[Path]) -> None:
        homes = {Path(os.path.realpath(each)) for each in (home, Path.home())}
        secrets = [each / name for each in homes for name in _SECRETS]
        self._closed = [*map(os.path.realpath, private), *map(str, secrets)]
        self._mixed = [each / name for each in homes for name in _MIXED]
        kept = *self._mixed, *secrets, *map(Path, reach.system_folders()[1:])
        self._holders = {folder for each in kept for folder in (each, *each.parents)}
        self._found: set[Path] = set()

    def roots(self) -> tuple[str, ...]:
        return tuple(sorted(str(path) for path in self._found if self._found.isdisjoint(path.parents)))

    def expose(self, path: Path) -> bool:
        """Add one file or folder if it is safe to show. Return whether a job will see it."""
        if not path.exists() or path != _local(str(path)) or path in self._holders or path == path.parent:
            return False
        if reach.within(str(path), self._closed) or _STORE in map(str.lower, path.parts):
            return False
        if reach.within(str(path), [reach.windows_folder()]):
            return True
        if shown := access.can_be_shown(str(path)):
            self._found.add(path)
        return shown

    def parts(self, prefix: Path, names: Iterable[str]) -> bool:
        exposed = [self.expose(prefix / name) for name in names]
        return any(exposed)

    def programs(self, folder: Path) -> bool:
        """Add a folder of programs, with all that they need."""
        if not folder.is_dir():
            return False
        if (folder / "conda-meta").is_dir() and folder not in self._holders:
            return self._all_but_dot_files(folder)
        if not self.expose(folder):
            return False
        prefix, name = folder.parent, folder.name.lower()
        if (prefix / "pyvenv.cfg").is_file():
            self._virtual_environment(prefix)
        elif prefix in self._holders:
            pass  # What lies beside ~\bin is the user's data, not an installation.
        elif name == "scripts" and (prefix / "python.exe").is_file():
            self.programs(prefix)
        elif name == "scripts":  # Of `pip install --user`.
            self.expose(prefix / "site-packages")
        elif name == "shims":  # Of pyenv-win and Scoop.
            self.parts(prefix, ("bin", "libexec", "versions", "version", "apps"))
        elif name == ".bin" and prefix.name == "node_modules":
            self.expose(prefix)
        elif (prefix / "cmd" / "git.exe").is_file():
            self.parts(prefix, _GIT_PARTS)
        elif any((prefix / mark).exists() for mark in ("lib/jvm.cfg", "pkg/tool")):
            self._all_but_dot_files(prefix)
        elif name == "bin":
            self.parts(prefix, PREFIX_PARTS)
        return True

    def _all_but_dot_files(self, prefix: Path) -> bool:
        """Conda, a JDK and Go spread over the whole prefix. Dot files such as .condarc hold tokens."""
        try:
            names = os.listdir(prefix)
        except OSError:
            return False
        if not any(name.startswith(".") for name in names):
            return self.expose(prefix)
        return self.parts(prefix, [name for name in names if not name.startswith(".")])

    def _virtual_environment(self, prefix: Path) -> None:
        # Never the folder itself, which `python -m venv .` makes the root of a project.
        self.parts(prefix, _VENV_PARTS)
        try:
            lines = (prefix / "pyvenv.cfg").read_text("utf-8", "replace").splitlines()
        except OSError:
            return
        for key, _, value in (line.partition("=") for line in lines):
            if key.strip() == "home" and (base := _local(value.strip())) and base.parent != prefix:
                (self._all_but_dot_files if (base / "conda-meta").is_dir() else self.expose)(base)


def _local(text: str) -> Path | None:
    """A network path is dropped before it is looked at."""
    if not reach.is_plain(path := os.path.normpath(text or ".")):
        return None
    return Path(real) if reach.is_plain(real := os.path.realpath(path)) else None
