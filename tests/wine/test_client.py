"""The Windows command and Python client, against a Linux fleet."""

import json
import os
import pty
import random
import select
import signal
import subprocess
import termios
import time

import pytest

from tests.commands import eventually
from tests.wine.bed import windows_path

pytestmark = pytest.mark.slow

BYTES = b"\r\n\n\r\x1a\0" + random.Random(9).randbytes(300_000) + b"\x1a"


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_run_passes_every_byte_and_the_exit_code(windows):
    done = windows("run", "--", "sh", "-c", "tee copy; cat copy >&2; exit 3", input=BYTES, text=False, code=3)
    assert done.stdout == done.stderr == BYTES


def test_map_takes_paths_and_wildcards_as_windows_has_them(windows):
    inputs = {"in/ä b.bin": BYTES, "in/c[1].bin": b"a\r\nb\n"}
    for name, content in inputs.items():
        windows.write(name, content)
    windows.write("tools/copy", '#!/bin/sh\ncp "$1" "$2"; printf "%s %s\\n" "$1" "$3"\n')
    (windows.cwd / "out").mkdir()
    command = r".\tools\copy", "{}", r"out\{/.}.copy", r"\d+"
    done = windows("map", "-k", "-o", r"out\*.copy", "--", *command, ":::", r"in\*.bin")
    assert done.stdout == "in/c[1].bin \\d+\nin/ä b.bin \\d+\n"
    assert tree(windows.cwd / "out") == {"ä b.copy": BYTES, "c[1].copy": b"a\r\nb\n"}


def test_no_output_is_lost_overwritten_or_written_outside(windows):
    names = {
        "README": "README",
        "readme": "readme-2",
        "12:30": "12%3A30",
        "nul.txt": "_nul.txt",
        "fine": "fine",
    }
    names |= {"dot.": "dot%2E", "..\\up": "..%5Cup", "C:x": "C%3Ax"}
    script = 'for name; do printf %s "$name" >"$name"; done; ln -s fine latest'
    windows.write(
        "make",
        script.replace("for name;", f"for name in {' '.join(map(repr, names))};").replace("\\\\", "\\"),
    )
    done = windows("run", "--json", "-o", ".", "--", "sh", "make", code=125)
    batch = json.loads(done.stdout)["batch"]
    assert done.stderr.count(f"moorage pull --rename {batch}") == 7
    assert tree(windows.cwd.parent).keys() == {"project/make", "project/README", "project/fine"}
    windows("pull", "--rename", batch, "--to", "all")
    assert tree(windows.cwd / "all") == {new: old.encode() for old, new in names.items()} | {
        "latest.link": b"fine"
    }


@pytest.mark.exhaustive
def test_an_output_replaces_a_read_only_file_but_not_one_of_another_case(windows):
    windows.write("Notes", "mine")
    windows.write("old", "old", 0o444)
    done = windows("run", "--json", "-o", ".", "--shell", "echo new | tee notes >./o'l'$(echo d)", code=125)
    assert "in other letters" in done.stderr and tree(windows.cwd) == {"Notes": b"mine", "old": b"new\n"}
    windows("pull", "--force", json.loads(done.stdout)["batch"])
    assert list(tree(windows.cwd).values()) == [b"new\n"] * 2


@pytest.mark.exhaustive
def test_folders_parents_ignores_and_absolute_inputs(windows, tmp_path):
    for name in "src/a.txt", "src/deep/b.txt", "src/deep/skip.log", "../up.txt", "../other/far.txt":
        windows.write(name, name)
    windows.write("src/.gitignore", "deep/*.log\r\n")
    far = windows_path(tmp_path / "other/far.txt")
    sent = windows.json("run", "--dry-run", "-i", "src\\", "-i", far, "--", "cat", r"..\up.txt", "nul", far)[
        "sent"
    ]
    assert {each["path"] for each in sent} == {
        "src/.gitignore",
        "src/a.txt",
        "src/deep/b.txt",
        "../up.txt",
        "far.txt",
    }
    assert windows("run", "-i", "src", "--", "cat", r"..\up.txt", r"SRC\A.TXT").stdout == "../up.txtsrc/a.txt"
    assert "absolute path" in windows("run", "-o", r"C:\out", "--", "true", code=2).stderr


@pytest.mark.exhaustive
def test_crlf_is_mended_in_a_scripts_text_and_named_in_a_file(windows):
    assert windows("run", "--shell", "echo a\r\necho b\r\n", text=False).stdout == b"a\nb\n"
    windows.write("run.sh", "#!/bin/sh\r\ntrue\r\n")
    assert "run.sh has Windows line ends" in windows("run", "--dry-run", r".\run.sh").stderr


@pytest.mark.exhaustive
def test_the_commands_that_take_an_id(windows):
    windows.write("data", BYTES)
    batch = windows.detach("map", "--", "sh", "-c", "cat data; cp data copy{}; test -e data2", ":::", 1)
    windows("wait", batch, code=1, text=False)
    assert windows("logs", batch, text=False).stdout == BYTES
    assert "exit" in windows("why", batch).stdout
    windows.write("data2", "")
    windows("retry", batch, text=False)
    assert windows.json("pull", batch, "--to", r"a\b")["files"] == ["copy1"]
    assert tree(windows.cwd / "a") == {"b/copy1": BYTES}
    assert windows.json("jobs", batch)["state"] == "succeeded"
    for words in ("nodes",), ("status",), ("top",), ("ledger", "verify"), ("jobs",):
        assert windows(*words).stdout


@pytest.mark.exhaustive
def test_ctrl_c_cancels_at_once(windows, linux_fleet):
    with windows.start("run", "--", "sh", "-c", "echo up; sleep 600") as process:
        assert process.stdout.readline() == b"up\n"
        assert linux_fleet.cli.lines("jobs")[0]["state"] == "running"  # By now it is in its next poll.
        process.send_signal(signal.SIGINT)
        assert process.wait(12) == 130  # A poll lasts 20 s.
    eventually(lambda: linux_fleet.cli.lines("jobs")[0]["state"] == "cancelled")


@pytest.mark.exhaustive
def test_stdin_from_a_windows_pipe_is_passed_on_as_it_arrives(wine_bed, windows):
    script = """if True:
        import sys
        from subprocess import PIPE, Popen
        run = sys.executable, "-m", "moorage", "run"
        with Popen([*run, "cat"], stdin=PIPE, stdout=PIPE, bufsize=0) as cat:
            for line in b"one\\r\\n", b"two\\x1a\\n":
                cat.stdin.write(line)
                assert cat.stdout.readline() == line
            cat.stdin.close()
            assert cat.stdout.read() == b""
        with Popen([*run, "yes"], stdout=PIPE) as yes:
            yes.stdout.read(10)
        print(cat.returncode, yes.returncode)"""
    assert wine_bed.python("-c", script, env=windows.env).stdout == "0 141\n"


@pytest.mark.exhaustive
def test_the_python_client(wine_bed, windows):
    windows.write("in/a.bin", BYTES)
    script = """if True:
        import sys
        from pathlib import Path
        from moorage import Client
        data = Path("in/a.bin").read_bytes()
        with Client() as fleet:
            assert fleet.run(["cat"], stdin=data).stdout_bytes == data
            items = Path("in").absolute().glob("*")
            (copied,) = fleet.map(["cp", "{}", "{.}.copy"], items, outputs=Path("in/*.copy"))
            print(copied.item, fleet.pull(copied.batch, Path("pulled")), "trio" in sys.modules)"""
    assert (
        wine_bed.python("-c", script, env=windows.env, cwd=windows.cwd).stdout
        == "in/a.bin ['in/a.copy'] False\n"
    )
    assert tree(windows.cwd) == dict.fromkeys(["in/a.bin", "in/a.copy", "pulled/in/a.copy"], BYTES)


@pytest.fixture
def session(windows):
    windows.write("src/a.txt", "a\r\n")
    windows.write("tool", "#!/bin/sh\ncat\n")
    session = json.loads(windows("session", "new", "--agent", "none", "--dir", ".", "--json").stdout)["id"]
    yield session
    windows("session", "rm", session)


@pytest.mark.exhaustive
def test_a_session_takes_a_folder_and_bytes_and_gives_back_what_windows_can_hold(windows, session):
    assert windows("session", "exec", session, "--", "./tool", input=BYTES, text=False).stdout == BYTES
    windows("session", "exec", session, "--", "sh", "-c", r"echo b >>src/a.txt; touch 'a:b' '..\up'")
    done = windows("session", "pull", session, code=None)
    assert "Windows allows no ':'" in done.stdout + done.stderr
    assert tree(windows.cwd)["src/a.txt"] == b"a\r\nb\n" and len(tree(windows.cwd)) == 2
    assert not (windows.cwd.parent / "up").exists()


@pytest.mark.exhaustive
def test_a_shell_gets_each_key_from_a_console(windows, session):
    def read_until(text):
        seen, deadline = b"", time.monotonic() + 60
        while text not in seen:
            assert select.select([near], [], [], max(0, deadline - time.monotonic()))[0], seen
            seen += os.read(near, 4096)

    near, far = pty.openpty()
    script = "stty raw -echo; echo ready; head -c 4 | od -An -tx1 | tr -d ' '; exit 5"
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), far)
    command = [
        "setsid",
        "--ctty",
        *windows.prefix,
        "session",
        "exec",
        "-t",
        session,
        "--",
        "sh",
        "-c",
        script,
    ]
    with subprocess.Popen(command, env=windows.env, cwd=windows.cwd, **streams) as process:
        try:
            read_until(b"ready")
            eventually(lambda: not termios.tcgetattr(far)[3] & termios.ICANON)  # From Wine's first read.
            os.write(near, "aé\r".encode())  # Wine leaves Ctrl-C and its like to the Linux terminal.
            read_until(b"61c3a90d")
            assert process.wait(60) == 5
        finally:
            process.kill()
            os.close(near), os.close(far)


@pytest.mark.exhaustive
def test_the_proxy_command_for_ssh_runs_with_no_shell_and_only_the_token(wine_bed, windows, session):
    block = windows("session", "ssh-config", session).stdout
    command = block.partition("ProxyCommand ")[2].partition("\n")[0]
    script = "import subprocess, sys; subprocess.run(sys.argv[1], stdin=subprocess.DEVNULL)"
    said = wine_bed.python("-c", script, command, env={"MOORAGE_TOKEN": windows.env["MOORAGE_TOKEN"]})
    assert said.stdout.startswith("SSH-2.0-"), said.stderr


@pytest.mark.exhaustive
def test_a_git_in_the_current_folder_is_not_run(wine_bed, windows):
    windows.write(".git/HEAD", "")
    windows.write("git.exe", (wine_bed.prefix / "drive_c/windows/system32/hostname.exe").read_bytes())
    script = """if True:
        import sys
        from moorage import Client
        sys.addaudithook(lambda event, words: event == "subprocess.Popen" and print(words[1]))
        print(Client().run(["ls"], inputs=".").stdout, end="")"""
    assert wine_bed.python("-c", script, env=windows.env, cwd=windows.cwd).stdout == "git.exe\n"


@pytest.mark.exhaustive
def test_a_module_that_is_made_on_windows_runs_and_keeps_its_ignored_files_at_home(windows):
    windows("module", "init", "greet")
    windows.write("greet/.gitignore", "deep/secret\r\n")
    windows.write("greet/deep/secret", "")
    windows.write("greet/deep/tool", '#!/bin/sh\nls "${0%/*}"\n')
    windows.write("greet/main.sh", '"${0%/*}/deep/tool"\n')
    windows("module", "install", r".\greet", "--approve")
    assert windows("run", "--module", "greet").stdout == "tool\n"


@pytest.mark.exhaustive
def test_mcp_serve_runs_a_job_with_a_file_of_its_folder_and_no_other(windows):
    def ask(method, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        server.stdin.write(json.dumps(request).encode() + b"\n")
        server.stdin.flush()
        return json.loads(server.stdout.readline())["result"]

    windows.write("in/a", "ä inside")
    windows.write("../secret", "hidden")
    with windows.start("mcp", "serve", stdin=subprocess.PIPE) as server:
        ask(
            "initialize",
            protocolVersion="2025-06-18",
            capabilities={},
            clientInfo={"name": "t", "version": "1"},
        )
        server.stdin.write(b'{"jsonrpc": "2.0", "method": "notifications/initialized"}\n')
        ran = ask("tools/call", name="run", arguments={"command": ["cat", r"in\a", r"..\secret"]})
        assert "ä inside" in ran["content"][0]["text"] and "hidden" not in ran["content"][0]["text"]
        for outside in r"..\secret", windows_path(windows.cwd.parent / "secret"):
            refused = ask("tools/call", name="run", arguments={"command": ["ls"], "inputs": [outside]})
            assert refused["isError"] and "is not within" in refused["content"][0]["text"]
        server.stdin.close()
        assert server.wait(60) == 0
