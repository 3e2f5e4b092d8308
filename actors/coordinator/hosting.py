"""What the fleet can do for guests. A node finds that out only when it is asked, which takes seconds."""

import trio
from attrs import evolve

from moorage.actors.coordinator.desk import HOSTS
from moorage.actors.coordinator.record.images import Entry
from moorage.actors.coordinator.tree import Coordinator
from moorage.model.guests import GuestNeeds
from moorage.model.images import default_memory_bytes
from moorage.model.jobs import Needs
from moorage.model.placement import OBSTACLES, Node, in_brief, mismatch, unmeasured


class Choice(Entry):
    obstacle: str
    """Why no node can run it, or nothing."""
    emulable: bool
    """Whether one could all the same, by emulation."""


def nodes_of(coordinator: Coordinator) -> list[Node]:
    fleet = coordinator.scheduler.fleet
    return [node for node in list(fleet.nodes.values()) if not node.revoked] if fleet else []


def _awaited(coordinator: Coordinator, needs: Needs | None) -> list[str]:
    nodes = nodes_of(coordinator)
    if needs is None or needs.guest is None:
        return unmeasured(nodes)
    hopeful = [node for node in nodes if node.online and not mismatch(needs, node)]
    awaited = unmeasured(hopeful, [needs.guest.kind])
    return awaited if len(awaited) == len(hopeful) else []


async def measure(coordinator: Coordinator, seconds: float, needs: Needs | None = None) -> list[str]:
    """Returns the nodes that have yet to answer. With `needs`, one that can run such work is enough."""
    if not _awaited(coordinator, needs):
        return []
    await coordinator.scheduler.call(lambda desk: desk.measure_guests())
    deadline = trio.current_time() + seconds
    while (awaited := _awaited(coordinator, needs)) and trio.current_time() < deadline:
        # Nothing announces that a node has gone.
        with (
            coordinator.bulletin.watch(HOSTS) as news,
            trio.move_on_at(min(deadline, trio.current_time() + 1)),
        ):
            await news.wait()
    return awaited


def _some(names: list[str]) -> str:
    return ", ".join(names[:OBSTACLES]) + f" and {len(names) - OBSTACLES} more" * (len(names) > OBSTACLES)


def obstacle(nodes: list[Node], needs: Needs) -> str:
    """Why none of them could run such work, even if it were here and idle. Those with one reason share it."""
    reasons: dict[str, list[str]] = {}
    for node in nodes:
        if not (reason := mismatch(needs, node)):
            return ""
        reasons.setdefault(reason, []).append(node.name)
    return in_brief(f"on {_some(names)}, {reason}" for reason, names in reasons.items())


def choice(nodes: list[Node], entry: Entry, *, lasting: bool) -> Choice:
    guest, is_vm = GuestNeeds(entry["kind"], entry["system"], entry["arch"]), entry["kind"] == "vm"
    needs = Needs(
        0,
        default_memory_bytes(entry["system"], lasting=lasting) if is_vm else 0,
        controls=("net_allowlist",) if lasting else (),
        guest=guest,
    )
    found = obstacle(nodes, needs)
    emulable = bool(is_vm and found) and not obstacle(nodes, evolve(needs, guest=evolve(guest, emulate=True)))
    return {**entry, "obstacle": found, "emulable": emulable}
