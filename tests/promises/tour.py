"""The parts of the surface that only real runs show: one fleet, and every command that reports."""

import csv
import json
import os
import re
import tarfile
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from prometheus_client.parser import text_string_to_metric_families

from moorage.actors.coordinator import webhook
from moorage.actors.coordinator.record import database, notices
from tests.agents.doubles import declaration
from tests.commands import eventually
from tests.fleets import Fleet
from tests.promises.facts import UNSEEN, Fact
from tests.sessions.repositories import ADA
from tests.streams.works import Works
from tests.web.described import Described

PARTS = "json", "running"

NOT_TOURED = {
    **dict.fromkeys(("image build", "image pull", "guest build", "guest import"), "as `image import`"),
    **dict.fromkeys(("session push", "session recordings list"), "as its operation in api.txt"),
    "guest check": "needs a guest; tests/guests/systems/test_check.py reads its fields",
    "service status": "needs an init; tests/installers/test_services.py reads its fields",
}

KEYED = {"controls", "labels", "left_out", "reasons", "tools", "found", "files", "conflicts"}
"""Objects whose keys are data."""
OPEN = {"charter", "origin", "spec", "tree", "account", "history", "item", "guests"}
"""What is in these is not promised, is the user's own, or depends on the machine and is in api.txt."""
LEDGER_FIELDS = "seq", "time", "kind", "by", "hash"
VARIABLES = re.compile(
    r"MOORAGE_(?!SSH_RELAY)\w+|PATH|HOME|TMPDIR|USER|LOGNAME|LANG|OMP_NUM_THREADS|(?i:(https?|all|no)_proxy)"
)

_KINDS = {str: "text", bool: "true or false", int: "number", float: "number", list: "list", dict: "object"}


def fields_of(value, within=""):
    for name, each in value.items():
        path = within + name
        yield path, Fact(_KINDS.get(type(each), UNSEEN))
        if name in OPEN:
            continue
        if isinstance(each, list):
            inner, path = each, f"{path}[]."
        elif isinstance(each, dict):
            keyed = name in KEYED or (name == "counts" and "batches" not in each)
            inner, path = (each.values(), f"{path}.*.") if keyed else ([each], f"{path}.")
        else:
            continue
        for member in inner:
            if isinstance(member, dict):
                yield from fields_of(member, path)


def note(surface, subject, values):
    assert values, f"{subject} gave no example"
    facts = surface.get(subject, {})
    for value in values:
        for name, fact in fields_of(value):
            if fact.kind != UNSEEN or name not in facts:
                facts[name] = fact
    surface[subject] = dict(sorted(facts.items()))


class Tour:
    def __init__(self, fleet):
        self.fleet, self.cli = fleet, fleet.cli
        self.json, self.running = {}, {}

    def printed(self, command, *words, **options):
        """What follows a comma in `command` only tells one use of it from another."""
        typed = command.partition(",")[0].split()
        return list(map(json.loads, self.cli(*typed, "--json", *words, **options).stdout.splitlines()))

    def __call__(self, command, *words, **options):
        note(self.json, f"moorage {command}", values := self.printed(command, *words, **options))
        return values[-1]

    def variables(self, subject, text):
        names = (line.partition("=")[0] for line in text.splitlines())
        self.running[f"the environment of {subject}"] = dict.fromkeys(
            sorted(filter(VARIABLES.fullmatch, names)), Fact()
        )

    def jobs(self):
        self.cli.write("sent/file", "in")
        self.cli.write("sent/.git/HEAD", "")
        done = self("run", "--allow-net", "example.org", "--setup", "true", "--shell", "env; echo >kept")
        self.variables("a job with --setup and --allow-net", done["stdout"])
        self("run --dry-run", "cat", "sent")
        self("map --dry-run", "cat", ":::", "sent")
        failed = self("map", "--shell", "exit {}", ":::", 1, code=1)["batch"]
        self("map --detach", "true", ":::", 1)
        stuck = self("run --detach", "--cpus", 99, "true")["id"]
        for command, code in ("jobs, of one batch", 0), ("wait", 1), ("logs", 0), ("retry", 1), ("why", 0):
            self(command, failed, code=code)
        self("retry --detach", failed)
        self("pull", done["batch"], "--to", "pulled")
        eventually(lambda: self.cli.json("status")["counts"]["unfinished_batches"] == 1)
        self("why", stuck)
        for command in "jobs", "top", "status", "nodes", "doctor":
            self(command)
        self("cancel", stuck)
        api = Described(self.cli.home)
        for name, text in ("jobs", api("export_jobs", failed)), ("ledger", api("export_ledger")):
            columns = next(csv.reader(text.decode("utf-8-sig").splitlines()))
            self.running[f"{name}.csv"] = {each: Fact(f"column {at}") for at, each in enumerate(columns, 1)}

    def exit_codes(self):
        self.cli.write("text", "")
        cases = {
            "run, of a job that exits 7": ("run", "--shell", "exit 7"),
            "run, past --timeout": ("run", "--timeout", "0.05", "sleep", "60"),
            "run, of what cannot be executed": ("run", "./text"),
            "run, of what is not found": ("run", "no-such-program"),
            "run, of a job that SIGTERM ends": ("run", "--shell", "kill $$"),
            "run, when Moorage fails": ("run", "--after", "0123456789ab", "true"),
            "map, when all succeed": ("map", "true", ":::", "a"),
            "map, when one fails": ("map", "--shell", "exit {}", ":::", 0, 7),
            "map, when Moorage fails": ("map", "--after", "0123456789ab", "true", ":::", "a"),
            "another command, when Moorage fails": ("wait", "0123456789ab"),
            "wrong usage": ("run", "--memory", "much", "true"),
        }
        self.running["exit codes"] = {
            name: Fact(str(self.cli(*words, code=None).returncode)) for name, words in cases.items()
        }

    def access(self):
        self.cli("secret", "set", "KEY", input="a value")
        self.cli("mcp", "add", "tool", "--", "true")
        self.cli.write("mcp.json", '{"mcpServers": {"other": {"command": "true"}}}')
        self("mcp import", "mcp.json")
        self("user add", "ada")
        self("user reset", "ada")
        self("token create", "laptop")
        self("console", "--no-open")
        self("login, with a name", "claude", "--key-file", "-", input="not-a-real-key")
        self("agent add", "-", input=declaration(installed=True))
        self("agent install", "double")
        self("agent show", "double")
        for command in "secret list", "mcp list", "user list", "token list", "login", "agent list":
            self(command)

    def sessions(self, listener):
        steps = (
            *("think So", "plan One; two", "write file new", "report 1 2", "say Done"),
            f"run curl -s --noproxy '' http://{listener}",
        )
        begin = "--agent", "double", "--dir", ".", "--setup", "echo ready"
        session = self("session new --wait", *begin, "--prompt", "\n".join(steps))["id"]
        self.variables("a session", self.cli("session", "exec", session, "--", "env").stdout)
        self("session prompt --wait", session, "say Again")
        self("session prompt", session, "say Once more")
        self.cli("session", "wait", session)
        for command in "wait", "show", "diff":
            self(f"session {command}", session)
        self("session pull", session, "--to", "../pulled")
        self("session pull, with --branch", session, "--branch", "work", "--commit", "Work")
        self("session snapshot", session, "--name", "one")
        self("session snapshots list", session)
        fork = self("session fork", session, "--snapshot", "one")["id"]
        with self.cli.start("session", "forward", "--json", session, 8000) as forward:
            note(self.json, "moorage session forward", [json.loads(forward.stdout.readline())])
        ours, theirs = os.openpty()
        with (
            open(ours),
            open(theirs),
            self.cli.start("session", "shell", session, stdin=theirs, stdout=theirs),
        ):
            eventually(lambda: self.printed("session attach --list", session))
            self("session attach --list", session)
        self.cli("session", "stop", session)
        self("session resume", session)
        self("session list")
        for entry in self.printed("session show --transcript", session):
            note(self.json, f"moorage session show --transcript, of the kind {entry['kind']}", [entry])
        others = self("session new", "--agent", "none"), self("session new --detach", "--agent", "none")
        self.cli("session", "rm", session, fork, *(each["id"] for each in others))

    def streams(self):
        works = Works(self.cli, name="main")
        works.declare("build tests approval")
        self("stream apply", "--yes")
        task = self("stream add", "write a 1")["id"]
        self("stream wait", task, code=None)
        self("stream diff", task)
        self("stream reject", task)
        self("stream retry", task)
        works.rest()
        self("stream approve", task, "--commit", self("stream show, of a task", task)["commit"])
        works.rest()
        self("stream show, of a stream", "main")
        self("stream list")
        self("stream pull", "main")

    def modules(self):
        self.cli("module", "init", "../greeter")
        self.cli.write("../greeter/main.sh", "env")
        self("module check", "../greeter")
        self("module install", "../greeter")
        self.variables("a module", self.cli("run", "--module", "greeter").stdout)
        more = 'exec_written = true\n[coordinator]\nsplit = ["echo", "[]"]\nmerge = ["env"]\n'
        self.cli.write("../greeter/module.toml", self.cli.read("../greeter/module.toml") + more)
        self.cli("module", "install", "../greeter", code=None)
        self("module approve", "greeter")
        self("module doctor", "greeter")
        self("module promote", "greeter")
        self.variables("a module's merge", self.cli("run", "--module", "greeter").stdout)
        self("module show", "greeter")
        self("module show, of a version", "greeter@1")
        self("module rollback", "greeter")
        self("module list")

    def fleet_and_record(self):
        with tarfile.open(self.cli.cwd / "root.tar", "w") as root:
            root.addfile(tarfile.TarInfo("bin/sh"))
        self("image import", "tools", "root.tar")
        self("image list")
        self("guest list")
        self("pool add", "big", "--time-limit", "1h", "--cpus", 4, "--memory", "1G")
        for command in "show", "pause", "resume":
            self(f"pool {command}", "big")
        self("pool list")
        self("join-code")
        node = self.fleet.join("elm")
        for command in "drain", "pause", "resume", "revoke":
            self(f"nodes {command}", "elm")
        node.process.wait(60)
        self.cli("pool", "add", "spare", "--time-limit", "1h")
        self("pool rm", "big")
        entries = self.printed("ledger")
        note(self.json, "moorage ledger", [{name: each[name] for name in LEDGER_FIELDS} for each in entries])
        self("ledger verify")
        self("backup", "../backup")
        self("restore", "../backup", env={"MOORAGE_HOME": str(self.fleet.folder / "restored")})
        self("gc")

    def monitoring(self, heard):
        text = Described(self.cli.home)("metrics").decode()
        self.running["metrics"] = {
            sample.name + "".join(f"{{{label}}}" for label in sample.labels): Fact(family.type)
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name.startswith("moorage_")
        }
        eventually(lambda: "moorage_webhook_waiting 0.0" in Described(self.cli.home)("metrics").decode())
        self("down")
        assert self.fleet.coordinator.process.wait(60) == 0
        note(self.running, "--log-format json", [json.loads(self.fleet.coordinator.log.splitlines()[0])])
        for notice in sorted(heard + _rare_notices(self.cli.home), key=lambda each: each["type"]):
            note(self.running, f"the webhook's {notice['type']}", [notice])
        types = re.findall(r"'(\w+\.\w+)', json_object", "".join(notices._TRIGGERS.values()))
        assert [each for each in types if f"the webhook's {each}" not in self.running] == []


def _rare_notices(home):
    """What takes minutes to come about is written into the record, whose own triggers do the rest."""
    with closing(database.connect(home / "coordinator/record.sqlite", write=True)) as db:
        notices.start_taking(db)
        db.executescript("""
            DELETE FROM notices;
            UPDATE nodes SET lost = 1, seen = 1;
            UPDATE streams SET held = 1;
            UPDATE pools SET standing = '{"paused": "after all", "complaint": "no", "failed_at": 1}';
        """)
        return [json.loads(webhook.payload(each)) for each in notices.oldest(db, 100)]


@contextmanager
def _listen():
    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response_only(204)
            self.end_headers()

    heard = []
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}", heard
        finally:
            server.shutdown()


def take(folder):
    """Each of PARTS, by its name."""
    for name in "project", "slurm":
        (folder / name).mkdir()
    for name in "sbatch", "squeue", "scancel":
        (folder / "slurm" / name).write_text("#!/bin/sh\n")
        (folder / "slurm" / name).chmod(0o755)
    flags = "--with-node", "--name", "oak", "--cpus", 4, "--log-format", "json"
    prefix = "env", f"PATH={folder / 'slurm'}:{os.defpath}"
    with _listen() as (listener, heard):
        config = f'[webhook]\nurl = "http://{listener}"\n'
        with closing(Fleet(folder, folder / "project", *flags, config=config, prefix=prefix)) as fleet:
            tour = Tour(fleet)
            fleet.cli.env |= ADA
            tour.jobs()
            tour.exit_codes()
            tour.access()
            tour.modules()
            tour.streams()
            tour.sessions(listener)
            tour.fleet_and_record()
            tour.monitoring(heard)
    return {"json": dict(sorted(tour.json.items())), "running": tour.running}
