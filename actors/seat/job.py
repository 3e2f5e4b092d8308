"""The job actor: one attempt, from fetching its inputs to an outcome whose files are in the cache."""

from collections.abc import Callable
from pathlib import Path

import trio

from moorage.actors.node.cache import Cache, Key
from moorage.actors.node.courier import Courier
from moorage.actors.node.link import RefusedError
from moorage.actors.seat.harvest import Harvest, TooMuchOutputError
from moorage.actors.seat.logs import LogSpool
from moorage.confinement.interface import Exit, Launch, Placement, Process, Sandbox
from moorage.model import limits
from moorage.model.backlog import Attempt
from moorage.model.jobs import Outcome, argv_of
from moorage.model.messages import Output
from moorage.model.units import format_size
from moorage.runtime.actor import become, ungrouped

_CANCELLED = Outcome("cancelled")


class JobRun:
    def __init__(
        self, attempt: Attempt, cache: Cache, courier: Courier, send: Callable[[Output], None]
    ) -> None:
        self.attempt = attempt
        self.pins: list[Key] = []
        """Its outputs in the cache. Whoever takes the outcome releases these once they are delivered."""
        self._cache = cache
        self._courier = courier
        self._send = send
        self._stdout = LogSpool(cache.scratch_path)
        self._stderr = LogSpool(cache.scratch_path)
        self._process: Process | None = None
        self._chore: trio.CancelScope | None = None
        self._stopped: Outcome | None = None

    def stop(self, why: Outcome = _CANCELLED) -> None:
        """Unlike cancelling the actor, this keeps the logs and the seat."""
        self._stopped = self._stopped or why
        if self._chore is not None:
            self._chore.cancel()
        if self._process is not None:
            self._process.kill()

    def answer_readers(self) -> None:
        waiting = []
        for reader in self.attempt.readers:
            stdout, stderr = self._stdout.read(reader.stdout), self._stderr.read(reader.stderr)
            if stdout or stderr:
                self._send(Output(reader.ticket, stdout, stderr))
            else:
                waiting.append(reader)
        self.attempt.readers = waiting

    async def run(self, sandbox: Sandbox) -> Outcome:
        inputs: list[Key] = []
        harvest = Harvest(self._cache.scratch_path)
        try:
            with become(f"job {self.attempt.batch}.{self.attempt.index}"):
                launch = await self._prepare(inputs)
                if launch is None:
                    return _CANCELLED
                async with sandbox.start(launch) as self._process:
                    if self._stopped:
                        self._process.kill()
                    ending = await self._attend(self._process)
                    if ending.wrote and not self._stopped:
                        await self._harvest(self._process, harvest)
                return await self._conclude(ending, harvest)
        finally:
            self._process = None
            self._cache.unpin(inputs)
            for scratch in self._stdout, self._stderr, harvest:
                scratch.discard()

    async def _prepare(self, pins: list[Key]) -> Launch | None:
        spec, job = self.attempt.spec, self.attempt.job
        layers, placements = list[Path](), list[Placement]()
        if not self._stopped and (spec.tree or spec.handed or job.files or job.trees):
            with trio.CancelScope() as self._chore:
                layers, placements = await self._cache.inputs(self.attempt.id, spec, job, pins)
        if self._stopped:
            return None
        return Launch(
            argv_of(spec.command, job.words),
            spec.env,
            layers,
            placements,
            spec.cwd,
            spec.stdin,
            spec.needs.cpus,
            spec.needs.memory_bytes or None,
            spec.needs.disk_bytes or None,
            spec.timeout_seconds,
        )

    async def _attend(self, process: Process) -> Exit:
        if process.stdin is None:
            return await self._collect(process)
        with ungrouped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._feed, process.stdin)
                ending = await self._collect(process)
                nursery.cancel_scope.cancel()
        return ending

    async def _feed(self, stdin: trio.abc.SendStream) -> None:
        async with stdin:
            try:
                await self._courier.feed(self.attempt.id, stdin)
            except RefusedError as error:  # Stop it first, or it would take a cut stream for a whole one.
                self.stop(Outcome("node_fault", detail=f"its stdin broke off: {error}"))

    async def _collect(self, process: Process) -> Exit:
        while not isinstance(event := await process.receive(), Exit):
            spool = self._stdout if event.stream == "stdout" else self._stderr
            room = limits.STREAM_BYTES - spool.size
            if len(event.data) > room:
                limit = format_size(limits.STREAM_BYTES)
                detail = f"it wrote more than {limit} to {event.stream}; write to a file, and use -o"
                self.stop(Outcome("output_limit", 137, detail))
            await spool.write(event.data[:room])
            if self.attempt.readers:
                self.answer_readers()
        return event

    async def _harvest(self, process: Process, harvest: Harvest) -> None:
        spec = self.attempt.spec
        try:
            with trio.CancelScope() as self._chore:
                patterns = spec.outputs + self.attempt.job.outputs
                await trio.to_thread.run_sync(harvest.gather, process, spec.cwd, patterns)
        except TooMuchOutputError as error:
            self.stop(Outcome("output_limit", None, str(error)))

    async def _conclude(self, ending: Exit, harvest: Harvest) -> Outcome:
        stdout, stderr = await self._stdout.finish(), await self._stderr.finish()
        copies = list(harvest.copies)
        for spool, log in (self._stdout, stdout), (self._stderr, stderr):
            if spool.path is not None:
                copies.append((spool.path, log.digest, log.size))
        if copies:
            await self._cache.admit(copies, self.pins)
        why = self._stopped or Outcome(ending.ending, ending.code, ending.detail)
        usage = round(ending.wall_seconds, 6), round(ending.cpu_seconds, 6), ending.peak_memory_bytes
        return Outcome(
            why.reason, why.exit_code, why.detail, *usage, stdout, stderr, harvest.files, harvest.tree
        )
