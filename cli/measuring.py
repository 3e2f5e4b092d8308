"""Measuring this machine for `moorage doctor`, beside any node that is running on it."""

import trio

from moorage.confinement.backend import open_backend
from moorage.confinement.probe import measure
from moorage.model.controls import Measurement
from moorage.web.client.home import Home


def measure_here(home: Home) -> Measurement:
    async def run() -> Measurement:
        async with open_backend(home.path / "doctor", private=[home.path]) as backend:
            return await measure(backend)

    home.create()
    with home.lock("doctor.lock"):
        return trio.run(run)
