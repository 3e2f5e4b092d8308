import math

import pytest

from moorage.model import protection
from moorage.model.owner_rules import OwnerRules, Window
from moorage.model.protection import RUN, Battery, Courtesy, Memory, Pressure, Signs, Stance

MIB, GIB = 1 << 20, 1 << 30
HOLD = Stance("hold", protection.LOW_MEMORY)
PLAYING = Signs(program_running=True)


class Machine:
    """Feeds the rules a reading each second."""

    def __init__(self, total=16 * GIB, **rules):
        self.rules, self.total = OwnerRules(**rules), total
        self.courtesy, self.pressure = Courtesy(), Pressure()
        self.now, self.sheds = 0, []

    def spend(self, seconds, signs=None, *, available=None, cgroup=None, busy=True):
        """The stances of that time, less repeats."""
        memory, stances = Memory(self.total, self.total if available is None else available), []
        for _ in range(seconds):
            self.courtesy = protection.heed_owner(self.rules, self.courtesy, signs or Signs(), self.now)
            self.pressure, shed = protection.heed_memory(
                self.rules, self.pressure, memory, cgroup, busy, self.now
            )
            if shed:
                self.sheds.append(self.now)
            stance = protection.stance(self.rules, self.courtesy, self.pressure, self.now)
            if stances[-1:] != [stance]:
                stances.append(stance)
            self.now += 1
        return stances


def freeze(reason):
    return Stance("freeze", reason)


@pytest.mark.parametrize(
    ("rule", "calm", "trouble", "reason"),
    [
        ({"processes": ("steam",)}, Signs(program_running=False), PLAYING, protection.PROGRAM),
        ({"idle": 600}, Signs(idle_seconds=600), Signs(idle_seconds=599), protection.IN_USE),
        (
            {"on_battery": False},
            Signs(battery=Battery(3, True)),
            Signs(battery=Battery(100, False)),
            protection.ON_BATTERY,
        ),
        (
            {"min_battery": 40},
            Signs(battery=Battery(45, False)),
            Signs(battery=Battery(39, False)),
            protection.LOW_BATTERY,
        ),
        ({"max_temperature": 85}, Signs(celsius=80), Signs(celsius=86), protection.HOT),
        (
            {"hours": (Window(60, 60),)},
            Signs(minute_of_week=60),
            Signs(minute_of_week=120),
            protection.CLOSED,
        ),
    ],
)
def test_each_rule_freezes_at_once_and_lets_go_when_its_cause_has_passed(rule, calm, trouble, reason):
    machine = Machine(**rule)
    assert machine.spend(1, Signs()) + machine.spend(1, calm) == [RUN, RUN]
    assert machine.spend(5, trouble) == [freeze(reason)]
    assert machine.spend(31, calm)[-1] == RUN
    assert Machine().spend(5, trouble) == [RUN]


def test_a_program_that_restarts_itself_does_not_thaw_work_in_between():
    machine = Machine(processes=("steam",))
    machine.spend(1, PLAYING)
    assert machine.spend(8) == [freeze(protection.PROGRAM)]


@pytest.mark.parametrize(
    ("rule", "over", "near"),
    [
        ({"max_temperature": 85}, Signs(celsius=86), Signs(celsius=83)),
        ({"min_battery": 40}, Signs(battery=Battery(39, False)), Signs(battery=Battery(42, False))),
    ],
)
def test_a_reading_that_hovers_at_its_limit_does_not_flap(rule, over, near):
    machine = Machine(**rule)
    assert machine.spend(60, near) == [RUN]
    assert machine.spend(1, over) == machine.spend(120, near) != [RUN]


def test_the_reason_stays_with_the_oldest_cause_while_it_lasts():
    machine = Machine(processes=("steam",), max_temperature=85)
    machine.spend(1, Signs(celsius=90))
    assert machine.spend(60, Signs(program_running=True, celsius=90)) == [freeze(protection.HOT)]
    assert machine.spend(60, PLAYING) == [freeze(protection.HOT), freeze(protection.PROGRAM)]


def test_frozen_work_is_evicted_in_time_and_each_freeze_gets_the_whole_time():
    machine = Machine(processes=("steam",), evict_after=60)
    for _ in range(2):
        assert machine.spend(60, PLAYING) == [freeze(protection.PROGRAM)]
        assert machine.spend(1, PLAYING) == [Stance("evict", protection.PROGRAM)]
        assert machine.spend(20)[-1] == RUN


def test_the_owner_may_have_work_evicted_at_once():
    assert Machine(processes=("steam",), action="evict").spend(1, PLAYING)[0].mode == "evict"


def test_a_short_dip_in_memory_holds_but_sheds_nothing():
    machine = Machine(keep_free=GIB)
    assert machine.spend(9, available=900 * MIB) == [HOLD]
    assert machine.spend(10) == [HOLD, RUN]
    machine.spend(9, available=900 * MIB)
    assert machine.sheds == []


def test_memory_that_stays_low_sheds_one_job_at_a_time():
    machine = Machine(keep_free=GIB)
    machine.spend(22, available=900 * MIB)
    assert machine.sheds == [10, 15, 20]


def test_critical_memory_sheds_at_once_even_while_work_is_frozen():
    machine = Machine(keep_free=GIB, processes=("steam",), evict_after=math.inf)
    assert machine.spend(2, PLAYING, available=400 * MIB) == [freeze(protection.PROGRAM)]
    assert machine.sheds == [0, 1]


def test_a_hold_outlasts_memory_that_is_barely_over_the_reserve_unless_no_job_is_left():
    machine = Machine(keep_free=GIB)
    machine.spend(1, available=GIB - MIB)
    assert machine.spend(60, available=GIB + MIB) == [HOLD]
    assert machine.spend(10, available=GIB + MIB, busy=False) == [HOLD, RUN]


def test_the_owners_own_reserve_never_gives_way():
    machine = Machine(keep_free=GIB)
    assert machine.spend(600, available=100 * MIB, busy=False) == [HOLD]
    assert machine.sheds == []


@pytest.mark.parametrize(("total", "reserve"), [(2000 * MIB, 100 * MIB), (256 * GIB, GIB)])
def test_the_default_reserve_is_a_twentieth_of_memory_up_to_a_gibibyte(total, reserve):
    machine = Machine(total)
    assert machine.spend(1) + machine.spend(1, available=reserve) == [RUN, RUN]
    assert machine.spend(1, available=reserve - 1) == [HOLD]


def test_a_machine_that_is_always_nearly_full_runs_its_first_job_and_keeps_half_of_the_rest():
    machine = Machine(8 * GIB)
    machine.spend(1, busy=False)
    assert machine.spend(60, available=200 * MIB) == [RUN]
    assert machine.spend(60, available=110 * MIB) == [RUN]
    assert machine.spend(1, available=90 * MIB) == [HOLD]


def test_after_shedding_the_default_reserve_stands_for_a_minute_and_then_gives_way():
    machine = Machine(8 * GIB)
    machine.spend(1)
    machine.spend(1, available=100 * MIB)
    assert machine.sheds == [1]
    assert machine.spend(59, available=300 * MIB, busy=False) == [HOLD]
    assert machine.spend(10, available=300 * MIB, busy=False) == [HOLD, RUN]


def test_a_cgroup_that_is_smaller_than_the_reserve_runs_jobs_until_it_fills():
    machine = Machine(keep_free=4 * GIB)
    assert machine.spend(5, cgroup=Memory(2 * GIB, GIB)) == [RUN]
    assert machine.spend(1, cgroup=Memory(2 * GIB, 20 * MIB)) == [HOLD]
    assert machine.sheds == [5]
