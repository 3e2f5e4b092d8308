"""What each tier is expected to hold. A back end for another system adds its rows here, and nowhere else."""

import sys
from collections.abc import Collection, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

import pytest

from moorage.confinement.interface import Backend

_SCOPED, SHIELDS_SOCKETS = False, False
if sys.platform == "linux":
    from moorage.confinement.linux import landlock

    _SCOPED = landlock.abi() >= landlock.ABI_SCOPES
    SHIELDS_SOCKETS = landlock.abi() >= landlock.ABI_UNIX_SOCKETS

TIERS = {"linux": ["namespaces", "landlock"], "darwin": ["seatbelt"], "win32": ["appcontainer"]}.get(
    sys.platform, []
)
"""Those of the system that this is."""

# The least that each control measures. A delegated cgroup raises `memory`, `cpu` and `processes`.
LEVELS = {
    "namespaces": {
        **dict.fromkeys(
            ("files", "network", "net_allowlist", "loopback", "ipc", "exec_written", "gpu", "processes"),
            "enforced",
        ),
        **dict.fromkeys(("memory", "disk"), "watched"),
        "cpu": "absent",
    },
    "landlock": {
        **dict.fromkeys(("files", "network", "loopback", "gpu"), "enforced"),
        "ipc": "enforced" if _SCOPED else "absent",
        **dict.fromkeys(("processes", "memory", "disk"), "watched"),
        **dict.fromkeys(("exec_written", "cpu", "net_allowlist"), "absent"),
    },
    "seatbelt": {
        **dict.fromkeys(
            ("files", "network", "net_allowlist", "loopback", "ipc", "exec_written", "gpu"), "enforced"
        ),
        **dict.fromkeys(("processes", "memory", "disk"), "watched"),
        "cpu": "absent",
    },
    "appcontainer": {
        **dict.fromkeys(
            ("files", "network", "net_allowlist", "loopback", "ipc", "processes", "memory", "cpu"), "enforced"
        ),
        "disk": "watched",
        **dict.fromkeys(("exec_written", "gpu"), "absent"),
    },
}

# What ordinary programs may want, and a tier cannot give. `Linux` is for a case made of Linux's own calls.
LACKS = {
    "namespaces": set(),
    "landlock": {
        *("own loopback", "own /tmp", "shared memory", "extended attributes", "own /proc"),
        *("CUDA", "idmapping", "read-only inside writable", "lodging"),
    },
    # A case wants `POSIX`, with its shell and calls, unless it is marked `any_system`.
    "appcontainer": {"POSIX", "Linux", "own loopback", "own /tmp", "own /proc", "memory folder", "guests"},
    "seatbelt": {
        "Linux",
        "own loopback",
        "own /tmp",
        "own /proc",
        "CUDA",
        "idmapping",
        "memory folder",
        "guests",
    },
}


def open_tier(
    tier: str, folder: Path, *, private: Sequence[Path] = (), without: Collection[str] = ()
) -> AbstractAsyncContextManager[Backend]:
    if tier == "seatbelt":
        from moorage.confinement.macos.backend import open_macos_backend

        assert set(without) <= {"cgroup"}, "nothing can be switched off in this tier"
        return open_macos_backend(folder, private=private)
    if tier == "appcontainer":
        from moorage.confinement.windows.backend import open_windows_backend

        assert set(without) <= {"cgroup"}, "nothing can be switched off in this tier"
        return open_windows_backend(folder, private=private)
    if tier not in TIERS:
        pytest.skip(f"this system has no {tier} tier")
    from moorage.confinement.linux.backend import open_linux_backend

    return open_linux_backend(folder, private=private, tiers=[tier], without=without)


def suited(request: pytest.FixtureRequest, tier: str) -> str:
    """Skip a case whose marks ask for more than the tier has."""
    if "POSIX" in LACKS[tier] and not request.node.get_closest_marker("any_system"):
        pytest.skip(f"the {tier} tier has no POSIX")
    for mark in request.node.iter_markers("control"):
        if LEVELS[tier][mark.args[0]] == "absent":
            pytest.skip(f"the {tier} tier does not hold {mark.args[0]}")
    for mark in request.node.iter_markers("wants"):
        if missing := LACKS[tier] & set(mark.args):
            pytest.skip(f"the {tier} tier has no {', '.join(missing)}")
    return tier
