"""Supervisors, after Erlang's: start in order, restart within a budget, stop in reverse.

Each child runs in a shielded cancel scope. Cancelling a supervisor therefore does not hit all its
children at once: it reaches them one by one, last first, and a child that is tidying up can still use
the siblings that were started before it.
"""

import logging
import math
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from contextvars import copy_context
from functools import partial
from typing import Any, Literal

import trio
from attrs import define, field, frozen

from moorage.runtime.actor import Actor, become, ungrouped
from moorage.runtime.mailbox import Mailbox

log = logging.getLogger(__name__)

Restart = Literal["permanent", "transient", "temporary"]
"""Restart always; only after an error; never."""

Strategy = Literal["one_for_one", "rest_for_one"]
"""Restart the child alone; or also those started after it, which depend on it."""


class GaveUpError(Exception):
    """A supervisor spent its restart budget. The last child's error is the cause."""


@frozen
class Child:
    name: str
    run: Callable[[Actor], Awaitable[None]]
    """The actor's body. It calls `ready()` on its argument once it can be depended on."""
    mailbox: Mailbox[Any] | None = None
    restart: Restart = "permanent"
    stop_seconds: float = 30
    """How long its siblings wait for it to stop, before they are stopped regardless."""


@frozen
class Budget:
    restarts: int = 5
    period_seconds: float = 60
    first_delay_seconds: float = 0.05
    """Doubles with each restart in the period."""
    longest_delay_seconds: float = 5


@define(eq=False)
class _Run:
    child: Child
    restarts: int
    scope: trio.CancelScope = field(factory=lambda: trio.CancelScope(shield=True))
    settled: trio.Event = field(factory=trio.Event)
    """Set once the child is ready, or has ended."""
    ended: trio.Event = field(factory=trio.Event)
    error: Exception | None = None
    failed_to_start: bool = False


class Supervisor:
    def __init__(self, nursery: trio.Nursery, strategy: Strategy, budget: Budget) -> None:
        self._nursery = nursery
        self._strategy = strategy
        self._budget = budget
        self._context = copy_context()
        self._runs: dict[_Run, _Run] = {}
        """Each child's latest run, under its first run, so that a restart keeps its place in the order."""
        self._restart_times: deque[float] = deque()
        self._report_exit, self._exits = trio.open_memory_channel[tuple[_Run, _Run]](math.inf)

    async def start(self, child: Child) -> None:
        """Start a child and wait until it is ready. An error before then is raised here, not retried."""
        run = self._spawn(child)
        await run.settled.wait()
        if run.failed_to_start and run.error is not None:
            raise run.error

    def start_soon(self, child: Child) -> None:
        """Start a child without waiting. Any error of its own is handled by its restart policy."""
        self._spawn(child, awaited=False)

    def _spawn(self, child: Child, key: _Run | None = None, *, awaited: bool = True) -> _Run:
        run = _Run(child, restarts=0 if key is None else self._runs[key].restarts + 1)
        self._runs[key or run] = run
        # The supervisor's context, not the caller's, so that the child appears under the right parent.
        body = partial(self._run, key or run, run, awaited and key is None)
        self._context.run(lambda: self._nursery.start_soon(body, name=child.name))
        return run

    async def _run(self, key: _Run, run: _Run, awaited: bool) -> None:
        child = run.child
        try:
            with run.scope, become(child.name, child.mailbox, restarts=run.restarts) as actor, ungrouped():
                actor._ready = run.settled
                await child.run(actor)
        except Exception as error:
            run.error = error
            run.failed_to_start = not run.settled.is_set()
        finally:
            run.settled.set()
            run.ended.set()
        if awaited and run.failed_to_start:
            del self._runs[key]
            return
        if run.error is not None:
            log.error("%s failed", child.name, exc_info=run.error)
        if run.scope.cancel_called:
            return
        if child.restart == "permanent" or (child.restart == "transient" and run.error is not None):
            self._report_exit.send_nowait((key, run))
        else:
            del self._runs[key]

    async def _restart_children(self) -> None:
        async for key, run in self._exits:
            if self._runs.get(key) is not run:
                continue  # It was already restarted, along with an earlier sibling.
            keys = [key]
            if self._strategy == "rest_for_one":
                order = list(self._runs)
                keys = order[order.index(key) :]
            delay = self._spend_budget(run)
            await self._stop(keys)
            await trio.sleep(delay)
            for each in keys:
                if each not in self._runs:
                    continue
                if self._runs[each].child.restart == "temporary":
                    del self._runs[each]
                    continue
                again = self._spawn(self._runs[each].child, each)
                await again.settled.wait()
                if again.failed_to_start:
                    break  # Its exit is queued, and handling that restarts the rest.

    def _spend_budget(self, run: _Run) -> float:
        budget, now, times = self._budget, trio.current_time(), self._restart_times
        while times and times[0] <= now - budget.period_seconds:
            times.popleft()
        if len(times) >= budget.restarts:
            raise GaveUpError(
                f"gave up after {budget.restarts} restarts in {budget.period_seconds:g} s: "
                f"{run.child.name} {f'failed: {run.error}' if run.error else 'ended'}"
            ) from run.error
        times.append(now)
        return min(budget.first_delay_seconds * 2.0 ** (len(times) - 1), budget.longest_delay_seconds)

    async def _stop(self, keys: Sequence[_Run]) -> None:
        for key in reversed(keys):
            if (run := self._runs.get(key)) is None:
                continue
            run.scope.cancel()
            with trio.move_on_after(run.child.stop_seconds) as patience:
                await run.ended.wait()
            if patience.cancelled_caught:
                log.warning("%s did not stop within %g s", run.child.name, run.child.stop_seconds)


@asynccontextmanager
async def open_supervisor(
    strategy: Strategy = "one_for_one", budget: Budget | None = None
) -> AsyncIterator[Supervisor]:
    """Children live as long as the block. If the budget runs out, GaveUpError is raised in it."""
    with ungrouped():
        async with trio.open_nursery() as nursery:
            supervisor = Supervisor(nursery, strategy, budget or Budget())
            nursery.start_soon(supervisor._restart_children)
            try:
                yield supervisor
            finally:
                nursery.cancel_scope.cancel()
                with trio.CancelScope(shield=True):
                    # A child that is stopping may start another, so look again until none runs.
                    while live := [k for k, run in supervisor._runs.items() if not run.scope.cancel_called]:
                        await supervisor._stop(live)


async def supervise(
    children: Sequence[Child], me: Actor, strategy: Strategy = "one_for_one", budget: Budget | None = None
) -> None:
    """The body of an actor that only supervises: `Child("name", partial(supervise, children))`."""
    async with open_supervisor(strategy, budget) as supervisor:
        for child in children:
            await supervisor.start(child)
        me.ready()
        await trio.sleep_forever()
