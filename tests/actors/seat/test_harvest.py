"""What is taken of a real work folder, with limits made small enough to reach."""

import itertools
from itertools import islice

import pytest
import trio

from moorage.actors.seat.harvest import Harvest, TooMuchOutputError
from moorage.confinement import workspace
from moorage.confinement.interface import Change
from moorage.model import limits


class Ended:
    def __init__(self, folder):
        self.work, self.scratch, self.listed = folder / "work", folder / "scratch", []
        self.work.mkdir()
        self.scratch.mkdir()
        for number in range(100):
            (self.work / f"{number:0100}").touch()

    def changes(self, limit):
        found = workspace.find_changes(str(self.work), {}, lambda _: False)
        self.listed = [Change(*each) for each in islice(found, limit)]
        return self.listed

    async def harvest(self, *patterns):
        names = itertools.count()
        harvest = Harvest(lambda: self.scratch / str(next(names)))
        await trio.to_thread.run_sync(harvest.gather, self, "", patterns, 0)
        return harvest


async def test_long_paths_are_listed_only_up_to_a_bound_and_then_fail_the_job(tmp_path, monkeypatch):
    job = Ended(tmp_path)
    monkeypatch.setattr(workspace, "LISTED_CHARACTERS", 100 * 100)
    assert (await job.harvest()).tree
    monkeypatch.setattr(workspace, "LISTED_CHARACTERS", 10 * 100)
    with pytest.raises(TooMuchOutputError, match="too long"):
        await job.harvest("*99")
    assert len(job.listed) == 11


async def test_a_list_that_the_coordinator_would_refuse_fails_the_job(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MANIFEST_BYTES", 100 * 100)
    with pytest.raises(TooMuchOutputError, match="too long"):
        await Ended(tmp_path).harvest()


async def test_a_path_that_the_coordinator_would_refuse_fails_the_job(tmp_path):
    """Linux cannot name such a path, but a guest or Windows can report one."""
    job = Ended(tmp_path)
    job.changes = lambda _: [Change("d/" * 2048 + "d", "folder", "", 0o755, 0)]
    with pytest.raises(TooMuchOutputError, match="a path of over 4,096"):
        await job.harvest()
