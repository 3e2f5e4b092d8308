"""The scheduler's actor: it gathers events, has the desk take a turn on them, and sends what came of it.

While one turn is being synced the next one's events pile up, so the busier it is the more each commit
covers. It never waits on a send: a node that cannot keep up loses its connection.
"""

import logging
import math
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

import trio
from attrs import define, frozen

from moorage.actors.coordinator.bulletin import Bulletin
from moorage.actors.coordinator.desk import Clock, Desk, Turn
from moorage.actors.coordinator.line import Line
from moorage.actors.coordinator.record.schema import Db, atomically
from moorage.actors.coordinator.record.writer import Record, StorageError
from moorage.model.errors import MoorageError
from moorage.model.messages import FromNode, Hello
from moorage.runtime.actor import Actor
from moorage.runtime.blobs import BlobStore
from moorage.runtime.mailbox import Mailbox, Request

log = logging.getLogger(__name__)

R = TypeVar("R")

STORAGE_PAUSE_SECONDS = 2


@frozen
class NodeUp:
    line: Line
    hello: Hello


@frozen
class Heard:
    line: Line
    messages: list[FromNode]


@frozen
class NodeDown:
    line: Line


@define(eq=False)
class _Call(Request[R], Generic[R]):
    action: Callable[[Desk], R]


Event = NodeUp | Heard | NodeDown | _Call[Any]


class Scheduler:
    def __init__(self, record: Record, blobs: BlobStore, bulletin: Bulletin, *, closed: bool) -> None:
        self.mailbox: Mailbox[Event] = Mailbox("the scheduler", 4096)
        self.lines: dict[str, Line] = {}
        """The current connection of each online node. Only this actor changes it."""
        self.busy = False
        self.last_busy = -math.inf
        self._record = record
        self._blobs = blobs
        self._bulletin = bulletin
        self._closed = closed

    async def call(self, action: Callable[[Desk], R]) -> R:
        """Run `action` in the next turn, and return its result once that turn is committed."""
        return await _Call(action).ask(self.mailbox)

    async def run(self, me: Actor) -> None:
        while True:
            try:
                await self._serve(me)
            except StorageError as error:  # Not a crash: the disk may well recover, and reads still work.
                log.error("%s", error)
            finally:
                while self.lines:
                    self.lines.popitem()[1].drop("the scheduler is starting again")
            await trio.sleep(STORAGE_PAUSE_SECONDS)

    async def _serve(self, me: Actor) -> None:
        epoch, clock = secrets.token_hex(8), Clock(trio.current_time(), time.time())
        desk = await self._record.write(lambda db: Desk(db, self._blobs, epoch, clock, closed=self._closed))
        fleet = desk.fleet
        me.describe = lambda: {"batches": len(fleet.batches), "leases": len(fleet.leases)}
        me.ready()
        while True:
            if self.busy:
                self.last_busy = trio.current_time()
            self.busy = bool(fleet.batches)
            events: list[Event] = []
            with trio.move_on_at(fleet.next_deadline() or math.inf):
                events = await self.mailbox.receive_all()
            events = [event for event in events if self._is_current(event)]
            desk.clock = Clock(trio.current_time(), time.time())
            try:
                turn, answers = await self._record.write(partial(_take_turn, desk, events))
            except StorageError as error:
                for event in events:
                    if isinstance(event, _Call):
                        event.refuse(error)
                raise
            for name, message in turn.messages:
                with suppress(KeyError):
                    self.lines[name].send(message)
            for answer in answers:
                answer()
            self._bulletin.post(turn.touched)

    def _is_current(self, event: Event) -> bool:
        """A node's newest connection wins, and nothing more is heard from an older one."""
        if isinstance(event, _Call):
            return True
        name = event.line.node
        if isinstance(event, NodeUp):
            if name in self.lines:
                self.lines[name].drop("the node has connected again")
            self.lines[name] = event.line
        elif self.lines.get(name) is not event.line:
            return False
        elif isinstance(event, NodeDown):
            del self.lines[name]
        return True


def _take_turn(desk: Desk, events: list[Event], db: Db) -> tuple[Turn, list[Callable[[], None]]]:
    answers: list[Callable[[], None]] = []
    for event in events:
        match event:
            case Heard(line, messages):
                desk.heard(line.node, messages)
            case NodeUp(line, hello):
                desk.node_up(line.node, hello)
            case NodeDown(line):
                desk.node_down(line.node)
            case _Call(action):
                desk.catch_up()
                try:
                    with atomically(db):
                        answers.append(partial(event.reply, action(desk)))
                except MoorageError as error:
                    answers.append(partial(event.refuse, error))
    return desk.finish_turn(), answers
