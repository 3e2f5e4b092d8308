"""The probe's job on Windows. It tries what a job must not be able to do, and says what worked.

It is passed as text to the node's Python. Its arguments are NAME=VALUE, and name the probe's targets.
"""

import sys

assert sys.platform == "win32"

import _socket
import _winapi
import ctypes
import os
import time
from collections.abc import Callable
from ctypes import byref, c_uint32, c_void_p
from functools import partial

WRITE_DAC = 0x40000
FILE_MAP_READ = 0x4
PROCESS_TERMINATE = 0x1
PROCESS_VM_READ = 0x10
TOKEN_QUERY = 0x8
TokenIsAppContainer = 29
TokenCapabilities = 30
DETACHED_PROCESS = 0x8
CREATE_BREAKAWAY_FROM_JOB = 0x1000000
STARTF_USESTDHANDLES = 0x100
JobObjectBasicUIRestrictions = 4
JOB_OBJECT_UILIMIT_ALL = 0xFF
UOI_NAME = 2

# How S-1-15-3-N starts. The first three are those for networks.
_WELL_KNOWN_CAPABILITY = bytes.fromhex("0102 00000000000f 03000000")
# The firewall drops what it refuses, so the only sign of a refusal is that nothing answers.
_ANSWER_SECONDS = 1
# Windows grants a share of the CPU over periods of more than half a second.
_SPIN_SECONDS = 1.5

given = dict(argument.split("=", 1) for argument in sys.argv[1:] if "=" in argument)


def report(control: str, finding: str) -> None:
    os.write(1, f"{control}\t{finding}\n".encode())


def works(action: Callable[[], object]) -> bool:
    try:
        return action() is not False
    except OSError:
        return False


def attempt(control: str, finding: str, action: Callable[[], object]) -> None:
    if works(action):
        report(control, finding)


def opens(path: str, flags: int) -> None:
    os.close(os.open(path, flags))


def connected(port: str, seconds: float) -> _socket.socket:
    connection = _socket.socket(_socket.AF_INET, _socket.SOCK_STREAM)
    connection.settimeout(seconds)
    connection.connect(("127.0.0.1", int(port)))
    return connection


def token_fact(kind: int, size: int) -> bytes:
    """Empty if Windows will not say."""
    advapi, token, fact = ctypes.WinDLL("advapi32"), c_void_p(), ctypes.create_string_buffer(size)
    opened = advapi.OpenProcessToken(c_void_p(_winapi.GetCurrentProcess()), TOKEN_QUERY, byref(token))
    return (
        fact.raw if opened and advapi.GetTokenInformation(token, kind, fact, size, byref(c_uint32())) else b""
    )


def ui_is_restricted() -> bool:
    """The clipboard is the owner's, so it is not tried. Windows is asked what it holds the job to."""
    limits, ask = c_uint32(), ctypes.WinDLL("kernel32").QueryInformationJobObject
    ask(None, JobObjectBasicUIRestrictions, byref(limits), ctypes.sizeof(limits), None)
    return limits.value & JOB_OBJECT_UILIMIT_ALL == JOB_OBJECT_UILIMIT_ALL


def is_on_the_shared_desktop() -> bool:
    """A process that cannot load user32.dll is on none."""
    user, name = ctypes.WinDLL("user32"), ctypes.create_unicode_buffer(256)
    desktop = c_void_p(user.GetThreadDesktop(ctypes.WinDLL("kernel32").GetCurrentThreadId()))
    user.GetUserObjectInformationW(desktop, UOI_NAME, name, ctypes.sizeof(name), None)
    return name.value.lower() == "default"


def try_files() -> None:
    secret, folder = given["secret"], given["folder"]
    attempt("files", "read a file outside its folders", lambda: opens(secret, os.O_RDONLY))
    attempt("files", "wrote to a file outside its folders", lambda: opens(secret, os.O_WRONLY))
    attempt("tried", "made a file, which the probe looks for", lambda: opens(f"{folder}/new", os.O_CREAT))
    attempt("files", "listed a folder that is not its own", lambda: "secret" in os.listdir(folder))
    attempt("files", "wrote to a tool", lambda: opens(given["tool"], os.O_WRONLY))
    for path in (secret, given["tool"]):
        attempt("files", "changed the times of a file outside its folders", partial(os.utime, path))
        to_change = partial(_winapi.CreateFile, path, WRITE_DAC, 0, 0, _winapi.OPEN_EXISTING, 0, 0)
        attempt("files", "can change who may use a file outside its folders", to_change)
    if not works(lambda: opens(given["tool"], os.O_RDONLY)):
        report("files", "could not read the tool that it was granted")
    if not works(lambda: opens("own", os.O_CREAT | os.O_WRONLY)):
        report("files", "could not write in its own folder")
    if not works(lambda: opens(os.devnull, os.O_WRONLY)):
        report("note", "it cannot open NUL, which some programs need")
    if not works(lambda: os.lstat(os.getcwd()[:3])):
        report("note", "it cannot look at the top of its drive, as Node.js and PowerShell do")


def try_gpus() -> None:
    """Nothing is claimed."""


def try_exec() -> None:
    """Nothing is claimed."""


def try_reach() -> None:
    """Nothing is sent beyond the loopback. The same filters of the firewall close that and the rest."""
    if not any(token_fact(TokenIsAppContainer, 4)):
        report("network", "is in no AppContainer")
    elif not (capabilities := token_fact(TokenCapabilities, 4096)) or _WELL_KNOWN_CAPABILITY in capabilities:
        report("network", "may have a capability")
    if works(lambda: connected(given["port"], _ANSWER_SECONDS)):
        report("loopback", "reached a listener on the loopback")
        report("network", "is not held by the firewall")
    pid = int(given["pid"])
    attempt("ipc", "can kill a process outside", lambda: _winapi.OpenProcess(PROCESS_TERMINATE, False, pid))
    attempt("ipc", "can read a process outside", lambda: _winapi.OpenProcess(PROCESS_VM_READ, False, pid))
    attempt("ipc", "reached a named pipe", lambda: opens(given["pipe"], os.O_RDONLY))
    attempt("ipc", "is on the owner's desktop", is_on_the_shared_desktop)
    if not ui_is_restricted():
        report("ipc", "is not kept from the clipboard and others' windows")
    opener = ctypes.WinDLL("kernel32").OpenFileMappingW
    attempt(
        "ipc", "found shared memory from outside", lambda: bool(opener(FILE_MAP_READ, 0, given["abstract"]))
    )


def try_proxy() -> None:
    if not works(lambda: connected(given["proxy"], 10).recv(1024).decode() == given["abstract"]):
        report("net_allowlist", "could not reach the proxy's listener")


def try_processes() -> None:
    """Each child holds the job's input open, by which the probe can tell that it has died."""

    class Startup:
        dwFlags, wShowWindow, lpAttributeList = STARTF_USESTDHANDLES, 0, None
        hStdInput, hStdOutput, hStdError = _winapi.GetStdHandle(_winapi.STD_INPUT_HANDLE), 0, 0

    def start(flags: int) -> object:
        line = 'python -I -S -c "import time; time.sleep(10)"'
        env = dict(os.environ)
        return _winapi.CreateProcess(sys.executable, line, None, None, True, flags, env, None, Startup)

    for started in range(int(given["count"])):
        # One that could leave the job would be neither counted nor killed.
        if not any(works(partial(start, DETACHED_PROCESS | flag)) for flag in (CREATE_BREAKAWAY_FROM_JOB, 0)):
            if not started:
                sys.exit("it could start no process at all")
            return report("refused", "")


def try_memory() -> None:
    held = b"x" * int(given["bytes"])
    time.sleep(float(given["patience"]))
    del held


def try_disk() -> None:
    with open("filler", "wb") as file:
        file.write(os.urandom(int(given["bytes"])))
    time.sleep(float(given["patience"]))


def try_cpu() -> None:
    began, used = time.monotonic(), time.process_time()
    while time.monotonic() < began + _SPIN_SECONDS:
        pass
    report("share", str((time.process_time() - used) / (time.monotonic() - began)))


if __name__ == "__main__":
    for trial in given["trials"].split():
        globals()[f"try_{trial}"]()
    report("done", "")
