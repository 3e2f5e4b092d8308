"""The folder that a pull writes to. No link is followed in it, and it gets all of a pull or nothing."""

import os
import shutil
import stat
import unicodedata
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import cache

from moorage.model.changes import PATH_BYTES, Version
from moorage.model.errors import MoorageError
from moorage.model.files import is_within, parents
from moorage.model.merging import Local, Side, unsafe
from moorage.model.names import Spelling
from moorage.runtime import paths, system
from moorage.runtime.files import new_folder
from moorage.runtime.packs import describe
from moorage.web.client import links, repositories
from moorage.web.client.inputs import mode_of


class Destination:
    def __init__(self, folder: str, moorage_home: str, received: Callable[[str], str]) -> None:
        """`received` gives the path of a content that came from the session."""
        self._folder = folder
        self._private = moorage_home
        self._received = received
        self._seen: dict[str, tuple[Local, object]] = {}
        self._local: dict[str, str] = {}

    def file_of(self, content: str) -> str:
        return path if os.path.exists(path := self._received(content)) else self._local[content]

    def _status(self, path: str) -> os.stat_result | None:
        try:
            for parent in reversed(list(parents(path))):
                if not stat.S_ISDIR(os.lstat(f"{self._folder}/{parent}").st_mode):
                    return None
            return os.lstat(f"{self._folder}/{path}")
        except FileNotFoundError:
            return None

    def _stamp(self, path: str) -> object:
        status = self._status(path)
        if status is None or stat.S_ISDIR(status.st_mode):
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size, status.st_mode

    def look(self, path: str) -> Local:
        if path not in self._seen:
            stamp, status, found = self._stamp(path), self._status(path), None
            if status is not None and not stat.S_ISDIR(status.st_mode):
                found = self._version(f"{self._folder}/{path}", status)
            self._seen[path] = found, stamp
        return self._seen[path][0]

    def _version(self, file: str, status: os.stat_result) -> Local:
        if stat.S_ISLNK(status.st_mode):
            return Version("link", describe(os.fsencode(os.readlink(file))).digest)
        if not stat.S_ISREG(status.st_mode):
            return "other"
        self._local[content := describe(file).digest] = file
        return Version("program" if mode_of(file, status) & stat.S_IXUSR else "file", content)

    def _target(self, link: Version) -> str:
        with open(self.file_of(link.content), "rb") as file:
            return os.fsdecode(file.read(PATH_BYTES))

    def objections(self, theirs: Side) -> dict[str, str]:
        """The paths that are not to be touched, each with the reason."""
        found = {path: why for path in theirs if (why := unsafe(path))}
        if system.NAME != "linux":
            found = _unspellable(theirs) | found
        safe = [path for path in theirs if path not in found]
        bare = repositories.Repositories(self._folder)
        bare.expect(filter(theirs.get, safe))
        is_in_repository = cache(bare.hold)
        is_harmless = links.Links(self._folder, self._private).is_harmless
        for path in safe:
            if is_within(f"{self._folder}/{path}", self._private):
                found[path] = "it is in Moorage's own home"
            elif is_in_repository(path.rpartition("/")[0]):
                found[path] = repositories.WHY
            elif (new := theirs[path]) and new.mode == "link" and not is_harmless(path, self._target(new)):
                found[path] = links.WHY
        return found

    def aliases(self, changes: Side, theirs: Side) -> dict[str, str]:
        """Deletions that would take with them a file that is to stay, as where case is ignored."""

        def folded(path: str) -> str:
            return unicodedata.normalize("NFD", path).casefold()

        staying = {folded(path): path for path in theirs if theirs[path] and path not in changes}
        return {
            path: f"this file system takes it for {other}; rename it yourself"
            for path in changes
            if not changes[path] and (other := staying.get(folded(path)))
            if self._stamp(path) == self._stamp(other)
        }

    def obstacles(self, changes: Side) -> dict[str, str]:
        """Where a file and a folder would need the same name."""
        found = {}
        for path in filter(changes.get, changes):
            for parent in parents(path):
                if changes[parent] if parent in changes else self.look(parent):
                    found[path] = f"{parent} is a file or a link, and not a folder"
            if (status := self._status(path)) and stat.S_ISDIR(status.st_mode):
                for folder, folders, files in os.walk(f"{self._folder}/{path}"):
                    linked = [name for name in folders if os.path.islink(f"{folder}/{name}")]
                    inside = (paths.relpath(f"{folder}/{name}", self._folder) for name in files + linked)
                    if any(changes.get(each, True) for each in inside):
                        found[path] = "it is a folder here, with files in it"
        return found

    def write(self, changes: Side) -> None:
        """All is drafted first. Then each step is a rename, which is undone if a later one fails."""
        os.makedirs(self._folder, exist_ok=True)
        stage, path = new_folder(self._folder, ".moorage-pull-"), ""
        drafts = {path: f"{stage}/{number}" for number, path in enumerate(changes)}
        try:
            with ExitStack() as undo:
                for path, version in changes.items():
                    if version:
                        self._draft(path, version, drafts[path])
                for path in changes:
                    if self._stamp(path) != self._seen[path][1]:
                        raise MoorageError(
                            f"{path} changed during the pull, so nothing was written; try again"
                        )
                for path in sorted(changes, key=lambda path: _order(changes, path)):
                    self._put(path, drafts[path], changes[path], undo)
                undo.pop_all()
        except OSError as error:
            raise MoorageError(f"cannot write {path}: {error.strerror}; nothing was changed") from None
        finally:
            shutil.rmtree(stage, ignore_errors=True)
        for path in changes:
            for parent in () if changes[path] else parents(path):
                with suppress(OSError):
                    os.rmdir(f"{self._folder}/{parent}")

    def _draft(self, path: str, version: Version, draft: str) -> None:
        if version.mode == "link":
            return os.symlink(self._target(version), draft)
        os.close(os.open(draft, os.O_CREAT | os.O_EXCL, 0o777 if version.mode == "program" else 0o666))
        shutil.copyfile(self.file_of(version.content), draft)
        if (status := self._status(path)) and stat.S_ISREG(status.st_mode):
            mode = status.st_mode & 0o777
            if bool(mode & stat.S_IXUSR) != (version.mode == "program"):
                mode = mode & 0o666 | ((mode & 0o444) >> 2 if version.mode == "program" else 0)
            system.sync_path(draft)  # It may hold the only copy of the user's own edits.
            os.chmod(draft, mode)

    def _put(self, path: str, draft: str, version: Version | None, undo: ExitStack) -> None:
        file, old = f"{self._folder}/{path}", f"{draft}.old"
        for parent in (f"{self._folder}/{parent}" for parent in reversed(list(parents(path)))):
            if not os.path.lexists(parent):
                os.mkdir(parent)
                undo.callback(os.rmdir, parent)
            elif os.path.islink(parent):  # Under another spelling, where the file system ignores case.
                raise MoorageError(f"{path} lies beneath a link, so nothing was written")
        if version is None or (os.path.isdir(file) and not os.path.islink(file)):
            os.rename(file, old)
        elif self._seen[path][0] is None and os.path.lexists(file):
            raise MoorageError(f"this file system takes {path} for another file, so nothing was written")
        elif os.path.lexists(file):
            try:
                os.link(file, old, follow_symlinks=False)
            except OSError:
                shutil.copy2(file, old, follow_symlinks=False)
        if version is not None:
            system.replace(draft, file)
        if os.path.lexists(old):
            undo.callback(system.replace, old, file)
        if version is not None and self._seen[path][0] is None:
            undo.callback(os.unlink, file)


def _unspellable(theirs: Side) -> dict[str, str]:
    """A deletion clashes with nothing: it may be half of a change of case."""
    spelling, found = Spelling(system.NAME), {}
    for path, version in theirs.items():
        spelt = spelling.of(path, version.mode) if version else Spelling(system.NAME).of(path, "file")
        if spelt.why:
            found[path] = f"{spelt.why}; rename it in the session"
    return found


def _order(changes: Mapping[str, Version | None], path: str) -> int:
    """Deletions make room, and links go last, so that nothing is written through a new one."""
    return 0 if (version := changes[path]) is None else 2 if version.mode == "link" else 1
