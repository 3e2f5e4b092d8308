"""Run the tests of `native/` in Windows' CPython under Wine. It has a stand-in for the AppContainer."""

import re
import sys
from pathlib import Path

import pytest

from tests.commands import ROOT
from tests.wine.bed import windows_path

HERE = Path(__file__).parent
IN_CI = ("job_objects", "probe", "jobs", "relay")

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Wine's bed is for Linux")]


def each_file():
    for path in sorted(HERE.glob("native/test_*.py")):
        name = path.stem.removeprefix("test_")
        yield pytest.param(path, id=name, marks=() if name in IN_CI else pytest.mark.exhaustive)


@pytest.mark.parametrize("path", list(each_file()))
def test_on_windows(wine, tmp_path, path):
    runner, packages = HERE / "inside.py", Path(pytest.__file__).parents[1]
    options = f"--confcutdir={windows_path(path.parent)}", f"--basetemp={windows_path(tmp_path / 't')}"
    done = wine.python(*map(windows_path, (runner, packages, path)), *options, "-q", cwd=ROOT, code=None)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"\n\d+ passed in ", done.stdout), done.stdout
