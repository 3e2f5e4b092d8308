"""A frozen job stands still, and loses nothing by it."""

import pytest
import trio

from moorage.confinement.interface import Launch
from tests.confinement.jobs import POLICY, finish, first_output, python_argv, run
from tests.confinement.tiers import open_tier

TICKING = "(setsid sh -c 'while :; do echo; sleep 0.01; done' &); while :; do echo; sleep 0.01; done"
QUIET_SECONDS = 0.25


@pytest.fixture(params=[(), ("cgroup",)], ids=["as found", "with no cgroup"])
async def sandbox(tier, folder, request):
    async with (
        open_tier(tier, folder, without=request.param) as backend,
        backend.open_sandbox(POLICY) as made,
    ):
        yield made


async def until_quiet(process):
    with trio.fail_after(20):
        while True:
            with trio.move_on_after(QUIET_SECONDS) as waiting:
                await first_output(process)
            if waiting.cancelled_caught:
                return


async def test_every_process_stops_and_resumes_and_a_kill_leaves_the_next_job_thawed(sandbox):
    async with sandbox.start(Launch(["sh", "-c", TICKING])) as process:
        await first_output(process)
        process.freeze(True)
        await until_quiet(process)
        process.freeze(False)
        with trio.fail_after(20):
            await first_output(process)
            process.freeze(True)
            process.kill()
            assert (await finish(process)).exit.ending == "killed"
    with trio.fail_after(20):
        assert (await run(sandbox, "echo", "next")).output == "next"


async def test_frozen_time_does_not_count_towards_the_timeout(sandbox):
    async with sandbox.start(Launch(["sleep", "60"], timeout_seconds=0.3)) as process:
        process.freeze(True)
        with trio.move_on_after(0.5):
            pytest.fail(f"it ended while frozen: {await process.receive()}")
        process.freeze(False)
        ending = (await finish(process)).exit
    assert (ending.ending, ending.detail) == ("timeout", "it ran past its limit of 0.3 s")
    assert ending.wall_seconds > 0.6


async def test_a_freeze_that_comes_too_late_spoils_neither_the_changes_nor_the_next_job(sandbox):
    async with sandbox.start(Launch(["sh", "-c", "echo kept >file; echo"])) as process:
        await first_output(process)
        await trio.sleep(0.05)
        process.freeze(True)
        process.freeze(False)
        await trio.sleep(0.05)
        assert (await finish(process)).contents == {"file": b"kept\n"}
        process.freeze(True)
    with trio.fail_after(20):
        assert (await run(sandbox, "echo", "next")).output == "next"


@pytest.mark.slow
@pytest.mark.wants("Linux")
async def test_with_no_cgroup_a_job_that_keeps_waking_itself_is_killed(tier, folder):
    code = """
        import ctypes, signal, struct
        libc, timers = ctypes.CDLL("librt.so.1"), [ctypes.c_void_p() for _ in range(8)]
        signal.signal(signal.SIGCONT, lambda *_: None)
        for timer in timers:
            libc.timer_create(1, struct.pack("Pii48x", 0, signal.SIGCONT, 0), ctypes.byref(timer))
        while True:
            # SIGSTOP discards a SIGCONT that is pending, so there are several, and each is set again.
            for number, timer in enumerate(timers, 1):
                libc.timer_settime(timer, 0, struct.pack("4l", 0, 0, 0, number * 10**7), None)
            if not sys.stdout.closed:
                print()
                sys.stdout.close()
    """
    async with (
        open_tier(tier, folder, without=["cgroup"]) as backend,
        backend.open_sandbox(POLICY) as sandbox,
        sandbox.start(Launch(python_argv(code))) as process,
    ):
        await first_output(process)
        process.freeze(True)
        with trio.fail_after(20):
            assert (await finish(process)).exit.detail == "it kept running while it was frozen"
