"""For Windows with a real AppContainer, or under Wine (`../test_under_wine.py`) with a stand-in."""

import os
import sys
from pathlib import Path

import pytest

if sys.platform != "win32":
    collect_ignore_glob = ["*.py"]
else:
    from _winapi import CreateJunction

    from moorage.confinement.interface import Policy, Terms
    from moorage.confinement.windows import folders
    from moorage.confinement.windows.backend import open_windows_backend
    from tests.confinement.windows.native import stand_in

    @pytest.fixture
    def tmp_path(tmp_path):
        """Spelt out, since a grant takes no short name."""
        return Path(os.path.realpath(tmp_path))

    @pytest.fixture
    def folder(tmp_path, monkeypatch):
        """Every test runs from an awkward home, and must leave nothing."""
        if stand_in.IS_WINE:
            stand_in.install(monkeypatch.setattr)
        (home := tmp_path / "a hôme, (with) all & sorts").mkdir()
        yield home / "seats"
        assert list(home.glob("seats/*")) == []
        folders.remove(str(home))

    @pytest.fixture
    async def backend(folder):
        async with open_windows_backend(folder, private=[folder.parent]) as opened:
            assert opened.intended.tier == "appcontainer", opened.intended.advice
            yield opened

    @pytest.fixture
    async def sandbox(backend):
        async with backend.open_sandbox(Policy()) as opened:
            yield opened

    @pytest.fixture
    async def lodging(backend):
        async with backend.open_sandbox(Policy(workspace="one")) as sandbox, sandbox.lodge(Terms()) as opened:
            yield opened

    @pytest.fixture
    def windows_script():
        """The command for a script that imports what this process can, in a process of its own."""
        return lambda code: [sys._base_executable, "-c", f"import sys; sys.path[:] = {sys.path!r}\n{code}"]

    @pytest.fixture
    def make_junction():
        return (
            stand_in.link_folder if stand_in.IS_WINE else lambda link, to: CreateJunction(str(to), str(link))
        )
