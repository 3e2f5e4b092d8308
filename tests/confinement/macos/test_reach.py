"""From a policy and the files on disk to the profile that a job is really started with."""

import os
import subprocess

import pytest
from attrs import evolve

from moorage.confinement.interface import GrantError, SandboxError, Terms, Tools
from moorage.confinement.macos import darwin, profile, xcode
from tests.confinement import tenants
from tests.confinement.jobs import POLICY, make_tree, run, sh
from tests.confinement.macos import sbpl
from tests.confinement.tiers import open_tier


@pytest.fixture
def commands(monkeypatch):
    """Each command line that `sandbox-exec` is given, with its variables."""
    seen, start = [], subprocess.Popen

    def record(argv, **options):
        if argv[0] == profile.SANDBOX_EXEC:
            seen.append((argv, options["env"]))
        return start(argv, **options)

    monkeypatch.setattr(subprocess, "Popen", record)
    return seen


@pytest.fixture
def real(outside):
    return outside.resolve()


async def walls(backend, commands, **grants):
    async with backend.open_sandbox(evolve(POLICY, **grants)) as sandbox:
        work = (await run(sandbox, "pwd")).output
    return sbpl.Sandbox(commands[-1][0]), work


async def test_a_job_has_its_own_folders_and_the_tools_and_nothing_of_the_nodes(backend, commands, folder):
    _, others = await walls(backend, commands)
    sandbox, work = await walls(backend, commands)
    assert sandbox.allows("file-write-create", f"{work}/new") and not sandbox.allows(
        "file-write-unlink", work
    )
    assert sandbox.allows("file-read-metadata", os.path.dirname(work))
    for program in "/usr/bin/env", sandbox.argv[0]:
        assert sandbox.allows("process-exec", program) and not sandbox.allows("file-write-data", program)
    for path in f"{others}/file", f"{folder.parent}/key", f"{backend.prefixes}/other/file":
        assert not sandbox.allows("file-read-metadata", path)
    for path in (
        os.path.expanduser("~/.ssh/id_ed25519"),
        "/System/Volumes/Data/Users/ann",
        "/private/tmp/file",
    ):
        assert not sandbox.allows("file-read-data", path)


async def test_neither_a_jobs_variables_nor_its_words_reach_what_is_not_yet_confined(sandbox, commands):
    result = await sh(sandbox, 'echo "$TOKEN $1"', "w0rd", env={"TOKEN": "s3cret", "DYLD_LIBRARY_PATH": "/x"})
    argv, env = commands[-1]
    assert (result.output, env) == ("s3cret w0rd", {})
    assert not [word for word in argv if "s3cret" in word or "w0rd" in word]


async def test_a_private_path_in_a_share_is_hidden_and_pinned(tier, folder, real, commands):
    name = 'odd "name\\ (é)\n.*'
    make_tree(real, {f"{name}/deep/home/key": "", f"{name}/open": ""})
    share = real / name
    (real / "link").symlink_to(share)
    async with open_tier(tier, folder, private=[real / "link/deep/home"]) as backend:
        sandbox, _ = await walls(backend, commands, write=(str(share),))
    assert sandbox.allows("file-write-unlink", f"{share}/open")
    assert not sandbox.allows("file-read-data", f"{share}/deep/home/key")
    assert not any(
        sandbox.allows("file-write-unlink", f"{share}{part}") for part in ("", "/deep", "/deep/home")
    )


async def test_a_writable_share_is_refused_while_a_private_path_in_it_could_be_made(tier, folder, real):
    async with open_tier(tier, folder, private=[real / "later"]) as backend:
        with pytest.raises(GrantError, match="later is missing"):
            async with backend.open_sandbox(evolve(POLICY, write=(str(real),))):
                pytest.fail("the sandbox opened")


async def test_a_path_is_ruled_on_as_the_volume_spells_it(stood_in, folder, real, commands, monkeypatch):
    """Two names of one file stand for what a volume that ignores case makes of one."""
    make_tree(real, {"Data": "", "Key": ""})
    for name in "Data", "Key":
        os.link(real / name, real / name.lower())
    spelling = darwin.spelling
    monkeypatch.setattr(
        darwin, "spelling", lambda path: spelling(path.replace("/data", "/Data").replace("/key", "/Key"))
    )
    async with open_tier("seatbelt", folder, private=[real / "Key"]) as backend:
        sandbox, _ = await walls(backend, commands, read=(f"{real}/data",))
        assert sandbox.allows("file-read-data", f"{real}/Data")
        with pytest.raises(GrantError, match="private"):
            await walls(backend, commands, read=(f"{real}/key",))


async def test_a_tool_behind_a_link_is_allowed_where_it_is_and_stays_out_of_private(
    backend, commands, real, folder
):
    make_tree(real, {"installed/bin/tool": ""})
    (real / "current").symlink_to("installed")
    (real / "sly").symlink_to(make_tree(folder.parent / "keys", {"key": ""}))
    sandbox, _ = await walls(backend, commands, tools=Tools((f"{real}/current/bin", f"{real}/sly")))
    assert sandbox.allows("process-exec", f"{real}/installed/bin/tool")
    assert not sandbox.allows("file-read-data", f"{folder.parent}/keys/key")


async def test_the_grants_of_a_port_a_gpu_a_prefix_and_files_are_in_the_profile(backend, commands):
    (prefix := backend.prefixes / "one").mkdir()
    grants = {"network": True, "gpus": ("metal",), "prefix": prefix, "files": (("ca.pem", b"given"),)}
    async with backend.open_sandbox(evolve(POLICY, exec_written=False, **grants)) as given:
        result = await sh(given, 'pwd; cat "$1/ca.pem"', given.files_path)
        port = given.listener.getsockname()[1]
    prefix.rmdir()
    sandbox, (work, content) = sbpl.Sandbox(commands[-1][0]), result.output.split()
    assert content == "given" and sandbox.allows("network-outbound", remote=f"tcp4 localhost:{port}")
    assert sandbox.allows("iokit-open", iokit_user_client_class="AGXDeviceUserClient")
    assert sandbox.allows("process-exec", f"{prefix}/bin/tool") and not sandbox.allows(
        "process-exec", f"{work}/a"
    )
    for path in f"{prefix}/bin/tool", f"{given.files_path}/ca.pem":
        assert sandbox.allows("file-read-data", path) and not sandbox.allows("file-write-data", path)


async def test_a_tenant_has_its_own_workspace_in_the_private_home_and_no_other(backend, commands, folder):
    async with backend.open_sandbox(tenants.LASTING) as lasting, lasting.lodge(Terms()) as lodging:
        assert (await tenants.sh(lodging, "pwd")).output == lodging.work_path
        with pytest.raises(OSError, match="no loopback of its own"):
            await lodging.connect(8000)
    sandbox = sbpl.Sandbox(commands[-1][0])
    assert sandbox.allows("file-write-data", f"{lodging.work_path}/file")
    assert sandbox.allows("file-read-metadata", str(folder.parent))
    for path in backend.workspaces / "two/work/file", backend.workspaces, folder.parent:
        assert not sandbox.allows("file-read-data", str(path))


async def test_the_selected_xcode_is_shown_and_its_stubs_need_no_xcodebuild(
    backend, commands, real, monkeypatch
):
    programs = make_tree(real / "Tools 16.app/Contents/Developer/usr/bin", {"stubbed": "#!/bin/sh\n"})
    (real / "choice").symlink_to(programs.parents[1])
    monkeypatch.setattr(xcode, "CHOICES", (f"{real}/unset", f"{real}/choice"))
    monkeypatch.setattr(xcode, "COMMAND_LINE_TOOLS", f"{real}/tools")

    async def seen():
        async with backend.open_sandbox(POLICY) as sandbox:
            return (await sh(sandbox, 'echo "$DEVELOPER_DIR|$PATH"')).output.split("|")

    developer, path = await seen()
    assert not developer and f"{programs}:/usr/bin:" in path
    assert sbpl.Sandbox(commands[-1][0]).allows("file-map-executable", f"{real}/Tools 16.app/Contents/a")
    make_tree(real / "tools", {"usr/lib/libxcrun.dylib": ""})
    developer, path = await seen()
    assert developer == f"{real}/tools" and str(programs) not in path


async def test_a_guest_is_refused_with_the_next_step(backend):
    with pytest.raises(SandboxError, match="Use a Linux node"):
        async with backend.open_sandbox(evolve(POLICY, scratch=True, kvm=True)):
            pytest.fail("the sandbox opened")


async def test_a_tool_that_turns_out_to_be_the_home_is_not_shown(backend, commands, real, monkeypatch):
    monkeypatch.setenv("HOME", str(make_tree(real, {".ssh/id": ""})))
    sandbox, _ = await walls(backend, commands, tools=Tools((str(real),)))
    assert not sandbox.allows("file-read-data", f"{real}/.ssh/id")
