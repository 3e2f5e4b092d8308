"""Flags that several commands share."""

import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import click

from moorage.cli.terminal import screen
from moorage.model.errors import UsageError
from moorage.model.settings import parse_cpus, parse_env
from moorage.model.units import parse_duration, parse_size
from moorage.runtime import paths
from moorage.web.client.api import Api
from moorage.web.client.options import Options

F = TypeVar("F", bound=Callable[..., Any])


def parsed(name: str, parse: Callable[[str], Any]) -> "click.ParamType[Any]":
    def convert(text: str) -> Any:
        try:
            return parse(text)
        except UsageError as error:
            raise ValueError(str(error)) from None

    convert.__name__ = name
    return click.types.FuncParamType(convert)


SIZE = parsed("size", parse_size)
TIME = parsed("time", parse_duration)
CPUS = parsed("n", parse_cpus)


def together(*options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON: one object, or one per line.")

_size_flags = together(
    click.option("--cpus", type=CPUS, help="CPUs to reserve. A job's default is 1; 0.5 works."),
    click.option("--memory", type=SIZE, help="Memory for each job or session, such as 512M or 2GiB."),
    click.option("--disk", type=SIZE, help="How much it may write."),
)
_timeout_flag = click.option("--timeout", type=TIME, help="Stop a job after this long, such as 90s or 1h30m.")

resource_flags = together(_size_flags, _timeout_flag)

SEAT = parsed("kind", parse_env)

emulate_flag = click.option(
    "--emulate",
    is_flag=True,
    default=None,
    help="Let a VM run where there is no KVM, tens of times slower.",
)
seat_flags = together(
    click.option("--env", "seat", type=SEAT, help="The kind of seat: host, container:IMAGE or vm:BASE."),
    emulate_flag,
)

confinement_flags = together(
    click.option(
        "-e", "env", metavar="NAME[=VALUE]", multiple=True, help="Set a variable, or pass yours on."
    ),
    click.option(
        "--secret",
        "secrets",
        metavar="NAME[@HOST]",
        multiple=True,
        help="Set a variable to a stored secret; with @HOST, to a stand-in that works for that host alone.",
    ),
    _size_flags,
    click.option(
        "--gpus", type=click.IntRange(0), metavar="N", help="GPUs to reserve, which are then its alone."
    ),
    click.option(
        "--allow-net",
        metavar="HOST[:PORT]",
        multiple=True,
        help="Let it reach this host; or *.example.org, @pypi, any.",
    ),
    click.option(
        "--allow-read", metavar="PATH", multiple=True, help="Let it read a path that the node's owner shares."
    ),
    click.option("--allow-write", metavar="PATH", multiple=True, help="Let it write to such a path."),
    click.option(
        "--on", metavar="NAME|KEY=VALUE", multiple=True, help="Only on this node, or with this label."
    ),
    click.option("--needs", metavar="TOOL", multiple=True, help="Only on nodes that have this program."),
    click.option(
        "--require", metavar="CONTROL", multiple=True, help="Only where `doctor` says that this is enforced."
    ),
    click.option("--no-exec-written", is_flag=True, help="Files that the job can write cannot be executed."),
    seat_flags,
)

job_flags = together(
    click.option("-i", "--input", "inputs", metavar="PATH", multiple=True, help="Send a file or folder."),
    click.option("-o", "--output", "outputs", metavar="GLOB", multiple=True, help="Copy these files back."),
    click.option(
        "--module", metavar="NAME[@VERSION]", help="Run this module, with the words as its arguments."
    ),
    click.option(
        "-p", "--param", "params", metavar="NAME=VALUE", multiple=True, help="One of its parameters."
    ),
    click.option(
        "--shell",
        is_flag=True,
        help="Run the command as a script for sh; with --on os=windows, for PowerShell.",
    ),
    click.option(
        "--setup", metavar="CMD", help="A shell command that installs into $MOORAGE_PREFIX, once per node."
    ),
    click.option("--setup-net", metavar="HOST", multiple=True, help="What --setup may reach."),
    confinement_flags,
    _timeout_flag,
    click.option(
        "--retries", type=click.IntRange(0), metavar="N", help="Run a failed job up to N more times."
    ),
    click.option("--at-most-once", is_flag=True, help="Never run a job again, even if its node is lost."),
    click.option("--priority", type=int, metavar="N", help="Higher runs first. The default is 0."),
    click.option("--after", metavar="ID", multiple=True, help="Wait for its success, and get its files."),
    click.option("--detach", is_flag=True, help="Print the batch's id and return."),
    click.option("--dry-run", is_flag=True, help="Show the commands and the files, and run nothing."),
    json_flag,
)

display_flags = together(
    click.option(
        "-k", "--keep-order", is_flag=True, help="Print the jobs' output in the order of the items."
    ),
    click.option("--tag", is_flag=True, help="Start each line of output with its item and a tab."),
)


def wants_json() -> bool:
    """For a subcommand, which may be given --json before or after its name."""
    context = click.get_current_context()
    return any(each is not None and each.params.get("as_json") for each in (context, context.parent))


def options_of(flags: dict[str, Any]) -> Options:
    env = {}
    for text in flags.get("env", ()):
        name, given, value = text.partition("=")
        if not given and name not in os.environ:
            raise UsageError(f"-e {name}: no such variable is set here; write -e {name}=VALUE")
        env[name] = value if given else os.environ[name]
    known = {
        name: value for name, value in flags.items() if name in Options.__annotations__ and value is not None
    }
    if "inputs" in known:
        known["inputs"] = [each for word in known["inputs"] for each in paths.expand(word)]
    for text in flags.get("params", ()):
        name, given, value = text.partition("=")
        if not given:
            raise UsageError(f"-p {name[:60]} lacks its value; write -p {name[:60]}=VALUE")
        known.setdefault("parameters", {})[name] = value
    return cast(Options, known | {"env": env})


def connect() -> Api:
    api = Api.from_environment(screen.note)
    api.home.settings()  # Or a mistake there would stay quiet until the coordinator's next start.
    return api
