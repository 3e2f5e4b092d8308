"""The scheduler's view of nodes, batches and leases, and the rules for what fits where."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from attrs import define, evolve, field

from moorage.model.files import is_within
from moorage.model.guests import KINDS, Kind, unhostable
from moorage.model.jobs import Job, Needs, Spec
from moorage.model.lifecycle import Tally
from moorage.model.messages import Mode, Offer, Stance
from moorage.model.systems import usual
from moorage.model.units import format_duration, format_size

PREFETCH_SECONDS = 0.3
"""How much short work a node may hold for each CPU, so that it never waits for the coordinator."""
OVERHEAD_SECONDS = 0.001
"""Added to each job's own time, which also bounds how many jobs can be prefetched."""

OBSTACLES = 3
"""How many nodes' reasons are told, if none can run something."""

UNEXAMINED = "the module's doctor has yet to report there"

_NOTHING = Needs(cpus=0)


class Queued(NamedTuple):
    position: int
    """The job's index in its batch."""
    job: Job
    tally: Tally


@define(eq=False)
class Batch:
    number: int
    id: str
    user: str
    spec: Spec
    unfinished: int
    fails: int = 0
    round: int = 1
    left_out: dict[str, str] = field(factory=dict)
    """Nodes that turned out to lack something that it needs, with the reason."""
    leases: dict[int, "Lease"] = field(factory=dict)
    """By the job's index."""
    window: deque[Queued] = field(factory=deque)
    """The next few queued jobs. The rest are rows in the record, beyond `cursor`."""
    cursor: int = 0
    estimate_seconds: float | None = None
    last_served: int = 0
    reserved: dict["Node", None] = field(factory=dict)
    """The nodes that are making room for it."""

    @property
    def queued(self) -> int:
        return self.unfinished - len(self.leases)

    @property
    def runnable(self) -> int:
        """How many more of its jobs may be leased now."""
        most = self.spec.max_running
        return max(0, (min(most, self.unfinished) if most else self.unfinished) - len(self.leases))

    @property
    def short_seconds(self) -> float:
        """How long a job is expected to take, if that is short enough to prefetch it, and else 0."""
        estimate = self.estimate_seconds
        return (
            0 if estimate is None or estimate > PREFETCH_SECONDS / 2 or self.spec.at_most_once else estimate
        )

    def turn(self) -> tuple[int, float, int, int]:
        """Priority first; then whoever holds least, so that batches share; then whoever waited longest."""
        return -self.spec.priority, len(self.leases) * self.spec.needs.cpus, self.last_served, self.number

    def learn(self, wall_seconds: float) -> None:
        seconds = wall_seconds + OVERHEAD_SECONDS
        known = self.estimate_seconds
        self.estimate_seconds = seconds if known is None else known + (seconds - known) / 8


@define(eq=False)
class Lease:
    attempt: str
    ordinal: int
    batch: Batch
    queued: Queued
    node: "Node"
    needs: Needs
    short_seconds: float = 0
    recalled: bool = False


@define
class Load:
    millicpus: int = 0
    memory_bytes: int = 0
    disk_bytes: int = 0
    gpus: int = 0

    @classmethod
    def of(cls, leases: Iterable[Lease]) -> "Load":
        load = cls()
        for lease in leases:
            load.add(lease.needs, 1)
        return load

    def add(self, needs: Needs, count: int) -> None:
        self.millicpus += count * needs.millicpus
        self.memory_bytes += count * needs.memory_bytes
        self.disk_bytes += count * needs.disk_bytes
        self.gpus += count * needs.gpus

    def exceeds(self, offer: Offer) -> bool:
        return bool(self.shortage(_NOTHING, offer))

    def shortage(self, needs: Needs, offer: Offer) -> str:
        """What runs out if `needs` is added to this load, or nothing."""
        if self.millicpus + needs.millicpus > round(offer.cpus * 1000):
            return "CPUs"
        if self.memory_bytes + needs.memory_bytes > offer.memory_bytes:
            return "memory"
        if self.gpus + needs.gpus > len(offer.gpus):
            return "GPUs"
        return "disk" if self.disk_bytes + needs.disk_bytes > offer.disk_bytes else ""


@define(eq=False)
class Node:
    name: str
    instance: str
    offer: Offer
    order: Mode = "run"
    revoked: bool = False
    serial: int = 0
    online: bool = False
    expected: bool = False
    """It is offline, but has not been for long."""
    stance: Stance = field(factory=Stance)
    skew_seconds: float = 0
    faults: int = 0
    """In a row."""
    benched: str = ""
    """The last fault, while it sits out."""
    leases: dict[str, Lease] = field(factory=dict)
    load: Load = field(factory=Load)
    """Of all its leases, prefetched ones included."""
    long_load: Load = field(factory=Load)
    """Of the leases that are not expected to end soon."""
    short_cpu_seconds: float = 0
    reserved_for: Batch | None = None
    reserved_at: int = 0
    """The ordinal of the last lease made anywhere before the reservation."""
    doctors: dict[str, str] = field(factory=dict)
    """By a module's version: why the node is unable, or nothing."""
    pool: str = ""
    seconds_left: float = math.inf
    """Until a pool's node leaves. It only ever falls."""
    results: int = 0
    """How many jobs it has run to their end."""

    @property
    def closed(self) -> str:
        """Why it takes no work at all just now, or nothing."""
        if self.revoked or not self.online:
            return f"the node is {'revoked' if self.revoked else 'offline'}"
        if self.order != "run":
            return f"the node is {'paused' if self.order == 'freeze' else 'draining'}"
        if self.stance.mode != "run":
            return self.stance.reason or "the node is holding back"
        return self.benched and f"the node is benched after {self.faults} faults in a row: {self.benched}"

    def hold(self, leases: Sequence[Lease]) -> None:
        """They must be alike in needs and expected time."""
        for lease in leases:
            self.leases[lease.attempt] = lease
        self._count(leases[0], len(leases))

    def drop(self, lease: Lease) -> None:
        del self.leases[lease.attempt]
        self._count(lease, -1)

    def _count(self, lease: Lease, count: int) -> None:
        self.load.add(lease.needs, count)
        if lease.short_seconds:
            self.short_cpu_seconds += count * lease.short_seconds * lease.needs.cpus
        else:
            self.long_load.add(lease.needs, count)

    def expect_nothing_soon(self) -> None:
        self.long_load, self.short_cpu_seconds = Load.of(self.leases.values()), 0
        for lease in self.leases.values():
            lease.short_seconds = 0

    def reserve(self, batch: Batch | None, ordinal: int = 0) -> None:
        if self.reserved_for is not None:
            del self.reserved_for.reserved[self]
        self.reserved_for, self.reserved_at = batch, ordinal
        if batch is not None:
            batch.reserved[self] = None

    def has_room(self, needs: Needs) -> bool:
        return not (self.closed or self.load.shortage(needs, self.offer) or mismatch(needs, self))

    def appetite(self, batch: Batch) -> int:
        """How many more of the batch's jobs it may prefetch. Rounding up leaves a job of a tenth of a second
        two others behind it, which covers the way to a distant coordinator and back."""
        needs, seconds = batch.spec.needs, batch.short_seconds
        if not seconds or self.faults or self.long_load.shortage(needs, self.offer):
            return 0
        cpus = self.offer.cpus - self.long_load.millicpus / 1000
        if needs.memory_bytes:
            memory = self.offer.memory_bytes - self.long_load.memory_bytes
            cpus = min(cpus, memory // needs.memory_bytes * needs.cpus)
        if needs.gpus:
            cpus = min(cpus, (len(self.offer.gpus) - self.long_load.gpus) // needs.gpus * needs.cpus)
        return max(0, math.ceil((PREFETCH_SECONDS * cpus - self.short_cpu_seconds) / (seconds * needs.cpus)))

    def may_backfill(self) -> bool:
        """Whether jobs that began before the reservation keep its holder out anyway. Until they end, using
        the spare room delays the holder by at most one job's length, and saves idling for far longer."""
        assert self.reserved_for is not None
        earlier = Load.of(lease for lease in self.leases.values() if lease.ordinal <= self.reserved_at)
        return bool(earlier.shortage(self.reserved_for.spec.needs, self.offer))


def names_in(on: Iterable[str]) -> list[str]:
    """The nodes that --on names, without its labels."""
    return [text for text in on if "=" not in text]


def timed(spec: Spec) -> Spec:
    """With the needs that only a pool's node can fail."""
    lasting = ""
    if spec.session:
        lasting = "it is a session, whose workspace would go with a pool's node"
    elif spec.at_most_once and not spec.timeout_seconds:
        lasting = "it is --at-most-once, so it needs a --timeout to run on a pool's node"
    return evolve(spec, needs=evolve(spec.needs, seconds=spec.timeout_seconds or 0, lasting=lasting))


def mismatch(needs: Needs, node: Node) -> str:
    """Why such a job could not run on that node even if it were idle, or nothing."""
    if needs.on:
        names = names_in(needs.on)
        if names and node.name not in names:
            return f"it must run --on {' or '.join(names)}"
        labels = {"os": node.offer.os, "arch": node.offer.arch} | node.offer.labels
        for key, given, value in (text.partition("=") for text in needs.on):
            if (
                given
                and (has := labels.get(key)) != value
                and (has is None or usual(key, has) != usual(key, value))
            ):
                has = "no such label" if has is None else f"{key}={has}"
                return f"it must run --on {key}={value}, and the node has {has}"
    if node.pool and (needs.lasting or needs.seconds > node.seconds_left):
        asked, left = format_duration(needs.seconds), format_duration(node.seconds_left)
        return needs.lasting or f"its --timeout of {asked} would outlast the node, which leaves after {left}"
    if needs.module and (verdict := node.doctors.get(needs.module)) != "":
        unable = f"the node is unable to run this module: {verdict}"
        return misfit(needs, node.offer) or (UNEXAMINED if verdict is None else unable)
    return misfit(needs, node.offer)


def misfit(needs: Needs, offer: Offer) -> str:
    """The part of that which the node checks for itself too, since its owner has the last word."""
    measurement = offer.measurement
    if needs.guest is not None:
        hosting = offer.guests.get(needs.guest.kind)
        if reason := unhostable(needs.guest, hosting, offer.arch):
            return reason
        assert hosting is not None
        # Until then the node's own sandbox stands for it. The node looks again before it starts a guest.
        measurement = hosting.measurement or measurement
    for name in needs.all_controls:
        control = measurement.controls.get(name)
        if control is None or control.level != "enforced":
            found = f"{control.level} there: {control.detail}" if control else "unknown there"
            return f"it needs the control `{name}` enforced, which is {found} {measurement.advice}".rstrip()
    if offer.os == "windows" and needs.guest is None and (needs.sh or needs.module):
        return (
            "it needs /bin/sh, and the node runs Windows; "
            "with --on os=windows, --shell, --setup and a session's shell are PowerShell"
        )
    if needs.cpus > offer.cpus:
        return f"it needs {needs.cpus:g} CPUs, and the node has {offer.cpus:g}"
    if needs.gpus > len(offer.gpus):
        return f"it needs {needs.gpus} GPU{'s' * (needs.gpus > 1)}, and the node has {len(offer.gpus)}"
    for how, paths, shares in (
        ("read", needs.read, offer.share_read + offer.share_write),
        ("write", needs.write, offer.share_write),
    ):
        for path in paths:
            if not is_within(path, *shares):
                return (
                    f"it needs to {how} {path}, which the node's owner does not share; they can, with "
                    f"--share-{how}, or with share_{how} under [node] in config.toml and then a restart"
                )
    for what, wanted, lent in (
        ("memory", needs.memory_bytes, offer.memory_bytes),
        ("disk", needs.disk_bytes, offer.disk_bytes),
    ):
        if wanted > lent:
            return f"it needs {format_size(wanted)} of {what}, and the node has {format_size(lent)}"
    return ""


def in_brief(reasons: Iterable[str]) -> str:
    """Why no node will do, from a reason for each."""
    first = list(islice(reasons, OBSTACLES + 1))
    return "; ".join(first[:OBSTACLES]) + "; and so on" * (len(first) > OBSTACLES) or "the fleet has no node"


def unmeasured(nodes: Iterable[Node], kinds: Iterable[Kind] = KINDS) -> list[str]:
    """Those that are here, and would say more of their guests if they were asked."""
    return [
        node.name
        for node in nodes
        if node.online
        and any(
            (each := node.offer.guests.get(kind)) and not (each.obstacle or each.measurement)
            for kind in kinds
        )
    ]


def hindrance(batch: Batch, node: Node) -> str:
    """Why the batch's next job is not being given to the node."""
    if reason := mismatch(batch.spec.needs, node) or node.closed:
        return reason
    if (why := batch.left_out.get(node.name)) is not None:
        return f"the node is left out of this batch: {why}"
    if batch.queued and not batch.runnable:
        return f"--max-running {batch.spec.max_running} is reached"
    other = node.reserved_for
    ahead = f"; batch {other.id} is next there" if other is not None and other is not batch else ""
    if short := node.load.shortage(batch.spec.needs, node.offer):
        return f"not enough free {short}: other jobs hold the rest{ahead}"
    return f"it is waiting for its turn{ahead}"
