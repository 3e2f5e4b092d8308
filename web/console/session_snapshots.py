"""A session's snapshots and forks. One that outlasts a request is asked for again, under the same key."""

from collections.abc import Mapping
from typing import Any

from quart import Blueprint, Response, request

from moorage.model.errors import FieldError, MoorageError
from moorage.model.snapshots import SnapshotTerms
from moorage.web.api import sessions, snapshots
from moorage.web.api.operations import needs
from moorage.web.console.batch_form import names
from moorage.web.console.render import is_poll, see_other
from moorage.web.console.session_form import key_of, new_nonce
from moorage.web.console.session_page import address_of, show_pane

routes = Blueprint("session_snapshots", __name__, url_prefix="/sessions/<target>")

WAIT_MILLISECONDS = 20_000
FIELDS = "name", "prompt", "exclude"


async def _show(target: str, form: Mapping[str, str], error: MoorageError | None, **values: Any) -> Response:
    taken = [] if is_poll() else (await snapshots.list_snapshots(target))["snapshots"]
    blamed = error.field if isinstance(error, FieldError) and error.field in FIELDS else ""
    return await show_pane(
        await sessions.show_session(target),
        "snapshots",
        400 if error else 200,
        snapshots=taken[::-1],
        form={"nonce": new_nonce(), **form},
        errors={blamed: str(error)} if error else {},
        **values,
    )


def _terms(form: Mapping[str, str]) -> SnapshotTerms:
    excluded = filter(None, map(str.strip, form.get("exclude", "").splitlines()))
    return SnapshotTerms("live" in form, tuple(excluded), tuple(names(form.get("allow_secrets", ""))))


@routes.get("/snapshots")
@needs("operator")
async def listing(target: str) -> Response:
    return await _show(target, {"snapshot": request.args.get("from", "")}, None)


@routes.post("/snapshots")
@needs("operator")
async def take(target: str) -> Response:
    form = (await request.form).to_dict()
    asked = snapshots.NewSnapshot(key_of(form), form.get("name", "").strip(), _terms(form))
    try:
        done = await snapshots.take_snapshot(target, asked, wait_ms=WAIT_MILLISECONDS)
    except MoorageError as error:
        return await _show(target, form, error, sent="snapshots")
    if (snapshot := done["snapshot"]) is None:
        return await _show(target, form, None, sent="snapshots", read_bytes=done["read_bytes"])
    return see_other(address_of(done["id"], "snapshots"), f"took the snapshot {snapshot['name']}")


@routes.post("/snapshots/<name>/remove")
@needs("operator")
async def remove(target: str, name: str) -> Response:
    session = (await sessions.find_session(target, "drive"))["id"]
    await snapshots.remove_snapshot(session, name)
    return see_other(address_of(session, "snapshots"), f"removed the snapshot {name}")


@routes.post("/forks")
@needs("operator")
async def fork(target: str) -> Response:
    form = (await request.form).to_dict()
    source, prompt = form.get("snapshot", ""), form.get("prompt", "").replace("\r\n", "\n").strip()
    terms, on = SnapshotTerms() if source else _terms(form), tuple(names(form.get("on", ""))) or None
    asked = snapshots.NewFork(key_of(form), source, terms, on, prompt=prompt, title=form.get("title", ""))
    try:
        done = await snapshots.fork_session(target, asked, wait_ms=WAIT_MILLISECONDS)
    except MoorageError as error:
        return await _show(target, form, error, sent="forks")
    if (made := done["fork"]) is None:
        return await _show(target, form, None, sent="forks", read_bytes=done["read_bytes"])
    return see_other(
        address_of(made["id"]), "this is the fork; the session that it came from goes on as it was"
    )
