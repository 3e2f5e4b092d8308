"""Tunnels and plain requests, by the grants."""

import time
from base64 import b64encode
from ipaddress import ip_address

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from moorage.actors.seat.proxy.streams import receive_exactly
from moorage.actors.seat.proxy.visit import MAX_REFUSALS
from tests.actors.seat.bench import (
    NAMES,
    OK,
    OTHER,
    OWN,
    PUBLIC,
    connect,
    open_bench,
    read_all,
    read_head,
    request,
    socks,
)
from tests.registries import make_certificate

LOGIN = b"Proxy-Authorization: Basic " + b64encode(b"me:p@ss")
UPSTREAM = "me:p%40ss@127.0.0.1:3128"


@pytest.fixture(autouse=True)
def no_error_is_the_proxys_own(caplog):
    yield
    assert not caplog.get_records("call")


async def test_a_tunnel_goes_to_the_address_that_was_checked_with_its_early_bytes():
    async with open_bench(["a.test"]) as bench:
        await bench.send(connect("A.test.:443") + b"hello")
        assert await receive_exactly(await bench.accept(), 5) == b"hello"
        assert (bench.resolved, bench.dialled) == (["a.test"], [f"{PUBLIC}:443"])


@pytest.mark.parametrize("order", [1, -1])
async def test_either_end_may_close_its_half_and_still_be_answered(order):
    async with open_bench(["a.test"]) as bench, trio.open_nursery() as nursery:
        first, second = (await bench.tunnel())[::order]
        await first.send_all(b"question")
        await first.send_eof()
        assert await read_all(second) == b"question"
        answer = bytes(range(256)) * 8192
        nursery.start_soon(second.send_all, answer)
        assert await receive_exactly(first, len(answer)) == answer


@pytest.mark.parametrize(
    "asked", [connect("b.test:80"), request("http://b.test/"), request("http://a.test@b.test")]
)
async def test_a_host_without_a_grant_is_named_and_never_looked_up(asked):
    async with open_bench(["a.test"]) as bench:
        answer, reason = await bench.ask(asked), "b.test:80 is not granted: add --allow-net b.test:80."
        assert answer.startswith(f"HTTP/1.1 403 Moorage: {reason}\r\n".encode())
        assert answer.endswith(f"\r\n\r\nMoorage: {reason}\n".encode())
        assert (bench.resolved, bench.dialled, bench.proxy.reset()) == ([], [], [reason])


@pytest.mark.parametrize("host", ["nas.test", "me.test", OWN, "0x7f.1", "localhost", "[64:ff9b::5db8:d710]"])
async def test_any_does_not_reach_the_node_or_its_network(host):
    async with open_bench(["any"]) as bench:
        assert b"--share-net" in await bench.ask(connect(f"{host}:80"))
        assert bench.dialled == []


@pytest.mark.parametrize("fault", ["closed", "silent"])
async def test_the_next_allowed_address_is_tried_when_one_fails(fault):
    async with open_bench(["any"]) as bench:
        getattr(bench, fault).add(OTHER)
        await bench.tunnel("mixed.test:443")
        assert bench.dialled == [f"{OTHER}:443", f"{PUBLIC}:443"]


async def test_a_failure_to_connect_says_why_and_is_no_refusal():
    async with open_bench(["any"]) as bench:
        bench.closed.add(PUBLIC)
        assert b"502 Moorage: a.test:80 could not be reached: " in await bench.ask(connect("a.test:80"))
        assert b"could not resolve" in await bench.ask(request("http://missing.test/"))
        assert bench.proxy.reset() == []


async def test_a_plain_request_is_rewritten_for_the_host_that_was_checked():
    async with open_bench(["a.test"]) as bench:
        hops = ["Proxy-Authorization: x", "Connection: X-Hop, Transfer-Encoding", "X-Hop: 1", "X-Kept: 1"]
        framing = ["Content-Length: 1", "Transfer-Encoding: chunked"]
        await bench.send(
            request("http://a.test:81?q", *hops, *framing, method="PUT") + b"2\r\nhi\r\n0\r\n\r\n"
        )
        host = await bench.accept()
        assert await read_head(host) == (
            b"PUT /?q HTTP/1.1\r\nHost: a.test:81\r\nX-Kept: 1\r\n"
            b"Transfer-Encoding: chunked\r\nConnection: close\r\n\r\n"
        )
        assert await read_head(host) == b"2\r\nhi\r\n0\r\n\r\n"


async def test_each_request_on_a_kept_connection_is_checked():
    async with open_bench(["a.test", "b.test"]) as bench:
        job = await bench.send(b"".join(request(f"http://{name}.test/") for name in "abc"))
        for name in "ab":
            host = await bench.accept()
            assert f"Host: {name}.test".encode() in await read_head(host)
            await host.send_all(OK)
            assert await receive_exactly(job, len(OK)) == OK
            assert await read_all(host) == b""
        assert (await read_all(job)).startswith(b"HTTP/1.1 403 Moorage: c.test:80")
        assert bench.dialled == [f"{PUBLIC}:80", f"{OTHER}:80"]


async def test_a_host_may_answer_before_the_body_is_sent():
    async with open_bench(["a.test"]) as bench:
        job = await bench.send(
            request("http://a.test/", "Expect: 100-continue", "Content-Length: 9", method="PUT")
        )
        host = await bench.accept()
        await host.send_all(b"HTTP/1.1 100 Continue\r\n\r\n")
        assert (await read_head(job)).startswith(b"HTTP/1.1 100")
        await job.send_all(b"half")
        await host.send_all(OK)
        assert await read_all(job) == OK


async def test_a_download_that_is_cut_short_does_not_look_complete():
    async with open_bench(["a.test"]) as bench:
        job, host = await bench.send(request("http://a.test/")), await bench.accept()
        await host.send_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n")
        await host.send_eof()
        assert (await read_all(job)).endswith(b"2\r\nhi\r\n")


@pytest.mark.parametrize("answer", [b"", b"SSH-2.0-server\r\n\r\n"])
async def test_a_host_that_speaks_no_http_is_named(answer):
    async with open_bench(["a.test"]) as bench:
        job, host = await bench.send(request("http://a.test/")), await bench.accept()
        await host.send_all(answer)
        await host.send_eof()
        assert b"502 Moorage: a.test:80 could not be reached: it gave no HTTP" in await read_all(job)


async def test_a_websocket_becomes_a_tunnel():
    async with open_bench(["a.test"]) as bench:
        job = await bench.send(request("http://a.test/", "Connection: Upgrade", "Upgrade: websocket"))
        host = await bench.accept()
        assert b"Upgrade: websocket" in await read_head(host)
        await host.send_all(b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\n\r\nping")
        assert b"Upgrade: websocket" in await read_head(job)
        await job.send_all(b"pong")
        assert [await receive_exactly(end, 4) for end in (job, host)] == [b"ping", b"pong"]


@pytest.mark.parametrize("where", [b"\3\6a.test", b"\1" + ip_address(PUBLIC).packed])
async def test_socks_opens_a_tunnel(where):
    async with open_bench(["any"]) as bench:
        job = await bench.send(socks(where) + b"early")
        assert await receive_exactly(job, 12) == b"\5\0\5\0\0\1" + bytes(6)
        assert await receive_exactly(await bench.accept(), 5) == b"early"
        assert bench.dialled == [f"{PUBLIC}:22"]


@pytest.mark.parametrize(
    ("asked", "code"),
    [
        (socks(b"\3\6b.test"), 2),
        (socks(b"\4" + ip_address("::ffff:127.0.0.1").packed), 2),
        (socks(b"\3\6c.test"), 4),
        (socks(b"\3\3a\xff\n"), 1),
        (socks(b"\3\6a.test", command=3), 7),
        (socks(b"\x09"), 8),
    ],
)
async def test_socks_declines_with_the_fitting_code(asked, code):
    async with open_bench(["a.test", "c.test"]) as bench:
        assert (await bench.ask(asked))[2:4] == bytes([5, code])
        assert (len(bench.proxy.reset()), bench.dialled) == (code == 2, [])


@pytest.mark.parametrize(
    ("rubbish", "answer"),
    [
        (b"\x16\3\1\2\0", b"HTTP/1.1 400"),
        (request("/"), b"HTTP/1.1 400"),
        (request("https://a.test/"), b"HTTP/1.1 400"),
        (connect("a.test"), b"HTTP/1.1 400"),
        (request("a.test:1", "Content-Length: 1", method="CONNECT") + b"x", b"HTTP/1.1 400"),
        (b"GET http://a.test/ HTTP/1.1\r\nX: " + b"x" * 140_000, b"HTTP/1.1 431"),
        (b"\5\1\2", b"\5\xff"),
    ],
    ids=lambda value: repr(value[:20]),
)
async def test_rubbish_on_one_connection_leaves_the_others_alone(rubbish, answer):
    async with open_bench(["a.test"]) as bench:
        job, host = await bench.tunnel()
        assert (await bench.ask(rubbish)).startswith(answer)
        await job.send_all(b"still")
        assert await receive_exactly(host, 5) == b"still"


@pytest.mark.parametrize("ask", [connect, lambda where: request(f"http://{where}/")], ids=["tunnel", "plain"])
async def test_the_longest_target_is_declined_without_holding_up_the_node(ask):
    async with open_bench([]) as bench:
        before = time.process_time()
        assert (await bench.ask(ask("[" + ":" * 30_000))).startswith(b"HTTP/1.1 400")
        assert time.process_time() - before < 0.5


async def test_a_bug_in_one_connection_is_logged_and_leaves_the_others_alone(caplog, monkeypatch):
    monkeypatch.setitem(NAMES, "bug.test", None)
    async with open_bench(["any"]) as bench:
        assert await bench.ask(connect("bug.test:80")) == b""
        await bench.tunnel()
    assert "TypeError" in caplog.text
    caplog.clear()


@pytest.mark.parametrize("start", [b"", b"CONNECT a.te", b"\5\2"])
async def test_a_slow_handshake_is_dropped(start):
    async with open_bench(["a.test"], handshake_seconds=0.05) as bench:
        assert await bench.ask(start) == b""


async def test_a_connection_past_the_bound_waits_for_room():
    async with open_bench(["any"], connections=1) as bench:
        job, host = await bench.tunnel()
        waiting = await bench.send(connect(f"{OTHER}:1"))
        await wait_all_tasks_blocked(0.05)
        assert len(bench.dialled) == 1
        await job.aclose()
        await host.aclose()
        assert (await read_head(waiting)).startswith(b"HTTP/1.1 200")


async def test_reset_drops_open_connections_and_serves_the_next_job():
    async with open_bench(["a.test"], connections=1) as bench:
        job, host = await bench.tunnel()
        assert bench.proxy.reset() == []
        assert [await read_all(end) for end in (job, host)] == [b""] * 2
        await bench.tunnel()
        assert bench.proxy.reset() == []


async def test_refusals_are_distinct_bounded_and_handed_over_once():
    async with open_bench([]) as bench:
        for port in [1, *range(1, MAX_REFUSALS + 5)]:
            await bench.ask(connect(f"a.test:{port}"))
        refusals = bench.proxy.reset()
        assert len(refusals) == len(set(refusals)) == MAX_REFUSALS
        assert bench.proxy.reset() == []


@pytest.mark.parametrize("scheme", ["", "http://", "https://"])
async def test_a_tunnel_goes_by_name_through_the_upstream_proxy(scheme, tmp_path, monkeypatch):
    certificate, tls = make_certificate(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    async with open_bench(["any"], environ={"HTTPS_PROXY": scheme + UPSTREAM}) as bench:
        job, upstream = await bench.send(connect("unresolved.test:443")), await bench.accept()
        if scheme == "https://":
            upstream = trio.SSLStream(upstream, tls, server_side=True)
        head = await read_head(upstream)
        assert head.startswith(b"CONNECT unresolved.test:443 ")
        assert LOGIN in head
        await upstream.send_all(b"HTTP/1.1 200 OK\r\n\r\nbanner")
        await read_head(job)
        assert await receive_exactly(job, 6) == b"banner"
        assert bench.dialled == ["127.0.0.1:3128"]


async def test_a_socks_upstream_is_logged_in_to():
    async with open_bench(["any"], environ={"all_proxy": f"socks5h://{UPSTREAM}"}) as bench:
        job, upstream = await bench.send(request("http://a.test/")), await bench.accept()
        for expected, reply in [
            (b"\5\2\0\2", b"\5\2"),
            (b"\1\2me\4p@ss", b"\1\0"),
            (b"\5\1\0\3\6a.test\0\x50", b"\5\0\0\1" + bytes(6)),
            (b"GET / HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n", OK),
        ]:
            assert await receive_exactly(upstream, len(expected)) == expected
            await upstream.send_all(reply)
        assert await receive_exactly(job, len(OK)) == OK


@pytest.mark.parametrize(
    ("asked", "status"),
    [
        (connect("a.test:443"), b"407 Login"),
        (request("http://a.test/"), b"407 Login"),
        (request("http://a.test/"), b"503 Down\r\nX-Squid-Error: ERR_DNS_FAIL"),
    ],
)
async def test_the_upstreams_error_page_cannot_show_the_job_its_credentials(asked, status):
    async with open_bench(["any"], environ={"all_proxy": UPSTREAM}) as bench:
        job, upstream = await bench.send(asked), await bench.accept()
        head = await read_head(upstream)
        assert head.startswith(asked.partition(b"\r")[0])
        assert LOGIN in head
        await upstream.send_all(b"HTTP/1.1 %s\r\n\r\n%s" % (status, head))
        await upstream.aclose()
        answer = await read_all(job)
        assert answer.startswith(b"HTTP/1.1 502")
        assert b"upstream proxy" in answer
        assert LOGIN not in answer


async def test_trace_is_not_passed_upstream():
    async with open_bench(["any"], environ={"http_proxy": UPSTREAM}) as bench:
        assert (await bench.ask(request("http://a.test/", method="TRACE"))).startswith(b"HTTP/1.1 405")
        assert await read_all(await bench.accept()) == b""


@pytest.mark.parametrize("host", ["nas.test", "mixed.test", "me.test", "127.0.0.1", "intranet"])
async def test_the_address_rules_hold_behind_an_upstream_proxy(host):
    async with open_bench(["any"], environ={"all_proxy": UPSTREAM}) as bench:
        assert (await bench.ask(connect(f"{host}:3128"))).startswith(b"HTTP/1.1 403")
        assert bench.dialled == []


@pytest.mark.parametrize(
    ("no_proxy", "host", "dialled"),
    [
        ("x.test, .A.test", "a.test", f"{PUBLIC}:443"),
        ("test:443", "a.test", f"{PUBLIC}:443"),
        ("*", "a.test", f"{PUBLIC}:443"),
        ("93.184.0.0/16", PUBLIC, f"{PUBLIC}:443"),
        ("", "nas.test", "10.0.0.5:443"),
        ("est,a.test:80,10.0.0.0/8,<local>", "a.test", "127.0.0.1:3128"),
    ],
)
async def test_exempt_and_shared_hosts_go_around_the_upstream_proxy(no_proxy, host, dialled):
    environ = {"all_proxy": UPSTREAM, "no_proxy": no_proxy}
    async with open_bench(["any", "nas.test"], ["nas.test:443"], environ) as bench:
        await bench.send(connect(f"{host}:443"))
        await bench.accept()
        assert bench.dialled == [dialled]


async def test_a_senseless_upstream_setting_is_named_and_not_gone_around():
    async with open_bench(["any"], environ={"https_proxy": f"gopher://{UPSTREAM}"}) as bench:
        answer = await bench.ask(connect("a.test:443"))
        assert b"the node's https_proxy is not" in answer
        assert b"p%40ss" not in answer
        assert bench.dialled == []


async def test_new_grants_hold_at_once_and_cut_only_what_they_no_longer_allow():
    async with open_bench(["a.test", "b.test"]) as bench:
        (cut, _), (kept, far) = await bench.tunnel("a.test:443"), await bench.tunnel("b.test:443")
        bench.proxy.grant(["b.test", "mixed.test"])
        assert await read_all(cut) == b""
        await kept.send_all(b"still")
        assert await receive_exactly(far, 5) == b"still"
        await bench.tunnel("mixed.test:443")
        assert b" 403 " in await bench.ask(connect("a.test:443"))
        assert bench.heard.refusals == [
            ("a.test:443", "a.test:443 is not granted: add --allow-net a.test:443.")
        ]


async def test_a_connection_to_a_shared_address_is_cut_when_only_any_is_left():
    async with open_bench(["any", "nas.test"], ["nas.test:443"]) as bench:
        job, _ = await bench.tunnel("nas.test:443")
        bench.proxy.grant(["any"])
        assert await read_all(job) == b""
