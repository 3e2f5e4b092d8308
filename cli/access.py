"""`moorage secret` and `moorage token`."""

import getpass
import os
import secrets
import sys
import time
from urllib.parse import quote

import click

from moorage.cli.flags import TIME, connect, json_flag
from moorage.cli.terminal import ago, screen
from moorage.model import limits
from moorage.model.errors import UsageError


def _path(kind: str, name: str) -> str:
    if not name.strip(".") or "/" in name:
        raise UsageError(f"{name!r} cannot be a name")
    return f"/{kind}/{quote(name, safe='', errors='replace')}"


@click.group()
def secret() -> None:
    """Store values that jobs get with --secret NAME, and that are masked in their logs.

    \b
      moorage secret set API_KEY < key.txt
    """


@secret.command("set")
@click.argument("name")
def set_secret(name: str) -> None:
    """Store a secret, read from stdin, less one last line end.

    \b
      moorage secret set API_KEY < key.txt
    """
    if os.isatty(0):
        value = getpass.getpass(f"The value of {name}: ").encode(errors="surrogateescape")
    else:
        value = sys.stdin.buffer.read(limits.SECRET_BYTES + 6)
    value = value.removeprefix(b"\xef\xbb\xbf").removesuffix(b"\n").removesuffix(b"\r")
    connect().post(_path("secrets", name), value)


@secret.command("rm")
@click.argument("name")
def remove_secret(name: str) -> None:
    """Remove a secret.

    \b
      moorage secret rm API_KEY
    """
    connect().post(f"{_path('secrets', name)}/remove")


@secret.command("list")
@json_flag
def list_secrets(as_json: bool) -> None:
    """List the secrets' names. Their values cannot be read back.

    \b
      moorage secret list
    """
    listed = connect().get("/secrets")["secrets"]
    if as_json:
        screen.json(listed)
    else:
        screen.table(("SECRET", "SET"), ((each["name"], ago(each["updated"])) for each in listed))


@click.group()
def token() -> None:
    """Make tokens for the CLI on other machines. A token can do all that you can.

    \b
      moorage token create laptop
    """


@token.command("create")
@click.argument("name")
@click.option("--expires", type=TIME, help="How long it lasts. By default, until it is removed.")
@json_flag
def create_token(name: str, expires: float | None, as_json: bool) -> None:
    """Print a new token, for MOORAGE_TOKEN. The ledger knows its holder by NAME.

    \b
      moorage token create laptop --expires 90d
    """
    reply = connect().post("/tokens", {"name": name, "secret": secrets.token_hex(20), "seconds": expires})
    if as_json:
        screen.json([reply])
        return
    screen.say(reply["token"])
    if reply["urls"]:
        screen.note(f"use it as MOORAGE_TOKEN, with MOORAGE_URL={reply['urls'][0]}")
    else:
        screen.note("other machines can use it once the coordinator runs with --remote-api")


@token.command("rm")
@click.argument("name")
def remove_token(name: str) -> None:
    """Remove a token.

    \b
      moorage token rm laptop
    """
    connect().post(f"{_path('tokens', name)}/remove")


@token.command("list")
@json_flag
def list_tokens(as_json: bool) -> None:
    """List the tokens' names.

    \b
      moorage token list
    """
    listed = connect().get("/tokens")["tokens"]
    if as_json:
        screen.json(listed)
        return
    ends = (
        time.strftime("%Y-%m-%d %H:%M", time.localtime(t["expires"])) if t["expires"] else "never"
        for t in listed
    )
    rows = ((each["name"], ago(each["created"]), end) for each, end in zip(listed, ends, strict=True))
    screen.table(("TOKEN", "MADE", "EXPIRES"), rows)
