"""The files of a pool that others can reach: its nodes' homes, and their output."""

import os
import tempfile

import pytest
import trio

from moorage.actors.coordinator.pools import commands
from moorage.cli import pool_node
from moorage.model.errors import MoorageError


@pytest.mark.parametrize("make", [os.symlink, os.link, lambda _, path: os.mkfifo(path)])
def test_what_a_job_put_in_place_of_the_output_is_not_read(tmp_path, make):
    (secret := tmp_path / "token").write_text("secret")
    assert trio.run(commands.last_output, str(secret)) == "secret"
    make(secret, output := tmp_path / "big.out")
    assert trio.run(commands.last_output, str(output)) is None


def test_a_node_makes_no_home_where_jobs_could_reach_those_of_other_nodes(tmp_path, monkeypatch):
    (scratch := tmp_path / "shared" / "scratch").mkdir(parents=True)
    (tmp_path / "link").symlink_to("shared")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    for share in scratch, tmp_path / "link":
        with pytest.raises(MoorageError, match="another TMPDIR"), pool_node._scratch_home("p.", [str(share)]):
            pass
    with pool_node._scratch_home("p.", [str(scratch / "data")]) as home:
        assert home.path.parent == scratch


def test_the_sweep_takes_only_the_homes_of_this_users_dead_nodes(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    kept = {"elsewhere", "p.starting", *["p.foreign"] * (os.geteuid() == 0)}
    for name in kept | {"p.dead"}:
        (tmp_path / name / "joined").mkdir(parents=True)
        if name != "p.starting":
            (tmp_path / name / "taken").touch()
        if name == "p.foreign":
            os.chown(tmp_path / name, 65534, 65534)
    (tmp_path / "p.link").symlink_to("elsewhere")
    with pool_node._scratch_home("p.", []) as own, pool_node._scratch_home("p.", []) as live:
        trio.run(pool_node._sweep, own, "p.")
        assert set(os.listdir(tmp_path)) == kept | {"p.link", own.path.name, live.path.name}
