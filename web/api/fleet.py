"""Operations on the fleet: its nodes, and the codes that add them."""

import time
from functools import partial
from hashlib import sha256
from typing import Annotated, Literal, TypedDict

from attrs import frozen

from moorage.actors.coordinator.census import NodeRow, NodeState, row_of
from moorage.actors.coordinator.record import activity, members
from moorage.actors.coordinator.record.database import Db
from moorage.model.errors import MoorageError, NotFoundError
from moorage.model.messages import Mode
from moorage.model.placement import Node
from moorage.runtime.joincode import JoinCode
from moorage.web.api.operations import LARGEST, Nothing, Within, operation
from moorage.web.api.requests import caller, current

RUNNING_JOBS = 100
RECENT_RESULTS = 20


class BusyNode(NodeRow):
    work: list[activity.Work]


class NodePage(TypedDict):
    nodes: list[BusyNode]
    total: int
    """How many match."""
    states: dict[NodeState, int]
    """Of the whole fleet."""
    troubled: int


class NodeDetail(BusyNode):
    jobs: list[activity.NodeJob]
    results: list[activity.NodeResult]
    """Its share of the fleet's latest few thousand."""


def node_rows(nodes: list[Node], db: Db) -> list[BusyNode]:
    work = activity.work(db, [node.name for node in nodes])
    seen = members.last_seen(db, [node.name for node in nodes if not node.online])
    return [
        {
            **row_of(node, sum(each["running"] for each in work[node.name]), seen.get(node.name)),
            "work": work[node.name],
        }
        for node in nodes
    ]


@operation("GET", "/nodes", "viewer", stable=True)
async def list_nodes(
    *,
    state: Literal[NodeState, "troubled"] | None = None,
    search: str = "",
    offset: int = 0,
    limit: Annotated[int, Within(1)] = LARGEST,
) -> NodePage:
    """List nodes by name. `search` is a part of a name or label."""
    coordinator = current().coordinator
    census = await coordinator.census()
    nodes = census.matching(state, search)
    rows = await coordinator.record.read(partial(node_rows, nodes[offset : offset + limit]))
    return {"nodes": rows, "total": len(nodes), "states": census.states, "troubled": len(census.troubled)}


@operation("GET", "/nodes/<name>", "viewer", stable=True)
async def show_node(name: str) -> NodeDetail:
    """One node, with the jobs that it runs and its latest results."""
    coordinator = current().coordinator
    fleet = coordinator.scheduler.fleet
    if (node := (fleet or await coordinator.census()).nodes.get(name)) is None:
        raise NotFoundError(f"there is no node named {name[:80]!r}; `moorage nodes` lists them")

    def view(db: Db) -> NodeDetail:
        return {
            **node_rows([node], db)[0],
            "jobs": activity.running_on(db, name, RUNNING_JOBS),
            "results": activity.lately_on(db, name, RECENT_RESULTS),
        }

    return await coordinator.record.read(view)


async def order_node(name: str, mode: Mode) -> Nothing:
    by = caller().user
    await current().coordinator.scheduler.call(lambda desk: desk.order(by, name, mode))
    return {}


@operation("POST", "/nodes/<name>/drain", "operator", stable=True)
async def drain_node(name: str, *, now: bool = False) -> Nothing:
    """Give a node no more work. Its jobs finish, or with `now`, run again elsewhere."""
    return await order_node(name, "evict" if now else "hold")


@operation("POST", "/nodes/<name>/pause", "operator", stable=True)
async def pause_node(name: str) -> Nothing:
    """Give a node no more work, and freeze its jobs."""
    return await order_node(name, "freeze")


@operation("POST", "/nodes/<name>/resume", "operator", stable=True)
async def resume_node(name: str) -> Nothing:
    """Put a drained, paused or benched node back to work."""
    return await order_node(name, "run")


@operation("POST", "/nodes/<name>/revoke", "admin", stable=True)
async def revoke_node(name: str) -> Nothing:
    """Put a node out of the fleet. Its jobs run elsewhere."""
    by = caller().user
    await current().coordinator.scheduler.call(lambda desk: desk.revoke(by, name))
    return {}


@frozen
class Invitation:
    lifetime_seconds: float


class NewCode(TypedDict):
    id: str
    """Names the code without giving it away."""
    code: str
    addresses: list[str]
    expires: float


class CodeUse(TypedDict):
    node: str | None
    expires: float


@operation("POST", "/join-codes", "admin", stable=True)
async def make_join_code(body: Invitation) -> NewCode:
    """Make a code with which one node can join."""
    coordinator, by = current().coordinator, caller().user
    if coordinator.exposure.private:
        raise MoorageError("a private coordinator takes no other nodes; start `moorage coordinator` first")
    seconds = body.lifetime_seconds
    secret = await coordinator.record.write(lambda db: members.new_code(db, time.time(), by, seconds))
    addresses = coordinator.announcer.whereabouts.addresses
    return {
        "id": sha256(secret.encode()).hexdigest(),
        "code": JoinCode(addresses, coordinator.fingerprint, secret).encode(),
        "addresses": list(addresses),
        "expires": time.time() + seconds,
    }


@operation("GET", "/join-codes/<code_id>", "admin")
async def show_join_code(code_id: str) -> CodeUse:
    """Which node has used a code, if any has."""
    query = "SELECT (SELECT name FROM nodes WHERE key = used_by), expires FROM join_codes WHERE hash = ?"
    row = await current().coordinator.record.read(lambda db: db.execute(query, (code_id,)).fetchone())
    if row is None:
        raise NotFoundError("there is no such join code; make a new one")
    return {"node": row[0], "expires": row[1]}
