"""Small files that a policy puts in its sandbox."""

import hashlib
import os

import pytest
from attrs import evolve

from moorage.confinement.interface import FILES_PATH, MAX_FILES_BYTES, GrantError, SandboxError
from tests.confinement.jobs import POLICY, python, sh
from tests.confinement.tiers import open_tier


@pytest.mark.control("net_allowlist")
async def test_every_job_reads_the_files_and_none_can_change_them(backend, sandbox):
    bundle = os.urandom(300_000)
    code = """
        import hashlib
        os.chdir(sys.argv[1])
        assert refused(open, "ca.pem", "a") and refused(os.chmod, "ca.pem", 0o777)
        assert refused(os.unlink, "ca.pem") and refused(open, "new", "w")
        assert refused(os.rename, sys.argv[1], sys.argv[1] + "-moved")
        print(*sorted(os.listdir()), hashlib.sha256(open("ca.pem", "rb").read()).hexdigest())
    """
    async with backend.open_sandbox(evolve(POLICY, files=(("ca.pem", bundle), ("empty", b"")))) as given:
        for _ in range(2):
            result = await python(given, code, given.files_path)
            assert result.output == f"ca.pem empty {hashlib.sha256(bundle).hexdigest()}"
    assert (await sh(sandbox, 'test -e "$1" || echo none', FILES_PATH)).output == "none"


@pytest.mark.control("net_allowlist")
@pytest.mark.any_system
async def test_files_with_a_bad_name_or_too_much_in_them_are_refused(backend):
    bad = [((name, b""),) for name in ("", "..", "../work/a", "a\0", "a" * 256)]
    for files in (*bad, (("a", b""), ("a", b"")), (("a", bytes(MAX_FILES_BYTES + 1)),)):
        with pytest.raises(GrantError):
            async with backend.open_sandbox(evolve(POLICY, files=files)):
                pytest.fail("the sandbox opened")


async def test_a_tier_that_cannot_show_files_says_why(folder):
    async with open_tier("landlock", folder) as backend:
        with pytest.raises(SandboxError, match="takes user namespaces"):
            async with backend.open_sandbox(evolve(POLICY, files=(("a", b""),))):
                pytest.fail("the sandbox opened")
