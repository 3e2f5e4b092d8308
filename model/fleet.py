"""The scheduler's state and its rules: who holds which job, for how long, and which result counts.

Nothing here waits, or reads a clock. Each method is one event. What must be stored piles up in `changes`,
and what must be said in `outbox`; the caller commits the first before it sends the second.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from moorage.model.jobs import Final, Needs, Outcome, attempt_id
from moorage.model.lifecycle import NODE_REASONS, Tally, blames_the_node, judge
from moorage.model.messages import (
    Assign,
    Assignment,
    Cancel,
    Hello,
    Mode,
    Offer,
    Order,
    Recall,
    Stance,
    ToNode,
)
from moorage.model.placement import Batch, Lease, Node, Queued, mismatch
from moorage.model.placer import Placer
from moorage.model.shortlists import Shortlists
from moorage.model.units import format_duration

K = TypeVar("K")

BENCH_FAULTS = 3
"""After so many faults in a row a node sits out, for twice as long with each further one."""
BENCH_SECONDS = 10
LONGEST_BENCH_SECONDS = 600
LEFT_OUT_SECONDS = 60
"""How long a node stays left out of a batch before it is tried again."""


class Leased(NamedTuple):
    """Jobs of one batch, to one node."""

    leases: list[Lease]

    @property
    def lease(self) -> Lease:
        return self.leases[0]


class Began(NamedTuple):
    lease: Lease


class Released(NamedTuple):
    """The attempt never ran, and leaves no trace."""

    lease: Lease


class Ended(NamedTuple):
    lease: Lease
    outcome: Outcome
    state: Final | None
    tally: Tally


class LeftOut(NamedTuple):
    lease: Lease
    reason: str


class Benched(NamedTuple):
    lease: Lease


Change = Leased | Began | Released | Ended | LeftOut | Benched


class Fleet:
    def __init__(
        self,
        epoch: str,
        read_queue: Callable[[Batch], Sequence[Queued]],
        lease_seconds: float,
        *,
        closed: bool,
    ) -> None:
        """`epoch` starts every attempt's id, and must never have been used before. `read_queue` gives the
        batch's next unfinished jobs beyond its cursor. No other node can ever join a `closed` fleet, so
        there it is no use to wait for one."""
        self.nodes: dict[str, Node] = {}
        self.batches: dict[int, Batch] = {}
        self.leases: dict[str, Lease] = {}
        self.changes: list[Change] = []
        self.outbox: list[tuple[str, ToNode]] = []
        self.closed = closed
        self._epoch = epoch
        self._read_queue = read_queue
        self._lease_seconds = lease_seconds
        self._placer = Placer(self.leases, self._grant, self._recall)
        self._able = Shortlists(
            lambda needs, node: (node.online or node.expected) and not mismatch(needs, node)
        )
        self._given: dict[tuple[Node, Batch], list[Assignment]] = {}
        self._recalled: list[tuple[str, ToNode]] = []
        self._weightless: list[Batch] = []
        # Times at which something ends, soonest first.
        self._absences: dict[Node, float] = {}
        self._exclusions: dict[tuple[Batch, Node], float] = {}
        self._benchings: dict[Node, float] = {}

    # What the record held at start

    def load_node(self, node: Node, now: float) -> None:
        """Its lease clock starts afresh, however long the coordinator was down."""
        self.nodes[node.name] = node
        self._able.add(node)
        self._expect(node, now)

    def load_lease(self, attempt: str, batch: Batch, queued: Queued, node: Node) -> None:
        self._hold([Lease(attempt, 0, batch, queued, node, batch.spec.needs)])

    # Batches

    def put_batch(self, batch: Batch, requeued_from: int | None = None) -> None:
        """Add a batch, or take note that the record changed its spec or its queue. The finished jobs before
        its first queued one are not read again."""
        self._placer.unlist(batch)
        unread = requeued_from or batch.cursor + 1, batch.cursor + 1, *(job.position for job in batch.window)
        batch.cursor = min(unread) - 1
        batch.window.clear()
        batch.left_out.clear()
        self.batches[batch.number] = batch
        self._review(batch)
        if not batch.spec.needs.cpus:
            self._weightless.append(batch)

    def fence(self, leases: Iterable[Lease]) -> None:
        """Withdraw attempts whose jobs the record has just ended."""
        by_node: dict[str, list[str]] = {}
        for lease in list(leases):
            self._drop(lease)
            by_node.setdefault(lease.node.name, []).append(lease.attempt)
        self.outbox += [(name, Cancel(tuple(attempts))) for name, attempts in by_node.items()]

    def lanes(self) -> Iterable[Sequence[Batch]]:
        return self._placer.lanes()

    def _review(self, batch: Batch) -> None:
        self._placer.batch_changed(batch)
        if not batch.unfinished:
            self.batches.pop(batch.number, None)
            self._placer.recalls.forget(batch)

    # Nodes

    def node_up(self, name: str, hello: Hello) -> None:
        node = self.nodes.setdefault(name, Node(name, hello.instance, hello.offer))
        holding = set(hello.holding)
        for lease in [lease for lease in node.leases.values() if lease.attempt not in holding]:
            if node.instance == hello.instance:
                self._release(lease)  # The same process would remember it, had it ever started it.
            else:
                self._end(lease, Outcome("node_lost", detail=f"the node {name} restarted"))
        if fenced := tuple(attempt for attempt in hello.holding if attempt not in node.leases):
            self.outbox.append((name, Cancel(fenced)))
        if node.instance != hello.instance:  # Whoever restarted it may have mended it.
            node.faults, node.benched = 0, ""
            for batch in [batch for batch, excluded in self._exclusions if excluded is node]:
                batch.left_out.pop(name, None)
        node.instance, node.serial, node.offer = hello.instance, hello.serial, hello.offer
        node.online, node.expected, node.stance = True, False, hello.stance
        self._absences.pop(node, None)
        self._able.add(node)
        for lease in node.leases.values():
            lease.recalled = False  # The question may have been lost with the last connection.
        self._placer.recalls.settle(node)
        self.order(name, node.order)

    def node_down(self, name: str, now: float) -> None:
        if (node := self.nodes[name]).online:
            node.online = False
            self._placer.recalls.settle(node)
            self._placer.node_changed(node)
            self._expect(node, now)

    def node_gone(self, name: str, detail: str) -> None:
        """It was stopped or revoked, which says nothing against its jobs."""
        node = self.nodes[name]
        node.online = node.expected = False
        self._placer.recalls.settle(node)
        self._absences.pop(node, None)
        self._placer.node_changed(node)
        for lease in list(node.leases.values()):
            if lease.batch.spec.at_most_once:
                self._end(lease, Outcome("node_lost", detail=detail))
            else:
                self._release(lease)

    def forget(self, name: str) -> None:
        """A node that is gone, and will never be back."""
        self._able.forget(node := self.nodes.pop(name))
        self._placer.forget(node)

    def order(self, name: str, mode: Mode) -> None:
        self.nodes[name].order = mode
        self.outbox.append((name, Order(mode)))
        self._placer.node_changed(self.nodes[name])

    def pardon(self, name: str) -> None:
        self.nodes[name].faults, self.nodes[name].benched = 0, ""
        self._placer.node_changed(self.nodes[name])

    def stance(self, name: str, stance: Stance) -> None:
        self.nodes[name].stance = Stance(stance.mode, stance.reason[:200])
        self._placer.node_changed(self.nodes[name])

    def reoffer(self, name: str, offer: Offer) -> None:
        self.nodes[name].offer = offer
        self._able.add(self.nodes[name])
        self._placer.node_changed(self.nodes[name])

    def able(self, needs: Needs) -> Iterator[Node]:
        """The nodes that are here or expected, and could run such a job if they were idle."""
        return self._able.suiting(needs)

    def _expect(self, node: Node, now: float) -> None:
        node.expected = not node.revoked
        self._absences[node] = now + self._lease_seconds

    # Time

    def next_deadline(self) -> float:
        clocks = self._absences, self._exclusions, self._benchings
        return min(next(iter(times.values()), math.inf) for times in clocks)

    def restart_clocks(self, now: float) -> None:
        """The coordinator itself was held up, and absent nodes could not have reached it meanwhile."""
        self._absences = dict.fromkeys(self._absences, now + self._lease_seconds)

    def expire(self, now: float) -> list[Node]:
        """Returns the nodes that are no longer expected."""
        for node in (lost := list(_due(self._absences, now))):
            node.expected = False
            detail = f"the node {node.name} was out of touch for {format_duration(self._lease_seconds)}"
            for lease in list(node.leases.values()):
                self._end(lease, Outcome("node_lost", detail=detail))
        for batch, node in _due(self._exclusions, now):
            batch.left_out.pop(node.name, None)
            self._placer.node_changed(node)
        for node in _due(self._benchings, now):
            node.benched = ""
            self._placer.node_changed(node)
        return lost

    # Attempts. Each event names the node that it came from, and counts only for that node's own leases.

    def started(self, name: str, attempts: Iterable[str]) -> None:
        held = self.nodes[name].leases
        self.changes += [Began(held[attempt]) for attempt in attempts if attempt in held]

    def finished(self, name: str, attempt: str, outcome: Outcome, now: float) -> bool:
        """Returns whether the attempt still counted."""
        node = self.nodes[name]
        if (lease := node.leases.get(attempt)) is None:
            return False
        batch, excused = lease.batch, False
        if succeeded := outcome.succeeded:
            node.faults = 0
        elif outcome.reason == "node_fault":
            self._fault(lease, outcome, now)
            # Or a broken node, which is always free, would use up a job before a sound one had room for it.
            excused = node.faults > 1 and any(not other.faults for other in self._others(batch, node))
        elif blames_the_node(batch.spec, outcome) and self._has_hope(batch, node, outcome):
            self._leave_out(lease, outcome.detail, now)
            return True
        if outcome.reason not in NODE_REASONS:
            batch.learn(outcome.wall_seconds)
            node.results += 1
        if not succeeded and batch.spec.max_fails:
            batch.estimate_seconds = None  # So that few more start before the limit is reached.
        self._end(lease, outcome, excused)
        return True

    def returned(self, name: str, attempts: Iterable[str], *, asked: bool) -> None:
        """The node is given nothing ahead until it has worked off what it kept. Unless it was asked, it gave
        up on starting these soon, so the guesses that sent them there were wrong."""
        node = self.nodes[name]
        leases = [node.leases[attempt] for attempt in dict.fromkeys(attempts) if attempt in node.leases]
        for lease in reversed(leases):
            if not asked:
                lease.batch.estimate_seconds = None
            self._release(lease)
        if leases:
            node.expect_nothing_soon()
        if asked:
            self._placer.recalls.settle(node)

    def _fault(self, lease: Lease, outcome: Outcome, now: float) -> None:
        node = lease.node
        if node.benched or self.closed:
            return
        node.faults += 1
        if node.faults >= BENCH_FAULTS:
            node.benched = outcome.detail[:300] or "a fault"
            doublings = min(node.faults - BENCH_FAULTS, 16)
            self._benchings[node] = now + min(BENCH_SECONDS << doublings, LONGEST_BENCH_SECONDS)
            self._benchings = dict(sorted(self._benchings.items(), key=lambda pair: pair[1]))
            self.changes.append(Benched(lease))

    def _has_hope(self, batch: Batch, unfit: Node, outcome: Outcome) -> bool:
        """Whether to look for another node. If not, the job fails with what this one said. What --needs
        asks for is a matter of placement, so it waits for a node that has yet to join."""
        if batch.spec.module and batch.spec.module.part == "doctor":  # To fail is its answer.
            return False
        if outcome.reason == "unfit" and not self.closed:
            return True
        return any(self._others(batch, unfit))

    def _others(self, batch: Batch, besides: Node) -> Iterator[Node]:
        """The nodes that may yet run the batch."""
        for node in self.able(batch.spec.needs):
            if node is not besides and node.name not in batch.left_out:
                yield node

    def _leave_out(self, lease: Lease, reason: str, now: float) -> None:
        batch, node = lease.batch, lease.node
        if node.name not in batch.left_out:
            batch.left_out[node.name] = reason
            self._exclusions.pop((batch, node), None)
            self._exclusions[batch, node] = now + LEFT_OUT_SECONDS
            self.changes.append(LeftOut(lease, reason))
        self._release(lease)

    def _hold(self, leases: Sequence[Lease]) -> None:
        for lease in leases:
            self.leases[lease.attempt] = lease.batch.leases[lease.queued.position] = lease
        leases[0].node.hold(leases)

    def _drop(self, lease: Lease) -> None:
        del self.leases[lease.attempt], lease.batch.leases[lease.queued.position]
        lease.node.drop(lease)
        self._placer.node_changed(lease.node)

    def _requeue(self, batch: Batch, queued: Queued) -> None:
        if queued.position <= batch.cursor:  # Otherwise its row is still to be read.
            batch.window.appendleft(queued)

    def _release(self, lease: Lease) -> None:
        self._drop(lease)
        self._requeue(lease.batch, lease.queued)
        self.changes.append(Released(lease))
        self._review(lease.batch)

    def _end(self, lease: Lease, outcome: Outcome, excused: bool = False) -> None:
        batch = lease.batch
        state, tally = judge(batch.spec, lease.queued.tally, outcome, excused)
        self._drop(lease)
        if state is None:
            self._requeue(batch, lease.queued._replace(tally=tally))
        else:
            batch.unfinished -= 1
            batch.fails += state != "succeeded"
        self.changes.append(Ended(lease, outcome, state, tally))
        self._review(batch)

    # Placement

    def place(self) -> None:
        """The record must hold all `changes` first, for the queue is read from it."""
        self._placer.place()
        while self._weightless:  # A session that reserves no CPU also fits a node that has none free.
            if (batch := self._weightless.pop()).runnable:
                for node in list(self.able(batch.spec.needs)):
                    self._placer.node_changed(node)
                self._placer.place()
        for (node, batch), jobs in self._given.items():
            self.outbox.append(
                (node.name, Assign(batch.id, batch.user, batch.spec, tuple(jobs), batch.round))
            )
        self.outbox += self._recalled
        self._given, self._recalled = {}, []

    def _grant(self, batch: Batch, node: Node, ordinals: range) -> None:
        while len(batch.window) < len(ordinals):
            rows = self._read_queue(batch)
            assert rows, f"the record lacks queued jobs of batch {batch.id}"
            batch.cursor = rows[-1].position
            batch.window.extend([row for row in rows if row.position not in batch.leases])
        needs, seconds, leases = batch.spec.needs, batch.short_seconds, []
        given = self._given.setdefault((node, batch), [])
        for ordinal in ordinals:
            queued = batch.window.popleft()
            attempt = attempt_id(self._epoch, ordinal, batch.number, queued.position)
            leases.append(Lease(attempt, ordinal, batch, queued, node, needs, seconds))
            given.append(Assignment(attempt, queued.position, queued.job))
        self._hold(leases)
        self.changes.append(Leased(leases))

    def _recall(self, node: Node, leases: list[Lease]) -> None:
        self._recalled.append((node.name, Recall(tuple(lease.attempt for lease in leases))))


def _due(times: dict[K, float], now: float) -> Iterator[K]:
    while times and times[key := next(iter(times))] <= now:
        del times[key]
        yield key
