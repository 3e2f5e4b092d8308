"""Which seat a job gets: a warm one built for the same user, grants and tools, or else a new one."""

import math

import trio

from moorage.actors.node.fitter import Fitter
from moorage.actors.seat.job import JobRun
from moorage.actors.seat.seat import Done, Seat
from moorage.runtime.mailbox import Address
from moorage.runtime.supervisor import Child, Supervisor

IDLE_SECONDS = 60


class Seating:
    def __init__(self, supervisor: Supervisor, fitter: Fitter, parent: Address[Done], *, spare: int) -> None:
        self._supervisor = supervisor
        self._fitter = fitter
        self._parent = parent
        self._spare = spare
        self._idle: dict[Seat, float] = {}
        """With the time at which each closes, soonest first."""

    def seat(self, job: JobRun) -> None:
        key = self._fitter.key(job.attempt)
        if warm := next((seat for seat in reversed(self._idle) if seat.key == key), None):
            del self._idle[warm]
            warm.mailbox.tell_nowait(job)
        else:
            seat = Seat(key, job, self._fitter.open_place, self._parent)
            self._supervisor.start_soon(Child("seat", seat.run, seat.mailbox, restart="temporary"))

    def vacate(self, seat: Seat) -> None:
        self._idle[seat] = trio.current_time() + IDLE_SECONDS

    def deadline(self) -> float:
        return next(iter(self._idle.values()), math.inf)

    def close_idle(self, now: float) -> None:
        while len(self._idle) > self._spare or self.deadline() <= now:
            del self._idle[seat := next(iter(self._idle))]
            seat.mailbox.tell_nowait(None)
