"""Taking snapshots of workspaces. One may take minutes, so it runs here, and whoever asked polls."""

import logging
import os
import secrets
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path

import trio
from attrs import define, field

from moorage.actors.coordinator import furnishing
from moorage.actors.coordinator.chores import Chores
from moorage.actors.coordinator.errands import Ran, run_in
from moorage.actors.coordinator.record import logins, mcp, sessions, snapshots
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.snapshots import Taken
from moorage.actors.coordinator.record.vault import Vault
from moorage.actors.coordinator.record.writer import Record
from moorage.actors.coordinator.sessions import Sessions
from moorage.model import routes
from moorage.model.errors import MoorageError
from moorage.model.logins import tokens_in
from moorage.model.mcp import is_secret
from moorage.model.snapshots import (
    TOO_LARGE,
    Inspector,
    Mark,
    SecretFoundError,
    SnapshotTerms,
    finding,
    label,
    packing,
    too_large,
)
from moorage.model.units import format_duration
from moorage.runtime.actor import become
from moorage.runtime.blobs import BlobStore
from moorage.runtime.mailbox import ActorDownError

log = logging.getLogger(__name__)

AT_ONCE = 4
SILENCE_SECONDS = 600
"""How long a seat may send nothing, as when its node's owner has frozen it."""
FINDING_SECONDS = 30
REMEMBERED_SECONDS = 60
"""A failure, for the one who asked to hear of."""
WRITE_BYTES = 1 << 20
NAMED_FILES = 5


@define(eq=False)
class Taking:
    key: str
    read_bytes: int = 0
    ended: trio.Event = field(factory=trio.Event)
    failure: MoorageError | None = None


def _secrets_of(db: Db, vault: Vault, session: str) -> list[tuple[str, str]]:
    """All that the session is given, in its seat or on its way out."""
    row = sessions.get(db, session)
    charter, user = sessions.charter_of(row), row["user"]
    found = list(vault.reveal(db, user, charter.spec.secrets).items())
    if login := logins.for_agent(db, vault, user, charter.agent):
        values = [login.value] if login.kind == "key" else tokens_in(login.value)
        # A saved login also holds the ids of its account, which agents write into their own settings.
        found += [
            (f"{charter.agent}-login", each) for each in values if login.kind == "key" or len(each) > 40
        ]
    for route in furnishing.access(db, vault, user, charter)[0]:
        found += [("git-login", value) for value in routes.secrets_of(route)]
    for server in mcp.chosen(db, vault, user, charter.mcp):
        headers = {name: value.rpartition(" ")[2] for name, value in server.headers.items()}
        given = (server.env | headers).items()
        found += [(f"{server.name}.{name}", value) for name, value in given if is_secret(name, value)]
    return found


class _Draft:
    """A snapshot on its way to the store. Its methods block."""

    def __init__(self, path: Path, inspector: Inspector, start: bytes) -> None:
        self._path = path
        self._inspector = inspector
        self._hash = sha256()
        self._append(start)

    def _append(self, data: bytes) -> None:
        self._hash.update(data)
        with open(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "wb") as file:
            file.write(data)

    def add(self, data: bytes) -> None:
        self._inspector.feed(data)
        self._append(data)

    def store(self, blobs: BlobStore) -> tuple[str, int]:
        self._inspector.finish()
        size = self._path.stat().st_size
        blobs.adopt([(self._path, digest := self._hash.hexdigest())])
        return digest, size


class Snapshotter:
    def __init__(
        self,
        folder: Path,
        record: Record,
        seats: Sessions,
        blobs: BlobStore,
        vault: Vault,
        limit_bytes: int,
        chores: Chores,
    ) -> None:
        self._folder = folder
        self._record = record
        self._seats = seats
        self._blobs = blobs
        self._vault = vault
        self._limit_bytes = limit_bytes
        self._takings: dict[tuple[str, str], Taking] = {}
        self._room = trio.CapacityLimiter(AT_ONCE)
        self._chores = chores

    def under_way(self, session: str, key: str) -> Taking | None:
        return self._takings.get((session, key))

    def start(
        self,
        by: str,
        session: str,
        key: str,
        terms: SnapshotTerms,
        keep: Callable[[Taken], Awaitable[object]],
    ) -> Taking:
        """Once for each key. `keep` puts it in the record."""
        if (taking := self.under_way(session, key)) is None:
            self._chores.start(partial(self._attend, taking := Taking(key), by, session, terms, keep))
            self._takings[session, key] = taking
        return taking

    async def _attend(
        self,
        taking: Taking,
        by: str,
        session: str,
        terms: SnapshotTerms,
        keep: Callable[[Taken], Awaitable[object]],
    ) -> None:
        try:
            try:
                with become(f"snapshot of session {session}"):
                    async with self._room:
                        taken = await self._take(taking, by, session, terms)
                    await keep(taken)
            except MoorageError as error:
                taking.failure = error
            except (OSError, ActorDownError) as error:
                log.error("a snapshot of session %s could not be stored: %s", session, error)
                why = getattr(error, "strerror", None) or "it is starting again"
                taking.failure = MoorageError(f"the coordinator could not store the snapshot: {why}")
            taking.ended.set()
            await trio.sleep(REMEMBERED_SECONDS)
        finally:
            del self._takings[session, taking.key]

    async def _mark(self, session: str) -> Mark:
        return await self._record.read(lambda db: snapshots.mark_of(db, sessions.get(db, session)))

    async def _take(self, taking: Taking, by: str, session: str, terms: SnapshotTerms) -> Taken:
        known = await self._record.read(lambda db: _secrets_of(db, self._vault, session))
        if (mark := await self._mark(session)).unfinished and not terms.live:
            raise MoorageError(
                f"a turn is running; wait for it with `moorage session wait {session}`, "
                "or take the files as they are with --live"
            )
        inspector = Inspector(
            self._limit_bytes, (each for each in known if each[0] not in terms.allow_secrets)
        )
        with tempfile.TemporaryDirectory(prefix="snapshot-", dir=self._folder) as scratch:
            start = label(session, time.time(), secrets.token_hex(16))
            draft = _Draft(Path(scratch, "draft"), inspector, start)
            try:
                await self._pack(taking, by, session, terms, draft, inspector)
            except SecretFoundError as found:
                raise await self._explain(by, session, found) from None
            if not terms.live and (await self._mark(session)).prompts != mark.prompts:
                raise MoorageError("a turn began while the snapshot was taken; try again once it has ended")
            digest, size = await trio.to_thread.run_sync(draft.store, self._blobs)
        return Taken(digest, size, inspector.unpacked_bytes, mark)

    async def _pack(
        self, taking: Taking, by: str, session: str, terms: SnapshotTerms, draft: _Draft, inspector: Inspector
    ) -> None:
        held, silence = bytearray(), trio.move_on_after(SILENCE_SECONDS)

        async def write(data: bytes, at_least: int = WRITE_BYTES) -> None:
            held.extend(data)
            if len(held) >= at_least:
                await trio.to_thread.run_sync(draft.add, bytes(held))
                held.clear()
                taking.read_bytes, silence.relative_deadline = inspector.unpacked_bytes, SILENCE_SECONDS

        with silence:
            ran = await run_in(self._seats, by, session, packing(self._limit_bytes, terms.exclude), write)
            if ran.code:
                raise self._failure(ran)
            return await write(b"", 0)
        raise MoorageError(f"the seat sent next to nothing for {format_duration(SILENCE_SECONDS)}")

    def _failure(self, ran: Ran) -> MoorageError:
        lines = ran.stderr.decode(errors="replace").splitlines()
        if ran.code == TOO_LARGE and lines and lines[-1].isascii() and lines[-1][:20].isdigit():
            return too_large(self._limit_bytes, int(lines[-1][:20]))
        harmless = "socket ignored", "as we read it", "before we read it", "previous errors"
        causes = [line[:300] for line in lines if not line.endswith(harmless)][:NAMED_FILES]
        why = "; ".join(causes) or ran.detail or f"tar exited with code {ran.code}"
        return MoorageError(f"the workspace could not be read: {why}. Mend that, or use --exclude.")

    async def _explain(self, by: str, session: str, found: SecretFoundError) -> MoorageError:
        listed = bytearray()

        async def note(data: bytes) -> None:
            listed.extend(data[: WRITE_BYTES - len(listed)])

        with trio.move_on_after(FINDING_SECONDS), suppress(MoorageError):
            await run_in(self._seats, by, session, finding(), note, found.form + b"\n")
        files = [
            line[:200] for line in listed.replace(found.form, b"***").decode(errors="replace").splitlines()
        ]
        where = ", ".join(files[:NAMED_FILES] + ["others"] * (len(files) > NAMED_FILES)) or "the workspace"
        return MoorageError(
            f"no snapshot was taken, for the secret {found.name} is in {where}. Delete it there, "
            f"leave that out with --exclude, or keep it with --allow-secret {found.name}."
        )
