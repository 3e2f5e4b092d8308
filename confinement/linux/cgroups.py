"""Where a back end's cgroups go, and with which controllers. Only the v2 hierarchy is ever touched.

OWN/moorage-self                     this process, where OWN had to be emptied to hand controllers down
OWN/moorage-HASH/SEAT/steward        a seat's steward
OWN/moorage-HASH/SEAT/a, b           in turn, its job and its keeper
"""

import os
import re
import select
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from moorage.confinement.linux.leaf import counter, cpu_max

_WANTED = ("cpu", "memory", "pids")
_SELF = "moorage-self"
_CALL_SECONDS = 30
_MOVE_SECONDS = 3
_FIRST_PID_NAMESPACE = 0xEFFFFFFC  # The kernel's PROC_PID_INIT_INO.
_EMPTY_SECONDS = 10


@frozen
class Cgroup:
    path: Path
    controllers: tuple[str, ...]
    """Those that it hands down to its children."""

    def make_child(self, name: str) -> "Cgroup":
        child = self.path / name
        child.mkdir()
        if self.controllers:
            _enable(child, self.controllers)
        return Cgroup(child, self.controllers)

    def make_seat(self, name: str, owner: tuple[int, int] | None, max_tasks: int | None) -> Path:
        seat = self.make_child(name).path
        (seat / "steward").mkdir()
        if "pids" in self.controllers and max_tasks is not None:
            (seat / "pids.max").write_text(str(max_tasks))
        if owner:
            # A move between two cgroups takes the right to write to the one above them both.
            for path in (seat, seat / "cgroup.procs"):
                os.chown(path, *owner)
        return seat


def hierarchy() -> tuple[Path, Path] | None:
    """Where cgroup v2 is mounted, and this process's own folder in it."""
    if (found := _locate("self")) is None:
        return None
    top, folder = found
    return top, folder.parent if folder.name == _SELF else folder


def was_throttled(pid: int, cpus: float) -> bool:
    """Whether the kernel has held a process back, in a cgroup that is limited to just so many CPUs."""
    if (found := _locate(str(pid))) is None:
        return False
    top, folder = found
    for each in (folder, *folder.parents):
        with suppress(OSError):  # It has no cpu controller, or has gone.
            if each.is_relative_to(top) and (each / "cpu.max").read_text().strip() == cpu_max(cpus):
                return counter((each / "cpu.stat").read_bytes(), b"nr_throttled") > 0
    return False


def _locate(process: str) -> tuple[Path, Path] | None:
    try:
        memberships = Path("/proc", process, "cgroup").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return None
    own = next((Path(line[3:]) for line in memberships if line.startswith("0::")), None)
    for line in Path("/proc/self/mountinfo").read_text(errors="surrogateescape").splitlines():
        before, _, after = line.partition(" - ")
        if own and after.startswith("cgroup2 "):
            root, point = (re.sub(r"\\(\d{3})", lambda m: chr(int(m[1], 8)), x) for x in before.split()[3:5])
            if ".." not in own.parts and own.is_relative_to(root):
                folder = point / own.relative_to(root)
                if (folder / "cgroup.procs").exists():
                    return Path(point), folder
    return None


def claim(name: str) -> Cgroup | None:
    """This process's own cgroup, if cgroups can be made beneath it. It blocks."""
    if (found := hierarchy()) is None:
        return None
    top, own = found
    claimed = _take(own)
    could_gain = claimed is None or (not claimed.controllers and _listed(top / "cgroup.controllers"))
    if could_gain and (scope := _ask_systemd(name)):
        return _take(scope)
    return claimed


def remove(path: Path) -> None:
    """Kill all that is in a cgroup, and remove it with those beneath it. It blocks."""
    if not path.exists():
        return
    with open(path / "cgroup.events", "rb", buffering=0) as events:
        changed = select.poll()
        changed.register(events, select.POLLPRI)
        deadline = time.monotonic() + _EMPTY_SECONDS
        while b"populated 1" in os.pread(events.fileno(), 256, 0) and time.monotonic() < deadline:
            (path / "cgroup.kill").write_text("1")
            changed.poll(100)
    for folder, _, _ in os.walk(path, topdown=False):
        os.rmdir(folder)


def _take(own: Path) -> Cgroup | None:
    if not (os.access(own, os.W_OK) and os.access(own / "cgroup.procs", os.W_OK)):
        return None
    offered = _listed(own / "cgroup.controllers")
    if offered != _listed(own / "cgroup.subtree_control"):
        # A cgroup hands controllers down only while it holds no process, and no other is ours to move.
        with suppress(OSError):
            if set((own / "cgroup.procs").read_text().split()) <= {str(os.getpid())}:
                (own / _SELF).mkdir(exist_ok=True)
                (own / _SELF / "cgroup.procs").write_text("0")
                _enable(own, offered)
    return Cgroup(own, _listed(own / "cgroup.subtree_control"))


def is_beside_systemd() -> bool:
    """Whether a process id means the same to both. If not, systemd would move some other process."""
    try:
        if os.stat("/proc/self/ns/pid").st_ino == _FIRST_PID_NAMESPACE:
            return True
        return (
            os.readlink("/proc/self") == str(os.getpid()) and Path("/proc/1/comm").read_text() == "systemd\n"
        )
    except OSError:
        return False


def _ask_systemd(name: str) -> Path | None:
    """Have this process moved to a scope of its own, with controllers delegated to it."""
    if "SLURM_JOB_ID" in os.environ:  # That would take it out of its allocation.
        return None
    if not (os.path.isdir("/run/systemd/system") and is_beside_systemd()):
        return None
    if not (busctl := shutil.which("busctl")):
        return None
    # The scope lasts as long as the process, so it must not carry the name by which a back end is swept.
    unit = f"moorage-node-{os.urandom(6).hex()}.scope"
    command = [
        *(busctl, "--system" if os.geteuid() == 0 else "--user", "call", "org.freedesktop.systemd1"),
        *("/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager", "StartTransientUnit"),
        *("ssa(sv)a(sa(sv))", unit, "fail", "4", "PIDs", "au", "1", str(os.getpid())),
        *("Description", "s", f"Moorage's sandboxes ({name})"),
        *("Delegate", "b", "true", "CollectMode", "s", "inactive-or-failed", "0"),
    ]
    asked = time.monotonic()
    try:
        subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_CALL_SECONDS, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    # The call only queues the move, which can fail unannounced. A systemd that answered slowly gets longer.
    now = time.monotonic()
    deadline = now + min(_MOVE_SECONDS + 20 * (now - asked), _CALL_SECONDS)
    while time.monotonic() < deadline:
        if (found := hierarchy()) and found[1].name == unit:
            return found[1]
        time.sleep(0.005)
    return None


def _listed(path: Path) -> tuple[str, ...]:
    words = path.read_text().split()
    return tuple(name for name in _WANTED if name in words)


def _enable(cgroup: Path, controllers: tuple[str, ...]) -> None:
    (cgroup / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))
