"""`moorage secret` and `moorage token`."""

import getpass
import secrets
import sys
import time
from urllib.parse import quote

import click

from moorage.cli.flags import TIME, connect, json_flag
from moorage.cli.terminal import ago, screen
from moorage.model import limits
from moorage.model.access import SCOPES
from moorage.model.errors import UsageError
from moorage.runtime import system


def path_of(kind: str, name: str) -> str:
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
    if system.is_terminal(0):
        value = getpass.getpass(f"The value of {name}: ").encode(errors="surrogateescape")
    else:
        value = sys.stdin.buffer.read(limits.SECRET_BYTES + 6)
    value = value.removeprefix(b"\xef\xbb\xbf").removesuffix(b"\n").removesuffix(b"\r")
    connect().post(path_of("secrets", name), value)


@secret.command("rm")
@click.argument("name")
def remove_secret(name: str) -> None:
    """Remove a secret.

    \b
      moorage secret rm API_KEY
    """
    connect().post(f"{path_of('secrets', name)}/remove")


@secret.command("share")
@click.argument("name")
@click.argument("users", nargs=-1, required=True)
def share_secret(name: str, users: tuple[str, ...]) -> None:
    """Let the jobs of USERS, or of everyone, use a secret of yours. A job can read its secrets.

    \b
      moorage secret share API_KEY ada grace
      moorage secret share MIRROR_PASSWORD everyone
    """
    connect().post(f"{path_of('secrets', name)}/share", {"users": users})


@secret.command("unshare")
@click.argument("name")
@click.argument("users", nargs=-1)
def unshare_secret(name: str, users: tuple[str, ...]) -> None:
    """Take a secret back from USERS, or with none named from all.

    \b
      moorage secret unshare API_KEY ada
    """
    connect().post(f"{path_of('secrets', name)}/unshare", {"users": users})


@secret.command("list")
@json_flag
def list_secrets(as_json: bool) -> None:
    """List your secrets, and those shared with you. Their values cannot be read back.

    \b
      moorage secret list
    """
    listed = connect().get("/secrets")["secrets"]
    if as_json:
        screen.json(listed)
        return
    rows = (
        (each["name"], each["user"], ago(each["updated"]), " ".join(each["shared_with"])) for each in listed
    )
    screen.table(("SECRET", "USER", "SET", "SHARED WITH"), rows)


def date(when: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(when))


@click.group()
def token() -> None:
    """Make tokens for the CLI on other machines, and for other programs. Each acts as its user, and expires.

    \b
      moorage token create laptop
    """


@token.command("create")
@click.argument("name")
@click.option("--expires", type=TIME, help="How long it lasts. The default is 90d, and the most 730d.")
@click.option("--scope", type=click.Choice(SCOPES), help="What it may do. By default, all that you may.")
@click.option(
    "--user", metavar="NAME", help="Make it for another user. Only on the coordinator's own machine."
)
@json_flag
def create_token(
    name: str, expires: float | None, scope: str | None, user: str | None, as_json: bool
) -> None:
    """Print a new token, for MOORAGE_TOKEN. The ledger gives its NAME beside its user's.

    \b
      moorage token create laptop --expires 30d
      moorage token create prometheus --scope metrics
    """
    asked = {"name": name, "secret": secrets.token_hex(20), "seconds": expires, "scope": scope, "user": user}
    reply = connect().post("/tokens", asked)
    if as_json:
        screen.json([reply])
        return
    screen.say(reply["token"])
    screen.note(
        f"it acts as {reply['user']}, with the scope {reply['scope']}, until {date(reply['expires'])}"
    )
    if reply["urls"]:
        screen.note(f"use it as MOORAGE_TOKEN, with MOORAGE_URL={reply['urls'][0]}")
    else:
        screen.note(
            "other machines can use it once the coordinator runs with --remote-api, or has a public_url"
        )


@token.command("rm")
@click.argument("name")
@click.option("--user", metavar="NAME", default="", help="Whose it is, if not yours. For admins.")
def remove_token(name: str, user: str) -> None:
    """Remove a token.

    \b
      moorage token rm laptop
    """
    connect().post(f"{path_of('tokens', name)}/remove", user=user.encode(errors="replace"))


@token.command("list")
@json_flag
def list_tokens(as_json: bool) -> None:
    """List your tokens, or as an admin everyone's.

    \b
      moorage token list
    """
    listed = connect().get("/tokens")["tokens"]
    if as_json:
        screen.json(listed)
        return
    ends = (date(each["expires"]) if each["expires"] > time.time() else "expired" for each in listed)
    rows = (
        (each["name"], each["user"], each["scope"], ago(each["created"]), end)
        for each, end in zip(listed, ends, strict=True)
    )
    screen.table(("TOKEN", "USER", "SCOPE", "MADE", "EXPIRES"), rows)
