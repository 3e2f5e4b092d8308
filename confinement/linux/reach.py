"""What the node can tell, with no sandbox, about the paths that its jobs could reach."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path

from moorage.confinement import trees
from moorage.confinement.interface import GrantError, Policy
from moorage.confinement.linux import view, wire
from moorage.confinement.posix.grants import check_path

_KERNELS = ("/proc", "/sys", "/dev", "/moorage")
_JOBS_OWN = ("/tmp", "/var/tmp", "/dev/shm")


def check_shares(policy: Policy, private: Sequence[str], *, namespaces: bool) -> None:
    """Refuse by name alone. What is on the disk may change, so the seat checks that as it opens each."""
    for path in (*policy.read, *policy.write):
        check_path(path)
        if path == "/" or any(view.within(own, [path]) for own in _JOBS_OWN):
            raise GrantError(f"{path} would cover a job's own temporary files. Share a folder inside it.")
        if view.within(path, _KERNELS) and not view.within(path, _JOBS_OWN):
            raise GrantError(f"{path} cannot be shared: a job has its own /{path.split('/')[1]}.")
        if view.within(path, tuple(private)):
            raise GrantError(f"{path} is private to Moorage, and cannot be shared.")
        if not namespaces and path not in policy.write and view.within(path, policy.write):
            raise GrantError(f"{path} lies in a writable share, where Landlock cannot keep it read-only.")


def finds_program(plan: wire.Plan, name: str) -> bool:
    folders = [folder for folder in plan.env["PATH"].split(":") if folder.startswith("/")]
    candidates = [name] if "/" in name else [f"{folder}/{name}" for folder in folders]
    present = [path for path in candidates if os.path.isfile(path) and path.startswith("/")]
    if not present:
        return False
    shown, links = view.readable(plan)
    for path in present:
        followed: dict[str, str] = {}
        real = Path(view.resolve(path, followed))
        if not view.within(str(real), shown) or view.within(str(real), plan.private):
            continue
        steps = [real, *real.parents]
        if plan.namespaces:
            # A link that is not shown leads nowhere, and the folders above a tool are made up and open.
            if not all(link in links or view.within(link, shown) for link in followed):
                continue
            steps = [step for step in steps if view.within(str(step), shown)]
        if all(may_execute(step, plan.owner) for step in steps):
            return True
    return False


def may_execute(path: Path, owner: tuple[int, int] | None) -> bool:
    """Or, for a folder, pass through. An access list is taken to be there for the jobs' user."""
    if not owner:
        return os.access(path, os.X_OK)
    status = path.stat()
    if status.st_uid == owner[0]:
        return bool(status.st_mode & stat.S_IXUSR)
    named = status.st_gid == owner[1] or "system.posix_acl_access" in trees.attributes(str(path))
    return bool(status.st_mode & (stat.S_IXOTH | stat.S_IXGRP * named))
