"""The one interface that every system's back end implements, and the conformance suite tests.

    async with open_backend(folder, private=[home]) as backend:      # sweeps what a dead node left
        async with backend.open_sandbox(policy) as sandbox:          # warm: serves job after job
            async with sandbox.start(launch) as process:
                while isinstance(event := await process.receive(), Output):
                    ...

A sandbox with a lasting workspace serves no jobs. It lodges many commands at once:

        async with backend.open_sandbox(Policy(workspace="name")) as sandbox:
            async with sandbox.lodge(Terms()) as lodging:
                async with lodging.spawn(Command(["bash"], terminal=(24, 80))) as tenant:
                    ...

Each `async with` owns what it made. However it is left (normally, by an error or by cancellation at any
checkpoint), it releases all of it under a shield with a deadline.
"""

import signal
import socket
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Literal, Protocol

import trio
from attrs import field, frozen

from moorage.model.controls import Measurement

FILES_PATH = "/moorage/etc"
"""The folder in which `Policy.files` appear, in a sandbox that has a root of its own."""
LENT_PATH = "/moorage/lent"
"""The folder in which `Policy.lent` appear."""
MAX_FILES_BYTES = 4 << 20
"""For all of `Policy.files` together."""
MAX_TENANTS = 256
"""How many commands may run at once in one lodging. What finished commands left behind does not count."""

_MAX_CELLS = 0xFFFF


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
    workspace: str = ""
    """The name of a lasting workspace: up to 128 letters, digits, `_`, `-` and `.`, with no `.` first.

    `NAME/work` and `NAME/home` in `Backend.workspaces` are made if missing, and are the sandbox's work folder
    and HOME. Nothing wipes or sweeps them, and several sandboxes may have them at once. Such a sandbox serves
    `lodge`, and not `start`. Where `net_allowlist` is absent, this raises SandboxError.
    """
    files: tuple[tuple[str, bytes], ...] = field(default=(), repr=False)
    """Small files, each a name with no `/` and its content, that appear read-only in `Sandbox.files_path`.
    Where `net_allowlist` is absent, this raises SandboxError."""
    scratch: bool = False
    """In place of `workspace`: one that goes with the sandbox, or with the next sweep."""
    lent: tuple[tuple[str, Path], ...] = ()
    """With a workspace: folders of the node's own, private ones too, each read-only under its name in
    LENT_PATH. No user may choose them."""
    kvm: bool = False
    """Whether /dev/kvm can be opened."""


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
        open are left out, and so may be all after those that fill `workspace.LISTED_CHARACTERS`. It blocks,
        so call it in a thread, and only if `Exit.wrote`."""


@frozen
class Terms:
    """What holds for all the tenants of a lodging. The limits cover them together."""

    env: Mapping[str, str] = field(factory=dict)
    """On top of the sandbox's plain working environment and the policy's tools."""
    cpus: float | None = None
    """None sets no cap."""
    memory_bytes: int | None = None
    """Where it is enforced, the kernel kills the largest process, and the rest go on. Where it is watched,
    the lodging ends."""
    disk_bytes: int | None = None
    """For all that the workspace and the temporary folders hold. A lodging that starts over the limit may
    add 16 MiB to the least that it has held, so that files can still be deleted."""


@frozen
class Command:
    argv: Sequence[str]
    """`argv[0]` is looked up on the command's PATH, as `execvp` would."""
    env: Mapping[str, str] = field(factory=dict)
    """On top of `Terms.env`."""
    cwd: str = ""
    """Relative to `Lodging.work_path`, or absolute as seen inside. A missing one gives `cannot_execute`."""
    terminal: tuple[int, int] | None = None
    """Rows and columns. The command then leads a session with a pty of the sandbox's own as its controlling
    terminal, all of its output arrives as stdout, and TERM is `xterm-256color` unless it is given."""
    sweep: bool = False
    """Whether all its descendants are killed when its first process ends, before the Exit. If not, they go
    on until the lodging ends."""


def check_terminal(rows: int, columns: int) -> None:
    if not (0 <= rows <= _MAX_CELLS and 0 <= columns <= _MAX_CELLS):
        raise ValueError(f"a terminal cannot have {rows} rows and {columns} columns")


def check_signal(number: int) -> None:
    if not 0 < number < signal.NSIG:
        raise ValueError(f"there is no signal {number}")


class Tenant(Protocol):
    """One command in a lodging. Its methods do nothing once its first process has ended."""

    @property
    def stdin(self) -> trio.abc.SendStream:
        """Closing it gives end of file on a pipe, and does nothing more on a terminal. Sending raises
        BrokenResourceError once the command has closed its end, or has ended."""

    async def receive(self) -> Output | Exit:
        """The next piece of output, and finally the exit. A tenant that is not read from blocks, and holds up
        no other. Cancelling this loses nothing. It raises SandboxError if the sandbox broke.

        The Exit comes once the first process has ended and what it wrote has been received, whoever still
        holds its pipes. What those write later is discarded; a terminal is hung up. The Exit's CPU time and
        peak are those of the first process and the children that it waited for, and `wrote` is always True.
        """

    def resize(self, rows: int, columns: int) -> None:
        """Set the terminal's size, which sends SIGWINCH. With no terminal it does nothing."""

    def signal(self, number: int) -> None:
        """Send a signal to its process group. A number that is no signal raises ValueError."""

    def kill(self) -> None:
        """Kill its process group now. `receive` goes on to an Exit, whose ending is `killed`."""


class Lodging(Protocol):
    """Many commands in one sandbox, behind the same walls as a job. They are not walled from each other.

    Any number of tasks may use it at once. Once it has been left, `spawn`, `connect` and `ended` raise
    SandboxError.
    """

    @property
    def work_path(self) -> str:
        """The workspace's `work` as seen inside. It is the same in every sandbox of this node."""

    @property
    def home_path(self) -> str:
        """The same for its `home`, which is HOME."""

    @property
    def memory_path(self) -> str:
        """A private, writable folder of 16 MiB, as seen inside. It goes with the sandbox. It is in memory
        where the system lets an ordinary user have such a folder."""

    def spawn(self, command: Command) -> AbstractAsyncContextManager[Tenant]:
        """Run a command. Leaving while its first process runs hangs up on its process group, and kills the
        group when that process has ended, or after 2 s.

        A command that cannot start, as one past MAX_TENANTS cannot, is a Tenant whose Exit is
        `cannot_execute`. Once the lodging has ended, every Tenant's Exit has the lodging's ending.
        """

    async def connect(self, port: int) -> trio.SocketStream:
        """Open TCP to a port on the sandbox's own loopback: 127.0.0.1, then ::1. The caller closes it.

        Raises ConnectionRefusedError if nothing listens there, or another OSError, as where it has none.
        """

    def freeze(self, frozen: bool) -> None:
        """Stop or resume every process, those spawned meanwhile included. Killing and leaving still work."""

    async def ended(self) -> Exit:
        """Wait until the whole lodging was ended, and all its processes are dead: `out_of_memory` where that
        is watched, `out_of_disk`, or `killed` if it would not stay frozen. Raises SandboxError if the sandbox
        broke."""

    def usage(self) -> tuple[float, int | None]:
        """The CPU seconds and the peak memory in bytes, so far, of all tenants together.

        They are as of the last Exit or up to about a second ago, and final once the lodging has been left.
        """


class Sandbox(Protocol):
    @property
    def listener(self) -> socket.socket | None:
        """With `Policy.network`: a non-blocking TCP listener that jobs reach at its `getsockname()`.

        The sandbox closes it. Connections that still wait in it are dropped as a job ends and as one starts.
        """

    @property
    def prefix_path(self) -> str | None:
        """Where jobs find `Policy.prefix`, also in `$MOORAGE_PREFIX`. It is the same in every sandbox."""

    @property
    def files_path(self) -> str:
        """Where `Policy.files` appear. Only a sandbox with a root of its own has them at FILES_PATH."""

    def start(self, launch: Launch) -> AbstractAsyncContextManager[Process]:
        """Run one job; one at a time. Leaving kills it, and no later job sees anything that it left."""

    def lodge(self, terms: Terms) -> AbstractAsyncContextManager[Lodging]:
        """Only with `Policy.workspace`; one lodging at a time. Leaving kills every process. The workspace
        stays, and the temporary folders last as long as the sandbox."""


class HostSandbox(Sandbox, Protocol):
    @property
    def workspace(self) -> Path | None:
        """Where the node finds its lasting or scratch workspace. Treat it as `Backend.workspaces` says."""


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
    def workspaces(self) -> Path:
        """A folder that outlasts restarts and sweeps, with one folder for each `Policy.workspace`. No sandbox
        can read it. What is in a workspace is the tenants' work: follow no link there, and run nothing."""

    def remove_workspace(self, name: str) -> None:
        """Remove one, whatever its tenants left in it; a missing one is no error. It blocks. Raises
        SandboxError while a sandbox has it."""

    @property
    def gpus(self) -> Sequence[Gpu]:
        """Those that can be granted."""

    def has_tool(self, policy_tools: Tools, name: str) -> bool:
        """Whether a job with these tools would find that program on its PATH. It blocks, briefly."""

    def open_sandbox(self, policy: Policy) -> AbstractAsyncContextManager[HostSandbox]:
        """Raises SandboxError where nothing can be confined: no job ever runs unconfined."""
