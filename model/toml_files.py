"""Reading the TOML files that users write. Each reader takes a value and the key that it stands at, so that
a mistake is reported with its key and the nearest valid word."""

import difflib
import re
import tomllib
from collections.abc import Callable, Collection, Iterable
from typing import Any

from moorage.model.errors import UsageError

Reader = Callable[[Any, str], Any]

KEY_PARTS = 32
"""tomllib's time and memory grow with the square of a key's parts: 64 KiB of them would take 4 GiB."""
DEPTH = 64
"""Dotted keys nest tables without recursion, to depths that Python cannot print."""

_LONG_KEY = re.compile(rf"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*){{{KEY_PARTS}}}""")


def parse(text: str) -> dict[str, Any]:
    """As `tomllib.loads`, for text that a stranger may have written. It raises only ValueError."""
    if _LONG_KEY.search(text):
        raise ValueError(f"a key has more than {KEY_PARTS} parts")
    try:
        top = tomllib.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    waiting: list[tuple[int, Any]] = [(0, top)]
    while waiting:
        depth, value = waiting.pop()
        if depth > DEPTH:
            raise ValueError("it is nested too deeply")
        if isinstance(value, dict | list):
            waiting += ((depth + 1, each) for each in (value.values() if isinstance(value, dict) else value))
        elif isinstance(value, int) and value.bit_length() > 64:  # Python refuses to print the longest.
            raise ValueError("a number has more than 64 bits")
    return top


def load(text: str, known_format: int, most_bytes: int, what: str) -> dict[str, Any]:
    """The file's top table, less its `format`."""
    if len(text.encode(errors="replace")) > most_bytes:
        raise UsageError(f"{what} may be {most_bytes >> 10} KiB at most")
    try:
        top = parse(text.removeprefix("\ufeff"))
    except ValueError as error:
        raise UsageError(f"it is not valid TOML: {error}") from None
    if (version := top.pop("format", None)) is None:
        raise UsageError(f"it must start with the line `format = {known_format}`")
    if type(version) is not int or version != known_format:
        raise UsageError(f"its format is {version!r}, and this Moorage reads format {known_format}")
    return top


def nearest(word: str, valid: Collection[str]) -> str:
    """Advice for one who wrote `word`."""
    if close := difflib.get_close_matches(word[:300], valid, 1):
        return f"did you mean `{close[0]}`?"
    return f"there are {', '.join(valid)}" if valid else "there are none"


def read_table(
    table: Any, where: str, readers: dict[str, Reader], required: Iterable[str] = ()
) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise UsageError(f"`{where}` must be a table, written [{where}]")
    within = f"{where}." if where else ""
    for name in table:
        if name not in readers:
            raise UsageError(f"`{within}{name[:60]}` means nothing here; {nearest(name, readers)}")
    for name in required:
        if not table.get(name):
            raise UsageError(f"it lacks `{within}{name}`")
    return {name: readers[name](value, within + name) for name, value in table.items()}


def read_text(value: Any, where: str) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise UsageError(f"`{where}` must be text in quotes, with no NUL")
    return value


def read_truth(value: Any, where: str) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"`{where}` must be true or false")
    return value


def read_texts(value: Any, where: str) -> tuple[str, ...]:
    if not isinstance(value, list):
        raise UsageError(f'`{where}` must be a list, such as ["one", "two"]')
    return tuple(read_text(each, where) for each in value)


def read_pairs(value: Any, where: str) -> dict[str, str]:
    if not isinstance(value, dict):
        raise UsageError(f"`{where}` must be a table, written [{where}]")
    return {read_text(name, where): read_text(each, f"{where}.{name}") for name, each in value.items()}


def read_net(value: Any, where: str) -> tuple[str, ...]:
    from moorage.model.network import parse_grants  # It loads attrs, and every command reads config.toml.

    try:
        return parse_grants(read_texts(value, where))
    except UsageError as error:
        raise UsageError(str(error).replace("--allow-net", f"`{where}`")) from None
