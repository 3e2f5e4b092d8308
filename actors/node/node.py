"""The node actor: it takes attempts from its link, starts them in seats as room allows, and reports."""

import logging
import math
import os
import platform
import secrets
import shutil
from collections.abc import Sequence
from pathlib import Path

import psutil
import trio
from attrs import frozen

from moorage import __version__
from moorage.actors.node.cache import Cache
from moorage.actors.node.courier import Courier
from moorage.actors.node.link import Dial, RefusedError, Uplink
from moorage.actors.node.seating import Seating
from moorage.actors.seat.job import JobRun
from moorage.actors.seat.seat import Done
from moorage.confinement.backend import open_backend
from moorage.confinement.probe import measure
from moorage.model.backlog import Backlog
from moorage.model.controls import Measurement
from moorage.model.jobs import Outcome
from moorage.model.messages import (
    PROTOCOL,
    Ack,
    Assign,
    Cancel,
    Goodbye,
    Hello,
    Leaving,
    Offer,
    ReadOutput,
    ToNode,
)
from moorage.model.settings import Settings
from moorage.runtime.actor import Actor, ungrouped
from moorage.runtime.blobs import BlobStore
from moorage.runtime.mailbox import ActorDownError, Mailbox, Request
from moorage.runtime.packs import BlobError
from moorage.runtime.supervisor import Child, open_supervisor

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


_Message = list[ToNode] | Done | _Delivered | _Greet


def _offer(folder: Path, settings: Settings, measurement: Measurement) -> Offer:
    return Offer(
        __version__,
        platform.system().lower(),
        platform.machine(),
        settings.node_cpus or len(os.sched_getaffinity(0)),
        settings.node_memory or psutil.virtual_memory().total,
        shutil.disk_usage(folder).free,
        measurement,
    )


class Node:
    def __init__(
        self, folder: Path, dial: Dial, settings: Settings, *, private: Sequence[Path], owners_tools: bool
    ) -> None:
        """`private` paths are hidden from every job."""
        self.mailbox: Mailbox[_Message] = Mailbox("the node", 1024)
        self._folder = folder
        self._dial = dial
        self._settings = settings
        self._private = private
        self._owners_tools = owners_tools

    async def run(self, me: Actor) -> None:
        self._folder.mkdir(exist_ok=True)
        self._instance = secrets.token_hex(8)
        self._jobs: dict[str, JobRun] = {}
        async with (
            open_backend(self._folder / "seats", private=self._private) as backend,
            open_supervisor() as services,
        ):
            offer = _offer(self._folder, self._settings, await measure(backend))
            self._backlog = backlog = Backlog(offer)
            me.describe = lambda: {"queued": len(backlog.queue), "running": len(backlog.running)}
            folder = self._folder / "cache"
            blobs = BlobStore(folder, durable=False)
            self._courier = Courier(self._dial, blobs)
            self._cache = Cache(folder, blobs, self._courier, self._settings.node_cache, backend.owner)
            self._link = Uplink(self._dial, lambda: _Greet().ask(self.mailbox), self.mailbox.tell)
            await self._cache.sweep()
            await services.start(Child("courier", self._courier.run, self._courier.mailbox))
            await services.start(Child("cache", self._cache.run, self._cache.mailbox))
            await services.start(Child("link", self._link.run))
            try:
                with ungrouped():
                    async with open_supervisor() as seats, trio.open_nursery() as self._deliveries:
                        self._seating = Seating(
                            seats,
                            backend,
                            self.mailbox,
                            self._private,
                            spare=2 * math.ceil(offer.cpus),
                            owners_tools=self._owners_tools,
                        )
                        me.ready()
                        await self._dispatch()
            except trio.Cancelled:
                with trio.move_on_after(FAREWELL_SECONDS, shield=True):
                    await self._say_goodbye()
                raise

    async def _dispatch(self) -> None:
        backlog = self._backlog
        while True:
            messages: list[_Message] = []
            with trio.move_on_at(min(backlog.deadline(), self._seating.deadline())):
                messages = await self.mailbox.receive_all()
            now = trio.current_time()
            for message in messages:
                self._handle(message, now)
            while attempt := backlog.start_next(now):
                self._jobs[attempt.id] = job = JobRun(attempt, self._cache, self._courier, self._link.send)
                self._seating.seat(job)
            self._seating.close_idle(now)
            for news in backlog.news(now):
                self._link.send(news)

    def _handle(self, message: _Message, now: float) -> None:
        backlog = self._backlog
        match message:
            case Done(seat, job, outcome, reusable):
                del self._jobs[job.attempt.id]
                backlog.vacate(job.attempt.id)
                if reusable:
                    self._seating.vacate(seat)
                if job.pins:
                    self._deliveries.start_soon(self._deliver, job, outcome)
                else:
                    backlog.finish(job.attempt.id, outcome, now)
            case _Delivered(attempt, outcome):
                backlog.finish(attempt, outcome, now)
            case _Greet():
                backlog.reconnected(now)
                message.reply(Hello(PROTOCOL, self._instance, backlog.offer, backlog.holding()))
            case _:
                for order in message:
                    self._obey(order, now)

    def _obey(self, order: ToNode, now: float) -> None:
        match order:
            case Assign():
                self._backlog.assign(order, now)
            case Ack(attempts):
                self._backlog.acknowledge(attempts)
            case Cancel(attempts):
                for doomed in self._backlog.cancel(attempts):
                    self._jobs[doomed.id].stop()
            case ReadOutput() if attempt := self._backlog.find(order.attempt):
                attempt.readers = [*attempt.readers[-READERS:], order]
                if job := self._jobs.get(attempt.id):
                    job.answer_readers()

    async def _deliver(self, job: JobRun, outcome: Outcome) -> None:
        """A result is reported only once the coordinator has the files that it names."""
        try:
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
