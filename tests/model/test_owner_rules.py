import math
import tomllib

import pytest

from moorage.model.errors import UsageError
from moorage.model.owner_rules import DAY_MINUTES, OwnerRules, parse_owner_rules


def parse(text):
    return parse_owner_rules(tomllib.loads(text))


def test_an_empty_table_leaves_only_the_memory_guard():
    assert parse("") == OwnerRules()
    assert not parse('keep_free = "1G"\naction = "evict"\non_battery = true').minds_more_than_memory


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ('processes = ["Steam", "obs*"]', ("steam", "obs*")),
        ('processes = "steam"', ("steam",)),
        ('idle = "10m"', 600),
        ("idle = 90", 90),
        ("on_battery = false", False),
        ('min_battery = "40%"', 40),
        ("min_battery = 40", 40),
        ('max_temperature = "85 °C"', 85),
        ("max_temperature = 72.5", 72.5),
        ('action = "evict"', "evict"),
        ('evict_after = "1h"', 3600),
        ('evict_after = "never"', math.inf),
        ('keep_free = "2G"', 2 << 30),
    ],
)
def test_settings_read_as_people_write_them(line, value):
    assert getattr(parse(line), line.split()[0]) == value


@pytest.mark.parametrize(
    ("hours", "inside", "outside"),
    [
        (
            "Mon-Fri 18:00-08:00",
            ["Mon 18:00", "Tue 07:59", "Sat 07:59"],
            ["Mon 07:00", "Tue 08:00", "Sat 18:00"],
        ),
        ("Sat,Sun", ["Sat 00:00", "Sun 23:59"], ["Fri 23:59", "Mon 00:00"]),
        ("sunday 22:00 - 6:00", ["Sun 22:00", "Mon 05:59"], ["Sun 05:00", "Mon 06:00"]),
        ("Fri-Mon", ["Fri 00:00", "Sun 12:00", "Mon 23:59"], ["Tue 00:00", "Thu 23:59"]),
        ("12:00-13:00, 20:00-24:00", ["Wed 12:30", "Sun 23:59"], ["Wed 13:00", "Mon 00:00"]),
    ],
)
def test_hours_begin_on_the_days_named_and_may_cross_midnight(hours, inside, outside):
    windows = parse_owner_rules({"hours": [hours]}).hours

    def lent(moment):
        day = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"].index(moment[:3])
        minute = day * DAY_MINUTES + int(moment[4:6]) * 60 + int(moment[7:])
        return any(window.holds(minute) for window in windows)

    assert list(filter(lent, inside + outside)) == inside


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("processes = [1]", "list of texts"),
        ('processes = [""]', "none of them empty"),
        ('processes = ["/usr/bin/steam"]', "is a path"),
        ('processes = "steam, obs"', "has a comma"),
        ('idle = "soon"', "not a length of time"),
        ("idle = 10", "at least 15 seconds"),
        ('on_battery = "no"', "true or false"),
        ("min_battery = 0.4", "not a percentage"),
        ("min_battery = true", "not a percentage"),
        ('max_temperature = "185F"', "Celsius"),
        ("max_temperature = nan", "Celsius"),
        ("hours = []", "list is empty"),
        ('hours = ["Weekdays"]', "not a day"),
        ('hours = ["Mon-"]', "not a day"),
        ('hours = ["Mon 6pm-8am"]', "24-hour clock"),
        ('hours = ["18:00-24:30"]', "24-hour clock"),
        ('hours = ["08:00-08:00"]', "ends as it starts"),
        ('action = "pause"', '"freeze" or "evict"'),
        ("evict_after = -1", "not a length of time"),
        ("keep_free = 512", "no unit is bytes"),
    ],
)
def test_a_bad_value_is_refused_with_its_key_its_cause_and_an_example_that_works(line, cause):
    with pytest.raises(UsageError, match=rf"^owner\.{line.split()[0]}: .*{cause}") as caught:
        parse(line)
    assert parse(str(caught.value).split("For example: ")[1])


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        ("proceses", "did you mean processes ="),
        ("battery", "on_battery = false or min_battery"),
        ("x1", "idle"),
    ],
)
def test_an_unknown_key_is_refused_with_the_likely_ones(key, hint):
    with pytest.raises(UsageError, match=rf"no setting owner\.{key}; .*{hint}"):
        parse(f"{key} = 1")
