"""A stream, the plan that its user applied, and its tasks. All of it is stored, and none of it acts.

A task's work is always one commit on top of another, its base. So what the gates saw is all that lands.
"""

from typing import Literal

from attrs import field, frozen

from moorage.model.jobs import Spec
from moorage.model.sessions import Charter

STREAMS = 1000
OPEN_TASKS = 1000
"""Of one stream."""
TASK_CHARACTERS = 16 << 10
"""So also for a role's instructions and a person's message. Three of them and a log fit in one prompt."""
LOG_CHARACTERS = 8 << 10
"""The end of a gate's output, or of an agent's answer, that is kept with the task."""

State = Literal[
    "queued",
    "working",
    "checking",
    "in_line",
    "needs_approval",
    "needs_help",
    "landing",
    "landed",
    "rejected",
]
ENDED: tuple[State, ...] = ("landed", "rejected")

INSPECTION = "(inspection)"
"""The gate that every stream has: no protected file is changed, and no conflict is left."""


@frozen
class Role:
    mark: str
    """A hash of its declaration. A session serves only the declaration that it was made for."""
    charter: Charter
    instructions: str = ""


@frozen
class Trial:
    """A command gate in one of its environments."""

    label: str
    spec: Spec


@frozen
class Gate:
    mark: str
    """A hash of its declaration. A verdict counts only under the declaration that gave it."""
    kind: Literal["command", "verdict", "approval"]
    trials: tuple[Trial, ...] = ()
    role: str = ""
    approvers: tuple[str, ...] = ()
    """With none, the stream's user or an admin."""
    protect: tuple[str, ...] | None = None
    back_to: str = ""


@frozen
class Plan:
    steps: tuple[str, ...]
    """Each names a gate, or else a role that writes."""
    roles: dict[str, Role]
    gates: dict[str, Gate]
    branch: str
    remote: str = ""
    pull_request: bool = False
    parallel: int = 3
    rounds: int = 3
    keep: int = 20
    token_budget: int = 0
    time_budget_seconds: float = 0
    on: tuple[str, ...] = ()
    author: str = ""
    email: str = ""
    source: str = ""
    """The SHA-256 of the file."""

    @property
    def writers(self) -> list[str]:
        return [name for name in self.steps if name not in self.gates]


@frozen
class Pack:
    """One of git's, as two blobs. All that it holds can be reached from `tip`."""

    name: str
    tip: str
    data: str
    data_size: int
    index: str
    index_size: int


@frozen
class Commit:
    id: str
    packs: tuple[Pack, ...]
    """Its whole history."""
    checkout: str
    """The manifest of its files, with a `.git`."""


@frozen
class Work:
    """What is to become the task's next commit."""

    head: str
    pack: str = ""
    """The blob with what the task's base and last commit lack of it."""


@frozen
class Change:
    """How a task's commit differs from its base."""

    listing: str
    """A blob, as is `patch`."""
    patch: str
    files: int
    conflicts: tuple[str, ...] = ()
    """The files that were left with git's markers, in this commit or an earlier one."""


@frozen
class Use:
    tokens: int = 0
    seconds: float = 0

    def __add__(self, other: "Use") -> "Use":
        return Use(self.tokens + other.tokens, self.seconds + other.seconds)

    def __sub__(self, other: "Use") -> "Use":
        return Use(self.tokens - other.tokens, self.seconds - other.seconds)


@frozen
class Errand:
    """What is under way. It is stored in the commit that starts it, so a restart takes it up again."""

    key: str
    kind: Literal["sync", "clear", "turn", "weld", "inspection", "command", "verdict", "push", "request"]
    step: str = ""
    mark: str = ""
    batches: dict[str, str] = field(factory=dict)
    """The label of each, by its id."""
    session: str = ""
    prompt: int = 0
    before: Use = Use()
    """What the session had used by then."""
    share: Use = Use()
    """Of the stream's budgets."""
    onto: Commit | None = None


@frozen
class Bench:
    """A role's session for one task."""

    session: str
    mark: str
    commit: str
    """The one whose files its workspace has."""


@frozen
class Task:
    number: int
    text: str
    added: float
    base: Commit | None = None
    """None while it is queued."""
    commit: Commit | None = None
    change: Change | None = None
    work: Work | None = None
    errand: Errand | None = None
    done: tuple[str, ...] = ()
    """The roles that have had their turn, with the one that wrote last at the end."""
    due: str = ""
    """The role that it was sent back to."""
    feedback: str = ""
    answer: str = ""
    """What the role that wrote last said."""
    passes: dict[str, str] = field(factory=dict)
    """The gates that `commit` has passed, each with the mark that it had then."""
    rounds: int = 0
    mishaps: int = 0
    """How often in a row a turn was cut short by nobody's choice."""
    place: int = 0
    """In the line to land, if it is there."""
    landing: bool = False
    """A push was started, so its commit may be on the server."""
    pushed: bool = False
    """It is there, and its pull request is yet to be opened."""
    stuck: str = ""
    """Why it waits for a person's help."""
    ending: Literal["", "landed", "rejected"] = ""
    pull_request: str = ""
    benches: dict[str, Bench] = field(factory=dict)
    """By the step that each serves."""
    sessions: tuple[str, ...] = ()
    """All that were made for it."""
    used: Use = Use()


@frozen
class Offer:
    """A commit from the user's own repository."""

    commit: str
    tars: tuple[str, ...]
    """Blobs, as a session's `--dir` has them."""


@frozen
class Stream:
    name: str
    user: str
    plan: Plan
    origin: dict[str, str] = field(factory=dict)
    """The client's: where the file was."""
    tip: Commit | None = None
    fetched: str = ""
    """The last commit that came from outside."""
    pulled: str = ""
    """The last that its user made a branch of. They may not have merged it."""
    offer: Offer | None = None
    stale: bool = True
    """The branch is to be fetched before a task starts or lands."""
    errand: Errand | None = None
    paused: bool = False
    trouble: str = ""
    """Why it stands still until it is resumed."""
    used: Use = Use()


@frozen
class Run:
    """One job or turn, and where it ran."""

    node: str = ""
    seat: str = ""
    confinement: str = ""
    controls: dict[str, str] = field(factory=dict)
    job: str = ""
    label: str = ""
    session: str = ""
    agent: str = ""
    model: str = ""
    passed: bool = True
    output: str = ""


@frozen
class Event:
    """One line of a task's history."""

    kind: Literal["turn", "commit", "conflict", "gate", "stuck", "retried", "rejected", "landed"]
    step: str = ""
    commit: str = ""
    passed: bool = True
    text: str = ""
    by: str = ""
    """The person, if it was one."""
    runs: tuple[Run, ...] = ()
