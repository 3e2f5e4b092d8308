"""HyperQueue: its server with no journal, one worker, and no files for the tasks' output.

With no slots there is no worker, and tasks are only queued.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import hyperqueue

from benchmarks.drivers.serving import Commands, serve

_SHORTEST_PAUSE_SECONDS = 0.0005
_PAUSE_SHARE = 0.002
"""Of the time waited so far: the most that polling adds to it."""


class _Seen(Exception):
    pass


def _status(client: Any, job: int) -> dict[str, int]:
    """The library's wait sleeps a second between looks, so it is left after the first."""

    def leave(jobs: dict[int, dict[str, int]]) -> None:
        raise _Seen(jobs[job])

    try:
        client.connection.wait_for_jobs([job], leave)
    except _Seen as seen:
        return dict(seen.args[0])
    raise AssertionError("HyperQueue's wait reported nothing")


def _host(slots: int) -> subprocess.Popen[str]:
    """The server, or with slots a worker."""
    script, library = Path(__file__).with_name("hyperqueue_host.py"), hyperqueue.ffi.ffi.__file__
    words = [sys.executable, "-I", "-S", str(script), library, os.getcwd(), str(slots)]
    host = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert host.stdout
    if "ready\n" not in host.stdout:  # The server prints a table first.
        sys.exit(f"HyperQueue's {'worker' if slots else 'server'} did not start")
    return host


def main(slots: int) -> None:
    hosts = {"server": _host(0)} | ({"worker": _host(slots)} if slots else {})
    client = hyperqueue.Client(os.getcwd())

    def work(commands: Commands) -> tuple[float, int]:
        job = hyperqueue.Job(max_fails=None)
        for command in commands:
            job.program(command, stdout=None, stderr=None)
        description = job._build(client)  # Untimed, since the `hq` command would not need Python for it.
        began = time.perf_counter()
        number = client.connection.submit_job(description)
        while not (status := _status(client, number))["completed"] and slots:
            time.sleep(max(_SHORTEST_PAUSE_SECONDS, _PAUSE_SHARE * (time.perf_counter() - began)))
        return time.perf_counter() - began, status["finished" if slots else "total"]

    build = f"HyperQueue {hyperqueue.get_version()}, the server and worker in its Python wheel"
    serve(build, lambda: {kind: [host.pid] for kind, host in hosts.items()}, work)


if __name__ == "__main__":
    main(int(sys.argv[1]))
