"""Killing a daemon spares the page cache. Killing its machine shows what had reached the disk."""

import json

import pytest

from tests.guest.image import CHECKOUT
from tests.guest.machine import PATIENCE_SECONDS, open_guest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3 * PATIENCE_SECONDS)]

WORKLOAD = f"python3 -P {CHECKOUT}/tests/guest/workload.py"
RESULTS_BEFORE_THE_CUT = 5
"""An odd number, so that the power goes in the middle of a batch."""


def test_a_power_cut_loses_nothing_that_was_acknowledged_or_shown(image):
    with open_guest(image, "6.12") as guest:
        config = "[node]\ncpus = 3\n"
        guest.login()("install -Dm600 /dev/stdin .local/share/moorage/config.toml && sync", input=config)
        told = []
        with guest.login().start(f"{WORKLOAD} work") as workload:
            while sum("result" in fact for fact in told) < RESULTS_BEFORE_THE_CUT:
                line = workload.stdout.readline()
                assert line, "the workload ended early"
                told.append(json.loads(line))
            guest.cut_power()
            told += [json.loads(line) for line in workload.stdout if line.endswith("\n")]
        batches = {fact["batch"]: fact["inputs"] for fact in told if "batch" in fact}
        shown = {fact["result"]["id"]: fact["result"] for fact in told if "result" in fact}
        (head,) = (fact["head"] for fact in told if "head" in fact)

        guest.boot()
        login = guest.login()
        assert login("find . -maxdepth 1 -type f -size +0").stdout == "", "the cut spared unsynced inputs"
        reported = login.lines(f"{WORKLOAD} report {' '.join(batches)}")
        (ledger,) = login.lines(f"moorage ledger verify --json --head {head}")

    found = {fact["result"]["id"]: fact["result"] for fact in reported}
    assert {id: found.get(id) for id in shown} == shown
    assert sorted(found) == sorted(f"{batch}.{index}" for batch in batches for index in (1, 2))
    for job in found.values():
        assert job["state"] == "succeeded", job
        for name in ("shared", job["item"]):
            assert f"{batches[job['batch']][name]}  {name}\n" in job["stdout"], job
        assert list(job["files"].values()) == [job["stderr"]], job
    assert ledger["ok"]
