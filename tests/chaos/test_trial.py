"""`bin/chaos` itself, at a small size."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.commands import ROOT, eventually
from tests.leftovers import leftovers

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("means")]


@contextmanager
def chaos(folder, flags):
    command, env = [sys.executable, "-m", "tests.chaos", *flags.split()], os.environ | {"TMPDIR": str(folder)}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=env, **output) as process:
        try:
            yield process
        finally:
            process.terminate()


def loop_devices_in(folder):
    found = []
    for file in Path("/sys/block").glob("loop*/loop/backing_file"):
        with suppress(OSError):
            found += [file] if folder.name in file.read_text() else []
    return found


@pytest.mark.timeout(420)  # The faults alone last over a minute, and a hang takes 90 s to be reported.
def test_a_batch_rides_through_every_kind_of_fault(tmp_path):
    with chaos(tmp_path, "--jobs 2000 --nodes 3 --faults 15") as process:
        report = process.stdout.read()
        assert process.wait() == 0, report
    assert report.count(" done: ") == 15 and list(tmp_path.iterdir()) == []


def test_a_run_that_is_interrupted_with_a_disk_frozen_leaves_nothing(tmp_path):
    with chaos(tmp_path, "--jobs 100 --nodes 1 --faults 15") as process:
        assert "frozen disk under a node" in process.stdout.readline()
        (folder,) = tmp_path.iterdir()
        made = psutil.Process(process.pid).children(recursive=True)
        assert len(loop_devices_in(folder)) == 2
        process.send_signal(signal.SIGINT)
        assert "interrupted" in process.stdout.read() and process.wait() == 1
    assert [each for each in made if each.is_running()] == []
    assert leftovers(folder / "node1/joined/seats") == list(tmp_path.iterdir()) == []
    eventually(lambda: not loop_devices_in(folder))
