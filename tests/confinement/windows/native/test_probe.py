"""What the probe finds under Wine. On real Windows, `tests/confinement/test_probe.py` has the table."""

import pytest

from moorage.confinement import probe
from moorage.confinement.interface import Policy, SandboxError
from moorage.confinement.probe import measure
from moorage.confinement.windows.backend import open_windows_backend
from moorage.confinement.windows.jobs import JobObject
from tests.confinement.windows.native import stand_in

pytestmark = pytest.mark.skipif(not stand_in.IS_WINE, reason="needs Wine")


async def test_wine_as_it_is_confines_nothing_and_each_control_says_what_was_seen(tmp_path):
    async with open_windows_backend(tmp_path / "seats") as backend:
        found = await measure(backend)
        with pytest.raises(SandboxError, match="No job can be confined"):
            async with backend.open_sandbox(Policy()):
                pytest.fail("the sandbox opened")
    assert (found.tier, {control.level for control in found.controls.values()}) == ("none", {"absent"})
    for name, seen in (
        ("files", "no AppContainer can be made: this system has no CreateAppContainerProfile"),
        ("processes", "took a limit of 2 processes, and let the probe's job start 3 more; it did kill the"),
        ("memory", "took a limit of 32 MiB, and let the probe's job have 48"),
        ("cpu", "a Job Object takes no CPU limit"),
    ):
        assert seen in found.controls[name].detail
    assert ("WSL2" in found.advice, list(tmp_path.glob("seats*/*"))) == (True, [])


async def test_a_system_that_ignores_the_request_for_a_container_is_found_out_by_the_token(
    tmp_path, monkeypatch
):
    def all_but_the_token(owner, name, value):
        if name != "identity_of":
            monkeypatch.setattr(owner, name, value)

    stand_in.install(all_but_the_token)
    async with open_windows_backend(tmp_path / "seats") as backend:
        assert (backend.intended.tier, "made one outside it" in backend.intended.advice) == ("none", True)


async def test_the_probe_sees_through_the_stand_in_and_through_limits_that_do_nothing(backend):
    found = (await measure(backend)).controls
    assert [name for name, control in found.items() if control.level != "absent"] == ["disk"]
    for name, *breaches in (
        (
            "files",
            "read a file",
            "wrote to a file",
            "listed a",
            "wrote to a tool",
            "the times",
            "who may",
            "made a",
        ),
        ("network", "is in no AppContainer", "is not held by the firewall"),
        ("net_allowlist", "reached a listener on the loopback"),
        ("loopback", "reached a listener on the loopback"),
        ("ipc", "can kill", "can read", "named pipe", "shared memory", "the clipboard"),
        ("processes", "started more processes than its limit"),
        ("memory", "went over its limit and ran on"),
        ("cpu", "takes no CPU limit"),
    ):
        assert [each for each in breaches if each not in found[name].detail] == [], found[name]
    assert "owner's desktop" not in found["ipc"].detail


async def test_a_cpu_limit_that_is_taken_and_not_kept_is_seen_though_no_account_is_kept(folder, monkeypatch):
    monkeypatch.setattr(JobObject, "cap_cpu", lambda job, cpus: None)
    monkeypatch.setattr(probe, "_CPUS", 0.002)  # So low that not even a busy machine gives less by chance.
    async with open_windows_backend(folder) as backend:
        trials = probe._Probe(backend, Policy(), {})
        await trials.run(trials.cpu)
    assert (trials.found["cpu"].level, "CPUs of 0.002" in trials.found["cpu"].detail) == ("absent", True)
