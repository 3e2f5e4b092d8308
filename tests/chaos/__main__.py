"""Run one batch on real daemons through seeded faults, and check that nothing was lost or left behind."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from tests.chaos import audit
from tests.chaos.bed import PROGRAMS, Bed
from tests.chaos.disks import keep_mounts_private
from tests.chaos.faults import plan
from tests.chaos.trial import Trial, TrialError
from tests.chaos.workload import Workload

DISK_BYTES = 128 << 20
DISK_BYTES_PER_JOB = 16 << 10
NODE_CONFIG = '[node]\ncpus = 2\ncache = "5M"\n'
"""So small a cache is soon full, and then evicts through every fault."""
SHOWN_PROBLEMS = 20

_INTERRUPTIONS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def parse_flags():
    parser = argparse.ArgumentParser("bin/chaos", description=__doc__)
    parser.add_argument("--jobs", type=int, default=20_000, metavar="N")
    parser.add_argument("--nodes", type=int, default=5, metavar="N")
    parser.add_argument("--faults", type=int, default=50, metavar="N")
    parser.add_argument("--seed", type=int, default=1, metavar="K", help="fixes the faults, not the timing")
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help="keep the daemons' logs here")
    flags = parser.parse_args()
    if not (1 <= flags.nodes <= 200 and 0 <= flags.faults <= flags.jobs - 2):
        parser.error("it takes 1 to 200 nodes, and at least two more jobs than faults")
    if os.geteuid():
        parser.error("it needs root, to make namespaces and mount its disks")
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        parser.error(f"it needs {', '.join(missing)}")
    return flags


def hold_trial(bed, flags):
    """Returns the report's figures, and the problems."""
    workload = Workload(bed.project, bed.folder / "gates", flags.jobs, stages=flags.faults + 2)
    bed.start_coordinator()
    for number in range(1, flags.nodes + 1):
        bed.join(bed.machine(f"node{number}", config=NODE_CONFIG), *workload.node_flags)
    bed.wait_until_connected()
    trial = Trial(bed, workload, partial(print, file=sys.stderr))
    try:
        trial.run(plan(flags.seed, flags.faults, flags.nodes))
    except TrialError as error:
        return {}, [*trial.problems, str(error)]
    results, entries = workload.read_results(trial.results_file.read_text()), bed.cli.lines("ledger")
    verdict = bed.cli.json("ledger", "verify", "--json", code=None)
    problems = [
        *trial.problems,
        *bed.stop(),
        *(["map printed a traceback"] if "Traceback" in trial.map_log.read_text() else []),
        *workload.problems(results),
        *audit.ledger_problems(verdict, entries, results, trial.freezes),
    ]
    faults = dict(sorted(Counter(fault.kind.name for fault in trial.landed).items()))
    return faults | audit.counts(entries, results, bed.coordinator.daemon.log), list(dict.fromkeys(problems))


def keep_logs(folder, destination):
    destination.mkdir(parents=True, exist_ok=True)
    for log in folder.glob("*.log"):
        shutil.copy(log, destination)


def on_interruption(handler):
    for number in _INTERRUPTIONS:
        signal.signal(number, handler)


def interrupt(*_):
    on_interruption(signal.SIG_IGN)
    raise KeyboardInterrupt


def main():
    flags, began = parse_flags(), time.monotonic()
    keep_mounts_private()
    on_interruption(interrupt)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="moorage-chaos-")))
        if flags.logs:
            stack.callback(keep_logs, folder, flags.logs)
        disk_bytes = DISK_BYTES + flags.jobs * DISK_BYTES_PER_JOB
        bed = stack.enter_context(closing(Bed(folder, folder / "project", disk_bytes)))
        stack.callback(on_interruption, signal.SIG_IGN)  # Nothing may cut the clearing up short.
        figures, problems = hold_trial(bed, flags)
    seconds = time.monotonic() - began
    print(
        f"{flags.jobs:,} jobs, {flags.nodes} nodes, {flags.faults} faults, seed {flags.seed}: {seconds:.0f} s"
    )
    for name, figure in figures.items():
        print(f"  {name:46}{figure}")
    for problem in problems[:SHOWN_PROBLEMS]:
        print(f"problem: {problem}")
    if problems:
        print(f"FAILED, with {len(problems):,} problems. --logs keeps the daemons' logs.")
        return 1
    print("passed: one right result for each item, a ledger that verifies, and nothing left on any node")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("interrupted; all that the run made is removed")
