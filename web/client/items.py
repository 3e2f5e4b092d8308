"""Read the items of `moorage map`, from the command line, a file or stdin.

Every source is read only as far as one item past the limit, and every line only as far as an argument can
be long, so an endless input is refused as quickly as a large one.
"""

import codecs
import io
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice, product
from typing import Any, BinaryIO, NamedTuple

from moorage.model.errors import MoorageError, UsageError
from moorage.model.saved_text import encoding_of
from moorage.model.template import Item
from moorage.web.client.tables import read_table

# Linux's limit for one argument, less its closing NUL.
MAX_ITEM_BYTES = 128 * 1024 - 1

_SEPARATORS = (":::", ":::+", "::::", "::::+")
_CHUNK_BYTES = 64 * 1024
_BOM = b"\xef\xbb\xbf"
_RANGE = re.compile(r"(-?[0-9]{1,30})\.\.(-?[0-9]{1,30})(?:\.\.-?([0-9]{1,30}))?")
# What `surrogateescape` makes of bytes that are not UTF-8.
_UNDECODED = re.compile("[\udc80-\udcff]")
_NOT_AN_ARGUMENT = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")


class Items(NamedTuple):
    values: list[Item]
    # Empty unless the items are rows.
    columns: tuple[str, ...]
    # How many values each item has.
    lists: int
    # For the user, on stderr.
    notes: list[str]


def split_lists(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """The command, and the rest from the first `:::` on."""
    end = next((at for at, word in enumerate(words) if word in _SEPARATORS), len(words))
    return list(words[:end]), list(words[end:])


def read_items(
    *,
    lists: Sequence[str],
    each_line: str | None,
    null: bool,
    csv: str | None,
    jsonl: str | None,
    number_range: str | None,
    named: Sequence[str],
    stdin: BinaryIO,
    limit: int,
) -> Items:
    """The items from whichever source is given. `Template` reports a name that no row has."""
    sources = {
        ":::": lists or None,
        "--each-line": each_line,
        "--csv": csv,
        "--jsonl": jsonl,
        "--range": number_range,
    }
    given = [flag for flag, value in sources.items() if value is not None]
    if len(given) > 1:
        raise UsageError(
            f"Items come from one source, but {' and '.join(given)} were given. "
            "Keep one; to combine lists, write ::: A B :::: FILE."
        )
    if null and given and given != ["--each-line"] and not {"::::", "::::+"} & set(lists):
        raise UsageError(f"-0 is for a list in a file or on stdin, not for {given[0]}. Leave it out.")
    if not given and stdin.isatty():
        raise UsageError(
            "There are no items. List them after ::: or pipe them in, or give --each-line, --csv, --jsonl "
            "or --range. To type them, give --each-line -."
        )

    if lists:
        return _combine(lists, null, stdin, limit)
    if number_range is not None:
        return Items(_numbers(number_range, limit), (), 1, [])
    if csv is not None:
        with _open(csv, stdin) as (stream, source):
            lines = _utf8_lines(stream, source, save_as="CSV UTF-8")
            table = read_table(lines, source=source, named=named, most_rows=limit + 1)
        _check_count(len(table.rows), limit, source)
        return Items(list(table.rows), table.columns, len(table.columns) or 1, table.notes)
    if jsonl is not None:
        with _open(jsonl, stdin) as (stream, source):
            return _json_items(_utf8_lines(stream, source, save_as="UTF-8"), source, named, limit)
    return Items(list(_read_list("-" if each_line is None else each_line, null, stdin, limit)), (), 1, [])


def _check_count(count: int, limit: int, source: str) -> None:
    if count > limit:
        raise UsageError(
            f"More than {limit:,} items come from {source}, which is the limit for one batch. "
            "Split them into several batches."
        )


def _too_long(where: str) -> MoorageError:
    return MoorageError(
        f"{where}: an item is longer than {MAX_ITEM_BYTES:,} bytes, the most that one argument can be. "
        "Put the data in a file, and make its name the item."
    )


def _combine(words: Sequence[str], null: bool, stdin: BinaryIO, limit: int) -> Items:
    """The product of the lists, the last one varying fastest. Paired lists count as one."""
    clauses: list[tuple[str, list[str]]] = []
    for word in words:
        if word in _SEPARATORS:
            clauses.append((word, []))
        else:
            clauses[-1][1].append(word)
    if sum(rest.count("-") for separator, rest in clauses if separator.startswith("::::")) > 1:
        raise UsageError("stdin can be read only once, but - follows :::: twice. Put one list in a file.")

    groups: list[list[list[str]]] = []
    for separator, rest in clauses:
        found = [rest]
        if separator.startswith("::::"):
            if not rest:
                raise UsageError(f"{separator} needs a file after it, with one item on each line.")
            found = [_read_list(path, null, stdin, limit) for path in rest]
        for values in found:
            if separator.endswith("+") and groups:
                groups[-1].append(values)
            else:
                groups.append([values])

    notes = []
    for group in groups:
        lengths = [len(values) for values in group]
        if not min(lengths):
            notes.append("One of the lists is empty, so there are no items.")
        elif min(lengths) != max(lengths):
            notes.append(
                f"The paired lists have {' and '.join(map(str, lengths))} items; "
                f"those past the first {min(lengths)} make no job."
            )
    _check_count(math.prod(min(map(len, group)) for group in groups), limit, "the lists")
    width = sum(map(len, groups))
    if width == 1:
        return Items(list(groups[0][0]), (), 1, notes)
    choices = product(*(zip(*group, strict=False) for group in groups))
    return Items([list(chain.from_iterable(choice)) for choice in choices], (), width, notes)


def _numbers(text: str, limit: int) -> list[Item]:
    match = _RANGE.fullmatch(text.strip())
    if not match or int(match[3] or 1) == 0:
        raise UsageError(
            f"{text!r} is not a range. Write it like 1..100, 001..100 (padded) or 0..100..5 (with a step)."
        )
    first, last, step = int(match[1]), int(match[2]), int(match[3] or 1)
    _check_count(abs(last - first) // step + 1, limit, f"--range {text}")
    ends = match[1], match[2]
    width = max(map(len, ends)) if any(re.match("-?0[0-9]", end) for end in ends) else 0
    numbers = range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
    return [str(number).zfill(width) for number in numbers]


@contextmanager
def _open(path: str, stdin: BinaryIO) -> Iterator[tuple[BinaryIO, str]]:
    """The stream, and what to call it in a message."""
    source = "stdin" if path == "-" else path
    try:
        if path == "-":
            yield stdin, source
        else:
            with open(path, "rb") as file:
                yield file, source
    except IsADirectoryError:
        raise MoorageError(
            f"{source} is a folder, not a file of items. For a job per file, write ::: {source.rstrip('/')}/*"
        ) from None
    except OSError as error:
        raise MoorageError(
            f"Cannot read items from {source!r}: {error.strerror or error}. Check the path and permissions."
        ) from None


def _chunks(stream: BinaryIO) -> Iterator[bytes]:
    # `read1` returns what has arrived, so a slow pipe that is past the limit is not waited for.
    read = stream.read1 if isinstance(stream, io.BufferedIOBase) else stream.read
    return iter(lambda: read(_CHUNK_BYTES), b"")


def _in_utf8(chunks: Iterator[bytes], source: str) -> Iterator[bytes]:
    start = next(chunks, b"")
    if start in (b"\xff", b"\xfe"):
        start += next(chunks, b"")
    chunks = filter(None, chain([start], chunks))
    try:
        yield from (
            map(str.encode, codecs.iterdecode(chunks, "utf-16")) if encoding_of(start) == "utf-16" else chunks
        )
    except UnicodeError:
        raise MoorageError(
            f"{source} starts as UTF-16 text, but is not that throughout. Save it as UTF-8."
        ) from None


def _lines(stream: BinaryIO, source: str, *, nul_advice: str) -> Iterator[str]:
    """Each line with its end, which is LF, CRLF or CR."""
    number, rest = 0, b""
    for chunk in chain(_in_utf8(_chunks(stream), source), [b""]):
        lines = (rest + chunk).splitlines(keepends=True)
        # A last CR is held back, for its LF may be in the next chunk.
        waits = chunk and not chunk.endswith(b"\n") and len(lines[-1]) <= MAX_ITEM_BYTES + len(_BOM + b"\r")
        rest = lines.pop() if waits else b""
        for raw in lines:
            number += 1
            if b"\0" in raw:
                raise MoorageError(f"{source}, line {number}: there is a NUL byte. {nul_advice}")
            # Files joined with `cat` have a BOM wherever one of them began.
            raw = raw.removeprefix(_BOM)
            if len(raw) > MAX_ITEM_BYTES and len(raw.rstrip(b"\r\n")) > MAX_ITEM_BYTES:
                raise _too_long(f"{source}, line {number}")
            yield raw.decode(errors="surrogateescape")


def _utf8_lines(stream: BinaryIO, source: str, *, save_as: str) -> Iterator[str]:
    advice = f"Save the file as {save_as}"
    lines = _lines(stream, source, nul_advice=f"This is UTF-16, a workbook or other binary data. {advice}.")
    for number, line in enumerate(lines, 1):
        if not line.isascii() and _UNDECODED.search(line):
            raise MoorageError(
                f"{source}, line {number}: this is not UTF-8 text. "
                f"{advice}, or convert it, as with: iconv -f WINDOWS-1252 -t UTF-8"
            )
        yield line


def _nul_separated(stream: BinaryIO, source: str) -> Iterator[str]:
    number, rest = 0, b""
    for chunk in chain(_chunks(stream), [b"\0"]):
        *found, rest = (rest + chunk).split(b"\0")
        for raw in [*found, rest] if len(rest) > MAX_ITEM_BYTES else found:
            number += 1
            if len(raw) > MAX_ITEM_BYTES:
                raise _too_long(f"{source}, item {number}")
            if raw:
                yield raw.decode(errors="surrogateescape")


def _read_list(path: str, null: bool, stdin: BinaryIO, limit: int) -> list[str]:
    with _open(path, stdin) as (stream, source):
        if null:
            items = _nul_separated(stream, source)
        else:
            advice = "If NULs separate the items, add -0; if the text is UTF-16, save it as UTF-8."
            lines = _lines(stream, source, nul_advice=advice)
            items = (line.rstrip("\r\n") for line in lines if line.strip(" \t\r\n"))
        values = list(islice(items, limit + 1))
    _check_count(len(values), limit, source)
    return values


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text} is not a number that JSON can carry")
    return number


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    row = dict(pairs)
    if len(row) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} comes twice")
    return row


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, object_pairs_hook=_object)


def _json_item(line: str, source: str, number: int) -> Item:
    try:
        value = _DECODER.decode(line)
    except (ValueError, RecursionError) as error:
        fault = (
            f"{error.msg}, at column {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
        )
        raise MoorageError(
            f"{source}, line {number}: this is not valid JSON ({fault}). "
            "Write one whole JSON value on each line; jq -c '.[]' makes that from an array."
        ) from None
    item: Item
    if isinstance(value, dict | str):
        item = value
    elif isinstance(value, list):
        item = [part if isinstance(part, str) else json.dumps(part, ensure_ascii=False) for part in value]
    else:
        item = line.strip()
    if "\\u" in line:
        parts = [item] if isinstance(item, str) else item.values() if isinstance(item, dict) else item
        texts = (part if isinstance(part, str) else json.dumps(part, ensure_ascii=False) for part in parts)
        if any(map(_NOT_AN_ARGUMENT.search, texts)):
            raise MoorageError(
                f"{source}, line {number}: a value holds \\u0000 or half of a surrogate pair, "
                "which no argument can carry. Remove it."
            )
    return item


def _shape(item: Item) -> str:
    if isinstance(item, list):
        return f"an array of {len(item)}"
    return "an object" if isinstance(item, dict) else "a single value"


def _json_items(lines: Iterable[str], source: str, named: Sequence[str], limit: int) -> Items:
    values: list[Item] = []
    columns: dict[str, None] = {}
    lacking: dict[str, int] = {}
    shape, first_line = "", 0
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        item = _json_item(line, source, number)
        if not item and not isinstance(item, str):
            continue
        if not values:
            shape, first_line = _shape(item), number
        elif _shape(item) != shape:
            raise MoorageError(
                f"{source}, line {number}: this is {_shape(item)}, but line {first_line} is {shape}. "
                "Give every line the same shape."
            )
        if isinstance(item, dict):
            columns.update(dict.fromkeys(item))
            for name in named:
                if name not in item:
                    lacking.setdefault(name, number)
        values.append(item)
        _check_count(len(values), limit, source)

    for name, number in lacking.items():
        if name in columns:
            raise MoorageError(
                f"{source}, line {number}: there is no key {name!r}, which the command uses. "
                "Add it, or remove the line."
            )
    notes = []
    if columns and not columns.keys() & set(named) and any(len(item) != len(columns) for item in values):
        notes.append(f"{source}: the lines do not all have the same keys; a missing one is passed as empty.")
    if len(values) == 1 and isinstance(values[0], list) and len(values[0]) > 1:
        notes.append(f"{source} holds one array, which is one job. For a job per element, use jq -c '.[]'.")
    width = len(values[0]) if values and isinstance(values[0], list) else len(columns) or 1
    return Items(values, tuple(columns), width, notes)
