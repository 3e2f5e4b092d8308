"""Which seat a job gets: a warm one built for the same user, grants and tools, or else a new one."""

import math
import os
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from pathlib import Path

import trio

from moorage.actors.seat.job import JobRun
from moorage.actors.seat.seat import Done, Seat
from moorage.confinement.interface import Backend, Policy
from moorage.confinement.tools import discover_tools
from moorage.model.backlog import Attempt
from moorage.runtime.mailbox import Address
from moorage.runtime.supervisor import Child, Supervisor

IDLE_SECONDS = 60


class Seating:
    def __init__(
        self,
        supervisor: Supervisor,
        backend: Backend,
        parent: Address[Done],
        private: Sequence[Path],
        *,
        spare: int,
        owners_tools: bool,
    ) -> None:
        """With `owners_tools`, work comes from this machine's own user, and gets the tools of their shell."""
        self._supervisor = supervisor
        self._backend = backend
        self._parent = parent
        self._private = private
        self._spare = spare
        self._owners_tools = owners_tools
        self._idle: dict[Seat, float] = {}
        """With the time at which each closes, soonest first."""
        self._last: tuple[object, Hashable] = None, None

    def seat(self, job: JobRun) -> None:
        key = self._key(job.attempt)
        if warm := next((seat for seat in reversed(self._idle) if seat.key == key), None):
            del self._idle[warm]
            warm.mailbox.tell_nowait(job)
            return
        policy = partial(self._policy, self._environ(job.attempt), job.attempt.spec.exec_written)
        seat = Seat(key, job, self._backend, policy, self._parent)
        self._supervisor.start_soon(Child("seat", seat.run, seat.mailbox, restart="temporary"))

    def vacate(self, seat: Seat) -> None:
        self._idle[seat] = trio.current_time() + IDLE_SECONDS

    def deadline(self) -> float:
        return next(iter(self._idle.values()), math.inf)

    def close_idle(self, now: float) -> None:
        while len(self._idle) > self._spare or self.deadline() <= now:
            del self._idle[seat := next(iter(self._idle))]
            seat.mailbox.tell_nowait(None)

    def _environ(self, attempt: Attempt) -> Mapping[str, str]:
        return (self._owners_tools and attempt.spec.tool_env) or os.environ

    def _key(self, attempt: Attempt) -> Hashable:
        if self._last[0] is not attempt.spec:
            environ = self._environ(attempt)
            # A folder of tools that was made anew is not the one that a warm seat has mounted.
            folders = tuple(_inode(folder) for folder in environ.get("PATH", "").split(os.pathsep))
            tools = tuple(sorted(attempt.spec.tool_env.items())) if self._owners_tools else ()
            self._last = attempt.spec, (attempt.user, attempt.spec.exec_written, tools, folders)
        return self._last[1]

    def _policy(self, environ: Mapping[str, str], exec_written: bool) -> Policy:
        return Policy(discover_tools(environ, self._private), exec_written)


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except (OSError, ValueError):
        return None
