"""What the ledger must say after a trial, and the counts that show whether the faults bit."""

from collections import Counter

_FINAL = "job.succeeded", "job.failed", "job.lost", "job.cancelled"


def ledger_problems(verdict, entries, results, freezes):
    if not verdict["ok"]:
        yield f"the ledger does not verify: {verdict['problem']}"
    finals = [entry for entry in entries if entry["kind"] in _FINAL]
    counts, shown = Counter(entry["job"] for entry in finals), {result["id"]: result for result in results}
    for job in sorted(counts.keys() | shown.keys()):
        if counts[job] != 1:
            yield f"job {job} has {counts[job]} final entries in the ledger"
    for entry in finals:
        result = shown.get(entry["job"])
        if not result or (f"job.{result['state']}", result["node"]) != (entry["kind"], entry["node"]):
            yield f"what map showed of job {entry['job']} is not what the ledger holds"
    for attempt, count in Counter(entry["attempt"] for entry in entries if "attempt" in entry).items():
        if count > 1:
            yield f"attempt {attempt} ended {count} times"
    for entry in entries:
        lost = entry["kind"] == "node.offline" or entry.get("reason") == "node_lost"
        if lost and any(began <= entry["time"] <= ended for began, ended in freezes):
            yield f"{entry['node']} lost its link or a lease while a disk was frozen"


def counts(entries, results, coordinator_log):
    kinds = Counter(entry["kind"] for entry in entries)
    again = Counter(entry["reason"] for entry in entries if entry["kind"] == "job.requeued")
    by_node = Counter(result["node"] for result in results)
    return {
        "results": f"{len(results):,} ({_listed(by_node)})",
        "files returned": f"{sum(len(result['files']) for result in results):,}",
        "attempts run again": f"{again.total():,} ({_listed(again)})",
        "node connections": kinds["node.online"],
        "benchings": kinds["node.benched"],
        "writes refused to the coordinator": sum(
            "disk is full" in line or "No space left" in line for line in coordinator_log.splitlines()
        ),
        "ledger entries": f"{len(entries):,}",
    }


def _listed(counter):
    return ", ".join(f"{name} {count:,}" for name, count in sorted(counter.items())) or "none"
