"""Why a job failed: what is known, and what its last words suggest."""

import re

from moorage.model.jobs import Outcome, Spec
from moorage.model.units import format_duration, format_size

_CLUES = [
    (
        r"Network is unreachable|name resolution|Could not resolve|Name or service not known"
        r"|EAI_AGAIN|ENOTFOUND",
        "it tried to use the network; add --allow-net HOST, and use a program that honours https_proxy",
    ),
    (
        r"Read-only file system|EROFS",
        "it tried to write outside its own folders; use the current folder and -o, or add --allow-write",
    ),
    (
        r"externally-managed-environment",
        "pip may not install into the node's Python; use --setup, or have the job make a virtual environment",
    ),
    (
        r"No module named|Cannot find module",
        "it lacks a library or a file of yours; install it with --setup, or send it with -i",
    ),
    (
        r"No such file or directory|ENOENT|can't open|cannot open|not found",
        "it wanted a file that was not sent; add -i PATH, and see what travels with --dry-run",
    ),
    (
        r"Permission denied|Operation not permitted|EACCES",
        "the sandbox refused it something outside its own folders; send it with -i, or add --allow-read",
    ),
    (r"MemoryError|Cannot allocate memory|bad_alloc", "it ran out of memory; raise --memory"),
    (r"No space left on device", "it ran out of disk; raise --disk, or free space on the node"),
]


def cause(spec: Spec, outcome: Outcome) -> tuple[str, str]:
    """What is known to have happened, and what would help, if anything is known to."""
    needs = spec.needs
    match outcome.reason:
        case "exit":
            return f"it exited with code {outcome.exit_code}", ""
        case "timeout" if spec.timeout_seconds:
            return f"it ran past its --timeout of {format_duration(spec.timeout_seconds)}", "raise --timeout"
        case "out_of_memory":
            limit = (
                f"its --memory of {format_size(needs.memory_bytes)}" if needs.memory_bytes else "the node had"
            )
            return f"it used more memory than {limit}", "raise --memory"
        case "out_of_disk":
            return f"it wrote more than its --disk of {format_size(needs.disk_bytes)}", "raise --disk"
        case "cannot_execute" if outcome.exit_code == 127:
            return outcome.detail, "check the name; a program of your own is named by its path, like ./script"
        case "cannot_execute" if not spec.exec_written:
            return (
                outcome.detail,
                "--no-exec-written forbids running the job's own files; name an interpreter",
            )
        case "cannot_execute":
            return outcome.detail, "check that it is a program, and executable (chmod +x)"
        case "node_memory":
            return outcome.detail, "say what it needs with --memory, so that it goes where there is room"
        case "node_lost" | "node_fault" | "evicted":
            return outcome.detail, "`moorage retry` runs it again"
    return outcome.detail or outcome.reason.replace("_", " "), ""


def guess(stderr: str) -> tuple[str, str]:
    """A guess at the grant or input that was missing, and the last line that holds a clue to it."""
    for line in reversed(stderr.splitlines()):
        for pattern, meaning in _CLUES:
            if re.search(pattern, line):
                return meaning, line.strip()[:300]
    return "", ""
