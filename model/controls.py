"""What a node's sandbox was measured to hold."""

from typing import Literal

from attrs import frozen

Level = Literal["enforced", "watched", "absent"]

CONTROLS = {
    "files": "reads only its inputs and the node's tools, and writes only its own folders",
    "network": "reaches no other machine",
    "net_allowlist": "reaches granted hosts, and no others, through the proxy",
    "loopback": "cannot reach what listens on the node's loopback",
    "ipc": "cannot signal or trace the node's processes, or reach their sockets and shared memory",
    "exec_written": "with --no-exec-written, cannot execute a file that it can write",
    "gpu": "sees only the GPUs granted to it",
    "processes": "starts a bounded number of processes, and none outlives it",
    "memory": "is held to --memory",
    "cpu": "is held to --cpus",
    "disk": "is held to --disk",
}

# No job is placed on a node that does not enforce these.
ALWAYS_REQUIRED = ("files", "network")


@frozen
class Control:
    level: Level
    detail: str


@frozen
class Measurement:
    """The probe's findings on one machine."""

    tier: str
    """The mechanism in use: `namespaces` or `landlock` on Linux, `none` where nothing can be confined."""
    controls: dict[str, Control]
    """One entry for each name in CONTROLS."""
    advice: str = ""
    """Where a stronger tier is out of reach: the cause, and the narrowest change that would allow it."""
