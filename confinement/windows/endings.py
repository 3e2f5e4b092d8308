"""Say how a command ended in the terms of other systems, where a code has eight bits."""

from typing import NamedTuple

from moorage.confinement.interface import Ending
from moorage.confinement.windows import layouts as win


class Verdict(NamedTuple):
    ending: Ending
    code: int
    detail: str = ""


class CannotExecute(Exception):
    """The job's fault."""

    def __init__(self, detail: str, code: int = 126) -> None:
        super().__init__(detail)
        self.verdict = Verdict("cannot_execute", code, detail[:1000])


KILLED = Verdict("killed", 137)

# Each has the code of the signal that the same fault raises on Linux.
_FAULTS = {
    win.STATUS_CONTROL_C_EXIT: Verdict("signal", 130, "it was interrupted"),
    win.STATUS_ILLEGAL_INSTRUCTION: Verdict("signal", 132, "it ran an illegal instruction"),
    win.STATUS_BREAKPOINT: Verdict("signal", 133, "it reached a breakpoint"),
    win.STATUS_STACK_BUFFER_OVERRUN: Verdict("signal", 134, "it aborted"),
    win.STATUS_INTEGER_DIVIDE_BY_ZERO: Verdict("signal", 136, "it divided by zero"),
    win.STATUS_ACCESS_VIOLATION: Verdict("signal", 139, "it made an access violation"),
    win.STATUS_STACK_OVERFLOW: Verdict("signal", 139, "its stack overflowed"),
    win.STATUS_DLL_NOT_FOUND: Verdict("cannot_execute", 127, "a DLL that it needs is not among the tools"),
    win.STATUS_DLL_INIT_FAILED: Verdict("cannot_execute", 126, "a DLL that it needs could not start"),
    win.STATUS_INVALID_IMAGE_FORMAT: Verdict("cannot_execute", 126, "it needs a DLL for another processor"),
    win.STATUS_ACCESS_DENIED: Verdict("cannot_execute", 126, "it may not read a file that it needs to start"),
}
_REFUSALS = {
    win.ERROR_FILE_NOT_FOUND: "no such file",
    win.ERROR_ACCESS_DENIED: "permission denied",
    win.ERROR_SHARING_VIOLATION: "another program has it open",
    win.ERROR_BAD_EXE_FORMAT: "exec format error; it is not a program for Windows",
    win.ERROR_EXE_MACHINE_TYPE_MISMATCH: "exec format error; it is not a program for this machine",
    win.ERROR_VIRUS_INFECTED: "the node's virus scanner blocked it",
    win.ERROR_DIRECTORY: "its folder cannot be entered",
    win.ERROR_ELEVATION_REQUIRED: "it asks for an administrator's rights",
    win.ERROR_ACCESS_DISABLED_BY_POLICY: "a policy on the node blocks it",
    win.ERROR_NOT_ENOUGH_QUOTA: "the sandbox has as many processes as it may",
}


def of_status(status: int) -> Verdict:
    """A failure whose low byte is 0 must not pass for success where only that byte is kept."""
    if status <= 0xFF:
        return Verdict("exit", status)
    if fault := _FAULTS.get(status):
        return fault._replace(detail=f"{fault.detail} (0x{status:08X})")
    shown = f"0x{status:08X}" if status >> 31 else str(status)
    return Verdict("exit", status & 0xFF or 1, f"its exit code on Windows was {shown}")


def refusal(name: str, error: int) -> CannotExecute | None:
    """Why a process could not be made, unless that is the node's fault."""
    if error not in _REFUSALS:
        return None
    return CannotExecute(f"{name}: {_REFUSALS[error]}", 127 if error == win.ERROR_FILE_NOT_FOUND else 126)
