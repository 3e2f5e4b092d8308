"""Having each node's doctors run, and keeping their verdicts where placement reads them.

A verdict holds for one start of one node, since whoever restarts a node may have changed its tools. Until
there is one, the node gets none of that version's jobs.
"""

import json
import secrets
import sqlite3
from collections.abc import Container, Iterable
from typing import Any

from moorage.actors.coordinator.desk import Desk
from moorage.actors.coordinator.record import images, ledger, modules
from moorage.actors.coordinator.record.ids import ID_DIGITS, Target, batch_row, resolve
from moorage.actors.coordinator.record.submissions import Submission
from moorage.actors.coordinator.why import tail_of
from moorage.model import doctors
from moorage.model.errors import MoorageError
from moorage.model.jobs import Job, Outcome
from moorage.model.module_specs import doctor_spec
from moorage.model.placement import Node, mismatch
from moorage.runtime import codec


def news_of(name: str) -> str:
    """What a turn has touched, if something changed for that module."""
    return f"module {name}"


def _wanted(version: sqlite3.Row, node: Node, awaited: Container[tuple[str, str]]) -> bool:
    """A doctor is the version's own code, so one that is not current runs only where its jobs may."""
    if version["state"] == "current" or (version["state"], version["node"]) == ("trial", node.name):
        return True
    return any((version["digest"], name) in awaited for name in (node.name, modules.ANY_NODE))


def _place_trials(desk: Desk[Any], node: Node) -> None:
    """Those that were approved while no node was online."""
    for version in modules.live(desk.db):
        if version["state"] == "trial" and version["node"] is None:
            modules.update(desk.db, version, node=node.name)
            modules.note(desk.db, desk.clock.wall, "tried", ledger.COORDINATOR, version, node=node.name)


def review(desk: Desk[Any], nodes: Iterable[Node] | None = None, asked: Iterable[str] = ()) -> None:
    """Start the doctors that are missing, and stop those that are not wanted. It can be called at any time.
    `asked` are versions that somebody wants to hear of now."""
    desk.catch_up()
    db, nodes = desk.db, list(desk.fleet.nodes.values() if nodes is None else nodes)
    if first := next((node for node in nodes if node.online and node.offer.os != "windows"), None):
        _place_trials(desk, first)
    awaited = modules.awaited(db)
    used = {*(digest for digest, _ in awaited), *asked}
    versions = [row for row in (*modules.live(db), *(modules.by_digest(db, each) for each in used)) if row]
    for node in nodes:
        rows = {row["version"]: row for row in _rows(desk, node)}
        wanted = {row["digest"]: row for row in versions if _wanted(row, node, awaited)}
        for digest, row in list(rows.items()):
            stale = row["instance"] != node.instance
            if node.revoked or digest not in wanted or (row["reason"] is None and (stale or not node.online)):
                _forget(desk, rows.pop(digest))
        if not (node.online or node.expected):  # By the time that it is back, anything may have changed.
            desk.db.execute("UPDATE doctors SET instance = '' WHERE node = ?", (node.name,))
        for digest, version in wanted.items() if node.online else ():
            known = rows.get(digest)
            if known is None or known["instance"] != node.instance:
                # A private coordinator starts anew for many a command, which must not wait behind doctors.
                if digest in used or not desk.fleet.closed:
                    _examine(desk, version, node)
            elif known["reason"] is None:
                _check_fit(desk, node, known)
        _load(desk, node)


def again(desk: Desk[Any], digests: list[str], nodes: list[Node]) -> None:
    """A doctor that has yet to answer is left to, so that a request sent twice does no harm."""
    for node in nodes:
        for row in _rows(desk, node) if node.online else ():
            if row["version"] in digests and row["reason"] is not None:
                _forget(desk, row)
    review(desk, nodes, digests)


def _rows(desk: Desk[Any], node: Node) -> list[sqlite3.Row]:
    return desk.db.execute("SELECT * FROM doctors WHERE node = ?", (node.name,)).fetchall()


def _load(desk: Desk[Any], node: Node) -> None:
    rows = (row for row in _rows(desk, node) if row["instance"] == node.instance)
    if (
        verdicts := {row["version"]: row["reason"] for row in rows if row["reason"] is not None}
    ) != node.doctors:
        node.doctors = verdicts
        desk.fleet.reoffer(node.name, node.offer)


def _forget(desk: Desk[Any], row: sqlite3.Row) -> None:
    desk.db.execute("DELETE FROM doctors WHERE version = ? AND node = ?", (row["version"], row["node"]))
    if row["reason"] is None and (batch := batch_row(desk.db, row["batch"])):
        desk.stop(Target(batch, 0), Outcome("cancelled", detail="its answer was no longer wanted"))
        if version := modules.by_digest(desk.db, row["version"]):
            desk.announce(news_of(version["name"]))


def _examine(desk: Desk[Any], version: sqlite3.Row, node: Node) -> None:
    db, key = desk.db, secrets.token_hex(16)
    row = version["digest"], node.name, node.instance, desk.clock.wall
    db.execute("INSERT OR REPLACE INTO doctors (version, node, instance, time) VALUES (?, ?, ?, ?)", row)
    try:
        spec = images.resolve(db, doctor_spec(modules.version_of(version), node.name))
    except MoorageError as error:
        return _enter(desk, version, node, doctors.Verdict(str(error)[: doctors.REASON_LENGTH], {}))
    if unfit := mismatch(spec.needs, node):
        return _enter(desk, version, node, doctors.Verdict(unfit, {}))
    origin = {"title": f"doctor of {modules.label(version)} on {node.name}", "single": True}
    desk.enter(ledger.COORDINATOR, Submission(key, spec, 1, 1, [None], [Job()], origin))
    number = resolve(db, key[:ID_DIGITS]).batch["number"]
    db.execute("UPDATE doctors SET batch = ? WHERE version = ? AND node = ?", (number, *row[:2]))


def _check_fit(desk: Desk[Any], node: Node, row: sqlite3.Row) -> None:
    """A node learns what its containers hold only when one is wanted. A doctor that no longer fits it would
    wait for ever."""
    batch = desk.fleet.batches.get(row["batch"])
    if batch and batch.queued and (unfit := mismatch(batch.spec.needs, node)):
        desk.stop(Target(batch_row(desk.db, row["batch"]), 0), Outcome("unfit", detail=unfit, began=False))


def conclude(desk: Desk[Any], number: int) -> None:
    """That batch has ended, and may have been a doctor."""
    db = desk.db
    row = db.execute("SELECT * FROM doctors WHERE batch = ? AND reason IS NULL", (number,)).fetchone()
    query = "SELECT outcome FROM jobs JOIN results ON seq = result WHERE jobs.batch = ?"
    if row and (ended := db.execute(query, (number,)).fetchone()):
        version, outcome = modules.by_digest(db, row["version"]), codec.loads(ended[0], Outcome)
        assert version is not None
        tools, node = modules.version_of(version).declared.tools, desk.fleet.nodes[row["node"]]
        _enter(desk, version, node, doctors.verdict(tools, outcome, tail_of(desk.blobs, outcome.stderr)))


def _enter(desk: Desk[Any], version: sqlite3.Row, node: Node, verdict: doctors.Verdict) -> None:
    db, now, digest = desk.db, desk.clock.wall, version["digest"]
    reason = verdict.reason.encode(errors="replace").decode()
    statement = "UPDATE doctors SET reason = ?, found = ?, time = ? WHERE version = ? AND node = ?"
    db.execute(statement, (reason, json.dumps(verdict.found), now, digest, node.name))
    said = {"reason": reason} if reason else {"found": verdict.found}
    modules.note(db, now, "unable" if reason else "able", ledger.COORDINATOR, version, node=node.name, **said)
    _load(desk, node)
    desk.announce(news_of(version["name"]))
    if reason and desk.fleet.closed:  # No other node will join.
        why = Outcome("unfit", detail=f"this machine cannot run it: {reason}", began=False)
        query = "SELECT * FROM batches WHERE state IN ('active', 'waiting') AND version = ?"
        for batch in db.execute(query, (digest,)).fetchall():
            desk.stop(Target(batch, 0), why)
