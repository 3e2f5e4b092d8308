"""Jobs that act for a user on a git server. Each is a clean seat on the session's node, which holds a
stand-in for the user's token, and nothing that the agent could have prepared."""

import secrets
from collections.abc import AsyncIterable, Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import trio
from attrs import evolve

from moorage.actors.coordinator.desk import Desk
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.ids import ID_DIGITS, resolve
from moorage.actors.coordinator.record.submissions import Submission
from moorage.actors.coordinator.tree import Coordinator
from moorage.actors.coordinator.workspace import library
from moorage.model.bindings import parse_secrets
from moorage.model.errors import MoorageError
from moorage.model.files import Entry
from moorage.model.jobs import LOGIN_VARIABLE, Job, Log, Needs, Outcome, Spec
from moorage.runtime import codec
from moorage.runtime.blobs import BlobStore

JOB_SECONDS = 240
CANCEL_SECONDS = 5
LOG_BYTES = 1 << 20
REFUSED = 13
"""The exit code of server.sh for a login that the server refused."""


class Errand(NamedTuple):
    title: str
    call: tuple[str, ...]
    """A script beside this file, and then its function and arguments, if it has any."""
    env: Mapping[str, str]
    tool: str
    url: str
    """The token is put in on the way to this host alone."""


class Answer(NamedTuple):
    code: int
    stdout: str
    stderr: str


class Ended(NamedTuple):
    node: str | None
    seat: str
    outcome: Outcome
    stdout: str
    """Its end, as with `stderr`."""
    stderr: str


async def await_end(coordinator: Coordinator, batch: str) -> Ended:
    """Of a batch of one job."""

    def text(log: Log) -> str:
        data = coordinator.blobs.tail(log.digest, LOG_BYTES) if log.digest else log.data
        return data.decode(errors="replace")

    def look(db: Db) -> Ended | None:
        if (row := resolve(db, batch).batch)["state"] != "done":
            return None
        query = "SELECT node, outcome FROM results WHERE batch = ? ORDER BY seq DESC LIMIT 1"
        node, stored = db.execute(query, (row["number"],)).fetchone()
        outcome = codec.loads(stored, Outcome)
        return Ended(node, row["seat"], outcome, text(outcome.stdout), text(outcome.stderr))

    while True:
        with coordinator.bulletin.watch(batch) as news:
            if ended := await coordinator.record.read(look):
                return ended
            await news.wait()


def script_file(blobs: BlobStore, name: str) -> Entry:
    """Blocks. As an input, and not in the command, which the ledger and the console show."""
    parts = dict.fromkeys(("server", name.removesuffix(".sh")))
    stored = blobs.add(("".join(map(library, parts)) + '"$@"\n').encode())
    return Entry(name, "file", stored.digest, stored.size, 0o644)


def spec_of(errand: Errand, on: tuple[str, ...], login_url: str) -> Spec:
    site = urlsplit(errand.url)
    host = site.netloc if site.port or site.scheme == "https" else f"{site.netloc}:80"
    names, hosts = parse_secrets([f"{LOGIN_VARIABLE}@{host}"])
    # It reserves no CPU, for the session itself may have reserved all that the node has.
    needs = Needs(cpus=0, controls=("net_allowlist",), on=on, tools=(errand.tool,), sh=True)
    return Spec(
        ("/bin/sh", *errand.call),
        dict(errand.env),
        outputs=("nothing",),
        needs=needs,
        secrets=names,
        secret_hosts=hosts,
        login=login_url,
    )


class Deputy:
    def __init__(self, coordinator: Coordinator, user: str, node: str, login_url: str) -> None:
        self._coordinator = coordinator
        self._user = user
        self._node = node
        self._login_url = login_url

    def _spec(self, errand: Errand) -> Spec:
        spec = spec_of(errand, (self._node,), self._login_url)
        return evolve(spec, timeout_seconds=JOB_SECONDS, stdin=True, at_most_once=True)

    async def run(
        self, errand: Errand, stdin: AsyncIterable[bytes], note: Callable[[Db, float, str], None]
    ) -> Answer:
        """`note` is given the batch's id, in the commit that submits it."""
        coordinator, key = self._coordinator, secrets.token_hex(16)
        script = await trio.to_thread.run_sync(script_file, coordinator.blobs, errand.call[0])
        piece = Submission(
            key, self._spec(errand), 1, 1, [None], [Job(files=(script,))], {"title": errand.title}
        )
        batch, size, ended = key[:ID_DIGITS], 0, None

        def submit(desk: Desk[Any]) -> str:
            note(desk.db, desk.clock.wall, batch)
            return desk.submit(self._user, piece)

        try:
            async for data in stdin:
                await coordinator.spools.append(batch, size, data, end=False)
                size += len(data)
            await coordinator.spools.append(batch, size, b"", end=True)
            try:
                if obstacle := await coordinator.scheduler.call(submit):
                    raise MoorageError(f"the session's node cannot do that just now: {obstacle}")
                ended = await await_end(coordinator, batch)
            finally:
                if ended is None:
                    with trio.move_on_after(CANCEL_SECONDS, shield=True):
                        await coordinator.scheduler.call(lambda desk: self._cancel(desk, batch))
        finally:
            coordinator.spools.remove(batch)
        if (outcome := ended.outcome).reason != "exit" or outcome.exit_code is None:
            raise MoorageError(f"the job {batch} did not finish: {outcome.detail or outcome.reason}")
        return Answer(outcome.exit_code, ended.stdout, ended.stderr)

    def _cancel(self, desk: Desk[Any], batch: str) -> None:
        if desk.db.execute("SELECT 1 FROM batches WHERE id = ?", (batch,)).fetchone():
            desk.cancel(self._user, batch)
