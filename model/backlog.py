"""A node's account of the attempts that it holds: what to start, what to give back, and when to report.

Like the scheduler's rules, this neither waits nor reads a clock.
"""

from bisect import insort
from collections.abc import Iterable

from attrs import define, field

from moorage.model.jobs import Job, Outcome, Spec
from moorage.model.messages import (
    MODES,
    PROTOCOL,
    Assign,
    Finished,
    FromNode,
    Hello,
    Mode,
    Offer,
    ReadOutput,
    Returned,
    Stance,
    Started,
)
from moorage.model.placement import Load, misfit

HOLD_SECONDS = 0.05
"""How long news may wait for company while there is work queued, so that one commit covers much."""
STALE_SECONDS = 1
"""How long a prefetched attempt may wait for a slot before it goes back, in case another node is free."""


@define(eq=False)
class Attempt:
    id: str
    batch: str
    index: int
    user: str
    spec: Spec
    job: Job
    received: float
    round: int = 1
    secrets: dict[str, str] = field(factory=dict, repr=False)
    gpus: tuple[int, ...] = ()
    """Which of the node's are its own, once it has started."""
    readers: list[ReadOutput] = field(factory=list)
    """Who waits for its next output."""


class Backlog:
    def __init__(self, offer: Offer, instance: str) -> None:
        self.offer = offer
        self.queue: list[Attempt] = []
        self.running: dict[str, Attempt] = {}
        self.finishing: set[str] = set()
        """Ended, with files still on their way to the coordinator."""
        self.unacknowledged: dict[str, Finished] = {}
        self.stance = Stance()
        self.order: Mode = "run"
        self._instance = instance
        self._hellos = 0
        self._load = Load()
        self._results: list[FromNode] = []
        self._started: dict[str, None] = {}
        self._news_since: float | None = None

    @property
    def mode(self) -> Mode:
        return max(self.order, self.stance.mode, key=MODES.index)

    def find(self, attempt: str) -> Attempt | None:
        return self.running.get(attempt) or next((a for a in self.queue if a.id == attempt), None)

    def upcoming(self, attempt: str) -> Iterable[Job]:
        """The queued jobs of a running attempt's batch."""
        running = self.running.get(attempt)
        return (each.job for each in self.queue if running and each.batch == running.batch)

    def hello(self, now: float, wall_time: float) -> Hello:
        """For a new connection. What was said on the last one may not have arrived, so it is news again."""
        self._results = list(self.unacknowledged.values())
        self._started = dict.fromkeys(self.running)
        self._news_since = now - HOLD_SECONDS
        self._hellos += 1
        holding = (*(a.id for a in self.queue), *self.running, *self.finishing, *self.unacknowledged)
        return Hello(PROTOCOL, self._instance, self.offer, holding, self._hellos, self.stance, wall_time)

    def assign(self, message: Assign, now: float) -> None:
        batch, user, spec = message.batch, message.user, message.spec
        objection = misfit(needs := spec.needs, self.offer)
        if min(needs.cpus, needs.memory_bytes, needs.disk_bytes, needs.gpus) < 0:
            objection = "it reserves less than nothing"
        for each in message.jobs:
            if objection:
                self.finishing.add(each.attempt)
                self.finish(each.attempt, Outcome("unfit", detail=objection), now)
            else:
                given = Attempt(each.attempt, batch, each.index, user, spec, each.job, now, message.round)
                given.secrets = message.secrets
                insort(self.queue, given, key=lambda a: -a.spec.priority)

    def cancel(self, attempts: Iterable[str]) -> list[Attempt]:
        """Forget those that are queued, and return those that must be killed."""
        doomed = set(attempts)
        self.queue = [attempt for attempt in self.queue if attempt.id not in doomed]
        return [attempt for attempt in self.running.values() if attempt.id in doomed]

    def recall(self, attempts: Iterable[str]) -> Returned:
        wanted = set(attempts)
        unstarted = tuple(attempt.id for attempt in self.queue if attempt.id in wanted)
        self.cancel(unstarted)
        return Returned(unstarted, asked=True)

    def start_next(self, now: float) -> Attempt | None:
        if not self.queue or self._load.shortage(self.queue[0].spec.needs, self.offer):
            return None
        if self.mode != "run":
            return None
        attempt = self.queue.pop(0)
        if wanted := attempt.spec.needs.gpus:
            taken = {gpu for other in self.running.values() for gpu in other.gpus}
            attempt.gpus = tuple(gpu for gpu in range(len(self.offer.gpus)) if gpu not in taken)[:wanted]
        self.running[attempt.id] = attempt
        self._load.add(attempt.spec.needs, 1)
        self._started[attempt.id] = None
        self._note(now)
        return attempt

    def vacate(self, attempt: str) -> None:
        self._load.add(self.running.pop(attempt).spec.needs, -1)
        self._started.pop(attempt, None)
        self.finishing.add(attempt)

    def finish(self, attempt: str, outcome: Outcome, now: float) -> None:
        self.finishing.remove(attempt)
        self.unacknowledged[attempt] = result = Finished(attempt, outcome)
        self._results.append(result)
        self._note(now)

    def acknowledge(self, attempts: Iterable[str]) -> None:
        for attempt in attempts:
            self.unacknowledged.pop(attempt, None)

    def _note(self, now: float) -> None:
        if self._news_since is None:
            self._news_since = now

    def _oldest(self) -> float:
        # Each priority is in order of arrival, so with one priority the head is the oldest.
        if self.queue[0].spec.priority == self.queue[-1].spec.priority:
            return self.queue[0].received
        return min(attempt.received for attempt in self.queue)

    def deadline(self) -> float:
        """When `news` should next be asked, if nothing happens before."""
        due = float("inf") if self._news_since is None else self._news_since + HOLD_SECONDS
        return min(due, self._oldest() + STALE_SECONDS) if self.queue else due

    def news(self, now: float, *, everything: bool = False) -> list[FromNode]:
        """What to tell the coordinator now."""
        everything = everything or (bool(self.queue) and self.mode != "run")
        more_may_come = bool(self.queue) and len(self.unacknowledged) > len(self._results)
        running_low = bool(self._results) and len(self.queue) <= len(self._results) and not more_may_come
        if not (everything or running_low or now >= self.deadline()):
            return []
        messages, self._results, self._news_since = self._results, [], None
        if self._started:
            messages.append(Started(tuple(self._started)))
            self._started = {}
        if self.queue and (everything or now >= self._oldest() + STALE_SECONDS):
            messages.append(Returned(tuple(attempt.id for attempt in self.queue)))
            self.queue = []
        return messages
