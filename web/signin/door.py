"""The ways to sign in, and what slows down those who guess.

Guesses at a password count against the name and against the address. A stranger can so make a name wait, but
not its user: a browser that has signed in as that user before is counted apart, and a passkey or a link,
which cannot be guessed, never waits.
"""

import math
import secrets
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import NamedTuple

import trio
from quart import current_app, g

from moorage.actors.coordinator.record import credentials, ledger, signins, users
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.writer import StorageError
from moorage.actors.coordinator.tree import Coordinator
from moorage.model.errors import FieldError, ForbiddenError, ThrottledError, UsageError
from moorage.model.origins import neighbourhood
from moorage.model.throttle import Ration, Throttle
from moorage.model.units import format_duration
from moorage.web.signin import codes, cookies
from moorage.web.signin.guard import visitor
from moorage.web.signin.passwords import LONGEST, Hasher
from moorage.web.signin.tickets import Tickets

FREE_PER_NAME = 5
FREE_PER_ADDRESS = 20
LONGEST_WAIT_SECONDS = 900
LONGEST_CODE_WAIT_SECONDS = 3600
"""Longer, since a code is one in a million, and only one who has the password gets to guess it."""
FAILURES_NOTED_PER_HOUR = 60

LINK_GONE = "this link was used already, or has expired"


class Entry(NamedTuple):
    """The values of the two cookies."""

    signin: str
    browser: str


async def load_passkeys() -> None:
    await trio.to_thread.run_sync(import_module, "moorage.web.signin.passkeys")


def door() -> "Door":
    found: Door = current_app.extensions["door"]
    return found


def _bytes(text: str) -> bytes:
    try:
        return bytes.fromhex(text)
    except ValueError:
        return b""


def _known_as(user: sqlite3.Row) -> str:
    return f"browser {user['name']} {user['handle'].hex()}"


def _second_step(user: sqlite3.Row) -> str:
    """It names the password's hash, so that a change of password voids the tickets of the old one."""
    return f"second step {user['name']} {user['password']}"


def _charge(*counts: tuple[Throttle, str]) -> None:
    now = trio.current_time()
    if seconds := math.ceil(max(throttle.wait(key, now) for throttle, key in counts)):
        raise ThrottledError(
            seconds, f"there were too many wrong tries; wait {format_duration(seconds)}, or use a passkey"
        )
    for throttle, key in counts:
        throttle.charge(key, now)


class Door:
    def __init__(self, coordinator: Coordinator, lifetime_seconds: float) -> None:
        self.record, self.vault = coordinator.record, coordinator.vault
        self.lifetime_seconds = lifetime_seconds
        self.hasher = Hasher()
        self.tickets = Tickets()
        salt = secrets.token_bytes(32)
        self._names = Throttle(salt, FREE_PER_NAME, LONGEST_WAIT_SECONDS)
        self._addresses = Throttle(salt, FREE_PER_ADDRESS, LONGEST_WAIT_SECONDS)
        self._browsers = Throttle(salt, FREE_PER_NAME, LONGEST_WAIT_SECONDS)
        self._codes = Throttle(salt, FREE_PER_NAME, LONGEST_CODE_WAIT_SECONDS)
        self._noted = Ration(FAILURES_NOTED_PER_HOUR, 3600)
        self._noted_codes = Ration(FAILURES_NOTED_PER_HOUR, 3600)
        """A wrong code means that someone has the password, which strangers' noise must not hide."""

    async def enter(self, method: signins.Method, prove: Callable[[Db, float], str | None]) -> Entry | None:
        """`prove` spends the proof and names its user, in the transaction that signs them in."""
        here, before = visitor(), g.get("caller")

        def begin(db: Db) -> Entry | None:
            if (user := prove(db, now := time.time())) is None:
                return None
            if before and before.signin:
                signins.end(db, now, before.user, before.signin)
            secret = signins.begin(db, now, user, method, here, self.lifetime_seconds)
            return Entry(secret, self.vault.seal(b"", _known_as(users.get(db, user))).hex())

        return await self.record.write(begin)

    async def _note_failure(self, method: str, user: str | None = None) -> None:
        """A name that is nobody's is left out, for it may be a password that was typed in the wrong field."""
        ration = self._noted_codes if method == "code" else self._noted
        if (passed_over := ration.take(trio.current_time())) is not None:
            facts = {"method": method, "address": g.arrival.address}
            facts |= {"not_noted": passed_over} if passed_over else {}
            by = user or ledger.COORDINATOR
            with suppress(StorageError):
                await self.record.write(lambda db: ledger.note(db, time.time(), "signin.failed", by, **facts))

    def _known_browser(self, user: sqlite3.Row | None) -> str:
        mark = _bytes(cookies.read("browser"))
        return mark.hex() if user and self.vault.unseal(mark, _known_as(user)) is not None else ""

    async def link_user(self, kind: signins.LinkKind, secret: str) -> str:
        """It reads and spends nothing, so a stranger's guess never reaches the writer."""
        if user := await self.record.read(lambda db: signins.link_user(db, time.time(), kind, secret)):
            return user
        await self._note_failure("link" if kind == "console" else kind)
        raise ForbiddenError(LINK_GONE)

    async def by_link(self, secret: str) -> Entry:
        await self.link_user("console", secret)
        if entry := await self.enter("link", lambda db, now: signins.spend_link(db, now, "console", secret)):
            return entry
        raise ForbiddenError(LINK_GONE)

    async def check_password(self, name: str, password: str) -> str:
        """Returns the ticket for the second step."""
        user = await self.record.read(lambda db: users.find(db, name))
        address = neighbourhood(g.arrival.address)
        browser = self._known_browser(user)
        counts = [(self._browsers, browser)] if browser else [(self._names, name), (self._addresses, address)]
        _charge(*counts)
        hashed = user["password"] if user and not user["disabled"] else None
        if not await self.hasher.matches(password[: LONGEST + 1], hashed) or user is None:
            await self._note_failure("password", user["name"] if user else None)
            raise FieldError("password", "the name or the password is wrong")
        for throttle, key in counts:  # Only this try: one's own right password must not buy more guesses.
            throttle.refund(key)
        return self.tickets.issue(_second_step(user), trio.current_time()).hex()

    async def by_code(self, name: str, ticket: str, code: str) -> tuple[Entry, int | None]:
        """If it was a recovery code, also returns how many are left."""
        user = await self.record.read(lambda db: users.find(db, name))
        if not (user and self.tickets.holds(_bytes(ticket), _second_step(user), trio.current_time())):
            raise ForbiddenError("that took too long; start again")
        _charge((self._codes, count := f"{name} {self._known_browser(user)}"))
        recovering = len(code := codes.tidy(code)) == codes.RECOVERY_LENGTH

        def prove(db: Db, now: float) -> str | None:
            if not (present := users.find(db, name)) or _second_step(present) != _second_step(user):
                return None
            if recovering:
                return name if credentials.spend_recovery_code(db, name, code) else None
            step = (
                codes.step_of(key, code, now) if (key := credentials.totp_key(self.vault, present)) else None
            )
            return name if step is not None and credentials.spend_step(db, name, step) else None

        if (entry := await self.enter("recovery_code" if recovering else "password", prove)) is None:
            await self._note_failure("code", name)
            raise FieldError("code", "that code is wrong, or was used already")
        self.tickets.spend(_bytes(ticket), _second_step(user), trio.current_time())
        self._codes.clear(count)
        if not recovering:
            return entry, None
        return entry, (await self.record.read(lambda db: credentials.summary(db, name)))["codes"]

    async def passkey_request(self) -> str:
        await load_passkeys()
        from moorage.web.signin import passkeys

        return passkeys.request_options(g.arrival, self.tickets.issue("passkey", trio.current_time()))

    async def by_passkey(self, text: str) -> Entry:
        await load_passkeys()
        from moorage.web.signin import passkeys

        user = None
        try:
            said = passkeys.Assertion.read(text)
            if not (
                found := await self.record.read(lambda db: credentials.find_passkey(db, said.id, said.handle))
            ):
                raise UsageError("this coordinator does not know that passkey; it may have been removed")
            user, passkey = found
            counter = said.verify(g.arrival, passkey)

            def prove(db: Db, now: float) -> str | None:
                return user if credentials.use_passkey(db, now, passkey, counter) else None

            fresh = self.tickets.spend(said.challenge, "passkey", trio.current_time())
            if not (fresh and (entry := await self.enter("passkey", prove))):
                raise UsageError("that took too long; try the passkey again")
        except UsageError:
            await self._note_failure("passkey", user)
            raise
        return entry
