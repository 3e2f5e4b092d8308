"""Commands in a Linux guest, each run by `runner.pl` on an SSH channel of its own.

SSH alone would show a command's variables in a list of processes, lose the signal that ended it, and wait for
whatever holds its pipes. So the two ends speak in frames: a letter, a length in four bytes, and a body.

    to the runner     R the request   I input   E end of input   W rows and columns   S a signal's number
                      K kill   H hang up   A so many bytes of output were taken
    from the runner   1 and 2 output   A so many bytes of input were taken   B the input is closed
                      X the ending, the code, CPU seconds and a detail

Neither end sends more than WINDOW_BYTES that were not taken. So both always read, and no signal waits behind
input that the command does not want.
"""

import math
import posixpath
import struct
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import cast

import trio
from attrs import evolve

from moorage.confinement.interface import (
    Command,
    Ending,
    Exit,
    Output,
    SandboxError,
    Tenant,
    check_signal,
    check_terminal,
)
from moorage.guests.vm.system import Shell
from moorage.guests.vm.tenants import Finished, Reader, exit_of, open_attendants, printable

WINDOW_BYTES = 512 << 10

_HEADER = struct.Struct(">cI")
_PIECE_BYTES = 1 << 15
_GREETING = b"\0moorage\0"
"""A shell's start-up files may write something ahead of it."""
# As a command ends, the runner empties both its pipes with no regard for the window.
_MAX_UNREAD_BYTES = WINDOW_BYTES + (3 << 20)
_MAX_UNSENT_BYTES = 2 * WINDOW_BYTES + (2 << 20)
"""The request counts too, and Linux lets a command have 2 MiB."""
_LEAVE_SECONDS = 10
_ENDINGS = "exit", "signal", "killed", "out_of_memory", "cannot_execute"


@asynccontextmanager
async def spawn(
    shell: Shell, runner: str, command: Command, work: str, plain: Mapping[str, str]
) -> AsyncIterator[Tenant]:
    """`runner` is that script's path in the guest. `plain` are the system's variables, PATH among them."""
    env = {**plain, **({"TERM": "xterm-256color"} if command.terminal else {}), **command.env}
    if (prefix := env.get("MOORAGE_PREFIX")) and f"{prefix}/bin" not in env["PATH"].split(":"):
        env["PATH"] = f"{prefix}/bin:{env['PATH']}"
    size = _size(*command.terminal).split() if command.terminal else ["", ""]
    fields = [str(len(command.argv)), "1" if command.sweep else "", *size, posixpath.join(work, command.cwd)]
    fields += [*command.argv, *(each for pair in env.items() for each in pair)]
    if any("\0" in field for field in fields) or any("=" in name or not name for name in env):
        detail = "an argument or variable holds a NUL byte, or a variable's name is not valid"
        yield Finished(exit_of("cannot_execute", 126, detail))
        return
    async with (
        shell.open(f"exec /usr/bin/perl {runner} {WINDOW_BYTES}") as channel,
        open_attendants() as attendants,
    ):
        tenant = _Tenant(channel, terminal=command.terminal is not None)
        tenant.post(b"R", "\0".join(fields).encode(errors="surrogateescape"))
        attendants.start_soon(tenant.send_frames)
        attendants.start_soon(tenant.take_frames)
        try:
            yield tenant
        finally:
            tenant.post(b"H")
            with trio.move_on_after(_LEAVE_SECONDS, shield=True):
                await tenant.over.wait()
            tenant.finish(exit_of("killed", 137))
            channel.kill()


def _size(rows: int, columns: int) -> str:
    check_terminal(rows, columns)
    return f"{rows} {columns}"


class _Stdin(trio.abc.SendStream):
    def __init__(self, tenant: "_Tenant") -> None:
        self._tenant = tenant
        self._closed = False
        self.broken = False
        self.credit_bytes = WINDOW_BYTES
        self.changed = trio.lowlevel.ParkingLot()

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        rest = memoryview(data)
        while True:
            await self.wait_send_all_might_not_block()
            count = min(len(rest), self.credit_bytes, _PIECE_BYTES)
            self._tenant.post(b"I", bytes(rest[:count]))
            self.credit_bytes -= count
            if not (rest := rest[count:]):
                return

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()
        while not (self._closed or self.broken or (self.credit_bytes and not self._tenant.clogged)):
            await self.changed.park()
        if self._closed:
            raise trio.ClosedResourceError("this stream was closed")
        if self.broken:
            raise trio.BrokenResourceError("the command has closed its input, or has ended")

    async def aclose(self) -> None:
        if not self._closed:
            self._closed = True
            self._tenant.post(b"E")
            self.changed.unpark_all()
        await trio.lowlevel.checkpoint()


class _Tenant:
    def __init__(self, channel: Tenant, *, terminal: bool) -> None:
        self._channel, self._terminal = channel, terminal
        self._began = trio.current_time()
        self._outbox = bytearray()
        self._posted = trio.Event()
        self._backlog = bytearray()  # As frames: an object for each would cost a hundred times its one byte.
        self._arrived = trio.lowlevel.ParkingLot()
        self._unread_bytes = self._taken_bytes = 0
        self._outcome: Exit | str | None = None
        self.stdin = _Stdin(self)
        self.over = trio.Event()

    async def receive(self) -> Output | Exit:
        await trio.lowlevel.checkpoint()
        while not self._backlog:
            if isinstance(self._outcome, Exit):
                return self._outcome
            if self._outcome:
                raise SandboxError(self._outcome)
            await self._arrived.park()
        kind, length = _HEADER.unpack_from(self._backlog)
        end = _HEADER.size + length
        output = Output("stdout" if kind == b"1" else "stderr", bytes(self._backlog[_HEADER.size : end]))
        del self._backlog[:end]
        self._unread_bytes -= len(output.data)
        self._taken_bytes += len(output.data)
        if self._taken_bytes >= WINDOW_BYTES // 4:
            self.post(b"A", b"%d" % self._taken_bytes)
            self._taken_bytes = 0
        return output

    def resize(self, rows: int, columns: int) -> None:
        size = _size(rows, columns)
        if self._terminal:
            self.post(b"W", size.encode())

    def signal(self, number: int) -> None:
        check_signal(number)
        self.post(b"S", b"%d" % number)

    def kill(self) -> None:
        self.post(b"K")

    @property
    def clogged(self) -> bool:
        return len(self._outbox) >= WINDOW_BYTES

    def post(self, kind: bytes, body: bytes = b"") -> None:
        if self._outcome is None and len(self._outbox) < _MAX_UNSENT_BYTES:
            self._outbox += _HEADER.pack(kind, len(body)) + body
            self._posted.set()

    def finish(self, outcome: Exit | str) -> None:
        if isinstance(outcome, Exit):
            outcome = evolve(outcome, wall_seconds=trio.current_time() - self._began)
        self._outcome = self._outcome or outcome
        self.stdin.broken = True
        self.stdin.changed.unpark_all()
        self._arrived.unpark_all()
        self.over.set()

    async def send_frames(self) -> None:
        with suppress(trio.BrokenResourceError):
            while True:
                await self._posted.wait()
                self._posted = trio.Event()
                frames, self._outbox = self._outbox, bytearray()
                self.stdin.changed.unpark_all()
                await self._channel.stdin.send_all(frames)

    async def take_frames(self) -> None:
        reader = Reader(self._channel)
        try:
            await self._read(reader)
        except ValueError:
            self._channel.kill()
            self.finish(exit_of("killed", 137, "the VM said something that makes no sense"))
        except SandboxError as error:
            self.finish(str(error))
        if reader.exit and reader.exit.ending not in ("exit", "signal"):
            self.finish(reader.exit)
        elif reader.exit:
            self.finish(exit_of("killed", 137, f"the VM lost track of it ({reader.complaint})"))

    async def _read(self, reader: Reader) -> None:
        inbox, greeted = bytearray(), False
        while self._outcome is None and (piece := await reader.read()):
            inbox += piece
            if not greeted:
                _, found, rest = inbox.partition(_GREETING)
                inbox, greeted = (rest, True) if found else (inbox[-len(_GREETING) :], False)
            while greeted and self._outcome is None and len(inbox) >= _HEADER.size:
                kind, length = _HEADER.unpack_from(inbox)
                if length > _MAX_UNREAD_BYTES - self._unread_bytes:
                    raise ValueError
                if len(inbox) < (end := _HEADER.size + length):
                    break
                self._take(kind, bytes(inbox[_HEADER.size : end]))
                del inbox[:end]

    def _take(self, kind: bytes, body: bytes) -> None:
        if kind in b"12" and body:
            self._backlog += _HEADER.pack(kind, len(body)) + body
            self._unread_bytes += len(body)
            self._arrived.unpark_all()
        elif kind == b"A" and int(body) > 0:
            self.stdin.credit_bytes = min(self.stdin.credit_bytes + int(body), WINDOW_BYTES)
            self.stdin.changed.unpark_all()
        elif kind == b"B":
            self.stdin.broken = True
            self.stdin.changed.unpark_all()
        elif kind == b"X":
            self.finish(_exit(body))
        else:
            raise ValueError


def _exit(body: bytes) -> Exit:
    ending, code, seconds, rest = body.split(b" ", 3)
    if ending.decode() not in _ENDINGS or not (0 <= int(code) < 256 and 0 <= float(seconds) < math.inf):
        raise ValueError
    detail = " ".join(printable(rest).splitlines())
    if ending == b"out_of_memory":
        detail = "the VM ran out of memory"
    return Exit(cast(Ending, ending.decode()), int(code), detail, 0, float(seconds), None, True)
