"""What the back end must see to itself, since macOS gives a job no loopback or limits of its own."""

import socket
import subprocess

import pytest
import trio
from attrs import evolve

from moorage.confinement.interface import Command, Launch
from tests.confinement import tenants
from tests.confinement.conformance.test_network import NETWORKED, SEND, exchange
from tests.confinement.jobs import POLICY, finish, first_output, python, python_argv, until


async def test_the_proxys_listener_hangs_up_on_all_but_the_sandboxs_own_processes(backend):
    async with backend.open_sandbox(NETWORKED) as sandbox:
        assert await exchange(sandbox, "hello") == ("hello", "answer")
        address = sandbox.listener.getsockname()
        async with sandbox.start(Launch(python_argv(SEND, address[1], "own"))) as process:
            await trio.lowlevel.wait_readable(sandbox.listener)
            with sandbox.listener.accept()[0] as own, socket.create_connection(address, 20) as stranger:
                await trio.lowlevel.wait_readable(sandbox.listener)
                with pytest.raises(BlockingIOError):
                    sandbox.listener.accept()
                assert stranger.recv(1) == b""
                own.send(b"welcome")
                assert (await finish(process)).output == "welcome"


async def test_a_tree_too_deep_to_measure_is_no_place_to_hide_data(sandbox):
    code = "for _ in range(600): os.mkdir('d'), os.chdir('d')"
    assert (await python(sandbox, code, disk_bytes=1 << 30)).exit.ending == "out_of_disk"


async def test_the_memory_of_a_process_that_left_the_group_and_lost_its_parent_counts(sandbox):
    code = """
        if not os.fork():
            os.setsid(), os.fork() and os._exit(0)
            held = b"x" * (100 << 20)
        time.sleep(20)
    """
    assert (await python(sandbox, code, memory_bytes=64 << 20)).exit.ending == "out_of_memory"


@pytest.mark.slow
async def test_a_job_that_keeps_being_woken_in_a_freeze_is_killed(sandbox):
    code = "print(os.getpid()); sys.stdout.close()\nwhile time.process_time() < 20: pass"
    async with sandbox.start(Launch(python_argv(code))) as process:
        waking = 'while kill -CONT "$0" 2>/dev/null; do sleep 0.02; done'
        pid = (await first_output(process)).decode().strip()
        process.freeze(True)
        with subprocess.Popen(["sh", "-c", waking, pid]) as waker:
            try:
                assert (await finish(process)).exit.detail == "it kept running while it was frozen"
            finally:
                waker.kill()


async def test_a_command_that_is_spawned_in_a_freeze_does_not_begin_until_the_thaw(backend):
    async with tenants.lodge(backend, evolve(POLICY, workspace="one")) as lodging:
        lodging.freeze(True)
        async with lodging.spawn(Command(["touch", "begun"])) as tenant:
            await until(lambda: tenant._launcher_bytes)  # Its launcher is up, and waits.
            await trio.sleep(0.1)
            assert not (tenant.launched or (backend.workspaces / "one/work/begun").exists())
            lodging.freeze(False)
            assert (await tenants.finish(tenant)).output == ""
    assert (backend.workspaces / "one/work/begun").exists()
