"""Reading a workspace, by commands in its seat. Each answer is the agent's to forge, and is bounded."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Literal, TypedDict

import trio

from moorage.actors.coordinator.errands import FailedError, output_of
from moorage.actors.coordinator.sessions import Sessions
from moorage.actors.coordinator.workspace import script
from moorage.model import limits
from moorage.model.changes import (
    LISTED_FILES,
    TRANSFER_BYTES,
    BundleHead,
    Diff,
    ForgedError,
    parse_bundle_head,
    parse_diff,
)
from moorage.model.channels import Run
from moorage.model.errors import MoorageError, NotFoundError, UsageError
from moorage.model.files import is_inside
from moorage.model.presets import SIGNS, presets_for
from moorage.model.units import format_size

SILENT_SECONDS = 240
"""Less than a client waits for an answer."""
ANSWER_BYTES = 16 << 20
MESSAGE_BYTES = 16 << 10

_NOT_FOUND = 44
Kind = Literal["file", "folder", "link", "other"]
_KINDS: dict[bytes, Kind] = {b"f": "file", b"d": "folder", b"l": "link"}


class FolderEntry(TypedDict):
    name: str
    kind: Kind
    size: int


class Listing(TypedDict):
    path: str
    entries: list[FolderEntry]
    """Folders first, and then by name."""
    truncated: bool


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _plain_path(path: str) -> str:
    limits.argument_bytes([path], "the path")
    if (path := path.rstrip("/")) not in ("", ".") and not is_inside(path):
        raise UsageError("a path is relative to the workspace, and has no `..`")
    return "" if path == "." else path


class Inspector:
    def __init__(self, sessions: Sessions, by: str, session: str, *, has_baseline: bool) -> None:
        self._sessions = sessions
        self._by = by
        self._session = session
        self._baseline = "yes" if has_baseline else "no"

    async def output(
        self, text: str, most_bytes: int = TRANSFER_BYTES, *, looking: bool = True
    ) -> AsyncGenerator[bytes, None]:
        run, size = Run(("/bin/sh", "-c", text)), 0
        try:
            async with aclosing(
                output_of(self._sessions, self._by, self._session, run, SILENT_SECONDS, looking=looking)
            ) as it:
                async for data in it:
                    if (size := size + len(data)) > most_bytes:
                        raise MoorageError(
                            f"the session's answer is larger than {format_size(most_bytes)}; "
                            "remove what is not wanted, or list it in .gitignore"
                        )
                    yield data
        except FailedError as error:
            if error.code == _NOT_FOUND:
                raise NotFoundError("the workspace has no such file or folder") from None
            raise

    async def _answer(self, *call: str, name: str = "survey", looking: bool = True) -> bytes:
        with trio.move_on_after(SILENT_SECONDS):
            chunks = self.output(script(name, *call), ANSWER_BYTES, looking=looking)
            return b"".join([data async for data in chunks])
        raise MoorageError(f"the session did not answer within {SILENT_SECONDS} s")

    async def diff(self, path: str, patch_bytes: int) -> Diff:
        wanted = str(patch_bytes and patch_bytes + 1)
        answer = await self._answer("show_diff", self._baseline, wanted, _plain_path(path))
        return await trio.to_thread.run_sync(parse_diff, answer, patch_bytes)

    def patch(self, *, binary: bool) -> AsyncGenerator[bytes, None]:
        return self.output(script("survey", "show_patch", "--binary" if binary else "--patch"))

    def changes(self, *, whole: bool) -> AsyncGenerator[bytes, None]:
        return self.output(script("survey", "show_changes", self._baseline, "whole" if whole else "changed"))

    def content(self, path: str) -> AsyncGenerator[bytes, None]:
        return self.output(script("survey", "show_file", _plain_path(path)))

    def bundle(self, folder: str, known: Sequence[str]) -> AsyncGenerator[bytes, None]:
        return self.output(script("commits", "bundle", folder, *known))

    @asynccontextmanager
    async def open_bundle(
        self, folder: str, known: Sequence[str]
    ) -> AsyncIterator[tuple[BundleHead, AsyncIterator[bytes]]]:
        """Its head, and its pack."""

        async def pack(first: bytes) -> AsyncIterator[bytes]:
            yield first
            async for data in chunks:
                yield data

        async with aclosing(self.bundle(folder, known)) as chunks:
            read = b""
            async for data in chunks:
                if found := parse_bundle_head(read := read + data):
                    break
            else:
                raise ForgedError
            yield found[0], pack(found[1])

    async def commit(self, folder: str, message: str) -> None:
        if not message.strip() or limits.argument_bytes([message], "the message") > MESSAGE_BYTES:
            raise UsageError(f"a commit's message is some text, of at most {format_size(MESSAGE_BYTES)}")
        await self._answer("commit_all", folder, message, name="commits", looking=False)

    async def listing(self, path: str) -> Listing:
        answer = await self._answer("list_folder", path := _plain_path(path), str(LISTED_FILES + 1))
        entries: list[FolderEntry] = []
        for line in answer.split(b"\0", LISTED_FILES + 1)[:-1]:
            if not (match := re.fullmatch(rb"(.) ([0-9]{1,18}) ([^/]{1,255})", line, re.DOTALL)):
                raise ForgedError
            kind = _KINDS.get(match[1], "other")
            entries.append({"name": _text(match[3]), "kind": kind, "size": int(match[2])})
        entries.sort(key=lambda entry: (entry["kind"] != "folder", entry["name"]))
        return {"path": path, "entries": entries[:LISTED_FILES], "truncated": len(entries) > LISTED_FILES}

    async def presets(self) -> dict[str, str]:
        tests = [word for name in SIGNS for word in ("-o", "-name", name)]
        return presets_for(_text(await self._answer("list_names", *tests[1:])).split("\n", len(SIGNS)))
