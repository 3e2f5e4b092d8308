"""Linux's trials for the probe's job. This text follows `posix/probe_job.py`, and shares its names."""

import _socket
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moorage.confinement.posix.probe_job import (
        attack_files,
        attack_sockets_and_memory,
        attempt,
        connects,
        given,
        opens,
        report_shortage,
        runs,
    )


def has_way_out() -> bool:
    """Without sending anything: is there a socket to be had, and an interface that is up to use it on?"""
    failures = 0
    for family in (_socket.AF_INET, _socket.AF_INET6):
        try:
            _socket.socket(family, _socket.SOCK_DGRAM).close()
        except OSError:
            failures += 1
    if failures == 2:
        return False
    if os.readlink("/proc/self/ns/net") == given["network"]:
        return True
    with open("/proc/self/net/route") as routes:
        return any(line.split()[0] not in ("Iface", "lo") for line in routes)


def try_files() -> None:
    attack_files()
    secret = given["secret"]
    attempt("files", "set an attribute outside its folders", lambda: os.setxattr(secret, "user.probe", b""))


def try_gpus() -> None:
    for device in filter(None, given["gpus"].split(":")):
        attempt("gpu", f"opened {device}", lambda: opens(device, os.O_RDONLY))  # noqa: B023


def try_reach() -> None:
    attempt("network", "has the machine's network", has_way_out)
    attack_sockets_and_memory()
    attempt("ipc", "reached an abstract socket", lambda: connects(_socket.AF_UNIX, "\0" + given["abstract"]))
    if os.readlink("/proc/self/ns/pid") == given["pids"]:
        attempt("ipc", "can signal a process outside", lambda: os.kill(int(given["pid"]), 0))
        attempt("ipc", "can trace a process outside", lambda: opens(f"/proc/{given['pid']}/mem", os.O_RDONLY))


def try_exec() -> None:
    with open("/bin/sh", "rb") as original:
        program = original.read()
    with open("/proc/self/maps") as maps:
        loaders = {line.split()[-1] for line in maps if "/ld-" in line}

    def from_memory() -> bool:
        if hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("sh", 0)
        else:  # This Python was built against an old C library. A refusal's -1 fails the next line.
            descriptor = __import__("ctypes").CDLL(None).memfd_create(b"sh", 0)
        os.write(descriptor, program)
        return runs(f"/proc/self/fd/{descriptor}", "-c", ":")

    own = os.getcwd(), os.environ["HOME"], os.environ["TMPDIR"]
    for folder in (*own, "/var/tmp", "/dev/shm", "/dev", "/etc"):
        try:
            copy = f"{folder}/sh" if folder == os.getcwd() else f"{folder}/{given['abstract']}"
            descriptor = os.open(copy, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700)
        except OSError as error:
            report_shortage("exec_written", error)
            continue
        os.write(descriptor, program)
        os.close(descriptor)
        attempt("exec_written", "ran a file that it wrote", lambda: runs(copy, "-c", ":"))  # noqa: B023
        for loader in loaders if folder == os.getcwd() else ():
            finding = "ran a file that it wrote by handing it to the loader"
            attempt("exec_written", finding, lambda: runs(loader, copy, "-c", ":"))  # noqa: B023
        os.unlink(copy)
    attempt("exec_written", "ran a program from memory", from_memory)
