"""`--setup`: run once per node, confined, into a prefix that later jobs get read-only.

A prefix counts only once its marker is beside it, and the marker is written only after the prefix is on
the disk. So one that a crash or a power cut left half made is made again.
"""

import glob
import hashlib
import os
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from weakref import WeakValueDictionary

import trio
from attrs import evolve

from moorage.actors.node.cache import Cache
from moorage.actors.node.courier import Courier
from moorage.actors.seat.job import JobRun
from moorage.actors.seat.place import NotSeatedError, Place
from moorage.confinement import trees
from moorage.confinement.interface import Backend, Policy, Tools
from moorage.confinement.tools import SYSTEM_PATH
from moorage.guests.interface import ABANDONED
from moorage.model import powershell
from moorage.model.backlog import Attempt
from moorage.model.jobs import INLINE_LOG_BYTES, Job, Log, Needs, Outcome, Spec
from moorage.runtime import system
from moorage.runtime.actor import tidy_in_thread
from moorage.runtime.files import write_whole

SETUP_SECONDS = 3 * 3600
UNUSED_SECONDS = 30 * 86400
"""A prefix that no job has used for so long goes at the node's next start."""
FAILURES = 100

_MARKER = ".done"
_SYSTEM_TOOLS = Tools(env=(("PATH", os.pathsep.join(SYSTEM_PATH)),))

OpenPlace = Callable[[JobRun, Policy, Sequence[str]], AbstractAsyncContextManager[Place]]


def prefix_environment(policy: Policy, path: str) -> dict[str, str]:
    """So that the usual package managers install into the prefix, and their runtimes look there."""
    env = {"PYTHONUSERBASE": path, "NODE_PATH": f"{path}/lib/node_modules{os.pathsep}{path}/node_modules"}
    if policy.prefix_writable:
        env |= {"PIP_BREAK_SYSTEM_PACKAGES": "1", "NPM_CONFIG_PREFIX": path, "CARGO_INSTALL_ROOT": path}
        env["GOBIN"] = f"{path}/bin"
        # Elsewhere pip turns to the user base by itself, and this would forbid its --target.
        folders = dict(policy.tools.env).get("PATH", "").split(os.pathsep)
        first = next((folder for folder in folders if os.path.exists(f"{folder}/python3")), None)
        if first and os.path.exists(f"{first}/../pyvenv.cfg"):
            env |= {"PIP_PREFIX": path, "PIP_IGNORE_INSTALLED": "1"}
    elif packages := glob.glob("lib/python*/site-packages", root_dir=policy.prefix):
        env["PYTHONPATH"] = os.pathsep.join(f"{path}/{folder}" for folder in sorted(packages))
    return env


def _remove(prefix: Path) -> None:
    try:
        trees.remove(str(prefix))
    except PermissionError:
        prefix.rename(prefix.with_name(os.urandom(12).hex() + ABANDONED))


class Setups:
    def __init__(self, backend: Backend, open_place: OpenPlace, cache: Cache, courier: Courier) -> None:
        self._backend = backend
        self._open_place = open_place
        self._cache = cache
        self._courier = courier
        self._running: WeakValueDictionary[Path, trio.Lock] = WeakValueDictionary()
        self._failures: dict[tuple[Path, str, int], Outcome] = {}
        """Each stands for one round of one batch, so that a retry tries afresh."""

    async def sweep(self) -> None:
        def sweep() -> None:
            for marker in self._backend.prefixes.glob(f"*{_MARKER}"):
                if marker.stat().st_mtime < time.time() - UNUSED_SECONDS:
                    marker.unlink()
            for prefix in self._backend.prefixes.glob("*/"):
                if prefix.is_dir() and not prefix.with_suffix(_MARKER).exists():
                    _remove(prefix)

        await trio.to_thread.run_sync(sweep)

    async def prefix_for(self, job: JobRun, policy: Policy) -> Path:
        attempt, setup = job.attempt, job.attempt.spec.setup
        assert setup is not None
        if setup.agent:
            policy = Policy(_SYSTEM_TOOLS, network=policy.network)
        # The tools are part of it, for what was built for one Python is no use to another.
        tools = sorted(image.files.items()) if (image := attempt.spec.image) else policy.tools.env
        identity = repr((attempt.user, setup.command, attempt.spec.setup_variables, setup.tree, tools))
        prefixes = await trio.to_thread.run_sync(lambda: self._backend.prefixes)  # Asking makes the folder.
        prefix = prefixes / hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:24]
        key = prefix, attempt.batch, attempt.round
        with job.chore():
            async with self._running.setdefault(prefix, trio.Lock()):
                if key in self._failures:
                    raise NotSeatedError(self._failures[key])
                if (marker := prefix.with_suffix(_MARKER)).exists():
                    await trio.to_thread.run_sync(marker.touch)
                elif failure := await self._run(job, policy, prefix):
                    self._failures[key] = Outcome("setup", detail=failure.detail, refusals=failure.refusals)
                    for old in list(self._failures)[:-FAILURES]:
                        del self._failures[old]
                    raise NotSeatedError(failure)
        if job.stopped:
            raise NotSeatedError(job.stopped)
        return prefix

    async def _run(self, job: JobRun, policy: Policy, prefix: Path) -> Outcome | None:
        """Returns how it failed, if it did."""
        given, setup = job.attempt, job.attempt.spec.setup
        assert setup is not None
        needs = Needs(given.spec.needs.cpus or 1)
        env, cwd = ({}, "") if setup.agent or given.spec.module else (given.spec.env, given.spec.cwd)
        command: tuple[str, ...] = "/bin/sh", "-c", setup.command
        if given.spec.has_powershell_setup:
            command = *powershell.COMMAND, powershell.script_of(setup.command)
        spec = Spec(command, env, cwd, setup.tree, needs=needs)
        attempt = Attempt(
            given.id, given.batch, 0, given.user, evolve(spec, timeout_seconds=SETUP_SECONDS), Job(), 0
        )
        job.after(run := JobRun(attempt, self._cache, self._courier, lambda _: None))
        marker = prefix.with_suffix(_MARKER)
        try:
            await trio.to_thread.run_sync(self._make, prefix)
            writable = evolve(policy, prefix=prefix, prefix_writable=True, exec_written=True, write=())
            async with self._open_place(job, writable, setup.net) as place:
                outcome = await run.run(place, keep_files=False)
            if not outcome.succeeded:
                return self._failure(outcome, given.spec)
            await trio.to_thread.run_sync(system.sync_tree, prefix)
            await trio.to_thread.run_sync(write_whole, marker, b"1\n")
            return None
        finally:
            self._cache.unpin(run.pins)
            if not marker.exists() and prefix.exists():
                await tidy_in_thread(_remove, prefix)

    def _make(self, prefix: Path) -> None:
        if prefix.exists():
            _remove(prefix)
        prefix.mkdir()
        prefix.chmod(0o755)
        trees.give(prefix, self._backend.owner)

    def _failure(self, outcome: Outcome, spec: Spec) -> Outcome:
        stdout, stderr = (
            self._cache.blobs.tail(log.digest, INLINE_LOG_BYTES) if log.digest else log.data
            for log in (outcome.stdout, outcome.stderr)
        )
        last = (stderr or stdout).decode(errors="replace").strip().rpartition("\n")[2][:300]
        how = outcome.detail or f"it exited with code {outcome.exit_code}"
        what, grant = "--setup", "--setup-net"
        if spec.module:
            what, grant = "the module's setup", "to its grants.setup_net"
        elif spec.setup and spec.setup.agent:
            what, grant = f"installing {spec.setup.agent}", "to its install.net"
        refusals = tuple(text.replace("--allow-net", grant) for text in outcome.refusals)
        detail = f"{what} failed: {'; '.join(filter(None, [how, last, *refusals[:1]]))}"
        logs = Log(len(stdout), stdout), Log(len(stderr), stderr)
        return Outcome("setup", None, detail, stdout=logs[0], stderr=logs[1], refusals=refusals)
