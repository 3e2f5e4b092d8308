"""What is said to sbatch, squeue and scancel, and what their answers mean."""

import math
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from moorage.model.errors import FieldError
from moorage.model.pools import Pool

RUNNING = "RUNNING"
OVER = frozenset(
    {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY"}
    | {"PREEMPTED", "TIMEOUT"}
)
"""In any other state, known here or not, a job is still there."""

_ONE_NODE = "an allocation is one node, and --max-nodes says how many there are"
_TRACKED = "Moorage could not keep track of the allocation"
_OWN_OPTIONS = {
    "time t": "give --time-limit before the --",
    **dict.fromkeys(("output o", "error e", "chdir D"), "give --output-folder before the --"),
    **dict.fromkeys(("nodes N", "ntasks n", "array a"), _ONE_NODE),
    **dict.fromkeys(("job-name J", "clusters M", "wait W", "quiet Q", "input i", "version V"), _TRACKED),
    **dict.fromkeys(("wrap", "requeue", "signal", "uid", "test-only", "help h", "usage"), _TRACKED),
}
_RESOURCES = {
    "cpus": ("cpus-per-task c",),
    "memory_bytes": ("mem", "mem-per-cpu", "mem-per-gpu"),
    "gpus": ("gres", "gpus G", "gpus-per-node", "gpus-per-task"),
}
_SWITCHES = "hHOQsvVW"
"""The short options that take no value, so that another may follow in the same word."""

_HOPELESS = re.compile(
    r"Partition(TimeLimit|NodeLimit|Config)|BadConstraints|DependencyNeverSatisfied|MaxMemPerLimit"
    r"|Invalid(Account|QOS)|(Account|QOS)NotAllowed|QOSMin\w+|\w+Per(Job|Node)(Limit)?"
)

_KEPT = (
    *("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS"),
    *("SLURM_JWT", "SLURM_SACK_SOCKET", "SLURM_SACK_KEY", "SLURM_SACK_JWKS"),
)
"""By these Slurm's commands find their cluster, and prove who runs them."""
_DROPPED = (
    *("MOORAGE_", "SLURM_", "SQUEUE_", "SCANCEL_", "SBATCH_ARRAY_INX", "SBATCH_CLUSTERS", "SBATCH_ERROR"),
    *("SBATCH_INPUT", "SBATCH_SIGNAL", "SBATCH_WAIT"),
)


def _is_one_of(word: str, spellings: str) -> bool:
    """sbatch takes any start of a long option that is unique."""
    long, _, short = spellings.partition(" ")
    if word.startswith("--"):
        return long.startswith(word[2:].partition("=")[0])
    letters = re.match(rf"-([{_SWITCHES}]*.?)", word)
    return bool(short and letters and short in letters[1])


def check_options(pool: Pool) -> None:
    for before, word in zip(("", *pool.sbatch), pool.sbatch, strict=False):
        is_value = before.startswith("-") and "=" not in before
        if word in ("-", "--", ":") or not (word.startswith("-") or is_value):
            raise FieldError("sbatch", f"{word[:80]!r} is not an option of sbatch; Moorage writes the script")
        for spellings, instead in _OWN_OPTIONS.items():
            if _is_one_of(word, spellings):
                raise FieldError("sbatch", f"leave out sbatch's {word[:80]}: {instead}")
        for name, options in _RESOURCES.items():
            if getattr(pool, name) and any(_is_one_of(word, each) for each in options):
                flag = name.removesuffix("_bytes")
                raise FieldError("sbatch", f"give --{flag} or sbatch's {word[:80]}, not both")


def may_bring_gpus(pool: Pool) -> bool:
    return any("gpu" in word or word.startswith(("-G", "--exclusive")) for word in pool.sbatch)


def environment(own: Mapping[str, str]) -> dict[str, str]:
    """Less Moorage's tokens, the facts of a job that the coordinator itself may run in, and the variables
    that would hide jobs from squeue or change what scancel does."""
    return {name: value for name, value in own.items() if name in _KEPT or not name.startswith(_DROPPED)}


def sbatch(pool: Pool, job_name: str, output: str, *, trial: bool = False) -> list[str]:
    """The script comes on stdin. Without --ignore-pbs, sbatch would obey a `#PBS` line anywhere in it."""
    return [
        *("sbatch", "--test-only" if trial else "--parsable", "--ignore-pbs", "--no-requeue", "--nodes=1"),
        *(f"--job-name={job_name}", f"--time={round(pool.seconds / 60)}", "--chdir=/"),
        f"--output={_literally(output)}",
        *([f"--cpus-per-task={pool.cpus}"] if pool.cpus else []),
        *([f"--mem={math.ceil(pool.memory_bytes / (1 << 20))}M"] if pool.memory_bytes else []),
        *([f"--gres=gpu:{pool.gpus}"] if pool.gpus else []),
        *pool.sbatch,
    ]


def _literally(path: str) -> str:
    """A backslash anywhere turns Slurm's `%` patterns off."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")


def script(pool: Pool, program: Sequence[str], commission: str) -> str:
    """`commission` is one line of JSON. It holds the join code, so it reaches the node on stdin. Bash is the
    shell because `module` is a function that only bash inherits."""
    lines = ["#!/bin/bash", "SECONDS=0"]  # sbatch reads no #SBATCH line after the first command.
    if pool.prepare:
        commands = shlex.quote(pool.prepare.replace("\r\n", "\n"))
        lines.append(f'eval {commands} || {{ echo "--prepare failed with exit code $?" >&2; exit 1; }}')
    node = shlex.join([pool.program] if pool.program else program)
    return "\n".join([*lines, f"exec {node} pool node --elapsed \"$SECONDS\" <<'END'", commission, "END", ""])


def job_of(said: str) -> str:
    """From the answer of `sbatch --parsable`, to which a site may add lines."""
    found = re.findall(r"^([0-9]{1,20})(?:;\S+)?$", said, re.MULTILINE)
    return found[-1] if found else ""


class Sighting(NamedTuple):
    job: str
    state: str
    seconds_left: float | None = None
    host: str = ""
    reason: str = ""


def squeue(uid: int, job_names: Iterable[str]) -> list[str]:
    """By name, since an id that Slurm has forgotten is an error, and one that sbatch never told is lost."""
    chosen = f"--user={uid}", f"--name={','.join(job_names)}"
    return ["squeue", "--noheader", "--all", "--states=all", *chosen, "--format=%j|%i|%T|%L|%N|%r"]


def sightings(said: str) -> dict[str, list[Sighting]]:
    """By the job's name. If sbatch's own retry made two, the one that is most alive comes first."""
    found: dict[str, list[Sighting]] = {}
    for line in said.splitlines():
        if match := re.fullmatch(r"([^|]+)\|([0-9]+)\|(\w+)\|([^|]*)\|([^|]*)\|(.*)", line.strip()):
            name, job, state, left, host, reason = match.groups()
            each = Sighting(job, state, _seconds(left), host[:100], "" if reason == "None" else reason[:200])
            found.setdefault(name, []).append(each)
    return {
        name: sorted(jobs, key=lambda each: (each.state in OVER, each.state != RUNNING))
        for name, jobs in found.items()
    }


def is_hopeless(reason: str) -> bool:
    """Whether a job that is queued for this reason asks for more than it may have. Many sites accept such a
    job, `--test-only` too, and then never start it."""
    return bool(_HOPELESS.fullmatch(reason))


def _seconds(text: str) -> float | None:
    """Slurm says INVALID of a time that is below zero."""
    if not (match := re.fullmatch(r"(?:([0-9]{1,9})-)?(?:([0-9]{1,9}):)?([0-9]{1,9}):([0-9]{1,9})", text)):
        return 0 if text == "INVALID" else None
    return sum(int(part or 0) * unit for part, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))


def scancel(uid: int, job_name: str, job: str) -> list[str]:
    """All three must match, so an id that Slurm has given to another job since does no harm."""
    return ["scancel", f"--user={uid}", f"--name={job_name}", job]
