"""The kinds of fault, and the plan that a seed makes of them."""

import itertools
import random
import signal
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

from tests.chaos.bed import LEASE_SECONDS

# In leases. A side is first given a third of a lease to speak, so a long fault outlasts that as well.
SHORT, MIDDLING, LONG = (0.1, 0.6), (0.6, 1), (1.5, 1.8)


@contextmanager
def killed(bed, machine):
    machine.daemon.kill()
    yield
    machine.daemon.start()


@contextmanager
def stopped(bed, machine):
    machine.daemon.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        machine.daemon.process.send_signal(signal.SIGCONT)


def cut_off(bed, machine):
    return bed.lan.cut_off(machine.host)


def deafened(bed, machine):
    return bed.lan.cut_off(machine.host, ["oifname"])


def disk_full(bed, machine):
    return machine.disk.full()


def disk_frozen(bed, machine):
    return machine.disk.frozen()


class Kind(NamedTuple):
    name: str
    inflict: Callable
    leases: tuple[float, float]
    on_coordinator: bool = False


COORDINATOR_KILLED = Kind("SIGKILL of the coordinator", killed, (0, 0.3), on_coordinator=True)
OTHERS = (
    Kind("SIGKILL of a node", killed, (0, 1.5)),
    Kind("SIGSTOP of the coordinator, short", stopped, SHORT, on_coordinator=True),
    Kind("SIGSTOP of the coordinator, past the lease", stopped, LONG, on_coordinator=True),
    Kind("SIGSTOP of a node, short", stopped, SHORT),
    Kind("SIGSTOP of a node, past the lease", stopped, LONG),
    Kind("partition of a node, short", cut_off, SHORT),
    Kind("partition of a node, past the lease", cut_off, LONG),
    Kind("partition of a node, one way", deafened, MIDDLING),
    Kind("full disk under the coordinator", disk_full, MIDDLING, on_coordinator=True),
    Kind("full disk under a node", disk_full, MIDDLING),
    Kind("frozen disk under the coordinator", disk_frozen, LONG, on_coordinator=True),
    Kind("frozen disk under a node", disk_frozen, LONG),
    Kind("partition of the coordinator, past the lease", cut_off, LONG, on_coordinator=True),
)


class Fault(NamedTuple):
    kind: Kind
    node: int
    seconds: float


def plan(seed, count, nodes):
    """A fifth kill the coordinator. The other kinds take turns, so that 15 faults hold all but the last."""
    chance, kills = random.Random(seed), count // 5
    kinds = [COORDINATOR_KILLED] * kills + list(itertools.islice(itertools.cycle(OTHERS), count - kills))
    chance.shuffle(kinds)
    return [
        Fault(kind, chance.randrange(nodes), chance.uniform(*kind.leases) * LEASE_SECONDS) for kind in kinds
    ]
