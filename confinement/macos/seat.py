"""What one sandbox's commands have in common."""

import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager

import trio
from attrs import define, field

from moorage.confinement.interface import Policy, SandboxError
from moorage.confinement.macos.lifeline import Lifeline
from moorage.confinement.macos.listener import Listener
from moorage.confinement.macos.profile import Profile
from moorage.confinement.macos.storage import Storage
from moorage.runtime.actor import ungrouped

_END_SECONDS = 60


@define
class Seat:
    policy: Policy
    profile: Profile
    marks: tuple[str, ...]
    """From the widest to this sandbox's own."""
    env: Mapping[str, str]
    storage: Storage
    lifeline: Lifeline
    listener: Listener | None
    broken: str | None = None
    busy: bool = False
    numbers: Iterator[int] = field(factory=itertools.count)

    def check_free(self, rule: str) -> None:
        if self.broken:
            raise SandboxError(self.broken)
        if self.busy:
            raise trio.BusyResourceError(rule)

    def fail(self, reason: object) -> str:
        self.broken = self.broken or f"The sandbox failed: {reason}"
        return self.broken

    def drop_waiting(self) -> None:
        if self.listener:
            self.listener.drop_waiting()

    @asynccontextmanager
    async def serving(
        self, serve: Callable[[], Awaitable[None]], stop: Callable[[], None]
    ) -> AsyncIterator[None]:
        """Run `serve` beside the body. However that is left, call `stop` and let `serve` come to its end."""
        scope = trio.CancelScope(shield=True)

        async def run() -> None:
            with scope:
                return await serve()
            self.fail(f"its processes could not be ended within {_END_SECONDS} s")

        with ungrouped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(run)
                try:
                    yield
                finally:
                    stop()
                    scope.deadline = trio.current_time() + _END_SECONDS
