"""`moorage console` and `moorage user`."""

import os
import sys
from typing import Any

import click

from moorage.cli.access import date, path_of
from moorage.cli.flags import connect, json_flag
from moorage.cli.terminal import ago, screen
from moorage.model.access import ROLES
from moorage.runtime.files import write_whole
from moorage.web.client.api import Api
from moorage.web.client.home import Home

_ROLE = click.Choice(ROLES)


def _has_browser() -> bool:
    """Without a display, Python would fall back on a text browser, which cannot run the sign-in page."""
    return sys.platform != "linux" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))


def _open(home: Home, url: str) -> bool:
    """Every user of the machine can read the browser's command line. So it gets a file that only we can."""
    import html
    import webbrowser

    home.create()
    page = home.path / "console.html"
    refresh = f'<meta http-equiv="refresh" content="0;url={html.escape(url)}">'
    write_whole(page, f'<!doctype html><meta charset="utf-8">{refresh}<title>Moorage</title>'.encode())
    return webbrowser.open(page.as_uri())


@click.command()
@click.option("--no-open", is_flag=True, help="Only print the link.")
@click.option("--local", is_flag=True, help="Lead to this machine's own port, and not to the public_url.")
@json_flag
def console(no_open: bool, local: bool, as_json: bool) -> None:
    """Print and open a link that signs you in to the console, once, as the admin `owner`.

    \b
      moorage console
    """
    link = (api := connect()).post("/console-links", local=int(local))
    if as_json:
        screen.json([link])
        return
    screen.say(link["url"])
    screen.note("this link works once, within two minutes")
    if not no_open and _has_browser() and not _open(api.home, link["url"]):
        screen.note("no browser would open; paste the link into one")


@click.group()
def user() -> None:
    """Let other people use the console and the fleet, as viewers, operators or admins.

    \b
      moorage user add ada --role operator
    """


def _invite(api: Api, link: dict[str, Any], as_json: bool) -> None:
    if as_json:
        screen.json([link])
        return
    screen.say(link["url"])
    screen.note(f"give this link to {link['user']} alone. It works once, until {date(link['expires'])}")
    if api.url is None and not api.home.fleet_file.exists():
        screen.note("a private coordinator's port changes when it restarts; `moorage coordinator` keeps one")


@user.command("add")
@click.argument("name")
@click.option("--role", type=_ROLE, default="viewer", help="What they may do. The default is viewer.")
@json_flag
def add_user(name: str, role: str, as_json: bool) -> None:
    """Add a user, and print the link at which they set up their own sign-in.

    \b
      moorage user add ada --role operator
    """
    _invite(api := connect(), api.post("/users", {"name": name, "role": role}), as_json)


def _ways(found: dict[str, Any]) -> str:
    return ", ".join(way for way in ("password", "passkeys") if found[way])


@user.command("list")
@json_flag
def list_users(as_json: bool) -> None:
    """List the users.

    \b
      moorage user list
    """
    listed = connect().get("/users")["users"]
    if as_json:
        screen.json(listed)
        return
    rows = (
        (
            each["name"],
            each["role"],
            each["state"],
            ago(each["last_signin"]) if each["last_signin"] else "never",
            _ways(each),
        )
        for each in listed
    )
    screen.table(("USER", "ROLE", "STATE", "SIGNED IN", "HAS"), rows)


@user.command("role")
@click.argument("name")
@click.argument("role", type=_ROLE)
def set_role(name: str, role: str) -> None:
    """Change a user's role. They must then sign in again.

    \b
      moorage user role ada admin
    """
    connect().post(f"{path_of('users', name)}/role", {"role": role})


@user.command("signout")
@click.argument("name")
def sign_out(name: str) -> None:
    """End a user's sign-ins in every browser.

    \b
      moorage user signout ada
    """
    connect().post(f"{path_of('users', name)}/signout")


@user.command("disable")
@click.argument("name")
def disable_user(name: str) -> None:
    """Shut a user out, with their tokens and secrets, until they are enabled. Their batches go on.

    \b
      moorage user disable ada
    """
    connect().post(f"{path_of('users', name)}/disable")


@user.command("enable")
@click.argument("name")
def enable_user(name: str) -> None:
    """Let a disabled user in again.

    \b
      moorage user enable ada
    """
    connect().post(f"{path_of('users', name)}/enable")


@user.command("reset")
@click.argument("name")
@json_flag
def reset_user(name: str, as_json: bool) -> None:
    """Remove a user's password, passkeys, sign-ins and tokens, and print a new invitation.

    \b
      moorage user reset ada
    """
    _invite(api := connect(), api.post(f"{path_of('users', name)}/reset"), as_json)


@user.command("rm")
@click.argument("name")
def remove_user(name: str) -> None:
    """Remove a user, with their tokens and secrets. Their batches stay.

    \b
      moorage user rm ada
    """
    connect().post(f"{path_of('users', name)}/remove")
