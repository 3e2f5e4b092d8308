"""However the back end ends it leaves nothing, and where it cannot be sure of its sandbox nothing runs."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest
import trio
from attrs import evolve

from moorage.confinement.backend import open_backend
from moorage.confinement.interface import Launch, SandboxError
from moorage.confinement.macos import backend as macos
from moorage.confinement.macos import darwin, family, profile
from moorage.confinement.probe import measure
from moorage.model.controls import ALWAYS_REQUIRED
from tests.commands import ROOT
from tests.confinement import tenants
from tests.confinement.jobs import (
    POLICY,
    CancelAtStep,
    finish,
    make_tree,
    python,
    run,
    sh,
    sleeping,
    unique_seconds,
    until,
)
from tests.confinement.tiers import open_tier
from tests.leftovers import descriptors, leftovers, processes_of

NODE = """
import pathlib, sys, trio
from moorage.confinement.backend import open_backend
from moorage.confinement.interface import Launch
from moorage.confinement.macos.backend import open_macos_backend
from tests.confinement.jobs import POLICY
from tests.confinement.macos import stand_in

async def main(folder, script, built):
    if built:
        stand_in.install(pathlib.Path(built))
    async with (
        open_macos_backend(pathlib.Path(folder)) as backend,
        backend.open_sandbox(POLICY) as sandbox,
        sandbox.start(Launch(["sh", "-c", script])),
    ):
        await trio.sleep(60)

trio.run(main, *sys.argv[1:])
"""


@pytest.fixture
def node(request, tier, folder):
    built = "" if sys.platform == "darwin" else request.getfixturevalue("built")

    @contextmanager
    def running(seconds):
        script = f"mkdir -p a/b; chmod 0 a; (setsid sleep {seconds} &); sleep {seconds}"
        with subprocess.Popen([sys.executable, "-c", NODE, folder, script, built], cwd=ROOT) as process:
            try:
                yield process
            finally:
                process.kill()

    return running


def keepers(folder):
    return [each for each in processes_of(folder) if each.cmdline()[-2].endswith("/keeper.py")]


async def test_jobs_die_with_the_node_and_the_next_start_sweeps(tier, folder, node):
    with node(seconds := unique_seconds()):
        await until(lambda: len(sleeping(seconds)) == 2)
    await until(lambda: not processes_of(folder) and not sleeping(seconds))
    assert leftovers(folder)
    async with open_tier(tier, folder):
        pass


@pytest.mark.slow
async def test_a_keeper_that_is_killed_is_replaced_and_the_job_still_dies_with_the_node(folder, node):
    with node(seconds := unique_seconds()):
        await until(lambda: len(sleeping(seconds)) == 2)
        (first,) = keepers(folder)
        first.kill()
        await until(lambda: set(keepers(folder)) - {first})
    await until(lambda: not processes_of(folder) and not sleeping(seconds))
    async with open_tier("seatbelt", folder):
        pass


@pytest.mark.slow
async def test_the_sweep_ends_what_missed_the_lifeline_and_spares_a_neighbour(tier, folder, node, tmp_path):
    async with (
        open_tier(tier, tmp_path / "neighbour") as neighbour,
        neighbour.open_sandbox(POLICY) as sandbox,
        sandbox.start(Launch(["cat"], stdin=True)) as spared,
    ):
        with node(seconds := unique_seconds()):
            await until(lambda: len(sleeping(seconds)) == 2)
            (stopped,) = keepers(folder)
            stopped.suspend()
        assert len(sleeping(seconds)) == 2
        async with open_tier(tier, folder):
            assert sleeping(seconds) == []
            await until(lambda: stopped not in processes_of(folder))
        await spared.stdin.aclose()
        assert (await finish(spared)).output == ""


async def test_a_process_that_keeps_moving_to_a_new_session_and_number_is_ended(backend, outside):
    code = """
        pipe, ends = os.open(sys.argv[1], os.O_WRONLY), time.time() + 5
        if os.fork():
            time.sleep(0.05), os._exit(0)
        while time.time() < ends:
            os.fork() and os._exit(0)
            os.setsid()
    """
    os.mkfifo(outside / "held")
    with open(os.open(outside / "held", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as held:
        async with backend.open_sandbox(evolve(POLICY, write=(str(outside),))) as sandbox:
            assert (await python(sandbox, code, outside / "held")).output == ""
            with trio.fail_after(3):
                await until(lambda: held.read() == b"")


async def test_a_process_that_cannot_be_asked_about_at_first_is_still_ended(backend, sandbox, monkeypatch):
    async with sandbox.start(Launch(["sleep", seconds := unique_seconds()])) as process:
        await until(lambda: sleeping(seconds))
        unborn, bears = {sleeping(seconds)[0].pid}, family.bears

        def late(pid, mark):
            return unborn.remove(pid) if pid in unborn and mark == backend.name else bears(pid, mark)

        monkeypatch.setattr(family, "bears", late)
        family.end(backend.name)
        with trio.fail_after(20):
            assert (await finish(process)).exit.code == 137


@pytest.mark.parametrize("allowed", [r"^moorage", r"\.[0-9]+$", r"^[a-z0-9.-]+$"])
def test_a_program_whose_own_profile_allows_names_by_a_pattern_is_no_job(monkeypatch, allowed):
    monkeypatch.setattr(darwin, "lookup_verdict", lambda pid, name: 0 if re.search(allowed, name) else 1)
    assert not family.bears(1234, "moorage-0123456789abcdef.0123456789abcdef.7")


def test_a_job_that_gets_the_number_of_a_stranger_is_found_however_often_it_is_looked_for(monkeypatch):
    now, marked = [100.0], set()
    with monkeypatch.context() as patch:
        patch.setattr(family.time, "monotonic", lambda: now[0])
        patch.setattr(darwin, "own_users_pids", lambda: [7, 8])
        patch.setattr(family, "bears", lambda pid, mark: pid in marked)
        watched = family.Family("mark")
        for look in range(12):
            marked |= {8} if look == 4 else set()
            now[0] += 0.25
            found = watched.members()
    assert found == [8]


async def test_a_process_that_outlives_its_job_shows_on_its_input_as_the_probe_needs(sandbox, monkeypatch):
    code = "import os, time; r, w = os.pipe(); os.read(r, 1) if os.fork() else "
    code += "(os.setsid(), os.write(w, b'.'), time.sleep(30))"
    with monkeypatch.context() as patch:
        patch.setattr(family, "end", lambda mark: None)
        async with sandbox.start(Launch(["python3", "-c", code], stdin=True)) as process:
            assert (await finish(process)).exit.code == 0
            await process.stdin.send_all(b"?")


def test_a_system_with_no_back_end_is_named_with_the_next_step(monkeypatch, tmp_path):
    with (
        monkeypatch.context() as patch,
        pytest.raises(SandboxError, match=r"freebsd14\. Run the node on Linux"),
    ):
        patch.setattr(sys, "platform", "freebsd14")
        open_backend(tmp_path)


def test_a_process_with_no_profile_is_nobodys_job(tier):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        assert darwin.lookup_verdict(bystander.pid, family.ANY_JOB) == 0
        assert not family.bears(bystander.pid, family.ANY_JOB)
    assert not family.bears(bystander.pid, family.ANY_JOB)


@pytest.mark.parametrize(
    ("script", "named"),
    [
        (
            "echo 'sandbox-exec: sandbox_apply: Operation not permitted' >&2; exit 71",
            "sandbox_apply: Operation",
        ),
        ('while [ "$1" != -- ]; do shift; done; shift; exec "$@"', "does not confirm"),
    ],
    ids=["refuses", "applies no profile"],
)
async def test_if_sandbox_exec_fails_nothing_runs_and_the_cause_is_named(
    backend, tier, tmp_path, monkeypatch, script, named
):
    make_tree(tmp_path, {"sandbox-exec": f"#!/bin/sh\n{script}"})
    monkeypatch.setattr(profile, "SANDBOX_EXEC", str(tmp_path / "sandbox-exec"))
    async with backend.open_sandbox(POLICY) as sandbox:
        for _ in range(2):
            with pytest.raises(SandboxError, match=named):
                await run(sandbox, "touch", str(tmp_path / "ran"))
    assert not (tmp_path / "ran").exists()
    async with open_tier(tier, tmp_path / "later") as later:
        found = await measure(later)
        assert (found.tier, named in found.advice, later.gpus) == ("none", True, [])


@pytest.mark.parametrize(
    ("mac", "advice"),
    [
        (("23.6.0", "arm64", 501), "Software Update"),
        (("24.1.0", "x86_64", 501), "install an arm64 Python"),
        (("25.0.0", "arm64", 0), "ordinary user"),
    ],
)
async def test_an_unsupported_mac_is_named_with_the_next_step(folder, monkeypatch, mac, advice):
    monkeypatch.setattr(macos, "_this_mac", lambda: mac)
    async with open_tier("seatbelt", folder) as backend:
        found = await measure(backend)
        assert {control.level for control in found.controls.values()} == {"absent"} and advice in found.advice
        with pytest.raises(SandboxError, match=advice):
            async with backend.open_sandbox(POLICY):
                pytest.fail("the sandbox opened")


async def test_the_probe_sees_through_a_sandbox_exec_that_confines_nothing(stood_in, backend):
    assert all(backend.intended.controls[name].level == "enforced" for name in ALWAYS_REQUIRED)
    found = (await measure(backend)).controls
    breaches = {
        "files": [
            "read a file outside",
            "wrote to a tool",
            "linked a file",
            "cloned",
            "replaced one of its own",
        ],
        "network": ["has the machine's network", "can listen"],
        "net_allowlist": ["has the machine's network"],
        "loopback": ["reached a listener"],
        "ipc": ["Unix socket", "shared memory", "can signal", "read the environment"],
        "exec_written": ["ran a file", "not denied mapping", "loaded a library"],
        "gpu": ["could not open the GPU that it was granted"],
    }
    for name, findings in breaches.items():
        assert (found[name].level, [each for each in findings if each not in found[name].detail]) == (
            "absent",
            [],
        )
    assert [found[name].level for name in ("processes", "memory", "disk", "cpu")] == [
        *["watched"] * 3,
        "absent",
    ]


@pytest.mark.slow
@pytest.mark.exhaustive
async def test_cancellation_at_any_checkpoint_leaves_nothing(tier, folder):
    async def whole_life():
        async with open_tier(tier, folder) as backend:
            async with backend.open_sandbox(POLICY) as sandbox:
                await sh(sandbox, "echo a >a; sleep 60 & echo b", stdin=True, disk_bytes=1 << 20)
            async with tenants.lodge(backend, disk_bytes=1 << 20) as lodging:
                await tenants.sh(lodging, "sleep 60 & echo b")
                await tenants.sh(lodging, "sleep 60 & echo b", terminal=(24, 80), sweep=True)

    await whole_life()
    before = descriptors()
    for step in range(1000):
        with trio.CancelScope() as scope:
            trio.lowlevel.add_instrument(instrument := CancelAtStep(step, scope))
            try:
                await whole_life()
            finally:
                trio.lowlevel.remove_instrument(instrument)
        assert (leftovers(folder), descriptors() - before) == ([], set()), f"at step {step}"
        if not scope.cancel_called:
            break
    assert step > 20
