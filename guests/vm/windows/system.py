"""Windows 10, 11 and Server, on devices that they have drivers for."""

import base64
import secrets
from contextlib import AbstractAsyncContextManager
from importlib.resources import files

from attrs import evolve

from moorage.confinement.interface import Command, Tenant
from moorage.guests.vm import uefi
from moorage.guests.vm.launcher.launcher import Launcher
from moorage.guests.vm.system import FirstBoot, Hardware, Needs, Renewal, Shell, Site, System
from moorage.guests.vm.windows import places
from moorage.guests.vm.windows.answers import answer_file
from moorage.guests.vm.windows.medium import select
from moorage.model import installations
from moorage.model.guests import MEDIUM_FILE, Facts

DISK_BYTES = 128 << 30
INSTALL_SECONDS = 2 * 3600
PROMPT_SECONDS = 60
"""The ISO's "press any key" comes within this. Setup's first restart comes later, and must find no key."""

_CPUS = {"kvm": "host,hv-relaxed,hv-vapic,hv-spinlocks=0x1fff,hv-time", "tcg": "max,la57=off"}
_INSTALLERS = installations.OPENSSH_FILE, installations.GIT_FILE, installations.WINDOWS_NODE_FILE
_LAUNCHER = Launcher(
    places.NODE,
    places.LAUNCHER,
    "moorage.guests.vm.windows",
    ("host.js", "clock.ps1", "desktop.ps1"),
    places.PATHS,
    places.NOTES,
    {"git": places.GIT},
)


class Windows:
    user = places.USER
    paths = places.PATHS
    needs = Needs(2 << 30, 4 << 30, install_disk_bytes=30 << 30, boot_seconds=600, stop_seconds=120)

    def __init__(self, launcher: Launcher = _LAUNCHER) -> None:
        self.launcher = launcher

    def lacks(self, arch: str) -> str:
        return "" if arch == "x86_64" else f"Windows runs only on x86_64 nodes, and this one is {arch}"

    def machine(self, hardware: Hardware) -> list[str]:
        return [
            *uefi.board(hardware),
            *("-cpu", _CPUS[hardware.accelerator]),
            *("-device", "ide-hd,drive=disk,bus=ide.0,bootindex=0,rotation_rate=1"),
            *("-device", "e1000e,netdev=net,romfile="),
            # It changes when saved memory is restored, and Windows then seeds its random numbers anew.
            *("-device", "vmgenid,guid=auto"),
        ]

    async def install(self, site: Site) -> FirstBoot:
        selection = await uefi.look_into(site, select)
        await uefi.lay_out(site, DISK_BYTES)
        written = {
            # Server wants three kinds of character in a password. Nobody ever types this one.
            "autounattend.xml": answer_file(selection, f"Aa1-{secrets.token_hex(16)}"),
            "moorage/setup.ps1": files(__package__).joinpath("setup.ps1").read_bytes(),
            "moorage/key.pub": site.public_key.encode(),
        }
        disc = await uefi.make_disc(site, written, {f"moorage/{name}": name for name in _INSTALLERS})
        await site.say(f"Installing {selection.edition.name}, which takes 15 to 60 minutes and asks nothing.")
        return FirstBoot(
            # The empty disk is tried first, so the ISO starts only until Windows is on it.
            (
                *uefi.disc_drive("installer", site.sources[MEDIUM_FILE], "bus=ide.1,bootindex=1"),
                *uefi.disc_drive("answers", disc, "bus=ide.2"),
            ),
            INSTALL_SECONDS,
            # Enter or Space would press Setup's Cancel.
            ((1, "up"),) * PROMPT_SECONDS,
        )

    async def prepare(self, shell: Shell) -> None:
        script = base64.b64encode(files(__package__).joinpath("logon.ps1").read_text().encode("utf-16-le"))
        await shell.run(f"powershell.exe -NoProfile -NonInteractive -EncodedCommand {script.decode()}")

    async def renew(self, shell: Shell, renewal: Renewal) -> None:
        await self.launcher.renew(shell, renewal)

    def spawn(self, shell: Shell, command: Command) -> AbstractAsyncContextManager[Tenant]:
        return self.launcher.spawn(shell, command)

    def unpack(self, folder: str) -> str:
        return self.launcher.unpack(folder)

    def pack(self, folder: str, *, changed: bool) -> str:
        return self.launcher.pack(folder, changed=changed)

    async def seal(self, shell: Shell, facts: Facts) -> Facts:
        await shell.run(self.launcher.forget_all())
        return evolve(facts, desktop=True)

    async def shut_down(self, shell: Shell) -> None:
        # The power button would wait for each program that has unsaved work.
        await shell.run(f"{self.launcher.forget_secrets()} & shutdown.exe /s /f /t 0")


SYSTEM: System = Windows()
