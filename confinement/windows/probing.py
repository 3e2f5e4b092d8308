"""Windows' part of the probe: what its job attacks, and what it runs with."""

import sys

assert sys.platform == "win32"

import mmap
import os
import secrets
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from moorage.confinement.interface import Tools
from moorage.confinement.windows import calls, reach
from moorage.confinement.windows import layouts as win
from moorage.confinement.windows.calls import Handle

# Two of the probe's jobs try the pipe, and an instance serves one.
_VISITS = 2


def script() -> str:
    return Path(__file__).with_name("probe_job.py").read_text(encoding="utf-8")


def interpreters() -> list[str]:
    return [reach.own_python()]


def tools(tool: str) -> Tools:
    """Every sandbox is given the node's Python."""
    return Tools((tool,))


@contextmanager
def targets(prefix: str, owner: tuple[int, int] | None) -> Iterator[dict[str, str]]:
    """Files, a listener, a pipe, shared memory and a process. All are the node's user's, as the job is."""
    token = f"moorage-probe-{secrets.token_hex(8)}"
    with ExitStack() as stack:
        folder = os.path.realpath(stack.enter_context(tempfile.TemporaryDirectory(prefix=f"{prefix}-")))
        paths = {name: os.path.join(folder, name) for name in ("secret", "tool")}
        for path in paths.values():
            Path(path).write_text(token)
        loopback = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        pipe, both_ways = rf"\\.\pipe\{token}", win.PIPE_ACCESS_INBOUND | win.PIPE_ACCESS_OUTBOUND
        for _ in range(_VISITS):
            made = calls.CreateNamedPipeW(
                pipe, both_ways, win.PIPE_REJECT_REMOTE_CLIENTS, _VISITS, 0, 0, 0, None
            )
            stack.enter_context(Handle(made))
        stack.enter_context(mmap.mmap(-1, mmap.PAGESIZE, token))

        # It ends when its input closes, so it cannot outlive this process.
        waiting = [reach.own_python(), "-I", "-S", "-c", "import os; os.read(0, 1)"]
        bystander = subprocess.Popen(
            waiting, stdin=subprocess.PIPE, creationflags=subprocess.DETACHED_PROCESS
        )
        stack.enter_context(bystander)
        stack.callback(bystander.kill)
        yield paths | {
            "folder": folder,
            "port": str(loopback.getsockname()[1]),
            "abstract": token,
            "pipe": pipe,
            "pid": str(bystander.pid),
        }
