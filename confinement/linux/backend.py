"""The Linux back end: pick a tier and a user for jobs, and give each sandbox its folder and cgroup."""

import grp
import itertools
import os
import pwd
import re
import tempfile
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from pathlib import Path

import trio

from moorage.confinement import trees
from moorage.confinement.interface import FILES_PATH, LENT_PATH, Gpu, GrantError, Policy, SandboxError, Tools
from moorage.confinement.linux import advice, cgroups, gpus, prefixes, reach, sweep, syscalls, wire
from moorage.confinement.linux.sandbox import LinuxSandbox, open_seat
from moorage.confinement.posix import places
from moorage.confinement.posix.grants import check_files
from moorage.confinement.posix.workspaces import Workspaces
from moorage.confinement.tools import SYSTEM_PATH
from moorage.model.controls import CONTROLS, Control, Measurement
from moorage.runtime.actor import tidy_in_thread

TIERS = ("namespaces", "landlock")

# The first with cgroup.kill, and with a count of processes for each user namespace.
_OLDEST_KERNEL = (5, 14)
# Above systemd's dynamic users and below nobody, where distributions allocate nothing.
_SPARE_IDS = range(65529, 65519, -1)
_SCRATCH = "scratch"
_NO_LISTENER = "Landlock's rules match ports and not addresses, so a job cannot be held to the proxy"


@asynccontextmanager
async def open_linux_backend(
    folder: Path,
    *,
    private: Sequence[Path] = (),
    tiers: Sequence[str] = TIERS,
    without: Collection[str] = (),
    machine: Path = Path("/"),
) -> AsyncIterator["LinuxBackend"]:
    """The last three are for tests. `without` switches off controls, `cgroup`, `overlay`, `idmap` or
    `clone3`. GPUs are sought in the `dev`, `proc` and `sys` of `machine`."""
    backend = LinuxBackend(Path(os.path.realpath(folder)), private, frozenset(without), machine)
    try:
        with _doing("Preparing the sandboxes' folder"):
            await trio.to_thread.run_sync(backend.prepare)
        await backend.choose_tier(tiers)
        yield backend
    finally:
        await _release(backend.sweep)


class LinuxBackend:
    def __init__(self, folder: Path, private: Sequence[Path], without: frozenset[str], machine: Path) -> None:
        self._folder = self._seats = folder
        self.name = places.name_for(folder)
        self._workspaces = Workspaces(folder.with_name(f"{folder.name}-workspaces"))
        hidden = (*private, folder, self._workspaces.folder, *_home_in_system())
        self._private = tuple(os.path.realpath(path) for path in hidden)
        self._without = without
        self._machine = machine
        self._cards: list[gpus.Card] = []
        self._prefixes = prefixes.place(folder, None, namespaces=True)
        self._numbers = itertools.count(1)
        self._cgroup: cgroups.Cgroup | None = None
        self._tier = "none"
        self._advice: list[str] = []
        self.owner = _spare_ids() if os.geteuid() == 0 else None
        self._user = "moorage"
        if not self.owner:
            with suppress(KeyError):
                self._user = pwd.getpwuid(os.geteuid()).pw_name

    def sweep(self) -> None:
        if self._folder.is_dir():
            sweep.sweep(self._folder, self.owner)
        with suppress(OSError):  # Only if no setup is in it.
            self._prefixes.rmdir()
        with suppress(OSError):  # Likewise.
            self._workspaces.folder.rmdir()

    def prepare(self) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.sweep()
        self._workspaces.prepare()
        for card in gpus.find_cards(self._machine):
            if all(os.access(node, os.R_OK | os.W_OK) for node in card.nodes):
                self._cards.append(card)
        if "cgroup" not in self._without and (own := cgroups.claim(self.name)):
            (self._folder / sweep.CGROUP_NOTE).write_bytes(os.fsencode(own.path / self.name))
            with suppress(OSError):  # A cap on descendants, say. Limits are then watched.
                self._cgroup = own.make_child(self.name)

    async def choose_tier(self, tiers: Sequence[str]) -> None:
        """Only building a sandbox shows whether one can be built."""
        if obstacle := self._obstacle():
            self._advice.append(obstacle)
            return
        for tier in tiers:
            self._tier = tier
            try:
                if tier == "landlock":
                    self._seats = self._make_shared_folder()
                    self._prefixes = prefixes.place(self._folder, self.owner, namespaces=False)
                async with self.open_sandbox(Policy()):
                    return
            except SandboxError as error:
                if tier == "namespaces":
                    self._advice.append(advice.explain(str(error)))
                else:
                    self._advice.append(f"Landlock cannot stand in for them. ({error})")
        self._tier = "none"

    @asynccontextmanager
    async def open_sandbox(self, policy: Policy) -> AsyncIterator[LinuxSandbox]:
        entered = False
        try:
            async with self.open_plan(policy) as plan, open_seat(plan, self.name) as sandbox:
                entered = True
                yield sandbox
        except OSError as error:
            if entered:
                raise
            raise SandboxError(f"A sandbox could not be made: {error}") from error

    @asynccontextmanager
    async def open_plan(self, policy: Policy, spare_tasks: int = 2) -> AsyncIterator[wire.Plan]:
        """Check a policy, and hold a seat's folder, cgroup and workspace for whoever builds its walls.

        `spare_tasks` are those in the cgroup that are not the job's: the steward and the keeper, at least.
        """
        await trio.lowlevel.checkpoint()
        if self._tier == "none":
            raise SandboxError("\n".join(["No job can be confined on this machine.", *self._advice]))
        await trio.to_thread.run_sync(self._check, policy)
        name = str(next(self._numbers))
        with self._workspaces.held(policy.workspace) if policy.workspace else nullcontext():
            try:
                yield await trio.to_thread.run_sync(self._make_seat, name, policy, spare_tasks)
            finally:
                await _release(lambda: self._remove_seat(name))

    @property
    def prefixes(self) -> Path:
        return places.make_prefixes(self._prefixes, self.owner)

    @property
    def workspaces(self) -> Path:
        return self._workspaces.folder

    def remove_workspace(self, name: str) -> None:
        with _doing(f"Removing the workspace {name}"):
            self._workspaces.remove(name)

    @property
    def gpus(self) -> Sequence[Gpu]:
        if self._tier == "landlock":
            return [card.gpu for card in self._cards if not card.needs_namespaces]
        return [card.gpu for card in self._cards if self._tier == "namespaces"]

    def has_tool(self, policy_tools: Tools, name: str) -> bool:
        return reach.finds_program(self._plan(Policy(policy_tools), self._seats, None), name)

    @property
    def intended(self) -> Measurement:
        notes = list(self._advice)
        if self._tier == "none":
            controls = dict.fromkeys(CONTROLS, Control("absent", "nothing can be confined here"))
            return Measurement("none", controls, "\n".join(notes))
        held = self._cgroup.controllers if self._cgroup else ()
        controls = {name: Control("enforced", means) for name, means in _MEANS[self._tier].items()}
        controls.setdefault("net_allowlist", Control("absent", _NO_LISTENER))
        controls["disk"] = Control("watched", "its folders are measured, and it is killed past the limit")
        if "memory" in held:
            controls["memory"] = Control("enforced", "the cgroup's memory.max")
        else:
            controls["memory"] = Control("watched", "no memory controller is delegated; polled, then killed")
        if "cpu" in held:
            controls["cpu"] = Control("enforced", "the cgroup's cpu.max")
        else:
            controls["cpu"] = Control("absent", "no cpu controller is delegated; --cpus only reserves")
        if "pids" in held:
            controls["processes"] = Control("enforced", "the cgroup's pids.max and cgroup.kill")
        elif self._tier == "landlock":
            controls["processes"] = Control(
                "watched", "no pids controller is delegated; counted, then killed"
            )
        if self._tier == "landlock" and any(card.needs_namespaces for card in self._cards):
            notes.append("CUDA does not start in this tier, so no NVIDIA GPU is offered.")
        home = Path.home()
        if self._tier == "landlock" and self.owner and home.is_dir() and not home.stat().st_mode & 0o001:
            notes.append(
                f"Jobs run as user {self.owner[0]}, and in this tier cannot reach tools under {home} "
                f"unless it may pass through: setfacl -m u:{self.owner[0]}:x {home}"
            )
        return Measurement(self._tier, {name: controls[name] for name in CONTROLS}, "\n".join(notes))

    def _obstacle(self) -> str | None:
        if not syscalls.SUPPORTED:
            return f"Moorage confines jobs with a 64-bit Python on x86-64 and arm64, not {syscalls.MACHINE}."
        release = os.uname().release
        if tuple(map(int, re.findall(r"\d+", release)[:2])) < _OLDEST_KERNEL:
            return f"Moorage needs Linux 5.14 or later, and this is {release}."
        if os.geteuid() == 0 and not self.owner:
            return "The node is root and has no spare user id for jobs. Run it as an ordinary user."
        return None

    def _make_shared_folder(self) -> Path:
        for shared in places.SHARED_FOLDERS:
            with suppress(OSError):
                path = Path(tempfile.mkdtemp(prefix=f"{self.name}-", dir=shared)).resolve()
                if self.owner:
                    os.chown(path, -1, self.owner[1])
                    path.chmod(0o710)
                return path
        raise SandboxError(f"None of {', '.join(places.SHARED_FOLDERS)} can be written to.")

    def _check(self, policy: Policy) -> None:
        namespaces = self._tier == "namespaces"
        if policy.network and not namespaces:
            raise SandboxError(f"No network can be granted on this machine: {_NO_LISTENER}.")
        if policy.workspace and not namespaces:
            raise self._lacking_namespaces("No session can run")
        if (policy.scratch or policy.lent) and not namespaces:
            raise self._lacking_namespaces("No guest can run")
        if policy.files:
            if not namespaces:
                raise self._lacking_namespaces("Files cannot be given to a sandbox")
            check_files(policy.files)
        if unknown := set(policy.gpus) - {gpu.id for gpu in self.gpus}:
            raise GrantError(f"This node has no GPU {', '.join(sorted(unknown))}.")
        if policy.prefix and (policy.prefix.parent != self._prefixes or policy.prefix.name == ".."):
            raise GrantError(f"The prefix {policy.prefix} is not directly in {self._prefixes}.")
        if policy.read or policy.write:
            # Asking for the prefixes makes their folder, which could not be hidden if it came later.
            private = (*self._private, str(self._seats), str(self.prefixes))
            reach.check_shares(policy, private, namespaces=namespaces)

    def _lacking_namespaces(self, what: str) -> SandboxError:
        cause = f"{what} on this machine: that takes user namespaces, and it has only Landlock."
        fix = self._advice or ["`moorage doctor` says how to allow them."]
        return SandboxError("\n".join([cause, *fix]))

    def _make_seat(self, name: str, policy: Policy, spare_tasks: int) -> wire.Plan:
        folder = self._seats / name
        folder.mkdir()
        folder.chmod(0o711)
        if policy.workspace:
            self._workspaces.make(policy.workspace, self.owner)
        elif policy.scratch:
            Workspaces(folder).make(_SCRATCH, self.owner)
        cgroup = None
        if self._cgroup:
            max_tasks = None if "processes" in self._without else policy.max_processes + spare_tasks
            cgroup = str(self._cgroup.make_seat(name, self.owner, max_tasks))
        return self._plan(policy, folder, cgroup)

    def _plan(self, policy: Policy, folder: Path, cgroup: str | None) -> wire.Plan:
        namespaces = self._tier == "namespaces"
        plain = {"PATH": ":".join(SYSTEM_PATH), "USER": self._user, "LOGNAME": self._user, "LANG": "C.UTF-8"}
        if not namespaces:
            # Git gives up on a settings file that it sees and cannot read.
            plain["GIT_CONFIG_NOSYSTEM"] = "1"
        cards = [card for card in self._cards if card.gpu.id in policy.gpus]
        driver_paths, driver_env = gpus.needs(cards)
        if cards and "gpu" in self._without:
            cards = self._cards
        devices = tuple({str(node) for card in cards for node in card.nodes}) + ("/dev/kvm",) * policy.kvm
        scratch = str(folder / _SCRATCH) if policy.scratch else None
        env = plain | dict(policy.tools.env) | driver_env
        prefix = None
        if policy.prefix:
            prefix = str(policy.prefix), prefixes.IN_NAMESPACES if namespaces else str(policy.prefix)
            env |= {"MOORAGE_PREFIX": prefix[1], "PATH": f"{prefix[1]}/bin:{env['PATH']}"}
        return wire.Plan(
            namespaces=namespaces,
            folder=str(folder),
            cgroup=cgroup,
            controllers=self._cgroup.controllers if self._cgroup else (),
            owner=self.owner,
            user=self._user,
            roots=(*policy.tools.roots, *driver_paths),
            private=(*self._private, str(self._seats), str(self._prefixes)),
            env=env,
            exec_written=policy.exec_written or "exec_written" in self._without,
            max_processes=policy.max_processes,
            network=policy.network,
            read=tuple(policy.read),
            write=tuple(policy.write),
            prefix=prefix,
            prefix_writable=policy.prefix_writable,
            lent={f"{LENT_PATH}/{name}": os.path.realpath(path) for name, path in policy.lent},
            devices=devices,
            groups=gpus.groups_for(devices),
            workspace=str(self.workspaces / policy.workspace) if policy.workspace else scratch,
            files={f"{FILES_PATH}/{name}": content for name, content in policy.files},
            without=self._without,
        )

    def _remove_seat(self, name: str) -> None:
        if self._cgroup:
            cgroups.remove(self._cgroup.path / name)
        trees.remove(str(self._seats / name))


_MEANS = {
    "namespaces": {
        "files": "a minimal read-only root in a mount namespace",
        "network": "a network namespace with no route out",
        "net_allowlist": "the proxy's listener is all that leads out of its network namespace",
        "loopback": "a loopback of its own",
        "ipc": "PID and IPC namespaces",
        "exec_written": "noexec mounts, and no memfd",
        "gpu": "no GPU device can be opened unless it is granted",
        "processes": "a PID namespace, and RLIMIT_NPROC within it",
    },
    "landlock": {
        "files": "Landlock, with chmod, chown and utimes checked by the keeper",
        "network": "seccomp allows no network socket",
        "loopback": "seccomp allows no network socket, so the job has no loopback either",
        "ipc": "Landlock's scopes, and seccomp",
        "exec_written": "Landlock's execute right, and no memfd",
        "gpu": "no GPU device can be opened unless it is granted",
    },
}


@contextmanager
def _doing(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SandboxError(f"{what} failed: {error}") from error


async def _release(work: Callable[[], None]) -> None:
    with _doing("Removing a sandbox"):
        await tidy_in_thread(work)


def _spare_ids() -> tuple[int, int] | None:
    for number in _SPARE_IDS:
        if _is_mapped(number) and not _has(pwd.getpwuid, number) and not _has(grp.getgrgid, number):
            return number, number
    return None


def _has(look_up: Callable[[int], object], number: int) -> bool:
    try:
        look_up(number)
    except KeyError:
        return False
    return True


def _is_mapped(number: int) -> bool:
    """In a rootless container, only some ids exist."""
    for name in ("uid_map", "gid_map"):
        with suppress(FileNotFoundError):
            rows = [line.split() for line in Path("/proc/self", name).read_text().splitlines()]
            if not any(0 <= number - int(first) < int(count) for first, _, count in rows):
                return False
    return True


def _home_in_system() -> list[Path]:
    """A home such as /usr/home/ann would be shown with the system's folders."""
    home = Path(os.path.realpath(os.path.expanduser("~")))
    inside = home.is_relative_to("/usr") and len(home.parts) > 3
    return [home] if inside and home.is_dir() and home.stat().st_uid == os.geteuid() else []
