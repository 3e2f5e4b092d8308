"""Supervisors, after Erlang's: start in order, restart within a budget, stop in reverse.

Each child runs in a shielded cancel scope. Cancelling a supervisor therefore does not hit all its
children at once: it reaches them one by one, last first, and a child that is tidying up can still use
the siblings that were started before it.

Each child has one task, which runs it again and again. So two runs of a child never overlap, and a child
that is slow to come back holds up only those that depend on it.
"""

import logging
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from contextvars import copy_context
from functools import partial
from itertools import dropwhile, takewhile
from typing import Any, Literal

import trio
from attrs import define, field, frozen

from moorage.runtime.actor import Actor, become, ungrouped
from moorage.runtime.mailbox import ActorDownError, Mailbox

log = logging.getLogger(__name__)

Restart = Literal["permanent", "transient", "temporary"]
"""Restart always; only after an error; never."""

Strategy = Literal["one_for_one", "rest_for_one"]
"""Restart the child alone; or also those started after it, which depend on it."""

_MOST_DOUBLINGS = 64
"""Keeps the delay of a large budget within what a float can hold."""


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
    """One run of a child, with the wait that comes before it."""

    scope: trio.CancelScope = field(factory=lambda: trio.CancelScope(shield=True))
    ended: trio.Event = field(factory=trio.Event)
    doomed: bool = False
    """It is to be stopped, so neither its readiness nor its failure counts any more."""


@define(eq=False)
class _Place:
    """A child's place in the order, which it keeps through restarts."""

    child: Child
    awaited: bool
    run: _Run = field(factory=_Run)
    runs: int = 0
    recovering: bool = False
    """Under rest-for-one, later children wait until this one is ready again."""
    dismissed: bool = False
    started: trio.Event = field(factory=trio.Event)
    """Set once `start` has its answer: success, or else `refusal`."""
    refusal: Exception | None = None


class Supervisor:
    def __init__(self, nursery: trio.Nursery, strategy: Strategy, budget: Budget) -> None:
        self._nursery = nursery
        self._chained = strategy == "rest_for_one"
        self._budget = budget
        self._context = copy_context()
        self._places: dict[_Place, None] = {}
        self._waiting_their_turn = trio.lowlevel.ParkingLot()
        self._restart_times: deque[float] = deque()
        self._state: Literal["running", "stopping", "stopped"] = "running"

    async def start(self, child: Child) -> None:
        """Start a child and wait until it is ready. An error before then is raised here, not retried.
        If this is cancelled, the child is stopped."""
        await trio.lowlevel.checkpoint_if_cancelled()
        place = self._add(child, awaited=True)
        try:
            await place.started.wait()
        except BaseException:
            if place.refusal is not None:
                log.error("%s failed", child.name, exc_info=place.refusal)
            await self._dismiss(place)
            raise
        if place.refusal is not None:
            raise place.refusal

    def start_soon(self, child: Child) -> None:
        """Start a child without waiting. Any error of its own is handled by its restart policy."""
        self._add(child, awaited=False)

    def _add(self, child: Child, *, awaited: bool) -> _Place:
        place = _Place(child, awaited)
        # The supervisor's context, not the caller's, so that the child appears under the right parent.
        self._context.run(lambda: self._nursery.start_soon(self._keep, place, name=child.name))
        self._places[place] = None
        if self._state == "stopped":
            # Nobody is left to stop it. It still runs to its first checkpoint, to release what it was given.
            place.run.doomed = True
            place.run.scope.cancel()
        return place

    async def _keep(self, place: _Place) -> None:
        child, delay = place.child, None
        try:
            while True:
                error = await self._run(place, delay)
                doomed, delay = place.run.doomed, None
                if place.awaited and not place.started.is_set() and not doomed:
                    place.refusal = error
                    place.started.set()
                    if error is not None:
                        return
                if error is not None:
                    log.error("%s failed", child.name, exc_info=error)
                if place.dismissed or self._state != "running" or not _runs_again(place, error):
                    return
                place.run, place.recovering = _Run(), self._chained
                if not doomed:
                    delay = self._spend_budget(child, error)
                    await self._stop_those_after(place)
        finally:
            del self._places[place]
            place.run.ended.set()
            self._waiting_their_turn.unpark_all()
            if not place.started.is_set():
                place.refusal = ActorDownError(f"{child.name} was stopped before it was ready")
                place.started.set()

    async def _run(self, place: _Place, delay: float | None) -> Exception | None:
        child, run = place.child, place.run
        try:
            with ungrouped(), run.scope:
                if delay is not None:
                    await trio.sleep(delay)
                while self._must_wait(place):
                    place.recovering = True
                    await self._waiting_their_turn.park()
                if place.runs and (run.doomed or self._state != "running"):
                    await trio.sleep_forever()  # Its turn to be stopped is coming.
                place.runs += 1
                with become(child.name, child.mailbox, restarts=place.runs - 1) as actor:
                    actor._on_ready = partial(self._note_ready, place, run)
                    await child.run(actor)
        except Exception as error:
            return error
        finally:
            run.ended.set()
        return None

    def _note_ready(self, place: _Place, run: _Run) -> None:
        if not run.doomed:
            place.recovering = False
            place.started.set()
            self._waiting_their_turn.unpark_all()

    def _must_wait(self, place: _Place) -> bool:
        earlier = takewhile(lambda other: other is not place, self._places)
        return self._chained and any(other.recovering for other in earlier)

    def _spend_budget(self, child: Child, error: Exception | None) -> float:
        budget, now, times = self._budget, trio.current_time(), self._restart_times
        while times and times[0] <= now - budget.period_seconds:
            times.popleft()
        if len(times) >= budget.restarts:
            self._state = "stopping"
            raise GaveUpError(
                f"gave up after {budget.restarts} restarts in {budget.period_seconds:g} s: "
                f"{child.name} {'ended' if error is None else f'failed: {error}'}"
            ) from error
        doublings = min(len(times), _MOST_DOUBLINGS)
        times.append(now)
        return min(budget.first_delay_seconds * 2.0**doublings, budget.longest_delay_seconds)

    async def _stop_those_after(self, place: _Place) -> None:
        if not self._chained:
            return
        _, *later = dropwhile(lambda other: other is not place, self._places)
        # All are doomed first, since they may well fail for want of this one before their turn comes.
        for other in later:
            other.run.doomed = other.recovering = True
        for other in reversed(later):
            await _stop(other)

    async def _dismiss(self, place: _Place) -> None:
        place.dismissed = True
        await _stop(place)

    async def _shut_down(self) -> None:
        self._state = "stopping"
        # A child that is stopping may start another, so the last is looked up afresh each time.
        while last := next((place for place in reversed(self._places) if not place.dismissed), None):
            await self._dismiss(last)
        self._state = "stopped"


def _runs_again(place: _Place, error: Exception | None) -> bool:
    interrupted = place.run.scope.cancel_called
    if place.child.restart == "temporary":
        return place.runs == 0
    return place.child.restart == "permanent" or interrupted or error is not None


async def _stop(place: _Place) -> None:
    child, run = place.child, place.run
    run.doomed = True
    run.scope.cancel()
    with trio.move_on_after(child.stop_seconds, shield=True) as patience:
        await run.ended.wait()
    if patience.cancelled_caught:
        log.warning("%s did not stop within %g s", child.name, child.stop_seconds)


@asynccontextmanager
async def open_supervisor(
    strategy: Strategy = "one_for_one", budget: Budget | None = None
) -> AsyncIterator[Supervisor]:
    """Children live as long as the block. If the budget runs out, GaveUpError is raised in it."""
    with ungrouped():
        async with trio.open_nursery() as nursery:
            supervisor = Supervisor(nursery, strategy, budget or Budget())
            try:
                yield supervisor
            finally:
                await supervisor._shut_down()


async def supervise(
    children: Sequence[Child], me: Actor, strategy: Strategy = "one_for_one", budget: Budget | None = None
) -> None:
    """The body of an actor that only supervises: `Child("name", partial(supervise, children))`."""
    async with open_supervisor(strategy, budget) as supervisor:
        for child in children:
            await supervisor.start(child)
        me.ready()
        await trio.sleep_forever()
