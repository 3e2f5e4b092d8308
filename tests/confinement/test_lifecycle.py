"""However a back end ends, it leaves nothing, or its successor sweeps it."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
import trio

from moorage.confinement.interface import Launch, SandboxError
from tests.confinement.jobs import POLICY, CancelAtStep, finish, run, sh, sleeping, unique_seconds, until
from tests.confinement.tiers import open_tier
from tests.leftovers import descriptors, leftovers, processes_of

NODE = """
import pathlib, sys, trio
from moorage.confinement.interface import Launch, Policy
from moorage.confinement.linux.backend import open_linux_backend

async def main(folder, tier, without, script):
    async with (
        open_linux_backend(pathlib.Path(folder), tiers=[tier], without=without.split()) as backend,
        backend.open_sandbox(Policy()) as sandbox,
        sandbox.start(Launch(["sh", "-c", script])),
    ):
        await trio.sleep(60)

trio.run(main, *sys.argv[1:])
"""


@pytest.fixture(params=["", "cgroup"], ids=["any cgroup", "no cgroup"])
def without(request):
    return request.param


def stubborn(seconds):
    return f"mkdir -p a/b; chmod 0 a; (setsid sleep {seconds} &); sleep {seconds}"


@contextmanager
def node(folder, tier, without, seconds):
    with subprocess.Popen([sys.executable, "-c", NODE, folder, tier, without, stubborn(seconds)]) as process:
        try:
            yield process
        finally:
            process.kill()


async def test_jobs_die_with_the_node_and_the_next_start_sweeps(tier, folder, without):
    seconds = unique_seconds()
    with node(folder, tier, without, seconds):
        await until(lambda: len(sleeping(seconds)) == 2)
    await until(lambda: not processes_of(folder) and not sleeping(seconds))
    debris = set(leftovers(folder))
    assert debris
    async with open_tier("namespaces", folder, without=["cgroup"]):
        assert leftovers(folder) == []


async def test_the_sweep_ends_a_seat_that_missed_the_lifeline_and_spares_its_neighbour(
    tier, folder, without, tmp_path
):
    seconds = unique_seconds()
    async with (
        open_tier(tier, tmp_path / "neighbour") as neighbour,
        neighbour.open_sandbox(POLICY) as sandbox,
        sandbox.start(Launch(["cat"], stdin=True)) as spared,
    ):
        with node(folder, tier, without, seconds):
            await until(lambda: len(sleeping(seconds)) == 2)
            for process in processes_of(folder):
                process.suspend()
        async with open_tier(tier, folder):
            assert (processes_of(folder), sleeping(seconds)) == ([], [])
        await spared.stdin.aclose()
        assert (await finish(spared)).output == ""


@pytest.mark.parametrize("victim", ["steward", "keeper"])
async def test_the_death_of_a_seats_own_process_is_an_error_and_ends_the_job(tier, folder, without, victim):
    seconds = unique_seconds()
    async with open_tier(tier, folder, without=[without]) as backend, backend.open_sandbox(POLICY) as sandbox:
        (steward,) = [each for each in processes_of(folder) if each.ppid() == os.getpid()]
        (keeper,) = steward.children()
        with pytest.raises(SandboxError):
            async with sandbox.start(Launch(["sh", "-c", stubborn(seconds)])) as process:
                await until(lambda: len(sleeping(seconds)) == 2)
                {"steward": steward, "keeper": keeper}[victim].send_signal(signal.SIGKILL)
                await process.receive()
        await until(lambda: not sleeping(seconds))
        with pytest.raises(SandboxError):
            await run(sandbox, "true")


async def test_with_no_cgroup_a_job_is_still_ended_whole_and_its_cpu_is_counted(tier, folder):
    seconds = unique_seconds()
    script = f"(setsid sleep {seconds} &); (i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done)"
    async with (
        open_tier(tier, folder, without=["cgroup"]) as backend,
        backend.open_sandbox(POLICY) as sandbox,
    ):
        result = await sh(sandbox, script)
        assert (result.output, result.exit.cpu_seconds > 0.02, sleeping(seconds)) == ("", True, [])


async def test_cancellation_at_any_checkpoint_leaves_nothing(tier, folder):
    async def whole_life():
        async with open_tier(tier, folder) as backend, backend.open_sandbox(POLICY) as sandbox:
            launch = Launch(["sh", "-c", "echo a >a; sleep 60 & echo b"], stdin=True, env=large)
            async with sandbox.start(launch) as process:
                await finish(process)

    # More than a socket holds, so that the launch can be cancelled half sent.
    large = {f"V{number}": "x" * 100_000 + str(number) for number in range(6)}
    await whole_life()
    before = descriptors()
    for step in range(1000):
        with trio.CancelScope() as scope:
            instrument = CancelAtStep(step, scope)
            trio.lowlevel.add_instrument(instrument)
            try:
                await whole_life()
            finally:
                trio.lowlevel.remove_instrument(instrument)
        assert (leftovers(folder), descriptors() - before) == ([], set()), f"at step {step}"
        if not scope.cancel_called:
            break
    assert step > 8


async def test_a_sandbox_serves_on_after_a_start_that_was_cancelled(sandbox):
    for step in range(6):
        with trio.CancelScope() as scope:
            instrument = CancelAtStep(step, scope)
            trio.lowlevel.add_instrument(instrument)
            try:
                await run(sandbox, "sh", "-c", "echo a >a; seq 200000", *(["x" * 100_000] * 6))
            finally:
                trio.lowlevel.remove_instrument(instrument)
        assert (await sh(sandbox, "ls; echo next")).output == "next"


async def test_a_thousand_jobs_leave_the_seat_no_larger(sandbox, folder, tier):
    def held():
        own = processes_of(folder)
        return len(own), len(leftovers(folder)), [each.num_fds() for each in own if os.geteuid() == 0]

    await run(sandbox, "true")
    before = held()
    for _ in range(1000 if tier == "namespaces" else 100):
        await run(sandbox, "true")
    await until(lambda: held() <= before)


@pytest.mark.parametrize("own_proc", [[], ["--mount-proc"]])
def test_systemd_is_not_told_a_process_id_from_another_namespace(own_proc):
    code = "from moorage.confinement.linux import cgroups; print(cgroups.is_beside_systemd())"
    command = ["unshare", "--map-root-user", "--pid", "--fork", *own_proc, sys.executable, "-c", code]
    assert subprocess.check_output(command, text=True) == "False\n"
