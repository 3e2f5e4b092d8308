"""The scheduler's actor without Trio: the real turn on a real record, with a disk and a process that fail."""

import math
from functools import cache
from types import SimpleNamespace

from moorage.actors.coordinator import agenda, archive
from moorage.actors.coordinator.agenda import Heard, NodeDown, NodeUp
from moorage.actors.coordinator.desk import Clock, Desk, Terms
from moorage.actors.coordinator.record.database import atomically, connect
from moorage.actors.coordinator.record.vault import Vault
from moorage.actors.coordinator.scheduler import HELD_UP_SECONDS, STORAGE_PAUSE_SECONDS, _take_turn
from moorage.model.errors import UnreachableError
from moorage.model.messages import Hello
from tests.simulator.world import EPOCH_SECONDS, LEASE_SECONDS


class Blobs(dict):
    """Enough of a store for the manifests that --after hands on."""

    def add(self, data):
        self[digest := data.hex()] = data
        return SimpleNamespace(digest=digest)

    def read(self, digest):
        return self[digest]


def terms(lease_seconds, *, closed=False):
    return Terms(Blobs(), Vault(bytes(32)), lease_seconds, closed)


@cache
def _empty_record():
    return connect(":memory:", write=True).serialize()


def open_record(image=None):
    db = connect(":memory:", write=False)
    db.deserialize(image or _empty_record())
    db.execute("PRAGMA query_only = OFF")
    return db


class Call(agenda.Call):
    def __init__(self, action, answer):
        self.action = action
        self.reply = self.refuse = answer


class _NotCommittedError(Exception):
    pass


class Coordinator:
    def __init__(self, world, truth):
        self.db = open_record()
        self.desk = None
        self.skew_seconds = 0
        self.wires = {}
        self.events = []
        self._world = world
        self._truth = truth
        self._terms = terms(LEASE_SECONDS)
        self._callers = []
        self._held = False
        self._next_turn = math.inf
        self._backup = None
        self._start()

    @property
    def _clock(self):
        return Clock(self._world.now, EPOCH_SECONDS + self._world.now + self.skew_seconds)

    @property
    def answers(self):
        return self.desk is not None and not self._held

    def when_up(self, action):
        if self.answers:
            action()
        else:
            self._callers.append(action)

    def _open_doors(self):
        callers, self._callers = self._callers, []
        for action in callers:
            self._world.after(self._world.random.uniform(0, 3), self.when_up, action)
        self._next_turn = math.inf
        self._wake(min(self._world.now if self.events else math.inf, self.desk.fleet.next_deadline()))

    def _start(self):
        with atomically(self.db):
            self.desk = Desk(self.db, self._terms, f"e{next(self._world.numbers)}", self._clock)
        self._truth.clocks_restart(hung_up=True)
        self._truth.committed(self.desk, [], [])
        self._open_doors()

    def receive(self, wire, frame):
        if wire not in self.wires:
            return
        if frame is None:
            del self.wires[wire]
            self.post(NodeDown(wire))
        else:
            self.post(NodeUp(wire, frame[0]) if isinstance(frame[0], Hello) else Heard(wire, frame))

    def post(self, event):
        self.events.append(event)
        self._wake(self._world.now + self._world.latency() * 2)

    def _wake(self, time):
        if time < self._next_turn:
            self._next_turn = time
            self._world.at(time, self._turn, time)

    def _turn(self, due):
        if due != self._next_turn or not self.answers:
            return
        world, desk, self._next_turn = self._world, self.desk, math.inf
        desk.clock = self._clock
        if world.now > desk.fleet.next_deadline() + HELD_UP_SECONDS:
            world.note("lease clocks restarted")
            desk.fleet.restart_clocks(world.now)
        try:
            with atomically(self.db):
                turn, answers = _take_turn(desk, self.events, self.db)
                if world.strikes("commit failed"):
                    raise _NotCommittedError(STORAGE_PAUSE_SECONDS)
                if world.strikes("crash before commit"):
                    raise _NotCommittedError
        except _NotCommittedError as error:
            self._truth.rolled_back()
            self.crash(*error.args)
            return
        self._truth.committed(desk, self.events, turn.messages)
        crashing = world.strikes("crash after commit")
        for wire, message in turn.messages[: world.random.randint(0, 2) if crashing else None]:
            wire.send("down", [message])
        if crashing:
            self.crash()
            return
        self.events = []
        for answer in answers:
            answer()
        self._wake(desk.fleet.next_deadline())

    def crash(self, seconds=None):
        if not self.answers:
            return False
        wires, events, self.desk, self.wires, self.events = self.wires, self.events, None, {}, []
        for wire in wires:
            if self._world.random.random() < 0.5:
                wire.cut()
            else:
                wire.send("down", None)
        for event in events:
            if isinstance(event, Call):
                event.refuse(UnreachableError())
        self._world.after(seconds or self._world.random.choice((0.1, 1, 3, 3 * LEASE_SECONDS)), self._start)
        return True

    def hold_up(self):
        """As under SIGSTOP: its monotonic clock leaps, and the nodes have given up on it meanwhile."""
        if not self.answers:
            return False
        self._held = True
        for wire in self.wires:
            wire.cut()
        self._world.after(LEASE_SECONDS + HELD_UP_SECONDS + self._world.random.uniform(0.1, 20), self._go_on)
        return True

    def _go_on(self):
        self._held = False
        self._truth.clocks_restart(hung_up=False)
        self._open_doors()

    def back_up(self):
        self._backup = self.db.serialize(), self._truth.remember()

    def restore(self):
        if self._backup is None or not self.crash():
            return False
        image, memory = self._backup
        self.db.close()
        self.db = open_record(image)
        archive.mark_restored(self.db, self._clock.wall, "admin")
        self._truth.restored(memory, self.db)
        return True
