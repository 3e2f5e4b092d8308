import socket
import sqlite3
from contextlib import closing

import pytest

from moorage.actors.coordinator import archive
from moorage.actors.coordinator.record import database
from moorage.actors.coordinator.tree import Coordinator, Exposure
from moorage.model.errors import MoorageError
from moorage.model.settings import Settings
from tests.commands import Moorage, eventually


def test_a_damaged_backup_is_named_and_changes_nothing(alone, tmp_path):
    alone.write("input", "recognisable content")
    alone("run", "cat", "input")
    alone("backup", "good")
    good = (alone.cwd / "good").read_bytes()
    assert (alone.cwd / "good").stat().st_mode & 0o077 == 0
    elsewhere = Moorage(tmp_path / "elsewhere", alone.cwd, config=None)
    for damaged, cause in [
        (good[: good.index(b"backup.json")], "cut short"),
        (good[:5000], "damaged"),
        (good.replace(b"recognisable", b"unrecognised"), "does not match its hash"),
        (good.replace(b"SQLite format 3", b"SQLite format 4"), "record.sqlite is missing, or does not match"),
        (good.replace(b'{"version": 1, "files"', b'{"version": 9, "files"'), "newer Moorage"),
        (b"just text", "not a Moorage backup"),
    ]:
        alone.write("bad", damaged)
        assert cause in elsewhere("restore", "bad", code=1).stderr
        assert not (elsewhere.home / "coordinator").exists() and not list(elsewhere.home.glob("restoring-*"))
    assert "No such file" in elsewhere("restore", "missing", code=1).stderr


def test_restore_sets_an_existing_record_aside_only_when_told_to(alone):
    kept = alone.json("run", "true")["batch"]
    alone("backup", "file")
    alone("run", "true")
    assert "--force" in alone("restore", "file", code=1).stderr
    aside = alone.json("restore", "--force", "file")["set_aside"]
    assert alone.json("jobs")["id"] == kept
    with closing(sqlite3.connect(f"{aside}/record.sqlite")) as db:
        assert db.execute("SELECT count(*) FROM batches").fetchone() == (2,)


def test_a_schedule_keeps_the_newest_few_and_status_shows_a_failure(alone, tmp_path):
    folder = tmp_path / "backups"
    (alone.home / "config.toml").write_text(f'[backup]\nfolder = "{folder}"\nevery = "1s"\nkeep = 2\n')
    eventually(lambda: [entry["kind"] for entry in alone.lines("ledger")].count("backup.made") >= 3)
    alone("down")
    saved = list(folder.iterdir())
    assert len(saved) == 2
    archive.unpack(max(saved), None)
    folder.rename(tmp_path / "unplugged"), folder.touch()
    eventually(lambda: "the last try failed" in alone("status").stdout)


def test_a_backup_is_made_before_a_migration_and_a_newer_record_is_refused(alone, monkeypatch):
    alone("run", "true"), alone("down")
    record = alone.home / "coordinator/record.sqlite"
    with monkeypatch.context() as patch, socket.create_server(("127.0.0.1", 0)) as listener:
        patch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, "ALTER TABLE jobs ADD COLUMN later;"])
        Coordinator(record.parent, listener, Settings(), Exposure())
        with closing(database.connect(record, write=True)) as db:
            assert [tuple(row) for row in db.execute("SELECT state, later FROM jobs")] == [
                ("succeeded", None)
            ]
    with pytest.raises(MoorageError, match="newer Moorage"):
        database.connect(record, write=True)
    alone("restore", "--force", *alone.home.glob("before-upgrade-*.backup"))
    assert alone.json("jobs")["state"] == "succeeded"
