"""Modules as the admin API shows them."""

import json
import sqlite3
from collections.abc import Sequence
from typing import Literal, TypedDict

from moorage.actors.coordinator.record import modules, views
from moorage.actors.coordinator.record.database import Db
from moorage.model.jobs import Part
from moorage.model.modules import Grants, Type, widenings
from moorage.model.placement import Node

NAMED_NODES = 20

Health = Literal["unable", "checking", "unchecked", "able"]
HEALTHS: tuple[Health, ...] = ("unable", "checking", "unchecked", "able")
"""The most notable first."""


class ModuleParameter(TypedDict):
    name: str
    type: Type
    default: str | None
    help: str
    choices: list[str]
    min: float | None
    max: float | None


class ModuleGrants(TypedDict):
    net: list[str]
    setup_net: list[str]
    read: list[str]
    write: list[str]
    secrets: list[str]
    exec_written: bool


class ModuleNeeds(TypedDict):
    tools: dict[str, str]
    cpus: float
    memory_bytes: int
    gpus: int
    container: str
    controls: list[str]


class ModuleVersion(TypedDict):
    name: str
    version: int
    hash: str
    state: modules.State
    node: str | None
    """Where it is tried."""
    user: str
    installed: float
    approver: str | None
    """None also if it widened nothing."""
    widens: list[str]
    """While it waits: what it could do beyond the grants that were last approved."""
    files: int
    size: int
    description: str
    command: list[str]
    setup: str
    timeout_seconds: float | None
    parameters: list[ModuleParameter]
    needs: ModuleNeeds
    grants: ModuleGrants
    coordinator: bool
    page: str


class Examination(TypedDict):
    node: str
    version: int
    state: Health
    reason: str
    found: dict[str, str]
    """The versions of its tools."""
    time: float | None
    job: str | None
    """The doctor's, while the record has it."""
    awaited: bool
    """Its doctor has yet to answer, on a node that takes work."""


class ModuleRow(TypedDict):
    name: str
    user: str
    description: str
    state: modules.State
    """That of the version which stands for it: the current one, if there is one."""
    version: int
    hash: str
    trial: int | None
    waiting: list[int]
    able: int
    checking: int
    unable: int
    reasons: dict[str, str]
    """Of some of the unable nodes."""


class ModuleDetail(ModuleRow):
    previous: int | None
    """What a rollback of the current version brings back."""
    versions: list[ModuleVersion]
    doctors: list[Examination]
    """Of the current version on each node, and of the one on trial on its own."""


class ModuleBatch(views.Summary):
    version: str
    """Its hash."""
    part: Part
    parameters: dict[str, str]
    after: list[str]


def version(row: sqlite3.Row) -> ModuleVersion:
    declared = modules.version_of(row).declared
    grants, approved = declared.grants, modules.approved_grants(row) or Grants()
    return {
        "name": row["name"],
        "version": row["number"],
        "hash": row["digest"],
        "state": row["state"],
        "node": row["node"],
        "user": row["user"],
        "installed": row["installed"],
        "approver": row["approver"],
        "widens": widenings(grants, approved) if row["state"] == "waiting" else [],
        "files": row["files"],
        "size": row["size"],
        "description": declared.description,
        "command": list(declared.command),
        "setup": declared.setup,
        "timeout_seconds": declared.timeout_seconds,
        "parameters": [
            ModuleParameter(
                name=name,
                type=each.type,
                default=each.default,
                help=each.help,
                choices=list(each.choices),
                min=each.min,
                max=each.max,
            )
            for name, each in declared.parameters.items()
        ],
        "needs": {
            "tools": declared.tools,
            "cpus": declared.cpus,
            "memory_bytes": declared.memory_bytes,
            "gpus": grants.gpus,
            "container": grants.container,
            "controls": list(grants.controls),
        },
        "grants": {
            "net": list(grants.net),
            "setup_net": list(grants.setup_net),
            "read": list(grants.read),
            "write": list(grants.write),
            "secrets": list(grants.secrets),
            "exec_written": grants.exec_written,
        },
        "coordinator": bool(declared.split),
        "page": grants.page,
    }


def _foremost(rows: Sequence[sqlite3.Row]) -> sqlite3.Row:
    order = "current", "trial", "waiting", "retired", "withdrawn"
    return min(rows, key=lambda row: order.index(row["state"]))


def examinations(db: Db, row: sqlite3.Row, nodes: Sequence[Node]) -> list[Examination]:
    """A node that is away has the verdict that it left with."""
    if row["state"] not in ("current", "trial"):
        return []
    query = "SELECT doctors.*, id FROM doctors LEFT JOIN batches ON number = batch WHERE doctors.version = ?"
    doctors = {each["node"]: each for each in db.execute(query, (row["digest"],))}
    listed: list[Examination] = []
    for node in nodes:
        if row["state"] == "current" or node.name == row["node"]:
            known = doctors.get(node.name)
            reason = known["reason"] if known else None
            state: Health = "unable" if reason else "able"
            if reason is None:
                state = "checking" if known else "unchecked"
            listed.append(
                {
                    "node": node.name,
                    "version": row["number"],
                    "state": state,
                    "reason": node.closed if reason is None else reason,
                    "found": json.loads(known["found"]) if known else {},
                    "time": known["time"] if known else None,
                    "job": f"{known['id']}.1" if known and known["id"] else None,
                    "awaited": state == "checking" and not node.closed,
                }
            )
    return sorted(listed, key=lambda each: (HEALTHS.index(each["state"]), each["node"]))


def _row(rows: Sequence[sqlite3.Row], doctors: Sequence[Examination]) -> ModuleRow:
    first = _foremost(rows)
    unable = [each for each in doctors if each["state"] == "unable"]
    return {
        "name": first["name"],
        "user": first["owner"],
        "description": modules.version_of(first).declared.description,
        "state": first["state"],
        "version": first["number"],
        "hash": first["digest"],
        "trial": next((row["number"] for row in rows if row["state"] == "trial"), None),
        "waiting": [row["number"] for row in rows if row["state"] == "waiting"],
        "able": sum(each["state"] == "able" for each in doctors),
        "checking": sum(each["state"] == "checking" for each in doctors),
        "unable": len(unable),
        "reasons": {each["node"]: each["reason"] for each in unable[:NAMED_NODES]},
    }


def listing(db: Db, nodes: Sequence[Node]) -> list[tuple[ModuleRow, list[Examination]]]:
    listed = []
    for (number,) in db.execute("SELECT number FROM modules ORDER BY name").fetchall():
        rows = modules.versions(db, number)
        doctors = examinations(db, _foremost(rows), nodes)
        listed.append((_row(rows, doctors), doctors))
    return listed


def detail(db: Db, name: str, nodes: Sequence[Node]) -> ModuleDetail:
    rows = modules.versions(db, number := modules.find(db, name)["number"])
    doctors = {row["number"]: examinations(db, row, nodes) for row in rows}
    back = modules.previous(db, number)
    return {
        **_row(rows, doctors[_foremost(rows)["number"]]),
        "previous": back["number"] if back else None,
        "versions": [version(row) for row in rows],
        "doctors": [each for listed in doctors.values() for each in listed],
    }


def batch(db: Db, row: sqlite3.Row) -> ModuleBatch:
    spec = json.loads(row["spec"])
    return {
        **views.summary(db, row),
        "version": row["version"],
        "part": spec["module"].get("part", ""),
        "parameters": spec["module"].get("parameters", {}),
        "after": spec.get("after", []),
    }


def batches(db: Db, module: int, limit: int) -> list[ModuleBatch]:
    """Newest first, and not its doctors'."""
    query = "SELECT * FROM batches WHERE module = ? AND state != 'open' ORDER BY number DESC LIMIT ?"
    return [batch(db, row) for row in db.execute(query, (module, limit)).fetchall()]
