"""The driver of VMs.

A VM is an ordinary lodging on the host, whose tenants are QEMU, `qemu-img` and the SSH client. So whatever
parses a guest's disk or packets is confined as a job is, dies with the node, and can be frozen and measured.
Its overlays lie in that lodging's HOME, which is scratch for a job and lasts for a session.
"""

import math
import os
import platform
import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import get_args

import psutil
import trio

from moorage.confinement.interface import Backend, GrantError, Policy, SandboxError
from moorage.guests.interface import Guest, GuestError, Order
from moorage.guests.vm import archives, disks, store, trial
from moorage.guests.vm.machine import Blueprint
from moorage.guests.vm.start import Start
from moorage.guests.vm.system import KEY_FILE, Hardware, System, system_named
from moorage.guests.vm.tenants import on_node
from moorage.model import guests
from moorage.model.controls import Control, Measurement
from moorage.model.guests import DISK_FILE, Hosting
from moorage.model.settings import Settings
from moorage.model.units import format_size

_USUAL_CPUS = 2
_MAX_CPUS = 64
_SAVED_BYTES = 1 << 30
"""Room for a first boot's saved memory."""
_CONTROLS = {
    "files": Control("enforced", "a disk of its own; QEMU sees only that and the base"),
    "network": Control("enforced", "QEMU's restricted network, in a network namespace with no route out"),
    "net_allowlist": Control("enforced", "the proxy's port is all that SSH forwards out of it"),
    "loopback": Control("enforced", "a loopback of its own"),
    "ipc": Control("enforced", "a kernel of its own"),
    "exec_written": Control("absent", "its user is its administrator"),
    "gpu": Control("enforced", "it has no GPU"),
    "processes": Control("enforced", "a kernel of its own, which ends with the job"),
    "memory": Control("enforced", "the size of its memory"),
    "cpu": Control("enforced", "its number of processors, which is --cpus rounded up"),
    "disk": Control("watched", "its overlay is measured, and it is killed past the limit"),
}


@asynccontextmanager
async def open_driver(folder: Path, backend: Backend, settings: Settings) -> AsyncIterator["VmDriver"]:
    shelves = store.Store(folder, backend.workspaces)
    await on_node(shelves.prepare)
    await shelves.prune()
    yield VmDriver(shelves, backend, settings)


class VmDriver:
    def __init__(self, shelves: store.Store, backend: Backend, settings: Settings) -> None:
        self._store, self._backend, self._settings = shelves, backend, settings
        self._arch = platform.machine()
        self._engine: trial.Engine | None = None
        self._examining = trio.Lock()
        self._running: set[str] = set()

    async def measure(self) -> Hosting:
        try:
            engine = await self._examined()
        except SandboxError as error:
            return Hosting(" ".join(str(error).split()))
        lacks = {name: await self._lacks(name) for name in get_args(guests.System)}
        return Hosting(
            engine=f"QEMU {'.'.join(map(str, engine.version))}",
            measurement=Measurement("qemu", dict(_CONTROLS)),
            unaccelerated=engine.unaccelerated,
            lacks={name: reason for name, reason in lacks.items() if reason},
        )

    @asynccontextmanager
    async def open_guest(self, policy: Policy, order: Order) -> AsyncIterator[Guest]:
        _refuse_grants(policy)
        try:
            engine = await self._examined()
        except GrantError as error:
            raise GrantError(f"No VM can run here: {error}.") from None
        image = order.image
        needs = guests.GuestNeeds("vm", image.system, image.arch, order.emulate)
        lacks = {str(image.system): await self._lacks(image.system)}
        if reason := guests.unhostable(
            needs, Hosting(unaccelerated=engine.unaccelerated, lacks=lacks), self._arch
        ):
            raise GrantError(f"It cannot run here: {reason}.")
        blueprint = self._blueprint(order, engine)
        start = Start(self._backend, self._store, engine.version, blueprint, policy, order)
        self._demand_room(start, order)
        if policy.workspace in self._running:
            raise SandboxError(f"The VM of {policy.workspace} is running already.")
        async with AsyncExitStack() as stack:
            if policy.workspace:
                self._running.add(policy.workspace)
                stack.callback(self._running.remove, policy.workspace)
            yield await (start.from_base(stack) if DISK_FILE in image.files else start.from_medium(stack))

    async def discard(self, workspace: str) -> None:
        if workspace in self._running:
            raise SandboxError(f"The VM of {workspace} is running. Stop it first.")
        if (path := self._backend.workspaces / workspace).parent == self._backend.workspaces:
            await on_node(store.remove_berth, path)
        await self._store.prune()

    async def _examined(self) -> trial.Engine:
        async with self._examining:
            self._engine = self._engine or await trial.examine(self._backend, self._arch)
            return self._engine

    async def _lacks(self, name: guests.System) -> str:
        return await trio.to_thread.run_sync(system_named(name).lacks, self._arch)

    def _blueprint(self, order: Order, engine: trial.Engine) -> Blueprint:
        image, system = order.image, system_named(order.image.system)
        if DISK_FILE not in image.files and not order.build:
            raise GuestError(f"the base {image.name} has no disk; build it first")
        if DISK_FILE in image.files and KEY_FILE not in image.files:
            raise GuestError(f"the base {image.name} was not built by Moorage; build one from its disk")
        most_cpus = min(os.cpu_count() or 1, _MAX_CPUS)
        hardware = Hardware(
            self._arch,
            "tcg" if engine.unaccelerated else "kvm",
            min(math.ceil(order.cpus or _USUAL_CPUS), most_cpus),
            self._memory_bytes(system, order),
            {name: f"{disks.BASE_PATH}/{name}" for name in image.files if not name.endswith(disks.SUFFIX)},
            disks.among(image.files),
        )
        return Blueprint(image.name, system, hardware, self._store.keep_screen)

    def _memory_bytes(self, system: System, order: Order) -> int:
        least, whole = system.needs.least_memory_bytes, psutil.virtual_memory().total
        whole = min(whole, self._settings.node_memory or whole)
        wanted = order.memory_bytes or max(least, min(system.needs.usual_memory_bytes, whole // 2))
        if wanted < least:
            raise GrantError(
                f"A VM of the base {order.image.name} needs {format_size(least)} of memory, and would have "
                f"{format_size(wanted)}. Raise --memory."
            )
        if wanted > whole:
            raise GrantError(
                f"The VM would have {format_size(wanted)} of memory, and this node lends "
                f"{format_size(whole)}. Lower --memory, or use another node."
            )
        return wanted >> 20 << 20

    def _demand_room(self, start: Start, order: Order) -> None:
        wanted, image = archives.RESERVE_BYTES, order.image
        if DISK_FILE not in image.files:
            wanted += 3 * image.size + start.blueprint.system.needs.install_disk_bytes
        else:
            wanted += 0 if self._store.has("bases", start.base_key) else image.size
            wanted += image.size if order.build else 0
            if not self._store.has("saved", start.saved_key):
                wanted += min(start.blueprint.hardware.memory_bytes, _SAVED_BYTES)
        if (free := shutil.disk_usage(self._store.folder).free) < wanted:
            raise GrantError(
                f"A VM of {image.name} needs {format_size(wanted)} of this node's disk, and "
                f"{format_size(free)} is free. Make room, or use another node."
            )


def _refuse_grants(policy: Policy) -> None:
    if policy.read or policy.write:
        raise GrantError(
            "A VM cannot be given the node's folders. Send the files as inputs, or use a container."
        )
    if policy.gpus:
        raise GrantError("A VM cannot be given a GPU. Run on the host.")
    if not policy.exec_written:
        raise GrantError("A VM cannot be held to --no-exec-written, since its user is its administrator.")
