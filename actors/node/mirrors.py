"""A copy of a stopped VM's workspace, so that looking at the work need not boot it.

It is made as the session stops, and counts only until its next start. The guest's archive is unpacked, and
later read, in a host sandbox of its own.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from moorage.actors.node.link import Dial
from moorage.actors.seat.attachment import INWARD, OUTWARD
from moorage.actors.seat.channels import relay_run
from moorage.actors.seat.reporter import FROM_SEAT
from moorage.actors.transfer import unless_stalled
from moorage.confinement.interface import Backend, Command, Exit, Lodging, Policy, SandboxError, Tenant, Terms
from moorage.model.channels import Run
from moorage.model.messages import SESSION_PATH, OpenMirror
from moorage.model.session_messages import Enter
from moorage.runtime.files import write_whole
from moorage.runtime.link import Link, LinkError
from moorage.runtime.system import sync_path

log = logging.getLogger(__name__)

MIRROR_SECONDS = 120
MIRROR_BYTES = 16 << 30

_MARKER = "whole"
# Of HOME it takes only the record of how the workspace began.
_PACK = 'mkdir -p "$HOME/.moorage" && cd .. && exec tar -cf - "${OLDPWD##*/}" -C "$HOME" .moorage'
_UNPACK = """
set -e; command -v git >/dev/null
mkdir "$HOME/in"; tar -xpof - -C "$HOME/in"
mv "$HOME/in/.moorage" "$HOME"
find "$HOME"/in/*/ -mindepth 1 -maxdepth 1 -exec mv -t . -- {} +
sync -f .
"""


def _name(session: str) -> str:
    return f"{session}.mirror"


class Mirrors:
    def __init__(self, backend: Backend, dial: Dial) -> None:
        self._backend = backend
        self._dial = dial

    async def spoil(self, session: str) -> None:
        """Before its VM starts."""

        def unmark() -> None:
            with suppress(FileNotFoundError):
                self._marker(session).unlink()
                sync_path(self._marker(session).parent)

        await trio.to_thread.run_sync(unmark)
        with suppress(SandboxError):  # It is being read, and goes the next time.
            await self.remove(session)

    async def remove(self, session: str) -> None:
        await trio.to_thread.run_sync(self._backend.remove_workspace, _name(session))

    async def make(self, session: str, guest: Lodging, disk_bytes: int) -> None:
        """Where this fails there is no mirror, and whoever looks starts the VM."""
        with trio.move_on_after(MIRROR_SECONDS):
            try:
                await self.remove(session)
                async with (
                    self._lodge(session, Terms(disk_bytes=disk_bytes or MIRROR_BYTES)) as mirror,
                    mirror.spawn(Command(["/bin/sh", "-c", _UNPACK])) as unpacker,
                    guest.spawn(Command(["/bin/sh", "-c", _PACK])) as packer,
                ):
                    whole = await _pipe(packer, unpacker)
                if whole:
                    return await trio.to_thread.run_sync(write_whole, self._marker(session), b"1\n")
            except (SandboxError, OSError) as error:
                log.warning("mirroring session %s failed: %s", session, error)
        log.info("session %s has no mirror", session)
        await self.spoil(session)

    async def answer(self, order: OpenMirror) -> None:
        """One command, as a seat would run it. An empty frame first says that there is a mirror."""
        try:
            async with self._dial(SESSION_PATH) as connection:
                await connection.send(FROM_SEAT.encode([Enter("", order.ticket)]))
                if not await self._is_whole(order.session):
                    return
                async with self._lodge(order.session, Terms()) as mirror:
                    if await self._is_whole(order.session):  # From here on it cannot be removed.
                        await connection.send(OUTWARD.encode([]))
                        with unless_stalled():
                            run = await (channel := Link(connection, INWARD, OUTWARD)).receive_one()
                        if isinstance(run, Run):
                            await relay_run(mirror, channel, Command(run.argv, run.env, run.cwd))
        except* (LinkError, SandboxError, OSError) as group:
            log.debug("a look at a mirror ended: %s", group.exceptions[0])

    @asynccontextmanager
    async def _lodge(self, session: str, terms: Terms) -> AsyncIterator[Lodging]:
        async with (
            self._backend.open_sandbox(Policy(workspace=_name(session))) as sandbox,
            sandbox.lodge(terms) as lodging,
        ):
            yield lodging

    def _marker(self, session: str) -> Path:
        return self._backend.workspaces / _name(session) / _MARKER

    async def _is_whole(self, session: str) -> bool:
        return await trio.to_thread.run_sync(self._marker(session).exists)


async def _pipe(source: Tenant, sink: Tenant) -> bool:
    """Returns whether both succeeded."""
    codes = []

    async def drain() -> None:
        while not isinstance(event := await sink.receive(), Exit):
            pass
        codes.append(event.code)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(drain)
        with suppress(trio.BrokenResourceError):
            async with sink.stdin:
                while not isinstance(event := await source.receive(), Exit):
                    if event.stream == "stdout":
                        await sink.stdin.send_all(event.data)
                codes.append(event.code)
    return codes == [0, 0]
