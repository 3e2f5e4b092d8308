"""What a guest would run over SSH, run in a host sandbox instead, where it costs no emulation."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

import trio
import trio.testing
from attrs import evolve, frozen

from moorage.confinement.backend import open_backend
from moorage.confinement.interface import Command, Lodging, Output, Terms
from moorage.guests.vm.tenants import exit_of
from tests.confinement.jobs import POLICY


@frozen
class HostShell:
    lodging: Lodging
    work: Path
    """Where the test finds the lodging's work folder."""

    def open(self, line):
        return self.lodging.spawn(Command(["sh", "-c", line]))


@asynccontextmanager
async def open_shell(folder: Path, *files: tuple[str, bytes]) -> AsyncIterator[HostShell]:
    async with (
        open_backend(folder / "seats") as backend,
        backend.open_sandbox(evolve(POLICY, scratch=True, files=files)) as sandbox,
        sandbox.lodge(Terms()) as lodging,
    ):
        yield HostShell(lodging, sandbox.workspace / "work")


class Recital:
    """A shell, a lodging and their one tenant, which says these pieces whatever it is told, and exits."""

    def __init__(self, *pieces: bytes) -> None:
        self.stdin = trio.testing.MemorySendStream()
        self._events = [Output("stdout", piece) for piece in pieces if piece]

    def open(self, _):
        return nullcontext(self)

    spawn = open

    async def receive(self):
        await trio.lowlevel.checkpoint()
        return self._events.pop(0) if self._events else exit_of("exit", 0)

    def kill(self):
        self._events.clear()
