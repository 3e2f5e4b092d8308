import re

import pytest

from moorage.model.errors import UsageError
from moorage.model.units import format_duration, format_size, parse_duration, parse_size


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("512M", 536_870_912),
        ("2GiB", 2_147_483_648),
        (" 2 GB ", 2_147_483_648),
        ("2Gi", 2_147_483_648),
        ("1.5g", 1_610_612_736),
        (".5k", 512),
        ("1T", 1_099_511_627_776),
        ("100B", 100),
        ("0", 0),
        ("9223372036854775807", 2**63 - 1),
    ],
)
def test_sizes_are_powers_of_1024_in_any_spelling(text: str, size: int) -> None:
    assert parse_size(text) == size


@pytest.mark.parametrize(
    "text",
    ["", "-1G", "nan", "inf", "1,5G", "1.5", "G", "1e3", "2X", "1iB", "8388608T", str(2**63), "9" * 99],
)
def test_a_bad_size_is_shown_with_an_example(text: str) -> None:
    with pytest.raises(UsageError, match=f"{re.escape(repr(text))}.*512M"):
        parse_size(text)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 90),
        ("90s", 90),
        ("0.1", 0.1),
        ("10m", 600),
        ("10 min", 600),
        ("1h30m", 5400),
        ("1H 30M", 5400),
        ("1.5h", 5400),
        ("2d", 172_800),
        ("500ms", 0.5),
    ],
)
def test_times_read_as_people_write_them(text: str, seconds: float) -> None:
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "-5", "nan", "inf", "1,5h", "1h30", "1m1m", "1:30", "5y", "999999d"])
def test_a_bad_time_is_shown_with_an_example(text: str) -> None:
    with pytest.raises(UsageError, match=f"{re.escape(repr(text))}.*1h30m"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("size", "text"),
    [(0, "0 B"), (1023, "1023 B"), (1536, "1.5 KiB"), (2**20 - 1, "1 MiB"), (512 * 2**20, "512 MiB")],
)
def test_sizes_are_shown_in_the_largest_unit(size: int, text: str) -> None:
    assert format_size(size) == text


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0, "0s"),
        (0.25, "250ms"),
        (0.9999, "1s"),
        (1.54, "1.5s"),
        (42.4, "42s"),
        (59.7, "1m"),
        (90, "1m30s"),
        (3599.9, "1h"),
        (5400, "1h30m"),
        (90_000, "1d1h"),
    ],
)
def test_times_are_shown_in_two_units_at_most(seconds: float, text: str) -> None:
    assert format_duration(seconds) == text
