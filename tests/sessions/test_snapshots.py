"""Snapshots and forks, through the real command."""

import json
import re
import signal
import tarfile
from contextlib import closing

import pytest

from moorage.actors.coordinator.record import sessions, transcripts
from moorage.actors.coordinator.record.database import atomically, connect
from moorage.actors.coordinator.record.snapshots import INHERITED_BYTES
from moorage.model.sessions import TRANSCRIPT_BYTES
from moorage.model.transcript import Said
from tests.agents.doubles import add_double
from tests.commands import Moorage, eventually
from tests.sessions.steering import Steered
from tests.visitors import Entrance, Visitor

AWKWARD = """
    mkdir -p 'a dir/empty' locked; echo one >'a dir/-é
x'; printf '#!/bin/sh\\n' >run; chmod 750 run; ln run twin; ln -s /etc/passwd away; ln -s run near
    echo in >locked/in; chmod 555 locked; truncate -s 1G sparse; mkfifo pipe; echo mine >~/note
    touch -d 2001-02-03 run; echo passing >/tmp/gone
"""
SURVEY = """
    cd ..; find work home/note -printf '%p %y %m %n %l\\n' | sort; cat work/a*/-* home/note
    stat -c '%s %Y' work/run work/sparse; du -m work/sparse
"""


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    folder = tmp_path_factory.mktemp("snapshots")
    with closing(Moorage(folder / "home", folder, 'snapshot_limit = "8M"\n[node]\ncpus = 2\n')) as cli:
        add_double(cli)
        yield cli


def fork_of(session, *flags):
    fork = Steered.__new__(Steered)
    fork.cli, fork.shown = session.cli, json.loads(session("fork", "--json", *flags).stdout)
    fork.id = fork.shown["id"]
    return fork


def listed(session):
    return session.api("/snapshots")["snapshots"]


def stored(cli):
    """The snapshots in the coordinator's store, by their sessions."""
    found = {}
    for path in (cli.home / "coordinator/blobs/sha256").iterdir():
        if tarfile.is_tarfile(path):
            with tarfile.open(path) as archive:
                if (first := archive.next()) and first.name == "snapshot.json":
                    found.setdefault(json.load(archive.extractfile(first))["session"], []).append(path.name)
    return found


def test_a_fork_has_the_files_as_they_were_and_is_then_independent(cli):
    first = Steered(cli, "none", "-e", "TAR_OPTIONS=--exclude=run", "--setup", "echo once >>setups")
    first.sh(AWKWARD)
    before = first.sh(SURVEY)
    assert first("snapshot").stdout == "1\n"
    first.sh("echo later >later")
    fork = fork_of(first, "--snapshot", "1")
    assert fork.sh(SURVEY) == before and "work/away l 777 1 /etc/passwd" in before
    assert fork.sh("cat setups; ls /tmp; echo $TAR_OPTIONS; echo forked >~/note") == "once\n--exclude=run\n"
    assert first.sh("cat ~/note") == "mine\n"
    assert fork_of(first).sh("cat later") == "later\n"
    assert [each["name"] for each in listed(first)] == ["1"] and listed(fork) == []
    first("rm")
    fork("stop")
    assert fork.sh("cat ~/note") == "forked\n"


def test_a_fork_takes_up_the_conversation_and_the_transcript_with_fresh_budgets(cli):
    first = Steered(cli, "double", "--token-budget", "100", "--prompt", "report 60 30", "--wait")
    first("stop")
    first("snapshot", "--name", "early")
    first.ask("report 60 30")
    assert "budget" in first("prompt", "say more", code=1).stderr
    fork = fork_of(first, "--snapshot", "early", "--prompt", "recall", "--wait")
    assert fork.shown["turn"]["answer"] == "Earlier: report 60 30" and fork.shown["turn"]["prompt"] == 2
    assert fork.shown["input_tokens"] == 0 and fork.shown["charter"] == first.api()["charter"]
    entries = fork.entries()
    assert [each["seq"] for each in entries] == list(range(1, len(entries) + 1))
    assert [each["text"] for each in entries if each["kind"] == "prompted"] == ["report 60 30", "recall"]
    assert f"This is a fork of the snapshot early of the session {first.id}" in str(entries)


def test_a_fork_is_compared_and_pulled_against_what_the_first_session_began_with(cli, project):
    for name in "a", "b":
        (project / name).write_text("old\n")
    first = Steered(cli, "none", "--dir", project)
    first.sh("echo first >a; git commit -qam first")
    fork = fork_of(first)
    first("rm")
    fork.sh("echo fork >b")
    assert re.findall("^[-+]\\w+", fork("diff").stdout, re.MULTILINE) == ["-old", "+first", "-old", "+fork"]
    fork("pull", cwd=project)
    assert [(project / name).read_text() for name in "ab"] == ["first\n", "fork\n"]


def test_fork_fails_if_it_is_stopped_before_its_workspace_is_ready(alone):
    first = Steered(alone, "none", "--cpus", "2")  # It leaves the fork no room.
    with alone.start("session", "fork", first.id) as forking:
        alone("session", "stop", forking.stdout.readline().decode().strip())
        assert forking.wait(15) == 1


def test_a_running_turn_refuses_a_snapshot_unless_it_is_live(cli):
    first = Steered(cli, "double", "--prompt", "write half done\nwait go\nwrite rest done")
    eventually(lambda: first.sh("ls") == "half\n")
    for command in "snapshot", "fork":
        assert "a turn is running" in first(command, code=1).stderr
    assert json.loads(first("snapshot", "--live", "--json").stdout)["mid_turn"]
    first.sh("touch go")
    first("wait")
    fork = fork_of(first, "--snapshot", "1")
    assert (fork.shown["state"], fork.shown["last_turn"]["reason"]) == ("idle", "stopped")
    assert fork.sh("ls") == "half\n"


def test_a_secret_in_a_file_is_named_and_nothing_is_stored(cli):
    cli("secret", "set", "API_KEY", input="sk-0123456789abcdef")
    first = Steered(cli, "none", "--secret", "API_KEY")
    first("snapshot", "--name", "clean")
    first.sh("echo KEY=$API_KEY >.env; printf %s $API_KEY | base64 >~/coded")
    refusal = first("snapshot", "--exclude", "home/coded", code=1).stderr
    assert "secret API_KEY is in work/.env" in refusal and "sk-01" not in refusal
    assert "secret API_KEY is in home/coded" in first("fork", "--exclude", ".env", code=1).stderr
    assert len(stored(cli)[first.id]) == 1 and list(cli.home.glob("coordinator/snapshot-*")) == []
    assert fork_of(first, "--exclude", ".env", "--exclude", "coded").sh(
        "ls -A . ~ | grep -c 'env\\|coded'", 1
    )
    first("snapshot", "--allow-secret", "API_KEY")
    taken = [each for each in Entrance(cli).ledger(session=first.id) if each["kind"] == "snapshot.taken"]
    assert [(each["snapshot"], each["secrets"]) for each in taken] == [("clean", []), ("1", ["API_KEY"])]


def test_bad_input_names_its_cause_and_leaves_the_workspace(cli):
    first = Steered(cli)
    first("snapshot", "--name", "a")
    for words, code, cause in [
        (("snapshot", "--name", "a"), 2, "already has a snapshot named a"),
        (("snapshot", "--name", "../a"), 2, "cannot name a snapshot"),
        (("snapshot", "--exclude", "/moorage/work/x"), 2, "like node_modules"),
        (("fork", "--snapshot", "b"), 1, "no snapshot named 'b'"),
        (("fork", "--snapshot", "a", "--live"), 2, "are for a new snapshot"),
        (("fork", "--prompt", "hello"), 2, "needs an agent"),
    ]:
        assert cause in first(*words, code=code).stderr
    first.sh("head -c 9M /dev/zero >large")
    assert re.search("holds 9.* at most 8 ?M", first("snapshot", code=1).stderr)
    first.sh("echo x >shut; chmod 0 shut")
    assert "work/shut" in first("snapshot", "--exclude", "large", code=1).stderr
    assert first.sh("ls") == "large\nshut\n" and len(listed(first)) == 1


def test_a_snapshot_is_saved_to_a_file_and_only_by_its_user(cli):
    first, entrance = Steered(cli), Entrance(cli)
    first.sh("head -c 3M /dev/urandom >data; echo mine >~/note")
    request = {"key": "5" * 32, "name": "kept"}
    assert first.api("/snapshots", request) == first.api("/snapshots", request)
    cli("session", "snapshots", "save", first.id, "kept", "kept.tar.gz")
    with tarfile.open(cli.cwd / "kept.tar.gz") as archive:
        assert json.load(archive.extractfile("snapshot.json"))["format"] == 1
        assert archive.extractfile("home/note").read() == b"mine\n"
        assert archive.getmember("work/data").size == 3 << 20
    assert (
        "exists already"
        in cli("session", "snapshots", "save", first.id, "kept", "kept.tar.gz", code=1).stderr
    )
    assert (
        "no snapshot" in cli("session", "snapshots", "save", first.id, "lost", "lost.tar.gz", code=1).stderr
    )
    refused = cli("session", "snapshots", "save", first.id, "kept", "/proc/kept.tar.gz", code=1)
    assert "cannot write /proc/kept.tar.gz: " in refused.stderr
    assert list(cli.cwd.glob("lost*")) == list(cli.cwd.glob(".moorage-*")) == []

    name, _ = entrance.invite("admin")
    reader, key = Visitor(entrance.api_url, entrance.token(name)), {"key": "6" * 32}
    first("set", "--share", name)
    for rest, body in ("", None), ("", key), ("/kept", None), ("/kept/remove", {}):
        reader.api(f"/sessions/{first.id}/snapshots{rest}", body, 403)
    reader.api(f"/sessions/{first.id}/forks", key, 403)

    fork = fork_of(first, "--snapshot", "kept")
    assert fork.shown["shared_with"] == []
    (digest,) = stored(cli)[first.id]
    shown = [listed(first), fork.shown, fork.entries(), entrance.ledger(), entrance.owner.api("/batches")]
    assert digest not in json.dumps(shown) + cli("session", "snapshots", "list", first.id).stdout


def test_gc_takes_a_snapshot_only_once_it_is_removed(cli):
    first = Steered(cli)
    for _ in range(2):
        first("snapshot")
    fork_of(first)
    cli("gc")
    assert len(stored(cli)[first.id]) == 2
    cli("session", "snapshots", "rm", first.id, "1")
    cli("gc")
    assert len(stored(cli)[first.id]) == 1
    first("rm")
    cli("gc")
    assert first.id not in stored(cli)


@pytest.mark.slow
def test_a_fork_needs_nothing_of_a_node_that_is_gone_nor_of_its_session(new_fleet):
    fleet = new_fleet()
    cli, old = fleet.cli, fleet.join("old")
    first = Steered(cli, add_double(cli), "--on", "old", "--prompt", "write work done", "--wait")
    first("snapshot")
    old.stop()
    cli("nodes", "revoke", "old")
    assert "--snapshot 1" in first("fork", "--on", "new", code=1).stderr
    fork = fork_of(first, "--snapshot", "1", "--on", "new", "--detach")
    first("rm")
    cli("gc", "--older-than", "0")
    fleet.join("new")
    assert fork.ask("recall")["answer"] == "Earlier: write work done"
    assert (fork.api()["node"], fork.sh("cat work")) == ("new", "done\n")
    cli("gc")
    assert stored(cli) == {}
    fork("stop")
    assert fork.sh("cat work") == "done\n"


@pytest.mark.slow
def test_a_backup_holds_snapshots(alone, tmp_path):
    first = Steered(alone)
    first.sh("echo kept >file")
    first("snapshot")
    first("stop")
    alone("backup", tmp_path / "backup.tar")
    with closing(Moorage(tmp_path / "elsewhere", alone.cwd)) as first.cli:
        first.cli("restore", tmp_path / "backup.tar")
        assert fork_of(first, "--snapshot", "1").sh("cat file") == "kept\n"


@pytest.mark.slow
def test_a_snapshot_outlasts_a_crash_of_the_coordinator_but_not_a_prompt(new_fleet):
    fleet = new_fleet()
    cli, node = fleet.cli, fleet.join("one")
    first = Steered(cli, add_double(cli))

    def taken_despite(event):
        node.process.send_signal(signal.SIGSTOP)
        with cli.start("session", "snapshot", first.id, text=True) as taking:
            eventually(lambda: list(cli.home.glob("coordinator/snapshot-*")))
            event()
            node.process.send_signal(signal.SIGCONT)
            return taking.communicate(timeout=90)

    assert "a turn began while" in taken_despite(lambda: first("prompt", "say Hello."))[1]
    first("wait")
    assert taken_despite(lambda: (fleet.coordinator.kill(), fleet.coordinator.start()))[0] == "1\n"
    assert len(listed(first)) == len(stored(cli)[first.id]) == 1
    assert list(cli.home.glob("coordinator/snapshot-*")) == []


@pytest.mark.slow
def test_a_session_whose_transcript_is_full_goes_on_in_a_fork_with_the_end_of_it(alone):
    first = Steered(alone, add_double(alone), "--prompt", "say Early.", "--wait")
    first("stop")
    alone("down")
    with closing(connect(alone.home / "coordinator/record.sqlite", write=True)) as db, atomically(db):
        row = sessions.get(db, first.id)
        for text in "x" * INHERITED_BYTES, "Late.":
            transcripts.append(db, 1, row, Said(text))
        sessions.update(db, row, bytes=TRANSCRIPT_BYTES + 1)
    assert "go on in a `moorage session fork`" in first("prompt", "recall", code=1).stderr
    fork = fork_of(first, "--prompt", "recall", "--wait")
    assert fork.said() == "Late.Earlier: say Early." and "were not copied" in str(fork.entries("notice"))
