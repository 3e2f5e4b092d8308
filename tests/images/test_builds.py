"""Builds, from the command to the catalogue. The node is scripted; test_templates.py has a real one."""

import hashlib
import json
import secrets

import pytest

from moorage.cli import building
from moorage.model.guests import Build, Facts, Hosting
from moorage.model.recipes import DEFAULT_REFERENCE
from tests.commands import eventually
from tests.guests.systems.media import PRO, windows_files
from tests.images.yard import EMULATOR, NO_KVM, QCOW, new_name, new_root

MADE = {"root.tar": b"what the build made"}


def start(yard, status=200, key=None, **build):
    body = {"key": key or secrets.token_hex(16), "build": {"kind": "container", "name": new_name()} | build}
    return yard.api("/builds", body, status)


def test_a_template_is_built_from_debian_with_its_progress_and_entered(yard, node):
    node.printed = b"Unpacking python3\n"
    yard.cli.write("more.sh", "echo more\r\n")
    words = "image", "build", "python", "c", "--script", "more.sh", "--allow-net", "@pypi", "--json"
    with yard.cli.start(*words) as command:
        spec, attempt = node.take()
        assert (spec.build, spec.image.reference, spec.image.files) == (
            Build("python-c"),
            DEFAULT_REFERENCE,
            {},
        )
        assert {"pypi.org:443", "deb.debian.org:80"} <= set(spec.net) and spec.command[-1] == "echo more\n"
        assert any(line == node.printed for line in command.stderr)
        assert "still being built" in yard.submit(404, seat="container:python-c")["error"]
        assert "is being built" in yard.add(name="python-c", status=409)["error"]
        node.finish(attempt, MADE, {"env": {"PATH": "/bin"}, "desktop": True})
        entry = json.loads(command.stdout.read())
        assert command.wait(60) == 0
    assert (entry["seat"], entry["arch"], entry["desktop"]) == ("container:python-c", "x86_64", True)
    image = node.take(yard.submit(seat=entry["seat"])["id"])[0].image
    assert image.files == {"root.tar": hashlib.sha256(MADE["root.tar"]).hexdigest()}
    assert (image.facts, image.size) == (Facts(env={"PATH": "/bin"}, desktop=True), len(MADE["root.tar"]))


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
def test_a_script_is_read_as_any_editor_saves_it(tmp_path, encoding, end):
    (tmp_path / "script").write_bytes(f"# Café{end}true{end}".encode(encoding))
    assert building._script(tmp_path / "script") == "# Café\ntrue\n"


def test_a_build_that_nobody_awaits_is_entered_over_a_restart_and_only_once(yard, node):
    batch = yard.cli("image", "pull", "tools/shed:3.1", "--detach").stdout.strip()
    spec, attempt = node.take(batch)
    assert (spec.image.reference, spec.net) == ("docker.io/tools/shed:3.1", ())
    node.disconnect()
    yard.fleet.coordinator.kill()
    (yard.cli.home / "daemon.json").unlink()
    yard.fleet.coordinator.start()
    eventually((yard.cli.home / "daemon.json").exists)
    yard.enter()
    node.connect()
    node.finish(attempt, MADE)
    assert yard.api("/images/container/shed-3.1")["batch"] == batch
    yard.api("/images/container/shed-3.1/remove", {})
    yard.api(f"/batches/{batch}/cancel", {})
    assert yard.api(f"/builds/{batch}")["made"] is None


def test_a_request_that_is_sent_again_starts_one_build(yard, node):
    again = {"key": secrets.token_hex(16), "name": new_name()}
    assert start(yard, **again) == start(yard, **again)
    assert "is being built" in start(yard, 409, name=again["name"])["error"]


@pytest.mark.parametrize(
    ("files", "facts", "said"),
    [
        (MADE, False, "left no facts.json"),
        (MADE, b"[" * 9000, "malformed"),
        (MADE, b" " * 20_000 + b"{}", "too long"),
        (MADE, {"env": {"A": 1}}, "malformed"),
        (MADE, {"env": {"A": "\0"}}, "no program can be given"),
        (MADE, {"format": 2}, "upgrade"),
        ({"other": b""}, {}, "lacks its root.tar"),
        (MADE | {"a+b.qcow2": b""}, {}, "cannot name a file"),
        (MADE | {"a/b": b""}, {}, "cannot name a file"),
        (MADE | {f"f{n}": b"" for n in range(40)}, {}, "a few plain files"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_build_that_leaves_no_usable_image_fails_and_changes_nothing(yard, node, files, facts, said):
    before = yard.add()
    batch = start(yard, name=before["name"])["id"]
    node.finish(node.take(batch)[1], files, facts)
    build = yard.api(f"/builds/{batch}")
    assert (build["state"], build["made"]) == ("failed", None) and said in build["detail"]
    assert before in yard.api("/images")["images"]


def test_a_failed_build_says_so_and_can_be_retried(yard, node):
    with yard.cli.start("image", "build", "go") as command:
        node.finish(node.take()[1], MADE, code=100)
        assert b"nothing was changed: exit code 100" in command.stderr.read() and command.wait(60) == 1
    batch = yard.api("/builds")["builds"][0]["id"]
    assert (
        "leave --env out" in yard.api(f"/batches/{batch}/retry", {"round": 1, "seat": "host"}, 400)["error"]
    )
    yard.api(f"/batches/{batch}/retry", {"round": 1})
    node.finish(node.take(batch)[1], MADE)
    assert yard.api(f"/builds/{batch}")["made"] == "container:go"


def test_a_rebuild_replaces_its_image_unless_that_came_into_use_meanwhile(yard, node):
    name = yard.add()["name"]
    batch = start(yard, name=name, source=name, script="true")["id"]
    node.finish(node.take(batch)[1], MADE)
    assert (second := yard.api(f"/images/container/{name}"))["batch"] == batch
    batch = start(yard, name=name)["id"]
    attempt = node.take(batch)[1]
    yard.submit(seat=f"container:{name}")
    node.finish(attempt, {"root.tar": b"a third"})
    assert yard.api(f"/images/container/{name}")["files"] == second["files"]
    assert yard.api(f"/builds/{batch}")["made"] == f"container:{name}-{batch}"


def test_the_other_name_of_a_rebuild_is_not_one_that_somebody_has(yard, node):
    """A client chooses its batch's id, and so could aim at any name that ends like one."""
    name, key = yard.add()["name"], secrets.token_hex(16)
    taken = yard.add(name=f"{name}-{key[:12]}")
    start(yard, name=f"{name}-{key[:12]}-2")
    attempt = node.take(batch := start(yard, key=key, name=name)["id"])[1]
    yard.submit(seat=f"container:{name}")
    node.finish(attempt, MADE)
    assert taken in yard.api("/images")["images"]
    assert yard.api(f"/builds/{batch}")["made"] == f"container:{name}-{batch}-3"


def test_the_start_of_a_build_is_in_use(yard, node):
    name = yard.add("vm")["name"]
    batch = yard.cli("guest", "build", new_name(), "--from", name, "--template", "node", "--detach").stdout
    assert node.take(batch.strip())[0].needs.memory_bytes == 2 << 30
    assert "in use by the batch" in yard.api(f"/images/vm/{name}/remove", {}, 409)["error"]


@pytest.mark.parametrize(
    ("lent", "said"),
    [
        ({"vm": EMULATOR}, f"{NO_KVM}; --emulate"),
        ({"vm": Hosting("the node has no QEMU")}, "the node has no QEMU"),
        ({"memory_bytes": 1 << 30}, "2 GiB of memory"),
        ({"disk_bytes": 1 << 29}, "of disk, and the node has 512 MiB"),
    ],
    ids=["no KVM", "no QEMU", "memory", "disk"],
)
def test_what_no_node_can_build_is_said_before_the_medium_is_sent(yard, lent, said):
    yard.cli.write("cloud.qcow2", QCOW + secrets.token_bytes(9))
    with yard.node(**lent):
        before = yard.blobs()
        assert said in yard.cli("guest", "build", "x", "--cloud-image", "cloud.qcow2", code=1).stderr
        assert yard.blobs() <= before


@pytest.mark.parametrize(("flag", "file"), [("--cloud-image", "medium"), ("--root", "root.tar")])
def test_a_base_is_built_from_a_file_by_emulation_where_that_is_asked_for(yard, flag, file):
    yard.cli.write("start", content := QCOW if file == "medium" else new_root())
    with yard.node(vm=EMULATOR) as node:
        words = "guest", "build", (name := new_name()), flag, "start", "--emulate", "--on", node.name
        spec, attempt = node.take(yard.cli(*words, "--detach").stdout.strip())
        assert spec.image.files == {file: hashlib.sha256(content).hexdigest()} and spec.emulate
        assert node.fetch(attempt, spec.image.files[file]) == "Proceed"
        node.finish(attempt, {"disk.qcow2": b"disk", "kernel": b"kernel"})
        listed = json.loads(yard.cli("guest", "list", "--json").stdout)
    assert name in [each["name"] for each in listed["bases"]]
    assert [each["guests"]["vm"]["unaccelerated"] for each in listed["nodes"]] == [NO_KVM]


def test_windows_limits_come_first_and_its_product_key_is_its_users_alone(yard, node, tmp_path):
    iso, openssh, git, nodejs = windows_files(tmp_path, PRO).values()
    words = "guest", "build", new_name(), "--windows", iso, "--detach"
    told = yard.cli(*words, code=2).stderr
    assert told.startswith("moorage: Licence:") and "needs --openssh" in told
    key = "-".join(["ABCDE"] * 5)
    more = "--openssh", openssh, "--git", git, "--node", nodejs, "--product-key", key
    spec, _ = node.take(batch := yard.cli(*words, *more).stdout.strip())
    assert (spec.build.options, len(spec.image.files)) == ({"product-key": key}, 4)
    viewer = yard.entrance.person("viewer").browser
    for path in f"/api/v1/batches/{batch}", f"/api/v1/jobs/{batch}.1", f"/jobs/{batch}.1", "/api/v1/ledger":
        assert (reply := viewer.get(path)).status == 200 and key not in reply.text


def test_guest_list_has_the_nodes_measure_and_says_what_they_found(yard):
    with yard.node(container=Hosting("the node has no Podman"), vm=EMULATOR) as node:
        assert not yard.api(f"/nodes/{node.name}")["guests"]["vm"]["measured"]
        *_, container, vm = yard.cli("guest", "list").stdout.splitlines()
        assert container.split(None, 3)[1:] == ["container", "no", "the node has no Podman"]
        assert "with --emulate" in vm and NO_KVM in vm and "no macos: the node is no Mac" in vm
        assert yard.fleet.node(node.name)["guests"]["vm"]["controls"]["files"]["level"] == "enforced"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("image", "build"), "name a template"),
        (("image", "build", "cobol"), "no template named 'cobol'; there are python"),
        (("image", "build", "go", "--script", "absent"), "cannot be read"),
        (("guest", "build", "x"), "give one of --cloud-image"),
        (("guest", "build", "x", "--from", "y", "--edition", "Pro"), "--edition is not for this kind"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_usage_is_named(yard, words, said):
    assert said in yard.cli(*words, code=2).stderr
