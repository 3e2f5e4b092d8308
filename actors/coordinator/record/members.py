"""Which nodes belong to the fleet, and the codes that let new ones in.

The CA vouches for a node's name; this table only says which key holds the name now, and which were
revoked. A certified node that it does not list is admitted, as one that joined after the backup that this
record was restored from. A pool's node is not: its row goes when it leaves.
"""

import json
import secrets
import sqlite3

from moorage.actors.coordinator.record import ledger
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.signins import hash_secret
from moorage.model.errors import MoorageError, NotFoundError, UsageError
from moorage.model.messages import Hello, Mode, Offer
from moorage.model.placement import Node
from moorage.model.settings import NAME_LENGTH, parse_name
from moorage.runtime import codec

LOCAL = "local"
"""In place of a key, for the node in the coordinator's own process."""
POOL = "pool:"
"""Starts the name in the certificate of a pool's node, and its key here."""
DEPARTED = "this node's allocation is over"
REVOKED = "this node was revoked; to bring it back, join with a new code"
CODES_KEPT_SECONDS = 30 * 86400
"""Past its end, so that a late user hears that it expired."""

_NEW_CODE = "make a new one with `moorage join-code`"
_EVENTS = {"run": "node.resumed", "hold": "node.draining", "freeze": "node.paused", "evict": "node.draining"}


def news_of(name: str) -> str:
    """What a turn has touched, if it put that node out."""
    return f"node {name}"


def _row(db: Db, name: str) -> sqlite3.Row | None:
    row: sqlite3.Row | None = db.execute("SELECT * FROM nodes WHERE name = ?", (name,)).fetchone()
    return row


def known(db: Db) -> list[Node]:
    rows = db.execute("SELECT * FROM nodes WHERE offer IS NOT NULL ORDER BY rowid").fetchall()
    return [
        Node(
            r["name"],
            r["instance"],
            codec.loads(r["offer"], Offer),
            r["mode"],
            bool(r["revoked"]),
            r["serial"],
        )
        for r in rows
    ]


def objection(db: Db, name: str, key: str) -> str:
    """Why the holder of this certificate may not take part, or nothing."""
    if (row := _row(db, name)) is None:
        return DEPARTED if key.startswith(POOL) else ""
    if row["key"] == key and not row["revoked"]:
        return ""
    if key == LOCAL:
        return "" if row["revoked"] else f"another node is named {name}; set node.name in config.toml"
    return REVOKED


def greet(db: Db, name: str, key: str, hello: Hello) -> Mode:
    (row,) = db.execute(
        """INSERT INTO nodes (name, key, instance, serial, offer) VALUES (?, ?, ?, ?, ?)
        ON CONFLICT (name) DO UPDATE SET key = excluded.key, revoked = 0, instance = excluded.instance,
            serial = excluded.serial, offer = excluded.offer, stopped = 0, seen = NULL, lost = NULL
        RETURNING mode""",
        (name, key, hello.instance, hello.serial, codec.dumps(hello.offer)),
    ).fetchall()
    if key == LOCAL:
        _inherit(db, name)
    mode: Mode = row[0]
    return mode


def reoffer(db: Db, name: str, offer: Offer) -> None:
    db.execute("UPDATE nodes SET offer = ? WHERE name = ?", (codec.dumps(offer), name))


def _inherit(db: Db, name: str) -> None:
    """The home's own node is named after its machine, and a laptop's name may change with its network. Its
    folder is the same, and so are the workspaces in that."""
    for table in "sessions", "discards":
        former = "SELECT name FROM nodes WHERE key = ?2 AND name != ?1"
        db.execute(f"UPDATE OR REPLACE {table} SET node = ?1 WHERE node IN ({former})", (name, LOCAL))


def stopping(db: Db, name: str) -> None:
    db.execute("UPDATE nodes SET stopped = 1 WHERE name = ?", (name,))


def hung_up(db: Db, time: float, name: str) -> None:
    db.execute("UPDATE nodes SET seen = ? WHERE name = ?", (time, name))


def lose(db: Db, time: float, name: str) -> None:
    """Each start of the coordinator waits for absent nodes anew, but a node is lost only once."""
    statement = f"""UPDATE nodes SET lost = ?
        WHERE name = ? AND lost IS NULL AND NOT (stopped OR revoked OR key LIKE '{POOL}%')"""
    if db.execute(statement, (time, name)).rowcount:
        ledger.note(db, time, "node.lost", ledger.COORDINATOR, node=name)


def term(db: Db, name: str) -> tuple[str, float] | None:
    """For a pool's node: the pool, and when it must leave."""
    query = """SELECT name, json_extract(body, '$.closes') FROM allocations
        JOIN pools ON pools.number = pool WHERE node = ? AND NOT ended"""
    row = db.execute(query, (name,)).fetchone()
    return (row[0], row[1]) if row else None


def forget(db: Db, name: str) -> None:
    db.execute("DELETE FROM nodes WHERE name = ?", (name,))
    db.execute("UPDATE module_versions SET node = NULL WHERE state = 'trial' AND node = ?", (name,))


def last_seen(db: Db, names: list[str]) -> dict[str, float | None]:
    query = "SELECT name, seen FROM nodes WHERE name IN (SELECT value FROM json_each(?))"
    return dict(db.execute(query, (json.dumps(names),)).fetchall()) if names else {}


def new_code(db: Db, time: float, user: str, seconds: float) -> str:
    secret = secrets.token_hex(16)
    db.execute("DELETE FROM join_codes WHERE expires < ?", (time - CODES_KEPT_SECONDS,))
    db.execute("INSERT INTO join_codes VALUES (?, ?, NULL)", (hash_secret(secret), time + seconds))
    ledger.note(db, time, "join_code.made", user, expires=round(time + seconds))
    return secret


def join(db: Db, time: float, secret: str, key: str, name: str, *, insist: bool) -> str:
    """Returns the node's name. The same key may ask again, in case the answer was lost."""
    code = db.execute("SELECT * FROM join_codes WHERE hash = ?", (hash_secret(secret),)).fetchone()
    if code is None:
        raise MoorageError(f"the coordinator does not know this join code; {_NEW_CODE}")
    holder = db.execute("SELECT * FROM nodes WHERE key = ?", (key,)).fetchone()
    if code["used_by"] == key and holder is not None and not holder["revoked"]:
        return str(holder["name"])
    if code["used_by"] is not None:
        raise MoorageError(f"this join code has been used; {_NEW_CODE}")
    if code["expires"] < time:
        raise MoorageError(f"this join code has expired; {_NEW_CODE}")
    if holder is not None:
        raise MoorageError(f"this key already belongs to the node {holder['name']}")
    wanted, number = parse_name(name), 1
    while (row := _row(db, name)) is not None and not row["revoked"]:
        if insist:
            raise MoorageError(
                f"there is already a node named {name}; choose another --name, or revoke that one"
            )
        name = f"{wanted[: NAME_LENGTH - 6]}-{(number := number + 1)}"
    db.execute(
        "INSERT INTO nodes (name, key) VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET key = ?, revoked = 0",
        (name, key, key),
    )
    db.execute("UPDATE join_codes SET used_by = ? WHERE hash = ?", (key, code["hash"]))
    ledger.note(db, time, "node.joined", ledger.COORDINATOR, node=name, key=key)
    return name


def _member(db: Db, name: str) -> sqlite3.Row:
    if (row := _row(db, name.encode(errors="replace").decode())) is None:
        raise NotFoundError(f"there is no node named {name[:80]!r}; `moorage nodes` lists them")
    return row


def set_mode(db: Db, time: float, user: str, name: str, mode: Mode) -> None:
    if _member(db, name)["revoked"]:
        raise MoorageError(f"{name} is revoked; to bring it back, join it with a new code")
    db.execute("UPDATE nodes SET mode = ? WHERE name = ?", (mode, name))
    ledger.note(db, time, _EVENTS[mode], user, node=name)


def revoke(db: Db, time: float, user: str, name: str) -> None:
    if _member(db, name)["key"] == LOCAL:
        raise UsageError(f"{name} is the coordinator's own node; drain it, or leave out --with-node")
    if db.execute(
        "UPDATE nodes SET revoked = 1, mode = 'run' WHERE name = ? AND NOT revoked", (name,)
    ).rowcount:
        ledger.note(db, time, "node.revoked", user, node=name)
