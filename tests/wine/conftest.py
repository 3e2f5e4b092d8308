from contextlib import closing

import pytest

from tests.fleets import Fleet


@pytest.fixture(scope="module")
def linux_fleet(wine_bed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with wine_bed.network():
        fleet = Fleet(folder, folder, "--with-node", "--cpus", 2, "--remote-api")
        fleet.cli.prefix[:0] = wine_bed.enter
    with closing(fleet):
        token = fleet.cli("token", "create", "desk").stdout.strip()
        fleet.remote = {"MOORAGE_URL": f"https://127.0.0.1:{fleet.port}", "MOORAGE_TOKEN": token}
        yield fleet


@pytest.fixture
def windows(wine_bed, linux_fleet, tmp_path, project):
    """The Windows `moorage`, pointed at a Linux fleet."""
    command = wine_bed.moorage(tmp_path / "home", project)
    command.env |= linux_fleet.remote
    return command
