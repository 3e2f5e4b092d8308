"""Where no AppContainer can be had: find out what Job Objects hold, so that `doctor` can say that too.

Only the probe's own job runs here, by the node's own Python and with fixed arguments. No work ever does.
"""

import sys

assert sys.platform == "win32"

from collections.abc import Awaitable, Callable
from contextlib import ExitStack

import trio

from moorage.confinement.interface import Tools
from moorage.confinement.windows import births, calls, commands, probing, reach, seats
from moorage.confinement.windows.jobs import JobObject
from moorage.confinement.windows.pipes import Inlet, Outlet

_TRIAL_SECONDS = 30
_PROCESSES, _STARTED = 2, 3
_MEMORY_MIB, _TAKEN_MIB = 32, 48
_CPUS, _CPU_SLACK = 0.1, 2.5


async def try_job_objects() -> dict[str, str]:
    """For `processes`, `memory` and `cpu`: what was seen."""
    seen = {}

    async def run(name: str, trial: Callable[[], Awaitable[str]]) -> None:
        seen[name] = f"the trial of a Job Object took more than {_TRIAL_SECONDS} s"
        try:
            with trio.move_on_after(_TRIAL_SECONDS):
                seen[name] = await trial()
        except OSError as error:
            seen[name] = f"a Job Object could not be tried: {calls.reason(error)}"

    async with trio.open_nursery() as nursery:
        for name, trial in ("processes", _processes), ("memory", _memory), ("cpu", _cpu):
            nursery.start_soon(run, name, trial)
    return seen


async def _processes() -> str:
    with JobObject(processes=_PROCESSES) as job:
        said = await _probe(job, "processes", count=_STARTED)
        left = len(job.members())
        await job.end()
    killed = f"; it did kill the {left} that were left" if left else ""
    if "refused" in said:
        return f"a Job Object held its limit on processes{killed}"
    taken = f"a Job Object took a limit of {_PROCESSES} processes"
    return f"{taken}, and let the probe's job start {_STARTED} more{killed}"


async def _memory() -> str:
    with JobObject(memory_bytes=_MEMORY_MIB << 20) as job:
        try:
            await _probe(job, "memory", bytes=_TAKEN_MIB << 20)
        except ChildProcessError:
            if job.refused_memory():
                return "a Job Object held its limit on memory"
            raise
    return f"a Job Object took a limit of {_MEMORY_MIB} MiB, and let the probe's job have {_TAKEN_MIB}"


def cap_cpu(job: JobObject) -> str:
    """Why it takes no limit, or nothing."""
    try:
        job.cap_cpu(_CPUS)
    except OSError as error:
        return f"a Job Object takes no CPU limit: {calls.reason(error)}"
    return ""


async def _cpu() -> str:
    with JobObject() as job:
        if refusal := cap_cpu(job):
            return refusal
        share = float((await _probe(job, "cpu"))["share"])
    if share > _CPU_SLACK * _CPUS:
        return f"a Job Object took a limit of {_CPUS} CPUs, and let the probe's job use {share:.2f}"
    return f"in a Job Object with a limit of {_CPUS} CPUs, the probe's job used {share:.2f}"


async def _probe(job: JobObject, trial: str, **given: int) -> dict[str, str]:
    """What the probe's job reported. Raises ChildProcessError unless it ran to its end."""
    words = [f"{name}={value}" for name, value in {"trials": trial, "patience": 0, **given}.items()]
    argv = [reach.own_python(), "-I", "-S", "-c", probing.script(), *words]
    with ExitStack() as stack:
        stack.callback((keys := Inlet()).close)
        stack.callback((output := Outlet()).close)
        stack.callback((errors := Outlet()).close)
        line, env = commands.command_line(argv), seats.plain_environment(Tools())
        streams = [keys.theirs, output.theirs, errors.theirs]
        birth = births.Birth(argv[0], line, env, reach.windows_folder(), [job], streams, console=False)
        child = await trio.to_thread.run_sync(births.create, birth, None, None)
        stack.callback(child.close)
        child.resume()
        status = await child.wait()
        lines = (await output.read()).decode().splitlines() if output.waiting_bytes() else []
    said = dict(line.partition("\t")[::2] for line in lines)
    if "done" not in said:
        raise ChildProcessError(f"the probe's job ended with {status:#x}")
    return said
