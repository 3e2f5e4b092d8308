"""GPUs on a made-up machine, whose device nodes are all the null device under other names."""

import os
import stat
from functools import partial

import pytest
from attrs import evolve

from moorage.confinement import probe
from moorage.confinement.interface import Gpu, GrantError
from moorage.confinement.linux.backend import open_linux_backend
from tests.confinement.jobs import POLICY, make_tree, python, sh
from tests.confinement.tiers import LACKS

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make device nodes")

NODES = ("nvidia0", "nvidia1", "nvidiactl", "nvidia-uvm", "kfd", "dri/card0")
NODES += ("dri/renderD128", "dri/renderD129", "dri/renderD130", "dri/renderD131")
RENDER_GROUP = 64323
with_cuda = partial(pytest.param, marks=pytest.mark.wants("CUDA"))
OPEN_ALL = """
    os.chdir("/")
    print(*(name for name in sys.argv[2:] if not refused(os.open, f"{sys.argv[1]}/dev/{name}", os.O_RDWR)))
    print(os.environ.get("CUDA_VISIBLE_DEVICES"))
"""


@pytest.fixture
def machine(outside):
    if os.statvfs(outside).f_flag & os.ST_NODEV:
        pytest.skip("/tmp allows no devices")
    (outside / "dev/dri").mkdir(parents=True)
    for name in NODES:
        os.mknod(node := outside / "dev" / name, stat.S_IFCHR, os.stat("/dev/null").st_rdev)
        os.chown(node, 0, 0 if "nvidia" in name else RENDER_GROUP)
        node.chmod(0o666 if "nvidia" in name else 0o660)
    # The third is described and has no node, as in a container.
    for minor, address in enumerate(("0000:02:00.0", "0000:01:00.0", "0000:09:00.0")):
        text = f"Model: \t\t NVIDIA T{minor}\nGPU UUID: \t GPU-abc-{minor}\nDevice Minor: \t {minor}\n"
        make_tree(outside, {f"proc/driver/nvidia/gpus/{address}/information": text})
    for number, bus, vendor in (
        (128, 1, "0x10de"),
        (129, 3, "0x1002"),
        (130, 4, "0x8086"),
        (131, 5, "0x1af4"),
    ):
        device = make_tree(outside / f"sys/devices/0000:0{bus}:00.0", {"vendor": vendor, "device": "0x1234"})
        for link in (f"class/drm/renderD{number}/device", f"bus/pci/devices/{device.name}"):
            (outside / "sys" / link).parent.mkdir(parents=True, exist_ok=True)
            (outside / "sys" / link).symlink_to(device)
    return outside


@pytest.fixture
async def backend(tier, folder, machine):
    async with open_linux_backend(folder, tiers=[tier], machine=machine) as opened:
        yield opened


async def test_each_gpu_is_found_once_and_nvidias_only_where_cuda_can_start(backend, tier):
    nvidia = [Gpu("GPU-abc-0", "NVIDIA T0"), Gpu("GPU-abc-1", "NVIDIA T1")]
    others = [Gpu("pci-0000:03:00.0", "AMD GPU 0x1234"), Gpu("pci-0000:04:00.0", "Intel GPU 0x1234")]
    assert backend.gpus == (others if "CUDA" in LACKS[tier] else nvidia + others)


@pytest.mark.parametrize(
    ("granted", "opens", "cuda"),
    [
        ((), "", None),
        with_cuda(("GPU-abc-1",), "nvidia1 nvidiactl nvidia-uvm dri/renderD128", "GPU-abc-1"),
        (("pci-0000:03:00.0",), "kfd dri/renderD129", None),
        with_cuda(
            ("pci-0000:04:00.0", "GPU-abc-0"), "nvidia0 nvidiactl nvidia-uvm dri/renderD130", "GPU-abc-0"
        ),
    ],
)
async def test_a_job_opens_the_gpus_that_it_was_granted_and_no_other(backend, machine, granted, opens, cuda):
    async with backend.open_sandbox(evolve(POLICY, gpus=granted)) as sandbox:
        assert (await python(sandbox, OPEN_ALL, machine, *NODES)).stdout == f"{opens}\n{cuda}\n"


async def test_a_job_reads_what_sys_says_of_its_own_gpu_only(backend, machine):
    async with backend.open_sandbox(evolve(POLICY, gpus=("pci-0000:03:00.0",))) as sandbox:
        script = 'cd "$1"/sys/class/drm; cat renderD129/device/vendor renderD130/device/vendor || :'
        assert (await sh(sandbox, script, machine)).output == "0x1002"


async def test_an_unknown_gpu_is_refused(backend):
    with pytest.raises(GrantError, match="no GPU GPU-abc-2"):
        async with backend.open_sandbox(evolve(POLICY, gpus=("GPU-abc-2",))):
            pytest.fail("the sandbox opened")


@pytest.mark.parametrize(("without", "level"), [((), "enforced"), (("gpu",), "absent")])
async def test_the_probe_notices_if_one_gpu_brings_others(tier, folder, machine, monkeypatch, without, level):
    devices = tuple(f"{machine}{each}" for each in probe.probing.GPU_DEVICES)
    monkeypatch.setattr(probe.probing, "GPU_DEVICES", devices)
    async with open_linux_backend(folder, tiers=[tier], machine=machine, without=without) as backend:
        assert (await probe.measure(backend)).controls["gpu"].level == level
