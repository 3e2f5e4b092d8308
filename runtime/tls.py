"""TLS 1.3 over TCP, as the stream beneath a link.

Trio's SSLStream allows for renegotiation, in which a read may have to write and a write to read. That
costs it a lock and a checkpoint for every record of 16 KiB. TLS 1.3 has none, so here the two directions
are independent, and one read decrypts all that has come.
"""

import ssl
from contextlib import suppress
from typing import cast

import trio

RECORD_BYTES = 16 << 10
BURST_BYTES = 256 << 10
"""The most that is encrypted, or decrypted, between two checkpoints. It also bounds OpenSSL's buffers."""

_BROKEN = (ssl.SSLError, trio.BrokenResourceError, trio.ClosedResourceError)

CLOSED = "the connection closed"


def explain(error: BaseException) -> str:
    cause = error
    while isinstance(cause, BaseExceptionGroup) or cause.__cause__ is not None:
        cause = cause.__cause__ or cast(BaseExceptionGroup[BaseException], cause).exceptions[0]
    if isinstance(cause, ssl.SSLCertVerificationError):
        return f"its certificate was refused: {cause.verify_message}"
    if isinstance(cause, ssl.SSLError):
        return f"TLS failed: {(cause.reason or str(cause)).lower().replace('_', ' ')}"
    return (cause.strerror if isinstance(cause, OSError) else None) or str(cause) or CLOSED


class TlsStream(trio.abc.Stream):
    """For one reader and one writer. However it fails, a read sees the end, and `failure` tells why."""

    def __init__(self, tcp: trio.SocketStream, context: ssl.SSLContext, *, server_side: bool) -> None:
        self._tcp = tcp
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side)
        self._unread = b""
        self.failure: str | None = None
        self.received_bytes = 0
        self.allowance_bytes: int | None = None
        """All that the peer may send, if it is a stranger."""
        self.while_open = trio.CancelScope()
        """Cancelled when the stream ends."""

    async def shake_hands(self) -> bytes | None:
        """Returns the peer's certificate, if it showed one."""
        while True:
            try:
                self._tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                pass
            await self._tcp.send_all(self._outgoing.read())
            if data := await self._tcp.receive_some(RECORD_BYTES):
                self._incoming.write(data)
            else:
                self._incoming.write_eof()
        if self._tls.version() != "TLSv1.3":
            raise ssl.SSLError(None, "it does not speak TLS 1.3")
        await self._tcp.send_all(self._outgoing.read())
        return self._tls.getpeercert(True)

    def unread(self, data: bytes) -> None:
        """Have the next read return this."""
        self._unread = data

    def drop(self, reason: str | None = None) -> None:
        self.failure = self.failure or reason
        self.while_open.cancel()
        self._tcp.socket.close()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        max_bytes = min(max_bytes or RECORD_BYTES, BURST_BYTES)
        if self._unread:
            await trio.lowlevel.checkpoint()
            data, self._unread = self._unread[:max_bytes], self._unread[max_bytes:]
            return data
        try:
            data = await self._receive(max_bytes)
        except _BROKEN as error:
            self.drop(explain(error))
            return b""
        self.received_bytes += len(data)
        if self.allowance_bytes is not None and self.received_bytes > self.allowance_bytes:
            self.drop("too much data from a peer with no certificate")
            return b""
        if not data:
            self.drop()
        return data

    async def _receive(self, max_bytes: int) -> bytes:
        if self._incoming.pending or self._tls.pending():
            await trio.lowlevel.checkpoint()
            if (data := self._decrypt(max_bytes)) is not None:
                return data
        while encrypted := await self._tcp.receive_some(max(max_bytes, RECORD_BYTES)):
            self._incoming.write(encrypted)
            if (data := self._decrypt(max_bytes)) is not None:
                return data
        return b""

    def _decrypt(self, max_bytes: int) -> bytes | None:
        """None if no record is whole yet."""
        records = []
        with suppress(ssl.SSLWantReadError):
            while max_bytes and (self._incoming.pending or self._tls.pending()):
                records.append(record := self._tls.read(min(max_bytes, RECORD_BYTES)))
                if not record:  # The peer has said that it is closing.
                    break
                max_bytes -= len(record)
        return b"".join(records) if records else None

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        view = memoryview(data)
        try:
            for at in range(0, len(view) or 1, BURST_BYTES):
                self._tls.write(view[at : at + BURST_BYTES])
                await self._tcp.send_all(self._outgoing.read())
        except _BROKEN as error:
            self.drop(explain(error))
            raise trio.BrokenResourceError(self.failure) from error
        except trio.Cancelled:
            self.drop("a send was cancelled part-way")
            raise

    async def wait_send_all_might_not_block(self) -> None:
        await self._tcp.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        self.drop()
        await trio.lowlevel.checkpoint()
