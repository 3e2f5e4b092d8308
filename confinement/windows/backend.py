"""The Windows back end: find out whether an AppContainer can be had, and give each sandbox one."""

import sys

assert sys.platform == "win32"

import logging
import os
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from ctypes import c_void_p, sizeof
from functools import partial
from pathlib import Path

import trio

from moorage.confinement.interface import Gpu, GrantError, Policy, SandboxError, Tools
from moorage.confinement.posix.grants import check_files
from moorage.confinement.posix.places import name_for
from moorage.confinement.posix.workspaces import Workspaces
from moorage.confinement.windows import access, calls, commands, containers, folders, reach, seats, trial
from moorage.confinement.windows import layouts as win
from moorage.confinement.windows.endings import CannotExecute
from moorage.confinement.windows.jobs import JobObject
from moorage.confinement.windows.relay import Listener, Relay
from moorage.confinement.windows.running import Running
from moorage.confinement.windows.sandbox import WindowsSandbox
from moorage.confinement.windows.seats import Seat
from moorage.model import names
from moorage.model.controls import CONTROLS, Control, Measurement
from moorage.runtime.actor import tidy_in_thread

log = logging.getLogger(__name__)

TIER = "appcontainer"

# Windows 10 1809, the first with pseudoconsoles.
_OLDEST_BUILD = 17763
_ELSEWHERE = "Run the node on Windows 10 1809 or later, or in WSL2 or a Linux virtual machine."
_NESTED = (
    "If this is such a Windows, the node may be in a Job Object that restricts the user interface, "
    "as another sandbox's does. Start it from a plain terminal, or as a service."
)
_MEANS = {
    "files": Control("enforced", "an AppContainer, which also reads Windows and Program Files"),
    "network": Control("enforced", "an AppContainer with no capability, behind the firewall's filters"),
    "net_allowlist": Control("enforced", "a relay inside the AppContainer is all that leads out"),
    "loopback": Control("enforced", "an AppContainer reaches only its own processes there"),
    "ipc": Control("enforced", "an AppContainer, a desktop of its own, and the Job Object's restrictions"),
    "exec_written": Control("absent", "whoever makes a file on Windows may say who can execute it"),
    "gpu": Control("absent", "Windows lets every AppContainer use the GPUs"),
    "processes": Control("enforced", "a Job Object that kills on close"),
    "memory": Control("enforced", "the Job Object's limit on committed memory"),
    "cpu": Control("enforced", "the Job Object's hard cap on its CPU rate"),
    "disk": Control("watched", "its folders are measured, and it is killed past the limit"),
}


@asynccontextmanager
async def open_windows_backend(
    folder: Path, *, private: Sequence[Path] = ()
) -> AsyncIterator["WindowsBackend"]:
    backend = WindowsBackend(Path(os.path.realpath(folder)), private)
    try:
        try:
            await trio.to_thread.run_sync(backend.prepare)
        except OSError as error:
            raise SandboxError(f"Preparing the sandboxes' folder failed: {calls.reason(error)}.") from error
        await backend.choose_tier()
        yield backend
    finally:
        await tidy_in_thread(backend.sweep)


class WindowsBackend:
    owner = None
    gpus: Sequence[Gpu] = ()

    def __init__(self, folder: Path, private: Sequence[Path]) -> None:
        self._folder = folder
        self.name = name_for(folder)
        self._workspaces = Workspaces(folder.with_name(f"{folder.name}-workspaces"))
        self._prefixes = folder.with_name(f"{folder.name}-prefixes")
        hidden = (*private, folder, self._workspaces.folder, self._prefixes)
        self._private = tuple(os.path.realpath(path) for path in hidden)
        self.intended = Measurement(TIER, {name: _MEANS[name] for name in CONTROLS})

    def prepare(self) -> None:
        # Jobs inherit this. Without it, one that lacks a DLL waits for someone to close a dialog.
        calls.SetErrorMode(win.SEM_FAILCRITICALERRORS | win.SEM_NOGPFAULTERRORBOX)
        self._folder.mkdir(parents=True, exist_ok=True)
        self.sweep()
        self._workspaces.folder.mkdir(exist_ok=True)

    def sweep(self) -> None:
        """No process is left: each Job Object closed with the node. What cannot go now is tried next time."""
        suffix = containers.NOTE_SUFFIX
        left = [*self._folder.glob("*"), *Path(tempfile.gettempdir()).glob(f"{self.name}-*")]
        # A note says what to delete, so none is believed that lies where others may write.
        notes = [path for path in left if path.suffix == suffix and path.parent == self._folder]
        for path in dict.fromkeys([*notes, *left]):
            try:
                containers.undo(path) if path in notes else folders.remove(str(path))
            except OSError as error:
                log.warning("%s was left by an earlier sandbox: %s", path, calls.reason(error))
        for path in (self._prefixes, self._workspaces.folder):
            with suppress(OSError):  # Only if nothing is in it.
                path.rmdir()

    async def choose_tier(self) -> None:
        """Only making a process in an AppContainer shows whether one can be made. This one never runs."""
        try:
            if not (obstacle := await trio.to_thread.run_sync(self._obstacle)):
                await self._try_a_seat()
                return self._try_a_cpu_limit()
            reason, advice = obstacle
        except (OSError, CannotExecute) as error:
            cause = calls.reason(error) if isinstance(error, OSError) else str(error)
            reason = f"no AppContainer can be made: {cause}"
            advice = f"Jobs are confined by an AppContainer, and {reason}. {_ELSEWHERE}"
            if getattr(error, "winerror", None) == win.ERROR_NOT_SUPPORTED:
                advice += f" {_NESTED}"
        controls = dict.fromkeys(CONTROLS, Control("absent", reason))
        for name, seen in (await trial.try_job_objects()).items():
            controls[name] = Control("absent", f"{seen}; no job can be confined here")
        self.intended = Measurement("none", controls, advice)

    @asynccontextmanager
    async def open_sandbox(self, policy: Policy) -> AsyncIterator[WindowsSandbox]:
        await trio.lowlevel.checkpoint()
        if self.intended.tier != TIER:
            raise SandboxError(f"No job can be confined on this machine.\n{self.intended.advice}")
        async with AsyncExitStack() as stack:
            try:
                await trio.to_thread.run_sync(self._check, policy)
                if policy.workspace:
                    stack.enter_context(self._workspaces.held(policy.workspace))
                seat = await stack.enter_async_context(self._open_seat(policy))
                listener = None
                if policy.network:
                    stack.callback((listener := Listener()).close)
                    try:  # Its port must be known before the first job.
                        await (relay := Relay(seat, listener)).start()
                    finally:
                        await relay.close()
            except OSError as error:
                raise SandboxError(f"A sandbox could not be made: {calls.reason(error)}.") from error
            yield WindowsSandbox(seat, listener)

    @property
    def prefixes(self) -> Path:
        try:
            self._prefixes.mkdir(exist_ok=True)
        except OSError as error:
            raise SandboxError(f"The folder for setups could not be made: {calls.reason(error)}.") from error
        return self._prefixes

    @property
    def workspaces(self) -> Path:
        return self._workspaces.folder

    def remove_workspace(self, name: str) -> None:
        _check_name(name)
        try:
            self._workspaces.remove(name)
        except OSError as error:
            raise SandboxError(f"Removing the workspace {name} failed: {calls.reason(error)}.") from error

    def has_tool(self, policy_tools: Tools, name: str) -> bool:
        roots = [*seats.readable_roots(policy_tools), *reach.system_folders()]
        shown = [root for root in roots if not reach.within(root, self._private)]
        finder = commands.Finder(partial(reach.is_shown, shown=shown, private=self._private, kind="file"), "")
        return finder.find(name, seats.plain_environment(policy_tools)) is not None

    @asynccontextmanager
    async def _open_seat(self, policy: Policy) -> AsyncIterator[Seat]:
        folder = self._folder / os.urandom(6).hex()
        scratch = folder / "scratch" if policy.scratch else None
        workspace = self.workspaces / policy.workspace if policy.workspace else scratch
        seat = Seat(folder, f"{self.name}-{folder.name}", policy, self._private, workspace)

        def close() -> None:
            try:
                seat.close()
            except OSError as error:
                log.warning("a sandbox is left to the next sweep: %s", calls.reason(error))

        try:
            await trio.to_thread.run_sync(seat.open)
            yield seat
        finally:
            await tidy_in_thread(close)

    async def _try_a_seat(self) -> None:
        async with self._open_seat(Policy()) as seat:
            running = Running()
            try:
                await running.create(seat, [seats.shell()], seat.environment(), seat.files, [JobObject()])
                if running.verdict:
                    raise CannotExecute(running.verdict.detail)
                assert running.job
                await running.job.end()
            finally:
                running.close()

    def _try_a_cpu_limit(self) -> None:
        """On a busy machine the probe's job gets no more than its share, with a limit or without."""
        with JobObject() as job:
            if refusal := trial.cap_cpu(job):
                controls = self.intended.controls | {"cpu": Control("absent", refusal)}
                self.intended = Measurement(TIER, controls)

    def _obstacle(self) -> tuple[str, str] | None:
        """What is amiss, and the advice."""
        if sizeof(c_void_p) < 8:
            return "this Python is 32-bit", "Moorage confines jobs with a 64-bit Python. Install one."
        if (build := sys.getwindowsversion().build) < _OLDEST_BUILD:
            return f"this Windows is too old (build {build})", _ELSEWHERE
        with access.open_itself(str(self._folder), win.FILE_READ_ATTRIBUTES) as handle:
            if not (reach.is_plain(str(self._folder)) and access.keeps_lists(handle)):
                reason = f"{self._folder} is not on a local drive with access lists"
                return reason, f"{reason}. Set MOORAGE_HOME to a folder on an NTFS drive."
        python = reach.own_python()
        if not reach.within(python, seats.own_python_roots()) or reach.within(python, self._private):
            reason = f"no sandbox may be shown the node's Python, {python}"
            fix = f'icacls "{os.path.dirname(python)}" /grant "*S-1-15-2-1:(OI)(CI)RX"'
            return reason, (
                f"Jobs need it, and {reason}. It must have a folder of its own, and not be the Store's. "
                f"If an administrator installed it, have one run: {fix}"
            )
        for path in self._private:
            if access.lets_all_read(path):
                reason = f"every AppContainer may read {path}"
                return (
                    reason,
                    f"Jobs could read the node's keys: {reason}. Set MOORAGE_HOME to another folder.",
                )
        return None

    def _check(self, policy: Policy) -> None:
        if policy.lent or policy.kvm:
            raise SandboxError("No guest can run on Windows. Run a node in WSL2 for containers and VMs.")
        if policy.gpus:
            raise GrantError(f"This node has no GPU {', '.join(sorted(policy.gpus))}.")
        if policy.prefix and (policy.prefix.parent != self._prefixes or policy.prefix.name == ".."):
            raise GrantError(f"The prefix {policy.prefix} is not directly in {self._prefixes}.")
        check_files([(names.folded(name, "windows"), content) for name, content in policy.files])
        for name in (*(name for name, _ in policy.files), *filter(None, [policy.workspace])):
            _check_name(name)
        reach.check_shares(policy, self._private)


def _check_name(name: str) -> None:
    if fault := names.fault(name, "windows"):
        raise GrantError(f"{name!r} cannot be a name here: {fault}.")
