"""The batch of a trial, and what must come of it.

Its jobs come in stages, and each waits at a gate until its stage is opened. So however fast the machine,
the batch cannot end before the last fault has landed.
"""

import json
from collections import Counter

INPUTS = 200
TABLE_LINES = 300_000
"""Enough that nodes share one copy among their jobs, under an overlay."""
FILE_EVERY, FILE_LINES = 10, 1000
LONG_EVERY, LONG_LINES = 100, 8000
"""Too long to travel with its result, and too short for --json to cut."""

_SCRIPT = f"""set -e
until [ -e "$3/$4" ]; do sleep 0.1; done
read word < "$2"
read heading < table
echo "$1 $word $heading"
if [ $(($1 % {FILE_EVERY})) = 0 ]; then seq "$1" $(($1 + {FILE_LINES})) > "$1.out"; fi
if [ $(($1 % {LONG_EVERY})) = 1 ]; then seq "$1" $(($1 + {LONG_LINES})); fi
"""


def _seq(first, more):
    return "".join(f"{number}\n" for number in range(first, first + more + 1))


class Workload:
    def __init__(self, project, gates, jobs, stages):
        self.jobs, self._stages, self._project, self._gates = jobs, stages, project, gates
        self.node_flags = "--share-read", gates
        self.words = (
            *("map", "--json", "--csv", "items.csv", "-i", "table", "-o", "*.out", "--allow-read", gates),
            *("--", "sh", "job.sh", "{n}", "{input}", gates, "{stage}"),
        )
        gates.mkdir()
        gates.chmod(0o755)
        (project / "inputs").mkdir(parents=True)
        for number in range(INPUTS):
            (project / f"inputs/{number}").write_text(f"word{number}\n")
        (project / "table").write_text("heading\n" + _seq(0, TABLE_LINES))
        (project / "job.sh").write_text(_SCRIPT)
        rows = (f"{n},inputs/{n * INPUTS // jobs},{n * stages // jobs}\n" for n in range(jobs))
        (project / "items.csv").write_text("n,input,stage\n" + "".join(rows))

    def jobs_before(self, stage):
        return stage * self.jobs // self._stages

    def open_through(self, stage):
        for each in range(stage + 1):
            (self._gates / str(each)).touch()

    def read_results(self, text):
        return [json.loads(line) for line in text.splitlines()]

    def problems(self, results):
        counts = Counter(int(result["item"]["n"]) for result in results)
        for n in sorted({*counts, *range(self.jobs)}):
            if counts[n] != (n < self.jobs):
                yield f"item {n} has {counts[n]} results"
        for result in results:
            n = int(result["item"]["n"])
            long = _seq(n, LONG_LINES) if n % LONG_EVERY == 1 else ""
            right = f"{n} word{n * INPUTS // self.jobs} heading\n{long}"
            if result["state"] != "succeeded":
                why = result["detail"] or result["stderr"]
                yield f"item {n} {result['state']} on {result['node']}: {why}"
            elif result["stdout"] != right or result["stderr"]:
                yield f"item {n} printed {result['stdout'][:80]!r} and {result['stderr'][:200]!r}"
            elif result["files"] != ([] if n % FILE_EVERY else [f"{n}.out"]):
                yield f"item {n} kept {result['files']}"
        wanted = {f"{n}.out": _seq(n, FILE_LINES) for n in range(0, self.jobs, FILE_EVERY)}
        found = {path.name: path.read_text() for path in self._project.glob("*.out")}
        for name in sorted(wanted.keys() | found.keys()):
            if wanted.get(name) != found.get(name):
                yield f"the file {name} is {'wrong' if name in found else 'missing'}"
