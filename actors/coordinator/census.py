"""The fleet at a glance. It is read from the scheduler's memory without a turn, so it costs no commit."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, TypedDict, get_args

from moorage.model.controls import ALWAYS_REQUIRED
from moorage.model.hosts import ControlRow, HostingRow, control_rows, hosting_row
from moorage.model.jobs import Needs
from moorage.model.messages import SKEW_SECONDS
from moorage.model.placement import Node, in_brief, mismatch

NodeState = Literal["online", "draining", "paused", "offline", "revoked"]
NODE_STATES: tuple[NodeState, ...] = get_args(NodeState)


class NodeRow(TypedDict):
    name: str
    state: NodeState
    taking_work: bool
    detail: str
    """Why it takes none, though it is online."""
    benched: bool
    pool: str
    os: str
    arch: str
    version: str
    cpus: float
    memory_bytes: int
    disk_bytes: int
    gpus: list[str]
    labels: dict[str, str]
    share_read: list[str]
    share_write: list[str]
    running: int
    cpus_in_use: float
    memory_in_use_bytes: int
    """What its jobs reserved, as for CPUs."""
    clock_skew_seconds: int
    last_seen: float | None
    """When its connection ended, if it is offline and that is known."""
    tier: str
    advice: str
    controls: dict[str, ControlRow]
    guests: dict[str, HostingRow]
    """By their kind."""


class Capacity(TypedDict):
    """What the connected nodes lend, and how much of it jobs hold."""

    cpus: float
    cpus_in_use: float
    memory_bytes: int
    memory_in_use_bytes: int
    gpus: int
    gpus_in_use: int


def state_of(node: Node) -> NodeState:
    if node.revoked or not node.online:
        return "revoked" if node.revoked else "offline"
    return "online" if node.order == "run" else "paused" if node.order == "freeze" else "draining"


def row_of(node: Node, running: int, last_seen: float | None) -> NodeRow:
    offer, state, measured = node.offer, state_of(node), node.offer.measurement
    return {
        "name": node.name,
        "state": state,
        "taking_work": not node.closed,
        "detail": node.closed if state == "online" else "",
        "benched": bool(node.benched),
        "pool": node.pool,
        "os": offer.os,
        "arch": offer.arch,
        "version": offer.version,
        "cpus": offer.cpus,
        "memory_bytes": offer.memory_bytes,
        "disk_bytes": offer.disk_bytes,
        "gpus": list(offer.gpus),
        "labels": offer.labels,
        "share_read": list(offer.share_read),
        "share_write": list(offer.share_write),
        "running": running,
        "cpus_in_use": min(node.load.millicpus / 1000, offer.cpus),
        "memory_in_use_bytes": min(node.load.memory_bytes, offer.memory_bytes),
        "clock_skew_seconds": round(node.skew_seconds) if abs(node.skew_seconds) >= SKEW_SECONDS else 0,
        "last_seen": last_seen,
        "tier": measured.tier,
        "advice": measured.advice,
        "controls": control_rows(measured),
        "guests": {kind: hosting_row(each) for kind, each in offer.guests.items()},
    }


def capacity(nodes: Iterable[Node]) -> Capacity:
    """A node's load counts the short jobs that it holds ahead, and so may exceed what it has."""
    cpus = busy = 0.0
    memory = reserved = gpus = granted = 0
    for node in nodes:
        if node.online:
            offer, load = node.offer, node.load
            cpus, memory = cpus + offer.cpus, memory + offer.memory_bytes
            if load.millicpus:
                busy += min(load.millicpus / 1000, offer.cpus)
                reserved += min(load.memory_bytes, offer.memory_bytes)
            if offer.gpus:
                gpus, granted = gpus + len(offer.gpus), granted + min(load.gpus, len(offer.gpus))
    return Capacity(
        cpus=cpus,
        cpus_in_use=busy,
        memory_bytes=memory,
        memory_in_use_bytes=reserved,
        gpus=gpus,
        gpus_in_use=granted,
    )


def _is_troubled(node: Node) -> bool:
    if node.revoked or (node.pool and not node.online):  # Its pool sees to that.
        return False
    controls = node.offer.measurement.controls
    for name in ALWAYS_REQUIRED:
        if name not in controls or controls[name].level != "enforced":
            return True
    return not node.online or bool(node.benched) or abs(node.skew_seconds) >= SKEW_SECONDS


class Census:
    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = {node.name: node for node in sorted(nodes, key=lambda node: node.name)}
        found = Counter(map(state_of, nodes))
        self.states = {state: found[state] for state in NODE_STATES}
        self.capacity = capacity(nodes)
        self.troubled = [node for node in self.nodes.values() if _is_troubled(node)]
        """Offline, benched, unconfined or with a wrong clock."""
        self._obstacles: dict[Needs, str] = {}

    def matching(self, state: NodeState | Literal["troubled"] | None, search: str) -> list[Node]:
        """`search` is a part of a name or of a `KEY=VALUE` label."""
        nodes = self.troubled if state == "troubled" else list(self.nodes.values())
        if state not in (None, "troubled"):
            nodes = [node for node in nodes if state_of(node) == state]
        if part := search.strip().lower():
            nodes = [
                node
                for node in nodes
                if part in node.name.lower()
                or any(part in f"{key}={value}".lower() for key, value in node.offer.labels.items())
            ]
        return nodes

    def notable(self, limit: int) -> list[Node]:
        """The troubled first, then those that take no work, then the busy."""
        first = set(self.troubled)
        nodes = [node for node in self.nodes.values() if not node.revoked]
        return sorted(nodes, key=lambda node: (node not in first, not node.closed, not node.leases))[:limit]

    def obstacle(self, needs: Needs) -> str:
        """Why no node could take such a job now even if it had room, or nothing."""
        if needs not in self._obstacles:
            nodes = [node for node in self.nodes.values() if not node.revoked]
            reasons = (f"{node.name}: {mismatch(needs, node) or node.closed}" for node in nodes)
            able = any(not (node.closed or mismatch(needs, node)) for node in nodes)
            self._obstacles[needs] = "" if able else in_brief(reasons)
        return self._obstacles[needs]
