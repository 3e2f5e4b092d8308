"""What this node's QEMU is, and whether it can use the processor's own virtualisation.

A /dev/kvm that opens proves nothing: under some hypervisors it runs a firmware, slowly, and fails at the
first instruction that the kernel cannot emulate. So a firmware of a few bytes goes straight to such an
instruction, and then powers off.
"""

import os
import re
import struct
from contextlib import suppress

import trio
from attrs import frozen

from moorage.confinement.interface import Backend, GrantError, Lodging, Policy, SandboxError, Terms
from moorage.guests.vm import qemu
from moorage.guests.vm.system import Accelerator
from moorage.guests.vm.tenants import run_program

FIRMWARE = {
    # Enable SSE in CR4, and `addps`. Give the ICH9 its power management ports at 0x600, enable them, and
    # ask for S5 there. The reset vector, in the last 16 bytes, jumps back to this.
    "x86_64": bytes.fromhex(
        "0f20e0 80cc02 0f22e0 0f58c0"
        "baf80c 66b840f80080 66ef  bafc0c 66b801060000 66ef"
        "baf80c 66b844f80080 66ef  bafc0c b080 ee"
        "ba0406 b80020 ef  f4 ebfd"
    ).rjust(0xFFF0, b"\x90")
    + b"\xeb\x80".ljust(16, b"\x90"),
    # PSCI's SYSTEM_OFF in x0, and `hvc`.
    "aarch64": struct.pack("<3I", 0xD2800100, 0xF2B08000, 0xD4000002),
}

_BOARDS = {"x86_64": "q35", "aarch64": "virt"}
_PROGRAMS = {"qemu-img": "qemu-utils", "ssh": "openssh-client"}
_TRIAL_SECONDS = 30


@frozen
class Engine:
    version: tuple[int, ...]
    unaccelerated: str


async def examine(backend: Backend, arch: str) -> Engine:
    """Raises GrantError, as a clause with the fix, if no VM can run."""
    if arch not in FIRMWARE:
        raise GrantError(f"VMs run on x86_64 and aarch64, and the node is {arch}")
    for name, package in ({qemu.program(arch): "QEMU"} | _PROGRAMS).items():
        if not await trio.to_thread.run_sync(backend.has_tool, Policy().tools, name):
            raise GrantError(f"the node has no {name} under /usr; install {package} there, and restart it")
    async with backend.open_sandbox(Policy(scratch=True)) as sandbox, sandbox.lodge(Terms()) as lodging:
        told = re.search(
            rb"(\d+)\.(\d+)\.(\d+)", await run_program(lodging, [qemu.program(arch), "-version"])
        )
    version = tuple(map(int, told.groups())) if told else ()
    if version < qemu.OLDEST_VERSION:
        raise GrantError("the node's QEMU is older than 7.2; upgrade it there, and restart the node")
    return Engine(version, await _try_kvm(backend, arch))


async def _try_kvm(backend: Backend, arch: str) -> str:
    if not os.path.exists("/dev/kvm"):
        return "the node has no /dev/kvm (turn virtualisation on in its firmware, or in its hypervisor)"
    policy = Policy(scratch=True, kvm=True, files=(("firmware", FIRMWARE[arch]),))
    try:
        async with backend.open_sandbox(policy) as sandbox, sandbox.lodge(Terms()) as lodging:
            return await try_boot(lodging, arch, "kvm", f"{sandbox.files_path}/firmware")
    except GrantError as error:
        return f"the node's /dev/kvm is closed to its jobs ({error})"


async def try_boot(lodging: Lodging, arch: str, accelerator: Accelerator, firmware: str) -> str:
    """Why it does not work, or nothing."""
    argv = [
        *qemu.plain_arguments(arch, accelerator),
        *("-machine", _BOARDS[arch], "-cpu", "max", "-m", "16M", "-bios", firmware),
        *("-S", "-action", "shutdown=pause"),
    ]
    async with qemu.open_qemu(lodging, argv) as machine:
        with trio.move_on_after(_TRIAL_SECONDS), suppress(SandboxError):
            await machine.ask("cont")
            await machine.halted.wait()
        why = machine.why or f"it did not finish in {_TRIAL_SECONDS} s"
    if why == qemu.SWITCHED_OFF:
        return ""
    return f"{accelerator.upper()} does not work on the node (in a trial boot, {' '.join(why.split())})"
