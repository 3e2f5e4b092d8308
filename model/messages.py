"""What coordinator and node say to each other. A class's name is its tag on the wire.

A field may be added if it has a default. A message may be added if it is sent only to a peer whose
`protocol` is new enough. No message says which node sent it: that comes from the certificate.
"""

from typing import Any, Literal

from attrs import field, frozen, resolve_types

from moorage.model.controls import Measurement
from moorage.model.guests import Hosting
from moorage.model.jobs import Job, Outcome, Spec

PROTOCOL = 1

LEASE_SECONDS = 60
"""By default, how long a node may be out of touch before its jobs run elsewhere."""
HEARTBEATS_PER_LEASE = 12
SILENT_HEARTBEATS = 4
"""A control link that carried nothing for so many is dropped."""
SKEW_SECONDS = 120
"""Clocks that differ by more are worth a warning."""
STALL_SECONDS = 120
"""A transfer that did not move for this long is dropped."""

CONTROL_PATH = "/control"
TRANSFER_PATH = "/bulk/transfer"
ENROL_PATH = "/enrol"
LOAN_PATH = "/loan"
SESSION_PATH = "/bulk/session"

Mode = Literal["run", "hold", "freeze", "evict"]
MODES: tuple[Mode, ...] = ("run", "hold", "freeze", "evict")
"""Each stricter than the last: start nothing new; also freeze what runs; hand it all back."""


@frozen
class Offer:
    """What a node is, and what it lends."""

    version: str
    os: str
    arch: str
    cpus: float
    memory_bytes: int
    disk_bytes: int
    measurement: Measurement
    gpus: tuple[str, ...] = ()
    """Their names."""
    labels: dict[str, str] = field(factory=dict)
    share_read: tuple[str, ...] = ()
    share_write: tuple[str, ...] = ()
    guests: dict[str, Hosting] = field(factory=dict)
    """By their kind."""


@frozen
class Stance:
    """What the node's own guard allows, and why."""

    mode: Mode = "run"
    reason: str = ""


@frozen
class Hello:
    protocol: int
    instance: str
    """New at each start of the node, which tells a restart from a lost connection."""
    offer: Offer
    holding: tuple[str, ...] = ()
    """Every attempt that it has queued, is running, or has finished without an Ack."""
    serial: int = 0
    """Counts the instance's Hellos, so that one that was overtaken by a later one can be ignored."""
    stance: Stance = Stance()
    time: float = 0


@frozen
class Started:
    """Sent only for attempts that last long enough for anyone to ask."""

    attempts: tuple[str, ...]


@frozen
class Finished:
    attempt: str
    outcome: Outcome


@frozen
class Returned:
    """These were never started, and will not be."""

    attempts: tuple[str, ...]
    asked: bool = False
    """It is the answer to a Recall."""


@frozen
class Leaving:
    """The node is stopping on purpose. All that it has not reported is dead."""


@frozen
class Output:
    ticket: int
    stdout: bytes = b""
    stderr: bytes = b""
    sizes: tuple[int, int] = (0, 0)
    """Of the two streams so far."""


@frozen
class ActorView:
    name: str
    restarts: int
    mailbox: dict[str, int] | None
    detail: dict[str, Any]
    children: list["ActorView"]


resolve_types(ActorView)


@frozen
class Tree:
    ticket: int
    root: ActorView


@frozen
class Discarded:
    session: str


@frozen
class Hosts:
    """In place of its offer's `guests`, now that more of them are measured."""

    guests: dict[str, Hosting]


FromNode = Hello | Started | Finished | Returned | Leaving | Output | Stance | Tree | Discarded | Hosts


@frozen
class Welcome:
    protocol: int
    time: float
    lease_seconds: float


@frozen
class Whereabouts:
    """Where else to look for the coordinator, should it move."""

    addresses: tuple[str, ...]
    announces: bool


@frozen
class Order:
    """What the fleet's admin wants of the node. It follows this or its own Stance, whichever is stricter."""

    mode: Mode


@frozen
class Refused:
    reason: str
    final: bool = False
    """Trying again cannot help."""


@frozen
class Assignment:
    attempt: str
    index: int
    job: Job


@frozen
class Assign:
    batch: str
    user: str
    spec: Spec
    jobs: tuple[Assignment, ...]
    round: int = 1
    """Goes up with each retry by hand."""
    secrets: dict[str, str] = field(factory=dict, repr=False)


@frozen
class Ack:
    """These results are committed, or can never count. Either way the node may forget them."""

    attempts: tuple[str, ...]


@frozen
class Cancel:
    attempts: tuple[str, ...]


@frozen
class Recall:
    """Another node has room. Answer with a Returned of those that have not started, even if none."""

    attempts: tuple[str, ...]


@frozen
class ReadOutput:
    """Answer with an Output once a running attempt has written past these offsets."""

    ticket: int
    attempt: str
    stdout: int = 0
    stderr: int = 0
    wait: bool = True
    """If not, answer at once, even with nothing."""


@frozen
class ShowTree:
    ticket: int


@frozen
class Goodbye:
    """The answer to Leaving."""


@frozen
class Discard:
    """Remove a session's workspace. It is said again after each Hello, until the node answers."""

    session: str


@frozen
class MeasureGuests:
    """Measure the kinds that are not yet, and send a Hosts for each. Only for a node that offers any."""


@frozen
class OpenMirror:
    """Open a channel, as a seat does when summoned, to the mirror of a stopped VM's workspace."""

    session: str
    ticket: str


ToNode = (
    Welcome
    | Refused
    | Assign
    | Ack
    | Cancel
    | Recall
    | ReadOutput
    | Goodbye
    | Whereabouts
    | Order
    | ShowTree
    | Discard
    | MeasureGuests
    | OpenMirror
)


# On a transfer connection the node asks and the coordinator answers. Data follows as binary frames, and
# an empty list of messages ends it.


@frozen
class Fetch:
    attempt: str
    offsets: dict[str, int]
    """The blobs wanted, each with how much of it the node has."""
    tree: str = ""
    """The manifest that names them, unless the job or its batch does."""


@frozen
class Push:
    digests: tuple[str, ...]


@frozen
class ReadStdin:
    attempt: str
    offset: int = 0


TransferRequest = Fetch | Push | ReadStdin


@frozen
class Proceed:
    offsets: dict[str, int] = field(factory=dict)
    """After a Push: the blobs wanted, each with how much of it the coordinator has."""


TransferReply = Proceed | Refused


# An enrolment connection shows no certificate. The coordinator speaks first, and answers one request.


@frozen
class Greeting:
    authority: bytes
    time: float
    challenge: str

    @property
    def statement(self) -> bytes:
        """What a node signs to renew. Its key signs TLS handshakes too, so no text is signed as it comes."""
        return b"moorage renewal\n" + self.challenge.encode(errors="replace")


@frozen
class Join:
    secret: str = field(repr=False)
    public_key: bytes
    name: str
    insist: bool
    """Whether to fail, and not take a similar name, if that one is in use."""


@frozen
class Renew:
    certificate: bytes
    """It may have expired."""
    signature: bytes
    """Of the Greeting's statement, by the certificate's key."""


@frozen
class Issued:
    name: str
    certificate: bytes


EnrolRequest = Join | Renew
EnrolReply = Greeting | Issued | Refused
