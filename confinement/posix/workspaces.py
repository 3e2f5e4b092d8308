"""Where sessions keep their work. Only `remove` ever takes any of it away."""

import os
import re
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from moorage.confinement import trees
from moorage.confinement.interface import GrantError, SandboxError

_NAME = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9_.-]{0,127}")


class Workspaces:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._held: list[str] = []
        self._one_removal = threading.Lock()
        self._removing: str | None = None

    def prepare(self) -> None:
        """Before any sandbox is built, since a folder that comes later cannot be hidden from it."""
        with suppress(FileExistsError):
            self.folder.mkdir(mode=0o700)
        status = self.folder.lstat()
        # In a shared folder, anyone could have taken the name first.
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
            raise SandboxError(f"{self.folder} is not a folder of the node's user. Move it away.")

    @contextmanager
    def held(self, name: str) -> Iterator[None]:
        """While a sandbox has it. A live tenant could lead a removal astray with a link."""
        check_name(name)
        with self._lock:
            if name == self._removing:
                raise SandboxError(f"The workspace {name} is being removed.")
            self._held.append(name)
        try:
            yield
        finally:
            with self._lock:
                self._held.remove(name)

    def make(self, name: str, owner: tuple[int, int] | None) -> None:
        """It blocks. A sandbox must keep its tenants from replacing `work` or `home`."""
        (self.folder / name).mkdir(mode=0o700, exist_ok=True)
        for part in ("work", "home"):
            path = self.folder / name / part
            path.mkdir(mode=0o755, exist_ok=True)
            status = path.lstat()
            if not stat.S_ISDIR(status.st_mode):
                raise SandboxError(f"{path} is not a folder. Move it away.")
            if status.st_mode & 0o700 != 0o700:  # Or no command could start in it, not even chmod.
                path.chmod(stat.S_IMODE(status.st_mode) | 0o700)
            if owner and status.st_uid != owner[0]:
                # It is new, or the jobs' user has changed. The top comes last, as the sign that all is done.
                for entry, _ in trees.walk(str(path)):
                    os.lchown(f"{path}/{entry}", *owner)
                os.lchown(path, *owner)

    def remove(self, name: str) -> None:
        check_name(name)
        with self._one_removal:
            with self._lock:
                if name in self._held:
                    raise SandboxError(f"The workspace {name} is in use. Close its sandbox first.")
                self._removing = name
            try:
                trees.remove(str(self.folder / name))
            finally:
                self._removing = None


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise GrantError(f"{name!r} cannot name a workspace. Use up to 128 letters, digits, _, - and dots.")
