"""The form for a new batch: from what was typed to a draft, by the rules of `run` and `map`, and back.

Nothing here opens a file. Items come from the request, and a path is only ever a name.
"""

import io
import json
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, cast

from moorage.model.bindings import secret_flags
from moorage.model.checks import check_spec
from moorage.model.errors import MoorageError, UsageError
from moorage.model.jobs import Spec
from moorage.model.settings import parse_cpus, parse_env
from moorage.model.template import Item, named_columns
from moorage.runtime import codec
from moorage.web.client.items import Items, read_items
from moorage.web.client.options import Options
from moorage.web.client.plan import TITLE_LENGTH, Draft
from moorage.web.console import environments

ITEMS = 100_000
"""Jobs in a batch from this form, which is planned in the coordinator's own process."""
ITEMS_IN_A_COMMAND_LINE = 12
SOURCES = {"one": "One job", "lines": "A list", "range": "A range", "csv": "CSV", "jsonl": "JSON lines"}
TEXTS = "lines", "csv", "jsonl"
"""The sources that read the items' field, or a file in its place."""


def _whole(text: str) -> int:
    if not re.fullmatch(r"-?[0-9]{1,18}", text):
        raise UsageError(f"{text[:40]!r} is not a whole number")
    return int(text)


def names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _lines(text: str) -> list[str]:
    return [line for line in text.split("\n") if line.strip()]


def _paths(text: str) -> list[str]:
    if relative := [path for path in _lines(text) if not path.startswith("/")]:
        raise UsageError(f"{relative[0]!r} is not a whole path on the node; start it with /")
    return _lines(text)


def _variables(text: str) -> dict[str, str]:
    if bare := [line for line in _lines(text) if "=" not in line]:
        raise UsageError(f"{bare[0][:60]!r} has no value; write NAME=VALUE")
    return dict(line.split("=", 1) for line in _lines(text))


# By the name of the option and of its field: its flag, and how its text is read.
OPTIONS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "seat": ("--env", parse_env),
    "emulate": ("--emulate", bool),
    "shell": ("--shell", bool),
    "marker": ("-I", str),
    "outputs": ("-o", _lines),
    "env": ("-e", _variables),
    "secrets": ("--secret", names),
    "setup": ("--setup", str),
    "setup_net": ("--setup-net", names),
    "cpus": ("--cpus", parse_cpus),
    "memory": ("--memory", str),
    "disk": ("--disk", str),
    "gpus": ("--gpus", _whole),
    "timeout": ("--timeout", str),
    "allow_net": ("--allow-net", names),
    "allow_read": ("--allow-read", _paths),
    "allow_write": ("--allow-write", _paths),
    "no_exec_written": ("--no-exec-written", bool),
    "on": ("--on", names),
    "needs": ("--needs", names),
    "require": ("--require", names),
    "after": ("--after", names),
    "priority": ("--priority", _whole),
    "at_most_once": ("--at-most-once", bool),
    "retries": ("--retries", _whole),
    "max_running": ("--max-running", _whole),
    "max_fails": ("--max-fails", _whole),
}
_CHECKED_WITH = {"setup_net": "setup", "retries": "at_most_once"}
_OF_MAP_ALONE = "marker", "max_running", "max_fails"


class Reading(NamedTuple):
    words: list[str]
    items: Items | None
    options: dict[str, Any]
    errors: dict[str, str]
    """By field. Unless it is empty, the rest is partial."""

    def draft(self, most: int | None = None, **changes: Any) -> Draft:
        """Of the first `most` items."""
        options = cast(Options, self.options | changes)
        if self.items is None:
            return Draft(self.words, None, options)
        values, columns, lists, _ = self.items
        return Draft(self.words, values[:most], options, columns=columns, lists=lists)


@contextmanager
def blaming(field: str, errors: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except MoorageError as error:
        errors[field] = re.sub(r"^stdin(?:[,:] |(?= ))", "", str(error)).strip()


def _check(draft: Draft) -> None:
    check_spec(codec.structure(draft.spec(), Spec))


def read(form: Mapping[str, str], table: bytes = b"", same: Sequence[Item] = ()) -> Reading:
    """`table` is a file in place of the items' field, and `same` the items of a batch that is run again."""
    errors, options, words = dict[str, str](), dict[str, Any](), list[str]()
    for name, (_, parse) in OPTIONS.items():
        if text := form.get(name, "").strip():
            with blaming(name, errors):
                options[name] = parse(text)
                alone = {key: options[key] for key in (name, _CHECKED_WITH.get(name, name)) if key in options}
                _check(Draft(["true"], None, cast(Options, alone)))
    if chosen := form.get(environments.FIELD):
        with blaming(environments.FIELD, errors):
            options |= environments.options_of(chosen)
    with blaming("command", errors):
        words = _words(form.get("command", "").strip(), shell="shell" in options)
    items = None
    with blaming("range" if form.get("source") == "range" else "items", errors):
        items = _items(form, table, same, named_columns([*words, *options.get("outputs", ())]))
    reading = Reading(words, items, options, errors)
    for field, without in ("command", {"outputs": ()}), ("outputs", {}):
        if not errors:
            with blaming(field, errors):
                _check(reading.draft(1, **without))
    return reading


def _words(text: str, *, shell: bool) -> list[str]:
    if not text:
        raise UsageError("type the command to run, such as: echo hello")
    if shell:
        return [text]
    text = text.replace("\\\n", "")
    try:
        words = shlex.split(text)
    except ValueError:
        raise UsageError("a quote is never closed, or a backslash ends the command") from None
    unquoted = re.sub(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", "", text)
    if found := re.search(r"[|;<>\n]|&&|\$[\w({]", unquoted):
        what = "a second line" if found[0] == "\n" else found[0]
        raise UsageError(f"{what} needs a shell; tick “Run it as a shell script”, or put it in quotes")
    if ":::" in words:
        raise UsageError("leave out ::: here, and give the items below, as a list")
    return words


def _items(form: Mapping[str, str], table: bytes, same: Sequence[Item], named: Sequence[str]) -> Items | None:
    source = form.get("source", "one")
    if source == "same" and same:
        columns = dict.fromkeys(name for item in same if isinstance(item, dict) for name in item)
        width = len(same[0]) if isinstance(same[0], list) else len(columns) or 1
        return Items(list(same), tuple(columns), width, [])
    if source not in SOURCES:
        raise UsageError("choose where the items come from")
    if source == "one":
        return None
    items = read_items(
        lists=(),
        each_line="-" if source == "lines" else None,
        null=False,
        csv="-" if source == "csv" else None,
        jsonl="-" if source == "jsonl" else None,
        number_range=form.get("range", "") if source == "range" else None,
        named=named,
        stdin=io.BytesIO(table or form.get("items", "").encode()),
        limit=ITEMS,
    )
    if not items.values:
        raise UsageError("there are no items; add some, or choose “One job”")
    return items


def command_line(form: Mapping[str, str], reading: Reading, files: Sequence[str]) -> str:
    """What does the same from a terminal, in a folder that holds the files."""
    items, source = reading.items, form.get("source")
    line = ["moorage", "run" if items is None else "map", *(word for name in files for word in ("-i", name))]
    for name, value in reading.options.items():
        flag = OPTIONS[name][0]
        if items is None and name in _OF_MAP_ALONE:
            continue
        if isinstance(value, dict):
            value = [f"{key}={each}" for key, each in value.items()]
        for each in value if isinstance(value, list) else [value]:
            line += [flag] if each is True else [flag, f"{each:g}" if isinstance(each, float) else str(each)]
    listed: list[str] = []
    if items is not None:
        plain = [item for item in items.values if isinstance(item, str) and not item.startswith(":::")]
        if source == "range":
            line += "--range", form["range"].strip()
        elif source == "csv":
            line += "--csv", "items.csv"
        elif len(plain) == len(items.values) <= ITEMS_IN_A_COMMAND_LINE:
            listed = [":::", *plain]
        else:
            as_lines = source != "jsonl" and isinstance(items.values[0], str)
            line += ("--each-line", "items.txt") if as_lines else ("--jsonl", "items.jsonl")
    return shlex.join([*line, "--", *reading.words, *listed])


def filled_from(batch: Mapping[str, Any], items: Sequence[Item | None], *, whole: bool) -> dict[str, str]:
    """The form that would make `batch` again. `items` are its first, or all of them if `whole`."""
    spec, origin = batch["spec"], batch["origin"]
    needs, setup, command = spec.get("needs", {}), spec.get("setup") or {}, spec["command"]
    title = origin.get("title", "")
    if None not in command:
        title = command[2] if origin.get("shell") else shlex.join(command)
    elif len(title) >= TITLE_LENGTH:
        title = ""  # Only its start was kept, and half a command must never run.
    implied = {
        "net_allowlist": spec.get("net") or setup.get("net") or spec.get("secret_hosts"),
        "exec_written": not spec.get("exec_written", True),
        "gpu": needs.get("gpus"),
    }
    values: dict[str, Any] = {
        "command": title,
        environments.FIELD: environments.value_of(spec),
        "shell": origin.get("shell"),
        "marker": origin.get("marker"),
        "outputs": "\n".join(origin.get("patterns") or spec.get("outputs", ())),
        "env": "\n".join(f"{name}={value}" for name, value in spec.get("env", {}).items()),
        "setup": setup.get("command"),
        "setup_net": " ".join(setup.get("net", ())),
        "memory": _size(needs.get("memory_bytes", 0)),
        "disk": _size(needs.get("disk_bytes", 0)),
        "timeout": spec.get("timeout_seconds")
        and f"{spec['timeout_seconds']:.3f}".rstrip("0").rstrip(".") + "s",
        "allow_net": " ".join(spec.get("net", ())),
        "allow_read": "\n".join(needs.get("read", ())),
        "allow_write": "\n".join(needs.get("write", ())),
        "no_exec_written": implied["exec_written"],
        "on": " ".join(needs.get("on", ())),
        "needs": " ".join(needs.get("tools", ())),
        "require": " ".join(name for name in needs.get("controls", ()) if not implied.get(name)),
        **{name: needs.get(name) and f"{needs[name]:g}" for name in ("cpus", "gpus")},
        "secrets": " ".join(secret_flags(spec.get("secrets", ()), spec.get("secret_hosts", ()))),
        "after": " ".join(spec.get("after", ())),
        **{
            name: spec.get(name)
            for name in ("priority", "at_most_once", "retries", "max_running", "max_fails")
        },
    }
    if items[0] is not None:
        lines = [item for item in items if isinstance(item, str) and item.strip() and item.isprintable()]
        if not whole:
            values["source"] = "same"
        elif len(lines) == len(items):
            values |= {"source": "lines", "items": "\n".join(lines)}
        else:
            rows = "\n".join(json.dumps(item, ensure_ascii=False) for item in items)
            # A field cannot hold the surrogates of a name that is not UTF-8, but JSON can spell them.
            values |= {"source": "jsonl", "items": rows.encode(errors="backslashreplace").decode()}
    return {name: str(value) for name, value in values.items() if value}


def _size(size: int) -> str:
    """Exactly, where `format_size` would round."""
    shift = next(shift for shift in (30, 20, 10, 0) if size % (1 << shift) == 0)
    return f"{size >> shift}{('', 'K', 'M', 'G')[shift // 10]}" if size else ""
