"""What users and the admin ask for. A request is sent again until it is answered, and sometimes after."""

from moorage.actors.coordinator.record import members
from moorage.actors.coordinator.record.ids import ID_DIGITS, resolve
from moorage.actors.coordinator.record.submissions import Submission
from moorage.model.errors import MoorageError, UnreachableError
from moorage.model.jobs import Job, Needs, Spec
from moorage.runtime import codec
from tests.simulator.coordinator import Call

SIZES = (*[Needs()] * 3, Needs(0.5), Needs(2), Needs(4), Needs(1, 3 << 30), Needs(gpus=1), Needs(on=("n0",)))


class Users:
    def __init__(self, world, truth, coordinator):
        self._world = world
        self._truth = truth
        self._coordinator = coordinator
        self._batches = []

    def _ask(self, action, then=lambda answer: None):
        def answer(value):
            if isinstance(value, UnreachableError) or self._world.strikes("answer lost"):
                self._world.after(self._world.random.random(), self._ask, action, then)
            elif not isinstance(value, MoorageError):
                then(value)

        self._coordinator.when_up(lambda: self._coordinator.post(Call(action, answer)))

    def _ask_twice(self, action, then=lambda answer: None):
        self._ask(action, then)
        if self._world.strikes("request doubled"):
            self._world.after(self._world.random.uniform(0, 5), self._ask, action)

    def _target(self):
        batch, total = self._world.random.choice(self._batches)
        return (
            f"{batch}.{self._world.random.randint(1, total)}" if self._world.random.random() < 0.4 else batch
        )

    def submit(self):
        random = self._world.random
        short = random.random() < 0.25
        spec = Spec(
            (random.choice(("common", "common", "rare")), None, None),
            needs=random.choice(SIZES),
            retries=random.choice((0, 0, 1, 2)),
            at_most_once=random.random() < 0.3,
            priority=random.choice((0, 0, 0, 1, -1)),
            max_running=random.choice((None, None, None, 1, 2)),
            max_fails=random.choice((None, None, None, 1, 2)),
            after=(self._target(),) if self._batches and random.random() < 0.3 else (),
        )
        endings = random.choices(("passes", "flaky", "fails", "hog"), (40, 5, 3, 0.5), k=16 if short else 4)
        jobs = [
            Job((str(0.02 if short and random.random() < 0.9 else random.choice((0.5, 2, 6, 15))), ending))
            for ending in endings[: random.randint(8 if short else 1, len(endings))]
        ]
        self._send_piece(f"{random.getrandbits(128):032x}", spec, jobs, 0)

    def _send_piece(self, key, spec, jobs, start):
        end = min(start + 10, len(jobs))
        piece = Submission(key, spec, len(jobs), start + 1, list(range(start, end)), jobs[start:end])

        def action(desk):
            desk.submit("ann", piece)
            if end == len(jobs):
                self._truth.asked("submit", key[:ID_DIGITS], spec, end)

        def then(_):
            if end < len(jobs):
                self._send_piece(key, spec, jobs, end)
            else:
                self._truth.acknowledged(key[:ID_DIGITS])
                self._batches.append((key[:ID_DIGITS], end))

        self._ask_twice(action, then)

    def cancel(self):
        def action(desk):
            desk.cancel("ann", target)
            self._truth.asked("cancel", target)

        if target := self._batches and self._target():
            self._ask_twice(action)
        return bool(target)

    def retry(self):
        def then(row):
            def action(desk):
                answer = desk.retry("ann", target, row["round"], codec.loads(row["spec"], Spec))
                self._truth.asked("retry", target, row["round"], answer)

            self._ask_twice(action)

        if target := self._batches and self._target():
            self._ask(lambda desk: resolve(desk.db, target).batch, then)
        return bool(target)

    def order(self, node, mode):
        self._ask(lambda desk: desk.order("admin", node.name, "run" if self._world.calm else mode))

    def revoke(self, node):
        self._ask(lambda desk: self._world.calm or self._revoke(desk, node))
        return True

    def _revoke(self, desk, node):
        desk.revoke("admin", node.name)
        self._truth.asked("revoke", node.name)

    def rejoin(self, node):
        def action(desk):
            if members.objection(desk.db, node.name, ""):
                self._revoke(desk, node)
            code = members.new_code(desk.db, desk.clock.wall, "admin", 60)
            key = f"k{next(self._world.numbers)}"
            members.join(desk.db, desk.clock.wall, code, key, node.name, insist=True)
            return key

        def then(key):
            self._world.note("node joined again")
            node.key = key
            node.start()

        self._world.after(self._world.random.uniform(0, 10), self._ask, action, then)
