"""However a lodging ends, only its workspace is left."""

import os
import resource
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
import trio

from moorage.confinement.interface import Command, SandboxError, Terms
from tests.confinement.jobs import CancelAtStep, sleeping, unique_seconds, until
from tests.confinement.tenants import LASTING, finish, lodge, sh, shell
from tests.confinement.tiers import open_tier
from tests.leftovers import descriptors, leftovers, processes_of

pytestmark = pytest.mark.wants("lodging")

NODE = """
import pathlib, sys, trio
from moorage.confinement.interface import Command, Policy, Terms
from moorage.confinement.linux.backend import open_linux_backend

async def main(folder, without, script):
    async with (
        open_linux_backend(pathlib.Path(folder), without=without.split()) as backend,
        backend.open_sandbox(Policy(workspace="one")) as sandbox,
        sandbox.lodge(Terms()) as lodging,
        lodging.spawn(Command(["sh", "-c", script], terminal=(24, 80), sweep=True)),
    ):
        await trio.sleep(60)

trio.run(main, *sys.argv[1:])
"""


def seat_of(folder):
    (steward,) = [each for each in processes_of(folder) if each.ppid() == os.getpid()]
    (keeper,) = steward.children()
    return {"steward": steward, "keeper": keeper}


@pytest.mark.parametrize("without", ["", "cgroup"], ids=["any cgroup", "no cgroup"])
async def test_tenants_die_with_the_node_and_the_sweep_spares_their_work(tier, folder, without):
    seconds = unique_seconds()
    script = f"echo edit >file; trap '' HUP; (setsid sleep {seconds} &); sleep {seconds}"
    with subprocess.Popen([sys.executable, "-c", NODE, folder, without, script]) as node:
        try:
            await until(lambda: len(sleeping(seconds)) == 2)
        finally:
            node.kill()
    await until(lambda: not processes_of(folder) and not sleeping(seconds))
    assert leftovers(folder)
    async with open_tier(tier, folder) as backend, lodge(backend) as lodging:
        assert (await sh(lodging, "cat file")).output == "edit"


@pytest.mark.parametrize("victim", ["steward", "keeper"])
async def test_the_death_of_a_seats_own_process_is_an_error_for_all_who_wait(backend, folder, victim):
    seconds = unique_seconds()
    async with lodge(backend) as lodging, lodging.spawn(Command(["sleep", seconds])) as tenant:
        await until(lambda: sleeping(seconds))
        seat_of(folder)[victim].send_signal(signal.SIGKILL)
        for wait in (tenant.receive, lodging.ended, lambda: lodging.connect(80), lambda: sh(lodging, "true")):
            with pytest.raises(SandboxError, match="keeper has died"):
                await wait()
        await until(lambda: not sleeping(seconds))


async def test_cancellation_at_any_checkpoint_leaves_nothing_and_the_sandbox_lodges_on(backend, folder):
    async def whole_stay():
        async with sandbox.lodge(Terms(env=large, disk_bytes=1 << 30)) as lodging:
            await sh(lodging, "sleep 60 & echo a", sweep=True)
            async with lodging.spawn(shell("sleep 60 & sleep 60", terminal=(24, 80))):
                with suppress(ConnectionRefusedError):
                    await lodging.connect(80)

    def held():
        return leftovers(folder), descriptors() - opened, os.geteuid() == 0 and keeper.num_fds()

    # More than a socket holds, so that the request can be cancelled half sent.
    large = {f"V{number}": "x" * 100_000 + str(number) for number in range(6)}
    async with backend.open_sandbox(LASTING) as sandbox:
        keeper, opened = seat_of(folder)["keeper"], descriptors()
        before = held()
        for step in range(1000):
            with trio.CancelScope() as scope:
                instrument = CancelAtStep(step, scope)
                trio.lowlevel.add_instrument(instrument)
                try:
                    await whole_stay()
                finally:
                    trio.lowlevel.remove_instrument(instrument)
            assert held() == before, f"at step {step}"
            if not scope.cancel_called:
                break
    assert step > 8


async def test_many_commands_leave_the_lodging_no_larger(lodging, folder):
    def held():
        return len(leftovers(folder)), descriptors() - opened, os.geteuid() == 0 and keeper.num_fds()

    keeper, opened = seat_of(folder)["keeper"], descriptors()
    before = held()
    for number in range(60):
        await sh(lodging, "true", sweep=number % 2 == 0, terminal=(24, 80) if number % 3 else None)
    await until(lambda: held() == before)


async def test_a_node_that_is_out_of_descriptors_loses_one_command_and_not_the_lodging(lodging):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        async with lodging.spawn(Command(["cat"])) as tenant:
            ending = (await finish(tenant)).exit
        with pytest.raises(OSError, match="Too many open files"):
            await lodging.connect(80)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (ending.ending, "descriptors" in ending.detail) == ("cannot_execute", True)
    assert (await sh(lodging, "echo next")).output == "next"


@pytest.mark.parametrize("without", ["", "clone3"], ids=["born there", "moved there"])
async def test_a_tenant_is_in_the_lodgings_cgroup_and_the_keeper_is_not(tier, folder, without):
    async with open_tier(tier, folder, without=[without]) as backend, lodge(backend) as lodging:
        if not any(each.startswith("cgroup") for each in leftovers(folder)):
            pytest.skip("needs a cgroup of its own")
        assert (await sh(lodging, "grep ^0:: /proc/self/cgroup")).output.endswith("/lodging")
        with open(f"/proc/{seat_of(folder)['keeper'].pid}/cgroup") as memberships:
            assert "/lodging" not in memberships.read()


def test_a_sandbox_for_jobs_loads_nothing_of_lodging():
    code = "import sys\nfrom moorage.confinement.linux import backend, steward\n"
    code += "print(any('lodging' in name for name in sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
