"""Windows' CPython runs the real `moorage node`, against a Linux coordinator."""

import json
import signal
from contextlib import ExitStack

import pytest

from tests.commands import eventually
from tests.wine.bed import start_daemon

pytestmark = pytest.mark.slow


def stopped_by_ctrl_c(daemon):
    daemon.process.send_signal(signal.SIGINT)
    return daemon.process.wait(60) == 0 and "Traceback" not in daemon.log


def test_a_node_joins_takes_no_work_stops_and_comes_back_with_no_code(wine, new_fleet, tmp_path):
    fleet, windows = new_fleet(), wine.moorage(tmp_path / "a hömé", tmp_path)
    (tmp_path / "code.txt").write_text(fleet.cli("join-code").stdout, "utf-16", newline="\r\n")
    with ExitStack() as stack:
        node = start_daemon(windows, "node", "--join-file", "code.txt", "--name", "desk")
        stack.callback(node.kill)
        eventually(
            lambda: node.process.poll() is not None or fleet.node("desk").get("state") == "online", 120
        )
        shown = fleet.node("desk")
        assert (shown.get("os"), shown.get("arch")) == ("windows", "x86_64"), node.log
        assert shown["controls"]["files"]["level"] == shown["controls"]["network"]["level"] == "absent"

        batch = fleet.cli.detach("run", "--on", "os=windows", "--", "hostname")
        assert (
            "desk: it needs the control `files` enforced, which is absent" in fleet.cli("why", batch).stdout
        )
        batch = fleet.cli.detach("run", "--", "hostname")

        assert stopped_by_ctrl_c(node), node.log
        assert fleet.node("desk")["state"] == "offline"
        node.start("node")
        eventually(lambda: fleet.node("desk")["state"] == "online", 120)
        assert fleet.cli.json("jobs", batch)["state"] == "queued"
        assert stopped_by_ctrl_c(node), node.log


_SERVICE = """
import sys, threading
from moorage.cli import node_process, process
from moorage.runtime.joincode import JoinCode
from moorage.web.client.home import Home

given = Home(), Home().settings(), JoinCode.decode(sys.argv[1]), ()
(service := threading.Thread(target=node_process.run, args=given)).start()
while not (Home().path / "stop").exists():
    service.join(0.05)
process.request_stop()
service.join()
"""


@pytest.mark.exhaustive
def test_a_node_outside_the_main_thread_is_alone_in_its_home_and_stops_on_request(wine, new_fleet, tmp_path):
    fleet, windows = new_fleet(), wine.moorage(tmp_path / "home", tmp_path, '[node]\nname = "service"\n')
    second = wine.moorage(windows.home, tmp_path)
    windows.prefix = [*wine.python_command, "-c", _SERVICE]
    with ExitStack() as stack:
        stack.callback((node := start_daemon(windows, fleet.cli("join-code").stdout.strip())).kill)
        fleet.wait_for("service", "online")
        assert "a node is already running" in second("node", code=1).stderr
        assert all(
            "only a Linux node" in each["obstacle"] for each in fleet.node("service")["guests"].values()
        )
        (windows.home / "stop").touch()
        assert node.process.wait(60) == 0 and "Traceback" not in node.log, node.log
    assert fleet.node("service")["state"] == "offline"


@pytest.mark.exhaustive
def test_doctor_says_that_nothing_can_be_confined_and_why_there_are_no_guests(wine, tmp_path):
    found = json.loads(
        wine.moorage(tmp_path / "home", tmp_path)("doctor", "--guests", "--json", code=1).stdout
    )
    assert not found["usable"] and found["controls"]["files"]["level"] == "absent" and found["advice"]
    assert ["only a Linux node" in each["obstacle"] for each in found["guests"].values()] == [True, True]


@pytest.mark.exhaustive
@pytest.mark.parametrize("words", [("coordinator", "--listen", "127.0.0.1:0", "--no-announce"), ("jobs",)])
def test_the_coordinator_is_said_to_run_elsewhere(wine, tmp_path, words):
    said = wine.moorage(tmp_path / "home", tmp_path)(*words, code=1).stderr
    assert "WSL2 or a container" in said and "MOORAGE_URL" in said
