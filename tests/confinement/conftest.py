import os
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import pytest

from moorage.confinement import trees
from moorage.confinement.interface import Backend, Lodging, Sandbox, Terms
from tests.confinement.jobs import POLICY
from tests.confinement.tenants import LASTING
from tests.confinement.tiers import TIERS, open_tier, suited
from tests.leftovers import leftovers

if sys.platform != "linux":
    collect_ignore = [
        f"test_{name}.py" for name in ("cuda", "gpus", "leaf", "lifecycle", "linux", "lodging_lifecycle")
    ]
if sys.platform == "win32":
    collect_ignore += [
        "macos",
        "test_tools.py",
        "conformance/test_daemon_settings.py",
        "conformance/test_shares.py",
    ]


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "control(name): the case holds wherever that control is not absent")
    config.addinivalue_line("markers", "wants(*features): the case holds in a tier that lacks none of these")
    config.addinivalue_line(
        "markers", "any_system: the case needs no POSIX shell or call, and holds on Windows"
    )


@pytest.fixture(params=TIERS)
def tier(request: pytest.FixtureRequest) -> str:
    return suited(request, request.param)


@pytest.fixture
def outside() -> Iterator[Path]:
    """A folder that any user can reach, so that only a sandbox keeps a job from it."""
    path = tempfile.mkdtemp(prefix="confinement-test-", dir=None if sys.platform == "win32" else "/tmp")
    os.chmod(path, 0o755)
    yield Path(path)
    trees.remove(path)


@pytest.fixture
def folder(tmp_path: Path) -> Iterator[Path]:
    """Every test runs from an awkward home, and must leave nothing."""
    name = "a home, with; all sorts " if sys.platform == "win32" else "a home, with: all sorts "
    home = tmp_path / name.ljust(200 - len(str(tmp_path)), "x")
    home.mkdir(mode=0o700)
    yield home / "seats"
    assert leftovers(home / "seats") == []


@pytest.fixture
async def backend(tier: str, folder: Path) -> AsyncIterator[Backend]:
    async with open_tier(tier, folder, private=[folder.parent]) as opened:
        yield opened


@pytest.fixture
async def sandbox(backend: Backend) -> AsyncIterator[Sandbox]:
    async with backend.open_sandbox(POLICY) as opened:
        yield opened


@pytest.fixture
async def lodging(backend: Backend) -> AsyncIterator[Lodging]:
    async with backend.open_sandbox(LASTING) as sandbox, sandbox.lodge(Terms()) as opened:
        yield opened
