"""A waiting client, through an outage far longer than a trial has time for."""

from contextlib import closing

from moorage.web.client import api, batches
from moorage.web.client.home import Home
from moorage.web.client.results import read_log


def test_one_who_waits_for_results_also_waits_to_download_them(new_fleet, monkeypatch):
    fleet = new_fleet("--with-node")
    batch = fleet.cli.detach("run", "head", "-c", 100_000, "/dev/zero")
    monkeypatch.setattr(api, "PATIENCE_SECONDS", 0)
    # It says that it is waiting only after a second, long past its patience.
    with closing(api.Api(Home(fleet.cli.home), None, None, lambda _: fleet.coordinator.start())) as client:
        (row,) = [row for page in batches.pages(client, batch) for row in page["results"]]
        fleet.coordinator.kill()
        assert b"".join(read_log(client, row, "stdout")) == bytes(100_000)
