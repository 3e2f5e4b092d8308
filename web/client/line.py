"""The caller's end of a terminal, in the protocol of `model/channels.py`, through any number of channels.

One thread has the socket, and another hands output on, so a reader that is slow stalls no heartbeat and
no signal. Any thread may call the public methods.
"""

import json
import queue
import selectors
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, NamedTuple, Self

from moorage.model.channel_limits import PIECE_BYTES, SILENCE_SECONDS, STDIN, WINDOW_BYTES
from moorage.model.errors import MoorageError, ShutDownError
from moorage.model.units import format_size
from moorage.runtime import system
from moorage.web.client.api import Api
from moorage.web.client.sessions import session_path
from moorage.web.client.websocket import Websocket

FAREWELL_SECONDS = 2
"""How long the seat has to confirm a Close or a Detach. Without one, it waits out the grace."""
OPENING_TRIES = 8
LONGEST_PAUSE_SECONDS = 2
SIGNALS_KEPT = 16

Message = tuple[str, dict[str, Any]]

_FIELDS: dict[str, dict[str, type]] = {
    "Attached": {"terminal": str, "turn": int, "offset": int, "received": int},
    "Ack": {"offset": int},
    "Exited": {"code": int},
    "Refused": {"reason": str},
}
"""The coordinator hands a node's messages on unread."""


class Ended(NamedTuple):
    code: int
    detail: str


class Line:
    def __init__(
        self, api: Api, session: str, request: Message, show: Callable[[bytes, bytes], None] = lambda *_: None
    ) -> None:
        """`show` is given a stream's number and its bytes, and may block."""
        self.terminal = ""
        self.attached = False
        self._api = api
        self._path = session_path(session, "/channel")
        self._request = request
        self._show = show
        self._turn = 0
        self._arrived = self._shown = 0
        self._output: queue.SimpleQueue[tuple[bytes, int] | Ended | MoorageError | None] = queue.SimpleQueue()
        self._outcome: Ended | BaseException | None = None
        self._signals: deque[tuple[int, str]] = deque(maxlen=SIGNALS_KEPT)
        self._size: tuple[int, int] | None = None
        self._farewell = ""
        self._gone = threading.Event()
        self._news = threading.Condition()
        """For what follows, and for `terminal` and `_outcome`."""
        self._input = bytearray()
        """All that the seat has not acknowledged, which starts at `_taken`."""
        self._taken = 0
        self._input_ended = self._input_closed = False
        self._bell, self._clapper = socket.socketpair()
        self._clapper.setblocking(False)

    def __enter__(self) -> Self:
        for work in self._keep_connected, self._hand_on:
            threading.Thread(target=self._guarded, args=(work,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.leave("Close")
        self.wait_gone()
        self._output.put(None)
        self._clapper.close()

    def wait_gone(self) -> None:
        """After `leave`."""
        if self.attached:
            self._gone.wait(FAREWELL_SECONDS)

    def wait_attached(self) -> None:
        self._wait_for(lambda: self.terminal or self._outcome or self._farewell)
        if not self.terminal:
            self.wait()

    def wait(self, seconds: float | None = None) -> Ended | None:
        """Until all its output has been shown. None if it was left first, or the time ran out."""
        self._wait_for(lambda: self._outcome or self._farewell, seconds)
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome

    def _wait_for(self, condition: Callable[[], object], seconds: float | None = None) -> None:
        with self._news:
            while not self._news.wait_for(
                condition, system.LONGEST_WAIT_SECONDS if seconds is None else seconds
            ):
                if seconds is not None:
                    return

    def wait_taken(self) -> None:
        """Until the input has ended, and the seat has it all or wants no more."""
        with self._news:
            self._news.wait_for(lambda: self._deaf or (self._input_ended and not self._input))

    @property
    def _deaf(self) -> bool:
        return bool(self._input_closed or self._farewell or self._gone.is_set())

    def type(self, data: bytes) -> bool:
        """It blocks while the window is full. Returns whether more is wanted."""
        with self._news:
            self._news.wait_for(lambda: self._deaf or len(self._input) < WINDOW_BYTES)
            if self._deaf:
                return False
            self._input += data
        self._ring()
        return True

    def end_input(self) -> None:
        with self._news:
            self._input_ended = True
            self._news.notify_all()
        self._ring()

    def resize(self, rows: int, columns: int) -> None:
        self._size = rows, columns
        self._ring()

    def signal(self, name: str) -> None:
        self._signals.append((self._signals[-1][0] + 1 if self._signals else 1, name))
        self._ring()

    def leave(self, how: Literal["Close", "Detach"]) -> None:
        """Only the first call counts."""
        with self._news:
            self._farewell = self._farewell or how
            self._news.notify_all()
        self._ring()

    def _ring(self) -> None:
        with suppress(OSError):
            self._clapper.send(b".")

    def _settle(self, outcome: Ended | BaseException) -> None:
        with self._news:
            self._outcome = self._outcome or outcome
            self._news.notify_all()

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            self._settle(error)

    def _hand_on(self) -> None:
        while (item := self._output.get()) is not None:
            if isinstance(item, Ended | MoorageError):
                self._settle(item)
            elif not self._farewell:
                frame, end = item
                if frame:
                    self._show(frame[:1], frame[1:])
                self._shown = end
                self._ring()

    def _keep_connected(self) -> None:
        failures = 0
        try:
            while not self._farewell:
                connected, received = self._api.websocket(self._path, waiting=bool(self.terminal))
                try:
                    with connected:
                        self._converse(Websocket(connected, received))
                except OSError as error:
                    failures, self.attached = 1 if self.attached else failures + 1, False
                    if failures == OPENING_TRIES and not self.terminal:
                        raise MoorageError(f"the channel to the session keeps failing: {error}") from None
                    if failures == 2 and isinstance(error, _NotNowError):
                        self._api.tell(f"waiting: {error}")
                    if not self._farewell:
                        time.sleep(min(0.02 * 2 ** min(failures, 10), LONGEST_PAUSE_SECONDS))
        except ShutDownError:
            self._output.put(MoorageError("the coordinator was shut down, and the session with it"))
        except MoorageError as error:
            self._output.put(error)  # After the output that came before it.
        finally:
            self.attached = False
            self._bell.close()
            with self._news:
                self._gone.set()
                self._news.notify_all()

    def _converse(self, websocket: Websocket) -> None:
        """It ends only by an error."""
        back = "Attach", {"terminal": self.terminal, "turn": self._turn, "offset": self._arrived}
        websocket.send(json.dumps([back if self.terminal else self._request]))
        told, heard = _Told(), time.monotonic()
        with selectors.DefaultSelector() as selector:
            selector.register(self._bell, selectors.EVENT_READ)
            selector.register(websocket.socket, selectors.EVENT_READ)
            while True:
                for frame in websocket.frames():
                    heard = time.monotonic()
                    self._hear(frame, told)
                if self.attached:
                    self._speak(websocket, told)
                websocket.flush()
                if (patience := heard + SILENCE_SECONDS - time.monotonic()) <= 0:
                    raise TimeoutError("the coordinator fell silent")
                writing = selectors.EVENT_WRITE if websocket.backed_up else 0
                selector.modify(websocket.socket, selectors.EVENT_READ | writing)
                rung = any(key.fileobj is self._bell for key, _ in selector.select(patience))
                if rung and not self._bell.recv(4096):
                    raise ConnectionError("the line was left")

    def _hear(self, frame: str | bytes, told: "_Told") -> None:
        if isinstance(frame, bytes):
            self._arrived += len(frame) - 1
            self._output.put((frame, self._arrived))
            return
        try:
            self._heed(json.loads(frame), told)
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            raise MoorageError(f"the session's node broke the protocol: it sent {frame[:80]!r}") from None

    def _heed(self, messages: list[Message], told: "_Told") -> None:
        if not messages:
            told.shown = None
        for name, fields in messages:
            if not all(type(fields[each]) is kind for each, kind in _FIELDS.get(name, {}).items()):
                raise TypeError
            if name == "Attached":
                self._take_up(fields)
                told.sent = fields["received"]
            elif name == "Ack":
                with self._news:
                    if (count := fields["offset"] - self._taken) > 0:
                        del self._input[:count]
                        self._taken += count
                    self._input_closed = fields.get("closed", False)
                    self._news.notify_all()
                told.taken = fields["offset"]
            elif name == "Exited":
                self._output.put(Ended(fields["code"], str(fields.get("detail", ""))))
            elif name == "Refused":
                raise (MoorageError if fields.get("final") else _NotNowError)(fields["reason"])

    def _take_up(self, attached: dict[str, Any]) -> None:
        if self.terminal and (missed := attached["offset"] - self._arrived):
            self._api.tell(f"{format_size(missed)} of output went past the scrollback meanwhile")
        if attached["offset"] != self._arrived:
            self._arrived = attached["offset"]
            self._output.put((b"", self._arrived))
        with self._news:
            if not self.terminal:
                self._taken = attached["received"]
            self.terminal, self._turn, self.attached = attached["terminal"], attached["turn"], True
            self._news.notify_all()

    def _speak(self, websocket: Websocket, told: "_Told") -> None:
        messages: list[Message] = []
        farewell = self._farewell
        if told.shown != (shown := self._shown):
            told.shown = shown
            messages.append(("Ack", {"offset": shown}))
        if (size := self._size) and told.size != size:
            told.size = size
            messages.append(("Resize", {"rows": size[0], "columns": size[1]}))
        for serial, name in self._signals.copy():
            if serial > told.serial:
                told.serial = serial
                messages.append(("Signal", {"name": name, "serial": serial}))
        if messages:
            websocket.send(json.dumps(messages))
        with self._news:
            end = self._taken + len(self._input)
            while (count := min(end - told.sent, told.taken + WINDOW_BYTES - told.sent, PIECE_BYTES)) > 0:
                first = told.sent - self._taken
                websocket.send(STDIN + self._input[first : first + count])
                told.sent += count
            ended = self._input_ended and told.sent == end
        for name in "EndOfInput" * ended, farewell:
            if name and name not in told.once:
                told.once.add(name)
                websocket.send(json.dumps([(name, {})]))


class _NotNowError(ConnectionError):
    """The seat is out of reach, and may come back."""


class _Told:
    """What has passed on the present channel."""

    def __init__(self) -> None:
        self.sent = self.taken = self.serial = 0
        self.shown: int | None = None
        self.size: tuple[int, int] | None = None
        self.once: set[str] = set()
