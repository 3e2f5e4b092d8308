"""Linux 6.1, whose Landlock is too old to stand in where user namespaces are denied."""

import re

import pytest

from tests.commands import eventually
from tests.guest.machine import PATIENCE_SECONDS, open_guest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3 * PATIENCE_SECONDS)]

ALLOWED = {"user.max_user_namespaces": 1024, "kernel.unprivileged_userns_clone": 1}


@pytest.fixture(scope="module")
def guest(image):
    with open_guest(image, "6.1") as booted:
        yield booted


def deny_user_namespaces(guest, setting="user.max_user_namespaces"):
    values = ALLOWED | {setting: 0}
    guest.login("root")(f"sysctl -w {' '.join(f'{name}={value}' for name, value in values.items())}")


@pytest.mark.parametrize("setting", ALLOWED)
def test_doctor_names_the_cause_and_a_fix_that_works(guest, setting):
    deny_user_namespaces(guest, setting)
    report = guest.login()("moorage doctor", code=1).stdout
    assert "No job can run on this machine" in report
    assert "enforced" not in report
    assert f"{setting} is 0" in report
    assert "Landlock cannot stand in" in report

    (fix,) = re.findall(r"sudo (sysctl -w \S+)", report)
    guest.login("root")(fix)
    assert guest.login().lines("moorage doctor --json")[0]["tier"] == "namespaces"


def test_run_refuses_and_runs_nothing_unconfined(guest):
    deny_user_namespaces(guest)
    login = guest.login()
    refusal = login("moorage run --shell 'touch /tmp/ran; echo ran'", code=125)
    login("moorage down")
    assert "sudo sysctl -w user.max_user_namespaces=" in refusal.stderr
    assert refusal.stdout == ""
    login("test ! -e /tmp/ran")


def test_the_node_says_what_it_lacks_and_work_goes_elsewhere(guest, alone):
    def nodes():
        return {node["name"]: node for node in alone.lines("nodes") if node["state"] == "online"}

    deny_user_namespaces(guest)
    login = guest.login()
    flags = ("--listen", "127.0.0.1:0", "--api-port", 0, "--with-node", "--no-announce")
    with alone.start("coordinator", *flags, stderr=None):
        eventually((alone.home / "daemon.json").exists, PATIENCE_SECONDS)
        (host,) = nodes()
        port = alone.json("status")["gateway_port"]
        login.share_port(port)
        code = alone("join-code").stdout.strip()
        join = f"MOORAGE_HOME=~/node moorage node --join {code} --name old --coordinator 127.0.0.1:{port}"
        with login.start(join) as node:
            eventually(lambda: node.poll() is not None or "old" in nodes(), PATIENCE_SECONDS)
            assert {control["level"] for control in nodes()["old"]["controls"].values()} == {"absent"}

            jobs = alone.lines("map", "--range", "1..20", "echo")
            assert [(job["state"], job["node"], job["attempts"]) for job in jobs] == [
                ("succeeded", host, 1)
            ] * 20

            stuck = alone.detach("run", "--on", "old", "touch", "/tmp/ran")
            reasons = {each["name"]: each["reason"] for each in alone.json("why", stuck)["nodes"]}
            assert "`files`" in reasons["old"]
            assert "user.max_user_namespaces is 0" in reasons["old"]
            login("test ! -e /tmp/ran")
