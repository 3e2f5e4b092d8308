"""`bin/package`."""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from moorage.installers.packages import deb, image, msi, pkg, rpm
from moorage.installers.packages.build import ARCH_HERE, Build
from moorage.model.errors import MoorageError

_KINDS = {
    "deb": ("linux", deb.make),
    "rpm": ("linux", rpm.make),
    "image": ("linux", image.make),
    "msi": ("windows", msi.make),
    "pkg": ("macos", pkg.make),
}
_FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("kind", type=click.Choice(list(_KINDS)))
@click.option("--arch", type=click.Choice(["x64", "arm64"]), help="The default is this machine's.")
@click.option("--out", type=_FOLDER, help="The folder for it. The default is dist/ in the checkout.")
@click.option("--revision", type=click.IntRange(1, 65535), default=1, help="Of the package, for one version.")
@click.option("--quick", is_flag=True, help="Compress little.")
@click.option("--sign", "signer", metavar="IDENTITY", help="For a pkg: a Developer ID Installer certificate.")
@click.option("--source", type=_FOLDER, default=".", hidden=True)
def package(kind: str, arch: str | None, out: Path | None, source: Path, **settings: Any) -> None:
    """Build an installer that carries its own Python, and print its path.

    \b
      bin/package deb
    """
    if not (source / "constraints.txt").exists():
        raise click.UsageError("run this in a checkout of Moorage")
    if settings["signer"] and kind != "pkg":
        raise click.UsageError("--sign is for a pkg; sign the others with their own systems' tools")
    system, make = _KINDS[kind]
    arch = arch or ("arm64" if kind == "pkg" else ARCH_HERE)
    (out := out or source / "dist").mkdir(parents=True, exist_ok=True)
    os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="moorage-") as scratch:
        file = make(Build(system, arch, source, Path(scratch).resolve(), **settings))
        # In two steps, so that no half of a package ever has its name.
        click.echo(Path(shutil.move(file, out / f".{file.name}")).replace(out / file.name))


try:
    package(prog_name="bin/package")
except (MoorageError, OSError) as failure:
    sys.exit(f"bin/package: {failure}")
