"""Which waiting work a pool's nodes could run, and so how many allocations are wanted.

The judge is the scheduler's own `mismatch`, asked about a node that does not exist yet. Until a pool has had
a real one, that node is all that the flags leave possible, and so large that one allocation is sent to look.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from attrs import evolve

from moorage.model.controls import CONTROLS, Control, Measurement
from moorage.model.jobs import Needs
from moorage.model.messages import Offer
from moorage.model.placement import Batch, Load, Node, mismatch
from moorage.model.pools import LABEL, Account, Allocation, Bar, margin_seconds
from moorage.model.slurm import may_bring_gpus

LOOKED_AT = 256
"""How many batches with equal needs count at once. Later ones do as these end."""
BARS = 1000

_PLENTY = 1 << 40
_PLENTY_OF_GPUS = 1024
_ALL_ENFORCED = Measurement("", dict.fromkeys(CONTROLS, Control("enforced", "")))


def _prospect(account: Account) -> Node:
    pool, standing = account.pool, account.standing
    offer = standing.offer or Offer(
        *("", "", "", pool.cpus or _PLENTY, pool.memory_bytes or _PLENTY << 20, _PLENTY << 20, _ALL_ENFORCED),
        gpus=("",) * (pool.gpus or _PLENTY_OF_GPUS * may_bring_gpus(pool)),
        labels=pool.labels | {LABEL: pool.name},
        share_read=pool.share_read,
        share_write=pool.share_write,
    )
    promised = pool.seconds - 2 * margin_seconds(pool.seconds)  # The second margin is for the node's start.
    seconds = promised if standing.seconds is None else min(promised, standing.seconds)
    return Node("", "", offer, pool=pool.name, seconds_left=seconds)


class Prospect:
    """The next node of a pool."""

    def __init__(self, account: Account) -> None:
        self.node = _prospect(account)
        self._standing = account.standing
        self._verdicts: dict[Needs, str] = {}

    def mismatch(self, needs: Needs) -> str:
        if needs not in self._verdicts:
            asked = evolve(needs, module="")  # Only a real node's doctor can tell, and it leaves a bar.
            if self._standing.offer is None:
                on = tuple(text for text in needs.on if not text.startswith(("os=", "arch=")))
                asked = evolve(asked, guest=None, on=on)
            self._verdicts[needs] = mismatch(asked, self.node)
        return self._verdicts[needs]

    def objection(self, batch: Batch) -> str:
        bar = self._standing.barred.get(str(batch.number))
        return bar.reason if bar and bar.round == batch.round else self.mismatch(batch.spec.needs)


def waiting(lanes: Iterable[Sequence[Batch]], accounts: Sequence[Account]) -> list[Batch]:
    """The batches that have jobs for which no node has room, in the order that they are served in."""
    count = LOOKED_AT + sum(len(account.standing.barred) for account in accounts)
    found = [batch for lane in lanes for batch in islice(lane, count)]
    return sorted(found, key=lambda batch: (-batch.spec.priority, batch.number))


def learn(
    account: Account, nodes: Sequence[Node], waits: Sequence[Batch], batches: Mapping[int, Batch]
) -> None:
    """Bar what the pool's nodes found that they cannot run, for want of a tool, say, which no offer shows."""
    barred, by_name = account.standing.barred, {node.name: node for node in nodes}

    def is_taken(batch: Batch) -> bool:
        return any(lease.node.name in by_name for lease in batch.leases.values())

    for number, bar in list(barred.items()):
        batch = batches.get(int(number))
        if not batch or batch.round != bar.round or (batch.unfinished < bar.unfinished and is_taken(batch)):
            del barred[number]
    unable = {module: why for node in nodes for module, why in node.doctors.items() if why}
    for batch in waits:
        reason = next((why for name, why in batch.left_out.items() if name in by_name), "")
        if module := unable.get(batch.spec.needs.module):
            reason = f"the node is unable to run this module: {module}"
        if reason and str(batch.number) not in barred and len(barred) < BARS and not is_taken(batch):
            barred[str(batch.number)] = Bar(reason[:300], batch.round, batch.unfinished)


class Plan(NamedTuple):
    wanting: list[Account]
    """Each should submit one more."""
    surplus: list[tuple[Account, Allocation]]
    """These are still in Slurm's queue, and no work waits for them."""


def plan(
    accounts: Sequence[Account], waits: Sequence[Batch], nodes: Mapping[str, Node], free: Iterable[Account]
) -> Plan:
    """Work goes first to the allocations that are nearest to running it, and what is left to the `free`
    pools, which may submit, oldest first."""
    jobs = {batch: batch.runnable for batch in waits}
    prospects = {account: Prospect(account) for account in accounts}
    coming = [
        (account, each)
        for account in accounts
        for each in account.allocations
        if each.is_coming or (each.state == "working" and not nodes[each.node].online)
    ]
    coming.sort(key=lambda pair: (pair[1].state in ("submitting", "queued"), pair[1].number))
    surplus = [pair for pair in coming if not _fill(prospects[pair[0]], jobs) and pair[1].state == "queued"]
    return Plan([account for account in free if _fill(prospects[account], jobs)], surplus)


def _fill(prospect: Prospect, jobs: dict[Batch, int]) -> bool:
    """Take as many of the jobs as one node could start at once. Returns whether that was any."""
    load, offer, took = Load(), prospect.node.offer, False
    for batch, count in jobs.items():
        needs = batch.spec.needs
        if count and not (load.shortage(needs, offer) or prospect.objection(batch)):
            rooms = (
                (round(offer.cpus * 1000) - load.millicpus, needs.millicpus),
                (offer.memory_bytes - load.memory_bytes, needs.memory_bytes),
                (offer.disk_bytes - load.disk_bytes, needs.disk_bytes),
                (len(offer.gpus) - load.gpus, needs.gpus),
            )
            taken = min([count, *(room // each for room, each in rooms if each)])
            load.add(needs, taken)
            jobs[batch], took = count - taken, True
    return took
