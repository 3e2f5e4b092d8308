"""What holds for all of a lodging's tenants together: ports, limits, freezing and the end."""

import socket

import pytest
import trio
from attrs import evolve

from moorage.confinement.interface import Command, SandboxError, Terms
from tests.confinement.conformance.test_freezing import TICKING, until_quiet
from tests.confinement.jobs import first_output, python_argv, sleeping, unique_seconds, until
from tests.confinement.tenants import LASTING, expect, finish, lodge, run, sh, shell
from tests.confinement.tiers import open_tier

pytestmark = pytest.mark.wants("lodging")

MIB = 1 << 20


@pytest.fixture(params=[(), ("cgroup",)], ids=["as found", "with no cgroup"])
async def either(tier, folder, request):
    async with open_tier(tier, folder, without=request.param) as backend:
        yield backend


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
@pytest.mark.wants("own loopback")
async def test_a_port_on_its_own_loopback_is_reached_and_never_the_nodes(lodging, host):
    code = """
        import socket
        family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
        try:
            server = socket.create_server((sys.argv[1], int(sys.argv[2])), family=family)
        except OSError:
            sys.exit("no such address")
        print("listening")
        connection, _ = server.accept()
        connection.sendall(connection.recv(99).upper())
    """
    with socket.create_server(("127.0.0.1", 0)) as nodes:
        port = nodes.getsockname()[1]
        with pytest.raises(ConnectionRefusedError):
            await lodging.connect(port)
        async with lodging.spawn(Command(python_argv(code, host, port))) as server:
            if b"listening" not in await first_output(server) and host == "::1":
                pytest.skip("this kernel has no IPv6")
            async with await lodging.connect(port) as stream:
                await stream.send_all(b"hello")
                assert await stream.receive_some() == b"HELLO"
    with pytest.raises(OSError, match="no port"):
        await lodging.connect(65536)


@pytest.mark.any_system
async def test_tenants_reach_the_listener_and_the_given_files(backend):
    code = """
        import socket
        connection = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
        connection.sendall(open(sys.argv[2], "rb").read())
        print("sent"); sys.stdin.read()
    """
    policy = evolve(LASTING, network=True, files=(("note", b"given"),))
    async with backend.open_sandbox(policy) as sandbox, sandbox.lodge(Terms()) as lodging:
        argv = python_argv(code, sandbox.listener.getsockname()[1], f"{sandbox.files_path}/note")
        async with lodging.spawn(Command(argv)) as tenant:
            await expect(tenant, "sent")
            with sandbox.listener.accept()[0] as connection:
                assert connection.recv(9) == b"given"


async def test_a_swept_command_leaves_nothing_and_spares_what_others_left(either):
    swept, spared = unique_seconds(), unique_seconds()
    script = '(setsid env -i sleep "$1" &); sleep "$1" & read line || kill -SEGV $$'
    async with lodge(either) as lodging:
        await sh(lodging, 'setsid sleep "$1" &', spared)
        async with (
            lodging.spawn(Command(["sleep", spared], sweep=True)),
            lodging.spawn(shell(script, swept, sweep=True)) as agent,
        ):
            await until(lambda: len(sleeping(swept)) == len(sleeping(spared)) == 2)
            await agent.stdin.aclose()
            assert (await finish(agent)).exit.code == 139
            assert (sleeping(swept), len(sleeping(spared))) == ([], 2)


async def test_leaving_kills_everything_and_the_sandbox_can_lodge_again(either):
    async def stay(task_status):
        async with lodging.spawn(Command(["sleep", seconds])) as tenant:
            task_status.started()
            endings.append((await finish(tenant)).exit.ending)

    seconds, endings = unique_seconds(), []
    async with either.open_sandbox(LASTING) as sandbox:
        async with trio.open_nursery() as nursery, sandbox.lodge(Terms()) as lodging:
            await sh(lodging, 'nohup setsid sleep "$1" &', seconds)
            await nursery.start(stay)
            await until(lambda: len(sleeping(seconds)) == 2)
            with pytest.raises(trio.BusyResourceError):
                async with sandbox.lodge(Terms()):
                    pytest.fail("it lodged twice")
            lodging.freeze(True)
        assert (sleeping(seconds), endings) == ([], ["killed"])
        for late in (lodging.ended, lambda: lodging.connect(80), lambda: sh(lodging, "true")):
            with pytest.raises(SandboxError, match="has been left"):
                await late()
        async with sandbox.lodge(Terms()) as lodging:
            assert (await sh(lodging, "echo again")).output == "again"


async def test_an_error_in_the_body_comes_out_as_itself(backend):
    with pytest.raises(KeyError):
        async with lodge(backend) as lodging, lodging.spawn(Command(["cat"])):
            raise KeyError


async def test_a_frozen_lodging_stands_still_and_can_still_be_told_things(either):
    async with lodge(either) as lodging, lodging.spawn(shell(TICKING)) as ticking:
        await first_output(ticking)
        lodging.freeze(True)
        async with lodging.spawn(shell(TICKING)) as late, lodging.spawn(shell(TICKING)) as doomed:
            await until_quiet(ticking)
            await until_quiet(late)
            doomed.kill()
            assert (await finish(doomed)).exit.ending == "killed"
            lodging.freeze(False)
            with trio.fail_after(20):
                await first_output(ticking)
                await first_output(late)


async def test_usage_covers_living_and_dead_tenants(either):
    code = "held = b'x' * (40 << 20)\nwhile time.process_time() < 0.2: pass\nprint('done'); sys.stdin.read()"
    async with lodge(either) as lodging, lodging.spawn(Command(python_argv(code))) as living:
        async with lodging.spawn(Command(python_argv(code))) as dead:
            await expect(living, "done")
            await expect(dead, "done")
            await until(lambda: (lodging.usage()[1] or 0) >= 80 * MIB / 1.1)  # A watch's precision.
            await dead.stdin.aclose()
            ending = (await finish(dead)).exit
        assert lodging.usage()[0] >= 0.36
    assert (ending.cpu_seconds >= 0.19, 40 * MIB <= ending.peak_memory_bytes < 80 * MIB) == (True, True)
    assert (lodging.usage()[0] >= 0.36, lodging.usage()[1] < 160 * MIB) == (True, True)


@pytest.mark.control("memory")
async def test_tenants_over_their_memory_together_are_stopped(either):
    code = "held = b'x' * (int(sys.argv[1]) << 20); print('holding'); sys.stdin.read()"
    async with (
        lodge(either, memory_bytes=96 * MIB) as lodging,
        lodging.spawn(Command(python_argv(code, 30))) as small,
    ):
        await expect(small, "holding")
        with trio.fail_after(60):
            ending = (await run(lodging, Command(python_argv(code, 70)))).exit
        assert (ending.ending, ending.code, "96 MiB" in ending.detail) == ("out_of_memory", 137, True)
        if either.intended.controls["memory"].level == "enforced":
            await small.stdin.aclose()
            assert (await finish(small)).exit.ending == "exit"
        else:
            endings = await lodging.ended(), (await finish(small)).exit, (await sh(lodging, "true")).exit
            assert {each.ending for each in endings} == {"out_of_memory"}


async def test_tenants_share_one_cpu_cap(backend):
    if backend.intended.controls["cpu"].level == "absent":
        pytest.skip("needs the cpu controller")
    spin = shell("while :; do :; done")
    started = trio.current_time()
    async with lodge(backend, cpus=0.2) as lodging, lodging.spawn(spin), lodging.spawn(spin):
        await until(lambda: lodging.usage()[0] > 0.6)
        assert lodging.usage()[0] < 0.3 * (trio.current_time() - started)


@pytest.mark.control("disk")
@pytest.mark.parametrize(
    "script",
    [
        'for each in . ~ "$TMPDIR"; do head -c 3145728 /dev/zero >"$each/big"; done',
        "mkdir -m 300 unlisted; head -c 9437184 /dev/zero >unlisted/big",
        "exec 3>gone; rm gone; head -c 9437184 /dev/zero >&3; sleep 20",
    ],
    ids=["together", "unlisted", "deleted"],
)
async def test_a_lodging_over_its_disk_is_ended(backend, script):
    async with lodge(backend, disk_bytes=8 * MIB) as lodging:
        await sh(lodging, script)
        with trio.fail_after(15):
            ending = await lodging.ended()
    assert (ending.ending, ending.code, "8 MiB" in ending.detail) == ("out_of_disk", 137, True)


@pytest.mark.control("disk")
async def test_a_workspace_over_its_disk_can_be_resumed_to_delete_files_but_not_to_grow(either):
    async with lodge(either) as lodging:
        await sh(lodging, "head -c 20971520 /dev/zero >big; head -c 8388608 /dev/zero >other")
    async with lodge(either, disk_bytes=MIB) as lodging:
        # Each pause is longer than the longest between two looks.
        script = "head -c 2097152 /dev/zero >history; sleep 0.3; rm big; sleep 0.6"
        assert (await sh(lodging, script)).output == ""
        # On a busy machine no look may have fallen in that pause, so there are more.
        regrow = "while head -c 20971520 /dev/zero >big; do sleep 1; rm big; sleep 1; done"
        async with lodging.spawn(Command(["sh", "-c", regrow])):
            with trio.fail_after(60):
                assert (await lodging.ended()).ending == "out_of_disk"


@pytest.mark.control("processes")
@pytest.mark.wants("Linux")
async def test_a_lodging_at_its_cap_on_processes_refuses_a_command_and_goes_on(backend):
    code = """
        while not refused(lambda: os.fork() or (time.sleep(60), os._exit(0))):
            assert len([name for name in os.listdir("/proc") if name.isdigit()]) <= 10
        print("full"); time.sleep(60)
    """
    async with lodge(backend, evolve(LASTING, max_processes=10)) as lodging:
        async with lodging.spawn(Command(python_argv(code), sweep=True)) as hog:
            await expect(hog, "full")
            assert (await sh(lodging, "true", sweep=True)).exit.ending == "cannot_execute"
        assert (await sh(lodging, "echo room")).output == "room"
