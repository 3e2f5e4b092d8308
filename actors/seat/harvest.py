"""Taking the files that a job left. The job is dead by now, but everything that it left is suspect."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import trio

from moorage.confinement import workspace
from moorage.confinement.interface import Process
from moorage.model import limits
from moorage.model.files import INLINE_ENTRIES, PATH_LENGTH, Entry, encode_manifest, link_stays_inside
from moorage.model.globs import matcher
from moorage.model.units import format_size
from moorage.runtime.packs import describe

SCANNED_FILES = 4 * limits.FILES

_TOO_LONG = "the list of the files that it left is too long; pack them into an archive, or use $TMPDIR"


class TooMuchOutputError(Exception):
    pass


class Harvest:
    def __init__(self, new_path: Callable[[], Path]) -> None:
        self.files: tuple[Entry, ...] = ()
        self.tree = ""
        self.copies: list[tuple[Path, str, int]] = []
        """Scratch files, each with its hash and size."""
        self._new_path = new_path
        self.made: list[Path] = []

    def gather(self, process: Process, cwd: str, patterns: Sequence[str], disk_bytes: int) -> None:
        """Blocks, in a Trio thread."""
        prefix, wanted = f"{cwd}/" if cwd else "", matcher(patterns or ["."])
        changes = process.changes(SCANNED_FILES)
        listed = sum(workspace.listed_characters(each.path, each.kind, each.source) for each in changes)
        if listed > workspace.LISTED_CHARACTERS:
            raise TooMuchOutputError(_TOO_LONG)
        kept = [
            (path, change)
            for change in changes
            if change.path.startswith(prefix)
            and wanted(path := change.path[len(prefix) :])
            and (change.kind != "link" or link_stays_inside(path, change.source))
        ]
        if any(len(path) > PATH_LENGTH for path, _ in kept):
            raise TooMuchOutputError(f"it left a path of over {PATH_LENGTH:,} characters")
        advice = "name the ones that you want with -o, and use $TMPDIR for the rest"
        if len(kept) > limits.FILES or len(changes) == SCANNED_FILES:
            raise TooMuchOutputError(f"it left more than {limits.FILES:,} files; {advice}")
        # A sparse file or a hard link costs the job no disk, but its copies take their full size.
        most = min(limits.KEPT_BYTES, disk_bytes or limits.KEPT_BYTES)
        if sum(change.size for _, change in kept) > most:
            raise TooMuchOutputError(f"it left more than {format_size(most)} of files; {advice}")
        entries = []
        for path, change in kept:
            trio.from_thread.check_cancelled()
            if change.kind == "file":
                shutil.copyfile(change.source, copy := self._scratch())
                entries.append(Entry(path, "file", *self._keep(copy), change.mode))
            else:
                target = change.source if change.kind == "link" else ""
                entries.append(Entry(path, change.kind, target, 0, change.mode))
        if len(entries) <= INLINE_ENTRIES:
            self.files = tuple(sorted(entries))
        else:
            if len(encoded := encode_manifest(entries)) > limits.MANIFEST_BYTES:
                raise TooMuchOutputError(_TOO_LONG)
            (manifest := self._scratch()).write_bytes(encoded)
            self.tree, _ = self._keep(manifest)

    def _scratch(self) -> Path:
        self.made.append(self._new_path())
        return self.made[-1]

    def _keep(self, path: Path) -> tuple[str, int]:
        digest, size, *_ = describe(path)
        self.copies.append((path, digest, size))
        return digest, size

    def discard(self) -> None:
        for path in self.made:
            path.unlink(missing_ok=True)
