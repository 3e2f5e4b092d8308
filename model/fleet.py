"""The scheduler's state and its rules: which job goes to which node, and which result counts.

Nothing here waits, or reads a clock. Each method is one event. What must be stored piles up in `changes`,
and what must be said in `outbox`; the caller commits the first before it sends the second.

Work per event grows with neither the queue nor the fleet. After `place`, no batch fits any node, so a
new fit needs a node that changed or a batch that became runnable, and only those are looked at.
"""

from bisect import insort
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from moorage.model.jobs import Final, Needs, Outcome
from moorage.model.lifecycle import NODE_REASONS, Tally, judge
from moorage.model.messages import Assign, Assignment, Cancel, Hello, ToNode
from moorage.model.placement import Batch, Lease, Node, Queued, misfit

GRACE_SECONDS = 60
"""How long a node may be out of touch before its jobs run elsewhere."""
CONTENDERS = 16
"""How many batches with equal needs share the fleet at once. Later ones wait for these."""
RESERVATIONS = 4
"""How many nodes make room for a batch, even if it has only one job waiting."""


class Leased(NamedTuple):
    lease: Lease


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


Change = Leased | Began | Released | Ended


def _rank(batch: Batch) -> tuple[int, int]:
    return -batch.spec.priority, batch.number


class Fleet:
    def __init__(self, epoch: str, read_queue: Callable[[Batch], Sequence[Queued]]) -> None:
        """`epoch` starts every attempt's id, and must never have been used before. `read_queue` gives the
        batch's next unfinished jobs beyond its cursor."""
        self.nodes: dict[str, Node] = {}
        self.batches: dict[int, Batch] = {}
        self.leases: dict[str, Lease] = {}
        self.changes: list[Change] = []
        self.outbox: list[tuple[str, ToNode]] = []
        self._epoch = epoch
        self._read_queue = read_queue
        self._ordinal = 0
        self._lanes: dict[Needs, list[Batch]] = {}
        self._listed: dict[Batch, Needs] = {}
        self._fresh: list[Batch] = []
        self._changed: dict[Node, None] = {}
        self._roomy: dict[Node, None] = {}
        self._deadlines: dict[Node, float] = {}
        """For offline nodes that hold leases, soonest first."""

    # What the record held at start

    def recall_lease(self, attempt: str, batch: Batch, queued: Queued, node: Node, now: float) -> None:
        """The lease's clock starts afresh, however long the coordinator was down."""
        self._hold(Lease(attempt, 0, batch, queued, node, batch.spec.needs))
        self._deadlines.setdefault(node, now + GRACE_SECONDS)

    # Batches

    def put_batch(self, batch: Batch) -> None:
        """Add a batch, or take note that the record changed its spec or its queue."""
        self._unlist(batch)
        batch.window.clear()
        batch.cursor = 0
        self.batches[batch.number] = batch
        self._review(batch)

    def revoke(self, leases: Iterable[Lease]) -> None:
        """Fence attempts whose jobs the record has just ended."""
        by_node: dict[str, list[str]] = {}
        for lease in list(leases):
            self._drop(lease)
            by_node.setdefault(lease.node.name, []).append(lease.attempt)
        self.outbox += [(name, Cancel(tuple(attempts))) for name, attempts in by_node.items()]

    def _review(self, batch: Batch) -> None:
        if not batch.runnable:
            self._unlist(batch)
            if not batch.unfinished:
                self.batches.pop(batch.number, None)
        elif batch not in self._listed:
            self._listed[batch] = needs = batch.spec.needs
            insort(self._lanes.setdefault(needs, []), batch, key=_rank)
            self._fresh.append(batch)

    def _unlist(self, batch: Batch) -> None:
        if (needs := self._listed.pop(batch, None)) is None:
            return
        lane = self._lanes[needs]
        lane.remove(batch)
        if not lane:
            del self._lanes[needs]
        if batch.reserved:
            for node in [node for node in self._roomy if node.reserved_for is batch]:
                node.reserve(None)
                self._changed[node] = None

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
        node.instance, node.offer, node.online = hello.instance, hello.offer, True
        self._deadlines.pop(node, None)
        self._changed[node] = None

    def node_down(self, name: str, now: float) -> None:
        node = self.nodes[name]
        node.online = False
        node.reserve(None)
        self._roomy.pop(node, None)
        if node.leases:
            self._deadlines.setdefault(node, now + GRACE_SECONDS)

    def node_left(self, name: str, now: float) -> None:
        """It stopped on purpose, which says nothing against its jobs."""
        for lease in list(self.nodes[name].leases.values()):
            if lease.batch.spec.at_most_once:
                self._end(lease, Outcome("node_lost", detail=f"the node {name} was stopped"))
            else:
                self._release(lease)
        self.node_down(name, now)

    def expire(self, now: float) -> None:
        while (deadline := self.next_deadline()) is not None and deadline <= now:
            node = next(iter(self._deadlines))
            del self._deadlines[node]
            detail = f"the node {node.name} was out of touch for {GRACE_SECONDS} s"
            for lease in list(node.leases.values()):
                self._end(lease, Outcome("node_lost", detail=detail))

    def next_deadline(self) -> float | None:
        return next(iter(self._deadlines.values()), None)

    # Attempts. Each event names the node that it came from, and counts only for that node's own leases.

    def started(self, name: str, attempts: Iterable[str]) -> None:
        held = self.nodes[name].leases
        self.changes += [Began(held[attempt]) for attempt in attempts if attempt in held]

    def finished(self, name: str, attempt: str, outcome: Outcome) -> bool:
        """Returns whether the result counted."""
        if (lease := self.nodes[name].leases.get(attempt)) is None:
            return False
        if outcome.reason not in NODE_REASONS:
            lease.batch.learn(outcome.wall_seconds)
        if not outcome.succeeded and lease.batch.spec.max_fails:
            lease.batch.estimate_seconds = None  # So that few more start before the limit is reached.
        self._end(lease, outcome)
        return True

    def returned(self, name: str, attempts: Iterable[str]) -> None:
        """The node gave up on starting these soon, so the guesses that sent them there were wrong."""
        node = self.nodes[name]
        for attempt in reversed(list(attempts)):
            if (lease := node.leases.get(attempt)) is not None:
                lease.batch.estimate_seconds = None
                self._release(lease)
        node.expect_nothing_soon()

    def _hold(self, lease: Lease) -> None:
        self.leases[lease.attempt] = lease.batch.leases[lease.queued.position] = lease
        lease.node.hold(lease)

    def _drop(self, lease: Lease) -> None:
        del self.leases[lease.attempt], lease.batch.leases[lease.queued.position]
        lease.node.drop(lease)
        self._changed[lease.node] = None

    def _requeue(self, batch: Batch, queued: Queued) -> None:
        if queued.position <= batch.cursor:  # Otherwise its row is still to be read.
            batch.window.appendleft(queued)

    def _release(self, lease: Lease) -> None:
        self._drop(lease)
        self._requeue(lease.batch, lease.queued)
        self.changes.append(Released(lease))
        self._review(lease.batch)

    def _end(self, lease: Lease, outcome: Outcome) -> None:
        batch = lease.batch
        state, tally = judge(batch.spec, lease.queued.tally, outcome)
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
        """Fill free room everywhere first, and only then prefetch. The record must hold all `changes`."""
        given: dict[tuple[Node, Batch], list[Assignment]] = {}
        visited: dict[Node, None] = {}
        while self._changed or self._fresh:
            changed, self._changed = self._changed, {}
            fresh, self._fresh = self._fresh, []
            visit = {node: None for node in changed if node.online}
            for node in visit:
                self._fill(node, given, prefetch=False)
            for node in self._roomy:
                while fresh and not fresh[-1].runnable:
                    fresh.pop()
                if not fresh:
                    break
                if node not in visit:
                    visit[node] = None
                    self._fill(node, given, prefetch=False)
            for node in visit:
                self._file(node)
            visited |= visit
        for node in visited:
            self._fill(node, given, prefetch=True)
            self._file(node)
        for (node, batch), jobs in given.items():
            self.outbox.append((node.name, Assign(batch.id, batch.user, batch.spec, tuple(jobs))))

    def _file(self, node: Node) -> None:
        self._roomy.pop(node, None)
        if node.load.millicpus < node.offer.cpus * 1000:
            self._roomy[node] = None

    def _fill(self, node: Node, given: dict[tuple[Node, Batch], list[Assignment]], *, prefetch: bool) -> None:
        lanes = [lane for needs, lane in self._lanes.items() if not misfit(needs, node.offer)]
        while (batch := self._choose(node, lanes, prefetch)) is not None:
            queued = self._next_of(batch)
            self._ordinal += 1
            batch.last_served = ordinal = self._ordinal
            attempt = f"{self._epoch}-{ordinal}"
            lease = Lease(attempt, ordinal, batch, queued, node, batch.spec.needs, batch.short_seconds)
            self._hold(lease)
            self.changes.append(Leased(lease))
            given.setdefault((node, batch), []).append(Assignment(attempt, queued.position, queued.job))
            if node.reserved_for is batch:
                node.reserve(None)
            if not batch.runnable:
                self._unlist(batch)

    def _choose(self, node: Node, lanes: list[list[Batch]], prefetch: bool) -> Batch | None:
        """The first batch in turn that fits. One that does not fit yet has the node make room for it, so
        that a stream of small jobs cannot keep a large one out for ever."""
        contenders = [batch for lane in lanes for batch in lane[:CONTENDERS]]
        if len(contenders) > 1:
            contenders.sort(key=Batch.turn)
        waiting = None
        for batch in contenders:
            room = not node.load.shortage(batch.spec.needs, node.offer)
            if room and (waiting is None or node.may_backfill()):
                return batch
            if waiting is None:
                if prefetch and node.may_prefetch(batch):
                    return batch
                if node.reserved_for is batch:
                    waiting = batch
                elif batch.reserved < max(batch.queued, RESERVATIONS):
                    node.reserve(waiting := batch, self._ordinal)
        if waiting is None:
            node.reserve(None)
        return None

    def _next_of(self, batch: Batch) -> Queued:
        while not batch.window:
            rows = self._read_queue(batch)
            assert rows, f"the record lacks queued jobs of batch {batch.id}"
            batch.cursor = rows[-1].position
            batch.window.extend(row for row in rows if row.position not in batch.leases)
        return batch.window.popleft()
