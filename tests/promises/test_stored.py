"""Each home in homes/ opens whole, through the real command. `storing.py` shows what is in one."""

import hashlib
import io
import json
import sqlite3
import subprocess
import tarfile
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.commands import Moorage, eventually, need
from tests.fleets import Daemon, Fleet
from tests.promises.storing import HOMES, LONG_LOG_LINES, NOTES, PLACE, SECRET, answer
from tests.sessions.repositories import git, repository

pytestmark = pytest.mark.slow

ARCHIVES = sorted(HOMES.glob("*.tar.xz"))
FOR_PEOPLE = ("detail",)


def unpack(archive, folder):
    need("git", "xz")
    subprocess.run(["tar", "--no-same-owner", "-xpJf", archive, "-C", folder], check=True)
    # The home knows a user's folder by the hash of its path, and these two have moved with it.
    for path, pattern in ("project/moorage.toml", "accepted/{}"), ("pulled", "pulls/*/{}"):
        old, new = (hashlib.sha256(bytes(top / path)).hexdigest()[:32] for top in (PLACE, folder.resolve()))
        (note,) = (folder / "coordinator").glob(pattern.format(old))
        note.rename(note.with_name(new))
    (folder / "elsewhere").mkdir()
    return json.loads((folder / NOTES).read_text())


def losses(old, new, at):
    """Where `new` does not say all that `old` did. It may have more fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old.keys() - FOR_PEOPLE:
            yield from losses(old[name], new.get(name, "missing"), f"{at}.{name}")
    elif isinstance(old, list) and isinstance(new, list):
        if len(new) != len(old):
            yield f"{at} had {len(old)}, and has {len(new)}"
        for place, pair in enumerate(zip(old, new, strict=False)):
            yield from losses(*pair, f"{at}[{place}]")
    elif old != new:
        yield f"{at} was {old!r:.200}, and is {new!r:.200}"


def all_losses(cli, notes):
    assert cli.json("ledger", "verify", "--head", notes["ledger_head"])["ok"]
    found = []
    for words, old in notes["answers"].items():
        # A start adds entries to the ledger, and a batch for the module's doctor.
        earlier = {"ledger": slice(len(old)), "jobs --all": slice(-len(old), None)}.get(words, slice(None))
        found += losses(old, answer(cli, words)[earlier], words)
    return found


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda path: path.name.removesuffix(".tar.xz"))
def stored(request, tmp_path_factory):
    notes = unpack(request.param, folder := tmp_path_factory.mktemp("stored"))
    with closing(Fleet(folder, folder / "elsewhere", "--with-node", "--remote-api")) as fleet:
        lost = all_losses(fleet.cli, notes)  # Before any test adds to it.
        fleet.cli("gc")  # Whatever the record no longer held on to would go here.
        yield SimpleNamespace(**notes, notes=notes, fleet=fleet, cli=fleet.cli, folder=folder, lost=lost)


def test_there_is_a_stored_home():
    assert HOMES / "0.1.0.tar.xz" in ARCHIVES


def test_every_listing_says_what_it_said(stored):
    assert stored.lost == []


def test_long_logs_and_kept_files_are_whole(stored, tmp_path):
    logs = stored.cli("logs", stored.batches["large"])
    assert logs.stdout == "".join(f"{line}\n" for line in range(1, LONG_LOG_LINES + 1))
    assert "warned\n" in logs.stderr
    for name in "large", "mixed":
        stored.cli("pull", stored.batches[name], "--to", tmp_path)
    assert [int(path.read_text()) for path in sorted((tmp_path / "out").iterdir())] == list(range(1, 101))
    kept = {path.name: path.read_text() for path in tmp_path.iterdir() if path.is_file()}
    assert kept == {"é": "as it was sent\n", "1.txt": "1\n", "2.txt": "2\n"}


def test_a_failed_job_runs_again(stored):
    again = stored.cli.json("retry", "--same-inputs", stored.batches["mixed"], code=1)
    assert (again["item"], again["stdout"], again["attempts"]) == ("2", "2\n", 2)


def test_the_old_node_comes_back_and_has_its_workspace_and_runs_what_was_queued(stored):
    fleet, cli = stored.fleet, stored.cli
    fleet.nodes["skiff"] = Daemon(fleet.home("skiff"), "node", "--coordinator", f"127.0.0.1:{fleet.port}")
    said = cli("wait", "--keep-order", stored.batches["queued"]).stdout
    assert said == "as it was sent\na has the secret\nas it was sent\nb has the secret\n"
    assert cli("wait", stored.batches["waiting"]).stdout == "1\n"
    cli("session", "resume", stored.joined_session)
    assert cli("session", "exec", stored.joined_session, "cat", "afloat.txt").stdout == "On the other node.\n"
    cli("session", "stop", stored.joined_session)
    fleet.nodes["skiff"].stop()


def test_a_token_and_a_join_code_are_still_good(stored):
    fleet, address = stored.fleet, f"127.0.0.1:{stored.fleet.port}"
    remote = {"MOORAGE_URL": f"https://{address}", "MOORAGE_TOKEN": stored.token}
    batch = fleet.home("laptop").json("run", "true", env=remote)["batch"]
    assert next(each for each in stored.cli.lines("jobs") if each["id"] == batch)["user"] == "ada"
    joining = "node", "--join", stored.join_code, "--name", "late", "--coordinator", address
    fleet.nodes["late"] = Daemon(fleet.home("late"), *joining)
    fleet.wait_for("late", "online")
    fleet.nodes["late"].stop()


def test_a_session_resumes_with_its_edits_and_its_conversation(stored):
    def session(command, *words):
        return stored.cli("session", command, stored.session, *words).stdout

    session("resume")
    diff = json.loads(session("diff", "--json"))
    assert [each["path"] for each in diff["files"]] == ["notes.txt"]
    assert "+Not yet committed." in diff["patch"]
    recalled = json.loads(session("prompt", "recall", "--wait", "--json"))["turn"]["answer"]
    assert recalled == "Earlier: write notes.txt In the snapshot. | write notes.txt Not yet committed."
    # Only the note of the last pull shows that the file here is the session's, and not a local change.
    session("pull", "--to", stored.folder / "pulled")
    assert (stored.folder / "pulled/notes.txt").read_text() == "Not yet committed.\n"
    fork = json.loads(session("fork", "--snapshot", "early", "--json"))["id"]
    assert stored.cli("session", "exec", fork, "cat", "notes.txt").stdout == "In the snapshot.\n"
    stored.cli("session", "stop", stored.session, fork)


def test_a_module_runs_and_accepted_grants_hold(stored):
    assert stored.cli("run", "--module", "greeter", "again").stdout == "hello again\n"
    assert stored.cli("run", "printenv", "ACCEPTED", cwd=stored.folder / "project").stdout == "long ago\n"


def test_a_task_that_waited_lands_on_the_one_before(stored, tmp_path):
    cli, task = stored.cli, stored.task
    cli("stream", "approve", task, "--commit", stored.answers[f"stream show {task}"][0]["commit"])
    eventually(lambda: answer(cli, f"stream show {task}")[0]["state"] == "landed")
    cli("stream", "pull", "main", "--to", repository(tmp_path))
    files = [git(tmp_path, "show", f"moorage/main:{name}") for name in ("landed.txt", "approved.txt")]
    assert files == ["It landed.", "It was approved later."]


def test_the_backup_restores(stored, tmp_path):
    Moorage(tmp_path / "coordinator", tmp_path, config=None)("restore", stored.folder / "backup")
    with closing(Fleet(tmp_path, stored.cli.cwd, "--with-node")) as fleet:
        assert all_losses(fleet.cli, stored.notes) == []
        assert fleet.cli("logs", stored.batches["large"]).stdout.endswith(f"\n{LONG_LOG_LINES}\n")
        fleet.cli("run", "--secret", "KEY", "--shell", f'test "$KEY" = "{SECRET}"')


def test_what_a_newer_release_stored_is_refused_as_that_and_left_alone(tmp_path):
    notes = unpack(HOMES / "0.1.0.tar.xz", tmp_path)
    cli, node = (Moorage(tmp_path / name, tmp_path / "project", None) for name in ("coordinator", "skiff"))
    (cli.home / "fleet").unlink()

    def refused(file, content, command, *words):
        before = file.read_bytes()
        file.write_bytes(content)
        said = command(*words, code=None)
        assert said.returncode and "newer Moorage" in said.stderr, (file, said.stderr)
        assert file.read_bytes() == content
        file.write_bytes(before)

    with tarfile.open(fileobj=(backup := io.BytesIO()), mode="w") as newer:
        for name, content in ("unheard-of", b""), ("backup.json", b'{"version": 999}'):
            (member := tarfile.TarInfo(name)).size = len(content)
            newer.addfile(member, io.BytesIO(content))
    record = cli.home / "coordinator/record.sqlite"
    with closing(sqlite3.connect(record)) as old, closing(sqlite3.connect(tmp_path / "newer")) as db:
        old.backup(db)
        db.execute("PRAGMA user_version = 999")
    refused(tmp_path / "backup", backup.getvalue(), node, "restore", tmp_path / "backup")
    refused(node.home / "joined/membership.json", b'{"version": 999}', node, "node")
    refused(cli.home / "version", b"999\n", cli, "jobs")
    refused(record, (tmp_path / "newer").read_bytes(), cli, "jobs")
    with closing(cli):
        refused(*cli.home.glob("accepted/*"), b'{"format": 999}', cli, "run", "true")
        pull = "session", "pull", notes["session"], "--to", tmp_path / "pulled"
        refused(*cli.home.glob("pulls/*/*/pulled.json"), b'{"format": 999}', cli, *pull)
