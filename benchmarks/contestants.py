"""Moorage and its peers behind one interface.

A contestant's servers are up only for its own turn, since an idle Ray or Dask takes CPU time from the rest.
"""

import json
import os
import select
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, Protocol

import psutil
from attrs import define, frozen

from benchmarks import enclosure
from benchmarks.figures import WrongResult
from benchmarks.homes import MOORAGE, STOP_SECONDS, Home, open_private
from benchmarks.meter import COMMAND_SECONDS, JOBS, Meter, reaped_seconds
from benchmarks.run import Run, tell

PEERS_PYTHON = enclosure.ROOT / ".venv/peers/bin/python"
TRUE = "/bin/true"


def numbers(count: int) -> list[str]:
    return [str(number) for number in range(1, count + 1)]


def _lines(items: Sequence[str]) -> bytes:
    return "".join(f"{item}\n" for item in items).encode()


class Session(Protocol):
    """A contestant that is ready for work. A job that fails or is missing raises `WrongResult`."""

    def kinds(self) -> dict[str, list[psutil.Process]]: ...

    def map(self, meter: Meter, program: str, items: Sequence[str]) -> float:
        """Run `PROGRAM ITEM` for each item. Returns the seconds until the last result."""


@define
class MoorageSession:
    home: Home
    succeeded: int = 0
    """What the record must hold in the end."""

    def kinds(self) -> dict[str, list[psutil.Process]]:
        return self.home.kinds()

    def map(self, meter: Meter, program: str, items: Sequence[str]) -> float:
        self.succeeded += len(items)
        return meter.run([MOORAGE, "map", "--", program], self.home.env, self.home.work, _lines(items))

    def one_by_one(self, command: list[str], count: int) -> list[float]:
        """The seconds that each took, through a connected client."""
        self.succeeded += count
        seconds = []
        with self.home.client() as client:
            for _ in range(count):
                began = time.perf_counter()
                client.run(command)
                seconds.append(time.perf_counter() - began)
        return seconds


@contextmanager
def open_moorage(run: Run) -> Iterator[MoorageSession]:
    with open_private(run) as home:
        yield (session := MoorageSession(home))
        home.expect(succeeded=session.succeeded)


@frozen
class Launcher:
    """A command that reads items, and exits with 0 only if each one's job did."""

    words: Sequence[str]
    env: dict[str, str]
    folder: Path

    def kinds(self) -> dict[str, list[psutil.Process]]:
        return {}

    def map(self, meter: Meter, program: str, items: Sequence[str]) -> float:
        # Bubblewrap orphans each sandbox, whose time then goes to the enclosure's first process.
        before = reaped_seconds(first := psutil.Process(1))
        seconds = meter.run([*self.words, program], self.env, self.folder, _lines(items), kind="launcher")
        meter.cpu_seconds[JOBS] += reaped_seconds(first) - before
        return seconds


_BUBBLEWRAP = "bwrap --unshare-all --die-with-parent --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp"
_LAUNCHERS = {
    "xargs": "xargs -P{slots} -n1",
    "parallel": "parallel -j{slots} --ungroup",
    "bubblewrap": "xargs -P{slots} -n1 " + _BUBBLEWRAP,
}


@contextmanager
def open_launcher(name: str, run: Run) -> Iterator[Launcher]:
    _refuse_outside(name)
    words = _LAUNCHERS[name].format(slots=run.slots).split()
    version = subprocess.check_output([CONTESTANTS[name].needs, "--version"], env=run.env, text=True)
    run.facts[name] = {"build": f"{version.splitlines()[0]}, as `{' '.join(words)}`"}
    # GNU parallel starts a shell for each job, and this is the quickest.
    yield Launcher(
        words, run.env | ({"PARALLEL_SHELL": "/bin/sh"} if name == "parallel" else {}), run.scratch
    )


@define
class Driver:
    """A scheduler's connected client, in one of the programs in `drivers/`. That does its own timing."""

    name: str
    process: subprocess.Popen[str]
    answers: IO[str]
    log_file: Path
    facts: dict[str, str]
    pids: dict[str, list[int]]

    def kinds(self) -> dict[str, list[psutil.Process]]:
        found: dict[str, list[psutil.Process]] = {"client": [psutil.Process(self.process.pid)]}
        for kind, pids in self.pids.items():
            for pid in pids:
                with suppress(psutil.NoSuchProcess):
                    found.setdefault(kind, []).append(psutil.Process(pid))
        return found

    def map(self, meter: Meter, program: str, items: Sequence[str]) -> float:
        return self._ask([[[program, item] for item in items]])[0]

    def one_by_one(self, command: list[str], count: int) -> list[float]:
        return self._ask([[command]] * count)

    def _ask(self, batches: list[list[list[str]]]) -> list[float]:
        with suppress(BrokenPipeError):
            print(json.dumps(batches), file=self.process.stdin, flush=True)
        ready, _, _ = select.select([self.answers], [], [], COMMAND_SECONDS)
        if not (line := ready and self.answers.readline()):
            raise WrongResult(f"{self.name} did not answer: {self.log_file.read_text()[-3000:]}")
        answer: dict[str, Any] = json.loads(line)
        if answer["succeeded"] != (jobs := sum(map(len, batches))):
            raise WrongResult(f"only {answer['succeeded']} of {self.name}'s {jobs} jobs succeeded")
        self.pids, self.facts["build"] = answer["kinds"], answer["build"]
        return list(answer["seconds"])


@contextmanager
def open_driver(name: str, run: Run, slots: int | None = None) -> Iterator[Driver]:
    """It yields at once, and the first request waits for the scheduler to start."""
    _refuse_outside(name)
    reading, writing = os.pipe()
    with run.folder() as folder, open(reading) as answers, (folder / "log").open("wb") as log:
        given = {"ANSWERS": str(writing), "PYTHONPATH": str(enclosure.ROOT), "TMPDIR": str(folder)}
        process = subprocess.Popen(
            [
                PEERS_PYTHON,
                "-P",
                "-m",
                f"benchmarks.drivers.{name}",
                str(run.slots if slots is None else slots),
            ],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[writing],
            env=run.env | given,
            cwd=folder,
            text=True,
        )
        os.close(writing)
        try:
            facts = run.facts.setdefault(name, {}) if name in CONTESTANTS else {}
            yield Driver(name, process, answers, folder / "log", facts, {})
        finally:
            family = psutil.Process(process.pid).children(recursive=True)
            process.kill()
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.communicate()
            psutil.wait_procs(family, STOP_SECONDS)


def _refuse_outside(name: str) -> None:
    if not enclosure.is_inside():
        raise RuntimeError(f"{name} runs only inside the benchmark's namespaces")


@frozen
class Contestant:
    open: Callable[[Run], AbstractContextManager[Session]]
    needs: str
    """The program without which it cannot run."""
    advice: str
    lacks: str = ""
    share: float = 1
    """Of a large number of jobs, so that a slow one does not draw each round out."""


def _launcher(name: str, program: str, package: str, lacks: str, share: float = 1) -> Contestant:
    return Contestant(partial(open_launcher, name), program, f"apt install {package}", lacks, share)


def _scheduler(name: str, lacks: str) -> Contestant:
    return Contestant(partial(open_driver, name), str(PEERS_PYTHON), "bin/setup peers", lacks)


CONTESTANTS = {
    "moorage": Contestant(open_moorage, MOORAGE, "bin/setup"),
    "xargs": _launcher("xargs", "xargs", "findutils", "No sandbox, no record, no output kept; one machine."),
    "parallel": _launcher("parallel", "parallel", "parallel", "No sandbox, no record, no output kept.", 0.1),
    "bubblewrap": _launcher(
        "bubblewrap", "bwrap", "bubblewrap", "No seccomp, cgroup or record, no output kept; one machine.", 0.1
    ),
    "hyperqueue": _scheduler("hyperqueue", "No sandbox; run with no journal and no output kept."),
    "dask": _scheduler("dask", "No sandbox; results in memory only; run with no TLS and no output kept."),
    "ray": _scheduler("ray", "No sandbox; results in memory only; run with no TLS and no output kept."),
}


def available(run: Run, *names: str) -> list[str]:
    """Those of them that are wanted and can run. It says why another cannot."""
    found = []
    for name in filter(run.wants, names):
        if not shutil.which(CONTESTANTS[name].needs):
            tell(f"  {name} is skipped: it is not installed; get it with `{CONTESTANTS[name].advice}`")
        elif name != "moorage" and not enclosure.is_inside():
            tell(f"  {name} is skipped: peers run only inside the benchmark's namespaces")
        else:
            found.append(name)
    return found


def hyperqueue_queued_bytes(run: Run, tasks: int) -> int | None:
    """The resident memory of HyperQueue's server with so many tasks and no worker; None if it cannot run."""
    if not available(run, "hyperqueue"):
        return None
    with open_driver("hyperqueue", run, slots=0) as driver:
        driver.map(Meter(), TRUE, numbers(tasks))
        return int(driver.kinds()["server"][0].memory_info().rss)
