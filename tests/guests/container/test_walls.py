"""What is particular to a container: its tenants are root in it, beside a keeper that is root too."""

import os
import shutil
import tempfile

import psutil
import pytest
import trio
from platformdirs import user_cache_path

from moorage.confinement.interface import Command, GrantError, Launch, Placement, Policy, SandboxError
from moorage.model import snapshots
from tests.confinement.jobs import give_to_jobs, make_tree
from tests.confinement.tenants import run, sh
from tests.guests.kinds import open_bed, run_job

pytestmark = pytest.mark.slow

FORKS = """
import os, sys, time
made = 0
try:
    while made < 100:
        if not os.fork():
            time.sleep(900)
        made += 1
except OSError:
    pass
print(made)
"""
HOG = """
import contextlib, os, time
with contextlib.suppress(OSError):
    os.setuid(33)
held = b"x" * (100 << 20)
time.sleep(900)
"""


def python(code):
    return Command(["python3", "-S", "-c", code], sweep=True)


async def test_root_in_it_is_not_root_outside_and_cannot_get_at_the_keeper(bed):
    script = """
        id -u; touch mine
        for act in 'cat /proc/1/environ' 'readlink /proc/1/fd/0' 'prlimit --pid 1 --nofile=3' \\
            'unshare -U true' 'unshare -m true' 'mknod d b 8 0' \\
            'touch /moorage/kit/x' 'touch /moorage/etc/x' 'mv /moorage /m'
        do if $act >/dev/null 2>&1; then echo "$act"; fi; done
        kill -KILL 1; kill -STOP 1; grep -e CapEff -e NoNewPrivs /proc/self/status
    """
    async with bed.open() as guest:
        assert (await sh(guest, script)).output.split() == [
            "0",
            "CapEff:",
            "00000000000404fb",
            "NoNewPrivs:",
            "1",
        ]
        (change,) = await guest.changes(10)
        assert os.stat(change.source).st_uid == (bed.backend.owner or [os.geteuid()])[0] != 0


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can read the keeper's variables")
async def test_the_nodes_own_proxy_is_not_passed_into_a_container(container_home, remains, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://ann:secret@127.0.0.1:9")
    async with open_bed("container", container_home) as bed, bed.open():
        (keeper,) = (
            each
            for each in psutil.Process().children(recursive=True)
            if each.cmdline()[0].endswith("/kit/loader")
        )
        assert "secret" not in repr(keeper.environ())


async def test_what_a_session_wrote_to_its_root_is_not_loaded_into_its_next_keeper(bed):
    # A copy of the keeper shows what the keeper would load, and can be read, as the keeper cannot.
    show = "import sys; sys.stdout.buffer.write(open('/proc/self/maps', 'rb').read())"
    plant = "cp /usr/lib/*/libanl.so.1 /planted.so; echo /planted.so >/etc/ld.so.preload"
    async with bed.open(Policy(workspace="preloading")) as guest:
        await sh(guest, plant)
    async with bed.open(Policy(workspace="preloading")) as guest:
        assert "/planted.so" in (await sh(guest, "cat /proc/self/maps")).stdout
        *python, _, _, _ = (await sh(guest, "cat /proc/1/cmdline")).stdout.split("\0")[:-1]
        maps = (await run(guest, Command([*python, "-c", show], {"LC_ALL": "C", "LANG": "C"}))).stdout
    files = {line.split()[-1] for line in maps.splitlines() if " /" in line}
    assert {os.path.basename(os.path.dirname(path)) for path in files} == {"kit"}
    await bed.driver.discard("preloading")


async def test_files_given_to_other_users_still_come_back_and_are_removed(bed):
    script = """
        mkdir -m 700 theirs /etc/theirs; echo kept >theirs/file; touch /etc/theirs/file /tmp/file
        chown -R 33:33 theirs /etc/theirs /tmp/file
    """
    async with bed.open() as guest:
        result = await run_job(guest, Launch(["sh", "-ec", script]))
    assert (result.output, result.contents) == ("", {"theirs/file": b"kept\n"})


async def test_inputs_follow_no_link_that_an_earlier_command_made(bed, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (tmp_path / "input").write_text("input")
    async with bed.open() as guest:
        await sh(guest, 'ln -s "$1" at', outside)
        with pytest.raises(SandboxError, match="inputs could not be copied"):
            await guest.give([], [Placement("at/file", "file", str(tmp_path / "input"))], "")
        await guest.give([], [Placement("other/file", "file", str(tmp_path / "input"))], "")
        assert (await sh(guest, "cat other/file")).output == "input"
    assert list(outside.iterdir()) == []


async def test_shares_appear_at_their_own_paths_and_only_as_granted(bed, container_home, tmp_path):
    top = give_to_jobs(bed.backend, make_tree(tmp_path / 'a, "b": c', {"in/x": "x", "out/y": "", "z": "z"}))
    policy = Policy(read=(f"{top}/in",), write=(f"{top}/out",))
    script = (
        'cd "$1"; ls; cat in/x; echo made >out/y; ! touch in/x 2>/dev/null; ! chmod u+s out/y 2>/dev/null'
    )
    async with bed.open(policy) as guest:
        assert (await sh(guest, script, top)).output.split() == ["in", "out", "x"]
    assert ((top / "out/y").read_text(), (top / "out/y").stat().st_mode & 0o6000) == ("made\n", 0)
    (top / "link").symlink_to("in")
    for refused, cause in (
        (Policy(read=(f"{top}/missing",)), "does not exist"),
        (Policy(read=(f"{top}/link",)), "is a link"),
        (Policy(read=(str(container_home),)), "private"),
        (Policy(gpus=("any",)), "--env host"),
    ):
        with pytest.raises(GrantError, match=cause):
            await bed.open(refused).__aenter__()


async def test_a_share_that_holds_the_home_does_not_show_it(bed, container_home):
    policy = Policy(read=(str(container_home.parent),))
    if not shutil.which("podman"):
        with pytest.raises(GrantError, match="cannot hide"):
            await bed.open(policy).__aenter__()
        return
    async with bed.open(policy) as guest:
        assert (await sh(guest, 'test -d "$1"; ls -A "$1" 2>/dev/null || :', container_home)).output == ""


async def test_without_exec_written_nothing_that_it_can_write_runs(bed):
    script = """
        for place in . ~ /tmp /var/tmp /dev /dev/shm /moorage/memory /run /usr/bin /; do
            if cp /bin/true $place/copy 2>/dev/null; then
                echo wrote; ! $place/copy && ! /lib*/ld-linux* $place/copy || echo ran $place
            fi 2>/dev/null
        done
    """
    async with bed.open(Policy(exec_written=False)) as guest:
        assert (await sh(guest, script)).stdout.split() == ["wrote"] * 6


async def test_it_has_as_many_processes_as_it_may_and_no_more(bed):
    async with bed.open(Policy(max_processes=20)) as guest:
        assert (await run(guest, python(FORKS))).output == "19"


@pytest.mark.parametrize("place", ["/etc/filler", "/tmp/filler", "filler"])
async def test_whatever_it_writes_counts_towards_its_disk(bed, place):
    async with bed.open(disk_bytes=4 << 20) as guest:
        assert (await sh(guest, 'head -c 1M /dev/urandom >"$1"', place)).exit.code == 0
        told = (await sh(guest, 'head -c 8M /dev/urandom >"$1"; sleep 900', place)).exit
    assert told.ending == "out_of_disk"


async def test_the_files_that_the_engine_mounts_are_no_place_to_fill_the_nodes_memory(bed):
    async with bed.open() as guest:
        size = await sh(guest, "(head -c 48M /dev/zero >>/etc/hosts) || :; wc -c </etc/hosts")
    assert int(size.stdout) <= 32 << 20


async def test_a_snapshot_leaves_out_a_share_that_has_changed(bed):
    # Not in /tmp, all of which a snapshot leaves out.
    with tempfile.TemporaryDirectory(prefix="a 1", dir=user_cache_path(ensure_exists=True)) as share:
        os.chmod(share, 0o755)
        async with bed.open(Policy(read=(share,))) as guest:
            await sh(guest, snapshots.beginning().script + "echo new >/etc/new")
            await trio.Path(share, "new").touch()
            script = '"$@" | tar -tzf -'
            listed = (await sh(guest, script, *snapshots.packing(1 << 20, ()).argv)).stdout.splitlines()
    assert [name for name in listed if name.startswith("system/")] == ["system/etc/", "system/etc/new"]


async def test_its_inputs_do_not_count_towards_its_disk(bed, tmp_path):
    (tmp_path / "large").write_bytes(os.urandom(8 << 20))
    async with bed.open(disk_bytes=1 << 20) as guest:
        await guest.give([], [Placement("large", "file", str(tmp_path / "large"))], "")
        assert (
            await sh(guest, "for turn in 1 2 3 4 5 6; do touch new; sleep 0.2; done")
        ).exit.ending == "exit"
        assert (await sh(guest, "cp large copy; sleep 900")).exit.ending == "out_of_disk"


async def test_it_ends_past_its_memory_whichever_user_takes_it(bed):
    async with bed.open(memory_bytes=48 << 20) as guest:
        assert (await run(guest, python(HOG))).exit.ending == "out_of_memory"


async def test_a_workspace_is_in_one_container_at_a_time(bed):
    async with bed.open(Policy(workspace="single")):
        with pytest.raises(SandboxError, match="another container"):
            await bed.open(Policy(workspace="single")).__aenter__()
        with pytest.raises(SandboxError, match="in use"):
            await bed.driver.discard("single")
    await bed.driver.discard("single")
    assert not await trio.Path(bed.backend.workspaces / "single").exists()
