"""The folder that a setup fills once, and that later jobs only read."""

import pytest
from attrs import evolve

from moorage.confinement import trees
from moorage.confinement.interface import GrantError
from tests.confinement.jobs import POLICY, give_to_jobs, make_tree, run, sh
from tests.confinement.tiers import open_tier

SETUP = """
    cd "$MOORAGE_PREFIX"; mkdir bin; echo "$MOORAGE_PREFIX" >made-at
    printf '#!/bin/sh\\ncat "%s/made-at"' "$MOORAGE_PREFIX" >bin/date; chmod +x bin/date
"""


def make_prefix(backend, name):
    (backend.prefixes / name).mkdir(mode=0o700)
    return give_to_jobs(backend, backend.prefixes / name)


@pytest.fixture
def prefix(backend):
    yield make_prefix(backend, "one")
    trees.remove(str(backend.prefixes))


async def test_what_a_setup_installs_comes_first_on_path_and_outlasts_a_restart(tier, folder):
    async with open_tier(tier, folder, private=[folder.parent]) as backend:
        prefix = make_prefix(backend, "one")
        async with backend.open_sandbox(evolve(POLICY, prefix=prefix, prefix_writable=True)) as sandbox:
            assert (await sh(sandbox, SETUP)).output == ""
    try:
        async with (
            open_tier(tier, folder, private=[folder.parent]) as backend,
            backend.open_sandbox(evolve(POLICY, prefix=prefix, exec_written=False)) as sandbox,
        ):
            assert (await run(sandbox, "date")).output == sandbox.prefix_path
    finally:
        trees.remove(str(prefix.parent))


async def test_a_job_can_neither_change_its_prefix_nor_read_another(backend, prefix):
    other = give_to_jobs(backend, make_tree(make_prefix(backend, "two"), {"file": "another's"}))
    script = 'cd "$MOORAGE_PREFIX"; touch new || :; chmod 777 . || :; cat ../two/file "$1/file" || :'
    async with backend.open_sandbox(evolve(POLICY, prefix=prefix)) as sandbox:
        assert (await sh(sandbox, script, other)).output == ""
    assert (list(prefix.iterdir()), prefix.stat().st_mode & 0o777) == ([], 0o700)


async def test_with_no_prefix_there_is_no_path_and_no_variable(sandbox):
    assert (sandbox.prefix_path, (await sh(sandbox, "echo ${MOORAGE_PREFIX-none}")).output) == (None, "none")


async def test_a_prefix_must_be_one_of_the_back_ends(backend, prefix, outside):
    (backend.prefixes / "link").symlink_to(outside)
    for path in (outside, backend.prefixes / "..", backend.prefixes / "missing", backend.prefixes / "link"):
        with pytest.raises(GrantError):
            async with backend.open_sandbox(evolve(POLICY, prefix=path)):
                pytest.fail("the sandbox opened")
