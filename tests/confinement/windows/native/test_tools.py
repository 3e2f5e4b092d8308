"""Which of a user's programs a job gets, and what keeps a machine from running any."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from moorage.confinement.interface import GrantError, Policy, Tools
from moorage.confinement.tools import discover_tools
from moorage.confinement.windows import access, calls, seats, trial
from moorage.confinement.windows import layouts as win
from moorage.confinement.windows.backend import open_windows_backend
from tests.confinement.jobs import make_tree, run

INSTALLED = (
    *("project/.venv/Scripts/python.exe", "project/.venv/Lib/a", "project/.venv/notes", "Python/python.exe"),
    *(
        "conda/conda-meta/a",
        "conda/python.exe",
        "conda/.condarc",
        "Git/cmd/git.exe",
        "Git/mingw64/a",
        "Git/a",
    ),
    *(".cargo/bin/rustup.exe", ".cargo/credentials.toml", ".rustup/toolchains/a", "bin/mine.cmd", "lib/a"),
    *("AppData/Local/Microsoft/WindowsApps/python3.exe", "Downloads/a.exe", ".ssh/a", "moorage/bin/a.exe"),
)


def test_each_layout_gives_its_own_parts_and_no_data_secret_or_stub(tmp_path):
    home = make_tree(tmp_path / "Ann Lee", dict.fromkeys(INSTALLED, ""))
    (home / "project/.venv/pyvenv.cfg").write_text(f"home = {home / 'Python'}\r\n")
    shown = ["project/.venv/Scripts", "conda", "Git/cmd", ".cargo/bin", "bin"]
    dropped = ["AppData/Local/Microsoft/WindowsApps", "Downloads", ".ssh", "moorage/bin", "", "..", "missing"]
    entries = [*(f'"{home / each}"' for each in (*dropped, *shown)), ".", "", home.anchor]
    tools = discover_tools({"Path": ";".join(entries), "UserProfile": str(home)}, [home / "MOORAGE"])
    assert dict(tools.env) == {
        "PATH": ";".join(str(home / each) for each in shown),
        "RUSTUP_HOME": str(home / ".rustup"),
    }
    assert {Path(root).relative_to(home).as_posix() for root in tools.roots} == {
        *("project/.venv/Scripts", "project/.venv/Lib", "project/.venv/pyvenv.cfg", "Python", "bin"),
        *(
            "conda/conda-meta",
            "conda/python.exe",
            "Git/cmd",
            "Git/mingw64",
            ".cargo/bin",
            ".rustup/toolchains",
        ),
    }


async def test_a_tool_is_found_and_runs_and_python3_is_never_the_stores_stub(backend, tmp_path):
    make_tree(tmp_path, {"tools/Mine.CMD": "@echo mine", "WindowsApps/python3.exe": "a stub"})
    tools = discover_tools({"PATH": f"{tmp_path / 'WindowsApps'};{tmp_path / 'tools'}"}, ())
    found = [backend.has_tool(tools, name) for name in ("mine", "python3", "cmd", "cwebp-missing")]
    assert found == [True, True, True, False]
    async with backend.open_sandbox(Policy(tools)) as sandbox:
        assert (await run(sandbox, "mine")).output == "mine"
        assert (await run(sandbox, "python3", "-Sc", "print('real')")).output == "real"


async def test_a_tool_that_the_node_may_not_grant_is_left_out_and_a_share_names_the_fix(
    backend, tmp_path, monkeypatch
):
    closed, open_itself = str(make_tree(tmp_path / "closed", {"mine.cmd": ""})), access.open_itself

    def refusing(path, rights):
        if path == closed and rights & win.WRITE_DAC:
            raise calls.CreateFileW.error(win.ERROR_ACCESS_DENIED)
        return open_itself(path, rights)

    monkeypatch.setattr(access, "open_itself", refusing)
    assert discover_tools({"PATH": closed}, ()) == Tools((), (("PATH", ""),))
    with pytest.raises(GrantError, match=r'icacls ".*closed" /grant "\*S-1-5-.*M,WDAC'):
        async with backend.open_sandbox(Policy(write=(closed,))):
            pytest.fail("the sandbox opened")


@pytest.mark.parametrize("fault", ["old", "FAT", "open home", "private Python"])
async def test_a_machine_that_is_unfit_says_why_and_what_to_do(folder, monkeypatch, fault):
    async def untried():
        return {}

    monkeypatch.setattr(trial, "try_job_objects", untried)
    owner, name, value, words = {
        "old": (sys, "getwindowsversion", lambda: SimpleNamespace(build=17134), "1809 or later"),
        "FAT": (access, "keeps_lists", lambda handle: False, "NTFS"),
        "open home": (access, "lets_all_read", lambda path: True, "Set MOORAGE_HOME"),
        "private Python": (seats, "own_python_roots", tuple, "icacls"),
    }[fault]
    monkeypatch.setattr(owner, name, value)
    async with open_windows_backend(folder) as backend:
        assert (backend.intended.tier, words in backend.intended.advice) == ("none", True)
