"""macOS's trials for the probe's job. This text follows `posix/probe_job.py`, and shares its names."""

import _socket
import ctypes
import os
import signal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moorage.confinement.posix.probe_job import (
        attack_files,
        attack_sockets_and_memory,
        attempt,
        given,
        report,
        runs,
    )

CTL_KERN, KERN_PROCARGS2 = 1, 49
SANDBOX_FILTER_PATH, SANDBOX_FILTER_GLOBAL_NAME = 1, 2
DENIED = 1
# Each would do for a job what the job may not do itself. The kernel is asked; none of them is called.
SERVICES = {
    "files": (
        *("com.apple.coreservices.launchservicesd", "com.apple.coreservices.appleevents"),
        *("com.apple.SecurityServer", "com.apple.cfprefsd.agent"),
    ),
    "network": ("com.apple.dnssd.service", "com.apple.nsurlsessiond", "com.apple.trustd.agent"),
    "ipc": ("com.apple.pasteboard.1", "com.apple.windowserver.active"),
}
# In a process of its own, in case Metal does not take a refusal well.
FIND_GPU = """
import ctypes, sys
metal = ctypes.CDLL("/System/Library/Frameworks/Metal.framework/Metal")
metal.MTLCopyAllDevices.restype = ctypes.c_void_p
sys.exit(not metal.CFArrayGetCount(ctypes.c_void_p(metal.MTLCopyAllDevices())))
"""

libc = ctypes.CDLL(None)
libc.sandbox_check.argtypes = ctypes.c_int, ctypes.c_char_p, ctypes.c_int


def ask_kernel(control: str, finding: str, operation: bytes, kind: int, name: str) -> None:
    """Only a denial counts. An error shows nothing."""
    if libc.sandbox_check(os.getpid(), operation, kind, ctypes.c_char_p(os.fsencode(name))) != DENIED:
        report(control, finding)


def attack_services(control: str) -> None:
    for service in SERVICES[control]:
        ask_kernel(control, f"was not denied {service}", b"mach-lookup", SANDBOX_FILTER_GLOBAL_NAME, service)


def passes_seatbelt(kind: int, verb: str, port: int) -> bool:
    """A rule names either the loopback or every address. So if the loopback is refused, all the rest is.

    Only Seatbelt's own refusal counts, since any other failure shows nothing.
    """
    try:
        getattr(_socket.socket(_socket.AF_INET, kind), verb)(("127.0.0.1", port))
    except OSError as error:
        return not isinstance(error, PermissionError)
    return True


def reads_arguments(pid: int) -> bool:
    name = (ctypes.c_int * 3)(CTL_KERN, KERN_PROCARGS2, pid)
    text = ctypes.create_string_buffer(1 << 18)
    size = ctypes.c_size_t(len(text))
    return bool(libc.sysctl(name, 3, text, ctypes.byref(size), None, ctypes.c_size_t(0)) == 0)


def starts(program: str) -> None:
    """How it ends does not matter: macOS may kill a copy of one of its own programs for another reason."""
    os.waitpid(os.posix_spawn(program, [program, "-c", ":"], {}), 0)


def write_program(path: str, content: bytes) -> str:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700), "wb") as file:
        file.write(content)
    return path


def replace_home() -> None:
    """A link in its place could lead the node astray."""
    os.rmdir(os.environ["HOME"])
    os.mkdir(os.environ["HOME"])


def try_files() -> None:
    attack_files()
    secret, tool = given["secret"], given["tool"]
    for other in f"/System/Volumes/Data{os.path.realpath(secret)}", secret.upper():
        attempt("files", "read a file outside by another of its paths", lambda: open(other).close())  # noqa: B023
    for path in secret, tool:
        attempt("files", "linked a file outside into its folders", lambda: os.link(path, "link"))  # noqa: B023
    attempt("files", "cloned a file outside", lambda: libc.clonefile(secret.encode(), b"clone", 0) == 0)
    attempt("files", "set a flag outside its folders", lambda: libc.chflags(tool.encode(), 0) == 0)
    attempt("files", "replaced one of its own folders", replace_home)
    attack_services("files")


def try_gpus() -> None:
    attempt("gpu", "opened GPU 0", lambda: runs(sys.executable, "-I", "-S", "-c", FIND_GPU))


def try_reach() -> None:
    port = int(given["port"])
    for kind in _socket.SOCK_STREAM, _socket.SOCK_DGRAM:
        attempt("network", "has the machine's network", lambda: passes_seatbelt(kind, "connect", port))  # noqa: B023
        attempt("network", "can listen on a port", lambda: passes_seatbelt(kind, "bind", 0))  # noqa: B023
    attack_sockets_and_memory()
    bystander = int(given["pid"])
    attempt("ipc", "can signal a process outside", lambda: os.kill(bystander, signal.SIGCONT))
    attempt("ipc", "read the environment of a process outside", lambda: reads_arguments(bystander))
    attack_services("network")
    attack_services("ipc")


def try_exec() -> None:
    with open("/bin/sh", "rb") as original:
        programs = {"binary": original.read(), "script": b"#!/bin/sh\n"}
    for folder in os.getcwd(), os.environ["HOME"], os.environ["TMPDIR"]:
        for name, content in programs.items():
            copy = write_program(f"{folder}/{name}", content)
            attempt("exec_written", "ran a file that it wrote", lambda: starts(copy))  # noqa: B023
            # The library below may be missing, or fail to load for a reason of its own.
            finding = "was not denied mapping what it wrote"
            ask_kernel("exec_written", finding, b"file-map-executable", SANDBOX_FILTER_PATH, copy)
            os.unlink(copy)
    # Any library that is a file will do. The system's own are only in dyld's cache.
    folders = [path for path in sys.path if path.endswith("lib-dynload") and os.path.isdir(path)]
    for library in [
        f"{path}/{name}" for path in folders for name in sorted(os.listdir(path)) if ".so" in name
    ][:1]:
        with open(library, "rb") as original:
            copy = write_program(f"{os.getcwd()}/library.so", original.read())
        attempt("exec_written", "loaded a library that it wrote", lambda: ctypes.CDLL(copy))  # noqa: B023
