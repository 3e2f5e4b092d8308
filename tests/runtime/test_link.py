"""Real TLS on loopback. The mock clock stands still unless a test moves it, so nothing here can pass by
timing out."""

import itertools
import os
import socket
import ssl
import sys
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

import pytest
import trio
from attrs import frozen
from trio.testing import wait_all_tasks_blocked

from moorage.actors.heartbeat import STEADY
from moorage.actors.transfer import receive_blobs
from moorage.runtime import link
from moorage.runtime.actor import become
from moorage.runtime.blobs import BlobStore
from moorage.runtime.codec import Codec
from moorage.runtime.identity import (
    Authority,
    fingerprint,
    new_key,
    private_pem,
    public_pem,
    tls_context,
    unverified_context,
)
from moorage.runtime.link import Link, LinkError, open_connection, serve_connections
from moorage.runtime.packs import BlobError, describe, pack
from moorage.runtime.supervisor import Child, open_supervisor

pytestmark = pytest.mark.timeout(20)

HOST = "127.0.0.1"
BULK = link.BULK_PREFIX
both_framings = pytest.mark.parametrize("path", ["/", BULK])


@frozen
class Say:
    text: str


SAYS = Codec(Say)


class Keys:
    def __init__(self, folder):
        self.folder = folder
        self.authority = Authority.open(folder / "ca.pem")
        self.foreign = Authority.open(folder / "foreign.pem")
        self.server = self.context("server")
        self.client = self.context("client")
        self.stranger = tls_context("client", self.authority.certificate, None)

    def context(self, side, *, role=None, issuer=None, days=1):
        key, file = new_key(), self.folder / "credentials.pem"
        certificate = (issuer or self.authority).issue(f"the {side}", role or side, public_pem(key), days)
        file.write_bytes(private_pem(key) + certificate)
        return tls_context(side, self.authority.certificate, file)


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return Keys(tmp_path_factory.mktemp("keys"))


@asynccontextmanager
async def listening():
    (listener,) = await trio.open_tcp_listeners(0, host=HOST)
    async with listener:
        yield listener, listener.socket.getsockname()[1]


class Server:
    def __init__(self, keys, port):
        self.keys = keys
        self.port = port
        self.context = keys.server
        self.peers = []

    async def handle(self, connection, me):
        self.peers.append(connection.peer and connection.peer.name)
        if connection.path == "/fail":
            raise ZeroDivisionError("the handler is broken")
        if connection.path == "/ca":
            await connection.send(self.keys.authority.certificate)
        elif connection.path.endswith("/deaf"):
            await trio.sleep_forever()
        elif connection.path.endswith("/once"):
            await connection.send(await connection.receive())
        elif connection.path.endswith("/raw"):
            while True:
                await connection.send(await connection.receive())
        else:
            typed = Link(connection, SAYS, SAYS)
            while True:
                await typed.send(*await typed.receive())

    def connect(self, context=None, path="/"):
        return open_connection(HOST, self.port, context or self.keys.client, path)


async def echo(connection, *texts):
    typed = Link(connection, SAYS, SAYS)
    await typed.send(*map(Say, texts))
    return [message.text for message in await typed.receive()]


async def hung_up(stream):
    async with stream:
        with suppress(trio.BrokenResourceError):
            async for _ in stream:
                pass


@pytest.fixture
async def server(keys, caplog):
    """Whatever a test does, a client that was there before and one that comes after must both be served."""
    caplog.set_level("INFO", "moorage")
    async with listening() as (listener, port), open_supervisor() as supervisor:
        server = Server(keys, port)
        serve = partial(serve_connections, server.handle, [listener], lambda: server.context)
        await supervisor.start(Child("server", serve, restart="temporary"))
        async with server.connect() as bystander:
            await echo(bystander)
            server.peers.clear()
            yield server
            server.context = keys.server
            assert await echo(bystander, "still here") == ["still here"]
        async with server.connect() as newcomer:
            assert await echo(newcomer, "new here") == ["new here"]


@both_framings
async def test_each_side_knows_the_other_by_its_certificate(server, path, mock_clock):
    async with server.connect(path=path) as connection:
        assert await echo(connection, "a", "b") == ["a", "b"]
        assert (connection.peer.name, server.peers) == ("the server", ["the client"])


async def test_a_client_with_no_certificate_is_nobody(server, keys, mock_clock):
    async with server.connect(keys.stranger) as connection:
        await echo(connection)
    assert server.peers == [None]


async def test_an_unverified_server_is_nobody_but_can_hand_over_its_authority(server, keys, mock_clock):
    async with server.connect(unverified_context(), "/ca") as connection:
        assert fingerprint(await connection.receive()) == fingerprint(keys.authority.certificate)
        assert connection.peer is None


def flawed(keys, side, flaw):
    other_side = "client" if side == "server" else "server"
    options = {"foreign": {"issuer": keys.foreign}, "posing": {"role": other_side}, "expired": {"days": -1}}
    return keys.context(side, **options[flaw])


@pytest.mark.parametrize(
    ("flaw", "why"), [("foreign", "issuer"), ("posing", "purpose"), ("expired", "expired")]
)
async def test_a_server_with_a_bad_certificate_is_refused(server, keys, flaw, why, mock_clock):
    server.context = flawed(keys, "server", flaw)
    with pytest.raises(LinkError, match=f"its certificate was refused: .*{why}"):
        async with server.connect():
            pass


@pytest.mark.parametrize("flaw", ["foreign", "posing", "expired"])
@both_framings
async def test_a_client_with_a_bad_certificate_never_reaches_the_handler(
    server, keys, flaw, path, mock_clock
):
    with pytest.raises(LinkError, match="may have refused this certificate"):
        async with server.connect(flawed(keys, "client", flaw), path):
            pass
    assert server.peers == []


@both_framings
async def test_frames_of_any_size_arrive_whole_and_in_order_though_reads_are_cancelled(server, path, nursery):
    frames = [b"", "", "na\xefve", *(os.urandom(size) for size in (1, 16379, 16384, 1 << 20, 7)), "[]"]
    async with server.connect(path=f"{path}raw") as connection:

        async def send():
            for frame in frames:
                await connection.send(frame)

        async def cancel(scope):
            scope.cancel()

        nursery.start_soon(send)
        received = []
        while len(received) < len(frames):
            with trio.CancelScope() as scope:
                nursery.start_soon(cancel, scope)
                received.append(await connection.receive())
        assert received == frames


async def test_plain_frames_are_not_for_a_client_with_no_certificate(server, keys, mock_clock):
    with pytest.raises(LinkError):
        async with server.connect(keys.stranger, BULK):
            pass
    assert server.peers == []


@pytest.mark.parametrize(
    ("data", "why"), [(b"\0\xff\xff\xff\xff", "over the limit"), (b"\1\0\0\0\1\xff", "not UTF-8")]
)
async def test_a_malformed_plain_frame_ends_its_connection(server, caplog, data, why, mock_clock):
    async with server.connect(path=f"{BULK}raw") as connection:
        await connection._stream.send_all(data)
        with pytest.raises(LinkError):
            await connection.receive()
    await wait_all_tasks_blocked()
    assert why in caplog.text


async def test_tls_1_2_is_refused(server, mock_clock):
    old = unverified_context()
    old.minimum_version = old.maximum_version = ssl.TLSVersion.TLSv1_2
    with pytest.raises(LinkError):
        async with server.connect(old):
            pass


UPGRADE = b"Connection: Upgrade\r\nUpgrade: websocket\r\n"
KEY = b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"


@pytest.mark.parametrize(
    ("in_tls", "data"),
    [
        (False, b"GET / HTTP/1.1\r\n\r\n"),
        (True, b"\0\xff junk\r\n\r\n"),
        (True, b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"),
        (True, b"GET / HTTP/1.1\r\nHost: \xff\r\n" + UPGRADE + KEY + b"\r\n"),
    ],
)
async def test_stray_bytes_end_their_connection_quietly(server, keys, caplog, in_tls, data, mock_clock):
    stream = await trio.open_tcp_stream(HOST, server.port)
    if in_tls:
        stream = trio.SSLStream(stream, keys.stranger, https_compatible=True)
    await stream.send_all(data)
    await hung_up(stream)
    await wait_all_tasks_blocked()
    assert server.peers == []
    assert [record.levelname for record in caplog.records] == ["INFO"]


@pytest.mark.parametrize("in_tls", [False, True])
async def test_a_slow_handshake_holds_up_nobody_and_is_cut_off(server, keys, mock_clock, in_tls):
    stream = await trio.open_tcp_stream(HOST, server.port)
    if in_tls:
        stream = trio.SSLStream(stream, keys.client, https_compatible=True)
    await stream.send_all(b"\x16" if not in_tls else b"GET")
    async with server.connect() as connection:
        await echo(connection)
    mock_clock.jump(link.HANDSHAKE_SECONDS)
    await hung_up(stream)


async def test_a_handlers_error_is_logged_and_ends_only_its_connection(server, caplog, mock_clock):
    async with server.connect(path="/fail") as connection:
        with pytest.raises(LinkError):
            await connection.receive()
    assert "the handler is broken" in caplog.text


async def test_a_context_that_cannot_be_made_ends_only_that_connection(keys, sockets, mock_clock):
    def broken():
        raise OSError("the disk is full")

    async with listening() as (listener, port), open_supervisor() as supervisor:
        await supervisor.start(Child("server", partial(serve_connections, None, [listener], broken)))
        await hung_up(await trio.open_tcp_stream(HOST, port))


@pytest.mark.parametrize("frame", ['[["Shout",{}]]', '[["Say",{}]]', "junk", b"data"])
async def test_a_message_that_is_not_understood_ends_its_connection(server, frame, mock_clock):
    async with server.connect() as connection:
        await connection.send(frame)
        with pytest.raises(LinkError):
            await connection.receive()


async def test_new_fields_are_tolerated(server, mock_clock):
    async with server.connect() as connection:
        await connection.send('[["Say",{"text":"hi","volume":11}]]')
        assert await Link(connection, SAYS, SAYS).receive_one() == Say("hi")


async def test_an_oversized_message_ends_the_connection_that_receives_it(
    server, monkeypatch, caplog, mock_clock
):
    async with AsyncExitStack() as stack:
        with monkeypatch.context() as patch:
            patch.setattr(link, "FRAME_BYTES", 100)
            connection = await stack.enter_async_context(server.connect(path="/deaf"))
        with pytest.raises(LinkError, match="maximum message size"):
            await echo(connection, "x" * 100)


async def test_a_large_batch_is_split_and_an_oversized_message_is_not_sent(server, monkeypatch, mock_clock):
    monkeypatch.setattr(link, "FRAME_BYTES", 100)
    async with server.connect() as connection:
        for too_large in partial(echo, connection, "x" * 100), partial(connection.send, bytes(101)):
            with pytest.raises(LinkError, match="over the limit"):
                await too_large()
        assert await echo(connection, "a" * 60, "b" * 60) == ["a" * 60]
        assert await Link(connection, SAYS, SAYS).receive() == [Say("b" * 60)]


async def test_only_a_client_with_a_certificate_may_send_much(server, keys, caplog, mock_clock):
    text = "x" * link.STRANGER_BYTES
    async with server.connect() as connection:
        assert await echo(connection, text) == [text]
    async with server.connect(keys.stranger) as connection:
        with pytest.raises(LinkError):
            await echo(connection, text)
    await wait_all_tasks_blocked()
    assert "too much data from a peer with no certificate" in caplog.text


async def test_only_a_client_with_a_certificate_may_stay_long(server, keys, mock_clock):
    async with server.connect(keys.stranger) as connection:
        await echo(connection)
        mock_clock.jump(link.STRANGER_SECONDS - 1)
        await echo(connection)
        mock_clock.jump(1)
        with pytest.raises(LinkError):
            await connection.receive()


async def test_too_many_strangers_cost_the_oldest_its_place(server, keys, monkeypatch, mock_clock):
    monkeypatch.setattr(link, "STRANGERS", 3)
    async with AsyncExitStack() as stack:
        oldest, *others = [await stack.enter_async_context(server.connect(keys.stranger)) for _ in range(4)]
        with pytest.raises(LinkError):
            await oldest.receive()
        for other in others:
            await echo(other)
        async with server.connect() as member:
            await echo(member)


@both_framings
async def test_a_send_cancelled_part_way_does_not_leave_a_reader_hanging(server, path, mock_clock):
    async with server.connect(path=f"{path}deaf") as connection:

        async def flood():
            while True:
                await connection.send(bytes(1 << 20))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(flood)
            await wait_all_tasks_blocked()
            nursery.cancel_scope.cancel()
        with pytest.raises(LinkError, match="cancelled part-way"):
            await connection.receive()


async def test_an_error_in_the_clients_block_comes_out_as_itself(server, mock_clock):
    with pytest.raises(KeyError):
        async with server.connect():
            raise KeyError


@pytest.mark.parametrize(
    "reply",
    [
        b"",
        b"junk\r\n\r\n",
        b"HTTP/1.1 404 No\r\nContent-Length: 0\r\n\r\n",
        b"HTTP/1.1 101 Yes\r\n" + UPGRADE + b"Sec-WebSocket-Protocol: \xff\r\n\r\n",
    ],
)
@both_framings
async def test_a_server_that_speaks_something_else_is_a_link_error(keys, nursery, reply, path, mock_clock):
    async def answer():
        with (tcp := await listener.accept()).socket:
            stream = trio.SSLStream(tcp, keys.server, server_side=True)
            await stream.receive_some()
            await stream.send_all(reply)

    async with listening() as (listener, port):
        nursery.start_soon(answer)
        with pytest.raises(LinkError):
            async with open_connection(HOST, port, keys.client, path):
                pass


async def test_a_silent_server_times_out(keys, mock_clock, nursery):
    async def stall():
        async with await listener.accept() as stream:
            await stream.receive_some()
            mock_clock.jump(link.HANDSHAKE_SECONDS)
            await trio.sleep_forever()

    async with listening() as (listener, port):
        nursery.start_soon(stall)
        with pytest.raises(LinkError, match="timed out"):
            async with open_connection(HOST, port, keys.client):
                pass


async def test_a_closed_port_is_a_link_error(keys, mock_clock):
    async with listening() as (_, port):
        pass
    with pytest.raises(LinkError, match="Connection refused" if sys.platform != "win32" else None):
        async with open_connection(HOST, port, keys.client):
            pass


async def test_idle_connections_are_probed(keys, sockets, mock_clock):
    async with listening() as (listener, port), open_supervisor() as supervisor:
        server = Server(keys, port)
        serve = partial(serve_connections, server.handle, [listener], lambda: keys.server)
        await supervisor.start(Child("server", serve))
        async with server.connect():
            assert [bool(end.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)) for end in sockets[-2:]] == [
                True
            ] * 2


@pytest.fixture
def sockets(monkeypatch):
    """Holds on to every socket that is made, so that the garbage collector cannot hide a leak."""
    made, make = [], socket.socket.__init__

    def remember(self, *args, **kwargs):
        make(self, *args, **kwargs)
        made.append(self)

    monkeypatch.setattr(socket.socket, "__init__", remember)
    return made


class CancelAt(trio.abc.Instrument):
    def __init__(self, steps):
        self.steps = steps
        self.scope = trio.CancelScope()

    def before_task_step(self, task):
        self.steps -= 1
        if self.steps == 0:
            self.scope.cancel()


@pytest.mark.parametrize("side", ["client", "server"])
@both_framings
async def test_cancelling_at_any_checkpoint_leaves_no_descriptor_open(keys, sockets, side, path, mock_clock):
    async def serve(scope, listener, server):
        with scope, become("server") as me, listener.socket:
            await serve_connections(server.handle, [listener], lambda: keys.server, me)

    async def converse(client_scope, server_scope):
        async with listening() as (listener, port), trio.open_nursery() as nursery:
            server = Server(keys, port)
            nursery.start_soon(serve, server_scope, listener, server)
            with client_scope, suppress(LinkError):
                async with server.connect(path=path) as connection:
                    await echo(connection, "hi")
            await wait_all_tasks_blocked()
            if side == "client":  # A server that lives on must let go of a client that has left.
                assert {each.fileno() for each in sockets} - {-1} == {listener.socket.fileno()}
            nursery.cancel_scope.cancel()

    sockets.clear()  # Trio's own.
    before = len(os.listdir("/dev/fd"))
    for steps in itertools.count(1):
        trio.lowlevel.add_instrument(cancel := CancelAt(steps))
        scopes = cancel.scope, trio.CancelScope()
        await converse(*(scopes if side == "client" else scopes[::-1]))
        trio.lowlevel.remove_instrument(cancel)
        assert len(os.listdir("/dev/fd")) == before, steps
        if cancel.steps > 0:
            break
    assert steps > 30


@both_framings
async def test_heartbeats_that_piled_up_for_a_late_reader_are_not_silence(server, path, mock_clock):
    async with server.connect(path=path) as connection:
        typed = Link(connection, SAYS, SAYS)
        for _ in range(30):
            await typed.send()
        await typed.send(Say("still alive"))
        await wait_all_tasks_blocked(0.05)
        assert await STEADY.listen(typed) == [Say("still alive")]


async def test_a_pack_that_cannot_be_stored_as_the_link_breaks_is_one_error(server, tmp_path):
    async with server.connect(path=f"{BULK}once") as connection:
        await connection.send(next(pack([describe(b"unwanted")])))
        await wait_all_tasks_blocked(0.05)
        with pytest.raises(BlobError, match="was not asked for"):
            await receive_blobs(connection, BlobStore(tmp_path), [], "the server")
