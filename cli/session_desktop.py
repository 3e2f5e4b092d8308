"""`moorage session screenshot` and `recordings`."""

import os
import secrets
from pathlib import Path

import click

from moorage.cli.flags import connect, json_flag
from moorage.cli.session_life import session_id
from moorage.cli.terminal import ago, screen
from moorage.model.errors import MoorageError
from moorage.model.units import format_duration, format_size
from moorage.web.client.sessions import session_path

_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"

_file = click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
_force = click.option("--force", is_flag=True, help="Replace FILE if it exists.")
_number = click.IntRange(min=1)


def _save(path: str, file: Path, force: bool) -> None:
    """The file appears whole, or not at all."""
    if os.path.lexists(file) and not (force and file.is_file()):
        raise MoorageError(f"{file} exists already; name another file, or replace a plain one with --force")
    draft, end = file.parent / f".moorage-{secrets.token_hex(6)}", b""
    try:
        saved = open(draft, "xb")  # noqa: SIM115
    except OSError as error:
        raise MoorageError(f"cannot write {file}: {error.strerror}") from None
    try:
        with saved:
            for data in connect().stream(path):
                saved.write(data)
                end = (end + data)[-len(_PNG_END) :]
        if end != _PNG_END:
            raise MoorageError("the picture did not arrive whole; try again")
        os.replace(draft, file)
    finally:
        draft.unlink(missing_ok=True)


@click.command()
@session_id
@_file
@_force
def screenshot(session: str, file: Path, force: bool) -> None:
    """Write the desktop of a running session to a PNG file.

    \b
      moorage session screenshot 3fa8 screen.png
    """
    _save(session_path(session, "/desktop/screenshot"), file, force)


@click.group()
def recordings() -> None:
    """List, save or remove the recordings of a session's desktop.

    \b
      moorage session recordings list 3fa8
    """


@recordings.command("list")
@session_id
@json_flag
def list_recordings(session: str, as_json: bool) -> None:
    """List them, oldest first.

    \b
      moorage session recordings list 3fa8
    """
    found = connect().get(session_path(session, "/recordings"))
    if found["full"]:
        screen.note("there is no room for more; `moorage session recordings rm` makes some")
    if as_json:
        return screen.json(found["recordings"])
    if not found["recordings"]:
        return screen.note("it has no recordings; a turn that uses its desktop makes one, as does control")
    rows = (
        (
            str(each["number"]),
            f"turn {each['prompt']}" if each["prompt"] else "control",
            ago(each["started"]),
            format_duration(each["seconds"]),
            format_size(each["size"]),
        )
        for each in found["recordings"]
    )
    screen.table(("RECORDING", "OF", "STARTED", "PLAYS FOR", "SIZE"), rows)


@recordings.command("save")
@session_id
@click.argument("number", type=_number)
@_file
@_force
def save_recording(session: str, number: int, file: Path, force: bool) -> None:
    """Write one to an animated PNG, which any browser plays.

    \b
      moorage session recordings save 3fa8 1 turn.png
    """
    _save(session_path(session, f"/recordings/{number}"), file, force)


@recordings.command("rm")
@session_id
@click.argument("numbers", metavar="NUMBER...", type=_number, nargs=-1, required=True)
def remove_recordings(session: str, numbers: tuple[int, ...]) -> None:
    """Remove some for good.

    \b
      moorage session recordings rm 3fa8 1 2
    """
    api = connect()
    for number in dict.fromkeys(numbers):
        api.post(session_path(session, f"/recordings/{number}/remove"))
