"""Run Podman with a world of its own: its state is in memory, and its processes in a PID namespace.

So no two containers share a lock or a store, nothing of the user's own Podman is read or touched, and all
that it starts dies with the steward. The root is an overlay that the steward mounts, whose upper folder is
an ordinary one: it can be measured, and it lasts however the node ends.
"""

from __future__ import annotations

import os
import resource

from moorage.confinement import trees
from moorage.confinement.linux import mounts, processes, shares, syscalls, view
from moorage.confinement.linux.mounts import INERT, NODEV, NOSUID, READ_ONLY, mount
from moorage.confinement.linux.storage import disk_usage
from moorage.guests.container.inside import users
from moorage.guests.container.inside.plan import (
    CAPABILITIES,
    ENGINE_TASKS,
    HOST_NAME,
    IDS,
    KIT,
    TOP,
    Plan,
    csv_line,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# Podman needs this folder to itself in any case, for its locks. Paths in it are short and plain.
STAGE = "/dev/shm"
STATE = f"{STAGE}/engine"
DISK = "disk"
"""In a workspace, or else in the guest's folder: what has been written to the root."""

_VIEW, _ROOT, _DOOR = f"{STAGE}/view", f"{STAGE}/root", f"{STAGE}/door"
_SETTINGS = {
    "containers.conf": """
        [containers]
        base_hosts_file = "none"
        default_sysctls = []
        label = false
        [engine]
        cgroup_manager = "cgroupfs"
        events_logger = "none"
        hooks_dir = []
    """,
    "storage.conf": f'[storage]\ndriver = "vfs"\nrunroot = "{STATE}/run"\ngraphroot = "{STATE}/store"\n',
    "registries.conf": "",
    ".config/containers/mounts.conf": "",
}


class Podman:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        if plan.cgroup:
            syscalls.write(f"{plan.cgroup}/steward/cgroup.procs", "0")
        idmapped = shares.Shares(plan, idmap=True) if shares.may_idmap(plan) else None
        users.begin(plan)
        # A mount of its own, so that no `..` leads from it to the machine's files.
        self.cgroup = shares.clone_tree(os.open(plan.cgroup, os.O_PATH)) if plan.cgroup else None
        granted = idmapped or shares.Shares(plan, idmap=False)
        self._stage(granted)
        self._command = self._run_command(granted.targets)
        users.finish(plan)
        self._mount_root()
        self.door = _DOOR

    def start(self, log: int) -> int:
        return start_apart(lambda: self._execute(log))

    def measure(self) -> int:
        folders = [f"{_VIEW}{view.WORK}", f"{_VIEW}{view.HOME}", f"{STAGE}/tmp", f"{STAGE}/{DISK}/upper"]
        return sum(map(disk_usage, folders))

    def end(self, pid: int) -> None:
        os.kill(pid, processes.SIGKILL)
        os.waitpid(pid, 0)

    def _stage(self, granted: shares.Shares) -> None:
        plan, own = self._plan, mounts.writable_flags(self._plan)
        assert plan.workspace
        wanted = {
            f"{STAGE}/image": (plan.source, READ_ONLY | NOSUID | NODEV),
            f"{STAGE}/{DISK}": (f"{plan.workspace}/{DISK}", NOSUID | NODEV),
            f"{STAGE}/tmp": (f"{plan.folder}/tmp", own),
            _VIEW + KIT: (plan.kit, READ_ONLY | NOSUID | NODEV),
            _VIEW + view.WORK: (f"{plan.workspace}/work", own),
            _VIEW + view.HOME: (f"{plan.workspace}/home", own),
        }
        opened = {target: os.open(source, os.O_PATH) for target, (source, _) in wanted.items()}
        prepare_stage()
        os.mkdir(_VIEW)
        mount("tmpfs", _VIEW, "tmpfs", NOSUID | NODEV, "mode=755")
        granted.make_mount_points(_VIEW)
        for target, descriptor in opened.items():
            mounts.bind(f"/proc/self/fd/{descriptor}", target, wanted[target][1])
            os.close(descriptor)
        user, group = plan.owner or (0, 0)
        for path, options in (_VIEW + view.MEMORY, "size=16m,nr_inodes=4096"), (_DOOR, "size=4k,nr_inodes=2"):
            os.mkdir(path)
            mount("tmpfs", path, "tmpfs", INERT, f"{options},mode=700,uid={user},gid={group}")
        os.mkdir(f"{_VIEW}{TOP}/etc")
        for path, content in plan.files.items():
            with open(_VIEW + path, "xb") as file:
                file.write(content)
        mounts.restrict(_VIEW, READ_ONLY, 0)
        granted.attach(_VIEW)

    def _mount_root(self) -> None:
        upper, spare = f"{STAGE}/{DISK}/upper", f"{STAGE}/{DISK}/spare"
        trees.remove(spare)
        for path in (upper, spare):
            os.makedirs(path, exist_ok=True)
        options = f"userxattr,lowerdir={STAGE}/image,upperdir={upper},workdir={spare}"
        try:
            # Without these attributes the mount succeeds, and replacing a folder of the image then fails.
            os.setxattr(spare, "user.moorage", b"")
            os.mkdir(_ROOT)
            mount("overlay", _ROOT, "overlay", NODEV, options + ("" if self._plan.lasting else ",volatile"))
        except OSError as error:
            cause = f"the node's home cannot hold an overlay ({error.strerror})"
            raise OSError(f"{cause}; put it on ext4, XFS or Btrfs") from None

    def _run_command(self, shared: list[str]) -> list[str]:
        plan = self._plan
        binds = {TOP: _VIEW + TOP, "/tmp": f"{STAGE}/tmp"}
        binds |= {f"{plan.entry}/kit": _VIEW + KIT, f"{plan.entry}/door": _DOOR}
        if not plan.exec_written:
            binds["/var/tmp"] = f"{STAGE}/tmp"
        # As in a host seat, the folders above a share in /tmp can be neither renamed nor filled.
        frames = ["/".join(path.split("/")[:3]) for path in shared if path.startswith("/tmp/")]
        # Each is named, though its parent's mount brings it: crun makes all in a read-only mount read-only.
        binds |= {path: _VIEW + path for path in (view.WORK, view.HOME, view.MEMORY, *frames, *shared)}
        options = [f"--mount={_bind_option(source, target)}" for target, source in binds.items()]
        # A namespace of its own keeps the engine out of the container's count of processes.
        ids = f"0:0:{IDS if plan.ids else 1}"
        memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
        return [
            *(*plan.engine, "run", "--network=none", "--ipc=private", f"--shm-size={memory_bytes // 2}"),
            *(f"--uidmap={ids}", f"--gidmap={ids}", "--cgroupns=host", "--pids-limit=-1"),
            "--cgroups=disabled" if plan.engine[-1].endswith("crun") else "--cgroups=no-conmon",
            *("--cap-drop=all", f"--cap-add={','.join(CAPABILITIES)},SETPCAP,SYS_PTRACE"),
            *("--security-opt=no-new-privileges", "--security-opt=mask=/sys/fs/cgroup"),
            *(f"--hostname={HOST_NAME}", f"--add-host={HOST_NAME}:127.0.0.1", "--passwd=false"),
            "--http-proxy=false",  # Podman has the node's, for a pull, and they may hold a password.
            *("--log-driver=none", "--systemd=false", "--env=LC_ALL=C", "--env=TZ=UTC0"),
            *(() if plan.exec_written else ("--read-only", "--read-only-tmpfs=false")),
            *(*options, "--rootfs", _ROOT, *plan.keeper),
        ]

    def _execute(self, log: int) -> None:
        # It bounds the container's users together. The keeper sets the exact limit, which is each user's.
        _, most = resource.getrlimit(resource.RLIMIT_NPROC)
        limit = self._plan.max_processes + ENGINE_TASKS
        limit = limit if most == resource.RLIM_INFINITY else min(limit, most)
        resource.setrlimit(resource.RLIMIT_NPROC, (limit, limit))
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.execve(self._command[0], self._command, environment(self._plan))


def prepare_stage() -> None:
    # Bounded, for tenants can write to the files that Podman mounts from here, such as /etc/hosts.
    mount("tmpfs", STAGE, "tmpfs", NOSUID | NODEV, "mode=1777,size=32m")
    # The keeper makes the container's cgroups. The runtime would make others, beside the node's own.
    if os.path.ismount("/sys/fs/cgroup"):
        mounts.restrict("/sys/fs/cgroup", READ_ONLY, mounts.AT_RECURSIVE)


def environment(plan: Plan) -> dict[str, str]:
    """Write Podman's settings, and name them. The last three are what `podman unshare` tells a child."""
    os.makedirs(f"{STATE}/.config/containers", 0o700, exist_ok=True)
    os.chmod(STATE, 0o711)
    for name, text in _SETTINGS.items():
        with open(f"{STATE}/{name}", "wb") as file:
            file.write(text.encode())
    return {
        **plan.engine_env,
        **dict.fromkeys(("HOME", "XDG_RUNTIME_DIR"), STATE),
        "CONTAINERS_CONF": f"{STATE}/containers.conf",
        "CONTAINERS_STORAGE_CONF": f"{STATE}/storage.conf",
        "CONTAINERS_REGISTRIES_CONF": f"{STATE}/registries.conf",
        "GOMAXPROCS": "2",
        "_CONTAINERS_USERNS_CONFIGURED": "done",
        "_CONTAINERS_ROOTLESS_UID": str(plan.user_ids[0]),
        "_CONTAINERS_ROOTLESS_GID": str(plan.user_ids[1]),
    }


def start_apart(work: Callable[[], None]) -> int:
    """Fork the first process of a new PID namespace. Killing it kills all that `work` starts."""
    syscalls.call("unshare", syscalls.CLONE_NEWPID)
    if pid := os.fork():
        return pid
    code = 1
    try:
        syscalls.prctl(syscalls.PR_SET_PDEATHSIG, processes.SIGKILL)
        syscalls.call("unshare", syscalls.CLONE_NEWNS)
        mount("proc", "/proc", "proc", INERT)
        work()
        code = 0
    except OSError as error:
        os.write(2, f"{error}\n".encode(errors="replace"))
    finally:
        os._exit(code)


def _bind_option(source: str, target: str) -> str:
    """The runtime sets a mount's flags afresh, so they are named again."""
    flags = os.statvfs(source).f_flag
    fields = ["type=bind", f"src={source}", f"dst={target}", "nosuid", "nodev"]
    fields += ["ro"] * bool(flags & os.ST_RDONLY) + ["noexec"] * bool(flags & os.ST_NOEXEC)
    return csv_line(*fields)
