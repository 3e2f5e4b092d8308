"""Users and their roles. `owner` is there from the start, and nobody can remove or demote it."""

import os
import sqlite3
from typing import Literal, TypedDict

from moorage.actors.coordinator.record import credentials, ledger, signins
from moorage.actors.coordinator.record.database import Db
from moorage.model.access import OWNER, Role, check_user_name
from moorage.model.errors import FieldError, ForbiddenError, NotFoundError

USERS = 10_000
HANDLE_BYTES = 32
_APPROVES = """SELECT streams.name FROM streams, json_each(body, '$.plan.gates') AS gate,
    json_each(gate.value, '$.approvers') AS approver WHERE approver.value = ?"""


class User(TypedDict):
    name: str
    role: Role
    state: Literal["active", "invited", "disabled", "needs_reset"]
    created: float
    last_signin: float | None
    password: bool
    passkeys: int


def find(db: Db, name: str) -> sqlite3.Row | None:
    if not name.isascii():
        return None
    row: sqlite3.Row | None = db.execute("SELECT * FROM users WHERE name = ?", (name,)).fetchone()
    return row


def get(db: Db, name: str) -> sqlite3.Row:
    if (row := find(db, name)) is None:
        raise NotFoundError(f"there is no user named {name[:60]!r}; `moorage user list` shows them")
    return row


def add(db: Db, time: float, by: str, name: str, role: Role) -> signins.Link:
    """Adding again one who has not yet taken up their invitation replaces it, so a request may be resent."""
    check_user_name(name)
    if row := find(db, name):
        if row["last_signin"] or row["role"] != role or row["disabled"]:
            raise FieldError(
                "name", f"there is already a user named {name}; `moorage user reset {name}` invites them anew"
            )
    elif db.execute("SELECT 1 FROM batches WHERE user = ? LIMIT 1", (name,)).fetchone():
        raise FieldError(
            "name",
            f"batches of an earlier {name} are still on record, and would become this one's; "
            "choose another name, or remove them with `moorage gc`",
        )
    elif stream := db.execute(_APPROVES, (name,)).fetchone():
        raise FieldError(
            "name",
            f"the stream {stream[0]} still names an earlier {name} as an approver; "
            "choose another name, or have its user apply it without them",
        )
    elif db.execute("SELECT count(*) FROM users").fetchone()[0] >= USERS:
        raise FieldError("name", f"there are {USERS:,} users already; remove one first")
    else:
        query = "INSERT INTO users (name, role, handle, created) VALUES (?, ?, ?, ?)"
        db.execute(query, (name, role, os.urandom(HANDLE_BYTES), time))
    ledger.note(db, time, "user.added", by, user=name, role=role)
    return signins.new_link(db, time, "invitation", name)


def _protect(db: Db, by: str, name: str) -> None:
    """Before a user loses their rights. `owner` cannot stand in for the last admin: it takes a shell."""
    row = get(db, name)
    if name == OWNER:
        raise ForbiddenError(f"{OWNER} is built in, and stays an admin")
    query = "SELECT 1 FROM users WHERE role = 'admin' AND NOT disabled AND name NOT IN (?, ?)"
    is_admin = row["role"] == "admin" and not row["disabled"]
    if is_admin and by != OWNER and not db.execute(query, (name, OWNER)).fetchone():
        raise ForbiddenError(f"{name} is the last admin besides {OWNER}; make another first")


def set_role(db: Db, time: float, by: str, name: str, role: Role) -> None:
    if (was := get(db, name)["role"]) != role:
        _protect(db, by, name)
        db.execute("UPDATE users SET role = ? WHERE name = ?", (role, name))
        signins.end_all(db, name)
        ledger.note(db, time, "user.role_set", by, user=name, role=role, was=was)


def set_disabled(db: Db, time: float, by: str, name: str, disabled: bool) -> None:
    if bool(get(db, name)["disabled"]) != disabled:
        if disabled:
            _protect(db, by, name)
            signins.end_all(db, name)
            db.execute("DELETE FROM links WHERE user = ?", (name,))
        db.execute("UPDATE users SET disabled = ? WHERE name = ?", (disabled, name))
        ledger.note(db, time, "user.disabled" if disabled else "user.enabled", by, user=name)


def sign_out(db: Db, time: float, by: str, name: str, *, but: str | None = None) -> int:
    get(db, name)
    if count := signins.end_all(db, name, but=but):
        ledger.note(db, time, "user.signed_out", by, user=name, signins=count)
    return count


def _shut_out(db: Db, name: str) -> None:
    credentials.forget(db, name)
    for table in "signins", "links", "tokens":
        db.execute(f"DELETE FROM {table} WHERE user = ?", (name,))


def reset(db: Db, time: float, by: str, name: str) -> signins.Link:
    """For one whose credentials are lost or stolen: a thief may have made tokens, so those go too."""
    if get(db, name)["disabled"]:
        raise ForbiddenError(f"{name} is disabled; `moorage user enable {name}` comes first")
    if name == OWNER != by:
        raise ForbiddenError(f"only {OWNER} can reset {OWNER}")
    _shut_out(db, name)
    db.execute("UPDATE users SET handle = ? WHERE name = ?", (os.urandom(HANDLE_BYTES), name))
    ledger.note(db, time, "user.reset", by, user=name)
    return signins.new_link(db, time, "invitation", name)


def remove(db: Db, time: float, by: str, name: str) -> None:
    _protect(db, by, name)
    if db.execute("SELECT 1 FROM sessions WHERE user = ?", (name,)).fetchone():
        raise ForbiddenError(f"{name} has sessions; remove those first (`moorage session list --all`)")
    if db.execute("SELECT 1 FROM streams WHERE user = ?", (name,)).fetchone():
        raise ForbiddenError(f"{name} has streams; remove those first (`moorage stream list`)")
    _shut_out(db, name)
    for table in "secrets", "logins", "agents", "mcp_servers":
        db.execute(f"DELETE FROM {table} WHERE user = ?", (name,))
    # Others may work in them, and a later user of that name must not be able to change them.
    db.execute("UPDATE images SET user = ? WHERE user = ?", (OWNER, name))
    db.execute("UPDATE modules SET user = ? WHERE user = ?", (OWNER, name))
    db.execute("DELETE FROM session_readers WHERE reader = ?", (name,))
    db.execute("DELETE FROM shares WHERE ? IN (user, reader)", (name,))
    db.execute("DELETE FROM users WHERE name = ?", (name,))
    ledger.note(db, time, "user.removed", by, user=name)


def listing(db: Db, time: float) -> list[User]:
    query = """
        SELECT *, (SELECT count(*) FROM passkeys WHERE user = users.name) AS passkeys,
            name IN (SELECT user FROM links WHERE kind = 'invitation' AND expires > ?) AS invited
        FROM users ORDER BY name != ?, name
    """
    users = []
    for row in db.execute(query, (time, OWNER)):
        user = User(
            name=row["name"],
            role=row["role"],
            state="active",
            created=row["created"],
            last_signin=row["last_signin"],
            password=row["password"] is not None,
            passkeys=row["passkeys"],
        )
        if row["disabled"]:
            user["state"] = "disabled"
        elif not (user["password"] or user["passkeys"] or user["name"] == OWNER):
            user["state"] = "invited" if row["invited"] else "needs_reset"
        users.append(user)
    return users


def mark_restored(db: Db, time: float) -> None:
    """Any of these may have been ended or used since the backup."""
    for table in "signins", "links", "recovery_codes":
        db.execute(f"DELETE FROM {table}")
    credentials.spend_codes_until(db, time)
