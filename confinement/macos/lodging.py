"""Many commands at once in one sandbox, around a workspace that lasts."""

import errno
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import trio

from moorage.confinement.interface import MAX_TENANTS, Command, Exit, SandboxError, Terms
from moorage.confinement.macos import family
from moorage.confinement.macos.resident import Resident
from moorage.confinement.macos.seat import Seat
from moorage.confinement.macos.watch import Limits, Watch
from moorage.confinement.posix.limits import thread_variables
from moorage.confinement.posix.tenant import window

_END_TENANT_SECONDS = 10
_LEFT = "The lodging has been left."
_NO_PORTS = "on macOS a session has no loopback of its own, so nothing in it can listen on a port"
# What is written to a finished command's pipes is discarded at a bounded pace, so `yes &` costs little.
_DRAIN_BYTES, _DRAIN_REST_SECONDS, _DRAINS_AT_ONCE = 1 << 16, 0.01, 16
# Past this many, the oldest is closed.
_MAX_DRAINS = 512


@asynccontextmanager
async def open_lodging(seat: Seat, terms: Terms) -> AsyncIterator["MacosLodging"]:
    await trio.lowlevel.checkpoint()
    seat.check_free("a sandbox has one lodging at a time")
    seat.busy = True
    try:
        lodging = MacosLodging(seat, terms)
        async with seat.serving(lodging.serve, lodging.leave):
            await lodging.until_lodged()
            yield lodging
    finally:
        seat.busy = False


class MacosLodging:
    def __init__(self, seat: Seat, terms: Terms) -> None:
        self._seat = seat
        self.work_path, self.home_path = seat.storage.work, seat.storage.home
        self.memory_path = seat.storage.memory
        self._env = {**({} if terms.cpus is None else thread_variables(terms.cpus)), **seat.env, **terms.env}
        self._watch = Watch(seat, Limits(terms.memory_bytes, terms.disk_bytes))
        self._drains: dict[trio.CancelScope, None] = {}
        self._draining = trio.CapacityLimiter(_DRAINS_AT_ONCE)
        self._left = False
        self._exit: Exit | None = None
        self._lodged, self._over = trio.Event(), trio.Event()

    @asynccontextmanager
    async def spawn(self, command: Command) -> AsyncIterator[Resident]:
        await trio.lowlevel.checkpoint()
        self._check_open()
        resident = Resident(self._seat, None if command.terminal is None else window(*command.terminal))
        refusal = self._watch.verdict
        if not refusal and len(self._watch.residents) >= MAX_TENANTS:
            refusal = "cannot_execute", 126, f"{MAX_TENANTS} commands are running here already"
        if not refusal:
            try:
                resident.start()
            except OSError as error:
                refusal = "cannot_execute", 126, f"it could not start: {(error.strerror or '').lower()}"
        if refusal:
            resident.finish(Exit(*refusal, 0, 0, None, True))
        else:
            self._watch.residents.add(resident)
            self._nursery.start_soon(self._host, resident, command)
        try:
            yield resident
        finally:
            resident.let_go()
            with trio.move_on_after(_END_TENANT_SECONDS, shield=True):
                await resident.over.wait()

    async def connect(self, port: int) -> trio.SocketStream:
        """Whatever listens on that port is the owner's, and is none of the session's business."""
        await trio.lowlevel.checkpoint()
        self._check_open()
        raise OSError(errno.EOPNOTSUPP, _NO_PORTS)

    def freeze(self, frozen: bool) -> None:
        self._watch.freeze(frozen)

    async def ended(self) -> Exit:
        await self._over.wait()
        if self._exit is None:
            raise SandboxError(self._seat.broken or _LEFT)
        return self._exit

    def usage(self) -> tuple[float, int | None]:
        return self._watch.cpu_seconds, self._watch.peak_bytes or None

    async def until_lodged(self) -> None:
        await self._lodged.wait()
        self._check_open()

    def leave(self) -> None:
        self._left = True
        self._watch.stop()

    async def serve(self) -> None:
        watch, started = self._watch, trio.current_time()
        try:
            await watch.allow_for_workspace()
            async with trio.open_nursery() as self._nursery:
                self._lodged.set()
                await watch.run()
                for drain in self._drains:
                    drain.cancel()
            self._seat.drop_waiting()
            if watch.verdict and not (self._left or self._seat.broken):
                self._exit = Exit(*watch.verdict, trio.current_time() - started, *self.usage(), True)
        except OSError as error:
            self._seat.fail(error)
        finally:
            self._lodged.set()
            self._over.set()

    def _check_open(self) -> None:
        if self._seat.broken or self._left:
            raise SandboxError(self._seat.broken or _LEFT)

    async def _host(self, resident: Resident, command: Command) -> None:
        env = {**({} if command.terminal is None else {"TERM": "xterm-256color"}), **self._env, **command.env}
        cwd = os.path.join(self.work_path, command.cwd)
        outcome: Exit | str = "The command could not be ended."
        try:
            outcome = await resident.attend(command.argv, env, cwd, self._watch.thawed)
            if resident.hung_up or command.sweep:
                resident.signal_group(signal.SIGKILL)
            self._watch.bury(resident, outcome)
            if command.sweep:
                await trio.to_thread.run_sync(family.end, resident.mark)
        except OSError as error:
            self._seat.fail(error)
            self._watch.stop()
        finally:
            resident.finish(self._seat.broken or outcome)
            while resident.kept:
                if command.terminal is None and not self._watch.verdict:
                    self._drains[scope := trio.CancelScope()] = None
                    self._nursery.start_soon(self._drain, resident.kept.pop(), scope)
                else:
                    os.close(resident.kept.pop())
            for oldest in list(self._drains)[:-_MAX_DRAINS]:
                oldest.cancel()

    async def _drain(self, pipe: int, scope: trio.CancelScope) -> None:
        """Closing the pipe would kill `server &` at its first line of log, and leaving it would block it."""
        try:
            with scope:
                while True:
                    await trio.lowlevel.wait_readable(pipe)
                    async with self._draining:
                        with suppress(BlockingIOError):
                            if not os.read(pipe, _DRAIN_BYTES):
                                return
                        await trio.sleep(_DRAIN_REST_SECONDS)
        finally:
            del self._drains[scope]
            trio.lowlevel.notify_closing(pipe)
            os.close(pipe)
