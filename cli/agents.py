"""`moorage agent`, `moorage login` and `moorage logout`."""

import getpass
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from moorage.cli.access import path_of
from moorage.cli.flags import connect, json_flag, options_of, seat_flags
from moorage.cli.terminal import ago, screen
from moorage.model.agents import BySubscription
from moorage.model.declarations import DECLARATION_BYTES, parse_declaration
from moorage.model.errors import MoorageError, UsageError
from moorage.model.logins import GIT_PROVIDERS, SAVED_BYTES, parse_saved, text_of
from moorage.model.units import format_size
from moorage.runtime import system
from moorage.web.client.api import Api, batch_path
from moorage.web.client.batches import FINAL
from moorage.web.client.options import seating
from moorage.web.client.plan import check_seat, with_default_seat

INSTALL_CPUS = 0.01
"""So little that an install need not wait for room on a busy node."""

_OTHER_HOMES = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME")


def _read(file: str, flag: str, most_bytes: int) -> str:
    """The message for a missing file does not repeat its name, which may be the key itself."""
    try:
        if file == "-":
            data = sys.stdin.buffer.read(most_bytes + 1)
        else:
            with open(file, "rb") as source:
                data = source.read(most_bytes + 1)
    except OSError as error:
        raise UsageError(f"{flag} cannot be read: {error.strerror}. Name a file, or - for stdin.") from None
    if len(data) > most_bytes:
        raise UsageError(f"{flag} is larger than {format_size(most_bytes)}, so it is the wrong file")
    return text_of(data, flag)


@click.group()
def agent() -> None:
    """Install coding agents for sessions, and declare your own.

    \b
      moorage agent install claude
    """


@agent.command("list")
@json_flag
def list_agents(as_json: bool) -> None:
    """List the agents, and whether each is installed and has a login.

    \b
      moorage agent list
    """
    listed = connect().get("/agents")["agents"]
    if as_json:
        screen.json(listed)
        return
    rows = (
        (
            each["name"],
            "yes" if each["installed"] else "no",
            each["login"] or ("not needed" if each["logged_in"] else "none"),
            ", ".join(filter(None, [each["title"], "your own" if each["own"] else "", each["package"]])),
        )
        for each in listed
    )
    screen.table(("AGENT", "INSTALLED", "LOGIN", "WHAT IT IS"), rows)


@agent.command("show")
@click.argument("name")
@json_flag
def show_agent(name: str, as_json: bool) -> None:
    """Print an agent's declaration, as a start for your own.

    \b
      moorage agent show codex > mine.toml
    """
    found = connect().get(path_of("agents", name))
    if as_json:
        screen.json([found])
    else:
        screen.write("stdout", found["declaration"].encode())


@agent.command("add")
@click.argument("file")
@json_flag
def add_agent(file: str, as_json: bool) -> None:
    """Declare an agent of your own, or replace one, from a TOML file.

    \b
      moorage agent add mine.toml
    """
    text = _read(file, file, DECLARATION_BYTES)
    try:
        parse_declaration(text)
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from None
    added = connect().post("/agents", {"declaration": text})
    if as_json:
        screen.json([added])
    else:
        screen.note(f"{added['name']} is declared")
        _say_what_is_left(added)


def _say_what_is_left(found: dict[str, Any]) -> None:
    if not found["installed"]:
        screen.note(f"install it with `moorage agent install {found['name']}`")
    if not found["logged_in"]:
        screen.note(
            f"it has no login yet; see `moorage login --help`, and run `moorage login {found['name']}`"
        )


@agent.command("rm")
@click.argument("name")
def remove_agent(name: str) -> None:
    """Forget your declaration and your install of an agent. Its login stays.

    \b
      moorage agent rm codex
    """
    connect().post(f"{path_of('agents', name)}/remove")


@agent.command("install")
@click.argument("name")
@click.option(
    "--registry", metavar="URL", help="A mirror of npm's registry. It is remembered; '' forgets it."
)
@click.option("--node-mirror", metavar="URL", help="The same for https://nodejs.org/dist.")
@click.option("--on", metavar="NODE", multiple=True, help="Install now on this node only.")
@seat_flags
@json_flag
def install_agent(
    name: str, registry: str | None, node_mirror: str | None, on: tuple[str, ...], as_json: bool, **flags: Any
) -> int:
    """Install an agent, confined, on each node that is online. The others do so when they first need it.

    \b
      moorage agent install claude
      moorage agent install codex --registry https://npm.example.org
      moorage agent install claude --env container:python
    """
    api, path = connect(), path_of("agents", name)
    seat = seating(with_default_seat(api, options_of(flags)))
    check_seat(api, {"command": ["true"], "needs": {"cpus": INSTALL_CPUS}} | seat)
    online = [each["name"] for each in api.get("/nodes")["nodes"] if each["state"] == "online"]
    if absent := [each for each in on if each not in online]:
        raise UsageError(f"no node named {absent[0]} is online; `moorage nodes` lists them")
    setup = api.post(f"{path}/install", {"registry": registry, "node_mirror": node_mirror})["setup"]
    if setup is None:
        screen.note(f"{name} needs no install")
    elif not online:
        screen.note(f"no node is online; each will install {name} when it first needs it")
    failed = False
    jobs = {node: _submit(api, setup, node, seat) for node in on or online} if setup else {}
    if jobs:
        screen.note(f"installing {name} on {', '.join(jobs)}")
    for node, submitted in jobs.items():
        outcome = {"agent": name, "node": node, "job": f"{submitted['id']}.1", **_outcome(api, submitted)}
        failed |= outcome["state"] == "failed"
        if as_json:
            screen.json([outcome])
        else:
            screen.say(": ".join(filter(None, [node, outcome["state"], outcome["detail"]])))
        if outcome["state"] == "failed":
            screen.note(f"`moorage logs {outcome['job']}` shows all that it printed")
    if not (failed or as_json):
        _say_what_is_left(api.get(path))
    return int(failed)


def _submit(api: Api, setup: dict[str, Any], node: str, seat: dict[str, Any]) -> dict[str, str]:
    spec = seat | {
        "command": ["true", f"install {setup['agent']}"],
        "setup": setup,
        "needs": {"on": [node], "cpus": INSTALL_CPUS},
    }
    batch = {
        "key": secrets.token_hex(16),
        "spec": spec,
        "total": 1,
        "first": 1,
        "items": [node],
        "jobs": [{}],
    }
    submitted: dict[str, str] = api.post("/batches", batch)
    return submitted


def _outcome(api: Api, submitted: dict[str, str]) -> dict[str, str]:
    """A node that goes away is not waited for."""
    batch, obstacle = submitted["id"], submitted["obstacle"]
    while not obstacle:
        page = api.poll(batch_path(batch, "/results"), after=0)
        for row in page["results"]:
            if row["state"] in FINAL:
                succeeded = row["state"] == "succeeded"
                return {"state": "installed" if succeeded else "failed", "detail": row["detail"] or ""}
        obstacle = api.get(batch_path(batch))["obstacle"] or "; ".join(page["batch"]["left_out"].values())
    api.post(batch_path(batch, "/cancel"))
    return {"state": "failed", "detail": obstacle}


@click.command()
@click.argument("name", required=False)
@click.option("--key-file", metavar="FILE|-", help="The file that holds an API key, or a git server's token.")
@click.option("--base-url", metavar="URL", help="The provider or git server, if it is not the usual one.")
@click.option("--username", metavar="NAME", help="For a git server that wants one with the token.")
@click.option(
    "--from-file", metavar="FILE|-", help="A subscription login that the agent's own program saved."
)
@json_flag
def login(
    name: str | None,
    key_file: str | None,
    base_url: str | None,
    username: str | None,
    from_file: str | None,
    as_json: bool,
) -> None:
    """Store your login for an agent, or for github, gitlab or another git server. With no NAME, list yours.

    An API key never enters a seat. Without one, the agent's own program signs you in to a subscription.

    \b
      moorage login claude --key-file key.txt
      moorage login codex
      moorage login git --base-url https://git.example.org --username ada --key-file -
    """
    given = {"base_url": base_url or "", "username": username or ""}
    if name in (None, "list"):
        if key_file or from_file or base_url or username:
            raise UsageError("say whose login it is, as in `moorage login claude --key-file key.txt`")
        return _list_logins(as_json)
    if key_file is not None and from_file is not None:
        raise UsageError("--key-file is for an API key and --from-file for a subscription; give one")
    api, path = connect(), path_of("logins", name)
    if key_file is not None:
        given |= {"value": _read_secret(key_file, "the --key-file", f"The key for {name}")}
    elif from_file is not None:
        given |= {"kind": "subscription", "value": _read_secret(from_file, "the --from-file", "The token")}
    elif name in GIT_PROVIDERS or base_url or username:
        raise UsageError("give the key or token with --key-file FILE, or type it with --key-file -")
    else:
        declaration = parse_declaration(api.get(path_of("agents", name))["declaration"])
        if not declaration.needs_login:
            raise UsageError(f"{name} needs no login")
        if declaration.subscription is None:
            raise UsageError(f"{name} takes an API key only; give it with --key-file FILE")
        given |= {"kind": "subscription", "value": _sign_in(name, declaration.subscription)}
    stored = api.post(path, given)
    if as_json:
        screen.json([stored])
    elif stored["kind"] == "key":
        screen.note(f"the key for {name} is stored, and goes to {stored['base_url']} alone")
    else:
        screen.note(f"the subscription login for {name} is stored")
    if from_file and parse_saved(given["value"]):
        screen.note("once a session renews it, the copy in that file stops working; sign in again there")


def _sign_in(name: str, subscription: BySubscription) -> str:
    """In a home of its own, so that this login and the user's everyday one cannot sign each other out."""
    saved = "the token with --from-file -" if subscription.prints else f"--from-file ~/{subscription.file}"
    otherwise = f"give {saved}; or give an API key with --key-file"
    if not subscription.command:
        raise MoorageError(f"sign in with the agent's own program, and {otherwise}")
    command = " ".join(subscription.command)
    if (program := shutil.which(subscription.command[0])) is None:
        raise MoorageError(
            f"{subscription.command[0]}, which signs in to a subscription, is not on this machine's PATH. "
            f"Install it; or run `{command}` elsewhere, and {otherwise}."
        )
    with tempfile.TemporaryDirectory(prefix="moorage-login-") as home:
        file = Path(home, subscription.file)
        file.parent.mkdir(parents=True, exist_ok=True)
        env = {key: value for key, value in os.environ.items() if key not in _OTHER_HOMES}
        env |= dict.fromkeys(system.HOME_VARIABLES, home)
        screen.note(f"running `{command}`; sign in there, and leave it if it stays open")
        before = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is how some of them are left.
        try:
            ended = subprocess.run([program, *subscription.command[1:]], env=env, cwd=home, stdout=2)
        finally:
            signal.signal(signal.SIGINT, before)
        if subscription.prints and ended.returncode == 0:
            return _read_secret("-", "the token", "Paste the token that it showed")
        if not file.is_file():
            raise MoorageError(
                f"`{command}` exited with code {ended.returncode}, and made no login for {name}"
            )
        return _read(str(file), "the login that it saved", SAVED_BYTES)


def _read_secret(file: str, what: str, prompt: str) -> str:
    if file != "-" or not system.is_terminal(0):
        return _read(file, what, SAVED_BYTES)
    try:
        return getpass.getpass(f"{prompt}: ")
    except EOFError:
        return ""


def _list_logins(as_json: bool) -> None:
    listed = connect().get("/logins")["logins"]
    if as_json:
        screen.json(listed)
        return
    rows = (
        (
            each["name"],
            each["kind"],
            ago(each["created"]),
            ago(each["renewed"]) if each["renewed"] else "",
            each["base_url"],
        )
        for each in listed
    )
    screen.table(("LOGIN", "KIND", "MADE", "RENEWED", "GOES TO"), rows)


@click.command()
@click.argument("name")
@click.option("--base-url", metavar="URL", default="", help="Which server's, if you have several.")
def logout(name: str, base_url: str) -> None:
    """Remove a login. Sessions lose a key at once, and a subscription at their next turn.

    \b
      moorage logout claude
    """
    connect().post(f"{path_of('logins', name)}/remove", base_url=base_url.encode(errors="replace"))
