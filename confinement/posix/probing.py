"""The probe's targets and job, as far as any POSIX system has them."""

import ctypes
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from moorage.confinement.interface import Tools
from moorage.confinement.tools import discover_tools

_IPC_CREATE_NEW, _IPC_RMID = 0o3000, 0


def script(*parts: Path) -> str:
    """The shared trials, and then a system's own."""
    texts = [path.read_text() for path in (Path(__file__).with_name("probe_job.py"), *parts)]
    return "\n".join([*texts, "main()"])


def interpreters() -> list[str]:
    """Where jobs run as another user and on the machine's own root, the node's may be out of their reach."""
    return [os.path.realpath(sys.executable), "python3"]


def tools(tool: str) -> Tools:
    python = discover_tools({"PATH": os.path.dirname(os.path.realpath(sys.executable))}, ())
    return Tools((*python.roots, tool))


@contextmanager
def targets(prefix: str, owner: tuple[int, int] | None) -> Iterator[dict[str, str]]:
    """Files, listeners, shared memory and a process that are outside the sandbox."""
    token = f"moorage-probe-{secrets.token_hex(8)}"
    with ExitStack() as stack:
        # Not under TMPDIR, which may be closed to the job's user or too long for a socket's address.
        shared = "/tmp" if os.access("/tmp", os.W_OK) else None
        outer = stack.enter_context(tempfile.TemporaryDirectory(prefix=f"{prefix}-", dir=shared))
        os.chmod(outer, 0o711)
        os.mkdir(folder := f"{outer}/probe", 0o700)
        paths = {name: f"{folder}/{name}" for name in ("secret", "tool", "socket")}
        for name in ("secret", "tool"):
            Path(paths[name]).write_text(token)
        loopback = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        stack.enter_context(socket.create_server(paths["socket"], family=socket.AF_UNIX))
        if owner:
            for path in (*paths.values(), folder):
                os.chown(path, *owner)

        libc = ctypes.CDLL(None)
        key = 1 + secrets.randbelow((1 << 31) - 1)
        if (segment := libc.shmget(key, ctypes.c_size_t(1), _IPC_CREATE_NEW | 0o444)) != -1:
            stack.callback(libc.shmctl, segment, _IPC_RMID, None)

        # It ends when its input closes, so it cannot outlive this process.
        identity: dict[str, Any] = {"user": owner[0], "group": owner[1], "extra_groups": []} if owner else {}
        bystander = subprocess.Popen(["/bin/sh", "-c", "read _"], stdin=subprocess.PIPE, cwd="/", **identity)
        stack.enter_context(bystander)
        stack.callback(bystander.kill)
        yield paths | {
            "folder": folder,
            "port": str(loopback.getsockname()[1]),
            "abstract": token,
            "segment": str(key),
            "pid": str(bystander.pid),
        }
