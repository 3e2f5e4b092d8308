"""Run a job through the interface alone, and gather what came of it."""

import os
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
import trio
from attrs import frozen

from moorage.confinement.interface import Backend, Change, Exit, Launch, Output, Policy, Process, Sandbox
from moorage.confinement.tools import discover_tools

_PROGRAMS = [os.path.dirname(os.path.realpath(sys.executable))]
if sys.platform == "darwin":
    _PROGRAMS.append(str(Path(__file__).parent / "macos/bin"))
POLICY = Policy(discover_tools({"PATH": os.pathsep.join(_PROGRAMS)}, ()))

PRELUDE = """\
import os, sys, time
def refused(action, *arguments):
    try:
        action(*arguments)
    except OSError:
        return True
    return False
"""


@frozen
class Result:
    stdout: str
    stderr: str
    exit: Exit
    changes: dict[str, Change]
    contents: dict[str, bytes]

    @property
    def output(self) -> str:
        """What a job printed, which had to succeed."""
        assert (self.exit.ending, self.exit.code) == ("exit", 0), (self.exit, self.stderr)
        return self.stdout.strip()


async def finish(process: Process) -> Result:
    streams = {"stdout": b"", "stderr": b""}
    while isinstance(event := await process.receive(), Output):
        streams[event.stream] += event.data
    changes = {change.path: change for change in process.changes(10_000)} if event.wrote else {}
    small = [change for change in changes.values() if change.kind == "file" and change.size < 1 << 16]
    contents = {change.path: Path(change.source).read_bytes() for change in small}
    return Result(streams["stdout"].decode(), streams["stderr"].decode(), event, changes, contents)


async def run(sandbox: Sandbox, *argv: str, **options: Any) -> Result:
    async with sandbox.start(Launch(argv, **options)) as process:
        return await finish(process)


async def sh(sandbox: Sandbox, script: str, *arguments: object, **options: Any) -> Result:
    return await run(sandbox, "sh", "-ec", script, "sh", *map(str, arguments), **options)


def python_argv(code: str, *arguments: object) -> list[str]:
    return ["python3", "-S", "-u", "-c", PRELUDE + textwrap.dedent(code), *map(str, arguments)]


async def python(sandbox: Sandbox, code: str, *arguments: object, **options: Any) -> Result:
    return await run(sandbox, *python_argv(code, *arguments), **options)


async def first_output(process: Process) -> bytes:
    event = await process.receive()
    assert isinstance(event, Output), event
    return event.data


def stat(form: str) -> str:
    """The command that prints GNU's `%a`, `%h` or `%Y` of files, in this system's words."""
    if sys.platform == "darwin":
        return "stat -f '" + form.replace("%a", "%Lp").replace("%h", "%l").replace("%Y", "%m") + "'"
    return f"stat -c '{form}'"


def unique_seconds() -> str:
    """An argument for `sleep` by which a test can find that very process."""
    return f"60.{int.from_bytes(os.urandom(4))}"


def sleeping(seconds: str) -> list[psutil.Process]:
    return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", seconds]]


async def until(condition: Callable[[], object]) -> None:
    """For what gives no event, such as the death of another's child."""
    with trio.fail_after(20):
        while not condition():
            await trio.sleep(0.01)


class CancelAtStep(trio.abc.Instrument):
    def __init__(self, step, scope):
        self.left, self.scope, self.task = step, scope, trio.lowlevel.current_task()

    def before_task_step(self, task):
        self.left -= task is self.task
        if self.left < 0:
            self.scope.cancel()


def give_to_jobs(backend: Backend, top: Path) -> Path:
    if backend.owner:
        for path in (top, *top.rglob("*")):
            os.lchown(path, *backend.owner)
    return top


def make_tree(top: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)
        if text.startswith("#!"):
            (top / name).chmod(0o755)
    return top
