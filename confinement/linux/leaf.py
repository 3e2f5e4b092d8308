"""The cgroup that holds one job, as the keeper uses it."""

from __future__ import annotations

import os

from moorage.confinement.linux.syscalls import read, write

_CPU_PERIOD_MICROSECONDS = 100_000
_LEAST_QUOTA_MICROSECONDS = 1_000


class Leaf:
    """Made anew for each job, so that its counters are that job's alone."""

    def __init__(self, seat: str, controllers: tuple[str, ...]) -> None:
        self.seat = os.open(seat, os.O_RDONLY | os.O_DIRECTORY)
        self.holds_memory = "memory" in controllers
        self._holds_cpu = "cpu" in controllers
        self._keeper = os.open("keeper/cgroup.procs", os.O_WRONLY, dir_fd=self.seat)

    def make(self) -> None:
        os.mkdir("job", dir_fd=self.seat)

    def remove(self) -> None:
        os.rmdir("job", dir_fd=self.seat)

    def step_in(self) -> None:
        write("job/cgroup.procs", "0", self.seat)

    def step_out(self) -> None:
        os.write(self._keeper, b"0")

    def limit(self, cpus: float | None, memory_bytes: int | None) -> None:
        """Only once the keeper has stepped out, or a tight limit would stall or kill the keeper."""
        if self._holds_cpu and cpus is not None:
            quota = max(round(cpus * _CPU_PERIOD_MICROSECONDS), _LEAST_QUOTA_MICROSECONDS)
            write("job/cpu.max", f"{quota} {_CPU_PERIOD_MICROSECONDS}", self.seat)
        if self.holds_memory and memory_bytes is not None:
            write("job/memory.oom.group", "1", self.seat)
            if self._has("memory.swap.max"):
                write("job/memory.swap.max", "0", self.seat)
            write("job/memory.max", str(memory_bytes), self.seat)

    def kill(self) -> None:
        write("job/cgroup.kill", "1", self.seat)

    def cpu_seconds(self) -> float:
        return self._counter("cpu.stat", b"usage_usec") / 1e6

    def peak_bytes(self) -> int | None:
        if self.holds_memory and self._has("memory.peak"):
            return int(read("job/memory.peak", self.seat))
        return None

    def ran_out_of_memory(self) -> bool:
        return self.holds_memory and self._counter("memory.events", b"oom_kill") > 0

    def _has(self, name: str) -> bool:
        return os.access(f"job/{name}", os.F_OK, dir_fd=self.seat)

    def _counter(self, name: str, key: bytes) -> int:
        words = read(f"job/{name}", self.seat).split()
        return int(words[words.index(key) + 1])
