"""Operations on one job: its attempts, logs and files."""

import codecs
import json
from collections.abc import AsyncIterator
from functools import partial
from itertools import islice
from typing import Annotated, Any, Literal, TypedDict

import trio

from moorage.actors.coordinator.line import Line
from moorage.actors.coordinator.record import activity, views
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.ids import Target, resolve
from moorage.actors.coordinator.tree import Coordinator
from moorage.model.errors import NotFoundError, UsageError
from moorage.model.files import Entry
from moorage.model.jobs import Job, Log, Outcome, Spec, argv_of
from moorage.model.limits import LIVE_BYTES
from moorage.model.messages import Output, ReadOutput
from moorage.runtime import codec
from moorage.web.api.batches import visible_spec
from moorage.web.api.operations import LARGEST, Stream, Within, operation
from moorage.web.api.requests import caller, current

CHUNK_BYTES = 256 << 10
NODE_ANSWER_SECONDS = 1

LogName = Literal["stdout", "stderr"]

_GONE = "the coordinator no longer has that file; `moorage gc` may have removed it"
_CONTINUATION = bytes(range(0x80, 0xC0))


class JobDetail(views.JobRow):
    user: str
    command: str
    argv: list[str]
    spec: dict[str, Any]
    """Its batch's: what it reserved, and its grants."""
    round: int
    total: int
    attempts_made: list[activity.Attempt]


class LogPiece(TypedDict):
    attempt: str | None
    offset: int
    next: int
    """Both count bytes, and fall between characters."""
    text: str
    size: int | None
    """So far. None if the node did not answer."""
    ended: bool
    """Whether the attempt has, so that the log will not grow."""


class FileRow(TypedDict):
    path: str
    kind: Literal["file", "folder", "link"]
    source: str
    """A file's SHA-256, or a link's target."""
    size: int
    index: int
    """Its place in the list, by which a file whose name is not UTF-8 can be asked for."""


class FilePage(TypedDict):
    files: list[FileRow]
    total: int


def _one_job(db: Db, text: str) -> Target:
    target = resolve(db, text)
    if not target.position and target.batch["total"] > 1:
        raise UsageError(f"{target.id} is a batch; name one of its jobs, as in {target.id}.1")
    return Target(target.batch, target.position or 1)


@operation("GET", "/jobs/<target>", "viewer", stable=True)
async def show_job(target: str) -> JobDetail:
    """One job, with each of its attempts."""
    who = caller()

    def view(db: Db) -> JobDetail:
        found = _one_job(db, target)
        row = db.execute(
            f"{views.JOBS} WHERE jobs.batch = ? AND jobs.position = ?", found.span[:2]
        ).fetchone()
        batch = found.batch
        return {
            **views.job(found, row),
            "given": json.loads(row["body"]),
            "user": batch["user"],
            "command": views.title(batch["origin"]),
            "argv": argv_of(codec.loads(batch["spec"], Spec).command, codec.loads(row["body"], Job).words),
            "spec": visible_spec(who, batch),
            "round": batch["round"],
            "total": batch["total"],
            "attempts_made": activity.attempts(db, found),
        }

    return await current().coordinator.record.read(view)


def _attempt(text: str, attempt: str, db: Db) -> tuple[str | None, str | None, Outcome | None]:
    """The named attempt or else the latest: its id, its node, and its outcome if it has ended."""
    span = *_one_job(db, text).span[:2], attempt
    named = "batch = ?1 AND position = ?2 AND (?3 = '' OR attempt = ?3)"
    if row := db.execute(f"SELECT attempt, node FROM leases WHERE {named} AND started", span).fetchone():
        return row[0], row[1], None
    query = f"""SELECT attempt, node, outcome FROM results INDEXED BY results_by_job WHERE {named}
        ORDER BY seq DESC LIMIT 1"""
    if row := db.execute(query, span).fetchone():
        return row[0], row[1], codec.loads(row[2], Outcome)
    if attempt:
        raise NotFoundError(f"the job has no attempt {attempt[:80]!r}")
    return None, None, None


async def _ask_node(
    line: Line | None, attempt: str, stream: LogName, offset: int
) -> tuple[bytes, int | None]:
    """What a running attempt has written from there on, and how much in all."""
    if line is None:
        return b"", None
    answers: list[Output] = []
    answered = trio.Event()

    def deliver(output: Output) -> None:
        answers.append(output)
        answered.set()

    stdout, stderr = (offset, LARGEST) if stream == "stdout" else (LARGEST, offset)
    question = partial(ReadOutput, attempt=attempt, stdout=stdout, stderr=stderr, wait=False)
    with line.asking(question, Output, deliver), trio.move_on_after(NODE_ANSWER_SECONDS):
        await answered.wait()
        return getattr(answers[0], stream), answers[0].sizes[stream == "stderr"]
    return b"", None


def _read(path: str, offset: int, count: int) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            file.seek(offset)
            return file.read(count)
    except FileNotFoundError:
        raise NotFoundError(_GONE) from None


async def _content(coordinator: Coordinator, log: Log, offset: int, limit: int) -> AsyncIterator[bytes]:
    end = min(log.size, offset + limit)
    if not log.digest:
        yield log.data[offset:end]
        return
    path = coordinator.blobs.path(log.digest)
    for start in range(offset, end, CHUNK_BYTES):
        yield await trio.to_thread.run_sync(_read, path, start, min(CHUNK_BYTES, end - start))


@operation("GET", "/jobs/<target>/log", "viewer", stable=True)
async def read_log(
    target: str,
    *,
    stream: LogName = "stdout",
    attempt: str = "",
    offset: Annotated[int, Within(-LARGEST)] = 0,
    limit: Annotated[int, Within(4, LIVE_BYTES)] = 64 << 10,
) -> LogPiece:
    """A piece of a log as text, also while the job runs. A negative `offset` counts back from the end."""
    coordinator = current().coordinator
    found, node, outcome = await coordinator.record.read(partial(_attempt, target, attempt))
    data, tail = b"", offset < 0
    size: int | None = 0
    if outcome is not None:
        log: Log = getattr(outcome, stream)
        offset, size = max(0, log.size + offset) if tail else offset, log.size
        data = b"".join([chunk async for chunk in _content(coordinator, log, offset, limit)])
    elif found and node:
        line = coordinator.scheduler.lines.get(node)
        if tail:
            _, size = await _ask_node(line, found, stream, LARGEST)
            offset = max(0, (size or 0) + offset)
        if size is not None:
            data, size = await _ask_node(line, found, stream, offset)
    offset, data = max(0, offset), data[:limit]
    if tail and offset:
        partial_character = len(data[:3]) - len(data[:3].lstrip(_CONTINUATION))
        offset, data = offset + partial_character, data[partial_character:]
    decoder, end = codecs.getincrementaldecoder("utf-8")("replace"), offset + len(data)
    text = decoder.decode(data, final=outcome is not None and end == size)
    end -= len(decoder.getstate()[0])
    return {
        "attempt": found,
        "offset": offset,
        "next": end,
        "text": text,
        "size": size,
        "ended": bool(outcome),
    }


@operation("GET", "/jobs/<target>/log/content", "viewer", media_type="application/octet-stream", stable=True)
async def download_log(
    target: str, *, stream: LogName = "stdout", attempt: str = "", offset: int = 0, limit: int = LARGEST
) -> Stream:
    """A log's bytes, as far as they have been written."""
    coordinator = current().coordinator
    found, node, outcome = await coordinator.record.read(partial(_attempt, target, attempt))

    async def live(at: int) -> AsyncIterator[bytes]:
        end = at + limit
        while found and node and at < end:
            data, size = await _ask_node(coordinator.scheduler.lines.get(node), found, stream, at)
            if size is None and (
                ended := (await coordinator.record.read(partial(_attempt, target, found)))[2]
            ):
                async for chunk in _content(coordinator, getattr(ended, stream), at, end - at):
                    yield chunk
            if not data:
                return
            yield data[: end - at]
            at, end = at + len(data), min(end, size or 0)

    if outcome is None:
        return Stream(live(offset), filename=f"{target}.{stream}.txt")
    return _stream(getattr(outcome, stream), offset, limit, f"{target}.{stream}.txt")


def _stream(content: Log, offset: int, limit: int, filename: str) -> Stream:
    coordinator = current().coordinator
    if content.digest and content.digest not in coordinator.blobs:
        raise NotFoundError(_GONE)
    return Stream(_content(coordinator, content, offset, limit), filename=filename)


def _kept(coordinator: Coordinator, text: str, offset: int, limit: int, path: str, db: Db) -> FilePage:
    """Some files, or the one at `path`. A manifest may be long, so only the wanted lines are parsed."""
    query = "SELECT outcome FROM jobs JOIN results ON seq = result WHERE jobs.batch = ? AND jobs.position = ?"
    row = db.execute(query, _one_job(db, text).span[:2]).fetchone()
    outcome = codec.loads(row[0], Outcome) if row else Outcome("")
    if not outcome.tree:
        entries, total = list(enumerate(outcome.files)), len(outcome.files)
        chosen = [each for each in entries if each[1].path == path] if path else entries[offset:][:limit]
    elif outcome.tree not in coordinator.blobs:
        raise NotFoundError(_GONE)
    else:
        with open(coordinator.blobs.path(outcome.tree), "rb") as file:
            total = sum(chunk.count(b"\n") for chunk in iter(partial(file.read, CHUNK_BYTES), b"")) - 1
            file.seek(0)
            start = f"[{json.dumps(path)},".encode()
            lines = enumerate(islice(file, 1, None))
            wanted = (each for each in lines if each[1].startswith(start)) if path else lines
            some = islice(wanted, offset, offset + limit)
            chosen = [(index, Entry(*json.loads(line))) for index, line in some]
    files = [FileRow(path=e.path, kind=e.kind, source=e.source, size=e.size, index=at) for at, e in chosen]
    return {"files": files, "total": total}


@operation("GET", "/jobs/<target>/files", "viewer", stable=True)
async def list_files(
    target: str, *, offset: int = 0, limit: Annotated[int, Within(1, 2000)] = 100
) -> FilePage:
    """The files that were kept from the job."""
    coordinator = current().coordinator
    return await coordinator.record.read(partial(_kept, coordinator, target, offset, limit, ""))


@operation(
    "GET", "/jobs/<target>/files/content", "viewer", media_type="application/octet-stream", stable=True
)
async def download_file(
    target: str, *, path: str = "", index: int | None = None, offset: int = 0, limit: int = LARGEST
) -> Stream:
    """The bytes of one of those files, by its `path` or its `index` in the list."""
    if bool(path) == (index is not None):
        raise UsageError("give either the file's path or its index")
    coordinator = current().coordinator
    files = (await coordinator.record.read(partial(_kept, coordinator, target, index or 0, 1, path)))["files"]
    if not files or (file := files[0])["kind"] != "file":
        raise NotFoundError(f"the job kept no file {path[:200]!r}" if path else "the job kept no such file")
    return _stream(Log(file["size"], digest=file["source"]), offset, limit, file["path"].rpartition("/")[2])
