"""JSON-RPC with one agent's process, a message to a line."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import trio

from moorage.confinement.interface import Exit, Tenant
from moorage.model import acp
from moorage.model.transcript import TurnReason
from moorage.model.units import format_size

LINE_BYTES = 16 << 20
DEPTH = 100
"""Of a message's lists and objects. Python can read some depths that it cannot then write or show."""
BRACKETS = 500_000
"""In one line. A whole line of small lists would hold the node up for seconds, and take 500 MiB."""
STRAY_LINES = 100
"""In a row. Fewer are passed over, for some agents print a banner or a warning where they should not."""
UNSENT_MESSAGES = 1024
UNSENT_BYTES = 32 << 20
STDERR_BYTES = 2000

Handler = Callable[[str, acp.Fields], Awaitable[acp.Fields | None]]
"""Given each request and notification in turn. It returns a request's result, or None for no such method."""


class GoneError(Exception):
    """The process is of no more use."""

    def __init__(self, reason: TurnReason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class DeniedError(Exception):
    """The agent answered a request with an error."""

    def __init__(self, error: acp.Fields) -> None:
        super().__init__(acp.error_text(error))
        self.error = error


class Channel:
    def __init__(self, agent: str, handler: Handler) -> None:
        self.failure: Exception | None = None
        self._heard_at = trio.current_time()
        self._agent = agent
        self._handler = handler
        self._outbox, self._unsent = trio.open_memory_channel[bytes](UNSENT_MESSAGES)
        self._unsent_bytes = 0
        self._asked = 0
        self._replies: dict[int, acp.Fields | None] = {}
        self._news = trio.Event()
        self._stderr = b""
        self._strays = 0
        self._first_stray = b""
        self._spoke = False

    async def run(self, tenant: Tenant) -> None:
        """Until the process ends or talks nonsense. Then `failure` says which."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._write, tenant.stdin)
            try:
                await self._read(tenant)
            except Exception as error:
                self.fail(error)
            nursery.cancel_scope.cancel()

    def fail(self, error: Exception) -> None:
        self.failure = self.failure or error
        self._news.set()

    def notify(self, method: str, params: acp.Fields) -> None:
        self._send({"method": method, "params": params})

    def ask(self, method: str, params: acp.Fields) -> int:
        self._asked += 1
        self._replies[self._asked] = None
        self._send({"id": self._asked, "method": method, "params": params})
        return self._asked

    async def reply_to(self, asked: int) -> acp.Fields:
        """If it is cancelled, it can be called again."""
        while (reply := self._replies[asked]) is None:
            if self.failure:
                raise self.failure
            await self._news.wait()
        if reply.get("error") is not None:
            raise DeniedError(acp.table(reply["error"]))
        return acp.table(reply.get("result"))

    async def request(self, method: str, params: acp.Fields) -> acp.Fields:
        asked = self.ask(method, params)
        try:
            return await self.reply_to(asked)
        finally:
            self.forget(asked)

    async def silence(self, seconds: float) -> None:
        heard_at = None
        while heard_at != self._heard_at:
            heard_at = self._heard_at
            await trio.sleep_until(heard_at + seconds)

    def forget(self, asked: int) -> None:
        del self._replies[asked]

    def gone(self, how: str, *, by_error: bool = False) -> GoneError:
        """Stray output is the likelier cause, unless a process that knew the protocol ended by an error."""
        if self._strays and not (by_error and self._spoke):
            return self._rubbish(f"printed {self._first_stray.decode(errors='replace')!r}, and {how}")
        return GoneError("crashed", f"{self._agent} {how}{self._last_words()}")

    def _rubbish(self, what: str) -> GoneError:
        detail = f"{self._agent} does not keep to the Agent Client Protocol: it {what}{self._last_words()}"
        return GoneError("rubbish", detail)

    def _last_words(self) -> str:
        tail = self._stderr.decode(errors="replace")
        if (
            len(self._stderr) == STDERR_BYTES
        ):  # A word that was cut could be half a secret, and escape masking.
            tail = "".join(tail.split(maxsplit=1)[1:])
        return f". Its stderr ends:\n{tail.strip()}" if tail.strip() else ""

    def _send(self, message: acp.Fields) -> None:
        line = json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"
        with suppress(trio.WouldBlock):
            if self._unsent_bytes < UNSENT_BYTES:
                self._outbox.send_nowait(line)
                self._unsent_bytes += len(line)
                return
        self.fail(self._rubbish("goes on asking, and does not read the answers"))

    async def _write(self, stdin: trio.abc.SendStream) -> None:
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):  # Its exit will say why.
            async for line in self._unsent:
                await stdin.send_all(line)
                self._unsent_bytes -= len(line)

    async def _read(self, tenant: Tenant) -> None:
        held = bytearray()
        while not isinstance(event := await tenant.receive(), Exit):
            if event.stream == "stderr":
                self._stderr = (self._stderr + event.data)[-STDERR_BYTES:]
                continue
            for after_break, piece in enumerate(event.data.split(b"\n")):
                if after_break:
                    line, held = bytes(held), bytearray()
                    await self._take(line)
                held += piece
                if len(held) > LINE_BYTES:
                    raise self._rubbish(f"printed a line of over {format_size(LINE_BYTES)}")
            if self.failure:
                return
        await self._take(bytes(held))
        if event.ending == "cannot_execute":
            mend = f"check its declaration, or run `moorage agent install {self._agent}`"
            raise GoneError("no_agent", f"{self._agent} cannot start ({event.detail}); {mend}")
        how = f"ended ({event.detail})" if event.detail else f"exited with code {event.code}"
        raise self.gone(how, by_error=event.code != 0)

    async def _take(self, line: bytes) -> None:
        if not line.strip():
            return
        if (message := _parse(line)) is None:
            self._first_stray = self._first_stray if self._strays else line.strip()[:200]
            self._strays += 1
            if self._strays > STRAY_LINES:
                raise self.gone(f"over {STRAY_LINES} more such lines")
            return
        self._strays, self._spoke, self._heard_at = 0, True, trio.current_time()
        asked: Any = message.get("id")
        if method := acp.text(message.get("method")):
            result = await self._handler(method, acp.table(message.get("params")))
            if "id" in message:
                unknown = {"error": {"code": acp.METHOD_NOT_FOUND, "message": "Method not found"}}
                self._send({"id": asked, **(unknown if result is None else {"result": result})})
        elif type(asked) is int and asked in self._replies:
            self._replies[asked] = self._replies[asked] or message
            self._news.set()
            self._news = trio.Event()


def _parse(line: bytes) -> acp.Fields | None:
    if line.count(b"[") + line.count(b"{") > BRACKETS:
        return None
    try:
        message = acp.table(json.loads(line.decode("utf-8-sig", errors="replace")))
    except (ValueError, RecursionError):
        return None
    is_rpc = message.get("jsonrpc") == "2.0" and message.keys() & {"method", "result", "error"}
    return message if is_rpc and _is_shallow(message) else None


def _is_shallow(message: acp.Fields) -> bool:
    level: list[Any] = [message]
    for _ in range(DEPTH):
        inner = (each for outer in level for each in (outer.values() if type(outer) is dict else outer))
        if not (level := [each for each in inner if each and type(each) in (dict, list)]):
            return True
    return False
