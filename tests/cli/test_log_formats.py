import json
import logging
import sys

from moorage.cli.log_formats import JsonFormat, TextFormat
from tests.commands import eventually

FORGERY = "x\n2030-01-01 00:00:00,000 INFO forged\r\x1b[2K\u2028\x85\udcff"


def record():
    try:
        raise ValueError(FORGERY)
    except ValueError:
        return logging.LogRecord("moorage", logging.ERROR, "", 0, "node %s", (FORGERY,), sys.exc_info())


def test_text_cannot_start_a_line_or_reach_the_terminal():
    first, *rest = TextFormat().format(record()).splitlines()
    assert "node x\\n2030" in first and rest and all(line.startswith("    ") for line in rest)
    assert "".join([first, *rest]).isprintable()


def test_json_keeps_any_text_whole_on_one_line():
    (line,) = JsonFormat().format(record()).splitlines()
    assert json.loads(line)["message"] == f"node {FORGERY}" and "ValueError" in json.loads(line)["exception"]


def test_both_daemons_log_json_by_flag_or_setting(new_fleet):
    fleet = new_fleet("--log-format", "json")
    node = fleet.join("elm", config='log_format = "json"')
    for daemon in fleet.coordinator, node:
        assert "info" in {json.loads(line)["level"] for line in daemon.log.splitlines()}
    eventually(lambda: "the node elm is connected, from 127.0.0.1" in fleet.coordinator.log)
    assert "closed" not in fleet.coordinator.log  # Joining takes connections that simply end.
