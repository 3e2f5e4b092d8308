"""The application on the frames port: a module's page, and that module's own results.

Cookies ignore ports, so a browser may well send the console's here. Nothing here reads them, and every answer
has a policy that sandboxes it: the page's origin is then nobody's, so it has no cookies to read, and can
load or call nothing but the addresses beneath its own pass.
"""

import mimetypes
import time
from collections.abc import AsyncIterator
from functools import lru_cache, partial
from typing import Any

import trio
from quart import Blueprint, Response, abort, g, request
from quart_trio import QuartTrio
from werkzeug.exceptions import HTTPException

from moorage.actors.coordinator.record import listings, module_views, modules, signins, tokens
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.ids import ID_DIGITS, Target, resolve
from moorage.model.access import Caller
from moorage.model.errors import ForbiddenError, NotFoundError
from moorage.model.files import decode_manifest
from moorage.runtime.blobs import BlobStore
from moorage.web.api import gate, jobs
from moorage.web.api.app import explain
from moorage.web.api.daemon import Daemon
from moorage.web.api.operations import Stream
from moorage.web.api.requests import answer, current
from moorage.web.frames.passes import Pass

BATCHES = 100
JOBS = 500

_TYPES = mimetypes.MimeTypes()
"""Python's own table, and not the system's."""
_JOB_FIELDS = "id", "index", "item", "state", "reason", "exit_code", "node", "ended", "wall_seconds"
_HEADERS = {
    "Access-Control-Allow-Origin": "*",  # To its page, which has no origin, every request is a foreign one.
    "Cache-Control": "no-store",
    "Permissions-Policy": "camera=(), geolocation=(), microphone=()",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}

routes = Blueprint("frames", __name__, url_prefix="/<key>")


def _stands(granted: Pass, db: Db) -> bool:
    version = modules.by_digest(db, granted.version)
    if version is None or version["module"] != granted.module or version["state"] in ("waiting", "withdrawn"):
        return False
    who, now = granted.caller, time.time()
    return signins.stands(db, now, who.signin) if who.signin else tokens.stands(db, now, who)


async def _guard(daemon: Daemon) -> None:
    gate.decide(admitted=False)
    g.daemon, key = daemon, request.path[1:].partition("/")[0]
    granted = daemon.passes.find(key, time.time())
    if granted is None or not await daemon.coordinator.record.read(partial(_stands, granted)):
        raise ForbiddenError("this address is no longer good; open the module's page in the console again")
    if request.headers.get("Sec-Fetch-Dest") == "document":  # By itself it could pose as the console.
        raise ForbiddenError("a module's page is shown only within the console")
    g.granted, g.base = granted, f"{granted.frames}/{key}/"
    g.caller = Caller(granted.caller.user, "viewer")


async def _add_headers(response: Response) -> Response:
    policy = "sandbox; default-src 'none'"
    if base := g.get("base"):
        policy = (
            f"sandbox allow-scripts; default-src 'none'; script-src {base}page/ 'unsafe-inline'; "
            f"style-src {base}page/ 'unsafe-inline'; font-src {base}page/; img-src {base} data: blob:; "
            f"connect-src {base}; form-action 'none'; base-uri 'none'; frame-ancestors {g.granted.console}"
        )
    for name, value in (_HEADERS | {"Content-Security-Policy": policy}).items():
        response.headers.setdefault(name, value)
    return response


async def _refuse(error: Exception) -> Response:
    status, cause = explain(error)
    if isinstance(error, HTTPException):  # Its words hold the address, and so the pass.
        cause = error.name.lower()
    return Response(f"{cause[:1].upper()}{cause[1:]}.\n", status, content_type="text/plain; charset=utf-8")


@lru_cache(16)
def _files(blobs: BlobStore, version: str) -> dict[str, str]:
    return {entry.path: entry.source for entry in decode_manifest(blobs.read(version))}


@routes.get("/page/<path:name>")
async def page(key: str, name: str) -> Response:
    """A file in the page's own folder."""
    blobs, version = current().coordinator.blobs, g.granted.version

    def find(db: Db) -> str | None:
        row = modules.by_digest(db, version)
        folder = modules.version_of(row).declared.grants.page.rpartition("/")[0] if row else ""
        return _files(blobs, version).get(f"{folder}/{name}")

    if (digest := await current().coordinator.record.read(find)) is None:
        abort(404)

    async def chunks() -> AsyncIterator[bytes]:
        async with await trio.open_file(blobs.path(digest), "rb") as file:
            while data := await file.read(jobs.CHUNK_BYTES):
                yield data

    return Response(chunks(), mimetype=_TYPES.guess_type(f"/{name}")[0] or "application/octet-stream")


def _own(text: str, module: int, db: Db) -> Target:
    """Of other batches, it does not even learn that they are there."""
    try:
        if (
            len(text.partition(".")[0]) == ID_DIGITS
            and (target := resolve(db, text)).batch["module"] == module
        ):
            return target
    except NotFoundError:
        pass
    raise NotFoundError("this module has no such batch or job")


@routes.get("/data/batches")
async def list_batches(key: str) -> Response:
    read = partial(module_views.batches, module=g.granted.module, limit=BATCHES)
    return answer({"batches": await current().coordinator.record.read(read)})


@routes.get("/data/batches/<batch>")
async def show_batch(key: str, batch: str) -> Response:
    module, after = g.granted.module, min(max(request.args.get("after", 0, int), 0), 1 << 62)

    def view(db: Db) -> dict[str, Any]:
        found: Any = listings.jobs(db, target := _own(batch, module, db), after, JOBS)
        listed = [{name: job[name] for name in _JOB_FIELDS} for job in found["jobs"]]
        return {**module_views.batch(db, target.batch), "jobs": listed, "next": found["next"]}

    return answer(await current().coordinator.record.read(view))


async def _job(text: str) -> str:
    return (await current().coordinator.record.read(partial(_own, text, g.granted.module))).id


@routes.get("/data/jobs/<job>/<any(stdout, stderr):stream>")
async def read_log(key: str, job: str, stream: jobs.LogName) -> Response:
    return (await jobs.download_log(await _job(job), stream=stream)).response()


@routes.get("/data/jobs/<job>/files")
async def list_files(key: str, job: str) -> Response:
    offset = request.args.get("offset", 0, int)
    return answer(await jobs.list_files(await _job(job), offset=offset, limit=JOBS))


@routes.get("/data/jobs/<job>/files/<path:name>")
async def read_file(key: str, job: str, name: str) -> Response:
    """An image keeps its type, so that `img` can show it. Nothing that a job wrote can run."""
    found, kind = await jobs.download_file(await _job(job), path=name), _TYPES.guess_type(f"/{name}")[0] or ""
    return (Stream(found.chunks, kind, found.filename) if kind.startswith("image/") else found).response()


def make_app(daemon: Daemon) -> QuartTrio:
    app = QuartTrio("moorage", static_folder=None)
    app.config.update(
        MAX_CONTENT_LENGTH=gate.STRANGER_BYTES, RESPONSE_TIMEOUT=None, PROVIDE_AUTOMATIC_OPTIONS=False
    )
    app.register_blueprint(routes)
    app.before_request(partial(_guard, daemon))
    app.after_request(_add_headers)
    app.register_error_handler(Exception, _refuse)

    @app.before_websocket
    async def refuse() -> None:
        abort(403)

    return app
