"""Waiting for a stream's jobs, and reading what they came to. An error here is one that needs a person."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import trio
from attrs import evolve

from moorage.actors.coordinator.furnishing import login_command
from moorage.actors.coordinator.streams import endings, git_jobs
from moorage.actors.coordinator.streams.accounts import run_on
from moorage.actors.coordinator.streams.shift import Shift
from moorage.actors.coordinator.tree import Coordinator
from moorage.actors.coordinator.workspace.deputies import REFUSED, await_end
from moorage.model import github
from moorage.model.changes import is_git_id, parse_listing
from moorage.model.errors import MoorageError
from moorage.model.files import decode_manifest
from moorage.model.jobs import Outcome, job_id
from moorage.model.stream_changes import has_markers, is_stand_in, objections
from moorage.model.stream_prompts import gate_feedback, quoted, tail
from moorage.model.streams import LOG_CHARACTERS, Commit, Errand, Run, Stream, Task
from moorage.runtime.blobs import BlobStore

Consequence = Callable[[Shift, Task], None]

MARKED_BYTES = 64 << 20

_THE_WORKS_DOING = (
    *("exit", "signal", "timeout", "cannot_execute", "setup"),
    *("out_of_memory", "out_of_disk", "output_limit"),
)


class _Ended(NamedTuple):
    run: Run
    outcome: Outcome
    stdout: str
    stderr: str


async def _ended(coordinator: Coordinator, batch: str) -> _Ended:
    node, seat, outcome, stdout, stderr = await await_end(coordinator, batch)
    run = await coordinator.record.read(lambda db: run_on(db, node, seat))
    return _Ended(evolve(run, job=job_id(batch, 1), passed=outcome.succeeded), outcome, stdout, stderr)


def _failure(stream: Stream, doing: str, ended: _Ended) -> MoorageError:
    outcome, plan = ended.outcome, stream.plan
    known = {
        REFUSED: f"the server refused the login; store another with `{login_command(plan.remote)}`",
        git_jobs.NO_BRANCH: f"{plan.remote} has no branch {plan.branch} to start from",
    }
    said = known.get(outcome.exit_code or 0) if plan.remote and doing != "the gate" else None
    cause = said or outcome.detail or " ".join(tail(ended.stderr)[-600:].split()) or outcome.reason
    return MoorageError(f"{doing} failed, in the job {ended.run.job}: {cause}")


def _printed_commit(ended: _Ended) -> str:
    if not is_git_id(commit := ended.stdout.strip()):
        raise MoorageError(f"the job {ended.run.job} printed no commit; check its node")
    return commit


async def await_sync(coordinator: Coordinator, stream: Stream) -> Commit | None:
    """None if the branch has not moved."""
    assert stream.errand
    (batch,) = stream.errand.batches
    if not (ended := await _ended(coordinator, batch)).run.passed:
        raise _failure(stream, f"fetching {stream.plan.branch}", ended)
    if not ended.stdout:
        return None
    read = partial(git_jobs.made_by, coordinator.blobs, ended.outcome, _printed_commit(ended), stream.tip)
    return (await trio.to_thread.run_sync(read))[0]


async def await_jobs(coordinator: Coordinator, stream: Stream, task: Task) -> Consequence:
    errand = task.errand
    assert errand
    every = [await _ended(coordinator, batch) for batch in errand.batches]
    if errand.kind == "command":
        return _judge(stream, errand, every)
    (ended,) = every
    match errand.kind, ended.outcome.exit_code if ended.outcome.reason == "exit" else None:
        case "weld", 0:
            read = partial(git_jobs.made_by, coordinator.blobs, ended.outcome, _printed_commit(ended))
            commit, change = await trio.to_thread.run_sync(read, errand.onto)
            if change:
                return partial(endings.welded, commit, change, tail(ended.stderr))
        case "weld", git_jobs.BAD_WORK:
            return partial(endings.unusable, tail(ended.stderr), ())
        case "push", 0:
            return endings.pushed
        case "push", git_jobs.MOVED if not stream.plan.pull_request:
            return endings.overtaken
        case "request", 0:
            return partial(endings.requested, github.address_in(ended.stdout))
    doing = {"weld": "making its commit", "push": "the push"}.get(errand.kind, "the pull request")
    raise _failure(stream, doing, ended)


def _judge(stream: Stream, errand: Errand, every: list[_Ended]) -> Consequence:
    runs = []
    for label, ended in zip(errand.batches.values(), every, strict=True):
        outcome = ended.outcome
        if outcome.reason not in _THE_WORKS_DOING:
            raise _failure(stream, "the gate", ended)
        out, err = tail(ended.stdout), tail(ended.stderr)
        if out and err:  # Either may be the one that says why.
            out, err = out[-LOG_CHARACTERS // 2 :], err[-LOG_CHARACTERS // 2 :]
        ending = "" if outcome.succeeded else outcome.detail[:500] or f"exit code {outcome.exit_code}"
        output = "\n".join(filter(None, [out, err, *outcome.refusals[:5], ending and f"({ending})"]))
        runs.append(evolve(ended.run, label=label, output=output))
    feedback = "" if all(run.passed for run in runs) else gate_feedback(errand.step, tuple(runs))
    return partial(endings.judged, feedback, tuple(runs))


def inspect(blobs: BlobStore, stream: Stream, task: Task) -> Consequence:
    """Blocks."""
    assert task.commit and task.change
    checkout, conflicts = decode_manifest(blobs.read(task.commit.checkout)), set(task.change.conflicts)
    unsettled = [
        each.path
        for each in checkout
        if each.path in conflicts
        and (
            is_stand_in(each.path)
            or (each.kind == "file" and has_markers(blobs.tail(each.source, MARKED_BYTES)))
        )
    ]
    found = objections(stream.plan, parse_listing(blobs.read(task.change.listing)), checkout, unsettled)
    feedback = f"It was refused before its gates:\n\n{quoted(chr(10).join(found))}" if found else ""
    return partial(endings.judged, feedback, ())
