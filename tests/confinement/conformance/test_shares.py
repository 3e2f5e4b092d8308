"""Files and folders of the node's that a policy lets a job read or write."""

import os
import socket
import stat

import pytest
from attrs import evolve

from moorage.confinement.interface import GrantError
from tests.confinement.jobs import POLICY, give_to_jobs, make_tree, python, sh
from tests.confinement.tiers import SHIELDS_SOCKETS, open_tier

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root's jobs run as another user")


def sharing(read=(), write=(), **others):
    return evolve(POLICY, read=tuple(map(str, read)), write=tuple(map(str, write)), **others)


async def refusal(backend, policy):
    with pytest.raises(GrantError) as caught:
        async with backend.open_sandbox(policy):
            pytest.fail("the sandbox opened")
    return str(caught.value)


@pytest.fixture
def data(backend, outside):
    files = {"in/a": "a", "out/old": "old", "beside": "no", "one": "1", "log": "", "in/run": "#!/bin/sh\n"}
    return give_to_jobs(backend, make_tree(outside, files))


async def test_a_job_reads_and_writes_what_is_granted_and_nothing_beside_it(backend, data):
    script = """
        cd "$1"; cat in/a one; in/run; echo new >out/new; chmod 600 out/new; rm out/old; echo line >>log
        for attempt in 'cat beside' 'echo >in/a' 'echo >in/b' 'echo >one' 'chmod 777 in/a' 'echo >made'; do
            if (eval "$attempt") 2>/dev/null; then echo "$attempt"; fi
        done
    """
    policy = sharing([data / "in", data / "one"], [data / "out", data / "log"])
    async with backend.open_sandbox(policy) as sandbox:
        result = await sh(sandbox, script, data)
    assert (result.output, result.changes) == ("a1", {})
    assert (os.listdir(data / "out"), (data / "log").read_text()) == (["new"], "line\n")


@pytest.mark.parametrize("part", ["", "out"], ids=["just under /tmp", "deeper"])
async def test_no_wipe_touches_a_share(backend, data, part):
    share = data / part
    async with backend.open_sandbox(sharing(write=[share])) as sandbox:
        for count in ("1", "2", "3"):
            script = (
                'ls "$TMPDIR/junk" 2>/dev/null || :; touch "$TMPDIR/junk"; echo >>"$1/n"; grep -c ^ "$1/n"'
            )
            assert (await sh(sandbox, script, share)).output == count
    assert ((share / "n").read_text(), (data / "out/old").read_text()) == ("\n\n\n", "old")


@pytest.mark.wants("read-only inside writable")
async def test_shares_may_lie_inside_each_other(backend, data):
    (data / "in/deep").mkdir()
    give_to_jobs(backend, data)
    async with backend.open_sandbox(sharing([data / "in"], [data, data / "in/deep"])) as sandbox:
        result = await sh(sandbox, 'cd "$1"; touch top in/deep/low; touch in/middle || echo refused', data)
    assert result.output == "refused"


@pytest.mark.wants("read-only inside writable")
async def test_a_read_only_share_cannot_be_moved_to_where_the_next_sandbox_would_write(backend, data):
    give_to_jobs(backend, make_tree(data, {"in/raw/a": ""}))
    async with backend.open_sandbox(sharing([data / "in/raw"], [data])) as sandbox:
        result = await python(
            sandbox, "print(refused(os.rename, *sys.argv[1:]))", data / "in", data / "moved"
        )
    assert result.output == "True"


@pytest.mark.parametrize("path", ["link", "link/a"])
async def test_a_share_that_became_a_link_is_refused(backend, data, path):
    (data / "link").symlink_to("in")
    assert f"{data / path} is a link" in await refusal(backend, sharing([data / path]))


async def test_what_cannot_be_shared_is_named_and_other_sandboxes_still_open(backend, data, folder, tier):
    os.mkfifo(data / "pipe")
    for path in (
        data / "missing",
        data / "pipe",
        folder.parent,
        "relative",
        f"{data}/in/..",
        "/tmp",
        "/dev" if tier == "seatbelt" else "/proc",
    ):
        assert str(path) in await refusal(backend, sharing(write=[path]))
    async with backend.open_sandbox(sharing([data])) as sandbox:
        assert (await sh(sandbox, 'cat "$1/one"', data)).output == "1"


async def test_a_share_that_is_closed_to_its_owner_names_the_fix(backend, data):
    (data / "out").chmod(0o500)
    assert f"chmod -R u+rwX '{data}/out'" in await refusal(backend, sharing(write=[data / "out"]))


@pytest.mark.parametrize("access", ["read", "write"])
async def test_private_paths_stay_hidden_in_a_share_and_cannot_be_moved_out_of_hiding(
    tier, folder, outside, access
):
    make_tree(outside, {"a/b/home/key": "secret", "a/token": "secret", "a/b/open": "open"})
    private = [outside / "a/b/home", outside / "a/token"]
    script = """
        cd "$1"; cat a/b/open; cat a/b/home/key a/token || :; ls a/b/home || :
        chmod 777 a/b/home a/token || :; echo >a/b/home/new || :; echo >a/token || :
        for path in a/b/home a/token a/b a; do
            python3 -Sc 'import os, sys; os.rename(sys.argv[1], sys.argv[1] + "2")' $path || :
        done
    """
    async with open_tier(tier, folder, private=private) as backend:
        give_to_jobs(backend, outside)
        before = [(path, path.stat()) for path in private]
        async with backend.open_sandbox(sharing(**{access: [outside]})) as sandbox:
            assert (await sh(sandbox, script, outside)).output == "open"
    assert [(path, path.stat()) for path in private] == before


@pytest.mark.control("exec_written")
async def test_without_exec_written_a_writable_share_runs_nothing(backend, data):
    script = 'cd "$1"; in/run; cp /usr/bin/true out; out/true || echo refused'
    async with backend.open_sandbox(sharing([data / "in"], [data / "out"], exec_written=False)) as sandbox:
        assert (await sh(sandbox, script, data)).output == "refused"


@pytest.mark.skipif(not SHIELDS_SOCKETS, reason="this kernel cannot deny a socket by its path")
async def test_a_socket_of_the_nodes_in_a_share_is_out_of_reach_and_the_jobs_own_is_not(backend, data):
    code = """
        import socket
        os.chdir(sys.argv[1])
        own = socket.create_server("own", family=socket.AF_UNIX)
        print(*(refused(socket.socket(socket.AF_UNIX).connect, name) for name in ("nodes", "own")))
    """
    with socket.create_server(str(data / "nodes"), family=socket.AF_UNIX):
        give_to_jobs(backend, data)
        async with backend.open_sandbox(sharing(write=[data])) as sandbox:
            assert (await python(sandbox, code, data)).output == "True False"


@pytest.mark.wants("Linux")
async def test_a_job_leaves_no_set_id_file_or_device_in_a_share(backend, data):
    code = """
        import stat
        os.chdir(sys.argv[1])
        held = os.open("old", os.O_RDONLY)
        for mode in (0o4755, 0o2755):
            assert refused(os.chmod, "old", mode) and refused(os.fchmod, held, mode)
            assert refused(lambda: os.chmod("old", mode, dir_fd=os.open(".", os.O_RDONLY)))
            assert refused(os.open, "opened", os.O_CREAT | os.O_WRONLY, mode)
            assert refused(os.open, ".", os.O_TMPFILE | os.O_WRONLY, mode)
            assert refused(os.mknod, "made", stat.S_IFREG | mode)
        assert refused(os.mknod, "null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
        os.chmod("old", 0o755)
    """
    async with backend.open_sandbox(sharing(write=[data / "out"])) as sandbox:
        assert (await python(sandbox, code, data / "out")).output == ""
    assert [(path.name, stat.S_IMODE(path.stat().st_mode)) for path in data.glob("out/*")] == [("old", 0o755)]


@as_root
@pytest.mark.wants("idmapping")
@pytest.mark.parametrize("user", [0, 64322])
async def test_under_root_a_job_stands_in_for_the_owner_of_a_closed_share(backend, outside, user):
    make_tree(outside, {"in/a": "a", "out/old": "old"})
    for path in (outside, *outside.rglob("*")):
        os.chown(path, user, user)
        path.chmod(0o700)
    script = 'cd "$1"; cat in/a; echo >>out/old; mkdir out/new; touch in/a || echo " refused"'
    async with backend.open_sandbox(sharing([outside / "in"], [outside / "out"])) as sandbox:
        assert (await sh(sandbox, script, outside)).output == "a refused"
    assert {(path.stat().st_uid, path.stat().st_gid) for path in outside.rglob("*")} == {(user, user)}


@as_root
@pytest.mark.wants("idmapping")
async def test_under_root_a_share_with_a_setuid_file_is_not_made_writable(backend, outside):
    program = make_tree(outside, {"deep/er/program": ""}) / "deep/er/program"
    program.chmod(0o4700)
    assert str(program) in await refusal(backend, sharing(write=[outside]))


@as_root
@pytest.mark.wants("Linux")
async def test_under_root_with_no_idmapping_a_closed_share_names_the_fix(tier, folder, outside):
    make_tree(outside, {"closed/inner/a": "", "open/a": ""})
    (outside / "closed").chmod(0o700)
    async with open_tier(tier, folder, without=["idmap"]) as backend:
        fix = f"setfacl -R -m u:{backend.owner[0]}"
        assert f"{fix}:rX '{outside}/closed'" in await refusal(backend, sharing([outside / "closed"]))
        assert f"{fix}:rwX '{outside}/open'" in await refusal(backend, sharing(write=[outside / "open"]))
