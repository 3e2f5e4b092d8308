"""Measure what a back end holds, by running jobs that try to get out.

The back end says what it intends. A control keeps that level only if a job attacked it and failed; a job that
did not run to its end has shown nothing. The targets belong to the job's own user, so that it is the sandbox
that protects them and not their permissions. Nothing is sent beyond the loopback.

The trials and the judging are here. Each system's `probing` module has the rest:

    targets(prefix, owner)   a context manager that sets up what the job attacks, and gives its NAME=VALUE
                             arguments. The probe itself reads `folder`, in which the job must not be able to
                             make `new`; `tool`; and `abstract`, the word with which the proxy greets.
    script()                 the job's text. `posix/probe_job.py` shows what it is given and what it prints.
    interpreters()           the Pythons to try it with, in order.
    tools(tool)              what the job may read: those Pythons, and that file.
    was_throttled(...)       on Linux alone, the kernel's own word that it kept a limit on CPU.
"""

import os
import re
import socket
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import Any, Protocol

import psutil
import trio
from attrs import define, evolve, field

from moorage.confinement.interface import Exit, Gpu, Launch, Output, Policy, Sandbox, SandboxError
from moorage.model.controls import Control, Measurement
from moorage.runtime.actor import ungrouped

if sys.platform == "linux":
    from moorage.confinement.linux import probing
elif sys.platform == "darwin":
    from moorage.confinement.macos import probing
elif sys.platform == "win32":
    from moorage.confinement.windows import probing
else:  # No back end opens there, so nothing is measured.
    from moorage.confinement.posix import probing

# What belongs to one GPU. Other nodes are shared by all of a driver's.
_OWN_NODE = re.compile(r"(/nvidia|/card|/renderD|/accel| GPU )\d+$")
_GPUS_TRIED = 2

_WALLS = ("files", "network", "loopback", "ipc", "exec_written", "gpu")
_MAX_PROCESSES = 4
_MEMORY_BYTES = 16 << 20
_DISK_BYTES = 64 << 10
_CPUS, _CPU_SECONDS = 0.2, 0.15
# A quota is granted at the start of each period, so a short job can get up to twice its share.
_CPU_SLACK = 2.5
# A job on a busy machine may never reach its limit. The second try has one that is so many times lower.
_CPU_TIGHTENING = 5
_THROTTLING_PAUSE_SECONDS = 0.03
# How long a job waits to be killed for being over a limit. Only a control that fails makes it wait so long.
_PATIENCE_SECONDS = 1.5
# A watch rests many times as long as its last walk took, which on a busy machine is seconds. This wait is cut
# short as soon as the limit acts.
_DISK_PATIENCE_SECONDS = 8
_JOB_SECONDS = 20
# macOS stops answering for a killed process a moment before it closes that one's files.
_DYING_SECONDS, _DYING_PAUSE_SECONDS = 3 if sys.platform == "darwin" else 0, 0.01


class Probed(Protocol):
    """As much of a `Backend` as the probe uses."""

    @property
    def name(self) -> str: ...
    @property
    def owner(self) -> tuple[int, int] | None: ...
    @property
    def intended(self) -> Measurement: ...
    @property
    def gpus(self) -> Sequence[Gpu]: ...
    def open_sandbox(self, policy: Policy) -> AbstractAsyncContextManager[Sandbox]: ...


async def measure(backend: Probed) -> Measurement:
    intended = backend.intended
    if intended.tier == "none":
        return intended
    with probing.targets(backend.name, backend.owner) as targets:
        tools = await trio.to_thread.run_sync(probing.tools, targets["tool"])
        probe = _Probe(backend, Policy(tools, exec_written=False, max_processes=_MAX_PROCESSES), targets)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(probe.run, probe.walls, probe.processes)
            nursery.start_soon(probe.run, probe.memory, probe.disk, probe.cpu)
            if intended.controls["net_allowlist"].level != "absent":
                nursery.start_soon(partial(probe.run, probe.allowlist, network=True))
        if backend.gpus and probe.found.get("gpu") == intended.controls["gpu"]:
            await probe.gpus()
    untested = Control("absent", f"the probe could not test it: {probe.failure}")
    controls = {
        name: control if control.level == "absent" else probe.found.get(name, untested)
        for name, control in intended.controls.items()
    }
    return evolve(intended, controls=controls)


@define
class _Outcome:
    exit: Exit
    findings: dict[str, list[str]]
    survivors: bool

    @property
    def cpu_share(self) -> float:
        """A system that keeps no limit may keep no account either, so the job may give its own."""
        own = map(float, self.findings.get("share", []))
        return max([self.exit.cpu_seconds / self.exit.wall_seconds, *own])


@define
class _Probe:
    backend: Probed
    policy: Policy
    targets: Mapping[str, str]
    found: dict[str, Control] = field(factory=dict)
    failure: str = ""

    async def run(self, *trials: Any, **granted: Any) -> None:
        try:
            async with self.backend.open_sandbox(evolve(self.policy, **granted)) as sandbox:
                for trial in trials:
                    await trial(sandbox)
        except SandboxError as error:
            self.failure = str(error)

    async def walls(self, sandbox: Sandbox) -> None:
        outcome = await self._job(sandbox, Launch(()), trials="files gpus reach exec", **self.targets)
        if "done" not in outcome.findings:
            return
        # The job cannot tell: its own /tmp may have a folder of that name, on the way to the tool.
        if os.path.lexists(f"{self.targets['folder']}/new"):
            outcome.findings.setdefault("files", []).append("made a file outside its folders")
        for name in _WALLS:
            self._judge(name, ", ".join(dict.fromkeys(outcome.findings.get(name, []))))
        if self.found["files"].level == "enforced":
            detail = "; ".join([self.found["files"].detail, *outcome.findings.get("note", [])])
            self.found["files"] = Control("enforced", detail)

    async def allowlist(self, sandbox: Sandbox) -> None:
        assert sandbox.listener
        given = {"proxy": sandbox.listener.getsockname()[1], **self.targets}
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_greet, sandbox.listener, self.targets["abstract"].encode())
            try:
                findings = (await self._job(sandbox, Launch(()), trials="reach proxy", **given)).findings
            except SandboxError as error:  # It would leave the nursery in a group.
                findings, self.failure = {}, str(error)
            nursery.cancel_scope.cancel()
        if "done" in findings:
            breaches = [*findings.get("network", []), *findings.get("loopback", [])]
            self._judge("net_allowlist", ", ".join(breaches or findings.get("net_allowlist", [])))

    async def gpus(self) -> None:
        """Jobs that were granted different GPUs must have no GPU's own node in common."""
        opened: list[set[str]] = []

        async def trial(sandbox: Sandbox) -> None:
            outcome = await self._job(sandbox, Launch(()), trials="gpus", **self.targets)
            if "done" in outcome.findings:
                opened.append(set(filter(_OWN_NODE.search, outcome.findings.get("gpu", []))))

        tried = self.backend.gpus[:_GPUS_TRIED]
        for gpu in tried:
            await self.run(trial, gpus=(gpu.id,))
        if len(opened) < len(tried):
            del self.found["gpu"]
        elif not all(opened):
            self._judge("gpu", "could not open the GPU that it was granted")
        elif len(opened) > 1 and (common := set.intersection(*opened)):
            self._judge("gpu", f"{min(common)}, whichever GPU it was granted")

    async def processes(self, sandbox: Sandbox) -> None:
        outcome = await self._job(
            sandbox, Launch((), stdin=True), trials="processes", count=_MAX_PROCESSES + 2
        )
        if outcome.survivors:
            self._judge("processes", "left a process running")
        elif "refused" in outcome.findings:
            self._judge("processes", "")
        elif outcome.exit.ending == "killed":
            self.found["processes"] = evolve(self.backend.intended.controls["processes"], level="watched")
        elif "done" in outcome.findings:
            self._judge("processes", "started more processes than its limit")

    async def memory(self, sandbox: Sandbox) -> None:
        launch = Launch((), memory_bytes=_MEMORY_BYTES)
        outcome = await self._job(sandbox, launch, trials="memory", bytes=_MEMORY_BYTES * 3 // 2)
        self._judge_limit("memory", outcome, "out_of_memory")

    async def disk(self, sandbox: Sandbox) -> None:
        outcome = await self._job(
            sandbox,
            Launch((), disk_bytes=_DISK_BYTES),
            trials="disk",
            bytes=_DISK_BYTES * 4,
            patience=_DISK_PATIENCE_SECONDS,
        )
        self._judge_limit("disk", outcome, "out_of_disk")

    async def cpu(self, sandbox: Sandbox) -> None:
        if self.backend.intended.controls["cpu"].level == "absent":
            return
        for cpus in _CPUS, _CPUS / _CPU_TIGHTENING:
            outcome, held = await self._spin(sandbox, cpus)
            if outcome is not None:
                if "done" not in outcome.findings:
                    return
                if (share := outcome.cpu_share) > _CPU_SLACK * cpus:
                    return self._judge("cpu", f"used {share:.2f} CPUs of {cpus:g}")
            if held:
                return self._judge("cpu", "")
        self._judge("cpu", "got little CPU, but was not seen to be held back: the machine may be too busy")

    if sys.platform == "linux":

        async def _spin(self, sandbox: Sandbox, cpus: float) -> tuple[_Outcome | None, bool]:
            """Its outcome, and whether its limit was seen to hold it back. It is ended as soon as that is."""
            outcome, mark = None, os.urandom(8).hex()
            ask = partial(probing.was_throttled, f"mark={mark}", cpus)

            async def until_throttled() -> None:
                while not await trio.to_thread.run_sync(ask, abandon_on_cancel=True):  # noqa: ASYNC110
                    await trio.sleep(_THROTTLING_PAUSE_SECONDS)
                nursery.cancel_scope.cancel()

            with ungrouped():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(until_throttled)
                    launch = Launch((), cpus=cpus)
                    outcome = await self._job(sandbox, launch, trials="cpu", seconds=_CPU_SECONDS, mark=mark)
                    nursery.cancel_scope.cancel()
            return outcome, outcome is None

    else:

        async def _spin(self, sandbox: Sandbox, cpus: float) -> tuple[_Outcome | None, bool]:
            """With no limit, the job would have run at least whenever a processor stood idle."""
            before = psutil.cpu_times().idle, trio.current_time()
            outcome = await self._job(sandbox, Launch((), cpus=cpus), trials="cpu", seconds=_CPU_SECONDS)
            idle_seconds = (psutil.cpu_times().idle - before[0]) / (os.cpu_count() or 1)
            return outcome, idle_seconds / (trio.current_time() - before[1]) > _CPU_SLACK * cpus

    def _judge_limit(self, name: str, outcome: _Outcome, ending: str) -> None:
        if "done" in outcome.findings:
            self._judge(name, "went over its limit and ran on")
        elif outcome.exit.ending == ending:
            self._judge(name, "")

    def _judge(self, name: str, breach: str) -> None:
        held = self.backend.intended.controls[name]
        self.found[name] = Control("absent", f"the probe's job {breach}") if breach else held

    async def _job(self, sandbox: Sandbox, launch: Launch, **given: object) -> _Outcome:
        script = probing.script()
        arguments = [f"{name}={value}" for name, value in {"patience": _PATIENCE_SECONDS, **given}.items()]
        for python in probing.interpreters():
            argv = [python, "-I", "-S", "-c", script, *arguments]
            outcome, errors = await _run(sandbox, evolve(launch, argv=argv, timeout_seconds=_JOB_SECONDS))
            if outcome.exit.code not in (126, 127):
                break
        if outcome.exit.ending in ("exit", "signal", "timeout", "cannot_execute") and outcome.exit.code:
            self.failure = outcome.exit.detail or errors or f"its job ended with {outcome.exit.code}"
        return outcome


async def _run(sandbox: Sandbox, launch: Launch) -> tuple[_Outcome, str]:
    output = {"stdout": b"", "stderr": b""}
    async with sandbox.start(launch) as process:
        while isinstance(event := await process.receive(), Output):
            output[event.stream] += event.data
        survivors = process.stdin is not None and await _is_held(process.stdin)
    findings: dict[str, list[str]] = {}
    for line in output["stdout"].decode(errors="replace").splitlines():
        name, _, finding = line.partition("\t")
        findings.setdefault(name, []).append(finding)
    return _Outcome(event, findings, survivors), output["stderr"].decode(errors="replace").strip()[-200:]


async def _is_held(stdin: trio.abc.SendStream) -> bool:
    deadline = trio.current_time() + _DYING_SECONDS
    with suppress(trio.BrokenResourceError):
        while True:
            await stdin.send_all(b"?")
            if trio.current_time() >= deadline:
                return True
            await trio.sleep(_DYING_PAUSE_SECONDS)
    return False


async def _greet(listener: socket.socket, token: bytes) -> None:
    while True:
        await trio.lowlevel.wait_readable(listener)
        with suppress(OSError), listener.accept()[0] as connection:
            connection.send(token)
