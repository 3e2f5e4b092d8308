"""A real NVIDIA GPU, where the machine has one."""

import glob

import pytest
from attrs import evolve

from moorage.confinement.probe import measure
from tests.confinement.jobs import POLICY, python

pytestmark = pytest.mark.skipif(not glob.glob("/dev/nvidia[0-9]*"), reason="needs an NVIDIA GPU")

# For each device that CUDA sees: fill four bytes of its memory, and read them back.
USE_ALL = """
    from ctypes import CDLL, byref, c_int, c_size_t, c_void_p
    try:
        cuda = CDLL("libcuda.so.1")
    except OSError as error:
        sys.exit(str(error))
    count, value, context, memory = c_int(), c_int(), c_void_p(), c_void_p()
    if failure := cuda.cuInit(0):
        sys.exit(f"cuInit failed with {failure}")
    cuda.cuDeviceGetCount(byref(count))
    for device in range(count.value):
        assert not cuda.cuDevicePrimaryCtxRetain(byref(context), device)
        assert not cuda.cuCtxSetCurrent(context)
        assert not cuda.cuMemAlloc_v2(byref(memory), c_size_t(4))
        assert not cuda.cuMemsetD32_v2(memory, 42, c_size_t(1))
        assert not cuda.cuMemcpyDtoH_v2(byref(value), memory, c_size_t(4))
        print(value.value)
"""


@pytest.mark.wants("CUDA")
async def test_cuda_uses_the_granted_gpu_and_finds_none_without_a_grant(backend, sandbox):
    assert (await python(sandbox, USE_ALL)).stdout == ""
    async with backend.open_sandbox(evolve(POLICY, gpus=(backend.gpus[0].id,))) as granted:
        assert (await python(granted, USE_ALL)).output == "42"


async def test_the_probe_sees_the_gpu_control_hold(backend):
    found = (await measure(backend)).controls["gpu"]
    assert found.level == "enforced", found
