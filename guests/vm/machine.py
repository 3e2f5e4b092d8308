"""A running VM, from its QEMU's start until SSH serves it, and from there to a clean stop."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio
from attrs import frozen

from moorage.confinement.interface import Lodging, SandboxError
from moorage.guests.interface import GuestError
from moorage.guests.vm import disks, qemu
from moorage.guests.vm.ssh import Ssh, open_ssh
from moorage.guests.vm.system import KEY_FILE, FirstBoot, Hardware, System
from moorage.guests.vm.tenants import on_node, open_attendants
from moorage.model.units import format_duration

EMULATION_FACTOR = 10
"""How much longer an emulated guest is waited for."""

_LAST_WORDS_SECONDS = 30
_OF_THE_BASE = re.compile(f"linux kernel|kernel header|load kernel|initrd|Duplicate ID|{disks.BASE_PATH}/")
"""In QEMU's last words. It would refuse such a base on any node."""


@frozen
class Blueprint:
    name: str
    """The base's."""
    system: System
    hardware: Hardware
    keep_screen: Callable[[bytes], Path]

    def patience(self, seconds: float) -> float:
        return seconds * (EMULATION_FACTOR if self.hardware.accelerator == "tcg" else 1)


@asynccontextmanager
async def open_machine(
    lodging: Lodging, blueprint: Blueprint, argv: Sequence[str], proxy_port: int | None = None
) -> AsyncIterator["Machine"]:
    """Leaving cuts its power."""
    key = blueprint.hardware.files[KEY_FILE]
    async with (
        qemu.open_qemu(lodging, argv) as process,
        open_ssh(lodging, blueprint.system.user, key, proxy_port) as ssh,
    ):
        try:
            yield Machine(blueprint, process, ssh)
        finally:
            ssh.hang_up()


class Machine:
    def __init__(self, blueprint: Blueprint, process: qemu.Qemu, ssh: Ssh) -> None:
        self.blueprint, self.qemu, self.ssh = blueprint, process, ssh
        self._system = blueprint.system

    async def boot(self, first: FirstBoot | None = None) -> None:
        """Until it is logged in to, and prepared."""

        async def steps() -> None:
            if first and first.restarts:
                await self.qemu.ask("set-action", reboot="reset")
            async with open_attendants() as attendants:
                attendants.start_soon(self._press, first.keys if first else ())
                await self.ssh.log_in_once_up()
            await self.qemu.ask("set-action", reboot="shutdown")
            await self._system.prepare(self.ssh)

        await self.starting(steps, first.seconds if first else None)

    async def restore(self) -> None:
        async def steps() -> None:
            await self.qemu.resume()
            if not await self.ssh.log_in():
                raise SandboxError(self.ssh.refusal)

        await self.starting(steps)

    async def starting(self, steps: Callable[[], Awaitable[None]], seconds: float | None = None) -> None:
        """Whatever keeps them from finishing in time is raised, with the guest's last words."""
        seconds = self.blueprint.patience(seconds or self._system.needs.boot_seconds)
        why = f"it was not ready within {format_duration(seconds)}"
        with trio.move_on_after(seconds), self.qemu.while_running():
            try:
                return await steps()
            except SandboxError as error:
                why = str(error)
        if not self.qemu.why and self.ssh.refusal:
            why += f" (SSH said: {self.ssh.refusal})"
        if self.qemu.why not in ("", *qemu.OWN_DOING) and not _OF_THE_BASE.search(self.qemu.why):
            raise SandboxError(f"A VM of the base {self.blueprint.name} could not start: {self.qemu.why}")
        raise GuestError(
            f"the base {self.blueprint.name} does not boot: {self.qemu.why or why}{await self._last_words()}"
        )

    async def shut_down(self) -> bool:
        """Whether it powered off in time. Either way, QEMU has closed its disks and gone."""
        # One that nobody has logged in to holds no work, and cannot be asked.
        seconds = self._system.needs.stop_seconds if self.ssh.was_let_in else 0
        with trio.move_on_after(self.blueprint.patience(seconds)):
            with self.qemu.while_running():
                if self.ssh.lost.is_set():
                    with suppress(SandboxError):
                        await self.qemu.ask("system_powerdown")
                    await self.ssh.log_in()
                with suppress(SandboxError):
                    await self._system.shut_down(self.ssh)
                await trio.sleep_forever()
        clean = self.qemu.why == qemu.SWITCHED_OFF
        await self.qemu.quit()
        return clean

    async def _press(self, keys: Sequence[tuple[float, str]]) -> None:
        for pause, key in keys:
            await trio.sleep(pause)
            with suppress(SandboxError):
                await self.qemu.ask("send-key", keys=[{"type": "qcode", "data": key}])

    async def _last_words(self) -> str:
        words = ""
        with trio.move_on_after(_LAST_WORDS_SECONDS), suppress(SandboxError):
            if log := await self.qemu.log():
                words = f"\nIts log ends:\n{log}"
            if picture := await self.qemu.screenshot():
                path = await on_node(self.blueprint.keep_screen, picture)
                words += f"\nIts last screen is on the node, in {path}"
        return words
