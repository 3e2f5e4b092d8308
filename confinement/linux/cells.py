"""How each tier starts a job, finds its processes, and ends them. The keeper has one cell for its life."""

from __future__ import annotations

import _socket
import ctypes
import os
import resource
import struct

from moorage.confinement.linux import grants, landlock, namespaces, processes, seccomp, syscalls, view, wire
from moorage.confinement.linux.broker import Broker
from moorage.confinement.linux.leaf import Leaf
from moorage.confinement.linux.spawning import spawn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import NoReturn

    from moorage.confinement.linux.lodging.group import Group

_IPC_RMID, _SHM_INFO = 0, 14
# Of struct shm_info: the pages of all segments that are in memory, and in swap.
_SHM_INFO_FIELDS = struct.Struct("16xQQ16x")
_CANNOT_CONFINE, _CANNOT_EXECUTE, _LISTENER = b"c", b"x", b"l"


class CannotExecute(Exception):
    """The job's fault. Its one argument is the errno."""


def _own_rights(plan: wire.Plan) -> int:
    return landlock.OWN | landlock.EXECUTE if plan.exec_written else landlock.OWN


def _granted_rights(plan: wire.Plan, grant: grants.Grant) -> int:
    if grant.kind == "device":
        return landlock.DEVICE
    return _own_rights(plan) if grant.writable else landlock.RUN


class NamespaceCell:
    """The keeper is PID 1 and confined as its jobs are, so a job needs no step of its own before exec."""

    broker = None

    def __init__(self, plan: wire.Plan, leaf: Leaf | Group | None) -> None:
        if os.getpid() != 1:
            raise OSError("the keeper is not the first process of its own namespace")
        self._leaf = leaf
        self.proc = self._enter_root(plan)
        own_ipc = "ipc" not in plan.without and os.path.exists("/proc/sysvipc")
        kinds = ("shm", "sem", "msg") if own_ipc else ()
        self._tables = {kind: os.open(f"/proc/sysvipc/{kind}", os.O_RDONLY) for kind in kinds}
        others = self._drop_privileges(plan)
        grants.check_access(plan)
        if "processes" not in plan.without:
            _, most = resource.getrlimit(resource.RLIMIT_NPROC)
            limit = plan.max_processes + others
            limit = limit if most == resource.RLIM_INFINITY else min(limit, most)
            resource.setrlimit(resource.RLIMIT_NPROC, (limit, limit))
        if landlock.abi() >= landlock.ABI_RENAMES:
            self._restrict(plan)
        seccomp.Filter(plan, unix_sockets_scoped=True).load()

    def _enter_root(self, plan: wire.Plan) -> int:
        return namespaces.enter_root(plan)

    def _drop_privileges(self, plan: wire.Plan) -> int:
        """Return how many processes the kernel counts with the job's: the keeper, and maybe the steward."""
        syscalls.drop_privileges(plan.owner, plan.groups)
        return 1 if plan.owner else 2

    def _restrict(self, plan: wire.Plan) -> None:
        """A second wall. It also stops what a read-only mount allows: pipes and sockets among the tools."""
        rules = landlock.Ruleset(scoped=False)
        rules.allow("/", self._root_rights(plan))
        for path in ("/dev", "/proc"):
            rules.allow(path, landlock.DEVICE)
        # The work folder's inode changes with each overlay, so its rule is on the folder above it.
        for path in ("/moorage", *view.writable(plan).values()):
            rules.allow(path, _own_rights(plan))
        for grant in grants.listed(plan):
            descriptor = grants.open_exactly(grant.target)
            rules.allow_open(descriptor, _granted_rights(plan, grant))
            os.close(descriptor)
        rules.allow_open(self.proc, landlock.READ)
        if self._leaf:
            rules.allow_open(self._leaf.seat, landlock.OWN)
        rules.enforce()

    def _root_rights(self, plan: wire.Plan) -> int:
        return landlock.RUN

    def spawn(self, program: str, argv: list[str], env: dict[str, str], stdio: Sequence[int]) -> int:
        try:
            return spawn(program, argv, env, stdio)
        except OSError as error:
            raise CannotExecute(error.errno) from None

    def members(self) -> list[int]:
        return [pid for pid in processes.everyone(self.proc) if pid != 1]

    def kill(self) -> None:
        self.signal(processes.SIGKILL)

    def signal(self, number: int) -> None:
        # Anywhere else, this call would reach every process that the user has.
        if os.getpid() == 1:
            try:
                os.kill(-1, number)
            except ProcessLookupError:
                return

    def shared_bytes(self) -> int:
        usage = os.statvfs("/dev/shm")
        segments = ctypes.create_string_buffer(_SHM_INFO_FIELDS.size)
        if self._tables:
            syscalls.call("shmctl", 0, _SHM_INFO, segments)
        pages: int = sum(_SHM_INFO_FIELDS.unpack(segments.raw))
        return (usage.f_blocks - usage.f_bfree) * usage.f_frsize + pages * resource.getpagesize()

    def tidy(self) -> None:
        for kind, table in self._tables.items():
            # One read gives a heading and as many rows as fit in a page.
            while rows := os.pread(table, 1 << 12, 0).split(b"\n")[1:-1]:
                for row in rows:
                    # semctl takes the command third, and the others second; zero is right for each place.
                    syscalls.call(f"{kind}ctl", int(row.split()[1]), _IPC_RMID, _IPC_RMID, 0)


class LandlockCell:
    """The keeper stays outside, where no job can signal or trace it, and each job confines itself."""

    def __init__(self, plan: wire.Plan, leaf: Leaf | None) -> None:
        version = landlock.abi()
        if version < landlock.ABI_STANDS_ALONE:
            raise OSError(f"it needs Landlock ABI {landlock.ABI_STANDS_ALONE} (Linux 6.2), and has {version}")
        self._leaf = leaf
        self._own = list(view.writable(plan).values())
        self.proc = os.open("/proc", os.O_RDONLY | os.O_DIRECTORY)
        self.broker: Broker | None = None
        self._rules = landlock.Ruleset(scoped="ipc" not in plan.without)
        for path in view.readable(plan)[0]:
            self._rules.allow_around(path, landlock.RUN, plan.private)
        for path in (*view.DEVICES, os.path.realpath("/dev/ptmx")):
            self._rules.allow(path, landlock.DEVICE)
        self._rules.allow("/proc", landlock.READ)
        for path in (*self._own, *(["/tmp"] if "files" in plan.without else [])):
            self._rules.allow(path, _own_rights(plan))
        for grant in grants.listed(plan):
            self._allow(plan, grant)
        self._filter = seccomp.Filter(plan, unix_sockets_scoped=version >= landlock.ABI_UNIX_SOCKETS)
        syscalls.drop_privileges(plan.owner, plan.groups)
        grants.check_access(plan)
        syscalls.prctl(syscalls.PR_SET_CHILD_SUBREAPER, 1)

    def _allow(self, plan: wire.Plan, grant: grants.Grant) -> None:
        pending = [(grant.path, grant.open())]
        hidden = grants.hidden_in(plan, grant)
        while pending:
            path, descriptor = pending.pop()
            # Landlock has no rule that denies, so a folder that holds a private path is allowed piecemeal.
            if not any(view.within(each, [path]) for each in hidden):
                self._rules.allow_open(descriptor, _granted_rights(plan, grant))
                self._own += [path] if grant.writable else []
            elif path not in hidden and os.access(handle := f"/proc/self/fd/{descriptor}", os.R_OK | os.X_OK):
                for name in os.listdir(handle):
                    entry = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=descriptor)
                    pending.append((f"{path}/{name}", entry))
            os.close(descriptor)

    def spawn(self, program: str, argv: list[str], env: dict[str, str], stdio: Sequence[int]) -> int:
        ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        try:
            try:
                pid = os.fork()
            except OSError as error:
                raise CannotExecute(error.errno) from None
            if pid == 0:
                self._become(program, argv, env, stdio, theirs)
            theirs.close()
            report, listener = wire.receive_with_descriptor(ours, 1024)
            if listener is None:
                raise OSError(f"a job could not be confined: {report[1:].decode(errors='replace')}")
            # The socket closes on exec, so silence means that the program has started.
            if report := ours.recv(1024):
                os.close(listener)
                os.waitpid(pid, 0)
                raise CannotExecute(int(report[1:]))
            self.broker = Broker(listener, self.proc, self._own)
            return pid
        finally:
            ours.close()
            theirs.close()

    def _become(
        self,
        program: str,
        argv: Sequence[str],
        env: dict[str, str],
        stdio: Sequence[int],
        keeper: _socket.socket,
    ) -> NoReturn:
        try:
            try:
                os.setsid()
                for target, source in enumerate(stdio):
                    os.dup2(source, target)
                syscalls.block_signals(0)
                self._rules.enforce()
                keeper.sendmsg([_LISTENER], wire.passing(self._filter.load()))
            except OSError as error:
                keeper.send(_CANNOT_CONFINE + str(error).encode(errors="replace"))
            else:
                os.execve(program, list(argv), env)
        except OSError as error:
            keeper.send(_CANNOT_EXECUTE + str(error.errno).encode())
        finally:
            os._exit(126)

    def members(self) -> list[int]:
        return processes.descendants(self.proc, os.getpid())

    def kill(self) -> None:
        if self._leaf:
            self._leaf.kill()
        processes.kill_children(self.proc)

    def signal(self, number: int) -> None:
        processes.signal_descendants(self.proc, number)

    def shared_bytes(self) -> int:
        return 0

    def tidy(self) -> None:
        if self.broker:
            os.close(self.broker.listener)
            self.broker = None
