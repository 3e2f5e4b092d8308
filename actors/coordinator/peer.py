"""One node's control connection. It vets what the node says, and passes it to the scheduler."""

import logging
import time
from collections.abc import Callable

import trio
from attrs import evolve

from moorage.actors.coordinator.agenda import Heard, NodeDown, NodeUp
from moorage.actors.coordinator.desk import Terms
from moorage.actors.coordinator.line import Line
from moorage.actors.coordinator.record import refs
from moorage.actors.coordinator.scheduler import Scheduler
from moorage.actors.heartbeat import Pulse
from moorage.model.checks import check_hello, check_outcome
from moorage.model.errors import MoorageError
from moorage.model.jobs import Outcome
from moorage.model.messages import (
    PROTOCOL,
    Finished,
    FromNode,
    Hello,
    Output,
    Refused,
    ToNode,
    Tree,
    Welcome,
    Whereabouts,
)
from moorage.runtime.actor import become, ungrouped
from moorage.runtime.blobs import BlobStore
from moorage.runtime.codec import Codec
from moorage.runtime.link import Connection, Link, LinkError
from moorage.runtime.mailbox import ActorDownError

log = logging.getLogger(__name__)

FAREWELL_SECONDS = 30

_FROM_NODE: Codec[FromNode] = Codec(FromNode)
_TO_NODE: Codec[ToNode] = Codec(ToNode)


async def attend_node(
    connection: Connection,
    line: Line,
    scheduler: Scheduler,
    terms: Terms,
    whereabouts: Callable[[], Whereabouts],
) -> None:
    pulse = Pulse(terms.lease_seconds)
    link = Link(connection, _FROM_NODE, _TO_NODE)
    hello, *early = await pulse.listen(link)
    if early or not isinstance(hello, Hello):
        raise LinkError("a node must say Hello first, and by itself")
    try:
        if hello.protocol > PROTOCOL:
            raise MoorageError("this node is newer than the coordinator; upgrade the coordinator first")
        check_hello(hello)
    except MoorageError as error:
        await link.send(Refused(str(error)))
        return
    await link.send(Welcome(PROTOCOL, time.time(), terms.lease_seconds), whereabouts())
    log.info("the node %s is connected, from %s", line.node, connection.address)
    try:
        with line.scope, become("line", line.mailbox), ungrouped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(pulse.keep_sending, link, line.mailbox)
                await scheduler.mailbox.tell(NodeUp(line, hello))
                while True:
                    if messages := await _vet(await pulse.listen(link), line, terms.blobs):
                        await scheduler.mailbox.tell(Heard(line, messages))
        raise LinkError(line.dropped_because)
    except ActorDownError as error:
        raise LinkError(str(error)) from None
    finally:
        log.info("the node %s is disconnected", line.node)
        with trio.move_on_after(FAREWELL_SECONDS, shield=True):
            try:
                await scheduler.mailbox.tell(NodeDown(line))
            except ActorDownError:
                log.debug("the scheduler went before %s did", line.node)


async def _vet(messages: list[FromNode], line: Line, blobs: BlobStore) -> list[FromNode]:
    news: list[FromNode] = []
    with_blobs: dict[int, Finished] = {}
    for message in messages:
        if isinstance(message, Finished):
            if message.outcome.blobs:
                with_blobs[len(news)] = message
            else:
                message = _vetted(message, line, None)
        elif isinstance(message, Output | Tree):
            line.deliver(message)
            continue
        news.append(message)

    def look_in_the_store() -> None:
        for at, result in with_blobs.items():
            news[at] = _vetted(result, line, blobs)

    if with_blobs:
        await trio.to_thread.run_sync(look_in_the_store)
    return news


def _vetted(result: Finished, line: Line, blobs: BlobStore | None) -> Finished:
    try:
        check_outcome(outcome := result.outcome)
        if blobs is not None:
            refs.demand(blobs, outcome.blobs, [outcome.tree])
    except MoorageError as error:
        outcome = Outcome("node_fault", detail=f"{line.node}: {error}"[:1000])
    if not outcome.detail.isascii():  # The record takes only text that is valid Unicode.
        outcome = evolve(outcome, detail=outcome.detail.encode(errors="backslashreplace").decode())
    return result if outcome is result.outcome else Finished(result.attempt, outcome)
