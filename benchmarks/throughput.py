"""Scheduling throughput beside `xargs -P`, in turn and on the same work, so that only the ratio matters."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import click


def _seconds(command: Sequence[str], items: bytes, env: dict[str, str], folder: str) -> float:
    began = time.perf_counter()
    subprocess.run(command, input=items, env=env, cwd=folder, check=True, stderr=subprocess.DEVNULL)
    return time.perf_counter() - began


@click.command(help=__doc__)
@click.option("--jobs", default=10_000, show_default=True)
@click.option("--slots", default=2, show_default=True)
@click.option("--rounds", default=5, show_default=True)
@click.option("--json", "as_json", is_flag=True)
def main(jobs: int, slots: int, rounds: int, as_json: bool) -> None:
    moorage = [sys.executable, "-m", "moorage"]
    true = shutil.which("true") or "/bin/true"
    items = "".join(f"{number}\n" for number in range(jobs)).encode()
    contestants = {"xargs": ["xargs", f"-P{slots}", "-n1", true], "moorage": [*moorage, "map", "--", true]}
    rates: dict[str, list[float]] = {name: [] for name in contestants}
    # Not /tmp, which is often in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        (home := Path(folder, "home")).mkdir()
        (home / "config.toml").write_text(f"[node]\ncpus = {slots}\n")
        # `true` loads a locale when it is given an argument, so both get the one that a job has.
        env = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "MOORAGE_HOME": str(home)}
        try:
            _seconds([*moorage, "run", "--", true], b"", env, folder)
            for _ in range(rounds):
                for name, command in contestants.items():
                    rates[name].append(jobs / _seconds(command, items, env, folder))
            status = json.loads(subprocess.check_output([*moorage, "status", "--json"], env=env))
        finally:
            subprocess.run([*moorage, "down"], env=env, check=True)
    if status["counts"]["succeeded"] != 1 + jobs * rounds:
        raise click.ClickException(f"the record does not hold every job: {status['counts']}")
    ratios = [ours / theirs for ours, theirs in zip(rates["moorage"], rates["xargs"], strict=True)]
    if as_json:
        click.echo(json.dumps({"jobs": jobs, "slots": slots, "jobs_per_second": rates, "ratios": ratios}))
        return
    click.echo(f"{jobs:,} jobs on {slots} slots, confinement: {status['nodes'][0]['tier']}. Median (range):")
    for name, found in rates.items():
        click.echo(
            f"  {name:8} {statistics.median(found):6,.0f} jobs/s ({min(found):,.0f}-{max(found):,.0f})"
        )
    click.echo(f"  ratio    {statistics.median(ratios):6.2f} ({min(ratios):.2f}-{max(ratios):.2f})")


if __name__ == "__main__":
    main()
