"""The private coordinator: how it starts, ends, recovers and is taken over."""

import json
import os
import signal
import socket
import stat
import urllib.error
import urllib.request
from contextlib import ExitStack

import psutil
import pytest

from tests.commands import Moorage, eventually


def test_twenty_first_commands_start_exactly_one(alone):
    with ExitStack() as stack:
        commands = [stack.enter_context(alone.start("status", "--json")) for _ in range(20)]
        pids = {json.loads(command.communicate()[0])["pid"] for command in commands}
    assert len(pids) == 1
    assert (alone.home / "daemon.log").read_text().count("listening for nodes") == 1


def test_it_is_private_and_needs_a_token_even_on_loopback(alone):
    alone.home.chmod(0o755)
    status = alone.json("status")
    assert stat.S_IMODE(alone.home.stat().st_mode) == 0o700
    sockets = psutil.Process(status["pid"]).net_connections("inet")
    assert {each.laddr.ip for each in sockets} - {"::1"} == {"127.0.0.1"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for headers in {}, {"Authorization": "Bearer wrong"}:
        with pytest.raises(urllib.error.HTTPError) as refused:
            opener.open(urllib.request.Request(f"{status['api_url']}/api/v1/batches", headers=headers))
        assert refused.value.code == 401


def test_url_and_token_reach_another_homes_coordinator(moorage, tmp_path):
    other = Moorage(tmp_path / "other", moorage.cwd, config=None)
    other.env["MOORAGE_URL"] = moorage.json("status")["api_url"]
    assert "token" in other("status", env={"MOORAGE_TOKEN": "wrong"}, code=1).stderr
    other.env["MOORAGE_TOKEN"] = (moorage.home / "token").read_text()
    moorage.write("in", "far")
    other("run", "-o", "out", "cp", "in", "out")
    assert moorage.read("out") == "far" and not other.home.exists()


def test_it_exits_when_idle_but_not_while_work_is_unfinished(alone):
    (alone.home / "config.toml").write_text('idle_exit = "1s"\n')
    batch = alone.detach("run", "sleep", "2.5")
    eventually(lambda: not (alone.home / "daemon.json").exists())
    job = alone.json("jobs", batch)
    assert (job["state"], job["attempts"]) == ("succeeded", 1)


def test_down_ends_the_jobs_and_the_next_start_takes_them_up(alone, sleeper):
    with alone.start("run", "--shell", sleeper.command) as waiting:
        eventually(sleeper.processes)
        assert alone.json("down") == {"stopped": True}
        assert not sleeper.processes() and alone.leftovers() == []
        assert waiting.wait() == 125 and b"was shut down" in waiting.stderr.read()
    assert alone.json("down") == {"stopped": False}
    alone("status")
    eventually(sleeper.processes)


def test_sigkill_after_a_thousand_jobs_leaves_nothing_once_it_has_restarted(alone, sleeper):
    alone("map", "--range", "1..1000", "--shell", "mkdir /tmp/{}")
    batch = alone.detach(
        "map", "--at-most-once", "--shell", f"touch {{}}; {sleeper.command}", ":::", "a", "b"
    )
    eventually(lambda: len(sleeper.processes()) == 2)
    os.kill(alone.json("status")["pid"], signal.SIGKILL)
    eventually(lambda: not sleeper.processes())
    written = list((alone.home / "node/seats").rglob("[ab]"))
    assert len(written) == 2
    assert [job["state"] for job in alone.lines("wait", batch, code=1)] == ["lost", "lost"]
    assert not any(path.exists() for path in written)
    alone("down")
    assert alone.leftovers() == []


def test_a_waiting_map_rides_through_a_crash_with_one_result_each(alone):
    with alone.start("map", "--json", "--range", "1..600", "echo") as waiting:
        first = waiting.stdout.readline()
        os.kill(json.loads((alone.home / "daemon.json").read_text())["pid"], signal.SIGKILL)
        results = [json.loads(line) for line in (first, *waiting.stdout)]
        assert waiting.wait() == 0
    assert sorted(int(result["stdout"]) for result in results) == list(range(1, 601))
    alone("ledger", "verify")


def test_a_real_coordinator_takes_the_home_over_for_good(alone):
    batch, private = alone.json("run", "true")["batch"], alone.json("status")["pid"]
    flags = "--listen", "127.0.0.1:0", "--api-port", 0, "--with-node"
    with alone.start("coordinator", *flags) as coordinator:
        eventually(lambda: alone.json("status")["pid"] == coordinator.pid != private)
        assert alone.json("jobs")["id"] == batch
        assert "already running" in alone("coordinator", *flags, code=1).stderr
        assert "999 CPUs" in alone("run", "--detach", "--cpus", 999, "true").stderr
        coordinator.terminate()
        assert coordinator.wait() == 0
    assert "is down: start it with `moorage coordinator`" in alone("run", "true", code=125).stderr


def test_a_cap_that_would_not_hold_is_refused(alone):
    flags = "--listen", "127.0.0.1:0", "--api-port", 0
    assert "add --with-node" in alone("coordinator", *flags, "--cpus", 1, code=2).stderr
    assert "more than zero" in alone("node", "--memory", 0, code=2).stderr


def test_a_port_in_use_is_named_and_takes_nothing_over(alone):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert (
            f"{address}: Address already in use" in alone("coordinator", "--listen", address, code=1).stderr
        )
    assert not (alone.home / "fleet").exists()


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("[node\n", "line 1"),
        ("[node]\nmemory = 'lots'\n", "node.memory: 'lots' is not a size"),
        ("[node]\ncpu = 2\n", "did you mean `node.cpus`?"),
    ],
)
def test_a_malformed_config_is_named(alone, config, cause):
    (alone.home / "config.toml").write_text(config)
    said = alone("run", "true", code=125).stderr
    assert "config.toml" in said and cause in said


def test_a_damaged_record_is_named_and_left_alone(alone):
    record = alone.write("../home/coordinator/record.sqlite", "not a database, but somebody's data" * 100)
    assert "record.sqlite cannot be opened" in alone("status", code=1).stderr
    assert record.read_text().startswith("not a database")


def test_a_shared_folder_is_not_made_a_home(tmp_path):
    (shared := tmp_path / "shared").mkdir()
    shared.chmod(0o1777)
    assert "a folder of its own" in Moorage(shared, tmp_path, config=None)("status", code=1).stderr
    assert stat.S_IMODE(shared.stat().st_mode) == 0o1777
