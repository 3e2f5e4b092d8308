"""The rest of the coordinator's handle on one node's connection."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio
from attrs import evolve

from moorage.model.messages import Assign, Output, ReadOutput, Refused, ToNode
from moorage.runtime.mailbox import ActorDownError, Mailbox, MailboxFullError

LINE_MESSAGES = 8192
PARTING_SECONDS = 1
ASSIGN_CHARACTERS = 512 << 10


def _parts(assign: Assign) -> Iterator[Assign]:
    """Prefetching is bounded by time alone, so jobs with long commands could add up to more than a frame."""
    start = size = 0
    for at, each in enumerate(assign.jobs):
        if size > ASSIGN_CHARACTERS:
            yield evolve(assign, jobs=assign.jobs[start:at])
            start, size = at, 0
        job = each.job
        size += 100 + sum(map(len, job.words + job.outputs + job.trees))
        size += sum(100 + len(entry.path) + len(entry.source) for entry in job.files)
    yield evolve(assign, jobs=assign.jobs[start:]) if start else assign


class Line:
    def __init__(self, node: str, key: str) -> None:
        self.node = node
        self.key = key
        self.mailbox: Mailbox[ToNode] = Mailbox(f"the link to {node}", LINE_MESSAGES)
        self.scope = trio.CancelScope()
        self.dropped_because = ""
        self._tickets = itertools.count(1)
        self._readers: dict[int, Callable[[Output], None]] = {}

    def send(self, message: ToNode) -> None:
        """Never waits. What is lost with a connection is made good when the node says Hello again."""
        try:
            for part in _parts(message) if isinstance(message, Assign) else [message]:
                self.mailbox.tell_nowait(part)
        except MailboxFullError:
            self.drop("the node is not reading its messages")
        except ActorDownError:
            pass
        if isinstance(message, Refused):
            self.dropped_because = message.reason
            self.scope.deadline = trio.current_time() + PARTING_SECONDS

    def drop(self, reason: str) -> None:
        self.dropped_because = reason
        self.scope.cancel()

    @contextmanager
    def reading(
        self, attempt: str, stdout: int, stderr: int, deliver: Callable[[Output], None]
    ) -> Iterator[None]:
        """Within the block, `deliver` is called if the attempt writes past these offsets."""
        ticket = next(self._tickets)
        self._readers[ticket] = deliver
        try:
            self.send(ReadOutput(ticket, attempt, stdout, stderr))
            yield
        finally:
            del self._readers[ticket]

    def deliver(self, output: Output) -> None:
        if reader := self._readers.get(output.ticket):
            reader(output)
