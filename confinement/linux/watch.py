"""Read what a running job holds, for the limits that the kernel is not keeping."""

from __future__ import annotations

import os
import stat

from moorage.confinement.linux import processes
from moorage.confinement.linux.syscalls import read

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


class Sample:
    """One look at a job's processes. Sizes are in bytes."""

    def __init__(self, proc: int, pids: Sequence[int]) -> None:
        self._proc = proc
        self._statuses = {pid: _fields(proc, f"{pid}/status") for pid in pids}
        for pid, status in self._statuses.items():
            if status and b"RssAnon" not in status:
                # Its first thread has ended, and took the figures with it. Any other one has them.
                for thread in processes.names(proc, f"{pid}/task")[-1:]:
                    status |= _fields(proc, f"{pid}/task/{thread}/status")
        statuses = self._statuses.values()
        self.threads = sum(status.get(b"Threads", 0) for status in statuses)
        self.largest = max((status.get(b"VmHWM", 0) for status in statuses), default=0)
        self.mapped_files = max((status.get(b"RssFile", 0) for status in statuses), default=0)

    def memory(self, shared_bytes: int, *, exact: bool) -> int:
        """What could not be reclaimed, given how much shared memory the job has made, mapped or not.

        The quick figure counts a page once for each process that shares it since a fork. The exact one makes
        the kernel walk their page tables.
        """
        private = mapped = 0
        for pid, status in self._statuses.items():
            shares = _fields(self._proc, f"{pid}/smaps_rollup") if exact else {}
            private += shares.get(b"Pss_Anon", status.get(b"RssAnon", 0))
            private += shares.get(b"SwapPss", status.get(b"VmSwap", 0))
            mapped += shares.get(b"Pss_Shmem", status.get(b"RssShmem", 0))
        return private + max(mapped, shared_bytes)

    def nameless_files(self) -> tuple[int, int]:
        """The memory, and the disk, in open files that no walk of the job's folders would find."""
        sizes: tuple[dict[int, int], dict[int, int]] = ({}, {})
        for pid in self._statuses:
            for name in processes.names(self._proc, f"{pid}/fd"):
                try:
                    status = os.stat(f"{pid}/fd/{name}", dir_fd=self._proc)
                    if status.st_nlink or not stat.S_ISREG(status.st_mode):
                        continue
                    target = os.readlink(f"{pid}/fd/{name}", dir_fd=self._proc)
                except OSError:
                    continue
                if not target.startswith("/dev/shm/"):
                    sizes[not target.startswith("/memfd:")][status.st_ino] = status.st_blocks * 512
        return sum(sizes[0].values()), sum(sizes[1].values())


def _fields(proc: int, path: str) -> dict[bytes, int]:
    try:
        lines = read(path, proc).split(b"\n")
    except OSError:
        return {}
    fields = {}
    for line in lines:
        if line.startswith((b"Vm", b"Rss", b"Pss", b"Swap", b"Threads")):
            name, value, *unit = line.split()
            fields[name[:-1]] = int(value) * (1024 if unit else 1)
    return fields
