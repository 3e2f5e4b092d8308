"""The node actor: it takes attempts from its link, starts them in seats as room allows, and reports."""

import logging
import math
import secrets
import time
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from typing import Protocol

import trio
from attrs import evolve, frozen

from moorage.actors.node.cache import Cache
from moorage.actors.node.courier import Courier
from moorage.actors.node.drivers import Drivers
from moorage.actors.node.fitter import Fitter
from moorage.actors.node.guard import Guard
from moorage.actors.node.lending import Lending, hold_to_cap
from moorage.actors.node.link import RefusedError, Uplink
from moorage.actors.node.seating import Seating
from moorage.actors.node.workspaces import Workspaces
from moorage.actors.seat.job import JobRun
from moorage.actors.seat.seat import Done, Seat
from moorage.confinement.backend import open_backend
from moorage.confinement.interface import Backend
from moorage.confinement.probe import measure
from moorage.model.allotment import doubt_seconds
from moorage.model.backlog import Attempt, Backlog
from moorage.model.guests import KINDS
from moorage.model.jobs import Outcome
from moorage.model.messages import (
    Ack,
    ActorView,
    Assign,
    Cancel,
    Discard,
    Goodbye,
    Hello,
    Leaving,
    MeasureGuests,
    OpenMirror,
    Order,
    ReadOutput,
    Recall,
    Refused,
    ShowTree,
    Stance,
    ToNode,
    Tree,
    Whereabouts,
)
from moorage.runtime.actor import Actor, ungrouped
from moorage.runtime.blobs import BlobStore
from moorage.runtime.codec import structure
from moorage.runtime.link import Connection
from moorage.runtime.mailbox import ActorDownError, Mailbox, Request
from moorage.runtime.packs import BlobError
from moorage.runtime.supervisor import Child, Supervisor, open_supervisor

log = logging.getLogger(__name__)

FAREWELL_SECONDS = 3
READERS = 32
"""How many may wait for one attempt's output. Older requests have long since timed out."""


class _Greet(Request[Hello]):
    pass


@frozen
class _Delivered:
    attempt: str
    outcome: Outcome


class _Shed:
    pass


_Message = list[ToNode] | _Delivered | _Greet | Stance | _Shed


class Ties(Protocol):
    """How a node is attached to its coordinator."""

    def dial(self, path: str) -> AbstractAsyncContextManager[Connection]: ...

    async def learn(self, whereabouts: Whereabouts) -> None: ...

    def dismissed(self, reason: str) -> None:
        """The coordinator will not have this node back, so whoever runs it should stop it."""


class Node:
    def __init__(self, folder: Path, ties: Ties, lending: Lending) -> None:
        self.mailbox: Mailbox[_Message] = Mailbox("the node", 1024)
        self._folder = folder
        self._ties = ties
        self._lending = lending

    @property
    def is_stranded(self) -> bool:
        """It runs nothing, and has no link. Ask only once it has started."""
        return not (self._jobs or self._link.connected)

    async def run(self, me: Actor) -> None:
        self._folder.mkdir(exist_ok=True)
        self._me = me
        self._jobs: dict[str, JobRun] = {}
        self._failure: Exception | None = None
        self._dispatching = True
        async with (
            open_backend(self._folder / "seats", private=self._lending.private) as backend,
            open_supervisor() as services,
        ):
            offer = self._lending.offer(self._folder, await measure(backend), backend.gpus)
            if offer.measurement.advice:
                log.warning("%s", offer.measurement.advice)
            self._backlog = backlog = Backlog(offer, secrets.token_hex(8))
            me.describe = lambda: {"queued": len(backlog.queue), "running": len(backlog.running)}
            await self._start_services(services, backend)
            lending, send = self._lending, self._link.send
            self._drivers = drivers = Drivers(
                self._folder / "guests", backend, lending.settings, services, backlog, send
            )
            self._workspaces = Workspaces(backend, drivers, self._ties.dial, send)
            self._fitter = fitter = Fitter(backend, drivers, backlog, lending, self._cache, self._courier)
            await fitter.setups.sweep()
            try:
                with ungrouped():
                    async with open_supervisor() as self._seats, trio.open_nursery() as self._errands:
                        self._seating = Seating(
                            self._seats, fitter, self._job_done, spare=2 * math.ceil(offer.cpus)
                        )
                        self._errands.start_soon(drivers.sweep)
                        me.ready()
                        try:
                            await self._dispatch()
                        finally:
                            self._dispatching = False
            except trio.Cancelled:
                with trio.move_on_after(FAREWELL_SECONDS, shield=True):
                    await self._say_goodbye()
                raise

    async def _start_services(self, services: Supervisor, backend: Backend) -> None:
        settings, folder, tell = self._lending.settings, self._folder / "cache", self.mailbox.tell
        blobs = BlobStore(folder, durable=False)
        self._courier = Courier(self._ties.dial, blobs)
        self._cache = Cache(
            folder, blobs, self._courier, settings.node_cache, backend.owner, self._backlog.upcoming
        )
        self._link = Uplink(self._ties.dial, lambda: _Greet().ask(self.mailbox), tell)
        shed = partial(tell, _Shed())
        self._guard = Guard(
            settings.owner, lambda stance: tell(Stance(*stance)), shed, lambda: bool(self._jobs)
        )
        await self._cache.sweep()
        await services.start(Child("courier", self._courier.run, self._courier.mailbox))
        await services.start(Child("cache", self._cache.run, self._cache.mailbox))
        await services.start(Child("guard", self._guard.run))
        if settings.node_memory:
            await services.start(
                Child("memory cap", partial(hold_to_cap, settings.node_memory, self._jobs, shed))
            )
        await services.start(Child("link", self._link.run))

    async def _dispatch(self) -> None:
        backlog = self._backlog
        while True:
            messages: list[_Message] = []
            with trio.move_on_at(self._deadline()) as self._alarm:
                messages = await self.mailbox.receive_all()
            if self._failure:
                raise self._failure
            now, mode = trio.current_time(), backlog.mode
            for message in messages:
                self._handle(message, now)
            if backlog.mode != mode:
                self._change_mode()
            self._advance(now)

    def _deadline(self) -> float:
        return min(self._backlog.deadline(), self._seating.deadline())

    def _advance(self, now: float) -> None:
        while attempt := self._backlog.start_next(now):
            if attempt.spec.session:
                self._start_session(attempt)
            else:
                self._jobs[attempt.id] = job = JobRun(attempt, self._cache, self._courier, self._link.send)
                self._seating.seat(job)
            self._guard.wake()
        self._seating.close_idle(now)
        for news in self._backlog.news(now):
            self._link.send(news)

    def _start_session(self, attempt: Attempt) -> None:
        from moorage.actors.seat.session import SessionRun  # Most nodes start for jobs, and start sooner so.

        run = SessionRun(attempt, self._cache, self._courier, self._link.send, self._ties.dial)
        self._jobs[attempt.id] = run
        sit = partial(run.sit, self._fitter.open_place, self._workspaces, self._job_done)
        self._seats.start_soon(Child("seat", sit, restart="temporary"))

    def _job_done(self, done: Done) -> None:
        """A seat calls this, and so has its next job at once. A message each way would take three more rounds
        of the event loop, with the seat's core idle meanwhile."""
        if not self._dispatching:
            return
        try:
            self._vacate(*done, now := trio.current_time())
            if not self.mailbox:  # What waits there may be an order to stop, and `_dispatch` is about to run.
                self._advance(now)
            if (deadline := self._deadline()) < self._alarm.deadline:
                self._alarm.deadline = deadline
        except Exception as error:  # It is this actor's failure, and not the seat's.
            self._failure = error
            self._alarm.cancel()

    def _vacate(self, seat: Seat | None, job: JobRun, outcome: Outcome, now: float) -> None:
        del self._jobs[job.attempt.id]
        self._backlog.vacate(job.attempt.id)
        if outcome.reason in ("exit", "signal", "cannot_execute", "setup") and not outcome.succeeded:
            outcome = self._blame(outcome)
        if seat is not None:
            self._seating.vacate(seat, now)
        if job.pins or (self._lending.allotment and doubt_seconds(outcome)):
            self._errands.start_soon(self._deliver, job, outcome)
        else:
            self._backlog.finish(job.attempt.id, outcome, now)

    def _handle(self, message: _Message, now: float) -> None:
        backlog = self._backlog
        match message:
            case _Delivered(attempt, outcome):
                backlog.finish(attempt, outcome, now)
            case _Greet():
                self._courier.redial()
                message.reply(backlog.hello(now, time.time()))
            case Stance():
                backlog.stance = message
                self._link.send(message)
            case _Shed():
                self._shed()
            case _:
                for order in message:
                    self._obey(order, now)

    def _blame(self, failure: Outcome) -> Outcome:
        """On a broken disk every job fails, each in its own way, and none through its own fault."""
        trouble = self._cache.disk_trouble()
        return (
            evolve(failure, reason="node_fault", exit_code=None, detail=f"the node failed it: {trouble}")
            if trouble
            else failure
        )

    def _obey(self, order: ToNode, now: float) -> None:
        match order:
            case Assign():
                self._backlog.assign(order, now)
            case Ack(attempts):
                self._backlog.acknowledge(attempts)
            case Cancel(attempts):
                for doomed in self._backlog.cancel(attempts):
                    self._jobs[doomed.id].stop()
            case Recall(attempts):
                self._link.send(self._backlog.recall(attempts))
            case ShowTree(ticket):
                self._link.send(Tree(ticket, structure(self._me.statistics(), ActorView)))
            case Order(mode):
                self._backlog.order = mode
            case Discard(session):
                self._errands.start_soon(self._workspaces.discard, session)
            case OpenMirror():
                self._errands.start_soon(self._workspaces.mirrors.answer, order)
            case MeasureGuests():
                for kind in KINDS:
                    self._errands.start_soon(self._drivers.measure, kind)
            case Whereabouts():
                self._errands.start_soon(self._ties.learn, order)
            case Refused(reason, final=True):
                self._ties.dismissed(reason)
            case ReadOutput() if attempt := self._backlog.find(order.attempt):
                attempt.readers = [*attempt.readers[-READERS:], order]
                if job := self._jobs.get(attempt.id):
                    job.answer_readers()

    def _change_mode(self) -> None:
        backlog = self._backlog
        cause = backlog.stance.reason if backlog.stance.mode == "evict" else "the node was drained"
        for job in self._jobs.values():
            if backlog.mode == "evict":
                job.stop(Outcome("evicted", detail=f"it was evicted, as {cause}"))
            job.freeze(backlog.mode == "freeze")

    def _shed(self) -> None:
        """The youngest job has the least to lose, and one that may not run again goes last."""
        if alive := [job for job in reversed(self._jobs.values()) if not job.stopped]:
            victim = min(alive, key=lambda job: (job.attempt.spec.at_most_once, job.attempt.spec.priority))
            victim.stop(Outcome("node_memory", detail="it was evicted, as its node ran short of memory"))

    async def _deliver(self, job: JobRun, outcome: Outcome) -> None:
        """A result is reported only once the coordinator has the files that it names."""
        try:
            if self._lending.allotment:
                await trio.sleep(doubt_seconds(outcome))
            if job.pins:
                await self._courier.push([key for key in dict.fromkeys(job.pins) if isinstance(key, str)])
        except (RefusedError, BlobError, OSError, ActorDownError) as error:
            outcome = Outcome("node_fault", detail=f"the node could not deliver its output: {error}")
        finally:
            self._cache.unpin(job.pins)
        await self.mailbox.tell(_Delivered(job.attempt.id, outcome))

    async def _say_goodbye(self) -> None:
        """The seats are closed by now, so the coordinator need not wait out the grace period."""
        if not self._link.connected:
            return
        for news in [*self._backlog.news(trio.current_time(), everything=True), Leaving()]:
            self._link.send(news)
        async for message in self.mailbox:
            if isinstance(message, list) and Goodbye() in message:
                return
