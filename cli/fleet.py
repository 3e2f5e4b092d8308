"""The commands that make and look after a fleet."""

import os
import time
from typing import Any

import click

from moorage.cli.flags import TIME, connect, json_flag, wants_json
from moorage.cli.terminal import one_line, screen
from moorage.model.settings import parse_name
from moorage.model.units import format_duration, format_size
from moorage.runtime import system

TOP_SECONDS = 1


@click.command("join-code")
@click.option("--expires", type=TIME, default="1h", help="How long it can be used. The default is 1h.")
@json_flag
def join_code(expires: float, as_json: bool) -> None:
    """Print a code that lets one machine join, once.

    \b
      moorage join-code
    """
    api = connect()
    api.starts_private = False
    reply = api.post("/join-codes", {"lifetime_seconds": expires})
    if as_json:
        screen.json([reply])
        return
    screen.say(reply["code"])
    if screen.interactive:
        screen.note(f"within {format_duration(expires)}, run this on the other machine:")
        screen.write("stderr", f"  moorage node --join {reply['code']}\n".encode())


def _remarks(node: dict[str, Any]) -> str:
    lacks = [
        name for name in ("files", "network") if node["controls"].get(name, {}).get("level") != "enforced"
    ]
    skew = node["clock_skew_seconds"]
    remarks = [
        node["detail"],
        f"runs nothing: {' and '.join(lacks)} not enforced" if lacks else "",
        f"its clock is {format_duration(abs(skew))} {'ahead' if skew > 0 else 'behind'}" if skew else "",
        " ".join(f"{key}={value}" for key, value in node["labels"].items()),
    ]
    return "; ".join(filter(None, remarks))


def _node_table(nodes: list[dict[str, Any]]) -> None:
    rows = (
        (
            node["name"],
            node["state"],
            node["running"],
            f"{node['cpus_in_use']:g}/{node['cpus']:g}",
            format_size(node["memory_bytes"]),
            len(node["gpus"]) or "",
            f"{node['os']}/{node['arch']}",
            node["tier"],
            _remarks(node),
        )
        for node in nodes
    )
    screen.table(
        ("NODE", "STATE", "JOBS", "CPUS", "MEMORY", "GPUS", "SYSTEM", "CONFINEMENT", "REMARKS"), rows
    )


@click.group(invoke_without_command=True)
@json_flag
@click.pass_context
def nodes(context: click.Context, as_json: bool) -> None:
    """List the nodes, or drain, pause, resume or revoke one.

    \b
      moorage nodes
      moorage nodes drain laptop
    """
    if context.invoked_subcommand:
        return
    listed = connect().get("/nodes")["nodes"]
    if as_json:
        screen.json(listed)
    elif listed:
        _node_table(listed)
    else:
        screen.note("the fleet has no node; `moorage join-code` lets one join")


def _order(name: str, verb: str, state: str, **query: int) -> None:
    connect().post(f"/nodes/{parse_name(name)}/{verb}", **query)
    if wants_json():
        screen.json([{"name": name, "state": state}])


@nodes.command()
@click.argument("name")
@click.option("--now", is_flag=True, help="Also evict its jobs, which run again elsewhere.")
@json_flag
def drain(name: str, now: bool, as_json: bool) -> None:
    """Give a node no more work, and let its jobs finish.

    \b
      moorage nodes drain laptop
    """
    _order(name, "drain", "draining", now=int(now))


@nodes.command()
@click.argument("name")
@json_flag
def pause(name: str, as_json: bool) -> None:
    """Give a node no more work, and freeze its jobs until it is resumed.

    \b
      moorage nodes pause laptop
    """
    _order(name, "pause", "paused")


@nodes.command()
@click.argument("name")
@json_flag
def resume(name: str, as_json: bool) -> None:
    """Put a drained, paused or benched node back to work.

    \b
      moorage nodes resume laptop
    """
    _order(name, "resume", "online")


@nodes.command()
@click.argument("name")
@json_flag
def revoke(name: str, as_json: bool) -> None:
    """Put a node out of the fleet. Its jobs run elsewhere, and it needs a new code to come back.

    \b
      moorage nodes revoke laptop
    """
    _order(name, "revoke", "revoked")


def _draw(view: dict[str, Any], rate: float | None, height: int) -> None:
    counts = view["counts"]
    pace = "" if rate is None else f", {rate:,.1f} finishing each second"
    screen.say(f"{counts['running']:,} running, {counts['queued']:,} queued{pace}\n")
    shown = [node for node in view["nodes"] if node["state"] != "revoked"]
    shown = sorted(shown, key=lambda node: -node["running"])[: max(1, height // 2 - 3)]
    _node_table(shown)
    rows = [
        (
            b["id"],
            b["state"],
            b["running"],
            b["queued"],
            b["succeeded"],
            b["failed"],
            one_line(b["command"], 40),
        )
        for b in view["batches"][: max(1, height - len(shown) - 6)]
    ]
    screen.say("")
    if rows:
        screen.table(("BATCH", "STATE", "RUNNING", "QUEUED", "SUCCEEDED", "FAILED", "COMMAND"), rows)
    else:
        screen.say("No batch is unfinished.")


@click.command()
@json_flag
def top(as_json: bool) -> None:
    """Watch the nodes and the unfinished batches. Into a pipe, it prints once.

    \b
      moorage top
    """
    api = connect()
    view = api.get("/top")
    if as_json or not system.is_terminal(1):
        screen.json([view]) if as_json else _draw(view, None, 10_000)
        return
    rate, seen = None, time.monotonic()
    screen.write("stdout", b"\x1b[?1049h\x1b[?25l")  # The other screen, with no cursor.
    try:
        while True:
            screen.write("stdout", b"\x1b[H\x1b[J")
            _draw(view, rate, os.get_terminal_size(1).lines or 24)
            time.sleep(TOP_SECONDS)
            before, view, then, seen = view["counts"], api.get("/top"), seen, time.monotonic()
            rate = max(0, sum(view["counts"][state] - before[state] for state in ("succeeded", "failed"))) / (
                seen - then
            )
    except KeyboardInterrupt:
        pass
    finally:
        screen.write("stdout", b"\x1b[?25h\x1b[?1049l")
