"""What the node keeps for a Job Object by looking: its time, its disk, its freeze, and word of its memory."""

import sys

assert sys.platform == "win32"

import math
import time
from collections.abc import Callable

import trio

from moorage.confinement.posix.limits import pause_for
from moorage.confinement.windows.endings import Verdict
from moorage.confinement.windows.jobs import JobObject

_LOOK_SECONDS = 0.05
# Each thread is stopped a moment after it was told to, and its time is counted in ticks of 16 ms.
_FROZEN_CPU_SECONDS = 1.0


class Watch:
    def __init__(self, job: JobObject, stop: Callable[[Verdict], None]) -> None:
        self._job, self._stop = job, stop
        self._clock = trio.CancelScope()
        self._left_seconds = math.inf
        self._cpu_when_frozen = 0.0
        self._changed = trio.Event()
        self.frozen = False

    def freeze(self, frozen: bool) -> None:
        if frozen == self.frozen:
            return
        self.frozen = frozen
        if frozen:
            self._left_seconds, self._clock.deadline = self._clock.deadline - trio.current_time(), math.inf
            self._job.freeze()
            self._cpu_when_frozen = self._job.cpu_seconds()
        else:
            self._job.thaw()
            self._clock.deadline = trio.current_time() + self._left_seconds
        self._changed.set()

    def start_clock(self, seconds: float | None, nursery: trio.Nursery) -> None:
        async def keep_time() -> None:
            with self._clock:
                await trio.sleep_forever()
            self._stop(Verdict("timeout", 124, f"it ran past its limit of {seconds:g} s"))

        if seconds is not None:
            self._clock.deadline = trio.current_time() + seconds
            nursery.start_soon(keep_time)

    async def keep_frozen(self) -> None:
        """Suspension is of one process at a time, so one that was missed could resume the others."""
        while True:
            await self._changed.wait()
            self._changed = trio.Event()
            while self.frozen:
                self._job.freeze()
                if self._job.cpu_seconds() - self._cpu_when_frozen > _FROZEN_CPU_SECONDS:
                    self._stop(Verdict("killed", 137, "it kept running while it was frozen"))
                await trio.sleep(_LOOK_SECONDS)

    async def keep_memory(self, look: Callable[[], None]) -> None:
        """Windows holds the limit by itself. This only learns that it had to."""
        while True:
            await trio.sleep(_LOOK_SECONDS)
            look()

    async def keep_disk(self, headroom: Callable[[], int], verdict: Verdict, rest_ratio: float = 0) -> None:
        """`headroom` blocks, and is negative once the limit is passed."""
        while True:
            began = time.monotonic()
            if (room := await trio.to_thread.run_sync(headroom)) < 0:
                return self._stop(verdict)
            took = time.monotonic() - began
            await trio.sleep(max(pause_for(room, took), _LOOK_SECONDS, took * rest_ratio))
