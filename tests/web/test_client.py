import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from moorage import Client, MoorageError, NotFoundError, UsageError


@pytest.fixture
def fleet(shared_home, project, monkeypatch):
    monkeypatch.chdir(project)
    with Client(home=shared_home) as client:
        yield client


def test_run_returns_the_whole_result(fleet):
    result = fleet.run("cat; echo oops >&2; exit 3", shell=True, stdin="x" * 100_000)
    assert (result.exit_code, result.ok, result.stdout, result.stderr) == (3, False, "x" * 100_000, "oops\n")


def test_path_objects_travel_wherever_they_are(fleet, tmp_path):
    paths = [tmp_path / "one", tmp_path / "project" / "two"]
    for path in paths:
        path.write_text(path.name)
    assert {result.index: result.stdout for result in fleet.map(["cat", "{}"], paths)} == {1: "one", 2: "two"}


def test_this_very_python_and_its_packages_work_in_a_job(fleet):
    assert fleet.run([sys.executable, "-c", "import attrs; print('ok')"]).stdout == "ok\n"


def test_results_come_as_they_finish(fleet):
    results = fleet.map(["sleep"], [600, 0])
    first = next(results)
    assert first.item == "0" and fleet.cancel(first.batch) == 1
    assert [result.state for result in results] == ["cancelled"]


def test_rows_fill_columns_and_outputs_come_back(fleet, project):
    rows = [{"name": "a", "n": 1}, {"name": "b", "n": 2}]
    assert all(r.ok for r in fleet.map("echo {n} > {name}.txt", rows, shell=True, outputs=["{name}.txt"]))
    assert (project / "b.txt").read_text() == "2\n"


def test_a_batch_can_be_left_and_taken_up_by_its_id(fleet, project):
    (project / "step.sh").write_text("exit 1")
    batch = fleet.submit(["sh", "step.sh"])
    assert [result.state for result in fleet.wait(batch)] == ["failed"]
    (project / "step.sh").write_text("echo said; echo kept > file")
    assert [result.state for result in fleet.retry(batch)] == ["succeeded"]
    assert b"".join(fleet.logs(batch)) == b"said\n"
    assert fleet.pull(batch, "got") == ["file"]


def test_threads_can_share_a_client(fleet):
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda n: int(fleet.run(["echo", str(n)]).stdout), range(30))) == list(range(30))


def test_mistakes_raise_and_name_their_cause(fleet):
    with pytest.raises(UsageError, match="list of words"):
        fleet.run("echo hello")
    with pytest.raises(UsageError, match="NUL"):
        fleet.run(["echo", "a\0b"])
    with pytest.raises(UsageError, match="longer than the limit"):
        fleet.run(["echo", *["x" * 100_000] * 20])
    with pytest.raises(UsageError, match="no items"):
        fleet.submit(["true"], [])
    with pytest.raises(TypeError, match="memroy"):
        fleet.run(["true"], memroy="1G")
    with pytest.raises(NotFoundError):
        fleet.cancel("abcdefabcdef")
    with pytest.raises(MoorageError, match="999 CPUs"):
        fleet.run(["true"], cpus=999)


def test_the_command_line_loads_none_of_the_daemons_libraries():
    script = "import sys, moorage.cli.main; from moorage import Client; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"trio", "quart", "cattrs", "attrs", "cryptography", "pyroute2", "psutil"}
