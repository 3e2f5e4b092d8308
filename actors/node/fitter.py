"""From what a job asks for to the place that it gets: its tools, its grants and its --setup."""

import os
from collections.abc import AsyncIterator, Hashable, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from functools import partial

import trio
from attrs import evolve

from moorage.actors.node.cache import Cache
from moorage.actors.node.courier import Courier
from moorage.actors.node.drivers import Drivers
from moorage.actors.node.lending import Lending
from moorage.actors.node.setups import Setups, prefix_environment
from moorage.actors.seat.guest import open_guest_sandbox, until_stopped
from moorage.actors.seat.job import JobRun
from moorage.actors.seat.place import NotSeatedError, OpenSandbox, Place, open_place
from moorage.actors.seat.proxy import Watcher
from moorage.confinement.interface import Backend, Policy, Tools
from moorage.confinement.tools import discover_tools
from moorage.model.backlog import Attempt, Backlog
from moorage.model.bindings import bind
from moorage.model.credentials import Binding
from moorage.model.files import is_within
from moorage.model.jobs import Outcome
from moorage.model.placement import misfit
from moorage.runtime import paths


def _unfit(detail: str) -> NotSeatedError:
    return NotSeatedError(Outcome("unfit", detail=detail))


class Fitter:
    def __init__(
        self,
        backend: Backend,
        drivers: Drivers,
        backlog: Backlog,
        lending: Lending,
        cache: Cache,
        courier: Courier,
    ) -> None:
        self.setups = Setups(backend, self._open, cache, courier)
        self._backend = backend
        self._drivers = drivers
        self._backlog = backlog
        self._cache = cache
        self._lending = lending
        self._last: tuple[object, Hashable] = None, None

    def key(self, attempt: Attempt) -> Hashable:
        """Equal for jobs that may follow one another in one seat."""
        spec, needs = attempt.spec, attempt.spec.needs
        if spec.image is not None:
            return attempt.id
        if self._last[0] is not spec:
            # A folder that was made anew is not the one that a warm seat has mounted.
            mounted = *self._environ(attempt).get("PATH", "").split(os.pathsep), *needs.read, *needs.write
            tools = tuple(sorted(spec.tool_env.items())), needs.tools, tuple(map(_inode, mounted))
            grants = spec.exec_written, spec.net, needs.read, needs.write, spec.secrets, spec.setup
            self._last = spec, (attempt.user, tools, grants, spec.setup_variables)
        if spec.secret_hosts:  # The seat's proxy holds the values that it was made with.
            return self._last[1], attempt.gpus, spec.secret_hosts, tuple(sorted(attempt.secrets.items()))
        return self._last[1], attempt.gpus

    @asynccontextmanager
    async def open_place(
        self, job: JobRun, bindings: Sequence[Binding] = (), watcher: Watcher | None = None
    ) -> AsyncIterator[Place]:
        """`bindings` are on top of those of the spec's own secrets."""
        spec = job.attempt.spec
        bindings = *bindings, *bind(spec, job.attempt.secrets)[0]
        async with nullcontext() if spec.image is None else until_stopped(job):
            if spec.image is not None:
                await self._drivers.measure(spec.image.kind)
                if objection := misfit(spec.needs, self._backlog.offer):
                    raise _unfit(objection)
            policy = await trio.to_thread.run_sync(self._policy, job.attempt)
            if spec.setup is not None:
                policy = evolve(policy, prefix=await self.setups.prefix_for(job, policy))
            policy, for_agent = evolve(policy, workspace=spec.session), bool(spec.setup and spec.setup.agent)
            async with self._open(job, policy, spec.net, bindings, watcher, for_agent=for_agent) as place:
                yield place

    @asynccontextmanager
    async def _open(
        self,
        job: JobRun,
        policy: Policy,
        grants: Sequence[str],
        bindings: Sequence[Binding] = (),
        watcher: Watcher | None = None,
        *,
        for_agent: bool = False,
    ) -> AsyncIterator[Place]:
        """An agent's prefix holds its own packages, where the project's runtimes must not look or install."""
        settings = self._lending.settings
        open_sandbox: OpenSandbox = self._backend.open_sandbox
        if (image := job.attempt.spec.image) is not None:
            driver = await self._drivers.get(image.kind)
            open_sandbox = partial(open_guest_sandbox, driver, self._cache, job, settings.node_memory)
        async with open_place(
            open_sandbox,
            policy,
            grants,
            settings.node_share_net,
            settings.node_memory,
            bindings=bindings,
            watcher=watcher,
        ) as place:
            if policy.prefix is not None and place.sandbox.prefix_path is not None and not for_agent:
                place.env.update(prefix_environment(policy, place.sandbox.prefix_path))
            yield place

    def _environ(self, attempt: Attempt) -> Mapping[str, str]:
        return (self._lending.owners_tools and attempt.spec.tool_env) or os.environ

    def _tools(self, attempt: Attempt) -> Tools:
        tools = discover_tools(self._environ(attempt), self._lending.private)
        for name in attempt.spec.needs.tools:
            if not self._backend.has_tool(tools, name):
                raise _unfit(f"it --needs {name}, which the node lacks")
        return tools

    def _policy(self, attempt: Attempt) -> Policy:
        offer, needs, image = self._backlog.offer, attempt.spec.needs, attempt.spec.image
        measurement = offer.guests[image.kind].measurement if image else offer.measurement
        assert measurement is not None
        return Policy(
            Tools() if image else self._tools(attempt),
            attempt.spec.exec_written,
            network=measurement.controls["net_allowlist"].level == "enforced",
            read=tuple(_real(path, offer.share_read + offer.share_write) for path in needs.read),
            write=tuple(_real(path, offer.share_write) for path in needs.write),
            gpus=tuple(self._lending.lent(self._backend.gpus)[index].id for index in attempt.gpus),
        )


def _real(path: str, shares: Sequence[str]) -> str:
    real = paths.realpath(path)
    if not is_within(real, *shares):
        raise _unfit(f"{path} is a link out of what the node's owner shares")
    if real != path:
        raise _unfit(f"{path} goes through a link on the node; grant and use {real} instead")
    return os.path.normpath(real)


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except (OSError, ValueError):
        return None
