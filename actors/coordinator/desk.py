"""One turn of the scheduler: events in, rules applied, changes stored, messages out.

A turn runs inside one transaction of the record, and its messages are sent only after the commit. So
between turns the scheduler's memory equals the record, and if a commit fails the memory is thrown away
and read again. Nothing here waits or reads a clock, so tests can drive it with any order of events.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from moorage.actors.coordinator.record import attempts, dependencies, ledger, submissions
from moorage.actors.coordinator.record.ids import Target, batch_row, resolve
from moorage.actors.coordinator.record.schema import Db
from moorage.model.errors import MoorageError
from moorage.model.fleet import Fleet
from moorage.model.jobs import Outcome, Spec
from moorage.model.messages import (
    Ack,
    Finished,
    FromNode,
    Goodbye,
    Hello,
    Leaving,
    Offer,
    Returned,
    Started,
    ToNode,
)
from moorage.model.placement import Batch, Node, misfit
from moorage.runtime import codec
from moorage.runtime.blobs import BlobStore

LAST_WORDS = 10_000
"""How many cancelled attempts are remembered, so that their logs can be kept when they arrive."""


class Clock(NamedTuple):
    monotonic: float
    """For leases, which must not end because someone set the date."""
    wall: float


class Turn(NamedTuple):
    messages: list[tuple[str, ToNode]]
    touched: set[str]
    """The ids of the batches that changed."""


class Desk:
    def __init__(self, db: Db, blobs: BlobStore, epoch: str, clock: Clock, *, closed: bool = False) -> None:
        """In a `closed` fleet no other node can ever join, so work that fits none is refused."""
        self.db = db
        self.clock = clock
        self.fleet = Fleet(epoch, lambda batch: attempts.read_queue(db, batch))
        self._blobs = blobs
        self._closed = closed
        self._touched: dict[int, str] = {}
        self._unsettled: set[int] = set()
        self._cancelled: dict[tuple[str, str], int] = {}
        for row in db.execute("SELECT * FROM nodes").fetchall():
            self.fleet.nodes[row["name"]] = Node(
                row["name"], row["instance"], codec.loads(row["offer"], Offer)
            )
        for (number,) in db.execute("SELECT number FROM batches WHERE state = 'active'").fetchall():
            self._load(number)
        for row in db.execute("SELECT * FROM leases JOIN jobs USING (batch, position)").fetchall():
            batch, node = self.fleet.batches[row["batch"]], self.fleet.nodes[row["node"]]
            self.fleet.recall_lease(row["attempt"], batch, attempts.queued_of(row), node, clock.monotonic)
        for batch in list(self.fleet.batches.values()):
            self.fleet.put_batch(batch)

    def finish_turn(self) -> Turn:
        self.fleet.expire(self.clock.monotonic)
        self._settle()
        self.fleet.place()
        self._store()
        turn = Turn(self.fleet.outbox, set(self._touched.values()))
        self.fleet.outbox, self._touched = [], {}
        self._unsettled.clear()
        return turn

    # From nodes

    def node_up(self, name: str, hello: Hello) -> None:
        self.fleet.node_up(name, hello)
        row = name, hello.instance, codec.dumps(hello.offer)
        self.db.execute("INSERT OR REPLACE INTO nodes VALUES (?, ?, ?)", row)
        measurement = hello.offer.measurement
        levels = {control: found.level for control, found in measurement.controls.items()}
        self._note(
            "node.online", name, version=hello.offer.version, confinement=measurement.tier, controls=levels
        )

    def node_down(self, name: str) -> None:
        self.fleet.node_down(name, self.clock.monotonic)
        self._note("node.offline", name)

    def heard(self, name: str, messages: Sequence[FromNode]) -> None:
        results = []
        for message in messages:
            match message:
                case Finished(attempt, outcome):
                    results.append(attempt)
                    counted = self.fleet.finished(name, attempt, outcome)
                    if not counted and (seq := self._cancelled.pop((name, attempt), None)):
                        attempts.keep_last_words(self.db, seq, outcome)
                case Started(started):
                    self.fleet.started(name, started)
                case Returned(returned):
                    self.fleet.returned(name, returned)
                case Leaving():
                    self.fleet.node_left(name, self.clock.monotonic)
                    self.fleet.outbox.append((name, Goodbye()))
        if results:
            self.fleet.outbox.append((name, Ack(tuple(results))))

    # From users. Each may raise a MoorageError, but only before it has changed the fleet.

    def submit(self, user: str, piece: submissions.Submission) -> str:
        """Returns why no node can run the batch for now, if that is so."""
        obstacle = self._obstacle(piece.spec)
        if (number := submissions.take(self.db, self.clock.wall, user, piece)) is not None:
            self._admit(number)
        return obstacle

    def cancel(self, user: str, text: str) -> dict[str, Any]:
        target = resolve(self.db, text)
        count = self._stop(user, target, Outcome("cancelled", detail=f"it was cancelled by {user}"))
        return {"id": target.id, "cancelled": count}

    def retry(self, user: str, text: str, round_: int, spec: Spec) -> dict[str, Any]:
        """`round_` is the one that the caller saw, so that a request sent twice retries once."""
        target = resolve(self.db, text)
        obstacle, after = self._obstacle(spec), attempts.last_result(self.db)
        if target.batch["round"] != round_:
            return {"retried": None, "after": 0, "obstacle": obstacle}
        if count := submissions.requeue(self.db, self.clock.wall, user, target, spec):
            self._admit(target.batch["number"])
        return {"retried": count, "after": after, "obstacle": obstacle}

    def catch_up(self) -> None:
        """Bring the record level with the fleet, for a request that is about to read it."""
        self._store()

    def _obstacle(self, spec: Spec) -> str:
        reasons: list[str] = []
        for node in self.fleet.nodes.values():
            reason = misfit(spec.needs, node.offer) or ("" if node.online else "it is offline")
            if not reason:
                return ""
            if self._closed and node.online:
                raise MoorageError(f"this machine cannot run the job: {reason}")
            reasons.append(f"{node.name}: {reason}")
        more = f"; and {len(reasons) - 3} more" if len(reasons) > 3 else ""
        return "; ".join(reasons[:3]) + more or "the fleet has no node"

    # Keeping the fleet and the record level

    def _note(self, kind: str, node: str, **particulars: Any) -> None:
        ledger.note(self.db, self.clock.wall, kind, ledger.COORDINATOR, node=node, **particulars)

    def _store(self) -> None:
        if changes := self.fleet.changes:
            self.fleet.changes = []
            attempts.store(self.db, self.clock.wall, changes)
            for batch in {change.lease.batch for change in changes}:
                self._touch(batch.number, batch.id)

    def _touch(self, number: int, batch_id: str) -> None:
        self._touched[number] = batch_id
        self._unsettled.add(number)

    def _load(self, number: int) -> None:
        row = batch_row(self.db, number)
        self._touch(number, row["id"])
        spec = codec.loads(row["spec"], Spec)
        if (batch := self.fleet.batches.get(number)) is None:
            if row["state"] != "active":
                return
            batch = Batch(number, row["id"], row["user"], spec, 0)
        batch.spec, batch.fails = spec, row["failed"] + row["lost"]
        batch.unfinished = row["total"] - row["succeeded"] - row["cancelled"] - batch.fails
        self.fleet.put_batch(batch)

    def _admit(self, number: int) -> None:
        row = batch_row(self.db, number)
        if row["state"] == "waiting":
            try:
                if not dependencies.release(self.db, self._blobs, number):
                    return
            except dependencies.DependencyError as error:
                self._stop(ledger.COORDINATOR, Target(row, 0), Outcome("dependency", detail=str(error)))
        dependencies.forget(self.db, number)
        self._load(number)

    def _stop(self, user: str, target: Target, why: Outcome) -> int:
        number, before = target.batch["number"], attempts.last_result(self.db)
        count = attempts.stop(self.db, self.clock.wall, user, target, why)
        if (batch := self.fleet.batches.get(number)) is not None:
            self.fleet.revoke(lease for at, lease in batch.leases.items() if target.position in (0, at))
            query = "SELECT node, attempt, seq FROM results WHERE seq > ? AND attempt IS NOT NULL"
            self._cancelled |= {
                (node, attempt): seq for node, attempt, seq in self.db.execute(query, (before,))
            }
            for key in list(self._cancelled)[:-LAST_WORDS]:
                del self._cancelled[key]
        if batch_row(self.db, number)["state"] == "done":
            dependencies.forget(self.db, number)
        self._load(number)
        return count

    def _settle(self) -> None:
        """Draw the consequences of results: --max-fails, and --after, which may end further batches."""
        self._store()
        while self._unsettled:
            number = self._unsettled.pop()
            batch = self.fleet.batches.get(number)
            if batch is not None and batch.spec.max_fails and batch.fails >= batch.spec.max_fails:
                why = Outcome("max_fails", detail=f"the batch reached --max-fails {batch.spec.max_fails}")
                self._stop(ledger.COORDINATOR, Target(batch_row(self.db, number), 0), why)
            for waiter in dependencies.waiters(self.db, number):
                self._admit(waiter)
