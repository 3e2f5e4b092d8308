"""What a node that runs as a Slurm job was given, and what it must allow for there."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from moorage.model.jobs import Outcome

DOUBT_SECONDS = 0.5

_DEVICE_LISTS = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"


class Allotment(NamedTuple):
    cpus: int
    memory_bytes: int
    gpus: tuple[str, ...]
    """Each is a place among the GPUs that the job can open, or an id."""


def doubt_seconds(outcome: Outcome) -> float:
    """How long a node keeps a result to itself. To end a job, Slurm may signal all its processes, in any
    order. What that did to one of them is not its result, and goes unsaid once the node has its own."""
    if not outcome.succeeded:
        return DOUBT_SECONDS
    return min(outcome.wall_seconds / 100, DOUBT_SECONDS) if outcome.wall_seconds >= 1 else 0


def seconds_left(variables: Mapping[str, str], asked_seconds: float, now: float) -> float:
    """Slurm may give less than was asked for. Only its later versions tell the job."""
    ends = variables.get("SLURM_JOB_END_TIME", "")
    return min(asked_seconds, int(ends) - now) if re.fullmatch(r"[0-9]{1,18}", ends) else asked_seconds


def allotment(variables: Mapping[str, str], machine_cpus: int, machine_bytes: int) -> Allotment:
    """What a batch job was given. Where Slurm does not share out memory, it goes with the CPUs."""

    def number(name: str) -> int | None:
        return int(text) if re.fullmatch(r"[0-9]{1,18}", text := variables.get(name, "")) else None

    cpus, gpus = number("SLURM_CPUS_ON_NODE") or 1, ""
    # Slurm leaves a list that the job inherited as it is, so one counts only if GPUs were given.
    if variables.get("SLURM_JOB_GPUS") or number("SLURM_GPUS_ON_NODE"):
        gpus = next(filter(None, map(variables.get, (*_DEVICE_LISTS, "SLURM_JOB_GPUS"))), "")
    given = tuple(filter(None, gpus.split(",")))
    memory = machine_bytes * cpus // max(machine_cpus, cpus)
    for unit, count in ("GPU", len(given)), ("CPU", cpus), ("NODE", 1):
        if count and (mebibytes := number(f"SLURM_MEM_PER_{unit}")) is not None:
            memory = (mebibytes * count << 20) or machine_bytes
    return Allotment(cpus, min(memory, machine_bytes), given)
