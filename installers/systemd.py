"""Services under systemd: a system unit with an account of its own, or a user's unit that lingers."""

import grp
import os
import pwd
import re
import sys
import time
from functools import partial
from pathlib import Path

from platformdirs import user_config_path

from moorage.installers import places, programs
from moorage.installers.interface import FORMAT, RESTART_SECONDS, STOP_SECONDS, Service, Undo
from moorage.model import subordinate_ids
from moorage.model.errors import MoorageError
from moorage.web.client.home import Home

assert sys.platform != "win32"

HOMES = Path("/var/lib/moorage")
MANAGER_SECONDS = 30
LOOK_SECONDS = 0.2
_UNITS = Path("/etc/systemd/system")
_LINGERING = Path("/var/lib/systemd/linger")
_ID_TABLES = {"--add-subuids": Path("/etc/subuid"), "--add-subgids": Path("/etc/subgid")}
_DEVICE_GROUPS = "kvm", "render"

_FOR_SANDBOXES = """\
# The node makes a cgroup for each job, and ends its jobs itself when it is told to stop.
Delegate=yes
KillMode=mixed
OOMPolicy=continue
TasksMax=infinity
# Add no hardening here. Protect*= and Private*= cover parts of /proc, so that no sandbox can mount its own;
# Restrict*= and SystemCallFilter= deny the calls that build one; NoNewPrivileges= stops Podman's newuidmap.
"""
_WITHOUT_SANDBOXES = """\
NoNewPrivileges=yes
PrivateDevices=yes
ProtectControlGroups=yes
ProtectKernelTunables=yes
ProtectSystem=full
RestrictNamespaces=yes
"""


def unit_text(service: Service, account: str | None, groups: tuple[str, ...] = ()) -> str:
    """With no `account`, it is a user's unit."""
    program, *words = service.command
    if re.search(r"""["'\\]""", program):
        raise MoorageError(
            f"systemd runs no program with a quote or a backslash in its path, as {program} has; "
            "install Moorage in another folder"
        )
    lines = [
        f"# Written by `moorage service install` (format {FORMAT}), which replaces it each time.",
        "# `systemctl edit` makes changes that last.",
        "[Unit]",
        f"Description=Moorage {service.role}",
    ]
    if account:
        lines += ["Wants=network-online.target", "After=network-online.target"]
        lines += [f"RequiresMountsFor={_quoted(str(service.home))}"]
    lines += [
        *("", "[Service]", "Type=exec"),
        # After a colon, `$` is only text.
        f"ExecStart={' '.join(map(_quoted, [f':{program}', *words]))}",
        *(f"Environment={_quoted(f'{name}={value}')}" for name, value in service.env),
        *([f"User={account}"] if account else []),
        *([f"SupplementaryGroups={' '.join(groups)}"] if groups else []),
        f"SyslogIdentifier=moorage-{service.role}",
        *("Restart=on-failure", f"RestartSec={RESTART_SECONDS}", f"TimeoutStopSec={STOP_SECONDS}"),
        _FOR_SANDBOXES if service.runs_jobs else _WITHOUT_SANDBOXES if account else "",
        *("[Install]", f"WantedBy={'multi-user' if account else 'default'}.target", ""),
    ]
    return "\n".join(lines)


def _quoted(word: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", word).replace("%", "%%") + '"'


class Systemd:
    def __init__(self, system: bool) -> None:
        self.system = system
        self._folder = _UNITS if system else user_config_path() / "systemd/user"
        self._scope = () if system else ("--user",)
        # After `su` or `sudo -u` it is not set, or is another's, though the user's systemd may be running.
        self._env = os.environ | {"XDG_RUNTIME_DIR": f"/run/user/{os.geteuid()}"}

    def home(self, role: str) -> Path:
        return HOMES / role if self.system else Home().path

    def installed_home(self, role: str) -> Path:
        found = re.search(r' "--home=((?:[^"\\]|\\.)*)"', self.read(role) or "")
        return Path(re.sub(r"[\\%](.)", r"\1", found[1])) if found else self.home(role)

    def account(self, role: str) -> str:
        return f"moorage-{role}" if self.system else pwd.getpwuid(os.geteuid()).pw_name

    def log(self, role: str) -> str:
        return " ".join(["journalctl", *self._scope, "-u", _unit(role)])

    def check_rights(self) -> None:
        if self.system:
            places.require_root()

    def define(self, service: Service) -> str:
        if not self.system:
            return unit_text(service, None)
        groups = tuple(name for name in _DEVICE_GROUPS if service.runs_jobs and _is_group(name))
        return unit_text(service, self.account(service.role), groups)

    def prepare(self, service: Service, undo: Undo) -> None:
        name = self.account(service.role)
        if not self.system:
            _linger(name, undo)
            self._wait_for_manager()
            places.make_folders(self._folder / "default.target.wants", undo)
            places.make_own_home(service.home, undo)
            return
        account = _make_account(name, undo)
        places.make_accounts_home(service, name, (account.pw_uid, account.pw_gid), undo)
        if service.runs_jobs:
            _give_subordinate_ids(account, undo)

    def read(self, role: str) -> str | None:
        return places.read_definition(self._folder / _unit(role))

    def write(self, role: str, definition: str) -> None:
        places.write_definition(self._folder / _unit(role), definition)
        self._call("enable", _unit(role))  # Which also has systemd read its units again.

    def remove(self, role: str) -> None:
        for link in self._folder.glob(f"*.wants/{_unit(role)}"):
            link.unlink()
        (self._folder / _unit(role)).unlink(missing_ok=True)
        self._holds("reset-failed", _unit(role))
        self._holds("daemon-reload")

    def start(self, role: str) -> None:
        self._holds("reset-failed", _unit(role))  # Or starts in quick succession are refused.
        self._call("start", _unit(role))

    def stop(self, role: str) -> None:
        self._call("stop", _unit(role))

    def is_enabled(self, role: str) -> bool:
        return self._holds("is-enabled", _unit(role))

    def keep_disabled(self, role: str, undo: Undo) -> None:
        undo.append(partial(self._call, "disable", _unit(role)))

    def is_running(self, role: str) -> bool:
        return self._holds("is-active", _unit(role))

    def _wait_for_manager(self) -> None:
        """For a user who is not logged in, `enable-linger` returns as soon as it has asked for one."""
        deadline = time.monotonic() + MANAGER_SECONDS
        while not self._holds("show-environment") and time.monotonic() < deadline:
            time.sleep(LOOK_SECONDS)

    def _call(self, *words: str) -> None:
        programs.run("systemctl", *self._scope, "--no-ask-password", *words, env=self._env)

    def _holds(self, *words: str) -> bool:
        return not programs.attempt("systemctl", *self._scope, *words, env=self._env).returncode


def _unit(role: str) -> str:
    return f"moorage-{role}.service"


def _is_group(name: str) -> bool:
    try:
        grp.getgrnam(name)
    except KeyError:
        return False
    return True


def _linger(name: str, undo: Undo) -> None:
    if (_LINGERING / name).exists():
        return
    if (done := programs.attempt("loginctl", "--no-ask-password", "enable-linger", name)).returncode:
        raise MoorageError(
            "the service would end when you log out, and you may not change that: "
            f"{programs.complaint(done)}\n"
            f"Run `sudo loginctl enable-linger {name}` first, or install it for the whole system with sudo."
        )
    undo.append(partial(programs.run, "loginctl", "--no-ask-password", "disable-linger", name))


def _make_account(name: str, undo: Undo) -> pwd.struct_passwd:
    try:
        return pwd.getpwnam(name)
    except KeyError:
        group = ("--gid", name) if _is_group(name) else ("--user-group",)
        shell = programs.find("nologin") or "/bin/false"
    # Its HOME is the folder above its Moorage home, which must not be anyone's HOME.
    programs.run(
        "useradd", "--system", *group, "--no-create-home", "--home-dir", HOMES, "--shell", shell, name
    )
    undo.append(partial(programs.run, "userdel", name))
    return pwd.getpwnam(name)


def _give_subordinate_ids(account: pwd.struct_passwd, undo: Undo) -> None:
    """For the users inside its containers. `usermod` locks the tables, but does not look for an overlap."""
    tables = {
        flag: subordinate_ids.ranges(places.read_definition(file) or "") for flag, file in _ID_TABLES.items()
    }
    taken = [(first, count) for rows in tables.values() for _, first, count in rows]
    taken += [(user.pw_uid, 1) for user in pwd.getpwall()] + [(group.gr_gid, 1) for group in grp.getgrall()]
    for flag, rows in tables.items():
        if any(owner in (account.pw_name, str(account.pw_uid)) for owner, _, _ in rows):
            continue
        file = _ID_TABLES[flag]
        if (first := subordinate_ids.first_free(taken)) is None:
            raise MoorageError(f"{file} has no room left; give {account.pw_name} 65536 ids there by hand")
        if not file.exists():  # `usermod` takes that to mean that the system has no such ids.
            places.write_definition(file, "")
            undo.append(file.unlink)
        span = f"{first}-{first + subordinate_ids.COUNT - 1}"
        programs.run("usermod", flag, span, account.pw_name)
        undo.append(partial(programs.run, "usermod", flag.replace("add", "del"), span, account.pw_name))
