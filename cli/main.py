"""The entry point: the commands, and how errors become messages and exit codes."""

import os
import signal
import sys
from typing import NoReturn

import click

from moorage import __version__
from moorage.cli import access, admin, backup, fleet, jobs, serve, submit
from moorage.cli.terminal import screen
from moorage.model.errors import MoorageError, UsageError

_COMMANDS = [
    *(submit.run, submit.map_),
    *(jobs.jobs, jobs.wait, jobs.logs, jobs.pull, jobs.cancel, jobs.retry, jobs.why, fleet.top),
    *(admin.doctor, admin.status, admin.ledger, admin.gc, admin.down),
    *(serve.coordinator, fleet.join_code, serve.node, fleet.nodes),
    *(access.secret, access.token, backup.backup, backup.restore),
]


class _InGivenOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_InGivenOrder, commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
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
    own_failure = submit.OWN_FAILURE if words[:1] in (["run"], ["map"]) else 1
    try:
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
        return 128 + signal.SIGPIPE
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
    if sys.getfilesystemencoding() != "utf-8":  # Names and arguments must mean the same bytes on every node.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) != signal.SIG_IGN:  # Under nohup, a hang-up must not cancel the work.
            signal.signal(number, _interrupt)
    if "_MOORAGE_COMPLETE" in os.environ:
        moorage.main(prog_name="moorage")
    sys.exit(_execute(sys.argv[1:]))
