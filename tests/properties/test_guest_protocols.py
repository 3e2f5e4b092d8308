"""What a guest, its QEMU, a viewer and Slurm say, and what users type about them."""

import json
import math
import struct
from contextlib import suppress

import pytest
import trio
from hypothesis import example, given
from hypothesis import strategies as st
from trio.testing import MockClock, memory_stream_pair

from moorage.confinement.interface import Command, Exit, SandboxError
from moorage.guests.desktop import keys, wire
from moorage.guests.desktop.screen import open_screen
from moorage.guests.desktop.viewer import serve_viewer
from moorage.guests.desktop.wire import DesktopError, Reader
from moorage.guests.vm import qemu
from moorage.guests.vm.linux import commands
from moorage.model import slurm, subordinate_ids
from moorage.model.allotment import allotment, seconds_left
from moorage.model.builds import whole_reference
from moorage.model.errors import UsageError
from moorage.model.pools import Pool
from tests.guests.desktop.test_screen import hello, rectangle, update
from tests.guests.vm.shells import Recital
from tests.properties.budgets import budget

cheap = budget(30)

SMALL = st.sampled_from([0, 1, 2, 4, 8, 9])


def made_of(*pieces, most=12):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=3), max_size=most).map("".join)


def talk(messages):
    return st.lists(messages | st.binary(max_size=12), max_size=5).map(b"".join)


def run_in_no_time(function):
    return trio.run(function, clock=MockClock(autojump_threshold=0))


RECTANGLES = st.builds(rectangle, SMALL, SMALL, SMALL, SMALL, st.sampled_from([0, 0, -223, 6]))
FROM_A_SERVER = st.lists(RECTANGLES, max_size=3).map(lambda each: update(*each)) | st.sampled_from(
    [b"\2", b"\3\0\0\0\0\0\0\1x", b"\3\0\0\0\xff\xff\xff\xff", b"\0\0\xff\xff"]
)


@cheap
@given(st.just(hello()) | st.builds(hello, SMALL, SMALL, SMALL), talk(FROM_A_SERVER))
def test_whatever_a_vnc_server_says_the_frame_stays_whole_until_it_is_hung_up_on(greeting, said):
    seen = []

    async def main():
        ours, theirs = memory_stream_pair()
        await theirs.send_all(greeting + said)
        await theirs.send_eof()
        async with open_screen(ours) as screen:
            with screen.followed():
                while True:
                    seen.append(await screen.after(seen[-1] if seen else None))

    with pytest.raises(DesktopError):
        run_in_no_time(main)
    assert all({*map(len, frame.rows)} == {4 * frame.width} for frame in seen)


FROM_A_VIEWER = st.sampled_from(
    [
        struct.pack(">B3x16s", 0, wire.PIXEL_FORMAT),
        struct.pack(">BxHii", 2, 2, wire.ZLIB, wire.DESKTOP_SIZE),
        *(b"\2\0\xff\xff", b"\3" + bytes(9), b"\4" + b"\xff" * 7, b"\5" + b"\xff" * 5, b"\6" + b"\xff" * 7),
    ]
)


@cheap
@given(talk(FROM_A_VIEWER))
def test_whatever_a_viewer_says_ends_with_a_desktops_error(said):
    async def main():
        ours, theirs = memory_stream_pair()
        await theirs.send_all(hello() + update(rectangle(0, 0, 8, 4)))
        browser, viewer = memory_stream_pair()
        await browser.send_all(wire.VERSION + b"\1\1" + said)
        await browser.send_eof()
        async with open_screen(ours) as screen:
            reader = Reader(viewer.receive_some)
            await serve_viewer(screen, reader, viewer.send_all, lambda _: trio.lowlevel.checkpoint())

    with pytest.raises(DesktopError):
        run_in_no_time(main)


BODIES = made_of("exit ", "signal ", "0 ", "-1 ", "1e999 ", "9" * 5000, "\x1b", "7", most=5).map(str.encode)
FRAMES = st.builds(
    lambda kind, body: struct.pack(">BI", kind, len(body)) + body, st.sampled_from(b"12ABX?"), BODIES
)


@cheap
@given(talk(FRAMES), st.integers(0, 40))
def test_whatever_a_linux_guests_runner_says_its_command_has_a_sound_end(said, cut):
    async def main():
        whole = b"noise\0moorage\0" + said
        async with commands.spawn(Recital(whole[:cut], whole[cut:]), "", Command(["a"]), "/", {}) as tenant:
            while not isinstance(event := await tenant.receive(), Exit):
                assert event.data
        return event

    ending = run_in_no_time(main)
    assert 0 <= ending.code < 256 and 0 <= ending.cpu_seconds < math.inf and ending.detail.isprintable()


VALUES = st.sampled_from([1, 2, 3, "STOP", "é", "\ud800", "aGk=", None, [], {}, {"status": []}, 1.5])
FROM_QEMU = st.dictionaries(st.sampled_from(["id", "return", "error", "event"]), VALUES) | VALUES


@cheap
@given(st.lists(FROM_QEMU, max_size=4))
@example([{"id": 1, "return": {}}, {"id": 2, "return": "é"}])
@example([{"id": 1, "error": "\ud800"}])
def test_whatever_qemu_says_gives_answers_or_a_sandboxs_error(messages):
    class Answering(Recital):
        async def receive(self):
            await trio.sleep(1)
            return await super().receive()

    async def main():
        lines = (json.dumps(message).encode() + b"\n" for message in messages)
        async with qemu.open_qemu(Answering(*lines), []) as machine:
            assert isinstance(await machine.log(), str)
            with suppress(SandboxError):
                await machine.resume()
            await machine.exited.wait()
            return machine.why

    assert run_in_no_time(main).encode()


@cheap
@given(made_of("ctrl", "Shift", "+", " ", "f1", "İ", "\ud800", "\n"))
def test_any_chord_is_keys_that_fit_a_message_or_an_error(text):
    with suppress(DesktopError):
        keysyms = keys.chord(text)
        assert 0 < len(keysyms) <= keys.CHORD_KEYS and all(0 < each < 1 << 32 for each in keysyms)


@cheap
@given(
    made_of(
        "a",
        "a",
        "b.c",
        "localhost",
        "docker.io",
        "/",
        "/",
        ":",
        ":5",
        "-",
        "_",
        f"@sha256:{'0' * 64}",
        most=7,
    )
)
def test_any_reference_is_refused_or_names_the_registry_that_an_engine_would_ask(text):
    with suppress(UsageError):
        registry, _, rest = (whole := whole_reference(text)).partition("/")
        assert registry[0].isalnum() and (registry == "localhost" or {".", ":"} & {*registry})
        assert "@" not in registry and ".." not in rest.split("/")
        assert whole_reference(whole) == whole


FIELDS = made_of("1", "RUNNING", "-", ":", "INVALID", "None", "9" * 5000, "²", "|", most=5)


@cheap
@given(
    st.lists(st.tuples(st.just("name"), st.just("7") | FIELDS, st.just("RUNNING"), *[FIELDS] * 3), max_size=3)
)
@example([("name", "7", "RUNNING", "9" * 5000 + ":00", "", "")])
def test_whatever_slurm_prints_is_read_or_passed_over(rows):
    said = "\n".join(map("|".join, rows))
    assert slurm.job_of(said) in ("", *(line.partition(";")[0] for line in said.split("\n")))
    for jobs in slurm.sightings(said).values():
        assert all(each.job.isdecimal() and 0 <= float(each.seconds_left or 0) < math.inf for each in jobs)


@cheap
@given(st.integers(0, 365 * 86400))
def test_slurms_time_left_is_read_as_it_is_written(seconds):
    days, hours, minutes = seconds // 86400, seconds // 3600 % 24, seconds // 60 % 60
    start = f"{days}-{hours:02}:{minutes:02}" if days else f"{hours}:{minutes:02}" if hours else minutes
    (sighting,) = slurm.sightings(f"name|7|RUNNING|{start}:{seconds % 60:02}|host|None")["name"]
    assert sighting.seconds_left == seconds


@cheap
@given(st.lists(made_of("-", "--", "t", "H", "time", "wr", "=", "p", most=3), max_size=3))
def test_options_for_sbatch_are_refused_or_leave_its_time_and_script_alone(words):
    with suppress(UsageError):
        slurm.check_options(Pool("pool", 60, sbatch=tuple(words)))
        assert not any(word.partition("=")[0] in ("--", "--time", "--wr", "-t", "-Ht") for word in words)


VARIABLES = (
    *("SLURM_CPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_GPUS_ON_NODE", "CUDA_VISIBLE_DEVICES"),
    *("SLURM_MEM_PER_GPU", "SLURM_MEM_PER_CPU", "SLURM_MEM_PER_NODE", "SLURM_JOB_END_TIME"),
)


@cheap
@given(st.dictionaries(st.sampled_from(VARIABLES), made_of("0", "1", ",", "²", "9" * 18, most=2)))
def test_any_variables_give_an_allotment_within_the_machine(variables):
    given_it = allotment(variables, 8, 1 << 30)
    assert given_it.cpus > 0 and 0 < given_it.memory_bytes <= 1 << 30 and all(given_it.gpus)
    assert seconds_left(variables, 60, 0) <= 60


@cheap
@given(made_of("ann", ":", ":", "\n", "1", "²", "٣", "9" * 5000, "-"))
@example(f"ann:{'9' * 5000}:1")
def test_any_table_of_subordinate_ids_is_read(table):
    assert all(first >= 0 and count >= 0 for _, first, count in subordinate_ids.ranges(table))
