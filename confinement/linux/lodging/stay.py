"""One lodging as the keeper knows it: its tenants, from the node's LODGE to its LEAVE."""

from __future__ import annotations

import _socket
import os
import time

from moorage.confinement.linux import processes, view, wire
from moorage.confinement.linux.lodging import messages
from moorage.confinement.linux.lodging.drain import Drain
from moorage.confinement.linux.lodging.limits import Disk, Limits
from moorage.confinement.linux.lodging.resident import NEVER, Resident, own_peak
from moorage.confinement.posix.limits import thread_variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    import resource
    from typing import Any

    from moorage.confinement.linux.cells import NamespaceCell
    from moorage.confinement.linux.lodging.group import Group
    from moorage.confinement.linux.lodging.limits import Verdict

# So that a storm of orphans does not keep the keeper from the node's requests.
_DEATHS_PER_TURN = 256
_TERMINAL_ENV = {"TERM": "xterm-256color"}


class Stay:
    def __init__(
        self,
        plan: wire.Plan,
        cell: NamespaceCell,
        group: Group | None,
        steward: wire.Channel,
        replies: messages.Replies,
        terms: tuple[dict[str, str], float | None, int | None, int | None, int],
    ) -> None:
        self._plan, self._cell, self._group, self.replies = plan, cell, group, replies
        env, cpus, memory_bytes, disk_bytes, self._max_tenants = terms
        threads = {} if cpus is None else thread_variables(cpus)
        self._env = {**threads, "HOME": view.HOME, "TMPDIR": "/tmp", **plan.env}
        self._terms_env = env
        memory_bytes = None if "memory" in plan.without else memory_bytes
        if group:
            group.make(None if "cpu" in plan.without else cpus, memory_bytes)
        self.disk = None if disk_bytes is None or "disk" in plan.without else Disk(steward, disk_bytes)
        self._limits = Limits(cell, group, memory_bytes, self.disk)
        self.drain = Drain()
        self._started = time.monotonic()
        self._verdict: Verdict | None = None
        self._told_usage = b""
        self._more_deaths = False
        # By number, each until its exit is told and until the node lets go of its streams; and by process.
        self._untold: dict[int, Resident] = {}
        self._held: dict[int, Resident] = {}
        self._running: dict[int, Resident] = {}
        replies.send(messages.LODGED)

    @property
    def wake(self) -> float:
        if self._more_deaths:
            return 0.0
        look = NEVER if self._verdict else self._limits.next_look
        return min([look, *(each.wake for each in self._untold.values())])

    def handle(self, kind: int, arguments: Any) -> None:
        if kind == messages.SPAWN:
            self._spawn(*arguments)
        elif kind == messages.OPEN_SOCKET:
            self._open_socket(*arguments)
        elif kind == messages.FREEZE:
            self._limits.freeze(*arguments)
        elif resident := self._held.get(arguments[0]):
            if kind == messages.SIGNAL:
                resident.signal(arguments[1])
            elif kind == messages.KILL:
                resident.kill()
            else:
                if kind == messages.HANG_UP:
                    resident.hang_up()
                self._release(resident)

    def reap(self) -> None:
        self._more_deaths = False
        try:
            for _ in range(_DEATHS_PER_TURN):
                pid, status, usage = os.wait4(-1, processes.WAIT_ALL | os.WNOHANG)
                if pid == 0:
                    return
                self._bury(pid, status, usage)
        except ChildProcessError:
            return
        self._more_deaths = True

    def attend(self, now: float) -> None:
        """Do what is due."""
        if self._more_deaths:
            self.reap()
        if over := [each for each in self._untold.values() if now >= each.wake and each.is_over(now)]:
            self._tell_exits(over)
        if not self._verdict and now >= self._limits.next_look:
            if verdict := self._limits.look(now):
                self._end(verdict)
            elif not self.replies.backlog:
                self._tell_usage()

    def take_measure(self) -> None:
        assert self.disk
        if (verdict := self.disk.judge(self.disk.receive())) and not self._verdict:
            self._end(verdict)

    def leave(self) -> None:
        self._empty(("killed", 137, ""))
        for resident in list(self._held.values()):
            self._release(resident)
        self.drain.close()
        self._cell.tidy()
        if self._group:
            self._group.remove()
        self.replies.send(messages.LEFT)
        self.replies.close()
        if self.disk and self.disk.measuring:
            self.disk.receive()

    def _spawn(
        self, number: int, argv: list[str], env: dict[str, str], cwd: str, window: bytes | None, sweep: bool
    ) -> None:
        refusal = self._verdict
        if not refusal and len(self._untold) >= self._max_tenants:
            refusal = "cannot_execute", 126, f"{self._max_tenants} commands are running here already"
        if not refusal:
            env = {**({} if window is None else _TERMINAL_ENV), **self._env, **self._terms_env, **env}
            resident = Resident(number, self._cell, self._group, sweep=sweep)
            try:
                ends = resident.start(self._plan, (argv, env, cwd), window)
            except OSError as error:
                refusal = "cannot_execute", 126, f"it could not start: {(error.strerror or '').lower()}"
            else:
                self._untold[number] = self._held[number] = self._running[resident.pid] = resident
                self._limits.admit(resident.pid)
                return self.replies.send(messages.STARTED, number, descriptors=ends)
        self.replies.send(messages.EXITED, number, messages.exit_body(refusal, 0.0, 0.0, None))

    def _open_socket(self, number: int, family: int) -> None:
        """A socket stays in the network that it was made in, so the node can do the connecting."""
        try:
            made = _socket.socket(family, _socket.SOCK_STREAM).detach()
        except OSError as error:
            self.replies.send(messages.SOCKET, number, messages.ERRNO.pack(error.errno))
        else:
            self.replies.send(messages.SOCKET, number, messages.ERRNO.pack(0), (made,))

    def _release(self, resident: Resident) -> None:
        del self._held[resident.number]
        for descriptor in resident.streams.kept:
            if resident.streams.is_terminal:
                os.close(descriptor)
            else:
                self.drain.add(descriptor)

    def _bury(self, pid: int, status: int, usage: resource.struct_rusage) -> None:
        if os.WIFSTOPPED(status):
            return  # It asked to be traced by its parent.
        self._limits.peak_bytes = max(self._limits.peak_bytes, own_peak(usage) or 0)
        if resident := self._running.pop(pid, None):
            if not resident.verdict and os.waitstatus_to_exitcode(status) == -processes.SIGKILL:
                resident.verdict = self._limits.out_of_memory(time.monotonic())
            resident.died(status, usage)

    def _end(self, verdict: Verdict) -> None:
        self._verdict = verdict
        self._empty(verdict)
        usage = time.monotonic() - self._started, self._limits.cpu_seconds, self._limits.peak_bytes
        self.replies.send(messages.ENDED, body=messages.exit_body(verdict, *usage))

    def _empty(self, verdict: Verdict) -> None:
        self.reap()
        for resident in self._running.values():
            resident.verdict = resident.verdict or verdict
        try:
            while True:
                self._cell.kill()
                self._bury(*os.wait4(-1, processes.WAIT_ALL))
                self.reap()
        except ChildProcessError:
            self._tell_exits(list(self._untold.values()))

    def _tell_exits(self, residents: list[Resident]) -> None:
        self._limits.count()
        self._tell_usage()
        for resident in residents:
            del self._untold[resident.number]
            self.replies.send(messages.EXITED, resident.number, resident.exit_body())

    def _tell_usage(self) -> None:
        usage = messages.USAGE_FIELDS.pack(self._limits.cpu_seconds, self._limits.peak_bytes or -1)
        if usage != self._told_usage:
            self._told_usage = usage
            self.replies.send(messages.USAGE, body=usage)
