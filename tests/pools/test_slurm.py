"""Pools through the real command, against a real Slurm."""

import json
import os
import re
import shlex
import shutil
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil
import pytest

from tests.commands import eventually, need
from tests.fleets import Daemon, Fleet
from tests.pools.cluster import PROGRAMS, Cluster

pytestmark = pytest.mark.slow
exhaustive = pytest.mark.exhaustive


class Site:
    """A cluster, and a coordinator with no node on its login machine."""

    def __init__(self, slurm, fleet):
        self.slurm, self.fleet, self.cli = slurm, fleet, fleet.cli

    def add(self, *flags, name="big", **options):
        return self.cli("pool", "add", name, "--time-limit", "10m", "--idle-timeout", "2s", *flags, **options)

    def show(self):
        return json.loads(self.cli("pool", "show", "big", "--json").stdout)

    def states(self):
        return [each["state"] for each in self.show()["allocations"]]

    def running(self, batch):
        return [job for job in self.cli.lines("jobs", batch) if job["state"] == "running"]

    def why(self, batch):
        return self.cli("why", batch).stdout

    def wait_until_over(self):
        eventually(lambda: set(self.slurm.jobs().values()) <= {"COMPLETED", "CANCELLED", "FAILED"}, 90)
        eventually(lambda: set(self.states()) == {"ended"}, 90)


@pytest.fixture
def new_site(tmp_path, project):
    if os.geteuid():
        assert not os.environ.get("CI"), "CI must run these as root"
        pytest.skip("needs root")
    need(*PROGRAMS)
    with ExitStack() as stack:

        def make(proctrack="pgid", path=None):
            slurm = stack.enter_context(closing(Cluster(tmp_path / "slurm", proctrack)))
            prefix = *slurm.enter, *([f"PATH={path}:{os.environ['PATH']}"] if path else [])
            (folder := tmp_path / "a fleet, 100%j").mkdir()
            return Site(slurm, stack.enter_context(closing(Fleet(folder, project, prefix=prefix))))

        yield make


@pytest.fixture
def site(new_site):
    return new_site()


def test_a_batch_starts_a_node_finishes_on_it_and_the_allocation_ends(site):
    awkward = "it's $(touch x) `touch x` END"
    prepare = f"echo {shlex.quote(awkward)}\r\n#SBATCH --partition=none\n#PBS -q none\nEND=1"
    site.add(
        "--cpus", 2, "--memory", "1G", "--max-nodes", 1, "--label", f"note={awkward}", "--prepare", prepare
    )
    assert site.slurm.jobs() == {}

    batch = site.cli.detach("map", "--on", "pool=big", "--on", f"note={awkward}", "echo", ":::", *range(6))
    results = site.cli.lines("wait", batch)
    assert sorted(job["stdout"] for job in results) == [f"{number}\n" for number in range(6)]
    assert {job["node"] for job in results} == {"big-1"}
    site.wait_until_over()

    shown = site.show()
    assert list(site.slurm.jobs().values()) == ["COMPLETED"]
    assert (shown["measured"]["cpus"], shown["measured"]["memory_bytes"]) == (2, 1 << 30)
    (allocation,) = shown["allocations"]
    assert (allocation["detail"], allocation["failed"]) == ("it was idle for 2s", False)
    output = Path(allocation["output"])
    assert output.read_text().startswith(f"{awkward}\n") and not output.stat().st_mode & 0o077
    assert site.cli.lines("nodes") == [] and list(site.slurm.scratch.iterdir()) == []
    kinds = [kind for kind in site.fleet.kinds() if not kind.startswith(("job.", "batch."))]
    assert kinds == ["pool.added", "allocation.submitted", "node.joined", "node.online", "allocation.ended"]


@pytest.mark.parametrize("proctrack", ["pgid", pytest.param("linuxproc", marks=exhaustive)])
def test_scancel_in_mid_batch_loses_no_job(new_site, proctrack, tmp_path):
    """With linuxproc, as with cgroups, Slurm signals the sandboxed jobs too."""
    site = new_site(proctrack)
    (gate := tmp_path / "gate").mkdir()
    gate.chmod(0o777)
    site.add("--cpus", 2, "--max-nodes", 1, "--share-write", gate)
    script = f"touch {gate}/$1; [ $1 -lt 3 ] || until [ -e {gate}/open ]; do sleep 0.1; done; echo $1"
    batch = site.cli.detach("map", "--allow-write", gate, "--", "sh", "-c", script, "sh", ":::", *range(1, 9))
    eventually(lambda: (gate / "3").exists() and (gate / "4").exists(), 90)

    (first,) = site.slurm.jobs()
    site.slurm.run("scancel", first)
    eventually(lambda: site.slurm.jobs()[first] == "CANCELLED", 60)
    (gate / "open").touch()

    results = sorted(site.cli.lines("wait", batch), key=lambda job: job["index"])
    assert [job["stdout"] for job in results] == [f"{number}\n" for number in range(1, 9)]
    assert [job["node"] for job in results] == ["big-1"] * 2 + ["big-2"] * 6
    assert "node.lost" not in site.fleet.kinds()
    assert "big-1" not in [node["name"] for node in site.cli.lines("nodes")]


@exhaustive
def test_a_refused_sbatch_is_named_at_once_and_later_backs_off(site):
    assert "invalid partition specified: none" in site.add("--", "-p", "none", code=1).stderr
    assert "configuration is not available" in site.add("--cpus", 99, code=1).stderr
    assert site.cli("pool", "list", "--json").stdout == ""

    site.add()
    site.slurm.partition("DRAIN")
    batch = site.cli.detach("run", "true")
    eventually(lambda: site.show()["state"] == "backing_off")
    for text in site.why(batch), site.cli("pool", "show", "big").stdout:
        assert re.search(
            r'`sbatch` said ".*Required partition not available.*"; mend .* tries again in', text
        )

    def refusals():
        return [entry["time"] for entry in site.cli.lines("ledger") if entry["kind"] == "allocation.refused"]

    eventually(lambda: len(refusals()) == 2)
    site.slurm.partition("UP")
    site.cli("wait", batch)
    (first, second), made = refusals(), [e for e in site.cli.lines("ledger") if "slurm_job" in e]
    assert second - first >= 10 and made[0]["time"] - second >= 20
    assert (site.show()["state"], site.show()["detail"]) == ("active", "")


@exhaustive
def test_a_time_limit_that_slurm_accepts_and_would_never_start_is_named(site):
    site.add("--time-limit", "3h")
    batch = site.cli.detach("run", "true")
    eventually(lambda: site.show()["failing"])
    assert re.search(r"Slurm may never start job \d+ \(PartitionTimeLimit\); .* --replace", site.why(batch))
    site.add("--replace")
    site.cli("wait", batch)
    site.wait_until_over()
    assert sorted(site.slurm.jobs().values()) == ["CANCELLED", "COMPLETED"]


@exhaustive
def test_allocations_that_die_before_joining_pause_the_pool_and_their_output_is_told(site):
    site.add("--prepare", "echo no module named cuda >&2; false")
    batch = site.cli.detach("run", "true")
    eventually(lambda: site.show()["state"] == "paused", 120)
    assert list(site.slurm.jobs().values()) == ["FAILED"] * 3
    for text in site.why(batch), site.cli("pool", "show", "big").stdout:
        assert "no module named cuda" in text and "moorage pool resume big" in text
    site.add("--replace")
    site.cli("wait", batch)


@exhaustive
def test_a_job_too_long_for_the_allocation_is_not_taken_and_why_says_so(site):
    site.add("--idle-timeout", "5m")
    submitted = site.cli("run", "--detach", "--timeout", "1h", "true")
    long, words = submitted.stdout.strip(), "its --timeout of 1h would outlast the node, which leaves after"
    assert f"{words} 8m" in submitted.stderr
    assert f"pool big: it submits nothing for this, as {words} 8m" in site.why(long)
    assert site.cli.json("run", "--timeout", "5m", "true")["node"] == "big-1"
    assert f"big-1: {words}" in site.why(long)
    assert site.cli.json("jobs", long)["state"] == "queued" and len(site.slurm.jobs()) == 1
    site.cli("pool", "rm", "big")
    eventually(lambda: list(site.slurm.jobs().values()) == ["COMPLETED"])
    eventually(lambda: site.cli("pool", "list", "--json").stdout == "")
    assert list((site.cli.home / "pools").iterdir()) == []


@exhaustive
def test_a_node_leaves_before_the_time_limit_and_a_job_that_had_all_its_time_fails(site):
    site.add("--time-limit", "1m")
    result = site.cli.json("run", "sleep", 600, code=124)
    assert (result["state"], result["reason"]) == ("failed", "outlasted")
    site.wait_until_over()
    assert list(site.slurm.jobs().values()) == ["COMPLETED"] and list(site.slurm.scratch.iterdir()) == []


@exhaustive
def test_a_node_leaves_before_the_time_limit_with_no_coordinator_too(site):
    site.add("--time-limit", "1m")
    batch = site.cli.detach("run", "sleep", 600)
    eventually(lambda: site.running(batch), 60)
    site.cli("pool", "pause", "big")
    site.fleet.coordinator.kill()
    eventually(lambda: list(site.slurm.jobs().values()) == ["COMPLETED"], 90)
    site.fleet.coordinator.start()
    site.wait_until_over()
    assert site.cli.json("jobs", batch)["state"] == "queued" and site.cli.lines("nodes") == []


@exhaustive
def test_a_node_with_no_work_and_no_coordinator_ends_its_allocation(site, tmp_path):
    """Its program is the real one, with less patience."""
    code = "from moorage.cli import pool_node; pool_node.STRANDED_SECONDS = 0; pool_node.run(0)"
    (program := tmp_path / "impatient").write_text(f"#!/bin/sh\nexec {sys.executable} -c '{code}'\n")
    program.chmod(0o755)
    site.add("--idle-timeout", "20s", "--program", program)
    site.cli("run", "true")
    (allocation,) = site.show()["allocations"]
    site.fleet.coordinator.kill()
    eventually(lambda: list(site.slurm.jobs().values()) == ["COMPLETED"], 90)
    assert "nothing to run, and no link" in Path(allocation["output"]).read_text()
    assert list(site.slurm.scratch.iterdir()) == []


@exhaustive
def test_a_restart_of_the_coordinator_keeps_track_of_queued_and_running_allocations(site):
    site.add("--cpus", 1, "--max-nodes", 1)
    site.slurm.partition("DOWN")
    batch = site.cli.detach("run", "sleep", 8)
    eventually(lambda: "is queued (PartitionDown)" in site.why(batch))
    site.fleet.coordinator.kill()
    site.slurm.partition("UP")
    eventually(lambda: list(site.slurm.jobs().values()) == ["RUNNING"])
    site.fleet.coordinator.start()
    eventually(lambda: site.running(batch), 60)
    site.fleet.coordinator.kill()
    site.fleet.coordinator.start()
    result = site.cli.json("wait", batch)
    assert (result["node"], result["attempts"]) == ("big-1", 1)
    site.wait_until_over()
    assert list(site.slurm.jobs().values()) == ["COMPLETED"]


@exhaustive
def test_a_job_whose_id_died_with_the_coordinator_is_found_and_not_doubled(new_site, tmp_path):
    """The sbatch that it finds first is the real one, with a pause after it."""
    (path := tmp_path / "bin").mkdir()
    hold = f'[ "$1" = --test-only ] || until [ -e {path}/go ]; do sleep 0.1; done'
    (path / "sbatch").write_text(f'#!/bin/sh\n{shutil.which("sbatch")} "$@" || exit\n{hold}\n')
    (path / "sbatch").chmod(0o755)
    site = new_site(path=path)
    site.add("--cpus", 1)
    batch = site.cli.detach("run", "true")
    try:
        eventually(site.slurm.jobs)
        assert site.states() == ["submitting"]
        site.fleet.coordinator.kill()
    finally:
        (path / "go").touch()
    site.fleet.coordinator.start()
    assert site.cli.json("wait", batch)["node"] == "big-1"
    site.wait_until_over()
    assert len(site.slurm.jobs()) == 1


@exhaustive
def test_a_queued_allocation_keeps_its_code_dormant_and_is_withdrawn_alone_when_the_work_goes(site):
    site.slurm.partition("DOWN")
    other = site.slurm.run(
        "sbatch", "--parsable", "-J", "moorage-big", "-o", "/dev/null", "--wrap=true"
    ).strip()
    site.add("--cpus", 1, "--max-queued", 2)
    batch = site.cli.detach("map", "echo", ":::", *range(50))
    eventually(lambda: site.states() == ["queued"] * 2)
    assert "--max-queued 2 is reached" in site.why(batch)

    ours = sorted(site.slurm.jobs().keys() - {other})
    code = re.search(r"moor[a-z0-9]{80,}", site.slurm.run("scontrol", "write", "batch_script", ours[0], "-"))[
        0
    ]
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            assert code not in " ".join(process.cmdline())
    holders = [
        f for f in site.slurm.folder.parent.rglob("*") if f.is_file() and code.encode() in f.read_bytes()
    ]
    assert holders and all(
        f.is_relative_to(site.slurm.folder) and not f.stat().st_mode & 0o077 for f in holders
    )

    early = Daemon(site.fleet.home("early", prefix=site.slurm.enter), "node", "--join", code)
    try:
        eventually(lambda: "Slurm has yet to confirm" in early.log)
        site.cli("cancel", batch)
        assert early.process.wait(60) == 1 and "does not know this join code" in early.log
    finally:
        early.kill()
    eventually(lambda: site.slurm.jobs() == {other: "PENDING", **dict.fromkeys(ours, "CANCELLED")}, 60)
    eventually(lambda: site.states() == ["ended"] * 2)
    assert not site.show()["failing"]


@exhaustive
def test_a_slurm_that_does_not_answer_is_not_taken_for_the_end_of_its_jobs(site):
    site.add("--cpus", 1)
    site.slurm.partition("DOWN")
    batch = site.cli.detach("run", "true")
    eventually(lambda: site.states() == ["queued"])
    site.slurm.stop_controller()
    eventually(lambda: site.show()["state"] == "unanswered", 90)
    assert "Unable to contact slurm controller" in site.why(batch) and site.states() == ["queued"]
    site.slurm.start_controller()
    site.slurm.partition("UP")
    site.cli("wait", batch)
    assert len(site.slurm.jobs()) == 1


@exhaustive
def test_a_killed_node_costs_no_job_and_the_next_removes_its_home(site):
    site.add("--cpus", 1)
    batch = site.cli.detach("run", "sleep", 5)
    eventually(lambda: site.running(batch), 60)
    (node,) = site.slurm.processes("pool node")
    node.kill()
    assert site.cli.json("wait", batch)["node"] == "big-2"
    site.wait_until_over()
    assert list(site.slurm.scratch.iterdir()) == [] and "node.lost" not in site.fleet.kinds()


@exhaustive
def test_work_that_its_nodes_turn_out_unable_to_run_gets_one_allocation(site):
    site.add()
    lacking = site.cli.detach("run", "--needs", "no-such-tool", "true")
    large = site.cli.detach("run", "--cpus", 3, "true")
    eventually(site.states)
    site.wait_until_over()
    assert "it --needs no-such-tool, which the node lacks; a node of it found that" in site.why(lacking)
    assert "it needs 3 CPUs, and the node has 1; a node of it found that" in site.why(large)
    assert site.cli.json("run", "true")["node"] == "big-2" and len(site.slurm.jobs()) == 2


@exhaustive
def test_a_failure_is_held_back_in_case_slurm_caused_it_and_the_coordinators_home_is_hidden(site):
    site.add("--share-read", site.fleet.folder)
    site.fleet.folder.chmod(0o755)
    site.cli.home.chmod(0o755)
    script = f"cd {shlex.quote(str(site.fleet.folder))} && ls -R . >&2; date +%s.%N; exit 3"
    result = site.cli.json("run", "--allow-read", site.fleet.folder, "--shell", script, code=3)
    (entry,) = (entry for entry in site.cli.lines("ledger") if entry["kind"] == "job.failed")
    assert entry["time"] - float(result["stdout"]) >= 0.5
    assert "coordinator.log" in result["stderr"] and "daemon.json" not in result["stderr"]
