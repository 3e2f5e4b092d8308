"""Hold a job, or all of a lodging's tenants together, to limits that macOS does not keep: look, then kill."""

import math
import signal
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import trio

from moorage.confinement.interface import Exit
from moorage.confinement.macos import darwin, family
from moorage.confinement.macos.resident import KILLED, Resident, Verdict
from moorage.confinement.macos.seat import Seat
from moorage.confinement.posix.disk import UNMEASURABLE_BYTES
from moorage.confinement.posix.limits import FASTEST_BYTES_PER_SECOND, over_memory, pause_for, size_text

_T = TypeVar("_T")

_FROZEN_LOOK_SECONDS = 0.05
# A few looks may find a process that was still on its way to a stop.
_MAX_ESCAPES = 20
# What a lodging that starts over its disk limit may add: a shell's history, or git's index.
_DISK_GRACE_BYTES = 16 << 20
# A workspace can take seconds to walk. While its file system is not filling, the rest is this much longer.
_CALM_REST_RATIO = 50


class Limits(NamedTuple):
    memory_bytes: int | None
    disk_bytes: int | None
    timeout_seconds: float | None = None


class _Sample(NamedTuple):
    processes: int
    cpu_seconds: float
    memory_bytes: int
    nameless_bytes: int
    buried_seconds: float


class Watch:
    def __init__(self, seat: Seat, limits: Limits) -> None:
        self._seat, self._limits = seat, limits
        self._family = family.Family(seat.marks[-1])
        self.residents: set[Resident] = set()
        self.verdict: Verdict | None = None
        self.cpu_seconds = 0.0
        self.peak_bytes = 0
        self._buried_seconds = 0.0
        self._burials = 0
        self._started = self._stirred = trio.current_time()
        self._frozen_since: float | None = None
        self._frozen_seconds = 0.0
        self._escapes = 0
        self._stopped = False
        self._last = _Sample(0, 0.0, 0, 0, 0.0)
        self._ceiling_bytes = limits.disk_bytes or 0
        self._thawed, self._roused = trio.Event(), trio.Event()
        self._thawed.set()

    def stop(self, verdict: Verdict = KILLED) -> None:
        """Have `run` end every process. The first reason is the one that is reported."""
        self.verdict = self.verdict or verdict
        for resident in self.residents:
            resident.stop(self.verdict)
        self._roused.set()

    def freeze(self, frozen: bool) -> None:
        now = trio.current_time()
        if frozen and self._frozen_since is None:
            self._frozen_since, self._escapes, self._thawed = now, 0, trio.Event()
        elif self._frozen_since is not None and not frozen:
            self._frozen_seconds += now - self._frozen_since
            self._frozen_since = None
            self._thawed.set()
        self._roused.set()

    async def thawed(self) -> None:
        """A launcher waits here for its command, so nothing starts in a freeze."""
        while not self._thawed.is_set():
            await self._thawed.wait()
        self._stirred = trio.current_time()
        self._roused.set()

    def bury(self, resident: Resident, outcome: Exit | str) -> None:
        self.residents.remove(resident)
        self._burials += 1
        if isinstance(outcome, Exit):
            self._buried_seconds += outcome.cpu_seconds
            living = sum(darwin.usage(each.pid)[0] for each in self.residents)
            self.cpu_seconds = max(self.cpu_seconds, self._buried_seconds + living)
            self.peak_bytes = max(self.peak_bytes, outcome.peak_memory_bytes or 0)
        else:
            self._seat.fail(outcome)
            self.stop()

    async def allow_for_workspace(self) -> None:
        """Before a lodging's first command."""
        if (limit := self._limits.disk_bytes) is not None:
            used = await _apart(self._seat.storage.measure)
            if limit < used < UNMEASURABLE_BYTES:
                self._ceiling_bytes = used + _DISK_GRACE_BYTES

    async def run(self) -> None:
        """Until there is a verdict, and then until every process is dead or the sandbox is broken."""
        async with trio.open_nursery() as nursery:
            if self._limits.disk_bytes is not None:
                nursery.start_soon(self._watch_disk)
            try:
                while not self.verdict:
                    self._roused = trio.Event()
                    with trio.move_on_at(await self._look()):
                        await self._roused.wait()
                await self._take_sample()  # Orphans are reaped by launchd, so this is their last count.
            except OSError as error:
                self._seat.fail(error)
                self.stop()
            try:
                await _apart(lambda: family.end(self._seat.marks[-1]))
            except OSError as error:
                self._seat.fail(error)
            nursery.cancel_scope.cancel()

    async def disk_verdict(self) -> Verdict | None:
        """Once every process is dead."""
        if (limit := self._limits.disk_bytes) is None or await _apart(self._seat.storage.measure) <= limit:
            return None
        return self._over_disk()

    async def _look(self) -> float:
        """Return when to look again."""
        began, before, was_stopped = trio.current_time(), self._last, self._stopped
        sample = await self._take_sample()
        now, cap, memory_bytes = (
            trio.current_time(),
            self._seat.policy.max_processes,
            self._limits.memory_bytes,
        )
        # A tenant that is killed or hung up on in a freeze has to run in order to end.
        if was_stopped and self._stopped and sample.buried_seconds == before.buried_seconds:
            self._escapes += sample.cpu_seconds > before.cpu_seconds
        if now >= self._deadline():
            self.stop(("timeout", 124, f"it ran past its limit of {self._limits.timeout_seconds:g} s"))
        elif self._escapes > _MAX_ESCAPES:
            self.stop(("killed", 137, "it kept running while it was frozen"))
        elif sample.processes > cap:
            self.stop(("killed", 137, f"it had more than its limit of {cap} processes"))
        elif memory_bytes is not None and sample.memory_bytes > memory_bytes:
            self.stop(("out_of_memory", 137, over_memory(memory_bytes)))
        # With no limit near, look often while a command is young, so that a short one is seen at all.
        headroom = int((now - self._stirred) * FASTEST_BYTES_PER_SECOND)
        if memory_bytes is not None:
            headroom = min(headroom, memory_bytes - sample.memory_bytes)
        pause = pause_for(headroom, now - began)
        return min(now + (min(pause, _FROZEN_LOOK_SECONDS) if self._stopped else pause), self._deadline())

    async def _take_sample(self) -> _Sample:
        launched = {each.pid: each for each in self.residents if each.launched}
        waiting = {each.pid for each in self.residents if not each.launched}
        frozen, was_stopped, buried = self._frozen_since is not None, self._stopped, self._buried_seconds

        def take() -> _Sample:
            self._seat.lifeline.secure()
            everyone = self._family.members(launched)
            members = [pid for pid in everyone if pid not in waiting]
            if frozen:
                family.send(members, signal.SIGSTOP)
            elif was_stopped:  # A launcher that started during a look was stopped with the rest.
                family.send(everyone, signal.SIGCONT)
            usages = {pid: darwin.usage(pid) for pid in members}
            for pid in usages.keys() & launched.keys():
                launched[pid].seen_bytes = max(launched[pid].seen_bytes, usages[pid][1])
            seconds = sum(cpu for cpu, _ in usages.values())
            nameless: dict[tuple[int, int], int] = {}
            for pid in members if self._limits.disk_bytes is not None else ():
                nameless |= darwin.nameless_files(pid)
            memory = sum(size for _, size in usages.values())
            return _Sample(len(members), buried + seconds, memory, sum(nameless.values()), buried)

        self._last = sample = await _apart(take)
        self._stopped = frozen
        self.cpu_seconds = max(self.cpu_seconds, sample.cpu_seconds)
        self.peak_bytes = max(self.peak_bytes, sample.memory_bytes)
        return sample

    async def _watch_disk(self) -> None:
        """In a task of its own, so that a long walk does not put off the other looks."""
        limit, storage = self._limits.disk_bytes, self._seat.storage
        assert limit is not None
        try:
            while not self.verdict:
                began, free, activity = trio.current_time(), storage.free_bytes(), (self._last, self._burials)
                used = await _apart(storage.measure) + self._last.nameless_bytes
                self._ceiling_bytes = max(limit, min(self._ceiling_bytes, used + _DISK_GRACE_BYTES))
                if (headroom := self._ceiling_bytes - used) < 0:
                    return self.stop(self._over_disk())
                took = trio.current_time() - began
                await trio.sleep(pause_for(headroom, took))
                while activity == (self._last, self._burials):  # noqa: ASYNC110 (Nothing has run since.)
                    await trio.sleep(pause_for(headroom, took))
                while trio.current_time() < began + took * _CALM_REST_RATIO:
                    if any(
                        was - now > headroom / 2 for was, now in zip(free, storage.free_bytes(), strict=True)
                    ):
                        break
                    await trio.sleep(pause_for(headroom, 0))
        except OSError as error:
            self._seat.fail(error)
            self.stop()

    def _over_disk(self) -> Verdict:
        size = size_text(self._limits.disk_bytes or 0)
        return "out_of_disk", 137, f"it held more than its limit of {size} on disk"

    def _deadline(self) -> float:
        if self._limits.timeout_seconds is None or self._frozen_since is not None:
            return math.inf
        return self._started + self._frozen_seconds + self._limits.timeout_seconds


async def _apart(work: Callable[[], _T]) -> _T:
    """In a thread that waits for none of the node's others, which may all be moving files."""
    return await trio.to_thread.run_sync(work, limiter=trio.CapacityLimiter(1))
