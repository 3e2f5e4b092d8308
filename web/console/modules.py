"""The list of modules with its grid of doctors, one module, and a module's own page in its frame."""

import time
from urllib.parse import quote

from quart import Blueprint, Response, g, request

from moorage.actors.coordinator.record import modules as catalogue
from moorage.actors.coordinator.record.database import Db
from moorage.model.addresses import join_address
from moorage.model.errors import NotFoundError
from moorage.web.api import modules
from moorage.web.api.operations import needs
from moorage.web.api.requests import caller, current
from moorage.web.console.render import page, see_other
from moorage.web.frames.passes import Pass

routes = Blueprint("modules", __name__, url_prefix="/modules")

BATCHES = 10
DOCTORS = 100


@routes.get("")
@needs("viewer")
async def listing() -> Response:
    return page("modules.html", **await modules.list_modules())


@routes.get("/<name>")
@needs("viewer")
async def show(name: str) -> Response:
    module = await modules.show_module(name)
    return page(
        "module.html",
        module=module,
        version=await modules.show_module_version(name, request.args.get("version") or module["hash"]),
        doctors=module["doctors"][:DOCTORS],
        batches=(await modules.list_module_batches(name, limit=BATCHES))["batches"],
        keeper=caller().may("admin") or (caller().may("operator") and caller().user == module["user"]),
    )


def _frames_origin() -> str:
    """Nothing if the browser came through a proxy, and no setting says where that serves frames."""
    daemon, arrival = current(), g.arrival
    if daemon.settings.frames_url and (arrival.origin == daemon.settings.public_url or arrival.forwarded):
        return daemon.settings.frames_url
    if arrival.secure or arrival.forwarded:
        return ""
    # A policy cannot name an IPv6 address.
    return f"http://{join_address(arrival.host.replace('::1', 'localhost'), daemon.facts['frames_port'])}"


@routes.get("/<name>/page")
@needs("viewer")
async def framed(name: str) -> Response:
    version = await modules.show_module_version(name, request.args.get("version") or "current")
    if not version["page"] or version["state"] in ("waiting", "withdrawn"):
        why = f"is {version['state']}, so its page is not shown" if version["page"] else "has no page"
        raise NotFoundError(f"{name}@{version['version']} {why}")

    def number(db: Db) -> int:
        return int(catalogue.find(db, name)["number"])

    daemon, base = current(), ""
    if frames := _frames_origin():
        module = await daemon.coordinator.record.read(number)
        granted = Pass(module, version["hash"], caller(), g.arrival.origin, frames)
        base = f"{frames}/{daemon.passes.issue(granted, time.time())}/page/"
    source = base and base + quote(version["page"].rpartition("/")[2])
    g.frame_source = base  # In the policy, this also bounds where the page can send its own frame.
    return page("module_page.html", version=version, source=source)


def _back(name: str, said: str, tone: str = "good") -> Response:
    return see_other(f"/modules/{quote(name, safe='')}", said, tone)


@routes.post("/<name>/versions/<version>/approve")
@needs("admin")
async def approve(name: str, version: str) -> Response:
    done = await modules.approve_module(name, version)
    return _back(
        name, f"approved version {done['version']}, which is {done['state'].replace('trial', 'on trial')}"
    )


@routes.post("/<name>/versions/<version>/promote")
@needs("operator")
async def promote(name: str, version: str) -> Response:
    done = await modules.promote_module(name, version)
    return _back(name, f"version {done['version']} is current")


@routes.post("/<name>/versions/<version>/rollback")
@needs("operator")
async def roll_back(name: str, version: str) -> Response:
    done = await modules.roll_back_module(name, version)
    return _back(name, f"version {done['version']} is withdrawn")


@routes.post("/<name>/doctor")
@needs("operator")
async def examine(name: str) -> Response:
    await modules.examine_module(name, on=(await request.form).get("on", ""))
    return _back(name, "its doctor runs again", "info")


@routes.post("/<name>/remove")
@needs("operator")
async def remove(name: str) -> Response:
    await modules.remove_module(name)
    return see_other("/modules", f"the module {name} is removed")
