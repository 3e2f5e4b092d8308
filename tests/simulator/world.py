"""Simulated time and chance, and the connections that run on them."""

import heapq
import itertools
import random
from collections import Counter

LEASE_SECONDS = 5
EPOCH_SECONDS = 1_800_000_000


class World:
    def __init__(self, seed, *, trace=False):
        self.random = random.Random(seed)
        self.now = 0.0
        self.calm = False
        """No new fault begins."""
        self.odds = {}
        """Of the faults that strike in the middle of something, by name."""
        self.reached = Counter()
        self.tracing = trace
        self.numbers = itertools.count(1)
        self._events = []

    def after(self, seconds, action, *arguments):
        self.at(self.now + seconds, action, *arguments)

    def at(self, time, action, *arguments):
        heapq.heappush(self._events, (max(time, self.now), next(self.numbers), action, arguments))

    def run(self, until):
        """Returns whether all came to rest."""
        while self._events and self._events[0][0] <= until:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        return not self._events

    def strikes(self, fault):
        if self.calm or self.random.random() >= self.odds.get(fault, 0):
            return False
        self.note(fault)
        return True

    def latency(self):
        return self.random.random() * (0.7 if self.random.random() < 0.05 else 0.02)

    def note(self, what, *particulars):
        self.reached[what] += 1
        self.trace(what, *particulars)

    def trace(self, *words):
        if self.tracing:
            print(f"{self.now:9.3f}", *words)


class Wire:
    """One connection. Each way is ordered, and None marks its end."""

    def __init__(self, world, node, coordinator):
        self.node, self.key = node.name, node.key
        self._world = world
        self._ends = {"up": coordinator.receive, "down": node.receive}
        self._arrivals = {"up": 0.0, "down": 0.0}
        self._dead = False
        self._name = f"{node.name}#{next(world.numbers)}"

    def __repr__(self):
        return self._name

    def send(self, way, frame):
        self._arrivals[way] = max(self._arrivals[way], self._world.now + self._world.latency())
        self._world.at(self._arrivals[way], self._arrive, way, frame)

    def _arrive(self, way, frame):
        if not self._dead and self._world.strikes("frame lost"):
            self.cut()
        if not self._dead:
            self._world.trace(self, way, frame or "ends")
            self._ends[way](self, frame)

    def cut(self):
        """All that is on its way is lost, and each end finds out in its own time."""
        self._dead = True
        for end in self._ends.values():
            self._world.after(self._world.random.choice((0.01, 0.5, LEASE_SECONDS / 3)), end, self, None)

    def stall(self):
        """What the node sends from now on arrives only after it has given up and dialled again."""
        patience = self._world.random.uniform(0.1, 2)
        late = self._world.now + patience + self._world.random.uniform(0, 8)
        self._arrivals["up"] = max(self._arrivals["up"], late)
        self._world.after(patience, self._ends["down"], self, None)
