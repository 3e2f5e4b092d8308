"""What travels to a job, and what comes back."""

import os
import stat
import subprocess

import pytest

from tests.commands import PYTHON, need


def tree(moorage, *flags):
    listed = moorage("run", *flags, "--", PYTHON, "-c", "import os; os.system('find . ! -type d')").stdout
    return sorted(line[2:] for line in listed.splitlines())


def test_named_files_travel_with_their_modes_and_others_do_not(moorage):
    moorage.write("tool.sh", '#!/bin/sh\ncat "${1#*=}"; stat -c %a "$0" data/in.txt; ls data\n', 0o750)
    moorage.write("data/in.txt", "sent\n", 0o600)
    moorage.write("data/other.txt", "not sent")
    assert moorage("run", "./tool.sh", "--from=data/in.txt").stdout == "sent\n750\n600\nin.txt\n"


def test_a_path_above_the_current_folder_means_the_same_in_the_job(moorage):
    moorage.write("../up.txt", "above")
    moorage("run", "-o", "copy", "cp", "../up.txt", "copy")
    assert moorage.read("copy") == "above"


def test_a_folder_goes_less_what_git_ignores(moorage):
    need("git")
    moorage.write(".gitignore", "*.log\nbuild/\n!keep.log\n")
    moorage.write("sub/.gitignore", "local\n")
    for name in "a.py", "a.log", "keep.log", "forced.log", "build/x.o", "sub/local", "sub/b.log", "sub/c.py":
        moorage.write(name, name)
    for words in (
        ["init", "-q"],
        ["add", "-f", "forced.log"],
        ["config", "core.fsmonitor", "touch ran; false"],
    ):
        subprocess.run(["git", *words], cwd=moorage.cwd, check=True)
    assert tree(moorage, "-i", ".") == [
        ".gitignore",
        "a.py",
        "forced.log",
        "keep.log",
        "sub/.gitignore",
        "sub/c.py",
    ]
    assert tree(moorage, "-i", "sub") == ["sub/.gitignore", "sub/c.py"]
    assert tree(moorage, "-i", "build", "-i", "a.log") == ["a.log", "build/x.o"]
    assert not (moorage.cwd / "ran").exists()


def test_the_home_folder_and_moorages_own_are_never_sent_unasked(moorage):
    moorage.write(".ssh/key", "secret")
    as_home = {"HOME": str(moorage.cwd)}
    done = moorage("run", "ls", "-A", ".", env=as_home)
    assert done.stdout == "" and "whole home folder" in done.stderr
    moorage.write("repo/x", "").with_name("data.csv").symlink_to("../.ssh/key")
    assert (
        "is a link to"
        in moorage("run", "cat", "data.csv", env=as_home, cwd=moorage.cwd / "repo", code=1).stderr
    )
    token = os.path.relpath(moorage.home / "token", moorage.cwd)
    assert "Moorage's own home" in moorage("run", "cat", token, code=1).stderr


def test_a_large_shared_input_is_stored_once_and_no_job_sees_anothers_change(alone):
    alone.write("big.bin", os.urandom(3 << 20))
    script = "stat -c '%s %h' big.bin; echo {} >> big.bin"
    for _ in range(2):
        assert alone("map", "-o", "none", "--shell", script, ":::", *"abcd").stdout == f"{3 << 20} 1\n" * 4
    stored = [path.stat().st_size for path in (alone.home / "coordinator/blobs/sha256").iterdir()]
    assert stored.count(3 << 20) == 1
    assert len(list((alone.home / "node/cache/scratch").glob("*/big.bin"))) == 1


@pytest.mark.slow
def test_a_large_file_is_never_whole_in_memory(alone):
    with open(alone.cwd / "big.bin", "wb") as file:
        file.truncate(400 << 20)
    measure = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    measure += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    pid = alone.json("status")["pid"]
    alone.prefix[:0] = PYTHON, "-c", measure
    client_kib = int(alone("run", "-o", "out", "--shell", "(cat big.bin; echo) > out").stdout)
    del alone.prefix[:3]
    with open(f"/proc/{pid}/status") as status:
        daemon_kib = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    assert (alone.cwd / "out").stat().st_size == (400 << 20) + 1
    assert client_kib < 100 << 10 and daemon_kib < 250 << 10


def test_the_cache_stays_within_its_cap_and_jobs_still_get_their_files(alone):
    (alone.home / "config.toml").write_text('[node]\ncpus = 1\ncache = "8M"\n')
    names = [alone.write(f"{n}.bin", os.urandom(2 << 20)).name for n in range(8)]
    for _ in range(2):
        assert alone("map", "stat", "-c%s", ":::", *names).stdout == f"{2 << 20}\n" * 8
    alone("down")
    assert sum(path.lstat().st_size for path in (alone.home / "node/cache").rglob("*")) < 13 << 20


def test_a_cached_file_that_a_power_cut_damaged_is_fetched_again(alone):
    alone.write("in.txt", "whole")
    alone("run", "cat", "in.txt")
    alone("down")
    for blob in (alone.home / "node/cache/sha256").iterdir():
        blob.write_bytes(b"")
    assert alone("run", "cat", "in.txt").stdout == "whole"


def test_without_o_new_and_changed_files_wait_for_pull(moorage):
    moorage.write("same.txt", "same"), moorage.write("edited.txt", "old")
    script = "cat same.txt >> edited.txt; mkdir -p d empty; for n in $(seq 100); do echo $n > d/$n; done"
    result = moorage.json("run", "--shell", f"{script}; chmod 4711 d/1; ln -s ../edited.txt d/link")
    assert moorage.read("edited.txt") == "old"
    pulled = moorage.json("pull", result["batch"][:8], "--to", "got")["files"]
    assert set(pulled) == {"edited.txt", "d/link", *(f"d/{n}" for n in range(1, 101))}
    assert (moorage.read("got/d/link"), moorage.read("got/d/77")) == ("oldsame", "77\n")
    assert stat.S_IMODE((moorage.cwd / "got/d/1").stat().st_mode) == 0o711
    assert (moorage.cwd / "got/empty").is_dir()


def test_pull_spares_a_file_that_was_edited_meanwhile(moorage):
    batch = moorage.json("run", "--shell", "echo job > a; echo job > b")["batch"]
    moorage.write("a", "mine")
    assert "has changed since" in moorage("pull", batch, code=1).stderr
    assert os.listdir(moorage.cwd) == ["a"] and moorage.read("a") == "mine"
    moorage("pull", batch, "--force")
    assert moorage.read("a") == moorage.read("b") == "job\n"


def test_a_locked_tree_is_removed_and_a_link_to_outside_never_comes_back(moorage, tmp_path):
    (target := tmp_path / "target").write_text("intact")
    script = f"mkdir -p a/b; echo x > a/b/f; ln -s {target} out; ln -s ../../target a/up; mkfifo p;"
    script += "chmod 000 a/b a"
    assert moorage.json("run", "-o", ".", "--shell", script)["files"] == ["a/b/f"]
    assert os.listdir(moorage.cwd) == ["a"] and os.listdir(moorage.cwd / "a") == ["b"]
    assert target.read_text() == "intact"
    assert tree(moorage) == []


def test_an_output_never_lands_outside_through_a_local_link_or_in_git(moorage, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (moorage.cwd / "out").symlink_to(tmp_path / "elsewhere")
    script = "import os\nfor d in 'out', '.git/hooks': os.makedirs(d); open(d + '/f', 'w')"
    script += "\nos.symlink('.', 'here')"  # Another link could go on through it and `out`.
    said = moorage("run", "-o", ".", PYTHON, "-c", script, code=125).stderr
    assert "outside the current folder" in said and "files in .git are left out" in said
    assert os.listdir(tmp_path / "elsewhere") == [] and os.listdir(moorage.cwd) == ["out"]


def test_no_output_is_something_that_git_would_obey(moorage):
    script = """mkdir -p out/bare/objects out/bare/refs out/.Git. out/plain
        echo 'ref: refs/heads/a' > out/bare/HEAD
        touch out/bare/config out/bare/objects/a out/bare/refs/a out/.Git./config out/plain/HEAD"""
    said = moorage("run", "-o", "out", "--shell", script, code=125).stderr
    assert "git would take its folder for a repository" in said and "files in .git are left out" in said
    assert [str(path.relative_to(moorage.cwd)) for path in moorage.cwd.rglob("*") if path.is_file()] == [
        "out/plain/HEAD"
    ]
    script = "cd out/plain; touch {}"
    said = moorage(
        "map", "-o", "out/plain/{}", "--shell", script, ":::", "config", "commondir", code=125
    ).stderr
    assert "'out/plain/commondir' of job" in said and not (moorage.cwd / "out/plain/commondir").exists()


def test_two_jobs_that_write_one_path_lose_nothing(moorage):
    done = moorage("map", "--json", "-o", "*.txt", "--shell", "echo {} > r.txt", ":::", "a", "b", code=125)
    assert "both wrote 'r.txt'" in done.stderr
    moorage("pull", "--by-job", moorage.lines("jobs")[0]["id"])
    assert (moorage.read("1/r.txt"), moorage.read("2/r.txt")) == ("a\n", "b\n")


def test_more_output_than_may_be_kept_fails_the_job_at_once(moorage):
    result = moorage.json("run", "truncate", "-s", "65G", "sparse", code=125)
    assert result["reason"] == "output_limit" and "64 GiB" in result["detail"]


def test_neither_a_strangers_table_nor_a_stray_dot_dot_sends_what_lies_above(moorage):
    moorage.write(".ssh/key", "secret"), moorage.write("src/beside.txt", "private")
    here = moorage.write("src/repo/grid.csv", "lr,note,other\n1,../../.ssh,../beside.txt\n").parent
    for words in ["map", "--csv", "grid.csv", "echo", "{lr}"], ["run", "ls", "../../.ssh/key", ".."]:
        assert (
            moorage.json(words[0], "--dry-run", *words[1:], cwd=here, env={"HOME": str(moorage.cwd)})["sent"]
            == []
        )


def test_an_edit_made_here_while_the_job_runs_is_not_overwritten(moorage):
    moorage.write("notes", "old\n")
    script = "echo ready; read x; echo job >> notes"
    with moorage.start("run", "-o", "notes", "--shell", script, stdin=subprocess.PIPE) as process:
        process.stdout.readline()
        moorage.write("notes", "mine\n")
        assert b"has changed since" in process.communicate(b"\n")[1] and process.returncode == 125
    assert moorage.read("notes") == "mine\n"


def test_a_sparse_file_does_not_get_past_the_limit_on_disk(moorage):
    assert (
        moorage.json("run", "--disk", "1M", "truncate", "-s", "60M", "x", code=125)["reason"]
        == "output_limit"
    )


def test_a_named_set_in_gitignore_means_what_it_does_to_git(moorage):
    moorage.write(".gitignore", "key.[[:digit:]]\n[![:lower:].]*\n")
    for name in "key.1", "key.d", "Upper", "lower":
        moorage.write(name, name)
    assert tree(moorage, "-i", ".") == [".gitignore", "key.d", "lower"]
