"""Which driver serves each kind of guest. None is imported until it is wanted, so a node starts no slower."""

import shutil
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from importlib import import_module
from pathlib import Path

from moorage.confinement.interface import Backend
from moorage.guests.interface import Driver
from moorage.model.guests import Hosting, Kind
from moorage.model.settings import Settings
from moorage.model.systems import TITLES
from moorage.runtime import system

OpenDriver = Callable[[Path, Backend, Settings], AbstractAsyncContextManager[Driver]]


def glance(kind: Kind, arch: str) -> Hosting:
    """What can be told without starting a program."""
    if system.NAME != "linux":
        title = TITLES.get(system.NAME, system.NAME)
        return Hosting(
            f"the node runs {title}, and only a Linux node can host one; join a Linux machine or VM"
        )
    if kind == "container":
        found = shutil.which("podman") or shutil.which("docker")
        return Hosting(
            "" if found else "the node has neither Podman nor Docker; install podman there, and restart it"
        )
    program = f"qemu-system-{arch}"
    return Hosting(
        "" if shutil.which(program) else f"the node has no {program}; install QEMU there, and restart it"
    )


def open_driver(
    kind: Kind, folder: Path, backend: Backend, settings: Settings
) -> AbstractAsyncContextManager[Driver]:
    """`folder` is the driver's own, lies where no sandbox can see it, and is made if it is missing."""
    opener: OpenDriver = import_module(f"moorage.guests.{kind}.driver").open_driver
    return opener(folder, backend, settings)
