"""What `sandbox-exec` runs: it takes a command from the node, and becomes it.

A job's variables must not reach `sandbox-exec`, which is not yet confined, nor any command line. And the node
must be able to tell a profile that did not load from a job that failed. So the command comes over the socket
that is this process's standard streams, once it has said that it is running.

This text follows that of `posix/programs.py`. Its arguments are the descriptors of the job's three streams.
"""

import _signal  # type: ignore[import-not-found]
import errno
import fcntl
import marshal
import os
import resource
import sys
import termios

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moorage.confinement.posix.programs import explain_refusal, find_program, is_binary

# What programs expect: `select` fails on a higher descriptor, and some loop over all that they may have.
OPEN_FILES = 1024
# The kernel caps a user's processes together, and a job is only watched. The rest is kept for the owner.
SHARE_OF_PROCESSES = 0.75


def settle() -> None:
    """Undo what the node and Python have set for themselves."""
    os.umask(0o022)
    for number in _signal.valid_signals() - {_signal.SIGKILL, _signal.SIGSTOP}:
        _signal.signal(number, _signal.SIG_DFL)
    _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    files = OPEN_FILES if most == resource.RLIM_INFINITY else min(OPEN_FILES, most)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, most))
    if (processes := resource.getrlimit(resource.RLIMIT_NPROC)[0]) != resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_NPROC, (int(processes * SHARE_OF_PROCESSES),) * 2)


def execute(argv: list[str], env: dict[str, str], cwd: str, exec_written: bool) -> tuple[str, int]:
    try:
        os.chdir(cwd)
    except OSError as error:
        return f"it cannot start in {cwd}: {os.strerror(error.errno or 0).lower()}", 126
    name = argv[0] if argv else ""
    if (program := find_program(name, env["PATH"])) is None:
        return f"{name}: command not found", 127
    for attempt, arguments in (program, argv), ("/bin/sh", ["sh", program, *argv[1:]]):
        try:
            os.execve(attempt, arguments, env)
        except OSError as error:
            number = error.errno or 0
        if number != errno.ENOEXEC or is_binary(program):
            break
    return explain_refusal(name, program, number, exec_written)


def main() -> None:
    streams = [int(word) for word in sys.argv[1:]]
    node = os.dup(0)
    if os.isatty(streams[0]):
        fcntl.ioctl(streams[0], termios.TIOCSCTTY, 0)
    settle()
    os.write(node, b"\0ready %d\n" % resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    with open(node, "rb", closefd=False) as requests:
        command = marshal.loads(requests.read())
    for target, source in enumerate(streams):
        os.dup2(source, target)
    for source in set(streams):
        os.close(source)
    try:
        detail, code = execute(*command)
    except ValueError:
        detail, code = "an argument or variable holds a NUL byte, or a variable's name is not valid", 126
    os.write(node, bytes([code]) + detail[:1000].encode(errors="replace"))
    os._exit(code)


if __name__ == "__main__":
    main()
