"""The reads behind the console: right, and of a cost that does not grow with the record."""

import json
from functools import cache

import pytest

from benchmarks.records import FAILING_EVERY, fill
from moorage.actors.coordinator import why
from moorage.actors.coordinator.record import (
    activity,
    builds,
    images,
    ledger,
    ledger_search,
    listings,
    timeline,
    views,
)
from moorage.actors.coordinator.record.ids import resolve
from moorage.actors.coordinator.record.ledger_search import Search
from moorage.model.errors import UsageError
from moorage.model.jobs import Log, Outcome, Spec
from moorage.model.messages import Started
from tests.simulator.coordinator import open_record
from tests.simulator.office import Office

FAILED = Outcome("exit", 1, wall_seconds=10)
FIRST = "000000000001"


@cache
def filled(batches, jobs):
    db = open_record()
    return db, fill(db, batches, jobs, nodes=30)


@pytest.fixture
def short_stretches(monkeypatch):
    """So that a record of everyday size is far longer than any of them."""
    monkeypatch.setattr(listings, "BATCH_STRETCH", 30)
    monkeypatch.setattr(listings, "STRETCH_PER_JOB", 5)
    monkeypatch.setattr(activity, "RESULT_STRETCH", 50)
    monkeypatch.setattr(timeline, "SAMPLES", 50)
    monkeypatch.setattr(why, "FAILURES", 5)


def failures(db, target):
    return why.failures(db, None, target, why.examples(db, None, target))


READS = {
    "counts": lambda db, target: views.counts(db),
    "unfinished": lambda db, target: listings.unfinished(db, 5),
    "finished": lambda db, target: listings.lately_finished(db, 5),
    "batch search": lambda db, target: listings.batches(db, 0, 0, 5, user="bob", search="absent"),
    "batch by id": lambda db, target: listings.batches(db, 0, 0, 5, search=target.id[:6]),
    "timeline": lambda db, target: timeline.timeline(db, target, 0),
    "why": lambda db, target: (why.waiting(db, None, target), failures(db, target)),
    "attempts": lambda db, target: activity.attempts(db, resolve(db, f"{target.id}.1")),
    "node": lambda db, target: (activity.lately_on(db, "absent", 5), activity.running_on(db, "sim1", 5)),
    "work": lambda db, target: activity.work(db, ["sim1"]),
    "images": lambda db, target: (images.uses(db, "vm:a"), images.is_taken(db, "vm", "a")),
    "builds": lambda db, target: builds.listing(db, 5),
    "verification": lambda db, target: ledger.verify(db, limit=50),
    **{
        f"batches {state}": lambda db, target, state=state: listings.batches(db, 0, 0, 5, state)
        for state in listings._BATCHES_IN
    },
    **{
        f"jobs {state}": lambda db, target, state=state: listings.jobs(db, target, 0, 5, state)
        for state in (*listings._INDEXED, *listings._UNINDEXED)
    },
    **{
        f"ledger {wanted}": lambda db, target, wanted=wanted: ledger_search.search(db, wanted, 0, 5, 50)
        for wanted in (Search(), Search("absent"), Search(kind="node."), Search(by="bob", jobs=False))
    },
    "ledger of a job": lambda db, target: ledger_search.search(db, Search(target=f"{target.id}.1"), 0, 5, 50),
}


def steps(read, batches, jobs):
    db, ids = filled(batches, jobs)
    target, taken = resolve(db, ids[len(ids) // 2]), []
    read(db, target)
    db.set_progress_handler(lambda: taken.append(1), 1)
    read(db, target)
    db.set_progress_handler(None, 1)
    return len(taken)


@pytest.mark.parametrize("shapes", [((1, 500), (1, 5000)), ((250, 5), (1250, 5))], ids=["one", "many"])
def test_no_read_takes_more_steps_as_the_record_grows(short_stretches, shapes):
    costs = {name: [steps(read, *shape) for shape in shapes] for name, read in READS.items()}
    assert {name: cost for name, cost in costs.items() if cost[1] > 1.3 * cost[0] + 150} == {}


def walk(page_at, key):
    found, at = [], 0
    while at is not None:
        page = page_at(at)
        found, at = found + page[key], page["next"]
    return found


@pytest.mark.parametrize("state", [None, "failed", "succeeded", "unsuccessful", "cancelled", "running"])
def test_going_on_finds_every_batch_once(short_stretches, state):
    db, ids = filled(250, 5)
    failed = ids[FAILING_EVERY // 5 - 1 :: FAILING_EVERY // 5]
    wanted = {
        None: ids,
        "failed": failed,
        "unsuccessful": failed,
        "succeeded": [i for i in ids if i not in failed],
    }
    found = walk(lambda before: listings.batches(db, 0, before, 7, state, "ada", "CONVERT {"), "batches")
    assert [batch["id"] for batch in found] == wanted.get(state, [])[::-1]


def test_a_search_for_batches_takes_wildcards_literally_and_finds_an_old_id(short_stretches):
    db, ids = filled(250, 5)
    for text in "%", "c_nvert", "title", "'":
        assert listings.batches(db, 0, 0, 7, search=text)["batches"] == []
    assert [batch["id"] for batch in listings.batches(db, 0, 0, 7, search=ids[0][:6])["batches"]] == ids[:1]


@pytest.mark.parametrize("limit", [1, 2, 5])
def test_a_batch_that_is_found_by_its_id_counts_towards_its_page_and_comes_once(limit):
    office = Office()
    for name in "abc":
        office.submit(name)
    office.db.execute("UPDATE batches SET origin = ?", (json.dumps({"title": f"after {FIRST}"}),))

    def page_at(before):
        page = listings.batches(office.db, 0, before, limit, search=FIRST)
        assert len(page["batches"]) <= limit
        return page

    assert [int(batch["id"]) for batch in walk(page_at, "batches")] == [1, 3, 2]


def test_a_search_that_is_too_long_for_sqlite_is_refused():
    db, _ = filled(250, 5)
    for search in (
        lambda text: listings.batches(db, 0, 0, 7, search=text)["batches"],
        lambda text: ledger_search.search(db, Search(text), 0, 7)["entries"],
    ):
        assert search("😀" * views.TITLE_CHARACTERS) == []
        with pytest.raises(UsageError, match="too long"):
            search("é" * 9000)


@pytest.fixture
def office():
    """Job 1 succeeded, 2 failed, 3 runs, 4 is leased, 30 was cancelled, and the rest are queued."""
    office = Office()
    office.join("A", 2)
    office.submit("a", 40)
    office.now = 20
    office.finish("A", "a1")
    office.finish("A", "a2", FAILED)
    office.say("A", Started((office.attempts["a3"],)))
    office.turn(lambda desk: desk.cancel("ann", f"{FIRST}.30"))
    return office


@pytest.mark.parametrize("state", [*listings._INDEXED, *listings._UNINDEXED])
def test_going_on_finds_every_job_in_a_state_once(short_stretches, office, state):
    target = resolve(office.db, FIRST)
    every = listings.jobs(office.db, target, 0, 100)["jobs"]
    states = ("failed", "cancelled") if state == "unsuccessful" else (state,)
    found = walk(lambda after: listings.jobs(office.db, target, after, 2, state, unread_from=5), "jobs")
    assert len(every) == 40 and found == [job for job in every if state is None or job["state"] in states]


def test_time_left_follows_from_the_rate_so_far(office):
    found = listings.progress(office.db, resolve(office.db, FIRST).batch, now=30)
    assert (found["rate"], found["seconds_left"]) == (2 / 20, 37 / (2 / 20))
    assert listings.progress(office.db, resolve(office.db, FIRST).batch, now=9000)["rate"] is None


def test_a_small_batch_s_timeline_has_each_attempt(office):
    (lane,) = timeline.timeline(office.db, resolve(office.db, FIRST), 25)["lanes"]
    spans = [(span["index"], span["start"], span["end"], span["state"]) for span in lane["spans"]]
    assert spans == [(1, 10, 20, "succeeded"), (2, 10, 20, "failed"), (3, 20, 25, "running")]


def test_a_large_batch_s_timeline_is_bounded_and_accounts_for_all_its_jobs_and_nodes():
    db, (batch,) = filled(1, 5000)
    found = timeline.timeline(db, resolve(db, batch), 0)
    assert found["sampled"] and len(found["lanes"]) <= timeline.LANES
    assert sum(lane["nodes"] for lane in found["lanes"]) == 30
    assert sum(span["count"] for lane in found["lanes"] for span in lane["spans"]) == pytest.approx(
        5000, 0.01
    )


def test_failures_are_counted_truly_beyond_those_that_are_read_and_after_a_retry(short_stretches):
    office = Office()
    office.join("A")
    office.submit("a", 12)
    said = b"No module named x"
    for index in range(1, 13):
        odd = {
            1: Outcome("exit", 2, stderr=Log(len(said), said)),
            2: Outcome("exit", 2),
            12: Outcome("timeout"),
        }
        office.finish("A", f"a{index}", odd.get(index, FAILED))

    def groups():
        return [
            (g["count"], g["cause"], bool(g["guess"]), len(g["jobs"]))
            for g in failures(office.db, resolve(office.db, FIRST))
        ]

    rare = {
        (1, "it exited with code 2", True, 1),
        (1, "it exited with code 2", False, 1),
        (1, "timeout", False, 1),
    }
    assert groups()[0] == (9, "it exited with code 1", False, 3) and set(groups()[1:]) == rare
    office.turn(lambda desk: desk.retry("ann", f"{FIRST}.10", 1, Spec(("a",))))
    assert groups()[0][0] == 8
    office.turn(lambda desk: desk.retry("ann", FIRST, 2, Spec(("a",))))
    assert groups() == []


@pytest.mark.parametrize(
    ("wanted", "test"),
    [
        (Search(kind="job.failed"), lambda entry: entry["kind"] == "job.failed"),
        (Search(jobs=False), lambda entry: entry["kind"] == "batch.submitted"),
        (Search(node="sim1", by="ada"), lambda entry: entry.get("node") == "sim1"),
        (Search("FILLED-12"), lambda entry: "filled-12" in json.dumps(entry)),
        (Search('"kind"'), lambda entry: False),
    ],
)
def test_going_on_finds_every_entry_of_the_ledger_once(wanted, test):
    db, _ = filled(250, 5)
    found = walk(lambda before: ledger_search.search(db, wanted, before, 20, 100), "entries")
    assert found == [entry for entry in ledger.entries(db, 0, 9999) if test(entry)][::-1]


def test_a_search_for_old_work_goes_straight_to_it_and_stops_there():
    db, ids = filled(250, 5)
    for target, count in (ids[100], 6), (f"{ids[100][:8]}.2", 2):
        found = ledger_search.search(db, Search(target=target), 0, 20, 100)
        assert (len(found["entries"]), found["next"]) == (count, None)


def test_a_verification_in_stretches_finds_what_a_whole_one_does():
    db = open_record(filled(1, 500)[0].serialize())

    def in_stretches():
        verdict = ledger.verify(db, limit=100)
        while verdict["remaining"]:
            verdict = ledger.verify(db, after=verdict["head"], limit=100)
        return verdict

    assert in_stretches() == ledger.verify(db) and in_stretches()["entries"] == 501
    db.execute("DELETE FROM ledger WHERE seq = 201")
    assert in_stretches() == ledger.verify(db) and in_stretches()["bad_entry"] == 201
