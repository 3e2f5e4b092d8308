import os
import pty

import pytest

from tests.commands import PYTHON


def test_outputs_come_back_and_results_name_their_items(moorage):
    for name in "a b", "c[1]*":
        moorage.write(f"in/{name}.txt", name)
    (moorage.cwd / "out").mkdir()
    command = "-o", "out/{/.}.up", "--shell", "tr a-z A-Z < {} > out/{/.}.up; touch unwanted"
    results = moorage.lines("map", "-k", *command, ":::", "in/a b.txt", "in/c[1]*.txt")
    assert [(r["index"], r["item"]) for r in results] == [(1, "in/a b.txt"), (2, "in/c[1]*.txt")]
    assert (moorage.read("out/a b.up"), moorage.read("out/c[1]*.up")) == ("A B", "C[1]*")
    assert sorted(os.listdir(moorage.cwd)) == ["in", "out"]


def test_a_list_as_windows_saves_it_gives_one_exact_argument_each(moorage):
    moorage.write("list.txt", b"\xef\xbb\xbfone two\r\n\r\n  padded \r\n$(x) 'q'\r\nlast")
    done = moorage("map", "-k", "--each-line", "list.txt", "--", "printf", "<%s>")
    assert done.stdout == "<one two><  padded ><$(x) 'q'><last>"


def test_a_file_name_that_is_not_utf8_travels_and_comes_back(moorage):
    name = os.fsdecode(b"caf\xe9")
    moorage.write(name, "x")
    moorage("map", "-0", "-o", "{}.copy", "cp", "{}", "{}.copy", input=b"caf\xe9\0", text=False)
    assert moorage.read(f"{name}.copy") == "x"


def test_the_locale_makes_no_difference(moorage):
    moorage.write("names.csv", "file\nGälä\n"), moorage.write("Gälä", "found")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert moorage("map", "--csv", "names.csv", "cat", "{file}", env=ascii_only).stdout == "found"


def test_rows_and_lists_fill_the_command_and_are_the_items(moorage):
    moorage.write("grid.csv", "\ufeffMy sweep\r\n\r\nlr;seed\r\n0,1;7\r\n;\r\n0,2;8\r\n")
    rows = moorage.lines("map", "-k", "--csv", "grid.csv", "echo", "{seed}", "{lr}")
    assert [(r["item"], r["stdout"]) for r in rows] == [
        ({"lr": "0,1", "seed": "7"}, "7 0,1\n"),
        ({"lr": "0,2", "seed": "8"}, "8 0,2\n"),
    ]
    pairs = moorage.lines("map", "-k", "echo", "{2}{1}", ":::", "a", "b", ":::+", "1", "2")
    assert [(r["item"], r["stdout"]) for r in pairs] == [(["a", "1"], "1a\n"), (["b", "2"], "2b\n")]


def test_each_jobs_output_stays_together_in_order_and_tagged(moorage):
    done = moorage("map", "-k", "--tag", "--shell", "echo a; sleep {}; printf b", ":::", "0.4", "0")
    assert done.stdout == "0.4\ta\n0.4\tb\n0\ta\n0\tb\n"
    assert moorage("map", "--shell", "sleep {}; echo {}", ":::", "1", "0").stdout == "0\n1\n"


def test_max_running_keeps_jobs_apart(moorage):
    script = "import time; a = time.time(); time.sleep(0.1); print(a, time.time())"
    results = moorage.lines("map", "--max-running", 1, "--range", "1..4", PYTHON, "-c", script)
    spans = sorted(tuple(map(float, result["stdout"].split())) for result in results)
    assert len(spans) == 4 and all(spans[at][1] <= spans[at + 1][0] for at in range(3))


def test_max_fails_cancels_the_rest(moorage):
    results = moorage.lines("map", "--max-fails", 2, "--range", "1..500", "false", code=1)
    assert len(results) == 500
    assert 2 <= sum(result["state"] == "failed" for result in results) <= 3
    assert {result["reason"] for result in results if result["state"] == "cancelled"} == {"max_fails"}


def test_retries_are_counted(moorage):
    assert moorage.json("map", "--retries", 2, "false", ":::", "x", code=1)["attempts"] == 3


def test_a_batch_of_several_pieces_has_one_result_for_each_item(moorage):
    batch = moorage.detach("map", "--range", "1..12000", "--after", moorage.detach("run", "false"), "true")
    results = moorage.lines("wait", batch, code=1)
    assert sorted(int(result["item"]) for result in results) == list(range(1, 12001))


def test_dry_run_lists_commands_and_files_and_starts_nothing(alone):
    alone.write("src/.gitignore", "*.o\n")
    alone.write("src/a.c", "c")
    alone.write("src/a.o", "o")
    lines = alone("map", "--dry-run", "-i", "src", "echo", "{.}", ":::", "x y.z").stdout.splitlines()
    assert lines[0] == "echo 'x y'"
    assert "# sent: src/a.c (1 B)" in lines and "# skipped: src/a.o (git ignores it)" in lines
    assert not (alone.home / "daemon.json").exists()


def on_a_terminal(moorage, *words):
    near, far = pty.openpty()
    moorage.env["TERM"] = "xterm"
    with moorage.start(*words, stderr=far) as process:
        assert process.wait() == 0
    shown = os.read(near, 65536).decode()
    os.close(near), os.close(far)
    return shown


def test_a_terminal_gets_a_bar_with_time_left_and_a_pipe_does_not(moorage):
    words = "map", "--range", "1..8", "--shell", "sleep 0.3; : {}"
    shown = on_a_terminal(moorage, *words)
    assert "━" in shown and " left" in shown and "8 succeeded" in shown and "pull" not in shown
    assert moorage(*words).stderr == ""


def test_files_that_nobody_asked_for_are_pointed_out(moorage):
    shown = on_a_terminal(moorage, "map", "--jobs", "1", "touch", ":::", "a", "b")
    assert "2 jobs left files, which stay with the batch; `moorage pull " in shown
    assert "pull" not in on_a_terminal(moorage, "map", "-o", "{}", "touch", ":::", "a")


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["cat {} | wc"], "no shell is involved; add --shell"),
        (["cat", "{}", ">", "b"], "no shell is involved, so '>' was an argument; add --shell"),
        (["cat", "/etc/hostname", "{}"], None),
        (["--shell", "cat {} > b"], None),
    ],
)
def test_a_failure_that_a_shell_would_have_spared_says_so(moorage, words, hint):
    said = moorage("map", *words, ":::", "missing", code=1).stderr
    assert hint in said if hint else "--shell" not in said


def test_a_failure_says_that_an_absolute_path_was_not_sent(moorage):
    moorage.write("here", "")
    assert "absolute paths such as" in moorage("map", "cat", ":::", moorage.cwd / "here", code=1).stderr


def test_items_cannot_steer_the_terminal(moorage):
    said = moorage("map", "false", ":::", "\x1b]0;title\x07", code=1).stderr
    assert "\x1b" not in said and "\\x1b]0;title" in said


def test_no_items_is_no_work(moorage):
    assert "no items" in moorage("map", "echo", input="\n\n").stderr


@pytest.mark.parametrize(
    ("words", "code", "cause"),
    [
        ([":::", "a"], 2, "there is no command"),
        (["./missing.sh", ":::", "a", "b"], 125, "'./missing.sh' does not exist"),
        (["--each-line", "missing.txt", "echo"], 125, "missing.txt"),
        (["--csv", "good.csv", "echo", "{a}", "{seed}"], 2, "seed"),
        (["--csv", "ragged.csv", "echo", "{a}"], 125, "line 3"),
        (["-o", "{/}", "touch", "{/}", ":::", "x/same", "y/same"], 2, "jobs 1 and 2 would both write 'same'"),
        (["-o", "{}", "touch", ":::", "fine", "../up"], 2, "outside the current folder"),
        (["--range", "1..1000000000", "true"], 2, "5,000,000"),
        (["--each-line", "long.txt", "echo", "{}{}"], 2, "job 2 has an argument of"),
    ],
)
def test_bad_input_names_its_cause_and_runs_nothing(moorage, words, code, cause):
    moorage.write("good.csv", "a,b\n1,2\n")
    moorage.write("ragged.csv", "a,b\n1,2\n3\n")
    moorage.write("long.txt", "short\n" + "x" * 100_000)
    before = moorage.lines("jobs")
    assert cause in moorage("map", *words, code=code).stderr
    assert moorage.lines("jobs") == before
