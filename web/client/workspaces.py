"""From `--dir`, `--repo` and `-i` to the workspace of a charter, and the blobs that it names."""

import hashlib
import os
import re
import socket
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from moorage.model.errors import MoorageError, UsageError
from moorage.model.files import is_within
from moorage.model.presets import presets_for
from moorage.model.remotes import parse_repo
from moorage.runtime import paths
from moorage.runtime.packs import Source
from moorage.web.client.api import Api
from moorage.web.client.blobs import upload
from moorage.web.client.checkouts import read_checkout
from moorage.web.client.git import Config, Git
from moorage.web.client.histories import History
from moorage.web.client.parcels import Members, joined, tar_of, walk, write_parcel


def _machine() -> str:
    """Tells whether a path in a session's origin is one of this machine."""
    own = b""
    with suppress(OSError), open("/etc/machine-id", "rb") as file:
        own = file.read()
    return hashlib.sha256(b"moorage " + own + os.fsencode(socket.gethostname())).hexdigest()[:16]


def origin_of(folder: str) -> dict[str, str]:
    return {"dir": paths.realpath(folder), "machine": _machine()}


def own_folder(api: Api, shown: Mapping[str, Any]) -> str | None:
    """Where a session or a stream came from, if that is here. Another user's does not get to choose one."""
    origin = shown["origin"]
    here = "dir" in origin and origin.get("machine") == _machine()
    return str(origin["dir"]) if here and shown["user"] == api.get("/me")["user"] else None


class Packed(NamedTuple):
    workspace: dict[str, Any]
    origin: dict[str, str]


def send_workspace(
    api: Api,
    folder: str | None,
    repos: Sequence[str] = (),
    inputs: Sequence[str] = (),
    progress: Callable[[int, int], None] | None = None,
) -> Packed:
    if folder is not None and repos:
        raise UsageError("give --dir or --repo, not both; -i adds files to either")
    with tempfile.TemporaryDirectory(prefix="moorage-workspace-") as scratch:
        packing = _Packing(api, scratch)
        packing.fill(folder, repos, inputs)
        upload(api, packing.sources, progress)
    return Packed(packing.workspace, packing.origin)


class _Packing:
    def __init__(self, api: Api, scratch: str) -> None:
        self.workspace: dict[str, Any] = {}
        self.origin: dict[str, str] = {}
        self.sources: list[Source] = []
        self._api = api
        self._scratch = scratch
        self._private = api.home.path.as_posix()

    def fill(self, folder: str | None, repos: Sequence[str], inputs: Sequence[str]) -> None:
        self.workspace["repos"] = [{"url": url, "ref": ref} for url, ref in map(parse_repo, repos)]
        git, config = Git("." if folder is None else self._checked(folder)), Config()
        try:
            config = git.config if folder is not None or repos else []
        except MoorageError:  # Only a repository needs git on this machine.
            if folder is not None and os.path.lexists(f"{folder}/.git"):
                raise
        settings = {name: value for _, name, value in config}
        self.workspace["author"] = os.environ.get("GIT_AUTHOR_NAME") or settings.get("user.name", "")
        self.workspace["email"] = os.environ.get("GIT_AUTHOR_EMAIL") or settings.get("user.email", "")
        added = self._inputs(inputs, git.folder)
        if folder is not None:
            self._add_folder(git, config)
        if added:
            patterns = (re.sub(r"[\\*?\[ ]", r"\\\g<0>", f"/{path}") for path in added if added[path])
            listed = joined((pattern.replace("\n", "?") for pattern in patterns), "\n")
            self.workspace["inputs"] = self._parcel(added, listed)

    def _checked(self, given: str) -> str:
        folder = paths.realpath(given)
        if not (given and os.path.isdir(folder)):
            raise UsageError(f"--dir {given!r} is not a folder; for a URL, use --repo")
        if is_within(folder, self._private):
            raise UsageError(f"--dir {given!r} is in Moorage's own home, which no session may read")
        if os.path.basename(folder) == ".git":
            raise UsageError(f"--dir {given!r} is git's own; name the folder that holds it")
        if is_within(paths.realpath(os.path.expanduser("~")), folder):
            raise UsageError(f"--dir {given!r} holds your whole home folder; name the project's folder")
        return folder

    def _parcel(self, members: Members, *parts: bytes) -> str:
        self.sources.append(write_parcel(f"{self._scratch}/{len(self.sources)}.tar", members, *parts))
        return self.sources[-1].digest

    def _add_folder(self, git: Git, config: Config) -> None:
        history = History(self._api, git, self._scratch)
        skeleton, written, removed, facts, notes = read_checkout(git, config, history, self._private)
        for note in notes:
            self._api.tell(note)
        self.sources += history.sources
        files = self._parcel(written, tar_of(skeleton), joined(removed), joined(filter(written.get, written)))
        self.workspace["folder"] = {**facts, "packs": history.digests, "files": files}
        self.origin = origin_of(git.folder)

    def _inputs(self, inputs: Sequence[str], folder: str) -> dict[str, str | None]:
        members: dict[str, str | None] = {}
        for given in inputs:
            real = paths.realpath(given)
            if not (given and (os.path.isdir(real) or os.path.isfile(real))):
                raise MoorageError(f"the input {given!r} is no file or folder; check the path after -i")
            if is_within(real, self._private):
                raise UsageError(f"the input {given!r} is in Moorage's own home, which no session may read")
            parent, name = os.path.split(paths.abspath(given))
            named = os.path.join(paths.realpath(parent), name)
            bases = (base for base in (paths.abspath(folder), paths.getcwd()) if is_within(named, base))
            place = paths.relpath(named, next(bases, os.path.dirname(named)))
            if ".git" in place.split("/"):
                raise UsageError(f"the input {given!r} is git's own; --dir sends a repository's history")
            members |= walk(real, place, self._private) if os.path.isdir(real) else {place: real}
            self.workspace.setdefault("input_paths", []).append(place)
        return members


def presets_in(folder: str) -> dict[str, str]:
    """Going by the names at its top, and in the folders there."""
    with os.scandir(folder) as listing:
        entries = [
            entry for entry in listing if not entry.name.startswith(".") and entry.name != "node_modules"
        ]
    names = [entry.name for entry in entries]
    for entry in entries:
        with suppress(OSError):
            names += os.listdir(entry.path) if entry.is_dir(follow_symlinks=False) else []
    return presets_for(names)
