"""The coordinator's parts, and the order in which they are supervised."""

import shutil
import socket
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import trio
from attrs import frozen

from moorage.actors.coordinator import archive, backups, pools, streams
from moorage.actors.coordinator.announcer import Announcer
from moorage.actors.coordinator.auditor import Auditor
from moorage.actors.coordinator.bulletin import Bulletin
from moorage.actors.coordinator.census import Census
from moorage.actors.coordinator.chores import Chores
from moorage.actors.coordinator.collector import Collector
from moorage.actors.coordinator.desk import Terms
from moorage.actors.coordinator.enrolment import attend_enrolment
from moorage.actors.coordinator.historian import Historian
from moorage.actors.coordinator.line import Line
from moorage.actors.coordinator.peer import attend_node
from moorage.actors.coordinator.readings import Readings
from moorage.actors.coordinator.record import members
from moorage.actors.coordinator.record.vault import Vault
from moorage.actors.coordinator.record.writer import Record
from moorage.actors.coordinator.remote_api import attend_http
from moorage.actors.coordinator.scheduler import Scheduler
from moorage.actors.coordinator.standing import while_a_member
from moorage.actors.coordinator.stdin import Spools
from moorage.actors.coordinator.transfers import attend_transfers
from moorage.actors.coordinator.webhook import Webhook
from moorage.model.errors import MoorageError
from moorage.model.messages import (
    CONTROL_PATH,
    ENROL_PATH,
    LOAN_PATH,
    SESSION_PATH,
    TRANSFER_PATH,
    Whereabouts,
)
from moorage.model.settings import Settings
from moorage.runtime.actor import Actor
from moorage.runtime.blobs import BlobStore
from moorage.runtime.identity import Authority, SelfIssued, fingerprint
from moorage.runtime.link import Connection, LinkError, serve_connections
from moorage.runtime.supervisor import Child

if TYPE_CHECKING:
    from moorage.actors.agents.lender import Lender
    from moorage.actors.coordinator.sessions import Sessions
    from moorage.actors.coordinator.snapshotter import Snapshotter

T = TypeVar("T")

CENSUS_SECONDS_PER_NODE = 0.001
LONGEST_CENSUS_SECONDS = 1

_LOCAL_PREFIX = "local:"
"""Marks the certificate of the node in this very process. No name that a node can join under has a colon."""


@frozen
class Exposure:
    """How the coordinator faces the network."""

    private: bool = False
    announces: bool = False
    advertised: Sequence[str] = ()
    remote_api_port: int | None = None
    """The admin API's port on loopback, if the gateway is to offer it too."""


def _open_key(opener: Callable[[Path], T], file: Path) -> T:
    try:
        return opener(file)
    except ValueError:
        raise MoorageError(f"{file} is damaged; put a copy back, or use `moorage restore --force`") from None


class Coordinator:
    def __init__(self, folder: Path, listener: socket.socket, settings: Settings, exposure: Exposure) -> None:
        """The caller owns `listener`, so the port stays the same through a restart of the gateway."""
        folder.mkdir(exist_ok=True)
        for abandoned in folder.glob("snapshot-*"):
            shutil.rmtree(abandoned)
        self.folder = folder
        self.exposure = exposure
        self.authority = _open_key(Authority.open, folder / "ca.pem")
        self.fingerprint = fingerprint(self.authority.certificate)
        self.vault = _open_key(Vault.open, folder / "secrets.key")
        self.blobs = BlobStore(folder / "blobs")
        self.spools = Spools(folder / "stdin")
        backups.before_migration(folder)
        self.record = Record(folder / archive.RECORD)
        self.bulletin = Bulletin()
        self._terms = Terms(self.blobs, self.vault, settings.lease, exposure.private)
        self.scheduler = Scheduler(self.record, self._terms, self.bulletin)
        self._chores = Chores()
        self.collector = Collector(self.record, self.blobs, self.spools, settings.retention)
        self.readings = Readings()
        self.historian = Historian(self.record, self.scheduler)
        self.auditor = Auditor(self.record)
        url = settings.webhook_url
        self.webhook = Webhook(self.record, url, settings.webhook_secret) if url else None
        self.announcer = Announcer(
            listener.getsockname()[:2],
            exposure.advertised,
            self.fingerprint,
            self._tell_nodes,
            announces=exposure.announces,
        )
        self._context = SelfIssued(self.authority, "the coordinator", "server", folder / "gateway.pem")
        self._context()  # Now, and not at the first connection, by when the disk may be full.
        self._settings = settings
        self._listener = listener

    # What only sessions need is loaded when one first does. It would add a tenth to a cold `moorage run`.

    @cached_property
    def sessions(self) -> "Sessions":
        from moorage.actors.coordinator.sessions import Sessions

        return Sessions(self.record, self.scheduler, self.bulletin, self.vault)

    @cached_property
    def snapshotter(self) -> "Snapshotter":
        from moorage.actors.coordinator.snapshotter import Snapshotter

        limit = self._settings.snapshot_limit
        return Snapshotter(
            self.folder, self.record, self.sessions, self.blobs, self.vault, limit, self._chores
        )

    @cached_property
    def _lender(self) -> "Lender":
        from moorage.actors.agents.lender import Lender

        return Lender(self.record, self.vault)

    def children(self) -> list[Child]:
        """For a rest-for-one supervisor: each depends on some of those before it."""
        backing_up = partial(
            backups.keep_backing_up, self.folder, self.record, self.collector.pause, self._settings
        )
        return [
            Child("record", self.record.run, self.record.mailbox),
            *([Child("notices", self.webhook.take_notices)] if self.webhook else []),
            Child("scheduler", self.scheduler.run, self.scheduler.mailbox),
            Child("gateway", self._run_gateway),
            Child("announcer", self.announcer.run),
            Child("collector", self.collector.run),
            Child("chores", self._chores.run),
            Child("streams", self._run_streams),
            *([] if self.exposure.private else [Child("pools", self._run_pools)]),
            Child("historian", self.historian.run),
            Child("auditor", self.auditor.run),
            *([Child("webhook", self.webhook.run)] if self.webhook else []),
            *([Child("backups", backing_up)] if self._settings.backup_folder else []),
        ]

    async def census(self) -> Census:
        """The larger the fleet, the longer one is shared. While the scheduler is down, so is every node."""
        if (fleet := self.scheduler.fleet) is None:
            return Census(await self.record.read(members.known))

        async def take() -> Census:
            return Census(list(fleet.nodes.values()))

        hold_seconds = min(len(fleet.nodes) * CENSUS_SECONDS_PER_NODE, LONGEST_CENSUS_SECONDS)
        return await self.readings.get("census", take, hold_seconds)

    def local_credentials(self, name: str) -> SelfIssued:
        return SelfIssued(self.authority, _LOCAL_PREFIX + name, "client", self.folder / "local-node.pem")

    def _tell_nodes(self, whereabouts: Whereabouts) -> None:
        for line in list(self.scheduler.lines.values()):
            line.send(whereabouts)

    async def _run_streams(self, me: Actor) -> None:
        """Nothing of streams is loaded until there is one."""
        me.ready()
        with self.bulletin.watch(streams.NEWS) as news:
            if not await self.record.read(lambda db: db.execute("SELECT 1 FROM streams").fetchone()):
                await news.wait()
        from moorage.actors.coordinator.streams.conductor import conduct

        await conduct(self)

    async def _run_pools(self, me: Actor) -> None:
        """Nor of pools."""
        me.ready()
        with self.bulletin.watch(pools.NEWS) as news:
            if not await self.record.read(lambda db: db.execute("SELECT 1 FROM pools").fetchone()):
                await news.wait()
        from moorage.actors.coordinator.pools.allocator import Allocator

        await Allocator(self).run()

    async def _run_gateway(self, me: Actor) -> None:
        http = partial(attend_http, self.record, self.authority.certificate, self.exposure.remote_api_port)
        with trio.socket.from_stdlib_socket(self._listener.dup()) as listening:
            await serve_connections(
                self._attend, [trio.SocketListener(listening)], self._context, me, others=http
            )

    async def _attend(self, connection: Connection, me: Actor) -> None:
        if connection.path == ENROL_PATH:
            me.name = f"enrolment from {connection.address}"
            return await attend_enrolment(connection, self.authority, self.record)
        if (peer := connection.peer) is None:
            raise LinkError(f"{connection.address} showed no certificate")
        name = peer.name.removeprefix(_LOCAL_PREFIX)
        key = peer.key_hash if name == peer.name else members.LOCAL
        if name.startswith(members.POOL):
            name, key = name.removeprefix(members.POOL), members.POOL + key
        attend = partial(self._attend_member, connection, name, key, me)
        await while_a_member(self.record, self.bulletin, name, key, attend)

    async def _attend_member(self, connection: Connection, name: str, key: str, me: Actor) -> None:
        if connection.path == CONTROL_PATH:
            me.name = f"peer {name}"
            line = Line(name, key)
            await attend_node(
                connection, line, self.scheduler, self._terms, lambda: self.announcer.whereabouts
            )
        elif connection.path == SESSION_PATH:
            await self.sessions.attend(connection, name, key, me)
        elif connection.path == LOAN_PATH:
            me.name = f"loan to {name}"
            await self._lender.attend(connection, name, key)
        elif connection.path == TRANSFER_PATH:
            me.name = f"transfer {name}"
            await attend_transfers(connection, name, key, self.record, self.blobs, self.spools)
