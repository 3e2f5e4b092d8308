"""A seat that serves job after job. The node makes each job's first process itself: there is no keeper."""

import sys

assert sys.platform == "win32"

from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from itertools import islice

import trio

from moorage.confinement.interface import Change, Exit, Launch, Lodging, Output, SandboxError, Terms
from moorage.confinement.posix.limits import over_memory, size_text, thread_variables
from moorage.confinement.windows import calls, endings
from moorage.confinement.windows.endings import CannotExecute, Verdict
from moorage.confinement.windows.jobs import JobObject
from moorage.confinement.windows.lodging import open_lodging
from moorage.confinement.windows.relay import Listener, Relay
from moorage.confinement.windows.running import Running
from moorage.confinement.windows.seats import CONSOLE_HOSTS, Seat
from moorage.confinement.windows.storage import WorkFolder
from moorage.confinement.windows.watch import Watch
from moorage.runtime.actor import TIDY_SECONDS, ungrouped


class WindowsSandbox:
    def __init__(self, seat: Seat, listener: Listener | None) -> None:
        self._seat = seat
        self.listener = listener
        self.prefix_path, self.files_path, self.workspace = seat.prefix, seat.files, seat.workspace
        self._busy = False
        self._broken = ""

    def start(self, launch: Launch) -> AbstractAsyncContextManager["WindowsProcess"]:
        if self.workspace:
            raise SandboxError("A sandbox with a lasting workspace runs no jobs. Use `lodge`.")
        return self._run(launch)

    def lodge(self, terms: Terms) -> AbstractAsyncContextManager[Lodging]:
        if not self.workspace:
            raise SandboxError("Only a sandbox whose policy names a workspace can lodge.")
        return self._lodge(terms)

    @contextmanager
    def _taken(self) -> Iterator[None]:
        if self._broken:
            raise SandboxError(self._broken)
        if self._busy:
            raise trio.BusyResourceError("a sandbox runs one job, or holds one lodging, at a time")
        self._busy = True
        try:
            yield
        finally:
            self._busy = False

    @asynccontextmanager
    async def _lodge(self, terms: Terms) -> AsyncIterator[Lodging]:
        with self._taken():
            async with open_lodging(self._seat, self.listener, terms) as lodging:
                yield lodging

    @asynccontextmanager
    async def _run(self, launch: Launch) -> AsyncIterator["WindowsProcess"]:
        await trio.lowlevel.checkpoint()
        with self._taken(), ungrouped():
            async with AsyncExitStack() as stack:
                try:
                    process = WindowsProcess(self._seat, self.listener, launch)
                    stack.push_async_callback(self._clear, process)
                    await process.prepare()
                    nursery = await stack.enter_async_context(trio.open_nursery())
                    stack.callback(nursery.cancel_scope.cancel)
                    process.begin(nursery)
                except OSError as error:
                    raise SandboxError(f"The job could not be started: {calls.reason(error)}.") from error
                yield process

    async def _clear(self, process: "WindowsProcess") -> None:
        """The job's result stands whatever comes of this. A failure is told to the next."""
        self._broken = "What the last job left could not be removed in time."
        try:
            await process.close()
            with trio.move_on_after(TIDY_SECONDS, shield=True):
                await trio.to_thread.run_sync(self._seat.wipe, abandon_on_cancel=True)
                self._broken = ""
        except OSError as error:
            self._broken = f"What the last job left could not be removed: {calls.reason(error)}."


class WindowsProcess:
    def __init__(self, seat: Seat, listener: Listener | None, launch: Launch) -> None:
        self._seat, self._launch = seat, launch
        self._work = WorkFolder(seat.work)
        self._running = Running()
        self._relay = Relay(seat, listener) if listener else None
        self._watch: Watch | None = None
        self._given_bytes = 0
        self.stdin = self._running.inlet if launch.stdin else None

    async def prepare(self) -> None:
        seat, launch = self._seat, self._launch
        try:
            cwd = await trio.to_thread.run_sync(self._work.fill, launch)
        except CannotExecute as refusal:
            return self._running.refuse(refusal.verdict)
        if launch.disk_bytes is not None:
            self._given_bytes = await trio.to_thread.run_sync(seat.disk_bytes)
        if self._relay:
            await self._relay.start()
        env = seat.environment(thread_variables(launch.cpus), launch.env)
        most = seat.policy.max_processes + CONSOLE_HOSTS
        job = JobObject(processes=most, memory_bytes=launch.memory_bytes, cpus=launch.cpus)
        try:
            await self._running.create(seat, launch.argv, env, cwd, [job])
        except OSError:
            if not job.refused_memory():  # Else the limit is too low for any process.
                raise
            self._running.refuse(self._out_of_memory())
        if not launch.stdin:
            self._running.inlet.close()

    def begin(self, nursery: trio.Nursery) -> None:
        running = self._running
        if not (running.child and running.job):
            return running.settle(wrote=False)
        running.begin(nursery)
        self._watch = Watch(running.job, running.stop)
        self._watch.start_clock(self._launch.timeout_seconds, nursery)
        nursery.start_soon(self._attend, running.job, self._watch)

    async def receive(self) -> Output | Exit:
        return await self._running.receive()

    def kill(self) -> None:
        self._running.stop(endings.KILLED)

    def freeze(self, frozen: bool) -> None:
        if self._watch and not self._running.over.is_set():
            self._watch.freeze(frozen)

    def changes(self, limit: int) -> list[Change]:
        if self._running.exit is None:
            raise RuntimeError("a job's changes are known only after its exit")
        try:
            return list(islice(self._work.changes(), limit)) if self._running.exit.wrote else []
        except OSError as error:
            raise SandboxError(f"The job's changes could not be read: {calls.reason(error)}.") from error

    async def close(self) -> None:
        try:
            await self._end_all()
        finally:
            self._running.close()

    async def _attend(self, job: JobObject, watch: Watch) -> None:
        running, launch = self._running, self._launch
        limit = launch.disk_bytes
        full = Verdict("out_of_disk", 137, f"it wrote more than its limit of {size_text(limit or 0)} to disk")

        def headroom() -> int:
            return (limit or 0) - (self._seat.disk_bytes() - self._given_bytes)

        def look_at_memory() -> None:
            if job.refused_memory():
                running.verdict = running.verdict or self._out_of_memory()
                job.kill()

        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(watch.keep_frozen)
                if self._relay:
                    nursery.start_soon(self._relay.serve)
                if launch.memory_bytes is not None:
                    nursery.start_soon(watch.keep_memory, look_at_memory)
                if limit is not None:
                    nursery.start_soon(watch.keep_disk, headroom, full)
                await running.over.wait()
                job.kill()
                nursery.cancel_scope.cancel()
            await self._end_all()
            look_at_memory()
            if limit is not None and await trio.to_thread.run_sync(headroom) < 0:
                running.verdict = running.verdict or full
            running.settle(wrote=await trio.to_thread.run_sync(lambda: any(self._work.changes())))
        except* OSError as errors:
            running.stop(endings.KILLED)
            running.fail(f"The sandbox failed: {errors.exceptions[0]}")

    def _out_of_memory(self) -> Verdict:
        return Verdict("out_of_memory", 137, over_memory(self._launch.memory_bytes or 0))

    async def _end_all(self) -> None:
        try:
            if self._running.job:
                await self._running.job.end()
        finally:
            if self._relay:
                await self._relay.close()
