"""How streams and tasks are shown."""

import json
from typing import Any, TypedDict

import attrs

from moorage.actors.coordinator.record import streams
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.streams import Row
from moorage.actors.coordinator.streams.deeds import approvable, head_of, may_send_back
from moorage.model import stream_rules as rules
from moorage.model.access import Caller
from moorage.model.fleet import Fleet
from moorage.model.placement import OBSTACLES, hindrance, mismatch
from moorage.model.stream_rules import Board
from moorage.model.streams import ENDED, Errand, State, Stream, Task

_DOING = {
    "clear": "its session is being stopped",
    "turn": "the agent of {} is working on it",
    "weld": "its commit is being made",
    "inspection": "its changes are being inspected",
    "command": "it is at the gate {}",
    "verdict": "it is at the gate {}",
    "push": "it is being pushed",
    "request": "its pull request is being opened",
}


class Step(TypedDict):
    name: str
    kind: str
    """`role`, `command`, `verdict` or `approval`."""


class StreamSummary(TypedDict):
    name: str
    user: str
    steps: list[Step]
    branch: str
    remote: str | None
    pull_request: bool
    commit: str
    """Its branch's, as last known."""
    fetched: str
    """The last one that came from the remote, or from its user's repository."""
    pulled: str
    """The last one that its user brought home with `stream pull`."""
    paused: bool
    hold: str
    """Why it starts no work."""
    counts: dict[str, int]
    """Of its tasks, by state."""
    tokens: int
    token_budget: int
    seconds: float
    time_budget_seconds: float
    origin: dict[str, str]


class TaskSummary(TypedDict):
    id: int
    stream: str
    title: str
    state: State
    detail: str
    """What is being done for it, or what it waits for."""
    commit: str | None
    place: int | None
    """In the line to land, from 1."""
    rounds: int
    pull_request: str | None
    session: str | None
    """The one that is at work for it now, as are `batches`."""
    batches: list[str]
    added: float
    changed: float
    tokens: int
    seconds: float


class TaskDetail(TaskSummary):
    text: str
    user: str
    base: str | None
    kept: bool
    """Whether it still has its sessions and its diff."""
    may_approve: bool
    may_send_back: bool
    passed: list[str]
    """The steps that its commit has behind it."""
    history: list[dict[str, Any]]
    account: dict[str, Any] | None
    """The ledger's entry for its landing."""


def stream_summary(db: Db, stream: Stream) -> StreamSummary:
    plan = stream.plan
    return {
        "name": stream.name,
        "user": stream.user,
        "steps": [
            {"name": name, "kind": plan.gates[name].kind if name in plan.gates else "role"}
            for name in plan.steps
        ],
        "branch": plan.branch,
        "remote": plan.remote or None,
        "pull_request": plan.pull_request,
        "commit": head_of(stream),
        "fetched": stream.offer.commit if stream.offer else stream.fetched,
        "pulled": stream.pulled,
        "paused": stream.paused,
        "hold": rules.hold_of(stream),
        "counts": streams.counts(db, stream.name),
        "tokens": stream.used.tokens,
        "token_budget": plan.token_budget,
        "seconds": round(stream.used.seconds, 3),
        "time_budget_seconds": plan.time_budget_seconds,
        "origin": stream.origin,
    }


def _obstacle(db: Db, fleet: Fleet | None, errand: Errand) -> str:
    """Why no node will take its job or its session, even when it has room."""
    query = "SELECT number FROM batches WHERE id = ?1 UNION SELECT stay FROM sessions WHERE id = ?1"
    numbers = [row[0] for each in (*errand.batches, errand.session) for row in db.execute(query, (each,))]
    for batch in filter(None, map(fleet.batches.get, numbers)) if fleet else ():
        nodes = [node for node in list(fleet.nodes.values()) if not node.revoked] if fleet else []
        if not (batch.leases or any(not (node.closed or mismatch(batch.spec.needs, node)) for node in nodes)):
            reasons = (f"{node.name}: {hindrance(batch, node)}" for node in nodes[:OBSTACLES])
            return f", but no node can run that ({'; '.join(reasons) or 'the fleet has none'})"
    return ""


def _detail(db: Db, fleet: Fleet | None, board: Board, task: Task, state: State, place: int | None) -> str:
    stream, plan = board.stream, board.stream.plan
    if state in ENDED or task.stuck:
        return "" if state in ENDED else task.stuck
    if task.errand:
        return _DOING[task.errand.kind].format(task.errand.step) + _obstacle(db, fleet, task.errand)
    if state == "needs_approval":
        gate = plan.gates[rules.lacking_approvals(plan, task)[0]]
        return f"it waits for the approval of {' or '.join(gate.approvers or (stream.user,))}"
    if place and place > 1 and not plan.pull_request:
        return f"it lands after task {board.line[place - 2].number}"
    if hold := rules.hold_of(stream):
        return f"the stream waits: {hold}"
    if stream.errand:
        return f"{plan.branch} is being fetched{_obstacle(db, fleet, stream.errand)}"
    return "" if state == "queued" else "it waits for a share of the stream's budget"


def task_summary(db: Db, fleet: Fleet | None, board: Board, row: Row, task: Task) -> TaskSummary:
    errand = task.errand
    place = next((at for at, each in enumerate(board.line, 1) if each.number == task.number), None)
    return {
        "id": task.number,
        "stream": row["stream"],
        "title": row["title"],
        "state": row["state"],
        "detail": _detail(db, fleet, board, task, row["state"], place),
        "commit": row["head"],
        "place": place,
        "rounds": task.rounds,
        "pull_request": task.pull_request or None,
        "session": (errand and errand.session) or None,
        "batches": list(errand.batches) if errand else [],
        "added": task.added,
        "changed": row["changed"],
        "tokens": task.used.tokens,
        "seconds": round(task.used.seconds, 3),
    }


def tasks_of(db: Db, fleet: Fleet | None, board: Board, ended: int) -> list[TaskSummary]:
    """All that are open, and so many of those that ended last."""
    rows = streams.open_rows(db, board.stream.name) + streams.ended_rows(db, board.stream.name, ended)
    return [task_summary(db, fleet, board, row, streams.task_of(row)) for row in rows]


def task_detail(db: Db, fleet: Fleet | None, who: Caller, row: Row) -> TaskDetail:
    board, task = streams.board(db, row["stream"]), streams.task_of(row)
    plan = board.stream.plan
    behind = [name for name in task.done if name != task.due]
    behind += (name for name, gate in plan.gates.items() if task.passes.get(name) == gate.mark)
    gates = approvable(who, board.stream, task) if row["state"] == "needs_approval" else []
    return {
        **task_summary(db, fleet, board, row, task),
        "text": task.text,
        "user": board.stream.user,
        "base": task.base.id if task.base else None,
        "kept": bool(row["kept"]),
        "may_approve": bool(gates),
        "may_send_back": who.may("operator") and may_send_back(who, board.stream, gates),
        "passed": list(plan.steps) if task.ending == "landed" else behind,
        "history": [{"time": time, **attrs.asdict(event)} for time, event in streams.events(db, task.number)],
        "account": json.loads(row["account"] or "null"),
    }
