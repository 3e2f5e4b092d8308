"""Turning local paths into entries and manifests, and knowing which content they stand for."""

import os
import stat
from collections.abc import Iterable, Iterator
from typing import cast

from moorage.model import limits
from moorage.model.errors import MoorageError, UsageError
from moorage.model.files import Entry, decode_manifest, encode_manifest, is_small, is_within, overlay
from moorage.model.typed_paths import HEAD_BYTES, mode_by_content
from moorage.runtime import paths, system
from moorage.runtime.packs import Source, describe

OWN_TREES = 8

Mention = tuple[str, bool]


def depth_of(path: str) -> int:
    """How far a normalised relative path climbs."""
    return path.split("/").count("..") if path.startswith("..") else 0


def head_of(file: str) -> bytes:
    with open(file, "rb", buffering=0) as opened:
        return opened.read(HEAD_BYTES)


def mode_of(source: str, status: os.stat_result) -> int:
    """The permissions that a job is to see."""
    if system.NAME != "windows":
        return status.st_mode & 0o777
    return mode_by_content(head_of(source)) if stat.S_ISREG(status.st_mode) else 0o755


class Inputs:
    def __init__(self, folder: str, depth: int, moorage_home: str, *, hashing: bool = True) -> None:
        """A job's inputs are rooted `depth` levels above `folder`, so that `../x` means what it does here."""
        parts = paths.names_in(folder)
        if depth > len(parts):
            raise UsageError("a path climbs above the root of the file system")
        self.cwd = "/".join(parts[len(parts) - depth :])
        self.sources: dict[str, Source] = {}
        self.sent: dict[str, int] = {}
        """Each file as the user would name it, with its size."""
        self.skipped: dict[str, str] = {}
        """With the reason."""
        self.notes: list[str] = []
        self._folder = folder
        self._private = moorage_home
        self._user_home = paths.realpath(os.path.expanduser("~"))
        self._hashing = hashing
        self._shared: set[str] = set()
        self._known: dict[Mention, list[Entry] | str] = {}

    def share(self, asked: Iterable[str], mentions: Iterable[Mention]) -> str:
        """The manifest of what every job gets, or nothing if there is none."""
        entries = [entry for mention in dict.fromkeys(mentions) for entry in self._unasked(*mention)]
        for given in asked:
            source = paths.normpath(os.path.join(self._folder, given))
            if not os.path.exists(source):
                raise MoorageError(f"the input {given!r} does not exist; check the path after -i")
            if is_within(paths.realpath(source), self._private):
                raise UsageError(f"the input {given!r} is in Moorage's own home, which no job may read")
            outside = paths.isabs(given) and not is_within(source, self._folder)
            entries += self._scan(
                source, os.path.basename(source) if outside else paths.relpath(source, self._folder)
            )
        self._shared = {entry.path for entry in entries if entry.kind != "folder"}
        return self._manifest(entries) if entries else ""

    def own(self, mentions: Iterable[Mention]) -> dict[str, list[Entry] | list[str]]:
        """One job's `files` and `trees`."""
        files: list[Entry] = []
        trees: list[str] = []
        for mention in dict.fromkeys(mentions):
            if (known := self._known.get(mention)) is None:
                shared = self._place(mention[0]) in self._shared
                entries = [] if shared else [e for e in self._unasked(*mention) if e.path not in self._shared]
                known = self._known[mention] = entries if is_small(entries) else self._manifest(entries)
            if isinstance(known, str):
                trees.append(known)
            else:
                files += known
        if len(trees) > OWN_TREES:
            listed = (decode_manifest(cast(bytes, self.sources[tree].content)) for tree in trees)
            trees = [self._manifest([entry for entries in listed for entry in entries])]
        found: dict[str, list[Entry] | list[str]] = {"files": overlay(files), "trees": trees}
        return {name: value for name, value in found.items() if value}

    def _manifest(self, entries: list[Entry]) -> str:
        source = describe(encode_manifest(overlay(entries)))
        self.sources[source.digest] = source
        return source.digest

    def _place(self, path: str) -> str:
        return paths.normpath(f"{self.cwd}/{path}") if self.cwd else path

    def _unasked(self, path: str, whole: bool) -> list[Entry]:
        if not whole:
            return [Entry(place, "folder")] if (place := self._place(path)) != "." else []
        source = paths.normpath(f"{self._folder}/{path}")
        real = paths.realpath(source)
        hidden = is_within(real, self._user_home) and real[len(self._user_home) :].startswith("/.")
        if is_within(real, self._private):
            reason = "it is in Moorage's own home"
        elif is_within(self._user_home, real):
            reason = "it holds your whole home folder; if you mean that, add -i"
        elif real != self._folder and is_within(self._folder, real):
            reason = "it holds the current folder, and all beside it; if you mean that, add -i"
        elif hidden and not self._is_at_home_in(real):
            reason = f"it {'is' if real == source else 'is a link to'} {real}; if you mean that, add -i"
        else:
            return self._scan(source, path)
        self.skipped[path] = reason
        self.notes.append(f"{path} is not sent: {reason}")
        return []

    def _is_at_home_in(self, real: str) -> bool:
        """Whether the user works in the very dot-folder of their home that holds `real`."""
        dot_folder = real[len(self._user_home) :].split("/")[1]
        return is_within(self._folder, f"{self._user_home}/{dot_folder}")

    def _scan(self, source: str, path: str) -> list[Entry]:
        try:
            status = os.stat(source)
            if not stat.S_ISDIR(status.st_mode):
                return list(self._file(source, path, status))
            skipped, found = len(self.skipped), list(self._walk(paths.realpath(source), path, status))
            if len(self.skipped) > skipped and all(stat.S_ISDIR(each.st_mode) for *_, each in found):
                self.notes.append(
                    f"{path} is sent empty: git ignores all that is in it; name its files instead"
                )
            return [entry for each in found for entry in self._file(*each)]
        except OSError as error:
            where = paths.relpath(error.filename or source, self._folder)
            raise MoorageError(f"cannot read the input {where!r}: {error.strerror}") from None

    def _walk(self, top: str, path: str, status: os.stat_result) -> Iterator[tuple[str, str, os.stat_result]]:
        from moorage.web.client.ignores import Ignores

        ignores, count = Ignores(top), 0
        yield top, path, status
        pending = [(top, "" if path == "." else f"{path}/", ignores.inherited)]
        while pending:
            folder, prefix, rules = pending.pop()
            rules = ignores.within(folder, rules)
            with os.scandir(folder) as listing:
                found = sorted(listing, key=lambda entry: entry.name)
            for entry in found:
                name, is_folder = prefix + entry.name, entry.is_dir(follow_symlinks=False)
                source = paths.slashed(entry.path)
                if source == self._private:
                    self.skipped[name] = "it is Moorage's own home"
                elif entry.name == ".git":
                    self.skipped[name] = "git's own; send it with -i .git"
                elif ignores.ignores(rules, source, is_folder):
                    self.skipped[name] = "git ignores it"
                elif paths.is_junction(entry):
                    self.skipped[name] = "it is a junction; send what it leads to with -i"
                    self.notes.append(f"{name} is not sent: {self.skipped[name]}")
                else:
                    if (count := count + 1) > limits.FILES:
                        raise MoorageError(
                            f"{path!r} holds more than {limits.FILES:,} files; send a part, or an archive"
                        )
                    yield source, name, entry.stat(follow_symlinks=False)
                    if is_folder:
                        pending.append((source, f"{name}/", rules))

    def _file(self, source: str, path: str, status: os.stat_result) -> Iterator[Entry]:
        place, mode = self._place(path), mode_of(source, status)
        if stat.S_ISDIR(status.st_mode):
            if place != ".":
                yield Entry(place, "folder", mode=mode)
        elif stat.S_ISLNK(status.st_mode):
            self.sent[path] = 0
            yield Entry(place, "link", paths.slashed(os.readlink(source)))
        elif stat.S_ISREG(status.st_mode):
            content = describe(source) if self._hashing else Source("0" * 64, status.st_size, source)
            self.sources[content.digest], self.sent[path] = content, content.size
            yield Entry(place, "file", content.digest, content.size, mode)
        else:
            self.skipped[path] = "it is a device, a pipe or a socket"
