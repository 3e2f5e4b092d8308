"""Running sbatch, squeue and scancel, as the coordinator's user."""

import os
import stat
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import trio

from moorage.model import slurm
from moorage.model.allocations import SAID_LENGTH
from moorage.model.errors import MoorageError
from moorage.model.pools import Pool

COMMAND_SECONDS = 90
NAMES_AT_ONCE = 500
"""So many fit in one argument."""
OUTPUT_BYTES = 2000
FILE_SECONDS = 10
"""A cluster's file system may hang."""

_PROGRAM = sys.executable, "-P", "-m", "moorage"
_WARILY: int = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


class SlurmError(MoorageError):
    """One of its commands is missing, refused or did not answer."""


async def _run(words: Sequence[str], stdin: str = "") -> str:
    program = words[0]
    try:
        with trio.fail_after(COMMAND_SECONDS):
            done = await trio.run_process(
                words,
                stdin=stdin.encode(),
                capture_stdout=True,
                capture_stderr=True,
                check=False,
                env=slurm.environment(os.environ),
            )
    except trio.TooSlowError:
        raise SlurmError(f"{program} did not answer within {COMMAND_SECONDS} s") from None
    except FileNotFoundError:
        raise SlurmError(
            f"{program} is not on the coordinator's PATH; run the coordinator where you can submit Slurm "
            "jobs, such as on a login node"
        ) from None
    except (OSError, subprocess.SubprocessError) as error:
        raise SlurmError(f"{program} cannot be run: {error}") from None
    if done.returncode:
        lines = (line.strip() for line in (done.stderr or done.stdout).decode(errors="replace").splitlines())
        said = " | ".join(dict.fromkeys(filter(None, lines)))[:SAID_LENGTH]
        raise SlurmError(f'`{program}` said "{said}"' if said else f"{program} exited with {done.returncode}")
    return done.stdout.decode(errors="replace")


def _uid() -> int:
    if sys.platform == "win32":
        raise SlurmError("Slurm does not run on Windows; run the coordinator on the cluster's login node")
    return os.getuid()


async def _make_folder(output: str) -> None:
    folder = Path(output).parent
    try:
        with trio.fail_after(FILE_SECONDS):
            await trio.to_thread.run_sync(folder.mkdir, 0o700, True, True, abandon_on_cancel=True)
    except (OSError, trio.TooSlowError) as error:
        cause = getattr(error, "strerror", "it does not answer")
        raise SlurmError(f"the output folder {folder} cannot be made: {cause}") from None


async def try_out(pool: Pool, folder: str) -> None:
    """Have Slurm judge an allocation, and submit none."""
    name, output = f"moorage-{pool.name}-trial", f"{pool.output_folder or folder}/trial.out"
    await _run(slurm.sbatch(pool, name, output, trial=True), slurm.script(pool, _PROGRAM, "{}"))
    await look([name])
    await _run(["scancel", "--version"])
    await _make_folder(output)


async def submit(pool: Pool, job_name: str, output: str, commission: str) -> str:
    """Returns the job's id."""
    await _make_folder(output)
    said = await _run(slurm.sbatch(pool, job_name, output), slurm.script(pool, _PROGRAM, commission))
    if not (job := slurm.job_of(said)):
        raise SlurmError(f'sbatch gave no job id, and said "{" ".join(said.split())[:SAID_LENGTH]}"')
    return job


async def look(job_names: Sequence[str]) -> dict[str, list[slurm.Sighting]]:
    """It has each of the names, and no other."""
    found: dict[str, list[slurm.Sighting]] = {}
    for start in range(0, len(job_names), NAMES_AT_ONCE):
        found |= slurm.sightings(await _run(slurm.squeue(_uid(), job_names[start : start + NAMES_AT_ONCE])))
    return {name: found.get(name, []) for name in job_names}


async def cancel(job_name: str, job: str) -> None:
    await _run(slurm.scancel(_uid(), job_name, job))


def _tail(path: str) -> str | None:
    """Jobs may be able to write to its folder, and viewers are shown this. So it follows no link."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | _WARILY)) as file:
            if not stat.S_ISREG((found := os.fstat(file.fileno())).st_mode) or found.st_nlink != 1:
                return None
            file.seek(max(0, found.st_size - OUTPUT_BYTES))
            return file.read(OUTPUT_BYTES).decode(errors="replace")
    except OSError:
        return None


async def last_output(path: str) -> str | None:
    with trio.move_on_after(FILE_SECONDS):
        return await trio.to_thread.run_sync(_tail, path, abandon_on_cancel=True)
    return ""


async def discard(paths: Sequence[str]) -> None:
    with trio.move_on_after(FILE_SECONDS):
        for path in paths:
            try:
                await trio.to_thread.run_sync(os.unlink, path, abandon_on_cancel=True)
            except OSError:  # Most often it never ran, and so left none.
                continue
