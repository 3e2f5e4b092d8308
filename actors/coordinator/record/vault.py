"""Secrets, sealed with AES-GCM under a key that is kept beside the record and never in it.

Each is one user's. To a user, a name means their own secret, or else the only one of that name that is
shared with them. Where two are shared it means neither, so nobody can slip a value in ahead of another's.
"""

import os
import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self, TypedDict

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from moorage.actors.coordinator.record import ledger
from moorage.actors.coordinator.record.database import Db
from moorage.model import limits
from moorage.model.access import EVERYONE
from moorage.model.checks import check_secret_name
from moorage.model.errors import FieldError, MoorageError, NotFoundError, UsageError
from moorage.runtime.files import write_whole

SECRETS_PER_USER = 1000

_FORMAT = b"\x01"
_NONCE_BYTES = 12
_USABLE = f"""
    FROM secrets JOIN users AS keeper ON keeper.name = secrets.user JOIN users AS me ON me.name = :user
    WHERE NOT keeper.disabled AND NOT me.disabled AND (secrets.user = :user OR EXISTS (
        SELECT 1 FROM shares
        WHERE shares.name = secrets.name AND shares.user = secrets.user AND reader IN (:user, '{EVERYONE}')
    ))
"""


class Secret(TypedDict):
    name: str
    user: str
    updated: float
    shared_with: list[str]
    """Told only to its own user."""


class Vault:
    def __init__(self, key: bytes) -> None:
        self._cipher = AESGCM(key)

    @classmethod
    def open(cls, file: Path) -> Self:
        if not file.exists():
            write_whole(file, AESGCM.generate_key(256))
        return cls(file.read_bytes())

    def seal(self, value: bytes, purpose: str) -> bytes:
        """It opens only for the same `purpose`, so it is of no use in another row."""
        nonce = os.urandom(_NONCE_BYTES)
        return _FORMAT + nonce + self._cipher.encrypt(nonce, value, purpose.encode())

    def unseal(self, sealed: bytes, purpose: str) -> bytes | None:
        if not sealed.startswith(_FORMAT):
            return None
        try:
            return self._cipher.decrypt(
                sealed[1 : 1 + _NONCE_BYTES], sealed[1 + _NONCE_BYTES :], purpose.encode()
            )
        except (InvalidTag, ValueError):
            return None

    def put(self, db: Db, time: float, user: str, name: str, value: bytes) -> None:
        _check_name(name)
        if not value or b"\0" in value or len(value) > limits.SECRET_BYTES:
            raise FieldError("value", f"a secret must be 1 to {limits.SECRET_BYTES:,} bytes, and hold no NUL")
        others = db.execute("SELECT count(*) FROM secrets WHERE user = ? AND name != ?", (user, name))
        if others.fetchone()[0] >= SECRETS_PER_USER:
            raise FieldError("name", f"you have {SECRETS_PER_USER:,} secrets already; remove one first")
        sealed = self.seal(value, f"secret {user} {name}")
        db.execute("INSERT OR REPLACE INTO secrets VALUES (?, ?, ?, ?)", (name, user, sealed, time))
        ledger.note(db, time, "secret.set", user, secret=name)

    def reveal(self, db: Db, user: str, names: Iterable[str]) -> dict[str, str]:
        """Those that `user` may use now, and that can be opened."""
        values = {}
        for name in names:
            match _candidates(db, user, name):
                case [only] if value := self.unseal(only["sealed"], f"secret {only['user']} {name}"):
                    values[name] = value.decode(errors="surrogateescape")
        return values

    def demand(self, db: Db, user: str, names: Iterable[str]) -> None:
        for name in names:
            if len(found := _candidates(db, user, name)) > 1:
                raise MoorageError(
                    f"{' and '.join(row['user'] for row in found)} each share a secret named {name}; "
                    f"have all but one unshare it, or store your own with `moorage secret set {name}`"
                )
            if not self.reveal(db, user, [name]):
                raise MoorageError(
                    f"there is no secret named {name} that is yours or shared with you; "
                    f"store it with `moorage secret set {name}`"
                )


def _check_name(name: str) -> None:
    try:
        check_secret_name(name)
    except UsageError as error:
        raise FieldError("name", str(error)) from None


def _candidates(db: Db, user: str, name: str) -> list[sqlite3.Row]:
    query = f"SELECT secrets.user, sealed {_USABLE} AND secrets.name = :name"
    rows = db.execute(query, {"user": user, "name": name}).fetchall()
    return [row for row in rows if row["user"] == user] or rows


def _demand_own(db: Db, user: str, name: str) -> None:
    _check_name(name)
    if not db.execute("SELECT 1 FROM secrets WHERE name = ? AND user = ?", (name, user)).fetchone():
        raise NotFoundError(f"there is no secret named {name} of your own; `moorage secret list` shows them")


def remove(db: Db, time: float, user: str, name: str) -> None:
    _demand_own(db, user, name)
    for table in "secrets", "shares":
        db.execute(f"DELETE FROM {table} WHERE name = ? AND user = ?", (name, user))
    ledger.note(db, time, "secret.removed", user, secret=name)


def _readers(db: Db, user: str, name: str) -> list[str]:
    query = "SELECT reader FROM shares WHERE name = ? AND user = ? ORDER BY reader"
    return [reader for (reader,) in db.execute(query, (name, user))]


def share(db: Db, time: float, user: str, name: str, readers: Sequence[str]) -> None:
    _demand_own(db, user, name)
    known = {EVERYONE, *(each for (each,) in db.execute("SELECT name FROM users"))}
    if not readers:
        raise FieldError("users", f"name a user, or {EVERYONE}")
    if strangers := [each for each in readers if each not in known]:
        raise FieldError("users", f"there is no user named {strangers[0][:60]!r}")
    if added := sorted({*readers} - {user, *_readers(db, user, name)}):
        db.executemany("INSERT INTO shares VALUES (?, ?, ?)", [(name, user, each) for each in added])
        ledger.note(db, time, "secret.shared", user, secret=name, users=added)


def unshare(db: Db, time: float, user: str, name: str, readers: Sequence[str]) -> None:
    """With no `readers`, from all."""
    _demand_own(db, user, name)
    present = _readers(db, user, name)
    if readers and EVERYONE in present and EVERYONE not in readers:
        raise FieldError("users", f"{name} is shared with {EVERYONE}; unshare it from {EVERYONE} first")
    if removed := [each for each in present if each in readers or not readers]:
        query = "DELETE FROM shares WHERE name = ? AND user = ? AND reader = ?"
        db.executemany(query, [(name, user, each) for each in removed])
        ledger.note(db, time, "secret.unshared", user, secret=name, users=removed)


def listing(db: Db, user: str) -> list[Secret]:
    query = f"SELECT secrets.name, secrets.user, updated {_USABLE} ORDER BY 1, secrets.user != :user, 2"
    return [
        Secret(
            name=name,
            user=keeper,
            updated=updated,
            shared_with=_readers(db, user, name) if keeper == user else [],
        )
        for name, keeper, updated in db.execute(query, {"user": user}).fetchall()
    ]
