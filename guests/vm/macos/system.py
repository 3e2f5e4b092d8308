"""macOS 11 or later for Intel, started by the user's own OpenCore."""

import secrets
from contextlib import AbstractAsyncContextManager
from importlib.resources import files
from itertools import cycle

from attrs import evolve

from moorage.confinement.interface import Command, Tenant
from moorage.guests.vm import uefi
from moorage.guests.vm.launcher.launcher import Launcher
from moorage.guests.vm.macos import hardware as host
from moorage.guests.vm.macos.medium import select
from moorage.guests.vm.system import FirstBoot, Hardware, Needs, Paths, Renewal, Shell, Site, System
from moorage.model.guests import MEDIUM_FILE, Facts
from moorage.model.installations import MACOS_NODE_FILE, OPENCORE_FILE, TOOLS_FILE

DISK_BYTES = 128 << 30
INSTALL_SECONDS = 8 * 3600
SMC_FILE = "smc.cfg"
"""QEMU reads the key from here, so it is on no command line."""

STEPS = (
    "Install macOS on the VM's screen:",
    "1. Start the installer. In Disk Utility, erase the 137 GB disk as APFS. Install macOS on it.",
    "2. Answer Setup Assistant with no network and no FileVault. Make an account of any name but agent.",
    f"3. In Terminal, run: sudo zsh /Volumes/{uefi.DISC_LABEL}/setup",
)

_ACCOUNT = "/Users/agent"
_OWN = f"{_ACCOUNT}/.moorage"
_PATHS = Paths(f"{_ACCOUNT}/workspace", f"{_ACCOUNT}/home", f"{_OWN}/memory", f"{_OWN}/etc", f"{_OWN}/prefix")
_LAUNCHER = Launcher(
    "/usr/local/moorage/node",
    "/usr/local/moorage/launcher",
    "moorage.guests.vm.macos",
    ("host.js",),
    _PATHS,
    f"{_OWN}/notes",
    {"user": "agent", "account": _ACCOUNT},
)
# macOS wants Intel's name, and a steady counter whose rate it is told. That rules out saving memory.
_CPU = "Haswell-noTSX,vendor=GenuineIntel,+invtsc,vmware-cpuid-freq=on"
_LOGIN_MASK = bytes.fromhex("7d895223d2bcddeaa3b91f")


class MacOs:
    user = "root"
    """Nobody else may listen on the proxy's port. The launcher runs every command as `agent`."""
    paths = _PATHS
    needs = Needs(4 << 30, 8 << 30, install_disk_bytes=50 << 30, boot_seconds=900, stop_seconds=180)

    def __init__(self, launcher: Launcher = _LAUNCHER) -> None:
        self.launcher = launcher

    def lacks(self, arch: str) -> str:
        return host.lacks(arch)

    def machine(self, hardware: Hardware) -> list[str]:
        return [
            *uefi.board(hardware),
            *("-cpu", _CPU, "-smbios", "type=2"),
            *(("-readconfig", hardware.files[SMC_FILE]) if SMC_FILE in hardware.files else ()),
            # With hot plugging, macOS finds no device behind a bridge.
            *("-global", "ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off"),
            *("-device", "ide-hd,drive=opencore,bus=ide.0,bootindex=0"),
            *("-device", "ide-hd,drive=disk,bus=ide.1,rotation_rate=1"),
            *("-device", "virtio-net-pci,netdev=net,romfile="),
        ]

    async def install(self, site: Site) -> FirstBoot:
        key = await uefi.look_into(site, select)
        await uefi.lay_out(site, DISK_BYTES)
        if key:
            await site.write(SMC_FILE, f'[device "smc"]\ndriver = "isa-applesmc"\nosk = "{key}"\n'.encode())
        await site.run(
            ["qemu-img", "convert", "-f", "raw", "-O", "qcow2", site.sources[OPENCORE_FILE], "opencore.qcow2"]
        )
        # A SATA disk cannot be read-only.
        backing = "-F", "raw", "-b", site.sources[MEDIUM_FILE]
        await site.run(["qemu-img", "create", "-q", "-f", "qcow2", *backing, "_installer.qcow2"])
        password = secrets.token_hex(16)
        written = {
            "setup": files(__package__).joinpath("setup.zsh").read_bytes(),
            "key.pub": site.public_key.encode(),
            "password": password.encode(),
            "kcpassword": masked(password),
        }
        disc = await uefi.make_disc(site, written, {name: name for name in (TOOLS_FILE, MACOS_NODE_FILE)})
        for line in STEPS:
            await site.say(line)
        installer = f"if=none,id=installer,format=qcow2,file={uefi.quoted(site.folder)}/_installer.qcow2"
        return FirstBoot(
            (
                *("-drive", installer, "-device", "ide-hd,drive=installer,bus=ide.2"),
                *uefi.disc_drive("setup", disc, "bus=ide.3"),
            ),
            INSTALL_SECONDS,
            guided=True,
        )

    async def prepare(self, shell: Shell) -> None:
        await shell.run(f"{self.launcher.node} --version")  # A base that lost it fails here, by name.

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
        # The power button would only ask a question on the screen.
        await shell.run(f"{self.launcher.forget_secrets()}; shutdown -h now")


def masked(password: str) -> bytes:
    """As /etc/kcpassword has it for the automatic login: ended by a zero, in blocks of twelve bytes."""
    padded = password.encode().ljust((len(password) // 12 + 1) * 12, b"\0")
    return bytes(byte ^ mask for byte, mask in zip(padded, cycle(_LOGIN_MASK)))


SYSTEM: System = MacOs()
