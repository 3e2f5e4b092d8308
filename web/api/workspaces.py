"""Operations on a session's workspace. Each runs in its seat, and so starts a session that has stopped."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, TypedDict

import trio
from attrs import frozen

from moorage.actors.coordinator.record import sessions
from moorage.actors.coordinator.workspace import pushing
from moorage.actors.coordinator.workspace.inspection import Inspector, Listing
from moorage.model.changes import PATCH_BYTES, Diff
from moorage.model.errors import MoorageError, UsageError
from moorage.web.api.operations import Nothing, Stream, Within, operation
from moorage.web.api.requests import caller, current
from moorage.web.api.sessions import find_session

PUSH_SECONDS = 280
"""Less than a client waits for an answer."""

_BYTES = "application/octet-stream"


async def _inspector(target: str) -> Inspector:
    return _inspector_of(await find_session(target, "read"))


def _inspector_of(row: sessions.Row) -> Inspector:
    has_baseline = not sessions.charter_of(row).workspace.is_empty
    return Inspector(current().coordinator.sessions, caller().user, row["id"], has_baseline=has_baseline)


async def _stream(chunks: AsyncGenerator[bytes, None], filename: str) -> Stream:
    """It waits for the first chunk, so that a command that fails at once gets an answer that says why."""
    first = await anext(chunks, b"")

    async def whole() -> AsyncGenerator[bytes, None]:
        async with aclosing(chunks):
            yield first
            async for data in chunks:
                yield data

    return Stream(whole(), filename=filename)


@operation("GET", "/sessions/<target>/diff", "viewer", stable=True)
async def session_diff(
    target: str, *, path: str = "", patch_bytes: Annotated[int, Within(0, PATCH_BYTES)] = PATCH_BYTES
) -> Diff:
    """All that has changed since the session began, committed or not, or only that at or below `path`."""
    return await (await _inspector(target)).diff(path, patch_bytes)


@operation("GET", "/sessions/<target>/patch", "viewer", media_type=_BYTES, stable=True)
async def session_patch(target: str, *, binary: bool = True) -> Stream:
    """The same changes as a whole patch, for `git apply`."""
    return await _stream((await _inspector(target)).patch(binary=binary), "session.patch")


@operation("GET", "/sessions/<target>/changes", "viewer", media_type=_BYTES)
async def session_changes(target: str, *, whole: bool = False) -> Stream:
    """Each changed file as it began and as it is, for `session pull`. With `whole`, all the others too."""
    return await _stream((await _inspector(target)).changes(whole=whole), "changes")


@operation("GET", "/sessions/<target>/files", "viewer", stable=True)
async def session_files(target: str, *, path: str = "") -> Listing:
    """One folder of the workspace. The default is its top."""
    return await (await _inspector(target)).listing(path)


@operation("GET", "/sessions/<target>/files/content", "viewer", media_type=_BYTES, stable=True)
async def session_file(target: str, *, path: str) -> Stream:
    """One file of the workspace. A link is followed only within it."""
    return await _stream((await _inspector(target)).content(path), path.rpartition("/")[2])


class Needed(TypedDict):
    presets: dict[str, str]
    """Each with the name of the file that calls for it."""


@operation("GET", "/sessions/<target>/presets", "viewer")
async def session_presets(target: str) -> Needed:
    """The network presets that the workspace evidently needs, going by its files' names."""
    return {"presets": await (await _inspector(target)).presets()}


@operation("GET", "/sessions/<target>/commits", "viewer", media_type=_BYTES)
async def session_commits(target: str, *, repo: str = "", known: str = "") -> Stream:
    """A repository's commits, less the history of those `known`, which are ids with commas between."""
    if not re.fullmatch(r"([0-9a-f]{40,64}(,|$)){0,100}", known):
        raise UsageError("known is up to 100 ids of commits, with commas between")
    row = await find_session(target, "read")
    folder = sessions.charter_of(row).workspace.folder_named(repo)
    return await _stream(_inspector_of(row).bundle(folder, known.replace(",", " ").split()), "commits")


@frozen
class NewCommit:
    message: str
    repo: str = ""


@operation("POST", "/sessions/<target>/commits", "operator")
async def commit_in_session(target: str, body: NewCommit) -> Nothing:
    """Commit any work that is in no commit."""
    row = await find_session(target, "drive")
    await _inspector_of(row).commit(sessions.charter_of(row).workspace.folder_named(body.repo), body.message)
    return {}


@operation("POST", "/sessions/<target>/push", "operator", stable=True)
async def push_session(target: str, body: pushing.Push) -> pushing.Pushed:
    """Push the session's HEAD to one branch, with the caller's git login, and perhaps open a pull request."""
    row = await find_session(target, "drive")
    with trio.move_on_after(PUSH_SECONDS):
        return await pushing.push(current().coordinator, _inspector_of(row), row, body)
    raise MoorageError(
        f"the push took more than {PUSH_SECONDS} s; `session pull --branch` brings the commits home"
    )
