"""What the node's own process has set for itself is not handed on, and it can tell what a job would find."""

import os
import resource

import pytest
from attrs import evolve

from moorage.confinement.interface import Placement, Policy, Tools
from tests.confinement.jobs import POLICY, make_tree, run, sh, stat
from tests.confinement.tiers import open_tier


@pytest.fixture
def as_a_daemon():
    mask, limits = os.umask(0o077), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1] if 0 < limits[1] < 8192 else 8192, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    os.umask(mask)


async def test_a_job_has_an_ordinary_umask_and_limit_on_open_files(tier, folder, as_a_daemon):
    async with open_tier(tier, folder) as backend, backend.open_sandbox(POLICY) as sandbox:
        script = f"umask; ulimit -n; {stat('%a')} . in; test -r /etc/passwd"
        result = await sh(sandbox, script, placements=[Placement("in/link", "link", "x")])
    assert result.output.split() == ["0022", "1024", "755", "755"]


async def test_has_tool_agrees_with_what_a_job_finds(tier, folder, outside):
    programs = ("bin/shown", "bin/plain", "bin/private", "bin/folder/x", "unshown/other")
    make_tree(outside, dict.fromkeys(programs, "#!/bin/sh\n"))
    (outside / "bin/plain").chmod(0o644)
    (outside / "bin/leads-in").symlink_to("shown")
    (outside / "bin/leads-out").symlink_to("../unshown/other")
    tools = Tools((f"{outside}/bin",), (("PATH", f"{outside}/bin:{outside}/unshown:/usr/bin:/bin"),))
    names = ["true", "shown", "leads-in", f"{outside}/bin/shown"]
    names += ["missing", "plain", "private", "folder", "other", "leads-out", ""]
    async with (
        open_tier(tier, folder, private=[outside / "bin/private"]) as backend,
        backend.open_sandbox(evolve(Policy(), tools=tools)) as sandbox,
    ):
        ran = [name for name in names if (await run(sandbox, name)).exit.code == 0]
        assert [name for name in names if backend.has_tool(tools, name)] == ran == names[:4]
