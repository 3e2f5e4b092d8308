"""What lets a frame read one module. It is part of the frame's address, since a sandboxed page has no
cookies of its own and must be sent none that it could use."""

import secrets
from typing import NamedTuple

from moorage.model.access import Caller

PASS_SECONDS = 12 * 3600
PASSES_PER_USER = 100


class Pass(NamedTuple):
    module: int
    version: str
    caller: Caller
    """The pass ends with the sign-in or the token that they showed the console."""
    console: str
    frames: str
    """The two origins, as the browser knows them."""


class Passes:
    def __init__(self) -> None:
        self._issued: dict[str, tuple[Pass, float]] = {}
        """Oldest first, each with its end."""

    def issue(self, granted: Pass, now: float) -> str:
        self._issued = {key: each for key, each in self._issued.items() if each[1] > now}
        own = [key for key, (each, _) in self._issued.items() if each.caller.user == granted.caller.user]
        for key in own[: max(0, len(own) + 1 - PASSES_PER_USER)]:
            del self._issued[key]
        self._issued[key := secrets.token_urlsafe(24)] = granted, now + PASS_SECONDS
        return key

    def find(self, key: str, now: float) -> Pass | None:
        found = self._issued.get(key)
        return found[0] if found and found[1] > now else None
