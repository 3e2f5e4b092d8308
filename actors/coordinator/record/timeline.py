"""Which node worked on a batch when. A large batch is drawn from an even sample of its attempts."""

import json
from collections import defaultdict
from typing import Literal, NamedTuple, TypedDict

from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.ids import Target

SAMPLES = 600
LANES = 24
COLUMNS = 60

Look = Literal["succeeded", "failed", "cancelled", "lost", "running"]


class Span(TypedDict):
    start: float
    end: float
    state: Look
    index: int | None
    """The job's, if the span is one attempt."""
    count: int


class Lane(TypedDict):
    name: str
    nodes: int
    """In a large fleet, a lane holds several nodes, and `name` is the first of them."""
    spans: list[Span]


class Timeline(TypedDict):
    start: float
    end: float
    sampled: bool
    """If so, spans are stretches of time, and their counts are estimates."""
    lanes: list[Lane]


class _Attempt(NamedTuple):
    node: str
    start: float
    end: float
    state: Look
    position: int
    weight: float = 1


# One row of JSON, as Python gives up the interpreter's lock for each row, and must then win it back.
_ENDED = """SELECT json_group_array(json_array(seq, node, ended, position,
    json_extract(outcome, '$.wall_seconds', '$.reason', '$.exit_code'))) FROM results WHERE seq IN ({})"""
_IN_ORDER = "SELECT seq FROM results INDEXED BY results_in_order WHERE batch = :batch"
_EVENLY = f"""WITH RECURSIVE step (at) AS (SELECT 0 UNION ALL SELECT at + 1 FROM step WHERE at < :steps)
    SELECT ({_IN_ORDER} AND seq >= :first + at * (:last - :first) / :steps ORDER BY seq LIMIT 1)
    FROM step"""


def _look(reason: str, exit_code: int | None) -> Look:
    if reason == "exit" and exit_code == 0:
        return "succeeded"
    if reason in ("cancelled", "max_fails", "dependency", "evicted"):
        return "cancelled"
    return "lost" if reason.startswith("node_") else "failed"


def _ended(db: Db, target: Target) -> list[_Attempt]:
    batch = target.batch
    values = {"batch": batch["number"], "steps": SAMPLES - 1}
    query = f"""SELECT ({_IN_ORDER} ORDER BY seq LIMIT 1), ({_IN_ORDER} ORDER BY seq DESC LIMIT 1),
        ({_IN_ORDER} LIMIT 1 OFFSET {SAMPLES})"""
    values["first"], values["last"], many = db.execute(query, values).fetchone()
    rows = json.loads(db.execute(_ENDED.format(_EVENLY if many else _IN_ORDER), values).fetchone()[0])
    ran = [row for row in rows if row[1]]
    if many and ran and len(ran) < SAMPLES / 2:  # Most were cancelled in the queue, so look closer.
        values["last"] = min((row[0] for row in rows if row[0] > ran[-1][0]), default=values["last"])
        ran = [row for row in json.loads(db.execute(_ENDED.format(_EVENLY), values).fetchone()[0]) if row[1]]
    weight = max(1, (batch["succeeded"] + batch["failed"] + batch["lost"]) / len(ran)) if many and ran else 1
    return [
        _Attempt(node, ended - (seconds or 0), ended, _look(reason, code), position, weight)
        for _, node, ended, position, (seconds, reason, code) in ran
    ]


def _running(db: Db, target: Target, now: float) -> list[_Attempt]:
    query = """SELECT json_group_array(json_array(node, started, position)) FROM (
        SELECT * FROM leases INDEXED BY leases_running WHERE batch = ? AND started IS NOT NULL LIMIT ?)"""
    rows = json.loads(db.execute(query, (target.batch["number"], SAMPLES)).fetchone()[0])
    return [_Attempt(node, started, max(now, started), "running", at) for node, started, at in rows]


def _merged(attempts: list[_Attempt], start: float, end: float, columns: int) -> list[Span]:
    """Each column takes the look of most of what ended in it, and neighbours that look alike are joined."""
    width = (end - start) / columns or 1
    looks: list[defaultdict[Look, float]] = [defaultdict(float) for _ in range(columns)]
    counts = [0.0] * columns
    for each in attempts:
        first, last = (min(int((time - start) / width), columns - 1) for time in (each.start, each.end))
        counts[last] += each.weight
        for column in range(first, last + 1):
            looks[column][each.state] += each.weight
    spans: list[Span] = []
    for column, found in enumerate(looks):
        if found:
            state, count = max(found, key=found.__getitem__), round(counts[column])
            begins, ends = start + column * width, start + (column + 1) * width
            if spans and looks[column - 1] and spans[-1]["state"] == state:
                spans[-1]["end"] = ends
                spans[-1]["count"] += count
            else:
                spans.append(Span(start=begins, end=ends, state=state, index=None, count=count))
    return spans


def timeline(db: Db, target: Target, now: float) -> Timeline:
    attempts = _ended(db, target) + _running(db, target, now)
    start = min((each.start for each in attempts), default=now)
    end = max((each.end for each in attempts), default=now)
    by_node: defaultdict[str, list[_Attempt]] = defaultdict(list)
    for each in attempts:
        by_node[each.node].append(each)
    names = sorted(by_node)
    size = -(-len(names) // LANES) or 1
    sampled = size > 1 or len(attempts) > SAMPLES or any(each.weight > 1 for each in attempts)
    lanes = []
    for group in (names[at : at + size] for at in range(0, len(names), size)):
        own = [each for name in group for each in by_node[name]]
        if sampled:  # Columns so narrow that some got no sample would show gaps that never were.
            spans = _merged(own, start, end, max(4, min(COLUMNS, len(own) // 4)))
        else:
            spans = [Span(start=a.start, end=a.end, state=a.state, index=a.position, count=1) for a in own]
        lanes.append(Lane(name=group[0], nodes=len(group), spans=sorted(spans, key=lambda s: s["start"])))
    return {"start": start, "end": end, "sampled": sampled, "lanes": lanes}
