"""The guard on a mock clock, with this machine's real memory. The battery is a double."""

import math
import threading
from contextlib import asynccontextmanager
from types import SimpleNamespace

import psutil
import pytest
import trio
import trio.testing

from moorage.actors.node.guard import Guard
from moorage.model import protection
from moorage.model.owner_rules import OwnerRules
from moorage.model.protection import RUN, Stance
from moorage.runtime.supervisor import Child, open_supervisor

HOLD = Stance("hold", protection.LOW_MEMORY)


class Node:
    def __init__(self, jobs, rules):
        self.jobs = jobs
        self._tell, self.heard = trio.open_memory_channel(math.inf)
        self.guard = Guard(rules, self._tell.send, self._shed, lambda: self.jobs > 0)

    async def _shed(self):
        self.jobs -= 1
        await self._tell.send(("shed", trio.current_time()))


@asynccontextmanager
async def open_node(jobs, **rules):
    node = Node(jobs, OwnerRules(**rules))
    async with open_supervisor() as supervisor:
        await supervisor.start(Child("guard", node.guard.run))
        yield node


@pytest.fixture
def battery(monkeypatch):
    battery = SimpleNamespace(percent=80, power_plugged=True)
    monkeypatch.setattr(psutil, "sensors_battery", lambda: battery)
    return battery


@pytest.fixture
def readings(monkeypatch):
    """When memory was read."""
    times, read = [], psutil.virtual_memory
    monkeypatch.setattr(psutil, "virtual_memory", lambda: times.append(trio.current_time()) or read())
    return times


async def test_the_first_stance_is_reported_before_the_guard_is_ready(battery):
    battery.power_plugged = False
    async with open_node(0, on_battery=False) as node:
        assert node.heard.receive_nowait() == Stance("freeze", protection.ON_BATTERY)


async def test_each_change_of_stance_is_reported_once(battery, autojump_clock):
    async with open_node(0, on_battery=False, evict_after=60) as node:
        assert await node.heard.receive() == RUN
        battery.power_plugged = False
        assert await node.heard.receive() == Stance("freeze", protection.ON_BATTERY)
        assert await node.heard.receive() == Stance("evict", protection.ON_BATTERY)
        battery.power_plugged = True
        assert await node.heard.receive() == RUN


async def test_low_memory_holds_and_then_sheds_each_job_after_a_pause(autojump_clock):
    async with open_node(2, keep_free=psutil.virtual_memory().available * 7 // 5) as node:
        assert [await node.heard.receive() for _ in range(3)] == [HOLD, ("shed", 10), ("shed", 15)]
        await trio.sleep(60)
        assert node.jobs == 0


async def test_the_node_is_told_to_hold_before_it_sheds(autojump_clock):
    async with open_node(1, keep_free=psutil.virtual_memory().available * 4) as node:
        assert [await node.heard.receive() for _ in range(2)] == [HOLD, ("shed", 0)]


async def test_memory_is_read_only_while_the_node_has_work(readings, autojump_clock):
    async with open_node(0) as node:
        await trio.sleep(3600)
        assert readings == [0]
        node.jobs = 1
        node.guard.wake()
        await trio.sleep(0.9)
        assert readings == [0, 3600, 3600.25, 3600.5, 3600.75]
        node.jobs = 0
        await trio.sleep(3600)
        assert readings[5:] == [3601]


async def test_many_short_jobs_do_not_cause_a_reading_each(readings, autojump_clock):
    async with open_node(1) as node:
        for _ in range(90):
            node.guard.wake()
            await trio.sleep(0.01)
        assert len(readings) == 4


async def test_a_sensor_that_hangs_stops_neither_the_memory_guard_nor_shutdown(
    battery, monkeypatch, autojump_clock
):
    release, stuck, token = threading.Event(), trio.Event(), trio.lowlevel.current_trio_token()

    def hang():
        token.run_sync_soon(stuck.set)
        release.wait()

    try:
        async with open_node(0, on_battery=False, keep_free=psutil.virtual_memory().available * 4) as node:
            monkeypatch.setattr(psutil, "sensors_battery", hang)
            await stuck.wait()
            node.jobs = 1
            node.guard.wake()
            await trio.testing.wait_all_tasks_blocked()
            assert node.jobs == 0
    finally:
        release.set()
