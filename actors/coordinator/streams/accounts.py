"""What the ledger says of a commit that lands: who wrote it, where, and what it passed."""

from typing import Any

from moorage.actors.coordinator.record import streams
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.streams.git_jobs import pushed_branch
from moorage.model.guests import Hosting
from moorage.model.messages import Offer
from moorage.model.sessions import title_of
from moorage.model.streams import Run, Stream, Task
from moorage.runtime import codec


def run_on(db: Db, node: str | None, seat: str) -> Run:
    """With the confinement that the node last measured for that kind of seat."""
    row = db.execute("SELECT offer FROM nodes WHERE name = ? AND offer IS NOT NULL", (node,)).fetchone()
    if row is None:
        return Run(node or "", seat)
    offer = codec.loads(row["offer"], Offer)
    hosting = offer.guests.get(seat.partition(":")[0], Hosting())
    if (found := offer.measurement if seat == "host" else hosting.measurement) is None:
        return Run(node or "", seat)
    return Run(node or "", seat, found.tier, {name: each.level for name, each in found.controls.items()})


def _shown(run: Run) -> dict[str, Any]:
    plain: dict[str, Any] = codec.converter.unstructure(run)
    return {name: value for name, value in plain.items() if name not in ("passed", "output")}


def account_of(db: Db, stream: Stream, task: Task) -> dict[str, Any]:
    assert task.base and task.commit
    plan, events = stream.plan, [event for _, event in streams.events(db, task.number)]
    turns = {
        (event.step, run.session): {"role": event.step, **_shown(run)}
        for event in events
        if event.kind == "turn"
        for run in event.runs
    }
    passes = {
        event.step: event
        for event in events
        if event.kind == "gate" and event.passed and event.commit == task.commit.id
    }
    gates = [
        {"gate": name, "kind": gate.kind}
        | ({"role": gate.role} if gate.role else {})
        | ({"approver": event.by} if event.by else {"runs": list(map(_shown, event.runs))})
        for name, gate in plan.gates.items()
        if (event := passes.get(name))
    ]
    return {
        "title": title_of(task.text.partition("\n")[0]),
        "base": task.base.id,
        "remote": plan.remote or None,
        "branch": pushed_branch(stream, task),
        "pull_request": task.pull_request or None,
        "definition": plan.source,
        "roles": list(turns.values()),
        "gates": gates,
    }
