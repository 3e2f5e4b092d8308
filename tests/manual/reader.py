"""Someone who types a page's commands into bash, in order, and expects what the page says they print."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.manual.pages import PAGES, blocks, statements

ID = "3fa8c0de51b7"
"""In the manual, this and its first four digits stand for the id that was printed last."""
_SHORT = re.compile(rf"\b{ID[:4]}\b")


class Reader:
    def __init__(self, cli):
        self.cli, self.id, self.last = cli, ID, ""

    def follow(self, page, *, instead=(), without=(), by_hand=()):
        """`instead` maps text to what is typed in its place. Commands that start with one of `without` are
        left out, and those that start with a key of `by_hand` go to its function, as words."""
        instead, by_hand, printed = dict(instead), dict(by_hand), ""
        for text in *instead, *without, *by_hand:
            assert text in PAGES[page], f"{page} no longer has {text!r}"
        for language, content in blocks(PAGES[page]):
            if language == "text":
                self.expect(content, printed)
                continue
            printed = ""
            for statement in statements(content):
                for text, other in instead.items():
                    statement = statement.replace(text, other)
                if act := next((act for start, act in by_hand.items() if statement.startswith(start)), None):
                    act(*shlex.split(statement.replace("CODE", self.last.strip()))[2:])
                elif not statement.startswith(tuple(without)):
                    printed += self.type(statement)

    def type(self, statement):
        """Returns stdout and stderr. It must succeed, unless its comment is `exits N`."""
        path = f"{Path(sys.executable).parent}:{self.cli.env['PATH']}"
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", _SHORT.sub(self.id, statement)],
            cwd=self.cli.cwd,
            env=self.cli.env | {"PATH": path},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=self.cli.seconds,
        )
        printed, self.last = done.stdout + done.stderr, done.stdout
        code = re.search(r"# exits (\d+)$", statement)
        assert done.returncode == (int(code[1]) if code else 0), f"{statement}\n{printed[-3000:]}"
        if not _SHORT.search(statement) and (found := re.search(r"\b[0-9a-f]{12}\b", printed)):
            self.id = found[0]
        return printed

    def expect(self, shown, printed):
        """Each line that is shown was printed, in that order. One of `…` stands for any."""
        lines = iter(printed.splitlines())
        for line in shown.replace(ID, self.id).splitlines():
            assert line == "…" or line in lines, f"{line!r} is not in:\n{printed}"
