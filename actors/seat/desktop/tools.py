"""The agent's tools for the desktop. Each class is one: its docstring and fields are what the agent reads."""

import inspect
from base64 import b64encode
from functools import cache
from typing import Annotated, Any, Literal

import msgspec
import trio
from msgspec import Meta, Struct

from moorage.actors.seat.desktop.desktop import Desktop
from moorage.guests.desktop import keys
from moorage.guests.desktop.frames import Frame, png
from moorage.guests.desktop.hands import BUTTONS, WHEEL
from moorage.guests.desktop.screen import Screen
from moorage.guests.desktop.wire import DesktopError

STILL_SECONDS = 0.3
SETTLE_SECONDS = 2
TYPED_CHARACTERS = 1000
"""At the pace of Windows and macOS, these take most of the time that an agent gives a tool."""

Content = dict[str, str]

X = Annotated[int, Meta(description="Pixels from the left edge of the screenshot")]
Y = Annotated[int, Meta(description="Pixels from the top edge of the screenshot")]
Button = Literal["left", "right", "middle"]
# Not in the class: since Python 3.14, `keys` in an annotation there would be the field, and not the module.
Chord = Annotated[
    str, Meta(max_length=100, description=f"Such as enter or ctrl+shift+t. A character, or: {keys.NAMES}")
]


class _Tool(Struct, forbid_unknown_fields=True):
    pass


class Screenshot(_Tool):
    """See the desktop, once it has stood still for a moment. Take one after acting, to see what happened."""


class Launch(_Tool):
    """Start a program on the desktop, in the work folder, and leave it running. No shell is involved."""

    command: Annotated[
        list[str],
        Meta(min_length=1, max_length=200, description='The program and its arguments, such as ["xterm"]'),
    ]


class Click(_Tool):
    """Click at a place. A count of 2 is a double click."""

    x: X
    y: Y
    button: Button = "left"
    count: Annotated[int, Meta(ge=1, le=3)] = 1


class Move(_Tool):
    """Move the pointer, as to hover over something."""

    x: X
    y: Y


class Drag(_Tool):
    """Press a button at one place, move to another, and let go."""

    x: X
    y: Y
    to_x: X
    to_y: Y
    button: Button = "left"


class Scroll(_Tool):
    """Turn the mouse's wheel over a place."""

    x: X
    y: Y
    direction: Literal["up", "down", "left", "right"]
    notches: Annotated[int, Meta(ge=1, le=100)] = 3


class Type(_Tool):
    """Type any text into what has the focus. A line break presses Enter, and a tab presses Tab."""

    text: Annotated[str, Meta(max_length=TYPED_CHARACTERS)]


class Key(_Tool):
    """Press a key, or several together."""

    keys: Chord


TOOLS: dict[str, type[_Tool]] = {
    each.__name__.lower(): each for each in (Screenshot, Launch, Click, Move, Drag, Scroll, Type, Key)
}


@cache
def described() -> list[dict[str, Any]]:
    listed = []
    for name, tool in TOOLS.items():
        schema = msgspec.json.schema(tool)["$defs"][tool.__name__]
        # Some models' APIs refuse a choice that has no type.
        fields = {key: {"type": "string"} | field for key, field in schema["properties"].items()}
        takes = {"type": "object", "properties": fields, "required": schema["required"]}
        listed.append({"name": name, "description": inspect.getdoc(tool), "inputSchema": takes})
        listed[-1]["_meta"] = {"anthropic/alwaysLoad": True}  # Or Claude Code must first search for it.
    return listed


def text(words: str) -> Content:
    return {"type": "text", "text": words}


async def settled(screen: Screen) -> Frame:
    return await _still(screen, await screen.fresh())


async def _still(screen: Screen, frame: Frame) -> Frame:
    with screen.followed(), trio.move_on_after(SETTLE_SECONDS) as settling:
        latest = settling.deadline
        while True:
            settling.deadline = min(latest, trio.current_time() + STILL_SECONDS)
            frame = await screen.after(frame)
    return frame


async def call(desktop: Desktop, name: str, arguments: object) -> list[Content]:
    try:
        tool = msgspec.convert(arguments, TOOLS[name], strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise DesktopError(f"the arguments are wrong: {error}") from None
    if isinstance(tool, Screenshot):
        frame = await settled((await desktop.for_agent()).screen)
        data = await trio.to_thread.run_sync(lambda: b64encode(png(frame)).decode())
        note = " A person has control of it." if desktop.controller else ""
        size = text(f"The screen is {frame.box.width} by {frame.box.height} pixels.{note}")
        return [{"type": "image", "mimeType": "image/png", "data": data}, size]
    said, typing = "Done.", None
    try:
        async with desktop.acting() as (screen, hands):
            match tool:
                case Launch(command):
                    said = await desktop.launch(screen, command)
                case Click(x, y, button, count):
                    await hands.click(x, y, BUTTONS[button], count)
                    await _still(screen, screen.frame)  # Or the next keys could overtake the focus.
                case Move(x, y):
                    await hands.move(x, y)
                case Drag(x, y, to_x, to_y, button):
                    await hands.drag(x, y, to_x, to_y, BUTTONS[button])
                case Scroll(x, y, direction, notches):
                    await hands.click(x, y, WHEEL[direction], notches)
                case Type(words):
                    await (typing := hands).type(words)
                case Key(chord):
                    await hands.press(keys.chord(chord))
    except DesktopError as error:
        if typing and typing.typed:
            raise DesktopError(f"{error}. The first {typing.typed} characters were typed") from None
        raise
    return [text(said)]
