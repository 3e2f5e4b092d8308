"""The container driver. In its folder:

    images/NAME/root    an image, unpacked
    run/kit             the keeper's kit
    run/HASH.tar        the probe's image
    run/N               one guest's /tmp; for a job, also its work, its HOME and what it wrote to its root

All of `run` goes with the driver, or with the next one's sweep.
"""

import itertools
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import trio
from attrs import evolve

from moorage.confinement.interface import Backend, GrantError, Policy, SandboxError, Terms, Tools
from moorage.confinement.linux import wire
from moorage.confinement.linux.backend import LinuxBackend
from moorage.confinement.linux.lodging.node import open_lodging
from moorage.confinement.linux.sandbox import LinuxSandbox
from moorage.confinement.posix.workspaces import check_name
from moorage.guests.container.engine import Engine, answer
from moorage.guests.container.finding import find_engine
from moorage.guests.container.guest import Container
from moorage.guests.container.images import Images
from moorage.guests.container.inside.plan import ENGINE_TASKS, KIT, SYSTEM_PATH, Plan
from moorage.guests.container.inside.podman import DISK
from moorage.guests.container.kit import build_kit, keeper_command
from moorage.guests.container.measure import measure, order_trial
from moorage.guests.interface import ABANDONED, GuestError, Order
from moorage.model.guests import Hosting
from moorage.model.settings import Settings

_START_SECONDS = 300
_PLAIN_ENV = {
    "PATH": SYSTEM_PATH,
    "USER": "root",
    "LOGNAME": "root",
    "LANG": "C.UTF-8",
}


@asynccontextmanager
async def open_driver(
    folder: Path, backend: Backend, settings: Settings
) -> AsyncIterator["Containers | _Unable"]:
    folder = Path(os.path.realpath(folder))
    try:
        if not isinstance(backend, LinuxBackend) or backend.intended.tier != "namespaces":
            raise SandboxError("the node has no user namespaces; `moorage doctor` there gives the fix")
        engine = await trio.to_thread.run_sync(find_engine, backend, folder)
    except SandboxError as error:
        unable = _Unable(str(error))
    else:
        driver = Containers(folder, backend, engine, settings)
        try:
            await driver.prepare()
            yield driver
        finally:
            await driver.sweep()
        return
    yield unable


class _Unable:
    def __init__(self, obstacle: str) -> None:
        self._obstacle = obstacle

    async def measure(self) -> Hosting:
        return Hosting(self._obstacle)

    def open_guest(self, policy: Policy, order: Order) -> AsyncExitStack:
        raise GrantError(f"No container can run: {self._obstacle}.")

    async def discard(self, workspace: str) -> None:
        await trio.lowlevel.checkpoint()


class Containers:
    def __init__(self, folder: Path, backend: LinuxBackend, engine: Engine, settings: Settings) -> None:
        self._folder, self._run, self._backend, self._engine = folder, folder / "run", backend, engine
        self._images = Images(folder / "images", engine, settings.node_registries)
        self._numbers = itertools.count(1)
        self._python: list[str] = []
        self._in_use: set[str] = set()

    async def prepare(self) -> None:
        await self.sweep()
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self._folder / "images").mkdir(mode=0o700, exist_ok=True)
            self._run.mkdir(mode=0o700)
            await self._images.prune(self._run)
            self._python = await trio.to_thread.run_sync(build_kit, self._run / "kit")
            self._trial = await order_trial(self._python, self._run)
        except OSError as error:
            raise SandboxError(f"The containers' folder could not be prepared: {error}") from error

    async def sweep(self) -> None:
        """The back end has ended the stewards of an earlier life, which bear its name."""
        try:
            await self._engine.sweep()
            for folder in (self._run, *self._backend.prefixes.glob(f"*{ABANDONED}")):
                await self._engine.remove(folder)
        except OSError as error:
            raise SandboxError(f"What containers left could not be removed: {error}") from error

    async def measure(self) -> Hosting:
        return await measure(self._engine, self.open_guest, self._trial)

    @asynccontextmanager
    async def open_guest(self, policy: Policy, order: Order) -> AsyncIterator[Container]:
        if policy.gpus:
            raise GrantError("A container cannot be given a GPU. Run the work with --env host.")
        if policy.workspace in self._in_use:
            raise SandboxError(f"The workspace {policy.workspace} is in another container. Stop that first.")
        async with AsyncExitStack() as stack:
            if policy.workspace:
                self._in_use.add(policy.workspace)
                stack.callback(self._in_use.remove, policy.workspace)
            try:
                guest = await self._start(stack, evolve(policy, tools=Tools()), order)
            except OSError as error:
                raise SandboxError(f"A container could not be made: {error}") from error
            yield guest

    async def discard(self, workspace: str) -> None:
        check_name(workspace)
        if workspace in self._in_use:
            raise SandboxError(f"The workspace {workspace} is in use. Stop its container first.")
        folder = self._backend.workspaces / workspace
        if (folder / DISK).exists():
            try:
                await self._engine.forget("root", str(folder))
                # All of it: after a crash, the work folder too may hold files of the container's other users.
                await self._engine.remove(folder)
            except OSError as error:
                raise SandboxError(f"The container of {workspace} could not be removed: {error}") from error

    async def _start(self, stack: AsyncExitStack, policy: Policy, order: Order) -> Container:
        seat = await stack.enter_async_context(self._backend.open_plan(policy, ENGINE_TASKS))
        (folder := self._run / str(next(self._numbers))).mkdir()
        stack.push_async_callback(self._engine.remove, folder)
        source, env = await stack.enter_async_context(self._images.open(order, folder))
        plan = self._plan(seat, order, folder, source, env)
        link = await stack.enter_async_context(self._engine.open_steward(plan))
        with trio.move_on_after(_START_SECONDS) as starting:
            await link.receive_listener()
            try:
                await answer(link)
            except GuestError as error:
                # The engine gave up. That is the image's fault only if it can start another.
                if order.image == self._trial.image:
                    raise SandboxError(str(error)) from None
                async with self.open_guest(Policy(), self._trial):
                    raise
        if starting.cancelled_caught:
            raise SandboxError(f"{self._engine.title} started no container within {_START_SECONDS} s.")
        sandbox = LinuxSandbox(plan, link)
        terms = Terms({}, order.cpus, order.memory_bytes, order.disk_bytes)
        lodging = await stack.enter_async_context(open_lodging(sandbox, terms))
        return Container(sandbox, lodging, evolve(order.image.facts, env=env))

    def _plan(
        self, seat: wire.Plan, order: Order, folder: Path, source: str, image_env: dict[str, str]
    ) -> Plan:
        workspace = Path(seat.workspace or folder)
        for name in (DISK,) if seat.workspace else (DISK, "work", "home"):
            self._engine.make_folder(workspace / name)
        self._engine.make_folder(folder / "tmp", 0o1777)
        env = _PLAIN_ENV | ({} if self._engine.ids else {"APT_CONFIG": f"{KIT}/apt.conf"}) | image_env
        env.pop("HOME", None)
        if seat.prefix:
            env |= {"MOORAGE_PREFIX": seat.prefix[1], "PATH": f"{seat.prefix[1]}/bin:{env['PATH']}"}
        own = {"folder": str(folder), "workspace": str(workspace), "env": env, "source": source}
        entry = f"/dev/.{os.urandom(12).hex()}"
        return self._engine.plan(
            **vars(seat) | own,
            kit=str(self._run / "kit"),
            entry=entry,
            keeper=keeper_command(self._python, entry),
            building=order.build is not None,
            cpus=order.cpus,
            memory_bytes=order.memory_bytes,
            lasting=bool(seat.workspace),
        )
