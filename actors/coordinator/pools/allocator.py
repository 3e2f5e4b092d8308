"""The pools' actor. It takes a round each second while there is work or an allocation, and none otherwise.

Slurm's commands run beside the rounds, since they may hang, and one after another, so that no squeue can miss
a job that an sbatch is still handing in. It keeps nothing that a restart would miss.
"""

import logging
import math
import time
from contextlib import suppress
from functools import partial

import trio
from attrs import evolve

from moorage.actors.coordinator.pools import NEWS, commands, turns
from moorage.actors.coordinator.pools.commands import SlurmError
from moorage.actors.coordinator.record.writer import StorageError
from moorage.actors.coordinator.tree import Coordinator
from moorage.model.addresses import join_address, split_address
from moorage.model.allocations import LATEST_LOOK_SECONDS, Timers
from moorage.model.pools import COMMISSION_VERSION, Allocation, Commission
from moorage.model.slurm import OVER
from moorage.runtime import codec
from moorage.runtime.joincode import JoinCode
from moorage.runtime.mailbox import ActorDownError

log = logging.getLogger(__name__)

ROUND_SECONDS = 1


def output_folder(coordinator: Coordinator) -> str:
    return str(coordinator.folder.parent / "pools")


class Allocator:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._call = coordinator.scheduler.call
        self._timers = Timers()
        self._busy = False
        self._looked = -math.inf
        self._complaint = ""

    async def run(self) -> None:
        coordinator = self._coordinator
        async with trio.open_nursery() as nursery:
            while True:
                # The scheduler tells of its own trouble, and tries again.
                with suppress(StorageError, ActorDownError), coordinator.bulletin.watch(NEWS) as news:
                    errands = await self._take_round(nursery)
                    fleet = coordinator.scheduler.fleet
                    if not errands.has_pools:
                        await news.wait()
                    elif not (errands.watched or fleet is None or fleet.batches):
                        await coordinator.record.news.wait()
                await trio.sleep(ROUND_SECONDS)

    async def _take_round(self, nursery: trio.Nursery) -> turns.Errands:
        free, folder = not self._busy, output_folder(self._coordinator)
        errands = await self._call(lambda desk: turns.review(desk, self._timers, folder, may_submit=free))
        if errands.debris:
            nursery.start_soon(commands.discard, errands.debris)
        pause = max(errands.look_seconds, LATEST_LOOK_SECONDS / 4 if self._complaint else 0)
        watched = errands.watched if trio.current_time() >= self._looked + pause else []
        if free and (errands.orders or watched):
            self._busy = True
            nursery.start_soon(self._do, errands.orders, watched)
        return errands

    async def _do(self, orders: list[turns.Order], watched: list[Allocation]) -> None:
        try:
            for order in orders:
                await self._submit(order)
            if watched:
                await self._look(watched)
        except (StorageError, ActorDownError):
            pass  # What Slurm said is not lost: it says so again at the next look.
        finally:
            self._busy = False

    async def _submit(self, order: turns.Order) -> None:
        coordinator, (pool, allocation, secret) = self._coordinator, order
        own = coordinator.announcer.whereabouts.addresses
        port = split_address(own[0])[1]
        addresses = tuple(join_address(*split_address(text, port)) for text in pool.addresses) or own
        code = JoinCode(addresses, coordinator.fingerprint, secret).encode()
        told = evolve(pool, prepare="", sbatch=())
        commission = Commission(COMMISSION_VERSION, code, told, str(coordinator.folder.parent))
        job = said = ""
        try:
            job = await commands.submit(pool, allocation.job_name, allocation.output, codec.dumps(commission))
        except SlurmError as error:
            log.warning("the pool %s could not submit: %s", pool.name, said := str(error))
        await self._call(lambda desk: turns.submitted(desk, allocation.number, job, said))

    async def _look(self, watched: list[Allocation]) -> None:
        asked, doomed = time.time(), list[tuple[str, str]]()
        try:
            found = await commands.look([each.job_name for each in watched])
        except SlurmError as error:
            if self._complaint != str(error):
                log.warning("Slurm does not answer: %s", error)
            self._complaint = str(error)
            files = await self._call(partial(turns.unanswered, said=str(error)))
        else:
            self._complaint = ""
            outputs = {
                each.job_name: await commands.last_output(each.output)
                for each in watched
                if all(seen.state in OVER for seen in found[each.job_name])
            }
            doomed, files = await self._call(lambda desk: turns.sighted(desk, found, outputs, asked))
        finally:
            self._looked = trio.current_time()
        for job_name, job in doomed:
            try:
                await commands.cancel(job_name, job)
            except SlurmError as error:  # It is tried again at each look, for as long as the job is there.
                log.warning("Slurm job %s is not cancelled yet: %s", job, error)
                await self._call(partial(turns.uncancelled, job_name=job_name, said=str(error)))
        await commands.discard(files)
