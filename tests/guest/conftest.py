import os

import pytest

from tests.commands import need
from tests.guest.image import MACHINES, PYTHON, Image, cached_image


@pytest.fixture(scope="session")
def image() -> Image:
    architecture = os.environ.get("GUEST_ARCH", "amd64")
    need(f"qemu-system-{MACHINES[architecture]}", "mmdebstrap", "ssh", PYTHON)
    return cached_image(architecture)
