"""Pools at a real desk, by a clock that the test moves. A table stands in for Slurm."""

from attrs import evolve

from moorage.actors.coordinator import enrolment, why
from moorage.actors.coordinator.desk import Clock, Desk
from moorage.actors.coordinator.pools import turns, views
from moorage.actors.coordinator.record import members, pools
from moorage.actors.coordinator.record.ids import resolve
from moorage.model.allocations import Timers
from moorage.model.messages import PROTOCOL, Hello, Join, Stance
from moorage.model.pools import Pool
from moorage.model.slurm import Sighting
from tests.simulator.coordinator import terms
from tests.simulator.office import LEASE_SECONDS, Channel, Office
from tests.simulator.scenario import offer

HOUR = 3600


class Quay(Office):
    def __init__(self):
        super().__init__(now=1000)
        self.slurm = {}
        """Each job's state, by its id. The first is 1."""
        self.orders = {}
        self.refusal = self.silence = ""
        self.output = "its last words"
        self.tries = []
        self.said = []
        """All that nodes were told in the rounds."""
        self._ends, self._timers = {}, Timers()

    def ask(self, action):
        answers = []
        self.said += self.turn(lambda desk: answers.append(action(desk)))
        return answers[0]

    def add(self, name="big", seconds=HOUR, replace=False, **flags):
        self.ask(lambda desk: turns.put(desk, "ann", Pool(name, seconds, **flags), replace=replace))

    def restart(self):
        self._timers = Timers()
        self.desk = Desk(
            self.db, terms(LEASE_SECONDS, closed=False), f"e{self.now:.0f}", Clock(*[self.now] * 2)
        )

    def review(self):
        return self.ask(lambda desk: turns.review(desk, self._timers, "/out", may_submit=True))

    def sbatch(self, order):
        self.slurm[job := len(self.slurm) + 1] = "PENDING"
        self.orders[job] = order
        return str(job)

    def rounds(self, count=2, seconds=1):
        for _ in range(count):
            self.now += seconds
            for order in self.review().orders:
                self.tries.append(self.now)
                job = "" if self.refusal else self.sbatch(order)
                self.ask(lambda desk: turns.submitted(desk, order.allocation.number, job, self.refusal))  # noqa: B023
            self.look()

    def look(self):
        if self.silence:
            return self.ask(lambda desk: turns.unanswered(desk, self.silence))
        found = {each.job_name: [] for account in pools.load(self.db) for each in account.allocations}
        for job, state in self.slurm.items():
            if state and (name := self.orders[job].allocation.job_name) in found:
                left = self._ends[job] - self.now if job in self._ends else None
                found[name].append(Sighting(str(job), state, left, "host" * (job in self._ends)))
        doomed, _ = self.ask(lambda d: turns.sighted(d, found, dict.fromkeys(found, self.output), self.now))
        self.slurm |= {int(job): "CANCELLED" for _, job in doomed}

    def start(self, job, seconds=None):
        self.slurm[job], self._ends[job] = "RUNNING", self.now + (seconds or self.orders[job].pool.seconds)
        self.look()

    def enrol(self, job, key=None):
        with_code = Join(self.orders[job].secret, b"", "any", False)
        return enrolment._join(with_code, key or f"key{job}", self.now, self.db).removeprefix(members.POOL)

    def hello(self, job, name, cpus=1, holding=(), stance=None, **lent):
        self._serial += 1
        self._channels[name] = channel = Channel(name, f"{members.POOL}key{job}")
        lent = evolve(offer(float(cpus)), labels={"pool": self.orders[job].pool.name}, **lent)
        hello = Hello(PROTOCOL, "i", lent, holding, self._serial, stance or Stance())
        return self.turn(lambda desk: desk.node_up(channel, hello))

    def arrive(self, job, cpus=1, seconds=None, **lent):
        """Slurm starts it, and its node joins. Returns the jobs that it is given."""
        self.start(job, seconds)
        told = self.hello(job, self.enrol(job), cpus, **lent)
        self.review()
        return [word for message in told if ": Assign " in message for word in message.split()[2:]]

    def show(self, name="big"):
        return views.detail(self.db, name, self.now, whole=True)

    def why(self, name, pool="big"):
        batch = self.desk.fleet.batches[resolve(self.db, self._ids[name]).batch["number"]]
        return views.outlooks(self.db, batch, self.now)[pool]

    def hindrances(self, name):
        return why.waiting(self.db, self.desk.fleet, resolve(self.db, self._ids[name]))["nodes"]

    def kinds(self):
        return [kind for (kind,) in self.db.execute("SELECT entry ->> 'kind' FROM ledger ORDER BY seq")]
