"""`moorage service` with real daemons, under launchd as tests/installers/mac_tools.py plays it.

tests/guest/test_package.py has the real systemd.
"""

import json
import os
import plistlib
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from moorage.cli import main
from moorage.installers import hooks, launchd, places, programs, services
from moorage.installers.handover import Handover
from moorage.installers.interface import Service
from moorage.model.errors import MoorageError, UsageError
from moorage.runtime.joincode import JoinCode
from tests.commands import eventually
from tests.fleets import free_port

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in reads /proc")

DIRECTORY = {"/Users/_other": {"UniqueID": "499"}, "/Groups/_more": {"PrimaryGroupID": "498"}}


class Mac:
    def __init__(self, folder, monkeypatch, capfd):
        self.tools, self.user, self._capfd = folder / "tools", folder / "ann <&> 'é'", capfd
        self.home = self.user / "Moorage home"
        self.tools.mkdir()
        self.user.mkdir()
        for name in "launchctl", "dscl":
            source = Path(__file__).with_name("mac_tools.py").read_text()
            (self.tools / name).write_text(f"#!{os.path.realpath(sys.executable)} -IS\n{source}")
            (self.tools / name).chmod(0o755)
        (self.tools / "directory.json").write_text(json.dumps(DIRECTORY))
        env = {"PATH": f"{self.tools}:/usr/bin:/bin", "HOME": self.user, "MOORAGE_HOME": self.home}
        for name, value in (env | {"MAC_TOOLS": self.tools}).items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.setattr(launchd, "LIBRARY", folder / "Library")
        monkeypatch.setattr(services, "find_inits", lambda: [launchd.Launchd(False), launchd.Launchd(True)])

    def __call__(self, *words, code=0):
        ended, said = main._execute(["service", *map(str, words)]), "".join(self._capfd.readouterr())
        assert (ended, "bug in Moorage" in said) == (code, False), said
        return said

    def pid(self, role="node"):
        return int((self.tools / f"moorage.{role}.pid").read_text())

    def directory(self):
        return json.loads((self.tools / "directory.json").read_text())


@pytest.fixture
def mac(tmp_path, monkeypatch, capfd):
    yield Mac(tmp_path, monkeypatch, capfd)
    for role in "node", "coordinator":
        launchd.Launchd(False).stop(role)


def unanswered_code():
    return JoinCode((f"127.0.0.1:{free_port()}",), "ab" * 32, "cd" * 16).encode()


@pytest.mark.slow
def test_a_node_joins_with_its_code_kept_nowhere_and_keeps_its_identity(
    new_fleet, mac, tmp_path, monkeypatch
):
    fleet, plist = new_fleet(), mac.user / "Library/LaunchAgents/moorage.node.plist"
    code = fleet.cli("join-code").stdout.strip()
    (tmp_path / "code.txt").write_text(f"{code}\r\n", encoding="utf-16")
    monkeypatch.chdir(tmp_path)
    flags = "--name", "mac", "--memory", "1.5g", "--label", "a=b=c", "--share-read", "project"
    assert "is running" in mac("install", "node", "--join-file", "code.txt", *flags)
    fleet.wait_for("mac", "online")
    assert (fleet.node("mac")["memory_bytes"], fleet.node("mac")["labels"]) == (1536 << 20, {"a": "b=c"})
    words = psutil.Process(mac.pid()).cmdline()
    assert f"--share-read={tmp_path}/project" in words
    kept = [path.read_bytes() for path in (plist, *mac.home.glob("*")) if path.is_file()]
    assert code.encode() not in b"".join([*kept, " ".join(words).encode()])

    before, pid = plist.read_text(), mac.pid()
    other = new_fleet(name="other").cli("join-code").stdout.strip()
    said = mac("install", "node", "--join", other, "--cpus", 1, code=1)
    assert "another fleet" in said and "as it was before" in said
    assert (plist.read_text(), (mac.home / "join-code").exists()) == (before, False)
    assert mac.pid() != pid
    eventually(lambda: Handover(mac.home, "node").report())
    assert json.loads(mac("status", "--json"))["state"] == "running"

    assert str(mac.home) in mac("uninstall", "node")
    assert not plist.exists()
    fleet.wait_for("mac", "offline")
    assert "no node service" in mac("uninstall", "node")
    mac("install", "node")
    fleet.wait_for("mac", "online")
    assert len(fleet.cli.lines("nodes")) == 1


@pytest.mark.slow
def test_a_node_whose_coordinator_is_away_is_installed_and_joins_later(new_fleet, mac):
    fleet = new_fleet()
    code = fleet.cli("join-code").stdout.strip()
    fleet.coordinator.stop()
    assert "cannot join yet" in mac("install", "node", "--join", code, "--name", "late")
    assert "joining" in mac("status", code=1)
    assert (mac.home / "join-code").stat().st_mode & 0o777 == 0o600
    fleet.coordinator.start()
    fleet.wait_for("late", "online")
    assert ("running" in mac("status"), (mac.home / "join-code").exists()) == (True, False)


@pytest.mark.slow
def test_a_coordinator_that_cannot_listen_is_not_left_installed(new_fleet, mac):
    flags = "--api-port", 0, "--no-announce", "--listen"
    said = mac("install", "coordinator", *flags, f"127.0.0.1:{new_fleet().port}", code=1)
    assert "choose another with --listen" in said and "Nothing is installed" in said
    assert list(mac.user.iterdir()) == []


def test_bad_requests_are_refused_before_anything_is_made(mac):
    assert "has not joined" in mac("install", "node", code=2)
    assert "mistyped" in mac("install", "node", "--join", unanswered_code()[:-3], code=1)
    assert "not a size" in mac("install", "node", "--join", unanswered_code(), "--memory", "much", code=2)
    assert "no service" in mac("status", code=1)
    assert "newer Moorage" in mac("run", "--format=2", "--home", mac.home, "node", code=2)
    assert list(mac.user.iterdir()) == []


@pytest.mark.parametrize(
    ("step", "cause"), [("print gui", "log in"), ("enable", "output"), ("bootstrap", "output")]
)
def test_a_step_that_fails_takes_back_those_before_it(mac, monkeypatch, step, cause):
    with monkeypatch.context() as broken:
        broken.setenv("MAC_TOOLS_FAIL", step)
        assert cause in mac("install", "node", "--join", unanswered_code(), code=1)
    assert list(mac.user.iterdir()) == []


def test_a_service_that_ends_without_a_word_is_noticed(mac, monkeypatch):
    monkeypatch.setattr(services, "ASK_SECONDS", 0)
    with pytest.raises(MoorageError, match=r"ended as soon as it started; see .*node\.log"):
        services.install(launchd.Launchd(False), Service("node", mac.home, ("/bin/false",)), b"code")
    assert list(mac.user.iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize(("enabled", "running"), [(False, True), (True, False)])
def test_a_reinstall_that_fails_leaves_a_service_enabled_and_running_only_if_it_was(
    mac, monkeypatch, enabled, running
):
    monkeypatch.setattr(services, "ASK_SECONDS", 0)
    monkeypatch.setattr(launchd, "LOOK_SECONDS", 0.01)
    init, earlier = launchd.Launchd(False), Service("node", mac.home, ("/bin/sh", "-c", "exec sleep 600"))
    init.prepare(earlier, [])
    init.write("node", init.define(earlier))
    if running:
        init.start("node")
    if not enabled:
        programs.run("launchctl", "disable", f"gui/{os.geteuid()}/moorage.node")
    with pytest.raises(MoorageError, match="as it was before"):
        services.install(init, Service("node", mac.home, ("/bin/false",)), b"code")
    assert (init.is_enabled("node"), init.is_running("node")) == (enabled, running)
    assert init.read("node") == init.define(earlier)


def test_a_daemons_account_takes_a_free_id_and_goes_again_if_it_cannot_run_moorage(
    mac, monkeypatch, tmp_path
):
    seen, check = {}, places._check_python
    monkeypatch.setattr(places, "require_root", lambda: None)
    monkeypatch.setattr(places, "_check_python", lambda *given: (seen.update(mac.directory()), check(*given)))
    (tmp_path / "python").symlink_to(sys.executable)  # pytest's folder is closed to other users.
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    assert "_moorage_node cannot run" in mac(
        "install", "node", "--system", "--join", unanswered_code(), code=1
    )
    user, group = seen["/Users/_moorage_node"], seen["/Groups/_moorage_node"]
    assert (user["UniqueID"], user["PrimaryGroupID"], group["PrimaryGroupID"]) == ("497",) * 3
    assert (mac.directory(), launchd.LIBRARY.exists()) == (DIRECTORY, False)


def test_links_that_a_service_leaves_in_its_home_are_not_followed(tmp_path):
    (outside := tmp_path / "outside").write_text('{"version": 1, "state": "failed", "detail": "secret"}')
    (home := tmp_path / "home").mkdir()
    for name in "join-code", "node-service.json":
        (home / name).symlink_to(outside)
    Handover(home, "node").set_code(b"code")
    assert (Handover(home, "node").report(), "secret" in outside.read_text()) == (None, True)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_root_hands_a_service_no_file_that_it_has_linked_into_its_home(tmp_path):
    (outside := tmp_path / "outside").write_text("root's own")
    (home := tmp_path / "home").mkdir()
    os.chown(home, 65534, 65534)
    (home / "join-code").hardlink_to(outside)
    assert Handover(home, "node").code() is None
    Handover(home, "node").set_code(b"code")
    assert (Handover(home, "node").code(), outside.read_text()) == (b"code", "root's own")


@pytest.mark.parametrize("text", ["", "[" * 60_000, "[]", '{"version": 1}', '{"version": 2}'], ids=len)
def test_a_report_that_cannot_be_read_is_no_report(tmp_path, text):
    (tmp_path / "node-service.json").write_text(text)
    assert Handover(tmp_path, "node").report() is None


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_launchd_opens_no_file_in_a_folder_that_a_daemon_can_write(mac, monkeypatch):
    monkeypatch.setattr(places, "_check_python", lambda *_: None)
    init, undo = launchd.Launchd(True), []
    init.prepare(service := Service("node", init.home("node"), ("/bin/false",)), undo)
    file = Path(plistlib.loads(init.define(service).encode())["StandardErrorPath"])
    assert (file.parent.stat().st_uid, file.stat().st_uid) == (0, 497)
    assert (services._take_back(undo), launchd.LIBRARY.exists()) == ("", False)


def test_a_packages_services_stop_node_first_and_one_that_fails_holds_up_no_other(monkeypatch):
    calls = []

    def fail(role):
        calls.append(role)
        raise MoorageError(role)

    init = SimpleNamespace(read=lambda _: sys.executable, is_enabled=bool, start=fail, stop=fail)
    monkeypatch.setattr(services, "find_inits", lambda: [init])
    for hook in hooks.stop_services, hooks.start_services:
        with pytest.raises(MoorageError):
            hook()
    assert calls == ["node", "coordinator", "coordinator", "node"]


def test_a_dropped_code_is_tried_once_and_kept_aside_unless_it_was_taken(tmp_path, monkeypatch):
    monkeypatch.setattr(hooks, "DROP_FOLDER", tmp_path)
    with hooks.request_to_join(()) as request:
        assert request is None
    (code := tmp_path / "join-code").write_text("moorabc\r\n", encoding="utf-16")
    (tmp_path / "node-flags").write_text("--label 'a=b c'\r\n--cpus 2\r\n", encoding="utf-8-sig")
    with pytest.raises(MoorageError), hooks.request_to_join(()):
        raise MoorageError
    with hooks.request_to_join(()) as request:
        assert request is None, "an upgrade would set the service's flags anew"
    assert (tmp_path / "join-code.unused").stat().st_mode & 0o777 == 0o600
    (tmp_path / "join-code.unused").rename(code)
    with hooks.request_to_join(()) as request:
        assert (request.code.strip(), request.flags) == ("moorabc", ["--label", "a=b c", "--cpus", "2"])
    assert not list(tmp_path.glob("join-code*"))
    code.write_text("\n")
    with pytest.raises(UsageError, match="is empty"), hooks.request_to_join(()):
        pass
