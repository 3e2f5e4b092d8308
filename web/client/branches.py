"""`session pull --branch`: a session's commits as a local branch. Nothing is checked out, so nothing runs."""

import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from typing import IO

from moorage.model.changes import TRANSFER_BYTES, BundleHead, ForgedError, parse_bundle_head
from moorage.model.errors import MoorageError
from moorage.model.units import format_size
from moorage.web.client.git import Git
from moorage.web.client.pulling import is_vacant

KNOWN_COMMITS = 50


def pull_branch(
    folder: str, name: str, start: str, fetch: Callable[[Sequence[str]], Iterable[bytes]]
) -> BundleHead:
    """`start` is the commit that the session began with, if known. `fetch` is given commits that are here."""
    git, vacant, known = Git(folder), is_vacant(folder), list[str]()
    if not vacant:
        if not os.path.lexists(f"{folder}/.git"):
            raise MoorageError(f"{folder} is not the top of a repository; give --to one, or an empty folder")
        known = git(
            "for-each-ref", "--format=%(objectname)", "--sort=-committerdate", f"--count={KNOWN_COMMITS}"
        ).split()
        known += [start] if start and git.attempt("cat-file", "-e", start) is not None else []
    with tempfile.TemporaryFile() as pack:
        head = _spool(fetch(known), pack)
        if head.shallow:
            raise MoorageError(
                "the session has only part of the history; pull to the clone that it came from"
            )
        if vacant:
            os.makedirs(folder, exist_ok=True)
            git("init", "-q", f"--object-format={'sha1' if len(head.commit) == 40 else 'sha256'}")
        # Checks each object, and so refuses a tree with `.git` or `..`, before any is stored.
        git.finish(git.start("index-pack", "--stdin", "--strict", stdin=pack))
    advance(git, name, head.commit, "the session", vacant=vacant)
    return head


def advance(git: Git, name: str, commit: str, source: str, *, vacant: bool = False) -> None:
    """Make the branch, or move it forward. `vacant` says that the repository was made just now."""
    git("rev-list", "--objects", "--quiet", f"{commit}^{{commit}}", "--not", "--all")
    old = git.attempt("rev-parse", "-q", "--verify", f"refs/heads/{name}")
    if old and git.attempt("merge-base", "--is-ancestor", old, commit) is None:
        raise MoorageError(f"the branch {name} here has commits that {source} lacks; name another")
    if old == commit:
        return
    # Git would let one with no commit be made under HEAD, and every file would then be staged as deleted.
    if git.attempt("symbolic-ref", "-q", "HEAD") == f"refs/heads/{name}":
        if not vacant:
            raise MoorageError(f"the branch {name} is checked out here; name another, and merge that")
        git("symbolic-ref", "HEAD", f"refs/heads/{name}-unborn")
    git("branch", "--force", "--no-track", name, commit)  # It refuses one that another worktree has.


def _spool(chunks: Iterable[bytes], pack: IO[bytes]) -> BundleHead:
    read, found = b"", None
    for data in chunks:
        if found is None and (found := parse_bundle_head(read := read + data)):
            data = found[1]
        if found is not None:
            pack.write(data)
        if pack.tell() > TRANSFER_BYTES:
            raise ForgedError(f"is larger than {format_size(TRANSFER_BYTES)}")
    if found is None:
        raise ForgedError
    pack.seek(0)
    return found[0]
