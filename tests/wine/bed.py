"""Windows' own CPython on this checkout, under Wine, in a prefix and a loopback-only network of its own.

The fixture `wine` gives a `Wine`, and moves the test into that network, so that the sockets and the Linux
processes which the test makes are within the Windows side's reach. `wine_bed` is the same, without the move.

    def test_it(wine, new_fleet, tmp_path):
        assert wine.python("-c", "import sys; print(sys.platform)").stdout == "win32\\n"
        wine.moorage(tmp_path / "home", tmp_path)("doctor", code=1)
"""

import ctypes
import os
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.commands import ROOT, Moorage, need
from tests.fleets import Daemon
from tests.wine.forwarder import forwarding_dll

SITE = Path(__file__).parent / "site"
"""It goes on the PYTHONPATH of any Windows Python that is to run Trio."""
COMMAND_SECONDS = 150

_CLONE_NEWNET = 0x4000_0000


def windows_path(path):
    """How Wine names a path of this machine."""
    return f"Z:{os.path.abspath(path)}".replace("/", "\\")


def start_daemon(command, *words):
    """Python under Wine cannot write to a file that Linux opened, so its log goes through a pipe."""
    command.prefix[:0] = "bash", "-c", 'exec "$@" > >(cat) 2>&1', "bash"
    return Daemon(command, *words)


class Wine:
    def __init__(self, prefix, python_folder, network):
        self.prefix, self.python_folder, self._network = prefix, python_folder, network
        self.enter = ["nsenter", f"--net={network}"]
        """Put before a Linux command, it runs that in the bed's network."""
        self.wine = [*self.enter, "wine"]
        self.python_command = [*self.wine, windows_path(python_folder / "python.exe")]
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(prefix),
            "LANG": "C.UTF-8",
            "WINEPREFIX": str(prefix),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=",
            "WINEPATH": ";".join(map(windows_path, (python_folder, python_folder / "Library/bin"))),
            "PYTHONPATH": ";".join(map(windows_path, (SITE, ROOT / "src"))),
        }

    def run(self, *words, **options):
        """A Windows program. It must exit with `code`, unless that is None."""
        return self._run([*self.wine, *words], **options)

    def python(self, *words, **options):
        return self._run([*self.python_command, *words], **options)

    def moorage(self, home, cwd, config=None):
        """The Windows `moorage` command. `home` and `cwd` are paths of this machine."""
        command = Moorage(home, cwd, config)
        command.prefix = [*self.python_command, "-P", "-m", "moorage"]
        command.env = self.env | {"MOORAGE_HOME": windows_path(home)}
        return command

    def _run(self, command, *, code=0, input=None, env=None, cwd=None, text=True):
        done = subprocess.run(
            list(map(str, command)),
            env=self.env | (env or {}),
            cwd=cwd or self.prefix / "drive_c",
            capture_output=True,
            text=text,
            timeout=COMMAND_SECONDS,
            **({"stdin": subprocess.DEVNULL} if input is None else {"input": input}),
        )
        assert code is None or done.returncode == code, f"exit {done.returncode}: {done.stderr[-4000:]}"
        return done

    @contextmanager
    def network(self):
        """Move the calling thread into the bed's network."""
        with open("/proc/thread-self/ns/net") as before, open(self._network) as inside:
            _enter_network(inside)
            try:
                yield
            finally:
                _enter_network(before)


def _enter_network(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns failed")


@contextmanager
def _open_network(prefix):
    """It lasts until its holder's stdin closes, so not even a killed test leaves it, or Wine, behind."""
    script = 'ip link set lo up && echo up && cat; WINEPREFIX="$0" exec wineserver -k'
    holding = ["setsid", "unshare", "--net", "sh", "-c", script, prefix]
    with subprocess.Popen(holding, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"up\n"
        yield f"/proc/{holder.pid}/ns/net"


@contextmanager
def open_wine(prefix):
    """`prefix` is an empty folder. Leaving ends every Windows process of that prefix, and no other."""
    need("wine", "wineserver", "micromamba", "unshare", "nsenter", "ip")
    if os.geteuid():
        pytest.skip("needs root, for a network namespace")
    setup = subprocess.run(
        [ROOT / "bin/setup", "wine", "python"], stdout=subprocess.PIPE, text=True, check=True
    )
    with ExitStack() as stack:
        wine = Wine(prefix, Path(setup.stdout.strip()), stack.enter_context(_open_network(prefix)))
        # Wine's own daemons would hold a pipe open, and whoever read it would wait for them.
        quiet = {"env": wine.env, "cwd": prefix, "timeout": COMMAND_SECONDS}
        quiet |= dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run([*wine.enter, "wineserver", "-p"], check=True, **quiet)
        stack.callback(subprocess.run, ["wineserver", "-w"], **quiet)
        stack.callback(subprocess.run, ["wineserver", "-k"], **quiet)
        subprocess.run([*wine.wine, "winecfg", "-v", "win10"], check=True, **quiet)
        # Rust's standard library, and so cryptography, needs this of a DLL that Wine 8 lacks.
        if not (dll := prefix / "drive_c/windows/system32/bcryptprimitives.dll").exists():
            dll.write_bytes(forwarding_dll(dll.name, "ProcessPrng", "advapi32.SystemFunction036"))
        yield wine
