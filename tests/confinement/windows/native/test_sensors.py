"""The owner's rules. A real desk, battery and thermometer are not at hand: sessions' answers are made up."""

import os
import shutil
import subprocess

import psutil
import pytest

from moorage.actors.node.sensors import Sensors, windows
from moorage.actors.node.sensors.windows import Session, WindowsMachine
from moorage.confinement.interface import Launch, Placement
from moorage.confinement.windows import layouts as win
from moorage.confinement.windows import seats
from moorage.model.owner_rules import OwnerRules
from tests.confinement.jobs import first_output, python_argv
from tests.confinement.windows.native import stand_in

ORPHANING = """
    import subprocess
    start = "import subprocess; subprocess.Popen(['game.exe', '/d', '/c', 'pause'], stdin=0, stdout=1)"
    subprocess.run([sys.executable, "-Sc", start], stdin=0, stdout=1), time.sleep(60)
"""


async def test_a_named_app_counts_when_it_is_the_owners_and_not_when_it_is_a_jobs_orphan(
    sandbox, tmp_path, monkeypatch
):
    if stand_in.IS_WINE:  # It lacks the call by which psutil learns a name.
        monkeypatch.setattr(
            psutil.Process, "name", lambda each: os.path.basename(["", *each.cmdline()[:1]][-1])
        )
    sensors = Sensors(OwnerRules(processes=("game",)))
    inputs = [Placement("game.exe", "file", seats.shell())]
    async with sandbox.start(Launch(python_argv(ORPHANING), placements=inputs, stdin=True)) as process:
        await first_output(process)
        assert sensors._program_running() is False
        command = [shutil.copy(seats.shell(), tmp_path / "Game.exe"), "/d", "/c", "pause"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owners:
            owners.stdout.read(1)
            assert sensors._program_running() is True
            owners.kill()


def test_the_real_calls_answer_or_fail_as_the_guard_expects():
    assert 0 <= WindowsMachine(print).idle_seconds() < 50 * 86400
    Sensors(OwnerRules(idle=60, on_battery=False, max_temperature=80)).signs()


@pytest.mark.parametrize(
    ("changed", "at_console", "session"),
    [
        ({}, False, Session(True, 90)),
        ({}, True, Session(True)),
        ({"LastInputTime": 0}, False, Session(True)),
        ({"SessionFlags": win.WTS_SESSIONSTATE_LOCK}, True, Session(False)),
        ({"SessionFlags": -1}, True, Session(True)),
        ({"SessionState": 4}, False, Session(False)),
        ({"UserName": (0,)}, True, Session(False)),
    ],
    ids=["remote", "console", "no time", "locked", "unknown", "disconnected", "nobody"],
)
def test_a_session_is_in_use_while_someone_has_it_unlocked(changed, at_console, session):
    usual = {"SessionFlags": 1, "UserName": (65,), "LastInputTime": 10**8, "CurrentTime": 10**9}
    assert windows.session_from(win.WTSINFOEX_LEVEL1_W(**usual | changed), at_console=at_console) == session


def test_a_service_counts_from_when_the_screen_was_locked(monkeypatch):
    warnings, sessions, now = [], {1: Session(True)}, [10.0**9]
    machine = WindowsMachine(warnings.append)
    monkeypatch.setattr(windows, "own_session", lambda: 0)
    monkeypatch.setattr(windows, "_active_sessions", lambda: set(sessions))
    monkeypatch.setattr(windows, "_session", sessions.get)
    monkeypatch.setattr(windows.time, "monotonic", lambda: now[0])
    assert (machine.idle_seconds(), "until its screen is locked" in warnings[0]) == (0, True)
    sessions[1], now[0] = Session(False), now[0] + 300
    assert machine.idle_seconds() == 300
    sessions[2] = Session(True, 20)
    assert machine.idle_seconds() == 20


def test_the_hottest_real_zone_is_told_in_celsius(monkeypatch):
    monkeypatch.setattr(windows, "counters", lambda path: [0, 301, 353, 500])
    assert WindowsMachine(print).celsius() == pytest.approx(79.85)
