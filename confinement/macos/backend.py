"""The macOS back end: see what this Mac can confine, and give each sandbox its folders and profile."""

import itertools
import os
import pwd
import secrets
import socket
import stat
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, suppress
from pathlib import Path

import trio

from moorage.confinement import trees
from moorage.confinement.interface import (
    Gpu,
    GrantError,
    Launch,
    Lodging,
    Output,
    Policy,
    Process,
    SandboxError,
    Terms,
    Tools,
)
from moorage.confinement.macos import darwin, family, profile, reach, xcode
from moorage.confinement.macos.job import open_job
from moorage.confinement.macos.lifeline import Lifeline, end_keepers
from moorage.confinement.macos.listener import Listener
from moorage.confinement.macos.lodging import open_lodging
from moorage.confinement.macos.seat import Seat
from moorage.confinement.macos.storage import Storage
from moorage.confinement.posix import places
from moorage.confinement.posix.grants import check_files
from moorage.confinement.posix.workspaces import Workspaces
from moorage.confinement.tools import SYSTEM_PATH
from moorage.model.controls import CONTROLS, Control, Measurement
from moorage.runtime.actor import tidy_in_thread

TIER = "seatbelt"

# That of macOS 15. A Python built for an older one may be told that any later macOS is 10.16.
_OLDEST_DARWIN = 24
_GPU = "metal"
_SCRATCH = "scratch"
_INTENDED = {
    "files": Control("enforced", "a Seatbelt profile that denies by default"),
    "network": Control("enforced", "Seatbelt lets no network socket connect or listen"),
    "net_allowlist": Control("enforced", "Seatbelt allows the proxy's one port on the loopback"),
    "loopback": Control("enforced", "Seatbelt denies it, so the job has no loopback either"),
    "ipc": Control("enforced", "Seatbelt allows signals and Unix sockets only within the job"),
    "exec_written": Control("enforced", "Seatbelt lets no writable file be executed or mapped as code"),
    "gpu": Control("enforced", "Seatbelt lets the GPU's driver be opened only if it is granted"),
    "processes": Control("watched", "found by their profile, counted, then killed"),
    "memory": Control("watched", "macOS has no limit to set; polled, then killed"),
    "cpu": Control("absent", "macOS has no limit to set; --cpus only reserves"),
    "disk": Control("watched", "its folders are measured, and it is killed past the limit"),
}


@asynccontextmanager
async def open_macos_backend(folder: Path, *, private: Sequence[Path] = ()) -> AsyncIterator["MacosBackend"]:
    backend = MacosBackend(Path(os.path.realpath(folder)), private)
    try:
        await backend.open()
        yield backend
    finally:
        await _release(backend.close)


def obstacle(release: str, machine: str, user: int) -> str | None:
    """Why nothing can be confined, given the kernel's release, Python's architecture and the node's user."""
    if int(release.partition(".")[0]) < _OLDEST_DARWIN:
        return (
            f"Moorage confines jobs on macOS 15 and later, and this is older (Darwin {release}). "
            "Update it in System Settings, under General, Software Update."
        )
    if machine != "arm64":
        return (
            f"Moorage confines jobs on Apple silicon, and this Python is for {machine}. On Apple silicon, "
            "install an arm64 Python. On an Intel Mac, run the node in a Linux virtual machine."
        )
    if user == 0:
        return (
            "The node is root, and its jobs would be too. Run it as an ordinary user, or under an account of "
            "its own: see `moorage service install --help`."
        )
    return None


def _this_mac() -> tuple[str, str, int]:
    return os.uname().release, os.uname().machine, os.geteuid()


class MacosBackend:
    owner = None

    def __init__(self, folder: Path, private: Sequence[Path]) -> None:
        self.name = places.name_for(folder)
        self._workspaces = Workspaces(folder.with_name(f"{folder.name}-workspaces"))
        beside = folder.with_name(f"{folder.name}-prefixes")
        self._prefixes = (
            beside if places.PLAIN_PATH.fullmatch(str(beside)) else places.shared_prefixes(folder)
        )
        self._folder = folder
        self._private = [*map(str, (*private, folder, self._workspaces.folder))]
        self._numbers = itertools.count(1)
        self._lifeline = Lifeline(self.name)
        self._obstacle = obstacle(*_this_mac())
        self._swept = False
        self._gpus: list[Gpu] = []

    async def open(self) -> None:
        """Only running a command shows whether one can be run."""
        try:
            await trio.to_thread.run_sync(self._prepare)
        except OSError as error:
            raise SandboxError(f"Preparing the sandboxes' folder failed: {error}") from error
        if self._obstacle:
            return
        try:
            async with self.open_sandbox(Policy()) as sandbox, sandbox.start(Launch(["true"])) as process:
                while isinstance(event := await process.receive(), Output):
                    pass
            if event.code:
                raise SandboxError(f"`true` ended with {event.code}. {event.detail}".strip())
        except SandboxError as error:
            self._obstacle = (
                f"Seatbelt cannot be used here. ({error}) It does not work inside another sandbox, such as a "
                "coding agent's: start the node from a plain terminal, or as a service. To see what was "
                """denied: log show --last 5m --predicate 'sender == "Sandbox"'"""
            )

    def close(self) -> None:
        try:
            if self._swept:
                self._sweep()
        finally:
            self._lifeline.close()
        for folder in self._prefixes, self._workspaces.folder:
            with suppress(OSError):  # Only if nothing is in it.
                folder.rmdir()

    @property
    def intended(self) -> Measurement:
        if self._obstacle:
            controls = dict.fromkeys(CONTROLS, Control("absent", "nothing can be confined here"))
            return Measurement("none", controls, self._obstacle)
        return Measurement(TIER, {name: _INTENDED[name] for name in CONTROLS})

    @property
    def prefixes(self) -> Path:
        return places.make_prefixes(self._prefixes, None)

    @property
    def workspaces(self) -> Path:
        return self._workspaces.folder

    def remove_workspace(self, name: str) -> None:
        try:
            self._workspaces.remove(name)
        except OSError as error:
            raise SandboxError(f"Removing the workspace {name} failed: {error}") from error

    @property
    def gpus(self) -> Sequence[Gpu]:
        return [] if self._obstacle else self._gpus

    def has_tool(self, policy_tools: Tools, name: str) -> bool:
        if self._obstacle:
            return False
        policy = Policy(policy_tools)
        return reach.finds_program(self._reach.zones(policy), _environment(policy)["PATH"], name)

    @asynccontextmanager
    async def open_sandbox(self, policy: Policy) -> AsyncIterator["MacosSandbox"]:
        await trio.lowlevel.checkpoint()
        if self._obstacle:
            raise SandboxError(f"No job can be confined on this machine.\n{self._obstacle}")
        self._check(policy)
        folder = f"{self._seats}/{next(self._numbers)}"
        mark = f"{self.name}.{secrets.token_hex(8)}"

        def remove() -> None:
            family.end(mark)
            trees.remove(folder)

        with ExitStack() as stack:
            if policy.workspace:
                stack.enter_context(self._workspaces.held(policy.workspace))
            try:
                try:
                    if listener := Listener(mark) if policy.network else None:
                        stack.callback(listener.shut)
                    sandbox = await trio.to_thread.run_sync(self._build, policy, folder, mark, listener)
                except OSError as error:
                    raise SandboxError(f"A sandbox could not be made: {error}") from error
                try:
                    yield sandbox
                finally:
                    sandbox.close()
            finally:
                await _release(remove)

    def _prepare(self) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._workspaces.prepare()
        if self._obstacle:
            return
        end_keepers(self.name)
        self._sweep()
        self._swept = True
        # Not under the back end's folder, whose path is too long for a Unix socket and has a space.
        shared = next((each for each in places.SHARED_FOLDERS if os.access(each, os.W_OK)), None)
        self._seats = reach.spelled(tempfile.mkdtemp(prefix=f"{self.name}-", dir=shared))
        self._reach = reach.Reach([*self._private, self._seats, str(self.prefixes)])
        self._gpus = [Gpu(_GPU, darwin.chip())]
        self._lifeline.secure()

    def _sweep(self) -> None:
        """Processes go first, so that none can swap a folder for a link while it is being removed."""
        family.end(self.name)
        for path in places.outside_folders(self.name):
            trees.remove(path)

    def _check(self, policy: Policy) -> None:
        if policy.lent or policy.kvm:
            raise SandboxError("No container or virtual machine can run on a Mac's node. Use a Linux node.")
        check_files(policy.files)
        if unknown := set(policy.gpus) - {gpu.id for gpu in self.gpus}:
            raise GrantError(f"This node has no GPU {', '.join(sorted(unknown))}.")
        if policy.prefix and (policy.prefix.parent != self._prefixes or policy.prefix.name == ".."):
            raise GrantError(f"The prefix {policy.prefix} is not directly in {self._prefixes}.")

    def _build(self, policy: Policy, folder: str, mark: str, listener: Listener | None) -> "MacosSandbox":
        zones = self._reach.zones(policy)
        os.mkdir(folder)
        workspace = None
        if policy.workspace or policy.scratch:
            workspaces = self._workspaces if policy.workspace else Workspaces(Path(folder))
            workspaces.make(policy.workspace or _SCRATCH, None)
            workspace = reach.spelled(str(workspaces.folder / (policy.workspace or _SCRATCH)))
        storage = Storage(folder, workspace)
        for path in storage.folders:
            zones[path] = "own"

        os.mkdir(files := f"{folder}/etc")
        zones[files] = "read"
        for name, content in policy.files:
            try:
                with open(f"{files}/{name}", "xb") as file:
                    file.write(content)
            except FileExistsError:
                raise GrantError(
                    f"On this node, {name!r} is also the name of another of the files."
                ) from None
        if policy.prefix:
            if not (os.path.lexists(policy.prefix) and stat.S_ISDIR(policy.prefix.lstat().st_mode)):
                raise GrantError(f"The prefix {policy.prefix} is not a folder.")
            zones[reach.spelled(str(policy.prefix))] = "write" if policy.prefix_writable else "read"

        port = listener.getsockname()[1] if listener else None
        rules = profile.make_profile(
            zones, exec_written=policy.exec_written, port=port, gpu=bool(policy.gpus)
        )
        # zsh and the stubs that find Xcode's tools do not go by TMPDIR.
        own = {
            "TMPDIR": storage.tmp,
            "TMPPREFIX": f"{storage.tmp}/zsh",
            "xcrun_db": f"{storage.tmp}/xcrun_db",
        }
        env = {"HOME": storage.home, **own, **_environment(policy)}
        self._lifeline.secure()
        seat = Seat(policy, rules, (family.ANY_JOB, self.name, mark), env, storage, self._lifeline, listener)
        return MacosSandbox(seat, files, Path(workspace) if workspace else None)


class MacosSandbox:
    def __init__(self, seat: Seat, files_path: str, workspace: Path | None) -> None:
        self._seat = seat
        self.listener: socket.socket | None = seat.listener
        self.prefix_path = str(seat.policy.prefix) if seat.policy.prefix else None
        self.files_path = files_path
        self.workspace = workspace

    def start(self, launch: Launch) -> AbstractAsyncContextManager[Process]:
        if self.workspace:
            raise SandboxError("A sandbox with a lasting workspace runs no jobs. Use `lodge`.")
        return open_job(self._seat, launch)

    def lodge(self, terms: Terms) -> AbstractAsyncContextManager[Lodging]:
        if not self.workspace:
            raise SandboxError("Only a sandbox whose policy names a workspace can lodge.")
        return open_lodging(self._seat, terms)

    def close(self) -> None:
        self._seat.broken = self._seat.broken or "The sandbox is closed."


def _environment(policy: Policy) -> dict[str, str]:
    user = "moorage"
    with suppress(KeyError):
        user = pwd.getpwuid(os.geteuid()).pw_name
    env = {"PATH": ":".join(SYSTEM_PATH), "USER": user, "LOGNAME": user, "LANG": "en_US.UTF-8"}
    # Git gives up on a settings file that it sees and cannot read.
    env["GIT_CONFIG_NOSYSTEM"] = "1"
    # Or Apple's tar adds a `._` file for each one that has an extended attribute.
    env["COPYFILE_DISABLE"] = "1"
    env |= dict(policy.tools.env)
    env |= xcode.variables(env["PATH"])
    if policy.prefix:
        env |= {"MOORAGE_PREFIX": str(policy.prefix), "PATH": f"{policy.prefix}/bin:{env['PATH']}"}
    return env


async def _release(work: Callable[[], None]) -> None:
    try:
        await tidy_in_thread(work)
    except OSError as error:
        raise SandboxError(f"Removing a sandbox failed: {error}") from error
