"""What a batch asks for, what differs between its jobs, and how an attempt came out."""

import re
from functools import cached_property
from typing import Literal

from attrs import field, frozen

from moorage.model.controls import ALWAYS_REQUIRED
from moorage.model.files import Entry, digests_of
from moorage.model.guests import Build, GuestNeeds, Image
from moorage.model.systems import is_for_windows

Final = Literal["succeeded", "failed", "cancelled", "lost"]
FINAL_STATES: tuple[Final, ...] = ("succeeded", "failed", "cancelled", "lost")

INLINE_LOG_BYTES = 32 << 10
LOGIN_VARIABLE = "MOORAGE_GIT_TOKEN"


@frozen
class Needs:
    """All that decides where a job can run. Batches with equal needs share a lane in the scheduler."""

    cpus: float = 1
    memory_bytes: int = 0
    """Zero reserves nothing and sets no limit; so for disk."""
    disk_bytes: int = 0
    controls: tuple[str, ...] = ()
    gpus: int = 0
    on: tuple[str, ...] = ()
    """Names, of which a node must have one, and `KEY=VALUE` labels, of which it must have all."""
    tools: tuple[str, ...] = ()
    read: tuple[str, ...] = ()
    """Granted paths on the node; so is `write`."""
    write: tuple[str, ...] = ()
    guest: GuestNeeds | None = None
    """The coordinator sets it, from the spec's `seat`."""
    module: str = ""
    """The version of a module, whose doctor must have passed on the node. The coordinator sets it."""
    sh: bool = False
    """It runs a script for /bin/sh on the node itself. The coordinator sets it."""
    seconds: float = 0
    """How long its node must stay. The coordinator sets this and the next, in a fleet that has pools."""
    lasting: str = ""
    """Why it can use no node that leaves at a set time."""

    @cached_property
    def millicpus(self) -> int:
        return round(self.cpus * 1000)

    @property
    def all_controls(self) -> tuple[str, ...]:
        return ALWAYS_REQUIRED + self.controls


@frozen
class Setup:
    command: str
    tree: str = ""
    """The manifest of the files that it names."""
    net: tuple[str, ...] = ()
    agent: str = ""
    """The agent that it installs, if it does. It then runs with the system's tools alone and none of the
    job's variables or paths, so that one prefix serves all of a user's work on the node."""


Part = Literal["", "doctor", "split", "jobs", "merge"]


@frozen
class ModuleUse:
    name: str
    version: str = ""
    """From a client, as after NAME@. The coordinator makes it the hash."""
    parameters: dict[str, str] = field(factory=dict)
    part: Part = ""
    """Nothing for the module's command as it is. The coordinator sets it."""


@frozen
class Spec:
    """What the jobs of a batch have in common."""

    command: tuple[str | None, ...]
    """None stands for a word that each job brings."""
    env: dict[str, str] = field(factory=dict)
    cwd: str = ""
    """Where the job starts within its inputs: not at the top if some were named with `..`."""
    tree: str = ""
    """The manifest of the inputs that every job gets."""
    handed: str = ""
    """The manifest of the files from `after`, relative to `cwd`. The coordinator sets it."""
    outputs: tuple[str, ...] = ()
    """Patterns of the files to keep. With none here or in the job, all changed files are kept."""
    needs: Needs = Needs()
    timeout_seconds: float | None = None
    exec_written: bool = True
    stdin: bool = False
    retries: int = 0
    at_most_once: bool = False
    priority: int = 0
    max_running: int | None = None
    max_fails: int | None = None
    after: tuple[str, ...] = ()
    net: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    """Names only. The values are never in a spec."""
    secret_hosts: tuple[str, ...] = field(default=(), kw_only=True)
    """`NAME@HOST` for each host that one of `secrets` is bound to. The seat holds a stand-in for those."""
    setup: Setup | None = None
    tool_env: dict[str, str] = field(factory=dict)
    """The submitting shell's PATH and its like. Only a node of the submitter's own home heeds it."""
    session: str = ""
    """Its id, if this is one of its stays and not a command. The coordinator sets it."""
    login: str = ""
    """The address whose git login is its one secret, LOGIN_VARIABLE. The coordinator sets it."""
    seat: str = "host"
    """As --env gives it: `host`, `container:IMAGE` or `vm:BASE`."""
    emulate: bool = False
    image: Image | None = None
    """What `seat` named when the batch was submitted. The coordinator sets it."""
    build: Build | None = None
    """The coordinator sets it."""
    module: ModuleUse | None = None
    """From a client, `command` is then the module's name and its arguments, and there are no grants."""

    @property
    def setup_variables(self) -> tuple[tuple[str, str], ...]:
        """Those that its setup's text names, and that are therefore as good as part of the text."""
        text = self.setup.command if self.setup and not (self.setup.agent or self.module) else ""
        signs = "$", "${", "$env:"
        return tuple(sorted(pair for pair in self.env.items() if any(s + pair[0] in text for s in signs)))

    @property
    def has_powershell_setup(self) -> bool:
        """If not, its setup is for sh."""
        return bool(self.setup and not (self.setup.agent or self.module)) and is_for_windows(self.needs.on)

    @property
    def trees(self) -> list[str]:
        return [tree for tree in (self.tree, self.setup.tree if self.setup else "") if tree]


@frozen
class Job:
    """What one job adds to its batch's spec."""

    words: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    files: tuple[Entry, ...] = ()
    trees: tuple[str, ...] = ()
    """Manifests of its own inputs, where those are too large to list here."""


@frozen
class Log:
    """One of an attempt's output streams: in `data` if it is short, and else in the blob store."""

    size: int = 0
    data: bytes = b""
    digest: str = ""


@frozen
class Outcome:
    reason: str
    """docs/jobs.md lists them."""
    exit_code: int | None = None
    detail: str = ""
    wall_seconds: float = 0
    cpu_seconds: float = 0
    peak_memory_bytes: int | None = None
    stdout: Log = Log()
    stderr: Log = Log()
    files: tuple[Entry, ...] = ()
    tree: str = ""
    """The manifest of the kept files, where they are too many for `files`."""
    refusals: tuple[str, ...] = ()
    """What the proxy refused it."""
    began: bool = True
    """False only if the job's command is known never to have been started."""

    @property
    def succeeded(self) -> bool:
        return self.reason == "exit" and self.exit_code == 0

    @property
    def blobs(self) -> list[str]:
        """The blobs that it names, not counting those that `tree` names in turn."""
        named = (self.stdout.digest, self.stderr.digest, self.tree)
        if not (self.files or any(named)):
            return []
        return [digest for digest in named if digest] + digests_of(self.files)


def argv_of(command: tuple[str | None, ...], words: tuple[str, ...]) -> list[str]:
    own = iter(words)
    return [next(own) if word is None else word for word in command]


def attempt_id(epoch: str, ordinal: int, batch_number: int, index: int) -> str:
    """It names its job, so that the record finds its lease without a further index."""
    return f"{epoch}-{ordinal}-{batch_number}-{index}"


def job_of_attempt(attempt: str) -> tuple[int, int] | None:
    match = re.fullmatch(r"\w+-[0-9]+-([0-9]{1,18})-([0-9]{1,18})", attempt, re.ASCII)
    return (int(match[1]), int(match[2])) if match else None


def job_id(batch: str, index: int) -> str:
    return f"{batch}.{index}"
