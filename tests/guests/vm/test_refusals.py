"""What is said in place of a VM. These run the real QEMU, but boot no system."""

import os
import platform
import re
import subprocess
import tarfile
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import trio
from attrs import evolve

from moorage.confinement.interface import FILES_PATH, Exit, GrantError, Output, Policy
from moorage.guests.interface import GuestError
from moorage.guests.vm import archives, machine, qemu, trial
from moorage.guests.vm.linux import root
from moorage.model.guests import DISK_FILE, MEDIUM_FILE, ROOT_FILE, Build
from tests.guests.kinds import order_for
from tests.guests.vm.shells import open_shell
from tests.registries import require

ARCH = platform.machine()
on_x86 = pytest.mark.skipif(ARCH != "x86_64", reason="needs an x86-64 processor")


def can_virtualise():
    return Path("/proc/cpuinfo").exists() and bool(
        re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())
    )


@pytest.fixture(autouse=True)
def programs():
    require(qemu.program(ARCH), "qemu-img", "ssh", "fakeroot")


@pytest.fixture
def blank(tmp_path):
    """A base with nothing on its disk."""
    subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", tmp_path / DISK_FILE, "8M"], check=True)
    (tmp_path / "key").write_text(str(tmp_path))
    return {DISK_FILE: tmp_path / DISK_FILE, "key": tmp_path / "key"}


async def refusal(bed, kind, files, policy=None, **options):
    with pytest.raises(kind) as caught:
        async with bed.open(policy, files, **options):
            pass
    return str(caught.value)


async def no_long_step(_):
    pytest.fail("a long step began")


async def test_a_trial_boot_passes_where_the_processor_works_and_says_what_happened_where_not(tmp_path):
    async with open_shell(tmp_path, ("good", trial.FIRMWARE[ARCH]), ("short", b"x")) as shell:
        assert await trial.try_boot(shell.lodging, ARCH, "tcg", f"{FILES_PATH}/good") == ""
        why = await trial.try_boot(shell.lodging, ARCH, "kvm", f"{FILES_PATH}/good")
    assert re.match(r"KVM does not work on the node \(in a trial boot, QEMU ended: .*KVM", why)


@asynccontextmanager
async def unconfined(command):
    """As whoever runs the tests, who may open a /dev/kvm that is closed to jobs."""
    process = await trio.lowlevel.open_process(command.argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    async def receive():
        piece = await process.stdout.receive_some()
        return Output("stdout", piece) if piece else Exit("exit", await process.wait(), "", 0, 0, None, True)

    try:
        yield SimpleNamespace(stdin=process.stdin, receive=receive, kill=process.kill)
    finally:
        process.kill()
        await process.wait()
        await process.stdio.aclose()


@on_x86
@pytest.mark.skipif(not os.access("/dev/kvm", os.R_OK | os.W_OK), reason="there is no /dev/kvm to try")
@pytest.mark.skipif(can_virtualise(), reason="needs a processor that cannot virtualise")
async def test_a_kvm_that_opens_counts_only_if_the_processor_can_virtualise(tmp_path):
    (tmp_path / "firmware").write_bytes(trial.FIRMWARE[ARCH])
    why = await trial.try_boot(SimpleNamespace(spawn=unconfined), ARCH, "kvm", str(tmp_path / "firmware"))
    assert why != ""


async def test_with_no_usable_kvm_that_is_said_before_any_long_step(bed, blank, monkeypatch):
    async def broken(backend, arch):
        return "KVM does not work on the node"

    monkeypatch.setattr(trial, "_try_kvm", broken)
    assert "KVM does not work on the node" in (await bed.driver.measure()).unaccelerated
    said = await refusal(bed, GrantError, blank, emulate=False, fetch=no_long_step, say=no_long_step)
    assert ("KVM does not work" in said, "--emulate runs it anyway" in said) == (True, True)


async def test_what_no_vm_or_not_this_node_can_give_is_said_before_any_long_step(bed, blank, monkeypatch):
    async def said(policy=None, **options):
        return await refusal(bed, GrantError, blank, policy, fetch=no_long_step, say=no_long_step, **options)

    assert "Send the files as inputs" in await said(Policy(read=("/usr",)))
    assert "GPU" in await said(Policy(gpus=("one",)))
    assert "--no-exec-written" in await said(Policy(exec_written=False))
    assert "Raise --memory" in await said(memory_bytes=64 << 20)
    assert "Lower --memory" in await said(memory_bytes=1 << 50)
    assert "is for riscv64" in await said(image=evolve(order_for("vm", blank).image, arch="riscv64"))
    monkeypatch.setattr(archives, "RESERVE_BYTES", 1 << 60)
    assert "Make room" in await said()


async def test_a_disk_that_names_another_file_or_is_damaged_is_refused_and_not_kept(
    bed, home, blank, tmp_path
):
    def disk(name, *options):
        subprocess.run(
            ["qemu-img", "create", "-q", "-f", "qcow2", *options, tmp_path / name, "8M"], check=True
        )
        return blank | {DISK_FILE: tmp_path / name}

    before = set(home.glob("guests/vm/*/bases/*"))
    backed = disk("backed", "-u", "-F", "raw", "-b", tmp_path / "key")
    assert "names a backing file" in await refusal(bed, GuestError, backed)
    assert "is damaged" in await refusal(bed, GuestError, disk("split", "-o", f"data_file={tmp_path}/data"))
    cut = disk("cut", "-o", "preallocation=metadata")
    os.truncate(cut[DISK_FILE], 1 << 20)
    assert "is damaged" in await refusal(bed, GuestError, cut)
    assert "unusable name" in await refusal(bed, GuestError, blank | {"a,file=x.qcow2": blank[DISK_FILE]})
    assert set(home.glob("guests/vm/*/bases/*")) | set(home.glob("guests/vm/*/drafts/*")) == before


@on_x86
async def test_a_disk_that_cannot_boot_is_reported_with_its_log(bed, blank):
    said = await refusal(bed, GuestError, blank)
    assert said.startswith("the base test does not boot: it powered off or restarted")
    assert "No bootable device" in said


@on_x86
async def test_a_guest_that_hangs_is_given_up_on_with_its_last_screen(bed, blank, tmp_path, monkeypatch):
    (tmp_path / "raw").write_bytes(b"\xf4\xeb\xfd".ljust(510, b"\0") + b"\x55\xaa" + bytes(1 << 20))
    subprocess.run(["qemu-img", "convert", "-O", "qcow2", tmp_path / "raw", blank[DISK_FILE]], check=True)
    monkeypatch.setattr(machine.Blueprint, "patience", lambda *_: 1)
    said = await refusal(bed, GuestError, blank)
    assert "does not boot: it was not ready within 1s" in said
    assert Path(said.rpartition("on the node, in ")[2]).read_bytes().startswith(b"\x89PNG")


async def test_a_wrong_medium_is_named(bed, tmp_path):
    async def said(name, content):
        (path := tmp_path / str(len(content))).write_bytes(content)
        return await refusal(bed, GuestError, {name: path}, build=Build("new"))

    with tarfile.open(tmp_path / "bare", "w") as archive:
        archive.add("/usr/bin/find")
    lacks = "lacks openssh-server, perl-base, coreutils, a kernel"
    assert lacks in await said(ROOT_FILE, (tmp_path / "bare").read_bytes())
    assert "is not a tar" in await said(ROOT_FILE, b"text\n" * 1000)
    assert "installer's ISO" in await said(MEDIUM_FILE, bytes(0x8001) + b"CD001")
    assert "unpack it if it is compressed" in await said(MEDIUM_FILE, b"\xfd7zXZ\0" + bytes(9000))
    assert "cloud image is damaged" in await said(MEDIUM_FILE, b"QFI\xfb" + bytes(600))


@on_x86
async def test_a_base_that_lacks_its_firmware_is_blamed(bed, blank):
    image = evolve(order_for("vm", blank).image, system="windows")
    said = await refusal(bed, GuestError, blank, image=image, memory_bytes=2 << 30)
    assert "lacks its file firmware.fd" in said


@on_x86
async def test_a_base_whose_kernel_qemu_refuses_is_blamed(bed, blank):
    said = await refusal(bed, GuestError, blank | {"kernel": blank["key"], "initrd": blank["key"]})
    assert "kernel" in said


async def test_a_roots_modules_cannot_fill_the_nodes_memory():
    async def run(argv):
        if argv[0] == "sh":
            return "".join(f"{name}.ko\n" for name in ("ext4", *range(9))).encode()
        return b"\0depends=0,1,2,3,4,5,6,7,8\0" + bytes(8 << 20)

    with pytest.raises(GuestError, match="modules are too large"):
        await root._modules(SimpleNamespace(run=run), "6.1")
