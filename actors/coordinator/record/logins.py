"""Logins to agents and to git servers. Each is one user's, sealed, and cannot be shared or read back.

An agent has one login. A git server has one for its scheme, host and port.
"""

import sqlite3
from typing import TypedDict

from attrs import field, frozen

from moorage.actors.coordinator.record import agents, ledger
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.vault import Vault
from moorage.model.agents import Declaration
from moorage.model.errors import FieldError, NotFoundError
from moorage.model.logins import (
    GIT_PROVIDERS,
    GitLogin,
    Kind,
    is_renewal,
    parse_saved,
    plain_key,
    plain_url,
    site_of,
)

__all__ = ["GitLogin", "Listed", "Login", "for_agent", "for_git", "listing", "put", "remove", "renew"]

LOGINS_PER_USER = 200

_API_VERSIONS = {"anthropic": "/v1", "openai": "/v1", "gemini": "/v1beta"}
_USABLE = "SELECT logins.* FROM logins JOIN users ON users.name = user WHERE user = ? AND NOT disabled"


@frozen
class Login:
    kind: Kind
    value: str = field(repr=False)
    base_url: str = ""
    username: str = ""
    made: float = 0
    serial: int = 0
    """It changes with the value, and is never used again."""


class Listed(TypedDict):
    name: str
    kind: Kind
    base_url: str
    username: str
    created: float
    renewed: float | None


def put(db: Db, vault: Vault, time: float, user: str, name: str, given: Login) -> Listed:
    if name in GIT_PROVIDERS:
        login = _for_server(name, given)
        replaced = _of_site(db, user, login.base_url)
    else:
        login = _for_declared(agents.get(db, user, name).declaration, given)
        replaced = db.execute(f"{_USABLE} AND logins.name = ?", (user, name)).fetchone()
    if replaced:
        db.execute("DELETE FROM logins WHERE serial = ?", (replaced["serial"],))
    if len(listing(db, user)) >= LOGINS_PER_USER:
        raise FieldError("name", f"you have {LOGINS_PER_USER} logins already; remove one first")
    _insert(db, vault, user, name, login, time, None)
    ledger.note(db, time, "login.set", user, login=name, way=login.kind, base_url=login.base_url)
    return Listed(
        name=name,
        kind=login.kind,
        base_url=login.base_url,
        username=login.username,
        created=time,
        renewed=None,
    )


def _for_server(provider: str, given: Login) -> Login:
    usual_url, usual_name = GIT_PROVIDERS[provider]
    if given.kind != "key":
        raise FieldError("value", f"{provider} takes a token; give it with --key-file FILE")
    if not (given.base_url or usual_url):
        raise FieldError("base_url", "name the server, as in --base-url https://git.example.org")
    if ":" in given.username or not given.username.isprintable() or len(given.username) > 200:
        raise FieldError("username", "a user name is one short line, with no colon")
    url = plain_url(given.base_url or usual_url, "--base-url")
    return Login("key", plain_key(given.value, spaces=provider == "git"), url, given.username or usual_name)


def _for_declared(declaration: Declaration, given: Login) -> Login:
    name, way = declaration.name, declaration.key
    if given.username:
        raise FieldError("username", "--username is for git servers")
    if not declaration.needs_login:
        raise FieldError("name", f"{name} needs no login")
    if given.kind == "subscription":
        if declaration.subscription is None:
            raise FieldError("value", f"{name} takes an API key only; give it with --key-file FILE")
        if given.base_url:
            raise FieldError("base_url", "a subscription goes to its vendor alone, so it takes no --base-url")
        if declaration.subscription.prints:
            return Login("subscription", _printed_token(declaration, given.value))
        if parse_saved(given.value) is None:
            raise FieldError(
                "value", f"that is not a login as {name} saves it; for an API key, use --key-file"
            )
        return Login("subscription", given.value)
    if way is None:
        raise FieldError("value", f"{name} takes no API key; sign in with `moorage login {name}`")
    key, url = plain_key(given.value), plain_url(given.base_url or way.url, "--base-url")
    if key.startswith(("sk-ant-oat", "sk-ant-ort")):
        raise FieldError(
            "value",
            "that is the token of a Claude subscription, which may not be relayed; give an API key, "
            "or sign in with `moorage login claude`",
        )
    if not way.headers and url != way.url:
        raise FieldError("base_url", f"{name} talks to {way.url} alone, so it takes no --base-url")
    # Providers give their address with the version or without it, and the agent adds it in any case.
    if not way.url.endswith(version := _API_VERSIONS.get(way.dialect, "")):
        url = url.removesuffix(version)
    return Login("key", key, url)


def _printed_token(declaration: Declaration, text: str) -> str:
    assert declaration.subscription is not None
    if parse_saved(text) is not None:
        program = " ".join(declaration.subscription.command) or declaration.name
        raise FieldError(
            "value", f"{declaration.name} takes the token that `{program}` shows, not a saved file"
        )
    return plain_key("".join(text.split()))  # A terminal breaks a long one into lines.


def _purpose(user: str, name: str, kind: str, base_url: str) -> str:
    return f"login {user} {name} {kind} {base_url}"


def _insert(
    db: Db, vault: Vault, user: str, name: str, login: Login, made: float, renewed: float | None
) -> int:
    sealed = vault.seal(login.value.encode(), _purpose(user, name, login.kind, login.base_url))
    row = user, name, login.kind, login.base_url, login.username, sealed, made, renewed
    return db.execute("INSERT INTO logins VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", row).lastrowid or 0


def _open(vault: Vault, row: sqlite3.Row | None) -> Login | None:
    if row is None:
        return None
    value = vault.unseal(row["sealed"], _purpose(row["user"], row["name"], row["kind"], row["base_url"]))
    if value is None:
        return None
    return Login(row["kind"], value.decode(), row["base_url"], row["username"], row["made"], row["serial"])


def _of_site(db: Db, user: str, url: str) -> sqlite3.Row | None:
    site, rows = site_of(url), db.execute(_USABLE, (user,)).fetchall()
    return next(
        (row for row in rows if row["name"] in GIT_PROVIDERS and site_of(row["base_url"]) == site), None
    )


def for_git(db: Db, vault: Vault, user: str, url: str) -> GitLogin | None:
    """The login whose scheme, host and port are those of `url`."""
    if (row := _of_site(db, user, url)) is None or (login := _open(vault, row)) is None:
        return None
    return GitLogin(login.username, login.value, login.base_url, row["name"])


def for_agent(db: Db, vault: Vault, user: str, agent: str) -> Login | None:
    return _open(vault, db.execute(f"{_USABLE} AND logins.name = ?", (user, agent)).fetchone())


def renew(db: Db, vault: Vault, time: float, user: str, agent: str, serial: int, value: str) -> int:
    """Store what an agent made of the login `serial`, unless that one has been replaced since. Returns the
    serial under which `value` is stored, or zero."""
    login = for_agent(db, vault, user, agent)
    if login is None or login.kind != "subscription":
        return 0
    if login.value == value:
        return login.serial
    if login.serial != serial or not is_renewal(login.value, value):
        return 0
    db.execute("DELETE FROM logins WHERE serial = ?", (serial,))
    ledger.note(db, time, "login.renewed", user, login=agent)
    return _insert(db, vault, user, agent, Login("subscription", value), login.made, time)


def remove(db: Db, time: float, user: str, name: str, base_url: str = "") -> None:
    rows = db.execute("SELECT * FROM logins WHERE user = ? AND name = ?", (user, name)).fetchall()
    if base_url:
        site = site_of(plain_url(base_url, "--base-url"))
        rows = [row for row in rows if site_of(row["base_url"]) == site]
    if not rows:
        raise NotFoundError(f"you have no such login for {name[:60]}; `moorage login` lists yours")
    if len(rows) > 1:
        sites = " and ".join(row["base_url"] for row in rows)
        raise FieldError("base_url", f"you have {name} logins for {sites}; say which with --base-url")
    db.execute("DELETE FROM logins WHERE serial = ?", (rows[0]["serial"],))
    ledger.note(db, time, "login.removed", user, login=name, base_url=rows[0]["base_url"])


def listing(db: Db, user: str) -> list[Listed]:
    query = "SELECT name, kind, base_url, username, made, renewed FROM logins WHERE user = ? ORDER BY 1, 3"
    return [
        Listed(name=name, kind=kind, base_url=base_url, username=username, created=made, renewed=renewed)
        for name, kind, base_url, username, made, renewed in db.execute(query, (user,))
    ]
