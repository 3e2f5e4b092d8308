"""The commands that run a daemon. They import the daemon only when it is wanted."""

from collections.abc import Callable
from typing import Any

import click

from moorage.cli.flags import CPUS, SIZE, parsed, together
from moorage.model.addresses import split_address
from moorage.model.errors import MoorageError, UsageError
from moorage.model.saved_text import encoding_of
from moorage.model.settings import LOG_FORMATS, Settings, parse_label, parse_name
from moorage.runtime.joincode import JoinCode
from moorage.web.client.home import Home, check_coordinator_can_run

_PORT = click.IntRange(0, 65535)
_SHARE = click.Path(exists=True, resolve_path=True)


def _many(*names: str, **settings: Any) -> Callable[[Any], Any]:
    return click.option(*names, multiple=True, **settings)


def _address(text: str) -> str:
    split_address(text)
    return text


_node_flags = together(
    click.option(
        "--name", type=parsed("name", parse_name), help="The node's name. The default is the machine's."
    ),
    click.option("--cpus", type=CPUS, help="Lend at most so many CPUs."),
    click.option("--memory", type=SIZE, help="Lend at most so much memory."),
    _many("--label", type=parsed("key=value", parse_label), help="A label by which --on can choose it."),
    _many("--share-read", type=_SHARE, help="A path that jobs may be granted, with --allow-read."),
    _many("--share-write", type=_SHARE, help="A path that jobs may be granted, with --allow-write."),
    _many("--share-net", metavar="HOST:PORT", help="A private address that jobs may be granted."),
)
_NODE_FLAGS = "name", "cpus", "memory", "label", "share_read", "share_write", "share_net"
_log_format = click.option("--log-format", type=click.Choice(LOG_FORMATS), help="How to write the log.")


def settings_of(home: Home, flags: dict[str, Any]) -> Settings:
    """Flags replace the single values of config.toml, and add to its lists."""
    from moorage.model.network import parse_shares

    if flags["memory"] == 0:
        raise UsageError("--memory must be more than zero")
    given = [name for name in _NODE_FLAGS if flags[name]]
    if given and not flags.get("with_node", True):
        raise UsageError(f"--{given[0].replace('_', '-')} is for the coordinator's own node; add --with-node")
    found = home.settings()
    return found._replace(
        log_format=flags["log_format"] or found.log_format,
        node_name=flags["name"] or found.node_name,
        node_cpus=flags["cpus"] or found.node_cpus,
        node_memory=flags["memory"] or found.node_memory,
        node_labels=found.node_labels + flags["label"],
        node_share_read=found.node_share_read + flags["share_read"],
        node_share_write=found.node_share_write + flags["share_write"],
        node_share_net=found.node_share_net + parse_shares(flags["share_net"]),
    )


@click.command()
@click.option(
    "--listen",
    metavar="HOST:PORT",
    default="0.0.0.0:7443",
    help="Where nodes dial in. The default is 0.0.0.0:7443.",
)
@click.option(
    "--api-port",
    type=_PORT,
    metavar="PORT",
    default=7401,
    help="The API's, on loopback. The default is 7401; 0 picks one.",
)
@click.option(
    "--console-port",
    type=_PORT,
    metavar="PORT",
    help="The console's. The default is 7400; 0 picks one, as --api-port 0 does too.",
)
@click.option(
    "--frames-port",
    type=_PORT,
    metavar="PORT",
    help="For the pages of modules. The default is 7402; 0 picks one, as --api-port 0 does too.",
)
@_many(
    "--advertise",
    type=parsed("address", _address),
    help="Where nodes can reach it, if not at its own addresses.",
)
@click.option("--no-announce", is_flag=True, help="Do not announce it on the local network by mDNS.")
@click.option(
    "--remote-api", is_flag=True, help="Let the CLI on other machines use the nodes' port, with a token."
)
@click.option(
    "--with-node", is_flag=True, help="Run jobs on this machine too. The flags below are that node's."
)
@_node_flags
@_log_format
@click.option("--private", is_flag=True, hidden=True)
def coordinator(private: bool, **flags: Any) -> None:
    """Run this home's coordinator in the foreground, taking over from a private one.

    \b
      moorage coordinator --with-node
    """
    check_coordinator_can_run()
    from moorage.cli import coordinator_process

    home = Home()
    if private:
        coordinator_process.run_private(home)
    else:
        coordinator_process.run_public(home, settings_of(home, flags), flags)


@click.command()
@click.option(
    "--join", "code", metavar="CODE", help="From `moorage join-code`. It is needed only the first time."
)
@click.option(
    "--join-file",
    type=click.File("rb"),
    metavar="FILE",
    help="A file that holds the code, which keeps it out of `ps`.",
)
@_many("--coordinator", "addresses", type=parsed("address", _address), help="Try this address first.")
@_node_flags
@_log_format
def node(code: str | None, join_file: Any, addresses: tuple[str, ...], **flags: Any) -> None:
    """Lend this machine to a fleet, in the foreground.

    \b
      moorage node --join CODE --cpus 4 --memory 8G
    """
    from moorage.cli import node_process

    home = Home()
    node_process.run(home, settings_of(home, flags), join_code(code, join_file), addresses)


def join_code(code: str | None, join_file: Any) -> JoinCode | None:
    if code is not None and join_file is not None:
        raise UsageError("give --join or --join-file, not both")
    text = (saved := join_file.read(4096)).decode(encoding_of(saved), "replace") if join_file else code
    try:
        return None if text is None else JoinCode.decode(text)
    except ValueError as error:
        raise MoorageError(str(error)) from None
