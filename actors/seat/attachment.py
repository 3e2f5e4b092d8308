"""A channel's hold on a terminal: its frames in both directions, each within the other side's window."""

import signal

import trio

from moorage.actors.seat.terminal import TAKEN_OVER, Terminal
from moorage.model.channel_limits import BEAT_SECONDS, PIECE_BYTES, SILENCE_SECONDS, STDIN, WINDOW_BYTES
from moorage.model.channels import (
    Ack,
    Attach,
    Close,
    Detach,
    EndOfInput,
    Inward,
    Outward,
    Resize,
    Signal,
    check_size,
)
from moorage.model.errors import MoorageError
from moorage.model.messages import Refused
from moorage.runtime.actor import ungrouped
from moorage.runtime.codec import Codec, DecodeError
from moorage.runtime.link import Link, LinkError

INWARD: Codec[Inward] = Codec(Inward)
OUTWARD: Codec[Outward] = Codec(Outward)

Channel = Link[Inward, Outward]


async def attach(channel: Channel, terminal: Terminal, asked: Attach) -> Refused | None:
    """Returns why it ended, unless the caller asked for that."""
    with terminal.held(asked) as (holder, attached), ungrouped():
        await channel.send(attached)
        attachment = _Attachment(channel, terminal, holder)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(attachment.listen)
            await attachment.speak(attached.offset)
            nursery.cancel_scope.cancel()
    return Refused(TAKEN_OVER, final=True) if terminal.turn != attached.turn else attachment.refusal


class _Attachment:
    def __init__(self, channel: Channel, terminal: Terminal, holder: object) -> None:
        self._channel = channel
        self._terminal = terminal
        self._holder = holder
        self.refusal: Refused | None = None

    @property
    def _over(self) -> bool:
        return self._terminal.holder is not self._holder or self._terminal.closed

    async def speak(self, offset: int) -> None:
        """It is never cancelled in mid-frame, so a refusal can follow."""
        terminal, channel = self._terminal, self._channel
        acknowledged, told_exit, beat = 0, False, trio.current_time() + BEAT_SECONDS

        def room() -> int:
            return min(terminal.output.end, terminal.shown + WINDOW_BYTES, offset + PIECE_BYTES) - offset

        def ending() -> bool:
            return terminal.exit is not None and not told_exit and offset == terminal.output.end

        while True:
            with trio.move_on_at(beat):
                await terminal.until(
                    lambda: self._over or terminal.taken != acknowledged or room() > 0 or ending()  # noqa: B023
                )
            if self._over:
                return
            offset = max(offset, terminal.shown)  # A caller may acknowledge what it has no wish to see.
            if trio.current_time() >= beat:
                beat = trio.current_time() + BEAT_SECONDS
                await channel.send()
            elif terminal.taken != acknowledged:
                acknowledged = terminal.taken
                await channel.send(Ack(acknowledged, terminal.input_closed))
            elif room() > 0:
                frame = terminal.output.frame(offset, room())
                offset += len(frame) - 1
                await channel.connection.send(frame)
            elif terminal.exit and ending():
                told_exit = True
                await channel.send(terminal.exit)

    async def listen(self) -> None:
        while True:
            with trio.move_on_after(SILENCE_SECONDS) as silence:
                frame = await self._channel.connection.receive()
            if silence.cancelled_caught:
                raise LinkError("the caller fell silent")
            try:
                for each in [frame] if isinstance(frame, bytes) else INWARD.decode(frame):
                    if not self._over:
                        self._obey(each)
            except (MoorageError, DecodeError) as error:
                if not self._over:
                    self.refusal = Refused(str(error), final=True)
                    self._terminal.release(0)

    def _obey(self, message: Inward | bytes) -> None:
        terminal = self._terminal
        match message:
            case bytes() if message[:1] == STDIN:
                terminal.type(message[1:])
            case bytes():
                raise MoorageError("a binary frame must start with the stream's number, 0")
            case Ack(offset):
                terminal.acknowledge(offset)
            case Resize(rows, columns):
                check_size(rows, columns)
                terminal.resize(rows, columns)
            case Signal(name, serial):
                terminal.signal(getattr(signal, f"SIG{name}", signal.SIGTERM), serial)  # Windows has few.
            case EndOfInput():
                terminal.end_input()
            case Detach():
                terminal.release(0)
            case Close():
                terminal.close()
            case _:
                raise MoorageError(f"{type(message).__name__} can only be a channel's first message")
