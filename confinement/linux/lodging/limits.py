"""Hold all of a lodging's tenants to its limits together, and count what they use.

A lodging lasts for days and is mostly idle. While its cgroup shows that no tenant ran, nothing is looked at.
"""

from __future__ import annotations

import os
import resource
import time

from moorage.confinement.linux import freezer, processes, view, wire
from moorage.confinement.linux.watch import Sample
from moorage.confinement.posix.disk import UNMEASURABLE_BYTES
from moorage.confinement.posix.limits import over_memory, pause_for, size_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moorage.confinement.linux.cells import NamespaceCell
    from moorage.confinement.linux.lodging.group import Group

    Verdict = tuple[str, int, str]

_NO_LIMIT_BYTES = 1 << 62
# What a lodging that starts over its disk limit may add: a shell's history, or git's index.
_DISK_GRACE_BYTES = 16 << 20
# A workspace can take seconds to walk. While its file system is not filling, the rest is this much longer.
_CALM_REST_RATIO = 50
# A death by SIGKILL this soon after the kernel killed for memory is taken to be that one.
_OOM_SECONDS = 1
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class Disk:
    """The steward walks the folders, while the keeper goes on with its other work."""

    def __init__(self, steward: wire.Channel, limit_bytes: int) -> None:
        self._steward = steward
        self._limit_bytes = self._ceiling_bytes = limit_bytes
        self.nameless_bytes = 0
        self._ask(time.monotonic())
        used = self.receive()
        if limit_bytes < used < UNMEASURABLE_BYTES:
            self._ceiling_bytes = used + _DISK_GRACE_BYTES
        self.judge(used)

    def look(self, now: float) -> None:
        if self.stale and not self.measuring and now >= self._earliest:
            taken = max(before - after for before, after in zip(self._free, _free_bytes(), strict=True))
            if now >= self._latest or taken > self.headroom_bytes / 2:
                self._ask(now)

    def receive(self) -> int:
        self.measuring = False
        kind, value = self._steward.receive()
        if kind == wire.FAULT:
            raise OSError(value)
        return int(value)

    def judge(self, used: int) -> Verdict | None:
        used += self.nameless_bytes
        self._ceiling_bytes = max(self._limit_bytes, min(self._ceiling_bytes, used + _DISK_GRACE_BYTES))
        self.headroom_bytes = self._ceiling_bytes - used
        now = time.monotonic()
        self._earliest = now + pause_for(self.headroom_bytes, now - self._asked)
        self._latest = now + (now - self._asked) * _CALM_REST_RATIO
        if self.headroom_bytes >= 0:
            return None
        return "out_of_disk", 137, f"it held more than its limit of {size_text(self._limit_bytes)} on disk"

    def _ask(self, now: float) -> None:
        self._asked, self._free = now, _free_bytes()
        self.measuring, self.stale = True, False
        self._steward.send(wire.MEASURE)


class Limits:
    def __init__(
        self, cell: NamespaceCell, group: Group | None, memory_bytes: int | None, disk: Disk | None
    ) -> None:
        self._cell, self._group, self._memory_bytes, self._disk = cell, group, memory_bytes, disk
        self._watched_bytes = None if group and group.holds_memory else memory_bytes
        self._earlier_seconds = _reaped_seconds()
        self._looked_at_seconds = 0.0
        self._used_bytes = self._quick_bytes = 0
        self._oom_kills, self._oom_at = 0, float("-inf")
        self._freezer: freezer.Freezer | None = None
        self.cpu_seconds = 0.0
        self.peak_bytes = 0
        self.next_look = 0.0

    def freeze(self, frozen: bool) -> None:
        if self._group:
            self._group.freeze(frozen)
        elif frozen and not self._freezer:
            self._freezer = freezer.Freezer(self._cell, None, time.monotonic())
            self.next_look = 0.0
        elif self._freezer and not frozen:
            self._freezer.thaw()
            self._freezer = None

    def admit(self, pid: int) -> None:
        if self._freezer:
            os.kill(pid, processes.SIGSTOP)

    def look(self, now: float) -> Verdict | None:
        if self._freezer and not self._freezer.holds():
            return "killed", 137, "it kept running while it was frozen"
        self.count()
        if not self._group or self.cpu_seconds != self._looked_at_seconds:
            self._looked_at_seconds = self.cpu_seconds
            self.out_of_memory(now)
            self._sample()
        headroom = _NO_LIMIT_BYTES
        if self._watched_bytes is not None and (headroom := self._watched_bytes - self._used_bytes) < 0:
            return "out_of_memory", 137, over_memory(self._watched_bytes)
        if self._disk:
            self._disk.look(now)
            headroom = min(headroom, self._disk.headroom_bytes) if self._disk.stale else headroom
        pause = pause_for(headroom, time.monotonic() - now)
        self.next_look = now + (min(pause, freezer.LOOK_SECONDS) if self._freezer else pause)
        return None

    def count(self) -> None:
        if self._group:
            seconds = self._group.cpu_seconds()
            self.peak_bytes = max(self.peak_bytes, self._group.peak_bytes() or 0)
        else:
            ticks = sum(processes.cpu_ticks(self._cell.proc, pid) for pid in self._cell.members())
            seconds = _reaped_seconds() - self._earlier_seconds + ticks / _TICKS_PER_SECOND
        self.cpu_seconds = max(self.cpu_seconds, seconds)

    def out_of_memory(self, now: float) -> Verdict | None:
        """For a process that SIGKILL has just ended. The kernel counts its kill before it sends that."""
        if not self._group or self._memory_bytes is None:
            return None
        if (kills := self._group.oom_kills()) != self._oom_kills:
            self._oom_kills, self._oom_at = kills, now
        recent = now - self._oom_at < _OOM_SECONDS
        return ("out_of_memory", 137, over_memory(self._memory_bytes)) if recent else None

    def _sample(self) -> None:
        counted_by_kernel = self._group and self._group.peak_bytes() is not None
        if counted_by_kernel and not self._disk:
            return
        sample = Sample(self._cell.proc, self._cell.members())
        in_memory = 0
        if self._watched_bytes is not None or self._disk:
            in_memory, on_disk = sample.nameless_files()
            if self._disk:
                self._disk.nameless_bytes, self._disk.stale = on_disk, True
        if counted_by_kernel:
            return
        folder = os.statvfs(view.MEMORY)
        shared = self._cell.shared_bytes() + in_memory + (folder.f_blocks - folder.f_bfree) * folder.f_frsize
        self._used_bytes = quick = sample.memory(shared, exact=False)
        over = self._watched_bytes is not None and quick > self._watched_bytes
        if over or quick > max(self._quick_bytes, self.peak_bytes) * 1.1:
            self._quick_bytes, self._used_bytes = quick, sample.memory(shared, exact=True)
            self.peak_bytes = max(self.peak_bytes, self._used_bytes)
        self._quick_bytes = min(self._quick_bytes, quick)
        self.peak_bytes = max(self.peak_bytes, sample.largest)


def _reaped_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _free_bytes() -> list[int]:
    return [each.f_bfree * each.f_frsize for each in map(os.statvfs, (view.WORK, "/tmp"))]
