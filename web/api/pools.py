"""Operations on pools. To define one is to run commands as the coordinator's user, so that takes an admin."""

import time
from typing import TypedDict

from moorage.actors.coordinator.pools import commands, turns, views
from moorage.actors.coordinator.pools.allocator import output_folder
from moorage.model.access import demand_fresh
from moorage.model.errors import MoorageError
from moorage.model.pools import Pool, check_pool
from moorage.model.slurm import check_options
from moorage.web.api.operations import Nothing, operation
from moorage.web.api.requests import caller, current


class PoolList(TypedDict):
    pools: list[views.PoolRow]


@operation("GET", "/pools", "viewer")
async def list_pools() -> PoolList:
    """List the pools, oldest first, which is the order that they are asked in."""
    return {"pools": await current().coordinator.record.read(lambda db: views.listing(db, time.time()))}


@operation("GET", "/pools/<name>", "viewer")
async def show_pool(name: str) -> views.PoolDetail:
    """One pool, with its allocations."""
    whole = caller().may("admin")
    return await current().coordinator.record.read(
        lambda db: views.detail(db, name, time.time(), whole=whole)
    )


@operation("POST", "/pools", "admin")
async def add_pool(body: Pool, *, replace: bool = False) -> views.PoolDetail:
    """Define a pool, once `sbatch --test-only` has accepted it."""
    coordinator, who = current().coordinator, caller()
    demand_fresh(who)
    check_pool(body)
    check_options(body)
    if coordinator.exposure.private:
        raise MoorageError("a private coordinator takes no other nodes; start `moorage coordinator` first")
    try:
        await commands.try_out(body, output_folder(coordinator))
    except commands.SlurmError as error:
        step = ". Mend that, or the flags, and give the command again" * ("PATH;" not in str(error))
        raise MoorageError(f"nothing was changed, for {error}{step}") from None
    await coordinator.scheduler.call(lambda desk: turns.put(desk, who.user, body, replace=replace))
    return await show_pool(body.name)


@operation("POST", "/pools/<name>/pause", "operator")
async def pause_pool(name: str) -> Nothing:
    """Submit no more allocations. Those that are queued or running go on."""
    by = caller().user
    await current().coordinator.scheduler.call(lambda desk: turns.pause(desk, by, name))
    return {}


@operation("POST", "/pools/<name>/resume", "operator")
async def resume_pool(name: str) -> Nothing:
    """Submit again, and forget the pool's failures and what its nodes measured."""
    by = caller().user
    await current().coordinator.scheduler.call(lambda desk: turns.resume(desk, by, name))
    return {}


@operation("POST", "/pools/<name>/remove", "admin")
async def remove_pool(name: str, *, force: bool = False) -> Nothing:
    """End a pool's allocations, and remove it. While its nodes run jobs, that takes `force`."""
    by = caller().user
    await current().coordinator.scheduler.call(lambda desk: turns.remove(desk, by, name, force=force))
    return {}
