"""The `[owner]` table of a node's `config.toml`: when its owner wants the machine left alone."""

import math
import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from moorage.model.errors import UsageError
from moorage.model.units import parse_duration, parse_size

DAY_MINUTES = 24 * 60
WEEK_MINUTES = 7 * DAY_MINUTES
# Linux notes a terminal's input only every eight seconds, so a shorter wait would end while someone types.
MIN_IDLE_SECONDS = 15

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


class Window(NamedTuple):
    """A stretch of the week, in local time. It may run on past Sunday night."""

    start_minute: int
    """Counted from Monday 00:00."""
    minutes: int

    def holds(self, minute_of_week: int) -> bool:
        return (minute_of_week - self.start_minute) % WEEK_MINUTES < self.minutes


class OwnerRules(NamedTuple):
    processes: tuple[str, ...] = ()
    """Patterns, in lower case."""
    idle: float | None = None
    on_battery: bool = True
    min_battery: float | None = None
    max_temperature: float | None = None
    hours: tuple[Window, ...] = ()
    """When jobs may run. With none, they always may."""
    action: Literal["freeze", "evict"] = "freeze"
    evict_after: float = 600
    keep_free: int | None = None
    """With None, the reserve fits itself to the machine."""

    @property
    def minds_battery(self) -> bool:
        return not self.on_battery or self.min_battery is not None

    @property
    def minds_more_than_memory(self) -> bool:
        return bool(self.processes or self.idle or self.minds_battery or self.max_temperature or self.hours)


def _texts(value: object) -> list[str]:
    texts: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) and text.strip() for text in texts):
        raise UsageError(f"expected a list of texts in quotes, none of them empty, and found {value!r}")
    return [text.strip() for text in texts]


def _processes(value: object) -> tuple[str, ...]:
    names = _texts(value)
    for name in names:
        if "/" in name or "\\" in name:
            raise UsageError(f"{name!r} is a path, and only a program's name is compared")
        if "," in name:
            raise UsageError(f"{name!r} has a comma, and each name needs its own quotes")
    return tuple(name.lower() for name in names)


def _idle(value: object) -> float:
    if (seconds := parse_duration(str(value))) < MIN_IDLE_SECONDS:
        raise UsageError(f"it must be at least {MIN_IDLE_SECONDS} seconds")
    return seconds


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"expected true or false without quotes, and found {value!r}")
    return value


def _number(unit: str, least: int, most: int, what: str) -> Callable[[object], float]:
    def read(value: object) -> float:
        match = re.fullmatch(rf"([0-9]+(?:\.[0-9]+)?)\s*(?:{unit})?", str(value).strip(), re.IGNORECASE)
        if not (match and least <= float(match[1]) <= most):
            raise UsageError(f"{value!r} is not {what} from {least} to {most}")
        return float(match[1])

    return read


def _day(text: str) -> int:
    for number, name in enumerate(_DAYS):
        if len(text) >= 3 and name.startswith(text):
            return number
    raise UsageError(f"{text!r} is not a day such as Mon")


def _days(text: str) -> set[int]:
    days: set[int] = set()
    for part in text.split(","):
        first, dash, last = part.partition("-")
        start, end = _day(first), _day(last if dash else first)
        days |= {(start + step) % 7 for step in range((end - start) % 7 + 1)}
    return days


def _times(text: str) -> tuple[int, int]:
    """The minute of the day at which it starts, and its length."""
    clock = r"([01]?[0-9]|2[0-3]|24(?=:00)):([0-5][0-9])"
    if not (match := re.fullmatch(f"{clock}-{clock}", text)):
        raise UsageError(f"{text!r} is not two times on the 24-hour clock")
    start, end = int(match[1]) * 60 + int(match[2]), int(match[3]) * 60 + int(match[4])
    if start == end:
        raise UsageError(f"{text!r} ends as it starts; for whole days, leave the times out")
    return start, (end - start) % DAY_MINUTES or DAY_MINUTES


def _hours(value: object) -> tuple[Window, ...]:
    windows = []
    for text in _texts(value):
        words = re.sub(r"\s*([-,])\s*", r"\1", text.lower()).split()
        days = set(range(7)) if words[0][0].isdigit() else _days(words.pop(0))
        for times in (" ".join(words) or "00:00-24:00").split(","):
            start, minutes = _times(times)
            windows += [Window(day * DAY_MINUTES + start, minutes) for day in sorted(days)]
    if not windows:
        raise UsageError("the list is empty; to lend the machine at all hours, leave the setting out")
    return tuple(windows)


def _action(value: object) -> object:
    if value not in ("freeze", "evict"):
        raise UsageError(f'expected "freeze" or "evict", and found {value!r}')
    return value


def _keep_free(value: object) -> int:
    if (size := parse_size(str(value))) < 1 << 20:
        raise UsageError("it must be at least 1M, and a number with no unit is bytes")
    return size


_READERS: dict[str, tuple[Callable[[object], Any], str]] = {
    "processes": (_processes, '["steam", "obs*"]'),
    "idle": (_idle, '"10m"'),
    "on_battery": (_switch, "false"),
    "min_battery": (_number("%", 1, 100, "a percentage"), '"40%"'),
    "max_temperature": (_number("°?C", 30, 120, "a temperature in Celsius"), '"85C"'),
    "hours": (_hours, '["Mon-Fri 18:00-08:00", "Sat,Sun"]'),
    "action": (_action, '"evict"'),
    "evict_after": (lambda value: math.inf if value == "never" else parse_duration(str(value)), '"10m"'),
    "keep_free": (_keep_free, '"2G"'),
}


def parse_owner_rules(table: dict[str, Any]) -> OwnerRules:
    values = {}
    for key, value in table.items():
        if key not in _READERS:
            raise UsageError(f"there is no setting owner.{key}; {_hint(key)}")
        read, example = _READERS[key]
        try:
            values[key] = read(value)
        except UsageError as error:
            cause = str(error).partition(". Write it like")[0]
            raise UsageError(f"owner.{key}: {cause}. For example: {key} = {example}") from None
    return OwnerRules(**values)


def _hint(key: str) -> str:
    import difflib

    close = [name for name in _READERS if key in name] or difflib.get_close_matches(key, _READERS, 1)
    if not close:
        return f"the owner's settings are {', '.join(_READERS)}"
    return "did you mean " + " or ".join(f"{name} = {_READERS[name][1]}" for name in close) + "?"
