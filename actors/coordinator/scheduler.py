"""The scheduler's actor: it gathers events, has the desk take a turn on them, and sends what came of it.

While one turn is being synced the next one's events pile up, so the busier it is the more each commit
covers. It never waits on a send: a node that cannot keep up loses its connection.
"""

import logging
import math
import secrets
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import trio

from moorage.actors.coordinator.agenda import Agenda, Call, Event, Heard, NodeDown, NodeUp
from moorage.actors.coordinator.bulletin import Bulletin
from moorage.actors.coordinator.desk import Clock, Desk, Terms, Turn
from moorage.actors.coordinator.line import Line
from moorage.actors.coordinator.record.database import Db, atomically
from moorage.actors.coordinator.record.writer import Record, StorageError
from moorage.model.errors import MoorageError
from moorage.model.fleet import Fleet
from moorage.runtime.actor import Actor
from moorage.runtime.mailbox import ActorDownError, Mailbox

log = logging.getLogger(__name__)

R = TypeVar("R")

STORAGE_PAUSE_SECONDS = 2
HELD_UP_SECONDS = 2
"""A turn this late means that the coordinator was stopped, or stuck on its disk."""


class Scheduler:
    def __init__(self, record: Record, terms: Terms, bulletin: Bulletin) -> None:
        self.mailbox: Mailbox[Event] = Mailbox("the scheduler", 4096)
        self.lines: dict[str, Line] = {}
        """The current connection of each online node. Only the desk changes it."""
        self.fleet: Fleet | None = None
        """For a glance, perhaps in mid-turn: copy a collection with `list` before walking it."""
        self.failure = -math.inf, ""
        """When it last had to start again, and why."""
        self.busy = False
        self.last_busy = -math.inf
        self._record = record
        self._terms = terms
        self._bulletin = bulletin

    async def call(self, action: Callable[[Desk[Line]], R]) -> R:
        """Run `action` in the next turn, and return its result once that turn is committed."""
        return await Call(action).ask(self.mailbox)

    async def run(self, me: Actor) -> None:
        while True:
            self._events: list[Event] = []
            try:
                await self._serve(me)
            except StorageError as error:  # Not a crash: the disk may well recover, and reads still work.
                log.error("%s", error)
                self._turn_away(error)
                with trio.move_on_after(STORAGE_PAUSE_SECONDS):
                    while True:
                        self._events = await self.mailbox.receive_all()
                        self._turn_away(error)
            finally:
                self._turn_away(ActorDownError("the scheduler is starting again"))

    def _turn_away(self, error: Exception) -> None:
        """Whatever was in hand may not have been kept, so every node must say Hello again."""
        for line in list(self.lines.values()):  # A turn that was given up on may still be changing them.
            line.drop(str(error))
        for event in self._events:
            if isinstance(event, Call):
                event.refuse(error)
            else:
                event.line.drop(str(error))
        self.lines, self._events = {}, []
        self.fleet, self.failure = None, (trio.current_time(), str(error))

    async def _serve(self, me: Actor) -> None:
        epoch, clock = secrets.token_hex(8), Clock(trio.current_time(), time.time())
        desk = await self._record.write(lambda db: Desk[Line](db, self._terms, epoch, clock))
        fleet, self.lines, agenda = desk.fleet, desk.channels, Agenda()
        me.describe = lambda: {"batches": len(fleet.batches), "leases": len(fleet.leases)}
        me.ready()
        self.fleet = fleet
        while True:
            if self.busy:
                self.last_busy = trio.current_time()
            self.busy, self._events = bool(fleet.batches), []
            deadline = fleet.next_deadline()
            if len(self.mailbox) or not agenda:
                with trio.move_on_at(math.inf if len(self.mailbox) else deadline):
                    self._events = await self.mailbox.receive_all()
            self._events = agenda.next_turn(self._events)
            desk.clock = Clock(trio.current_time(), time.time())
            if desk.clock.monotonic > deadline + HELD_UP_SECONDS:
                fleet.restart_clocks(desk.clock.monotonic)
            turn, answers = await self._record.write(partial(_take_turn, desk, self._events))
            for line, message in turn.messages:
                line.send(message)
            for answer in answers:
                answer()
            self._bulletin.post(turn.touched)


def _take_turn(desk: Desk[Line], events: list[Event], db: Db) -> tuple[Turn[Line], list[Callable[[], None]]]:
    answers: list[Callable[[], None]] = []
    for event in events:
        match event:
            case Heard(line, messages):
                desk.heard(line, messages)
            case NodeUp(line, hello):
                desk.node_up(line, hello)
            case NodeDown(line):
                desk.node_down(line)
            case Call(action):
                desk.catch_up()
                try:
                    with atomically(db):
                        answers.append(partial(event.reply, action(desk)))
                except MoorageError as error:
                    answers.append(partial(event.refuse, error))
    return desk.finish_turn(), answers
