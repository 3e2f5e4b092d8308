"""What a container starts from: archives, sound and otherwise, and a registry's images."""

import gzip
import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest
import trio
from attrs import evolve

from moorage.confinement.backend import open_backend
from moorage.confinement.interface import Command, GrantError, Policy
from moorage.guests.container.driver import open_driver
from moorage.guests.container.finding import first_subordinate
from moorage.guests.container.inside.docker import Client
from moorage.guests.interface import GuestError
from moorage.model.guests import FACTS_FILE, ROOT_FILE, Build, Facts, Image
from moorage.model.settings import Settings
from tests.confinement.tenants import run, sh
from tests.guests.container.archives import link, member, pack, serve_image, shell_members
from tests.guests.kinds import order_for

slow = pytest.mark.slow
NOISE = member("noise", bytes(range(256)) * 400)


def root_of(folder, content):
    (path := folder / f"{os.urandom(4).hex()}.tar").write_bytes(content)
    return {ROOT_FILE: path}


def flip(content, at):
    return content[:at] + bytes([content[at] ^ 0xFF]) + content[at:][1:]


def test_only_a_whole_range_of_the_users_own_ids_is_taken(tmp_path):
    (table := tmp_path / "subuid").write_text("junk\nbob:100000:65536\nann:5:10\n1000:231072:65536\n")
    assert first_subordinate(table, {"ann", "1000"}) == 231072
    assert first_subordinate(table, {"ann"}) is None
    assert first_subordinate(tmp_path / "missing", {"ann"}) is None


@slow
async def test_an_unsound_archive_is_refused_with_the_cause_and_nothing_is_kept(
    bed, container_home, tmp_path
):
    plain, zipped = pack(member("bin/a", b"a"), NOISE), pack(NOISE, mode="w:gz")
    kept = set(container_home.glob("guests/container/images/*"))
    for content, cause in (
        (b"", "not a tar archive"),
        (b"\x28\xb5\x2f\xfd" + bytes(range(200)), "zstd"),
        (pack(), "empty"),
        (plain[:50_000], "damaged"),
        (plain[:1024], "cut short"),
        (flip(plain, 1030), "header in it is broken"),
        (flip(zipped, len(zipped) - 6), "damaged"),
        (plain[:1024] + member("", type=tarfile.XHDTYPE, size=2 << 30)[0].tobuf(), "header is too long"),
        (pack(member("../out", b"x")), "leads out"),
        (pack(member("manifest.json", b"[]"), member("0a/layer.tar", plain)), "docker export"),
    ):
        with pytest.raises(GuestError, match=cause):
            async with bed.open(files=root_of(tmp_path, content)):
                pass
    assert set(container_home.glob("guests/container/images/*")) == kept


@slow
@pytest.mark.exhaustive
async def test_a_small_archive_with_vast_headers_does_not_take_the_nodes_memory(bed, tmp_path):
    header, _ = member("folder", type=tarfile.DIRTYPE, pax_headers={"comment": "x" * 1_000_000})
    swelling = gzip.compress(header.tobuf(tarfile.PAX_FORMAT)) * 2300
    with pytest.raises(GuestError, match="GiB of memory"):
        await bed.open(files=root_of(tmp_path, swelling)).__aenter__()


@slow
@pytest.mark.parametrize("mode", ["w:gz", "w:bz2"])
async def test_a_packed_root_is_unpacked(bed, tmp_path, mode):
    packed = pack(*shell_members(), member("word", b"whole\n"), mode=mode)
    async with bed.open(files=root_of(tmp_path, packed)) as guest:
        assert (await sh(guest, "read x </word; echo $x")).output == "whole"


@slow
@pytest.mark.skipif(not shutil.which("podman"), reason="needs Podman, since Docker starts even this root")
async def test_a_root_in_which_the_engine_cannot_start_is_the_images_fault(bed, tmp_path):
    with pytest.raises(GuestError, match="etc"):
        await bed.open(files=root_of(tmp_path, pack(member("etc", b"no folder")))).__aenter__()


@slow
async def test_an_archives_links_and_devices_reach_nothing_of_the_nodes(bed, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    outside.chmod(0o777)
    hostile = pack(
        *shell_members(),
        member("place", type=tarfile.DIRTYPE),
        link("up", "../" * 40 + "place"),
        member("up/planted", b"inside\n"),
        member("disk", type=tarfile.BLKTYPE, devmajor=8),
        link("moorage", "/place"),
    )
    async with bed.open(files=root_of(tmp_path, hostile)) as guest:
        assert (await sh(guest, "read x </place/planted; echo $x /dis* /place/*")).output == (
            "inside /dis* /place/planted"
        )
    with pytest.raises(GuestError, match="out"):
        await bed.open(
            files=root_of(tmp_path, pack(link("out", outside), member("out/planted")))
        ).__aenter__()
    assert list(outside.iterdir()) == []


@slow
async def test_an_image_needs_no_program_and_is_fetched_once_however_many_want_it(bed, tmp_path):
    order, fetched = order_for("container", root_of(tmp_path, pack(NOISE, mode="w:xz"))), []

    async def fetch(digest):
        fetched.append(digest)
        return await order.fetch(digest)

    async def start():
        async with bed.driver.open_guest(Policy(), evolve(order, fetch=fetch)) as guest:
            assert (await run(guest, Command(["sh"]))).exit.detail == "sh: command not found"

    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(start)
    assert len(fetched) == 1


@slow
async def test_an_image_long_unused_is_removed_and_one_in_use_is_not(bed, container_home, tmp_path):
    def folder_of(files):
        digest = order_for("container", files).image.files[ROOT_FILE]
        return next(container_home.glob(f"guests/container/images/*{digest}*"), None)

    old, busy, new = (root_of(tmp_path, pack(*shell_members(), member(name))) for name in "abc")
    async with bed.open(files=old):
        pass
    async with bed.open(files=busy) as guest:
        for files in (old, busy):
            os.utime(folder_of(files), (0, 0))
        async with bed.open(files=new):
            assert [bool(folder_of(files)) for files in (old, busy, new)] == [False, True, True]
        assert (await sh(guest, "echo /b")).output == "/b"


@slow
async def test_a_build_pulls_from_an_allowed_registry_and_keeps_its_variables(
    container_home, remains, tmp_path
):
    layers = [
        pack(*shell_members(), member("gone"), member("bin/Xvnc")),
        pack(member(".wh.gone"), member("new")),
    ]
    with serve_image(layers, ["PATH=/opt/bin:/bin", "SAYS=a=b c"]) as (host, asked):
        async with open_backend(container_home / "seats") as backend:
            folder = container_home / "guests/container"

            def order(reference, build=Build("built")):  # noqa: B008
                base = order_for("container", root_of(tmp_path, b""), build=build)
                return evolve(base, image=Image("container", "pulled", reference=f"{host}/{reference}"))

            async with open_driver(folder, backend, Settings()) as driver:
                with pytest.raises(GrantError, match=r"node\.registries"):
                    await driver.open_guest(Policy(), order("tiny:1")).__aenter__()
            async with open_driver(folder, backend, Settings(node_registries=(host,))) as driver:
                with pytest.raises(GuestError, match="only a build"):
                    await driver.open_guest(Policy(), order("tiny:1", None)).__aenter__()
                with pytest.raises(GuestError, match="no image's reference"):
                    await driver.open_guest(Policy(), order("../tiny")).__aenter__()
                assert asked == []
                with pytest.raises(GuestError, match="manifest unknown"):
                    await driver.open_guest(Policy(), order("tiny:2")).__aenter__()
                async with driver.open_guest(Policy(), order("tiny:1")) as guest:
                    assert (await sh(guest, 'echo "$SAYS" /gon* /ne*')).output == "a=b c /gon* /new"
                    files = {change.path: Path(change.source) for change in await guest.preserve()}
                    facts = json.loads(files[FACTS_FILE].read_bytes())
                    with tarfile.open(files[ROOT_FILE]) as root:
                        names = root.getnames()
    env = {"PATH": "/opt/bin:/bin", "SAYS": "a=b c"}
    assert Facts(**facts) == Facts(env=env, desktop=True)
    assert "new" in names
    assert [name for name in names if name.startswith(("moorage", "proc/", "dev/", "tmp/"))] == []
    assert (remains(), list(folder.glob("images/pulled-*"))) == ([], [])


@slow
@pytest.mark.skipif(bool(shutil.which("podman")), reason="needs Docker and no Podman, as in test_engines.py")
async def test_an_image_of_docker_hubs_that_the_daemon_had_is_known_to_be_there(container_home):
    """Or a build that starts from it would remove it."""
    docker, name = (
        Client(["docker"], {"PATH": os.environ["PATH"]}, ""),
        f"moorage-test-{os.urandom(4).hex()}:1",
    )
    assert not docker.has(f"docker.io/library/{name}")
    await trio.run_process(["docker", "import", "-", name], stdin=pack(member("a")))
    try:
        assert docker.has(f"docker.io/library/{name}")
    finally:
        docker.forget(name)
