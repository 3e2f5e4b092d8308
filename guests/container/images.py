"""The images that this node has unpacked, each once, and those that it pulls for a build."""

import json
import os
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from moorage.confinement.interface import GrantError
from moorage.guests.container.engine import Engine
from moorage.guests.container.inside.plan import PULLED_ROOT, PULLED_SETTINGS
from moorage.guests.interface import GuestError, Order
from moorage.model.builds import whole_reference
from moorage.model.errors import UsageError
from moorage.model.files import is_digest
from moorage.model.guests import ROOT_FILE, Image

UNUSED_SECONDS = 14 * 86400
MAX_UNUSED = 8

_FORMAT = 1
_PULLED = "pulled-"
_PULL_SECONDS = 3600
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class Images:
    def __init__(self, folder: Path, engine: Engine, registries: tuple[str, ...]) -> None:
        self._folder, self._engine, self._registries = folder, engine, registries
        self._users: Counter[str] = Counter()
        self._locks: dict[str, trio.Lock] = {}

    @asynccontextmanager
    async def open(self, order: Order, scratch: Path) -> AsyncIterator[tuple[str, dict[str, str]]]:
        """Yield what the engine starts it from, and its variables. `scratch` is the guest's own folder."""
        name = f"{_PULLED}{os.urandom(8).hex()}" if order.image.reference else self._name_of(order.image)
        self._users[name] += 1
        try:
            async with self._locks.setdefault(name, trio.Lock()):
                env = order.image.facts.env
                if not (source := await self._engine.find(self._folder / name)):
                    env = await self._import(order, name, scratch) | env
                    source = await self._engine.find(self._folder / name)
            assert source
            os.utime(self._folder / name)
            yield source, env
        finally:
            self._users[name] -= 1
            if not self._users[name]:
                del self._users[name], self._locks[name]
            if order.image.reference and (self._folder / name).exists():
                await self._remove(name, scratch)

    async def prune(self, scratch: Path) -> None:
        found = sorted(((path.stat().st_mtime, path.name) for path in self._folder.iterdir()), reverse=True)
        unused = [(used, name) for used, name in found if name not in self._users]
        for rank, (used, name) in enumerate(unused):
            stale = rank >= MAX_UNUSED or used < time.time() - UNUSED_SECONDS or name.startswith(_PULLED)
            if stale and name not in self._users and (self._folder / name).exists():
                await self._remove(name, scratch)

    def _name_of(self, image: Image) -> str:
        if not is_digest(digest := image.files.get(ROOT_FILE, "")):
            raise GuestError(f"it is not a container's image: it has no {ROOT_FILE}")
        # Its files belong to the container's users, so it is of no use once those are others.
        owners = (*(self._engine.backend.owner or ()), *(self._engine.ids or ()))
        return "-".join(map(str, (self._engine.kind, _FORMAT, digest, *owners)))

    async def _remove(self, name: str, scratch: Path) -> None:
        path = (self._folder / name).rename(scratch / name)  # At once, so no guest finds it half removed.
        await self._engine.forget("image", name)
        await self._engine.remove(path)

    async def _import(self, order: Order, name: str, scratch: Path) -> dict[str, str]:
        """Return the variables that a registry's image sets."""
        pulled = self._engine.make_folder(scratch / "pulled")
        if order.image.reference:
            env, source = await self._pull(order, pulled), str(pulled / PULLED_ROOT)
        else:
            env, source = {}, await order.fetch(order.image.files[ROOT_FILE])
            await order.say(f"Unpacking the image {order.image.name}, once for this node")
        await self.prune(scratch)
        (draft := scratch / "draft").mkdir()
        await self._engine.unpack(source, draft, name)
        draft.rename(self._folder / name)
        await self._engine.remove(pulled)
        return env

    async def _pull(self, order: Order, folder: Path) -> dict[str, str]:
        if order.build is None:
            raise GuestError("only a build can start from a registry's image; import it first")
        try:
            reference = whole_reference(order.image.reference)
        except UsageError as error:
            raise GuestError(str(error)) from None
        if (registry := reference.partition("/")[0]) not in self._registries:
            raise GrantError(
                f"This node pulls no image from {registry}. Add it to node.registries in its config.toml."
            )
        await order.say(f"Pulling {reference}")
        await self._engine.chore("pull", folder, _PULL_SECONDS, source=reference)
        return _read_settings(folder / PULLED_SETTINGS)


def _read_settings(path: Path) -> dict[str, str]:
    (image,) = json.loads(path.read_bytes())
    wanted = "linux", _ARCHITECTURES.get(os.uname().machine)
    if (found := (image.get("Os"), image.get("Architecture"))) != wanted:
        raise GuestError("it is for {}/{}, and the node is {}/{}".format(*found, *wanted))
    pairs = (line.partition("=") for line in (image.get("Config") or {}).get("Env") or ())
    return {name: value for name, equals, value in pairs if name and equals and "\0" not in name + value}
