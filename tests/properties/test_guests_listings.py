"""The filters of listings take short cuts. Whatever has happened, each finds what the whole list has."""

from typing import get_args

from hypothesis import given
from hypothesis import strategies as st

from moorage.actors.coordinator.record import listings, views
from moorage.actors.coordinator.record.ids import resolve
from moorage.model.jobs import Outcome, Spec
from moorage.model.messages import Started
from moorage.web.api import batches
from tests.actors.coordinator.test_reads import walk
from tests.properties.budgets import budget
from tests.simulator.office import LEASE_SECONDS, PASSED, Office

JOBS = 6
IDS = {"a": "000000000001", "b": "000000000002", "c": "000000000003"}
STEPS = st.tuples(
    st.sampled_from(["start", "pass", "pass", "fail", "cancel", "retry", "lose"]),
    st.sampled_from("aabc"),
    st.integers(0, JOBS),
)
UNSUCCESSFUL = "failed", "cancelled", "lost"


def take(office, deed, name, index):
    target, job = resolve(office.db, IDS[name] + f".{index}" * bool(index)), f"{name}{index}"
    if deed == "cancel":
        office.turn(lambda desk: desk.cancel("ann", target.id))
    elif deed == "retry":
        office.turn(lambda desk: desk.retry("ann", target.id, target.batch["round"], Spec((name,))))
    elif deed == "lose":
        office.drop("A")
        office.wait(2 * LEASE_SECONDS)
        office.join("A", 4, instance=str(office.now))
    elif job in office.attempts and deed == "start":
        office.say("A", Started((office.attempts[job],)))
    elif job in office.attempts:
        office.finish("A", job, PASSED if deed == "pass" else Outcome("exit", 1))


def batch_is(batch, state):
    if state == "unsuccessful":
        return any(batch[each] for each in UNSUCCESSFUL)
    return batch["finished"] is None if state == "unfinished" else batch["state"] == state


@budget(15)
@given(st.lists(STEPS, min_size=4, max_size=20))
def test_each_filter_and_count_agrees_with_the_whole_list(steps):
    office = Office(audited=False, now=1)
    office.join("A", 4)
    office.submit("a", JOBS)
    office.submit("b", JOBS, at_most_once=True)
    office.submit("c", JOBS, after=(IDS["a"],))
    for step in steps:
        take(office, *step)
    db, states = office.db, get_args(views.State)

    def batches_in(state):
        return walk(lambda before: listings.batches(db, 0, before, 2, state), "batches")

    def jobs_in(batch, state):
        return walk(lambda after: batches._jobs(office.desk.fleet, batch["id"], after, 2, state, db), "jobs")

    for state in *states, "unsuccessful", "unfinished":
        assert batches_in(state) == [batch for batch in batches_in(None) if batch_is(batch, state)]
    for batch in batches_in(None):
        every = jobs_in(batch, None)
        assert jobs_in(batch, "unsuccessful") == [job for job in every if job["state"] in UNSUCCESSFUL]
        for state in states:
            assert jobs_in(batch, state) == [job for job in every if job["state"] == state]
            alike = ("waiting", "queued") if state == "queued" else (state,)
            assert batch.get(state) in (None, sum(job["state"] in alike for job in every))
        results = views.results(db, resolve(db, batch["id"]), 0)["results"]
        assert {job["id"] for job in results} == {job["id"] for job in every if job["seq"]}
