"""One node's transfer connection. A node gets only the files of batches that it holds a lease in."""

from contextlib import aclosing
from functools import partial

import trio

from moorage.actors.coordinator.record import members, refs
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.ids import batch_row
from moorage.actors.coordinator.record.writer import Record
from moorage.actors.coordinator.stdin import Spools
from moorage.actors.transfer import END, REPLIES, REQUESTS, receive_blobs, send_blobs, unless_stalled
from moorage.model.messages import Fetch, Proceed, Push, ReadStdin, Refused, TransferReply, TransferRequest
from moorage.runtime.blobs import BlobStore
from moorage.runtime.link import Connection, Link, LinkError
from moorage.runtime.packs import BlobError

_NOT_YOURS = Refused("that does not belong to an attempt that this node holds")


async def attend_transfers(
    connection: Connection, node: str, key: str, record: Record, blobs: BlobStore, spools: Spools
) -> None:
    link = Link(connection, REQUESTS, REPLIES)
    while True:
        with unless_stalled():
            request = await link.receive_one()
        try:
            if refusal := await record.read(partial(_check, blobs, node, key, request)):
                await link.send(refusal)
                if refusal.final:
                    return
                continue
            match request:
                case Fetch():
                    await link.send(Proceed())
                    await send_blobs(connection, blobs, request.offsets)
                case Push(digests):
                    wanted = await trio.to_thread.run_sync(blobs.missing, digests, node)
                    await link.send(Proceed(wanted))
                    await receive_blobs(connection, blobs, wanted, node)
                    await link.send(Proceed())
                case ReadStdin():
                    return await _send_stdin(link, node, request, record, spools)
        except (BlobError, OSError) as error:
            raise LinkError(f"a transfer failed: {error}") from error


def _check(blobs: BlobStore, node: str, key: str, request: TransferRequest, db: Db) -> Refused | None:
    if objection := members.objection(db, name=node, key=key):
        return Refused(objection, final=True)
    return _check_fetch(blobs, node, request, db) if isinstance(request, Fetch) else None


def _check_fetch(blobs: BlobStore, node: str, fetch: Fetch, db: Db) -> Refused | None:
    batch = refs.leased_batch(db, node, fetch.attempt)
    if batch is None or not refs.holds(db, blobs, batch, fetch.offsets, fetch.tree):
        return _NOT_YOURS
    lost = next((digest for digest in fetch.offsets if digest not in blobs), None)
    return Refused(f"the coordinator has lost the file {lost}") if lost else None


async def _send_stdin(
    link: Link[TransferRequest, TransferReply], node: str, request: ReadStdin, record: Record, spools: Spools
) -> None:
    def batch_id(db: Db) -> str | None:
        batch = refs.leased_batch(db, node, request.attempt)
        return None if batch is None else str(batch_row(db, batch)["id"])

    async def send(batch: str) -> None:
        async with aclosing(spools.read(batch, max(request.offset, 0))) as chunks:
            async for data in chunks:
                if await record.read(batch_id) is None:  # What follows is for the job's next attempt alone.
                    raise LinkError(_NOT_YOURS.reason)
                await link.connection.send(data)
        await link.connection.send(END)

    batch = await record.read(batch_id)
    await link.send(_NOT_YOURS if batch is None else Proceed())
    if batch is not None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(send, batch)
            await link.receive()  # The node says no more, so this ends when it hangs up.
            nursery.cancel_scope.cancel()
