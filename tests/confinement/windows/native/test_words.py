"""A job's words and variables, as a real process gets them."""

import json
import os

from tests.confinement.jobs import make_tree, python, run
from tests.confinement.windows.native.test_files import files

WORDS = [
    *(
        "",
        " ",
        "a b",
        "\t",
        '"',
        '""',
        'a"b',
        '" "',
        "\\",
        "\\\\",
        "a b\\",
        '\\"',
        'a\\\\"b c',
        "'",
        "*",
        "a\nb",
    ),
    *("%PATH%", "!A!", "^", "&", "|", "<x>", "(a)", "a,b;c=d", "é漢\U0001f600", "/?", "\u201cq\u201d"),
]
ECHO = "import json; print(json.dumps(sys.argv[1:]))"


async def test_every_word_comes_back_from_a_real_process_as_it_was(sandbox):
    assert json.loads((await python(sandbox, ECHO, *WORDS)).output) == WORDS


async def test_every_word_that_a_batch_file_is_given_comes_back_and_the_rest_are_refused(sandbox, tmp_path):
    shim = files(tmp_path, {"my shim.cmd": "@python -S echo.py %*\n", "echo.py": f"import sys; {ECHO}"})
    safe = [word for word in WORDS if not {'"', "%", "\n"} & set(word)]
    result = await run(sandbox, "./my shim", *safe, "&echo>injected", placements=shim)
    assert (json.loads(result.output), result.changes) == ([*safe, "&echo>injected"], {})
    ending = (await run(sandbox, "./my shim", '"&echo>injected', placements=shim)).exit
    assert (ending.ending, "batch file" in ending.detail) == ("cannot_execute", True)


async def test_a_script_runs_by_its_first_line_and_python3_is_there_for_scripts_too(sandbox, tmp_path):
    inputs = files(tmp_path, {"tool": "#!/usr/bin/env python3\nprint(6 * 7)", "a.cmd": "@python3 tool"})
    for name in ("./tool", "./a.cmd"):
        assert (await run(sandbox, name, placements=inputs)).output == "42"


async def test_a_command_that_cannot_start_says_why_and_the_next_runs(sandbox, folder, tmp_path):
    inputs = files(tmp_path, {"text": "words", "bad.exe": "words", "sh": "#!/bin/no-such"})
    make_tree(folder.parent, {"key": "#!private"})
    for name, code, detail in (
        ("cwebp-missing", 127, "cwebp-missing: command not found"),
        ("./text", 126, "exec format error"),
        ("./bad.exe", 126, "exec format error"),
        ("./sh", 127, "its interpreter '/bin/no-such'"),
        (str(folder.parent / "key"), 127, "no such file"),
    ):
        ending = (await run(sandbox, name, placements=inputs)).exit
        assert (ending.ending, ending.code, detail in ending.detail) == ("cannot_execute", code, True), ending
    assert (await python(sandbox, "print('next')")).output == "next"


async def test_the_environment_is_plain_and_its_names_ignore_case(sandbox, monkeypatch):
    monkeypatch.setenv("NODES_SECRET", "kept")
    code = "import json; print(json.dumps(dict(os.environ)))"
    given = {"http_proxy": "first", "HTTP_PROXY": "second", "pythonutf8": "0"}
    env = json.loads((await python(sandbox, code, env=given, cpus=1.5)).output)
    assert (env["HTTP_PROXY"], env["PYTHONUTF8"], env["OMP_NUM_THREADS"]) == ("second", "0", "2")
    assert ("NODES_SECRET" in env, env["SYSTEMROOT"].lower()) == (False, os.environ["SYSTEMROOT"].lower())
    assert env["USERPROFILE"] == env["HOME"] != os.environ["USERPROFILE"]
