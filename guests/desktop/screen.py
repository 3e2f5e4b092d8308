"""The one VNC client of a display. Screenshots, viewers and recordings are all made from its frames.

The server is the guest's, and so hostile. It may send raw pixels and a new size, and nothing that would have
to be decompressed; no byte of its own goes on to a browser. Pixels are asked for only while they are wanted.
"""

import struct
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial

import trio

from moorage.guests.desktop import wire
from moorage.guests.desktop.frames import PIXEL_BYTES, Box, Frame, blank, painted
from moorage.guests.desktop.wire import DesktopError, Reader
from moorage.runtime.actor import ungrouped

LONGEST_SIDE = 4096
MOST_PIXELS = 2560 * 1600
UPDATE_SCREENS = 3
"""One update may hold so many times the pixels of the screen,"""
UPDATE_ROWS = 1 << 17
"""and its rectangles so many rows together."""
FRAME_SECONDS = 0.04
"""The least rest after any message, so that a server cannot keep the node busy."""
ANSWER_SECONDS = 30

_RECEIVE_BYTES = 256 << 10


def _sized(width: int, height: int) -> Frame:
    if not (0 < width <= LONGEST_SIDE and 0 < height <= LONGEST_SIDE and width * height <= MOST_PIXELS):
        raise DesktopError(f"its screen is {width} by {height}, and may have as many pixels as 2560 by 1600")
    return blank(width, height)


class Screen:
    def __init__(self, stream: trio.abc.Stream, reader: Reader, frame: Frame) -> None:
        self.frame = frame
        """Up to date after `fresh`, and from then on while it is `followed`."""
        self.closed = False
        self._stream = stream
        self._reader = reader
        self._news = trio.Event()
        self._unsent = bytearray()
        self._followers = 0
        self._asked = self._resized = False
        self._owed_pixels = 0

    def _stir(self) -> None:
        self._news.set()
        self._news = trio.Event()

    async def _wait(self) -> None:
        if self.closed:
            raise DesktopError("the display has ended")
        await self._news.wait()

    def tell(self, message: bytes) -> None:
        """It never waits, so no message is cut in two. Await `drained` before each."""
        self._unsent += message
        self._stir()

    async def drained(self) -> None:
        with _answering():
            while self._unsent or self.closed:
                await self._wait()

    def _ask(self, *, whole: bool) -> None:
        self._asked = True
        if whole:
            self._owed_pixels = self.frame.width * len(self.frame.rows)
        self.tell(struct.pack(">B?HHHH", wire.UPDATE_REQUEST, not whole, *self.frame.box))

    async def fresh(self) -> Frame:
        await self.drained()
        self._ask(whole=True)
        with _answering():
            while self._owed_pixels > 0:
                await self._wait()
        return self.frame

    @contextmanager
    def followed(self) -> Iterator[None]:
        self._followers += 1
        self._stir()
        try:
            yield
        finally:
            self._followers -= 1

    async def after(self, seen: Frame | None) -> Frame:
        """The next that is another. It must be `followed`."""
        await trio.lowlevel.checkpoint()
        while self.frame is seen:
            await self._wait()
        return self.frame

    async def _write(self) -> None:
        while True:
            if self._resized or (self._followers and not self._asked):
                self._ask(whole=self._resized)
                self._resized = False
            if data := bytes(self._unsent):
                await self._stream.send_all(data)
                del self._unsent[: len(data)]
                self._stir()
            else:
                await self._news.wait()

    async def _read(self) -> None:
        while True:
            rest = FRAME_SECONDS
            match (await self._reader.take(1))[0]:
                case wire.UPDATE:
                    rest = max(rest, await self._update())
                case wire.BELL:  # A terminal may ring thousands of times, ahead of the next update.
                    rest /= 100
                case wire.SERVER_CLIPBOARD:
                    await self._reader.take(3)
                    await self._reader.skip_text()
                case kind:
                    raise DesktopError(f"its VNC server sent a message of the unknown kind {kind}")
            await trio.sleep(rest)

    async def _update(self) -> float:
        """Returns how long the painting took."""
        frame, resized = self.frame, False
        patches: list[tuple[Box, bytearray]] = []
        pixels = rows = 0
        for _ in range((await self._reader.unpack(">xH"))[0]):
            *place, encoding = await self._reader.unpack(">HHHHi")
            box = Box(*place)
            pixels, rows = pixels + box.width * box.height, rows + box.height + 1
            if rows > UPDATE_ROWS:
                raise DesktopError("its VNC server sent an update in too many pieces")
            if encoding == wire.DESKTOP_SIZE:
                if box[2:] != frame.box[2:]:
                    frame, patches, resized = _sized(box.width, box.height), [], True
                pixels -= box.width * box.height
            elif encoding != wire.RAW:
                raise DesktopError(f"its VNC server used the encoding {encoding}, which was not asked for")
            elif box.x + box.width > frame.width or box.y + box.height > len(frame.rows):
                raise DesktopError("its VNC server drew outside the screen")
            elif pixels > UPDATE_SCREENS * frame.width * len(frame.rows):
                raise DesktopError("its VNC server sent an update far larger than the screen")
            else:
                patches.append((box, await self._reader.take(box.width * box.height * PIXEL_BYTES)))
        began = trio.current_time()
        self.frame = await trio.to_thread.run_sync(painted, frame, patches)
        self._asked = False
        self._owed_pixels -= pixels
        if resized:
            self._owed_pixels, self._resized = frame.width * len(frame.rows), True
        self._stir()
        return trio.current_time() - began


@contextmanager
def _answering() -> Iterator[None]:
    with trio.move_on_after(ANSWER_SECONDS) as scope:
        yield
    if scope.cancelled_caught:
        raise DesktopError(f"the display did not answer within {ANSWER_SECONDS} s")


async def _shake_hands(stream: trio.abc.Stream, reader: Reader) -> Frame:
    if await reader.take(len(wire.VERSION)) != wire.VERSION:
        raise DesktopError("its display does not speak version 3.8 of VNC's protocol")
    await stream.send_all(wire.VERSION)
    if wire.NO_PASSWORD not in await reader.take((await reader.take(1))[0]):
        raise DesktopError("its VNC server wants a password")
    await stream.send_all(bytes([wire.NO_PASSWORD]))
    if await reader.unpack(">I") != (0,):
        raise DesktopError("its VNC server refused the connection")
    await stream.send_all(b"\1")  # Other clients may stay.
    frame = _sized(*await reader.unpack(">HH16x"))
    await reader.skip_text()
    # With no encoding for the pointer's shape, the server draws the pointer into the pixels.
    await stream.send_all(
        struct.pack(">B3x16s", wire.SET_PIXEL_FORMAT, wire.PIXEL_FORMAT)
        + struct.pack(">BxHii", wire.SET_ENCODINGS, 2, wire.RAW, wire.DESKTOP_SIZE)
    )
    return frame


@asynccontextmanager
async def open_screen(stream: trio.abc.Stream) -> AsyncIterator[Screen]:
    """The block is cancelled, and DesktopError raised, if the server goes or breaks the protocol."""
    reader = Reader(partial(stream.receive_some, _RECEIVE_BYTES))
    closed = False
    try:
        with _answering():
            screen = Screen(stream, reader, await _shake_hands(stream, reader))
        with ungrouped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(screen._read)
                nursery.start_soon(screen._write)
                try:
                    yield screen
                finally:
                    screen.closed = True
                    screen._stir()
                nursery.cancel_scope.cancel()
    except* trio.BrokenResourceError:  # The reader and the writer may both find that out at once.
        closed = True
    if closed:  # Raised within `except*`, it would come out in a group before Python 3.11.4.
        raise DesktopError("the VNC connection was closed")
