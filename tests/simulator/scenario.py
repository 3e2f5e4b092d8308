"""One seed: a small fleet and its work, a storm of faults, and then a calm in which all must finish."""

from moorage.model.controls import ALWAYS_REQUIRED, Control, Measurement
from moorage.model.messages import Offer
from tests.simulator.audit import check_rest, demand
from tests.simulator.coordinator import Coordinator
from tests.simulator.node import Node
from tests.simulator.truth import Truth
from tests.simulator.users import Users
from tests.simulator.world import LEASE_SECONDS, World

STORM_SECONDS = 24
CALM_SECONDS = 5000
"""Enough for the longest benching, and for every job to use up its losses one after another."""
ODDS = {
    "frame lost": 0.04,
    "hello held up": 0.4,
    "answer lost": 0.2,
    "request doubled": 0.3,
    "commit failed": 0.02,
    "crash before commit": 0.02,
    "crash after commit": 0.03,
}
NODE_FAULTS = {
    "node crashed": Node.crash,
    "node stopped": Node.leave,
    "node cut off": Node.cut_off,
    "node slept": Node.sleep,
    "link half open": Node.go_half_open,
    "node broke down": Node.break_down,
    "owner came back": Node.yield_to_owner,
    "memory ran short": Node.shed,
}

_MEASUREMENT = Measurement("namespaces", {name: Control("enforced", "") for name in ALWAYS_REQUIRED})


def offer(cpus, memory_bytes=8 << 30, gpus=0):
    return Offer("0", "linux", "x86_64", cpus, memory_bytes, 1 << 40, _MEASUREMENT, ("gpu",) * gpus)


class Scenario:
    def __init__(self, seed, *, trace=False):
        self.world = world = World(seed, trace=trace)
        self._random = random = world.random
        self._truth = Truth(world)
        self._coordinator = Coordinator(world, self._truth)
        self._users = Users(world, self._truth, self._coordinator)
        # The first node fits every job, so none waits for ever.
        offers = [offer(4, gpus=2)]
        for _ in range(random.choice((0, 1, 1, 2, 2))):
            offers.append(offer(random.choice((1, 2, 4)), 4 << 30, random.randint(0, 1)))
        self._nodes = [
            Node(world, self._truth, self._coordinator, f"n{n}", each, random.choice(((), (), ("rare",))))
            for n, each in enumerate(offers)
        ]

    def run(self):
        """Returns how often each fault and path was reached."""
        world = self.world
        try:
            self._plan()
            world.run(STORM_SECONDS)
            world.calm = True
            world.note("calm")
            for node in self._nodes:
                self._users.order(node, "run")
            demand(world.run(STORM_SECONDS + CALM_SECONDS), "the fleet never came to rest")
            kinds = check_rest(self._coordinator, self._nodes, self._truth)
        finally:
            self._coordinator.db.close()
        world.reached.update({kind: count for kind, count in kinds.items() if kind.startswith("node.")})
        return world.reached

    def _plan(self):
        """Each seed has only some kinds of fault, since one kind can hide what another would show."""
        world, random, coordinator, users = self.world, self._random, self._coordinator, self._users
        world.odds = {name: odds for name, odds in ODDS.items() if random.random() < 0.5}
        faults = {
            "coordinator crashed": coordinator.crash,
            "coordinator held up": coordinator.hold_up,
            "restored": coordinator.restore,
            "date jumped": self._jump,
            "cancel": users.cancel,
            "retry": users.retry,
            "order": self._order,
            "revoke": lambda: users.revoke(random.choice(self._nodes)),
        }
        for name, fault in NODE_FAULTS.items():
            faults[name] = lambda fault=fault: fault(random.choice(self._nodes), self._spell())
        for node in self._nodes:
            node.rejoin = users.rejoin
            node.start()
        for _ in range(random.randint(2, 5)):
            world.at(random.uniform(0, STORM_SECONDS / 2), users.submit)
        world.at(random.uniform(0, STORM_SECONDS / 2), coordinator.back_up)
        for name in random.choices(
            random.sample(list(faults), random.randint(2, 8)), k=random.randint(3, 10)
        ):
            world.at(random.uniform(1, STORM_SECONDS), self._strike, name, faults[name])

    def _strike(self, name, fault):
        if fault():
            self.world.note(name)

    def _spell(self):
        return self._random.choice((0.1, LEASE_SECONDS, 2 * LEASE_SECONDS)) * self._random.uniform(0.7, 1.3)

    def _jump(self):
        self._coordinator.skew_seconds += self._random.choice((-1, 1)) * self._random.choice((60, 86400, 1e8))
        return True

    def _order(self):
        node = self._random.choice(self._nodes)
        self._users.order(node, self._random.choice(("hold", "freeze", "evict")))
        self.world.after(self._spell(), self._users.order, node, "run")
        return True
