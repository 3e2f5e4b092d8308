"""Setting up credentials, at an invitation or in the settings.

Each function checks what was sent, and returns the change for the record. Its caller makes that change in the
same transaction as it checks the right to.
"""

import time
from collections.abc import Callable, Mapping

import trio
from quart import g

from moorage.actors.coordinator.record import credentials, signins
from moorage.actors.coordinator.record.database import Db
from moorage.model.access import demand_fresh
from moorage.model.errors import ForbiddenError, UsageError
from moorage.model.origins import parse_ip
from moorage.web.api.requests import caller
from moorage.web.signin import codes, passwords
from moorage.web.signin.door import LINK_GONE, Entry, door, load_passkeys

Change = Callable[[Db, float], object]
Form = Mapping[str, str]


def passkeys_work() -> bool:
    """Browsers offer them only at a name, and under TLS unless that is localhost."""
    host = g.arrival.host
    return parse_ip(host) is None and (g.arrival.secure or host.rpartition(".")[2] == "localhost")


async def new_password(user: str, form: Form) -> Change:
    passwords.check_new(user, password := form.get("password", ""), form.get("again", ""))
    hashed = await door().hasher.hash(password)
    return lambda db, now: credentials.set_password(db, now, user, hashed)


def new_authenticator(user: str, form: Form) -> Change:
    vault, (key, step) = door().vault, codes.confirm(form.get("key", ""), form.get("code", ""), time.time())
    return lambda db, now: credentials.set_totp(db, now, vault, user, key, step)


def new_recovery_codes(user: str) -> tuple[Change, list[str]]:
    made = codes.new_recovery_codes()
    return lambda db, now: credentials.set_recovery_codes(db, now, user, map(codes.tidy, made)), made


async def first_password(user: str, form: Form) -> tuple[list[Change], list[str]]:
    recovery, made = new_recovery_codes(user)
    return [await new_password(user, form), new_authenticator(user, form), recovery], made


async def passkey_options(user: str) -> str:
    await load_passkeys()
    from moorage.web.signin import passkeys

    held = await door().record.read(lambda db: credentials.summary(db, user))
    challenge = door().tickets.issue(f"new passkey {user}", trio.current_time())
    ids = [each["id"] for each in held["passkeys"]]
    return passkeys.creation_options(g.arrival, challenge, user, held["handle"], ids)


async def new_passkey(user: str, name: str, form: Form) -> Change:
    await load_passkeys()
    from moorage.web.signin import passkeys

    passkey, challenge = passkeys.read_creation(g.arrival, form.get("credential", ""))
    if not door().tickets.spend(challenge, f"new passkey {user}", trio.current_time()):
        raise UsageError("that took too long; make the passkey again")
    return lambda db, now: credentials.add_passkey(db, now, user, name, passkey)


async def accept_invitation(secret: str, *changes: Change) -> Entry:
    def prove(db: Db, now: float) -> str | None:
        if user := signins.spend_link(db, now, "invitation", secret):
            for change in changes:
                change(db, now)
        return user

    if entry := await door().enter("invitation", prove):
        return entry
    raise ForbiddenError(LINK_GONE)


def own_account(*, fresh: bool = False) -> str:
    """A token is for a program, and must not be a step to a way in that outlasts it."""
    if caller().signin is None:
        raise ForbiddenError("that takes a sign-in in a browser, and not a token")
    if fresh:
        demand_fresh(caller())
    return caller().user


async def change_own(*changes: Change, end_others: bool = False) -> None:
    user, signin = own_account(), caller().signin or ""

    def apply(db: Db) -> None:
        # It may have been ended while a password was being hashed.
        if not signins.stands(db, time.time(), signin):
            raise ForbiddenError("your sign-in has ended, so nothing was done")
        for change in changes:
            change(db, time.time())
        if end_others:
            signins.end_all(db, user, but=signin)

    await door().record.write(apply)


async def own_credentials() -> dict[str, object]:
    user = own_account()
    return await door().record.read(
        lambda db: credentials.summary(db, user) | {"signins": signins.listing(db, time.time(), user)}
    )
