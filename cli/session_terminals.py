"""The commands that run something in a session, or take up what runs there."""

import os
import shlex
from typing import Any

import click

from moorage.cli import conduct, raw_terminal
from moorage.cli.flags import TIME, connect, json_flag, options_of, together
from moorage.cli.terminal import OWN_FAILURE, ago, one_line, screen
from moorage.model.channel_limits import LONGEST_GRACE_SECONDS
from moorage.model.errors import MoorageError, NotFoundError, UsageError
from moorage.runtime import system
from moorage.web.client.api import Api
from moorage.web.client.line import Ended, Message
from moorage.web.client.sessions import session_path

EXEC_GRACE_SECONDS = 300

session_id = click.argument("session", metavar="ID")
_command_flags = together(
    click.option(
        "-e", "env", metavar="NAME[=VALUE]", multiple=True, help="Set a variable, or pass yours on."
    ),
    click.option("--cwd", metavar="DIR", default="", help="Start there, and not at the workspace's top."),
)


def reach(session: str) -> tuple[Api, dict[str, Any]]:
    conduct.fill_standard_streams()
    api = connect()
    return api, api.get(session_path(session))


def _opening(command: tuple[str, ...], env: tuple[str, ...], cwd: str, *, pty: bool) -> dict[str, Any]:
    fields: dict[str, Any] = {"argv": command, "env": options_of({"env": env})["env"], "cwd": cwd}
    if pty:
        fields["rows"], fields["columns"] = raw_terminal.size()
        if colours := os.environ.get("COLORTERM"):
            fields["env"].setdefault("COLORTERM", colours)
    return fields


def _exit_code(ended: Ended) -> int:
    if ended.detail and not 128 < ended.code != 137:  # A shell, too, says little of an ordinary signal.
        screen.note(ended.detail)
    return ended.code


@click.command("exec")
@session_id
@click.argument("command", metavar="-- CMD...", nargs=-1, required=True)
@click.option("-t", "--tty", is_flag=True, help="Give it a terminal, on which stdout and stderr are one.")
@_command_flags
@click.option("--grace", type=TIME, help="How long it outlives a lost connection. The default is 5m.")
def exec_(
    session: str, command: tuple[str, ...], tty: bool, env: tuple[str, ...], cwd: str, grace: float | None
) -> int:
    """Run a command in a session, with your stdin, its output and its exit code.

    \b
      moorage session exec 3fa8 -- pytest -x
      moorage session exec 3fa8 -- tar c results | tar x
    """
    if grace is not None and not 0 < grace <= LONGEST_GRACE_SECONDS:
        raise UsageError("--grace is more than no time, and at most 24h")
    request = "Open", _opening(command, env, cwd, pty=tty) | {"grace_seconds": grace or EXEC_GRACE_SECONDS}
    try:
        api, shown = reach(session)
        if tty and system.is_terminal(0):
            ended, _ = conduct.on_terminal(api, shown["id"], request, lasting=False)
        else:
            ended = conduct.on_pipes(api, shown["id"], request, pty=tty)
    except UsageError:
        raise
    except MoorageError as error:
        screen.note(str(error))
        return OWN_FAILURE
    return _exit_code(ended or Ended(129, ""))


def _need_terminal(command: str) -> None:
    if not system.is_terminal(0):
        raise UsageError(f"`session {command}` needs a terminal; in a script, use `moorage session exec`")


def _sit_at(api: Api, session: str, request: Message) -> int:
    screen.note(f"{raw_terminal.DETACH_KEYS} detaches, and leaves it running")
    ended, terminal = conduct.on_terminal(api, session, request, lasting=True)
    if ended is None:
        screen.note(f"detached; `moorage session attach {session} {terminal}` takes it up again")
    return _exit_code(ended) if ended else 0


@click.command()
@session_id
@click.argument("command", metavar="[-- CMD...]", nargs=-1)
@_command_flags
def shell(session: str, command: tuple[str, ...], env: tuple[str, ...], cwd: str) -> int:
    """Open a login shell, or a command, on a terminal that outlasts your connection.

    \b
      moorage session shell 3fa8
      moorage session shell 3fa8 -- npm run dev
    """
    _need_terminal("shell")
    api, shown = reach(session)
    return _sit_at(api, shown["id"], ("Open", _opening(command, env, cwd, pty=True) | {"lasting": True}))


def _list(terminals: list[dict[str, Any]]) -> None:
    def state(each: dict[str, Any]) -> str:
        if each["exit_code"] is not None:
            return f"exited {each['exit_code']}"
        return "attached" if each["attached"] else "detached"

    rows = (
        (each["id"], state(each), ago(each["opened"]), one_line(shlex.join(each["command"])) or "shell")
        for each in terminals
    )
    screen.table(("TERMINAL", "STATE", "OPENED", "COMMAND"), rows)


@click.command()
@session_id
@click.argument("terminal", default="")
@click.option("--list", "listing", is_flag=True, help="Only list the session's terminals.")
@json_flag
def attach(session: str, terminal: str, listing: bool, as_json: bool) -> int:
    """Take up a terminal that `shell` opened, with its scrollback.

    \b
      moorage session attach 3fa8
      moorage session attach 3fa8 --list
    """
    api, shown = reach(session)
    session = shown["id"]
    terminals = api.get(session_path(session, "/terminals"))["terminals"]
    if as_json:
        screen.json(terminals)
        return 0
    if not terminals:
        agent = f", and `moorage session show {session} --follow` shows what the agent does"
        screen.note(
            f"the session has no terminal open; `moorage session shell {session}` opens one"
            + agent * (shown["agent"] != "none")
        )
        return 0 if listing else 1
    if listing:
        _list(terminals)
        return 0
    chosen = [each for each in terminals if each["id"].startswith(terminal.lower())]
    if len(chosen) != 1:
        _list(chosen or terminals)
        if not chosen:
            raise NotFoundError(f"the session has no terminal {terminal!r}")
        raise UsageError(f"say which terminal: `moorage session attach {session} {chosen[-1]['id']}`")
    _need_terminal("attach")
    return _sit_at(api, session, ("Attach", {"terminal": chosen[0]["id"]}))
