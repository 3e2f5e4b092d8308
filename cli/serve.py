"""The commands that run a daemon. They import the daemon only when it is wanted."""

from typing import Any

import click

from moorage.web.client.home import Home

_PORT = click.IntRange(0, 65535)


@click.command()
@click.option(
    "--listen",
    "listen_on",
    metavar="HOST:PORT",
    default="0.0.0.0:7443",
    show_default=True,
    help="Where nodes dial in.",
)
@click.option(
    "--api-port",
    type=_PORT,
    metavar="PORT",
    default=7401,
    show_default=True,
    help="On loopback; 0 picks one.",
)
@click.option("--with-node", is_flag=True, help="Run jobs on this machine too.")
@click.option("--private", is_flag=True, hidden=True)
def coordinator(private: bool, **flags: Any) -> None:
    """Run this home's coordinator in the foreground, taking over from a private one.

    \b
      moorage coordinator --with-node
    """
    from moorage.cli import daemon

    if private:
        daemon.run_private(Home())
    else:
        daemon.run_coordinator(Home(), **flags)
