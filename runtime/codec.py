"""attrs classes to JSON and back, and tagged unions of them for use as messages."""

import json
import math
from base64 import b64decode, b64encode
from itertools import repeat
from typing import Any, Generic, TypeVar, get_args

import msgspec
from cattrs import Converter, transform_error
from cattrs.preconf.json import make_converter

T = TypeVar("T")


# Left to itself, cattrs makes text of anything, takes "false" for true, and lets in numbers such as NaN,
# which cannot be written out again.
def _text(value: Any, kind: type[str]) -> str:
    if not isinstance(value, str):
        raise TypeError("expected text")
    return value if kind is str else kind(value)


def _texts(value: Any, _: object) -> tuple[str, ...]:
    if not (isinstance(value, (list, tuple)) and all(map(isinstance, value, repeat(str)))):
        raise TypeError("expected a list of texts")
    return tuple(value)


def _truth(value: Any, _: type[bool]) -> bool:
    if value not in (True, False):
        raise TypeError("expected true or false")
    return bool(value)


def _finite(value: Any, kind: type[float]) -> float:
    if not math.isfinite(number := kind(value)):
        raise ValueError("expected a finite number")
    return number


def _converter(*, detailed: bool) -> Converter:
    """Defaults are left out, and unknown fields ignored, so a field can be added without breaking a peer."""
    made = make_converter(omit_if_default=True, detailed_validation=detailed)
    made.register_unstructure_hook(bytes, lambda data: b64encode(data).decode())
    made.register_structure_hook(bytes, lambda text, _: b64decode(text, validate=True))
    made.register_structure_hook(str, _text)
    made.register_structure_hook_func(lambda kind: kind == tuple[str, ...], _texts)
    made.register_structure_hook(bool, _truth)
    made.register_structure_hook(float, _finite)
    return made


converter = _converter(detailed=False)
_explainer = _converter(detailed=True)
"""Slower, and says where the fault is. It sees only what the other has refused."""

_escaping = json.JSONEncoder(separators=(",", ":"), check_circular=False, allow_nan=False).encode


class DecodeError(Exception):
    """The sender's fault: the data is not of the type that was expected."""


def encode(plain: object) -> str:
    """The result is ASCII, so text that is not valid Unicode, as file names may be, survives. msgspec is
    several times faster than the standard library, but cannot escape, and refuses such text."""
    try:
        return msgspec.json.encode(plain).decode("ascii")
    except (TypeError, UnicodeError):
        return _escaping(plain)


def dumps(value: object, kind: Any = None) -> str:
    return encode(converter.unstructure(value, kind))


def structure(plain: object, kind: type[T]) -> T:
    try:
        return converter.structure(plain, kind)
    except Exception as error:
        raise DecodeError(_explain(plain, kind) or _describe(error, kind)) from error


def _explain(plain: object, kind: type) -> str:
    try:
        _explainer.structure(plain, kind)
    except Exception as error:
        return "; ".join(transform_error(error, format_exception=_describe)[:3])
    return ""


def loads(data: str | bytes, kind: type[T]) -> T:
    return structure(_parse(data), kind)


def _parse(data: str | bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DecodeError(f"not JSON: {error}") from error


def _describe(error: BaseException, _: type | None) -> str:
    return "required field missing" if isinstance(error, KeyError) else str(error)[:300]


class Codec(Generic[T]):
    """Frames for a union of attrs classes: a JSON list of `[class name, fields]`."""

    def __init__(self, union: Any) -> None:
        self._classes: dict[str, type[T]] = {cls.__name__: cls for cls in get_args(union) or [union]}

    def encode(self, messages: list[T]) -> str:
        return encode([[type(message).__name__, converter.unstructure(message)] for message in messages])

    def decode(self, frame: str) -> list[T]:
        if not isinstance(pairs := _parse(frame), list):
            raise DecodeError("a frame must be a list of messages")
        messages = []
        for pair in pairs:
            if not (isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str)):
                raise DecodeError("a message must be a pair of a name and its fields")
            if (cls := self._classes.get(pair[0])) is None:
                raise DecodeError(f"unknown message {pair[0][:60]!r}")
            messages.append(structure(pair[1], cls))
        return messages
