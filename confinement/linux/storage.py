"""The steward's work: a seat's writable folders, from a job's inputs to the wipe after it."""

from __future__ import annotations

import errno
import os
import stat

from moorage.confinement import trees, workspace
from moorage.confinement.linux import mounts, view
from moorage.confinement.linux.wire import CHANGES_FILE, Plan
from moorage.confinement.posix import disk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

    from moorage.confinement.workspace import Found, Input

    Layers = tuple[tuple[str, int, int], ...]
    """Each layer's path, and the inode and ctime that tell it from an earlier one at that path."""
    State = tuple[workspace.Mark, list[str], dict[str, str]]

_IN_MEMORY = ("shm", "mqueue", "memory")
_MODES = {"work": 0o755, "home": 0o755, "memory": 0o700}


class Overlay:
    """A work folder that shows the layers themselves, and gathers what a job writes in `upper`."""

    def __init__(self, plan: Plan, layers: Sequence[str]) -> None:
        self._plan = plan
        self._layers = layers
        self._top = f"{plan.folder}/root{view.writable(plan)['work']}"
        self._folder = f"{plan.folder}/overlay"
        self._upper = f"{self._folder}/upper"
        self._placed: dict[str, workspace.Mark] = {}
        self._mount()

    def place(self, inputs: Iterable[Input]) -> None:
        self._placed = workspace.marks(self._upper, workspace.place(self._top, inputs, self._plan.owner))

    def changes(self) -> Iterator[Found]:
        return workspace.find_changes(self._upper, self._placed, self._was_folder)

    def reset(self) -> None:
        self._placed = {}
        if not _is_pristine(self._upper, self._state):
            self.close()
            self._mount()

    def close(self) -> None:
        mounts.unmount(self._top)
        trees.remove(self._folder)

    def _was_folder(self, path: str) -> bool:
        if path in self._placed:
            return stat.S_ISDIR(self._placed[path][0])
        return any(os.path.isdir(f"{layer}/{path}") for layer in self._layers)

    def _mount(self) -> None:
        trees.remove(self._folder)
        os.makedirs(f"{self._folder}/spare")
        os.mkdir(self._upper, 0o755)
        if self._plan.owner:
            os.chown(self._upper, *self._plan.owner)
        # Without these attributes the mount succeeds, and replacing a folder of the layers then fails.
        os.setxattr(f"{self._folder}/spare", "user.moorage", b"")
        # Descriptors stand in for paths, whose commas, colons and length the options could not carry.
        opened: list[int] = []
        try:
            for path in (self._upper, f"{self._folder}/spare", *reversed(self._layers)):
                opened.append(os.open(path, os.O_PATH | os.O_DIRECTORY))
            upper, spare, *lower = (f"/proc/self/fd/{descriptor}" for descriptor in opened)
            options = f"userxattr,volatile,upperdir={upper},workdir={spare},lowerdir={':'.join(lower)}"
            if len(options) >= os.sysconf("SC_PAGESIZE"):
                raise OSError(errno.E2BIG, "too many layers for one overlay")
            mounts.mount("overlay", self._top, "overlay", mounts.writable_flags(self._plan), options)
        finally:
            for descriptor in opened:
                os.close(descriptor)
        past = workspace.past_ns()
        os.utime(self._top, ns=(past, past))
        self._state = _state(self._upper)


class Storage:
    def __init__(self, plan: Plan) -> None:
        """Take the folders as they are now for clean: what they hold is where tools are mounted.

        Those mounts, and those of shares, are only in the jobs' root. From here each is an empty folder.
        So are `work` and `home` where a lasting workspace takes their place, which keeps it from any wipe.
        """
        self._plan = plan
        self._layers: Layers = ()
        self._copied = workspace.CopiedWorkspace(f"{plan.folder}/work", plan.owner)
        self._overlay: Overlay | None = None
        self._given_bytes = 0
        self._time_ns = workspace.past_ns()
        self._clean: dict[str, State] = {}
        self._fixtures = {name: _entries(f"{plan.folder}/{name}") for name in view.writable(plan)}
        for name in view.writable(plan):
            if plan.owner:
                os.chown(f"{plan.folder}/{name}", *plan.owner)
            self._restore(name)

    def prepare(self, layers: Layers, inputs: Sequence[Input], metered: bool) -> None:
        if layers != self._layers:
            self._use_layers([path for path, _, _ in layers])
            self._layers = layers
        (self._overlay or self._copied).place(inputs)
        self._given_bytes = 0
        if metered:
            self._given_bytes = self.measure()

    def measure(self) -> int:
        """The disk that the job has taken, beyond its inputs. The job may be running."""
        names = [name for name in self._clean if name not in _IN_MEMORY]
        if self._overlay:
            names.append("overlay/upper")
        paths = [f"{self._plan.folder}/{name}" for name in names]
        if self._plan.workspace:
            paths.append(self._plan.workspace)
        return sum(map(disk_usage, paths)) - self._given_bytes

    def collect(self) -> bool:
        """Write down the job's changes for the node. Return whether there are any."""
        changes = (self._overlay or self._copied).changes()
        if (first := next(changes, None)) is None:
            return False
        with open(f"{self._plan.folder}/{CHANGES_FILE}", "wb") as file:
            for group in ([first], changes):
                file.writelines(os.fsencode("".join(f"{field}\0" for field in each)) for each in group)
        return True

    def wipe(self) -> None:
        """A folder that is clean is not touched, so that the keeper can come to trust its ctime."""
        trees.remove(f"{self._plan.folder}/{CHANGES_FILE}")
        (self._overlay or self._copied).reset()
        for name, clean in self._clean.items():
            path = f"{self._plan.folder}/{name}"
            if not _is_pristine(path, clean):
                if name != "work":
                    self._empty(path, self._fixtures[name])
                self._restore(name)

    def _empty(self, folder: str, fixtures: dict[str, str]) -> None:
        """A job cannot touch a mount point, but it can replace a link to a tool."""
        links = {name: target for name, target in fixtures.items() if target}
        trees.empty(folder, keep=fixtures.keys() - links)
        for name, target in links.items():
            os.symlink(target, f"{folder}/{name}")

    def _restore(self, name: str) -> None:
        trees.restore_folder(f"{self._plan.folder}/{name}", _MODES.get(name, 0o1777), self._time_ns)
        self._clean[name] = _state(f"{self._plan.folder}/{name}")

    def _use_layers(self, layers: list[str]) -> None:
        if self._overlay:
            self._overlay.close()
            self._overlay = None
        if layers and self._plan.namespaces and "overlay" not in self._plan.without:
            try:
                self._overlay = Overlay(self._plan, layers)
            except OSError:
                pass  # The seat's folder is on NFS or on an overlay, say. A copy does the same, slowly.
            else:
                layers = []
        self._copied.use_layers(layers)
        self._restore("work")


def _entries(folder: str) -> dict[str, str]:
    """Each name, with its target if it is a link."""
    with os.scandir(folder) as entries:
        return {entry.name: os.readlink(entry) if entry.is_symlink() else "" for entry in entries}


def _state(folder: str) -> State:
    return workspace.mark(os.lstat(folder)), trees.attributes(folder), _entries(folder)


def _is_pristine(folder: str, clean: State) -> bool:
    """The ctime alone would miss a change made within the clock tick of the last wipe."""
    return workspace.mark(os.lstat(folder)) == clean[0] and _state(folder) == clean


def disk_usage(top: str) -> int:
    return disk.usage(top, _open_folder)


def _open_folder(name: str, parent: int) -> tuple[int, list[str]]:
    folder = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        path = f"/proc/self/fd/{folder}"
        if not os.access(path, os.R_OK | os.X_OK, effective_ids=True):
            os.chmod(path, stat.S_IMODE(os.fstat(folder).st_mode) | 0o500)
        return folder, os.listdir(path)
    except OSError:
        os.close(folder)
        raise
