"""What users sign in with: a password with its authenticator and recovery codes, and passkeys.

A password never stands alone: it is stored and removed together with the authenticator's key.
"""

import sqlite3
from collections.abc import Iterable
from typing import Any

from attrs import frozen

from moorage.actors.coordinator.record import ledger
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.signins import hash_secret
from moorage.actors.coordinator.record.vault import Vault
from moorage.model.access import OWNER, TOTP_DRIFT_STEPS, TOTP_STEP_SECONDS
from moorage.model.errors import FieldError, MoorageError, NotFoundError

PASSKEYS_PER_USER = 20
PASSKEY_NAME_LENGTH = 60


@frozen
class Passkey:
    id: str
    public_key: bytes
    counter: int
    site: str
    """The host name that it was made for, and works at."""


def summary(db: Db, user: str) -> dict[str, Any]:
    password, handle = db.execute("SELECT password, handle FROM users WHERE name = ?", (user,)).fetchone()
    query = "SELECT id, name, site, created, used FROM passkeys WHERE user = ? ORDER BY created"
    return {
        "handle": handle,
        "password": password is not None,
        "codes": db.execute("SELECT count(*) FROM recovery_codes WHERE user = ?", (user,)).fetchone()[0],
        "passkeys": [dict(row) for row in db.execute(query, (user,))],
    }


def forget(db: Db, user: str) -> None:
    _forget_password(db, user)
    db.execute("DELETE FROM passkeys WHERE user = ?", (user,))


def _keep_a_way_in(db: Db, user: str) -> None:
    left = summary(db, user)
    if not (left["password"] or left["passkeys"] or user == OWNER):
        raise MoorageError("that is your only way to sign in; add another first")


# Passwords


def set_password(db: Db, time: float, user: str, hashed: str) -> None:
    db.execute("UPDATE users SET password = ? WHERE name = ?", (hashed, user))
    ledger.note(db, time, "password.set", user)


def _forget_password(db: Db, user: str) -> None:
    db.execute("UPDATE users SET password = NULL, totp = NULL WHERE name = ?", (user,))
    db.execute("DELETE FROM recovery_codes WHERE user = ?", (user,))


def remove_password(db: Db, time: float, user: str) -> None:
    _forget_password(db, user)
    _keep_a_way_in(db, user)
    ledger.note(db, time, "password.removed", user)


# The second step


def set_totp(db: Db, time: float, vault: Vault, user: str, key: bytes, step: int) -> None:
    """`step` is that of the code which proved the key, and is spent with it."""
    sealed = vault.seal(key, f"totp {user}")
    db.execute("UPDATE users SET totp = ?, totp_step = ? WHERE name = ?", (sealed, step, user))
    ledger.note(db, time, "authenticator.set", user)


def totp_key(vault: Vault, user: sqlite3.Row) -> bytes | None:
    return None if user["totp"] is None else vault.unseal(user["totp"], f"totp {user['name']}")


def spend_step(db: Db, user: str, step: int) -> bool:
    """RFC 6238, 5.2: a code that was accepted must not be accepted again. Nor is an older one."""
    query = "UPDATE users SET totp_step = ? WHERE name = ? AND totp_step < ?"
    return bool(db.execute(query, (step, user, step)).rowcount)


def spend_codes_until(db: Db, time: float) -> None:
    db.execute("UPDATE users SET totp_step = ?", (int(time // TOTP_STEP_SECONDS) + TOTP_DRIFT_STEPS,))


def set_recovery_codes(db: Db, time: float, user: str, codes: Iterable[str]) -> None:
    db.execute("DELETE FROM recovery_codes WHERE user = ?", (user,))
    db.executemany(
        "INSERT INTO recovery_codes VALUES (?, ?)", [(user, hash_secret(f"{user} {c}")) for c in codes]
    )
    ledger.note(db, time, "recovery_codes.made", user)


def spend_recovery_code(db: Db, user: str, code: str) -> bool:
    query = "DELETE FROM recovery_codes WHERE user = ? AND hash = ?"
    return bool(db.execute(query, (user, hash_secret(f"{user} {code}"))).rowcount)


# Passkeys


def check_passkey_name(name: str) -> None:
    if not (name.strip() and name.isprintable() and len(name) <= PASSKEY_NAME_LENGTH):
        raise FieldError("name", f"a passkey's name is 1 to {PASSKEY_NAME_LENGTH} printable characters")


def add_passkey(db: Db, time: float, user: str, name: str, passkey: Passkey) -> None:
    check_passkey_name(name)
    if len(summary(db, user)["passkeys"]) >= PASSKEYS_PER_USER:
        raise MoorageError(f"you have {PASSKEYS_PER_USER} passkeys already; remove one first")
    values = passkey.id, user, name, passkey.public_key, passkey.counter, passkey.site, time
    if not db.execute("INSERT OR IGNORE INTO passkeys VALUES (?, ?, ?, ?, ?, ?, ?, NULL)", values).rowcount:
        raise MoorageError("that passkey is registered already")
    ledger.note(db, time, "passkey.added", user, passkey=name)


def find_passkey(db: Db, passkey_id: str, handle: bytes) -> tuple[str, Passkey] | None:
    """WebAuthn, 7.2, step 6: the user whom the authenticator names must be the one who has this passkey."""
    query = """
        SELECT user, id, public_key, counter, site FROM passkeys JOIN users ON user = users.name
        WHERE id = ? AND handle = ?
    """
    row = db.execute(query, (passkey_id, handle)).fetchone()
    return None if row is None else (row[0], Passkey(*row[1:]))


def use_passkey(db: Db, time: float, passkey: Passkey, counter: int) -> bool:
    """False if it was removed, or used again, since it was read."""
    query = "UPDATE passkeys SET counter = ?, used = ? WHERE id = ? AND counter = ?"
    return bool(db.execute(query, (counter, time, passkey.id, passkey.counter)).rowcount)


def _passkey_name(db: Db, user: str, passkey_id: str) -> str:
    row = db.execute("SELECT name FROM passkeys WHERE id = ? AND user = ?", (passkey_id, user)).fetchone()
    if row is None:
        raise NotFoundError("you have no such passkey")
    return str(row[0])


def rename_passkey(db: Db, time: float, user: str, passkey_id: str, name: str) -> None:
    check_passkey_name(name)
    was = _passkey_name(db, user, passkey_id)
    db.execute("UPDATE passkeys SET name = ? WHERE id = ?", (name, passkey_id))
    ledger.note(db, time, "passkey.renamed", user, passkey=name, was=was)


def remove_passkey(db: Db, time: float, user: str, passkey_id: str) -> None:
    name = _passkey_name(db, user, passkey_id)
    db.execute("DELETE FROM passkeys WHERE id = ?", (passkey_id,))
    _keep_a_way_in(db, user)
    ledger.note(db, time, "passkey.removed", user, passkey=name)
