"""What the CLI prints. Text that came from a job or a file name is shown, never obeyed by the terminal."""

import json
import os
import re
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any

from moorage.model.units import format_duration, format_size
from moorage.runtime import system

OWN_FAILURE = 125
"""The exit code of `run` and `map` when the failure is Moorage's, and not a job's."""
REDRAW_SECONDS = 0.1
PLAIN_PROGRESS_SECONDS = 15
"""How often progress is told when stderr is a file or a pipe."""

_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: repr(match[0])[1:-1], text)


def one_line(text: str, width: int = 80) -> str:
    text = printable(text).replace("\n", "\\n")
    return text if len(text) <= width else text[: width - 1] + "…"


def item_text(item: Any) -> str:
    values = item.values() if isinstance(item, dict) else item if isinstance(item, list) else [item]
    return " ".join(
        value if isinstance(value, str) else json.dumps(value) for value in values if value is not None
    )


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


class Screen:
    """stdout and stderr, with a status line on a terminal that steps aside for all other output."""

    def __init__(self) -> None:
        self.interactive = system.is_terminal(2) and os.environ.get("TERM") != "dumb"
        self._on_terminal = {"stdout": system.is_terminal(1), "stderr": self.interactive}
        self._showing = False
        self._mid_line = False
        self._drawn = time.monotonic()

    def write(self, stream: str, data: bytes) -> None:
        if self._on_terminal[stream]:
            self.clear()
            self._mid_line = not data.endswith(b"\n")
        try:
            if (file := getattr(sys, stream)) is not None:  # None if it was closed before the start.
                file.buffer.write(data)
                file.buffer.flush()
        except OSError as error:
            setattr(sys, stream, None)  # Or Python would try again at exit, and complain.
            kind = BrokenPipeError if system.is_broken_pipe(error) else type(error)
            raise kind(error.errno, error.strerror, stream) from None

    def say(self, text: str) -> None:
        self.write("stdout", printable(text).encode() + b"\n")

    def json(self, values: Iterable[Any]) -> None:
        if lines := "".join(json.dumps(value) + "\n" for value in values):
            self.write("stdout", lines.encode())

    def note(self, text: str) -> None:
        lines = "".join(f"moorage: {line}\n" for line in printable(text).splitlines())
        self.write("stderr", (b"\n" if self._mid_line else b"") + lines.encode())

    def table(self, head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        lines = [list(head), *([one_line(str(cell), 10_000) for cell in row] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)][:-1]
        indent = sum(widths) + 2 * len(widths)
        room = os.get_terminal_size(1).columns - indent if self._on_terminal["stdout"] else 0
        for *cells, last in lines:
            if room >= 20 and len(last) > room:
                import textwrap

                last = f"\n{' ' * indent}".join(textwrap.wrap(last, room))
            self.say("  ".join([*map(str.ljust, cells, widths), last]).rstrip())

    def status(self, fraction: float, text: str) -> None:
        now = time.monotonic()
        if not self.interactive:
            if now - self._drawn >= PLAIN_PROGRESS_SECONDS:
                self._drawn = now
                self.note(text)
        elif not self._showing or now - self._drawn >= REDRAW_SECONDS:
            filled = round(fraction * 20)
            line = f"{'━' * filled}{'·' * (20 - filled)} {text}"[
                : (os.get_terminal_size(2).columns or 80) - 1
            ]
            sys.stderr.buffer.write((b"\n" if self._mid_line else b"") + f"\r\x1b[K{line}".encode())
            sys.stderr.buffer.flush()
            self._showing, self._mid_line, self._drawn = True, False, now

    def uploading(self, sent: int, total: int) -> None:
        self.status(sent / max(total, 1), f"sending {format_size(sent)} of {format_size(total)}")
        if sent == total:
            self.clear()

    def clear(self) -> None:
        if self._showing:
            self._showing = False
            sys.stderr.buffer.write(b"\r\x1b[K")
            sys.stderr.buffer.flush()


def ago(when: float) -> str:
    return f"{format_duration(max(1, round(time.time() - when)))} ago"


screen = Screen()
