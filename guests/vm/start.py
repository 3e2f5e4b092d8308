"""The ways in which a VM comes up: from saved memory, by a cold boot, or by installing from a medium."""

import logging
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cache, partial
from pathlib import Path

import trio
from attrs import evolve

from moorage.confinement.interface import (
    Backend,
    GrantError,
    HostSandbox,
    Lodging,
    Policy,
    SandboxError,
    Terms,
)
from moorage.guests.interface import GuestError, Order
from moorage.guests.vm import archives, disks, qemu, store
from moorage.guests.vm.guest import VmGuest
from moorage.guests.vm.guided import offer_screen
from moorage.guests.vm.machine import Blueprint, Machine, open_machine
from moorage.guests.vm.site import BuildingSite
from moorage.guests.vm.system import FirstBoot, Renewal
from moorage.guests.vm.tenants import on_node, open_attendants
from moorage.model.units import format_size
from moorage.runtime.system import sync_path

log = logging.getLogger(__name__)

_MEMORY_FILE = "memory"
"""A folder of saved memory that lacks it stands for a machine that cannot be saved."""
_LEAST_FREE_BYTES = 8 << 20
_SETTLE_SECONDS = 0.05
"""For the guest's sshd to notice that its client has gone."""


@cache
def _code() -> str:
    """Saved memory holds what `System.prepare` put there, so it is of no use to another version."""
    files = sorted(path for path in Path(__file__).parent.rglob("*") if path.suffix in (".py", ".pl"))
    return store.key_of(*(path.read_bytes() for path in files))


class Start:
    def __init__(
        self,
        backend: Backend,
        shelves: store.Store,
        version: tuple[int, ...],
        blueprint: Blueprint,
        policy: Policy,
        order: Order,
    ) -> None:
        self._backend, self._store, self._version = backend, shelves, version
        self.blueprint, self._policy, self._order = blueprint, policy, order
        self._system = blueprint.system
        self.base_key = store.key_of(order.image.system, sorted(order.image.files.items()))
        hardware = evolve(blueprint.hardware, files={})
        self.saved_key = f"{self.base_key}-{store.key_of(hardware, version, os.uname().release, _code())}"
        self._berth: store.Berth | None = None
        self._prefix_given = ""

    async def from_base(self, stack: AsyncExitStack) -> VmGuest:
        if self._policy.workspace:
            self._berth = await on_node(store.read_berth, self._backend.workspaces / self._policy.workspace)
        if self._berth and self._berth.base != self.base_key:
            raise GrantError(f"The disk of {self._policy.workspace} lies on another base than this one.")
        lent = {
            "base": await stack.enter_async_context(self._store.hold("bases", self.base_key, self._adopt))
        }
        if not self._berth:
            holding = self._store.hold("saved", self.saved_key, partial(self._save_memory, lent["base"]))
            if (saved := await stack.enter_async_context(holding)).joinpath(_MEMORY_FILE).exists():
                lent["saved"] = saved
                self._demand_limit(sum(each.stat().st_size for each in saved.glob(f"*{disks.SUFFIX}")))
        sandbox, lodging = await stack.enter_async_context(self._lodge(lent, for_seat=True))
        folder, port = lodging.home_path, _port_of(sandbox)
        argv = qemu.arguments(
            self._system, self.blueprint.hardware, folder, lasting=bool(self._policy.workspace)
        )
        if "saved" in lent:
            try:
                machine = await stack.enter_async_context(self._restore(lodging, argv, port))
                return await self._serve(stack, sandbox, lodging, machine, folder, None, booted=True)
            except _NotRestored as error:
                log.warning(
                    "the saved memory of %s is of no use, and is dropped: %s", self.blueprint.name, error
                )
                await self._store.forget(lent["saved"])
        if not self._berth:
            await disks.overlay(lodging, self.blueprint.hardware.disks, folder, saved=False)
        machine = await stack.enter_async_context(open_machine(lodging, self.blueprint, argv, port))
        return await self._serve(stack, sandbox, lodging, machine, folder, None, booted=False)

    async def from_medium(self, stack: AsyncExitStack) -> VmGuest:
        sources = await stack.enter_async_context(self._store.draft())
        await store.link_files(self._order, sources)
        sandbox, lodging = await stack.enter_async_context(self._lodge({"base": sources}, for_seat=True))
        site = BuildingSite(lodging, self._order, self.blueprint.hardware.arch)
        await site.make_key()
        first = await self._system.install(site)
        made = await site.made()
        files = {name: f"{site.folder}/{name}" for name in made if not name.endswith(disks.SUFFIX)}
        hardware = evolve(self.blueprint.hardware, files=files, disks=disks.among(made))
        self.blueprint = evolve(self.blueprint, hardware=hardware)
        argv = [*qemu.arguments(self._system, hardware, site.folder), *first.arguments]
        machine = await stack.enter_async_context(
            open_machine(lodging, self.blueprint, argv, _port_of(sandbox))
        )
        await self._order.say("Starting it for the first time")
        return await self._serve(stack, sandbox, lodging, machine, site.folder, first, booted=False)

    def _demand_limit(self, booted_bytes: int) -> None:
        if (limit := self._order.disk_bytes) and limit < (least := booted_bytes + _LEAST_FREE_BYTES):
            raise GrantError(
                f"In a VM, what its system writes counts towards --disk. Raise it above {format_size(least)}."
            )

    @asynccontextmanager
    async def _lodge(
        self, lent: Mapping[str, Path], *, for_seat: bool = False
    ) -> AsyncIterator[tuple[HostSandbox, Lodging]]:
        hardware = self.blueprint.hardware
        policy = Policy(scratch=True, lent=tuple(lent.items()), kvm=hardware.accelerator == "kvm")
        terms = Terms(memory_bytes=hardware.memory_bytes + qemu.OVERHEAD_BYTES)
        if for_seat:
            workspace = self._policy.workspace
            policy = evolve(policy, network=self._policy.network, workspace=workspace, scratch=not workspace)
            terms = evolve(terms, cpus=self._order.cpus, disk_bytes=self._order.disk_bytes)
        async with self._backend.open_sandbox(policy) as sandbox, sandbox.lodge(terms) as lodging:
            yield sandbox, lodging

    async def _adopt(self, draft: Path) -> None:
        await store.link_files(self._order, draft)
        async with self._lodge({"base": draft}) as (_, lodging):
            for name in self.blueprint.hardware.disks:
                try:
                    await disks.examine(lodging, f"{disks.BASE_PATH}/{name}{disks.SUFFIX}")
                except GuestError as error:
                    raise GuestError(
                        f"the disk of the base {self.blueprint.name} is damaged: {error}"
                    ) from None

    async def _save_memory(self, base: Path, draft: Path) -> None:
        """In a sandbox of its own, so that nothing of any seat is in it."""
        hardware = self.blueprint.hardware
        await self._order.say(
            f"Booting {self.blueprint.name} once, so that later VMs of this size start quickly"
        )
        async with self._lodge({"base": base}) as (sandbox, lodging):
            await disks.overlay(lodging, hardware.disks, lodging.work_path, saved=False)
            argv = qemu.arguments(self._system, hardware, lodging.work_path, saving=True)
            async with open_machine(lodging, self.blueprint, argv) as machine:
                await machine.boot()
                machine.ssh.hang_up()
                await trio.sleep(self.blueprint.patience(_SETTLE_SECONDS))
                if not await machine.qemu.save(_MEMORY_FILE):
                    return
                await machine.qemu.quit()
            assert sandbox.workspace is not None
            for name in (_MEMORY_FILE, *(each + disks.SUFFIX for each in hardware.disks)):
                await on_node(store.take_out, sandbox.workspace / "work" / name, draft / name)

    @asynccontextmanager
    async def _restore(
        self, lodging: Lodging, argv: Sequence[str], port: int | None
    ) -> AsyncIterator[Machine]:
        argv = qemu.restoring(argv, f"{disks.SAVED_PATH}/{_MEMORY_FILE}", self._version)
        async with AsyncExitStack() as stack:
            try:
                await disks.overlay(lodging, self.blueprint.hardware.disks, lodging.home_path, saved=True)
                machine = await stack.enter_async_context(open_machine(lodging, self.blueprint, argv, port))
                await machine.restore()
            except GrantError:
                raise
            except SandboxError as error:
                raise _NotRestored(str(error)) from error
            yield machine

    async def _serve(
        self,
        stack: AsyncExitStack,
        sandbox: HostSandbox,
        lodging: Lodging,
        machine: Machine,
        folder: str,
        first: FirstBoot | None,
        *,
        booted: bool,
    ) -> VmGuest:
        policy = self._policy
        outgoing = await stack.enter_async_context(self._store.draft())
        guest = VmGuest(sandbox, lodging, machine, policy, self._order, disk_folder=folder, outgoing=outgoing)

        async def start() -> None:
            if not booted:
                await machine.boot(first)
            renewal = Renewal(not self._berth, f"moorage-{os.urandom(3).hex()}", policy.files)
            await machine.starting(partial(self._system.renew, machine.ssh, renewal))
            await self._give_prefix(machine)

        await stack.enter_async_context(self._stay(guest, machine, sandbox))
        attendants = await stack.enter_async_context(open_attendants())
        attendants.start_soon(guest.attend, start)
        if first and first.guided:
            await attendants.start(offer_screen, guest.screen, self._backend.name, self._order.say)
        else:
            await guest.until_ready()
        if policy.workspace:
            await on_node(self._note_berth, sandbox, "")
        return guest

    @asynccontextmanager
    async def _stay(self, guest: VmGuest, machine: Machine, sandbox: HostSandbox) -> AsyncIterator[None]:
        prefix = self._policy.prefix
        try:
            yield
            if prefix and self._policy.prefix_writable:
                guest.freeze(False)
                line = self._system.pack(self._system.paths.prefix, changed=False)
                await archives.take_tree(machine.ssh, line, prefix, self._backend.owner)
        finally:
            guest.leave()
            # A job's overlay is about to be removed, so only a disk that lasts is worth the wait.
            if self._policy.workspace and self._berth:
                with trio.CancelScope(shield=True), suppress(SandboxError):
                    if await machine.shut_down() and self._prefix_given:
                        await on_node(self._note_berth, sandbox, self._prefix_given)

    async def _give_prefix(self, machine: Machine) -> None:
        if (prefix := self._policy.prefix) is None:
            return
        status = await on_node(prefix.stat)
        mark = f"{prefix.name} {status.st_ino} {status.st_ctime_ns}"
        if not self._berth or self._berth.prefix != mark:
            entries = await on_node(archives.gather, [prefix])
            archives.demand_room(entries, self._order.disk_bytes, "what the setup installed counts")
            await archives.send(machine.ssh, self._system.unpack(self._system.paths.prefix), entries)
        self._prefix_given = mark

    def _note_berth(self, sandbox: HostSandbox, prefix: str) -> None:
        """It blocks. Until a disk has a berth, the next start replaces it."""
        assert sandbox.workspace is not None
        self._berth = store.Berth(self.base_key, prefix)
        sync_path(sandbox.workspace / "home")
        store.write_berth(sandbox.workspace, self._berth)
        sync_path(sandbox.workspace.parent)


class _NotRestored(Exception):
    pass


def _port_of(sandbox: HostSandbox) -> int | None:
    return sandbox.listener.getsockname()[1] if sandbox.listener else None
