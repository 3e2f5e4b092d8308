"""Make a process that is in its Job Objects from the first, and has run nothing until it is resumed."""

import sys

assert sys.platform == "win32"

import ctypes
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from ctypes import byref, c_size_t, c_uint32, c_void_p, sizeof
from typing import Any

import trio
from attrs import frozen

from moorage.confinement.windows import calls, commands
from moorage.confinement.windows import layouts as win
from moorage.confinement.windows.calls import Handle
from moorage.confinement.windows.jobs import JobObject

_NOT_RESUMED = 0xFFFFFFFF


@frozen
class Birth:
    program: str
    line: str
    env: Mapping[str, str]
    cwd: str
    jobs: Sequence[JobObject]
    """The outermost first."""
    streams: Sequence[Handle] = ()
    """Its input, output and errors, which are all the handles that it inherits. They are closed here."""
    terminal: int = 0
    """In place of `streams`: a pseudoconsole."""
    console: bool = True
    """Whether, with `streams`, it has a console with no window. Without one, each console program that it
    starts is given a new one, and may write there in place of the pipes."""


class Child:
    def __init__(self, made: win.PROCESS_INFORMATION) -> None:
        self.pid: int = made.dwProcessId
        self.handle = Handle(made.hProcess)
        self._thread = Handle(made.hThread)

    def resume(self) -> None:
        with self._thread:
            if calls.ResumeThread(self._thread) == _NOT_RESUMED:
                raise calls.ResumeThread.error(ctypes.get_last_error())

    async def wait(self) -> int:
        await trio.lowlevel.WaitForSingleObject(self.handle.value)
        calls.GetExitCodeProcess(self.handle, byref(status := c_uint32()))
        return status.value

    def close(self) -> None:
        """Kill it, if it is still there."""
        if self.handle.value:
            with suppress(OSError):
                calls.TerminateProcess(self.handle, 1)
        self._thread.close()
        self.handle.close()


def create(birth: Birth, container: win.SECURITY_CAPABILITIES | None, desktop: str | None) -> Child:
    """It blocks. Only `AppContainer.create` may bring it a user's command."""
    block = commands.environment_block(birth.env)
    startup = win.STARTUPINFOEXW()
    start = startup.StartupInfo
    start.cb, start.lpDesktop = sizeof(startup), desktop
    # With a terminal the three stay null, or the process would be handed the node's own.
    start.dwFlags = win.STARTF_USESTDHANDLES | win.STARTF_FORCEOFFFEEDBACK
    flags = win.CREATE_SUSPENDED | win.CREATE_UNICODE_ENVIRONMENT | win.EXTENDED_STARTUPINFO_PRESENT
    attributes = {win.PROC_THREAD_ATTRIBUTE_JOB_LIST: _handles([job.handle for job in birth.jobs])}
    if container:
        attributes[win.PROC_THREAD_ATTRIBUTE_SECURITY_CAPABILITIES] = byref(container), sizeof(container)
    if birth.terminal:
        attributes[win.PROC_THREAD_ATTRIBUTE_PSEUDOCONSOLE] = birth.terminal, sizeof(c_void_p)
    else:
        flags |= win.CREATE_NO_WINDOW if birth.console else win.DETACHED_PROCESS
        start.hStdInput, start.hStdOutput, start.hStdError = (each.value for each in birth.streams)
        attributes[win.PROC_THREAD_ATTRIBUTE_HANDLE_LIST] = _handles(birth.streams)
    line, made = ctypes.create_unicode_buffer(birth.line), win.PROCESS_INFORMATION()
    inherits = bool(birth.streams)
    try:
        for stream in birth.streams:
            calls.SetHandleInformation(stream, win.HANDLE_FLAG_INHERIT, win.HANDLE_FLAG_INHERIT)
        with _attribute_list(attributes) as startup.lpAttributeList:
            calls.CreateProcessW(
                birth.program,
                line,
                None,
                None,
                inherits,
                flags,
                block,
                birth.cwd,
                byref(startup),
                byref(made),
            )
    finally:
        for stream in birth.streams:
            stream.close()
    child = Child(made)
    try:
        if not all(job.holds(child.handle) for job in birth.jobs):
            raise OSError("a new process was not in its Job Object")
    except BaseException:
        child.close()
        raise
    return child


def _handles(handles: Sequence[Handle]) -> tuple[Any, int]:
    array = (c_void_p * len(handles))(*(each.value for each in handles))
    return array, sizeof(array)


@contextmanager
def _attribute_list(attributes: Mapping[int, tuple[Any, int]]) -> Iterator[int]:
    """The list only points to the values, which `attributes` keeps alive."""
    size = c_size_t()
    with suppress(OSError):  # Asking for the size always fails.
        calls.InitializeProcThreadAttributeList(None, len(attributes), 0, byref(size))
    memory = ctypes.create_string_buffer(size.value)
    calls.InitializeProcThreadAttributeList(memory, len(attributes), 0, byref(size))
    try:
        for kind, (value, length) in attributes.items():
            calls.UpdateProcThreadAttribute(memory, 0, kind, value, length, None, None)
        yield ctypes.addressof(memory)
    finally:
        calls.DeleteProcThreadAttributeList(memory)
