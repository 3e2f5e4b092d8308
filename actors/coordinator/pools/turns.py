"""All that changes a pool. Each function runs within a turn of the scheduler, so an allocation, its node and
that node's jobs change in one commit."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from moorage.actors.coordinator.desk import Desk
from moorage.actors.coordinator.pools import NEWS
from moorage.actors.coordinator.record import ledger, pools
from moorage.model import allocations as rules
from moorage.model import pool_demand
from moorage.model.allocations import Parting, Timers
from moorage.model.errors import MoorageError
from moorage.model.jobs import Outcome
from moorage.model.placement import Batch, Node
from moorage.model.pools import Account, Allocation, Pool, Standing
from moorage.model.slurm import OVER, Sighting
from moorage.model.units import format_duration

POOLS = 32
SETTLE_SECONDS = 0.5
"""Work must wait through two rounds, or it may only be about to go to a node that is here."""


class Order(NamedTuple):
    pool: Pool
    allocation: Allocation
    secret: str


class Errands(NamedTuple):
    orders: list[Order]
    """For sbatch."""
    watched: list[Allocation]
    look_seconds: float
    has_pools: bool
    debris: list[str]
    """Files to remove."""


def _note(desk: Desk[Any], kind: str, pool: Pool, by: str = ledger.COORDINATOR, **facts: Any) -> None:
    ledger.note(desk.db, desk.clock.wall, kind, by, pool=pool.name, **facts)


# From users


def put(desk: Desk[Any], by: str, pool: Pool, *, replace: bool) -> None:
    """The same definition again changes nothing, so a request may be sent twice."""
    now, facts = (
        desk.clock.wall,
        {"seconds": pool.seconds, "max_nodes": pool.max_nodes, "sbatch": pool.sbatch},
    )
    with pools.changing(desk.db) as accounts:
        known = {account.pool.name: account for account in accounts if not account.removed}
        if (account := known.get(pool.name)) is None:
            if len(known) >= POOLS:
                raise MoorageError(f"a fleet has at most {POOLS} pools; remove one with `moorage pool rm`")
            pools.add(desk.db, now, pool)
            _note(desk, "pool.added", pool, by, **facts)
        elif replace:
            account.pool, account.standing = pool, Standing(now)
            for each in account.allocations:
                if each.state in ("submitting", "queued"):
                    _part(desk, each, Parting("the pool was changed"))
            _note(desk, "pool.replaced", pool, by, **facts)
        elif account.pool != pool:
            raise MoorageError(f"there is already a pool named {pool.name}; --replace changes it")
    if not desk.has_pools:
        desk.has_pools = True
        for number in list(desk.fleet.batches):  # Now their time limits count.
            desk.admit(number)
    desk.announce(NEWS)


def pause(desk: Desk[Any], by: str, name: str) -> None:
    with pools.changing(desk.db) as accounts:
        if not (account := pools.find(accounts, name)).standing.paused:
            account.standing.paused = f"by {by}"
            _note(desk, "pool.paused", account.pool, by)


def resume(desk: Desk[Any], by: str, name: str) -> None:
    with pools.changing(desk.db) as accounts:
        account = pools.find(accounts, name)
        account.standing = Standing(desk.clock.wall)
        _note(desk, "pool.resumed", account.pool, by)


def remove(desk: Desk[Any], by: str, name: str, *, force: bool) -> None:
    with pools.changing(desk.db) as accounts:
        account = pools.find(accounts, name)
        if not force and (busy := [node.name for node in _nodes(desk, account) if node.leases]):
            raise MoorageError(
                f"jobs are running on {', '.join(busy[:3])}; pause the pool and wait for them, "
                "or give --force to have them run again elsewhere"
            )
        account.removed = True
        for each in account.allocations:
            if each.state != "leaving":
                _part(desk, each, Parting("the pool was removed"))
        _note(desk, "pool.removed", account.pool, by)
    if not account.allocations and not pools.ended(desk.db, account):
        pools.prune(desk.db)


# The round


def review(desk: Desk[Any], timers: Timers, folder: str, *, may_submit: bool) -> Errands:
    """`folder` is for the output of pools that name none."""
    now, fleet = desk.clock.wall, desk.fleet
    timers.start_round(desk.clock.monotonic)
    with pools.changing(desk.db) as accounts:
        waits = pool_demand.waiting(fleet.lanes(), accounts)
        for account in accounts:
            _review_nodes(desk, account, waits, timers)
        free = [account for account in accounts if not rules.hold_up(account, now)]
        plan, orders = pool_demand.plan(accounts, waits, fleet.nodes, free), []
        for account, each in plan.surplus:
            if timers.seconds("surplus", each.number) >= min(
                rules.WITHDRAW_SECONDS, account.pool.idle_seconds
            ):
                _part(desk, each, Parting("no work waited for it any more"))
        for account in plan.wanting:
            if timers.seconds("wanting", account.number) >= SETTLE_SECONDS and may_submit:
                made = pools.allocate(desk.db, now, account, account.pool.output_folder or folder)
                orders.append(Order(account.pool, *made))
    watched = [each for account in accounts for each in account.allocations]
    absent = any(not node.online for account in accounts for node in _nodes(desk, account))
    debris = pools.prune(desk.db) if any(a.removed and not a.allocations for a in accounts) else []
    look_seconds = rules.look_seconds(watched, absent, now) if watched else 0
    return Errands(orders, watched, look_seconds, bool(accounts), debris)


def _node(desk: Desk[Any], allocation: Allocation) -> Node | None:
    """Once it has left, its name may be another's."""
    return None if allocation.state in ("leaving", "ended") else desk.fleet.nodes.get(allocation.node)


def _nodes(desk: Desk[Any], account: Account) -> list[Node]:
    return [node for each in account.allocations if (node := _node(desk, each))]


def _review_nodes(desk: Desk[Any], account: Account, waits: Sequence[Batch], timers: Timers) -> None:
    now = desk.clock.wall
    for each in account.allocations:
        if node := _node(desk, each):
            rules.observe(account, each, node, now)
    telling = [node for each in account.allocations if account.heeds(each) and (node := _node(desk, each))]
    pool_demand.learn(account, telling, waits, desk.fleet.batches)
    servable = rules.servable_by(account, waits) if account.allocations else []
    for each in account.allocations:
        if how := rules.parting(account, each, _node(desk, each), servable, timers, now):
            _part(desk, each, how)


def _part(desk: Desk[Any], allocation: Allocation, how: Parting) -> None:
    if how.out_of_time and (node := _node(desk, allocation)) and node.online and node.order != "freeze":
        query = "SELECT attempt, started FROM leases WHERE node = ? AND started IS NOT NULL"
        for attempt, started in desk.db.execute(query, (node.name,)).fetchall():
            if rules.had_it_all(allocation, started):
                seconds = desk.clock.wall - started
                detail = (
                    f"it ran for {format_duration(seconds)}, all the time that a node of {node.pool} has; "
                    "split it, or retry it with a --timeout, so that it waits for a node that stays"
                )
                outcome = Outcome("outlasted", 124, detail, seconds)
                desk.fleet.finished(node.name, attempt, outcome, desk.clock.monotonic)
                allocation.fruitful = True
    if allocation.node:
        desk.dismiss(allocation.node, how.why)
    rules.leave(allocation, how, desk.clock.wall)


# From Slurm


@contextmanager
def _changing(desk: Desk[Any]) -> Iterator[list[Account]]:
    """With an entry for each pool that pauses itself."""
    with pools.changing(desk.db) as accounts:
        active = [account for account in accounts if not account.standing.paused]
        yield accounts
        for account in active:
            if account.standing.paused:
                _note(desk, "pool.paused", account.pool, reason=account.standing.complaint)


def submitted(desk: Desk[Any], number: int, job: str, said: str) -> None:
    """Either `job` is Slurm's id, or `said` is why there is none."""
    with _changing(desk) as accounts:
        for account, each in ((a, each) for a in accounts for each in a.allocations if each.number == number):
            if job:
                rules.accepted(account, each, job, desk.clock.wall)
                _note(desk, "allocation.submitted", account.pool, slurm_job=job, job_name=each.job_name)
            elif each.state == "submitting":
                rules.refused(account, each, said, desk.clock.wall)
                _note(desk, "allocation.refused", account.pool, reason=said)


def unanswered(desk: Desk[Any], said: str) -> list[str]:
    """That says nothing of any job. Returns the files to remove."""
    now = desk.clock.wall
    with pools.changing(desk.db) as accounts:
        for account in accounts:
            account.standing.silence = said if account.allocations else ""
            for each in account.allocations:
                each.knocked = False
                if account.removed and now - each.since > rules.ABANDON_SECONDS:
                    each.enter("ended", now)
    return pools.prune(desk.db)


def uncancelled(desk: Desk[Any], job_name: str, said: str) -> None:
    with pools.changing(desk.db) as accounts:
        for each in (each for account in accounts for each in account.allocations):
            if each.job_name == job_name:
                each.uncancelled = said


def sighted(
    desk: Desk[Any], found: Mapping[str, list[Sighting]], outputs: Mapping[str, str | None], asked: float
) -> tuple[list[tuple[str, str]], list[str]]:
    """`found` has every job name that squeue was asked for. Returns the names and ids of the jobs to cancel,
    and the files to remove."""
    now, doomed = desk.clock.wall, []
    with _changing(desk) as accounts:
        for account in accounts:
            account.standing.silence = ""
            for each in (each for each in account.allocations if each.job_name in found):
                jobs, each.knocked = found[each.job_name], False
                if jobs:
                    if not each.job:
                        facts = {"slurm_job": jobs[0].job, "job_name": each.job_name}
                        _note(desk, "allocation.submitted", account.pool, **facts)
                    rules.sighted(account, each, jobs[0], asked)
                doomed += [(each.job_name, seen.job) for seen in jobs if rules.is_to_cancel(each, seen, now)]
                if rules.is_gone(each, jobs[0] if jobs else None, _node(desk, each), now):
                    _end(desk, account, each, outputs.get(each.job_name))
    return doomed, pools.prune(desk.db)


def _end(desk: Desk[Any], account: Account, allocation: Allocation, output: str | None) -> None:
    if allocation.state != "leaving":
        if node := _node(desk, allocation):  # It said no goodbye, and one of its jobs may be the cause.
            rules.observe(account, allocation, node, desk.clock.wall)
            how = allocation.slurm_state if allocation.slurm_state in OVER else "gone"
            lost = Outcome("node_lost", detail=f"the Slurm job of the node {node.name} is {how}")
            for attempt in list(node.leases):
                desk.fleet.finished(node.name, attempt, lost, desk.clock.monotonic)
        _part(desk, allocation, rules.vanished(allocation))
    rules.end(account, allocation, output, desk.clock.wall)
    if allocation.job:
        facts = {"slurm_job": allocation.job, "slurm_state": allocation.slurm_state, "node": allocation.node}
        _note(desk, "allocation.ended", account.pool, reason=allocation.ending, **facts)
