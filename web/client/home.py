"""A Moorage home: its files, and how a command finds its coordinator or starts a private one.

A daemon holds `daemon.lock` for as long as it lives, and only then is `daemon.json` believed: a stale
port may by now be another user's, and must not be sent the token. Commands that find no daemon queue on
`start.lock`, so of any number of them exactly one starts it.
"""

import json
import os
import signal
import sys
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

from moorage.model.errors import MoorageError, ShutDownError
from moorage.model.settings import Settings, parse_settings
from moorage.runtime import system

HOME_VERSION = 1
READY = "ready"
STOP_SECONDS = 60


def check_coordinator_can_run() -> None:
    if system.NAME == "windows":
        raise MoorageError(
            "on Windows the coordinator runs in WSL2 or a container. Start `moorage coordinator "
            "--remote-api` there or on another machine. Then set MOORAGE_URL here to its address, such as "
            "https://localhost:7443, and MOORAGE_TOKEN to what `moorage token create NAME` prints there"
        )


class Home:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        if not (path := path or os.environ.get("MOORAGE_HOME")):
            from platformdirs import user_data_dir

            path = user_data_dir("moorage", appauthor=False)
        self.path = Path(os.path.realpath(os.path.expanduser(path)))
        self.config_file = self.path / "config.toml"
        self.token_file = self.path / "token"
        self.daemon_file = self.path / "daemon.json"
        self.log_file = self.path / "daemon.log"
        self.fleet_file = self.path / "fleet"
        """Present once `moorage coordinator` has taken the home over."""

    def create(self) -> None:
        try:
            self.path.mkdir(system.FOLDER_MODE, parents=True, exist_ok=True)
            if Path.home().is_relative_to(self.path) or not system.make_private(self.path):
                raise MoorageError(
                    f"{self.path} is shared or not yours; give MOORAGE_HOME a folder of its own"
                )
            with self.lock("version.lock"), open(self.path / "version", "a+") as file:
                file.seek(0)
                if not (version := file.read().strip()):
                    file.write(f"{HOME_VERSION}\n")
                elif version != str(HOME_VERSION):
                    raise MoorageError(f"{self.path} was written by a newer Moorage; upgrade this one")
        except OSError as error:
            raise MoorageError(f"cannot use {self.path} as Moorage's home: {error.strerror}") from None

    def settings(self) -> Settings:
        try:
            return parse_settings(self.config_file.read_bytes(), str(self.config_file))
        except (FileNotFoundError, NotADirectoryError):
            return Settings()
        except OSError as error:
            raise MoorageError(f"cannot read {self.config_file}: {error.strerror}") from None

    def lock(self, name: str, *, wait: bool = True, shared: bool = False) -> AbstractContextManager[bool]:
        return system.locked(self.path / name, wait=wait, shared=shared)

    def is_held(self) -> bool:
        """Whether a daemon is starting, running or stopping here."""
        try:
            with self.lock("daemon.lock", wait=False, shared=True) as free:
                return not free
        except (FileNotFoundError, NotADirectoryError):
            return False

    def daemon(self) -> dict[str, Any] | None:
        """The running daemon's `pid`, `api_url` and whether it is `private`."""
        try:
            found: dict[str, Any] | None = (
                json.loads(self.daemon_file.read_bytes()) if self.is_held() else None
            )
        except FileNotFoundError:
            return None
        return found

    def stop(self, *, locked: bool = False) -> bool:
        """Stop the daemon and wait until it is gone. Returns whether there was one."""
        if not self.is_held():
            return False
        with nullcontext() if locked else self.lock("start.lock"):
            if daemon := self.daemon():
                with suppress(ProcessLookupError):
                    os.kill(daemon["pid"], signal.SIGTERM)
            self._wait_until_free()
        return True

    def _wait_until_free(self) -> None:
        deadline = time.monotonic() + STOP_SECONDS
        while self.is_held():
            if time.monotonic() > deadline:
                raise MoorageError(
                    f"the coordinator has not stopped in {STOP_SECONDS} s; see {self.log_file}"
                )
            time.sleep(0.01)

    def start_private(self, *, only_after_crash: bool = False) -> str:
        """Make sure that a daemon runs, unless a real fleet has the home. Returns a note for the user."""
        import subprocess

        check_coordinator_can_run()
        self.create()
        with self.lock("start.lock"):
            if self.daemon() or self.fleet_file.exists():
                return ""
            self._wait_until_free()
            if only_after_crash and not self.daemon_file.exists():  # A crash leaves that file behind.
                raise ShutDownError(
                    "the coordinator was shut down; `moorage wait ID` takes its work up again"
                )
            with open(self.log_file, "ab") as log:
                # -P keeps the user's folder, which may be hostile, off the daemon's import path.
                started = subprocess.run(
                    [sys.executable, "-P", "-m", "moorage", "coordinator", "--private"],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    cwd=self.path,
                    env=os.environ | {"MOORAGE_HOME": str(self.path)},
                    start_new_session=True,
                )
        verdict, _, note = started.stdout.decode(errors="replace").partition("\n")
        if verdict != READY:
            raise MoorageError(f"the coordinator did not start: {verdict or f'see {self.log_file}'}")
        return note.strip()
