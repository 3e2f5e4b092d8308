"""One stream within a turn of the scheduler. A change to it, and all the work that follows from that, are one
commit of the record. So there is no moment at which a crash could lose an errand or start one twice."""

import secrets
from collections.abc import Sequence
from typing import Any

from attrs import evolve

from moorage.actors.coordinator import stays
from moorage.actors.coordinator.desk import Desk
from moorage.actors.coordinator.furnishing import login_command
from moorage.actors.coordinator.record import images, ledger, logins, streams
from moorage.actors.coordinator.record.database import atomically
from moorage.actors.coordinator.record.ids import ID_DIGITS
from moorage.actors.coordinator.record.submissions import Submission
from moorage.actors.coordinator.streams import NEWS, benches, git_jobs
from moorage.actors.coordinator.streams.accounts import account_of
from moorage.actors.coordinator.streams.git_jobs import Order
from moorage.actors.coordinator.tree import Coordinator
from moorage.model import stream_rules as rules
from moorage.model.errors import MoorageError
from moorage.model.files import decode_manifest, encode_manifest, is_within
from moorage.model.jobs import Job, Spec
from moorage.model.logins import GitLogin
from moorage.model.stream_changes import paths_in
from moorage.model.streams import Commit, Errand, Event, Plan, Stream, Task


def topic(stream: str) -> str:
    """On the bulletin."""
    return f"stream {stream}"


class Shift:
    def __init__(self, coordinator: Coordinator, desk: Desk[Any], name: str, *tasks: int) -> None:
        self.desk, self.db, self.now = desk, desk.db, desk.clock.wall
        self._blobs, self._vault = coordinator.blobs, coordinator.vault
        self.board = streams.board(desk.db, name, *tasks)

    @property
    def stream(self) -> Stream:
        return self.board.stream

    @property
    def plan(self) -> Plan:
        return self.board.stream.plan

    def task(self, number: int) -> Task | None:
        return next((each for each in self.board.tasks if each.number == number), None)

    def amend(self, **changes: Any) -> None:
        self.board = evolve(self.board, stream=evolve(self.stream, **changes))
        streams.put(self.db, self.stream)

    def put(self, task: Task, *events: Event) -> None:
        was = self.task(task.number)
        if task.stuck and not (was and was.stuck):
            events = (*events, Event("stuck", passed=False, text=task.stuck))
        for event in events:
            streams.add_event(self.db, self.now, task.number, event)
        self.board = self.board.with_task(task)
        streams.put_task(self.db, task)

    def note(self, kind: str, by: str, task: Task | None = None, /, **particulars: Any) -> None:
        about = {"task": task.number, "commit": task.commit and task.commit.id} if task else {}
        ledger.note(self.db, self.now, kind, by, stream=self.stream.name, **about | particulars)

    def finish(self) -> None:
        """Start all that can start now."""
        query = "SELECT disabled OR role = 'viewer' FROM users WHERE name = ?"
        if self.db.execute(query, (self.stream.user,)).fetchone()[0]:
            self.amend(trouble=f"its user, {self.stream.user}, may no longer run work")
        while True:
            if rules.wants_sync(self.board):
                self._sync()
            if (move := rules.next_move(self.board)) is None:
                break
            try:
                with atomically(self.db):
                    self._make(move)
            except MoorageError as error:  # Such as a login that is gone, which the next task would lack too.
                self.amend(trouble=str(error))
        for number, state in rules.states(self.board).items():
            streams.set_state(self.db, self.now, number, state)
        if any(task.ending for task in self.board.tasks):
            benches.discard(
                self.desk, self.stream.user, streams.let_go(self.db, self.stream.name, self.plan.keep)
            )
        self.desk.announce(NEWS)
        self.desk.announce(topic(self.stream.name))

    def login(self) -> GitLogin:
        if (login := logins.for_git(self.db, self._vault, self.stream.user, url := self.plan.remote)) is None:
            raise MoorageError(f"there is no login for {url}; store one with `{login_command(url)}`")
        return login

    def _sync(self) -> None:
        if not (self.plan.remote or self.stream.offer):
            return self.amend(stale=False)
        try:
            with atomically(self.db):
                order = git_jobs.sync(self._blobs, self.stream, self.login() if self.plan.remote else None)
                batches = self._submit(f"stream {self.stream.name}: fetch {self.plan.branch}", [("", order)])
        except MoorageError as error:
            return self.amend(trouble=str(error))
        self.amend(stale=False, errand=Errand(secrets.token_hex(16), "sync", batches=batches))

    def _make(self, move: rules.Move) -> None:
        task, stream, step, mark = move.task, self.stream, move.step, ""
        orders: list[tuple[str, Order]] = []
        match move.kind:
            case "store":
                return self.put(task)
            case "land":
                return self.land(task)
            case "turn" | "verdict":
                share = rules.share(self.board)
                assert share
                return self.put(benches.start_turn(self.desk, self._vault, stream, task, step, share))
            case "inspection":
                mark = rules.inspection_mark(self.plan)
            case "weld":
                assert move.onto
                orders = [("", git_jobs.weld(self._blobs, stream, task, move.onto))]
            case "command":
                assert task.commit
                mark, trials = self.plan.gates[step].mark, self.plan.gates[step].trials
                orders = [(each.label, Order(self._on(task.commit, each.spec), Job())) for each in trials]
            case "push":
                orders = [("", git_jobs.push(self._blobs, stream, task, self.login()))]
            case "request":
                orders = [("", git_jobs.request(self._blobs, stream, task, self.login()))]
        doing = {"weld": "commit", "command": f"gate {step}", "request": "pull request"}.get(
            move.kind, move.kind
        )
        batches = self._submit(f"stream {stream.name}, task {task.number}: {doing}", orders, task)
        if move.kind == "push":  # Whatever becomes of the coordinator, the ledger can answer for the commit.
            self.note("task.landing", stream.user, task, **account_of(self.db, stream, task))
        errand = Errand(secrets.token_hex(16), move.kind, step, mark, batches, onto=move.onto)
        self.put(evolve(task, errand=errand, landing=move.kind in ("push", "request")))

    def _on(self, commit: Commit, spec: Spec) -> Spec:
        """A gate's spec, with the commit's files. Its setup gets those that it names, as from a client."""
        spec = evolve(images.resolve(self.db, spec), tree=commit.checkout)
        if spec.setup is None:
            return spec
        named, files = paths_in([spec.setup.command]), decode_manifest(self._blobs.read(commit.checkout))
        wanted = [
            each
            for each in files
            if ("." in named or is_within(each.path, *named)) and not is_within(each.path, ".git")
        ]
        tree = self._blobs.add(encode_manifest(wanted)).digest if wanted else ""
        return evolve(spec, setup=evolve(spec.setup, tree=tree))

    def _submit(
        self, title: str, orders: Sequence[tuple[str, Order]], task: Task | None = None
    ) -> dict[str, str]:
        """All or none, for the scheduler cannot take a batch back."""
        user, batches = self.stream.user, {}
        about = {"stream": self.stream.name} | ({"task": task.number} if task else {})
        for _, (spec, _) in orders:
            self.desk.demand(user, spec)
        for label, (spec, job) in orders:
            key = secrets.token_hex(16)
            origin = {"title": title + f" in {label}" * (len(orders) > 1), **about}
            self.desk.enter(user, Submission(key, spec, 1, 1, [None], [job], origin))
            batches[key[:ID_DIGITS]] = label
        return batches

    def land(self, task: Task) -> None:
        """Its commit is on the server by now, if the stream has one."""
        assert task.commit
        account = account_of(self.db, self.stream, task)
        self.note("task.landed", self.stream.user, task, **account)
        streams.set_account(self.db, task.number, ledger.entries(self.db, -1, 1)[0])
        if not self.plan.pull_request:
            self.amend(tip=task.commit)
        landed = evolve(task, errand=None, landing=False, place=0, ending="landed")
        self.put(landed, Event("landed", commit=task.commit.id, text=task.pull_request))

    def charge(self, task: Task) -> Task:
        """For the turn that was its errand."""
        errand = task.errand
        if not (errand and errand.prompt and (row := benches.row_of(self.db, errand.session))):
            return task
        used = benches.use_of(row) - errand.before
        self.amend(used=self.stream.used + used)
        return evolve(task, used=task.used + used)

    def call_off(self, by: str, errand: Errand | None) -> None:
        for batch in errand.batches if errand else ():
            if self.db.execute("SELECT 1 FROM batches WHERE id = ?", (batch,)).fetchone():
                self.desk.cancel(by, batch)
        if errand and (row := benches.row_of(self.db, errand.session)) and row["stay"] is not None:
            stays.stop(self.desk, by, errand.session, row["stay"], force=True)
