"""Which of a user's programs a job gets."""

from pathlib import Path

from moorage.confinement.interface import Policy
from moorage.confinement.tools import discover_tools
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
