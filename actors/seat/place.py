"""What a seat gives each job: a sandbox, the proxy that is its only way out, and the variables for both."""

import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial

import trio
from attrs import evolve, frozen

from moorage.actors.seat.proxy import Proxy, Watcher, proxy_environment, trust_environment, trust_files
from moorage.confinement.interface import GrantError, Policy, Sandbox
from moorage.guests.interface import Guest
from moorage.guests.sandbox import GuestSandbox
from moorage.model.credentials import Binding
from moorage.model.jobs import Outcome
from moorage.runtime.supervisor import Child, open_supervisor

OpenSandbox = Callable[[Policy], AbstractAsyncContextManager[Sandbox]]

_SEARCH_PATHS = {"PYTHONPATH", "NODE_PATH"}


class NotSeatedError(Exception):
    """The job ends without having started."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.detail)
        self.outcome = outcome


@frozen
class Place:
    sandbox: Sandbox
    env: dict[str, str]
    memory_cap: int | None
    """For a job that names no limit of its own."""
    proxy: Proxy | None = None
    bindings: Sequence[Binding] = ()

    @property
    def guest(self) -> Guest | None:
        return self.sandbox.guest if isinstance(self.sandbox, GuestSandbox) else None

    @property
    def proxy_port(self) -> int:
        assert self.sandbox.listener is not None
        return int(self.sandbox.listener.getsockname()[1])

    def env_with(self, given: Mapping[str, str]) -> dict[str, str]:
        """The user's variables win, but must not hide what `--setup` installed."""
        both = _SEARCH_PATHS & given.keys() & self.env.keys()
        return {**self.env, **given, **{name: given[name] + os.pathsep + self.env[name] for name in both}}

    def refusals(self) -> tuple[str, ...]:
        """Once a job is dead: cut its connections, and say what it was refused."""
        return tuple(self.proxy.reset()) if self.proxy else ()


@asynccontextmanager
async def open_place(
    open_sandbox: OpenSandbox,
    policy: Policy,
    grants: Sequence[str],
    shared: Sequence[str],
    memory_cap: int | None,
    *,
    bindings: Sequence[Binding] = (),
    watcher: Watcher | None = None,
) -> AsyncIterator[Place]:
    """A job with no grants gets a proxy too, which refuses everything, so that `why` can name the hosts."""
    make_proxy = partial(Proxy, grants, shared, os.environ, bindings=bindings, watcher=watcher)
    if not bindings:
        proxy = make_proxy()
    elif policy.network:
        proxy = await trio.to_thread.run_sync(make_proxy)
        files = await trio.to_thread.run_sync(trust_files, proxy.authority_pem, os.environ)
        policy = evolve(policy, files=(*policy.files, *files))
    else:
        raise GrantError("--secret NAME@HOST needs the control net_allowlist, which the node lacks")
    async with open_sandbox(policy) as sandbox:
        if (listener := sandbox.listener) is None:
            yield Place(sandbox, {}, memory_cap)
            return
        reached = [*grants, *(binding.host for binding in bindings)]
        env = proxy_environment(listener.getsockname()[1], reached)
        # The rest make Java and others talk. A seat that is watched may be granted a host later.
        if not reached and watcher is None:
            env = {name: env[name] for name in ("http_proxy", "https_proxy", "no_proxy")}
        if bindings:
            env |= trust_environment(sandbox.files_path)
            env |= {binding.name: binding.stand_in for binding in bindings}
        async with open_supervisor() as supervisor:
            await supervisor.start(Child("proxy", partial(proxy.run, listener)))
            yield Place(sandbox, env, memory_cap, proxy, bindings)
