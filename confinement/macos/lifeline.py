"""The node's hold on its keeper."""

import os
import selectors
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil

KEEPER = str(Path(__file__).with_name("keeper.py"))

_START_SECONDS = 60


class Lifeline:
    """Its methods block."""

    def __init__(self, mark: str) -> None:
        self._mark = mark
        self._keeper: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._lock = threading.Lock()

    def secure(self) -> None:
        """See that a keeper is waiting. One that somebody has killed is replaced."""
        with self._lock:
            if self._closed or (self._keeper and self._keeper.poll() is None):
                return
            self._dismiss()
            self._keeper = keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", "-B", KEEPER, self._mark],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd="/",
                env={},
                start_new_session=True,
            )
            assert keeper.stdout
            with selectors.DefaultSelector() as answer:  # Not every Python for macOS has `select.poll`.
                answer.register(keeper.stdout, selectors.EVENT_READ)
                answered = answer.select(_START_SECONDS)
            if not (answered and keeper.stdout.read(1)):
                self._dismiss()
                raise OSError("the keeper, which ends jobs if the node dies, did not start")

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._dismiss()

    def _dismiss(self) -> None:
        if keeper := self._keeper:
            self._keeper = None
            keeper.kill()
            keeper.communicate()


def end_keepers(mark: str) -> None:
    """Those of a dead node have gone already, unless they were stopped or a fork of the node holds the pipe.

    One that went on later would kill the jobs of the node that came after.
    """
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.uids().effective != os.geteuid():
                continue
            words = process.cmdline()
            if words[-1:] == [mark] and any(word.endswith("/keeper.py") for word in words[-2:-1]):
                process.kill()
