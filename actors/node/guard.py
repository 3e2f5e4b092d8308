"""The guard actor: it watches the machine for its owner, and tells the node what it may do."""

import logging
import math
from collections.abc import Awaitable, Callable

import trio

from moorage.actors.node.sensors import Sensors
from moorage.model import protection
from moorage.model.owner_rules import OwnerRules
from moorage.model.protection import RUN, Courtesy, Pressure, Stance
from moorage.runtime.actor import Actor, ungrouped

log = logging.getLogger(__name__)

BUSY_MEMORY_SECONDS = 0.25
IDLE_MEMORY_SECONDS = 2
BUSY_SIGNS_SECONDS = 2
IDLE_SIGNS_SECONDS = 5


class Guard:
    def __init__(
        self,
        rules: OwnerRules,
        on_stance: Callable[[Stance], Awaitable[None]],
        shed: Callable[[], Awaitable[None]],
        busy: Callable[[], bool],
    ) -> None:
        """`shed` evicts one job. `busy` says whether the node holds any, frozen ones included."""
        self._rules = rules
        self._on_stance = on_stance
        self._shed = shed
        self._busy = busy
        # These outlive a restart, which must not thaw jobs early or put off their eviction.
        self._courtesy = Courtesy()
        self._pressure = Pressure()
        self._stance: Stance | None = None
        self._roused = trio.Event()
        self._dozing = False

    def wake(self) -> None:
        """Say that the node has gone from idle to busy."""
        if self._dozing:
            self._roused.set()

    async def run(self, me: Actor) -> None:
        self._sensors = Sensors(self._rules)
        with ungrouped():
            async with trio.open_nursery() as nursery:
                if self._rules.minds_more_than_memory:
                    await self._read_signs()
                    # A task of its own, so that a sensor that hangs does not blind the memory guard.
                    nursery.start_soon(self._watch_signs)
                await self._decide()
                me.describe = self._describe
                me.ready()
                while True:
                    await self._rest()
                    await self._decide()

    def _describe(self) -> dict[str, object]:
        return {**(self._stance or RUN)._asdict(), "reserve_bytes": self._pressure.reserve}

    async def _rest(self) -> None:
        # Going by the last reading too keeps a node that runs many short jobs from being woken for each.
        self._dozing = not (self._pressure.busy or self._busy())
        if not self._dozing:
            seconds = BUSY_MEMORY_SECONDS
        elif self._rules.keep_free or self._stance != RUN:
            seconds = IDLE_MEMORY_SECONDS
        else:
            seconds = math.inf  # the default reserve gives way to an idle machine, so there is nothing to see
        with trio.move_on_after(seconds):
            await self._roused.wait()
        self._roused = trio.Event()

    async def _decide(self) -> None:
        now, sensors = trio.current_time(), self._sensors
        self._pressure, shed = protection.heed_memory(
            self._rules, self._pressure, sensors.machine_memory(), sensors.cgroup_memory(), self._busy(), now
        )
        stance = protection.stance(self._rules, self._courtesy, self._pressure, now)
        # The stance goes first, or the node would fill the place of the job that it sheds.
        if stance != self._stance:
            if stance != (self._stance or RUN):
                log.info("%s", "taking jobs again" if stance == RUN else f"{stance.mode}: {stance.reason}")
            await self._on_stance(stance)
            self._stance = stance
        if shed:
            log.warning("evicting a job: %s", protection.LOW_MEMORY)
            await self._shed()

    async def _watch_signs(self) -> None:
        while True:
            await trio.sleep(BUSY_SIGNS_SECONDS)
            if not self._busy():
                await trio.sleep(IDLE_SIGNS_SECONDS - BUSY_SIGNS_SECONDS)
            before = self._courtesy
            await self._read_signs()
            if self._courtesy != before:
                self._roused.set()

    async def _read_signs(self) -> None:
        signs = await trio.to_thread.run_sync(self._sensors.signs, abandon_on_cancel=True)
        self._courtesy = protection.heed_owner(self._rules, self._courtesy, signs, trio.current_time())
