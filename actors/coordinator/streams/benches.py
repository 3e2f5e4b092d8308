"""The sessions in which roles work on a task. All of this runs within a turn of the scheduler."""

import secrets
from typing import Any

from attrs import evolve

from moorage.actors.agents.casting import cast
from moorage.actors.coordinator import furnishing, stays
from moorage.actors.coordinator.desk import Desk
from moorage.actors.coordinator.record import images, mcp, sessions
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.vault import Vault
from moorage.actors.coordinator.streams.git_jobs import pack_files
from moorage.actors.coordinator.workspace import script
from moorage.model.sessions import TRANSCRIPT_BYTES, Allowance, Charter, Step, check_desktop, title_of
from moorage.model.stream_prompts import branch_of, review_prompt, turn_prompt
from moorage.model.streams import Bench, Commit, Errand, Stream, Task, Use
from moorage.model.workspace import Folder, Workspace
from moorage.runtime import codec

_LABEL = "the task's commit"


def row_of(db: Db, session: str) -> sessions.Row | None:
    row: sessions.Row | None = db.execute("SELECT * FROM sessions WHERE id = ?", (session,)).fetchone()
    return row


def use_of(row: sessions.Row) -> Use:
    return Use(sessions.tokens_of(row), row["seconds"])


def seated(db: Db, vault: Vault, user: str, charter: Charter) -> Charter:
    """It raises if the user could not start such a session."""
    cast(db, vault, user, charter.agent, charter.model)
    mcp.chosen(db, vault, user, charter.mcp)
    vault.demand(db, user, charter.spec.secrets)
    check_desktop(charter := evolve(charter, spec=images.resolve(db, charter.spec, lasting=True)))
    return charter


def _checkout(commit: Commit, branch: str, workspace: Workspace, earlier: tuple[Step, ...]) -> list[Step]:
    sent = {step.stdin for step in earlier}
    lacking = [file for file in pack_files("", commit.packs) if file.source not in sent]
    steps = [Step(_LABEL, script("furnish", "take_pack", file.path), stdin=file.source) for file in lacking]
    if count := sum(step.label == _LABEL and not step.stdin for step in earlier):
        branch += f".{count + 1}"
    take_up = script("furnish", "take_up", commit.id, branch)
    return [*steps, Step(_LABEL, take_up, env=furnishing.identity_of(workspace))]


def _create(
    desk: Desk[Any], vault: Vault, stream: Stream, task: Task, role: str, commit: Commit
) -> sessions.Row:
    db, plan = desk.db, stream.plan
    workspace = Workspace(author=plan.author, email=plan.email)
    charter = evolve(seated(db, vault, stream.user, plan.roles[role].charter), workspace=workspace)
    steps = furnishing.steps_for(charter, _checkout(commit, branch_of(stream.name, task), workspace, ()))
    charter = evolve(charter, workspace=evolve(workspace, folder=Folder(commit.checkout, commit=commit.id)))
    origin = {"stream": stream.name, "task": task.number}
    row = sessions.create(db, desk.clock.wall, stream.user, secrets.token_hex(16), charter, steps, origin)
    first_line = task.text.strip().partition("\n")[0]
    sessions.update(db, row, title=title_of(f"Task {task.number}, {role}: {first_line}"))
    return row


def _is_spent(desk: Desk[Any], row: sessions.Row) -> bool:
    """It can take no more turns, which is no reason to hold up the other tasks."""
    node = desk.fleet.nodes.get(row["node"])
    return bool(row["trouble"] or row["bytes"] > TRANSCRIPT_BYTES or (node and node.revoked))


def start_turn(desk: Desk[Any], vault: Vault, stream: Stream, task: Task, step: str, share: Use) -> Task:
    """A role that writes keeps its session from round to round. A reviewer has a new one for each commit."""
    db, plan, key = desk.db, stream.plan, secrets.token_hex(16)
    gate, commit = plan.gates.get(step), task.commit or task.base
    assert commit
    role = gate.role if gate else step
    mark, bench = plan.roles[role].mark, task.benches.get(step)
    moved = bool(bench and bench.commit != commit.id)
    row = row_of(db, bench.session) if bench and bench.mark == mark and not (gate and moved) else None
    if row is None or _is_spent(desk, row):
        row = _create(desk, vault, stream, task, role, commit)
        task = evolve(task, sessions=(*task.sessions, row["id"]))
    elif row["stay"] is not None and (moved or row["ending"]):  # Steps are run only as a stay starts.
        return evolve(task, errand=Errand(key, "clear", step, session=row["id"]))
    elif moved:
        earlier, workspace = sessions.steps_of(row), sessions.charter_of(row).workspace
        more = _checkout(commit, branch_of(stream.name, task), workspace, earlier)
        sessions.update(db, row, steps=codec.dumps((*earlier, *more), tuple[Step, ...]))
        sessions.hold(db, row, [each.stdin for each in more if each.stdin])
    session, before = row["id"], use_of(row)
    limit = before + share
    allowance = Allowance(
        token_budget=limit.tokens if share.tokens else 0,
        time_budget_seconds=limit.seconds if share.seconds else 0,
    )
    sessions.update(db, row, charter=codec.dumps(evolve(sessions.charter_of(row), allowance=allowance)))
    text = (review_prompt if gate else turn_prompt)(plan, task, role)
    prompt = stays.prompt(desk, stream.user, session, key, text)
    errand = Errand(key, "verdict" if gate else "turn", step, gate.mark if gate else mark)
    errand = evolve(errand, session=session, prompt=prompt, before=before, share=share)
    return evolve(task, errand=errand, benches=task.benches | {step: Bench(session, mark, commit.id)})


def discard(desk: Desk[Any], by: str, made: list[str]) -> None:
    for session in made:
        if row_of(desk.db, session):
            stays.remove(desk, by, session)
