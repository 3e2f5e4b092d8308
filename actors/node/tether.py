"""A joined node's ties to its coordinator: it follows changing addresses, and keeps its certificate fresh."""

import logging
import ssl
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import trio
from attrs import evolve

from moorage.actors.discovery import discover
from moorage.actors.node import enrolment
from moorage.actors.node import membership as stored
from moorage.actors.node.link import RefusedError
from moorage.actors.node.membership import Membership
from moorage.model.addresses import split_address
from moorage.model.errors import MoorageError, UsageError
from moorage.model.messages import CONTROL_PATH, Whereabouts
from moorage.runtime import identity
from moorage.runtime.actor import Actor
from moorage.runtime.files import write_whole
from moorage.runtime.link import Connection, LinkError, open_connection
from moorage.runtime.tls import explain

log = logging.getLogger(__name__)

RENEW_SECONDS = identity.CERTIFICATE_DAYS * 86400 * 2 / 3
"""A certificate with less than this left is renewed."""
CHECK_SECONDS = 3600
DISCOVERY_SECONDS = 3
ADDRESSES = 12


class Tether:
    def __init__(
        self, folder: Path, member: Membership, given: Sequence[str], dismissed: Callable[[str], None]
    ) -> None:
        """`given` addresses are the owner's own, and are always tried."""
        self.dismissed = dismissed
        self._folder = folder
        self._given = given
        self._member = evolve(member, addresses=tuple(dict.fromkeys([*given, *member.addresses])))
        self._fingerprint = identity.fingerprint(member.authority.encode())
        try:
            self._context = self._new_context(member)
        except ssl.SSLError as error:
            raise stored.damaged(folder, explain(error)) from None
        self._saving = trio.Lock()

    @asynccontextmanager
    async def dial(self, path: str) -> AsyncIterator[Connection]:
        async with AsyncExitStack() as stack:
            try:
                connection = await self._connect(stack, path)
            except LinkError:
                if path != CONTROL_PATH:
                    raise
                await self._search()
                connection = await self._connect(stack, path)
            yield connection

    async def _connect(self, stack: AsyncExitStack, path: str) -> Connection:
        host, port = split_address(self._member.addresses[0])
        return await stack.enter_async_context(open_connection(host, port, self._context, path))

    async def _search(self) -> None:
        try:
            found = await enrolment.find(self._member.addresses, self._fingerprint)
        except LinkError:
            if not (
                self._member.announces and (hints := await discover(self._fingerprint, DISCOVERY_SECONDS))
            ):
                raise
            found = await enrolment.find(hints, self._fingerprint)
        await self._update(addresses=tuple(dict.fromkeys([found.address, *self._member.addresses])))
        await self._renew_if_due(found.time)

    async def learn(self, whereabouts: Whereabouts) -> None:
        """The coordinator's own idea of its addresses may be useless from here, so older ones stay too."""
        working, *older = self._member.addresses
        try:
            told = [address for address in whereabouts.addresses if split_address(address)]
        except UsageError:
            told = []
        addresses = tuple(dict.fromkeys([working, *self._given, *told, *older]))[:ADDRESSES]
        await self._update(addresses=addresses, announces=whereabouts.announces)

    async def keep_fresh(self, me: Actor) -> None:
        me.ready()
        while True:
            try:
                await self._renew_if_due(time.time())
            except (LinkError, RefusedError) as error:
                log.info("the certificate is not renewed yet: %s", error)
            await trio.sleep(CHECK_SECONDS)

    async def _renew_if_due(self, now: float) -> None:
        if identity.expiry(self._member.certificate.encode()) - now < RENEW_SECONDS:
            renewed = await enrolment.renew(self._member, self._member.addresses[0])
            try:
                self._context = await trio.to_thread.run_sync(self._new_context, renewed)
            except OSError as error:
                raise LinkError(f"the new certificate cannot be stored: {error}") from error
            await self._update(certificate=renewed.certificate)
            log.info("renewed this node's certificate")

    def _new_context(self, member: Membership) -> ssl.SSLContext:
        file, pem = self._folder / "credentials.pem", (member.key + member.certificate).encode()
        if not file.exists() or file.read_bytes() != pem:  # The ssl module reads a key only from a file.
            write_whole(file, pem)
        return identity.tls_context("client", member.authority.encode(), file)

    async def _update(self, **changes: Any) -> None:
        async with self._saving:
            self._member = evolve(self._member, **changes)
            try:
                if await trio.to_thread.run_sync(stored.load, self._folder) != self._member:
                    await trio.to_thread.run_sync(stored.save, self._folder, self._member)
            except (OSError, MoorageError) as error:  # It works on from memory.
                log.error("cannot store where the coordinator is: %s", error)
