"""Many commands in one sandbox, on pipes and on pseudoconsoles."""

import os

import psutil
import pytest
import trio

from moorage.confinement.interface import Command, Policy, SandboxError, Terms
from moorage.confinement.windows import lodging as lodging_module
from tests.confinement.jobs import first_output, python_argv, until
from tests.confinement.tenants import expect, finish, lodge, run
from tests.confinement.windows.native import stand_in
from tests.confinement.windows.native.test_jobs import LEAVING, TICKING, until_quiet

LASTING = Policy(workspace="one")


# Wine 8 attaches a process to its pseudoconsole, but gives it no handles for it.
ON_A_TERMINAL = """
        if sys.stdout is None:
            for number, name in enumerate(("CONIN$", "CONOUT$", "CONOUT$")):
                os.dup2(os.open(name, os.O_RDWR), number)
            sys.stdin, sys.stdout, sys.stderr = open(0), open(1, "w", 1), open(2, "w", 1)
"""


def script(code, *arguments, **options):
    code = ON_A_TERMINAL + code if "terminal" in options and stand_in.IS_WINE else code
    return Command(python_argv(code, *arguments), **options)


async def test_a_command_has_its_streams_variables_and_folder_and_the_workspace_lasts(backend):
    code = """
        print(sys.stdin.read(), os.environ["A"], os.environ["B"], os.getcwd(), os.listdir(), end="")
        sys.exit(3)
    """
    async with lodge(backend, LASTING) as lodging:
        await run(lodging, script("os.makedirs('sub/kept')"))
        ending = (await run(lodging, script("", cwd="missing"))).exit
        assert (ending.ending, "cannot start in" in ending.detail) == ("cannot_execute", True)
        with pytest.raises(SandboxError, match="in use"):
            backend.remove_workspace("one")
    async with (
        lodge(backend, LASTING, env={"A": "terms", "B": "terms"}) as lodging,
        lodging.spawn(script(code, env={"b": "own"}, cwd="sub")) as tenant,
    ):
        await tenant.stdin.send_all(b"fed")
        await tenant.stdin.aclose()
        result = await finish(tenant)
    assert (result.stdout, result.exit.code) == (f"fed terms own {lodging.work_path}\\sub ['kept']", 3)
    backend.remove_workspace("one")
    assert os.listdir(backend.workspaces) == []


async def test_what_a_command_leaves_goes_on_unless_it_is_swept_and_all_go_with_the_lodging(backend):
    async with lodge(backend, LASTING) as lodging:
        spared = psutil.Process(int((await run(lodging, script(LEAVING))).output))
        swept = int((await run(lodging, script(LEAVING, sweep=True))).output)
        assert (spared.is_running(), psutil.pid_exists(swept)) == (True, False)
    assert not spared.is_running()
    for late in (lodging.ended, lambda: lodging.connect(80), lambda: run(lodging, script(""))):
        with pytest.raises(SandboxError, match="has been left"):
            await late()


async def test_the_exit_comes_though_a_background_process_never_stops_writing(lodging):
    code = """
        import subprocess
        subprocess.Popen([sys.executable, "-Sc", "open('up', 'w')\\nwhile True: print('y' * 999)"], stdout=1)
        while not os.path.exists("up"): time.sleep(0.01)
        print("last", end="")
    """
    with trio.fail_after(60):
        assert "last" in (await run(lodging, script(code))).output


async def test_a_signal_a_kill_and_leaving_reach_the_commands_tree_and_no_other(lodging):
    async with lodging.spawn(script("sys.stdin.read()")) as bystander:
        for how, ending in ("signal", ("signal", 143)), ("kill", ("killed", 137)), ("leave", ("killed", 137)):
            async with lodging.spawn(script(LEAVING + "    time.sleep(120)")) as tenant:
                child = psutil.Process(int(await first_output(tenant)))
                with pytest.raises(ValueError, match="no signal"):
                    tenant.signal(1000)
                if how != "leave":
                    tenant.kill() if how == "kill" else tenant.signal(15)
            result = await finish(tenant)
            assert (result.exit.ending, result.exit.code, child.is_running()) == (*ending, False)
        await bystander.stdin.aclose()
        assert (await finish(bystander)).output == ""


async def test_a_terminal_is_typed_at_and_resized_and_stays_open_when_its_input_is_closed(lodging):
    code = """
        print("size", *os.get_terminal_size(1), sys.stdin.isatty(), os.environ["TERM"], sep="_")
        print("heard_" + input().upper(), file=sys.stderr)
        while not os.path.exists("go") or os.get_terminal_size(1).columns != int(sys.argv[1]):
            time.sleep(0.02)
        print("last_words")
    """
    columns = 97 if stand_in.IS_WINE else 120  # Wine 8 resizes none.
    async with lodging.spawn(script(code, columns, terminal=(31, 97))) as tenant:
        await expect(tenant, "size_97_31_True_xterm-256color")
        await tenant.stdin.send_all(b"keys\r")
        await expect(tenant, "heard_KEYS")
        await tenant.stdin.aclose()
        tenant.resize(40, 120)
        await run(lodging, script("open('go', 'w')"))
        with trio.fail_after(20):
            result = await finish(tenant)
        tenant.resize(1, 1)
    assert ("last_words" in result.output, result.stderr) == (True, "")


async def test_an_interrupt_is_typed_at_a_terminal_and_leaving_hangs_up(lodging):
    waiting = script("\n        print('ready'), time.sleep(120)", terminal=(24, 80))
    async with lodging.spawn(waiting) as tenant:
        await expect(tenant, "ready")
        tenant.signal(2)
        with trio.fail_after(20):
            await finish(tenant)
        assert tenant.running.verdict is None  # It was not the node that ended it.
    async with lodging.spawn(waiting) as tenant:
        await expect(tenant, "ready")
    assert ((await finish(tenant)).exit.code, lodging._job.members()) == (129, [])
    assert (await run(lodging, Command(["no-such"], terminal=(24, 80)))).exit.code == 127


async def test_a_port_inside_is_reached_even_after_a_tenant_killed_the_relay(lodging):
    code = """
        import socket
        server = socket.create_server(("127.0.0.1", 0))
        print(server.getsockname()[1])
        for _ in range(2):
            with server.accept()[0] as connection:
                connection.sendall(connection.recv(99).upper())
    """
    async with lodging.spawn(script(code)) as server:
        port = int(await first_output(server))
        for _ in range(2):
            async with await lodging.connect(port) as stream:
                await stream.send_all(b"hello")
                assert await stream.receive_some() == b"HELLO"
            lodging._relay._job.kill()
            await until(lambda: not lodging._relay.is_serving)
        await finish(server)
    with pytest.raises(ConnectionRefusedError):
        await lodging.connect(port)
    with pytest.raises(OSError, match="no port"):
        await lodging.connect(65536)


async def test_a_frozen_lodging_stands_still_and_so_does_a_command_that_comes_late(lodging):
    async with lodging.spawn(script(TICKING)) as ticking:
        await first_output(ticking)
        lodging.freeze(True)
        async with lodging.spawn(script("print('late')")) as late:
            await until_quiet(ticking)
            with trio.move_on_after(1):
                pytest.fail(f"it ran while frozen: {await late.receive()}")
            lodging.freeze(False)
            assert (await finish(late)).output == "late"
            await first_output(ticking)


async def test_a_lodging_over_its_disk_is_ended_but_can_be_resumed_to_delete_files(backend):
    async with lodge(backend, LASTING, disk_bytes=1 << 20) as lodging:
        result = await run(lodging, script("open('big', 'wb').write(bytes(2 << 20)); time.sleep(60)"))
        later = await run(lodging, script(""))
        assert {(await lodging.ended()).ending, result.exit.ending, later.exit.ending} == {"out_of_disk"}
    async with lodge(backend, LASTING, disk_bytes=1 << 20) as lodging:
        assert (await run(lodging, script("time.sleep(0.3); os.remove('big')"))).output == ""


async def test_a_command_past_the_bound_is_refused_until_another_ends(lodging, monkeypatch):
    monkeypatch.setattr(lodging_module, "MAX_TENANTS", 1)
    async with lodging.spawn(script("sys.stdin.read()")):
        assert (await run(lodging, script(""))).exit.ending == "cannot_execute"
    assert (await run(lodging, script("print('room')"))).output == "room"


async def test_leaving_ends_a_tenant_that_another_task_reads_and_an_error_comes_out_as_itself(backend):
    async def stay(task_status):
        async with lodging.spawn(script("time.sleep(120)")) as tenant:
            task_status.started()
            endings.append((await finish(tenant)).exit.ending)

    endings = []
    async with backend.open_sandbox(LASTING) as sandbox:
        async with trio.open_nursery() as nursery, sandbox.lodge(Terms()) as lodging:
            await nursery.start(stay)
            lodging.freeze(True)
        with pytest.raises(KeyError):
            async with sandbox.lodge(Terms()) as lodging, lodging.spawn(script("time.sleep(120)")):
                raise KeyError
    assert endings == ["killed"]
