"""The macOS readings. `ioreg` and the thermometers are scripts that print what real Macs were seen to."""

import os
import plistlib
import secrets
import shutil
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

from moorage.actors.node import sensors
from moorage.actors.node.sensors import Sensors, macos, macos_heat
from moorage.confinement.interface import Launch
from moorage.model.owner_rules import OwnerRules
from tests.commands import need
from tests.confinement.jobs import POLICY, first_output
from tests.confinement.macos.conftest import built, stood_in, tier  # noqa: F401
from tests.confinement.tiers import open_tier

IOREG = """\
+-o IOHIDSystem  <class IOHIDSystem, id 0x100000418, registered, matched, active, busy 0 (0 ms), retain 24>
    {
      "IOClass" = "IOHIDSystem"
      "HIDParameters" = {"HIDClickTime"=500000000,"HIDKeyRepeat"=83333333}
      "HIDIdleTime" = 3190655804708
      "HIDScrollCountIgnoreMomentumScrolls" = Yes
    }
"""


@pytest.fixture(autouse=True)
def as_a_mac(monkeypatch):
    monkeypatch.setattr(sensors, "ThisMachine", macos.MacosMachine)
    monkeypatch.setattr(psutil, "users", list)


@pytest.mark.parametrize(
    ("listing", "seconds"),
    [(IOREG, 3190.655804708), (f'{IOREG}    | |     "HIDIdleTime" = 490478666', 0.490478666), ("", None)],
)
def test_the_idle_time_is_that_of_the_device_used_last(monkeypatch, listing, seconds):
    monkeypatch.setattr(macos, "_IOREG", ("printf", "%s", listing))
    assert Sensors(OwnerRules(idle=600)).signs().idle_seconds == seconds


def test_typing_counts_in_a_terminal_that_somebody_logged_in_on_and_in_no_other(monkeypatch):
    monkeypatch.setattr(macos, "_IOREG", ("printf", "%s", IOREG))
    machine, (keyboard, terminal) = Sensors(OwnerRules(idle=600)), os.openpty()
    try:
        os.utime(terminal, (time.time() - 100,) * 2)
        assert machine.signs().idle_seconds > 3000
        logins = [SimpleNamespace(terminal=name) for name in ("console", os.ttyname(terminal)[5:], "gone")]
        monkeypatch.setattr(psutil, "users", lambda: logins)
        assert 99 < machine.signs().idle_seconds < 200
    finally:
        os.close(terminal)
        os.close(keyboard)
    assert machine.signs().idle_seconds < 200, "closing the terminal changed the reading"


@pytest.mark.parametrize(
    ("readings", "celsius"),
    [("44.5 PMU tdie1\n-9201.0 PMU tdev1\n51.85 PMU tcal\n36.0 gas gauge battery\n", 44.5), ("", None)],
)
def test_the_hottest_real_thermometer_counts(monkeypatch, readings, celsius):
    monkeypatch.setattr(macos, "_THERMOMETERS", ("printf", "%s", readings))
    assert Sensors(OwnerRules(max_temperature=85)).signs().celsius == celsius


@pytest.mark.skipif(sys.platform == "darwin", reason="needs a machine that lacks a Mac's thermometers")
def test_thermometers_that_cannot_be_asked_are_warned_of(caplog):
    assert Sensors(OwnerRules(max_temperature=85)).signs().celsius is None
    assert "owner.max_temperature has no effect" in caplog.text


@pytest.mark.parametrize(
    ("program", "known_as"),
    [
        ("/Applications/Visual Studio Code.app/Contents/MacOS/Electron", "visual studio code"),
        ("/Applications/OBS.app/Contents/MacOS/OBS", "obs.app"),
        ("/opt/homebrew/bin/a-name-longer-than-the-kernel-keeps", "a-name-longer-than-the-kernel-keeps"),
    ],
)
def test_an_app_is_known_by_its_bundle_and_a_program_by_its_whole_name(program, known_as):
    assert known_as in macos.names_of(program)


def test_a_helper_that_lingers_in_an_apps_bundle_is_not_the_app():
    helper = "/Applications/Slack.app/Contents/Frameworks/Slack Helper.app/Contents/MacOS/Slack Helper"
    assert "slack" not in macos.names_of(helper)


async def test_a_jobs_orphan_does_not_pass_for_the_owners_program(tier, tmp_path, monkeypatch):  # noqa: F811
    machine = Sensors(OwnerRules(processes=(name := secrets.token_hex(4),)))
    script = 'ln -s "$0" "$1"; exec 3<&0; ("./$1" <&3 &); echo started >&2; exec sleep 60'
    async with (
        open_tier(tier, tmp_path / "seats") as backend,
        backend.open_sandbox(POLICY) as sandbox,
        sandbox.start(Launch(["sh", "-c", script, shutil.which("cat"), name], stdin=True)) as process,
    ):
        await first_output(process)
        await process.stdin.send_all(b"echoed")
        await first_output(process)
        assert machine.signs().program_running is False
        if sys.platform == "linux":  # A Mac names a process for the link's target.
            monkeypatch.setattr(macos.family, "ANY_JOB", "another.mark")
            assert machine.signs().program_running is True


HID = """
#include <string.h>
typedef struct { const char *name; double celsius; } Sensor;
static Sensor sensors[] = {{"PMU tdie1", 44.5}, {0, 47.25}, {"silent", 0}, {"PMU tcal", 51.85}};
static const char *matching;
const void *CFDataCreate(void *a, const char *bytes, long count) { return strndup(bytes, count); }
const void *CFPropertyListCreateWithData(void *a, void *data, long o, void *f, void *e) { return data; }
const void *CFStringCreateWithCString(void *a, const char *text, int e) { return strdup(text); }
_Bool CFStringGetCString(const char *text, char *into, long n, int e) { return strncpy(into, text, n); }
long CFArrayGetCount(Sensor *all) { return 4; }
void *CFArrayGetValueAtIndex(Sensor *all, long index) { return all + index; }
void *IOHIDEventSystemClientCreate(void *a) { return sensors; }
void IOHIDEventSystemClientSetMatching(void *client, const char *given) { matching = given; }
void *IOHIDEventSystemClientCopyServices(void *client) { return strstr(matching, "65280") ? client : 0; }
const void *IOHIDServiceClientCopyProperty(Sensor *s, char *k) { return strcmp(k, "Product") ? 0 : s->name; }
void *IOHIDServiceClientCopyEvent(Sensor *s, long k, int o, long t) { return k == 15 && s->celsius ? s : 0; }
double IOHIDEventGetFloatValue(Sensor *s, int field) { return field == 983040 ? s->celsius : 0; }
"""


def test_the_script_reads_each_thermometer_of_a_stand_in_for_the_hid_system(tmp_path, capfd):
    need("cc")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "hid"], input=HID.encode(), check=True
    )
    macos_heat.main(str(tmp_path / "hid"))
    assert macos.hottest_of(capfd.readouterr().out) == 47.25
    assert plistlib.loads(macos_heat._MATCHING) == {"PrimaryUsagePage": 0xFF00, "PrimaryUsage": 5}
