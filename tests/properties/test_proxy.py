"""Whatever a job or a host says, the proxy ends the connection in order, and dials only what was granted."""

import logging
import zlib
from contextlib import suppress
from logging.handlers import BufferingHandler

import trio
from hypothesis import given
from hypothesis import strategies as st

from moorage.model.credentials import Binding, Route
from tests.actors.seat.bench import OK, PUBLIC, answer, connect, open_bench, read_all, request, socks
from tests.properties.budgets import budget

KEY = "the-routes-own-key"
ROUTE = Route("model", "http://a.test/v1", {"X-Api-Key": KEY}, ("(GET|POST) /.*",), "anthropic")
REQUESTS = [
    connect("a.test:80") + b"early",
    connect("[::1]:80"),
    request("http://a.test/x?y") + request("http://b.test/"),
    request("http://a.test/", "Upgrade: websocket", "Connection: upgrade"),
    request("http://a.test/", "Transfer-Encoding: chunked", method="POST") + b"1\r\nx\r\n0\r\nA: b\r\n\r\n",
    request(f"{ROUTE.path}/x", "Content-Length: 2", "Expect: 100-continue", method="POST") + b"{}",
    request(f"{ROUTE.path}/x?key=1") * 2,
    socks(b"\3\6a.test"),
    socks(b"\1\x0a\0\0\5"),
    socks(b"\4" + bytes(16)),
]
ANSWERS = [
    OK,
    b"HTTP/1.1 100 Continue\r\n\r\n" + OK,
    b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\n\r\nframe",
    b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n12\r\n" + KEY.encode() + b"\r\n0\r\n\r\n",
    answer(b'{"usage": {"input_tokens": 1}}', "Location: /v1/x", status="302 Found"),
    answer(b'{"error": {"message": "%s"}}' % KEY.encode(), f"Echo: {KEY}", status=f"401 {KEY}"),
    answer(zlib.compress(KEY.encode()), "Content-Encoding: deflate"),
]


@st.composite
def mutated(draw, samples):
    data = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(0, 2))):
        at = draw(st.integers(0, len(data)))
        put = draw(st.binary(max_size=3) | st.sampled_from([b"\r\n", b" ", b":", b"[", b"@", b"%", b"-1"]))
        data = data[:at] + put + data[at + draw(st.integers(0, 3)) :]
    return data


@budget(40)
@given(mutated(REQUESTS), mutated(ANSWERS), st.booleans())
def test_any_exchange_ends_in_order_and_reaches_only_the_granted_host(asked, answered, bound):
    async def serve(bench):
        while True:
            host = await bench.accept()
            with suppress(trio.BrokenResourceError):
                await host.send_all(answered)
                await host.send_eof()

    async def exchange():
        bindings = [Binding("KEY", "a.test:80", KEY, "stand-in")] * bound
        async with open_bench(["a.test"], routes=[ROUTE], bindings=bindings) as bench:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(serve, bench)
                job = await bench.send(asked)
                with trio.move_on_after(0.02):  # A route's call is cut as soon as the job hangs up.
                    await job.socket.recv(1, trio.socket.MSG_PEEK)
                await job.send_eof()
                heard = await read_all(job)
                nursery.cancel_scope.cancel()
            return bench, heard

    logger = logging.getLogger("moorage")
    logger.addHandler(logged := BufferingHandler(100))
    try:
        bench, heard = trio.run(exchange)
    finally:
        logger.removeHandler(logged)
    assert [record.exc_info for record in logged.buffer] == []
    assert {each.partition(":")[0] for each in bench.dialled} <= {PUBLIC}
    assert set(bench.resolved) <= {"a.test"}
    if ROUTE.path.encode() in asked[:30] and b"http:" not in asked:
        assert KEY.encode() not in heard and KEY not in repr(bench.heard.answers)
