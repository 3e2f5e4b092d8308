"""A version's way from its installation to the whole fleet, and back. Each step names its version, so one
that is asked for twice is taken once."""

import sqlite3
from typing import Any

from moorage.actors.coordinator.desk import Desk
from moorage.actors.coordinator.modules import doctors
from moorage.actors.coordinator.record import modules
from moorage.model.access import Caller
from moorage.model.errors import ForbiddenError, MoorageError, NotFoundError
from moorage.model.modules import Grants, widenings
from moorage.model.placement import Node
from moorage.model.toml_files import nearest
from moorage.runtime import codec


def _demand_keeper(who: Caller, module: sqlite3.Row) -> None:
    if not (who.may("admin") or who.user == module["user"]):
        raise ForbiddenError(
            f"only {module['user']}, who installed the module {module['name']}, or an admin may change it"
        )


def _own(desk: Desk[Any], who: Caller, name: str, text: str) -> sqlite3.Row:
    _demand_keeper(who, modules.find(desk.db, name))
    return modules.named(desk.db, name, text)


def _node(desk: Desk[Any], name: str) -> Node:
    nodes = {node.name: node for node in desk.fleet.nodes.values() if not node.revoked}
    if name not in nodes:
        raise NotFoundError(f"there is no node named {name[:60]!r}; {nearest(name, nodes)[:300]}")
    return nodes[name]


def _in_state(desk: Desk[Any], row: sqlite3.Row, state: modules.State) -> sqlite3.Row | None:
    return next((each for each in modules.versions(desk.db, row["module"]) if each["state"] == state), None)


def _changed(desk: Desk[Any], name: str, *asked: str) -> None:
    desk.has_modules = True
    doctors.review(desk, asked=asked)
    desk.announce(doctors.news_of(name))


def install(desk: Desk[Any], who: Caller, bundle: modules.Bundle, on: str) -> None:
    """The same files again are the same version. If that is not current, it is tried anew."""
    db, now, name = desk.db, desk.clock.wall, bundle.declared.name
    if module := modules.get(db, name):
        _demand_keeper(who, module)
    node = _node(desk, on).name if on else None
    if (row := modules.by_digest(db, bundle.digest)) is None:
        row = modules.add(db, now, who.user, bundle)
    elif row["state"] == "current" or (row["state"] in ("trial", "waiting") and node in (None, row["node"])):
        return _changed(desk, name, *[bundle.digest] * (row["state"] != "waiting"))
    modules.update(db, row, state="waiting", node=node)
    modules.note(db, now, "installed", who.user, row, files=bundle.files, bytes=bundle.size)
    row, approved = modules.named(db, name, bundle.digest), modules.approved_grants(row)
    if approved is None and who.may("admin") and not widenings(bundle.declared.grants, Grants()):
        approve(desk, who, name, bundle.digest)  # It asks for nothing but its name.
    elif row["approver"] or (approved is not None and not widenings(bundle.declared.grants, approved)):
        _release(desk, who, row)
    else:
        _changed(desk, name)


def approve(desk: Desk[Any], who: Caller, name: str, text: str) -> None:
    db = desk.db
    row = modules.named(db, name, text)
    if row["state"] == "withdrawn":
        raise MoorageError(f"{modules.label(row)} was withdrawn; install it again first")
    if row["state"] == "waiting":
        grants = modules.version_of(row).declared.grants
        db.execute("UPDATE modules SET approved = ? WHERE number = ?", (row["declaration"], row["module"]))
        modules.update(db, row, approver=who.user)
        modules.note(
            db, desk.clock.wall, "approved", who.user, row, grants=codec.converter.unstructure(grants)
        )
        _release(desk, who, row)


def _release(desk: Desk[Any], who: Caller, row: sqlite3.Row) -> None:
    """With nothing to displace and no node named, there is nothing for a trial to spare."""
    db, now, current = desk.db, desk.clock.wall, _in_state(desk, row, "current")
    if current is None and row["node"] is None:
        _make_current(desk, who, row)
    else:
        if trial := _in_state(desk, row, "trial"):
            modules.update(db, trial, state="retired" if trial["promotion"] else "withdrawn")
            modules.note(db, now, "withdrawn", who.user, trial)
        node = row["node"] or _likeliest(desk, current)
        modules.update(db, row, state="trial", node=node)
        if node:
            modules.note(db, now, "tried", who.user, row, node=node)
    _changed(desk, row["name"], row["digest"])


def _likeliest(desk: Desk[Any], current: sqlite3.Row | None) -> str | None:
    """A node that takes work, that runs the current version, and that has least to do."""

    def rank(node: Node) -> tuple[bool, bool, bool, float, str]:
        unable = current is not None and node.doctors.get(current["digest"]) != ""
        lacks_sh = node.offer.os == "windows"
        return lacks_sh, bool(node.closed), unable, node.load.millicpus / node.offer.cpus, node.name

    online = [node for node in desk.fleet.nodes.values() if node.online]
    return min(online, key=rank).name if online else None


def _make_current(desk: Desk[Any], who: Caller, row: sqlite3.Row) -> None:
    db = desk.db
    if current := _in_state(desk, row, "current"):
        modules.update(db, current, state="retired")
    last = max(each["promotion"] or 0 for each in modules.versions(db, row["module"]))
    modules.update(db, row, state="current", node=None, promotion=last + 1)
    modules.note(db, desk.clock.wall, "promoted", who.user, row)


def promote(desk: Desk[Any], who: Caller, name: str, text: str) -> None:
    row = _own(desk, who, name, text)
    label, node = modules.label(row), row["node"]
    if row["state"] == "current":
        return
    if row["state"] == "waiting":
        raise MoorageError(f"{label} waits for an admin to run `moorage module approve {label}`")
    if row["state"] != "trial":
        raise MoorageError(f"{label} is not on trial; install it again, and it will be")
    query = "SELECT reason FROM doctors WHERE version = ? AND node = ? AND reason IS NOT NULL"
    if (verdict := desk.db.execute(query, (row["digest"], node)).fetchone()) is None:
        raise MoorageError(
            f"the doctor of {label} has yet to pass on {node or 'a node'}; `moorage module doctor {name}` "
            "waits for it"
        )
    if verdict["reason"]:
        raise MoorageError(
            f"{label} failed its trial on {node}: {verdict['reason']}. Mend that and run `moorage module "
            f"doctor {name}`, or install it again --on another node"
        )
    _make_current(desk, who, row)
    _changed(desk, name, row["digest"])


def roll_back(desk: Desk[Any], who: Caller, name: str, text: str) -> None:
    """Withdraw that version. Batches that run it go on."""
    db, row = desk.db, _own(desk, who, name, text)
    if row["state"] == "withdrawn":
        return
    back = modules.previous(db, row["module"]) if row["state"] == "current" else None
    if row["state"] == "current" and back is None:
        raise MoorageError(f"{name} has no earlier version to go back to; `moorage module rm` removes it")
    modules.update(db, row, state="withdrawn", node=None, promotion=None)
    if back is None:
        modules.note(db, desk.clock.wall, "withdrawn", who.user, row)
    else:
        modules.update(db, back, state="current", node=None)
        modules.note(db, desk.clock.wall, "rolled_back", who.user, row, to=modules.label(back))
    _changed(desk, name, *[back["digest"]] if back else [])


def examine(desk: Desk[Any], who: Caller, name: str, on: str) -> None:
    rows = modules.versions(desk.db, modules.find(desk.db, name)["number"])
    used = modules.in_use(desk.db)
    chosen = [row for row in rows if row["state"] in ("current", "trial") or row["digest"] in used]
    chosen = chosen or [modules.named(desk.db, name, "")]  # It raises, and says why there is none.
    nodes = [_node(desk, on)] if on else list(desk.fleet.nodes.values())
    if on and not nodes[0].online:
        raise MoorageError(f"the node {on} is offline; its doctors run when it is back")
    for row in chosen:
        modules.note(desk.db, desk.clock.wall, "examined", who.user, row, **{"node": on} if on else {})
    doctors.again(desk, [row["digest"] for row in chosen], nodes)
    desk.announce(doctors.news_of(name))


def remove(desk: Desk[Any], who: Caller, name: str) -> None:
    _demand_keeper(who, module := modules.find(desk.db, name))
    modules.remove(desk.db, desk.clock.wall, who.user, module)
    _changed(desk, name)
