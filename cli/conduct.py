"""Joining this process's streams, signals and terminal to a line into a session."""

import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from moorage.cli import raw_terminal
from moorage.cli.terminal import printable, screen
from moorage.model.channel_limits import PIECE_BYTES, STDERR
from moorage.runtime import system
from moorage.web.client.api import Api
from moorage.web.client.line import Ended, Line, Message

INSISTING = 3
INSISTING_SECONDS = 2
"""So many signals within this time hang up on a command that ignores them."""
TERMINATION_SECONDS = 10


def _write(stream: bytes, data: bytes) -> None:
    """Past Python's buffers, whose locks a thread must not hold when the process ends."""
    descriptor, rest = 2 if stream == STDERR else 1, memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


def _read() -> bytes:
    try:
        return system.read_stdin(PIECE_BYTES)
    except OSError:
        return b""


def fill_standard_streams() -> None:
    """Or a socket would take the number of one that is closed, and be written to in its place."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


@contextmanager
def _handling(names: str, handler: Callable[[int, Any], None] | signal.Handlers) -> Iterator[None]:
    """A signal that is ignored, as under nohup, stays so."""
    numbers = [number for name in names.split() if (number := getattr(signal, f"SIG{name}", None))]
    before = {n: signal.signal(n, handler) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def _passing_signals(line: Line) -> Callable[[int, Any], None]:
    times: list[float] = []

    def give_up(number: int) -> None:
        interrupt = KeyboardInterrupt()
        vars(interrupt)["number"] = number
        raise interrupt

    def pass_on(number: int, _: Any) -> None:
        now = time.monotonic()
        times[:] = [*(each for each in times if now - each < INSISTING_SECONDS), now]
        if not line.attached or len(times) >= INSISTING:
            give_up(number)
        line.signal(signal.Signals(number).name.removeprefix("SIG"))
        if sys.platform != "win32" and number == signal.SIGTERM:
            signal.signal(signal.SIGALRM, lambda *_: give_up(signal.SIGTERM))
            signal.alarm(TERMINATION_SECONDS)

    return pass_on


def on_pipes(
    api: Api, session: str, request: Message, *, pty: bool = False, passing_signals: bool = True
) -> Ended:
    """With `pty`, the command has one though there is no terminal here."""

    def feed() -> None:
        last = b"\n"
        while (data := _read()) and line.type(data):
            last = data
        if pty:  # Ctrl-D ends the input only at the start of a line.
            line.type(b"\x04" if last.endswith(b"\n") else b"\x04\x04")
        line.end_input()

    # In a shell's background, a read of the terminal is then an error, and does not stop the process.
    with (
        Line(api, session, request, _write) as line,
        _handling("TTIN", signal.SIG_IGN),
        _handling("INT QUIT TERM" * passing_signals, _passing_signals(line)),
    ):
        threading.Thread(target=feed, daemon=True).start()
        ended = line.wait()
    assert ended is not None
    return ended


def on_terminal(api: Api, session: str, request: Message, *, lasting: bool) -> tuple[Ended | None, str]:
    """Returns how it ended, unless the user left first, and the terminal's id."""
    keys, modes, showing = raw_terminal.Keys(), raw_terminal.Modes(), threading.Lock()

    def show(stream: bytes, data: bytes) -> None:
        lent.wait()
        with showing:
            if lent.is_set():
                modes.watch(data)
                _write(stream, data)

    def feed() -> None:
        while not keys.detached and (data := _read()):
            line.type(keys.sift(data))
        line.leave("Detach")

    def take_back() -> None:
        lent.clear()
        api.tell = screen.note
        if system.is_terminal(1) and showing.acquire(timeout=1):
            with suppress(OSError):
                _write(b"", modes.undoing() + b"\r\n" * (ended is None))

    lent, ended = threading.Event(), None
    with Line(api, session, request, show) as line, ExitStack() as stack:
        try:
            line.resize(*raw_terminal.size())
            line.wait_attached()  # Until then, Ctrl-C is this process's own.
            stack.enter_context(_handling("QUIT", signal.default_int_handler))
            stack.enter_context(system.raw_terminal(lambda: line.resize(*raw_terminal.size())))
            line.resize(*raw_terminal.size())
            stack.callback(take_back)
            api.tell = lambda text: _write(STDERR, f"\r\nmoorage: {printable(text)}\r\n".encode())
            lent.set()
            threading.Thread(target=feed, daemon=True).start()
            ended = line.wait()
        finally:
            line.leave("Detach" if lasting and ended is None else "Close")
    return ended, line.terminal
