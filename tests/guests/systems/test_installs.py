"""Each install as far as it goes with no real medium: its disc, and its machine in real QEMU."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import trio
from attrs import evolve

from moorage.guests.interface import GuestError
from moorage.guests.vm import disks, qemu
from moorage.guests.vm.macos import system as macos
from moorage.guests.vm.system import Hardware
from moorage.guests.vm.windows import system as windows
from moorage.model.guests import Build, Image
from tests.commands import eventually
from tests.guests.kinds import PATIENCE_SECONDS, open_bed
from tests.guests.systems.doubles import LocalSite
from tests.guests.systems.media import HOME, PRO, SMC_KEY, macos_files, read_back, windows_files
from tests.guests.systems.test_answers import settings_in
from tests.registries import require

costly = pytest.mark.timeout(2 * PATIENCE_SECONDS)


@pytest.fixture(autouse=True)
def programs():
    require("qemu-system-x86_64", "qemu-img", "genisoimage")
    if not Path("/usr/share/OVMF").exists():
        require("ovmf")


class Started:
    """The machine as the driver would start it, but with no port on this machine's loopback."""

    def __init__(self, system, site, first, *more):
        made = [path.name for path in Path(site.folder).iterdir() if not path.name.startswith("_")]
        files = {name: f"{site.folder}/{name}" for name in made}
        hardware = Hardware("x86_64", "tcg", 2, 512 << 20, files, disks.among(made))
        argv = [*qemu.arguments(system, hardware, site.folder), *first.arguments, *more]
        argv = [re.sub(r",hostfwd=.*", "", word).replace("127.0.0.1:0", "none") for word in argv]
        self._process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.log = ""

    def __enter__(self):
        self.ask("qmp_capabilities")
        return self

    def __exit__(self, *_):
        with self._process:
            self._process.kill()

    def ask(self, command, **arguments):
        print(json.dumps({"execute": command, "arguments": arguments}), file=self._process.stdin, flush=True)
        while not {"return", "error"} & (answer := json.loads(self._process.stdout.readline())).keys():
            pass
        return answer["return"]

    def has_logged(self, text):
        self.log += self.ask("ringbuf-read", device="serial", size=1 << 14)
        return text in self.log


async def test_windows_disc_has_the_answers_the_script_the_key_and_the_installers(tmp_path):
    files = windows_files(tmp_path, HOME, PRO)
    await windows.SYSTEM.install(site := LocalSite(tmp_path / "site", files))
    found = read_back(f"{site.folder}/_setup.iso", tmp_path / "back")
    answers = settings_in(found.pop("autounattend.xml"))
    assert answers["ImageInstall/OSImage/InstallFrom/MetaData+/Value"] == ["2"]
    assert r"%d:\moorage\setup.ps1" in answers["FirstLogonCommands/SynchronousCommand+/CommandLine"][0]
    needed = set(re.findall(r"PSScriptRoot\\([\w.]+)", found.pop("moorage/setup.ps1").decode()))
    expected = {name: path.read_bytes() for name, path in files.items() if name != "medium"}
    expected["key.pub"] = site.public_key.encode()
    assert found == {f"moorage/{name}": expected[name] for name in needed} and needed == expected.keys()


async def test_a_node_refuses_a_wrong_iso_before_it_makes_anything(tmp_path):
    site = LocalSite(tmp_path / "site", windows_files(tmp_path, PRO | {"ARCH": "12"}))
    with pytest.raises(GuestError, match="no Windows for x64"):
        await windows.SYSTEM.install(site)
    assert not list(Path(site.folder).iterdir())


def test_the_command_states_the_limits_and_refuses_a_wrong_iso_with_no_upload(moorage, tmp_path):
    files = windows_files(tmp_path, HOME, PRO)
    flags = [
        f"--{name.partition('.')[0].replace('medium', 'windows')}={path}" for name, path in files.items()
    ]
    said = moorage("guest", "build", "win", *flags, "--edition", "Ultimate", code=2).stderr
    assert re.search(r"Licence.*Activation.*TPM.*1: Windows 11 Home; 2: Windows 11 Pro\n$", said, re.DOTALL)


@pytest.mark.slow
@costly
def test_windows_machine_tries_its_disk_and_then_the_iso_and_its_memory_can_be_saved(tmp_path):
    site = LocalSite(tmp_path / "site", windows_files(tmp_path, PRO))
    with Started(windows.SYSTEM, site, first := trio.run(windows.SYSTEM.install, site)) as machine:
        machine.ask("send-key", keys=[{"type": "qcode", "data": first.keys[0][1]}])
        eventually(lambda: machine.has_logged("DVD-ROM"), PATIENCE_SECONDS)
        assert re.search(r"failed to load .*HARDDISK.*Sata\(0x0,", machine.log)
        assert "blocked-reasons" not in machine.ask("query-migrate")


def test_qemu_takes_the_macs_machine_with_the_key_on_no_command_line(tmp_path):
    site = LocalSite(tmp_path / "site", macos_files(tmp_path))
    first = trio.run(macos.SYSTEM.install, site)
    with Started(macos.SYSTEM, site, first, "-S") as machine:
        assert machine.ask("qom-get", path="/machine/peripheral/smc", property="osk") == SMC_KEY
        drives = {each["device"] for each in machine.ask("query-block") if "qdev" in each}
        assert drives == {"firmware", "variables", "disk", "opencore", "installer", "setup"}
    found = read_back(f"{site.folder}/_setup.iso", tmp_path / "back")
    assert set(re.findall(r"\$disc/([\w.]+)", found.pop("setup").decode())) == found.keys()
    assert found["kcpassword"] == macos.masked(found["password"].decode())
    assert first.guided and site.said[-1].endswith("sudo zsh /Volumes/MOORAGE/setup")


@pytest.mark.slow
@pytest.mark.exhaustive
@costly
def test_the_macs_firmware_tries_opencores_disk_first(tmp_path):
    site = LocalSite(tmp_path / "site", macos_files(tmp_path))
    with Started(macos.SYSTEM, site, trio.run(macos.SYSTEM.install, site)) as machine:
        eventually(lambda: machine.has_logged("Not Found"), PATIENCE_SECONDS)
    assert "Sata(0x0," in machine.log.partition("Not Found")[0]


def test_qemu_knows_each_feature_of_an_accelerated_processor():
    words = windows.SYSTEM.machine(Hardware("x86_64", "kvm", 1, 1, {"firmware.fd": ""}))
    features = {each.partition("=")[0] for each in words[words.index("-cpu") + 1].split(",")[1:]}
    listed = subprocess.run(
        ["qemu-system-x86_64", "-device", "max-x86_64-cpu,help"], capture_output=True, text=True
    )
    assert listed.stdout and features <= set(re.findall(r"([\w-]+)=<", listed.stdout))


def order_of(system, files, said):
    async def say(line):
        said.append(line)

    image = Image("vm", "test", system, files={name: name for name in files})
    return {"image": image, "fetch": lambda name: trio.to_thread.run_sync(str, files[name]), "say": say}


@pytest.mark.slow
@pytest.mark.exhaustive
@costly
async def test_the_driver_gives_up_on_an_iso_that_installs_nothing_with_its_log_and_screen(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(windows, "INSTALL_SECONDS", 6)  # Emulation is given ten times as long.
    monkeypatch.setattr(windows.SYSTEM, "needs", evolve(windows.SYSTEM.needs, install_disk_bytes=0))
    order = order_of("windows", files := windows_files(tmp_path, PRO), [])
    async with open_bed("vm", tmp_path / "home") as bed:
        with pytest.raises(GuestError, match=r"(?s)not ready within 1m.*Its log ends.*Its last screen"):
            async with bed.open(files=files, build=Build("test"), memory_bytes=2 << 30, **order):
                pass


@pytest.mark.slow
@pytest.mark.exhaustive
@costly
async def test_the_driver_offers_the_screen_of_a_guided_install_and_leaves_no_socket(tmp_path, monkeypatch):
    monkeypatch.setattr(macos.SYSTEM, "lacks", lambda _: "")  # Nothing of Apple's runs.
    monkeypatch.setattr(
        macos.SYSTEM, "needs", evolve(macos.SYSTEM.needs, least_memory_bytes=0, install_disk_bytes=0)
    )
    order = order_of("macos", macos_files(tmp_path), said := [])
    async with (
        open_bed("vm", tmp_path / "home") as bed,
        bed.open(files={"": Path(__file__)}, build=Build("test"), **order),
    ):
        (path,) = [Path(line.rpartition(" ")[2]) for line in said if "vncviewer" in line]
        assert path.parent.stat().st_mode & 0o777 == 0o700
        for _ in range(2):
            async with await trio.open_unix_socket(path) as viewer:
                assert await viewer.receive_some() == b"RFB 003.008\n"
                await viewer.send_all(b"RFB 003.008\n")
                assert await viewer.receive_some(1) == b"\x01"
    assert not path.parent.exists()
