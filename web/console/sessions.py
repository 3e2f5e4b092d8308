"""The list of sessions, a session's chat and details, and what can be done to one."""

from collections.abc import Mapping
from typing import Any

from quart import Blueprint, Response, request

from moorage.model.errors import FieldError, MoorageError, UsageError
from moorage.model.network import ANY
from moorage.model.presets import PRESETS
from moorage.web.api import sessions
from moorage.web.api.operations import needs, query_of
from moorage.web.console import batch_form, session_form
from moorage.web.console.render import page, see_other
from moorage.web.console.session_page import address_of, show_pane

routes = Blueprint("sessions", __name__, url_prefix="/sessions")

SESSIONS = 25


@routes.get("")
@needs("viewer")
async def listing() -> Response:
    asked: dict[str, Any] = query_of(sessions.list_sessions, request.args) | {"limit": SESSIONS}
    return page("sessions.html", found=await sessions.list_sessions(**asked), asked=asked)


@routes.get("/<target>")
@needs("viewer")
async def chat(target: str) -> Response:
    """The transcript is drawn by the browser, so that an agent's Markdown costs the coordinator nothing."""
    session = await sessions.show_session(target)
    hosts = set(session["charter"]["spec"]["net"])
    granted = [name for name, needed in PRESETS.items() if ANY in hosts or hosts.issuperset(needed)]
    return await show_pane(session, "chat", granted=granted)


@routes.get("/<target>/details")
@needs("viewer")
async def details(target: str) -> Response:
    return await _details(target, {}, {})


async def _details(target: str, typed: Mapping[str, str], errors: Mapping[str, str]) -> Response:
    session = await sessions.show_session(target)
    form = {"title": session["title"], **session_form.allowance_texts(session["charter"]["allowance"])}
    return await show_pane(session, "details", 400 if errors else 200, form=form | dict(typed), errors=errors)


async def _back(session: str, notice: str = "", tone: str = "good") -> Response:
    """To the pane that the form was on, or to the list."""
    pane = (await request.form).get("pane", "chat")
    place = "/sessions?all_users=1" if pane == "list" else address_of(session, pane)
    return see_other(place, notice, tone)


@routes.post("/<target>/amend")
@needs("operator")
async def amend(target: str) -> Response:
    session, form = (await sessions.find_session(target, "drive"))["id"], await request.form
    errors: dict[str, str] = {}
    changes: dict[str, Any] = session_form.read_allowance(form, errors)
    for name in "allow_net", "deny_net", "share", "unshare":
        changes[name] = tuple(batch_form.names(form.get(name, "")))
    if not errors:
        try:
            await sessions.amend_session(session, sessions.Amendment(title=form.get("title"), **changes))
        except UsageError as error:
            blamed = error.field if isinstance(error, FieldError) else "allow_net"
            errors[blamed if blamed in ("allow_net", "share", *session_form.LIMITS) else ""] = str(error)
    if errors:
        return await _details(session, form.to_dict(), errors)
    said = {
        "allow_net": "allowed {} for this session; what was refused can be tried again",
        "deny_net": "the session can no longer reach {}",
        "share": "shared it with {}, to read",
        "unshare": "it is no longer shared with {}",
    }
    done = (words.format(", ".join(changes[name])) for name, words in said.items() if changes[name])
    return await _back(session, next(done, "saved"))


@routes.post("/<target>/stop")
@needs("operator")
async def stop(target: str) -> Response:
    session = (await sessions.find_session(target, "end"))["id"]
    await sessions.stop_session(session)
    return await _back(session)


@routes.post("/<target>/resume")
@needs("operator")
async def resume(target: str) -> Response:
    session = (await sessions.find_session(target, "drive"))["id"]
    try:
        await sessions.resume_session(session)
    except MoorageError as error:
        return await _back(session, str(error), "bad")
    return await _back(session)


@routes.post("/<target>/remove")
@needs("operator")
async def remove(target: str) -> Response:
    done = await sessions.remove_session(target)
    said = f"removed the session {done['id']}"
    if node := done["pending_on"]:
        said += f"; the node {node} will remove its workspace when it is next in touch"
    return see_other(
        "/sessions?all_users=1" if (await request.form).get("pane") == "list" else "/sessions", said
    )
