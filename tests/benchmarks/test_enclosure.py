import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import enclosure
from benchmarks.contestants import CONTESTANTS, PEERS_PYTHON, available
from benchmarks.run import Run
from tests.commands import ROOT, need

pytestmark = pytest.mark.slow

PRELUDE = """
import json, os, pathlib, psutil
from benchmarks import contestants, enclosure, figures, homes, meter, run
run = run.Run(pathlib.Path.home())
"""


def enclosed(script):
    """Returns the exit code, and the JSON that the script printed."""
    if obstacle := enclosure.obstacle():
        assert not os.environ.get("CI"), obstacle
        pytest.skip(obstacle)
    outer = "import sys; from benchmarks import enclosure; sys.exit(enclosure.run(sys.argv[1:]))"
    command = [sys.executable, "-c", outer, sys.executable, "-c", PRELUDE + script]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    return done.returncode, json.loads(done.stdout)


def test_inside_there_is_only_loopback_and_no_other_process():
    script = "print(json.dumps([enclosure.is_inside(), len(psutil.pids()), list(psutil.net_if_addrs())]))"
    assert enclosed(script) == (0, [True, 2, ["lo"]])


def test_outside_no_peer_is_offered(tmp_path):
    assert available(Run(tmp_path), *CONTESTANTS) == ["moorage"]


def test_a_run_that_is_killed_had_the_usual_confinement_and_leaves_nothing(alone):
    code, (tier, scratch, cgroups) = enclosed("""
with homes.open_private(run) as home:
    home("run", "--", "true")
    cgroups = [note.read_text() for note in home.path.rglob("cgroup")]
    assert all(map(os.path.isdir, cgroups))
    print(json.dumps([run.facts["moorage"]["tier"], str(run.scratch), cgroups]), flush=True)
    os.kill(os.getpid(), 9)
""")
    assert code == 137
    assert tier == alone.json("status")["nodes"][0]["tier"]
    assert len(cgroups) == len(list(alone.home.rglob("cgroup")))
    assert [path for path in (scratch, *cgroups) if Path(path).exists()] == []


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.exhaustive] if each.needs == str(PEERS_PYTHON) else [])
        for name, each in CONTESTANTS.items()
    ],
)
def test_a_contestant_runs_each_job_with_its_item_and_one_failure_is_a_wrong_result(name):
    need(CONTESTANTS[name].needs)
    _, verdicts = enclosed(f"""
verdicts = []
try:
    with contestants.CONTESTANTS[{name!r}].open(run) as session:
        for items in ["1", "1", "1"], ["1", "0", "1"]:
            session.map(meter.Meter(), "/usr/bin/expr", items)
            verdicts.append("right")
except figures.WrongResult:
    verdicts.append("wrong")
print(json.dumps(verdicts))
""")
    assert verdicts == ["right", "wrong"]
