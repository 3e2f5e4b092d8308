"""Pools as their readers see them: in `pool show`, in `why`, and at a submission."""

from typing import Literal, TypedDict

from moorage.actors.coordinator.record import pools
from moorage.actors.coordinator.record.database import Db
from moorage.model.allocations import hold_up, next_try
from moorage.model.jobs import Needs
from moorage.model.placement import Batch
from moorage.model.pool_demand import Prospect
from moorage.model.pools import Account, Allocation, Standing, State
from moorage.model.slurm import is_hopeless

PoolState = Literal["active", "backing_off", "unanswered", "paused", "removing"]

NAMED = 3


class AllocationRow(TypedDict):
    number: int
    state: State
    since: float
    slurm_job: str
    slurm_state: str
    node: str
    host: str
    detail: str
    """Why Slurm has it wait, or why it left."""
    failed: bool
    leaves: float | None
    output: str
    """The file."""
    last_output: str


class Measured(TypedDict):
    cpus: float
    memory_bytes: int
    gpus: list[str]
    tier: str


class PoolRow(TypedDict):
    name: str
    state: PoolState
    detail: str
    """What is wrong, or why it is paused, with the next step."""
    failing: bool
    queued: int
    running: int
    time_limit_seconds: float
    longest_job_seconds: float
    """The longest --timeout that it submits for."""
    cpus: int
    memory_bytes: int
    gpus: int
    max_nodes: int
    max_queued: int
    idle_seconds: float
    labels: dict[str, str]
    measured: Measured | None
    """By its latest node."""


class PoolDetail(PoolRow):
    share_read: list[str]
    share_write: list[str]
    share_net: list[str]
    addresses: list[str]
    program: str
    output_folder: str
    prepare: str
    """Left empty for all but admins, as is `sbatch`."""
    sbatch: list[str]
    allocations: list[AllocationRow]
    """Newest first, with the last few that ended."""


def _state(account: Account, now: float) -> PoolState:
    standing = account.standing
    if account.removed or standing.paused:
        return "removing" if account.removed else "paused"
    return "unanswered" if standing.silence else "backing_off" if now < next_try(standing) else "active"


def _stuck(account: Account) -> str:
    """A hopeless one is not withdrawn: with several partitions, the reason is of only one."""
    for each in account.allocations:
        if each.uncancelled and each.holds_a_place:
            return f"Slurm job {each.job} is not cancelled yet: {each.uncancelled}; try `scancel {each.job}`"
        if each.state == "queued" and is_hopeless(each.slurm_reason):
            return (
                f"Slurm may never start job {each.job} ({each.slurm_reason}); ask for what the site allows, "
                "with `moorage pool add --replace`"
            )
    return ""


def _row(account: Account, now: float) -> PoolRow:
    pool, standing, state = account.pool, account.standing, _state(account, now)
    offer, states = standing.offer, [each.state for each in account.allocations]
    measured = offer and Measured(
        cpus=offer.cpus, memory_bytes=offer.memory_bytes, gpus=list(offer.gpus), tier=offer.measurement.tier
    )
    stuck = _stuck(account)
    told = [stuck or standing.complaint] if state == "active" else [hold_up(account, now), stuck]
    return {
        "name": pool.name,
        "state": state,
        "detail": "; ".join(filter(None, told)),
        "failing": bool(stuck or ((standing.complaint or standing.silence) and not account.removed)),
        "queued": states.count("submitting") + states.count("queued"),
        "running": states.count("starting") + states.count("working"),
        "time_limit_seconds": pool.seconds,
        "longest_job_seconds": round(Prospect(account).node.seconds_left),
        "cpus": pool.cpus,
        "memory_bytes": pool.memory_bytes,
        "gpus": pool.gpus,
        "max_nodes": pool.max_nodes,
        "max_queued": pool.max_queued,
        "idle_seconds": pool.idle_seconds,
        "labels": pool.labels,
        "measured": measured or None,
    }


def listing(db: Db, now: float) -> list[PoolRow]:
    """A removed pool is listed for as long as Slurm has a job of it."""
    shown = (a for a in pools.load(db) if not a.removed or any(each.job for each in a.allocations))
    return [_row(account, now) for account in shown]


def _allocation(each: Allocation) -> AllocationRow:
    return {
        "number": each.number,
        "state": each.state,
        "since": each.since,
        "slurm_job": each.job,
        "slurm_state": each.slurm_state,
        "node": each.node,
        "host": each.host,
        "detail": each.ending or each.slurm_reason,
        "failed": each.failed,
        "leaves": each.closes if each.state in ("starting", "working") else None,
        "output": each.output,
        "last_output": each.last_output,
    }


def detail(db: Db, name: str, now: float, *, whole: bool) -> PoolDetail:
    account = pools.find(pools.load(db), name)
    pool, every = account.pool, [*account.allocations, *pools.ended(db, account)]
    return {
        **_row(account, now),
        "share_read": list(pool.share_read),
        "share_write": list(pool.share_write),
        "share_net": list(pool.share_net),
        "addresses": list(pool.addresses),
        "program": pool.program,
        "output_folder": pool.output_folder,
        "prepare": pool.prepare if whole else "",
        "sbatch": list(pool.sbatch) if whole else [],
        "allocations": [_allocation(each) for each in sorted(every, key=lambda each: -each.number)],
    }


def _coming(each: Allocation) -> str:
    if each.state == "starting":
        return f"Slurm job {each.job} is starting on {each.host}"
    return f"Slurm job {each.job} is queued{f' ({each.slurm_reason})' if each.slurm_reason else ''}"


def _outlook(account: Account, objection: str, asked: Needs, now: float) -> str:
    if objection:
        fresh = Prospect(Account(account.number, account.pool, Standing())).mismatch(asked)
        learnt = f"; a node of it found that, and `moorage pool resume {account.pool.name}` tries another"
        return f"it submits nothing for this, as {objection}{'' if fresh else learnt}"
    coming = [_coming(each) for each in account.allocations if each.is_coming and each.job]
    told = [*coming[:NAMED], *filter(None, [_stuck(account) or hold_up(account, now)])]
    told = told or ["it is asking Slurm for a node"]
    if _state(account, now) == "active" and account.standing.complaint:
        told.append(f"before that, {account.standing.complaint}")
    return "; ".join(told)


def outlooks(db: Db, batch: Batch, now: float) -> dict[str, str]:
    """By each pool's name, what it does about a batch that waits."""
    return {
        account.pool.name: _outlook(account, Prospect(account).objection(batch), batch.spec.needs, now)
        for account in pools.load(db)
        if not account.removed
    }


def obstacles(db: Db, needs: Needs, now: float) -> list[str]:
    """The same of a new batch, with the pools that could run it first."""
    judged = [
        (Prospect(account).mismatch(needs), account) for account in pools.load(db) if not account.removed
    ]
    judged.sort(key=lambda pair: bool(pair[0]))
    return [f"pool {account.pool.name}: {_outlook(account, why, needs, now)}" for why, account in judged]


def will_serve(db: Db, batch: Batch, now: float) -> bool:
    return any(_state(a, now) == "active" and not Prospect(a).objection(batch) for a in pools.load(db))
