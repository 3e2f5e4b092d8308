import os
import sqlite3
from contextlib import closing

from moorage.model.controls import CONTROLS
from tests.commands import eventually


def test_doctor_reports_every_control_without_a_coordinator(alone):
    controls = alone.json("doctor")["controls"]
    assert list(controls) == list(CONTROLS)
    assert controls["files"]["level"] == controls["network"]["level"] == "enforced"
    assert not (alone.home / "daemon.json").exists()


def test_the_tree_shows_a_running_job_in_its_seat(moorage, sleeper):
    batch = moorage.detach("run", "--shell", sleeper.command)
    eventually(sleeper.processes)
    assert f"└─ job {batch}.1" in moorage("status", "--tree").stdout
    moorage("cancel", batch)


def test_the_ledger_says_what_ran_where_and_names_an_altered_entry(alone):
    job = alone.json("run", "-e", "KEY=hunter2", "true")
    entries = alone.lines("ledger")
    assert [entry["kind"] for entry in entries[-2:]] == ["batch.submitted", "job.succeeded"]
    assert (entries[-1]["job"], entries[-1]["node"], entries[-1]["by"]) == (job["id"], job["node"], "owner")
    assert entries[-1]["confinement"] == alone.json("doctor")["tier"]
    assert "hunter2" not in alone("ledger").stdout
    assert alone("ledger", "--last", 1).stdout.count("\n") == 1
    assert "intact" in alone("ledger", "verify").stdout
    with closing(sqlite3.connect(alone.home / "coordinator/record.sqlite")) as db, db:
        db.execute(
            "UPDATE ledger SET entry = replace(entry, 'owner', 'other') WHERE seq = ?", [entries[-2]["seq"]]
        )
    assert f"entry {entries[-2]['seq']} was altered" in alone("ledger", "verify", code=1).stderr


def test_gc_frees_only_what_old_batches_alone_held(alone, sleeper):
    alone.write("shared", os.urandom(100_000))
    gate = alone.detach("run", "--shell", sleeper.command)
    waiting = alone.detach("run", "--after", gate, "wc", "-c", "shared")
    # Last, or `shared` would be spared merely for having been asked about since this batch ended.
    old = alone.json("run", "--shell", "cat shared shared > made")["batch"]
    assert alone.json("gc")["batches"] == 0
    freed = alone.json("gc", "--older-than", 0)
    assert (freed["batches"], freed["freed_bytes"]) == (1, 200_000)
    assert "no batch" in alone("pull", old, code=1).stderr
    eventually(sleeper.processes)[0].terminate()
    alone("wait", waiting, code=1)
    alone("ledger", "verify")
    assert 100_000 in [path.stat().st_size for path in (alone.home / "coordinator/blobs/sha256").iterdir()]
