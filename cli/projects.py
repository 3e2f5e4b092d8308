"""`moorage accept`, and the question that it shares with `stream apply`."""

import os
import sys

import click

from moorage.cli.defaults import FILE, find_project
from moorage.cli.flags import connect
from moorage.cli.terminal import one_line, printable, screen
from moorage.model.errors import MoorageError, UsageError
from moorage.runtime import system
from moorage.web.client.home import Home
from moorage.web.client.projects import Acceptance, default_grants, read_project, stream_grants

yes_flag = click.option("-y", "--yes", is_flag=True, help="Accept the file's grants without being asked.")
file_flag = click.option("-f", "--file", metavar="FILE", help="In place of this project's moorage.toml.")


def project_file(given: str | None) -> str:
    if not (file := find_project() if given is None else given):
        raise UsageError(f"there is no {FILE} here; `moorage stream init` writes one")
    if not os.path.isfile(file):
        raise UsageError(f"{file} is not a file")
    return os.path.abspath(file)


def settle(home: Home, file: str, grants: list[str], *, yes: bool) -> None:
    """It returns only if all of them are accepted."""
    if not (new := (acceptance := Acceptance(home.path, file)).lacking(grants)):
        return
    listed = "".join(f"  {one_line(each, 100_000)}\n" for each in new)
    screen.write("stderr", f"{printable(file)} grants:\n{listed}".encode())
    if not yes:
        if not (system.is_terminal(0) and system.is_terminal(2)):
            raise MoorageError("nothing was changed; if you accept these grants, add --yes")
        screen.write("stderr", b"Accept them? [y/N] ")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise MoorageError("nothing was changed")
    home.create()
    acceptance.accept(new)


@click.command()
@file_flag
@yes_flag
@click.option("--forget", is_flag=True, help="Take back all that you accepted of it.")
def accept(file: str | None, yes: bool, forget: bool) -> None:
    """Show the grants in this project's moorage.toml, and let them count.

    \b
      moorage accept
      moorage accept --forget
    """
    home, file = connect().home, project_file(file)
    if forget:
        Acceptance(home.path, file).forget()
        return screen.note(f"the grants in {file} no longer count, except in streams that were applied")
    project, _ = read_project(file)
    grants = [*default_grants(project, "run"), *default_grants(project, "session"), *stream_grants(project)]
    settle(home, file, grants, yes=yes)
    screen.note(f"the grants in {file} count" if grants else f"{file} grants nothing")
