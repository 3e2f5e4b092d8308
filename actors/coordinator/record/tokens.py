"""Tokens for the CLI and other programs. Each is one user's, has a scope, and ends. Only hashes are kept."""

from typing import TypedDict, cast

from moorage.actors.coordinator.record import ledger
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.signins import hash_secret
from moorage.model.access import HOME_TOKEN, Caller, Scope, lesser
from moorage.model.errors import FieldError, NotFoundError, UsageError
from moorage.model.settings import parse_name

TOKENS_PER_USER = 100


class Token(TypedDict):
    name: str
    user: str
    scope: Scope
    created: float
    expires: float


def add(db: Db, by: str, token: Token, secret: str) -> Token:
    """Returns it as stored, which is as it was first sent."""
    name, user, time = token["name"], token["user"], token["created"]
    try:
        if parse_name(name) == HOME_TOKEN:
            raise UsageError(f"the ledger calls the home's own token {HOME_TOKEN}; choose another name")
    except UsageError as error:
        raise FieldError("name", str(error)) from None
    db.execute("DELETE FROM tokens WHERE user = ? AND name = ? AND expires <= ?", (user, name, time))
    held = {each["name"]: each for each in listing(db, user)}
    if same := db.execute("SELECT user, name FROM tokens WHERE hash = ?", (hash_secret(secret),)).fetchone():
        if tuple(same) != (user, name):
            raise UsageError("that secret is in use; make a new one for each token")
        return held[name]
    if name in held:
        raise FieldError("name", f"there is already a token named {name}; remove it, or choose another name")
    if len(held) >= TOKENS_PER_USER:
        raise FieldError("name", f"{user} has {TOKENS_PER_USER} tokens already; remove one first")
    query = "INSERT INTO tokens VALUES (:user, :name, :hash, :scope, :created, :expires)"
    db.execute(query, {**token, "hash": hash_secret(secret)})
    ledger.note(
        db, time, "token.made", by, token=name, user=user, scope=token["scope"], expires=token["expires"]
    )
    return token


def holder(db: Db, time: float, secret: str) -> Caller | None:
    query = """
        SELECT user, role, scope, tokens.name, expires FROM tokens JOIN users ON user = users.name
        WHERE hash = ? AND expires > ? AND NOT disabled
    """
    if (row := db.execute(query, (hash_secret(secret), time)).fetchone()) is None:
        return None
    return Caller(row["user"], lesser(row["role"], row["scope"]), row["name"], expires=row["expires"])


def stands(db: Db, time: float, who: Caller) -> bool:
    """Whether the token that they showed still holds. Its end tells it from a later one of the same name."""
    query = """SELECT 1 FROM tokens JOIN users ON user = users.name
        WHERE user = ? AND tokens.name = ? AND expires = ? AND expires > ? AND NOT disabled"""
    return who.is_home or db.execute(query, (who.user, who.token, who.expires, time)).fetchone() is not None


def remove(db: Db, time: float, by: str, user: str, name: str) -> None:
    query = "DELETE FROM tokens WHERE user = ? AND name = ?"
    if not db.execute(query, (parse_name(user), parse_name(name))).rowcount:
        raise NotFoundError(f"{user} has no token named {name}; `moorage token list` shows them")
    ledger.note(db, time, "token.removed", by, token=name, user=user)


def listing(db: Db, user: str | None) -> list[Token]:
    """With no `user`, everyone's."""
    query = (
        "SELECT name, user, scope, created, expires FROM tokens WHERE user = coalesce(?, user) ORDER BY 2, 1"
    )
    return [cast(Token, dict(row)) for row in db.execute(query, (user,))]
