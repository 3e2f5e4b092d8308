"""What a job cannot do, and the limits that Windows keeps. Each target is the test's own.

Wine holds none of these. There each attempt must succeed, which shows that the attempt itself is sound.
"""

import ctypes
import json
import mmap
import os
import socket
import subprocess
import winreg

import pytest

from moorage.confinement.interface import Launch, Policy, Tools
from moorage.confinement.windows import reach
from tests.confinement.jobs import finish, first_output, make_tree, python, python_argv
from tests.confinement.windows.native.stand_in import IS_WINE

MIB = 1 << 20
HOLDS = not IS_WINE
TRYING = """
    import _winapi, json, socket, winreg
    a, b, c = [*sys.argv[2:], "", ""][:3]
    print(json.dumps({each: refused(eval, each, globals()) for each in json.loads(sys.argv[1])}))
"""


async def all_refused(sandbox, attempts, *targets):
    found = json.loads((await python(sandbox, TRYING, json.dumps(attempts), *targets)).output)
    assert found == dict.fromkeys(attempts, HOLDS)


async def test_a_job_cannot_use_a_file_outside_nor_the_nodes_nor_a_neighbours(
    backend, sandbox, folder, tmp_path
):
    make_tree(tmp_path, {"outside/file": "", folder.parent / "key": ""})
    attempts = ["open(a + '/file')", "open(a + '/file', 'a')", "open(a + '/new', 'w')", "os.listdir(a)"]
    attempts += ["os.utime(a + '/file')", "os.link(a + '/file', 'hard')", "open(b)", "open(c)"]
    neighbour = Launch(python_argv("open('own', 'w'); os.write(1, os.getcwd().encode()); time.sleep(60)"))
    async with backend.open_sandbox(Policy()) as other, other.start(neighbour) as process:
        work = (await first_output(process)).decode()
        await all_refused(sandbox, attempts, tmp_path / "outside", folder.parent / "key", f"{work}/own")


async def test_a_job_cannot_change_a_tool_a_read_only_share_or_a_given_file(backend, tmp_path):
    tool, share = (str(make_tree(tmp_path / name, {"file": ""})) for name in ("tool", "share"))
    attempts = [f"open({top} + '/{name}', 'a')" for top in "abc" for name in ("file", "new")]
    async with backend.open_sandbox(Policy(Tools((tool,)), read=(share,), files=(("file", b""),))) as sandbox:
        tops = tool, share, sandbox.files_path
        assert (await python(sandbox, "[open(top + '/file') for top in sys.argv[1:]]", *tops)).output == ""
        await all_refused(sandbox, attempts, *tops)


async def test_a_job_cannot_reach_the_nodes_loopback_processes_shared_memory_or_registry(sandbox):
    name = f"moorage-test-{os.urandom(8).hex()}"
    attempts = ["socket.create_connection(('127.0.0.1', int(a)), 2)", "_winapi.OpenProcess(1, False, int(b))"]
    attempts += [
        "_winapi.OpenFileMapping(4, False, c)",
        "winreg.CreateKey(winreg.HKEY_CURRENT_USER, c + '/k')",
    ]
    waiting = [reach.own_python(), "-Sc", "import os; os.read(0, 1)"]
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        subprocess.Popen(waiting, stdin=subprocess.PIPE) as bystander,
        mmap.mmap(-1, 1, name),
    ):
        await all_refused(sandbox, attempts, listener.getsockname()[1], bystander.pid, name)
    if IS_WINE:
        winreg.DeleteKey(winreg.HKEY_CURRENT_USER, f"{name}/k")


async def test_a_job_over_its_memory_fails(sandbox):
    ending = (await python(sandbox, "held = b'x' * (100 << 20)", memory_bytes=64 * MIB)).exit
    assert ending.ending == ("out_of_memory" if HOLDS else "exit")


async def test_a_job_cannot_keep_more_processes_than_its_cap(backend):
    code = """
        import subprocess
        start = lambda: subprocess.Popen([sys.executable, "-Sc", "import time; time.sleep(60)"])
        print(sum(not refused(start) for _ in range(5)))
    """
    async with backend.open_sandbox(Policy(max_processes=3)) as sandbox:
        assert int((await python(sandbox, code)).output) in ((2, 3) if HOLDS else (5,))


@pytest.mark.parametrize("seconds", [0, 60], ids=["as it ends", "while it runs"])
async def test_word_that_memory_was_refused_ends_the_job(sandbox, seconds):
    """Windows' message is posted by the test, so that Wine too shows what comes of it."""
    launch = Launch(
        python_argv("sys.stdin.read(); time.sleep(int(sys.argv[1]))", seconds),
        stdin=True,
        memory_bytes=256 * MIB,
    )
    async with sandbox.start(launch) as process:
        port = process._running.job._port
        assert ctypes.WinDLL("kernel32").PostQueuedCompletionStatus(port, 10, None, None)
        await process.stdin.aclose()
        ending = (await finish(process)).exit
    assert (ending.ending, ending.code, "256 MiB" in ending.detail) == ("out_of_memory", 137, True)


async def test_usage_is_the_jobs_own(sandbox):
    ending = (await python(sandbox, "held = b'x' * (50 << 20)\nwhile time.process_time() < 0.2: pass")).exit
    assert (ending.cpu_seconds >= 0.15, (ending.peak_memory_bytes or 0) >= 50 * MIB) == (HOLDS, HOLDS)
