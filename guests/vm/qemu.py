"""One QEMU, as a tenant of a host sandbox, with QMP on its standard streams.

It never exits of its own accord: when the guest powers off, panics or breaks KVM, it stands still, and its
last log and screen can be asked for.
"""

import base64
import itertools
import json
import re
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import trio

from moorage.confinement.interface import Command, Lodging, SandboxError, Tenant
from moorage.guests.vm.system import Accelerator, Hardware, System
from moorage.guests.vm.tenants import Reader, open_attendants, printable, run_program

SSH_PORT = 2222
VNC_PORT = 5900
"""Both are on the sandbox's own loopback."""
OLDEST_VERSION = 7, 2
OVERHEAD_BYTES = 768 << 20
"""What QEMU, its translated code and the SSH clients may take beyond the guest's memory."""
SWITCHED_OFF = "it powered off or restarted"
OWN_DOING = SWITCHED_OFF, "its kernel panicked"
"""The reasons for a halt that are not the node's."""

_ANSWER_SECONDS = 600
"""It answers nothing while it loads saved memory or flushes a disk."""
_POLL_SECONDS = 0.05
_MAX_LINE_BYTES = 1 << 20
_LOG_BYTES = 1 << 14
_ESCAPES = re.compile(rb"\x1b(\[[0-9;?]*[ -/]*[@-~]|c)")
_STATES = {
    "shutdown": SWITCHED_OFF,
    "guest-panicked": OWN_DOING[1],
    "internal-error": "KVM failed under it (QEMU's status is internal-error)",
    "io-error": "its disk could not be written, perhaps because the node's is full",
}


def program(arch: str) -> str:
    return f"qemu-system-{arch}"


def plain_arguments(arch: str, accelerator: Accelerator, *, spawn: bool = False) -> list[str]:
    walls = "on,obsolete=deny,elevateprivileges=deny,resourcecontrol=deny" + ("" if spawn else ",spawn=deny")
    return [
        *(program(arch), "-no-user-config", "-nodefaults", "-display", "none", "-sandbox", walls),
        *("-qmp", "stdio", "-accel", "tcg,tb-size=256" if accelerator == "tcg" else accelerator),
    ]


def arguments(
    system: System, hardware: Hardware, folder: str, *, lasting: bool = False, saving: bool = False
) -> list[str]:
    """`folder` holds the disks. Those that do not last need never be flushed."""
    drive = f"if=none,format=qcow2,discard=unmap,cache={'writeback' if lasting else 'unsafe'}"
    drives = [("-drive", f"id={name},file={folder}/{name}.qcow2,{drive}") for name in hardware.disks]
    return [
        *plain_arguments(hardware.arch, hardware.accelerator, spawn=saving),
        *("-action", "reboot=shutdown,shutdown=pause", "-vnc", f"127.0.0.1:{VNC_PORT - 5900}"),
        *("-smp", str(hardware.cpus), "-m", f"{hardware.memory_bytes >> 20}M"),
        *("-chardev", f"ringbuf,id=serial,size={_LOG_BYTES}", "-serial", "chardev:serial"),
        *("-netdev", f"user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:{SSH_PORT}-:22"),
        *itertools.chain(*drives),
        *system.machine(hardware),
    ]


def restoring(argv: Sequence[str], path: str, version: tuple[int, ...]) -> list[str]:
    if version >= (8, 2):
        return [*argv, "-incoming", f"file:{path}"]
    return ["sh", "-c", 'exec "$@" -incoming fd:3 3<"$0"', path, *argv]


@asynccontextmanager
async def open_qemu(lodging: Lodging, argv: Sequence[str]) -> AsyncIterator["Qemu"]:
    """If it does not start, it is `halted`. Leaving cuts its power."""
    async with lodging.spawn(Command(argv)) as tenant, open_attendants() as attendants:
        qemu = Qemu(lodging, tenant, attendants)
        attendants.start_soon(qemu.listen)
        try:
            with suppress(SandboxError):
                await qemu.ask("qmp_capabilities")
            yield qemu
        finally:
            tenant.kill()


class Qemu:
    def __init__(self, lodging: Lodging, tenant: Tenant, attendants: trio.Nursery) -> None:
        self._lodging, self._tenant, self._attendants = lodging, tenant, attendants
        self._reader = Reader(tenant)
        self._numbers = itertools.count(1)
        self._sending = trio.Lock()
        self._waiting: dict[int, trio.Event] = {}
        self._answers: dict[int, Mapping[str, Any]] = {}
        self._scopes: set[trio.CancelScope] = set()
        self._stop_expected = False
        self.halted = trio.Event()
        self.why = ""
        """Why it is halted, as a clause."""
        self.exited = trio.Event()

    async def ask(self, command: str, **arguments: Any) -> Any:
        number = next(self._numbers)
        request = json.dumps({"execute": command, "arguments": arguments, "id": number}).encode()
        answered = self._waiting[number] = trio.Event()
        try:
            with trio.move_on_after(_ANSWER_SECONDS):
                async with self._sending:
                    with suppress(trio.BrokenResourceError):  # Its exit is about to be heard of.
                        await self._tenant.stdin.send_all(request + b"\n")
                if not self.exited.is_set():
                    await answered.wait()
        finally:
            del self._waiting[number]
            answer = self._answers.pop(number, {})
        if "return" in answer:
            return answer["return"]
        cause = printable(repr(answer["error"]).encode()) if "error" in answer else self.why or "no answer"
        raise SandboxError(f"QEMU did not carry out {command}: {cause}")

    @contextmanager
    def while_running(self) -> Iterator[None]:
        """The block is cancelled, quietly, once it is halted."""
        with trio.CancelScope() as scope:
            if self.halted.is_set():
                scope.cancel()
            self._scopes.add(scope)
            try:
                yield
            finally:
                self._scopes.remove(scope)

    async def resume(self) -> None:
        """Once its saved memory is loaded."""
        while await self._status() == "inmigrate":  # noqa: ASYNC110
            await trio.sleep(_POLL_SECONDS / 5)
        await self.ask("cont")

    async def save(self, name: str) -> bool:
        """Stop, and write its memory to the sandbox's work folder. False if it has a device that cannot."""
        self._stop_expected = True
        await self.ask("stop")
        await self.ask("migrate-set-parameters", **{"max-bandwidth": 1 << 40})
        try:
            await self.ask("migrate", uri=f"exec:cat >{name}")
        except SandboxError:
            if self.exited.is_set():
                raise
            return False
        with trio.move_on_after(_ANSWER_SECONDS):
            while (state := _field(await self.ask("query-migrate"), "status")) != "failed":
                if state == "completed":
                    return True
                await trio.sleep(_POLL_SECONDS)
        raise SandboxError("The VM's memory could not be saved. See whether the node's disk is full.")

    async def quit(self) -> None:
        """With its disks flushed and closed."""
        with suppress(SandboxError):
            await self.ask("quit")
        with trio.move_on_after(_ANSWER_SECONDS):
            await self.exited.wait()

    async def log(self) -> str:
        """The end of what its serial port has put out since the last call."""
        with suppress(SandboxError, ValueError):
            text = await self.ask("ringbuf-read", device="serial", size=_LOG_BYTES, format="base64")
            return printable(_ESCAPES.sub(b"", base64.b64decode(str(text))))
        return ""

    async def screenshot(self) -> bytes:
        """A PNG, or nothing."""
        with suppress(SandboxError):
            await self.ask("screendump", filename=f"{self._lodging.memory_path}/screen", format="png")
            return await run_program(self._lodging, ["cat", f"{self._lodging.memory_path}/screen"])
        return b""

    async def listen(self) -> None:
        pending = b""
        try:
            while piece := await self._reader.read():
                *lines, pending = (pending + piece).split(b"\n")
                for line in lines:
                    self._take(json.loads(line))
                if len(pending) > _MAX_LINE_BYTES:
                    raise ValueError
            why = f"QEMU ended: {self._reader.complaint}"
        except (ValueError, TypeError, RecursionError):
            self._tenant.kill()
            why = "QEMU said something that makes no sense"
        except SandboxError as error:
            why = str(error)
        self.exited.set()
        self._halt(why)
        for answered in self._waiting.values():
            answered.set()

    def _take(self, message: Any) -> None:
        if (number := _field(message, "id")) in self._waiting:
            self._answers[number] = message
            self._waiting[number].set()
        elif _field(message, "event") == "STOP" and not self._stop_expected:
            self._stop_expected = True  # One look is enough, however often it says so.
            self._attendants.start_soon(self._find_out_why)

    async def _find_out_why(self) -> None:
        with suppress(SandboxError):
            self._halt(_STATES.get(await self._status(), "it came to a stop"))

    async def _status(self) -> str:
        return str(_field(await self.ask("query-status"), "status"))

    def _halt(self, why: str) -> None:
        self.why = self.why or why
        self.halted.set()
        for scope in self._scopes:
            scope.cancel()


def _field(message: Any, name: str) -> Any:
    return message.get(name) if isinstance(message, dict) else None
