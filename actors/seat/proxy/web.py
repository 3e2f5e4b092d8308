"""The proxy's HTTP side: CONNECT, and plain requests for absolute URLs.

A plain request is parsed and written anew, on a connection of its own, so nothing that a job sends can be
read as a second request by a host or an upstream proxy without having passed the rules.
"""

import re

import h11
import trio

from moorage.actors.seat.proxy.dialer import Connect, Way
from moorage.actors.seat.proxy.streams import BROKEN, HttpEnd, NoConnectionError, splice
from moorage.actors.seat.proxy.upstream import complaint
from moorage.model.network import RefusedError, Target

Headers = list[tuple[bytes, bytes]]

_URL = re.compile(rb"http://(?:[^/?#]*@)?([^/?#]*)([^#]*)(?:#.*)?", re.IGNORECASE)
_HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"upgrade", b"host"}
_FRAMING = {b"content-length", b"transfer-encoding"}
_WEBSOCKET = [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]


async def serve_http(stream: trio.SocketStream, first: bytes, connect: Connect, head_seconds: float) -> None:
    job = HttpEnd(stream, h11.SERVER)
    job.state.receive_data(first)
    while True:
        try:
            with trio.fail_after(head_seconds):
                request = await job.receive()
        except h11.RemoteProtocolError as error:
            fault = "too large" if error.error_status_hint == 431 else "not HTTP/1 or SOCKS5"
            return await _decline(job, None, error.error_status_hint, f"the request is {fault}.")
        if not isinstance(request, h11.Request):
            return
        await _serve_request(job, request, connect, head_seconds)
        if not job.state.our_state is job.state.their_state is h11.DONE:
            return
        job.state.start_next_cycle()


async def _serve_request(job: HttpEnd, request: h11.Request, connect: Connect, head_seconds: float) -> None:
    tunnel = request.method == b"CONNECT"
    url = _URL.fullmatch(request.target)
    try:
        if tunnel:
            target = Target.parse(request.target.decode())
            with trio.fail_after(head_seconds):
                if not isinstance(await job.receive(), h11.EndOfMessage):
                    raise ValueError("CONNECT takes no body")
        elif url:
            target = Target.parse(url[1].decode(), 80)
        else:
            raise ValueError("this is a proxy, so it takes a whole http:// URL, or CONNECT for HTTPS")
    except ValueError as error:
        return await _decline(job, request, 400, f"the request's target cannot be used: {error}.")
    try:
        way = await connect(target, plain_http=not tunnel)
        async with way.stream:
            if url and not tunnel:
                await _forward(job, request, target, url[2], way)
            else:
                await job.send(h11.Response(status_code=200, reason="Connection established", headers=[]))
                await splice(job.stream, way.stream, job.unread, way.early)
    except RefusedError as error:
        await _decline(job, request, 403, str(error))
    except NoConnectionError as error:
        await _decline(job, request, 502, str(error))


async def _forward(job: HttpEnd, request: h11.Request, target: Target, path: bytes, way: Way) -> None:
    host = HttpEnd(way.stream, h11.CLIENT)
    if way.early:
        host.state.receive_data(way.early)
    # Host comes from the URL that was checked, or a shared server would show the job its other sites.
    authority = str(target).removesuffix(":80").encode()
    path = path if path.startswith(b"/") else b"/" + path
    headers = [(b"Host", authority), *_end_to_end(request)]
    if way.forwarder is not None:
        if request.method.upper() in (b"TRACE", b"TRACK"):  # The echo would hold the node's credentials.
            return await _decline(job, request, 405, "TRACE is not passed to the node's upstream proxy.")
        path = b"http://" + authority + path
        headers += way.forwarder.headers
    upgrade = way.forwarder is None and dict(request.headers).get(b"upgrade", b"").lower() == b"websocket"
    headers += _WEBSOCKET if upgrade else [(b"Connection", b"close")]

    await host.send(h11.Request(method=request.method, target=path, headers=headers))
    # Both at once, because a host may answer, or ask for the body, before it has been sent.
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_pass_body, job, host)
        failure = await _pass_response(job, host, way)
        nursery.cancel_scope.cancel()
    if failure:
        raise NoConnectionError(f"{target} could not be reached: {failure}.")
    if job.state.our_state is h11.SWITCHED_PROTOCOL:
        await splice(job.stream, way.stream, job.unread, host.unread)


async def _pass_body(job: HttpEnd, host: HttpEnd) -> None:
    while job.state.their_state is h11.SEND_BODY:
        event = await job.receive()
        try:
            # Trailers are dropped: they would be headers that `_end_to_end` never saw.
            await host.send(event if isinstance(event, h11.Data) else h11.EndOfMessage())
        except trio.BrokenResourceError:
            return  # The host has stopped reading, and its answer says why.


async def _pass_response(job: HttpEnd, host: HttpEnd, way: Way) -> str | None:
    """Returns why there is no response, if there is none."""
    while True:
        try:
            head = await host.receive()
        except BROKEN:
            return "it gave no HTTP answer"
        if not isinstance(head, h11.InformationalResponse):
            break
        switching = head.status_code == 101
        if job.state.their_http_version != b"1.0":
            headers = _end_to_end(head) + (_WEBSOCKET if switching else [])
            await job.send(
                h11.InformationalResponse(status_code=head.status_code, reason=head.reason, headers=headers)
            )
        if switching:
            return None
    assert isinstance(head, h11.Response)
    # A proxy's own error page may quote the request, with the node's credentials in it.
    if way.forwarder is not None and (head.status_code == 407 or b"x-squid-error" in dict(head.headers)):
        return complaint(head.status_code)
    await job.send(h11.Response(status_code=head.status_code, reason=head.reason, headers=_end_to_end(head)))
    while isinstance(event := await host.receive(), h11.Data):
        await job.send(event)
    await job.send(h11.EndOfMessage())
    return None


def _end_to_end(head: h11.Request | h11.Response | h11.InformationalResponse) -> Headers:
    listed = b",".join(value for name, value in head.headers if name == b"connection").lower()
    dropped = (_HOP_BY_HOP | {name.strip() for name in listed.split(b",")}) - _FRAMING
    if b"transfer-encoding" in dict(head.headers):
        dropped.add(b"content-length")  # Two framings are how a second request is smuggled.
    return [
        (name, value)
        for name, value in head.headers.raw_items()
        if name.lower() not in dropped and not name.lower().startswith((b"proxy-auth", b"proxy-connection"))
    ]


async def _decline(job: HttpEnd, request: h11.Request | None, status: int, reason: str) -> None:
    """Some tools show only the status line, and some only the body, so both give the reason."""
    text = f"Moorage: {reason}".encode()
    headers = [
        ("Content-Type", "text/plain"),
        ("Content-Length", str(len(text) + 1)),
        ("Connection", "close"),
    ]
    await job.send(h11.Response(status_code=status, reason=text, headers=headers))
    if request is None or request.method != b"HEAD":
        await job.send(h11.Data(text + b"\n"))
    await job.send(h11.EndOfMessage())
