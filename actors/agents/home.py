"""An agent's files in the seat's HOME. The agent may have left any link there, so only commands inside the
seat touch them."""

import hashlib
from contextlib import suppress
from typing import NamedTuple

import trio

from moorage.actors.agents.channel import GoneError
from moorage.confinement.interface import Command, Exit, Lodging
from moorage.confinement.tools import SYSTEM_PATH
from moorage.model.logins import SAVED_BYTES, parse_saved

STEP_SECONDS = 30
WRITING_SECONDS = 0.2

# Each is given the file's place in HOME, and its place in memory.
_WRITE = 'mkdir -p "${1%/*}"; rm -rf "$1"; cat >"$1"'
_WRITE_TO_MEMORY = 'mkdir -p "${1%/*}"; rm -rf "$1" "$2"; cat >"$2"; ln -s "$2" "$1"'
_TAKE = f"""
if [ -f "$1" ] && [ ! -L "$1" ]; then mv -f "$1" "$2"; ln -s "$2" "$1"; fi
if [ -f "$2" ]; then mv -f "$2" "$2.taken"; fi
if [ -f "$2.taken" ]; then head -c {SAVED_BYTES + 1} "$2.taken"; fi
"""
_REMOVE_TAKEN = 'rm -f "$2.taken"'


async def write(lodging: Lodging, path: str, content: str, *, in_memory: bool = False) -> None:
    """With `in_memory`, HOME holds only a link, so the content reaches no disk and no snapshot."""
    await _run(lodging, _WRITE_TO_MEMORY if in_memory else _WRITE, path, content.encode(errors="replace"))


async def take_login(lodging: Lodging, path: str, known: str) -> str:
    """Remove a login that was written to memory, and return it as it is now. The link stays, so that what
    the agent saves later goes to memory too."""
    if not (content := await _run(lodging, _TAKE, path)):
        return ""
    # The agent may be writing it still, through the descriptor that it has.
    if content != known and parse_saved(content) is None:
        await trio.sleep(WRITING_SECONDS)
        content = await _run(lodging, _TAKE, path)
    await _run(lodging, _REMOVE_TAKEN, path)
    return content


async def _run(lodging: Lodging, script: str, path: str, data: bytes = b"") -> str:
    places = (
        f"{lodging.home_path}/{path}",
        f"{lodging.memory_path}/{hashlib.sha256(path.encode()).hexdigest()[:16]}",
    )
    argv = "/bin/sh", "-ec", f"umask 077; {script}", "sh", *places
    ran = await run_step(lodging, Command(argv, {"PATH": ":".join(SYSTEM_PATH)}, "/", sweep=True), data)
    if ran.code != 0:
        raise GoneError("agent_error", f"the agent's file ~/{path} could not be prepared: {ran.complaint}")
    return ran.stdout


class Ran(NamedTuple):
    code: int | None
    stdout: str
    complaint: str


async def run_step(lodging: Lodging, command: Command, stdin: bytes) -> Ran:
    """A short command that prepares the agent's start."""
    printed = {"stdout": b"", "stderr": b""}
    with trio.move_on_after(STEP_SECONDS):
        async with lodging.spawn(command) as tenant:
            with suppress(trio.BrokenResourceError):
                async with tenant.stdin:
                    await tenant.stdin.send_all(stdin)
            while not isinstance(event := await tenant.receive(), Exit):
                printed[event.stream] = (printed[event.stream] + event.data)[: SAVED_BYTES + 1]
            stdout, stderr = (data.decode(errors="replace") for data in printed.values())
            said = (stderr + event.detail).strip()[-500:]
            return Ran(event.code, stdout, said or f"it exited with code {event.code}")
    return Ran(None, "", "it took too long")
