"""Typed, bounded mailboxes, and the two ways to use one: tell and ask.

A mailbox outlives any one run of its actor, so those who hold it need no new address after a restart. It
is open only while the actor runs. When the actor ends, what was queued is dropped and every unanswered
ask fails at once: nobody waits on the dead.
"""

from collections import deque
from typing import Any, Generic, Protocol, Self, TypeVar

import trio

M = TypeVar("M")
M_contra = TypeVar("M_contra", contravariant=True)
R = TypeVar("R")


class ActorDownError(Exception):
    """The actor is not running, or ended before it answered. It may or may not have acted."""


class MailboxFullError(Exception):
    """The actor is not keeping up. The message was not delivered."""


class Address(Protocol[M_contra]):
    """The sending side of a mailbox."""

    async def tell(self, message: M_contra) -> None: ...

    def tell_nowait(self, message: M_contra) -> None: ...

    def _watch(self, request: "Request[Any]") -> None: ...

    def _unwatch(self, request: "Request[Any]") -> None: ...


class Request(Generic[R]):
    """Base class of a message that is answered with an `R`. Each instance is asked once."""

    _answered: trio.Event
    _value: R
    _error: Exception | None

    @property
    def settled(self) -> bool:
        """Whether it was answered, or the asker has stopped waiting."""
        return self._answered.is_set()

    async def ask(self: Self, address: Address[Self]) -> R:
        self._answered = trio.Event()
        address._watch(self)
        try:
            await address.tell(self)
            await self._answered.wait()
        finally:
            address._unwatch(self)
            self._answered.set()
        if self._error is not None:
            raise self._error
        return self._value

    def reply(self, value: R) -> None:
        if not self._answered.is_set():
            self._value, self._error = value, None
            self._answered.set()

    def refuse(self, error: Exception) -> None:
        """Raise `error` in the asker, and leave the actor running."""
        if not self._answered.is_set():
            self._error = error
            self._answered.set()


class Mailbox(Generic[M]):
    def __init__(self, name: str, capacity: int) -> None:
        if capacity < 1:
            raise ValueError("a mailbox needs room for at least one message")
        self.name = name
        self.capacity = capacity
        self._open = False
        self._messages: deque[M] = deque()
        self._unanswered: dict[int, Request[Any]] = {}
        self._senders = trio.lowlevel.ParkingLot()
        self._receivers = trio.lowlevel.ParkingLot()

    def __len__(self) -> int:
        return len(self._messages)

    def tell_nowait(self, message: M) -> None:
        if not self._open:
            raise ActorDownError(f"{self.name} is not running")
        if len(self._messages) >= self.capacity:
            raise MailboxFullError(f"{self.name} has {self.capacity} messages waiting")
        self._messages.append(message)
        self._receivers.unpark_all()

    async def tell(self, message: M) -> None:
        """Deliver `message`, waiting for room. If this is cancelled, it was not delivered."""
        await trio.lowlevel.checkpoint()
        while self._open and len(self._messages) >= self.capacity:
            await self._senders.park()
        self.tell_nowait(message)

    async def receive(self) -> M:
        await self._wait()
        self._senders.unpark_all()
        return self._messages.popleft()

    async def receive_all(self) -> list[M]:
        """Everything that is waiting, and at least one message: for actors that work in batches."""
        await self._wait()
        messages = list(self._messages)
        self._messages.clear()
        self._senders.unpark_all()
        return messages

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> M:
        return await self.receive()

    async def _wait(self) -> None:
        if self._messages:
            await trio.lowlevel.checkpoint()
        while not self._messages:
            await self._receivers.park()

    def _watch(self, request: Request[Any]) -> None:
        self._unanswered[id(request)] = request

    def _unwatch(self, request: Request[Any]) -> None:
        del self._unanswered[id(request)]

    def _start(self) -> None:
        if self._open:
            raise RuntimeError(f"the mailbox of {self.name} already has an actor")
        self._open = True

    def _stop(self) -> None:
        self._open = False
        self._messages.clear()
        self._senders.unpark_all()
        for request in self._unanswered.values():
            request.refuse(ActorDownError(f"{self.name} ended before it answered"))
