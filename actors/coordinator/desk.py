"""One turn of the scheduler: events in, rules applied, changes stored, messages out.

A turn runs inside one transaction of the record, and its messages are sent only after the commit. So
between turns the scheduler's memory equals the record, and if a commit fails the memory is thrown away
and read again. Nothing here waits or reads a clock, so tests can drive it with any order of events.
"""

import sqlite3
from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from attrs import define, evolve, field, frozen

from moorage.actors.coordinator.record import attempts, builds, dependencies, ledger, members, submissions
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.ids import Target, batch_row, resolve
from moorage.actors.coordinator.record.vault import Vault
from moorage.model.checks import check_offer
from moorage.model.errors import MoorageError
from moorage.model.fleet import Ended, Fleet
from moorage.model.guests import KINDS, Hosting
from moorage.model.jobs import LOGIN_VARIABLE, Outcome, Spec
from moorage.model.messages import (
    LEASE_SECONDS,
    Ack,
    Assign,
    Discard,
    Discarded,
    Finished,
    FromNode,
    Goodbye,
    Hello,
    Hosts,
    Leaving,
    MeasureGuests,
    Mode,
    Offer,
    Refused,
    Returned,
    Stance,
    Started,
    ToNode,
)
from moorage.model.placement import (
    OBSTACLES,
    UNEXAMINED,
    Batch,
    Node,
    in_brief,
    misfit,
    mismatch,
    timed,
    unmeasured,
)
from moorage.runtime import codec
from moorage.runtime.blobs import BlobStore

LAST_WORDS = 10_000
"""How many cancelled attempts are remembered, so that their logs can be kept when they arrive."""
HOSTS = "hosts"
"""What a turn has touched, if a node said which guests it can run."""


class Clock(NamedTuple):
    monotonic: float
    """For leases, which must not end because someone set the date."""
    wall: float


class Channel(Protocol):
    """One connection of a node. The desk only tells them apart."""

    @property
    def node(self) -> str: ...

    @property
    def key(self) -> str: ...


C = TypeVar("C", bound=Channel)


@define
class Turn(Generic[C]):
    messages: list[tuple[C, ToNode]] = field(factory=list)
    """A Refused is the last word on its connection."""
    touched: set[str] = field(factory=set)
    """The ids of the batches and sessions that changed."""


@frozen
class Terms:
    blobs: BlobStore
    vault: Vault
    lease_seconds: float = LEASE_SECONDS
    closed: bool = False
    """No other node can ever join, so work that fits none is refused."""


class Desk(Generic[C]):
    def __init__(self, db: Db, terms: Terms, epoch: str, clock: Clock) -> None:
        self.db = db
        self.clock = clock
        self.fleet = Fleet(epoch, partial(attempts.read_queue, db), terms.lease_seconds, closed=terms.closed)
        self.channels: dict[str, C] = {}
        """The current connection of each node that has one."""
        self.blobs = terms.blobs
        self.has_modules = db.execute("SELECT 1 FROM modules").fetchone() is not None
        """Until it has, nothing is loaded or done for them."""
        self.has_pools = db.execute("SELECT 1 FROM pools").fetchone() is not None
        """Likewise."""
        self._terms = terms
        self._turn: Turn[C] = Turn()
        self._unsettled: set[int] = set()
        self._cancelled: dict[tuple[str, str], int] = {}
        for node in members.known(db):
            self.fleet.load_node(self._with_its_time(node), clock.monotonic)
        for (number,) in db.execute("SELECT number FROM batches WHERE state = 'active'").fetchall():
            self._load(number)
        for row in db.execute("SELECT * FROM leases JOIN jobs USING (batch, position)").fetchall():
            batch, node = self.fleet.batches[row["batch"]], self.fleet.nodes[row["node"]]
            self.fleet.load_lease(row["attempt"], batch, attempts.queued_of(row), node)
        for batch in list(self.fleet.batches.values()):
            self.fleet.put_batch(batch)
        self._review_doctors(*self.fleet.nodes)
        for (number,) in db.execute("SELECT number FROM batches WHERE state = 'waiting'").fetchall():
            self.admit(number)
        query = "SELECT b.number, b.id FROM sessions JOIN batches b ON b.number = stay WHERE b.state = 'done'"
        if over := db.execute(query).fetchall():  # A restore ends batches with no desk at hand.
            for number, batch_id in over:
                self._touch(number, batch_id)
            self._settle()

    def finish_turn(self) -> Turn[C]:
        for node in self.fleet.expire(self.clock.monotonic):
            members.lose(self.db, self.clock.wall, node.name)
            self._review_doctors(node.name)
        self._settle()
        self.fleet.place()
        self._store()
        self._unsettled.clear()
        self._address()
        turn, self._turn = self._turn, Turn()
        return turn

    def _address(self) -> None:
        """What is said to a node without a connection is dropped; its next Hello makes up for it."""
        for name, message in self.fleet.outbox:
            if (channel := self.channels.get(name)) is not None:
                if isinstance(message, Assign):
                    message = self._complete(message, channel)
                self._turn.messages.append((channel, message))
        self.fleet.outbox.clear()

    def _complete(self, assign: Assign, channel: C) -> Assign:
        if assign.spec.tool_env and channel.key != members.LOCAL:
            assign = evolve(assign, spec=evolve(assign.spec, tool_env={}))
        if assign.spec.login:
            from moorage.actors.coordinator.record import logins  # Only a push needs it.

            login = logins.for_git(self.db, self._terms.vault, assign.user, assign.spec.login)
            assign = evolve(assign, secrets={LOGIN_VARIABLE: login.token} if login else {})
        elif assign.spec.secrets:
            assign = evolve(
                assign, secrets=self._terms.vault.reveal(self.db, assign.user, assign.spec.secrets)
            )
        return assign

    # From nodes

    def node_up(self, channel: C, hello: Hello) -> None:
        """A node's newest connection wins, and nothing more is heard from an older one."""
        name, known = channel.node, self.fleet.nodes.get(channel.node)
        if refusal := members.objection(self.db, name, channel.key):
            self._turn.messages.append((channel, Refused(refusal, final=True)))
        elif known is not None and known.instance == hello.instance and hello.serial <= known.serial:
            self._turn.messages.append((channel, Refused("the node has connected again since")))
        else:
            self._hang_up(name, Refused("the node has connected again; is a copy of its home running?"))
            self.channels[name] = channel
            mode = members.greet(self.db, name, channel.key, hello)
            self.fleet.nodes.setdefault(name, Node(name, hello.instance, hello.offer, mode)).revoked = False
            self._with_its_time(self.fleet.nodes[name])
            self.fleet.node_up(name, hello)
            for (session,) in self.db.execute("SELECT session FROM discards WHERE node = ?", (name,)):
                self.fleet.outbox.append((name, Discard(session)))
            self.fleet.nodes[name].skew_seconds = hello.time - self.clock.wall if hello.time else 0
            found = hello.offer.measurement
            levels = {control: each.level for control, each in found.controls.items()}
            self._note(
                "node.online", name, version=hello.offer.version, confinement=found.tier, controls=levels
            )
            self._review_doctors(name)

    def _with_its_time(self, node: Node) -> Node:
        if self.has_pools and (term := members.term(self.db, node.name)):
            node.pool, node.seconds_left = term[0], term[1] - self.clock.wall
        return node

    def node_down(self, channel: C) -> None:
        if self.channels.get(channel.node) is channel:
            del self.channels[channel.node]
            self.fleet.node_down(channel.node, self.clock.monotonic)
            members.hung_up(self.db, self.clock.wall, channel.node)
            self._note("node.offline", channel.node)
            self._review_doctors(channel.node)

    def heard(self, channel: C, messages: Sequence[FromNode]) -> None:
        if self.channels.get(name := channel.node) is not channel:
            return
        results = []
        for message in messages:
            match message:
                case Finished():
                    attempt, outcome = message.attempt, message.outcome
                    results.append(attempt)
                    if (lease := self.fleet.nodes[name].leases.get(attempt)) and lease.batch.spec.build:
                        outcome = builds.vetted(self._terms.blobs, lease, outcome)
                    counted = self.fleet.finished(name, attempt, outcome, self.clock.monotonic)
                    if not counted and (seq := self._cancelled.pop((name, attempt), None)):
                        attempts.keep_last_words(self.db, seq, outcome)
                case Started(started):
                    self.fleet.started(name, started)
                case Returned(returned, asked):
                    self.fleet.returned(name, returned, asked=asked)
                case Stance():
                    self.fleet.stance(name, message)
                case Discarded(session) if session.isascii():  # The record takes only valid Unicode.
                    self.db.execute("DELETE FROM discards WHERE node = ? AND session = ?", (name, session))
                    self.announce(session)
                case Hosts(guests):
                    self._hosts(name, evolve(self.fleet.nodes[name].offer, guests=guests))
                case Leaving():
                    members.stopping(self.db, name)
                    self.fleet.node_gone(name, f"the node {name} was stopped")
                    self.fleet.outbox.append((name, Goodbye()))
        if results:
            self.fleet.outbox.append((name, Ack(tuple(results))))

    def _hosts(self, name: str, offer: Offer) -> None:
        known = self.fleet.nodes[name].offer.guests
        try:
            check_offer(offer)
        except MoorageError:
            return
        members.reoffer(self.db, name, offer)
        self.fleet.reoffer(name, offer)
        self._turn.touched.add(HOSTS)
        self._review_doctors(name)
        for kind in KINDS:
            hosting = offer.guests.get(kind, Hosting())
            if hosting.measurement and not known.get(kind, Hosting()).measurement:
                levels = {control: each.level for control, each in hosting.measurement.controls.items()}
                self._note("node.measured", name, guest=kind, engine=hosting.engine, controls=levels)
        for batch in list(self.fleet.batches.values()) if self.fleet.closed else ():
            if batch.spec.needs.guest and (unfit := misfit(batch.spec.needs, offer)):  # No other will join.
                self._store()
                why = Outcome("unfit", detail=f"this machine cannot run it: {unfit}", began=False)
                self._stop(ledger.COORDINATOR, Target(batch_row(self.db, batch.number), 0), why)

    def _review_doctors(self, *names: str) -> None:
        if self.has_modules:
            from moorage.actors.coordinator.modules import doctors  # It builds on the desk, as does `runs`.

            doctors.review(self, [self.fleet.nodes[name] for name in names])

    def _hang_up(self, name: str, why: Refused) -> None:
        self._address()
        if (channel := self.channels.pop(name, None)) is not None:
            self._turn.messages.append((channel, why))

    # From users. Each may raise a MoorageError, but only before it has changed the fleet.

    def submit(self, user: str, piece: submissions.Submission) -> str:
        """Returns why no node can run the batch for now, if that is so."""
        if piece.spec.module:
            from moorage.actors.coordinator.modules import runs

            return runs.submit(self, user, piece)
        obstacle = self.demand(user, piece.spec)
        self.enter(user, piece)
        return obstacle

    def demand(self, user: str, spec: Spec) -> str:
        """That the user has its secrets, and that it could ever run. Returns why it cannot for now."""
        self._terms.vault.demand(self.db, user, () if spec.login else spec.secrets)
        return self.obstacle(spec)

    def enter(self, user: str, piece: submissions.Submission) -> None:
        """A submission that was checked, or that the coordinator made itself."""
        if (number := submissions.take(self.db, self.clock.wall, user, piece)) is not None:
            self.admit(number)

    def stop(self, target: Target, why: Outcome) -> None:
        """On the coordinator's own behalf."""
        self._store()
        self._stop(ledger.COORDINATOR, target, why)

    def cancel(self, user: str, text: str) -> dict[str, Any]:
        target = resolve(self.db, text)
        count = self._stop(user, target, Outcome("cancelled", detail=f"it was cancelled by {user}"))
        return {"id": target.id, "cancelled": count}

    def retry(self, user: str, text: str, round_: int, spec: Spec) -> dict[str, Any]:
        """`round_` is the one that the caller saw, so that a request sent twice retries once."""
        target = resolve(self.db, text)
        obstacle, after = self.obstacle(spec), attempts.last_result(self.db)
        if target.batch["round"] != round_:
            return {"retried": None, "after": 0, "obstacle": obstacle}
        return {"retried": self.requeue(user, target, spec), "after": after, "obstacle": obstacle}

    def requeue(self, user: str, target: Target, spec: Spec) -> int:
        if count := submissions.requeue(self.db, self.clock.wall, user, target, spec):
            if spec.module:
                from moorage.actors.coordinator.modules import runs

                runs.retry_parts(self, user, spec)
            self.admit(target.batch["number"], requeued_from=target.span[1])
            if spec.module:
                self._review_doctors(*self.fleet.nodes)
        return count

    def order(self, user: str, name: str, mode: Mode) -> None:
        """Drain, pause or resume a node. Resuming also takes it off the bench."""
        members.set_mode(self.db, self.clock.wall, user, name, mode)
        if name in self.fleet.nodes:
            self.fleet.order(name, mode)
            if mode == "run":
                self.fleet.pardon(name)

    def revoke(self, user: str, name: str) -> None:
        members.revoke(self.db, self.clock.wall, user, name)
        self.announce(members.news_of(name))
        if name in self.fleet.nodes:
            self.fleet.nodes[name].revoked = True
            self.fleet.nodes[name].order = "run"
            self.fleet.node_gone(name, f"the node {name} was revoked")
            self._hang_up(name, Refused(members.REVOKED, final=True))
            self._review_doctors(name)

    def dismiss(self, name: str, why: str) -> None:
        """A pool's node goes for good, and nothing is kept of it."""
        if name in self.fleet.nodes:
            self.fleet.nodes[name].revoked = True
            self.fleet.node_gone(name, f"the node {name} left, as {why}")
            self._hang_up(name, Refused(why, final=True))
            self._review_doctors(name)
            self.fleet.forget(name)
        members.forget(self.db, name)
        self.announce(members.news_of(name))

    def measure_guests(self) -> list[str]:
        """Ask the nodes that have a kind of guest unmeasured, and name them. Their offers change later."""
        asked = unmeasured(self.fleet.nodes.values())
        self.fleet.outbox += [(name, MeasureGuests()) for name in asked]
        return asked

    def announce(self, session: str) -> None:
        """Wake those who watch it, once this turn is committed."""
        self._turn.touched.add(session)

    def catch_up(self) -> None:
        """Bring the record level with the fleet, for a request that is about to read it."""
        self._store()

    def obstacle(self, spec: Spec, *, refusing: bool = True) -> str:
        """Why no node can run it for now. Where none ever could, that is raised, if it is `refusing`."""
        spec = timed(spec) if self.has_pools else spec
        if any(not node.closed for node in self.fleet.able(spec.needs)):
            return ""
        reasons: list[str] = []
        if self.has_pools and not self.fleet.closed:
            from moorage.actors.coordinator.pools import views

            reasons = views.obstacles(self.db, spec.needs, self.clock.wall)
        for node in self.fleet.nodes.values():
            unfit = mismatch(spec.needs, node)
            if unfit == UNEXAMINED and self.fleet.closed and not node.closed:  # That takes a moment.
                return ""
            if refusing and unfit not in ("", UNEXAMINED) and self.fleet.closed and node.online:
                if spec.module and node.doctors.get(spec.needs.module):
                    unfit += f"; once that is mended, run `moorage module doctor {spec.module.name}`"
                raise MoorageError(f"this machine cannot run it: {unfit}")
            if not node.revoked:
                reasons.append(f"{node.name}: {unfit or node.closed}")
            if len(reasons) > OBSTACLES and not self.fleet.closed:
                break
        return in_brief(reasons)

    # Keeping the fleet and the record level

    def _note(self, kind: str, node: str, **particulars: Any) -> None:
        ledger.note(self.db, self.clock.wall, kind, ledger.COORDINATOR, node=node, **particulars)

    def _store(self) -> None:
        if changes := self.fleet.changes:
            self.fleet.changes = []
            attempts.store(self.db, self.clock.wall, changes)
            for batch in {change.lease.batch for change in changes}:
                self._touch(batch.number, batch.id)
                for change in changes if batch.spec.build else ():
                    if (
                        isinstance(change, Ended)
                        and change.lease.batch is batch
                        and change.state == "succeeded"
                    ):
                        builds.enter(
                            self.db, self._terms.blobs, self.clock.wall, change.lease, change.outcome
                        )

    def _touch(self, number: int, batch_id: str) -> None:
        self._turn.touched.add(batch_id)
        self._unsettled.add(number)

    def _load(self, number: int, requeued_from: int | None = None) -> None:
        row = batch_row(self.db, number)
        self._touch(number, row["id"])
        spec = codec.loads(row["spec"], Spec)
        spec = timed(spec) if self.has_pools else spec
        if (batch := self.fleet.batches.get(number)) is None:
            if row["state"] != "active":
                return
            batch = Batch(number, row["id"], row["user"], spec, 0)
        batch.spec, batch.round, batch.fails = spec, row["round"], row["failed"] + row["lost"]
        batch.unfinished = row["total"] - row["succeeded"] - row["cancelled"] - batch.fails
        self.fleet.put_batch(batch, requeued_from)

    def admit(self, number: int, requeued_from: int | None = None) -> None:
        row = batch_row(self.db, number)
        if row["state"] == "done":
            return
        if row["state"] == "waiting":
            try:
                if not self._release(row):
                    return
            except dependencies.DependencyError as error:
                self._stop(ledger.COORDINATOR, Target(row, 0), Outcome("dependency", detail=str(error)))
        dependencies.forget(self.db, number)
        self._load(number, requeued_from)

    def _release(self, row: sqlite3.Row) -> bool:
        if row["module"] is None:
            return dependencies.release(self.db, self._terms.blobs, row["number"])
        from moorage.actors.coordinator.modules import runs

        return runs.release(self, row)

    def _stop(self, user: str, target: Target, why: Outcome) -> int:
        if target.batch["module"] is not None:
            from moorage.actors.coordinator.modules import runs

            for part in runs.unfinished_parts(self.db, target.batch):
                self._stop(user, part, why)
        number, before = target.batch["number"], attempts.last_result(self.db)
        count = attempts.stop(self.db, self.clock.wall, user, target, why)
        if (batch := self.fleet.batches.get(number)) is not None:
            positions = {target.position} & batch.leases.keys() if target.position else batch.leases
            self.fleet.fence(batch.leases[position] for position in positions)
            query = "SELECT node, attempt, seq FROM results WHERE seq > ? AND attempt IS NOT NULL"
            self._cancelled |= {
                (node, attempt): seq for node, attempt, seq in self.db.execute(query, (before,))
            }
            for key in list(islice(self._cancelled, max(len(self._cancelled) - LAST_WORDS, 0))):
                del self._cancelled[key]
        if batch_row(self.db, number)["state"] == "done":
            dependencies.forget(self.db, number)
        self._load(number)
        return count

    def _settle(self) -> None:
        """Draw the consequences of results: --max-fails, --after, and the end of a session's stay."""
        self._store()
        while self._unsettled:
            number = self._unsettled.pop()
            batch = self.fleet.batches.get(number)
            if batch is not None and batch.spec.max_fails and batch.fails >= batch.spec.max_fails:
                why = Outcome("max_fails", detail=f"the batch reached --max-fails {batch.spec.max_fails}")
                self._stop(ledger.COORDINATOR, Target(batch_row(self.db, number), 0), why)
            for waiter in dependencies.waiters(self.db, number):
                self.admit(waiter)
            if batch is None and self.has_modules:
                from moorage.actors.coordinator.modules import doctors

                doctors.conclude(self, number)
            if (
                batch is None
                and self.db.execute("SELECT 1 FROM sessions WHERE stay = ?", (number,)).fetchone()
            ):
                from moorage.actors.coordinator import stays  # It builds on the desk.

                stays.conclude(self, number)
