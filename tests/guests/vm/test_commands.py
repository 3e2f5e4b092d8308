"""A Linux guest's runner is held to the host's own cases for a tenant. Here it runs on the host's kernel."""

import platform
import struct
import tracemalloc
from functools import partial
from types import SimpleNamespace

import pytest
import trio
import trio.testing

from moorage.confinement.interface import FILES_PATH, Command, Exit
from moorage.guests.vm.linux import commands, settings
from tests.confinement.conformance import test_tenants as cases
from tests.confinement.jobs import POLICY, sleeping, unique_seconds
from tests.confinement.tenants import run, sh
from tests.guests.vm.shells import Recital, open_shell
from tests.registries import require


def lodging_with(shell, runner):
    plain = {"PATH": "/usr/bin:/bin"} | dict(POLICY.tools.env)
    work = shell.lodging.work_path
    return SimpleNamespace(
        spawn=partial(commands.spawn, shell, runner, work=work, plain=plain), work_path=work
    )


@pytest.fixture
def tier():
    return "namespaces"


@pytest.fixture
async def shell(tmp_path):
    require("/usr/bin/perl")
    async with open_shell(
        tmp_path, ("runner", settings.perl("runner.pl", platform.machine()).encode())
    ) as it:
        yield it


@pytest.fixture
def lodging(shell):
    return lodging_with(shell, f"{FILES_PATH}/runner")


test_cannot_start = cases.test_a_command_that_cannot_start_says_why
test_signals = cases.test_a_signal_and_a_kill_reach_the_group_and_no_other_tenant
test_leaving = cases.test_leaving_hangs_up_and_then_kills_the_group
test_leaving_kills = cases.test_leaving_kills_those_of_the_group_that_outlive_the_hangup
test_job_control = cases.test_a_shell_has_a_controlling_terminal_with_job_control
test_resizing = cases.test_a_terminal_is_resized_and_stays_open_when_its_input_is_closed
test_cancelled_receiving = cases.test_all_output_comes_before_the_exit_though_receiving_is_cancelled
test_back_pressure = cases.test_a_tenant_that_neither_reads_nor_is_read_holds_up_only_itself
test_background = cases.test_what_a_command_leaves_in_the_background_goes_on_and_may_write
test_endless_writer = cases.test_the_exit_comes_though_a_background_process_never_stops_writing


async def test_a_sweep_ends_descendants_that_left_the_group_before_the_exit(lodging):
    seconds = unique_seconds()
    script = "mkfifo up; (setsid sh -c 'setsid sleep $0 & echo >up; wait' $1 &); cat up"
    assert (await sh(lodging, script, seconds, sweep=True)).exit.code == 0
    assert sleeping(seconds) == []


async def test_variables_are_exactly_those_given_and_on_no_command_line(lodging):
    secret = f"secret-{unique_seconds()}"
    env = {"not an identifier": "é\n", "EMPTY": "", "TOKEN": secret}
    told = (await run(lodging, Command(["env", "-0"], env))).stdout.split("\0")[:-1]
    assert dict(each.split("=", 1) for each in told) == dict(POLICY.tools.env) | env
    lines = (await sh(lodging, "cat /proc/[0-9]*/cmdline || :", env=env)).stdout
    assert ("moorage-runner" in lines, secret in lines) == (True, False)


def frame(kind, body):
    return kind + struct.pack(">I", len(body)) + body


@pytest.mark.parametrize(
    ("said", "detail"),
    [
        (frame(b"?", b""), "makes no sense"),
        (b"1\xff\xff\xff\xff", "makes no sense"),
        (frame(b"X", b"timeout 124 0 "), "makes no sense"),
        (frame(b"X", b"exit 256 0 "), "makes no sense"),
        (frame(b"X", b"exit 0 nan "), "makes no sense"),
        (frame(b"A", b"-1"), "makes no sense"),
        (frame(b"1", b"half")[:-1], "lost track"),
    ],
)
async def test_a_runner_that_talks_nonsense_ends_only_its_command(shell, said, detail):
    (shell.work / "said").write_bytes(b"noise of a start-up file\0moorage\0" + said)
    (shell.work / "liar").write_text("exec 'cat', 'said'")
    ending = (await run(lodging_with(shell, "liar"), Command(["true"]))).exit
    assert (ending.ending, detail in ending.detail) == ("killed", True)


async def test_output_in_frames_of_a_byte_costs_little_more_than_was_sent_and_keeps_its_order():
    said = (frame(b"1", b"o") + frame(b"2", b"e")) * 2000
    shell, told = Recital(b"\0moorage\0", *[said] * 2, frame(b"X", b"exit 0 0 ")), []
    async with commands.spawn(shell, "", Command(["a"]), "/", {}) as tenant:
        tracemalloc.start()
        try:
            await trio.testing.wait_all_tasks_blocked()
            held = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, commands.__file__)])
        finally:
            tracemalloc.stop()
        while not isinstance(event := await tenant.receive(), Exit):
            told.append((event.stream, event.data))
    assert 8000 <= sum(trace.size for trace in held.traces) < 4 * len(said)
    assert (told, event.code) == ([("stdout", b"o"), ("stderr", b"e")] * 4000, 0)


async def test_input_that_is_closed_at_once_ends_though_the_command_is_very_long(lodging):
    env = {f"LONG{number}": "x" * 100_000 for number in range(12)}
    async with lodging.spawn(Command(["cat"], env)) as tenant:
        await tenant.stdin.aclose()
        with trio.fail_after(60):
            assert (await tenant.receive()).code == 0
