"""A connection with no certificate, which wants one: by a join code, or by an old certificate and its key.

Renewal comes this way too because an expired certificate fails the handshake, and a node may have been
switched off for months.
"""

import logging
import secrets
import time
from functools import partial

import trio

from moorage.actors.coordinator.record import ledger, members
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.signins import hash_secret
from moorage.actors.coordinator.record.writer import Record, StorageError
from moorage.model.errors import MoorageError
from moorage.model.messages import EnrolReply, EnrolRequest, Greeting, Issued, Join, Refused, Renew
from moorage.model.settings import parse_name
from moorage.runtime import identity
from moorage.runtime.codec import Codec
from moorage.runtime.identity import Authority
from moorage.runtime.link import Connection, Link
from moorage.runtime.mailbox import ActorDownError

log = logging.getLogger(__name__)

JOIN_TRIES = 20
JOIN_PAUSE_SECONDS = 0.25

_REQUESTS: Codec[EnrolRequest] = Codec(EnrolRequest)
_REPLIES: Codec[EnrolReply] = Codec(EnrolReply)


async def attend_enrolment(connection: Connection, authority: Authority, record: Record) -> None:
    link = Link(connection, _REQUESTS, _REPLIES)
    await link.send(greeting := Greeting(authority.certificate, time.time(), secrets.token_hex(16)))
    request = await link.receive_one()
    try:
        if isinstance(request, Join):
            public = identity.plain_public_pem(request.public_key)
            if not (name := await _join_patiently(record, request, identity.key_hash(public))):
                return await link.send(Refused("Slurm has yet to confirm that this allocation runs"))
        else:
            name, public = _prove(request, greeting, authority)
            await record.write(partial(_renew, name, identity.key_hash(public)))
    except (StorageError, ActorDownError) as error:
        await link.send(Refused(str(error)))
    except (MoorageError, ValueError) as error:
        log.warning("refused to enrol %s: %s", connection.address, error)
        await link.send(Refused(str(error), final=True))
    else:
        await link.send(Issued(name.removeprefix(members.POOL), authority.issue(name, "client", public)))


async def _join_patiently(record: Record, request: Join, key: str) -> str:
    """A pool's node most often arrives a moment before Slurm's word that its job runs."""
    for _ in range(JOIN_TRIES):
        if name := await record.write(partial(_join, request, key, time.time())):
            break
        await trio.sleep(JOIN_PAUSE_SECONDS)
    return name


def _join(request: Join, key: str, now: float, db: Db) -> str:
    """The name for its certificate, or nothing if it is to ask again."""
    query = "SELECT number FROM allocations WHERE code = ?"
    if allocation := db.execute(query, (hash_secret(request.secret),)).fetchone():
        from moorage.actors.coordinator.record import pools

        return pools.join(db, now, allocation[0], key)
    return members.join(db, now, request.secret, key, request.name, insist=request.insist)


def _prove(request: Renew, greeting: Greeting, authority: Authority) -> tuple[str, bytes]:
    name, public = authority.recognise(request.certificate)
    if not identity.verify(public, greeting.statement, request.signature):
        raise MoorageError("the signature is not by the certificate's key")
    return parse_name(name), public


def _renew(name: str, key: str, db: Db) -> None:
    if refusal := members.objection(db, name, key):
        raise MoorageError(refusal)
    ledger.note(db, time.time(), "node.renewed", ledger.COORDINATOR, node=name)
