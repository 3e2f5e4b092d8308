"""Which queued job goes to which node.

Work per event grows with neither the queue nor the fleet. After `place`, no batch fits any node, so a
new fit needs a node that changed or a batch that became runnable, and only those are looked at.
"""

from bisect import insort
from collections.abc import Callable
from itertools import islice

from moorage.model.jobs import Needs
from moorage.model.placement import Batch, Node, mismatch

CONTENDERS = 16
"""How many batches with equal needs share a node at once. Later ones wait for these."""
RESERVATIONS = 4
"""How many nodes make room for a batch, even if it has only one job waiting."""


def _rank(batch: Batch) -> tuple[int, int]:
    return -batch.spec.priority, batch.number


class Placer:
    def __init__(self, grant: Callable[[Batch, Node, int], None]) -> None:
        """`grant` leases the batch's next job to the node, under a number that only ever goes up."""
        self._grant = grant
        self._ordinal = 0
        self._lanes: dict[Needs, list[Batch]] = {}
        self._listed: dict[Batch, Needs] = {}
        self._fresh: list[Batch] = []
        self._changed: dict[Node, None] = {}
        self._roomy: dict[Node, None] = {}

    def node_changed(self, node: Node) -> None:
        self._changed[node] = None

    def batch_changed(self, batch: Batch) -> None:
        if not batch.runnable:
            self.unlist(batch)
        elif batch not in self._listed:
            # A newcomer goes ahead only of the batch just served, or a stream of them would starve the rest.
            batch.last_served = batch.last_served or max(self._ordinal - 1, 0)
            self._listed[batch] = needs = batch.spec.needs
            insort(self._lanes.setdefault(needs, []), batch, key=_rank)
            self._fresh.append(batch)

    def unlist(self, batch: Batch) -> None:
        if (needs := self._listed.pop(batch, None)) is None:
            return
        lane = self._lanes[needs]
        lane.remove(batch)
        if not lane:
            del self._lanes[needs]
        for node in list(batch.reserved):
            node.reserve(None)
            self._changed[node] = None

    def place(self) -> None:
        """Fill free room everywhere first, and only then prefetch."""
        while self._changed or self._fresh:
            visit, self._changed = self._changed, {}
            fresh, self._fresh = self._fresh, []
            for node in visit:
                self._fill(node, prefetch=False)
            for node in self._roomy:
                while fresh and not fresh[-1].runnable:
                    fresh.pop()
                if not fresh:
                    break
                if node not in visit:
                    visit[node] = None
                    self._fill(node, prefetch=False)
            for node in visit:
                self._fill(node, prefetch=True)
                self._roomy.pop(node, None)
                if node.load.millicpus < node.offer.cpus * 1000 and not node.closed:
                    self._roomy[node] = None

    def _fill(self, node: Node, *, prefetch: bool) -> None:
        if node.closed:
            node.reserve(None)
            return
        lanes = [lane for needs, lane in self._lanes.items() if not mismatch(needs, node)]
        while (batch := self._choose(node, lanes, prefetch)) is not None:
            batch.last_served = self._ordinal = self._ordinal + 1
            self._grant(batch, node, self._ordinal)
            if node.reserved_for is batch:
                node.reserve(None)
            if not batch.runnable:
                self.unlist(batch)

    def _choose(self, node: Node, lanes: list[list[Batch]], prefetch: bool) -> Batch | None:
        """The first batch in turn that fits. One that does not fit yet has the node make room for it, so
        that a stream of small jobs cannot keep a large one out for ever."""
        contenders: list[Batch] = []
        for lane in lanes:
            contenders += islice((batch for batch in lane if node.name not in batch.left_out), CONTENDERS)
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
                elif len(batch.reserved) < max(batch.queued, RESERVATIONS):
                    node.reserve(waiting := batch, self._ordinal)
        if waiting is None:
            node.reserve(None)
        return None
