"""Jobs through the interface: their streams and their ends."""

import os
import time

import psutil
import pytest
import trio

from moorage.confinement.interface import Exit, Launch, Output, Policy
from tests.confinement.jobs import finish, first_output, python, python_argv, until

MIB = 1 << 20
TICKING = """
    import subprocess
    tick = "import os, time\\nwhile True: os.write(1, b'.'); time.sleep(0.01)"
    subprocess.Popen([sys.executable, "-S", "-c", tick.replace("b'.'", "b'c'")], stdout=1)
    exec(tick)
"""
LEAVING = """
    import subprocess
    print(subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(120)"], stdout=1).pid)
"""


async def until_quiet(process):
    with trio.fail_after(20):
        while True:
            with trio.move_on_after(0.3) as waiting:
                await first_output(process)
            if waiting.cancelled_caught:
                return


async def test_both_streams_and_the_exit_code_come_back(sandbox):
    result = await python(sandbox, "os.write(1, b''); os.write(1, b'out'); os.write(2, b'err'); os._exit(3)")
    assert (result.stdout, result.stderr, result.exit.code, result.exit.wrote) == ("out", "err", 3, False)
    ending = (await python(sandbox, "import _winapi; _winapi.ExitProcess(0xC0000005)")).exit
    assert (ending.ending, ending.code) == ("signal", 139)


async def test_stdin_passes_byte_for_byte_and_breaks_when_the_job_has_gone(sandbox):
    data, received = os.urandom(2 * MIB), bytearray()
    code = (
        "left = 2 << 20\nwhile left: left -= sys.stdout.buffer.write(sys.stdin.buffer.read1(min(left, 9999)))"
    )

    async def feed(process):
        await process.stdin.send_all(data)
        with pytest.raises(trio.BrokenResourceError):
            await process.stdin.send_all(data)

    async with (
        sandbox.start(Launch(python_argv(code), stdin=True)) as process,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(feed, process)
        event, turn = None, 0
        while not isinstance(event, Exit):
            with trio.move_on_after((turn := turn + 1) % 3 * 0.001):  # Cancelling loses nothing.
                event = await process.receive()
                received += event.data if isinstance(event, Output) else b""
    assert (received == data, event.code) == (True, 0)
    assert (await python(sandbox, "print(repr(sys.stdin.read()))")).output == "''"


@pytest.mark.parametrize("how", ["end", "kill", "leave", "timeout"])
async def test_no_process_outlives_a_job_however_it_ends(sandbox, how):
    code = LEAVING + "    sys.stdin.read(1)\n    while sys.argv[1] != 'end': print('x' * 9999)"
    launch = Launch(python_argv(code, how), stdin=True, timeout_seconds=60)
    async with sandbox.start(launch) as process:
        left = psutil.Process(int(await first_output(process)))
        await process.stdin.aclose()
        if how == "kill":
            process.kill()
        elif how == "timeout":  # It strikes while nobody reads.
            process._watch._clock.deadline = trio.current_time() + 0.2
            await until(lambda: not left.is_running())
        if how != "leave":
            ending = (await finish(process)).exit
            assert (ending.ending, ending.code) == {"end": ("exit", 0), "kill": ("killed", 137)}.get(
                how, ("timeout", 124)
            )
    process.freeze(True)  # Too late, and so of no effect.
    process.kill()
    assert not left.is_running()


async def test_every_process_is_frozen_and_thawed_and_can_be_killed_frozen(sandbox):
    async with sandbox.start(Launch(python_argv(TICKING))) as process:
        for _ in range(2):
            seen = b""
            with trio.fail_after(20):
                while not {*b".c"} <= {*seen}:
                    seen += await first_output(process)
            process.freeze(True)
            await until_quiet(process)
            process.freeze(False)
        process.freeze(True)
        process.kill()
        assert (await finish(process)).exit.ending == "killed"


async def test_frozen_time_does_not_count_towards_the_timeout(sandbox):
    async with sandbox.start(Launch(python_argv("time.sleep(60)"), timeout_seconds=0.3)) as process:
        process.freeze(True)
        with trio.move_on_after(0.6):
            pytest.fail(f"it ended while frozen: {await process.receive()}")
        process.freeze(False)
        ending = (await finish(process)).exit
    assert (ending.detail, ending.wall_seconds > 0.8) == ("it ran past its limit of 0.3 s", True)


async def test_cancelling_at_any_moment_leaves_nothing_and_the_sandbox_usable(backend):
    async with backend.open_sandbox(Policy(network=True)) as sandbox:
        began = time.monotonic()
        await python(sandbox, "")
        for fraction in range(6):
            with trio.move_on_after((time.monotonic() - began) * fraction / 20):
                await python(sandbox, "open('left', 'w'); time.sleep(60)")
        assert (await python(sandbox, "print(os.listdir())")).output == "[]"
