"""Making a stored home: a small fleet's two homes and a backup, as this release leaves them.

Every key, token and secret in one is throwaway: it is made here, is published with the tests, and guards
nothing. The fleet is made in namespaces, so that it holds no path or name of the machine that made it, and
with a clock set back, so that its certificates have always expired by the time it is opened.
"""

import glob
import json
import lzma
import os
import sqlite3
import subprocess
import sys
import tarfile
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from moorage import __version__
from tests.agents.doubles import add_double
from tests.commands import ROOT, eventually
from tests.fleets import Fleet
from tests.sessions.repositories import ADA
from tests.sessions.steering import Steered
from tests.streams.works import Works

HOMES = Path(__file__).with_name("homes")
PLACE = Path("/srv/stored")
NOTES = "notes.json"
"""In the archive: its ids and credentials, and what the release that made it said of its contents."""
SECRET = "a throwaway secret"
LONG_LOG_LINES = 20_000

_CENTURY_DAYS = 36500
_MADE = 1_577_836_800
_NAMESPACES = "--mount", "--uts", "--net", "--pid", "--kill-child", "--mount-proc"
_ENTER = f"""set -e
mount -t tmpfs none {PLACE.parent}
[ ! -e /etc/machine-id ] || mount --bind /dev/null /etc/machine-id
hostname harbour
ip link set lo up
exec "$@"
"""


def store():
    """It needs root, for the namespaces, and faketime."""
    if (archive := HOMES / f"{__version__}.tar.xz").exists():
        sys.exit(f"{archive} is there already, and a released one never changes")
    packed = subprocess.check_output(
        ["unshare", *_NAMESPACES, "sh", "-c", _ENTER, "sh", sys.executable, "-m", __name__],
        env={"PATH": "/usr/bin:/bin:/usr/sbin", "HOME": str(PLACE.parent / "nobody"), "LANG": "C.UTF-8"},
        cwd=ROOT,
    )
    if found := [word for word in _of_this_machine() if word.encode() in packed]:
        sys.exit(f"the home would give away {found}")
    HOMES.mkdir(exist_ok=True)
    archive.write_bytes(lzma.compress(packed))
    return archive


def _of_this_machine():
    hosts = {urlsplit(value).hostname for value in os.environ.values() if value.startswith("http")}
    words = {str(ROOT), sys.prefix, os.path.realpath(sys.executable), *hosts}
    return words - {None, "127.0.0.1", "localhost"}


def _run_jobs(cli):
    cli.write("input.txt", "as it was sent\n")
    script = f"seq {LONG_LOG_LINES}; echo warned >&2; mkdir out; seq 100 | split -l 1 - out/; cp input.txt é"
    large = cli.json("run", "--shell", script)["batch"]
    mixed = cli.lines("map", "--shell", "echo {} | tee {}.txt; test {} = 1", ":::", 1, 2, code=1)[0]["batch"]
    script = f'cat input.txt; test "$KEY" = "{SECRET}" && echo "{{}} has the secret"'
    queued = cli.detach("map", "--on", "skiff", "--secret", "KEY", "--shell", script, ":::", "a", "b")
    waiting = cli.detach("run", "--after", mixed + ".1", "--after", queued, "cat", "1.txt")
    cancelled = cli.detach("run", "--cpus", 99, "true")
    cli("cancel", cancelled)
    return {"large": large, "mixed": mixed, "queued": queued, "waiting": waiting, "cancelled": cancelled}


def _fill(fleet, in_the_past):
    cli, notes = fleet.cli, {}
    cli.env |= ADA
    cli("secret", "set", "KEY", input=SECRET)
    cli("user", "add", "ada", "--role", "operator")
    notes["token"] = cli("token", "create", "laptop", "--user", "ada").stdout.strip()
    cli("login", "claude", "--key-file", "-", input="throwaway-key")
    cli("mcp", "add", "tool", "--", "true")
    with tarfile.open(PLACE / "root.tar", "w") as root:
        root.addfile(tarfile.TarInfo("bin/sh"))
    cli("image", "import", "tools", PLACE / "root.tar")
    cli("module", "init", PLACE / "greeter")
    cli("module", "install", PLACE / "greeter")

    works = Works(cli, add_double(cli), "main").apply("build tests approval")
    landed = works.through("write landed.txt It landed.")
    works("approve", landed["id"], "--commit", landed["commit"])
    works.rest()
    notes["task"] = works.through("write approved.txt It was approved later.")["id"]
    with (cli.cwd / "moorage.toml").open("a") as file:
        file.write('[defaults.run]\nvariables = { ACCEPTED = "long ago" }\n')
    cli("accept", "--yes")

    session = Steered(cli, "double", "--dir", ".")
    session.ask("write notes.txt In the snapshot.")
    session("snapshot", "--name", "early")
    session("pull", "--to", PLACE / "pulled")
    session.ask("write notes.txt Not yet committed.")
    session("stop")

    node = fleet.join("skiff", "--cpus", 2, prefix=in_the_past)
    running = Steered(cli, "none", "--on", "skiff")
    running.sh("echo 'On the other node.' >afloat.txt")
    assert node.stop() == 0
    eventually(lambda: running.api()["state"] in ("stopped", "failed"))
    notes |= {"session": session.id, "joined_session": running.id, "batches": _run_jobs(cli)}
    notes["join_code"] = cli("join-code").stdout.strip()

    asked = [
        *(f"jobs {batch}" for batch in notes["batches"].values()),
        *("jobs --all", "user list", "token list", "secret list", "login", "mcp list", "image list"),
        *("module show greeter@1", f"stream show {landed['id']}", f"stream show {notes['task']}"),
        *(f"session show --transcript {session.id}", f"session snapshots list {session.id}", "ledger"),
    ]
    _prolong(cli.home)
    notes["answers"] = {words: answer(cli, words) for words in asked}
    for user in notes["answers"]["user list"]:
        del user["state"]  # An invitation runs out.
    notes["ledger_head"] = cli.json("ledger", "verify")["head"]
    cli("backup", PLACE / "backup")
    return notes


def answer(cli, words):
    return list(map(json.loads, cli(*words.split(), "--json").stdout.splitlines()))


def _prolong(home):
    """No command makes a token or a code that lasts as long as these must. Nothing else is made by hand."""
    with closing(sqlite3.connect(home / "coordinator/record.sqlite")) as db, db:
        for table in "tokens", "join_codes":
            db.execute(f"UPDATE {table} SET expires = expires + {_CENTURY_DAYS * 86400}")


def _make():
    (PLACE / "project").mkdir(parents=True)
    config = f'retention = "{_CENTURY_DAYS}d"\n[node]\ncpus = 2\n'
    (library,) = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    past = "env", f"LD_PRELOAD={library}", f"FAKETIME={_MADE - time.time():+.0f}"
    past += "FAKETIME_DONT_FAKE_MONOTONIC=1", "NO_FAKE_STAT=1"
    with closing(Fleet(PLACE, PLACE / "project", "--with-node", config=config, prefix=past)) as fleet:
        del fleet.cli.prefix[: len(past)]  # Only the daemons need it, and it breaks `time.sleep`.
        notes = _fill(fleet, past)
    (PLACE / NOTES).write_text(json.dumps(notes, indent=1))
    kept = NOTES, "backup", "coordinator", "skiff", "pulled", "project/moorage.toml"
    subprocess.run(["tar", "--owner=0", "--group=0", "--numeric-owner", "-c", *kept], cwd=PLACE, check=True)


if __name__ == "__main__":
    _make()
