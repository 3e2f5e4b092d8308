"""Whether this machine may and can run macOS."""

from contextlib import suppress
from pathlib import Path


def lacks(arch: str, root: Path = Path("/")) -> str:
    if arch != "x86_64":
        return f"QEMU runs macOS only on Intel Macs, and the node is {arch}"
    maker, features = _machine(root)
    if not maker.startswith("Apple"):
        return (
            "Apple's licence allows macOS only on Apple's hardware, which the node is not; join an Intel Mac"
        )
    if "avx2" not in features.lower().split():
        return "macOS needs a processor with AVX2, which the node lacks; join a Mac with Haswell or later"
    return ""


def _machine(root: Path) -> tuple[str, str]:
    with suppress(OSError):
        return (root / "sys/class/dmi/id/sys_vendor").read_text(), (root / "proc/cpuinfo").read_text()
    return "", ""
