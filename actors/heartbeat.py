"""Both ends of a control link: one writer that is never silent for long, and a reader that minds silence."""

from typing import NoReturn, TypeVar

import trio

from moorage.model.messages import HEARTBEAT_SECONDS, SILENCE_SECONDS, STALL_SECONDS
from moorage.runtime.link import Link, LinkError
from moorage.runtime.mailbox import Mailbox

In = TypeVar("In")
Out = TypeVar("Out")


async def keep_sending(link: Link[In, Out], mailbox: Mailbox[Out]) -> NoReturn:
    while True:
        messages: list[Out] = []
        with trio.move_on_after(HEARTBEAT_SECONDS):
            messages = await mailbox.receive_all()
        with trio.move_on_after(STALL_SECONDS) as stalled:
            await link.send(*messages)
        if stalled.cancelled_caught:
            raise LinkError(f"could not send for {STALL_SECONDS} s")


async def listen(link: Link[In, Out]) -> list[In]:
    """The next messages. Bytes of a large frame that is still arriving count as a sign of life."""
    while True:
        heard = link.connection.received_bytes
        with trio.move_on_after(SILENCE_SECONDS):
            if messages := await link.receive():
                return messages
            continue
        if link.connection.received_bytes == heard:
            raise LinkError(f"heard nothing for {SILENCE_SECONDS} s")
