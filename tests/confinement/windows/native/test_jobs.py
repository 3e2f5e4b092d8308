"""Jobs through the interface: their words, streams, files and ends."""

import json
import os
import time

import psutil
import pytest
import trio

from moorage.confinement.interface import Exit, Launch, Output, Placement, Policy, SandboxError
from tests.confinement.jobs import finish, first_output, make_tree, python, python_argv, run, until
from tests.confinement.windows.native import stand_in

MIB = 1 << 20
WORDS = [
    *(
        "",
        " ",
        "a b",
        "\t",
        '"',
        '""',
        'a"b',
        '" "',
        "\\",
        "\\\\",
        "a b\\",
        '\\"',
        'a\\\\"b c',
        "'",
        "*",
        "a\nb",
    ),
    *("%PATH%", "!A!", "^", "&", "|", "<x>", "(a)", "a,b;c=d", "é漢\U0001f600", "/?", "\u201cq\u201d"),
]
ECHO = "import json; print(json.dumps(sys.argv[1:]))"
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


def files(folder, texts):
    return [
        Placement(name, "file", str(make_tree(folder, {name: text}) / name)) for name, text in texts.items()
    ]


async def until_quiet(process):
    with trio.fail_after(20):
        while True:
            with trio.move_on_after(0.3) as waiting:
                await first_output(process)
            if waiting.cancelled_caught:
                return


async def test_every_word_comes_back_from_a_real_process_as_it_was(sandbox):
    assert json.loads((await python(sandbox, ECHO, *WORDS)).output) == WORDS


async def test_every_word_that_a_batch_file_is_given_comes_back_and_the_rest_are_refused(sandbox, tmp_path):
    shim = files(tmp_path, {"my shim.cmd": "@python -S echo.py %*\n", "echo.py": f"import sys; {ECHO}"})
    safe = [word for word in WORDS if not {'"', "%", "\n"} & set(word)]
    result = await run(sandbox, "./my shim", *safe, "&echo>injected", placements=shim)
    assert (json.loads(result.output), result.changes) == ([*safe, "&echo>injected"], {})
    ending = (await run(sandbox, "./my shim", '"&echo>injected', placements=shim)).exit
    assert (ending.ending, "batch file" in ending.detail) == ("cannot_execute", True)


async def test_a_script_runs_by_its_first_line_and_python3_is_there_for_scripts_too(sandbox, tmp_path):
    inputs = files(tmp_path, {"tool": "#!/usr/bin/env python3\nprint(6 * 7)", "a.cmd": "@python3 tool"})
    for name in ("./tool", "./a.cmd"):
        assert (await run(sandbox, name, placements=inputs)).output == "42"


async def test_a_command_that_cannot_start_says_why_and_the_next_runs(sandbox, folder, tmp_path):
    inputs = files(tmp_path, {"text": "words", "bad.exe": "words", "sh": "#!/bin/no-such"})
    make_tree(folder.parent, {"key": "#!private"})
    for name, code, detail in (
        ("cwebp-missing", 127, "cwebp-missing: command not found"),
        ("./text", 126, "exec format error"),
        ("./bad.exe", 126, "exec format error"),
        ("./sh", 127, "its interpreter '/bin/no-such'"),
        (str(folder.parent / "key"), 127, "no such file"),
    ):
        ending = (await run(sandbox, name, placements=inputs)).exit
        assert (ending.ending, ending.code, detail in ending.detail) == ("cannot_execute", code, True), ending
    assert (await python(sandbox, "print('next')")).output == "next"


async def test_the_environment_is_plain_and_its_names_ignore_case(sandbox, monkeypatch):
    monkeypatch.setenv("NODES_SECRET", "kept")
    code = "import json; print(json.dumps(dict(os.environ)))"
    given = {"http_proxy": "first", "HTTP_PROXY": "second", "pythonutf8": "0"}
    env = json.loads((await python(sandbox, code, env=given, cpus=1.5)).output)
    assert (env["HTTP_PROXY"], env["PYTHONUTF8"], env["OMP_NUM_THREADS"]) == ("second", "0", "2")
    assert ("NODES_SECRET" in env, env["SYSTEMROOT"].lower()) == (False, os.environ["SYSTEMROOT"].lower())
    assert env["USERPROFILE"] == env["HOME"] != os.environ["USERPROFILE"]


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


@pytest.mark.parametrize(("place", "seconds"), [(".", 0), ("%TEMP%", 60), ("%USERPROFILE%", 60)])
async def test_a_job_over_its_disk_is_killed_and_its_inputs_do_not_count(sandbox, tmp_path, place, seconds):
    code = """
        file = open(os.path.expandvars(sys.argv[1]) + "/filler", "wb", buffering=0)
        file.write(bytes(int(sys.argv[2]))), time.sleep(int(sys.argv[3]))
    """
    limited = {"disk_bytes": MIB, "placements": files(tmp_path, {"big": "x" * 2 * MIB})}
    ending = (await python(sandbox, code, place, 2 * MIB, seconds, **limited)).exit
    assert (ending.ending, ending.wall_seconds < 50) == ("out_of_disk", True)
    assert (await python(sandbox, code, place, 1000, 0, **limited)).output == ""


async def test_changes_are_what_the_job_made_or_changed_and_the_next_sees_its_layers_whole(sandbox, tmp_path):
    lower = make_tree(tmp_path / "lower", {"a": "lower", "Dir/b": "lower", "dir2/c": "c", "x/y": "y"})
    upper = make_tree(tmp_path / "upper", {"Dir/b": "upper", "x": "a file over a folder"})
    inputs = [*files(tmp_path, {"dir/same": "same", "run.sh": "echo"}), Placement("given", "folder")]
    code = """
        print(*(open("../" + name).read() for name in ("a", "dir/b", "x")), os.path.exists("../new"))
        open("../Dir/b", "w").write("UPPER"), open("../run.sh", "a").write("!"), open("../new", "w").close()
        os.remove("../a"), os.mkdir("empty"), os.chmod("../new", 0o444)
    """
    for _ in range(2):
        result = await python(sandbox, code, layers=[lower, upper], placements=inputs, cwd="sub")
        assert result.output == "lower upper a file over a folder False"
        assert result.contents == {"Dir/b": b"UPPER", "run.sh": b"echo!", "new": b""}
        modes = {path: change.mode for path, change in result.changes.items()}
        assert modes == {"Dir/b": 0o644, "run.sh": 0o755, "new": 0o644, "sub/empty": 0o755}


async def test_an_input_that_windows_cannot_hold_fails_the_job_and_a_missing_one_the_node(sandbox, tmp_path):
    (source := tmp_path / "blob").write_text("")
    for paths in (["../up"], ["a\\..\\..\\up"], ["C:/x"], ["a:stream"], ["d/NUL.txt"], ["dot."], ["a", "A"]):
        inputs = [Placement(path, "file", str(source)) for path in paths]
        ending = (await python(sandbox, "", placements=inputs)).exit
        assert (ending.ending, repr(paths[-1]) in ending.detail) == ("cannot_execute", True), ending
    ending = (await python(sandbox, "", placements=[Placement("out", "link", "../..")])).exit
    assert "leads out" in ending.detail
    with pytest.raises(SandboxError, match="vanished"):
        await python(sandbox, "", placements=[Placement("a", "file", str(tmp_path / "vanished"))])


async def test_the_next_job_finds_nothing_not_even_what_no_ordinary_path_names(sandbox):
    code = r"""
        for top in (os.getcwd(), os.environ["HOME"], os.environ["TEMP"], os.environ["TEMP"] + "/.."):
            top = "\\\\?\\" + os.path.abspath(top)
            print([name for name in os.listdir(top) if name[0] in "dn"])
            os.makedirs(deep := top + ("\\" + "d" * 200) * 12)
            for path in (top + "\\nul", top + "\\dot.", deep + "\\bottom"):
                open(path, "w").close(), os.chmod(path, 0o444)
    """
    for _ in range(2):
        result = await python(sandbox, code)
        assert (result.output.split(), len(result.contents)) == (["[]"] * 4, 3)


async def test_a_junction_is_told_as_a_link_and_is_never_followed(sandbox, tmp_path, make_junction):
    outside = make_tree(tmp_path / "outside", {"sub/precious": "x" * 2 * MIB})
    launch = Launch(python_argv("print(os.getcwd()); sys.stdin.read()"), stdin=True, disk_bytes=MIB)
    async with sandbox.start(launch) as process:
        work = (await first_output(process)).decode().strip()
        make_junction(f"{work}\\out", outside)
        assert os.listdir(f"{work}\\out") == ["sub"]
        await process.stdin.aclose()
        result = await finish(process)
    assert (result.output, {change.kind for change in result.changes.values()} - {"link"}) == ("", set())
    assert os.listdir(outside / "sub") == ["precious"]
    if stand_in.IS_WINE:
        with pytest.raises(SandboxError, match="could not be removed"):
            await python(sandbox, "")
        stand_in.unlink_folder(f"{work}\\out")
    assert os.listdir(work) == []


async def test_cancelling_at_any_moment_leaves_nothing_and_the_sandbox_usable(backend):
    async with backend.open_sandbox(Policy(network=True)) as sandbox:
        began = time.monotonic()
        await python(sandbox, "")
        for fraction in range(6):
            with trio.move_on_after((time.monotonic() - began) * fraction / 20):
                await python(sandbox, "open('left', 'w'); time.sleep(60)")
        assert (await python(sandbox, "print(os.listdir())")).output == "[]"
