"""Images and bases in the record, and what --env makes of them."""

import hashlib
import secrets
from contextlib import closing

import pytest

from moorage import Client
from moorage.actors.coordinator.record import database, sessions, snapshots
from moorage.model.errors import NotFoundError
from moorage.model.guests import GuestNeeds, Image
from moorage.model.jobs import Spec
from moorage.model.sessions import Charter
from tests.images.yard import EMULATOR, NO_KVM, new_name, new_root, tar_of
from tests.sessions.test_mcp_serve import serving
from tests.visitors import Visitor

GIB = 1 << 30


def is_stored(yard, data):
    digest = hashlib.sha256(data).hexdigest() if isinstance(data, bytes) else data
    return (yard.cli.home / "coordinator/blobs/sha256" / digest).exists()


def start_session(yard, status=200, **spec):
    charter = {"agent": "none", "spec": {"command": ["session"], **spec}}
    return yard.api("/sessions", {"key": secrets.token_hex(16), "charter": charter}, status)


def as_user(yard, role):
    return Visitor(yard.entrance.api_url, yard.entrance.token(yard.entrance.invite(role)[0])).api


def test_an_imported_root_is_listed_given_to_a_job_and_removed(yard, node):
    cli, name, root = yard.cli, new_name(), new_root("w:gz")
    cli.write("root.tar.gz", root)
    assert f"--env container:{name}" in cli("image", "import", name, "root.tar.gz").stderr
    (listed,) = (each for each in yard.api("/images")["images"] if each["name"] == name)
    assert (listed["arch"], listed["size"], listed["user"]) == ("x86_64", len(root), "owner")
    assert name in cli("image", "list").stdout
    batch = cli.detach("run", "--env", f"container:{name}", "--", "true")
    spec, attempt = node.take(batch)
    assert spec.image.files == {"root.tar": (digest := hashlib.sha256(root).hexdigest())}
    assert (spec.needs.guest, spec.tool_env) == (GuestNeeds("container", "linux", "x86_64"), {})
    assert node.fetch(attempt, digest) == "Proceed"
    assert node.fetch(attempt, yard.store(b"not the batch's")) == "Refused"
    assert f"in use by the batch {batch}" in cli("image", "rm", name, code=1).stderr
    yard.api("/guests/measure?wait_ms=30000", {})
    node.finish(attempt)
    assert cli.json("jobs", batch)["seat"] == f"container:{name}" in cli("jobs").stdout
    cli("image", "rm", name)
    entries = {each["kind"]: each for each in yard.entrance.ledger(seat=f"container:{name}")}
    assert list(entries) == ["image.imported", "batch.submitted", "job.succeeded", "image.removed"]
    assert entries["job.succeeded"]["confinement"] == "podman"


@pytest.mark.parametrize(
    "words",
    [
        ("run", "--", "cat", "input"),
        ("map", "--", "cat", ":::", "input"),
        ("session", "new", "--agent", "none", "-i", "input"),
    ],
    ids=lambda words: words[0],
)
def test_an_unknown_name_is_refused_before_any_input_is_sent(yard, words):
    before = yard.blobs()
    yard.cli.write("input", secrets.token_bytes(99))
    at = words.index("--") if "--" in words else len(words)
    done = yard.cli(*words[:at], "--env", "container:python", *words[at:], code=None)
    assert (
        done.returncode and "the fleet has " in done.stderr and "`moorage image build python`" in done.stderr
    )
    assert yard.blobs() <= before


def test_an_unknown_name_is_told_with_those_that_exist(yard):
    yard.add("vm", "0-first")
    assert "the fleet has 0-first" in yard.submit(404, seat="vm:absent")["error"]
    assert "though there is vm:0-first" in yard.submit(404, seat="container:0-first")["error"]


def test_a_client_cannot_say_what_its_work_runs_in(yard, node):
    forged = {"kind": "vm", "name": "x", "files": {"disk.qcow2": yard.store(b"another's")}}
    claims = {"image": forged, "build": {"name": "x"}, "needs": {"guest": {"kind": "vm"}}, "emulate": True}
    entry = yard.add()
    for submit in yard.submit, lambda **spec: start_session(yard, **spec):
        spec, _ = node.take(submit(**claims)["id"])
        assert (spec.image, spec.build, spec.needs.guest, spec.emulate) == (None, None, None, False)
        spec, _ = node.take(submit(seat=entry["seat"], **claims)["id"])
        assert (spec.image.name, spec.build, spec.needs.guest.kind) == (entry["name"], None, "container")
        assert "is not a kind of seat" in submit(status=400, seat="jail:x")["error"]


@pytest.mark.parametrize(("system", "job", "session"), [("linux", 1, 2), ("windows", 4, 4)])
def test_a_vm_reserves_memory_though_it_names_none(yard, node, system, job, session):
    seat = yard.add("vm", system=system)["seat"]
    assert node.take(yard.submit(seat=seat)["id"])[0].needs.memory_bytes == job * GIB
    assert node.take(start_session(yard, seat=seat)["id"])[0].needs.memory_bytes == session * GIB
    assert node.take(yard.submit(seat=seat, needs={"memory_bytes": 99})["id"])[0].needs.memory_bytes == 99


def test_a_vm_waits_for_kvm_unless_it_may_be_emulated(yard):
    seat = yard.add("vm")["seat"]
    with yard.node(vm=EMULATOR) as node:
        done = yard.cli("run", "--detach", "--env", seat, "--", "true")
        assert NO_KVM in done.stderr and "--emulate" in done.stderr
        yard.cli("cancel", batch := done.stdout.strip())
        yard.cli("retry", batch, "--emulate", "--detach")
        spec, _ = node.take()
        assert spec.emulate and spec.needs.guest.emulate


def test_a_retry_takes_the_image_as_it_is_now_or_as_it_was_or_another_seat(yard, node):
    first = yard.add("vm")
    batch = yard.submit(seat=first["seat"])["id"]
    before, attempt = node.take(batch)
    node.finish(attempt, code=1)
    yard.add("vm", first["name"])
    seen = []
    for flags in ["--same-inputs"], [], ["--env", "host"]:
        yard.cli("retry", batch, "--detach", *flags)
        spec, attempt = node.take(batch)
        assert not spec.image or node.fetch(attempt, spec.image.files["disk.qcow2"]) == "Proceed"
        node.finish(attempt, code=1)
        seen.append(spec)
    assert seen[0].image == before.image != seen[1].image
    assert (seen[2].image, seen[2].needs.guest, seen[2].needs.memory_bytes) == (None, None, 0)
    assert yard.api(f"/batches/{batch}")["seat"] == "host"


def test_a_session_keeps_its_image_from_change_until_it_is_removed(yard, node):
    entry = yard.add()
    session = start_session(yard, seat=entry["seat"])["id"]
    first, _ = node.take(session)
    yard.api(f"/sessions/{session}/stop", {})
    assert f"in use by the session {session}" in yard.add(name=entry["name"], status=409)["error"]
    yard.api(f"/images/container/{entry['name']}/remove", {}, 409)
    yard.api("/gc", {"older_than_seconds": 0})
    yard.api(f"/sessions/{session}/resume", {})
    again, attempt = node.take(session)
    assert again.image == first.image and node.fetch(attempt, first.image.files["root.tar"]) == "Proceed"
    assert entry["seat"] in yard.cli("session", "show", session).stdout
    yard.api(f"/sessions/{session}/remove", {})
    yard.api(f"/images/container/{entry['name']}/remove", {})


def test_a_fork_into_another_seat_does_not_keep_the_old_images_files():
    spec = Spec(("session",), seat="container:a", image=Image("container", "a", files={"root.tar": "1" * 64}))
    with closing(database.connect(":memory:", write=True)) as db:
        parent = sessions.create(db, 0, "owner", "a" * 32, Charter("none", spec=spec), (), {})
        taken = snapshots.Taken("2" * 64, 0, 0, snapshots.mark_of(db, parent))
        for key, charter, kept in ("b", sessions.charter_of(parent), True), ("c", Charter("none"), False):
            fork = snapshots.fork(db, 0, parent, key * 32, charter, taken, "")
            held = [
                each for (each,) in db.execute("SELECT digest FROM refs WHERE batch = ?", (-fork["number"],))
            ]
            assert ("1" * 64 in held) == kept


def test_only_its_owner_or_an_admin_changes_an_image(yard):
    maker, other, admin = (as_user(yard, role) for role in ("operator", "operator", "admin"))
    entry = yard.add(api=maker)
    path = f"/images/container/{entry['name']}"
    for refused in other(f"{path}/check", {}, 403), other(f"{path}/remove", {}, 403):
        assert f"only {entry['user']}" in refused["error"]
    yard.add(name=entry["name"], api=other, status=403)
    yard.add(name=entry["name"], api=maker)
    admin(f"{path}/remove", {})
    entry = yard.add(api=maker)
    yard.api(f"/users/{entry['user']}/remove", {})
    assert yard.api(f"/images/container/{entry['name']}")["user"] == "owner"


def test_an_images_files_outlast_gc_and_are_in_a_backup_until_no_image_has_them(yard, node):
    files = {"root.tar": (digest := yard.store(new_root()))}
    names = [yard.add(files=files)["name"] for _ in range(2)]

    def use_and_collect():
        """A file that a forgotten batch held goes at once, unless something else holds it."""
        batch = yard.submit(seat=f"container:{names[-1]}")["id"]
        node.finish(node.take(batch)[1])
        yard.api(f"/images/container/{names.pop()}/remove", {})
        yard.api("/gc", {"older_than_seconds": 0})

    use_and_collect()
    assert digest in yard.entrance.owner.get("/api/v1/backup").text and is_stored(yard, digest)
    use_and_collect()
    assert not is_stored(yard, digest)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"files": {}}, "lacks its root.tar"),
        ({"files": {"../root.tar": "0" * 64}}, "cannot name a file"),
        ({"files": {"root.tar": "0" * 64}}, "lacks the file"),
        ({"system": "windows"}, "is of Linux"),
        ({"arch": "x86 64"}, "not an architecture"),
        ({"facts": {"env": {"A=B": ""}}}, "name of a variable"),
    ],
)
def test_a_malformed_image_is_refused(yard, change, said):
    assert said in yard.add(status=409 if said == "lacks the file" else 400, **change)["error"]


def test_what_is_no_root_is_refused_and_not_sent(yard):
    yard.cli.write("project.tar", content := tar_of({"project/README": secrets.token_bytes(9)}))
    assert "no root file system" in yard.cli("image", "import", "x", "project.tar", code=2).stderr
    assert not is_stored(yard, content)


def test_the_setting_gives_the_seat_unless_the_option_does(yard, node, tmp_path):
    seat = yard.add()["seat"]
    (tmp_path / "config.toml").write_text(f'default_env = "{seat}"')
    with Client(yard.entrance.api_url, yard.entrance.home_token, home=tmp_path) as client:
        assert node.take(client.submit(["true"]))[0].seat == seat
        assert node.take(client.submit(["true"], seat="host"))[0].image is None
        with pytest.raises(NotFoundError, match="moorage guest build absent"):
            client.submit(["true"], seat="vm:absent", emulate=True)


async def test_all_that_an_agent_starts_over_mcp_runs_in_the_seat_that_it_was_served(yard, node):
    seat = yard.add("vm")["seat"]
    async with serving(yard.cli, "--env", seat, "--emulate") as call:
        spec, _ = node.take((await call("run", command="true", wait_seconds=0))["id"])
    assert (spec.seat, spec.emulate) == (seat, True)


def test_an_agent_is_installed_in_an_image_ahead_of_time(yard, node):
    entry = yard.add()
    with yard.cli.start("agent", "install", "codex", "--env", entry["seat"]) as command:
        spec, attempt = node.take()
        node.finish(attempt)
        assert command.stdout.read().decode() == f"{node.name}: installed\n"
    assert (spec.image.name, spec.setup.agent) == (entry["name"], "codex")


def test_a_piece_of_an_upload_may_come_twice_but_not_after_a_gap(yard):
    key = secrets.token_hex(16)

    def send(data, query):
        return yard.entrance.owner.request("POST", f"/api/v1/uploads/{key}?{query}", data)

    for data, offset in (b"one ", 0), (b"lost on its way", 4), (b"two ", 4):
        assert send(data, f"offset={offset}").json == {"digest": None}
    assert "send it again" in send(b"x", "offset=9").json["error"]
    assert send(b"three", "offset=8&end=1").json == {"digest": hashlib.sha256(b"one two three").hexdigest()}
    assert is_stored(yard, b"one two three")


def test_a_base_travels_to_another_name_as_a_file(yard):
    cli, copy = yard.cli, new_name()
    files = {"disk.qcow2": yard.store(secrets.token_bytes(3 << 20)), "key": yard.store(b"")}
    name = yard.add("vm", files=files, arch="aarch64", facts={"desktop": True})["name"]
    cli("guest", "export", name, "base.tar")
    assert "exists already" in cli("guest", "export", name, "base.tar", code=1).stderr
    yard.api(f"/images/vm/{name}/remove", {})
    (yard.cli.home / "coordinator/blobs/sha256" / files["disk.qcow2"]).unlink()
    whole = (cli.cwd / "base.tar").read_bytes()
    cli.write("cut.tar", whole[: 1 << 20])
    cli.write("spoilt.tar", whole[:9000] + bytes([whole[9000] ^ 1]) + whole[9001:])
    for bad in "cut.tar", "spoilt.tar":
        assert "is damaged" in cli("guest", "import", copy, bad, code=2).stderr
    cli("guest", "import", copy, "base.tar")
    shown = yard.api(f"/images/vm/{copy}")
    assert (shown["files"], shown["arch"], shown["desktop"]) == (files, "aarch64", True)
    cli("guest", "rm", copy)
