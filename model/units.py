"""Sizes and times, as people write them."""

import re

from moorage.model.errors import UsageError

# What SQLite and the kernel's limits can hold: bytes for a size, nanoseconds for a time.
MAX_COUNT = 2**63 - 1

# Digits are bounded so that no text makes `int` slow or refuse.
_NUMBER = r"([0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})"
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmgtp])i?)?(?:b|bytes?)?")
_DURATION_PART = re.compile(rf"{_NUMBER}\s*([a-z]+)\s*")
_SIZE_PREFIXES = "kmgtp"
_SECOND_NANOSECONDS = 10**9
_UNIT_NANOSECONDS = {
    name: milliseconds * 10**6
    for milliseconds, names in (
        (1, "ms msec millisecond milliseconds"),
        (1000, "s sec secs second seconds"),
        (60_000, "m min mins minute minutes"),
        (3_600_000, "h hr hrs hour hours"),
        (86_400_000, "d day days"),
        (604_800_000, "w week weeks"),
    )
    for name in names.split()
}


def parse_size(text: str) -> int:
    """Bytes. As in docker, K, M, G and T are powers of 1024 however they are spelled."""
    example = "Write it like 512M, 2GiB or 1.5g."
    match = _SIZE.fullmatch(text.strip().lower())
    if not match:
        raise UsageError(f"{text!r} is not a size. {example}")
    number, prefix = match.groups()
    if not prefix and number.partition(".")[2].strip("0"):
        raise UsageError(f"The size {text!r} has a fraction but no unit. {example}")
    size = _scale(number, 1024 ** (_SIZE_PREFIXES.index(prefix) + 1) if prefix else 1)
    if size > MAX_COUNT:
        raise UsageError(f"The size {text!r} is too large. {example}")
    return size


def parse_count(text: str) -> int:
    """K is a thousand here, and M a million."""
    if not (match := re.fullmatch(rf"{_NUMBER}\s*([km]?)", text.strip().lower().replace("_", ""))):
        raise UsageError(f"{text!r} is not a count. Write it like 50000, 500K or 1.5M.")
    count = _scale(match[1], {"": 1, "k": 10**3, "m": 10**6}[match[2]])
    if count > MAX_COUNT:
        raise UsageError(f"The count {text!r} is too large. Write it like 50000, 500K or 1.5M.")
    return count


def parse_duration(text: str) -> float:
    """Seconds. A bare number is seconds; in a sum, each part has a smaller unit than the one before."""
    example = "Write it like 90, 90s, 10m or 1h30m."
    rest = text.strip().lower()
    if re.fullmatch(_NUMBER, rest):
        rest += "s"
    nanoseconds, position, previous_unit = 0, 0, MAX_COUNT
    while True:
        match = _DURATION_PART.match(rest, position)
        unit = _UNIT_NANOSECONDS.get(match[2]) if match else None
        if match is None or unit is None or unit >= previous_unit:
            raise UsageError(f"{text!r} is not a length of time. {example}")
        nanoseconds += _scale(match[1], unit)
        position, previous_unit = match.end(), unit
        if position == len(rest):
            break
    if nanoseconds > MAX_COUNT:
        raise UsageError(f"The time {text!r} is too long. {example}")
    return nanoseconds / _SECOND_NANOSECONDS


def _scale(number: str, unit: int) -> int:
    """In whole numbers, because a float drops bytes from large sizes."""
    whole, _, fraction = number.partition(".")
    return int(int(whole + fraction) * unit // 10 ** len(fraction))


def format_size(n: int) -> str:
    """Such as `900 B`, `1.5 GiB` or `512 MiB`."""
    size, unit = float(n), "B"
    for prefix in _SIZE_PREFIXES.upper():
        if abs(size) < 1023.5:
            break
        size, unit = size / 1024, f"{prefix}iB"
    return f"{round(size, 1 if abs(size) < 100 else 0):g} {unit}"


def format_duration(seconds: float) -> str:
    """Such as `250ms`, `1.5s` or `1h30m`: the two largest units at most."""
    if seconds <= 0:
        return "0s"
    if seconds < 0.9995:
        return f"{max(1, round(seconds * 1000))}ms"
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    for large, small, small_seconds, per_large, below in (
        ("m", "s", 1, 60, 60),
        ("h", "m", 60, 60, 24),
        ("d", "h", 3600, 24, None),
    ):
        many, few = divmod(round(seconds / small_seconds), per_large)
        if below is None or many < below:
            return (f"{many}{large}" if many else "") + (f"{few}{small}" if few else "")
    raise AssertionError("the last unit has no upper end")
