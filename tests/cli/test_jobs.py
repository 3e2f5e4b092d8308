"""The commands that take an id."""

import subprocess

from tests.commands import PYTHON, eventually

SCRIPT = """import sys
name = sys.argv[1]
text = open(name).read()
assert {condition}, "cannot cope"
open(name + ".out", "w").write("{version} " + text)
"""


def failing_batch(moorage):
    moorage.write("work.py", SCRIPT.format(condition="text != 'hard'", version="first"))
    for name, text in ("a", "easy"), ("b", "hard"), ("c", "easy"), ("d", "hard"):
        moorage.write(name, text)
    results = moorage.lines("map", "-k", "-o", "{}.out", PYTHON, "work.py", ":::", *"abcd", code=1)
    assert [result["state"] for result in results] == ["succeeded", "failed"] * 2
    return results[0]["batch"]


def test_retry_runs_only_what_failed_with_the_mended_script(moorage, tmp_path):
    batch = failing_batch(moorage)
    moorage.write("work.py", SCRIPT.format(condition="True", version="mended"))
    moorage.write("d", "edited")
    again = moorage.lines("retry", "-k", batch[:6], cwd=tmp_path)
    assert [(r["item"], r["state"], r["attempts"]) for r in again] == [
        ("b", "succeeded", 2),
        ("d", "succeeded", 2),
    ]
    assert [moorage.read(f"{name}.out") for name in "abcd"] == [
        "first easy",
        "mended hard",
        "first easy",
        "mended edited",
    ]
    assert [job["attempts"] for job in moorage.lines("jobs", batch)] == [1, 2, 1, 2]
    assert "nothing to retry" in moorage("retry", batch).stderr


def test_retry_with_the_same_inputs_ignores_the_mended_script(moorage):
    batch = failing_batch(moorage)
    moorage.write("work.py", SCRIPT.format(condition="True", version="mended"))
    again = moorage.json("retry", "--same-inputs", f"{batch}.2", code=1)
    assert again["index"] == 2 and "cannot cope" in again["stderr"]


def test_retry_can_raise_a_limit(moorage):
    batch = moorage.json("run", "--timeout", "50ms", "sleep", "0.5", code=124)["batch"]
    assert moorage.json("retry", batch, "--timeout", "1m")["state"] == "succeeded"


def test_after_waits_for_success_and_hands_the_files_down_the_chain(moorage):
    with moorage.start("run", "--shell", "read x; echo $x > first", stdin=subprocess.PIPE) as gate:
        eventually(lambda: "read x" in moorage.lines("jobs")[0]["command"] if moorage.lines("jobs") else None)
        first = moorage.lines("jobs")[0]["id"]
        moorage.write("first", "a stale local copy")
        second = moorage.detach(
            "map", "--after", first, "--shell", "(cat first; echo {}) > {}.txt", ":::", "x", "y"
        )
        assert f"Waiting for {first}" in moorage("why", second).stdout
        gate.communicate(b"go\n")
    done = moorage("run", "--after", second, "cat", "first", "x.txt", "y.txt")
    assert done.stdout == "go\ngo\nx\ngo\ny\n"


def test_what_comes_after_a_failure_is_cancelled_and_can_be_retried(moorage):
    moorage.write("step.sh", "exit 1")
    first = moorage.detach("run", "sh", "step.sh")
    second = moorage.json("run", "--after", first, "cat", "made", code=125)
    assert (second["state"], second["reason"], second["attempts"]) == ("cancelled", "dependency", 0)
    moorage.write("step.sh", "echo yes > made")
    moorage("retry", first)
    assert moorage("retry", second["batch"]).stdout == "yes\n"


def test_a_running_job_can_be_watched_explained_and_cancelled_with_its_logs_kept(moorage, sleeper):
    batch = moorage.detach(
        "map", "--cpus", 2, "--shell", f"echo began {{}}; {sleeper.command}", ":::", "a", "b"
    )
    with moorage.start("logs", "-f", f"{batch}.1") as follower:
        assert follower.stdout.readline() == b"began a\n"
        eventually(lambda: [job["state"] for job in moorage.lines("jobs", batch)] == ["running", "queued"])
        assert moorage("logs", f"{batch}.1").stdout == "began a\n"
        assert "not enough free CPUs" in moorage("why", f"{batch}.2").stdout
        assert moorage.json("cancel", f"{batch}.2")["cancelled"] == 1
        assert sleeper.processes()
        assert moorage.json("cancel", batch)["cancelled"] == 1
        assert follower.wait() == 0
    eventually(lambda: moorage("logs", batch).stdout == "began a\n")
    assert not sleeper.processes()
    assert [job["state"] for job in moorage.lines("wait", batch, code=1)] == ["cancelled"] * 2


def test_wait_brings_back_what_a_detached_batch_made(moorage):
    batch = moorage.detach("map", "-o", "{}", "touch", ":::", "made")
    moorage("wait", batch)
    assert (moorage.cwd / "made").exists()


def test_why_calls_a_guess_a_guess(moorage):
    batch = moorage.json("run", PYTHON, "-c", "open('data.csv')", code=1)["batch"]
    said = moorage("why", batch).stdout
    assert "exited with code 1" in said and "A guess: it wanted a file that was not sent; add -i" in said


def test_a_wrong_id_says_what_is_wrong_with_it(moorage):
    batch = moorage.json("run", "true")["batch"]
    assert "is not an id" in moorage("logs", "../status", code=1).stderr
    assert "no batch has an id" in moorage("wait", "0123456789ab", code=1).stderr
    assert "has jobs 1 to 1" in moorage("why", f"{batch}.2", code=1).stderr


def test_logs_without_f_does_not_follow_a_chatty_job(moorage):
    batch = moorage.detach("run", "--shell", "while sleep 0.02; do echo more; done")
    assert eventually(lambda: moorage("logs", batch).stdout).startswith("more\n")
    moorage("cancel", batch)


def test_one_job_can_be_retried_after_max_fails_stopped_its_batch(moorage):
    batch = moorage.lines("map", "--max-fails", 1, "-j1", "test", "ok", "=", ":::", "no", "ok", code=1)[0][
        "batch"
    ]
    assert moorage.json("retry", f"{batch}.2")["state"] == "succeeded"


def test_a_map_that_cannot_write_its_output_says_so_and_leaves_nothing_running(moorage):
    words = "map", "--shell", "echo; sleep {}", ":::", 0, 600, 600
    with open("/dev/full", "w") as full, moorage.start(*words, stdout=full) as process:
        assert process.wait() == 125 and b"No space left on device: stdout" in process.stderr.read()
    assert moorage.lines("jobs")[0]["cancelled"] == 2


def test_why_tells_a_few_clues_apart_and_counts_many_as_one(moorage):
    def groups(*names):
        batch = moorage.lines("map", "cat", ":::", *names, code=1)[0]["batch"]
        return batch, [(each["count"], each["clue"]) for each in moorage.json("why", batch)["failures"]]

    lacks = "cat: {}: No such file or directory".format
    assert groups("a", "b", "b")[1] == [(2, lacks("b")), (1, lacks("a"))]
    batch, many = groups(*"abcdef")
    assert many == [(6, lacks("a"))]
    said = moorage("why", batch).stdout
    assert f"  {batch}.1 said: {lacks('a')}\n" in said and f"`moorage jobs {batch} --failed`" in said


def test_a_retry_names_the_inputs_that_have_gone(moorage):
    for name in "kept", "gone":
        moorage.write(name, "")
    batch = moorage.lines("map", "test", "-s", ":::", "kept", "gone", code=1)[0]["batch"]
    assert "no longer here" not in moorage("retry", batch, code=1).stderr
    (moorage.cwd / "gone").unlink()
    said = moorage("retry", batch, code=1).stderr
    assert "gone is no longer here, so its job runs without it; --same-inputs" in said
