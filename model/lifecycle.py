"""What becomes of a job when one of its attempts ends."""

from typing import NamedTuple

from moorage.model.jobs import Final, Outcome, Spec

LOSSES = 10
"""How often a job may go down with its node, or meet a node's fault, before it is taken for the cause."""

SUSPECT_REASONS = ("node_fault", "node_lost", "node_memory")
"""The node's doing, most likely. They cost no retry, but count towards LOSSES."""
NODE_REASONS = (*SUSPECT_REASONS, "evicted", "cancelled")
"""An attempt that still counts comes back cancelled only if a restore undid its cancellation."""

_FOR_ANOTHER_SYSTEM = ": its interpreter ", ": the loader ", ": exec format error"
"""How every back end words a script or a program that was sent along, and that this node cannot run."""


class Tally(NamedTuple):
    """What a job has used up since it was submitted or last retried by hand."""

    failures: int = 0
    losses: int = 0


def judge(spec: Spec, tally: Tally, outcome: Outcome, excused: bool = False) -> tuple[Final | None, Tally]:
    """The job's final state, or None if it runs again, and its new tally. An `excused` job is not suspected
    of having caused its node's trouble."""
    if outcome.succeeded:
        return "succeeded", tally
    if outcome.reason in NODE_REASONS:
        tally = Tally(tally.failures, tally.losses + (outcome.reason in SUSPECT_REASONS and not excused))
        return ("lost" if (spec.at_most_once and outcome.began) or tally.losses >= LOSSES else None), tally
    tally = Tally(tally.failures + 1, tally.losses)
    return ("failed" if tally.failures > spec.retries else None), tally


def blames_the_node(spec: Spec, outcome: Outcome) -> bool:
    """Whether the job never started, for want of something that the whole batch needs and that another
    node may have."""
    program = spec.command[0]
    installed = program is not None and (program.startswith("/") or "/" not in program)
    if outcome.reason != "cannot_execute":
        return outcome.reason in ("unfit", "setup")
    foreign = program is not None and any(sign in outcome.detail for sign in _FOR_ANOTHER_SYSTEM)
    return foreign or (outcome.exit_code == 127 and installed)
