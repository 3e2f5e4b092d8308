"""Services under launchd: a daemon with an account of its own, or a user's agent."""

import html
import os
import plistlib
import pwd
import re
import sys
import time
from functools import partial
from pathlib import Path

from moorage.installers import places, programs
from moorage.installers.interface import RESTART_SECONDS, STOP_SECONDS, Service, Undo
from moorage.model.errors import MoorageError
from moorage.web.client.home import Home

assert sys.platform != "win32"

LIBRARY = Path("/Library")
ROLE_IDS = range(499, 449, -1)
"""What macOS keeps for others' role accounts. An upgrade may take any lower id for itself."""
LOOK_SECONDS = 0.2
# launchd's own leaves out all that a user installs.
_DAEMONS_PATH = "/opt/homebrew/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"


def plist_text(service: Service, account: str | None) -> str:
    """With no `account`, it is a user's agent."""
    keys: dict[str, object] = {
        "Label": _label(service.role),
        "ProgramArguments": service.command,
        "EnvironmentVariables": {"PATH": _DAEMONS_PATH} | dict(service.env),
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ThrottleInterval": RESTART_SECONDS,
        "ExitTimeOut": STOP_SECONDS,
        # Every other type has its CPU and disk throttled, and its jobs' too.
        "ProcessType": "Interactive",
        # For what goes wrong before the service has opened its own log.
        "StandardErrorPath": str(_stderr_file(service, system=bool(account))),
    }
    if account:
        keys |= {"UserName": account, "GroupName": account}
    return plistlib.dumps(keys).decode()


def _stderr_file(service: Service, *, system: bool) -> Path:
    """launchd opens it at each start, perhaps as root. So a daemon's is where it cannot put a link."""
    return (service.home.parent if system else service.home) / f"{service.role}.stderr"


class Launchd:
    def __init__(self, system: bool) -> None:
        self.system = system
        self._folder = LIBRARY / "LaunchDaemons" if system else Path.home() / "Library/LaunchAgents"
        self._domain = "system" if system else f"gui/{os.geteuid()}"

    def home(self, role: str) -> Path:
        return LIBRARY / "Application Support/Moorage" / role if self.system else Home().path

    def installed_home(self, role: str) -> Path:
        found = re.search(r"<string>--home=([^<]*)", self.read(role) or "")
        return Path(html.unescape(found[1])) if found else self.home(role)

    def account(self, role: str) -> str:
        return f"_moorage_{role}" if self.system else pwd.getpwuid(os.geteuid()).pw_name

    def log(self, role: str) -> str:
        return str(self.installed_home(role) / f"{role}.log")

    def check_rights(self) -> None:
        if self.system:
            places.require_root()

    def define(self, service: Service) -> str:
        return plist_text(service, self.account(service.role) if self.system else None)

    def prepare(self, service: Service, undo: Undo) -> None:
        if self.system:
            name = self.account(service.role)
            places.make_accounts_home(service, name, ids := _make_account(name, undo), undo)
            if not (file := _stderr_file(service, system=True)).exists():
                file.touch(0o600)
                undo.append(file.unlink)
            os.chown(file, *ids)
        elif programs.attempt("launchctl", "print", self._domain).returncode:
            raise MoorageError(
                "a user's service runs only while that user is logged in at this Mac's screen, and you are "
                "not; log in there, or install it for the whole system with sudo"
            )
        else:
            places.make_own_home(service.home, undo)
        places.make_folders(self._folder, undo)

    def read(self, role: str) -> str | None:
        return places.read_definition(self._file(role))

    def write(self, role: str, definition: str) -> None:
        places.write_definition(self._file(role), definition)
        programs.run("launchctl", "enable", self._target(role))  # launchd remembers a `disable` for ever.

    def remove(self, role: str) -> None:
        self._file(role).unlink(missing_ok=True)

    def start(self, role: str) -> None:
        if self._printed(role) is None:
            programs.run("launchctl", "bootstrap", self._domain, self._file(role))
        else:
            programs.run("launchctl", "kickstart", self._target(role))

    def stop(self, role: str) -> None:
        # It fails if the job is not loaded, and may return while the job is still on its way out.
        done = programs.attempt("launchctl", "bootout", self._target(role))
        deadline = time.monotonic() + STOP_SECONDS + RESTART_SECONDS
        while self._printed(role) is not None:
            if time.monotonic() > deadline:
                raise MoorageError(f"launchd has not stopped the {role}: {programs.complaint(done)}")
            time.sleep(LOOK_SECONDS)

    def is_enabled(self, role: str) -> bool:
        listed = programs.attempt("launchctl", "print-disabled", self._domain).stdout
        return not re.search(rf'"{re.escape(_label(role))}" => (disabled|true)', listed)

    def keep_disabled(self, role: str, undo: Undo) -> None:
        undo.append(partial(programs.run, "launchctl", "disable", self._target(role)))

    def is_running(self, role: str) -> bool:
        return bool(re.search(r"^\s*pid = \d+$", self._printed(role) or "", re.MULTILINE))

    def _file(self, role: str) -> Path:
        return self._folder / f"{_label(role)}.plist"

    def _target(self, role: str) -> str:
        return f"{self._domain}/{_label(role)}"

    def _printed(self, role: str) -> str | None:
        done = programs.attempt("launchctl", "print", self._target(role))
        return None if done.returncode else done.stdout


def _label(role: str) -> str:
    return f"moorage.{role}"


def _ids(path: str, key: str) -> dict[str, int]:
    listed = programs.run("dscl", ".", "-list", path, key)
    return {name: int(number) for name, number in re.findall(r"^(.+?)\s+(-?\d+)$", listed, re.MULTILINE)}


def _make_account(name: str, undo: Undo) -> tuple[int, int]:
    """A hidden user that cannot log in, and its group. Returns their ids."""
    users, groups = _ids("/Users", "UniqueID"), _ids("/Groups", "PrimaryGroupID")
    taken = {*users.values(), *groups.values()}
    free = next((number for number in ROLE_IDS if number not in taken), None)
    user, group = users.get(name, free), groups.get(name, free)
    if user is None or group is None:
        raise MoorageError(f"this Mac has no id left for a role account; make {name} and its group by hand")
    if name not in groups:
        _create(f"/Groups/{name}", undo, PrimaryGroupID=group, Password="*")
    if name not in users:
        closed = {"Password": "*", "UserShell": "/usr/bin/false", "NFSHomeDirectory": "/var/empty"}
        _create(f"/Users/{name}", undo, UniqueID=user, PrimaryGroupID=group, IsHidden=1, **closed)
    return user, group


def _create(record: str, undo: Undo, **values: object) -> None:
    programs.run("dscl", ".", "-create", record)
    undo.append(partial(programs.run, "dscl", ".", "-delete", record))
    for key, value in values.items():
        programs.run("dscl", ".", "-create", record, key, value)
