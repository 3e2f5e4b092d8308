"""The nodes with their measured controls, one node, orders to it, adding one, and the pools."""

import time
from collections.abc import Sequence
from hashlib import blake2s
from typing import Any, NamedTuple

from quart import Blueprint, Response, request

from moorage.model.controls import CONTROLS
from moorage.model.errors import UsageError
from moorage.model.hosts import hosting_in_words
from moorage.model.messages import Mode
from moorage.web.api import fleet, pools
from moorage.web.api.operations import needs, query_of
from moorage.web.api.overview import overview
from moorage.web.console.render import page, see_other
from moorage.web.console.verdict import trouble

routes = Blueprint("nodes", __name__)

NODES = 25
CODE_SECONDS = 3600

_ORDERS: dict[str, tuple[Mode, str]] = {
    "drain": ("hold", "is draining: its jobs finish, and it gets no more"),
    "evict": ("evict", "is draining, and its jobs run again elsewhere"),
    "pause": ("freeze", "is paused, and its jobs are frozen"),
    "resume": ("run", "takes work again"),
}


class Finding(NamedTuple):
    control: str
    level: str
    detail: str

    @property
    def id(self) -> str:
        return "finding-" + blake2s(repr(self).encode(errors="replace"), digest_size=6).hexdigest()


def _findings(node: fleet.BusyNode) -> tuple[Finding, ...]:
    measured = node["controls"]
    return tuple(
        Finding(name, measured[name]["level"], measured[name]["detail"])
        if name in measured
        else Finding(name, "absent", "the node did not report it")
        for name in CONTROLS
    )


def _grouped(nodes: Sequence[fleet.BusyNode]) -> tuple[list[tuple[Finding, ...]], list[int]]:
    """Most nodes measure alike, so each distinct row of the grid is rendered once."""
    places: dict[tuple[Finding, ...], int] = {}
    rows = [places.setdefault(_findings(node), len(places)) for node in nodes]
    return list(places), rows


@routes.get("/nodes")
@needs("viewer")
async def listing() -> Response:
    asked: dict[str, Any] = query_of(fleet.list_nodes, request.args) | {"limit": NODES}
    found = await fleet.list_nodes(**asked)
    profiles, rows = _grouped(found["nodes"])
    return page(
        "nodes.html",
        found=found,
        asked=asked,
        pools=(await pools.list_pools())["pools"],
        rows=[(node, row, trouble(node)) for node, row in zip(found["nodes"], rows, strict=True)],
        profiles=profiles,
        findings=dict.fromkeys(finding for profile in profiles for finding in profile),
        controls=CONTROLS,
    )


@routes.get("/nodes/<name>")
@needs("viewer")
async def show(name: str) -> Response:
    node = await fleet.show_node(name)
    hosts = {"Containers": node["guests"].get("container"), "VMs": node["guests"].get("vm")}
    guests = [
        (title, *hosting_in_words(each), each["controls"] if each else {}) for title, each in hosts.items()
    ]
    values = {"concern": trouble(node), "findings": _findings(node), "guests": guests}
    return page("node.html", node=node, controls=CONTROLS, **values)


@routes.post("/nodes/<name>/order")
@needs("operator")
async def order(name: str) -> Response:
    form = await request.form
    if (wanted := "evict" if form.get("evict") else form.get("order", "")) not in _ORDERS:
        raise UsageError("a node can be told to drain, pause or resume")
    mode, outcome = _ORDERS[wanted]
    await fleet.order_node(name, mode)
    return see_other(f"/nodes/{name}", f"the node {name} {outcome}")


@routes.post("/nodes/<name>/revoke")
@needs("admin")
async def revoke(name: str) -> Response:
    await fleet.revoke_node(name)
    return see_other(f"/nodes/{name}", f"the node {name} is out of the fleet")


@routes.post("/pools/<name>/pause")
@needs("operator")
async def pause_pool(name: str) -> Response:
    await pools.pause_pool(name)
    return see_other("/nodes", f"the pool {name} submits no more allocations")


@routes.post("/pools/<name>/resume")
@needs("operator")
async def resume_pool(name: str) -> Response:
    await pools.resume_pool(name)
    return see_other("/nodes", f"the pool {name} submits again when work waits")


@routes.get("/add-node")
@needs("admin")
async def adding() -> Response:
    return page("add_node.html", private=(await overview())["private"])


@routes.post("/add-node")
@needs("admin")
async def invite() -> Response:
    """No redirect follows, for the code is shown once and is kept nowhere."""
    code = await fleet.make_join_code(fleet.Invitation(CODE_SECONDS))
    return page("add_node.html", code=code, code_id=code["id"], expires=code["expires"])


@routes.get("/add-node/<code_id>")
@needs("admin")
async def arrival(code_id: str) -> Response:
    use = await fleet.show_join_code(code_id)
    expired = use["expires"] < time.time()
    return page("add_node.html", code_id=code_id, joined=use["node"], expires=use["expires"], expired=expired)
