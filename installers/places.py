"""The files and folders of a service under systemd or launchd."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

from moorage.installers import programs
from moorage.installers.interface import Service, Undo
from moorage.installers.services import discard_new_home
from moorage.model.errors import MoorageError
from moorage.runtime.files import write_whole
from moorage.web.client.home import Home

assert sys.platform != "win32"


def require_root() -> None:
    if os.geteuid():
        raise MoorageError("a service for the whole system needs root; run this again with sudo")


def make_folders(folder: Path, undo: Undo) -> None:
    """Those that are missing, and so that any account can pass, whatever the umask."""
    for each in reversed([folder, *folder.parents]):
        if not each.is_dir():
            each.mkdir()
            undo.append(each.rmdir)
            each.chmod(0o755)


def make_own_home(home: Path, undo: Undo) -> None:
    if not home.exists():
        make_folders(home.parent, undo)
        home.mkdir(0o700)
        undo.append(partial(discard_new_home, home))
    Home(home).create()


def make_accounts_home(service: Service, account: str, ids: tuple[int, int], undo: Undo) -> None:
    _check_python(service, account, ids)
    if not (home := service.home).exists():
        make_folders(home.parent, undo)
        home.mkdir(0o700)
        undo.append(partial(discard_new_home, home))
        os.chown(home, *ids)
    elif home.stat().st_uid != ids[0]:
        raise MoorageError(f"{home} is not {account}'s; hand it over with: chown -R {account}: '{home}'")


def read_definition(file: Path) -> str | None:
    try:
        return file.read_text("utf-8", "replace")
    except FileNotFoundError:
        return None


def write_definition(file: Path, definition: str) -> None:
    write_whole(file, definition.encode())
    file.chmod(0o644)


def _check_python(service: Service, account: str, ids: tuple[int, int]) -> None:
    as_account: dict[str, Any] = {"user": ids[0], "group": ids[1], "extra_groups": [], "cwd": "/", "env": {}}
    try:
        done = programs.attempt(*service.python, "-c", "import moorage.cli.main", **as_account)
        cause = programs.complaint(done).splitlines()[-1] if done.returncode else ""
    except OSError as error:
        cause = error.strerror or str(error)
    if cause:
        raise MoorageError(
            f"the account {account} cannot run this Moorage with {service.python[0]}: {cause}. "
            "Install Moorage from its package, or where every user can read it and its Python, such as /opt."
        )
