"""Each user's agents: those they declared, and those they have installed. Their own hides a built-in one."""

from functools import lru_cache

from attrs import frozen

from moorage.actors.agents.catalogue import built_in
from moorage.actors.coordinator.record import ledger
from moorage.actors.coordinator.record.database import Db
from moorage.model.agents import Declaration
from moorage.model.declarations import parse_declaration
from moorage.model.errors import NotFoundError, UsageError

AGENTS_PER_USER = 100

_parse = lru_cache(64)(parse_declaration)


@frozen
class Known:
    text: str
    own: bool
    installed: bool = False
    registry: str = ""
    node_mirror: str = ""

    @property
    def declaration(self) -> Declaration:
        return _parse(self.text)

    @property
    def is_ready(self) -> bool:
        return self.installed or self.declaration.install is None


def _names(db: Db, user: str) -> list[str]:
    own = db.execute("SELECT name FROM agents WHERE user = ? AND declaration IS NOT NULL", (user,))
    return sorted({*built_in(), *(name for (name,) in own)})


def get(db: Db, user: str, name: str) -> Known:
    if name not in (names := _names(db, user)):
        raise NotFoundError(
            f"there is no agent named {name[:60]!r}; there are {', '.join(names)}, "
            "and `moorage agent add FILE` declares another"
        )
    row = db.execute("SELECT * FROM agents WHERE user = ? AND name = ?", (user, name)).fetchone()
    if row is None:
        return Known(built_in()[name], own=False)
    text = row["declaration"]
    return Known(
        text or built_in()[name], bool(text), bool(row["installed"]), row["registry"], row["node_mirror"]
    )


def listing(db: Db, user: str) -> list[Known]:
    return [get(db, user, name) for name in _names(db, user)]


def add(db: Db, time: float, user: str, text: str) -> Known:
    """One that replaces another stays installed only if it installs in the same way."""
    declaration, names = _parse(text), _names(db, user)
    name = declaration.name
    if name not in names and len(names) - len(built_in()) >= AGENTS_PER_USER:
        raise UsageError(f"you have declared {AGENTS_PER_USER} agents already; remove one first")
    same = name in names and get(db, user, name).declaration.install == declaration.install
    db.execute(
        "INSERT INTO agents (user, name, declaration) VALUES (?, ?, ?) "
        "ON CONFLICT DO UPDATE SET declaration = excluded.declaration, installed = installed AND ?",
        (user, name, text, same),
    )
    ledger.note(db, time, "agent.added", user, agent=name)
    return get(db, user, name)


def install(
    db: Db, time: float, user: str, name: str, registry: str | None, node_mirror: str | None
) -> Known:
    """A mirror that is None stays as it was."""
    was = get(db, user, name)
    mirrors = (
        was.registry if registry is None else registry,
        was.node_mirror if node_mirror is None else node_mirror,
    )
    db.execute(
        "INSERT INTO agents (user, name, installed, registry, node_mirror) VALUES (?, ?, 1, ?, ?) "
        "ON CONFLICT DO UPDATE "
        "SET installed = 1, registry = excluded.registry, node_mirror = excluded.node_mirror",
        (user, name, *mirrors),
    )
    ledger.note(db, time, "agent.installed", user, agent=name)
    return get(db, user, name)


def remove(db: Db, time: float, user: str, name: str) -> None:
    get(db, user, name)
    if not db.execute("DELETE FROM agents WHERE user = ? AND name = ?", (user, name)).rowcount:
        raise NotFoundError(f"{name} comes with Moorage and is not installed, so there is nothing to remove")
    ledger.note(db, time, "agent.removed", user, agent=name)
