"""What people do to a stream and its tasks. Each checks all before it changes anything."""

from attrs import evolve

from moorage.actors.coordinator.record import streams
from moorage.actors.coordinator.streams import NEWS, benches
from moorage.actors.coordinator.streams.shift import Shift, topic
from moorage.model import stream_rules as rules
from moorage.model.access import Caller
from moorage.model.errors import FieldError, ForbiddenError, MoorageError
from moorage.model.stream_prompts import quoted
from moorage.model.streams import ENDED, OPEN_TASKS, Event, Gate, Offer, Stream, Task, Work

SEEN_DIGITS = 12
"""An agent knows all that goes into its next commit, and could give that a shorter start of its choice."""


def demand_own(who: Caller, stream: Stream, *, or_admin: bool = False) -> None:
    """Its work runs with its user's logins and secrets, so not even an admin may give it any."""
    if not (who.user == stream.user or (or_admin and who.may("admin"))):
        raise ForbiddenError(f"only {stream.user}, whose stream {stream.name} is, may do that")


def may_approve(who: Caller, stream: Stream, gate: Gate) -> bool:
    named = who.user in gate.approvers if gate.approvers else who.user == stream.user or who.may("admin")
    return named and who.may("operator")


def approvable(who: Caller, stream: Stream, task: Task) -> list[str]:
    lacking = rules.lacking_approvals(stream.plan, task)
    return [name for name in lacking if may_approve(who, stream, stream.plan.gates[name])]


def may_send_back(who: Caller, stream: Stream, gates: list[str]) -> bool:
    """A message is work for an agent, so it takes an approver whom the stream's user has named."""
    return who.user == stream.user or any(stream.plan.gates[name].approvers for name in gates)


def head_of(stream: Stream) -> str:
    return stream.offer.commit if stream.offer else stream.tip.id if stream.tip else ""


def refresh(shift: Shift, offer: Offer | None, replaces: str) -> None:
    """An offer is passed over if a task has landed since its sender looked, for it would lack that task."""
    if shift.plan.remote:
        shift.amend(stale=True)
    elif offer and (head := head_of(shift.stream)) in ("", replaces) and head != offer.commit:
        shift.amend(stale=True, offer=offer)


def add(shift: Shift, who: Caller, key: str, texts: tuple[str, ...]) -> list[int]:
    db, name, keys = shift.db, shift.stream.name, [f"{key}.{at}" for at in range(len(texts))]
    query = "SELECT number FROM tasks WHERE stream = ? AND key = ?"
    if known := [number for each in keys for (number,) in db.execute(query, (name, each))]:
        return known
    open_ = sum(count for state, count in streams.counts(db, name).items() if state not in ENDED)
    if open_ + len(texts) > OPEN_TASKS:
        raise MoorageError(f"a stream has at most {OPEN_TASKS:,} open tasks, and {name} has {open_:,}")
    numbers = [streams.add_task(db, shift.now, name, *each) for each in zip(keys, texts, strict=True)]
    for number in numbers:
        shift.note("task.added", who.user, task=number)
    shift.board = streams.board(db, name)
    return numbers


def _demand_seen(task: Task, commit: str) -> None:
    if task.commit and len(commit) < SEEN_DIGITS:
        raise FieldError("commit", f"give at least the first {SEEN_DIGITS} digits of the commit that you saw")
    if not (task.commit and task.commit.id.startswith(commit.lower())):
        now = f"is {task.commit.id[:12]}" if task.commit else "is yet to be made"
        raise FieldError("commit", f"the commit of task {task.number} {now}, not {commit[:12]}; look again")


def approve(shift: Shift, who: Caller, task: Task, commit: str) -> None:
    if (state := rules.states(shift.board)[task.number]) != "needs_approval":
        raise MoorageError(f"task {task.number} waits for no approval; it is {state.replace('_', ' ')}")
    if not (gates := approvable(who, shift.stream, task)):
        gate = shift.plan.gates[rules.lacking_approvals(shift.plan, task)[0]]
        raise ForbiddenError(
            f"only {' or '.join(gate.approvers or (shift.stream.user, 'an admin'))} may approve"
        )
    _demand_seen(task, commit)
    assert task.commit
    name = gates[0]
    shift.note("task.approved", who.user, task, gate=name)
    passed = evolve(task, passes=task.passes | {name: shift.plan.gates[name].mark})
    shift.put(passed, Event("gate", name, task.commit.id, by=str(who.user)))


def reject(shift: Shift, who: Caller, task: Task, commit: str, message: str) -> None:
    """With a message it goes back to its role, and without one it ends."""
    stream, state = shift.stream, rules.states(shift.board)[task.number]
    gates = approvable(who, stream, task) if state == "needs_approval" else []
    if not gates or (message and not may_send_back(who, stream, gates)):
        demand_own(who, stream, or_admin=not message)
    if commit:
        _demand_seen(task, commit)
    if state == "landed" or (state == "rejected" and not message):
        raise MoorageError(f"task {task.number} has {'landed' if state == 'landed' else 'ended'} already")
    if task.landing and task.errand:
        raise MoorageError(f"task {task.number} is being pushed, so it is too late")
    if message and task.base is None:
        raise MoorageError(
            f"task {task.number} has no work to send back; add a task with the text that you want"
        )
    shift.note("task.sent_back" if message else "task.rejected", who.user, task)
    errand, step = task.errand, gates[0] if gates else ""
    if task.landing:  # Only the server knows whether the push came through.
        shift.amend(stale=True)
    task = evolve(shift.charge(task), errand=None, place=0, landing=False, pushed=False)
    task = evolve(rules.refreshed(task), passes={})
    event = Event("rejected", step, task.commit.id if task.commit else "", False, message, str(who.user))
    if message:
        role = (stream.plan.gates[step].back_to if step else "") or rules.last_writer(stream.plan, task)
        feedback = f"{who.user} sent it back:\n\n{quoted(message, 2 * len(message) + 2)}"
        shift.put(evolve(task, due=role, feedback=feedback), event)
    else:
        shift.put(evolve(task, ending="rejected"), event)
    shift.call_off(who.user, errand)


def retry(shift: Shift, who: Caller, task: Task) -> None:
    demand_own(who, shift.stream)
    if not (task.stuck or task.ending == "rejected"):
        raise MoorageError(
            f"task {task.number} needs no help; only one that does, or was rejected, is retried"
        )
    shift.note("task.retried", who.user, task)
    if task.commit and not (task.due or task.work or task.landing):  # The branch may have been mended since.
        task = evolve(task, work=Work(task.commit.id))
        refresh(shift, None, "")
    shift.put(rules.refreshed(task), Event("retried", by=str(who.user)))


def remove(shift: Shift, who: Caller, *, force: bool) -> None:
    stream, tasks = shift.stream, shift.board.tasks
    demand_own(who, stream, or_admin=True)
    if pushing := [task.number for task in tasks if task.landing and task.errand]:
        raise MoorageError(f"task {pushing[0]} is being pushed; pause the stream, and wait for that")
    if tasks and not force:
        raise MoorageError(f"{stream.name} has open tasks, whose work would be lost; add --force")
    shift.note("stream.removed", who.user)
    for errand in stream.errand, *(task.errand for task in tasks):
        shift.call_off(who.user, errand)
    benches.discard(shift.desk, who.user, streams.remove(shift.db, stream.name))
    shift.desk.announce(NEWS)
    shift.desk.announce(topic(stream.name))
