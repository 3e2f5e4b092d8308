"""A module as its `module.toml` declares it: what it may hold, what widens it, and its parameters' values."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Literal

from attrs import field, frozen

from moorage.model.errors import UsageError
from moorage.model.files import Entry, check_entries, is_inside, is_within
from moorage.model.network import covers
from moorage.model.toml_files import nearest
from moorage.model.units import format_size

FORMAT = 1
DECLARATION = "module.toml"

DECLARATION_BYTES = 64 << 10
FILES = 2000
BYTES = 256 << 20
PATH_BYTES = 255
MODULES = 200
VERSIONS = 20
"""Of one module. Beyond these, the oldest that nothing uses are dropped."""
VALUE_LENGTH = 4096

Type = Literal["text", "integer", "number", "boolean", "file"]

is_name = re.compile(r"[a-z0-9][a-z0-9_-]{0,49}").fullmatch
PLACEHOLDER = re.compile(r"\{(\{[a-z_][a-z0-9_]*\})\}|(?<!\$)\{([a-z_][a-z0-9_]*)\}")
"""`{name}` in a command, or `{{name}}` for that very text."""
OWN_FOLDER = "module"
"""The placeholder for where its files are."""

_TRUTHS = {"true": "true", "yes": "true", "1": "true", "false": "false", "no": "false", "0": "false"}


@frozen
class Parameter:
    type: Type = "text"
    default: str | None = None
    """With none, it must be given."""
    help: str = ""
    choices: tuple[str, ...] = ()
    min: float | None = None
    max: float | None = None


@frozen
class Grants:
    """All that an admin approves."""

    net: tuple[str, ...] = ()
    setup_net: tuple[str, ...] = ()
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    """As --secret takes them."""
    exec_written: bool = False
    gpus: int = 0
    page: str = ""
    """The first file of its page in the console."""
    container: str = ""
    """This and `controls` hold it in, so it is their loss that widens."""
    controls: tuple[str, ...] = ()


@frozen
class Declaration:
    format: int
    name: str
    command: tuple[str, ...]
    description: str = ""
    parameters: dict[str, Parameter] = field(factory=dict)
    grants: Grants = Grants()
    tools: dict[str, str] = field(factory=dict)
    """Each program, with the versions that will do, or nothing if any does."""
    cpus: float = 1
    memory_bytes: int = 0
    timeout_seconds: float | None = None
    setup: str = ""
    doctor: tuple[str, ...] = ()
    split: tuple[str, ...] = ()
    merge: tuple[str, ...] = ()


def split_reference(text: str) -> tuple[str, str]:
    """`NAME` or `NAME@VERSION`."""
    name, at, version = text.partition("@")
    if not is_name(name) or (at and not re.fullmatch(r"[a-z0-9]{1,64}", version)):
        raise UsageError(f"{text[:80]!r} names no module; write NAME, or NAME@VERSION as in `tally@2`")
    return name, version


def check_size(files: int, size: int) -> None:
    if files > FILES:
        raise UsageError(f"a module holds at most {FILES:,} files; put what it depends on in its `setup`")
    if size > BYTES:
        raise UsageError(f"a module holds at most {format_size(BYTES)}; give large data as an input")


def check_path(path: str) -> None:
    if not is_inside(path) or "\\" in path:
        raise UsageError(f"the path {path[:200]!r} leaves the module's folder")
    if not path.isprintable() or len(path.encode()) > PATH_BYTES:
        raise UsageError(f"the path {path[:200]!r} is not plain text of at most {PATH_BYTES} bytes")


def plain_mode(mode: int) -> int:
    """So that a version's hash does not depend on a umask."""
    return 0o755 if mode & 0o100 else 0o644


def check_files(entries: Sequence[Entry]) -> Entry:
    """Returns that of the declaration."""
    check_size(len(entries), sum(entry.size for entry in entries))
    for entry in entries:
        check_path(entry.path)
        if entry.kind != "file" or entry.mode != plain_mode(entry.mode):
            raise UsageError(f"{entry.path!r} is not a plain file, and a module holds nothing else")
    check_entries(entries)
    found = next((entry for entry in entries if entry.path == DECLARATION), None)
    if found is None:
        raise UsageError(f"there is no {DECLARATION} at its top; `moorage module init DIR` writes one")
    if found.size > DECLARATION_BYTES:
        raise UsageError(f"{DECLARATION} may be {format_size(DECLARATION_BYTES)} at most")
    return found


def widenings(grants: Grants, approved: Grants) -> list[str]:
    """In words, all that it could do beyond what was approved."""
    said = [f"reach {host}" for host in grants.net if not covers(approved.net, host)]
    said += [
        f"reach {host} in its setup" for host in grants.setup_net if not covers(approved.setup_net, host)
    ]
    said += [f"read {path}" for path in grants.read if not is_within(path, *approved.read, *approved.write)]
    said += [f"write {path}" for path in grants.write if not is_within(path, *approved.write)]
    said += [f"use its user's secret {text}" for text in grants.secrets if text not in approved.secrets]
    said += ["execute files that it writes"] * (grants.exec_written and not approved.exec_written)
    said += [f"use {grants.gpus} GPU{'s' * (grants.gpus > 1)}"] * (grants.gpus > approved.gpus)
    said += ["show a page in the console"] * bool(grants.page and not approved.page)
    said += ["run outside a container"] * bool(approved.container and not grants.container)
    return said + [
        f"run without the control {name}" for name in approved.controls if name not in grants.controls
    ]


def value_of(parameter: Parameter, text: str) -> str:
    """In its one spelling. The error goes on from the parameter's name."""
    if len(text) > VALUE_LENGTH or "\0" in text:
        raise UsageError(f"must be at most {VALUE_LENGTH:,} characters, with no NUL")
    if parameter.type == "boolean":
        if (truth := _TRUTHS.get(text.strip().lower())) is None:
            raise UsageError(f"must be true or false, not {text[:60]!r}")
        text = truth
    elif parameter.type in ("integer", "number"):
        text = _number(parameter, text.strip())
    elif parameter.type == "file" and text.startswith("/"):
        raise UsageError("names a file that travels with the job, so give a relative path")
    if parameter.choices and text not in parameter.choices:
        raise UsageError(f"cannot be {text[:60]!r}; {nearest(text, parameter.choices)}")
    return text


def _number(parameter: Parameter, text: str) -> str:
    whole = parameter.type == "integer"
    pattern = r"[+-]?[0-9]{1,18}" if whole else r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?"
    if not (re.fullmatch(pattern, text) and math.isfinite(float(text))):
        kind = "a whole number, such as 12" if whole else "a number, such as 0.5"
        raise UsageError(f"must be {kind}, not {text[:60]!r}")
    number = int(text) if whole else float(text)
    if parameter.min is not None and number < parameter.min:
        raise UsageError(f"must be at least {parameter.min:.15g}, not {text[:60]}")
    if parameter.max is not None and number > parameter.max:
        raise UsageError(f"must be at most {parameter.max:.15g}, not {text[:60]}")
    return str(number).removesuffix(".0")


def values_of(declared: Declaration, given: Mapping[str, str], *, partly: bool = False) -> dict[str, str]:
    """Of every parameter. With `partly`, one that has no default and is not given is left out."""
    values, what = {}, f"the module {declared.name}"
    for name in given:
        if name not in declared.parameters:
            raise UsageError(f"{what} has no parameter `{name[:60]}`; {nearest(name, declared.parameters)}")
    for name, parameter in declared.parameters.items():
        if (text := given.get(name, parameter.default)) is None:
            if partly:
                continue
            about = f" ({parameter.help})" if parameter.help else ""
            raise UsageError(f"{what} needs the parameter `{name}`{about}; add -p {name}=VALUE")
        try:
            values[name] = value_of(parameter, text)
        except UsageError as error:
            raise UsageError(f"the parameter `{name}` of {what} {error}") from None
    return values
