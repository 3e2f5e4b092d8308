"""Many commands in one seat. Each has a Job Object of its own, inside the one that holds the limits."""

import sys

assert sys.platform == "win32"

import ntpath
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import trio

from moorage.confinement.interface import MAX_TENANTS, Command, Exit, Output, SandboxError, Terms
from moorage.confinement.posix.limits import over_memory, size_text, thread_variables
from moorage.confinement.windows import calls, endings
from moorage.confinement.windows.endings import Verdict
from moorage.confinement.windows.folders import UNMEASURABLE_BYTES
from moorage.confinement.windows.jobs import JobObject
from moorage.confinement.windows.relay import Listener, Relay
from moorage.confinement.windows.running import Running
from moorage.confinement.windows.seats import CONSOLE_HOSTS, Seat
from moorage.confinement.windows.watch import Watch
from moorage.runtime.actor import ungrouped

_LEFT = "The lodging has been left."
_HANGUP_SECONDS = 2
_LINGER_LOOK_SECONDS = 0.25
_DISK_GRACE_BYTES = 16 << 20
# A workspace can take seconds to walk, and a lodging lasts for days.
_DISK_REST_RATIO = 20
_HANGUP, _INTERRUPT, _LAST_SIGNAL = 1, 2, 64
# Those that end a process on Linux, and that a terminal's caller may send: HUP, INT, QUIT, ABRT, KILL, TERM.
_FATAL_SIGNALS = (1, 2, 3, 6, 9, 15)


@asynccontextmanager
async def open_lodging(
    seat: Seat, listener: Listener | None, terms: Terms
) -> AsyncIterator["WindowsLodging"]:
    await trio.lowlevel.checkpoint()
    with ungrouped():
        async with AsyncExitStack() as stack:
            try:
                most = seat.policy.max_processes + CONSOLE_HOSTS
                # Only one Job Object of a nest may restrict the user interface, and each command's does.
                job = JobObject(
                    processes=most, memory_bytes=terms.memory_bytes, cpus=terms.cpus, restrict_ui=False
                )
                stack.enter_context(job)
                nursery = await stack.enter_async_context(trio.open_nursery())
                stack.callback(nursery.cancel_scope.cancel)
                lodging = WindowsLodging(seat, listener, terms, job, nursery)
                stack.push_async_callback(lodging.leave)
                await lodging.begin()
            except OSError as error:
                raise SandboxError(f"The lodging could not be opened: {calls.reason(error)}.") from error
            yield lodging


class WindowsTenant:
    def __init__(self, nursery: trio.Nursery) -> None:
        self.running = Running()
        self.stdin = self.running.inlet
        self.settled = trio.Event()
        self._nursery = nursery

    async def receive(self) -> Output | Exit:
        return await self.running.receive()

    def resize(self, rows: int, columns: int) -> None:
        if self.running.terminal:
            self.running.terminal.resize(rows, columns)

    def signal(self, number: int) -> None:
        """Windows has none. An interrupt is typed at a terminal, and what would end a process ends it."""
        if not 0 <= number <= _LAST_SIGNAL:
            raise ValueError(f"{number} is no signal")
        if number == _INTERRUPT and self.running.terminal and not self.running.over.is_set():
            self._nursery.start_soon(self._type, b"\x03")
        elif number in _FATAL_SIGNALS:
            self.running.stop(Verdict("signal", 128 + number))

    def kill(self) -> None:
        self.running.stop(endings.KILLED)

    async def let_go(self) -> None:
        running = self.running
        running.discard()
        if running.terminal and not running.over.is_set():
            running.verdict = running.verdict or Verdict("signal", 128 + _HANGUP)
            running.terminal.hang_up()
            with trio.move_on_after(_HANGUP_SECONDS, shield=True):
                await running.over.wait()
            if running.job:
                running.job.kill()
        self.kill()
        with trio.move_on_after(_HANGUP_SECONDS, shield=True):
            await self.settled.wait()

    async def _type(self, keys: bytes) -> None:
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError, trio.BusyResourceError):
            await self.stdin.send_all(keys)


class WindowsLodging:
    def __init__(
        self, seat: Seat, listener: Listener | None, terms: Terms, job: JobObject, nursery: trio.Nursery
    ) -> None:
        self._seat, self._listener, self._terms, self._job, self._nursery = (
            seat,
            listener,
            terms,
            job,
            nursery,
        )
        self.work_path, self.home_path, self.memory_path = seat.work, seat.home, seat.memory
        self._watch = Watch(job, self._stop)
        self._tenants: set[WindowsTenant] = set()
        self._relay: Relay | None = None
        self._one_relay = trio.Lock()
        self._verdict: Verdict | None = None
        self._stopped = trio.Event()
        self._began = trio.current_time()
        self._ceiling_bytes = 0
        self._final_usage: tuple[float, int | None] | None = None
        self._left = False

    async def begin(self) -> None:
        nursery, terms = self._nursery, self._terms
        if self._listener:
            await self._serving_relay()
        nursery.start_soon(self._watch.keep_frozen)
        if terms.memory_bytes is not None:
            nursery.start_soon(self._watch.keep_memory, self._look_at_memory)
        if terms.disk_bytes is not None:
            used = await trio.to_thread.run_sync(self._seat.disk_bytes)
            over = terms.disk_bytes < used < UNMEASURABLE_BYTES
            self._ceiling_bytes = used + _DISK_GRACE_BYTES if over else terms.disk_bytes
            full = f"it held more than its limit of {size_text(terms.disk_bytes)} on disk"
            verdict = Verdict("out_of_disk", 137, full)
            nursery.start_soon(self._watch.keep_disk, self._headroom, verdict, _DISK_REST_RATIO)

    @asynccontextmanager
    async def spawn(self, command: Command) -> AsyncIterator[WindowsTenant]:
        await trio.lowlevel.checkpoint()
        self._check_open()
        try:
            tenant = WindowsTenant(self._nursery)
            # In the lodging's own task, since what a command leaves in the background outlasts its caller.
            await self._nursery.start(self._host, tenant, command)
        except OSError as error:
            raise SandboxError(f"The command could not be started: {calls.reason(error)}.") from error
        try:
            yield tenant
        finally:
            await tenant.let_go()

    async def connect(self, port: int) -> trio.SocketStream:
        return await (await self._serving_relay()).connect(port)

    def freeze(self, frozen: bool) -> None:
        if not self._left:
            self._watch.freeze(frozen)

    async def ended(self) -> Exit:
        await self._stopped.wait()
        self._check_open()
        assert self._verdict
        await self._job.end()
        return Exit(*self._verdict, trio.current_time() - self._began, *self.usage(), True)

    def usage(self) -> tuple[float, int | None]:
        return self._final_usage or (self._job.cpu_seconds(), self._job.peak_bytes())

    async def leave(self) -> None:
        self._left = True
        self._stop(endings.KILLED)
        try:
            await self._job.end()
            with trio.move_on_after(_HANGUP_SECONDS, shield=True):
                for tenant in list(self._tenants):
                    await tenant.settled.wait()
        except TimeoutError as error:
            raise SandboxError(f"The lodging could not be ended: {error}.") from error
        finally:
            self._final_usage = self.usage()
            if self._relay:
                await self._relay.close()

    async def _host(
        self, tenant: WindowsTenant, command: Command, task_status: trio.TaskStatus[None]
    ) -> None:
        running, crowded = tenant.running, len(self._tenants) >= MAX_TENANTS
        self._tenants.add(tenant)
        try:
            if self._verdict or crowded:
                full = f"{MAX_TENANTS} commands are running in the sandbox already"
                running.refuse(self._verdict or Verdict("cannot_execute", 126, full))
            else:
                await self._create(running, command)
            with ungrouped():
                async with trio.open_nursery() as nursery:
                    if self._watch.frozen:
                        self._job.freeze()
                    if self._verdict:
                        running.stop(self._verdict)
                    running.begin(nursery, drain=True)
                    task_status.started()
                    await self._attend(tenant, command)
            while running.job and not running.job.is_empty():  # noqa: ASYNC110
                await trio.sleep(_LINGER_LOOK_SECONDS)
        finally:
            self._tenants.discard(tenant)
            tenant.settled.set()
            running.close()

    async def _create(self, running: Running, command: Command) -> None:
        seat, cpus = self._seat, self._terms.cpus
        if self._listener:
            await self._serving_relay()
        term = {"TERM": "xterm-256color"} if command.terminal else {}
        env = seat.environment(thread_variables(cpus) if cpus else {}, term, self._terms.env, command.env)
        cwd = ntpath.normpath(ntpath.join(seat.work, command.cwd))
        await running.create(seat, command.argv, env, cwd, [self._job, JobObject()], command.terminal)
        if running.terminal and not running.child:
            running.terminal.hang_up()

    async def _attend(self, tenant: WindowsTenant, command: Command) -> None:
        running = tenant.running
        await running.over.wait()
        running.inlet.break_off()
        self._look_at_memory()
        try:
            if running.job and (command.sweep or running.verdict):
                await running.job.end()
            running.settle(wrote=True)
        except OSError as error:
            running.fail(f"The sandbox failed: {calls.reason(error)}.")
        self._tenants.discard(tenant)
        tenant.settled.set()

    async def _serving_relay(self) -> Relay:
        """A tenant can kill the relay. The next command or connection brings it back."""
        async with self._one_relay:
            self._check_open()
            if not (self._relay and self._relay.is_serving):
                if self._relay:
                    await self._relay.close()
                self._relay = relay = Relay(self._seat, self._listener)
                try:
                    await relay.start()
                    self._check_open()
                    await self._nursery.start(relay.serve)
                except BaseException:
                    await relay.close()
                    raise
            return self._relay

    def _stop(self, verdict: Verdict) -> None:
        self._verdict = self._verdict or verdict
        for tenant in self._tenants:
            tenant.running.stop(self._verdict)
        self._job.kill()
        self._stopped.set()

    def _look_at_memory(self) -> None:
        """A command is ended if its first process was refused memory. Any other process fends for itself."""
        refused = self._job.refused_memory()
        for running in (tenant.running for tenant in self._tenants):
            if running.job and running.child and running.child.pid in refused:
                full = Verdict("out_of_memory", 137, over_memory(self._terms.memory_bytes or 0))
                running.verdict = running.verdict or full
                running.job.kill()

    def _headroom(self) -> int:
        used, limit = self._seat.disk_bytes(), self._terms.disk_bytes or 0
        self._ceiling_bytes = max(limit, min(self._ceiling_bytes, used + _DISK_GRACE_BYTES))
        return self._ceiling_bytes - used

    def _check_open(self) -> None:
        if self._left:
            raise SandboxError(_LEFT)
