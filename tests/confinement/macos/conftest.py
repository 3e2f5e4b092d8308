import sys

import pytest

from tests.commands import need
from tests.confinement.macos import stand_in
from tests.confinement.tiers import suited

# These cases are shared with the conformance suite, so a mark on one would hold there too.
LONG = ("two_hundred", "past_the_bound", "gigabyte", "tree_deeper", "workspaces_a_locked", "quick_succession")


def pytest_itemcollected(item):
    if any(part in item.name for part in LONG):
        item.add_marker("exhaustive")


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    need("cc")
    return stand_in.build(tmp_path_factory.mktemp("stand-in"))


@pytest.fixture
def stood_in(request, monkeypatch):
    """The folder of the stand-in, which is then in force."""
    if sys.platform != "linux":
        pytest.skip("the stand-in is for Linux")
    stand_in.install(folder := request.getfixturevalue("built"), monkeypatch.setattr)
    return folder


@pytest.fixture
def tier(request):
    """The real thing on a Mac, and else the stand-in."""
    if sys.platform != "darwin":
        request.getfixturevalue("stood_in")
    return suited(request, "seatbelt")
