"""What a node's owner lends. The node holds work to this itself, whatever a coordinator asks."""

import os
import platform
import shutil
from collections.abc import Awaitable, Callable, Sequence, Sized
from contextlib import suppress
from pathlib import Path

import psutil
import trio
from attrs import frozen

from moorage import __version__
from moorage.confinement.interface import Gpu
from moorage.guests.drivers import glance
from moorage.model.allotment import Allotment
from moorage.model.controls import Measurement
from moorage.model.guests import KINDS
from moorage.model.messages import Offer
from moorage.model.settings import Settings
from moorage.model.systems import usual
from moorage.runtime import paths, system
from moorage.runtime.actor import Actor

CAP_SECONDS = 1


def _spellings(shared: Sequence[str]) -> tuple[str, ...]:
    """As the owner wrote them, which is how users will, and as they really are."""
    written = [paths.normpath(os.path.expanduser(path)) for path in shared]
    return tuple(dict.fromkeys([*written, *map(paths.realpath, written)]))


@frozen
class Lending:
    settings: Settings
    private: Sequence[Path]
    """Hidden from every job, even within a share."""
    owners_tools: bool = False
    """Work comes from this machine's own user, and gets the tools of the shell that sent it."""
    allotment: Allotment | None = None
    """For a pool's node."""

    def lent(self, gpus: Sequence[Gpu]) -> Sequence[Gpu]:
        if self.allotment is None:
            return gpus
        return [gpu for place, gpu in enumerate(gpus) if {str(place), gpu.id} & set(self.allotment.gpus)]

    def offer(self, folder: Path, measurement: Measurement, gpus: Sequence[Gpu]) -> Offer:
        settings, arch = self.settings, usual("arch", platform.machine())
        return Offer(
            __version__,
            system.NAME,
            arch,
            settings.node_cpus or system.usable_cpus(),
            settings.node_memory or psutil.virtual_memory().total,
            shutil.disk_usage(folder).free,
            measurement,
            tuple(gpu.name for gpu in self.lent(gpus)),
            dict(settings.node_labels),
            _spellings(settings.node_share_read),
            _spellings(settings.node_share_write),
            {kind: glance(kind, arch) for kind in KINDS},
        )


async def hold_to_cap(cap_bytes: int, jobs: Sized, shed: Callable[[], Awaitable[None]], me: Actor) -> None:
    """No job may pass the cap by itself, but several that name no --memory could together."""
    me.ready()
    while True:
        await trio.sleep(CAP_SECONDS)
        if len(jobs) > 1 and await trio.to_thread.run_sync(_memory_of_jobs) > cap_bytes:
            await shed()


def _memory_of_jobs() -> int:
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            memory = process.memory_info()
            total += memory.rss - getattr(memory, "shared", 0)
    return total
