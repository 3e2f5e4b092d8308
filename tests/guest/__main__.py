"""`bin/guest`."""

import os
import shlex
import subprocess
import sys

import click
import pytest

from tests.guest.image import CHECKOUT, HERE, KERNELS, MACHINES, USER, BuildError, cached_image
from tests.guest.machine import open_guest


@click.group(invoke_without_command=True)
@click.option("--arch", type=click.Choice(list(MACHINES)), default="amd64", show_default=True)
@click.pass_context
def guest(context: click.Context, arch: str) -> None:
    """Build a Debian guest if it is not cached, and use it. With no command, run its tests."""
    context.obj = arch
    if not context.invoked_subcommand:
        context.invoke(test)


@guest.command(context_settings={"ignore_unknown_options": True})
@click.option("--whole", is_flag=True, help="Run the whole conformance suite, not a sample.")
@click.argument("words", metavar="[PYTEST OPTIONS]", nargs=-1)
@click.pass_obj
def test(arch: str, whole: bool, words: tuple[str, ...]) -> None:
    """Run the tests in tests/guest."""
    os.environ.update(GUEST_ARCH=arch, GUEST_WHOLE="1" * whole)
    sys.exit(pytest.main([str(HERE), *words]))


@guest.command(context_settings={"allow_interspersed_args": False})
@click.option("--kernel", type=click.Choice(KERNELS), default=KERNELS[0], show_default=True)
@click.option("--root", is_flag=True, help=f"Log in as root, not as {USER}.")
@click.argument("words", metavar="[COMMAND]", nargs=-1)
@click.pass_obj
def run(arch: str, kernel: str, root: bool, words: tuple[str, ...]) -> None:
    """Run a command, or a shell, in a fresh guest's read-only copy of the checkout."""
    with open_guest(cached_image(arch), kernel) as machine:
        script = f"cd {CHECKOUT} && {shlex.join(words or ['bash'])}"
        login = machine.login("root" if root else USER)
        sys.exit(subprocess.call(login.command(script, terminal=sys.stdin.isatty())))


@guest.command()
@click.pass_obj
def build(arch: str) -> None:
    """Build the image anew, with Debian's latest packages, and print its folder."""
    click.echo(cached_image(arch, rebuild=True).folder)


try:
    guest(prog_name="bin/guest")
except BuildError as error:
    sys.exit(f"bin/guest: {error}")
