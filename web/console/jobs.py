"""One job: its attempts, its logs as they grow, and its files."""

import re
from typing import Any

from quart import Blueprint, Response, request

from moorage.model.errors import NotFoundError
from moorage.web.api import batches, jobs
from moorage.web.api.operations import Stream, needs, query_of
from moorage.web.api.requests import answer
from moorage.web.console.batches import by_reason
from moorage.web.console.render import is_poll, page
from moorage.web.console.text import plain_output

routes = Blueprint("jobs", __name__)

STREAMS: tuple[jobs.LogName, ...] = ("stdout", "stderr")
LOG_BYTES = 48 << 10
"""How much of a log travels at once. A page that is further behind than this skips to the end."""
FILES = 25
PREVIEW_BYTES = 128 << 10
IMAGE_BYTES = 32 << 20

_UNFINISHED_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,40})?\Z")
_IMAGES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    "image/svg+xml": re.compile(rb"\s*(?:<(?:\?xml|!DOCTYPE svg|!--)[^>]*>\s*){0,5}<svg[\s>]"),
}


async def _piece(target: str, stream: jobs.LogName, attempt: str, offset: int) -> dict[str, Any]:
    piece = await jobs.read_log(target, stream=stream, attempt=attempt, offset=offset, limit=LOG_BYTES)
    if offset >= 0 and (piece["size"] or 0) > offset + LOG_BYTES:
        piece = await jobs.read_log(
            target, stream=stream, attempt=attempt, offset=-LOG_BYTES, limit=LOG_BYTES
        )
    text, end, skipped = piece["text"], piece["next"], piece["offset"] - max(offset, 0)
    done = piece["ended"] and end >= (piece["size"] or 0)
    if not done and (cut := _UNFINISHED_ESCAPE.search(text[-50:])):
        text, end = text.removesuffix(cut[0]), end - len(cut[0])
    if skipped > 0:
        text = text.partition("\n")[2] or text
    gap = f"⋯ {skipped:,} bytes are left out here; the download has them all ⋯\n" if skipped > 0 else ""
    return {"text": gap + plain_output(text), "next": end, "done": done}


@routes.get("/jobs/<target>")
@needs("viewer")
async def show(target: str) -> Response:
    job = await jobs.show_job(target)
    whole, asked = job["id"], query_of(jobs.list_files, request.args) | {"limit": FILES}
    ran = [each for each in job["attempts_made"] if each["attempt"]]
    shown = next(
        (each for each in ran if each["attempt"] == request.args.get("attempt")), ran[-1] if ran else None
    )
    why = None if job["state"] == "succeeded" else await batches.explain(whole)
    logs, files, gone = {}, jobs.FilePage(files=[], total=0), ""
    try:
        if shown and not is_poll():  # Once the page is there, its script fetches only what is new.
            logs = {name: await _piece(whole, name, shown["attempt"] or "", -LOG_BYTES) for name in STREAMS}
        if job["ended"]:
            files = await jobs.list_files(whole, **asked)
    except NotFoundError as error:
        gone = str(error)
    values = {
        "why": why,
        "reasons": by_reason(why) if why else {},
        "logs": logs,
        "files": files,
        "gone": gone,
    }
    batch = await batches.show_batch(whole)
    return page("job.html", job=job, batch=batch, shown=shown, asked=asked, **values)


@routes.get("/jobs/<target>/log")
@needs("viewer")
async def log(target: str) -> Response:
    asked = query_of(jobs.read_log, request.args)
    stream, attempt = asked.get("stream", "stdout"), asked.get("attempt", "")
    return answer(await _piece(target, stream, attempt, asked.get("offset", 0)))


async def _start_of(target: str, index: int, limit: int) -> bytes:
    stream = await jobs.download_file(target, index=index, limit=limit)
    return b"".join([chunk async for chunk in stream.chunks])


def image_type(start: bytes) -> str | None:
    """By content alone, for a job chooses its files' names."""
    return next((kind for kind, signature in _IMAGES.items() if signature.match(start[:2048])), None)


@routes.get("/jobs/<target>/files/<int:index>")
@needs("viewer")
async def preview(target: str, index: int) -> Response:
    job, start = await jobs.show_job(target), await _start_of(target, index, PREVIEW_BYTES)
    (file,) = (await jobs.list_files(target, offset=index, limit=1))["files"]
    text = None if b"\0" in start else plain_output(start.decode(errors="replace"))
    is_image = bool(image_type(start)) and file["size"] <= IMAGE_BYTES
    return page("file.html", job=job, file=file, text=text, is_image=is_image, shown_bytes=len(start))


@routes.get("/jobs/<target>/files/<int:index>/image")
@needs("viewer")
async def image(target: str, index: int) -> Response:
    if (kind := image_type(await _start_of(target, index, 2048))) is None:
        raise NotFoundError("that file is not an image that the console shows")
    content = await jobs.download_file(target, index=index, limit=IMAGE_BYTES)
    return image_response(Stream(content.chunks, kind, content.filename))


def image_response(content: Stream) -> Response:
    """In an `img`, an SVG runs no script and loads nothing. Opened any other way, it is only a download."""
    response = content.response()
    response.headers["Content-Security-Policy"] += "; style-src 'unsafe-inline'; img-src data:"
    return response
