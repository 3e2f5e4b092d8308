"""The folders that outlast their sandboxes."""

import os

import pytest
from attrs import evolve

from moorage.confinement.interface import Command, GrantError, Launch, SandboxError, Terms
from tests.confinement import jobs
from tests.confinement.jobs import POLICY, give_to_jobs, make_tree, python_argv
from tests.confinement.tenants import LASTING, lodge, run, sh
from tests.confinement.tiers import LACKS, open_tier

lodges = pytest.mark.wants("lodging")


@lodges
async def test_work_and_home_outlast_the_sandbox_and_the_back_end_and_nothing_else_does(tier, folder):
    folders = '. ~ "$TMPDIR" "$1"' + " /var/tmp /dev/shm" * ("own /tmp" not in LACKS[tier])
    async with open_tier(tier, folder, private=[folder.parent]) as backend, lodge(backend) as first:
        await sh(first, f'for each in {folders}; do echo "$each" >"$each/note"; done', first.memory_path)
        assert (await sh(first, "pwd; echo ~")).output.splitlines() == [first.work_path, first.home_path]
    async with open_tier(tier, folder, private=[folder.parent]) as backend, lodge(backend) as second:
        found = await sh(second, f'for each in {folders}; do cat "$each/note" || :; done', second.memory_path)
        assert found.output.splitlines() == [".", first.home_path]
        assert (backend.workspaces / "one/work/note").read_text() == ".\n"


@lodges
@pytest.mark.wants("memory folder")
async def test_the_memory_folder_is_small_and_on_no_disk(lodging):
    script = 'cd "$1"; stat -fc %T .; echo key >login; cat login; ! head -c 17825792 /dev/zero >big'
    assert (await sh(lodging, script, lodging.memory_path)).output.split() == ["tmpfs", "key"]


@lodges
async def test_no_sandbox_can_read_another_workspace_even_through_a_share(tier, outside):
    code = """
        assert not os.listdir() and os.path.exists(sys.argv[1] + "/public")
        print(refused(os.listdir, sys.argv[2]), refused(open, sys.argv[2] + "/one/work/secret"))
    """
    make_tree(outside, {"public": ""})
    async with open_tier(tier, outside / "seats") as backend:
        shared = evolve(POLICY, read=(str(outside),))
        argv = python_argv(code, outside, backend.workspaces)
        async with (
            backend.open_sandbox(shared) as sandbox,
            lodge(backend, evolve(shared, workspace="two")) as other,
            lodge(backend) as lodging,
        ):
            assert (await sh(lodging, "echo secret >secret")).output == ""
            assert (await run(other, Command(argv))).output == "True True"
            assert (await jobs.run(sandbox, *argv)).output == "True True"
        with pytest.raises(GrantError, match="private"):
            async with backend.open_sandbox(evolve(POLICY, read=(str(backend.workspaces / "one"),))):
                pytest.fail("the sandbox opened")


@lodges
async def test_a_locked_tree_in_a_workspace_is_resumed_and_removed_and_no_link_is_followed(backend, outside):
    give_to_jobs(backend, make_tree(outside, {"file": "intact"}))
    code = """
        os.symlink(sys.argv[1], "link")
        for _ in range(1500):
            os.mkdir("deep"), os.chdir("deep"), os.chmod("..", 0)
        os.chmod(os.environ["HOME"], 0)
    """
    async with lodge(backend) as lodging:
        assert (await run(lodging, Command(python_argv(code, outside)))).output == ""
        with pytest.raises(SandboxError, match="in use"):
            backend.remove_workspace("one")
    async with lodge(backend) as lodging:
        assert (await sh(lodging, "ls; ls ~")).output.split() == ["deep", "link"]
    for _ in range(2):
        backend.remove_workspace("one")
    assert (os.listdir(backend.workspaces), (outside / "file").read_text()) == ([], "intact")


@lodges
async def test_files_that_another_user_owns_are_handed_to_the_tenants(backend, outside):
    make_tree(backend.workspaces / "one/work", {"deep/file": "old\n"})
    (backend.workspaces / "one/work/link").symlink_to(outside)
    async with lodge(backend) as lodging:
        assert (await sh(lodging, "echo new >>deep/file; cat deep/file")).output == "old\nnew"
    assert outside.stat().st_uid == os.geteuid()


@lodges
@pytest.mark.any_system
async def test_a_name_that_could_lead_elsewhere_is_refused(backend):
    for name in ("..", ".", "a/b", "/tmp", "a\n", "a" * 129):
        with pytest.raises(GrantError):
            async with backend.open_sandbox(evolve(POLICY, workspace=name)):
                pytest.fail("the sandbox opened")
        with pytest.raises(GrantError):
            backend.remove_workspace(name)
    with pytest.raises(GrantError):
        backend.remove_workspace("")


@lodges
@pytest.mark.any_system
async def test_a_sandbox_serves_either_jobs_or_lodgings(backend, sandbox):
    with pytest.raises(SandboxError, match="names a workspace"):
        sandbox.lodge(Terms())
    async with backend.open_sandbox(LASTING) as lasting:
        with pytest.raises(SandboxError, match="runs no jobs"):
            lasting.start(Launch(["true"]))


async def test_a_tier_that_cannot_lodge_gives_the_cause_and_the_fix(folder):
    async with open_tier("landlock", folder) as backend:
        with pytest.raises(SandboxError, match=r"takes user namespaces.*\n.*moorage doctor"):
            async with backend.open_sandbox(LASTING):
                pytest.fail("the sandbox opened")
        assert os.listdir(backend.workspaces) == []


@lodges
@pytest.mark.wants("guests")
async def test_a_scratch_workspace_goes_with_its_sandbox_and_a_lent_folder_is_read_only(backend, folder):
    lent = folder.parent / "lent"
    lent.mkdir()
    lent.chmod(0o777)
    (lent / "note").write_text("private")
    policy = evolve(POLICY, scratch=True, lent=(("base", lent),))
    async with backend.open_sandbox(policy) as sandbox, sandbox.lodge(Terms()) as lodging:
        result = await sh(lodging, "cp /moorage/lent/base/note .; touch /moorage/lent/base/new")
        assert "Read-only file system" in result.stderr
        assert (sandbox.workspace / "work/note").read_text() == "private"
    assert not sandbox.workspace.exists()
