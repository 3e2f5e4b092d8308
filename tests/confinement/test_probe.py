import pytest
from attrs import evolve

from moorage.confinement import probe
from moorage.confinement.interface import Tools
from moorage.confinement.probe import measure
from moorage.model.controls import CONTROLS, Control
from tests.confinement.tiers import LEVELS, open_tier

RAISED_BY_A_CGROUP = ("memory", "cpu", "processes")


@pytest.mark.any_system
async def test_each_tier_measures_as_the_table_says(backend, tier):
    found = await measure(backend)
    assert (found.tier, list(found.controls)) == (tier, list(CONTROLS))
    expected = dict(LEVELS[tier])
    for name in RAISED_BY_A_CGROUP:
        if "cgroup's" in backend.intended.controls[name].detail:
            expected[name] = "enforced"
    assert {name: control.level for name, control in found.controls.items()} == expected
    assert all(control.detail for control in found.controls.values())


@pytest.mark.parametrize(
    "control", ["files", "network", "loopback", "ipc", "exec_written", "processes", "memory", "disk"]
)
@pytest.mark.wants("Linux")
async def test_a_control_that_is_switched_off_is_absent(tier, folder, control, monkeypatch):
    monkeypatch.setattr(probe, "_PATIENCE_SECONDS", 0.1)
    async with open_tier(tier, folder, without=[control]) as backend:
        assert backend.intended.controls[control].level != "absent"
        found = (await measure(backend)).controls[control]
    assert (found.level, found.detail.startswith("the probe's job ")) == ("absent", True), found


@pytest.mark.control("net_allowlist")
@pytest.mark.wants("Linux")
async def test_an_allowlist_with_another_way_out_is_absent(tier, folder):
    async with open_tier(tier, folder, without=["loopback"]) as backend:
        found = (await measure(backend)).controls["net_allowlist"]
    assert (found.level, "reached a listener on the loopback" in found.detail) == ("absent", True)


@pytest.mark.wants("Linux")
@pytest.mark.parametrize("starved", [False, True], ids=["as the machine is", "starved"])
async def test_a_cpu_limit_that_is_claimed_and_not_kept_is_absent(tier, folder, monkeypatch, starved):
    if starved:  # It gets as little as it would on a busy machine.
        script = probe.probing.script().removesuffix("main()") + "try_cpu = lambda: time.sleep(0.4)\nmain()"
        monkeypatch.setattr(probe.probing, "script", lambda: script)
    async with open_tier(tier, folder, without=["cpu"]) as backend:
        claim = evolve(
            backend.intended, controls=backend.intended.controls | {"cpu": Control("enforced", "")}
        )
        monkeypatch.setattr(type(backend), "intended", claim)
        found = (await measure(backend)).controls["cpu"]
    assert (found.level, found.detail.startswith("the probe's job ")) == ("absent", True), found


@pytest.mark.wants("Linux")
async def test_an_attempt_that_fails_for_want_of_descriptors_shows_no_wall(backend, monkeypatch):
    exhausted = "def connects(*_): raise OSError(24, os.strerror(24))\nmain()"
    script = probe.probing.script().removesuffix("main()") + exhausted
    monkeypatch.setattr(probe.probing, "script", lambda: script)
    found = (await measure(backend)).controls
    assert (found["files"].level, found["loopback"].level) == ("enforced", "absent")
    assert "Too many open files" in found["loopback"].detail


@pytest.mark.wants("Linux")
async def test_a_gpu_device_that_opens_is_reported(backend, monkeypatch):
    monkeypatch.setattr(probe.probing, "GPU_DEVICES", ("/dev/zero",))
    assert (await measure(backend)).controls["gpu"] == Control("absent", "the probe's job opened /dev/zero")


async def test_nothing_is_enforced_if_the_probes_job_cannot_run(backend, monkeypatch):
    monkeypatch.setattr(probe.probing, "tools", lambda tool: Tools(env=(("PATH", "/nowhere"),)))
    monkeypatch.setattr(probe.probing, "interpreters", lambda: ["python3"])
    found = await measure(backend)
    assert {control.level for control in found.controls.values()} == {"absent"}
    assert "command not found" in found.controls["files"].detail
