"""The job actor: one attempt, from fetching its inputs to an outcome whose files are in the cache."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import trio
from attrs import evolve

from moorage.actors.node.cache import Cache, Key
from moorage.actors.node.courier import Courier
from moorage.actors.node.link import RefusedError
from moorage.actors.seat.harvest import Harvest, TooMuchOutputError
from moorage.actors.seat.logs import LogSpool
from moorage.actors.seat.place import Place
from moorage.confinement.interface import Exit, Launch, Placement, Process
from moorage.model import limits
from moorage.model.backlog import Attempt
from moorage.model.bindings import bind
from moorage.model.jobs import Outcome, argv_of
from moorage.model.masking import Masker
from moorage.model.messages import Output
from moorage.model.units import format_size
from moorage.runtime.actor import become, tidy_in_thread, ungrouped

log = logging.getLogger(__name__)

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
        self._stdout = LogSpool(cache.scratch_path, attempt.secrets.values())
        self._stderr = LogSpool(cache.scratch_path, attempt.secrets.values())
        self._process: Process | None = None
        self._chore: trio.CancelScope | None = None
        self._frozen = False
        self.stopped: Outcome | None = None
        self.began = False
        self.forerunner: JobRun | None = None
        """The run of its --setup, if it is the one that waits for that."""
        self.arrival: trio.CancelScope | None = None
        """Around its guest's whole life, until its command has started."""

    def stop(self, why: Outcome = _CANCELLED) -> None:
        """Unlike cancelling the actor, this keeps the logs and the seat."""
        self.stopped = self.stopped or why
        for scope in self._chore, self.arrival:
            if scope is not None:
                scope.cancel()
        if self._process is not None:
            self._process.kill()

    def freeze(self, frozen: bool) -> None:
        self._frozen = frozen
        for target in self._process, self.forerunner:
            if target is not None:
                target.freeze(frozen)

    @contextmanager
    def chore(self) -> Iterator[None]:
        """Work on the job's behalf, which `stop` cuts short."""
        with trio.CancelScope() as self._chore:
            if self.stopped:
                self._chore.cancel()
            yield

    async def say(self, note: str) -> None:
        """Of a long step before its command. Any job's stderr but a build's is the command's alone."""
        log.info("%s.%s: %s", self.attempt.batch, self.attempt.index, note)
        if self.attempt.spec.build is not None:
            await self._stderr.write(f"{note}\n".encode(errors="replace"))
            self.answer_readers()

    def after(self, forerunner: "JobRun") -> None:
        self.forerunner = forerunner
        forerunner.freeze(self._frozen)

    def answer_readers(self) -> None:
        waiting = []
        for reader in self.attempt.readers:
            stdout, stderr = self._stdout.read(reader.stdout), self._stderr.read(reader.stderr)
            if stdout or stderr or not reader.wait:
                self._send(Output(reader.ticket, stdout, stderr, (self._stdout.size, self._stderr.size)))
            else:
                waiting.append(reader)
        self.attempt.readers = waiting

    async def run(self, place: Place, *, keep_files: bool = True) -> Outcome:
        attempt, inputs = self.attempt, list[Key]()
        harvest = Harvest(self._cache.scratch_path)
        if lost := [name for name in attempt.spec.secrets if name not in attempt.secrets]:
            return Outcome(
                "no_secret", detail=f"the secret {lost[0]} was removed or unshared while the job waited"
            )
        try:
            with become(f"job {attempt.batch}.{attempt.index}"):
                launch = await self._prepare(place, inputs)
                if self.stopped:
                    return evolve(self.stopped, began=False)
                self.began = True
                async with place.sandbox.start(launch) as self._process:
                    self.arrival = None
                    if self.stopped:
                        self._process.kill()
                    elif self._frozen:
                        self._process.freeze(True)
                    ending = await self._attend(self._process)
                    refusals = place.refusals()
                    if ending.wrote and keep_files and not self.stopped and ending.ending != "out_of_disk":
                        await self._harvest(self._process, harvest)
                return await self._conclude(ending, harvest, refusals)
        finally:
            self._process = None
            self._cache.unpin(inputs)
            if self._stdout.path or self._stderr.path or harvest.made:
                await tidy_in_thread(self._discard, harvest)  # Even removing nothing waits for a stuck disk.

    def _discard(self, harvest: Harvest) -> None:
        for scratch in self._stdout, self._stderr, harvest:
            scratch.discard()

    async def _prepare(self, place: Place, pins: list[Key]) -> Launch:
        attempt, spec, job = self.attempt, self.attempt.spec, self.attempt.job
        layers, placements = list[Path](), list[Placement]()
        if spec.tree or spec.handed or spec.cwd or job.files or job.trees:
            with self.chore():
                layers, placements = await self._cache.inputs(attempt.id, spec, job, pins)
        secrets = bind(spec, attempt.secrets, place.bindings)[1] if spec.secrets else {}
        return Launch(
            argv_of(spec.command, job.words),
            place.env_with(spec.env) | secrets,
            layers,
            placements,
            spec.cwd,
            spec.stdin,
            spec.needs.cpus,
            spec.needs.memory_bytes or place.memory_cap,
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
            with self.chore():
                patterns = spec.outputs + self.attempt.job.outputs
                await trio.to_thread.run_sync(
                    harvest.gather, process, spec.cwd, patterns, spec.needs.disk_bytes
                )
        except TooMuchOutputError as error:
            self.stop(Outcome("output_limit", None, str(error)))

    async def _conclude(self, ending: Exit, harvest: Harvest, refusals: tuple[str, ...]) -> Outcome:
        stdout, stderr = await self._stdout.finish(), await self._stderr.finish()
        copies = list(harvest.copies)
        for spool, kept_log in (self._stdout, stdout), (self._stderr, stderr):
            if spool.path is not None:
                copies.append((spool.path, kept_log.digest, kept_log.size))
        if copies:
            await self._cache.admit(copies, self.pins)
        why = self.stopped or Outcome(ending.ending, ending.code, ending.detail)
        if refusals and self.attempt.secrets:
            refusals = tuple(map(Masker(self.attempt.secrets.values()).text, refusals))
        if refusals and self.attempt.spec.module:
            refusals = tuple(text.replace("--allow-net", "to the module's grants.net") for text in refusals)
        usage = round(ending.wall_seconds, 6), round(ending.cpu_seconds, 6), ending.peak_memory_bytes
        kept = harvest.files, harvest.tree
        return Outcome(why.reason, why.exit_code, why.detail, *usage, stdout, stderr, *kept, refusals)
