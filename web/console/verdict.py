"""Whether the fleet is well, and if not, what to do about it."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from moorage.actors.coordinator.census import NodeRow
from moorage.model.controls import ALWAYS_REQUIRED
from moorage.model.units import format_duration
from moorage.web.api.overview import Overview
from moorage.web.console.text import count

NAMED = 3
"""How many nodes, batches and streams get a line of their own."""


class Concern(NamedTuple):
    tone: Literal["warn", "bad"]
    title: str
    reason: str
    step: str
    address: str = ""
    since: float | None = None


class Verdict(NamedTuple):
    tone: Literal["idle", "busy", "warn", "bad"]
    headline: str
    signal: str
    """Short enough for a tab's title."""
    concerns: list[Concern]


def judge(fleet: Overview, user: str) -> Verdict:
    concerns = [*_of_fleet(fleet), *_of_nodes(fleet), *_of_batches(fleet), *_of_streams(fleet, user)]
    counts = fleet["counts"]
    concerns.sort(key=lambda concern: concern.tone != "bad")
    if concerns and concerns[0].tone == "bad":
        return Verdict("bad", concerns[0].title, "Stopped", concerns)
    if concerns:
        number = len(concerns)
        headline = "One thing needs attention" if number == 1 else f"{number} things need attention"
        return Verdict("warn", headline, f"{number} to check", concerns)
    if counts["running"] or counts["queued"]:
        signal = f"{counts['running']:,} running" if counts["running"] else f"{counts['queued']:,} queued"
        return Verdict("busy", "All is well", signal, [])
    return Verdict("idle", "All is quiet", "Idle", [])


def _of_fleet(fleet: Overview) -> Iterator[Concern]:
    states, queued = fleet["states"], fleet["counts"]["queued"]
    if fleet["failure"]:
        step = "See to the coordinator's disk and read its log. Work goes on by itself once it can write."
        yield Concern("bad", "The coordinator cannot keep its record", fleet["failure"], step)
    for pool in fleet["pools"]:
        if pool["failing"]:
            yield Concern(
                "warn", f"The pool {pool['name']} is failing", pool["detail"], "See it", "/nodes#pools"
            )
    if not (states["online"] or any(pool["state"] == "active" for pool in fleet["pools"])):
        tone: Literal["warn", "bad"] = "bad" if queued else "warn"
        waits = f", and {count(queued, 'job waits', 'jobs wait')}" if queued else ""
        if sum(states.values()) == states["revoked"]:
            yield Concern(tone, "The fleet has no node", f"nothing can run{waits}", "Add a node", "/add-node")
        else:
            reason = f"all are offline, paused or draining{waits}"
            yield Concern(tone, "No node takes work", reason, "See the nodes", "/nodes")
    if error := fleet["backup"].get("error"):
        step = "Mend the cause, then try `moorage backup FILE`."
        yield Concern("warn", "The scheduled backup failed", error, step)


def trouble(node: NodeRow) -> Concern | None:
    name, address = node["name"], f"/nodes/{node['name']}"
    levels = {name: control["level"] for name, control in node["controls"].items()}
    if node["state"] == "revoked" or (node["pool"] and node["state"] == "offline"):
        return None
    if node["state"] == "offline":
        reason = "its connection to the coordinator has ended"
        step = "Start `moorage node` on it, or revoke it if it is gone for good."
        return Concern("warn", f"{name} is offline", reason, step, address, node["last_seen"])
    if lacks := [control for control in ALWAYS_REQUIRED if levels.get(control) != "enforced"]:
        reason = f"it runs nothing, as it cannot enforce {' and '.join(lacks)}"
        return Concern("warn", f"{name} cannot confine jobs", reason, "Run `moorage doctor` on it.", address)
    if node["benched"]:
        reason = node["detail"] or "jobs kept failing through its fault"
        return Concern("warn", f"{name} is benched", reason, "Mend the fault, then resume it.", address)
    if skew := node["clock_skew_seconds"]:
        reason = (
            f"it is {format_duration(abs(skew))} {'ahead of' if skew > 0 else 'behind'} the coordinator's"
        )
        return Concern("warn", f"{name} has a wrong clock", reason, "Set it, or turn on time sync.", address)
    return None


def _of_nodes(fleet: Overview) -> Iterator[Concern]:
    named = list(filter(None, map(trouble, fleet["nodes"][:NAMED])))
    yield from named
    if more := max(0, fleet["troubled"] - NAMED):
        title = count(more, "more node is", "more nodes are") + " in trouble"
        reason = "offline, benched, unconfined or with a wrong clock"
        yield Concern("warn", title, reason, "See them all", "/nodes?state=troubled")


def _said_once(obstacle: str) -> str:
    """An obstacle gives a reason for each of a few nodes, and those are mostly the same."""
    reasons = set(re.split(r"(?:^|; )[\w.-]+: ", obstacle.removesuffix("; and so on"))[1:])
    return reasons.pop() if len(reasons) == 1 else obstacle


def _of_batches(fleet: Overview) -> Iterator[Concern]:
    found = []
    for batch in fleet["batches"]:
        name, address = batch["id"], f"/batches/{batch['id']}"
        if batch["obstacle"] and (fleet["states"]["online"] or fleet["pools"]):
            found.append(
                Concern("warn", f"No node can run {name}", _said_once(batch["obstacle"]), "See why", address)
            )
        elif failed := batch["failed"] + batch["lost"]:
            reason = f"{failed:,} of the {failed + batch['succeeded']:,} that have ended did not succeed"
            found.append(Concern("warn", f"Jobs of {name} are failing", reason, "See the causes", address))
    yield from found[:NAMED]
    if more := len(found[NAMED:]):
        title = count(more, "more batch is", "more batches are") + " stuck or failing"
        yield Concern("warn", title, "", "See them all", "/batches?state=unfinished")


def _of_streams(fleet: Overview, user: str) -> Iterator[Concern]:
    """Only what waits for this user, since a task that waits for somebody else is no fault of the fleet."""
    found = []
    for stream in fleet["streams"]:
        name, address, own = stream["name"], f"/streams/{stream['name']}", stream["user"] == user
        wanted = {
            "your approval": stream["needs_approval"] * (user in (stream["approvers"] or [stream["user"]])),
            "help": stream["needs_help"] * own,
        }
        said = [
            f"{count(tasks, 'task needs', 'tasks need')} {what}" for what, tasks in wanted.items() if tasks
        ]
        if own and stream["hold"]:
            found.append(Concern("warn", f"The stream {name} is held", stream["hold"], "See it", address))
        elif said:
            title = f"The stream {name} waits for you"
            found.append(Concern("warn", title, ", and ".join(said), "See the board", address))
    yield from found[:NAMED]
    if more := len(found[NAMED:]):
        title = count(more, "more stream waits", "more streams wait") + " for you"
        yield Concern("warn", title, "", "See them all", "/streams")
