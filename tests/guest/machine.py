"""One emulated machine, and logins to it over SSH."""

import json
import re
import shlex
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.commands import eventually
from tests.guest.image import CHECKOUT, MACHINES, READY, USER, Image, pack_checkout

PATIENCE_SECONDS = 600
"""For anything that a guest is waited for. Emulation on a busy machine is a hundred times slower."""

_BOARDS = {
    # Without RDRAND the kernel waits for entropy; a later model has vector units, which emulate slowly.
    "amd64": (("-machine", "q35", "-cpu", "qemu64,+rdrand"), "ttyS0"),
    "arm64": (("-machine", "virt", "-cpu", "cortex-a72"), "ttyAMA0"),
}
# QEMU keeps translated code by its address, so with `norandmaps` it translates Python only once.
_KERNEL_OPTIONS = (
    "quiet panic=-1 norandmaps mitigations=off cryptomgr.notests no_timer_check nosoftlockup "
    f"systemd.unit=guest.target systemd.default_timeout_start_sec={PATIENCE_SECONDS}"
)
_DIES_WITH_US = ("setpriv", "--pdeathsig", "KILL")


@contextmanager
def open_guest(image: Image, kernel: str) -> Iterator["Guest"]:
    """Boot a copy of the image, with the checkout as it is now."""
    # Not under pytest's folder, where a socket's path would be too long.
    with tempfile.TemporaryDirectory(prefix="guest-") as folder:
        subprocess.run(["cp", "--sparse=always", image.folder / "root.ext4", folder], check=True)
        pack_checkout(Path(folder, "checkout.ext4"))
        guest = Guest(image, kernel, Path(folder))
        try:
            guest.boot()
            yield guest
        finally:
            guest.cut_power()


class Guest:
    def __init__(self, image: Image, kernel: str, folder: Path) -> None:
        self._image, self._kernel, self._folder = image, kernel, folder
        self._running = ExitStack()
        self._qemu: subprocess.Popen | None = None
        self._logins: dict[str, Login] = {}

    def boot(self, *kernel_options: str) -> None:
        console = self._folder / "console"
        with console.open("w") as log:
            self._qemu = self._start(self._qemu_command(kernel_options), stdout=log, stderr=log)

        def said() -> str:
            return console.read_text(errors="replace")

        try:
            eventually(lambda: READY in said() or self._qemu.poll() is not None, PATIENCE_SECONDS)
        finally:
            assert READY in said(), f"the guest did not boot:\n{said()[-4000:]}"
        self._port = self._ssh_port()

    def reboot(self) -> None:
        """In good order, and then with all that is enabled, which the first boot leaves out."""
        self.login("root")("systemctl mask getty.target; systemctl reboot", code=None)  # Consoles need udev.
        self._qemu.wait(PATIENCE_SECONDS)
        self.cut_power()
        self.boot("systemd.wants=multi-user.target")

    def cut_power(self) -> None:
        """The disk keeps what the guest had sent to it, for the next `boot`."""
        if self._qemu:
            self._qemu.kill()  # Before the logins end, which the guest would take as a warning.
        self._running.close()
        self._logins.clear()

    def login(self, user: str = USER) -> "Login":
        """All of a user's commands share one connection, and so one session's scope, as in a terminal."""
        if user not in self._logins:
            control = self._folder / f"ssh-{user}"
            control.unlink(missing_ok=True)
            ssh = ["ssh", "-F", "none", "-S", str(control), "-p", self._port, "-l", user]
            ssh += ["-i", str(self._image.folder / "key"), "-o", "IdentitiesOnly=yes", "-o", "BatchMode=yes"]
            ssh += ["-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null"]
            ssh += ["-o", "LogLevel=ERROR"]
            master = self._start([*ssh, "-M", "-N", "127.0.0.1"])
            eventually(lambda: control.exists() or master.poll() is not None, PATIENCE_SECONDS)
            assert control.exists(), f"{user} cannot log in to the guest"
            self._logins[user] = Login(ssh)
        return self._logins[user]

    def _start(self, command: list[str], **options) -> subprocess.Popen:
        process = subprocess.Popen([*_DIES_WITH_US, *command], stdin=subprocess.DEVNULL, **options)
        self._running.enter_context(process)
        self._running.callback(process.kill)
        return process

    def _qemu_command(self, kernel_options: tuple[str, ...]) -> list[str]:
        board, console = _BOARDS[self._image.architecture]
        return [
            *(f"qemu-system-{MACHINES[self._image.architecture]}", *board, "-accel", "tcg"),
            *("-smp", "1", "-m", "2G", "-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio"),
            *("-kernel", f"{self._image.folder}/vmlinuz-{self._kernel}"),
            *("-initrd", f"{self._image.folder}/initrd-{self._kernel}"),
            *("-append", " ".join([f"console={console}", _KERNEL_OPTIONS, *kernel_options])),
            # The host's cache stands for the platter: it outlives QEMU, so it need never be flushed.
            *("-drive", f"file={self._folder}/root.ext4,format=raw,if=virtio,cache=unsafe"),
            *("-drive", f"file={self._folder}/checkout.ext4,format=raw,if=virtio,readonly=on"),
            *("-netdev", "user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:0-:22"),
            *("-device", "virtio-net-pci,netdev=net,romfile="),
            *("-qmp", f"unix:{self._folder}/qmp,server=on,wait=off"),
        ]

    def _ssh_port(self) -> str:
        """QEMU picks it, so no other program can take it first."""
        with socket.socket(socket.AF_UNIX) as monitor:
            monitor.settimeout(PATIENCE_SECONDS)
            monitor.connect(f"{self._folder}/qmp")
            ask = {"execute": "human-monitor-command", "arguments": {"command-line": "info usernet"}}
            monitor.sendall(b'{"execute": "qmp_capabilities"}' + json.dumps(ask).encode())
            with monitor.makefile() as replies:
                found = (re.search(r"HOST_FORWARD\]\s+\d+\s+127\.0\.0\.1\s+(\d+)", line) for line in replies)
                return next(filter(None, found))[1]


class Login:
    def __init__(self, ssh: list[str]) -> None:
        self._ssh = ssh

    def command(self, script: str, *, terminal: bool = False) -> list[str]:
        """What to run on the host so that the guest's shell runs `script`, in the user's home."""
        return [*self._ssh, "-t" if terminal else "-T", "127.0.0.1", script]

    def __call__(self, script: str, *, code: int | None = 0, input: str = "", seconds=PATIENCE_SECONDS):
        done = subprocess.run(
            self.command(script), input=input, capture_output=True, text=True, timeout=seconds
        )
        said = f"{done.stdout[-12000:]}\n{done.stderr[-4000:]}"
        assert code is None or done.returncode == code, f"{script}\nexit {done.returncode}: {said}"
        assert "bug in Moorage" not in done.stderr, said
        return done

    def lines(self, script: str, **options) -> list:
        return [json.loads(line) for line in self(script, **options).stdout.splitlines()]

    def python(self, code: str, *arguments: object, **options):
        """It can import `moorage` and `tests`."""
        words = shlex.join(["python3", "-c", code, *map(str, arguments)])
        return self(f"PYTHONPATH={CHECKOUT} {words}", **options)

    @contextmanager
    def start(self, script: str) -> Iterator[subprocess.Popen]:
        """Leaving the block hangs up. What ignores that runs on until the power is cut."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(self.command(script), **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def send(self, file: Path, name: str) -> None:
        with file.open("rb") as content:
            copy = self.command(f"cat >{shlex.quote(name)}")
            subprocess.run(copy, stdin=content, check=True, timeout=PATIENCE_SECONDS)

    def share_port(self, port: int) -> None:
        """Make a port on the host's loopback answer on the guest's too. The guest has no other way out."""
        forward = ["-O", "forward", "-R", f"127.0.0.1:{port}:127.0.0.1:{port}"]
        subprocess.run([*self._ssh, *forward, "127.0.0.1"], check=True, timeout=PATIENCE_SECONDS)
