"""The entry point: the commands, and how errors become messages and exit codes."""

import gc
import os
import signal
import sys
from typing import NoReturn

import click

from moorage import __version__
from moorage.cli.groups import InSections
from moorage.cli.terminal import OWN_FAILURE, screen
from moorage.model.errors import MoorageError, UsageError
from moorage.runtime import system

BROKEN_PIPE = 141
"""As a shell reports SIGPIPE."""
GC_ALLOCATIONS = 50_000
"""Python's own 700 has it look for cycles hundreds of times among imports and items, which hold none."""

# In the order of --help, each with its module.
_SECTIONS = {
    "Jobs": {
        **dict.fromkeys(("run", "map"), "submit"),
        **dict.fromkeys(("jobs", "wait", "logs", "pull", "cancel", "retry", "why"), "jobs"),
        "secret": "access",
    },
    "Agents": {
        "session": "session",
        **dict.fromkeys(("agent", "login", "logout"), "agents"),
        "mcp": "mcp",
        "stream": "stream",
        "accept": "projects",
    },
    "Images and modules": {"image": "images", "guest": "guests", "module": "modules"},
    "Watching": {
        "console": "users",
        "top": "fleet",
        **dict.fromkeys(("status", "doctor", "ledger"), "admin"),
    },
    "Fleet": {
        "coordinator": "serve",
        "join-code": "fleet",
        "node": "serve",
        "nodes": "fleet",
        "service": "service",
        "pool": "pools",
        "user": "users",
        "token": "access",
    },
    "Upkeep": {
        **dict.fromkeys(("backup", "restore"), "backup"),
        **dict.fromkeys(("gc", "down"), "admin"),
        "completion": "completion",
    },
}


@click.group(
    cls=InSections,
    sections=_SECTIONS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="`moorage COMMAND --help` has each one's flags, and an example.",
)
@click.version_option(__version__, message="moorage %(version)s")
def moorage() -> None:
    """Run work that you do not fully trust, in sandboxes, on the computers you already own.

    \b
      moorage run -- python3 analyse.py data.csv
      moorage map -o '{}.gz' -- gzip -k {} ::: *.log
    """


class _Signalled(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


def _interrupt(number: int, _: object) -> NoReturn:
    raise _Signalled(number)


def _execute(words: list[str]) -> int:
    own_failure = OWN_FAILURE if words[:1] in (["run"], ["map"]) else 1
    try:
        if instruction := os.environ.get("_MOORAGE_COMPLETE"):
            from moorage.cli.completion import answer

            answer(moorage, instruction)
            return 0
        with moorage.make_context("moorage", words) as context:
            return int(moorage.invoke(context) or 0)
    except click.exceptions.Exit as exit_:
        return exit_.exit_code
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except KeyboardInterrupt as interrupt:
        screen.clear()
        return 128 + getattr(interrupt, "number", signal.SIGINT)
    except BrokenPipeError:
        return BROKEN_PIPE
    except MoorageError as error:
        screen.note(str(error))
        return 2 if isinstance(error, UsageError) else own_failure
    except OSError as error:
        screen.note(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}")
        return own_failure
    except Exception as error:
        if os.environ.get("MOORAGE_DEBUG"):
            raise
        screen.note(f"this is a bug in Moorage: {error!r}. MOORAGE_DEBUG=1 shows where.")
        return own_failure


def main() -> NoReturn:
    system.prepare_command()
    for number in system.STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # Under nohup, a hang-up must not cancel the work.
            signal.signal(number, _interrupt)
    gc.set_threshold(GC_ALLOCATIONS)
    code = _execute(sys.argv[1:])
    gc.freeze()  # Or Python would take apart every module, one object at a time, on its way out.
    sys.exit(code)
