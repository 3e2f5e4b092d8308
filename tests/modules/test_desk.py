"""Releases, doctors and requests, at a real desk whose nodes are played by hand."""

import json
import secrets

import pytest
from attrs import evolve

from moorage.actors.coordinator import why
from moorage.actors.coordinator.desk import Clock, Desk, Terms
from moorage.actors.coordinator.modules import releases, runs
from moorage.actors.coordinator.record import ledger, modules
from moorage.actors.coordinator.record.database import atomically
from moorage.actors.coordinator.record.ids import resolve
from moorage.actors.coordinator.record.submissions import Submission
from moorage.actors.coordinator.record.vault import Vault
from moorage.model.access import HOME_TOKEN, Caller
from moorage.model.controls import CONTROLS, Control, Measurement
from moorage.model.errors import ForbiddenError, MoorageError, UsageError
from moorage.model.files import Entry, decode_manifest, encode_manifest
from moorage.model.jobs import Job, Log, ModuleUse, Needs, Outcome, Setup, Spec
from moorage.model.messages import PROTOCOL, Assign, Finished, Hello, Offer
from moorage.model.module_specs import SPLIT_BYTES, SPLIT_JOBS
from moorage.runtime import codec
from moorage.runtime.blobs import BlobStore
from moorage.web.frames import app as frames
from moorage.web.frames.passes import Pass
from tests.modules.folders import declaration
from tests.simulator.audit import check_counts
from tests.simulator.coordinator import open_record
from tests.simulator.office import Channel

ADMIN, ANN, BOB = Caller("owner", "admin"), Caller("ann", "operator"), Caller("bob", "operator")
SPLITS = '[coordinator]\nsplit = ["split"]\nmerge = ["merge"]'
NET = '[grants]\nnet = ["a.org"]'


class Quay:
    def __init__(self, folder, closed=False):
        self.db, self.blobs, self.now = open_record(), BlobStore(folder, durable=False), 0
        self.terms = Terms(self.blobs, Vault(bytes(32)), 60, closed)
        self.held, self.channels, self.hellos = {}, {}, {}
        self.restart()

    def restart(self):
        """The nodes keep what they hold, and dial in again."""
        self.desk = Desk(self.db, self.terms, secrets.token_hex(4), Clock(self.now, self.now))
        for name in self.channels:
            self.join(name, self.hellos[name].instance)

    def turn(self, action=lambda desk: None):
        self.desk.clock = Clock(self.now, self.now)
        with atomically(self.db):
            result = action(self.desk)
            for channel, message in self.desk.finish_turn().messages:
                for job in message.jobs if isinstance(message, Assign) else ():
                    self.held[job.attempt] = channel.node, message.spec, job.job
        self.held = {
            attempt: each for attempt, each in self.held.items() if attempt in self.desk.fleet.leases
        }
        check_counts(self.db)
        return result

    def join(self, name, instance="i", level="enforced"):
        measured = Measurement("test", dict.fromkeys(CONTROLS, Control(level, "it was tried")))
        offer, serial = Offer("0", "linux", "x86_64", 8, 1 << 30, 1 << 30, measured), len(self.hellos)
        known = self.hellos.get(name)
        holding = tuple(attempt for attempt, each in self.held.items() if each[0] == name)
        holding = holding if known and known.instance == instance else ()
        self.hellos[name] = Hello(PROTOCOL, instance, offer, holding, known.serial + 1 if known else serial)
        self.channels[name] = Channel(name)
        self.turn(lambda desk: desk.node_up(self.channels[name], self.hellos[name]))

    def drop(self, name):
        self.turn(lambda desk: desk.node_down(self.channels.pop(name)))

    def do(self, step, who, text):
        self.turn(lambda desk: step(desk, who, "tally", text))

    def install(self, rest="", who=ADMIN, on=""):
        own = self.blobs.add(declaration(rest).encode())
        tree = self.blobs.add(encode_manifest([Entry("module.toml", "file", own.digest, own.size)]))
        self.turn(lambda desk: releases.install(desk, who, modules.inspect(self.blobs, tree.digest), on))

    def states(self):
        return [row["state"] for row in modules.versions(self.db, 1)][::-1]

    def running(self):
        return sorted((node, spec.module.part) for node, spec, _ in self.held.values())

    def finish(self, part, on=None, printed=b"", code=0, said=b"", **more):
        stdout = Log(len(printed), digest=self.blobs.add(printed).digest) if printed[999:] else None
        logs = {"stdout": stdout or Log(len(printed), printed), "stderr": Log(len(said), said)}
        outcome = Outcome(**{"reason": "exit", "exit_code": code, "wall_seconds": 5} | logs | more)
        chosen = [
            (a, n) for a, (n, spec, _) in self.held.items() if spec.module.part == part and on in (None, n)
        ]
        assert chosen
        for attempt, node in chosen:
            self.turn(lambda desk, a=attempt, n=node: desk.heard(self.channels[n], [Finished(a, outcome)]))

    def submit(self, items=(None,), version="", key=None, **terms):
        key, spec = (
            key or secrets.token_hex(16),
            Spec(("tally",), module=ModuleUse("tally", version), **terms),
        )
        piece = Submission(key, spec, len(items), 1, list(items), [Job()] * len(items))
        self.obstacle = self.turn(lambda desk: desk.submit("ann", piece))
        return key[:12]

    def spec(self, batch):
        return codec.loads(resolve(self.db, batch).batch["spec"], Spec)

    def ending(self, batch):
        query = "SELECT state, outcome FROM jobs JOIN results ON seq = result WHERE jobs.batch = ?"
        state, outcome = self.db.execute(query, (resolve(self.db, batch).batch["number"],)).fetchone()
        return state, json.loads(outcome).get("detail", "")

    def retry(self, batch):
        spec, round_ = self.spec(batch), resolve(self.db, batch).batch["round"]
        self.turn(lambda desk: desk.retry("ann", batch, round_, runs.retried(self.db, spec, spec)))


@pytest.fixture
def quay(tmp_path):
    made = Quay(tmp_path)
    made.join("A")
    return made


@pytest.fixture
def splitting(quay):
    quay.install(SPLITS)
    quay.finish("doctor")
    return quay


def test_nothing_runs_until_an_admin_approves_and_only_widening_needs_that_again(quay):
    quay.install(NET, ANN)
    assert quay.running() == []
    with pytest.raises(MoorageError, match="module approve tally"):
        quay.submit()
    quay.do(releases.approve, ADMIN, "1")
    quay.install("", ANN)
    quay.install(f"timeout = 5\n{NET}", ANN)
    quay.install(NET.replace("a.org", "b.org"), ANN)
    assert quay.states() == ["current", "withdrawn", "trial", "waiting"]
    for refused in lambda: quay.submit(version="4"), lambda: quay.do(releases.promote, ADMIN, "4"):
        with pytest.raises(MoorageError, match="module approve tally@4"):
            refused()
    with pytest.raises(ForbiddenError, match="only ann"):
        quay.install("timeout = 6", BOB)
    acts = [(e["kind"], e["by"]) for e in ledger.entries(quay.db, 0, 99) if e["kind"].startswith("module.")]
    assert acts[:2] == [("module.installed", "ann"), ("module.approved", "owner")]


def test_a_version_is_tried_on_one_node_and_then_promoted_or_rolled_back(quay):
    quay.join("B")
    quay.install()
    quay.finish("doctor")
    quay.install("timeout = 5", on="B")
    assert quay.running() == [("B", "doctor")]
    with pytest.raises(MoorageError, match="has yet to pass on B"):
        quay.do(releases.promote, ADMIN, "2")
    quay.finish("doctor", code=1, said=b"first\nno licence\n")
    with pytest.raises(MoorageError, match="failed its trial on B: its doctor said: no licence"):
        quay.do(releases.promote, ADMIN, "2")
    quay.do(releases.examine, ANN, "B")
    quay.finish("doctor")
    trial = quay.submit([0] * 3, "trial")
    assert quay.running() == [("B", "")] * 3 and quay.spec(quay.submit()).timeout_seconds is None
    quay.do(releases.promote, ADMIN, "2")
    assert ("A", "doctor") in quay.running() and quay.spec(quay.submit()).timeout_seconds == 5
    for _ in "asked", "and asked again":
        quay.do(releases.roll_back, ADMIN, "2")
        assert quay.states() == ["current", "withdrawn"]
    with pytest.raises(MoorageError, match="runs tally"):
        quay.turn(lambda desk: releases.remove(desk, ADMIN, "tally"))
    quay.finish("", code=1)
    with pytest.raises(MoorageError, match="tally@2 was withdrawn"):
        quay.retry(trial)
    with pytest.raises(MoorageError, match="no earlier version"):
        quay.do(releases.roll_back, ADMIN, "1")


@pytest.mark.parametrize("ending", ["withdrawn", "displaced", "moved"])
def test_a_trial_that_is_over_is_examined_where_its_batches_wait_and_nowhere_else(quay, ending):
    quay.install()
    quay.install("timeout = 5", on="A")
    quay.finish("doctor")
    tried = quay.spec(quay.submit([0], "trial")).module.version
    quay.join("B")
    quay.join("C")
    if ending == "withdrawn":
        quay.do(releases.roll_back, ADMIN, "2")
    else:
        quay.install("timeout = 5" if ending == "moved" else "timeout = 6", on="B")
    for instance in "restarted", "restarted before its doctor answered":
        quay.drop("A")
        quay.join("A", instance)
    examined = {node for node, spec, _ in quay.held.values() if spec.module.version == tried}
    assert examined == ({"A", "B"} if ending == "moved" else {"A"})
    quay.finish("doctor")
    assert quay.running() == [("A", "")]


def test_a_piece_that_names_no_module_cannot_complete_a_modules_batch(quay):
    quay.install()
    first = Submission(secrets.token_hex(16), Spec(("tally",), module=ModuleUse("tally")), 2, 1, [0], [Job()])
    quay.turn(lambda desk: desk.submit("ann", first))
    quay.turn(lambda desk: releases.remove(desk, ADMIN, "tally"))
    quay.install(who=BOB)
    with pytest.raises(MoorageError, match="differ in their module"):
        quay.turn(lambda desk: desk.submit("ann", evolve(first, first=2, spec=Spec(("true",)))))
    quay.join("B")
    assert quay.running() == []


def test_a_doctor_that_fails_without_a_word_has_not_passed(quay):
    quay.install()
    quay.submit([0])
    quay.finish("doctor", reason="guest", exit_code=None)
    assert quay.running() == []


def test_a_retry_has_no_less_than_the_module_needs(quay):
    quay.install('[needs]\ncpus = 2\nmemory = "200M"')
    spec = quay.spec(quay.submit(needs=Needs(cpus=3)))
    less = evolve(spec, needs=evolve(spec.needs, cpus=0.5, memory_bytes=0))
    assert runs.retried(quay.db, spec, less).needs == evolve(spec.needs, cpus=2)


def test_a_setup_is_not_run_again_for_a_variable_that_it_is_not_given(quay):
    quay.install('setup = "echo $MOORAGE_PARAM_P $HOME"\nparameters.p.default = "1"')
    assert quay.spec(quay.submit(env={"HOME": "."})).setup_variables == ()


def test_a_pass_ends_with_its_module_though_the_same_files_are_installed_again(quay):
    quay.install()
    owner = Caller("owner", "admin", HOME_TOKEN)
    granted = Pass(1, modules.named(quay.db, "tally", "")["digest"], owner, "", "")
    assert frames._stands(granted, quay.db)
    quay.turn(lambda desk: releases.remove(desk, ADMIN, "tally"))
    quay.install(who=BOB)
    assert not frames._stands(granted, quay.db)
    quay.do(releases.approve, ADMIN, "1")
    assert not frames._stands(granted, quay.db)


def test_old_versions_make_room_and_let_their_files_go(quay):
    for seconds in range(1, 24):
        quay.install(f"timeout = {seconds}")
    assert quay.states() == ["current", *["withdrawn"] * 18, "trial"]
    assert quay.db.execute("SELECT count(*) FROM refs WHERE batch = ?", (modules.HOLDER,)).fetchone()[0] == 20
    quay.turn(lambda desk: releases.remove(desk, ADMIN, "tally"))
    assert quay.running() == [] and not quay.db.execute("SELECT 1 FROM refs WHERE batch < 0").fetchone()


def test_a_node_gets_no_job_until_its_doctor_passes_and_is_examined_anew_after_a_restart(quay):
    quay.install()
    batch = quay.submit([0])
    assert quay.running() == [("A", "doctor")] and "doctor has yet to report" in quay.obstacle
    quay.finish("doctor", reason="unfit", exit_code=None, detail="no such share")
    reason = "the node is unable to run this module: no such share"
    assert why.waiting(quay.db, quay.desk.fleet, resolve(quay.db, batch))["nodes"][0]["reason"] == reason
    quay.restart()
    quay.submit([0])
    assert quay.running() == [] and quay.obstacle == f"A: {reason}"
    quay.join("A", "restarted")
    quay.finish("doctor")
    assert quay.running() == [("A", "")] * 2
    quay.join("A", "restarted again")
    assert quay.running() == [("A", "doctor")]
    quay.drop("A")
    assert [batch.user for batch in quay.desk.fleet.batches.values()] == ["ann"] * 2


def test_a_node_that_was_given_up_is_examined_anew_and_one_that_only_redialled_is_not(quay):
    quay.install()
    quay.finish("doctor")
    for away_seconds, expected in (1, []), (61, [("A", "doctor")]):
        quay.drop("A")
        quay.now += away_seconds
        quay.turn()
        quay.join("A")
        assert quay.running() == expected


def test_a_private_coordinator_examines_only_when_asked_and_fails_what_cannot_run(tmp_path):
    quay = Quay(tmp_path, closed=True)
    quay.join("A")
    quay.install(SPLITS)
    quay.finish("doctor")
    quay.join("A", "restarted")
    assert quay.running() == []
    request = quay.submit()
    quay.finish("doctor", code=3)
    assert "this machine cannot run it: its doctor exited with code 3" in quay.ending(request)[1]
    with pytest.raises(MoorageError, match=r"this machine cannot run it.*`moorage module doctor tally`"):
        quay.submit()


@pytest.mark.parametrize("closed", [False, True])
def test_no_part_of_a_module_runs_where_there_is_no_confinement(tmp_path, closed):
    quay = Quay(tmp_path, closed)
    quay.join("A", level="absent")
    quay.install(SPLITS)
    try:
        request = quay.submit()
    except MoorageError as error:
        quay.obstacle = f"refused: {error}"
    assert "the control `files` enforced" in quay.obstacle and quay.obstacle.startswith("refused") == closed
    assert quay.running() == []
    if not closed:
        (node,) = why.waiting(quay.db, quay.desk.fleet, resolve(quay.db, request))["nodes"]
        assert "the control `files` enforced" in node["reason"]


@pytest.mark.parametrize(
    "terms",
    [
        {"net": ("b.org",)},
        {"secrets": ("KEY",)},
        {"needs": Needs(read=("/data",))},
        {"needs": Needs(write=("/data",))},
        {"needs": Needs(gpus=1)},
        {"setup": Setup("true")},
        {"seat": "vm:base"},
        {"session": "0123"},
        {"env": {"MOORAGE_PREFIX": "."}},
    ],
    ids=str,
)
def test_a_client_cannot_widen_a_modules_grants(quay, terms):
    quay.install()
    with pytest.raises(UsageError, match="cannot go with --module"):
        quay.submit(**terms)


def test_the_coordinator_sets_the_grants_and_a_retry_keeps_them(quay):
    quay.install(NET)
    quay.do(releases.approve, ADMIN, "1")
    spec = quay.spec(quay.submit(exec_written=True, tool_env={"PATH": "/mine"}))
    assert (spec.net, spec.exec_written, spec.tool_env) == (("a.org",), False, {})
    assert spec.needs.controls == ("exec_written", "net_allowlist")
    assert runs.retried(quay.db, spec, evolve(spec, setup=Setup("true"), tool_env={"PATH": "/"})) == spec
    with pytest.raises(UsageError, match="other sizes"):
        runs.retried(quay.db, spec, evolve(spec, needs=evolve(spec.needs, gpus=1)))


@pytest.mark.parametrize("restarts", [False, True])
def test_a_request_is_split_and_merged_once_whenever_the_coordinator_restarts(splitting, restarts):
    quay, key, kept = splitting, secrets.token_hex(16), splitting.blobs.add(b"kept")
    steps = [
        (lambda: quay.submit(key=key), ["split"]),
        (lambda: quay.submit(key=key), ["split"]),
        (lambda: quay.finish("split", printed=b'["a b"]\n["c", 1]\n'), ["jobs"] * 2),
        (
            lambda: quay.finish("jobs", printed=b"x" * 2000, files=(Entry("f", "file", kept.digest),)),
            ["merge"],
        ),
    ]
    for step, parts in steps:
        step()
        if restarts:
            quay.restart()
        assert [part for _, part in quay.running()] == parts
    handed = {e.path: e.source for e in decode_manifest(quay.blobs.read(quay.spec(key[:12]).handed))}
    listed = quay.blobs.read(handed.pop(".moorage-results/jobs.jsonl")).splitlines()
    assert json.loads(listed[1]) == {"index": 2, "arguments": ["c", "1"], "stdout": "x" * 2000}
    assert handed == {f".moorage-results/{index}/f": kept.digest for index in (1, 2)}
    quay.finish("merge")
    assert [row[0] for row in quay.db.execute("SELECT succeeded FROM batches WHERE user = 'ann'")] == [
        1,
        1,
        2,
    ]


@pytest.mark.parametrize(
    ("printed", "words"),
    [
        (b"", "asked for no job"),
        (b'["a"]\n{"net": ["any"]}', "line 2 is not a JSON list"),
        (b"[" * 100_000, "line 1 is not a JSON list"),
        (b'["\\u0000"]', "NUL"),
        (b'["\\ud800"]', "not valid text"),
        (b"[]\n" * (SPLIT_JOBS + 1), "more than 10,000 jobs"),
        (b" " * (SPLIT_BYTES + 1), "printed more than 4 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_split_is_not_trusted(splitting, printed, words):
    request = splitting.submit()
    splitting.finish("split", printed=printed)
    assert words in splitting.ending(request)[1] and splitting.running() == []


def test_what_jobs_print_for_a_merge_is_bounded(splitting):
    request = splitting.submit()
    splitting.finish("split", printed=b"[]\n[]")
    splitting.finish("jobs", printed=b"x" * (9 << 20))
    assert "printed more than 16 MiB" in splitting.ending(request)[1]


def test_a_request_is_cancelled_whole_and_retried_from_where_it_stopped(splitting):
    quay, request = splitting, splitting.submit()
    quay.finish("split", code=1, said=b"no input")
    assert quay.ending(request)[1].endswith("did not succeed: no input")
    quay.retry(request)
    quay.finish("split", printed=b"[1]\n[2]")
    quay.turn(lambda desk: desk.cancel("ann", request))
    assert quay.running() == [] and not quay.desk.fleet.batches
    quay.retry(request)
    assert quay.running() == [("A", "jobs")] * 2
    quay.finish("jobs", code=1)
    assert "2 of its 2 jobs did not succeed" in quay.ending(request)[1]
    quay.retry(request)
    quay.finish("jobs")
    quay.finish("merge")
    assert quay.ending(request)[0] == "succeeded"
