"""Linux, as the driver sees it. A base needs OpenSSH's server, Perl, GNU tar, findutils and coreutils."""

import os
import platform
import shlex
import struct
import time
from contextlib import AbstractAsyncContextManager

from attrs import evolve

from moorage.confinement.interface import FILES_PATH, Command, Tenant
from moorage.guests.interface import GuestError
from moorage.guests.vm.linux import cloud, commands, root, settings
from moorage.guests.vm.system import FirstBoot, Hardware, Needs, Paths, Renewal, Shell, Site
from moorage.model.guests import MEDIUM_FILE, ROOT_FILE, Facts

_PATHS = Paths("/moorage/work", "/moorage/home", "/moorage/memory", FILES_PATH, "/moorage/prefix")
_PLAIN = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": _PATHS.home,
    "USER": "root",
    "LOGNAME": "root",
    "LANG": "C.UTF-8",
}
_SCRIPTS = "/run/moorage"
_KERNEL_OPTIONS = (
    f"root=/dev/vda rootfstype=ext4 rootflags=discard,noinit_itable rw init={settings.INIT} net.ifnames=0 "
    "moorage.address quiet panic=-1"
)
# QEMU keeps translated code by its address, so with `norandmaps` it translates a program only once.
_EMULATED_OPTIONS = "norandmaps mitigations=off cryptomgr.notests no_timer_check nosoftlockup"
# The oldest model that has x86-64-v2. Wider vectors emulate slowly, and without RDRAND a boot waits.
_EMULATED_CPUS = {"x86_64": "Nehalem,+rdrand", "aarch64": "cortex-a72"}
_CONSOLES = {"x86_64": "ttyS0", "aarch64": "ttyAMA0"}
_ARM_FIRMWARE = (
    "/usr/share/qemu-efi-aarch64/QEMU_EFI.fd",
    "/usr/share/edk2/aarch64/QEMU_EFI.fd",
    "/usr/share/qemu/edk2-aarch64-code.fd",
)

_GIVEN = "/moorage/.given"
# A folder counts by its name alone, and all else also by its inode and the time of its last change.
_LIST = r"find . -mindepth 1 \( -type d {} -printf 'd\t%p\0' -o -type f,l -printf '%i %C@\t%p\0' \) | sort -z"
# Exit 1 is for a file that changed while it was read.
_TAR = "{{ tar -c --format=pax --hard-dereference {} || test $? = 1; }}"
_SEAL = f"""
cd /
rm -rf {_PATHS.work} {_PATHS.home} {_PATHS.prefix} {_GIVEN}
find /tmp /var/tmp -mindepth 1 -delete
sync
fstrim /
PATH={_PLAIN["PATH"]}
if command -v Xvnc || command -v Xtigervnc; then echo desktop; fi
"""


def _strings(*parts: bytes) -> bytes:
    return b"".join(struct.pack(">I", len(part)) + part for part in parts)


class Linux:
    user = "root"
    paths = _PATHS
    needs = Needs(
        least_memory_bytes=256 << 20,
        usual_memory_bytes=2 << 30,
        install_disk_bytes=1 << 30,
        boot_seconds=90,
        stop_seconds=20,
    )

    def __init__(self, arch: str) -> None:
        self._arch = arch

    def lacks(self, arch: str) -> str:
        return ""

    def machine(self, hardware: Hardware) -> list[str]:
        arch, emulated = hardware.arch, hardware.accelerator == "tcg"
        words = ["-cpu", _EMULATED_CPUS[arch] if emulated else "host"]
        if arch == "x86_64":
            # The firmware then writes to the serial port, and gives up at once on a disk that cannot boot.
            words += ["-machine", "q35,graphics=off,sata=off,smbus=off", "-boot", "reboot-timeout=0"]
            words += ["-device", "VGA"]
        else:
            words += ["-machine", "virt,gic-version=max", "-device", "ramfb"]
        words += ["-device", "virtio-blk-pci,drive=disk,bootindex=1"]
        words += ["-device", "virtio-net-pci,netdev=net,romfile="]
        if root.KERNEL_FILE in hardware.files and root.INITRD_FILE in hardware.files:
            options = f"console={_CONSOLES[arch]} {_KERNEL_OPTIONS} {_EMULATED_OPTIONS if emulated else ''}"
            words += [
                "-kernel",
                hardware.files[root.KERNEL_FILE],
                "-initrd",
                hardware.files[root.INITRD_FILE],
            ]
            words += ["-append", options.strip()]
        elif arch == "aarch64":
            words += ["-bios", next(filter(os.path.exists, _ARM_FIRMWARE), _ARM_FIRMWARE[0])]
        return words

    async def install(self, site: Site) -> FirstBoot:
        if ROOT_FILE in site.sources:
            return await root.install(site)
        if MEDIUM_FILE in site.sources:
            return await cloud.install(site)
        raise GuestError(
            "a Linux base is made from the tar of a root or from a cloud image, and it has neither"
        )

    async def prepare(self, shell: Shell) -> None:
        runner, renew = (settings.perl(name, self._arch).encode() for name in ("runner.pl", "renew.pl"))
        await shell.run(
            f"exec /usr/bin/perl -e {shlex.quote(settings.perl('prepare.pl', self._arch))}",
            _strings(b"runner", runner, b"renew", renew),
        )

    async def renew(self, shell: Shell, renewal: Renewal) -> None:
        identity = (os.urandom(16).hex(), renewal.name) if renewal.fresh else ("", "")
        now = "{}.{}".format(*divmod(time.time_ns(), 10**9))
        files = (part for name, content in renewal.files for part in (os.fsencode(name), content))
        request = _strings(os.urandom(64), now.encode(), *map(str.encode, identity), *files)
        await shell.run(f"exec /usr/bin/perl {_SCRIPTS}/renew", request)

    def spawn(self, shell: Shell, command: Command) -> AbstractAsyncContextManager[Tenant]:
        return commands.spawn(shell, f"{_SCRIPTS}/runner", command, _PATHS.work, _PLAIN)

    def unpack(self, folder: str) -> str:
        line = f"rm -rf {folder} && mkdir {folder} && cd {folder} && tar -xp --warning=no-timestamp"
        return f"export LC_ALL=C; {line} && {_LIST.format('')} >{_GIVEN}" if folder == _PATHS.work else line

    def pack(self, folder: str, *, changed: bool) -> str:
        # A job may have removed its own work folder.
        enter = f"export LC_ALL=C; cd {folder} 2>/dev/null || exec tar -c -T /dev/null"
        if not changed:
            return f"{enter}; {_TAR.format('.')}"
        new = f"{_LIST.format('-empty')} | comm -z -13 {_GIVEN} - | cut -z -f2-"
        return f"{enter}; {new} | {_TAR.format('--null --no-recursion -T -')}"

    async def seal(self, shell: Shell, facts: Facts) -> Facts:
        return evolve(facts, desktop=(await shell.run(_SEAL)).endswith(b"desktop\n"))

    async def shut_down(self, shell: Shell) -> None:
        # The sync comes first, in case the rest does not end in time.
        await shell.run(f"sync; kill -{settings.POWER_OFF_SIGNAL} 1")


SYSTEM = Linux(platform.machine())
