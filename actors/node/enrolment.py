"""The node's side of enrolment: finding its coordinator among several addresses, joining, and renewing."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import trio
from attrs import evolve, frozen

from moorage.actors.node import membership as stored
from moorage.actors.node.link import DismissedError, RefusedError, pauses, refusal, skew_warning
from moorage.actors.node.membership import Membership
from moorage.actors.transfer import unless_stalled
from moorage.model.addresses import split_address
from moorage.model.errors import MoorageError
from moorage.model.messages import ENROL_PATH, EnrolReply, EnrolRequest, Greeting, Issued, Join, Renew
from moorage.runtime import identity
from moorage.runtime.codec import Codec
from moorage.runtime.joincode import JoinCode
from moorage.runtime.link import Link, LinkError, open_connection

log = logging.getLogger(__name__)

STAGGER_SECONDS = 0.25
SEARCH_SECONDS = 12

_REQUESTS: Codec[EnrolRequest] = Codec(EnrolRequest)
_REPLIES: Codec[EnrolReply] = Codec(EnrolReply)


class WrongAuthorityError(LinkError):
    pass


@frozen
class Found:
    address: str
    authority: bytes
    time: float


async def _converse(
    address: str, authority: bytes | None, request: Callable[[Greeting], EnrolRequest] | None = None
) -> tuple[Greeting, EnrolReply | None]:
    """With no `authority`, anyone may answer."""
    context = identity.tls_context("client", authority, None) if authority else identity.unverified_context()
    async with open_connection(*split_address(address), context, ENROL_PATH) as connection:
        with unless_stalled():
            link = Link(connection, _REPLIES, _REQUESTS)
            if not isinstance(greeting := await link.receive_one(), Greeting):
                raise LinkError("it did not greet")
            if request is None:
                return greeting, None
            await link.send(request(greeting))
            return greeting, await link.receive_one()
    raise AssertionError("unreachable")


async def _examine(address: str, fingerprint: str) -> Found:
    claim, _ = await _converse(address, None)
    try:
        ours = identity.fingerprint(claim.authority) == fingerprint
    except ValueError:
        ours = False
    if not ours:
        raise WrongAuthorityError("it is another fleet's coordinator: its CA is not the one in the join code")
    try:  # Anyone can show a copy of the CA's certificate, but only the coordinator can be verified by it.
        greeting, _ = await _converse(address, claim.authority)
    except LinkError as error:
        if warning := skew_warning(claim.time):
            raise LinkError(f"{warning}, so {error}; set the clock right") from None
        raise
    return Found(address, claim.authority, greeting.time)


async def find(addresses: Sequence[str], fingerprint: str) -> Found:
    """The first address at which the fleet's coordinator answers. Earlier ones get a head start."""
    found: list[Found] = []
    errors: dict[str, LinkError] = {address: LinkError("no answer") for address in addresses}

    async def attempt(address: str, failed: trio.Event) -> None:
        try:
            found.append(await _examine(address, fingerprint))
            nursery.cancel_scope.cancel()
        except LinkError as error:
            errors[address] = error
            failed.set()

    with trio.move_on_after(SEARCH_SECONDS):
        async with trio.open_nursery() as nursery:
            for address in errors:
                nursery.start_soon(attempt, address, failed := trio.Event())
                with trio.move_on_after(STAGGER_SECONDS):
                    await failed.wait()
    if found:
        return found[0]
    wrong = any(isinstance(error, WrongAuthorityError) for error in errors.values())
    raise (WrongAuthorityError if wrong else LinkError)(
        "; ".join(f"{a}: {error}" for a, error in errors.items())
    )


async def _certificate(address: str, authority: bytes, request: Callable[[Greeting], EnrolRequest]) -> Issued:
    _, reply = await _converse(address, authority, request)
    if not isinstance(reply, Issued):
        raise refusal(reply)
    return reply


async def renew(member: Membership, address: str) -> Membership:
    def request(greeting: Greeting) -> Renew:
        key = identity.load_key(member.key.encode())
        return Renew(member.certificate.encode(), identity.sign(key, greeting.statement))

    issued = await _certificate(address, member.authority.encode(), request)
    return evolve(member, certificate=issued.certificate.decode())


async def join(
    folder: Path, code: JoinCode, also_at: Sequence[str], name: str, *, insist: bool
) -> Membership:
    """Wait until the coordinator can be reached. A node that is a member already does not spend the code."""
    member, addresses = stored.load(folder), [*also_at, *code.addresses]
    if member is not None and identity.fingerprint(member.authority.encode()) != code.authority:
        raise MoorageError(
            f"this home's node belongs to another fleet; use another MOORAGE_HOME, or delete {folder}"
        )
    complaint = ""
    for pause in pauses():
        try:
            found = await find([*addresses, *(member.addresses if member else ())], code.authority)
            known = tuple(dict.fromkeys([found.address, *addresses]))
            if member is not None:
                try:
                    stored.save(folder, member := evolve(await renew(member, found.address), addresses=known))
                    return member
                except DismissedError:
                    member = None
            key = stored.joining_key(folder)
            request = Join(code.secret, identity.public_pem(key), name, insist)
            issued = await _certificate(found.address, found.authority, lambda _: request)  # noqa: B023
            pems = found.authority, issued.certificate, identity.private_pem(key)
            authority, certificate, private = (pem.decode() for pem in pems)
            stored.save(
                folder,
                member := Membership(stored.VERSION, issued.name, authority, certificate, private, known),
            )
            return member
        except (WrongAuthorityError, DismissedError) as error:
            raise MoorageError(f"cannot join: {error}") from None
        except (LinkError, RefusedError) as error:
            if complaint != (complaint := str(error)):
                log.warning("cannot join yet: %s. Trying again; --coordinator gives another address.", error)
            await trio.sleep(pause)
    raise AssertionError("unreachable")
