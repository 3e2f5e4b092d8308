"""Find the programs that a user has installed, and the least of the disk that they need to run.

A folder on PATH is rarely enough: a program's libraries lie beside it, and it may be a link into another
installation. The folder above it is often too much: it may be a project, or hold a token. So each known
layout contributes its own parts, and an unknown one only the usual parts of a prefix.
"""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from moorage.confinement.interface import Tools
from moorage.model.files import is_within

SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")

_SYSTEM = tuple(map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib64")))
_STORES = tuple(map(Path, ("/opt", "/nix/store", "/gnu/store", "/home/linuxbrew/.linuxbrew")))
_NEVER_WITHIN = tuple(map(Path, ("/proc", "/sys", "/dev", "/etc", "/private/etc", "/System/Volumes")))
_NEVER_WHOLE = tuple(map(Path, ("/home", "/root", "/tmp", "/var/tmp", "/run", "/mnt", "/media", "/srv")))
_NEVER_WHOLE += tuple(map(Path, ("/Users", "/Volumes", "/private/tmp", "/private/var/tmp")))
SECRETS = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".password-store", ".pki", ".mozilla"),
    *(".netrc", ".git-credentials", ".npmrc", ".pypirc", ".config/gh", ".config/gcloud"),
    *(".local/share/keyrings", ".cargo/credentials", ".cargo/credentials.toml", "Library/Keychains"),
)
PREFIX_PARTS = ("bin", "sbin", "lib", "lib64", "libexec", "include", "share")
# Not pyenv.d: its hook makes every `pip install` fail, by rewriting shims that a job cannot write to.
_PYENV_PARTS = ("bin", "libexec", "plugins", "shims", "versions", "version")
RUSTUP_PARTS = ("toolchains", "settings.toml", "update-hashes")


def discover_tools(environ: Mapping[str, str], private: Sequence[Path]) -> Tools:
    """The tools of a shell with these variables. It reads the disk, so call it in a thread."""
    if sys.platform == "win32":
        from moorage.confinement.windows import tools

        return tools.discover_tools(environ, private)
    home = _absolute(environ.get("HOME")) or Path.home()
    search = _Search(home, private)
    for store in _STORES:
        search.expose(store)
    entries = [_absolute(entry) for entry in environ.get("PATH", "").split(os.pathsep)]
    path = [str(entry) for entry in entries if entry and search.programs(entry)]
    env = {"PATH": os.pathsep.join(dict.fromkeys([*path, *SYSTEM_PATH]))}

    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME", "GOROOT"):
        if (prefix := _absolute(environ.get(name))) and search.programs(prefix / "bin"):
            env[name] = str(prefix)

    pyenv = _absolute(environ.get("PYENV_ROOT")) or home / ".pyenv"
    if str(pyenv / "shims") in path:
        env["PYENV_ROOT"] = str(pyenv)

    # CARGO_HOME stays unset: cargo then writes under the job's own HOME, and finds no credentials there.
    rustup = _absolute(environ.get("RUSTUP_HOME")) or home / ".rustup"
    if any(os.path.exists(f"{entry}/rustup") for entry in path) and search.parts(rustup, RUSTUP_PARTS):
        env["RUSTUP_HOME"] = str(rustup)

    user_base = _absolute(environ.get("PYTHONUSERBASE")) or home / ".local"
    if search.parts(user_base, [str(found) for found in user_base.glob("lib*/python*/site-packages")]):
        env["PYTHONUSERBASE"] = str(user_base)

    env |= {name: environ[name] for name in ("PYENV_VERSION", "RUSTUP_TOOLCHAIN") if environ.get(name)}
    return Tools(roots=search.roots(), env=tuple(sorted(env.items())))


class _Search:
    def __init__(self, home: Path, private: Sequence[Path]) -> None:
        homes = {_real(home), _real(Path(os.path.expanduser("~")))}
        self._private = [_real(path) for path in private]
        self._secrets = [_real(each / name) for each in homes for name in SECRETS]
        self._mixed = [
            *_NEVER_WHOLE,
            *(each / name for each in homes for name in ("", ".local/share", ".config", ".cache", "Library")),
        ]
        kept = *self._mixed, *self._secrets
        self._holders = {folder for each in kept for folder in (each, *each.parents)}
        self._found: set[Path] = set()
        self._scanned: set[Path] = set()

    def roots(self) -> tuple[str, ...]:
        return tuple(sorted(str(path) for path in self._found if not self._is_covered(path)))

    def expose(self, path: Path) -> bool:
        """Add one file or folder if it is safe to show. Return whether a job will see it."""
        real = _real(path)
        if not (os.path.isdir(real) or os.path.isfile(real)):
            return False
        if _within(real, [*self._private, *self._secrets, *_NEVER_WITHIN]):
            return False
        if real in self._holders:
            return False
        if not (_within(path, _SYSTEM) and _within(real, _SYSTEM)):
            self._found.add(path)
        return True

    def parts(self, prefix: Path, names: Sequence[str]) -> bool:
        exposed = [self.expose(prefix / name) for name in names]
        return any(exposed)

    def programs(self, folder: Path) -> bool:
        """Add a folder of programs, with all that they need."""
        if not os.path.isdir(folder) or not self.expose(folder):
            return False
        if folder in self._scanned:
            return True
        self._scanned.add(folder)
        real = _real(folder)
        if not _within(real, _SYSTEM):
            self._installation(folder)
            self._installation(real)
        elif not real.is_relative_to("/usr/local"):
            return True  # The distribution's own links stay within the system, and there are thousands.
        for name in _names(folder):
            self._follow(folder / name)
        return True

    def _follow(self, program: Path) -> None:
        """Add the installation at each step of a chain of links."""
        seen = set()
        while os.path.islink(program) and program not in seen:
            seen.add(program)
            target = Path(os.path.normpath(_real(program.parent) / os.readlink(program)))
            if not os.path.isfile(target) or not os.access(target, os.X_OK):
                return
            if target.parent != program.parent and not self.expose(target):
                return
            if "node_modules" in target.parts:
                self.expose(Path(*target.parts[: target.parts.index("node_modules") + 1]))
            elif target.parent.name == "bin" and not _within(target, _SYSTEM):
                self.programs(target.parent)
            program = target

    def _installation(self, folder: Path) -> None:
        prefix = folder.parent
        if os.path.isfile(prefix / "pyvenv.cfg"):
            self._virtual_environment(prefix)
        elif folder.name == "shims" and os.path.isdir(prefix / "versions"):
            self.parts(prefix, _PYENV_PARTS)
        elif folder.name == ".bin" and prefix.name == "node_modules":
            self.expose(prefix)
        elif any(kept.is_relative_to(_real(prefix)) for kept in self._mixed):
            return  # What lies beside ~/bin or ~/.local/bin is the user's data, not an installation.
        elif any(os.path.exists(prefix / mark) for mark in ("conda-meta", "lib/jvm.cfg", "pkg/tool")):
            # Conda, a JDK and Go spread over the whole prefix. Dot files such as .condarc hold tokens.
            self.parts(prefix, [name for name in _names(prefix) if not name.startswith(".")])
        elif folder.name in ("bin", "sbin"):
            self.parts(prefix, PREFIX_PARTS)

    def _virtual_environment(self, prefix: Path) -> None:
        # Never the folder itself, which `python -m venv .` makes the root of a project.
        self.parts(prefix, (*PREFIX_PARTS, "pyvenv.cfg"))
        try:
            lines = (prefix / "pyvenv.cfg").read_text(errors="replace").splitlines()
        except OSError:
            return
        for line in lines:
            key, _, value = line.partition("=")
            if key.strip() == "home" and (base := _absolute(value.strip())):
                self.programs(base)

    def _is_covered(self, path: Path) -> bool:
        real = _real(path)
        return any(parent in self._found and real.is_relative_to(_real(parent)) for parent in path.parents)


def _absolute(text: str | None) -> Path | None:
    return Path(os.path.normpath(text)) if text and os.path.isabs(text) else None


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _within(path: Path, folders: Sequence[Path]) -> bool:
    return is_within(str(path), *map(str, folders))


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
