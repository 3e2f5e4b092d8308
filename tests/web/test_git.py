"""Git on the user's machine, in a stranger's repository."""

import pytest

from moorage.model.errors import MoorageError
from moorage.web.client.git import Git
from moorage.web.client.parcels import walk
from tests.sessions.repositories import git, repository, write


@pytest.fixture
def hostile(project, tmp_path):
    repository(project, {"file": "a", ".gitattributes": "* filter=spy"})
    write(project, {"file": "b", ".git/hooks/reference-transaction": f"#!/bin/sh\ntouch {tmp_path}/ran"})
    (project / ".git/hooks/reference-transaction").chmod(0o755)
    for name in "core.fsmonitor", "filter.spy.clean", "hook.spy.command":
        git(project, "config", name, f"touch {tmp_path}/ran; cat")
    git(project, "config", "hook.spy.event", "reference-transaction")
    return Git(str(project))


def test_no_hook_filter_or_monitor_of_a_repository_runs(hostile, tmp_path):
    assert hostile("status", "--porcelain") == " M file\n"
    hostile("branch", "other")
    assert not (tmp_path / "ran").exists()
    assert hostile("config", "hook.spy.enabled") == "false\n"  # Only git 2.54 and later would have run it.


def test_a_filter_that_cannot_be_switched_off_is_refused(hostile, project):
    git(project, "config", "filter.a=b.clean", "cat")
    with pytest.raises(MoorageError, match=r"filter\.a=b\.clean .* rename or remove it"):
        hostile("status")


def test_asking_what_git_tracks_fetches_nothing_that_a_sparse_index_lacks(project, tmp_path):
    repository(project, {"folder/file": "a", ".gitignore": "*.log"})
    git(project, "sparse-checkout", "set", "--cone", "--sparse-index", "nothing")
    tree = git(project, "rev-parse", "HEAD:folder")
    (project / ".git/objects" / tree[:2] / tree[2:]).unlink()
    for name, value in {"url": "/none", "promisor": "true", "uploadpack": f"touch {tmp_path}/ran"}.items():
        git(project, "config", f"remote.origin.{name}", value)
    write(project, {"a.log": ""})
    assert list(walk(str(project), ".", "/none")) == [".gitignore"] and not (tmp_path / "ran").exists()
