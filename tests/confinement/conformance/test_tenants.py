"""One command among many: its streams, its terminal and its end."""

import re
import signal

import pytest
import trio

from moorage.confinement.interface import MAX_TENANTS, Command, Output
from tests.confinement.jobs import first_output, python_argv, sleeping, unique_seconds, until
from tests.confinement.tenants import expect, finish, lodge, run, sh, shell

pytestmark = pytest.mark.wants("lodging")

TERMINAL = (24, 80)


async def test_a_command_has_its_streams_variables_and_folder(backend):
    script = 'cat /dev/stdin; echo "$A $B ${OMP_NUM_THREADS-all} $(pwd) $(ulimit -n)" >/dev/stderr; exit 3'
    async with lodge(backend, env={"A": "terms", "B": "terms"}) as lodging:
        await sh(lodging, "mkdir sub")
        for cwd, inside in ("sub", f"{lodging.work_path}/sub"), ("/usr", "/usr"):
            async with lodging.spawn(shell(script, env={"B": "own"}, cwd=cwd)) as tenant:
                await tenant.stdin.send_all(b"fed")
                await tenant.stdin.aclose()
                result = await finish(tenant)
                assert await tenant.receive() == result.exit
            assert (result.stdout, result.stderr) == ("fed", f"terms own all {inside} 1024\n")
            assert (result.exit.ending, result.exit.code) == ("exit", 3)


async def test_a_command_that_cannot_start_says_why(lodging):
    await sh(
        lodging, "echo '#!/missing' >orphan; echo 'echo plain' >plain; touch text; chmod +x orphan plain"
    )
    for command, code, detail in (
        (Command(["no-such"]), 127, "no-such: command not found"),
        (Command(["no-such"], terminal=TERMINAL), 127, "no-such: command not found"),
        (Command([]), 127, "command not found"),
        (Command(["./orphan"]), 127, "its interpreter '/missing'"),
        (Command(["./text"]), 126, "permission denied"),
        (Command(["true"], cwd="missing"), 126, f"cannot start in {lodging.work_path}/missing"),
        (Command(["true", "\0"]), 126, "NUL"),
        (Command(["true"], env={"A=": ""}), 126, "not valid"),
        (Command(["true", "x" * (2 << 20)]), 126, "too long"),
    ):
        ending = (await run(lodging, command)).exit
        assert (ending.ending, ending.code, detail in ending.detail) == ("cannot_execute", code, True), ending
    assert (await run(lodging, Command(["./plain"]))).output == "plain"


async def test_a_signal_and_a_kill_reach_the_group_and_no_other_tenant(lodging):
    seconds = unique_seconds()
    async with lodging.spawn(Command(["cat"])) as bystander:
        for how, ending in ("signal", ("signal", 143)), ("kill", ("killed", 137)):
            async with lodging.spawn(shell('sleep "$1" & sleep "$1"', seconds)) as tenant:
                await until(lambda: len(sleeping(seconds)) == 2)
                with pytest.raises(ValueError, match="no signal"):
                    tenant.signal(1000)
                tenant.kill() if how == "kill" else tenant.signal(signal.SIGTERM)
                result = await finish(tenant)
                assert (result.exit.ending, result.exit.code) == ending
                await until(lambda: not sleeping(seconds))
        await bystander.stdin.aclose()
        assert (await finish(bystander)).output == ""


async def test_leaving_hangs_up_and_then_kills_the_group(lodging):
    seconds = unique_seconds()
    script = 'nohup sleep "$1" & trap "echo heard >hangup" HUP; echo ready; while :; do sleep 0.05 || :; done'
    async with lodging.spawn(shell(script, seconds)) as tenant:
        await expect(tenant, "ready")
        await until(lambda: sleeping(seconds))
    assert (await finish(tenant)).exit.ending == "killed"
    await until(lambda: not sleeping(seconds))
    assert (await sh(lodging, "cat hangup")).output == "heard"


async def test_leaving_kills_those_of_the_group_that_outlive_the_hangup(lodging):
    seconds = unique_seconds()
    async with lodging.spawn(shell('nohup sleep "$1" & exec sleep 60', seconds)) as tenant:
        await until(lambda: sleeping(seconds))
    assert (await finish(tenant)).exit.code == 128 + signal.SIGHUP
    await until(lambda: not sleeping(seconds))


async def test_a_shell_has_a_controlling_terminal_with_job_control(lodging, tier):
    seconds = unique_seconds()
    async with lodging.spawn(Command(["bash", "--norc"], env={"PS1": "ready> "}, terminal=(31, 97))) as bash:

        async def typed(keys, answer):
            await bash.stdin.send_all(keys.encode())
            return await expect(bash, answer)

        await expect(bash, "ready> ")
        said = await typed("echo $(tty) $(stty size </dev/tty) $TERM >&2\n", " 31 97 xterm-256color")
        assert re.search(r"/dev/pts/0 31" if tier != "seatbelt" else r"/dev/\S+ 31", said)
        for key, answer in ("\x1a", "Stopped"), ("\x03", "ready> "):
            await typed(f"sleep {seconds}\n", "\n")
            await until(lambda: [each for each in sleeping(seconds) if each.status() == "sleeping"])
            await typed(key, answer)
        assert [each.status() for each in sleeping(seconds)] == ["stopped"]
    await until(lambda: not sleeping(seconds))


async def test_a_terminal_is_resized_and_stays_open_when_its_input_is_closed(lodging):
    code = """
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
        master, other = os.openpty()
        os.write(other, b"own pty")
        print(os.read(master, 99).decode(), file=sys.stderr)
        signal.sigwait([signal.SIGWINCH])
        print(*os.get_terminal_size())
    """
    async with lodging.spawn(Command(python_argv(code), terminal=TERMINAL)) as tenant:
        await expect(tenant, "own pty")
        await tenant.stdin.aclose()
        tenant.resize(50, 132)
        result = await finish(tenant)
        tenant.resize(1, 1)
    assert (result.output, result.stderr) == ("132 50", "")


@pytest.mark.parametrize("terminal", [None, TERMINAL], ids=["pipes", "terminal"])
async def test_all_output_comes_before_the_exit_though_receiving_is_cancelled(lodging, terminal):
    received = bytearray()
    async with lodging.spawn(Command(["seq", "100000"], terminal=terminal)) as tenant:
        event = None
        while event is None or isinstance(event, Output):
            with trio.move_on_after(0):
                pytest.fail(f"no checkpoint came before {await tenant.receive()}")
            with trio.move_on_after(0.001):
                event = await tenant.receive()
                received += event.data if isinstance(event, Output) else b""
    assert (received.split() == [b"%d" % each for each in range(1, 100_001)], event.code) == (True, 0)


@pytest.mark.parametrize("terminal", [None, TERMINAL], ids=["pipes", "terminal"])
async def test_a_tenant_that_neither_reads_nor_is_read_holds_up_only_itself(lodging, terminal):
    async def flood():
        with pytest.raises(trio.BrokenResourceError):
            await tenant.stdin.send_all(b"line\n" * (1 << 20))

    command = shell("head -c 67108864 /dev/zero; touch finished", terminal=terminal)
    async with lodging.spawn(command) as tenant, trio.open_nursery() as nursery:
        nursery.start_soon(flood)
        await first_output(tenant)
        assert (await sh(lodging, "head -c 67108864 /dev/zero | wc -c; ls")).output == str(64 << 20)
        tenant.kill()
        await sh(lodging, "true")  # This comes after the kill. Until then, reading would let it write on.
        result = await finish(tenant)
    assert (result.exit.ending, len(result.stdout) < 2 << 20) == ("killed", True)


async def test_what_a_command_leaves_in_the_background_goes_on_and_may_write(lodging):
    seconds = unique_seconds()
    script = """
        mkfifo go done
        fill() { head -c 1048576 /dev/zero; }
        (cat go; fill; fill >&2; echo wrote >done; exec sleep "$1") &
        echo first
    """
    assert (await sh(lodging, script, seconds)).output == "first"
    with trio.fail_after(20):
        assert (await sh(lodging, ": >go; cat done")).output == "wrote"
    await until(lambda: sleeping(seconds))


@pytest.mark.parametrize("terminal", [None, TERMINAL], ids=["pipes", "terminal"])
async def test_the_exit_comes_though_a_background_process_never_stops_writing(lodging, terminal):
    with trio.fail_after(20):
        result = await sh(lodging, "trap '' HUP; yes & sleep 0.05; printf last", terminal=terminal)
    assert "last" in result.output


@pytest.mark.wants("own /proc")
async def test_orphans_are_reaped(lodging):
    script = "(sleep 0.01 & echo $! >pid); while test -e /proc/$(cat pid); do sleep 0.01; done; echo reaped"
    with trio.fail_after(20):
        assert (await sh(lodging, script)).output == "reaped"


async def test_two_hundred_commands_at_once_each_get_their_own_answer(lodging):
    answers = {}

    async def ask(number):
        async with lodging.spawn(Command(["cat"])) as tenant:
            answers[number] = None
            if len(answers) == 200:
                everyone.set()
            await everyone.wait()
            await tenant.stdin.send_all(b"%d" % number)
            await tenant.stdin.aclose()
            answers[number] = (await finish(tenant)).output

    everyone = trio.Event()
    async with trio.open_nursery() as nursery:
        for number in range(200):
            nursery.start_soon(ask, number)
    assert answers == {number: str(number) for number in range(200)}


async def test_a_command_past_the_bound_is_refused_until_another_ends(lodging):
    async def hold(task_status):
        async with lodging.spawn(Command(["cat"])) as tenant:
            task_status.started(tenant)
            await trio.sleep_forever()

    async with trio.open_nursery() as nursery:
        tenants = [await nursery.start(hold) for _ in range(MAX_TENANTS)]
        ending = (await sh(lodging, "true")).exit
        assert (ending.ending, str(MAX_TENANTS) in ending.detail) == ("cannot_execute", True)
        await tenants[0].stdin.aclose()
        await finish(tenants[0])
        assert (await sh(lodging, "echo room")).output == "room"
        nursery.cancel_scope.cancel()
