"""Requests that leave with a credential, and answers that come back without it.

A mask is as long as what it hides, so every length that an answer states, in HTTP or inside its body, holds.
"""

import json
import ssl
import zlib
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Protocol
from urllib.parse import quote

import h11
import trio

from moorage.actors.seat.proxy.dialer import CONNECT_SECONDS, Way
from moorage.actors.seat.proxy.exchange import Headers, end_to_end, pass_body, wants_websocket
from moorage.actors.seat.proxy.streams import BROKEN, CHUNK_BYTES, HttpEnd, NoConnectionError
from moorage.actors.seat.proxy.upstream import complaint, is_own_error
from moorage.model.masking import Masker
from moorage.model.network import RefusedError, Target

_DECODED = (b"gzip", b"x-gzip", b"deflate")
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class Reader(Protocol):
    """Sees an answer, masked, just before the seat does."""

    def head(self, status: int, reason: bytes, headers: Headers) -> Headers:
        """Returns the headers to pass on."""

    def body(self, data: bytes) -> None: ...

    def end(self) -> None: ...


def masker_for(secrets: Iterable[str]) -> Masker:
    """For the secrets as they are, as a header trims them, and as a URL or JSON would quote them."""
    forms = []
    for secret in secrets:
        quoted = json.dumps(secret)[1:-1]
        forms += [secret, secret.strip(), quoted, quoted.replace("/", "\\/")]
        forms += [quote(secret, safe, errors="surrogateescape") for safe in ("", "/")]
    return Masker(forms, keep_length=True)


class Relay:
    """Holds one connection to a host, and keeps it for the job's next request."""

    def __init__(
        self, connect: Callable[[Target, bool], Awaitable[Way]], trust: Callable[[], ssl.SSLContext]
    ) -> None:
        self._connect = connect
        self._trust = trust
        self._to: tuple[Target, bool] | None = None
        self._way: Way | None = None
        self._host: HttpEnd | None = None

    def close(self) -> None:
        if self._way is not None:
            self._way.socket.close()
        self._to = self._way = self._host = None

    async def reach(self, target: Target, *, secure: bool) -> Way:
        """Raises RefusedError or NoConnectionError."""
        # A host that has something to say between requests is hanging up.
        if self._way is None or self._to != (target, secure) or self._way.socket.is_readable():
            self.close()
            self._way = await self._connect(target, not secure)
            self._to = target, secure
        return self._way

    async def exchange(
        self,
        job: HttpEnd,
        request: h11.Request,
        path: bytes,
        headers: Headers,
        masker: Masker,
        reader: Reader | None = None,
    ) -> None:
        """With the host that was last reached. Raises RefusedError or NoConnectionError, before answering."""
        assert self._to is not None and self._way is not None
        (target, secure), way, reused = self._to, self._way, self._host is not None
        head = _outgoing(request, target, secure, path, headers, way)
        host, self._host = self._host or await self._begin(target, secure, way), None
        failure, sent = None, False

        async def upload() -> None:
            nonlocal sent
            sent = await pass_body(job, host)
            # A model goes on working, and charging, until it is hung up on.
            if sent and isinstance(await job.receive(), h11.ConnectionClosed):
                nursery.cancel_scope.cancel()

        try:
            await host.send(head)
        except BROKEN:
            failure = _NO_ANSWER
        else:
            # Both at once, because a host may answer, or ask for the body, before it has been sent.
            async with trio.open_nursery() as nursery:
                nursery.start_soon(upload)
                failure = await _pass_answer(job, request, host, way, masker, reader)
                nursery.cancel_scope.cancel()
        if sent and host.state.our_state is host.state.their_state is h11.DONE and not host.unread:
            host.state.start_next_cycle()
            self._host = host
        else:
            self.close()
        if failure == _NO_ANSWER and reused:
            raise trio.BrokenResourceError  # As it would without a proxy: clients know to try afresh.
        if failure:
            raise NoConnectionError(f"{target} could not be reached: {failure}.")

    async def _begin(self, target: Target, secure: bool, way: Way) -> HttpEnd:
        if not secure:
            return HttpEnd(way.stream, h11.CLIENT)
        context = await trio.to_thread.run_sync(self._trust)
        stream = trio.SSLStream(way.stream, context, server_hostname=target.host, https_compatible=True)
        try:
            with trio.fail_after(CONNECT_SECONDS):
                await stream.do_handshake()
        except BROKEN as error:
            self.close()
            why = "the TLS handshake failed"
            if isinstance(cause := error.__cause__, ssl.SSLCertVerificationError):
                why = f"the node does not trust its certificate ({cause.verify_message.rstrip('.')})"
            raise NoConnectionError(f"{target} could not be reached: {why}.") from None
        return HttpEnd(stream, h11.CLIENT)


_NO_ANSWER = "it gave no HTTP answer"


def _outgoing(
    request: h11.Request, target: Target, secure: bool, path: bytes, headers: Headers, way: Way
) -> h11.Request:
    if request.method.upper() in (b"TRACE", b"TRACK", b"CONNECT") or wants_websocket(request):
        what = "a WebSocket" if wants_websocket(request) else request.method.decode()
        raise RefusedError(f"{target} is sent a secret, so the proxy does not pass on {what} to it.")
    authority = str(target).removesuffix(":443" if secure else ":80").encode()
    headers = [(name, value) for name, value in headers if name.lower() != b"accept-encoding"]
    headers = [(b"Host", authority), *headers, (b"Accept-Encoding", b"identity")]
    if way.forwarder is not None:
        path, headers = b"http://" + authority + path, headers + way.forwarder.headers
    try:
        return h11.Request(method=request.method, target=path, headers=headers)
    except h11.LocalProtocolError:  # Its message would quote the header.
        raise NoConnectionError(f"the credential for {target} holds what no header can.") from None


async def _pass_answer(
    job: HttpEnd, request: h11.Request, host: HttpEnd, way: Way, masker: Masker, reader: Reader | None
) -> str | None:
    """Returns why there is no answer, if there is none."""
    while True:
        try:
            head = await host.receive()
        except BROKEN:
            return _NO_ANSWER
        if not isinstance(head, h11.InformationalResponse):
            break
        if head.status_code == 100 and job.state.their_http_version != b"1.0":
            await job.send(h11.InformationalResponse(status_code=100, headers=[]))
    if not isinstance(head, h11.Response):
        return _NO_ANSWER
    if way.forwarder is not None and is_own_error(head):
        return complaint(head.status_code)

    dropped = {b"alt-svc"}  # It would offer a way round the proxy.
    stated = b",".join(value for name, value in head.headers if name == b"content-encoding")
    decoder = None
    if (coding := stated.lower()) not in (b"", b"identity"):
        if coding not in _DECODED:
            return "its answer is compressed in a way that the proxy cannot search for the secret"
        dropped |= {b"content-encoding", b"content-length"}
        decoder = _Decoder()
    headers = [(masker.whole(n), masker.whole(v)) for n, v in end_to_end(head) if n.lower() not in dropped]
    reason = masker.whole(head.reason)
    if reader is not None:
        headers = reader.head(head.status_code, reason, headers)
    unsent: list[h11.Event] = [h11.Response(status_code=head.status_code, reason=reason, headers=headers)]

    def keep(data: bytes) -> None:
        if data:
            unsent.append(h11.Data(data))
            if reader is not None:
                reader.body(data)

    # Nothing is sent while more is at hand, so that the reader hears of the end before the job can.
    while not isinstance(event := host.state.next_event(), h11.EndOfMessage):
        if isinstance(event, h11.Data):
            for piece in decoder.decode(event.data) if decoder else [bytes(event.data)]:
                if decoder is not None:
                    await job.send(*_taken(unsent))
                keep(masker.feed(piece))
        else:
            await job.send(*_taken(unsent))
            await host.fill()
    if decoder is not None:
        decoder.finish()
    keep(masker.flush())
    if reader is not None:
        reader.end()
    await job.send(*unsent, h11.EndOfMessage())
    return None


def _taken(events: list[h11.Event]) -> list[h11.Event]:
    taken, events[:] = events[:], []
    return taken


class _Decoder:
    """For a host that compresses unasked."""

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._midway = False

    def decode(self, data: bytes | bytearray) -> Iterator[bytes]:
        """In bounded pieces, for a kilobyte can stand for a megabyte."""
        piece = b""
        while data or len(piece) == CHUNK_BYTES:
            if self._zlib.eof:
                if not data:
                    return
                self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                piece = self._zlib.decompress(data, CHUNK_BYTES)
            except zlib.error:
                raise trio.BrokenResourceError("the answer is not compressed as it says") from None
            self._midway = not self._zlib.eof
            data = self._zlib.unconsumed_tail if self._midway else self._zlib.unused_data
            yield piece

    def finish(self) -> None:
        if self._midway:
            raise trio.BrokenResourceError("the answer ended early")
