"""Routes about the coordinator itself."""

import re
from functools import partial
from typing import Any

from attrs import frozen
from quart import Blueprint, Response, request

from moorage.actors.coordinator.desk import Desk
from moorage.actors.coordinator.record import ledger, views
from moorage.model.errors import UsageError
from moorage.runtime.codec import converter
from moorage.web.api.daemon import answer, body, current, number, user

routes = Blueprint("admin", __name__)


def _nodes(desk: Desk) -> list[dict[str, Any]]:
    listed = []
    for node in desk.fleet.nodes.values():
        offer = converter.unstructure(node.offer)
        state = "online" if node.online else "offline"
        listed.append({"name": node.name, "state": state, **offer.pop("measurement"), **offer})
    return listed


@routes.get("/status")
async def status() -> Response:
    daemon = current()
    nodes = await daemon.coordinator.scheduler.call(_nodes)
    counts = await daemon.coordinator.record.read(views.counts)
    counts["nodes"] = sum(node["state"] == "online" for node in nodes)
    tree = {"tree": daemon.root.statistics()} if number("tree") else {}
    return answer(daemon.facts | {"counts": counts, "nodes": nodes} | tree)


@frozen
class _Collection:
    older_than_seconds: float | None = None


@routes.post("/gc")
async def collect() -> Response:
    age = (await body(_Collection)).older_than_seconds
    return answer(await current().coordinator.collector.collect(user(), age))


@routes.get("/ledger")
async def read_ledger() -> Response:
    view = partial(ledger.entries, after=number("after", least=-(1 << 62)), limit=views.PAGE_ROWS)
    return answer({"entries": await current().coordinator.record.read(view)})


@routes.get("/ledger/verify")
async def verify_ledger() -> Response:
    saved = None
    if head := request.args.get("head"):
        if not (match := re.fullmatch(r"([0-9]{1,18}):([0-9a-f]{64})", head.strip())):
            raise UsageError(
                "a head is an entry's number, a colon and its hash, as `ledger verify` prints it"
            )
        saved = int(match[1]), match[2]
    return answer(await current().coordinator.record.read(partial(ledger.verify, saved=saved)))
