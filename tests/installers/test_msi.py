"""The x64 .msi and its service under Wine, with a Linux coordinator."""

import json
import shutil
import subprocess

import pytest

from moorage.runtime.joincode import JoinCode
from tests.commands import eventually, need
from tests.installers.builds import BUILD_SECONDS, build, output, traces_of_this_machine
from tests.wine.bed import SITE, open_wine, windows_path

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive, pytest.mark.timeout(2 * BUILD_SECONDS)]

INSTALL_SECONDS = 900
ENVIRONMENT = r"HKLM\System\CurrentControlSet\Control\Session Manager\Environment"


@pytest.fixture(scope="module")
def msi(tmp_path_factory):
    need("wixl", "msibuild", "msiinfo", "msiextract")
    return build("msi", tmp_path_factory.mktemp("msi"), "--arch", "x64")


def table(msi, name):
    return [line.split("\t") for line in output("msiinfo", "export", msi, name).splitlines()[3:]]


class Desktop:
    def __init__(self, wine):
        self.wine, self.folder = wine, wine.prefix / "drive_c/Program Files/Moorage"
        self.home = wine.prefix / "drive_c/ProgramData/Moorage/node"
        del wine.env["PYTHONPATH"], wine.env["WINEPATH"]  # The package must do without.
        # Trio's patch, in files that the package does not own. Wine 8 also crashes in Python's WMI queries.
        (site := self.folder / "Lib/site-packages").mkdir(parents=True)
        shutil.copy(SITE / "sitecustomize.py", site / "for_wine.py")
        (site / "for_wine.pth").write_text("import for_wine, sys; sys.modules['_wmi'] = None\n")
        self.reboot()  # While a prefix is being made, its services get no PATH.

    def reboot(self):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        for words in ("wineserver", "-k"), ("wineserver", "-w"), ("wineserver", "-p"), ("wine", "wineboot"):
            subprocess.run([*self.wine.enter, *words], env=self.wine.env, timeout=INSTALL_SECONDS, **quiet)

    def msiexec(self, *words):
        # By a pipe, since Python 3.13 cannot use a file of Linux's as its output under Wine 8.
        command = [*self.wine.wine, "msiexec", *words, "/qn"]
        piped = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(command, env=self.wine.env, timeout=INSTALL_SECONDS, text=True, **piped)
        print(done.stdout)
        return done.returncode

    def moorage(self, *words, **options):
        return self.wine.run(self.folder / "bin/moorage.exe", *words, **options)

    def services(self):
        return list(
            map(json.loads, self.moorage("service", "status", "--json", code=None).stdout.splitlines())
        )

    def log(self):
        return (self.home / "node.log").read_text()


@pytest.fixture
def desktop(tmp_path):
    (prefix := tmp_path / "wine").mkdir()
    with open_wine(prefix) as wine, wine.network():
        yield Desktop(wine)
    shutil.rmtree(prefix)


def test_it_hides_the_code_and_holds_nothing_of_this_machine_or_for_wine(msi, tmp_path):
    assert dict(table(msi, "Property"))["MsiHiddenProperties"] == "JOINCODE"
    given_it = [row for row in table(msi, "CustomAction") if "[JOINCODE]" in row[3]]
    assert [int(row[1]) & 0x2000 for row in given_it] == [0x2000]
    output("msiextract", "--directory", tmp_path, msi)
    assert traces_of_this_machine(tmp_path) == []
    assert not list(tmp_path.rglob("bcryptprimitives.dll"))
    (patched,) = [
        path
        for path in tmp_path.rglob("*.py")
        if b"_get_underlying_socket" in path.read_bytes() and "_tests" not in path.parts
    ]
    assert patched.name == "_io_windows.py" and b"which" in patched.read_bytes()


def test_it_installs_a_service_that_joins_and_keeps_its_identity_through_upgrade_and_removal(
    msi, desktop, new_fleet, tmp_path
):
    fleet = new_fleet()
    code = fleet.cli("join-code").stdout.strip()
    (file := tmp_path / "the code.txt").write_text(f"{code}\r\n", "utf-16")
    flags = "FLAGS=--name desk --label room=lab"
    assert desktop.msiexec("/i", windows_path(msi), f"JOINFILE={windows_path(file)}", flags) == 0
    fleet.wait_for("desk", "online")
    assert (fleet.node("desk")["os"], fleet.node("desk")["labels"]) == ("windows", {"room": "lab"})
    assert [service["state"] for service in desktop.services()] == ["running"]
    stored = desktop.wine.run("reg", "query", r"HKLM\System\CurrentControlSet\Services\moorage-node").stdout
    assert r"NT SERVICE\moorage-node" in stored and code not in stored
    assert r"Moorage\bin" in desktop.wine.run("reg", "query", ENVIRONMENT, "/v", "PATH").stdout
    assert not (desktop.home / "join-code").exists()
    key = json.loads((desktop.home / "joined/membership.json").read_text())["key"]

    desktop.reboot()
    eventually(lambda: desktop.log().count("connected to the coordinator") == 2, 120)

    # An upgrade's two halves, as Windows runs them. Wine would not tell the old version that it is one.
    assert (
        desktop.msiexec(
            "/x", windows_path(msi), "UPGRADINGPRODUCTCODE={00000000-1111-2222-3333-444444444444}"
        )
        == 0
    )
    assert (fleet.node("desk")["state"], (desktop.folder / "python.exe").exists()) == ("offline", False)
    assert desktop.msiexec("/i", windows_path(msi)) == 0
    eventually(lambda: desktop.log().count("connected to the coordinator") == 3, 120)
    fleet.wait_for("desk", "online")
    assert fleet.node("desk")["labels"] == {"room": "lab"}

    foreign = JoinCode((f"127.0.0.1:{fleet.port}",), "ab" * 32, "cd" * 16).encode()
    said = desktop.moorage("service", "install", "node", "--join", foreign, code=1).stderr
    assert "another fleet" in said and "as it was before" in said
    fleet.wait_for("desk", "online")
    assert "WSL2" in desktop.moorage("service", "install", "coordinator", code=1).stderr
    said = desktop.moorage("service", "run", "--home", windows_path(tmp_path), "node", code=1).stderr
    assert "not started by the service control manager" in said

    assert desktop.msiexec("/x", windows_path(msi)) == 0
    fleet.wait_for("desk", "offline")
    desktop.wine.run("reg", "query", r"HKLM\System\CurrentControlSet\Services\moorage-node", code=1)
    assert r"Moorage\bin" not in desktop.wine.run("reg", "query", ENVIRONMENT, "/v", "PATH").stdout
    assert not (desktop.folder / "python.exe").exists()
    assert json.loads((desktop.home / "joined/membership.json").read_text())["key"] == key
    assert "Traceback" not in desktop.log()


def test_a_refused_code_fails_the_install_and_leaves_no_service(msi, desktop, new_fleet):
    foreign = JoinCode((f"127.0.0.1:{new_fleet().port}",), "ab" * 32, "cd" * 16).encode()
    assert desktop.msiexec("/i", windows_path(msi), f"JOINCODE={foreign}") != 0
    desktop.wine.run("reg", "query", r"HKLM\System\CurrentControlSet\Services\moorage-node", code=1)
    assert not desktop.home.parent.exists()
