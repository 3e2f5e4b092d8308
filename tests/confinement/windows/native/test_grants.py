"""What a sandbox is granted, and that all of it is taken back. Only real Windows shows that a grant binds."""

import os
import subprocess

import pytest

from moorage.confinement.interface import GrantError, Policy, SandboxError, Tools
from moorage.confinement.windows import access, acls, containers, desktops
from moorage.confinement.windows import layouts as win
from moorage.confinement.windows.backend import open_windows_backend
from moorage.confinement.windows.calls import Handle, OpenWindowStationW
from tests.confinement.jobs import make_tree, python, run
from tests.confinement.windows.native import stand_in

CRASHING = """
import trio
from pathlib import Path
from moorage.confinement.interface import Policy
from moorage.confinement.windows.backend import open_windows_backend
from tests.confinement.windows.native import stand_in

async def main(folder, share, lists):
    if stand_in.IS_WINE:
        stand_in.install(), stand_in.keep_access_lists(lists)
    policy = Policy(write=(share,))
    async with open_windows_backend(Path(folder)) as backend, backend.open_sandbox(policy) as made:
        print(made._seat._container.folder, flush=True)
        await trio.sleep(120)

trio.run(main, *sys.argv[1:])
"""


@pytest.fixture(autouse=True)
def kept(tmp_path, monkeypatch):
    if stand_in.IS_WINE:
        stand_in.keep_access_lists(tmp_path / "lists", monkeypatch.setattr)


def list_of(path):
    with access.open_itself(str(path), win.READ_CONTROL) as handle:
        return access.read_list(handle)[0]


def granted(path, sandbox):
    return acls.rights(list_of(path), sandbox._seat._container._sid)


async def test_tools_and_shares_are_granted_to_that_sandbox_alone_and_taken_back(backend, sandbox, tmp_path):
    make_tree(tmp_path, {"tool/a": "", "read/a": "", "write/a": "", "file": ""})
    tool, read, write, file = paths = [str(tmp_path / name) for name in ("tool", "read", "write", "file")]
    before = [acls.entries(list_of(path)) for path in paths]
    async with backend.open_sandbox(Policy(Tools((tool,)), read=(read,), write=(write, file))) as given:
        assert [granted(path, given) for path in paths] == [acls.READ, acls.READ, acls.WRITE, acls.WRITE]
        assert [granted(path, sandbox) for path in paths] == [0] * 4
        assert (await python(given, "open(sys.argv[1] + '/made', 'w')", write)).output == ""
    assert [acls.entries(list_of(path)) for path in paths] == before
    assert sorted(os.listdir(write)) == ["a", "made"]


async def test_what_a_killed_node_granted_is_taken_back_by_the_next(folder, tmp_path, windows_script):
    (share := tmp_path / "share").mkdir()
    before = acls.entries(list_of(share))
    command = [*windows_script(CRASHING), folder, share, tmp_path / "lists"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as node:
        profile = node.stdout.readline().strip()
        node.kill()
    assert (len(acls.entries(list_of(share))), os.path.isdir(profile)) == (len(before) + 2, True)
    with open(next(folder.glob("*.grants")), "ab") as note:
        note.write(b'{"path": "cut sh')
    async with open_windows_backend(folder):
        assert (acls.entries(list_of(share)), os.path.exists(profile), os.listdir(folder)) == (
            before,
            False,
            [],
        )


async def test_a_private_path_in_a_share_is_left_out_of_the_grant(folder, tmp_path):
    share = make_tree(tmp_path / "share", {"public/a": "", "deep/home/key": "", "deep/beside": ""})
    async with (
        open_windows_backend(folder, private=[share / "DEEP" / "Home"]) as backend,
        backend.open_sandbox(Policy(read=(str(share),))) as sandbox,
    ):
        paths = (".", "deep", "deep/home", "deep/home/key", "public", "deep/beside")
        assert [path for path in paths if granted(share / path, sandbox)] == ["public", "deep/beside"]
        assert (await run(sandbox, str(share / "deep/home/key"))).exit.code == 127


async def test_a_grant_that_cannot_be_given_is_named(backend, folder, tmp_path, make_junction):
    make_tree(tmp_path, {"share/sub/a": ""})
    make_junction(tmp_path / "junction", share := tmp_path / "share")
    for policy, words in (
        (Policy(read=("share",)), "not an absolute path"),
        (Policy(read=(f"{share}\\..\\share",)), "simplest form"),
        (Policy(read=(f"{share}:stream",)), "simplest form"),
        (Policy(read=(share.anchor,)), "whole drive"),
        (Policy(read=(str(folder.parent).upper(),)), "private"),
        (Policy(read=(str(tmp_path / "missing"),)), "does not exist"),
        (Policy(write=(str(tmp_path / "junction" / "sub"),)), "through a link"),
        (Policy(read=(str(share / "sub"),), write=(str(share),)), "cannot keep it read-only"),
        (Policy(prefix=share), "not directly in"),
        (Policy(prefix=backend.prefixes / "missing"), "cannot be given"),
        (Policy(files=(("a", b""), ("A", b""))), "Two of"),
        (Policy(files=(("..\\a", b""),)), "cannot be a name"),
        (Policy(workspace="nul"), "cannot be a name"),
        (Policy(gpus=("one",)), "no GPU"),
    ):
        with pytest.raises(GrantError, match=words):
            async with backend.open_sandbox(policy):
                pytest.fail("the sandbox opened")


async def test_given_files_and_a_prefix_are_found_at_the_paths_that_the_sandbox_names(backend):
    (prefix := backend.prefixes / "one").mkdir()
    setup = """
        os.chdir(os.environ["MOORAGE_PREFIX"]), os.mkdir("bin")
        open("bin/hostname.cmd", "w").write("@type %1")
    """
    async with backend.open_sandbox(Policy(prefix=prefix, prefix_writable=True)) as sandbox:
        assert ((await python(sandbox, setup)).output, sandbox.prefix_path) == ("", str(prefix))
    async with backend.open_sandbox(Policy(prefix=prefix, files=(("ca.pem", b"given"),))) as sandbox:
        assert (await run(sandbox, "hostname", f"{sandbox.files_path}\\ca.pem")).output == "given"
        assert (granted(prefix, sandbox), granted(sandbox.files_path, sandbox)) == (acls.READ, acls.READ)


async def test_a_process_that_is_not_in_the_container_never_runs(sandbox, tmp_path, monkeypatch):
    sid = sandbox._seat._container._sid
    for identity in None, (acls.ALL_PACKAGES, 0), (sid, 1):
        monkeypatch.setattr(containers, "identity_of", lambda process: identity)  # noqa: B023
        with pytest.raises(SandboxError, match="made one outside it"):
            await python(sandbox, "open(sys.argv[1], 'w')", tmp_path / "ran")
    assert not (tmp_path / "ran").exists()


async def test_a_job_has_a_desktop_of_its_own(sandbox):
    code = """
        import ctypes
        user, name = ctypes.WinDLL("user32"), ctypes.create_unicode_buffer(99)
        desktop = user.GetThreadDesktop(ctypes.WinDLL("kernel32").GetCurrentThreadId())
        user.GetUserObjectInformationW(ctypes.c_void_p(desktop), 2, name, 198, None), print(name.value)
    """
    assert (await python(sandbox, code)).output == sandbox._seat._container._name


def test_a_services_window_station_lets_the_container_in_for_as_long_as_it_lasts(monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(desktops, "is_interactive", lambda: False)
    station = Handle(OpenWindowStationW(desktops.station_name(), False, win.READ_CONTROL | win.WRITE_DAC))
    sid = acls.sid_from_text("S-1-15-2-1-2-3-4-5-6-7")
    if stand_in.IS_WINE:  # There it starts with no list, which a real one never does.
        own = acls.adding(acls.EMPTY, [acls.allow(access.own_user(), win.GENERIC_ALL)])
        access.write_list(station, own, protected=False, kind=win.SE_WINDOW_OBJECT)
    with desktops.private_desktop("moorage-test", sid):
        assert acls.rights(access.read_list(station, win.SE_WINDOW_OBJECT)[0], sid) == 0x20063
    assert acls.rights(access.read_list(station, win.SE_WINDOW_OBJECT)[0], sid) == 0
