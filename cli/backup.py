"""`moorage backup` and `moorage restore`."""

import tempfile
import time
from contextlib import closing
from pathlib import Path

import click

from moorage.cli.flags import connect, json_flag
from moorage.cli.terminal import plural, screen
from moorage.model.errors import MoorageError
from moorage.model.units import format_size
from moorage.runtime import system
from moorage.runtime.system import sync_path
from moorage.web.client.home import Home, check_coordinator_can_run


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@json_flag
def backup(file: Path, as_json: bool) -> None:
    """Save all that the coordinator holds in one file, while it runs.

    The file holds the fleet's keys and secrets, so keep it as safe as the home itself.

    \b
      moorage backup /mnt/spare/fleet.backup
    """
    from moorage.actors.coordinator import archive

    api, file = connect(), file.absolute()
    if not file.parent.is_dir():
        raise MoorageError(f"the folder {file.parent} does not exist; make it, or choose another")
    size = archive.save(api.stream("/backup"), file)
    api.post("/backup", {"file": str(file)})
    if as_json:
        screen.json([{"file": str(file), "size": size}])
    else:
        screen.note(f"saved and checked {file} ({format_size(size)})")


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--force", is_flag=True, help="Set this home's own record aside, if it has one.")
@json_flag
def restore(file: Path, force: bool, as_json: bool) -> None:
    """Make this home the coordinator that a backup was taken from.

    \b
      moorage restore fleet.backup && moorage coordinator
    """
    from moorage.actors.coordinator import archive
    from moorage.actors.coordinator.record.database import connect as open_record
    from moorage.model.access import OWNER

    check_coordinator_can_run()
    (home := Home()).create()
    folder, aside = home.path / "coordinator", None
    with home.lock("start.lock"), tempfile.TemporaryDirectory(prefix="restoring-", dir=home.path) as scratch:
        if (running := home.daemon()) and not running["private"]:
            raise MoorageError("this home's coordinator is running; stop it with `moorage down` first")
        if folder.exists() and not force:
            raise MoorageError(
                f"{home.path} has a record already; use another MOORAGE_HOME, or --force to set it aside"
            )
        archive.unpack(file, fresh := Path(scratch, "coordinator"))
        with closing(open_record(fresh / archive.RECORD, write=True)) as db:
            lost = archive.mark_restored(db, time.time(), OWNER)
        home.stop(locked=True)
        if folder.exists():
            folder.rename(aside := Path(tempfile.mkdtemp(prefix="replaced-", dir=home.path), "coordinator"))
        for name in archive.HOME_FILES:
            if (fresh / name).exists():  # What this machine's owner has written stays.
                (fresh / name).rename(
                    home.path / (f"{name}.restored" if (home.path / name).exists() else name)
                )
        system.sync_tree(fresh)
        fresh.rename(folder)
        sync_path(home.path)
    if as_json:
        screen.json([{"home": str(home.path), "set_aside": aside and str(aside), "lost": lost}])
        return
    screen.note(f"restored into {home.path}{f'; the record that was there is in {aside}' if aside else ''}")
    if lost:
        screen.note(
            f"{plural(lost, 'unfinished --at-most-once job')} may have run since, and so ended as lost"
        )
    if home.fleet_file.exists():
        screen.note(
            "start `moorage coordinator`, and revoke again any node, user or token revoked since the backup"
        )
