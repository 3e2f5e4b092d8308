"""attrs classes to JSON and back, and tagged unions of them for use as messages."""

import json
from base64 import b64decode, b64encode
from typing import Any, Generic, TypeVar, get_args

from cattrs import transform_error
from cattrs.preconf.json import make_converter

T = TypeVar("T")

# Defaults are left out, and unknown fields ignored, so a field can be added without breaking either side.
converter = make_converter(omit_if_default=True)
converter.register_unstructure_hook(bytes, lambda data: b64encode(data).decode())
converter.register_structure_hook(bytes, lambda text, _: b64decode(text, validate=True))

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False, allow_nan=False).encode


class DecodeError(Exception):
    """The sender's fault: the data is not of the type that was expected."""


def dumps(value: object, kind: Any = None) -> str:
    """The result is ASCII, so text that is not valid Unicode, as file names may be, survives."""
    return _encode(converter.unstructure(value, kind))


def structure(plain: object, kind: type[T]) -> T:
    try:
        return converter.structure(plain, kind)
    except Exception as error:
        raise DecodeError("; ".join(transform_error(error, format_exception=_describe)[:3])) from error


def loads(data: str | bytes, kind: type[T]) -> T:
    try:
        plain = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DecodeError(f"not JSON: {error}") from error
    return structure(plain, kind)


def _describe(error: BaseException, _: type | None) -> str:
    return "required field missing" if isinstance(error, KeyError) else str(error)


class Codec(Generic[T]):
    """Frames for a union of attrs classes: a JSON list of `[class name, fields]`."""

    def __init__(self, union: Any) -> None:
        self._classes: dict[str, type[T]] = {cls.__name__: cls for cls in get_args(union) or [union]}

    def encode(self, messages: list[T]) -> str:
        return _encode([[type(message).__name__, converter.unstructure(message)] for message in messages])

    def decode(self, frame: str) -> list[T]:
        messages = []
        for pair in loads(frame, list):
            if not (isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str)):
                raise DecodeError("a message must be a pair of a name and its fields")
            if (cls := self._classes.get(pair[0])) is None:
                raise DecodeError(f"unknown message {pair[0][:60]!r}")
            messages.append(structure(pair[1], cls))
        return messages
