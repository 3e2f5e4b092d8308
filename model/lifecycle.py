"""What becomes of a job when one of its attempts ends."""

from typing import NamedTuple

from moorage.model.jobs import Final, Outcome, Spec

LOSSES = 10
"""How often a job may be lost with its node, or meet a node's fault, before it is taken for the cause."""

NODE_REASONS = ("node_fault", "node_lost")


class Tally(NamedTuple):
    """What a job has used up since it was submitted or last retried by hand."""

    failures: int = 0
    losses: int = 0


def judge(spec: Spec, tally: Tally, outcome: Outcome) -> tuple[Final | None, Tally]:
    """The job's final state, or None if it runs again, and its new tally."""
    if outcome.succeeded:
        return "succeeded", tally
    if outcome.reason in NODE_REASONS:
        tally = Tally(tally.failures, tally.losses + 1)
        return ("lost" if spec.at_most_once or tally.losses >= LOSSES else None), tally
    tally = Tally(tally.failures + 1, tally.losses)
    return ("failed" if tally.failures > spec.retries else None), tally
