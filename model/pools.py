"""A pool: nodes that run as Slurm jobs. What its admin asked for, and all that is kept of it."""

from typing import Literal

from attrs import define, field, frozen

from moorage.model.addresses import split_address
from moorage.model.errors import FieldError
from moorage.model.messages import Offer
from moorage.model.network import parse_shares
from moorage.model.settings import parse_label, parse_name

LABEL = "pool"
"""Every node of a pool has this label, with the pool's name."""

NAME_LENGTH = 32
LONGEST_SECONDS = 30 * 86400
"""Well within a certificate's life, so that a pool's node never has to renew."""
MOST_NODES = 1000
MOST_QUEUED = 100
TEXT_LENGTH = 16 << 10
LONGEST_MARGIN_SECONDS = 60


@frozen
class Pool:
    name: str
    seconds: float
    """Each allocation's time limit."""
    cpus: int = 0
    """Zero leaves it to Slurm; so for memory and GPUs."""
    memory_bytes: int = 0
    gpus: int = 0
    max_nodes: int = 10
    """Queued and running together."""
    max_queued: int = 2
    idle_seconds: float = 300
    labels: dict[str, str] = field(factory=dict)
    share_read: tuple[str, ...] = ()
    share_write: tuple[str, ...] = ()
    share_net: tuple[str, ...] = ()
    addresses: tuple[str, ...] = ()
    """Where the cluster reaches the coordinator, if not at its own addresses."""
    prepare: str = ""
    """Shell commands that run in the allocation before its node."""
    program: str = ""
    """`moorage` on the compute nodes, if it is not where the coordinator has it."""
    output_folder: str = ""
    sbatch: tuple[str, ...] = ()
    """Further options."""


def margin_seconds(limit_seconds: float) -> float:
    """How long before its time limit a node leaves."""
    return min(limit_seconds / 10, LONGEST_MARGIN_SECONDS)


State = Literal["submitting", "queued", "starting", "working", "leaving", "ended"]


@define
class Allocation:
    """One Slurm job. It is stored before sbatch runs, and found again by its name."""

    number: int
    job_name: str
    """With a random part, so that no other job has it."""
    output: str
    """The file that Slurm writes its output to."""
    seconds: float
    """The time limit that it asked for."""
    submitted: float
    since: float
    """When it came to its state."""
    state: State = "submitting"
    job: str = ""
    """Slurm's id. This and the next three are as Slurm last told them."""
    slurm_state: str = ""
    slurm_reason: str = ""
    host: str = ""
    seen: float = 0
    """When Slurm last said that it runs."""
    knocked: bool = False
    """Its node has tried to join since Slurm was last asked."""
    closes: float = 0
    """When its node must leave."""
    node: str = ""
    opened: float = 0
    """When its node came online."""
    proven: bool = False
    """Its node has run a job to its end, or for a good while."""
    fruitful: bool = False
    """Its node has run a job to its end."""
    busy: bool = False
    """Until then, whether its node had jobs when it was last in touch."""
    ending: str = ""
    uncancelled: str = ""
    """What scancel said when it last failed."""
    failed: bool = False
    last_output: str = ""

    @property
    def is_coming(self) -> bool:
        return self.state in ("submitting", "queued", "starting")

    @property
    def holds_a_place(self) -> bool:
        """A job can be COMPLETING for hours, and one that sbatch refused most likely never was."""
        return self.state != "leaving" or (bool(self.job) and self.slurm_state != "COMPLETING")

    def enter(self, state: State, now: float) -> None:
        self.state, self.since = state, now


@frozen
class Bar:
    """A batch that a node of the pool turned out unable to run."""

    reason: str
    round: int
    unfinished: int


@define
class Standing:
    """What the pool has learnt. Resuming it forgets all of this."""

    since: float = 0
    paused: str = ""
    """By whom, or after what."""
    refusals: int = 0
    """Submissions that failed in a row."""
    deaths: int = 0
    """Allocations in a row that came to nothing."""
    complaint: str = ""
    """The last of either, with the next step."""
    failed_at: float = 0
    fruitless: int = 0
    """Allocations in a row that were ended with work in hand, and had finished none."""
    fruitless_at: float = 0
    silence: str = ""
    """What squeue said, for as long as it fails."""
    witness: str = ""
    """Its latest node."""
    offer: Offer | None = None
    seconds: float | None = None
    """How long that one had to work."""
    barred: dict[str, Bar] = field(factory=dict)
    """By the batch's number."""


@define(eq=False)
class Account:
    number: int
    pool: Pool
    standing: Standing
    removed: bool = False
    """It is kept until Slurm has let go of its allocations."""
    allocations: list[Allocation] = field(factory=list)
    """Those that have not ended, oldest first."""

    def heeds(self, allocation: Allocation) -> bool:
        """One from before the pool was changed or resumed says nothing of the pool as it is now."""
        return allocation.submitted >= self.standing.since


@frozen
class Commission:
    """What the batch script tells its node, on stdin."""

    version: int
    code: str = field(repr=False)
    pool: Pool
    private: str
    """The coordinator's home, which compute nodes often see too."""


COMMISSION_VERSION = 1


def check_pool(pool: Pool) -> None:
    if len(parse_name(pool.name)) > NAME_LENGTH:
        raise FieldError("name", f"a pool's name has at most {NAME_LENGTH} characters")
    if not 60 <= pool.seconds <= LONGEST_SECONDS or pool.seconds % 60:
        raise FieldError("seconds", "--time-limit is a whole number of minutes from 1m to 30d, such as 4h")
    if not 1 <= pool.idle_seconds <= LONGEST_SECONDS:
        raise FieldError("idle_seconds", "--idle-timeout is 1s to 30d")
    for name, flag, least, most in (
        ("cpus", "--cpus", 0, 65_533),
        ("memory_bytes", "--memory", 0, 1 << 60),
        ("gpus", "--gpus", 0, 1024),
        ("max_nodes", "--max-nodes", 1, MOST_NODES),
        ("max_queued", "--max-queued", 1, MOST_QUEUED),
    ):
        if not least <= getattr(pool, name) <= most:
            raise FieldError(name, f"{flag} must be {least} to {most:,}, not {getattr(pool, name)}")
    for key, value in pool.labels.items():
        if parse_label(f"{key}={value}")[0] in (LABEL, "os", "arch"):
            raise FieldError("labels", f"a pool's nodes have the label {key} by themselves; choose another")
    paths = *pool.share_read, *pool.share_write, *filter(None, [pool.output_folder])
    for path in paths:
        if not path.startswith("/"):
            raise FieldError("paths", f"{path[:200]!r} is a path on the cluster, so it must be absolute")
    if pool.program.startswith("-"):
        raise FieldError("program", "--program is the path of `moorage` on the compute nodes")
    parse_shares(pool.share_net)
    for address in pool.addresses:
        split_address(address)
    words = *paths, *pool.sbatch, pool.program
    if not all(text.isprintable() for text in (*words, "".join(pool.prepare.split()))):
        raise FieldError("pool", "a pool's flags hold a character that cannot be printed; type them again")
    if len(repr(pool)) > TEXT_LENGTH:
        raise FieldError("pool", "a pool's flags are too long; put the commands of --prepare in a file")
