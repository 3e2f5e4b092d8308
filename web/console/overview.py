"""The first page, the fleet's state for every tab's title, and the box that jumps to an id."""

from contextlib import suppress
from urllib.parse import urlencode

from quart import Blueprint, Response, request

from moorage.model.errors import ForbiddenError, NotFoundError
from moorage.web.api import batches, fleet, sessions, streams, tasks
from moorage.web.api.operations import needs, query_of
from moorage.web.api.overview import history, overview
from moorage.web.api.requests import answer, caller
from moorage.web.console import charts
from moorage.web.console.render import page, see_other
from moorage.web.console.text import clipped
from moorage.web.console.verdict import judge

routes = Blueprint("overview", __name__)

PERIODS = {"15m": "15 min", "1h": "1 hour", "1d": "1 day", "7d": "7 days"}
PIERS = 12
BATCHES = 8
RATE_STEPS = 7
"""Of the shortest period's steps: the last minute, and the step that has just begun."""


def _short_name(command: str) -> str:
    """The script that an interpreter is given, or else the program."""
    words = [word.strip("'").rpartition("/")[2] for word in command.split()[:2]]
    is_script = len(words) == 2 and "." in words[1][1:] and "{" not in words[1] and words[1][0] != "-"
    return clipped(words[is_script], 16) if words else ""


@routes.get("/")
@needs("viewer")
async def show() -> Response:
    period = query_of(history, request.args).get("period", "15m")
    now, past = await overview(), await history(period=period)
    lately = (past if period == "15m" else await history(period="15m"))["points"][-RATE_STEPS:]
    ended = sum(point["succeeded"] + point["failed"] for point in lately)
    colours = charts.hues([batch["id"] for batch in now["batches"]])
    piers = sorted(now["nodes"][:PIERS], key=lambda node: node["name"])
    return page(
        "overview.html",
        fleet=now,
        verdict=judge(now, caller().user),
        per_minute=ended * 60 / sum(point["seconds"] for point in lately),
        periods=PERIODS,
        period=period,
        past=past,
        throughput=charts.throughput(past),
        use=charts.use(past),
        colours=colours,
        names={batch["id"]: _short_name(batch["command"]) for batch in now["batches"]},
        piers=[(node, charts.berths(node, colours)) for node in piers],
        under_way=now["batches"][:BATCHES],
    )


@routes.get("/signal")
@needs("viewer")
async def signal() -> Response:
    verdict = judge(await overview(), caller().user)
    return answer({"tone": verdict.tone, "words": verdict.signal})


@routes.get("/jump")
@needs("viewer")
async def jump() -> Response:
    wanted = request.args.get("to", "").strip()
    with suppress(NotFoundError):
        return see_other(f"/nodes/{(await fleet.show_node(wanted))['name']}")
    with suppress(NotFoundError):
        return see_other(f"/streams/{(await streams.show_stream(wanted, ended=0))['name']}")
    with suppress(NotFoundError):
        batch = await batches.show_batch(wanted)
        return see_other(f"/jobs/{batch['target']}" if batch["index"] else f"/batches/{batch['id']}")
    with suppress(NotFoundError, ForbiddenError):
        return see_other(f"/sessions/{(await sessions.find_session(wanted, 'read'))['id']}")
    with suppress(NotFoundError):
        return see_other(f"/tasks/{(await tasks.show_task(wanted))['id']}")
    place = "/nodes" if wanted and (await fleet.list_nodes(search=wanted, limit=1))["total"] else "/batches"
    return see_other(f"{place}?{urlencode({'search': wanted})}")
