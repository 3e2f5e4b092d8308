import gc
import json
import random
import weakref
from types import SimpleNamespace

import pytest

from moorage.actors.coordinator import webhook
from moorage.actors.coordinator.pools import turns
from moorage.actors.coordinator.record import notices, pools
from moorage.actors.coordinator.sessions import Sessions
from moorage.model import allocations, pool_demand
from moorage.model.controls import Measurement
from moorage.model.errors import MoorageError
from moorage.model.jobs import Needs, Outcome
from moorage.model.messages import Leaving, Stance, Started
from tests.pools.quay import HOUR, Quay

UNFIT = Outcome("unfit", detail="it --needs gcc, which the node lacks")


@pytest.fixture
def quay():
    return Quay()


def one_at_work(quay, jobs=1, **terms):
    quay.add(cpus=1, max_nodes=1)
    quay.submit("a", jobs, **terms)
    quay.rounds()
    assert quay.arrive(1) == ["a1"]
    quay.say("big-1", Started((quay.attempts["a1"],)))


# How many are submitted


@pytest.mark.parametrize(
    ("jobs", "needs", "terms", "expected"),
    [
        (4, Needs(), {}, 1),
        (5, Needs(), {}, 2),
        (3, Needs(3), {}, 3),
        (4, Needs(memory_bytes=3 << 30), {}, 2),
        (3, Needs(gpus=1), {}, 3),
        (99, Needs(), {"max_running": 8}, 2),
        (99, Needs(), {}, 6),
        (1, Needs(on=("pool=big", "arch=riscv64")), {}, 1),
        (1, Needs(5), {}, 0),
        (1, Needs(gpus=2), {}, 0),
        (1, Needs(on=("laptop",)), {}, 0),
        (1, Needs(on=("pool=other",)), {}, 0),
        (1, Needs(read=("/data",)), {}, 0),
        (1, Needs(), {"timeout_seconds": 58 * 60}, 1),
        (1, Needs(), {"timeout_seconds": 59 * 60}, 0),
        (1, Needs(), {"at_most_once": True}, 0),
        (1, Needs(), {"at_most_once": True, "timeout_seconds": 60}, 1),
        (1, Needs(0), {"session": "s"}, 0),
    ],
)
def test_as_many_are_submitted_as_the_waiting_work_would_use(quay, jobs, needs, terms, expected):
    quay.submit("a", jobs, needs, **terms)
    quay.add(cpus=4, memory_bytes=8 << 30, gpus=1, max_queued=6)
    quay.rounds(9)
    assert len(quay.slurm) == expected
    assert ("it submits nothing for this" in quay.why("a")) == (not expected)


def test_a_session_in_a_fleet_of_only_pools_is_told_why_it_waits(quay):
    quay.add()
    quay.submit("a", 1, Needs(0), session="s")
    (stay,) = quay.desk.fleet.batches
    sessions = SimpleNamespace(_scheduler=quay.desk, _link_of=lambda row: None)
    assert "a session cannot run on a pool's" in Sessions.obstacle(sessions, {"stay": stay})


def test_work_that_a_node_here_has_room_for_brings_none(quay):
    quay.add(cpus=4)
    quay.join("A", 2)
    quay.submit("a", 2)
    quay.rounds(4)
    assert quay.slurm == {}


def test_the_queue_is_filled_again_as_they_start_up_to_the_most_nodes(quay):
    quay.add(cpus=1, max_queued=2, max_nodes=3)
    quay.submit("a", 20)
    quay.rounds(5)
    assert len(quay.slurm) == 2 and "--max-queued 2 is reached" in quay.why("a")
    quay.arrive(1)
    quay.arrive(2)
    quay.rounds(5)
    assert len(quay.slurm) == 3 and "--max-nodes 3 is reached" in quay.why("a")


def test_what_one_pool_cannot_queue_goes_to_the_next_and_nothing_twice(quay):
    quay.add("first", cpus=2, max_queued=1)
    quay.add("second", cpus=2, max_queued=5)
    quay.submit("a", 6)
    quay.rounds(20)
    assert [order.pool.name for order in quay.orders.values()] == ["first", "second", "second"]
    assert set(quay.slurm.values()) == {"PENDING"}


def test_a_pool_of_unknown_size_sends_one_to_look_and_then_goes_by_it(quay):
    quay.add(max_queued=9)
    quay.submit("a", 6)
    quay.submit("huge", 1, Needs(64))
    quay.rounds(5)
    assert len(quay.slurm) == 1
    quay.arrive(1, cpus=2)
    quay.rounds(9)
    assert len(quay.slurm) == 3 and "it needs 64 CPUs, and the node has 2" in quay.why("huge")


def test_the_latest_in_the_queue_is_withdrawn_when_its_work_has_been_gone_a_while(quay):
    quay.add(cpus=1)
    quay.submit("a")
    quay.submit("b")
    quay.rounds(3)
    quay.cancel("a")
    quay.rounds(allocations.WITHDRAW_SECONDS - 1)
    assert quay.slurm == {1: "PENDING", 2: "PENDING"}
    quay.rounds(3)
    assert quay.slurm == {1: "PENDING", 2: "CANCELLED"} and not quay.show()["failing"]


def test_a_round_looks_at_a_bounded_part_of_the_queue(quay, monkeypatch):
    monkeypatch.setattr(pool_demand, "LOOKED_AT", 3)
    quay.add(cpus=1, max_queued=9)
    for name in "abcdef":
        quay.submit(name)
    quay.rounds(9)
    assert len(quay.slurm) == 3


def test_a_round_that_finds_nothing_new_writes_nothing(quay):
    one_at_work(quay, 3)
    quay.rounds()
    before = quay.db.total_changes
    quay.rounds(5)
    assert quay.db.total_changes == before


# What real nodes teach


def test_a_batch_that_a_node_cannot_run_neither_keeps_it_nor_brings_another(quay):
    one_at_work(quay)
    for _ in range(5):  # The scheduler tries it there again each minute.
        quay.finish("big-1", "a1", UNFIT)
        quay.rounds(1)
        quay.rounds(1, 60)
    quay.finish("big-1", "a1", UNFIT)
    quay.rounds(9, 10)
    assert quay.slurm == {1: "CANCELLED"} and not quay.show()["failing"]
    assert f"{UNFIT.detail}; a node of it found that" in quay.why("a")
    quay.ask(lambda desk: turns.resume(desk, "ann", "big"))
    quay.rounds()
    assert len(quay.slurm) == 2


def test_a_pool_that_was_mended_tries_the_batch_again_though_its_old_node_still_fails_it(quay):
    one_at_work(quay)
    quay.finish("big-1", "a1", UNFIT)
    quay.rounds()
    quay.add(cpus=1, max_nodes=1, prepare="module load gcc", replace=True)
    for _ in range(9):
        quay.rounds(1, 61)
        if quay.jobs() == {"a1": "big-1"}:
            quay.rounds(1)
            quay.finish("big-1", "a1", UNFIT)
            quay.rounds(1)
    assert quay.arrive(2) == ["a1"]


def test_a_node_that_has_less_time_than_was_asked_for_corrects_the_pool(quay):
    quay.add(cpus=1)
    quay.submit("a", timeout_seconds=1800)
    quay.rounds()
    assert quay.arrive(1, seconds=1200) == []
    quay.rounds(20, 30)
    assert len(quay.slurm) == 1 and "which leaves after 19m" in quay.why("a")


@pytest.mark.parametrize("trouble", ["unconfined", "holding back"])
def test_nodes_that_take_no_work_pause_the_pool(quay, trouble):
    quay.add(cpus=1, idle_seconds=5)
    quay.submit("a")
    for job in 1, 2, 3:
        quay.rounds(3, 30)
        if trouble == "unconfined":
            quay.arrive(job, measurement=Measurement("none", {}, "Allow user namespaces."))
        else:
            quay.start(job)
            quay.hello(job, name := quay.enrol(job), stance=Stance("hold", "memory is low"))
            assert quay.hindrances("a") == [{"name": name, "reason": "memory is low"}]
        quay.rounds(5, 10)
    assert quay.show()["state"] == "paused" and len(quay.slurm) == 3
    assert ("Allow user namespaces" if trouble == "unconfined" else "memory is low") in quay.why("a")


# Time


def test_a_node_takes_no_job_that_would_outlast_it_and_makes_way_for_one_that_can(quay):
    one_at_work(quay)
    quay.rounds(1, HOUR / 2)
    quay.finish("big-1", "a1")
    assert quay.submit("long", timeout_seconds=HOUR / 2) == []
    assert "its --timeout of 30m would outlast the node" in quay.hindrances("long")[0]["reason"]
    assert quay.submit("short", timeout_seconds=HOUR / 4) == ["big-1: Assign short1"]
    quay.finish("big-1", "short1")
    quay.rounds(6, 10)
    assert quay.arrive(2) == ["long1"]


def test_at_the_end_a_late_job_runs_again_at_no_cost_and_one_that_had_all_the_time_fails(quay):
    quay.add(cpus=2, max_nodes=1)
    quay.submit("a")
    quay.rounds()
    quay.arrive(1, cpus=2)
    quay.say("big-1", Started((quay.attempts["a1"],)))
    quay.rounds(1, HOUR / 2)
    quay.submit("b")
    quay.say("big-1", Started((quay.attempts["b1"],)))
    quay.rounds(1, HOUR / 2 - 62)
    assert quay.jobs() == {"a1": "big-1", "b1": "big-1"}
    quay.rounds(2)
    assert quay.jobs() == {"a1": "failed", "b1": "queued"}
    assert (quay.results(), quay.tallies()) == ([("big-1", "outlasted")], [(1, 0), (0, 0)])


def test_a_job_does_not_fail_for_outlasting_an_allocation_that_slurm_cut_short(quay):
    quay.add(cpus=1, max_nodes=1)
    quay.submit("a")
    quay.rounds()
    quay.arrive(1, seconds=HOUR / 4)
    quay.say("big-1", Started((quay.attempts["a1"],)))
    quay.rounds(1, HOUR / 4 - 59)
    assert quay.jobs() == {"a1": "queued"}


def test_an_end_that_passed_while_the_coordinator_was_down_fails_no_job(quay):
    one_at_work(quay)
    quay.now += 2 * HOUR
    quay.restart()
    quay.review()
    assert quay.jobs() == {"a1": "queued"}


def test_a_running_node_keeps_its_time_when_the_pool_is_changed(quay):
    one_at_work(quay)
    quay.add(seconds=60, replace=True)
    quay.rounds(3, 60)
    assert quay.jobs() == {"a1": "big-1"} and quay.show()["measured"] is None


def test_idleness_counts_from_the_last_job_however_short(quay):
    one_at_work(quay)
    quay.finish("big-1", "a1")
    quay.rounds(3, 100)
    quay.submit("b")
    quay.finish("big-1", "b1")
    quay.rounds(3, 100)
    assert "big-1" in quay.desk.fleet.nodes
    quay.rounds(1, 100)
    assert quay.said == ["big-1: Refused"] and quay.slurm == {1: "RUNNING"}
    quay.rounds(1, allocations.EXIT_SECONDS)
    assert quay.slurm == {1: "CANCELLED"}


# Joining and leaving


def test_a_code_works_once_and_only_while_slurm_says_that_its_job_runs(quay):
    quay.add(cpus=1)
    quay.submit("a")
    quay.rounds()
    quay.rounds(1, 9 * HOUR)
    assert quay.enrol(1) == ""
    assert quay.review().look_seconds == allocations.SOONEST_LOOK_SECONDS
    quay.start(1)
    quay.now += allocations.FRESH_SECONDS + 1
    assert quay.enrol(1) == ""
    quay.look()
    assert quay.enrol(1) == quay.enrol(1) == "big-1"
    with pytest.raises(MoorageError, match="has been used"):
        quay.enrol(1, "another key")


@pytest.mark.parametrize("end", ["FAILED", None, "late"])
def test_a_code_dies_with_its_allocation_or_after_ten_minutes_of_it(quay, end):
    quay.add(cpus=1)
    quay.submit("a")
    quay.rounds()
    quay.start(1)
    quay.slurm[1] = "RUNNING" if end == "late" else end
    quay.rounds(1, allocations.JOIN_SECONDS + 1 if end == "late" else 1)
    with pytest.raises(MoorageError, match="does not know this join code"):
        quay.enrol(1)
    assert quay.slurm[1] != "RUNNING"


@pytest.mark.parametrize("how", ["goodbye", "killed", "cut off", "revoked"])
def test_a_node_that_left_is_gone_for_good_raises_no_alarm_and_its_job_runs_again(quay, how):
    one_at_work(quay)
    if how == "goodbye":
        quay.say("big-1", Leaving())
    elif how == "revoked":
        quay.ask(lambda desk: desk.revoke("ann", "big-1"))
    quay.drop("big-1")
    quay.slurm[1] = "NODE_FAIL" if how == "killed" else "RUNNING"
    quay.rounds(2, 61 if how == "cut off" else 1)
    assert quay.jobs() == {"a1": "queued"} and quay.tallies() == [(0, how in ("killed", "cut off"))]
    quay.restart()
    assert quay.hello(1, "big-1") == ["big-1: Refused"]
    assert quay.desk.fleet.nodes == {} and not quay.db.execute("SELECT * FROM nodes").fetchall()
    assert "node.lost" not in quay.kinds()


def test_the_scheduler_keeps_nothing_of_a_node_that_left(quay):
    one_at_work(quay)
    quay.finish("big-1", "a1")
    quay.submit("b", 1, Needs(2))
    node = weakref.ref(quay.desk.fleet.nodes["big-1"])
    quay.rounds(3, 200)
    gc.collect()
    assert node() is None


def test_a_pool_with_running_jobs_is_removed_only_by_force_and_leaves_nothing(quay):
    one_at_work(quay)
    with pytest.raises(MoorageError, match="jobs are running on big-1"):
        quay.ask(lambda desk: turns.remove(desk, "ann", "big", force=False))
    quay.ask(lambda desk: turns.remove(desk, "ann", "big", force=True))
    quay.rounds(3, 30)
    assert quay.jobs() == {"a1": "queued"} and quay.slurm == {1: "CANCELLED"}
    assert not quay.db.execute("SELECT 1 FROM pools UNION SELECT 1 FROM allocations").fetchall()


def test_a_pool_that_is_removed_long_after_its_last_allocation_leaves_nothing(quay):
    one_at_work(quay)
    quay.finish("big-1", "a1")
    quay.rounds(9, 100)
    (ended,) = quay.show()["allocations"]
    quay.ask(lambda desk: turns.remove(desk, "ann", "big", force=False))
    assert quay.review().debris == [ended["output"]]
    assert not quay.review().has_pools


def test_ended_allocations_do_not_pile_up(quay, monkeypatch):
    monkeypatch.setattr(pools, "HISTORY", 2)
    quay.add(cpus=1)
    quay.submit("a")
    for job in range(1, 6):
        quay.rounds()
        quay.slurm[job] = "PREEMPTED"
        quay.look()
    assert [each["slurm_job"] for each in quay.show()["allocations"]] == ["5", "4"]


# Failures


def test_refusals_back_off_and_at_last_pause_the_pool(quay):
    quay.add(cpus=1)
    quay.submit("a", 5)
    notices.start_taking(quay.db)
    quay.refusal = 'sbatch said "Invalid account"'
    quay.rounds(400, 10)
    gaps = [later - earlier for earlier, later in zip(quay.tries, quay.tries[1:], strict=False)]
    assert [gap - 10 for gap in gaps[1:]] == [20, 40, 80, 160, 320, 640, 900, 900]
    assert quay.show()["state"] == "paused" and quay.kinds().count("pool.paused") == 1
    assert "Invalid account" in quay.why("a") and "`moorage pool resume big`" in quay.why("a")
    (told,) = map(json.loads, map(webhook.payload, notices.oldest(quay.db, 9)))
    assert told["type"] == "pool.paused" and "Invalid account" in told["text"]


def test_allocations_that_die_together_count_once_and_then_go_singly(quay):
    quay.add(cpus=1, max_queued=4)
    quay.submit("a", 9)
    quay.rounds(5)
    quay.slurm = dict.fromkeys(range(1, 5), "FAILED")
    quay.rounds(30)
    assert list(quay.slurm.values()) == ["FAILED"] * 4 + ["PENDING"]
    assert "(FAILED) failed: it ended before its node joined; its last output: its last words" in quay.why(
        "a"
    )
    quay.arrive(5)
    quay.finish("big-5", "a1")
    quay.rounds(6)
    assert len(quay.slurm) == 9 and not quay.show()["failing"]


def test_one_failure_does_not_hold_a_pool_of_long_jobs_to_one_node(quay):
    quay.add(cpus=1, max_queued=1)
    quay.submit("a", 2)
    quay.rounds()
    quay.slurm[1] = "BOOT_FAIL"
    quay.rounds(4, 10)
    quay.arrive(2)
    quay.rounds(5, 10)
    assert len(quay.slurm) == 2
    quay.rounds(3, 10)
    assert len(quay.slurm) == 3


@pytest.mark.parametrize(
    ("end", "finishing", "state"),
    [("CANCELLED", 0, "paused"), ("CANCELLED", 3, "active"), ("PREEMPTED", 0, "active")],
)
def test_a_site_that_ends_each_allocation_before_any_job_is_done_pauses_the_pool(quay, end, finishing, state):
    quay.add(cpus=1, max_nodes=1)
    quay.submit("a", 2)
    for job in 1, 2, 3, 4:
        quay.rounds()
        if job not in quay.slurm:
            break
        (given,) = quay.arrive(job)
        quay.rounds(2, 600)
        if job == finishing:
            quay.finish(f"big-{job}", given)
        quay.say(f"big-{job}", Leaving())
        quay.drop(f"big-{job}")
        quay.slurm[job] = end
        quay.rounds(1)
    assert (quay.show()["state"], len(quay.slurm)) == (state, 3 if state == "paused" else 4)
    assert ("ended before any of their jobs did" in quay.why("a")) == (state == "paused")


def test_silence_from_slurm_ends_nothing_and_submits_nothing(quay):
    quay.add(cpus=1)
    quay.submit("a")
    quay.rounds()
    quay.silence = 'squeue said "Unable to contact slurm controller"'
    quay.rounds(1)
    quay.submit("b")
    quay.rounds(5, HOUR)
    assert [each["state"] for each in quay.show()["allocations"]] == ["queued"]
    assert quay.silence in quay.why("b")
    quay.silence = ""
    quay.rounds(3)
    assert quay.slurm == {1: "PENDING", 2: "PENDING"}


def test_a_node_that_is_in_touch_is_kept_though_slurm_does_not_list_it(quay):
    one_at_work(quay)
    quay.slurm[1] = None
    quay.rounds(3)
    assert quay.jobs() == {"a1": "big-1"}


@pytest.mark.parametrize("went_in", ["before", "a minute later", "never"])
def test_a_crash_around_sbatch_neither_forgets_nor_doubles_a_job(quay, went_in):
    quay.add(cpus=1)
    quay.submit("a")
    quay.rounds(1)
    quay.now += 1
    (order,) = quay.review().orders
    quay.restart()
    quay.rounds(6, 10 * (went_in != "before"))
    assert quay.slurm == {}
    if went_in != "never":
        quay.sbatch(order)
    quay.rounds(30, 10)
    assert quay.slurm == {1: "PENDING"} and not quay.show()["failing"]
    assert quay.arrive(1) == ["a1"]


def test_a_job_that_went_in_though_sbatch_failed_is_cancelled(quay):
    quay.add(cpus=1)
    quay.submit("a")
    quay.rounds(1)
    quay.now += 1
    (order,) = quay.review().orders
    quay.ask(lambda desk: turns.submitted(desk, order.allocation.number, "", "Socket timed out"))
    quay.sbatch(order)
    quay.rounds(20)
    assert quay.slurm == {1: "CANCELLED", 2: "PENDING"}


def test_after_a_restart_a_node_keeps_its_job_and_its_time_and_is_not_replaced(quay):
    quay.add(cpus=2)
    quay.submit("a")
    quay.rounds()
    quay.arrive(1, cpus=2)
    quay.now += HOUR / 2
    quay.restart()
    quay.submit("b")
    quay.rounds(5)
    quay.submit("long", timeout_seconds=HOUR / 2, priority=1)
    assert quay.hello(1, "big-1", 2, (quay.attempts["a1"],)) == ["big-1: Order", "big-1: Assign b1"]
    assert len(quay.slurm) == 1


@pytest.mark.parametrize(
    "seed",
    [*range(3), *(pytest.param(n, marks=[pytest.mark.slow, pytest.mark.exhaustive]) for n in range(3, 200))],
)
def test_through_any_faults_the_limits_hold_all_work_ends_and_slurm_is_left_empty(quay, seed):
    draw, connected, held = random.Random(seed), set(), {}
    quay.add(cpus=2, max_nodes=3, max_queued=2, idle_seconds=30)

    def alive(*states):
        return [job for job, state in quay.slurm.items() if state in (states or ("PENDING", "RUNNING"))]

    def work():
        for job in alive("PENDING")[:1]:
            quay.start(job)
        for job in alive("RUNNING"):
            try:
                name = held[job] = held.get(job) or quay.enrol(job)
            except MoorageError:
                quay.slurm[job] = "FAILED"
                continue
            if name and job not in connected:
                connected.add(job)
                quay.hello(job, name, 2)
            if name and name not in quay.desk.fleet.nodes:
                quay.slurm[job] = "COMPLETED"
            for each in [each for each, where in quay.jobs().items() if where == name][:1]:
                quay.finish(name, each)

    def crash():
        quay.now += 1
        for order in quay.review().orders:
            if draw.random() < 0.5:
                quay.sbatch(order)
        quay.restart()
        connected.clear()

    def kill():
        for job in draw.sample(alive(), min(1, len(alive()))):
            quay.slurm[job] = draw.choice(["CANCELLED", "NODE_FAIL", "PREEMPTED", None])
            if job in connected:
                quay.drop(held[job])

    def resume():
        if quay.show()["state"] == "paused":
            quay.ask(lambda desk: turns.resume(desk, "ann", "big"))

    for step in range(80):
        if step % 20 == 0:
            quay.submit(f"b{step}-", 7)
        draw.choice([work, work, crash, kill, resume, resume])()
        quay.silence, quay.refusal = ("no" * (draw.random() < 0.1) for _ in range(2))
        quay.rounds(1, draw.choice([1, 5, 20]))
        assert len(alive()) <= 3 and len(alive("PENDING")) <= 2
        known = {each.job_name for account in pools.load(quay.db) for each in account.allocations}
        assert {quay.orders[job].allocation.job_name for job in alive()} <= known
    quay.silence = quay.refusal = ""
    for _ in range(200):
        if set(quay.jobs().values()) == {"succeeded"} and not pools.load(quay.db)[0].allocations:
            break
        resume()
        work()
        quay.rounds(1, 20)
    assert set(quay.jobs().values()) == {"succeeded"} and alive() == [] and quay.desk.fleet.nodes == {}
