import math

import pytest

from moorage.model.backlog import HOLD_SECONDS, STALE_SECONDS, Backlog
from moorage.model.jobs import Job, Needs, Outcome, Spec
from moorage.model.messages import Assign, Assignment, Finished, Returned, Stance, Started
from tests.simulator.scenario import offer

PASSED = Outcome("exit", 0)


def node(cpus=1, **lent):
    return Backlog(offer(cpus, **lent), "instance")


def give(backlog, attempts, needs=None, *, now=0, priority=0):
    """Each letter is an attempt."""
    jobs = tuple(Assignment(attempt, index, Job()) for index, attempt in enumerate(attempts, 1))
    backlog.assign(Assign("batch", "ann", Spec(("x",), needs=needs or Needs(), priority=priority), jobs), now)


def start(backlog, now=0):
    return "".join(attempt.id for attempt in iter(lambda: backlog.start_next(now), None))


def end(backlog, attempt, now=0):
    backlog.vacate(attempt)
    backlog.finish(attempt, PASSED, now)


def state(backlog):
    """Queued, running, finishing and unacknowledged."""
    parts = (
        [attempt.id for attempt in backlog.queue],
        backlog.running,
        backlog.finishing,
        backlog.unacknowledged,
    )
    return tuple(map("".join, parts))


@pytest.mark.parametrize("what", ["cpus", "memory_bytes", "disk_bytes", "gpus"])
def test_a_coordinator_cannot_widen_the_caps_by_reserving_less_than_nothing(what):
    backlog = node()
    give(backlog, "ab", Needs(**{what: -1}))
    assert state(backlog) == ("", "", "", "ab")
    assert backlog.unacknowledged["a"].outcome.reason == "unfit"


def test_a_recall_takes_only_what_has_not_started_and_is_always_answered():
    backlog = node()
    give(backlog, "abcd")
    start(backlog)
    assert backlog.recall("acdz") == Returned(("c", "d"), asked=True)
    assert backlog.recall("acdz") == Returned((), asked=True)
    assert state(backlog) == ("b", "a", "", "")


@pytest.mark.parametrize(
    "needs", [Needs(4), Needs(memory_bytes=3 << 30), Needs(gpus=1), Needs(disk_bytes=1 << 39)], ids=range(4)
)
def test_no_more_runs_at_once_than_the_node_lends(needs):
    backlog = node(8, gpus=2)
    give(backlog, "abcd", needs)
    assert start(backlog) == "ab"
    end(backlog, "a")
    assert (start(backlog), state(backlog)) == ("c", ("d", "bc", "", "a"))


@pytest.mark.parametrize(
    ("needs", "reason"),
    [
        (Needs(3), "it needs 3 CPUs, and the node has 2"),
        (Needs(memory_bytes=9 << 30), "of memory"),
        (Needs(disk_bytes=2 << 40), "of disk"),
        (Needs(gpus=1), "it needs 1 GPU, and the node has 0"),
        (Needs(read=("/data",)), "it needs to read /data, which the node's owner does not share"),
        (Needs(write=("/data",)), "it needs to write /data"),
        (Needs(controls=("memory",)), "it needs the control `memory` enforced"),
    ],
)
def test_work_beyond_the_nodes_own_offer_is_refused(needs, reason):
    backlog = node(2)
    give(backlog, "a", needs)
    (result,) = backlog.news(0)
    assert (result.attempt, result.outcome.reason) == ("a", "unfit")
    assert reason in result.outcome.detail
    assert (start(backlog), state(backlog)) == ("", ("", "", "", "a"))


def test_each_job_gets_gpus_of_its_own():
    backlog = node(8, gpus=4)
    give(backlog, "abc", Needs(gpus=1))
    give(backlog, "d")
    give(backlog, "e", Needs(gpus=2))
    assert start(backlog) == "abcd"
    end(backlog, "b")
    assert start(backlog) == "e"
    assert {name: each.gpus for name, each in backlog.running.items()} == {
        "a": (0,),
        "c": (2,),
        "d": (),
        "e": (1, 3),
    }


def test_a_higher_priority_starts_first_and_equals_keep_their_order():
    backlog = node(9)
    give(backlog, "ab")
    give(backlog, "cd", priority=1)
    give(backlog, "e")
    assert start(backlog) == "cdabe"


def test_small_jobs_do_not_slip_past_a_big_one():
    backlog = node(2)
    give(backlog, "a")
    give(backlog, "B", Needs(2))
    give(backlog, "c")
    assert start(backlog) == "a"
    end(backlog, "a")
    assert start(backlog) == "B"


def test_work_stranded_behind_a_long_job_goes_back():
    backlog = node()
    give(backlog, "ab")
    start(backlog)
    give(backlog, "c", now=0.5, priority=1)
    assert backlog.news(0.5) == [Started(("a",))]
    assert (backlog.deadline(), backlog.news(STALE_SECONDS - 0.01)) == (STALE_SECONDS, [])
    assert backlog.news(STALE_SECONDS) == [Returned(("c", "b"))]
    assert (state(backlog), backlog.deadline()) == (("", "a", "", ""), math.inf)


def test_results_wait_briefly_for_company_while_much_is_queued():
    backlog = node()
    give(backlog, "abcdefg")
    for attempt in "ab":
        start(backlog)
        end(backlog, attempt)
        assert backlog.news(0) == []
    assert backlog.news(HOLD_SECONDS) == [Finished("a", PASSED), Finished("b", PASSED)]
    assert backlog.news(2 * HOLD_SECONDS) == []


def test_a_result_goes_at_once_when_the_queue_runs_low():
    backlog = node()
    give(backlog, "a")
    start(backlog)
    end(backlog, "a")
    assert (backlog.news(0), backlog.deadline()) == ([Finished("a", PASSED)], math.inf)


def test_a_queue_that_runs_low_is_not_reported_again_before_the_answer():
    backlog = node()
    give(backlog, "abcd")
    for attempt in "ab":
        start(backlog)
        end(backlog, attempt)
    assert len(backlog.news(0)) == 2
    start(backlog)
    end(backlog, "c")
    assert backlog.news(0) == []
    backlog.acknowledge("ab")
    assert backlog.news(0) == [Finished("c", PASSED)]


def test_a_result_is_sent_on_each_connection_until_it_is_acknowledged():
    backlog = node()
    give(backlog, "a")
    start(backlog)
    end(backlog, "a")
    for serial in 1, 2:
        hello = backlog.hello(serial, 0)
        assert (hello.serial, hello.holding, backlog.news(serial)) == (
            serial,
            ("a",),
            [Finished("a", PASSED)],
        )
    backlog.acknowledge(["a", "a", "unknown"])
    assert (backlog.hello(3, 0).holding, backlog.news(3), state(backlog)) == ((), [], ("", "", "", ""))


def test_a_hello_names_attempts_at_every_stage():
    backlog = node(3)
    give(backlog, "abc")
    start(backlog)
    end(backlog, "a")
    backlog.vacate("b")
    give(backlog, "d")
    assert state(backlog) == ("d", "c", "b", "a")
    assert sorted(backlog.hello(0, 0).holding) == list("abcd")


def test_cancelling_forgets_what_is_queued_and_holds_the_room_of_what_must_be_killed():
    backlog = node()
    give(backlog, "abc")
    start(backlog)
    assert [attempt.id for attempt in backlog.cancel(["a", "b", "unknown"])] == ["a"]
    assert (start(backlog), state(backlog)) == ("", ("c", "a", "", ""))


@pytest.mark.parametrize(
    ("order", "stance", "mode"),
    [("hold", "run", "hold"), ("run", "freeze", "freeze"), ("evict", "hold", "evict")],
)
def test_the_stricter_of_admin_and_owner_holds_and_the_queue_goes_back_at_once(order, stance, mode):
    backlog = node()
    give(backlog, "ab")
    backlog.order, backlog.stance = order, Stance(stance)
    assert (backlog.mode, start(backlog), backlog.news(0)) == (mode, "", [Returned(("a", "b"))])
    assert state(backlog) == ("", "", "", "")
