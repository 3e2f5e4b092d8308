"""One job: lay out its inputs, run it under a watch, end all that it started, and tell what it changed."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from itertools import islice

import trio
from attrs import evolve

from moorage.confinement.interface import Change, Exit, Launch, Output, SandboxError
from moorage.confinement.macos.resident import Resident
from moorage.confinement.macos.seat import Seat
from moorage.confinement.macos.watch import Limits, Watch
from moorage.confinement.posix.limits import thread_variables
from moorage.confinement.posix.tenant import Stdin
from moorage.confinement.workspace import BadInput
from moorage.runtime.actor import tidy_in_thread


@asynccontextmanager
async def open_job(seat: Seat, launch: Launch) -> AsyncIterator["Job"]:
    await trio.lowlevel.checkpoint()
    seat.check_free("a sandbox runs one job at a time")
    job = Job(seat, launch)
    seat.busy = True
    try:
        if await job.start():
            async with seat.serving(job.serve, job.kill):
                yield job
        else:
            yield job
    finally:
        if job.stdin:
            job.stdin.cut()
        try:
            if not seat.broken:  # Or a process may be left, which could lead the wipe astray with a link.
                await tidy_in_thread(seat.storage.wipe)
        except OSError as error:
            seat.fail(error)
        finally:
            seat.busy = False


class Job:
    def __init__(self, seat: Seat, launch: Launch) -> None:
        self._seat, self._launch = seat, launch
        self._resident = Resident(seat, None)
        self._watch: Watch | None = None
        # A job may make any number, so they are found only as they are asked for.
        self._changes: list[Change] = []
        self._more_changes: Iterator[Change] = iter(())
        self.stdin = Stdin() if launch.stdin else None

    async def start(self) -> bool:
        """Return whether there is a process to serve."""
        seat, launch = self._seat, self._launch
        try:
            await trio.to_thread.run_sync(seat.storage.prepare, launch)
            seat.drop_waiting()
            self._resident.start()
        except BadInput as error:
            self._resident.finish(Exit("cannot_execute", 126, str(error), 0, 0, None, False))
            return False
        except OSError as error:
            raise SandboxError(seat.fail(error)) from error
        while self._resident.kept:
            os.close(self._resident.kept.pop())
        if self.stdin:  # It stays open past the exit, since by it the probe tells whether a process is left.
            self.stdin.stream, self._resident.stdin.stream = self._resident.stdin.stream, None
        self._resident.stdin.cut()
        self._watch = Watch(seat, Limits(launch.memory_bytes, launch.disk_bytes, launch.timeout_seconds))
        self._watch.residents.add(self._resident)
        return True

    async def serve(self) -> None:
        seat, launch, resident, watch = self._seat, self._launch, self._resident, self._watch
        assert watch
        outcome: Exit | str = "The job could not be ended."
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(watch.run)
                env = {**thread_variables(launch.cpus), **seat.env, **launch.env}
                cwd = f"{seat.storage.work}/{launch.cwd}"
                ended = await resident.attend(launch.argv, env, cwd, watch.thawed)
                watch.bury(resident, ended)
                watch.stop()
            seat.drop_waiting()
            outcome = seat.broken or await self._conclude(ended, watch)
        except OSError as error:
            outcome = seat.fail(error)
        finally:
            resident.finish(outcome)

    async def receive(self) -> Output | Exit:
        return await self._resident.receive()

    def kill(self) -> None:
        if self._watch:
            self._watch.stop()

    def freeze(self, frozen: bool) -> None:
        if self._watch:
            self._watch.freeze(frozen)

    def changes(self, limit: int) -> list[Change]:
        if not self._resident.over.is_set():
            raise RuntimeError("a job's changes are known only after its exit")
        try:
            self._changes += islice(self._more_changes, max(0, limit - len(self._changes)))
        except OSError as error:
            raise SandboxError(f"The job's changes could not be read: {error}") from error
        return self._changes[:limit]

    async def _conclude(self, ended: Exit | str, watch: Watch) -> Exit:
        assert isinstance(ended, Exit)
        if ended.ending in ("exit", "signal") and (verdict := await watch.disk_verdict()):
            ended = evolve(ended, ending=verdict[0], code=verdict[1], detail=verdict[2])
        self._more_changes = self._seat.storage.changes()
        await trio.to_thread.run_sync(self._changes.extend, islice(self._more_changes, 1))
        peak = watch.peak_bytes or None
        return evolve(ended, cpu_seconds=watch.cpu_seconds, peak_memory_bytes=peak, wrote=bool(self._changes))
