"""What `moorage image` and `moorage guest` share: a build's flags, following it, and the list."""

import os
from collections.abc import Mapping
from typing import Any

import click

from moorage.cli.flags import CPUS, SIZE, TIME, connect, json_flag, together
from moorage.cli.terminal import ago, screen
from moorage.cli.watching import cancelled_if_interrupted, how_it_ended
from moorage.model.builds import SCRIPT_BYTES
from moorage.model.errors import UsageError
from moorage.model.guests import NOUNS, Kind
from moorage.model.logins import text_of
from moorage.model.units import format_size
from moorage.web.client import batches
from moorage.web.client.images import image_path, start_build

REFUSALS = 5

step_flags = together(
    click.option("--script", metavar="FILE", help="A shell script to run in it, after the templates."),
    click.option("--allow-net", metavar="HOST[:PORT]", multiple=True, help="What the build may reach."),
    click.option("--cpus", type=CPUS, help="CPUs for the build."),
    click.option("--memory", type=SIZE, help="Memory for the build, such as 4G."),
)
job_flags = together(
    click.option(
        "--on", metavar="NAME|KEY=VALUE", multiple=True, help="Only on this node, or with this label."
    ),
    click.option("--timeout", type=TIME, help="Give it up after this long. The default is 6h."),
    click.option("--detach", is_flag=True, help="Print the build's id and return."),
    json_flag,
)


def _script(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(SCRIPT_BYTES + 1)
    except OSError as error:
        raise UsageError(f"--script {path} cannot be read: {error.strerror}") from None
    if len(data) > SCRIPT_BYTES:
        raise UsageError(f"--script {path} is larger than {format_size(SCRIPT_BYTES)}")
    if not (text := text_of(data, f"--script {path}").replace("\r\n", "\n")).strip():
        raise UsageError(f"--script {path} is empty")
    return text if "\n" in text else text.replace("\r", "\n")


def build(request: dict[str, Any], flags: Mapping[str, Any], paths: Mapping[str, str] | None = None) -> int:
    """Start it, and show its output on stderr until it has ended. Returns the exit code."""
    given = {
        "script": None if flags.get("script") is None else _script(flags["script"]),
        "net": flags.get("allow_net"),
        "on": flags["on"],
        "emulate": flags.get("emulate"),
        "cpus": flags.get("cpus"),
        "memory_bytes": flags.get("memory"),
        "timeout_seconds": flags["timeout"],
    }
    request = request | {name: value for name, value in given.items() if value is not None}
    api, key = connect(), os.urandom(16).hex()
    with cancelled_if_interrupted(api) as named:
        named(batch := key[:12])
        if obstacle := start_build(api, key, request, paths or {}, screen.uploading)["obstacle"]:
            screen.note(f"no node can run this yet, so it waits: {obstacle}")
        if flags["detach"]:
            screen.json([{"id": batch}]) if flags["as_json"] else screen.say(batch)
            return 0
        screen.note(f"building {request['name']}, as the batch {batch}")
        row = batches.follow(api, f"{batch}.1", lambda _, data: screen.write("stderr", data))
    if made := api.get(f"/builds/{batch}")["made"]:
        kind, _, name = made.partition(":")
        if name != request["name"]:
            screen.note(f"{request['name']} came into use meanwhile, so this one has another name")
        announce(api.get(image_path(kind, name)), flags["as_json"])
        return 0
    for refusal in row["refusals"][:REFUSALS]:
        screen.note(refusal)
    screen.note(f"the build {batch} {row['state']}, and nothing was changed: {how_it_ended(row)}")
    return 1


def announce(entry: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return screen.json([entry])
    what = f"the {NOUNS[entry['kind']]} {entry['name']}"
    screen.note(f"{what} is ready ({format_size(entry['size'])}); use it with --env {entry['seat']}")


def show_entries(kind: Kind, listed: list[dict[str, Any]]) -> None:
    rows = (
        (
            each["name"],
            "/".join(filter(None, [each["system"], each["arch"]])),
            format_size(each["size"]),
            "yes" if each["desktop"] else "no",
            each["user"],
            ago(each["created"]),
            ", ".join(each["used_by"]),
        )
        for each in listed
    )
    screen.table((NOUNS[kind].upper(), "SYSTEM", "SIZE", "DESKTOP", "OWNER", "MADE", "IN USE BY"), rows)
