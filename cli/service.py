"""`moorage service`: a daemon that starts with the machine."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from shlex import quote
from typing import Any

import click
from click.core import ParameterSource

from moorage.cli import serve
from moorage.cli.flags import json_flag
from moorage.cli.groups import InGivenOrder
from moorage.cli.terminal import screen
from moorage.installers import services
from moorage.installers.interface import FORMAT, ROLES, Init
from moorage.model.errors import MoorageError, UsageError

_ROLE = click.Choice(ROLES)
_SYSTEM = click.Option(
    ["--system"], is_flag=True, help="For the whole system, under an account of its own. Root's default."
)


@click.group(cls=InGivenOrder)
def service() -> None:
    """Have a node or the coordinator start with the machine, and again if it fails.

    \b
      moorage service install node --join-file code.txt --cpus 4
    """


@service.group(cls=InGivenOrder)
def install() -> None:
    """Install and start a service, in place of any earlier one. With sudo, it is for the whole system.

    \b
      moorage service install coordinator --with-node
    """


def _flags_of(daemon: click.Command) -> list[click.Parameter]:
    return [*(each for each in daemon.params if not getattr(each, "hidden", False)), _SYSTEM]


@install.command("coordinator", params=_flags_of(serve.coordinator))
def install_coordinator(system: bool, **flags: Any) -> None:
    """Run the coordinator as a service. It takes the flags of `moorage coordinator`.

    \b
      moorage service install coordinator --with-node
    """
    init = _install("coordinator", system, flags, None)
    if init.system:
        home = quote(str(init.home("coordinator")))
        screen.note(
            f"to add a node: sudo -u {init.account('coordinator')} env MOORAGE_HOME={home} moorage join-code"
        )


@install.command("node", params=_flags_of(serve.node))
def install_node(system: bool, code: str | None, join_file: Any, **flags: Any) -> None:
    """Run a node as a service. It takes the flags of `moorage node`, and keeps the code out of the service.

    \b
      moorage service install node --join-file code.txt --cpus 4
    """
    decoded = serve.join_code(code, join_file)
    _install("node", system, flags, decoded and decoded.encode().encode())


def _install(role: str, system: bool, flags: dict[str, Any], code: bytes | None) -> Init:
    init = _init(system)
    described = services.describe(init, role, _words(flags))
    if init.system and os.environ.get("MOORAGE_HOME"):
        screen.note("a service for the whole system does not use MOORAGE_HOME")
    report = services.install(init, described, code)
    if report.state == "joining":
        screen.note(f"the service is installed, and says: {report.detail}")
    else:
        screen.note(f"the {role} is running as {init.account(role)}, with its home in {described.home}")
    screen.note(f"for its log, see {init.log(role)}")
    return init


def _init(system: bool) -> Init:
    return services.find_inits()[-1 if system else 0]


def _words(flags: dict[str, Any]) -> list[str]:
    """The flags that were given, as they were understood: a path is absolute by now."""
    context, words = click.get_current_context(), []
    for flag in context.command.params:
        if flag.name in flags and context.get_parameter_source(flag.name) == ParameterSource.COMMANDLINE:
            for value in flags[flag.name] if flag.multiple else [flags[flag.name]]:
                text = "=".join(value) if isinstance(value, tuple) else value
                words.append(flag.opts[-1] if value is True else f"{flag.opts[-1]}={text}")
    return words


@service.command(params=[_SYSTEM])
@click.argument("role", type=_ROLE)
def uninstall(role: str, system: bool) -> None:
    """Stop and remove a service. Its identity and data stay, so installing it again needs no code.

    \b
      moorage service uninstall node
    """
    init = _init(system)
    if init.read(role) is None:
        if not init.system and _init(True).read(role) is not None:
            raise MoorageError(f"the {role} service is for the whole system; run this again with sudo")
        screen.note(f"no {role} service is installed for {'the system' if init.system else 'this user'}")
        return
    home = services.uninstall(init, role)
    screen.note(f"the service is removed; its identity and data are still in {home}")


@service.command()
@json_flag
def status(as_json: bool) -> int:
    """List the services. It exits 1 unless there is one, and all are running.

    \b
      moorage service status
    """
    found = [
        {
            "role": role,
            "scope": "system" if init.system else "user",
            **services.examine(init, role)._asdict(),
            "account": init.account(role),
            "home": str(init.installed_home(role)),
            "log": init.log(role),
        }
        for init in services.find_inits()
        for role in ROLES
        if init.read(role) is not None
    ]
    if as_json:
        screen.json(found)
    elif found:
        columns = "role", "scope", "state", "home", "detail"
        screen.table([name.upper() for name in columns], ([row[name] for name in columns] for row in found))
    else:
        screen.note("no service is installed; `moorage service install` adds one")
    return int({row["state"] for row in found} != {"running"})


@service.command(hidden=True, context_settings={"allow_interspersed_args": False})
@click.option("--format", "version", type=int, default=FORMAT, hidden=True)
@click.option("--home", type=Path, required=True, hidden=True)
@click.argument("role", type=_ROLE)
@click.argument("words", nargs=-1)
def run(version: int, home: Path, role: str, words: tuple[str, ...]) -> None:
    """What the init system starts.

    \b
      moorage service run --home /var/lib/moorage/node node --cpus 4
    """
    from moorage.cli import service_process

    if version > FORMAT:
        raise UsageError("this service was installed by a newer Moorage; install it again")
    service_process.run(home, role, list(words))


@service.command(hidden=True)
@click.argument("event", type=click.Choice(("replacing", "installed", "removing")))
@click.argument("properties", nargs=-1)
def hook(event: str, properties: tuple[str, ...]) -> None:
    """What a package runs as it comes and goes. Windows Installer adds its properties.

    \b
      moorage service hook installed
    """
    from moorage.installers import hooks, programs

    try:
        if event == "replacing":
            hooks.stop_services()
        elif event == "removing":
            hooks.remove_services()
        else:
            hooks.start_services()
            with hooks.request_to_join(properties) as request:
                if request:
                    words = ["--system", "--join", request.code, *request.flags]
                    with install_node.make_context("moorage service install node", words) as context:
                        install_node.invoke(context)
    except (MoorageError, OSError, click.ClickException) as error:
        if sys.platform == "win32":
            # Windows Installer keeps no program's output.
            entry = "/L", "APPLICATION", "/T", "ERROR", "/ID", 1, "/SO", "Moorage"
            with suppress(MoorageError):
                programs.attempt("eventcreate", *entry, "/D", f"Moorage's installer failed: {error}")
        raise
