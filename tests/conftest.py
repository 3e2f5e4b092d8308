import shutil
import signal
from contextlib import ExitStack, closing

import pytest

from tests.agents.doubles import add_double
from tests.commands import Moorage, Sleeper
from tests.fleets import Fleet
from tests.wine.bed import open_wine


def pytest_configure():
    """Under `nohup` or in the background, the commands under test would inherit ignored signals."""
    if not hasattr(signal, "SIGHUP"):
        return
    for number, usual in (signal.SIGINT, signal.default_int_handler), (signal.SIGHUP, signal.SIG_DFL):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, usual)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A skipped test says what it lacks. pytest-trio drops the reason of one that is skipped as it runs."""
    try:
        return (yield)
    except pytest.skip.Exception as skipped:
        first = skipped if skipped.msg else skipped.__context__
        while isinstance(first, BaseExceptionGroup):
            (first,) = first.exceptions
        assert getattr(first, "msg", ""), "a test that is skipped must say what it lacks"
        raise first from None


@pytest.fixture(scope="session")
def shared_home(tmp_path_factory):
    """One private coordinator for all the tests that leave it as they found it. Its path is awkward."""
    base = tmp_path_factory.mktemp("shared")
    owner = Moorage(base / "a home with spaces ".ljust(200 - len(str(base)), "x"), base)
    yield owner.home
    owner.close()


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def moorage(shared_home, project):
    return Moorage(shared_home, project, config=None)


@pytest.fixture(scope="session")
def double(shared_home):
    """The name of the agent of tests/agents/doubles.py, in the shared home."""
    return add_double(Moorage(shared_home, shared_home.parent, config=None))


@pytest.fixture
def alone(tmp_path, project):
    """A home of the test's own, with nothing running yet."""
    command = Moorage(tmp_path / "home", project)
    yield command
    command.close()


@pytest.fixture
def sleeper():
    return Sleeper()


@pytest.fixture
def new_fleet(tmp_path, project):
    with ExitStack() as stack:

        def make(*flags, name="fleet", **options):
            (tmp_path / name).mkdir(exist_ok=True)
            return stack.enter_context(closing(Fleet(tmp_path / name, project, *flags, **options)))

        yield make


@pytest.fixture(scope="session")
def wine_bed(tmp_path_factory):
    with open_wine(prefix := tmp_path_factory.mktemp("wine")) as bed:
        yield bed
    shutil.rmtree(prefix)


@pytest.fixture
def wine(wine_bed):
    """Name it before `new_fleet`, so that the fleet is closed while the test is still in its network."""
    with wine_bed.network():
        yield wine_bed
