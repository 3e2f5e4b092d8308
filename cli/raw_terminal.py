"""Lending the user's terminal to a program in a session, and getting it back as it was."""

import os
import re
from contextlib import suppress

from moorage.model.channel_limits import LARGEST_SIZE

DETACH_KEYS = "Ctrl-\\ d"

# A program may ask the terminal for kitty's or xterm's fuller reports of keys. Kitty's add 64 to the
# modifiers under Caps Lock and 128 under Num Lock. They may tell of releases, and of Ctrl by itself.
_KEY = re.compile(
    rb"(?P<prefix>\x1c|\x1b\[(?:92(?::[\d:]{1,16})?;(?:5|69|133|197)(?::1)?u|27;5;92~))"
    rb"|(?P<d>d|\x1b\[100(?:;(?:1|129)?(?::1)?(?:;100)?)?u)"
    rb"|(?P<aside>\x1b\[(?:[\d:]{1,24};\d{1,3}:3|574(?:4[1-9]|5[0-4])(?:;[\d:]{1,5})?)u)"
    rb"|.",
    re.DOTALL,
)
_MODE = re.compile(rb"\x1b\[\?([\d;]{1,40})([hl])|\x1b\[>[\d;]{1,8}([um])")
_MODE_BYTES = 48
_USUALLY_ON = {7, 25}
"""Wrapping, and the cursor."""
_USUALLY_OFF = {1, 9, 47, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 1047, 1049, 2004, 2026}
"""Cursor keys, the mouse, focus reports, the second screen, bracketed paste, and held drawing."""


def size() -> tuple[int, int]:
    for descriptor in 1, 0, 2:
        with suppress(OSError, ValueError):
            columns, rows = os.get_terminal_size(descriptor)
            if rows and columns:
                return min(rows, LARGEST_SIZE), min(columns, LARGEST_SIZE)
    return 24, 80


class Keys:
    """Picks the detach keys out of what is typed. Their first, typed twice, is passed on once."""

    def __init__(self) -> None:
        self.detached = False
        self._held = b""

    def sift(self, typed: bytes) -> bytes:
        passed = bytearray()
        for key in _KEY.finditer(typed):
            if key["aside"]:
                passed += key[0]
            elif self._held and key["d"]:
                self.detached = True
                break
            elif key["prefix"]:
                passed += self._held
                self._held = b"" if self._held else key[0]
            else:
                passed += self._held + key[0]
                self._held = b""
        return bytes(passed)


class Modes:
    """What a program has switched. Undoing a switch that was never made could move the cursor."""

    def __init__(self) -> None:
        self._changed: set[int] = set()
        self._keyboard = False
        self._tail = b""

    def watch(self, output: bytes) -> None:
        text = self._tail + output
        self._tail = text[-_MODE_BYTES:]
        for numbers, switch, keyboard in _MODE.findall(text):
            self._keyboard |= bool(keyboard)
            for mode in {int(each) for each in numbers.split(b";") if each} & (_USUALLY_ON | _USUALLY_OFF):
                if (switch == b"h") == (mode in _USUALLY_ON):
                    self._changed.discard(mode)
                else:
                    self._changed.add(mode)

    def undoing(self) -> bytes:
        modes = (b"\x1b[?%d%s" % (n, b"h" if n in _USUALLY_ON else b"l") for n in sorted(self._changed))
        keyboard = b"\x1b[<99u\x1b[>4m" * self._keyboard
        return keyboard + b"".join(modes) + b"\x1b[m"
