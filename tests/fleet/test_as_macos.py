"""The coordinator down its branches for macOS, on Linux. `fsync` stands in for F_FULLFSYNC, and nothing of
Linux's own may be called or imported. That shows that the branches run, and not what a Mac does with them."""

import sys
from contextlib import closing

import pytest

from tests import fleets
from tests.commands import Moorage

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]

_AS_MACOS = """
import fcntl, os, socket, sys
import hypercorn.trio, psutil, quart_trio, trio, uuid

def full_sync(descriptor, command, sync=os.fsync):
    print("flushed", os.readlink(f"/proc/self/fd/{descriptor}"), file=sys.stderr, flush=True)
    sync(descriptor)

sys.platform, fcntl.F_FULLFSYNC, fcntl.fcntl = "darwin", 51, full_sync
del os.fsync, os.fork, os.sched_getaffinity, socket.AF_NETLINK, socket.TCP_USER_TIMEOUT
sys.modules.update(dict.fromkeys(["pyroute2", "moorage.confinement.linux", "moorage.guests.container"]))
from moorage.cli.main import main
main()
"""


def test_a_coordinator_runs_a_job_and_flushes_its_blobs(tmp_path, project, monkeypatch):
    def start(command, *words, start=fleets.Daemon):
        if words[0] == "coordinator":
            command = Moorage(command.home, command.cwd, None)
            command.prefix = [sys.executable, "-P", "-c", _AS_MACOS]
        return start(command, *words)

    monkeypatch.setattr(fleets, "Daemon", start)
    with closing(fleets.Fleet(tmp_path, project)) as fleet:
        fleet.join("one")
        fleet.cli.write("in", "content")
        assert fleet.cli("run", "--", "cat", "in").stdout == "content"
        fleet.cli("backup", "copy")
        assert fleet.cli("console", "--no-open").stdout.startswith("http://localhost")
        flushed = [line for line in fleet.coordinator.log.splitlines() if line.startswith("flushed")]
        assert any("/partial/" in line for line in flushed) and any("/sha256" in line for line in flushed)
