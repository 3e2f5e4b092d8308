"""The coordinator's side of a subscription login.

Such a login rotates: the agent trades its refresh token for a new one, and the old one is void from then on.
Two agents that did so with the same token would sign each other out. An agent renews when it finds its
token stale, which is as it starts or at the first request of a turn. So a login is lent to one session at a
time for that long, and the next gets what the last gave back.

A loan is a connection, and ends with it. What comes back is stored only in place of the login that it came
from, so a node that was slow cannot undo a later renewal or a new sign-in.
"""

import time
from functools import partial
from weakref import WeakValueDictionary

import trio

from moorage.actors.agents.borrower import REPLIES, REQUESTS
from moorage.actors.coordinator.record import logins, members, sessions
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.vault import Vault
from moorage.actors.coordinator.record.writer import Record, StorageError
from moorage.model.agents import GiveBack, Lent, TakenBack
from moorage.model.messages import Refused
from moorage.runtime.link import Connection, Link, LinkError

ASKING_SECONDS = 30
LOAN_SECONDS = 180
"""After this a node is taken to have vanished. It is longer than any start that a node waits for."""

_NOT_YOURS = Refused("the session is no longer this node's")


class Lender:
    def __init__(self, record: Record, vault: Vault) -> None:
        self._record = record
        self._vault = vault
        self._loans: WeakValueDictionary[tuple[str, str], trio.Lock] = WeakValueDictionary()

    async def attend(self, connection: Connection, node: str, key: str) -> None:
        link = Link(connection, REQUESTS, REPLIES)
        with trio.move_on_after(ASKING_SECONDS) as asking:
            request = await link.receive_one()
        if asking.cancelled_caught:
            return
        find_owner = partial(self._owner, node, key, request.attempt)
        if (owner := await self._record.read(find_owner)) is None:
            return await link.send(_NOT_YOURS)
        if isinstance(request, GiveBack):
            return await link.send(await self._take_back(owner, request))
        async with self._loans.setdefault(owner, trio.Lock()):
            with trio.move_on_after(LOAN_SECONDS):
                # The wait for the loan may have been long.
                reply = await self._record.read(
                    lambda db: self._lend(db, owner) if find_owner(db) else _NOT_YOURS
                )
                await link.send(reply)
                if isinstance(reply, Lent) and isinstance(request := await link.receive_one(), GiveBack):
                    await link.send(await self._take_back(owner, request))

    def _owner(self, node: str, key: str, attempt: str, db: Db) -> tuple[str, str] | None:
        session = None if members.objection(db, name=node, key=key) else sessions.leased(db, node, attempt)
        return None if session is None else (session["user"], session["agent"])

    def _lend(self, db: Db, owner: tuple[str, str]) -> Lent | Refused:
        login = logins.for_agent(db, self._vault, *owner)
        if login is None or login.kind != "subscription":
            return Refused(f"the login for {owner[1]} was removed; run `moorage login {owner[1]}`")
        return Lent(login.serial, login.value)

    async def _take_back(self, owner: tuple[str, str], given: GiveBack) -> TakenBack:
        def renew(db: Db) -> int:
            return logins.renew(db, self._vault, time.time(), *owner, given.serial, given.content)

        try:
            return TakenBack(await self._record.write(renew) if given.content else given.serial)
        except StorageError as error:  # The node keeps it, and tries again.
            raise LinkError(str(error)) from error
