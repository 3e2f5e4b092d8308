"""Host protection: what a node does about its owner's rules and about memory, given readings and the time.

Trouble counts at once, and relief only once it has lasted, so that nothing flaps.

A reserve that the owner sets is kept to the letter. The default cannot be: on a small machine that is always
nearly full, it would keep the first job waiting for ever. So it gives way, to half of what was available
before any job ran. Jobs then get one half of the little that there is, and the owner keeps the other.
"""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

from moorage.model.owner_rules import OwnerRules

MAX_DEFAULT_RESERVE_BYTES = 1 << 30
MIN_DEFAULT_RESERVE_BYTES = 16 << 20
LOW_SECONDS = 10
"""How long memory may stay under the reserve before a job is shed. Under half of it, there is no wait."""
SHED_PAUSE_SECONDS = 5
CRITICAL_SHED_PAUSE_SECONDS = 1
RECOVERY_SECONDS = 5
SHORTAGE_SECONDS = 60
"""How long after shedding the default reserve stands firm, or the job would come straight back."""
BATTERY_MARGIN_PERCENT = 5
HEAT_MARGIN_CELSIUS = 5

# Everyone in the fleet reads these, so they give away as little about the owner as they can.
PROGRAM = "one of the owner's programs is running"
IN_USE = "the machine is in use"
ON_BATTERY = "the machine is on battery"
LOW_BATTERY = "the machine's battery is low"
HOT = "the machine is too hot"
CLOSED = "it is outside the hours that the owner lends the machine"
LOW_MEMORY = "the machine is short of memory"

LINGER_SECONDS = {PROGRAM: 10, IN_USE: 0, ON_BATTERY: 10, LOW_BATTERY: 10, HOT: 30, CLOSED: 0}
"""How long a cause still counts after it was last seen."""


class Stance(NamedTuple):
    mode: Literal["run", "hold", "freeze", "evict"]
    """`hold` starts nothing new, `freeze` also freezes what runs, and `evict` hands it back."""
    reason: str


RUN = Stance("run", "")


class Memory(NamedTuple):
    total: int
    available: int


class Battery(NamedTuple):
    percent: float
    plugged: bool


class Signs(NamedTuple):
    """What the owner's rules look at. None is a sensor that is not needed or not there, and stops nothing."""

    program_running: bool | None = None
    idle_seconds: float | None = None
    battery: Battery | None = None
    celsius: float | None = None
    minute_of_week: int | None = None


class Courtesy(NamedTuple):
    """Where the owner's rules stand."""

    causes: Mapping[str, float] = {}
    """When each was last seen, the oldest cause first."""
    since: float = math.inf


class Pressure(NamedTuple):
    """Where the memory guard stands."""

    reserve: int = 0
    cgroup_reserve: int = 0
    busy: bool = False
    low_since: float = math.inf
    hold_until: float = -math.inf
    shed_at: float = -math.inf


def heed_owner(rules: OwnerRules, before: Courtesy, signs: Signs, now: float) -> Courtesy:
    seen = _causes(rules, before, signs)
    causes = {
        cause: last
        for cause, last in before.causes.items()
        if cause in seen or now < last + LINGER_SECONDS[cause]
    }
    causes |= dict.fromkeys(seen, now)
    return Courtesy(causes, min(before.since, now)) if causes else Courtesy()


def _causes(rules: OwnerRules, before: Courtesy, signs: Signs) -> list[str]:
    causes = []
    minute = signs.minute_of_week
    if rules.hours and minute is not None and not any(window.holds(minute) for window in rules.hours):
        causes.append(CLOSED)
    if rules.processes and signs.program_running:
        causes.append(PROGRAM)
    if rules.idle is not None and signs.idle_seconds is not None and signs.idle_seconds < rules.idle:
        causes.append(IN_USE)
    if signs.battery is not None and not signs.battery.plugged:
        # A battery's gauge creeps back up when the load comes off.
        margin = BATTERY_MARGIN_PERCENT if LOW_BATTERY in before.causes else 0
        if not rules.on_battery:
            causes.append(ON_BATTERY)
        elif rules.min_battery is not None and signs.battery.percent < rules.min_battery + margin:
            causes.append(LOW_BATTERY)
    if rules.max_temperature is not None and signs.celsius is not None:
        margin = HEAT_MARGIN_CELSIUS if HOT in before.causes else 0
        if signs.celsius > rules.max_temperature - margin:
            causes.append(HOT)
    return causes


def heed_memory(
    rules: OwnerRules, before: Pressure, machine: Memory, cgroup: Memory | None, busy: bool, now: float
) -> tuple[Pressure, bool]:
    """The new state, and whether to shed one job. `busy` counts frozen jobs, which still hold memory."""
    # A job that has only just started has taken nothing yet.
    afresh = not (busy and before.busy) and now >= before.shed_at + SHORTAGE_SECONDS
    reserve = rules.keep_free or _default_reserve(machine, 0 if afresh else before.reserve)
    fill = machine.available / reserve
    cgroup_reserve = 0
    if cgroup is not None:
        # The owner's reserve is sized for the whole machine, and may be more than the cgroup has at all.
        cgroup_reserve = min(reserve, _default_reserve(cgroup, 0 if afresh else before.cgroup_reserve))
        fill = min(fill, cgroup.available / cgroup_reserve)

    low, critical = fill < 1, fill < 0.5
    low_since = min(before.low_since, now) if low else math.inf
    # With no job left to end, memory may never rise any further, so then the reserve itself is enough.
    barely_over = busy and now < before.hold_until and fill < 1.1
    hold_until = now + RECOVERY_SECONDS if low or barely_over else before.hold_until
    pause = CRITICAL_SHED_PAUSE_SECONDS if critical else SHED_PAUSE_SECONDS
    shed = busy and (critical or now >= low_since + LOW_SECONDS) and now >= before.shed_at + pause
    return Pressure(
        reserve, cgroup_reserve, busy, low_since, hold_until, now if shed else before.shed_at
    ), shed


def _default_reserve(memory: Memory, so_far: int) -> int:
    wanted = min(memory.total // 20, MAX_DEFAULT_RESERVE_BYTES)
    return max(min(wanted, max(so_far, memory.available // 2)), MIN_DEFAULT_RESERVE_BYTES)


def stance(rules: OwnerRules, courtesy: Courtesy, pressure: Pressure, now: float) -> Stance:
    if courtesy.causes:
        evict = rules.action == "evict" or now >= courtesy.since + rules.evict_after
        return Stance("evict" if evict else "freeze", next(iter(courtesy.causes)))
    return Stance("hold", LOW_MEMORY) if now < pressure.hold_until else RUN
