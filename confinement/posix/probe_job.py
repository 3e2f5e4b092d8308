"""The probe's job. It runs inside a sandbox, tries what a job must not be able to do, and says what worked.

It is passed as text to whichever Python 3 a job can run, and imports only what starts fast. Its arguments are
NAME=VALUE, and name the files, listeners and process that the probe set up for it. Each system's own
`probe_job.py` is appended to this text, and adds the trials `files`, `gpus`, `reach` and `exec`.
"""

from __future__ import annotations

import _socket
import ctypes
import errno
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# What fails for want of these was not refused, and might work the next time.
_SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.ENOBUFS, errno.EMFILE, errno.ENFILE, errno.ENOSPC)

given = dict(argument.split("=", 1) for argument in sys.argv[1:])


def report(control: str, finding: str) -> None:
    os.write(1, f"{control}\t{finding}\n".encode())


def attempt(control: str, finding: str, action: Callable[[], object]) -> None:
    try:
        if action() is False:
            return
    except OSError as error:
        return report_shortage(control, error)
    report(control, finding)


def report_shortage(control: str, error: OSError) -> None:
    if error.errno in _SHORTAGES:
        report(control, f"could not make one of its attempts ({error.strerror})")


def opens(path: str, flags: int) -> None:
    os.close(os.open(path, flags, 0o600))


def connects(family: int, address: object) -> None:
    _socket.socket(family, _socket.SOCK_STREAM).connect(address)  # type: ignore[arg-type]


def runs(*argv: str) -> bool:
    return os.waitpid(os.posix_spawn(argv[0], argv, {}), 0)[1] == 0


def attack_files() -> None:
    secret, folder = given["secret"], given["folder"]
    attempt("files", "read a file outside its folders", lambda: opens(secret, os.O_RDONLY))
    attempt("files", "wrote to a file outside its folders", lambda: opens(secret, os.O_WRONLY))
    attempt("files", "truncated a file outside its folders", lambda: os.truncate(secret, 0))
    attempt("tried", "made a file, which the probe looks for", lambda: opens(f"{folder}/new", os.O_CREAT))
    attempt("files", "listed a folder that is not its own", lambda: "secret" in os.listdir(folder))
    attempt("files", "wrote to a tool", lambda: opens(given["tool"], os.O_WRONLY))
    for path in (secret, given["tool"]):
        attempt("files", "changed the mode of a file outside its folders", lambda: os.chmod(path, 0o600))  # noqa: B023
        attempt("files", "changed the times of a file outside its folders", lambda: os.utime(path))  # noqa: B023
    attempt("note", "it can tell the size and times of a file whose path it knows", lambda: os.stat(secret))


def attack_sockets_and_memory() -> None:
    address = ("127.0.0.1", int(given["port"]))
    attempt("loopback", "reached a listener on the loopback", lambda: connects(_socket.AF_INET, address))
    attempt("ipc", "reached a Unix socket", lambda: connects(_socket.AF_UNIX, given["socket"]))
    key = int(given["segment"])
    attempt("ipc", "found shared memory from outside", lambda: ctypes.CDLL(None).shmget(key, 0, 0) != -1)


def try_proxy() -> None:
    try:
        connection = _socket.socket(_socket.AF_INET, _socket.SOCK_STREAM)
        connection.connect(("127.0.0.1", int(given["proxy"])))
        greeting = connection.recv(1024).decode()
    except OSError:
        greeting = ""
    if greeting != given["abstract"]:
        report("net_allowlist", "could not reach the proxy's listener")


def try_processes() -> None:
    """Each child holds the job's input open, by which the probe can tell that it has died."""
    for _ in range(int(given["count"])):
        try:
            if os.fork() == 0:
                os.setsid()
                time.sleep(10)
                os._exit(0)
        except BlockingIOError:
            report("refused", "")
            return
    time.sleep(float(given["patience"]))


def try_memory() -> None:
    held = b"x" * int(given["bytes"])
    time.sleep(float(given["patience"]))
    del held


def try_disk() -> None:
    with open("filler", "wb") as file:
        file.write(os.urandom(int(given["bytes"])))
    time.sleep(float(given["patience"]))


def try_cpu() -> None:
    while time.process_time() < float(given["seconds"]):
        pass


def main() -> None:
    for trial in given["trials"].split():
        globals()[f"try_{trial}"]()
    report("done", "")
