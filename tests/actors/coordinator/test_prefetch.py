"""A real desk and a real backlog, some way apart, in simulated time."""

import pytest

from moorage.actors.coordinator.record.database import atomically
from moorage.model.backlog import Backlog
from moorage.model.jobs import Outcome
from moorage.model.messages import Assign
from tests.simulator.office import Channel, Office
from tests.simulator.scenario import offer
from tests.simulator.world import World

COMMIT_SECONDS = 0.01
BETWEEN_JOBS_SECONDS = 0.0004


def waits(slots, jobs, job_seconds, distance_seconds):
    """How often a slot found nothing to start, from the first prefetch until the last job was handed out."""
    world, office, backlog = World(0), Office(audited=False), Backlog(offer(slots), "i")
    received, starved = [], []

    def turn(action):
        with atomically(office.db):
            action()
            messages = office.desk.finish_turn().messages
        for _, message in messages:
            if isinstance(message, Assign):
                world.after(COMMIT_SECONDS + distance_seconds, take, message)

    def take(assign):
        received.extend(assign.jobs)
        backlog.assign(assign, world.now)
        proceed()

    def end(attempt):
        backlog.vacate(attempt)
        backlog.finish(attempt, Outcome("exit", 0, wall_seconds=job_seconds), world.now)
        if slots < len(received) < jobs and not backlog.queue:
            starved.append(attempt)
        proceed()

    def proceed():
        while attempt := backlog.start_next(world.now):
            world.after(job_seconds + BETWEEN_JOBS_SECONDS, end, attempt.id)
        if news := backlog.news(world.now):
            world.after(distance_seconds, turn, lambda: office.desk.heard(office.desk.channels["A"], news))
        if backlog.running and world.now < (deadline := backlog.deadline()) < world.now + job_seconds:
            world.at(deadline, proceed)

    office.submit("a", jobs)
    channel = Channel("A")
    turn(lambda: office.desk.node_up(channel, backlog.hello(0, 0)))
    world.run(1000)
    assert set(office.jobs().values()) == {"succeeded"}
    return len(starved)


@pytest.mark.parametrize("distance_seconds", [0, 0.05])
@pytest.mark.parametrize("slots", [1, 2])
@pytest.mark.parametrize(("jobs", "job_seconds"), [(2000, 0.0006), (40, 0.1)], ids=["instant", "tenth"])
def test_a_slot_never_waits_for_the_coordinator(slots, jobs, job_seconds, distance_seconds):
    assert waits(slots, jobs, job_seconds, distance_seconds) == 0


def test_a_node_much_further_away_does_wait():
    assert waits(2, 2000, 0.0006, 0.2) > 0
