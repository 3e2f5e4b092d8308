"""An allocation's life, and what its end means for its pool. Nothing here waits, or reads a clock.

    submitting > queued > starting > working > leaving > ended

Slurm's word moves one as far as `starting`, and its node takes it on from there. It may leave from any state,
and has ended only once a squeue that succeeded no longer has it alive.
"""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from moorage.model.controls import ALWAYS_REQUIRED
from moorage.model.placement import Batch, Node, hindrance
from moorage.model.pool_demand import Prospect
from moorage.model.pools import Account, Allocation, Standing, margin_seconds
from moorage.model.slurm import OVER, RUNNING, Sighting
from moorage.model.units import format_duration

JOIN_SECONDS = 600
"""How long a node has to join once its allocation runs. That is also the whole life of its code."""
FRESH_SECONDS = 15
"""A code works only if Slurm has said so lately that its allocation runs."""
DOUBT_SECONDS = 180
"""How long a job is looked for whose sbatch failed, or outlived the coordinator. It may yet have gone in."""
EXIT_SECONDS = 20
"""How long a node that was dismissed has to end its job by itself."""
ABANDON_SECONDS = 86400
"""How long a removed pool waits for a Slurm that does not answer."""
WITHDRAW_SECONDS = 15
"""A place in Slurm's queue is kept over a short gap in the work."""

SOONEST_LOOK_SECONDS = 2
LATEST_LOOK_SECONDS = 30

FIRST_PAUSE_SECONDS = 10
LONGEST_PAUSE_SECONDS = 900
PROOF_SECONDS = 60
VERDICT_SECONDS = 120
"""How long a pool waits for the end of an allocation that failed, before it submits another."""
REFUSALS = 10
DEATHS = 3
"""So many of either in a row pause the pool."""

SAID_LENGTH = 600


class Timers:
    """For how long things have been so. One that is not asked about in a round starts afresh."""

    def __init__(self) -> None:
        self._now = 0.0
        self._last: dict[Hashable, float] = {}
        self._this: dict[Hashable, float] = {}

    def start_round(self, now: float) -> None:
        self._now, self._last, self._this = now, self._this, {}

    def seconds(self, *key: Hashable) -> float:
        return self._now - self._this.setdefault(key, self._last.get(key, self._now))


# Submitting


def next_try(standing: Standing) -> float:
    failures = standing.refusals + standing.deaths
    pause = min(FIRST_PAUSE_SECONDS << min(max(failures - 1, 0), 16), LONGEST_PAUSE_SECONDS)
    return standing.failed_at + pause if failures else 0


def hold_up(account: Account, now: float) -> str:
    """Why the pool submits nothing just now, or nothing."""
    pool, standing, allocations = account.pool, account.standing, account.allocations
    if account.removed:
        return "it is being removed"
    if standing.paused:
        step = f"`moorage pool resume {pool.name}` starts it again"
        return "; ".join(filter(None, [f"it was paused {standing.paused}", standing.complaint, step]))
    if standing.silence:
        return f"Slurm does not answer: {standing.silence}"
    if now < next_try(standing):
        return (
            f"{standing.complaint}; it tries again in {format_duration(math.ceil(next_try(standing) - now))}"
        )
    if sum(each.holds_a_place for each in allocations) >= pool.max_nodes:
        return f"--max-nodes {pool.max_nodes} is reached"
    if sum(each.state in ("submitting", "queued") for each in allocations) >= pool.max_queued:
        return f"--max-queued {pool.max_queued} is reached"
    if any(each.failed and each.job and now - each.since < VERDICT_SECONDS for each in allocations):
        return "it waits to hear what became of an allocation that failed"
    untried = (each.state != "leaving" and not each.proven for each in allocations)
    return "it tries one allocation at a time, after a failure" if standing.deaths and any(untried) else ""


def accepted(account: Account, allocation: Allocation, job: str, now: float) -> None:
    allocation.job, account.standing.refusals = job, 0
    if not account.standing.deaths:
        account.standing.complaint = ""
    if allocation.state == "submitting":
        allocation.enter("queued", now)


def refused(account: Account, allocation: Allocation, said: str, now: float) -> None:
    """A pool that has nodes is not paused for this: it has most likely met a limit of the site's."""
    standing = account.standing
    leave(allocation, Parting(said, failed=True), now)
    standing.refusals, standing.failed_at = standing.refusals + 1, now
    standing.complaint = f"{said}; mend that, or change the pool with `moorage pool add --replace`"
    if standing.refusals >= REFUSALS and not any(each.state == "working" for each in account.allocations):
        standing.paused = standing.paused or f"after {standing.refusals} submissions in a row failed"


# Slurm's word


def look_seconds(allocations: Sequence[Allocation], nodes_absent: bool, now: float) -> float:
    """How often to ask Slurm: soon after anything has changed, and seldom while nothing does."""
    if any(each.knocked for each in allocations):
        return SOONEST_LOOK_SECONDS
    quiet = min(abs(now - each.since) for each in allocations) / 4
    return max(SOONEST_LOOK_SECONDS, min(quiet, LATEST_LOOK_SECONDS / (4 if nodes_absent else 1)))


def sighted(account: Account, allocation: Allocation, seen: Sighting, asked: float) -> None:
    """`asked` is from before squeue ran, so that the time left is never overrated."""
    if allocation.state == "submitting":
        accepted(account, allocation, seen.job, asked)
    elif not allocation.job:  # Its sbatch failed, which has been counted.
        allocation.failed = False
    allocation.job, allocation.slurm_state, allocation.slurm_reason = seen.job, seen.state, seen.reason
    allocation.host = seen.host or allocation.host
    if seen.state != RUNNING:
        allocation.seen = 0
        return
    limit = allocation.seconds  # The node keeps to this, even if somebody extends its job.
    closes = asked + min(limit, limit if seen.seconds_left is None else seen.seconds_left)
    closes -= margin_seconds(limit)
    if allocation.state == "queued":
        allocation.enter("starting", asked)
        allocation.closes = closes
    elif closes < allocation.closes - SOONEST_LOOK_SECONDS:
        allocation.closes = closes
    if allocation.state == "starting":
        allocation.seen = asked


def is_gone(allocation: Allocation, seen: Sighting | None, node: Node | None, now: float) -> bool:
    """After a squeue that succeeded. A node that is in touch is alive, whatever Slurm says."""
    if node is not None and node.online:
        return False
    if seen is not None:
        return seen.state in OVER
    return bool(allocation.job) or now - allocation.submitted > DOUBT_SECONDS


def is_to_cancel(allocation: Allocation, seen: Sighting, now: float) -> bool:
    if seen.state in OVER or seen.state == "COMPLETING" or allocation.state != "leaving":
        return False
    return not allocation.opened or now - allocation.since >= EXIT_SECONDS


def may_join(allocation: Allocation, now: float) -> bool:
    """Its code lies dormant for as long as it is queued, so the code's life need not cover that wait."""
    return allocation.state == "starting" and abs(now - allocation.seen) <= FRESH_SECONDS


# Its node


class Parting(NamedTuple):
    why: str
    failed: bool = False
    out_of_time: bool = False


def observe(account: Account, allocation: Allocation, node: Node, now: float) -> None:
    """Take note of what a real node turned out to be, and keep its time."""
    standing, node.seconds_left = account.standing, allocation.closes - now
    if allocation.state == "starting":
        allocation.enter("working", now)
        allocation.opened = now
    if node.online and not _unconfined(node) and account.heeds(allocation):
        if allocation.opened == now:
            standing.witness, standing.seconds = node.name, max(node.seconds_left, 0)
        if standing.witness == node.name:  # Again and again, for it measures its guests only later.
            standing.offer = node.offer
    if node.results and not allocation.fruitful:
        allocation.fruitful, standing.fruitless = True, 0
    if node.online:
        allocation.busy = bool(node.leases) and not allocation.fruitful
    if not allocation.proven and (node.results or _has_kept_working(allocation, node, now)):
        allocation.proven, standing.deaths = True, 0
        standing.complaint = standing.complaint if standing.refusals or standing.paused else ""


def _has_kept_working(allocation: Allocation, node: Node, now: float) -> bool:
    """Or after one failure, a pool whose jobs take hours would have a single node for those hours."""
    return node.online and bool(node.leases) and now - allocation.opened >= PROOF_SECONDS


def _unconfined(node: Node) -> str:
    found = node.offer.measurement
    if all(name in found.controls and found.controls[name].level == "enforced" for name in ALWAYS_REQUIRED):
        return ""
    return f"its node cannot confine jobs. {found.advice}".strip()


def parting(
    account: Account,
    allocation: Allocation,
    node: Node | None,
    servable: Sequence[Batch],
    timers: Timers,
    now: float,
) -> Parting | None:
    """Whether it is to go now. `servable` are the waiting batches that a new node of the pool could run."""
    if allocation.state == "leaving":
        return None
    if allocation.closes and now >= allocation.closes:
        return Parting("its time was up", failed=node is None, out_of_time=True)
    if node is None:
        late = allocation.state == "starting" and now - allocation.since > JOIN_SECONDS
        return (
            Parting(f"its node did not join within {format_duration(JOIN_SECONDS)}", True) if late else None
        )
    if node.revoked:
        return Parting("its node was revoked")
    if not (node.online or node.expected):
        return Parting("its node stopped, or was out of touch", failed=not allocation.proven)
    if unconfined := _unconfined(node):
        return Parting(unconfined, failed=True)
    # Tries at a batch that it cannot run do not keep a node. For an old one, those are no longer known.
    hopeful = (str(lease.batch.number) not in account.standing.barred for lease in node.leases.values())
    if not node.online or (account.heeds(allocation) and any(hopeful)):
        return None
    idle_seconds = timers.seconds("idle", node.name, node.results)
    if node.leases or any(node.has_room(b.spec.needs) and node.name not in b.left_out for b in servable):
        return None
    too_long = [batch for batch in servable if batch.spec.needs.seconds > node.seconds_left]
    if too_long and sum(each.holds_a_place for each in account.allocations) >= account.pool.max_nodes:
        return Parting("it made way for a node with more time left")
    if idle_seconds < account.pool.idle_seconds:
        return None
    if node.order == "run" and (spurned := next((b for b in servable if b not in too_long), None)):
        return Parting(f"its node took no work: {hindrance(spurned, node)}", failed=True)
    return Parting(f"it was idle for {format_duration(account.pool.idle_seconds)}")


def had_it_all(allocation: Allocation, started: float) -> bool:
    """Whether a job that began then, and was cut off at the end, would fare no better on another node. One
    that got far less time than it asked for, by --time-min or an admin's hand, does not show that."""
    had, full = allocation.closes - allocation.opened, allocation.seconds - margin_seconds(allocation.seconds)
    return had >= full - JOIN_SECONDS and started - allocation.opened <= had / 10


def servable_by(account: Account, waits: Sequence[Batch]) -> list[Batch]:
    prospect = Prospect(account)
    return [batch for batch in waits if not prospect.objection(batch)]


# The end


def leave(allocation: Allocation, how: Parting, now: float) -> None:
    allocation.enter("leaving", now)
    allocation.ending, allocation.failed = how.why, how.failed


def vanished(allocation: Allocation) -> Parting:
    """Slurm has ended it, and Moorage did not ask for that."""
    if not allocation.job:
        return Parting("the coordinator stopped before it was submitted")
    when = "" if allocation.opened else " before its node joined"
    return Parting(f"it ended{when}", failed=not allocation.proven)


def end(account: Account, allocation: Allocation, output: str | None, now: float) -> None:
    """`output` is the end of its file, if there is one. Those that were under way together fail as one."""
    standing, state = account.standing, allocation.slurm_state
    allocation.enter("ended", now)
    allocation.last_output = output or ""
    allocation.failed = allocation.failed and state != "PREEMPTED"
    if allocation.busy and not (allocation.fruitful or allocation.failed or state == "PREEMPTED"):
        _count_fruitless(account, allocation, now)
    if not (allocation.failed and allocation.job and account.heeds(allocation)):
        return
    if lines := [line.strip() for line in allocation.last_output.splitlines() if line.strip()]:
        words = (
            f"its last output: {' | '.join(lines[-3:])[-SAID_LENGTH:]}; all of it is in {allocation.output}"
        )
    elif output is None and (state != "CANCELLED" or allocation.host):
        words = f"it left no {allocation.output}; if compute nodes cannot write there, give --output-folder"
    else:
        words = f"`sacct -j {allocation.job}` may say more"
    how = f" ({state})" if state in OVER else ""
    standing.complaint = f"Slurm job {allocation.job}{how} failed: {allocation.ending}; {words}"
    if allocation.submitted >= standing.failed_at or not standing.deaths:
        standing.deaths, standing.failed_at = standing.deaths + 1, now
    if standing.deaths >= DEATHS:
        standing.paused = standing.paused or f"after {standing.deaths} allocations in a row came to nothing"


def _count_fruitless(account: Account, allocation: Allocation, now: float) -> None:
    """Jobs that are cut off run again at no cost. So where a site ends every allocation early, as some do
    with those that leave a GPU idle, nothing else would stop the pool from spending hours without end."""
    standing = account.standing
    if not account.heeds(allocation) or (standing.fruitless and allocation.opened < standing.fruitless_at):
        return
    standing.fruitless, standing.fruitless_at = standing.fruitless + 1, now
    if standing.fruitless >= DEATHS and not standing.paused:
        standing.paused = (
            f"after {standing.fruitless} allocations in a row ended before any of their jobs did"
        )
        standing.complaint = f"`sacct -j {allocation.job}` may say what ended the last"
