"""The process that starts a seat's jobs, relays their output, and sees to it that nothing of them is left.

Its socket to the node is also the lifeline: when that closes, for whatever reason, the job is killed. While a
job runs the keeper never blocks, so a kill or a limit takes effect even if nobody is reading the output.
"""

from __future__ import annotations

import _socket
import marshal
import os
import resource
import select
import struct
import time

from moorage.confinement.linux import processes, syscalls, view, wire
from moorage.confinement.linux.cells import LandlockCell, NamespaceCell
from moorage.confinement.linux.job import Job
from moorage.confinement.linux.leaf import Leaf
from moorage.confinement.linux.listener import Listener
from moorage.confinement.posix.limits import pause_for, thread_variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from moorage.confinement.linux.lodging.keeper import LodgingKeeper

_SIGPIPE_BIT, _SIGCHLD_BIT = 1 << 12, 1 << 16
# Jobs inherit this, so when the machine runs short the kernel takes the largest of them, and not the node.
_OOM_SCORE = 800
# What programs expect: `select` fails on a higher descriptor, and some loop over all that they may have.
OPEN_FILES = 1024
# A change this soon after another may be given the same ctime.
_FINE_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000


def serve(
    kind: type[Keeper | LodgingKeeper], plan: wire.Plan, node: _socket.socket, steward: wire.Channel
) -> NoReturn:
    keeper = None
    try:
        keeper = kind(plan, node, steward)
        keeper.serve()
    except (wire.Hangup, ConnectionError):
        pass
    except Exception as error:
        if keeper:
            keeper.end_job()
        node.sendall((keeper.outbox if keeper else b"") + wire.fault(error))
    finally:
        try:
            if keeper:
                keeper.end_job()
        finally:
            os._exit(0)


def settle() -> int:
    """Set what a keeper's children inherit. Return a descriptor that is readable when one of them dies."""
    own_score = int(syscalls.read("/proc/self/oom_score_adj"))
    syscalls.write("/proc/self/oom_score_adj", str(max(own_score, _OOM_SCORE)))
    # A dump could be handed to a program of the machine's, outside the sandbox. For that the kernel ignores
    # any limit but 1, which is also too little for a file.
    core = 1 if resource.getrlimit(resource.RLIMIT_CORE)[1] else 0
    resource.setrlimit(resource.RLIMIT_CORE, (core, core))
    # With no handler installed, PID 1 gets no signal from inside its namespace.
    syscalls.default_signals()
    syscalls.block_signals(_SIGCHLD_BIT | _SIGPIPE_BIT)
    return syscalls.call("signalfd4", -1, struct.pack("Q", _SIGCHLD_BIT), 8, os.O_CLOEXEC | os.O_NONBLOCK)


class Keeper:
    def __init__(self, plan: wire.Plan, node: _socket.socket, steward: wire.Channel) -> None:
        self._plan, self._node, self._steward = plan, node, steward
        self._inbox = bytearray()
        self.outbox = bytearray()
        self._stdin: int | None = None

        self._deaths = settle()
        self._leaf = Leaf(plan.cgroup, plan.controllers, plan.owner) if plan.cgroup else None
        self._listener = Listener(plan) if plan.network else None
        self._cell = (NamespaceCell if plan.namespaces else LandlockCell)(plan, self._leaf)
        syscalls.prctl(syscalls.PR_SET_DUMPABLE, 0)
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(OPEN_FILES, most), most))

        self._folders = view.writable(plan)
        self._env = {"HOME": self._folders["home"], "TMPDIR": self._folders["tmp"], **plan.env}
        self._last_env: tuple[object, dict[str, str]] = None, {}
        self._layers: object = ()
        self._cwd: str | None = None
        self._dirty = False
        self._stamps = self._read_stamps()
        self._poll = select.poll()
        for descriptor in (node.fileno(), steward.socket.fileno()):
            self._poll.register(descriptor, select.POLLIN)

    def serve(self) -> NoReturn:
        passed = wire.passing(self._listener.socket.fileno()) if self._listener else []
        self._node.sendmsg([wire.frame(wire.READY)], passed, _socket.MSG_NOSIGNAL)
        while True:
            while (found := wire.take_frame(self._inbox)) is None:
                for descriptor, events in self._poll.poll():
                    if descriptor != self._node.fileno():
                        raise wire.Hangup
                    self._exchange(events)
            kind, body = found
            if kind in (wire.RUN, wire.RELEASE):
                self._wipe()
            if kind == wire.RUN:
                self._run(*marshal.loads(body))

    def end_job(self) -> None:
        if self._plan.namespaces:
            self._cell.kill()
        else:
            processes.end_descendants(self._cell.proc)

    def _run(
        self, argv: list[str], env: dict[str, str], layers: Any, inputs: Any, cwd: str, limits: Any
    ) -> None:
        job = Job(self._plan, self._cell, self._leaf, limits)
        if cwd:
            inputs = [*inputs, (cwd, "folder", "", 0o755)]
        metered = job.disk_bytes is not None
        refusal = None
        if inputs or metered or layers != self._layers:
            refusal = self._ask(wire.PREPARE, (layers, inputs, metered))
            self._layers = layers
            self._stamps = self._read_stamps()
        # Where the work folder is empty or an overlay, no change can be made without its own ctime moving.
        evident = not inputs and self._stamps_are_settled() and not (layers and self._layers_are_copied())

        if refusal:
            job.refuse(refusal)
        else:
            self._attend(job, argv, self._whole_env(env, job.cpus), cwd)
        if self._stdin is not None:
            os.close(self._stdin)
            self._stdin = None

        stamps = self._read_stamps()
        self._dirty = not evident or stamps != self._stamps
        if metered and self._dirty and not refusal:
            job.check_disk(self._ask(wire.MEASURE))
        wrote = not refusal and (not evident or stamps[0] != self._stamps[0]) and self._ask(wire.COLLECT)
        self._send(job.exit_frame(wrote))
        self._cell.tidy()
        if self._leaf:
            self._leaf.after_end()
        if not wrote:
            self._wipe()

    def _whole_env(self, env: dict[str, str], cpus: float) -> dict[str, str]:
        if self._last_env[0] != (env, cpus):
            self._last_env = (env, cpus), {**thread_variables(cpus), **self._env, **env}
        return self._last_env[1]

    def _attend(self, job: Job, argv: list[str], env: dict[str, str], cwd: str) -> None:
        # The job's user makes the pipes, so the job can open them again as /dev/stdout and /dev/stderr.
        (out, out_end), (err, err_end) = os.pipe(), os.pipe()
        pipes = {out: wire.STDOUT, err: wire.STDERR}
        for pipe in pipes:
            os.set_blocking(pipe, False)
        stdin = os.open("/dev/null", os.O_RDONLY) if self._stdin is None else self._stdin
        self._stdin = None
        if cwd != self._cwd:
            os.chdir(f"{self._folders['work']}/{cwd}")
            self._cwd = cwd
        if self._listener:
            self._listener.drop_waiting()
        job.start(argv, env, (stdin, out_end, err_end))
        os.close(stdin)
        if job.running:
            # The write ends stay open meanwhile, or each would wake this process as the job exits.
            self._relay(job, pipes)
        if self._listener:
            self._listener.drop_waiting()
        os.close(out_end)
        os.close(err_end)
        for pipe, kind in pipes.items():
            while data := _read_ready(pipe):
                self.outbox += wire.frame(kind, data)
            os.close(pipe)

    def _relay(self, job: Job, pipes: dict[int, int]) -> None:
        node, steward, broker = self._node.fileno(), self._steward.socket.fileno(), self._cell.broker
        watched = [self._deaths, *pipes, *([broker.listener] if broker else [])]
        for descriptor in watched:
            self._poll.register(descriptor, select.POLLIN)
        reading = True
        next_measure = time.monotonic() + pause_for(job.disk_bytes, 0) if job.disk_bytes is not None else None
        measuring_since = None

        while job.running:
            while self._inbox and (found := wire.take_frame(self._inbox)):
                if found[0] == wire.KILL:
                    job.stop("killed")
                else:
                    job.freeze(found[0] == wire.FREEZE)
            now = time.monotonic()
            if now >= job.next_look:
                job.look(now)
            if next_measure is not None and now >= next_measure:
                self._steward.send(wire.MEASURE)
                next_measure, measuring_since = None, now
            if reading == bool(self.outbox):
                reading = not reading
                for pipe in pipes:
                    self._poll.modify(pipe, select.POLLIN if reading else 0)
            wake = job.next_look if next_measure is None else min(job.next_look, next_measure)
            for descriptor, events in self._poll.poll(max(wake - now, 0) * 1000):
                if descriptor == self._deaths:
                    _read_ready(descriptor)
                    job.reap()
                elif descriptor in pipes:
                    if data := _read_ready(descriptor):
                        self._send(wire.frame(pipes[descriptor], data))
                elif descriptor == node:
                    self._exchange(events)
                elif descriptor == steward:
                    headroom = job.check_disk(self._answer())
                    now = time.monotonic()
                    next_measure = now + pause_for(headroom, now - (measuring_since or now))
                    measuring_since = None
                elif broker and events & select.POLLIN:
                    broker.answer()

        for descriptor in watched:
            self._poll.unregister(descriptor)
        if measuring_since is not None:
            self._answer()

    def _exchange(self, events: int) -> None:
        if events & select.POLLOUT:
            self._send(b"")
        if events & ~select.POLLOUT:
            data, descriptor = wire.receive_with_descriptor(self._node, wire.PIECE_BYTES)
            if not data:
                raise wire.Hangup
            self._inbox += data
            if descriptor is not None:
                self._stdin = descriptor

    def _send(self, data: bytes) -> None:
        self.outbox += data
        try:
            sent = self._node.send(self.outbox, _socket.MSG_DONTWAIT | _socket.MSG_NOSIGNAL)
        except BlockingIOError:
            sent = 0
        del self.outbox[:sent]
        self._poll.modify(self._node.fileno(), select.POLLIN | (select.POLLOUT if self.outbox else 0))

    def _ask(self, kind: int, arguments: object = None) -> Any:
        os.chdir("/")  # The steward may replace the work folder, or the mount on it.
        self._cwd = None
        self._steward.send(kind, arguments)
        return self._answer()

    def _answer(self) -> Any:
        kind, value = self._steward.receive()
        if kind == wire.FAULT:
            raise OSError(value)
        return value

    def _wipe(self) -> None:
        if self._dirty:
            self._ask(wire.WIPE)
            self._dirty = False
            self._stamps = self._read_stamps()

    def _read_stamps(self) -> list[tuple[int, ...]]:
        """The ctime of each writable folder, the work folder first. No job can set one back.

        The message queues' folder counts only whole seconds, so there it is the other fields that tell.
        """
        statuses = map(os.stat, self._folders.values())
        return [(each.st_ctime_ns, each.st_mtime_ns, each.st_size, each.st_mode) for each in statuses]

    def _stamps_are_settled(self) -> bool:
        tick = _FINE_TICK_NS if self._stamps[0][0] % 10**9 else _COARSE_TICK_NS
        return time.time_ns() - max(self._stamps)[0] > tick

    def _layers_are_copied(self) -> bool:
        return os.stat(self._folders["work"]).st_dev == os.stat(self._folders["home"]).st_dev


def _read_ready(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, wire.PIECE_BYTES)
    except BlockingIOError:
        return b""
