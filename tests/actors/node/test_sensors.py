"""Processes, terminals and memory are real, with this process as the node. Battery and heat are doubles."""

import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest

from moorage.actors.node.sensors import Sensors, linux
from moorage.model.owner_rules import OwnerRules
from moorage.model.protection import Battery, Memory, Signs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's terminals and setsid")


@contextmanager
def running(folder, name, *, owners):
    """A program of that name. The owner's is an orphan, and a job's is a grandchild of this process."""
    (program := folder / name).symlink_to(shutil.which("cat"))
    command = ["setsid", "--fork", program] if owners else ["sh", "-c", '"$0"; :', program]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b"\n")
        process.stdout.readline()
        if owners:
            process.wait()
        yield
        process.stdin.close()
        process.stdout.read()


@pytest.mark.parametrize(
    ("name", "pattern", "found"),
    [
        ("{}", "{}", True),
        ("{}-Studio", "{}-s*", True),
        ("{}.exe", "{}", True),
        ("{}-with-a-very-long-name", "{}-with-a-very-long-name", True),
        ("{}-helper", "{}", False),
    ],
)
def test_the_owners_programs_are_found_by_name(tmp_path, name, pattern, found):
    unique = secrets.token_hex(4)
    machine = Sensors(OwnerRules(processes=("no-such-program", pattern.format(unique))))
    assert machine.signs() == Signs(program_running=False)
    with running(tmp_path, name.format(unique), owners=True):
        assert machine.signs() == Signs(program_running=found)


def test_a_job_cannot_pass_for_the_owners_program(tmp_path):
    name = secrets.token_hex(4)
    with running(tmp_path, name, owners=False):
        assert Sensors(OwnerRules(processes=(name,))).signs().program_running is False


@pytest.mark.parametrize("owners", [True, False])
def test_typing_counts_in_the_owners_terminal_and_not_in_a_jobs(monkeypatch, owners):
    keyboard, terminal = os.openpty()
    # Whoever runs the tests may be typing too.
    monkeypatch.setattr(linux, "_PSEUDO_TERMINALS", os.ttyname(terminal))
    monkeypatch.setattr(linux, "_DESK_DEVICES", ())
    monkeypatch.setattr(linux, "_desktop_input", lambda: None)
    command = ["setsid", "--fork", "--ctty", *([] if owners else ["--wait"]), "sh", "-c", "echo; exec cat"]
    machine = Sensors(OwnerRules(idle=600))
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE) as shell:
        try:
            shell.stdout.readline()
            if owners:
                shell.wait()
            os.utime(terminal, (time.time() - 3600,) * 2)
            assert machine.signs().idle_seconds >= 3599
            os.write(keyboard, b"hello\n")
            shell.stdout.readline()
            assert (machine.signs().idle_seconds < 60) == owners
        finally:
            os.write(keyboard, b"\x04")
            shell.stdout.read()
            os.close(terminal)
            os.close(keyboard)
    assert (machine.signs().idle_seconds < 60) == owners, "closing the terminal changed the reading"


@pytest.mark.parametrize(
    ("answer", "moment"),
    [("IdleHint=no\nIdleSinceHint=5000000\n", 99), ("IdleHint=yes\nIdleSinceHint=5000000\n", 5), ("", None)],
)
def test_a_desktop_is_in_use_until_logind_calls_it_idle(answer, moment):
    assert linux.last_input_by_logind(answer, 99) == moment


@pytest.mark.parametrize(("reported", "plugged"), [(True, True), (None, True), (False, False)])
def test_only_a_battery_that_is_known_to_drain_is_unplugged(monkeypatch, reported, plugged):
    monkeypatch.setattr(
        psutil, "sensors_battery", lambda: SimpleNamespace(percent=80, power_plugged=reported)
    )
    assert Sensors(OwnerRules(on_battery=False)).signs() == Signs(battery=Battery(80, plugged))


def test_the_hottest_believable_sensor_counts(monkeypatch):
    chips = {"coretemp": [55, 71], "nvme": [40], "unwired": [127, -128]}
    readings = {chip: [SimpleNamespace(current=value) for value in values] for chip, values in chips.items()}
    monkeypatch.setattr(psutil, "sensors_temperatures", lambda: readings)
    assert Sensors(OwnerRules(max_temperature=85)).signs() == Signs(celsius=71)


def test_a_rule_whose_sensor_is_missing_or_broken_is_warned_of_once(monkeypatch, caplog):
    monkeypatch.setattr(psutil, "sensors_battery", lambda: None)
    monkeypatch.setattr(psutil, "sensors_temperatures", lambda: int("garbage"))
    machine = Sensors(OwnerRules(min_battery=40, max_temperature=85))
    assert machine.signs() == machine.signs() == Signs()
    assert [message.partition(":")[0] for message in caplog.messages] == [
        "owner.min_battery has no effect",
        "owner.max_temperature has no effect",
    ]


def test_a_reserve_larger_than_the_machine_is_warned_of(caplog):
    memory = Sensors(OwnerRules(keep_free=1 << 60)).machine_memory()
    assert 0 < memory.available < memory.total
    assert "no job will start" in caplog.text


def test_cached_files_leave_room_in_a_cgroup_and_shared_memory_does_not():
    statistics = "anon 500\nfile 400\nshmem 100\ninactive_file 200\nactive_file 100\n"
    assert linux.room_in_cgroup(1000, 900, statistics) == Memory(1000, 400)
