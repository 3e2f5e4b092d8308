"""All that differs between the systems that a VM can run. `guests.vm.NAME.system.SYSTEM` is each one's.

A base is a few files. Each `NAME.qcow2` among them is a disk, of which a VM gets an overlay as the QEMU
drive with the id NAME; so DISK_FILE is the drive `disk`. The others are read-only. KEY_FILE is the driver's.

A start goes: `machine`; SSH answers; `prepare`; `renew`; commands; `shut_down`. Memory is saved after
`prepare`, with nobody logged in, and a start that restores it goes on from `renew`.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from importlib import import_module
from typing import Literal, Protocol

from attrs import field, frozen

from moorage.confinement.interface import Command, Tenant
from moorage.model import guests
from moorage.model.guests import Facts

KEY_FILE = "key"
"""The SSH key that a base lets in. Only the VM's own sandbox can reach its port, so this guards little."""

Accelerator = Literal["kvm", "tcg"]


@frozen
class Hardware:
    arch: str
    accelerator: Accelerator
    cpus: int
    memory_bytes: int
    files: Mapping[str, str]
    """Where QEMU finds each file of the base that is no disk, by its name."""
    disks: tuple[str, ...] = ("disk",)
    """The ids of the drives."""


@frozen
class Paths:
    """As a guest's commands see them."""

    work: str
    home: str
    memory: str
    files: str
    prefix: str


@frozen
class Needs:
    least_memory_bytes: int
    usual_memory_bytes: int
    """For work that sets no limit."""
    install_disk_bytes: int
    """What an installation takes on the node, beyond a few times its medium."""
    boot_seconds: float
    stop_seconds: float
    """Both with KVM. The driver allows more under emulation."""


@frozen
class Renewal:
    """What makes a started VM one seat's own, with fresh entropy and the node's time."""

    fresh: bool
    """Its disk is as the base left it, and so wants an identity. A session keeps the one that it got."""
    name: str
    """A host name, if it is fresh."""
    files: tuple[tuple[str, bytes], ...] = field(repr=False)
    """For `Paths.files`, in place of any that are there. They hold secrets."""


class Shell(Protocol):
    """SSH to a VM. A `line` is for the login shell, and shows in lists of processes: put no secret in it."""

    def open(self, line: str, terminal: tuple[int, int] | None = None) -> AbstractAsyncContextManager[Tenant]:
        """The tenant is the `ssh` client: its code is the line's, or 255, and killing it closes the channel.
        With a terminal, `resize` reaches the guest."""

    async def run(self, line: str, stdin: bytes = b"") -> bytes:
        """Its output, of which there may be 1 MiB. Raises SandboxError with the end of its errors unless it
        exits 0 within a few minutes."""

    def soon(self, line: str, stdin: bytes = b"") -> None:
        """`run` in the background, in order, whatever comes of it: for `Tenant.signal` and its like."""


class Site(Protocol):
    """Where a base is made from a medium: a sandbox on the node, which has the node's system programs."""

    @property
    def arch(self) -> str: ...

    @property
    def sources(self) -> Mapping[str, str]:
        """The path in the sandbox of each of the image's files, such as MEDIUM_FILE. They are read-only."""

    @property
    def folder(self) -> str:
        """The working folder of `run`. Files that are left directly in it are the base's, unless their names
        start with `_`. QEMU finds them all here."""

    @property
    def public_key(self) -> str:
        """The line for `authorized_keys`."""

    @property
    def options(self) -> Mapping[str, str]:
        """`Build.options`."""

    async def say(self, line: str) -> None: ...

    async def run(self, argv: Sequence[str], stdin: bytes = b"") -> bytes:
        """Its output, of which there may be 64 MiB. Raises GuestError with the end of its errors unless it
        exits 0 within an hour, and GrantError if the node lacks the program."""

    async def write(self, name: str, content: bytes) -> None:
        """Make a file in `folder`."""


@frozen
class FirstBoot:
    """How a new base's first boot differs. It may restart itself, and ends when SSH lets the key in."""

    arguments: tuple[str, ...] = ()
    """More for QEMU, such as the installer's discs."""
    seconds: float | None = None
    """In place of `Needs.boot_seconds`."""
    keys: tuple[tuple[float, str], ...] = ()
    """Keys to press, each a pause in seconds and a QMP `qcode`."""
    guided: bool = False
    """A person does it at `Guest.screen`. So the guest is handed over at once, and its commands wait."""
    restarts: bool = True
    """If not, a restart is its failure."""


class System(Protocol):
    @property
    def user(self) -> str:
        """Who logs in. sshd must let them open 300 sessions at once, and forward ports both ways, 1021 on
        the guest's loopback among them."""

    @property
    def paths(self) -> Paths: ...

    @property
    def needs(self) -> Needs: ...

    def lacks(self, arch: str) -> str:
        """Why this node cannot run it, with the fix, as a lower-case clause; or nothing. It may block."""

    def machine(self, hardware: Hardware) -> list[str]:
        """QEMU's `-machine`, `-cpu`, firmware and devices, among them a display, a device for each drive,
        and a card for the netdev `net`. The driver adds `-nodefaults`, `-accel`, `-smp`, `-m`, the drives
        (`if=none`), the netdev (DHCP gives 10.0.2.15), `-serial`, `-vnc`, `-qmp` and `-sandbox`. Where a
        device cannot be migrated, each start is a cold boot."""

    async def install(self, site: Site) -> FirstBoot:
        """Make a base's files from an image that has no DISK_FILE. Raises GuestError for a wrong medium."""

    async def prepare(self, shell: Shell) -> None:
        """After each cold boot: all that is the same for every seat, such as making the `paths`."""

    async def renew(self, shell: Shell, renewal: Renewal) -> None:
        """Every start waits for it, so it should be one round trip."""

    def spawn(self, shell: Shell, command: Command) -> AbstractAsyncContextManager[Tenant]:
        """As `Lodging.spawn`. `command.env` has the base's variables and the seat's, MOORAGE_PREFIX among
        them if there is a prefix, whose programs are to come first on PATH. The system adds HOME and such."""

    def unpack(self, folder: str) -> str:
        """A line that makes `folder`, in place of any that is there, from the pax archive on its input."""

    def pack(self, folder: str, *, changed: bool) -> str:
        """A line that writes a tar archive of `folder`, with relative names and no link followed. With
        `changed`, only the files, links and empty folders that were made or changed since `unpack`."""

    async def seal(self, shell: Shell, facts: Facts) -> Facts:
        """Ahead of a build's `shut_down`: empty the `paths`, and say what it now has, given what it had."""

    async def shut_down(self, shell: Shell) -> None:
        """Ask it to save its files and power off. The driver waits for QEMU to exit, and takes a SandboxError
        from here as the connection going down."""


def system_named(name: guests.System) -> System:
    system: System = import_module(f"moorage.guests.vm.{name}.system").SYSTEM
    return system
