"""Whatever goes wrong in a driver, the node goes on."""

import pytest

from moorage.actors.node.drivers import Drivers
from moorage.confinement.backend import open_backend
from moorage.confinement.interface import SandboxError
from moorage.model.backlog import Backlog
from moorage.model.guests import Hosting
from moorage.model.messages import Offer
from moorage.model.settings import Settings
from moorage.runtime.supervisor import open_supervisor


async def test_a_driver_that_fails_in_an_unforeseen_way_is_an_obstacle(tmp_path, monkeypatch):
    (docker := tmp_path / "docker").write_text("#!/bin/sh\necho Welcome to our wrapper\n")
    docker.chmod(0o755)
    (tmp_path / "guests/container").mkdir(parents=True)
    sent = []
    async with open_backend(tmp_path / "seats") as backend, open_supervisor() as supervisor:
        if backend.intended.tier != "namespaces":
            pytest.skip("needs user namespaces, without which no engine is looked for")
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.delenv("DOCKER_HOST", raising=False)
        guests = {"container": Hosting(), "vm": Hosting("none")}
        backlog = Backlog(Offer("0", "linux", "x86_64", 1, 1, 1, backend.intended, guests=guests), "")
        drivers = Drivers(tmp_path / "guests", backend, Settings(), supervisor, backlog, sent.append)
        await drivers.sweep()
        with pytest.raises(SandboxError, match="JSONDecodeError"):
            await drivers.discard("session")
        await drivers.measure("container")
    assert "trial of one failed" in sent[0].guests["container"].obstacle
