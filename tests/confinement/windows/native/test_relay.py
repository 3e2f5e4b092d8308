"""The way from a job to its proxy."""

import hashlib
import socket

import psutil
import pytest
import trio

from moorage.confinement.interface import Launch, Policy
from moorage.confinement.windows import jobs, relay
from tests.confinement.jobs import finish, first_output, python, python_argv

DIAL = "import socket; dial = lambda: socket.create_connection(('127.0.0.1', int(sys.argv[1])))\n"


@pytest.fixture
async def sandbox(backend):
    async with backend.open_sandbox(Policy(network=True)) as opened:
        yield opened
    assert opened.listener.fileno() == -1


def dialling(sandbox, code, **options):
    return sandbox.start(Launch(python_argv(DIAL + code, sandbox.listener.getsockname()[1]), **options))


async def accept(sandbox):
    with trio.fail_after(30):
        while True:
            await trio.lowlevel.wait_readable(sandbox.listener)
            try:
                return trio.SocketStream(trio.socket.from_stdlib_socket(sandbox.listener.accept()[0]))
            except BlockingIOError:
                continue


async def test_many_connections_carry_much_both_ways_and_each_direction_ends_by_itself(sandbox):
    code = """
import hashlib, threading
def visit(size):
    with dial() as connection:
        connection.sendall(data := os.urandom(size))
        connection.shutdown(socket.SHUT_WR)
        right.append(connection.makefile("rb").read() == hashlib.sha256(data).digest() + data)
right = []
threads = [threading.Thread(target=visit, args=(size,)) for size in (0, 3 << 20, *range(1, 19))]
[each.start() for each in threads], [each.join() for each in threads], print(sum(right))
"""

    async def answer(stream):
        async with stream:
            data = b"".join([piece async for piece in stream])
            await stream.send_all(hashlib.sha256(data).digest() + data)

    async with dialling(sandbox, code) as process, trio.open_nursery() as nursery:
        for _ in range(20):
            nursery.start_soon(answer, await accept(sandbox))
        assert (await finish(process)).output == "20"


async def test_a_connection_that_nobody_reads_holds_up_only_itself(sandbox):
    code = """
stuck, sent = dial(), 0
stuck.settimeout(1)
while sent < 1 << 28 and not refused(stuck.send, bytes(1 << 16)): sent += 1 << 16
print(sent < 1 << 26, dial().recv(9))
"""
    async with dialling(sandbox, code) as process, await accept(sandbox), await accept(sandbox) as second:
        await second.send_all(b"free")
        assert (await finish(process)).output == "True b'free'"


async def test_the_relay_and_its_connections_go_with_the_job_and_the_next_has_the_same_port(sandbox):
    port = sandbox.listener.getsockname()[1]
    for _ in range(2):
        code = "held = dial(), dial(); held[0].recv(1)"
        async with dialling(sandbox, code) as process, await accept(sandbox) as stream:
            members = [psutil.Process(pid) for pid in jobs.all_members()]
            await stream.send_all(b"!")
            assert (await finish(process)).output == ""
            assert [each for each in members if each.is_running()] == []
            with pytest.raises(BlockingIOError):
                sandbox.listener.accept()
    with socket.create_server(("127.0.0.1", port)):
        assert sandbox.listener.getsockname() == ("127.0.0.1", port)


@pytest.mark.parametrize(
    "mischief",
    ["send(OPEN, 1); [send(DATA, 1, bytes(30000)) for _ in range(9999)]", "send(OPEN, 1); send(TAKEN, 1)"],
    ids=["beyond its window", "credit that is not due"],
)
async def test_a_relay_that_was_taken_over_is_cut_off_and_the_job_goes_on(sandbox, monkeypatch, mischief):
    honest = relay._script().replace("main(int(sys.argv[1]))", "send(READY, 0)")
    monkeypatch.setattr(relay, "_script", lambda: f"{honest}\n{mischief}\nsys.stdin.read()")
    async with sandbox.start(Launch(python_argv("print('up'); sys.stdin.read()"), stdin=True)) as process:
        await first_output(process)
        with trio.fail_after(20):
            while process._relay.is_serving:
                await trio.sleep(0.01)
        await process.stdin.aclose()
        assert (await finish(process)).exit.code == 0
    monkeypatch.setattr(relay, "_script", lambda: honest)
    assert (await python(sandbox, "print('next')")).output == "next"
