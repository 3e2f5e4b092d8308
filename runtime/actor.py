"""An actor is a task with a name, a place in a tree that can be inspected, and perhaps a mailbox."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import trio

from moorage.runtime.mailbox import Mailbox

TIDY_SECONDS = 120

_current: ContextVar["Actor | None"] = ContextVar("actor", default=None)


class Actor:
    """One run of an actor, as its own body sees it."""

    __slots__ = ("_children", "_on_ready", "describe", "mailbox", "name", "restarts")

    def __init__(self, name: str, mailbox: Mailbox[Any] | None, restarts: int) -> None:
        self.name = name
        self.mailbox = mailbox
        self.restarts = restarts
        self.describe: Callable[[], dict[str, Any]] = dict
        """Replace this to show the actor's own figures in `statistics`."""
        self._children: dict[Actor, None] = {}
        self._on_ready: Callable[[], None] = lambda: None

    def ready(self) -> None:
        """Say that start-up is over, so that the supervisor goes on to the next child."""
        self._on_ready()

    def statistics(self) -> dict[str, Any]:
        """This actor and all below it, as plain data."""
        return {
            "name": self.name,
            "restarts": self.restarts,
            "mailbox": None
            if self.mailbox is None
            else {"waiting": len(self.mailbox), "capacity": self.mailbox.capacity},
            "detail": self.describe(),
            "children": [child.statistics() for child in self._children],
        }


@contextmanager
def become(name: str, mailbox: Mailbox[Any] | None = None, *, restarts: int = 0) -> Iterator[Actor]:
    """Run the block as a child of the current actor, or as the root of a new tree.

    Supervisors do this for their children. Use it directly for the root, and for a short-lived child
    whose failure is its parent's.
    """
    actor, parent = Actor(name, mailbox, restarts), _current.get()
    if mailbox is not None:
        mailbox._start()
    if parent is not None:
        parent._children[actor] = None
    token = _current.set(actor)
    try:
        yield actor
    finally:
        _current.reset(token)
        if parent is not None:
            del parent._children[actor]
        if mailbox is not None:
            mailbox._stop()


async def tidy_in_thread(work: Callable[..., None], *arguments: object) -> None:
    """Release something, even when cancelled. A stuck disk is given up on, and left to the next sweep."""
    with trio.move_on_after(TIDY_SECONDS, shield=True):
        await trio.to_thread.run_sync(work, *arguments, abandon_on_cancel=True)


@contextmanager
def ungrouped() -> Iterator[None]:
    """Around a nursery: let a lone error out as itself, so that a plain `except` catches it.

    A cancel from outside that came with it does not count: Trio raises that again at the next checkpoint.
    """
    try:
        yield
    except BaseExceptionGroup as group:
        error: BaseException = group.split(trio.Cancelled)[1] or group
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        if error is group:
            raise
        context = error.__context__
        try:
            raise error
        finally:
            error.__context__ = context  # Raising it here put the group in place of what led to it.
