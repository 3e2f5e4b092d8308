"""Containers and VMs, as the fleet speaks of them: what they start from, and who can run them."""

from typing import Literal

from attrs import evolve, field, frozen

from moorage.model.controls import Control, Measurement

Kind = Literal["container", "vm"]
KINDS: tuple[Kind, ...] = ("container", "vm")
System = Literal["linux", "windows", "macos"]

NOUNS: dict[Kind, str] = {"container": "image", "vm": "base"}

ROOT_FILE = "root.tar"
"""A container's whole file system, perhaps compressed. A Linux base can be made from one too."""
DISK_FILE = "disk.qcow2"
"""A base's disk. It names no other file."""
MEDIUM_FILE = "medium"
"""What a base is installed from: a Linux cloud image, a Windows ISO, or macOS's installer."""
FACTS_FILE = "facts.json"
"""Among the files that a build leaves: its `Facts`."""

_A_VMS_OWN = "memory", "cpu", "exec_written"
"""The controls that owe nothing to the host's sandbox."""


@frozen
class Facts:
    """What the build of an image or base found out about it."""

    format: int = 1
    env: dict[str, str] = field(factory=dict)
    """The variables that its programs expect, such as PATH."""
    desktop: bool = False


@frozen
class Image:
    """A container's image or a VM's base. Work carries a copy, so it is not touched by a later build."""

    kind: Kind
    name: str
    system: System = "linux"
    arch: str = ""
    """As `Offer.arch` spells it. Empty if it is whatever the node's is."""
    files: dict[str, str] = field(factory=dict)
    """The hash of each, by its name. Beyond the names above, they are the driver's own."""
    size: int = 0
    facts: Facts = Facts()
    reference: str = ""
    """Only as the start of a build, in place of `files`: what the node's engine is to pull."""


@frozen
class Build:
    """The job's guest becomes a new image or base if its command succeeds. Its kept files are that."""

    name: str
    options: dict[str, str] = field(factory=dict)
    """For an installer, such as a Windows edition."""


@frozen
class GuestNeeds:
    kind: Kind
    system: System = "linux"
    arch: str = ""
    emulate: bool = False
    """It may run without KVM, tens of times slower."""


@frozen
class Hosting:
    """What a node can do for one kind of guest."""

    obstacle: str = ""
    """Why it can run none, with the fix."""
    engine: str = ""
    """Its name and version."""
    measurement: Measurement | None = None
    """Measuring takes seconds, so it waits until a guest is wanted, or somebody asks."""
    unaccelerated: str = ""
    """Why a VM can only be emulated."""
    lacks: dict[str, str] = field(factory=dict)
    """Why a system cannot run, by its name."""


def as_housed(kind: Kind, hosting: Hosting, host: Measurement) -> Hosting:
    """No probe runs in a VM. It lacks whatever the probe found lacking in the sandbox that holds its QEMU."""
    if kind != "vm" or hosting.measurement is None:
        return hosting
    lacking = {
        name: Control("absent", f"in the sandbox around QEMU, {control.detail}")
        for name, control in host.controls.items()
        if control.level == "absent" and name not in _A_VMS_OWN
    }
    controls = hosting.measurement.controls | lacking
    return evolve(hosting, measurement=evolve(hosting.measurement, controls=controls))


def is_mirrored(image: Image | None) -> bool:
    """Whether its sessions' files can be read while they are stopped. On the node, files from Windows would
    seem to have changed their modes."""
    return image is not None and image.kind == "vm" and image.system != "windows"


def unhostable(needs: GuestNeeds, hosting: Hosting | None, arch: str) -> str:
    """Why a node of that architecture cannot run such a guest, as far as it knows yet, or nothing."""
    what = "a container" if needs.kind == "container" else "a VM"
    if hosting is None:
        return f"it needs {what}, and the node's version of Moorage has none"
    if reason := hosting.obstacle or hosting.lacks.get(needs.system):
        return f"it needs {what}, and {reason}"
    if needs.arch and needs.arch != arch:
        return f"its {NOUNS[needs.kind]} is for {needs.arch}, and the node is {arch}"
    if hosting.unaccelerated and not needs.emulate:
        return f"it needs {what}, and {hosting.unaccelerated}; --emulate runs it anyway, tens of times slower"
    return ""
