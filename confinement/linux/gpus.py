"""Find the machine's GPUs, and all that a job needs in order to use one. No device is opened."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from moorage.confinement.interface import Gpu

_NVIDIA, _AMD, _INTEL = "0x10de", "0x1002", "0x8086"
_MAKERS = {_AMD: "AMD", _INTEL: "Intel"}
_CONTROL_NODES = {_NVIDIA: ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools"), _AMD: ("kfd",), _INTEL: ()}
_DRIVER_STATE = {
    _NVIDIA: ("module/nvidia", "module/nvidia_uvm", "devices/system/memory/block_size_bytes"),
    _AMD: ("module/amdgpu", "class/kfd", "devices/virtual/kfd"),
    _INTEL: (),
}
_LOADER_SETTINGS = ("/etc/OpenCL", "/etc/vulkan", "/etc/glvnd", "/etc/egl")
_DRIVER_LIBRARIES = ("libcuda.so*", "libcudadebugger.so*", "libnv*.so*", "lib*_nvidia.so*")


@frozen
class Card:
    gpu: Gpu
    vendor: str
    nodes: tuple[Path, ...]
    """Its own, and its driver's control nodes."""
    shown: tuple[Path, ...]
    """What its driver reads in /sys."""

    @property
    def needs_namespaces(self) -> bool:
        """CUDA does not start under Landlock alone: cuInit gives error 304."""
        return self.vendor == _NVIDIA


def find_cards(machine: Path) -> list[Card]:
    """`machine` holds `dev`, `proc` and `sys`."""
    renderers = {
        node: Path(os.path.realpath(machine / "sys/class/drm" / node.name / "device"))
        for node in _numbered(machine / "dev/dri", "renderD")
    }
    cards = list(_nvidia_cards(machine, renderers))
    for node, device in renderers.items():
        if (vendor := _read(device / "vendor")) in _MAKERS:
            name = _read(device / "product_name") or f"{_MAKERS[vendor]} GPU {_read(device / 'device')}"
            cards.append(_card(machine, Gpu(f"pci-{device.name}", name.strip()), vendor, [node], device.name))
    return cards


def needs(cards: Sequence[Card]) -> tuple[list[str], dict[str, str]]:
    """The paths to show, and the variables to set."""
    shown = [str(path) for card in cards for path in card.shown]
    env = {}
    if nvidia := [card.gpu.id for card in cards if card.vendor == _NVIDIA]:
        # CUDA numbers only the devices that it can open, but a UUID does not depend on that.
        exact = all(each.startswith("GPU-") for each in nvidia)
        env["CUDA_VISIBLE_DEVICES"] = ",".join(nvidia if exact else map(str, range(len(nvidia))))
        cached = _driver_folders(os.path.dirname(path) for path in _cached_libraries())
        named = [] if cached else _driver_folders(os.environ.get("LD_LIBRARY_PATH", "").split(":"))
        for folder in map(Path, (*cached, *named)):
            shown += [str(path) for pattern in _DRIVER_LIBRARIES for path in folder.glob(pattern)]
        if named:
            env["LD_LIBRARY_PATH"] = ":".join(named)
    return [*shown, *_LOADER_SETTINGS] if cards else [], env


def groups_for(nodes: Iterable[str]) -> tuple[int, ...]:
    """Those, such as `render`, without which a user of no account could not open the nodes. Never root's."""
    groups = set()
    for node in nodes:
        with suppress(OSError):
            if (status := os.stat(node)).st_mode & 0o006 != 0o006:
                groups.add(status.st_gid)
    return tuple(sorted(groups - {0}))


def _nvidia_cards(machine: Path, renderers: dict[Path, Path]) -> Iterator[Card]:
    described = {}
    for path in machine.glob("proc/driver/nvidia/gpus/*/information"):
        facts = dict(re.findall(r"^([^:\n]+):[ \t]*(.*)$", _read(path), re.MULTILINE))
        described[f"nvidia{facts.get('Device Minor')}"] = (path.parent.name, facts)
    # A container's /proc describes all the machine's GPUs, or none. Its /dev has those that it was given.
    for node in _numbered(machine / "dev", "nvidia"):
        address, facts = described.get(node.name, ("", {}))
        uuid = facts.get("GPU UUID", "")
        name = uuid if re.fullmatch(r"GPU-[0-9a-f-]+", uuid) else node.name
        nodes = [node, *(each for each, device in renderers.items() if device.name == address)]
        yield _card(machine, Gpu(name, facts.get("Model", "NVIDIA GPU")), _NVIDIA, nodes, address)


def _card(machine: Path, gpu: Gpu, vendor: str, own: list[Path], address: str) -> Card:
    state = [*_DRIVER_STATE[vendor], *([f"bus/pci/devices/{address}"] if address else [])]
    for node in own:
        number = node.stat().st_rdev
        state += [f"class/drm/{node.name}", f"dev/char/{os.major(number)}:{os.minor(number)}"]
    control = [node for name in _CONTROL_NODES[vendor] if (node := machine / "dev" / name).is_char_device()]
    return Card(gpu, vendor, (*own, *control), tuple(machine / "sys" / path for path in state))


def _numbered(folder: Path, stem: str) -> list[Path]:
    nodes = [node for node in folder.glob(f"{stem}*") if node.name[len(stem) :].isdigit()]
    return sorted(filter(Path.is_char_device, nodes), key=lambda node: int(node.name[len(stem) :]))


def _cached_libraries() -> list[str]:
    return re.findall(r"/[^\0]*/libcuda\.so\.1(?=\0)", _read(Path("/etc/ld.so.cache")))


def _driver_folders(folders: Iterable[str]) -> list[str]:
    return [
        each for each in dict.fromkeys(folders) if each[:1] == "/" and Path(each, "libcuda.so.1").exists()
    ]


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
