"""The operations of a real coordinator, against its own description. Scripts stand in for Slurm."""

from contextlib import closing

from tests.commands import eventually
from tests.fleets import Fleet
from tests.web.described import Described


def test_a_pool_is_tried_defined_and_told_of_and_its_commands_are_for_admins_alone(tmp_path, project):
    def install(name, text):
        (path / name).write_text(f"#!/bin/sh\n{text}\n")
        (path / name).chmod(0o755)

    (path := tmp_path / "bin").mkdir()
    body = {"name": "big", "seconds": 3600, "prepare": "export KEY=1", "sbatch": ["--qos=low"]}
    with closing(Fleet(tmp_path, project, prefix=("env", f"PATH={path}"))) as fleet:
        api = Described(fleet.cli.home)
        assert "sbatch is not on the coordinator's PATH" in api("add_pool", body=body, status=409)["error"]
        install("sbatch", "echo 'sbatch: error: Invalid qos' >&2; exit 1")
        assert "sbatch: error: Invalid qos" in api("add_pool", body=body, status=409)["error"]
        assert api("list_pools") == {"pools": []}

        install("sbatch", "[ $1 = --test-only ] || { echo 'over the limit' >&2; exit 1; }")
        for name in "squeue", "scancel":
            install(name, "")
        assert api("add_pool", body=body) == api("add_pool", body=body)
        assert "--replace changes it" in api("add_pool", body=body | {"cpus": 2}, status=409)["error"]
        assert api("add_pool", body=body | {"cpus": 2}, replace=1)["cpus"] == 2
        token = api("create_token", body={"name": "eye", "scope": "viewer"})["token"]
        for shown, expected in (None, ("export KEY=1", ["--qos=low"])), (token, ("", [])):
            found = api("show_pool", "big", token=shown)
            assert (found["prepare"], found["sbatch"]) == expected

        batch = fleet.cli.detach("run", "true")
        eventually(lambda: api("overview")["pools"][0]["failing"])
        assert '`sbatch` said "over the limit"' in fleet.cli("why", batch).stdout
        api("pause_pool", "big")
        assert "it was paused by owner" in api("explain", batch)["pools"][0]["reason"]
        api("cancel", batch)
        api("resume_pool", "big")
        assert [(each["state"], each["detail"]) for each in api("list_pools")["pools"]] == [("active", "")]
        api("remove_pool", "big")
        assert "there is no pool named 'big'" in api("show_pool", "big", status=404)["error"]
        assert api("list_pools") == {"pools": []}


def test_a_failing_scancel_is_shown(tmp_path, project):
    (path := tmp_path / "bin").mkdir()
    for name, text in {
        "sbatch": "echo 7",
        "squeue": 'echo "${5#--name=}|7|PENDING|1:00||Priority"',
        "scancel": "[ $1 = --version ] || { echo 'Access denied' >&2; exit 1; }",
    }.items():
        (path / name).write_text(f"#!/bin/sh\n{text}\n")
        (path / name).chmod(0o755)
    with closing(Fleet(tmp_path, project, prefix=("env", f"PATH={path}"))) as fleet:
        api = Described(fleet.cli.home)
        api("add_pool", body={"name": "big", "seconds": 3600})
        fleet.cli.detach("run", "true")
        eventually(lambda: api("show_pool", "big")["queued"])
        api("remove_pool", "big")
        eventually(lambda: any(each["failing"] for each in api("list_pools")["pools"]))
        assert (
            'job 7 is not cancelled yet: `scancel` said "Access denied"' in fleet.cli("pool", "list").stdout
        )
