"""Between a stream and the user's own repository: sending its branch, and bringing back what landed."""

import os
import tempfile
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

from moorage.model.errors import MoorageError, NotFoundError, UsageError
from moorage.web.client.api import Api
from moorage.web.client.blobs import download, upload
from moorage.web.client.branches import advance
from moorage.web.client.git import Git
from moorage.web.client.histories import History
from moorage.web.client.workspaces import own_folder

Shown = Mapping[str, Any]


def path_of(kind: str, name: object, rest: str = "") -> str:
    """Of a stream or a task."""
    if not (text := str(name)).strip(" .") or "/" in text:
        raise NotFoundError(f"{text!r} names no stream or task; `moorage stream list` shows the streams")
    return f"/{kind}/{quote(text, safe='', errors='replace')}{rest}"


def folder_of(api: Api, stream: Shown) -> str | None:
    """Where it was applied from, if that is still here."""
    return folder if (folder := own_folder(api, stream)) and os.path.isdir(folder) else None


def has_commit(git: Git, commit: str) -> bool:
    return git.attempt("cat-file", "-e", f"{commit}^{{commit}}") is not None


def branch_commit(folder: str, branch: str) -> str:
    git = Git(folder)
    if not os.path.lexists(f"{folder}/.git"):
        raise UsageError(
            f"{folder} is not the top of a git repository, which a stream with no `remote` needs"
        )
    if not (commit := git.attempt("rev-parse", "-q", "--verify", f"refs/heads/{branch}^{{commit}}")):
        from moorage.model.toml_files import nearest

        known = git("for-each-ref", "--format=%(refname:lstrip=2)", "--count=20", "refs/heads").split()
        raise UsageError(f"{folder} has no branch {branch} with a commit; {nearest(branch, known)}")
    if git.is_partial or git("rev-parse", "--is-shallow-repository").strip() == "true":
        raise UsageError(
            f"{folder} has only part of its history; clone it whole, or give the stream a `remote`"
        )
    return commit


def send_branch(
    api: Api, folder: str, branch: str, stream: Shown | None, progress: Callable[[int, int], None]
) -> dict[str, Any] | None:
    """Returns the source for the stream, unless it has that commit, or has landed what the commit lacks."""
    git, commit, theirs = Git(folder), branch_commit(folder, branch), stream["commit"] if stream else ""
    if stream and commit in (theirs, stream["fetched"]):
        return None
    landed = stream and theirs != stream["fetched"]
    if stream and landed and git.attempt("merge-base", "--is-ancestor", theirs, commit) is None:
        if git.attempt("merge-base", "--is-ancestor", commit, theirs) is None:
            api.tell(
                f"the stream goes on without your new commits, since {branch} lacks some that it landed; "
                f"run `moorage stream pull {stream['name']}`, and merge those"
            )
        return None
    with tempfile.TemporaryDirectory(prefix="moorage-stream-") as scratch:
        history = History(api, git, scratch)
        history.pack(os.path.join(folder, git("rev-parse", "--git-common-dir")[:-1]), [commit])
        upload(api, history.sources, progress)
    return {"offer": {"commit": commit, "tars": history.digests}, "replaces": theirs}


def pull(api: Api, folder: str, branch: str, history: Shown) -> None:
    """Nothing is checked out, so nothing runs. Git checks every object first."""
    git = Git(folder)
    if not os.path.lexists(f"{folder}/.git"):
        raise MoorageError(f"{folder} is not the top of a repository; give --to one")
    for digest, tip in history["packs"]:
        if not has_commit(git, tip):
            with tempfile.TemporaryFile() as pack:
                pack.writelines(piece.data for piece in download(api, [(digest, 0)]))
                pack.seek(0)
                git.finish(git.start("index-pack", "--stdin", "--strict", stdin=pack))
    advance(git, branch, history["commit"], "this")
