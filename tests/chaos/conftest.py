import os
from contextlib import closing

import pytest

from tests.chaos.bed import PROGRAMS, Bed
from tests.commands import need


@pytest.fixture
def means():
    if os.geteuid():
        assert not os.environ.get("CI"), "CI must run these as root"
        pytest.skip("needs root")
    need(*PROGRAMS)


@pytest.fixture
def bed(means, tmp_path, project):
    with closing(Bed(tmp_path, project)) as made:
        yield made
        assert made.stop() == []
