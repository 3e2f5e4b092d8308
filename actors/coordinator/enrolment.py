"""A connection with no certificate, which wants one: by a join code, or by an old certificate and its key.

Renewal comes this way too because an expired certificate fails the handshake, and a node may have been
switched off for months.
"""

import logging
import secrets
import time
from functools import partial

from moorage.actors.coordinator.record import ledger, members
from moorage.actors.coordinator.record.schema import Db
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

_REQUESTS: Codec[EnrolRequest] = Codec(EnrolRequest)
_REPLIES: Codec[EnrolReply] = Codec(EnrolReply)


async def attend_enrolment(connection: Connection, authority: Authority, record: Record) -> None:
    link, challenge = Link(connection, _REQUESTS, _REPLIES), secrets.token_hex(16)
    await link.send(Greeting(authority.certificate, time.time(), challenge))
    request = await link.receive_one()
    try:
        if isinstance(request, Join):
            public = identity.plain_public_pem(request.public_key)
            name = await record.write(partial(_join, request, identity.key_hash(public)))
        else:
            name, public = _prove(request, challenge, authority)
            await record.write(partial(_renew, name, identity.key_hash(public)))
    except (StorageError, ActorDownError) as error:
        await link.send(Refused(str(error)))
    except (MoorageError, ValueError) as error:
        log.warning("refused to enrol %s: %s", connection.address, error)
        await link.send(Refused(str(error), final=True))
    else:
        await link.send(Issued(name, authority.issue(name, "client", public)))


def _join(request: Join, key: str, db: Db) -> str:
    return members.join(db, time.time(), request.secret, key, request.name, insist=request.insist)


def _prove(request: Renew, challenge: str, authority: Authority) -> tuple[str, bytes]:
    name, public = authority.recognise(request.certificate)
    if not identity.verify(public, challenge.encode(), request.signature):
        raise MoorageError("the signature is not by the certificate's key")
    return parse_name(name), public


def _renew(name: str, key: str, db: Db) -> None:
    if refusal := members.objection(db, name, key):
        raise MoorageError(refusal)
    ledger.note(db, time.time(), "node.renewed", ledger.COORDINATOR, node=name)
