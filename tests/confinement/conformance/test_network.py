"""The listener through which a job reaches the proxy, and nothing else."""

import socket

import pytest
import trio
from attrs import evolve

from moorage.confinement.interface import Launch, SandboxError
from tests.confinement.jobs import POLICY, finish, python, python_argv
from tests.confinement.tiers import LEVELS

NETWORKED = evolve(POLICY, network=True)

SEND = """
    import socket
    connection = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
    connection.sendall(sys.argv[2].encode())
    print(connection.recv(100).decode())
"""


async def exchange(sandbox, word):
    """Return what the first connection says, and what the job was answered."""
    async with sandbox.start(Launch(python_argv(SEND, sandbox.listener.getsockname()[1], word))) as process:
        with trio.fail_after(20):
            await trio.lowlevel.wait_readable(sandbox.listener)
            with trio.socket.from_stdlib_socket(sandbox.listener.accept()[0]) as connection:
                said = await connection.recv(100)
                await connection.send(b"answer")
        return said.decode(), (await finish(process)).output


@pytest.mark.control("net_allowlist")
async def test_a_job_reaches_the_listener_and_not_the_nodes_loopback(backend):
    code = """
        import socket
        print(refused(socket.create_connection, ("127.0.0.1", int(sys.argv[1]))))
        assert sys.platform != "linux" or socket.if_nameindex()[0][1] == "lo"
    """
    async with backend.open_sandbox(NETWORKED) as sandbox:
        assert await exchange(sandbox, "hello") == ("hello", "answer")
        with socket.create_server(("127.0.0.1", 0)) as nodes:
            assert (await python(sandbox, code, nodes.getsockname()[1])).output == "True"
    assert sandbox.listener.fileno() == -1


@pytest.mark.control("net_allowlist")
async def test_connections_that_a_job_left_waiting_never_pass_for_the_next_jobs(backend):
    code = """
        import socket
        for _ in range(1100):  # More than the backlog holds.
            with socket.socket() as connection:
                connection.setblocking(False)
                connection.connect_ex(("127.0.0.1", int(sys.argv[1])))
                refused(connection.send, b"stale")
    """
    async with backend.open_sandbox(NETWORKED) as sandbox:
        assert (await python(sandbox, code, sandbox.listener.getsockname()[1])).output == ""
        with pytest.raises(BlockingIOError):
            sandbox.listener.accept()
        assert await exchange(sandbox, "fresh") == ("fresh", "answer")


@pytest.mark.control("net_allowlist")
async def test_a_job_does_not_hold_the_listener_and_cannot_take_its_port(backend):
    code = """
        import socket
        print(*(each for each in range(256) if not refused(os.fstat, each)))
        print(refused(lambda: socket.create_server(("127.0.0.1", int(sys.argv[1])), reuse_port=True)))
    """
    async with backend.open_sandbox(NETWORKED) as sandbox:
        assert (await python(sandbox, code, sandbox.listener.getsockname()[1])).output == "0 1 2\nTrue"


@pytest.mark.any_system
async def test_there_is_a_listener_only_where_it_is_asked_for_and_can_be_held_to(backend, sandbox, tier):
    assert sandbox.listener is None
    if LEVELS[tier]["net_allowlist"] == "absent":
        with pytest.raises(SandboxError, match="No network can be granted"):
            async with backend.open_sandbox(NETWORKED):
                pytest.fail("the sandbox opened")
