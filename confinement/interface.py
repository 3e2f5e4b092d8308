"""The one interface that every system's back end implements, and the conformance suite tests.

    async with open_backend(folder, private=[home]) as backend:      # sweeps what a dead node left
        async with backend.open_sandbox(policy) as sandbox:          # warm: serves job after job
            async with sandbox.start(launch) as process:
                while isinstance(event := await process.receive(), Output):
                    ...

Each `async with` owns what it made. However it is left (normally, by an error or by cancellation at any
checkpoint), it releases all of it under a shield with a deadline.
"""

import socket
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Literal, Protocol

import trio
from attrs import field, frozen

from moorage.model.controls import Measurement


class SandboxError(Exception):
    """The node's fault, never the job's: a sandbox could not be built, or broke. Discard it."""


class GrantError(SandboxError):
    """A granted path or GPU cannot be given on this node. It names which, and the fix. Others still work."""


@frozen
class Gpu:
    id: str
    """Its own on this machine, and the same after a restart."""
    name: str


@frozen
class Tools:
    """The node's own programs beyond the system's, which a job may read and run."""

    roots: tuple[str, ...] = ()
    """Folders and files that appear read-only at their own paths."""
    env: tuple[tuple[str, str], ...] = ()
    """PATH, and the variables by which those programs find their files."""


@frozen
class Policy:
    """What a sandbox is built for. A sandbox is reused only for an equal policy."""

    tools: Tools = Tools()
    exec_written: bool = True
    """Whether files in the job's writable folders may be executed."""
    max_processes: int = 4096
    """How many processes and threads a job may have at once."""
    network: bool = False
    """Whether the sandbox has a `listener`. Where `net_allowlist` is absent, this raises SandboxError."""
    read: tuple[str, ...] = ()
    """Files and folders that appear read-only at their own paths, which are absolute and hold no link."""
    write: tuple[str, ...] = ()
    """The same, but writable. What a job leaves there stays, and is not counted towards `disk_bytes`."""
    prefix: Path | None = None
    """A folder in `Backend.prefixes`. It appears at `Sandbox.prefix_path`, with its `bin` first on PATH."""
    prefix_writable: bool = False
    gpus: tuple[str, ...] = ()
    """Ids from `Backend.gpus`. No other GPU can be opened."""


@frozen
class Placement:
    """One small input, copied into the work folder before the job starts."""

    path: str
    """Relative to the work folder, with `/` between parts and no `..`. Parents are made as needed."""
    kind: Literal["file", "folder", "link"]
    source: str = ""
    """For a file, the path on the node of its content. For a link, its target."""
    mode: int = 0o755


@frozen
class Launch:
    argv: Sequence[str]
    """`argv[0]` is looked up on the job's PATH, as `execvp` would."""
    env: Mapping[str, str] = field(factory=dict)
    """On top of the sandbox's plain working environment and the policy's tools."""
    layers: Sequence[Path] = ()
    """Folders of large inputs, owned by `Backend.owner`, whose content never changes while they exist.

    They are merged to form the work folder; a later one hides an earlier one. The job may change what it
    sees, but the layers stay as they were, and a job's cost does not grow with their size.
    """
    placements: Sequence[Placement] = ()
    """Applied in order, on top of the layers."""
    cwd: str = ""
    """Where the job starts, relative to the work folder. It is made if missing."""
    stdin: bool = False
    """Whether `Process.stdin` feeds the job. If not, the job reads end of file."""
    cpus: float = 1
    memory_bytes: int | None = None
    disk_bytes: int | None = None
    timeout_seconds: float | None = None


@frozen
class Output:
    stream: Literal["stdout", "stderr"]
    data: bytes


Ending = Literal["exit", "signal", "timeout", "out_of_memory", "out_of_disk", "cannot_execute", "killed"]


@frozen
class Exit:
    """The first process has ended, all the others are dead, and all their output has been received."""

    ending: Ending
    code: int
    """As a shell gives it: the exit status; 128+N for signal N; 124 for `timeout`; 126 or 127 for
    `cannot_execute`; 137 for `out_of_memory`, `out_of_disk` and `killed`."""
    detail: str
    """Where the ending needs one, a lower-case clause with no final stop: `cwebp: command not found`."""
    wall_seconds: float
    cpu_seconds: float
    peak_memory_bytes: int | None
    """The job's own, never the keeper's. None where the node could not measure it."""
    wrote: bool
    """False only if the work folder is known to be as it was given, so that `changes` would be empty."""


@frozen
class Change:
    """A file, link or empty folder that the job made or changed in its work folder."""

    path: str
    """Relative to the work folder, with `/` between parts."""
    kind: Literal["file", "folder", "link"]
    source: str
    """For a file, a path at which the node can read it, with no link on the way. For a link, its target."""
    mode: int
    """The permission bits that the job left, within 0o777."""
    size: int


class Process(Protocol):
    @property
    def stdin(self) -> trio.abc.SendStream | None:
        """Close it for end of file. Sending raises BrokenResourceError once the job has closed its end."""

    async def receive(self) -> Output | Exit:
        """The next piece of output, and finally the exit. A job that is not read from blocks; nothing is
        buffered without bound. Cancelling this loses nothing."""

    def kill(self) -> None:
        """End every process of the job now, even while its output is not being read. `receive` goes on to
        an Exit. It does nothing after that."""

    def freeze(self, frozen: bool) -> None:
        """Stop or resume every process of the job. Frozen time does not count towards its timeout, and `kill`
        still works. It does nothing after the Exit, and the next job starts thawed."""

    def changes(self, limit: int) -> list[Change]:
        """After the Exit: up to `limit` changes. Devices, pipes, sockets, deletions and paths too long to
        open are left out. It blocks, so call it in a thread, and only if `Exit.wrote`."""


class Sandbox(Protocol):
    @property
    def listener(self) -> socket.socket | None:
        """With `Policy.network`: a non-blocking TCP listener that jobs reach at its `getsockname()`.

        The sandbox closes it. Connections that still wait in it are dropped as a job ends and as one starts.
        """

    @property
    def prefix_path(self) -> str | None:
        """Where jobs find `Policy.prefix`, also in `$MOORAGE_PREFIX`. It is the same in every sandbox."""

    def start(self, launch: Launch) -> AbstractAsyncContextManager[Process]:
        """Run one job; one at a time. Leaving kills it, and no later job sees anything that it left."""


class Backend(Protocol):
    @property
    def owner(self) -> tuple[int, int] | None:
        """The user and group that jobs run as, where those differ from the node's own."""

    @property
    def name(self) -> str:
        """Its own on this machine. A folder `NAME-*` in the system's temporary folder is swept with it."""

    @property
    def intended(self) -> Measurement:
        """What it sets out to hold, and by what means. Only the probe can say what does hold."""

    @property
    def prefixes(self) -> Path:
        """A folder that outlasts restarts and sweeps. Make each prefix directly in it, owned by `owner`."""

    @property
    def gpus(self) -> Sequence[Gpu]:
        """Those that can be granted."""

    def has_tool(self, policy_tools: Tools, name: str) -> bool:
        """Whether a job with these tools would find that program on its PATH. It blocks, briefly."""

    def open_sandbox(self, policy: Policy) -> AbstractAsyncContextManager[Sandbox]:
        """Raises SandboxError where nothing can be confined: no job ever runs unconfined."""
