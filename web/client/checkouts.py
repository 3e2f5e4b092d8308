"""`--dir`: a folder as a new `.git` that holds its history, and the files that differ from that.

Nothing of the user's own `.git` is copied but objects, the names of refs and the list of what to ignore.
"""

import os
import re
import stat
from contextlib import suppress
from typing import NamedTuple

from moorage.model import limits
from moorage.model.errors import MoorageError, UsageError
from moorage.model.files import is_inside, is_within
from moorage.model.remotes import plain_remote
from moorage.runtime import paths
from moorage.web.client.git import Config, Git
from moorage.web.client.histories import History
from moorage.web.client.parcels import Members, joined, walk

_GITLINK = "160000"
_STATUS = "status", "--porcelain=v2", "-z", "-uall", "--no-renames", "--ignore-submodules=all"
_REFS = "for-each-ref", "--format=%(objectname) %(refname) %(symref)"


class Checkout(NamedTuple):
    skeleton: Members
    written: Members
    removed: list[str]
    facts: dict[str, str | bool]
    """For the charter."""
    notes: list[str]


def read_checkout(git: Git, config: Config, history: History, moorage_home: str) -> Checkout:
    if os.path.lexists(f"{git.folder}/.git"):
        return _read_repository(git, config, history, moorage_home)
    patterns, notes, above = _personal_ignores(config), [], [git.folder]
    while not os.path.lexists(f"{above[-1]}/.git") and above[-1] != os.path.dirname(above[-1]):
        above.append(os.path.dirname(above[-1]))
    if os.path.lexists(f"{above[-1]}/.git"):
        notes.append(
            f"only this folder is sent, with no history; for all of its repository, give --dir {above[-1]}"
        )
        files = [f"{above[-1]}/.git/info/exclude", *(f"{folder}/.gitignore" for folder in above[:0:-1])]
        lines = (line for file in files for line in _read(file).splitlines(keepends=True))
        patterns += b"".join(line for line in lines if b"/" not in line.rstrip(b"/\r\n").removeprefix(b"**/"))
    skeleton = _skeleton("ref: refs/heads/main", "sha1", "", patterns)
    return Checkout(skeleton, walk(git.folder, ".", moorage_home), [], {"plain": True}, notes)


def _read(file: str) -> bytes:
    """Not through a link, by which a stranger's repository could have any file sent along."""
    with suppress(OSError):
        if stat.S_ISREG(os.lstat(file).st_mode):
            with open(file, "rb") as stream:
                return stream.read().rstrip(b"\n") + b"\n"
    return b""


def _personal_ignores(config: Config) -> bytes:
    usual = f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/git/ignore"
    named = [value for scope, name, value in config if (scope, name) == ("global", "core.excludesfile")]
    return _read(paths.realpath(os.path.expanduser([usual, *named][-1])))


def _skeleton(head: str, hashes: str, remote: str, patterns: bytes) -> dict[str, str | bytes | None]:
    config = f"[core]\n\trepositoryformatversion = {int(hashes != 'sha1')}\n\tfilemode = true\n"
    if hashes != "sha1":
        config += f"[extensions]\n\tobjectformat = {hashes}\n"
    if remote:
        config += f'[remote "origin"]\n\turl = {remote}\n\tfetch = +refs/heads/*:refs/remotes/origin/*\n'
    folders = dict.fromkeys(f".git/{name}" for name in ("hooks", "objects/pack", "refs/heads", "refs/tags"))
    files = {"HEAD": os.fsencode(f"{head}\n"), "config": config.encode(), "info/exclude": patterns}
    return {**folders, **{f".git/{name}": content for name, content in files.items()}}


def _remote(config: Config) -> tuple[str, str]:
    """The name and the address of `origin`, or else of the first."""
    urls = {m[1]: value for _, name, value in config if (m := re.fullmatch(r"remote\.(.+)\.url", name))}
    name = "origin" if "origin" in urls else next(iter(urls), "origin")
    try:
        return name, plain_remote(urls.get(name, ""), drop_password=True)
    except UsageError:  # A path on this machine, say.
        return name, ""


def _read_repository(git: Git, config: Config, history: History, moorage_home: str) -> Checkout:
    with git.start(f"--work-tree={git.folder}", *_STATUS) as status:
        hashes, common = git("rev-parse", "--show-object-format", "--git-common-dir")[:-1].split("\n", 1)
        common = os.path.join(git.folder, common)
        commit = git.attempt("rev-parse", "-q", "--verify", "HEAD^{commit}") or ""
        branch = git.attempt("symbolic-ref", "-q", "HEAD")
        (remote, url), notes = _remote(config), []
        patterns = _personal_ignores(config) + _read(f"{common}/info/exclude")
        skeleton = _skeleton(f"ref: {branch}" if branch else commit, hashes, url, patterns)
        partial = git.is_partial
        if commit:
            refs = {branch or "HEAD": commit} if partial else _refs(git, remote)
            shallow = [commit] if partial else _read(f"{common}/shallow").decode(errors="replace").split()
            history.pack(common, {commit, *refs.values()}, cut_at=shallow)
            skeleton[".git/packed-refs"] = joined(
                (f"{refs[ref]} {ref}" for ref in refs if ref != "HEAD"), "\n"
            )
            skeleton |= {".git/shallow": joined(shallow, "\n")} if shallow else {}
        if partial:
            notes.append("this is a partial clone, so only its last commit is sent")
        written, removed, nested = _edits(git.folder, git.finish(status), moorage_home)
    if os.path.exists(f"{git.folder}/.gitmodules"):
        listed = git("ls-files", "-s", "-z").split("\0")
        nested += [line.partition("\t")[2] for line in listed if line.startswith(_GITLINK)]
    for path in nested:
        if _is_plainly_in(git.folder, f"{path}/") and os.path.lexists(f"{git.folder}/{path}/.git"):
            written |= walk(f"{git.folder}/{path}", path, moorage_home)
            notes.append(f"{path} is a repository of its own; its files are sent, and not its history")
    if re.search(rb"^[^#\n]*\bfilter=", _read(f"{git.folder}/.gitattributes"), re.MULTILINE):
        notes.append(
            "files in LFS, or behind any filter, go as git stores them; -i PATH sends one as it is here"
        )
    return Checkout(skeleton, written, removed, {"commit": commit, "remote": url}, notes)


def _refs(git: Git, remote: str) -> dict[str, str]:
    """Those that add nothing to HEAD's history, and the remote's default branch."""
    theirs, refs = f"refs/remotes/{remote}/", {}
    listed = git(*_REFS, "--merged=HEAD", "refs/heads", "refs/tags", theirs) + git(*_REFS, f"{theirs}HEAD")
    for line in listed.split("\n")[:-1]:
        commit, name, target = line.split(" ")
        refs[(target or name).replace(theirs, "refs/remotes/origin/", 1)] = commit
    return refs


def _is_plainly_in(folder: str, path: str) -> bool:
    """With no link on the way, whatever a stranger's index claims."""
    parent = os.path.dirname(f"{folder}/{path}")
    return is_inside(path.removesuffix("/")) and paths.realpath(parent) == parent


def _edits(folder: str, status: str, moorage_home: str) -> tuple[dict[str, str | None], list[str], list[str]]:
    """What to write, what to remove first, and the untracked repositories."""
    written: dict[str, str | None] = {}
    removed, nested, lines = [], [], status.split("\0")[:-1]
    if len(lines) > limits.FILES:
        raise MoorageError(f"{folder} has over {limits.FILES:,} files that are not committed; ignore some")
    for line in lines:
        *fields, path = line.split(" ", {"1": 8, "u": 10}.get(line[0], 1))
        source = f"{folder}/{path}"
        if line[0] == "#" or not is_inside(path.removesuffix("/")) or is_within(source, moorage_home):
            continue
        if path.endswith("/"):
            nested.append(path[:-1])
        elif (
            not line.startswith(
                "1 D"
            )  # If it is still here and not ignored, it is listed again as untracked.
            and _is_plainly_in(folder, path)
            and (os.path.islink(source) or os.path.isfile(source))
        ):
            written[path] = source
        elif _GITLINK not in fields:
            removed.append(path)
    return written, removed, nested
