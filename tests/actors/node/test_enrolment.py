"""A node that joins, and a server on its way that is not its coordinator."""

import ssl
import time
from base64 import encodebytes
from contextlib import asynccontextmanager
from functools import partial

import pytest
import trio

from moorage.actors.node import enrolment, membership
from moorage.model.errors import MoorageError
from moorage.model.messages import EnrolReply, EnrolRequest, Greeting, Refused
from moorage.runtime import identity
from moorage.runtime.codec import Codec
from moorage.runtime.joincode import JoinCode
from moorage.runtime.link import Link, LinkError, serve_connections
from moorage.runtime.supervisor import Child, open_supervisor


@pytest.fixture
def ours(tmp_path):
    return identity.Authority.open(tmp_path / "ours.pem")


@pytest.fixture
def theirs(tmp_path):
    return identity.Authority.open(tmp_path / "theirs.pem")


@asynccontextmanager
async def impostor(theirs, folder, claim, clock=None):
    """Yields its address, and what it has been told."""
    heard = []

    async def attend(connection, me):
        link = Link(connection, Codec(EnrolRequest), Codec(EnrolReply))
        await link.send(Greeting(claim, clock or time.time(), "challenge"))
        heard.append(await link.receive_one())
        await link.send(Refused("thank you", final=True))

    context = identity.SelfIssued(theirs, "the coordinator", "server", folder / "impostor.pem")
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    async with listener, open_supervisor() as supervisor:
        await supervisor.start(Child("impostor", partial(serve_connections, attend, [listener], context)))
        yield f"127.0.0.1:{listener.socket.getsockname()[1]}", heard


async def test_a_server_that_shows_its_own_ca_behind_the_pinned_one_is_told_nothing(ours, theirs, tmp_path):
    async with impostor(theirs, tmp_path, ours.certificate + theirs.certificate) as (address, heard):
        code = JoinCode((address,), identity.fingerprint(ours.certificate), "5" * 32)
        with pytest.raises(MoorageError, match="cannot join"), trio.fail_after(20):
            await enrolment.join(tmp_path, code, [], "a", insist=False)
    assert heard == [] and membership.load(tmp_path) is None


def of_an_unknown_version(pem):
    der = ssl.PEM_cert_to_DER_cert(pem.decode()).replace(b"\xa0\x03\x02\x01\x02", b"\xa0\x03\x02\x01\x07")
    return b"-----BEGIN CERTIFICATE-----\n" + encodebytes(der) + b"-----END CERTIFICATE-----\n"


@pytest.mark.parametrize(
    ("claim", "clock"),
    [
        (of_an_unknown_version, None),
        (lambda pem: pem + b"\xff", None),
        (lambda pem: pem + "\xe9".encode(), None),
        (lambda pem: b"", None),
        (lambda pem: pem, None),
        (lambda pem: pem, -1.79e308),
    ],
)
async def test_whatever_a_stranger_claims_the_node_only_looks_further(ours, theirs, tmp_path, claim, clock):
    async with impostor(theirs, tmp_path, claim(ours.certificate), clock) as (address, _):
        with pytest.raises(LinkError):
            await enrolment.find([address], identity.fingerprint(ours.certificate))
