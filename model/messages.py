"""What coordinator and node say to each other. A class's name is its tag on the wire.

A field may be added if it has a default. A message may be added if it is sent only to a peer whose
`protocol` is new enough. No message says which node sent it: that comes from the certificate.
"""

from attrs import field, frozen

from moorage.model.controls import Measurement
from moorage.model.jobs import Job, Outcome, Spec

PROTOCOL = 1

HEARTBEAT_SECONDS = 5
SILENCE_SECONDS = 20
"""A control link that carried nothing for this long is dropped."""
STALL_SECONDS = 120
"""A transfer that did not move for this long is dropped."""

CONTROL_PATH = "/control"
TRANSFER_PATH = "/transfer"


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


@frozen
class Hello:
    protocol: int
    instance: str
    """New at each start of the node, which tells a restart from a lost connection."""
    offer: Offer
    holding: tuple[str, ...] = ()
    """Every attempt that it has queued, is running, or has finished without an Ack."""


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


@frozen
class Leaving:
    """The node is stopping on purpose. All that it has not reported is dead."""


@frozen
class Output:
    ticket: int
    stdout: bytes = b""
    stderr: bytes = b""


FromNode = Hello | Started | Finished | Returned | Leaving | Output


@frozen
class Welcome:
    protocol: int


@frozen
class Refused:
    reason: str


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


@frozen
class Ack:
    """These results are committed, or can never count. Either way the node may forget them."""

    attempts: tuple[str, ...]


@frozen
class Cancel:
    attempts: tuple[str, ...]


@frozen
class ReadOutput:
    """Answer with an Output once a running attempt has written past these offsets."""

    ticket: int
    attempt: str
    stdout: int = 0
    stderr: int = 0


@frozen
class Goodbye:
    """The answer to Leaving."""


ToNode = Welcome | Refused | Assign | Ack | Cancel | ReadOutput | Goodbye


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
