"""Operations on what gives access: users, sign-in links, tokens and secrets."""

import secrets
import time
from typing import TypedDict

from attrs import frozen

from moorage.actors.coordinator.record import ledger, signins, tokens, users, vault
from moorage.actors.coordinator.record.database import Db
from moorage.model.access import OWNER, SCOPES, Role, Scope, demand, demand_fresh, lesser, token_expiry
from moorage.model.errors import FieldError, ForbiddenError, UsageError
from moorage.model.origins import Site
from moorage.model.settings import describe
from moorage.web.api.operations import Nothing, operation
from moorage.web.api.requests import caller, current
from moorage.web.client.pinning import names_statement


class Identity(TypedDict):
    user: str
    role: Scope
    token: str | None


@operation("GET", "/me", "metrics")
async def who_am_i() -> Identity:
    """Who the caller is taken for."""
    return {"user": caller().user, "role": caller().role, "token": caller().token}


class Authority(TypedDict):
    certificate: str
    names: list[str]
    signature: str


@operation("GET", "/authority", "public")
async def show_authority() -> Authority:
    """The CA, and its word on the names at which a client may trust an ordinary certificate."""
    settings, authority = current().settings, current().coordinator.authority
    names = Site(settings.console_hosts, settings.public_url, ()).names
    signature = authority.vouch(names_statement(names))
    return {"certificate": authority.certificate.decode(), "names": names, "signature": signature.hex()}


class Setting(TypedDict):
    name: str
    value: str
    default: bool


class SettingList(TypedDict):
    file: str
    settings: list[Setting]


@operation("GET", "/settings", "admin")
async def list_settings() -> SettingList:
    """The settings that the coordinator runs with."""
    listed = [
        Setting(name=name, value=value, default=same) for name, value, same in describe(current().settings)
    ]
    return {"file": f"{current().facts['home']}/config.toml", "settings": listed}


# Users


class OneTimeLink(TypedDict):
    user: str
    url: str
    expires: float


def _link(user: str, page: str, link: signins.Link, *, local: bool = False) -> OneTimeLink:
    """A browser sends no fragment, so the secret is in no log, and fetching the link spends nothing."""
    base = current().facts["console_local_url" if local else "console_url"]
    return {"user": user, "url": f"{base}/signin/{page}#{link.secret}", "expires": link.expires}


@operation("POST", "/console-links", "admin")
async def create_console_link(*, local: bool = False) -> OneTimeLink:
    """A link that signs a browser in as `owner`. Only the home's own token can have one."""
    if not (who := caller()).is_home:
        raise ForbiddenError(
            f"only the coordinator's machine makes such links; sign in at {current().facts['console_url']}"
        )

    def make(db: Db) -> signins.Link:
        ledger.note(db, now := time.time(), "link.made", who.user)
        return signins.new_link(db, now, "console", OWNER)

    return _link(OWNER, "link", await current().coordinator.record.write(make), local=local)


class UserList(TypedDict):
    users: list[users.User]


@operation("GET", "/users", "admin")
async def list_users() -> UserList:
    """Every user, `owner` first."""
    return {"users": await current().coordinator.record.read(lambda db: users.listing(db, time.time()))}


@frozen
class NewUser:
    name: str
    role: Role = "viewer"


def _proven_user() -> str:
    demand_fresh(caller())
    return caller().user


@operation("POST", "/users", "admin")
async def add_user(body: NewUser) -> OneTimeLink:
    """Add a user. At the link they set up their own sign-in."""
    by, record = _proven_user(), current().coordinator.record
    link = await record.write(lambda db: users.add(db, time.time(), by, body.name, body.role))
    return _link(body.name, "invitation", link)


@frozen
class NewRole:
    role: Role


@operation("POST", "/users/<name>/role", "admin")
async def set_role(name: str, body: NewRole) -> Nothing:
    """Change a user's role, which ends their sign-ins."""
    by = _proven_user()
    await current().coordinator.record.write(lambda db: users.set_role(db, time.time(), by, name, body.role))
    return {}


@operation("POST", "/users/<name>/disable", "admin")
async def disable_user(name: str) -> Nothing:
    """End a user's sign-ins, stop their sessions, and suspend their tokens and secrets."""
    by = caller().user
    await current().coordinator.record.write(lambda db: users.set_disabled(db, time.time(), by, name, True))
    current().coordinator.sessions.rebrief()
    return {}


@operation("POST", "/users/<name>/enable", "admin")
async def enable_user(name: str) -> Nothing:
    """Let a disabled user in again."""
    by = _proven_user()
    await current().coordinator.record.write(lambda db: users.set_disabled(db, time.time(), by, name, False))
    return {}


@operation("POST", "/users/<name>/signout", "admin")
async def sign_user_out(name: str) -> Nothing:
    """End all of a user's sign-ins."""
    by = caller().user
    await current().coordinator.record.write(lambda db: users.sign_out(db, time.time(), by, name))
    return {}


@operation("POST", "/users/<name>/reset", "admin")
async def reset_user(name: str) -> OneTimeLink:
    """Remove a user's password, passkeys, sign-ins and tokens, and invite them anew."""
    by = _proven_user()
    if name == OWNER and not caller().is_home:
        raise ForbiddenError(f"{OWNER} can be reset only on the coordinator's own machine")
    link = await current().coordinator.record.write(lambda db: users.reset(db, time.time(), by, name))
    return _link(name, "invitation", link)


@operation("POST", "/users/<name>/remove", "admin")
async def remove_user(name: str) -> Nothing:
    """Remove a user with their tokens and secrets. Their batches stay."""
    by = _proven_user()
    await current().coordinator.record.write(lambda db: users.remove(db, time.time(), by, name))
    return {}


# Tokens


@frozen
class NewToken:
    name: str
    secret: str | None = None
    """The caller's, so that a request sent twice makes one token."""
    seconds: float | None = None
    scope: Scope | None = None
    """By default, all that the caller may do."""
    user: str | None = None
    """Only the home's own token can make one for another user."""


class MadeToken(tokens.Token):
    token: str
    urls: list[str]


@operation("POST", "/tokens", "operator")
async def create_token(body: NewToken) -> MadeToken:
    """Make a token. It is told this once."""
    daemon, who, by = current(), caller(), _proven_user()
    coordinator, user = daemon.coordinator, body.user or str(by)
    secret = secrets.token_hex(20) if body.secret is None else body.secret
    if not (secret.isascii() and secret.isalnum() and 32 <= len(secret) <= 128):
        raise UsageError("a token's secret must be 32 to 128 letters and digits")
    if user != by and not who.is_home:
        raise ForbiddenError("a token for another user can be made only on the coordinator's own machine")
    text = f"{secret}.{coordinator.fingerprint}"

    def make(db: Db) -> tokens.Token:
        most, now = lesser(who.role, users.get(db, user)["role"]), time.time()
        if SCOPES.index(scope := body.scope or most) > SCOPES.index(most):
            raise FieldError("scope", f"the scope of this token can be {most} at most")
        expires = token_expiry(who, now, body.seconds)
        token = tokens.Token(name=body.name, user=user, scope=scope, created=now, expires=expires)
        return tokens.add(db, by, token, text)

    made = await coordinator.record.write(make)
    urls = [daemon.settings.public_url] if daemon.settings.public_url else []
    if coordinator.exposure.remote_api_port is not None:
        urls += [f"https://{address}" for address in coordinator.announcer.whereabouts.addresses]
    return {**made, "token": text, "urls": urls}


class TokenList(TypedDict):
    tokens: list[tokens.Token]


@operation("GET", "/tokens", "operator")
async def list_tokens() -> TokenList:
    """The caller's tokens, or for an admin everyone's."""
    user = None if caller().may("admin") else caller().user
    return {"tokens": await current().coordinator.record.read(lambda db: tokens.listing(db, user))}


@operation("POST", "/tokens/<name>/remove", "operator")
async def remove_token(name: str, *, user: str = "") -> Nothing:
    """Remove one of the caller's tokens. An admin may name another `user`."""
    by = caller().user
    if user and user != by:
        demand(caller(), "admin")
    await current().coordinator.record.write(lambda db: tokens.remove(db, time.time(), by, user or by, name))
    return {}


# Secrets


@operation("POST", "/secrets/<name>", "operator")
async def set_secret(name: str, body: bytes) -> Nothing:
    """Store a secret of the caller's own."""
    coordinator, by = current().coordinator, caller().user
    await coordinator.record.write(lambda db: coordinator.vault.put(db, time.time(), by, name, body))
    return {}


class SecretList(TypedDict):
    secrets: list[vault.Secret]


@operation("GET", "/secrets", "operator")
async def list_secrets() -> SecretList:
    """The caller's secrets and those shared with them, without their values."""
    user = caller().user
    return {"secrets": await current().coordinator.record.read(lambda db: vault.listing(db, user))}


@operation("POST", "/secrets/<name>/remove", "operator")
async def remove_secret(name: str) -> Nothing:
    """Remove a secret of the caller's own."""
    by = caller().user
    await current().coordinator.record.write(lambda db: vault.remove(db, time.time(), by, name))
    return {}


@frozen
class Readers:
    users: tuple[str, ...] = ()


@operation("POST", "/secrets/<name>/share", "operator")
async def share_secret(name: str, body: Readers) -> Nothing:
    """Let these users' jobs, or those of `everyone`, use a secret, and so read it."""
    by = _proven_user()
    await current().coordinator.record.write(lambda db: vault.share(db, time.time(), by, name, body.users))
    return {}


@operation("POST", "/secrets/<name>/unshare", "operator")
async def unshare_secret(name: str, body: Readers) -> Nothing:
    """Take a secret back from these users, or with none named from all."""
    by = caller().user
    await current().coordinator.record.write(lambda db: vault.unshare(db, time.time(), by, name, body.users))
    return {}
