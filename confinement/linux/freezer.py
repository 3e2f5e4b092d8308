"""Hold a job still: with its cgroup where it has one, and else with SIGSTOP."""

from __future__ import annotations

from moorage.confinement.linux import processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moorage.confinement.linux.cells import LandlockCell, NamespaceCell
    from moorage.confinement.linux.leaf import Leaf

LOOK_SECONDS = 0.05
# A few looks may find a process that was still on its way to a stop.
_MAX_ESCAPES = 20


class Freezer:
    """One spell of being frozen."""

    def __init__(self, cell: NamespaceCell | LandlockCell, leaf: Leaf | None, now: float) -> None:
        self._cell, self._leaf = cell, leaf
        self.since = now
        self._ticks = self._escapes = 0
        if leaf:
            leaf.freeze(True)
        else:
            cell.signal(processes.SIGSTOP)

    def holds(self) -> bool:
        """Stop whatever has woken. False for a job that keeps waking, as one with a SIGCONT timer does."""
        if not self._leaf:
            self._cell.signal(processes.SIGSTOP)
            ticks = sum(processes.cpu_ticks(self._cell.proc, pid) for pid in self._cell.members())
            self._escapes += ticks != self._ticks
            self._ticks = ticks
        return self._escapes <= _MAX_ESCAPES

    def thaw(self) -> None:
        if self._leaf:
            self._leaf.freeze(False)
        else:
            self._cell.signal(processes.SIGCONT)
