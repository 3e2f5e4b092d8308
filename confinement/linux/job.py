"""One job as the keeper knows it: start it, hold it to its limits, reap it, and say how it ended."""

from __future__ import annotations

import errno
import os
import resource
import time

from moorage.confinement.linux import freezer, processes, wire
from moorage.confinement.linux.cells import CannotExecute
from moorage.confinement.linux.watch import Sample
from moorage.confinement.posix.limits import (
    FASTEST_BYTES_PER_SECOND,
    LONGEST_WATCH_SECONDS,
    SHORTEST_WATCH_SECONDS,
    over_memory,
    pause_for,
    size_text,
)
from moorage.confinement.posix.programs import explain_refusal, find_program, is_binary

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from moorage.confinement.linux.cells import LandlockCell, NamespaceCell
    from moorage.confinement.linux.leaf import Leaf

# The kernel's count of resident pages is approximate.
_RESIDENT_SLACK_BYTES = 1 << 20
_PAGE_BYTES = resource.getpagesize()


class Job:
    def __init__(
        self,
        plan: wire.Plan,
        cell: NamespaceCell | LandlockCell,
        leaf: Leaf | None,
        limits: tuple[float, int | None, int | None, float | None],
    ) -> None:
        self._plan, self._cell, self._leaf = plan, cell, leaf
        self.cpus, memory_bytes, disk_bytes, self._timeout_seconds = limits
        self._memory_bytes = None if "memory" in plan.without else memory_bytes
        self.disk_bytes = None if "disk" in plan.without else disk_bytes
        self._watched_bytes = None if leaf and leaf.holds_memory else self._memory_bytes
        self._started = self._ended = time.monotonic()
        self._pid = 0
        self._status: int | None = None
        self._verdict: tuple[str, int, str] | None = None
        self._cpu_seconds = 0.0
        self._resident_bytes = self._touched_bytes = self._seen_bytes = self._mapped_bytes = 0
        self._nameless_disk_bytes = 0
        self._freezer: freezer.Freezer | None = None
        self._frozen_seconds = 0.0
        self.running = False
        self.next_look = 0.0

    def start(self, argv: list[str], env: dict[str, str], stdio: Sequence[int]) -> None:
        name = argv[0] if argv else ""
        if "\0" in "".join((*argv, *env, *env.values())) or "=" in "".join(env) or "" in env:
            return self.refuse("an argument or variable holds a NUL byte, or a variable's name is not valid")
        if (program := find_program(name, env["PATH"])) is None:
            return self.refuse(f"{name}: command not found", 127)
        if self._leaf:
            capped = self.cpus and "cpu" not in self._plan.without
            self._leaf.before_start(self.cpus if capped else None, self._memory_bytes)
        self._started = self._ended = time.monotonic()
        try:
            try:
                self._pid = self._cell.spawn(program, argv, env, stdio)
            except CannotExecute as error:
                if error.args[0] != errno.ENOEXEC or is_binary(program):
                    raise
                self._pid = self._cell.spawn("/bin/sh", ["sh", program, *argv[1:]], env, stdio)
        except CannotExecute as error:
            return self.refuse(*explain_refusal(name, program, error.args[0], self._plan.exec_written))
        self.running = True
        if self._leaf:
            self._leaf.after_start()
        self._plan_look(self._started, 2 * SHORTEST_WATCH_SECONDS)

    def refuse(self, detail: str, code: int = 126) -> None:
        self._verdict = ("cannot_execute", code, detail)

    def stop(self, ending: str, detail: str = "") -> None:
        """The first reason is the one that is reported."""
        self._verdict = self._verdict or (ending, 124 if ending == "timeout" else 137, detail)
        if self.running:
            self._cell.kill()

    def freeze(self, frozen: bool) -> None:
        now = time.monotonic()
        if frozen and not self._freezer:
            self._freezer = freezer.Freezer(self._cell, self._leaf, now)
        elif self._freezer and not frozen:
            self._freezer.thaw()
            self._frozen_seconds += now - self._freezer.since
            self._freezer = None
        self.next_look = now

    def reap(self) -> None:
        """Collect the dead. Once the first process is among them, end all the others too."""
        try:
            while True:
                pid, status, usage = os.wait4(-1, processes.WAIT_ALL | os.WNOHANG)
                if pid == 0:
                    if self._status is None:
                        return
                    self._cell.kill()
                    pid, status, usage = os.wait4(-1, processes.WAIT_ALL)
                if os.WIFSTOPPED(status):
                    continue  # It asked to be traced by its parent.
                self._cpu_seconds += usage.ru_utime + usage.ru_stime
                self._resident_bytes = max(self._resident_bytes, usage.ru_maxrss * 1024)
                self._touched_bytes = max(self._touched_bytes, usage.ru_minflt * _PAGE_BYTES)
                if pid == self._pid and self._status is None:
                    self._status, self._ended = status, time.monotonic()
        except ChildProcessError:
            self.running = False

    def look(self, now: float) -> None:
        if self._verdict:
            self._cell.kill()
            self.next_look = now + LONGEST_WATCH_SECONDS
            return
        if now >= self._deadline():
            return self.stop("timeout", f"it ran past its limit of {self._timeout_seconds:g} s")
        if self._freezer and not self._freezer.holds():
            return self.stop("killed", "it kept running while it was frozen")
        if self._leaf:
            self._leaf.stand_aside()
        sample = Sample(self._cell.proc, self._cell.members())
        cap = self._plan.max_processes
        if sample.threads > cap and "processes" not in self._plan.without:
            return self.stop("killed", f"it had more than its limit of {cap} processes and threads")
        shared = self._cell.shared_bytes()
        if self._watched_bytes is not None or self.disk_bytes is not None:
            in_memory, self._nameless_disk_bytes = sample.nameless_files()
            shared += in_memory
        limit = self._watched_bytes
        used = sample.memory(shared, exact=False)
        if used > self._seen_bytes * 1.1 or (limit is not None and used > limit):
            used = sample.memory(shared, exact=True)
            self._seen_bytes = max(self._seen_bytes, used)
        self._seen_bytes = max(self._seen_bytes, sample.largest)
        self._mapped_bytes = max(self._mapped_bytes, sample.mapped_files)
        if limit is not None and used > limit:
            return self._stop_for_memory()
        # With no limit near, look often while the job is young, so that a short one is seen at all.
        headroom = int((now - self._started) * FASTEST_BYTES_PER_SECOND)
        if limit is not None:
            headroom = min(headroom, limit - used)
        self._plan_look(now, pause_for(headroom, time.monotonic() - now))

    def check_disk(self, used_bytes: int) -> int:
        """Return how much more it may write."""
        assert self.disk_bytes is not None
        headroom = self.disk_bytes - used_bytes - (self._nameless_disk_bytes if self.running else 0)
        if headroom < 0:
            self.stop("out_of_disk", f"it wrote more than its limit of {size_text(self.disk_bytes)} to disk")
        return headroom

    def exit_frame(self, wrote: bool) -> bytes:
        peak = None
        if self._pid:
            if self._leaf:
                self._cpu_seconds = self._leaf.take_cpu_seconds()
                peak = self._leaf.peak_bytes()
                if self._memory_bytes is not None and self._leaf.ran_out_of_memory():
                    self._stop_for_memory()
            peak = self._peak_without_cgroup() if peak is None else peak
        ending, code, detail = self._verdict or self._own_ending()
        fields = wire.EXIT_FIELDS.pack(
            wire.ENDINGS.index(ending),
            code,
            self._ended - self._started,
            self._cpu_seconds,
            -1 if peak is None else peak,
            wrote,
        )
        return wire.frame(wire.EXIT, fields + detail[:1000].encode(errors="replace"))

    def _peak_without_cgroup(self) -> int:
        """The kernel's high-water mark starts at the keeper's size, so it is the job's only above that.

        Below it, what the watch saw and the pages that the job faulted in are both the job's own.
        """
        keeper = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        if self._resident_bytes <= keeper + _RESIDENT_SLACK_BYTES:
            return self._seen_bytes or min(self._touched_bytes, self._resident_bytes)
        # It may have gone over between two looks, or ended before the first.
        if (
            self._watched_bytes is not None
            and self._resident_bytes - self._mapped_bytes > self._watched_bytes
        ):
            self._stop_for_memory()
        return max(self._resident_bytes, self._seen_bytes)

    def _own_ending(self) -> tuple[str, int, str]:
        assert self._status is not None
        code = os.waitstatus_to_exitcode(self._status)
        return ("exit", code, "") if code >= 0 else ("signal", 128 - code, "")

    def _stop_for_memory(self) -> None:
        assert self._memory_bytes is not None
        self.stop("out_of_memory", over_memory(self._memory_bytes))

    def _plan_look(self, now: float, pause: float) -> None:
        if self._freezer and not self._leaf:
            pause = min(pause, freezer.LOOK_SECONDS)
        self.next_look = min(now + pause, self._deadline())

    def _deadline(self) -> float:
        if self._timeout_seconds is None or self._freezer:
            return float("inf")
        return self._started + self._frozen_seconds + self._timeout_seconds
