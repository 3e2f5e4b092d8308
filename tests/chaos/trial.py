"""One `moorage map`, and the faults that land on the fleet while it waits.

Faults on different machines overlap. Only a frozen disk is alone, on a fleet that has settled, so that a
link which breaks meanwhile can have no other cause.
"""

import time
from contextlib import ExitStack
from typing import NamedTuple

from tests.chaos.bed import LEASE_SECONDS, PATIENCE_SECONDS
from tests.chaos.faults import disk_frozen, killed

TICK_SECONDS = 0.02
SETTLE_SECONDS = LEASE_SECONDS / 2
"""A link that was hurt has broken by then, or has recovered."""


class TrialError(Exception):
    """The batch cannot be brought to its end."""


class _Active(NamedTuple):
    inflict: object
    until: float
    undo: ExitStack


class Trial:
    def __init__(self, bed, workload, say):
        self.landed = []
        self.problems = []
        self.freezes = []
        """When each began and ended, by the clock that the ledger uses."""
        self.results_file = bed.folder / "results.jsonl"
        self.map_log = bed.folder / "map.log"
        self._bed, self._workload, self._say = bed, workload, say
        self._active = {}
        self._done = 0
        self._moved = self._healed = time.monotonic()

    def run(self, faults):
        with (
            self.results_file.open("wb") as stdout,
            self.results_file.open("rb") as self._results,
            self.map_log.open("wb") as stderr,
            self._bed.cli.start(*self._workload.words, stdout=stdout, stderr=stderr) as self._map,
            ExitStack() as self._undoing,
        ):
            for stage, fault in enumerate(faults, 1):
                self._workload.open_through(stage)
                self._land(stage, fault)
            self._workload.open_through(len(faults) + 1)
            self._wait("the batch's end", lambda: not self._active and self._map.poll() is not None)
        self._check_map()

    def _land(self, stage, fault):
        bed, kind = self._bed, fault.kind
        machine = bed.coordinator if kind.on_coordinator else bed.nodes[fault.node]
        self._wait(f"stage {stage}", lambda: self._has_reached(stage) and machine not in self._active)
        if kind.inflict is disk_frozen:
            self._settle()
            # Jobs must be at work on the disk as it freezes, not waiting at their gate.
            self._workload.open_through(stage + 1)
            done, by = self._done, time.monotonic() + 1
            self._wait("work", lambda: self._done > done or time.monotonic() > by)
        if self._map.poll() is not None:
            raise TrialError(f"map ended before fault {stage}")
        undo = self._undoing.enter_context(ExitStack())
        undo.enter_context(kind.inflict(bed, machine))
        self._active[machine] = _Active(kind.inflict, time.monotonic() + fault.seconds, undo)
        self.landed.append(fault)
        self._say(f"{self._done:7,} done: {kind.name} ({machine.name}, {fault.seconds:.1f} s)")
        if kind.inflict is disk_frozen:
            self._watch_links(machine)

    def _has_reached(self, stage):
        """Jobs at a gate may fill every seat, ahead of earlier ones that must run again."""
        held_up = self._done and not self._active and time.monotonic() > self._moved + LEASE_SECONDS
        return self._done >= self._workload.jobs_before(stage) or held_up

    def _settle(self):
        def settled():
            if not all(node.connected() for node in self._bed.nodes):
                self._healed = time.monotonic()
            return not self._active and time.monotonic() > self._healed + SETTLE_SECONDS

        self._wait("every node's link", settled)

    def _watch_links(self, frozen):
        began, before = time.time(), {node: node.link_news() for node in self._bed.nodes}
        self._wait("the thaw", lambda: not self._active)
        self._settle()
        self.freezes.append((began, time.time()))
        for node, news in before.items():
            if node.link_news() != news:
                self.problems.append(f"{node.name} lost its link while the disk of {frozen.name} was frozen")

    def _wait(self, what, condition):
        began = time.monotonic()
        while not condition():
            time.sleep(TICK_SECONDS)
            self._tick(now := time.monotonic())
            if now > max(began, self._moved) + PATIENCE_SECONDS:
                raise TrialError(f"stuck at {self._done:,} results, waiting for {what}")

    def _tick(self, now):
        if count := self._results.read().count(b"\n"):
            self._done, self._moved = self._done + count, now
        for machine in self._bed.machines:
            active = self._active.get(machine)
            if machine.daemon.process.poll() is not None and not (active and active.inflict is killed):
                raise TrialError(f"{machine.name} died by itself: {machine.daemon.log[-2000:]}")
            if active and now >= active.until:
                self._active.pop(machine).undo.close()
                self._healed = now
        self._check_map()

    def _check_map(self):
        if self._map.poll():
            raise TrialError(f"map exited with {self._map.returncode}: {self.map_log.read_text()[-2000:]}")
