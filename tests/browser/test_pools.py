"""Scripts stand in for Slurm's commands. tests/pools has the real ones."""

import os
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.browser.harbour import Harbour

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]

SAID = "<img src=x onerror=alert(1)> Invalid account"


@pytest.fixture
def harbour(browser, tmp_path, monkeypatch):
    (path := tmp_path / "bin").mkdir()
    for name in "sbatch", "squeue", "scancel":
        (path / name).write_text(f"#!/bin/sh\n[ $1 != --parsable ] || {{ echo '{SAID}' >&2; exit 1; }}\n")
        (path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{path}{os.pathsep}{os.environ['PATH']}")
    with closing(Harbour(tmp_path, browser)) as fleet:
        yield fleet


def test_pools_are_shown_with_slurms_words_as_text_and_are_paused_and_resumed(harbour, owner, tab):
    harbour.cli("pool", "add", "big", "--time-limit", "4h", "--cpus", 32, "--memory", "64G")
    harbour.cli("pool", "add", "gpu", "--time-limit", "1h", "--cpus", 8, "--gpus", 2)
    owner.goto("/")
    expect(owner.locator("h1")).to_contain_text("All is quiet")
    batch = harbour.cli.detach("run", "--cpus", 16, "true")
    expect(owner.locator("#concerns")).to_contain_text("The pool big is failing")
    owner.goto(f"/batches/{batch}")
    expect(owner.locator("#why")).to_contain_text(SAID)
    expect(owner.locator("#why")).to_contain_text("it needs 16 CPUs, and the node has 8")
    owner.goto("/nodes")
    expect(owner.locator("#pool-big")).to_contain_text(SAID)
    row = owner.locator("#pool-gpu")
    expect(row).to_contain_text("8 CPUs · 2 GPUs")
    for button, state in ("Pause", "paused"), ("Resume", "active"):
        row.get_by_role("button", name=button).click()
        expect(row.locator(".state")).to_have_text(state)
    viewer = tab(**harbour.as_user("viewer"))
    viewer.goto("/nodes")
    expect(viewer.locator("#pools tbody tr")).to_have_count(2)
    expect(viewer.locator("#pools").get_by_role("button")).to_have_count(0)
