"""Browsers' sign-ins, and the one-time links that lead to one. Only the hashes of their secrets are kept."""

import secrets
from hashlib import sha256
from typing import Any, Literal, NamedTuple

from attrs import frozen

from moorage.actors.coordinator.record import ledger
from moorage.actors.coordinator.record.database import Db
from moorage.model.access import Role
from moorage.model.errors import ForbiddenError

LinkKind = Literal["console", "invitation"]
Method = Literal["link", "invitation", "password", "recovery_code", "passkey"]

LINK_SECONDS: dict[LinkKind, int] = {"console": 120, "invitation": 3 * 86400}
IDLE_SECONDS = 86400
SIGNINS_PER_USER = 50
AGENT_LENGTH = 300


class Link(NamedTuple):
    secret: str
    expires: float


@frozen
class Visitor:
    """Where a request came from. A sign-in holds only at the same `origin`, and from the same `uid`."""

    address: str
    agent: str
    origin: str
    uid: int | None
    """The account on this machine that made the connection, if it was made here and the system says."""


@frozen
class SignIn:
    id: str
    user: str
    role: Role
    created: float
    seen: float


def hash_secret(secret: str) -> str:
    """For secrets that are random and long, for which a plain hash is enough."""
    return sha256(secret.encode(errors="replace")).hexdigest()


def new_link(db: Db, time: float, kind: LinkKind, user: str) -> Link:
    replaced = user if kind == "invitation" else None
    db.execute("DELETE FROM links WHERE expires <= ? OR user = ?", (time, replaced))
    link = Link(secrets.token_urlsafe(32), time + LINK_SECONDS[kind])
    db.execute("INSERT INTO links VALUES (?, ?, ?, ?)", (hash_secret(link.secret), kind, user, link.expires))
    return link


def link_user(db: Db, time: float, kind: LinkKind, secret: str) -> str | None:
    query = "SELECT user FROM links WHERE hash = ? AND kind = ? AND expires > ?"
    row = db.execute(query, (hash_secret(secret), kind, time)).fetchone()
    return None if row is None else str(row[0])


def spend_link(db: Db, time: float, kind: LinkKind, secret: str) -> str | None:
    if user := link_user(db, time, kind, secret):
        db.execute("DELETE FROM links WHERE hash = ?", (hash_secret(secret),))
    return user


def begin(db: Db, time: float, user: str, method: Method, visitor: Visitor, seconds: float) -> str:
    """Returns the secret for the cookie."""
    if not db.execute(
        "UPDATE users SET last_signin = ? WHERE name = ? AND NOT disabled", (time, user)
    ).rowcount:
        raise ForbiddenError("this account is disabled; ask an admin")
    db.execute("DELETE FROM signins WHERE expires <= ? OR seen <= ?", (time, time - IDLE_SECONDS))
    surplus = "SELECT id FROM signins WHERE user = ? ORDER BY seen DESC LIMIT -1 OFFSET ?"
    db.execute(f"DELETE FROM signins WHERE id IN ({surplus})", (user, SIGNINS_PER_USER - 1))
    secret, signin = secrets.token_urlsafe(32), secrets.token_hex(6)
    place = visitor.address, visitor.agent[:AGENT_LENGTH], visitor.origin, visitor.uid
    db.execute(
        "INSERT INTO signins VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (signin, hash_secret(secret), user, method, time, time, time + seconds, *place),
    )
    ledger.note(db, time, "signin.made", user, signin=signin, method=method, address=visitor.address)
    return secret


def find(db: Db, time: float, secret: str, visitor: Visitor) -> SignIn | None:
    query = """
        SELECT id, user, role, signins.created, seen FROM signins JOIN users ON user = name
        WHERE hash = ? AND expires > ? AND seen > ? AND origin = ? AND uid IS ? AND NOT disabled
    """
    row = db.execute(
        query, (hash_secret(secret), time, time - IDLE_SECONDS, visitor.origin, visitor.uid)
    ).fetchone()
    return None if row is None else SignIn(*row)


def stands(db: Db, time: float, signin: str) -> bool:
    query = "SELECT 1 FROM signins WHERE id = ? AND expires > ? AND seen > ?"
    return db.execute(query, (signin, time, time - IDLE_SECONDS)).fetchone() is not None


def touch(db: Db, time: float, signin: str, address: str) -> None:
    db.execute("UPDATE signins SET seen = ?, address = ? WHERE id = ?", (time, address, signin))


def listing(db: Db, time: float, user: str) -> list[dict[str, Any]]:
    query = """
        SELECT id, method, created, seen, expires, address, agent FROM signins
        WHERE user = ? AND expires > ? AND seen > ? ORDER BY created DESC
    """
    return [dict(row) for row in db.execute(query, (user, time, time - IDLE_SECONDS))]


def end(db: Db, time: float, user: str, signin: str) -> None:
    if db.execute("DELETE FROM signins WHERE id = ? AND user = ?", (signin, user)).rowcount:
        ledger.note(db, time, "signin.ended", user, signin=signin)


def end_all(db: Db, user: str, *, but: str | None = None) -> int:
    return db.execute("DELETE FROM signins WHERE user = ? AND id IS NOT ?", (user, but)).rowcount
