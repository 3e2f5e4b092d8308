"""Tab, pressed in real shells on a pty, after the line that `moorage completion --help` gives for each."""

import os
import pty
import select
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from moorage.cli.completion import completion
from tests.commands import need

SHELLS = {
    "bash": (["--norc"], ""),
    "zsh": (["--no-rcs"], "autoload compinit; compinit -u -D;"),
    "fish": (["--no-config", "--features", "no-query-term"], ""),
}
"""Each with its flags, and what a user's start-up file has already."""
TYPED = {
    "moorage ret\t": "retry",
    "moorage session int\t": "session interrupt",
    "moorage map --keep\t": "map --keep-order",
    "moorage user add --role op\t": "user add --role operator",
    "moorage map --csv gr\t": "map --csv grid.csv",
    "moorage map -- gzip ::: my\t": "map -- gzip ::: my notes.txt",
}
PROGRAM = Path(sys.executable).with_name("moorage")
ECHO = f"""#!/bin/sh
[ -z "$_MOORAGE_COMPLETE" ] && [ "$1" != completion ] && exec echo "got<$*>"
exec '{PROGRAM}' "$@"
"""
"""It leaves completion to the real command, and shows any other line in place of running it."""


@contextmanager
def open_shell(command, folder):
    """Yields a function that types a line, and returns the words that `moorage` was then given."""
    near, far = pty.openpty()
    env = {"PATH": f"{folder}/bin:{os.environ['PATH']}", "HOME": str(folder), "TERM": "xterm"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), far)
    shell = subprocess.Popen(["setsid", "--ctty", *command], cwd=folder, env=env, **streams)

    def enter(line):
        os.write(near, f"{line}\n".encode())
        seen = b""
        while b">" not in seen.partition(b"got<")[2]:
            assert select.select([near], [], [], 60)[0], seen
            seen += os.read(near, 65536)
        return seen.partition(b"got<")[2].partition(b">")[0].decode()

    try:
        yield enter
    finally:
        shell.kill()
        shell.wait()
        os.close(near)
        os.close(far)


@pytest.mark.parametrize(
    "shell", ["bash", "zsh", pytest.param("fish", marks=[pytest.mark.slow, pytest.mark.exhaustive])]
)
def test_tab_completes_commands_flags_choices_and_files_and_starts_nothing(shell, alone):
    need(shell, "setsid")
    alone.write("bin/moorage", ECHO, 0o755)
    alone.write("grid.csv", "")
    alone.write("my notes.txt", "")
    flags, before = SHELLS[shell]
    (line,) = (each.strip() for each in completion.help.splitlines() if f"completion {shell}" in each)
    with open_shell([shell, *flags, "-i"], alone.cwd) as enter:
        assert enter(f"{before} {line}; moorage ready") == "ready"
        assert {typed: enter(typed) for typed in TYPED} == TYPED
    assert list(alone.cwd.rglob("moorage")) == [alone.cwd / "bin/moorage"]


def test_listing_every_command_loads_none_of_the_daemons_libraries(alone):
    asked = {"_MOORAGE_COMPLETE": "bash_complete", "COMP_WORDS": "moorage ", "COMP_CWORD": "1"}
    done = alone(env=asked | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert {"plain,run", "plain,completion"} <= set(done.stdout.split())
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded
    assert loaded & {"trio", "cryptography", "quart", "cattrs", "mcp", "pyroute2", "psutil"} == set()
