"""How a job ends: by itself, by a kill, or at a limit."""

import os
import time

import psutil
import pytest
import trio
from attrs import evolve

from moorage.confinement.interface import Exit, Launch, Output, Placement
from tests.confinement.jobs import (
    POLICY,
    finish,
    first_output,
    make_tree,
    python,
    python_argv,
    run,
    sh,
    sleeping,
    unique_seconds,
    until,
)

MIB = 1 << 20


async def test_an_exit_status_a_signal_and_both_streams_come_back(sandbox):
    result = await sh(sandbox, "echo out; echo err >&2; exit 3")
    assert (result.stdout, result.stderr, result.exit.ending, result.exit.code) == (
        "out\n",
        "err\n",
        "exit",
        3,
    )
    result = await sh(sandbox, "kill -TERM $$")
    assert (result.exit.ending, result.exit.code) == ("signal", 143)


@pytest.mark.parametrize(
    ("argv", "code", "detail"),
    [
        (["cwebp-missing"], 127, "cwebp-missing: command not found"),
        (["./missing"], 127, "no such file"),
        (["./crlf"], 127, r"interpreter '/bin/sh\r'"),
        (["./plain"], 126, "permission denied"),
        (["./binary"], 126, "exec format error"),
        (["echo", "a\0b"], 126, "NUL"),
        (["echo", "x" * 2 * MIB], 126, "argument list too long"),
        ([], 127, "command not found"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_command_that_cannot_start_says_why(sandbox, tmp_path, argv, code, detail):
    make_tree(tmp_path, {"crlf": "#!/bin/sh\r\n", "plain": "true", "binary": "\0\1\2"})
    modes = {"crlf": 0o755, "plain": 0o644, "binary": 0o755}
    inputs = [Placement(name, "file", str(tmp_path / name), mode) for name, mode in modes.items()]
    ending = (await run(sandbox, *argv, placements=inputs)).exit
    assert (ending.ending, ending.code, detail in ending.detail) == ("cannot_execute", code, True)
    assert (await run(sandbox, "echo", "next")).output == "next"


async def test_stdin_passes_byte_for_byte_and_breaks_when_the_job_closes_it(sandbox):
    data = os.urandom(2 * MIB)
    received = bytearray()

    async def feed(process):
        await process.stdin.send_all(data)
        with pytest.raises(trio.BrokenResourceError):
            await process.stdin.send_all(data)

    async with (
        sandbox.start(Launch(["head", "-c", str(len(data))], stdin=True)) as process,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(feed, process)
        while isinstance(event := await process.receive(), Output):
            received += event.data
    assert received == data
    assert (await run(sandbox, "cat")).output == ""


async def test_a_cancelled_receive_loses_nothing(sandbox):
    received = b""
    async with sandbox.start(Launch(["seq", "100000"])) as process:
        event = None
        for turn in range(10**9):
            with trio.move_on_after(turn % 3 * 0.0001):
                if isinstance(event := await process.receive(), Exit):
                    break
                received += event.data
    assert received.split() == [b"%d" % number for number in range(1, 100001)]


@pytest.mark.control("processes")
@pytest.mark.parametrize("how", ["kill", "leave"])
async def test_ending_a_job_that_double_forked_leaves_no_process(sandbox, how):
    seconds = unique_seconds()
    async with sandbox.start(Launch(["sh", "-c", f"(setsid sleep {seconds} &); sleep {seconds}"])) as process:
        await until(lambda: len(sleeping(seconds)) == 2)
        if how == "kill":
            process.kill()
            ending = (await finish(process)).exit
            assert (ending.ending, ending.code, sleeping(seconds)) == ("killed", 137, [])
            process.kill()
    assert sleeping(seconds) == []
    assert (await run(sandbox, "echo", "next")).output == "next"


@pytest.mark.control("processes")
async def test_a_job_is_done_when_its_first_process_is(sandbox):
    seconds = unique_seconds()
    with trio.fail_after(20):
        assert (await sh(sandbox, f"sleep {seconds} & setsid sleep {seconds} &")).output == ""
    assert sleeping(seconds) == []


@pytest.mark.control("processes")
async def test_a_job_cannot_keep_more_processes_than_its_cap(backend):
    code = """
        for count in range(40):
            try:
                os.fork() or (time.sleep(20), os._exit(0))
            except OSError:
                sys.exit(count)
        time.sleep(20)
    """
    async with backend.open_sandbox(evolve(POLICY, max_processes=10)) as sandbox:
        ending = (await python(sandbox, code)).exit
    assert (ending.ending, ending.code) in (("exit", 9), ("killed", 137))


async def test_a_timeout_strikes_while_nobody_reads(sandbox):
    seconds = unique_seconds()
    async with sandbox.start(Launch(["sh", "-c", f"sleep {seconds} & yes"], timeout_seconds=3)) as process:
        await until(lambda: sleeping(seconds))
        await until(lambda: not sleeping(seconds))
        ending = (await finish(process)).exit
    assert (ending.ending, ending.code) == ("timeout", 124)
    assert 3 <= ending.wall_seconds < 20


@pytest.mark.slow
async def test_a_gigabyte_with_no_newline_takes_no_memory_and_can_still_be_killed(sandbox):
    def resident():
        return sum(each.memory_info().rss for each in (psutil.Process(), *family))

    seconds = unique_seconds()
    async with sandbox.start(Launch(["sh", "-c", f"sleep {seconds} & exec cat /dev/zero"])) as process:
        await until(lambda: sleeping(seconds))
        family = sleeping(seconds)[0].parents()[:3]
        before, count = resident(), 0
        while count < 1 << 30:
            count += len(await first_output(process))
        assert resident() - before < 32 * MIB
        process.kill()
        await until(lambda: not sleeping(seconds))
        result = await finish(process)
    assert (result.exit.ending, len(result.stdout) < 4 * MIB) == ("killed", True)


IN_MANY_SEGMENTS = """
    import ctypes
    libc = ctypes.CDLL(None)
    libc.shmat.restype = ctypes.c_void_p
    for size in [1] * 200 + [1 << 20] * 100:
        address = libc.shmat(libc.shmget(0, size, 0o600), None, 0)
        ctypes.memset(address, 1, size)
        libc.shmdt(ctypes.c_void_p(address))
    time.sleep(20)
"""


@pytest.mark.control("memory")
@pytest.mark.parametrize(
    "code",
    [
        "held = b'x' * (400 << 20)",
        "os.fork(); os.fork(); held = b'x' * (30 << 20); time.sleep(20)",
        *(
            pytest.param(code, marks=pytest.mark.wants("Linux"))
            for code in (
                "import ctypes; ctypes.CDLL(None).prctl(4, 0); held = b'x' * (100 << 20); time.sleep(20)",
                "import ctypes; f = ctypes.CDLL(None).memfd_create(b'x', 0); "
                "[os.write(f, bytes(1 << 20)) for _ in [0] * 100]; time.sleep(20)",
            )
        ),
        pytest.param(IN_MANY_SEGMENTS, marks=pytest.mark.wants("Linux", "shared memory")),
    ],
    ids=["at once", "spread over processes", "undumpable", "in a file", "in many segments"],
)
async def test_a_job_over_its_memory_fails_alone(backend, sandbox, code):
    async with backend.open_sandbox(POLICY) as other, other.start(Launch(["cat"], stdin=True)) as neighbour:
        ending = (await python(sandbox, code, memory_bytes=64 * MIB)).exit
        await neighbour.stdin.aclose()
        assert (await finish(neighbour)).output == ""
    assert (ending.ending, ending.code, "64 MiB" in ending.detail) == ("out_of_memory", 137, True)
    assert (await python(sandbox, "print('next')", memory_bytes=64 * MIB)).output == "next"


@pytest.mark.control("memory")
async def test_memory_shared_since_a_fork_counts_once(sandbox):
    code = "held = b'x' * (40 << 20); os.fork(); os.fork(); time.sleep(0.3)"
    assert (await python(sandbox, code, memory_bytes=96 * MIB)).output == ""


@pytest.mark.control("disk")
@pytest.mark.parametrize(
    "script",
    [
        "head -c 8388608 /dev/zero >big",
        'head -c 8388608 /dev/zero >"$TMPDIR/big"; sleep 20',
        "mkdir -m 300 ~/unlisted; head -c 8388608 /dev/zero >~/unlisted/big; sleep 20",
        "exec 3>gone; rm gone; head -c 8388608 /dev/zero >&3; sleep 20",
    ],
    ids=["and exits", "in tmp", "unlisted", "deleted"],
)
async def test_a_job_over_its_disk_is_killed(sandbox, script):
    ending = (await sh(sandbox, script, disk_bytes=MIB)).exit
    assert (ending.ending, ending.code, ending.wall_seconds < 19) == ("out_of_disk", 137, True)


@pytest.mark.control("disk")
async def test_inputs_do_not_count_against_the_disk(sandbox, tmp_path):
    inputs = [Placement("big", "file", str(make_tree(tmp_path, {"big": "x" * 2 * MIB}) / "big"))]
    assert (await sh(sandbox, "echo a >small", placements=inputs, disk_bytes=MIB)).output == ""


async def test_usage_is_each_jobs_own(sandbox, tier):
    started = time.monotonic()
    linger = 2 if tier == "seatbelt" else 0  # There the peak may be known only from looks, 0.25 s apart.
    code = f"held = b'x' * (50 << 20)\nwhile time.process_time() < 0.2: pass\ntime.sleep({linger})"
    busy = (await python(sandbox, code)).exit
    assert 0.19 <= busy.cpu_seconds < 1.5 * busy.wall_seconds
    assert 0.19 <= busy.wall_seconds <= time.monotonic() - started
    assert 50 * MIB <= busy.peak_memory_bytes < 100 * MIB
    idle = (await run(sandbox, "true")).exit
    assert idle.cpu_seconds < busy.cpu_seconds / 2
    assert not idle.wrote
    if tier == "seatbelt":  # A job may end between two looks, or be seen while it is still its launcher.
        assert (idle.peak_memory_bytes or 0) < 25 * MIB
    else:
        assert 0 < idle.peak_memory_bytes < 4 * MIB


async def test_relaying_a_jobs_output_is_not_counted_as_its_cpu(sandbox):
    code = """
        for _ in range(3000):
            os.write(1, b"x" * 32768)
        os.write(2, str(time.process_time()).encode())
        os._exit(0)
    """
    async with sandbox.start(Launch(python_argv(code))) as process:
        while isinstance(event := await process.receive(), Output):
            if event.stream == "stderr":
                measured = float(event.data)
    assert event.cpu_seconds == pytest.approx(measured, rel=0.2, abs=0.01)
