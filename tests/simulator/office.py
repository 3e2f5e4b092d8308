"""A real desk that a test drives by hand, one turn for each call. Each returns all that was sent."""

from attrs import define, field

from moorage.actors.coordinator.desk import Clock, Desk
from moorage.actors.coordinator.record.database import atomically
from moorage.actors.coordinator.record.ids import ID_DIGITS
from moorage.actors.coordinator.record.submissions import Submission
from moorage.model.jobs import Job, Needs, Outcome, Spec
from moorage.model.messages import PROTOCOL, Assign, Finished, Hello
from tests.simulator.audit import check_counts, check_memory
from tests.simulator.coordinator import open_record, terms
from tests.simulator.scenario import offer

LEASE_SECONDS = 60
PASSED = Outcome("exit", 0, wall_seconds=10)


@define(eq=False)
class Channel:
    node: str
    key: str = "key"


@define
class Office:
    closed: bool = False
    audited: bool = True
    now: float = 0
    attempts: dict = field(factory=dict)
    """The latest of each job, which goes by its batch's name and its index, as in `a1`."""
    db: object = field(factory=open_record)
    desk: Desk = field(init=False)
    obstacle: str = ""
    """What the last submission was told."""
    _jobs: dict = field(factory=dict)
    _ids: dict = field(factory=dict)
    _channels: dict = field(factory=dict)
    _serial: int = 0

    def __attrs_post_init__(self):
        self.desk = Desk(self.db, terms(LEASE_SECONDS, closed=self.closed), "e", Clock(0, 0))

    def turn(self, action=lambda desk: None):
        """Messages come back as text, such as `A: Assign a1 a2`."""
        self.desk.clock = Clock(self.now, self.now)
        with atomically(self.db):
            action(self.desk)
            messages = self.desk.finish_turn().messages
        if self.audited:
            check_counts(self.db)
            leases = {
                row[2]: row for row in self.db.execute("SELECT batch, position, attempt, node FROM leases")
            }
            jobs = self.db.execute("SELECT batch, position, state, failures, losses FROM jobs").fetchall()
            check_memory(self.desk, leases, jobs)
        return [f"{channel.node}: {self._describe(message)}" for channel, message in messages]

    def _describe(self, message):
        if isinstance(message, Assign):
            given = {f"{message.spec.command[0]}{job.index}": job.attempt for job in message.jobs}
            self.attempts |= given
            self._jobs |= {attempt: job for job, attempt in given.items()}
            return " ".join(["Assign", *given])
        jobs = (self._jobs.get(attempt, "unknown") for attempt in getattr(message, "attempts", ()))
        return " ".join([type(message).__name__, *jobs])

    def join(self, name, cpus=1, *, instance="i", holding=(), **lent):
        self._serial += 1
        return self.greet(name, Hello(PROTOCOL, instance, offer(cpus, **lent), tuple(holding), self._serial))

    def greet(self, name, hello):
        self._channels[name] = channel = Channel(name)
        return self.turn(lambda desk: desk.node_up(channel, hello))

    def drop(self, name):
        return self.turn(lambda desk: desk.node_down(self._channels[name]))

    def wait(self, seconds):
        self.now += seconds
        return self.turn()

    def submit(self, name, count=1, needs=None, **terms):
        key = f"{len(self._ids) + 1:0{ID_DIGITS}x}".ljust(32, "0")
        self._ids[name] = key[:ID_DIGITS]
        piece = Submission(
            key, Spec((name,), needs=needs or Needs(), **terms), count, 1, [0] * count, [Job()] * count
        )
        return self.turn(lambda desk: setattr(self, "obstacle", desk.submit("ann", piece)))

    def cancel(self, name):
        return self.turn(lambda desk: desk.cancel("ann", self._ids[name]))

    def say(self, name, *messages):
        return self.turn(lambda desk: desk.heard(self._channels[name], messages))

    def finish(self, name, job, outcome=PASSED):
        return self.say(name, Finished(self.attempts[job], outcome))

    def jobs(self):
        """Each one's final state, or the node that holds it, or `queued`."""
        names = {batch_id: name for name, batch_id in self._ids.items()}
        query = """SELECT id, position, coalesce(jobs.state, node, 'queued')
            FROM jobs JOIN batches ON number = batch LEFT JOIN leases USING (batch, position)"""
        return {f"{names[batch]}{index}": where for batch, index, where in self.db.execute(query)}

    def results(self):
        """Of every attempt that counted, in order."""
        query = "SELECT node, outcome ->> 'reason' FROM results ORDER BY seq"
        return [row[:] for row in self.db.execute(query)]

    def tallies(self):
        return [row[:] for row in self.db.execute("SELECT failures, losses FROM jobs")]
