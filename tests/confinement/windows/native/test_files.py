"""A job's folders: what goes in, what comes out, and what is left."""

import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from moorage.confinement.interface import Launch, Placement, SandboxError
from moorage.confinement.windows import folders
from tests.confinement.jobs import finish, first_output, make_tree, python, python_argv
from tests.confinement.windows.native import stand_in

MIB = 1 << 20


def files(folder, texts):
    return [
        Placement(name, "file", str(make_tree(folder, {name: text}) / name)) for name, text in texts.items()
    ]


@pytest.mark.parametrize(("place", "seconds"), [(".", 0), ("%TEMP%", 60), ("%USERPROFILE%", 60)])
async def test_a_job_over_its_disk_is_killed_and_its_inputs_do_not_count(sandbox, tmp_path, place, seconds):
    code = """
        file = open(os.path.expandvars(sys.argv[1]) + "/filler", "wb", buffering=0)
        file.write(bytes(int(sys.argv[2]))), time.sleep(int(sys.argv[3]))
    """
    limited = {"disk_bytes": MIB, "placements": files(tmp_path, {"big": "x" * 2 * MIB})}
    ending = (await python(sandbox, code, place, 2 * MIB, seconds, **limited)).exit
    assert (ending.ending, ending.wall_seconds < 50) == ("out_of_disk", True)
    assert (await python(sandbox, code, place, 1000, 0, **limited)).output == ""


async def test_changes_are_what_the_job_made_or_changed_and_the_next_sees_its_layers_whole(sandbox, tmp_path):
    lower = make_tree(tmp_path / "lower", {"a": "lower", "Dir/b": "lower", "dir2/c": "c", "x/y": "y"})
    upper = make_tree(tmp_path / "upper", {"Dir/b": "upper", "x": "a file over a folder"})
    inputs = [*files(tmp_path, {"dir/same": "same", "run.sh": "echo"}), Placement("given", "folder")]
    code = """
        print(*(open("../" + name).read() for name in ("a", "dir/b", "x")), os.path.exists("../new"))
        open("../Dir/b", "w").write("UPPER"), open("../run.sh", "a").write("!"), open("../new", "w").close()
        os.remove("../a"), os.mkdir("empty"), os.chmod("../new", 0o444)
    """
    for _ in range(2):
        result = await python(sandbox, code, layers=[lower, upper], placements=inputs, cwd="sub")
        assert result.output == "lower upper a file over a folder False"
        assert result.contents == {"Dir/b": b"UPPER", "run.sh": b"echo!", "new": b""}
        modes = {path: change.mode for path, change in result.changes.items()}
        assert modes == {"Dir/b": 0o644, "run.sh": 0o755, "new": 0o644, "sub/empty": 0o755}


async def test_an_input_that_windows_cannot_hold_fails_the_job_and_a_missing_one_the_node(sandbox, tmp_path):
    (source := tmp_path / "blob").write_text("")
    for paths in (["../up"], ["a\\..\\..\\up"], ["C:/x"], ["a:stream"], ["d/NUL.txt"], ["dot."], ["a", "A"]):
        inputs = [Placement(path, "file", str(source)) for path in paths]
        ending = (await python(sandbox, "", placements=inputs)).exit
        assert (ending.ending, repr(paths[-1]) in ending.detail) == ("cannot_execute", True), ending
    ending = (await python(sandbox, "", placements=[Placement("out", "link", "../..")])).exit
    assert "leads out" in ending.detail
    with pytest.raises(SandboxError, match="vanished"):
        await python(sandbox, "", placements=[Placement("a", "file", str(tmp_path / "vanished"))])


async def test_the_next_job_finds_nothing_not_even_what_no_ordinary_path_names(sandbox):
    code = r"""
        for top in (os.getcwd(), os.environ["HOME"], os.environ["TEMP"], os.environ["TEMP"] + "/.."):
            top = "\\\\?\\" + os.path.abspath(top)
            print([name for name in os.listdir(top) if name[0] in "dn"])
            os.makedirs(deep := top + ("\\" + "d" * 200) * 12)
            for path in (top + "\\nul", top + "\\dot.", deep + "\\bottom"):
                open(path, "w").close(), os.chmod(path, 0o444)
    """
    for _ in range(2):
        result = await python(sandbox, code)
        assert (result.output.split(), len(result.contents)) == (["[]"] * 4, 3)


async def test_a_junction_is_told_as_a_link_and_is_never_followed(sandbox, tmp_path, make_junction):
    outside = make_tree(tmp_path / "outside", {"sub/precious": "x" * 2 * MIB})
    launch = Launch(python_argv("print(os.getcwd()); sys.stdin.read()"), stdin=True, disk_bytes=MIB)
    async with sandbox.start(launch) as process:
        work = (await first_output(process)).decode().strip()
        make_junction(f"{work}\\out", outside)
        assert os.listdir(f"{work}\\out") == ["sub"]
        await process.stdin.aclose()
        result = await finish(process)
    assert (result.output, {change.kind for change in result.changes.values()} - {"link"}) == ("", set())
    assert os.listdir(outside / "sub") == ["precious"]
    if stand_in.IS_WINE:
        with pytest.raises(SandboxError, match="could not be removed"):
            await python(sandbox, "")
        stand_in.unlink_folder(f"{work}\\out")
    assert os.listdir(work) == []


def test_removing_a_hard_link_leaves_the_file_as_it_is_under_its_other_name(tmp_path):
    make_tree(tmp_path, {"share/precious": "x", "work/own": ""})
    os.link(precious := tmp_path / "share/precious", tmp_path / "work/link")
    precious.chmod(0o444)
    with suppress(*[PermissionError] * stand_in.IS_WINE):  # Wine cannot unlink a file that is read-only.
        folders.remove(str(tmp_path / "work"))
    assert (precious.read_text(), precious.stat().st_mode & 0o222) == ("x", 0)
    assert not (tmp_path / "work/own").exists()


async def test_the_sweep_believes_no_note_in_the_temporary_folder(backend, tmp_path):
    precious = make_tree(tmp_path / "precious", {"a": ""})
    planted = Path(tempfile.gettempdir(), f"{backend.name}-planted.grants")
    planted.write_text(json.dumps({"name": "moorage-test-planted", "profile": str(precious)}))
    backend.sweep()
    assert (os.listdir(precious), planted.exists()) == (["a"], False)


async def test_python_can_use_a_temporary_folder_and_keeps_the_users_own_modules(sandbox, tmp_path):
    code = """
        import subprocess
        inner = "import os, sys, tempfile; open(tempfile.mkdtemp() + '/a', 'w'); print(os.mkdir, sys.own)"
        subprocess.run([sys.executable, "-c", inner + "; print(os.environ['LOCALAPPDATA'])"])
    """
    own = files(tmp_path, {"lib/sitecustomize.py": "import sys; sys.own = 'loaded'"})
    result = await python(sandbox, code, placements=own, env={"PythonPath": "lib", "LOCALAPPDATA": "moved"})
    assert [word in result.output for word in ("<function mkdir", "loaded", "moved")] == [True, True, False]
