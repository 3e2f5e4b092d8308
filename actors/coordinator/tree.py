"""The coordinator's parts, and the order in which they are supervised."""

import socket
from pathlib import Path

import trio

from moorage.actors.coordinator.bulletin import Bulletin
from moorage.actors.coordinator.collector import Collector
from moorage.actors.coordinator.peer import attend_node
from moorage.actors.coordinator.record.writer import Record
from moorage.actors.coordinator.scheduler import Scheduler
from moorage.actors.coordinator.stdin import Spools
from moorage.actors.coordinator.transfers import attend_transfers
from moorage.model.messages import CONTROL_PATH, TRANSFER_PATH
from moorage.runtime.actor import Actor
from moorage.runtime.blobs import BlobStore
from moorage.runtime.identity import Authority, SelfIssued
from moorage.runtime.link import Connection, LinkError, serve_connections
from moorage.runtime.supervisor import Child


class Coordinator:
    def __init__(
        self, folder: Path, listener: socket.socket, *, retention_seconds: float, closed: bool
    ) -> None:
        """The caller owns `listener`, so the port stays the same through a restart of the gateway."""
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.authority = Authority.open(folder / "ca.pem")
        self.blobs = BlobStore(folder / "blobs")
        self.record = Record(folder / "record.sqlite")
        self.spools = Spools(folder / "stdin")
        self.bulletin = Bulletin()
        self.scheduler = Scheduler(self.record, self.blobs, self.bulletin, closed=closed)
        self.collector = Collector(self.record, self.blobs, self.spools, retention_seconds)
        self._listener = listener
        self._context = SelfIssued(self.authority, "coordinator", "server", folder / "gateway.pem")

    def children(self) -> list[Child]:
        """For a rest-for-one supervisor: each depends on those before it."""
        return [
            Child("record", self.record.run, self.record.mailbox),
            Child("scheduler", self.scheduler.run, self.scheduler.mailbox),
            Child("gateway", self._run_gateway),
            Child("collector", self.collector.run),
        ]

    async def _run_gateway(self, me: Actor) -> None:
        with trio.socket.from_stdlib_socket(self._listener.dup()) as listening:
            await serve_connections(self._attend, [trio.SocketListener(listening)], self._context, me)

    async def _attend(self, connection: Connection, me: Actor) -> None:
        if connection.peer is None:
            raise LinkError(f"{connection.address} showed no certificate")
        name = connection.peer.name
        if connection.path == CONTROL_PATH:
            me.name = f"peer {name}"
            await attend_node(connection, name, self.scheduler, self.blobs)
        elif connection.path == TRANSFER_PATH:
            me.name = f"transfer {name}"
            await attend_transfers(connection, name, self.record, self.blobs, self.spools)
