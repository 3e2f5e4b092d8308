"""Which queued job goes to which node.

Work per event grows with neither the queue nor the fleet. After `place`, no batch fits any node, so a
new fit needs a node that changed or a batch that became runnable, and only those are looked at.
"""

from bisect import insort
from collections.abc import Callable, Iterable, Sequence, Sized
from itertools import islice

from moorage.model.jobs import Needs
from moorage.model.placement import Batch, Lease, Node, mismatch
from moorage.model.recalls import Recalls
from moorage.model.shortlists import Shortlists

CONTENDERS = 16
"""How many batches with equal needs share a node at once. Later ones wait for these."""
RESERVATIONS = 4
"""How many nodes make room for a batch, even if it has only one job waiting."""
PREFETCH_LEASES = 60_000
"""Each lease is held in memory, so none is prefetched beyond so many. The nodes at work share them."""


def _rank(batch: Batch) -> tuple[int, int]:
    return -batch.spec.priority, batch.number


class Placer:
    def __init__(
        self,
        leases: Sized,
        grant: Callable[[Batch, Node, range], None],
        recall: Callable[[Node, list[Lease]], None],
    ) -> None:
        """`grant` leases the batch's next jobs to the node, each under a number that only ever goes up."""
        self.recalls = Recalls(recall)
        self._leases = leases
        self._grant = grant
        self._ordinal = 0
        self._lanes: dict[Needs, list[Batch]] = {}
        self._listed: dict[Batch, Needs] = {}
        self._fresh: list[Batch] = []
        self._changed: dict[Node, None] = {}
        self._roomy = Shortlists(lambda needs, node: node.has_room(needs))
        self._at_work: set[Node] = set()

    def lanes(self) -> Iterable[Sequence[Batch]]:
        """The batches that have jobs to give out, by their needs and then in order."""
        return self._lanes.values()

    def node_changed(self, node: Node) -> None:
        self._changed[node] = None

    def forget(self, node: Node) -> None:
        self._roomy.forget(node)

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
        """Fill free room everywhere first, and only then prefetch. Room that is still free recalls work."""
        while self._changed or self._fresh:
            visit, self._changed = self._changed, {}
            fresh, self._fresh = self._fresh, []
            for node in visit:
                self._fill(node, prefetch=False)
            for batch in fresh:
                for node in self._roomy.suiting(batch.spec.needs) if batch.runnable else ():
                    if node not in visit:
                        visit[node] = None
                        self._fill(node, prefetch=False)
                    if not batch.runnable:
                        break
            for node in visit:
                self._fill(node, prefetch=True)
                if node.load.millicpus < node.offer.cpus * 1000 and not node.closed:
                    self._roomy.add(node)
                else:
                    self._roomy.discard(node)
        self.recalls.review(self._roomy)

    def _fill(self, node: Node, *, prefetch: bool) -> None:
        if node.closed:
            node.reserve(None)
            self._at_work.discard(node)
            return
        lanes = [lane for needs, lane in self._lanes.items() if not mismatch(needs, node)]
        while choice := self._choose(node, lanes, prefetch):
            batch, count = choice
            self._grant(batch, node, range(self._ordinal + 1, self._ordinal + 1 + count))
            batch.last_served = self._ordinal = self._ordinal + count
            if prefetch:
                self.recalls.note(batch, node)
            if node.reserved_for is batch:
                node.reserve(None)
            if not batch.runnable:
                self.unlist(batch)
        (self._at_work.add if node.leases else self._at_work.discard)(node)

    def _allowance(self, node: Node) -> int:
        share = PREFETCH_LEASES // max(len(self._at_work), 1)
        return min(share - len(node.leases), PREFETCH_LEASES - len(self._leases))

    def _choose(self, node: Node, lanes: list[list[Batch]], prefetch: bool) -> tuple[Batch, int] | None:
        """The first batch in turn that fits, and how many of its jobs to take. One that does not fit yet has
        the node make room for it, so that a stream of small jobs cannot keep a large one out for ever."""
        contenders: list[Batch] = []
        for lane in lanes:
            contenders += islice((batch for batch in lane if node.name not in batch.left_out), CONTENDERS)
        if len(contenders) > 1:
            contenders.sort(key=Batch.turn)
        waiting = None
        for batch in contenders:
            room = not node.load.shortage(batch.spec.needs, node.offer)
            if room and (waiting is None or node.may_backfill()):
                return batch, 1
            if waiting is None:
                if prefetch and (count := min(node.appetite(batch), self._allowance(node))) > 0:
                    return batch, min(max(count // len(contenders), 1), batch.runnable)
                if node.reserved_for is batch:
                    waiting = batch
                elif len(batch.reserved) < max(batch.queued, RESERVATIONS):
                    node.reserve(waiting := batch, self._ordinal)
        if waiting is None:
            node.reserve(None)
        return None
