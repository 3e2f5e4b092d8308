"""`moorage session snapshot`, `snapshots` and `fork`."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from moorage.cli.access import path_of
from moorage.cli.flags import connect, json_flag, seat_flags, together
from moorage.cli.session_life import await_ready, await_turn, came_up, read_prompt, session_id
from moorage.cli.terminal import ago, screen
from moorage.model.errors import MoorageError, UsageError
from moorage.model.units import format_size
from moorage.runtime import system
from moorage.web.client.api import Api
from moorage.web.client.sessions import new_key, session_path

PROGRESS_MILLISECONDS = 1000

_terms_flags = together(
    click.option(
        "--live", is_flag=True, help="Even while a turn runs. Files may then be caught half written."
    ),
    click.option("--exclude", metavar="PATTERN", multiple=True, help="Such as node_modules or home/.cache."),
    click.option("--allow-secret", metavar="NAME", multiple=True, help="Even if a file holds this secret."),
)


def _terms_of(flags: dict[str, Any]) -> dict[str, Any]:
    return {"live": flags["live"], "exclude": flags["exclude"], "allow_secrets": flags["allow_secret"]}


def _see_through(api: Api, path: str, request: dict[str, Any], result: str) -> Any:
    request = request | {"key": new_key()}
    try:
        while (reply := api.post(path, request, wait_ms=PROGRESS_MILLISECONDS))[result] is None:
            screen.status(0, f"taking the snapshot: {format_size(reply['read_bytes'])} so far")
    except KeyboardInterrupt:
        screen.note(f"the coordinator goes on making the {result}")
        raise
    screen.clear()
    return reply[result]


@click.command()
@session_id
@click.option("--name", default="", metavar="NAME", help="The default is the next number.")
@_terms_flags
@json_flag
def snapshot(session: str, name: str, as_json: bool, **flags: Any) -> None:
    """Keep a copy of its work folder and its HOME on the coordinator, and print that snapshot's name.

    \b
      moorage session snapshot 3fa8 --name before-the-rewrite
    """
    request = {"name": name, "terms": _terms_of(flags)}
    taken = _see_through(connect(), session_path(session, "/snapshots"), request, "snapshot")
    screen.json([taken]) if as_json else screen.say(taken["name"])


@click.group()
def snapshots() -> None:
    """List, save or remove a session's snapshots.

    \b
      moorage session snapshots list 3fa8
    """


@snapshots.command("list")
@session_id
@json_flag
def list_snapshots(session: str, as_json: bool) -> None:
    """List a session's snapshots, oldest first.

    \b
      moorage session snapshots list 3fa8
    """
    listed = connect().get(session_path(session, "/snapshots"))["snapshots"]
    if as_json:
        return screen.json(listed)
    if not listed:
        return screen.note(f"it has no snapshots; `moorage session snapshot {session}` takes one")
    rows = (
        (
            each["name"],
            ago(each["taken"]),
            format_size(each["size"]),
            format_size(each["unpacked_bytes"]),
            f"{each['prompts']}{', mid-turn' * each['mid_turn']}",
        )
        for each in listed
    )
    screen.table(("SNAPSHOT", "TAKEN", "STORED", "UNPACKED", "PROMPTS"), rows)


@snapshots.command("save")
@session_id
@click.argument("name")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def save_snapshot(session: str, name: str, file: Path) -> None:
    """Write a snapshot to a new .tar.gz file. What is in it is the agent's work.

    \b
      moorage session snapshots save 3fa8 1 work.tar.gz
    """
    if os.path.lexists(file):
        raise MoorageError(f"{file} exists already; remove it, or name another file")
    if not file.parent.is_dir():
        raise MoorageError(f"there is no folder {file.parent}")
    api = connect()
    sizes = {each["name"]: each["size"] for each in api.get(session_path(session, "/snapshots"))["snapshots"]}
    try:
        descriptor, draft = tempfile.mkstemp(prefix=".moorage-", dir=file.parent)
    except OSError as error:
        raise MoorageError(f"cannot write {file}: {error.strerror}") from None
    try:
        with open(descriptor, "wb") as saved:
            saved.writelines(api.stream(session_path(session, path_of("snapshots", name))))
            if saved.tell() != sizes.get(name):
                raise MoorageError("the snapshot did not arrive whole; try again")
            saved.flush()
            system.sync_file(descriptor)
        os.replace(draft, file)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


@snapshots.command("rm")
@session_id
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
def remove_snapshots(session: str, names: tuple[str, ...]) -> None:
    """Remove snapshots. Their forks are not affected.

    \b
      moorage session snapshots rm 3fa8 1 2
    """
    api = connect()
    for name in names:
        api.post(session_path(session, f"{path_of('snapshots', name)}/remove"))


@click.command()
@session_id
@click.option("--snapshot", metavar="NAME", help="Start from this, not from the workspace as it is now.")
@click.option("--on", metavar="NAME|KEY=VALUE", multiple=True, help="Only on this node, or with this label.")
@seat_flags
@click.option("--prompt", metavar="TEXT", help="Its first prompt. - reads it from stdin.")
@click.option("--wait", is_flag=True, help="Show the turn, and return when it ends.")
@click.option("--title", metavar="TEXT", default="", help="For lists. The default is the session's.")
@_terms_flags
@click.option("--detach", is_flag=True, help="Return before the fork's workspace is ready.")
@json_flag
def fork(session: str, as_json: bool, **flags: Any) -> int:
    """Start a session with another's files and conversation, and print its id.

    \b
      moorage session fork 3fa8 --prompt 'Try it with a queue instead' --wait
      moorage session fork 3fa8 --snapshot before-the-rewrite --on workstation
    """
    if flags["wait"] and (flags["prompt"] is None or flags["detach"]):
        raise UsageError("--wait waits for the turn of a --prompt, and cannot go with --detach")
    if flags["snapshot"] == "":
        raise UsageError("--snapshot is empty; leave it out to fork the workspace as it is now")
    request = {
        "snapshot": flags["snapshot"] or "",
        "terms": _terms_of(flags),
        "on": sorted(set(flags["on"])) or None,
        "seat": flags["seat"],
        "emulate": flags["emulate"],
        "prompt": "" if flags["prompt"] is None else read_prompt(flags["prompt"]),
        "title": flags["title"],
    }
    api = connect()
    made = _see_through(api, session_path(session, "/forks"), request, "fork")
    if flags["wait"]:
        screen.note(f"session {made['id']}")
    elif not as_json:
        screen.say(made["id"])
    if flags["detach"]:
        screen.json([{"id": made["id"]}] if as_json else [])
        return 0
    shown, after = await_ready(api, made["id"], made["after"])
    ready = came_up(shown)
    if ready and flags["wait"]:
        return await_turn(api, made["id"], made["prompt"], after, as_json=as_json)
    screen.json([shown] if as_json else [])
    return 0 if ready else 1
