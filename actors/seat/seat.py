"""The seat actor: it owns one warm sandbox, and runs the jobs that it is told to, one at a time."""

import logging
from collections.abc import Callable, Hashable

import trio
from attrs import frozen

from moorage.actors.seat.job import JobRun
from moorage.confinement.interface import Backend, Policy, SandboxError
from moorage.model.errors import MoorageError
from moorage.model.jobs import Outcome
from moorage.runtime.actor import Actor
from moorage.runtime.mailbox import Address, Mailbox
from moorage.runtime.packs import BlobError

log = logging.getLogger(__name__)


@frozen
class Done:
    seat: "Seat"
    job: JobRun
    outcome: Outcome
    reusable: bool = True


class Seat:
    def __init__(
        self,
        key: Hashable,
        first: JobRun,
        backend: Backend,
        policy: Callable[[], Policy],
        parent: Address[Done],
    ) -> None:
        """`key` stands for the user and the grants: only work with an equal key may follow in this seat."""
        self.key = key
        self.mailbox: Mailbox[JobRun | None] = Mailbox("a seat", 1)
        """After each Done: the next job, or None to close."""
        self._first: JobRun | None = first
        self._backend = backend
        self._policy = policy
        self._parent = parent

    async def run(self, me: Actor) -> None:
        me.ready()
        job, self._first = self._first, None
        try:
            policy = await trio.to_thread.run_sync(self._policy)
            async with self._backend.open_sandbox(policy) as sandbox:
                while job is not None:
                    done = Done(self, job, await job.run(sandbox))
                    job = None
                    await self._parent.tell(done)
                    job = await self.mailbox.receive()
        except Exception as error:
            if job is None:
                raise
            expected = isinstance(error, SandboxError | OSError | BlobError | MoorageError)
            log.error("a seat broke: %s", error, exc_info=not expected)
            outcome = Outcome("node_fault", detail=f"the node could not run it: {error}"[:2000])
            await self._parent.tell(Done(self, job, outcome, reusable=False))
