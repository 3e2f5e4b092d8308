"""Installing and removing a service, the same way under every init."""

import os
import re
import shutil
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from moorage.confinement.tool_variables import TOOL_VARIABLES
from moorage.installers.handover import Handover, Report
from moorage.installers.interface import Init, Service, Undo
from moorage.model.errors import MoorageError, UsageError

START_SECONDS = 300
"""A coordinator may first have to back up its record, and migrate it."""
LOOK_SECONDS = 0.1
ASK_SECONDS = 2
"""When the init is first asked whether a service that has said nothing is still there. The pauses then grow,
since on a slow machine the asking itself holds the service up."""

# Neither a unit nor a plist can hold these.
_UNSTORABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff\ufdd0-\ufdef\ufffe\uffff]")


def find_inits() -> list[Init]:
    """The one that this user's services go to, and then any other that may hold one."""
    if sys.platform == "win32":
        from moorage.installers.windows.manage import WindowsServices

        return [WindowsServices()]
    elif sys.platform == "darwin":
        from moorage.installers.launchd import Launchd

        return [Launchd(False), Launchd(True)] if os.geteuid() else [Launchd(True)]
    else:
        from moorage.installers.systemd import Systemd

        if not os.path.isdir("/run/systemd/system"):
            raise MoorageError(
                "this machine does not run systemd, which a service needs on Linux. "
                "Have its own init, or the container, run `moorage node` or `moorage coordinator`."
            )
        return [Systemd(False), Systemd(True)] if os.geteuid() else [Systemd(True)]


def describe(init: Init, role: str, flags: Sequence[str]) -> Service:
    """A user's service gets the tools of the shell that installs it, as a node started there would."""
    names = () if init.system else sorted({*TOOL_VARIABLES} & {*os.environ} - {"HOME"})
    env = tuple((name, os.environ[name]) for name in names)
    # Not its real path, which would leave a virtual environment behind. -P keeps out the current folder.
    python = sys.executable, "-I" if sys.flags.isolated else "-P", "-X", "utf8"
    service = Service(role, init.home(role), python, tuple(flags), env)
    for text in *service.command, *map("=".join, env):
        if _UNSTORABLE.search(text):
            raise UsageError(
                f"a service cannot be given {text[:200]!r}, which holds a control character or is not "
                "UTF-8; rename that"
            )
    return service


def install(init: Init, service: Service, code: bytes | None) -> Report:
    """Put it in place of any earlier one, and see it start. If that fails, all is as it was."""
    role, handover = service.role, Handover(service.home, service.role)
    init.check_rights()
    if role == "node" and not (code or handover.code() or handover.has_joined()):
        raise UsageError(
            f"the node of {service.home} has not joined a fleet; "
            "add --join-file or --join, with a code from `moorage join-code`"
        )
    definition, earlier = init.define(service), init.read(role)
    undo: Undo = []
    try:
        init.prepare(service, undo)
        if earlier is not None:
            if not init.is_enabled(role):  # Undone after the start: launchd and Windows start none such.
                init.keep_disabled(role, undo)
            if init.is_running(role):
                undo.append(partial(init.start, role))
            init.stop(role)
        undo.append(partial(init.remove, role) if earlier is None else partial(init.write, role, earlier))
        if code is not None:
            undo.append(partial(handover.set_code, handover.code()))
            handover.set_code(code)
        undo.append(partial(handover.set_report, None))
        handover.set_report(None)
        init.write(role, definition)
        undo.append(partial(init.stop, role))
        init.start(role)
        return _first_report(init, role, handover)
    except BaseException as error:
        if left := _take_back(undo):
            raise MoorageError(f"{error}\nNot all of the install could be undone: {left}") from error
        if isinstance(error, MoorageError) and undo:
            outcome = "Nothing is installed." if earlier is None else "The service is as it was before."
            raise type(error)(f"{error}\n{outcome}") from error
        raise


def uninstall(init: Init, role: str) -> Path:
    """Returns the home, which stays, as does the account that owns it."""
    init.check_rights()
    handover = Handover(home := init.installed_home(role), role)
    init.stop(role)
    init.remove(role)
    handover.set_report(None)
    if role == "node":
        handover.set_code(None)
    return home


def examine(init: Init, role: str) -> Report:
    """Besides what a service reports, it may be `starting` or `stopped`."""
    home, running = init.installed_home(role), init.is_running(role)
    report = Handover(home, role).report()
    if not running:
        return report if report and report.state == "failed" else Report("stopped")
    try:
        os.listdir(home)  # On Windows, `os.access` does not look at the access list.
    except OSError:
        return Report("running", "whether it has joined shows only to an admin" * (role == "node"))
    return report or Report("starting")


def discard_new_home(home: Path) -> None:
    """For one that this install made. A node that did join has spent its code, and keeps what that bought."""
    if Handover(home, "node").has_joined():
        raise MoorageError(f"{home} is kept, since its node has joined")
    shutil.rmtree(home)


def _first_report(init: Init, role: str, handover: Handover) -> Report:
    started = time.monotonic()
    ask_at, missed = started + ASK_SECONDS, 0
    while not (report := handover.report()):
        now = time.monotonic()
        if now > started + START_SECONDS:
            raise MoorageError(f"the {role} did not start within {START_SECONDS} s; see {init.log(role)}")
        if missed > 1:  # Once may be an init that has yet to start it.
            raise MoorageError(f"the {role} ended as soon as it started; see {init.log(role)}")
        if now > ask_at:
            missed = 0 if init.is_running(role) else missed + 1
            ask_at = time.monotonic() + (ASK_SECONDS if missed else now - started)
        time.sleep(LOOK_SECONDS)
    if report.state == "failed":
        raise MoorageError(report.detail)
    return report


def _take_back(undo: Undo) -> str:
    """Newest first. A step may rest on those after it, so the first that fails ends it."""
    try:
        for step in reversed(undo):
            step()
    except (MoorageError, OSError) as error:
        return str(error)
    return ""
