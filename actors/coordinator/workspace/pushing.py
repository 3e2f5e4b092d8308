"""`session push`: one branch goes from the seat to a git server by way of a deputy, and so does `--pr`."""

import time
from collections.abc import AsyncIterator
from functools import partial
from typing import TypedDict

from attrs import evolve, frozen

from moorage.actors.coordinator.furnishing import login_command
from moorage.actors.coordinator.record import ledger, logins, sessions
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.tree import Coordinator
from moorage.actors.coordinator.workspace.deputies import REFUSED, Answer, Deputy, Errand
from moorage.actors.coordinator.workspace.inspection import Inspector
from moorage.model import github
from moorage.model.changes import BundleHead
from moorage.model.errors import FieldError, MoorageError
from moorage.model.github import PullRequest
from moorage.model.logins import GitLogin
from moorage.model.remotes import check_branch, plain_remote

_DEFAULT_BRANCH, _NEEDS_HISTORY, _BEHIND = 10, 11, 12


@frozen
class Push:
    branch: str
    repo: str = ""
    """Its folder, where the session has several."""
    remote: str = ""
    """In place of the address that the repository came from."""
    commit: str = ""
    """The message of a commit to be made first, of any work that is in none."""
    force: bool = False
    allow_default_branch: bool = False
    pull_request: PullRequest | None = None


class Pushed(TypedDict):
    remote: str
    branch: str
    commit: str
    pull_request: str | None
    """Its address."""


async def push(coordinator: Coordinator, inspector: Inspector, row: sessions.Row, order: Push) -> Pushed:
    workspace, user, session = sessions.charter_of(row).workspace, row["user"], row["id"]
    folder = workspace.folder_named(order.repo)
    check_branch(order.branch)
    if not (url := plain_remote(order.remote) if order.remote else workspace.remotes[folder]):
        raise FieldError(
            "remote", "the session did not come from a repository on a server; give --remote URL"
        )
    login = await coordinator.record.read(lambda db: logins.for_git(db, coordinator.vault, user, url))
    if login is None:
        raise MoorageError(f"you have no login for {url}; store one with `{login_command(url)}`")
    if request := order.pull_request:
        github.check_request(login, url, request)
    if order.commit:
        await inspector.commit(folder, order.commit)
    pusher = _Pusher(coordinator, inspector, row, folder, url, login, order)
    commit, answer = await pusher.attempt(thin=url == workspace.remotes[folder])
    if answer.code == _NEEDS_HISTORY:
        commit, answer = await pusher.attempt(thin=False)
    if answer.code:
        raise MoorageError(_explain(answer, url, order.branch))
    facts = {
        "session": session,
        "remote": url,
        "branch": order.branch,
        "commit": commit,
        "force": order.force,
    }
    await coordinator.record.write(lambda db: ledger.note(db, time.time(), "session.pushed", user, **facts))
    try:
        address = await pusher.request_pull(request, answer.stdout.strip()) if request else None
    except MoorageError as error:
        raise MoorageError(f"{order.branch} was pushed, but there is no pull request: {error}") from None
    return {"remote": url, "branch": order.branch, "commit": commit, "pull_request": address}


def _explain(answer: Answer, url: str, branch: str) -> str:
    said = answer.stderr.strip()[-2000:]
    return {
        _DEFAULT_BRANCH: f"{branch} is the default branch; name another, or add --allow-default-branch",
        _BEHIND: f"{branch} on the server has commits that the session lacks; name another, or add --force",
        REFUSED: f"the server refused your login for a push; store another with `{login_command(url)}`",
    }.get(answer.code, f"the push to {url} failed:\n{said}")


async def _once(data: bytes) -> AsyncIterator[bytes]:
    yield data


@frozen
class _Pusher:
    coordinator: Coordinator
    inspector: Inspector
    row: sessions.Row
    folder: str
    url: str
    login: GitLogin
    order: Push

    async def _run(self, errand: Errand, stdin: AsyncIterator[bytes], kind: str, **facts: object) -> Answer:
        """The ledger has the attempt before it is made, so it has it whatever becomes of the coordinator."""
        user, session = self.row["user"], self.row["id"]
        facts |= {"session": session, "remote": self.url, "branch": self.order.branch}

        def note(db: Db, now: float, batch: str) -> None:
            ledger.note(db, now, kind, user, batch=batch, **facts)

        node = (await self.coordinator.record.read(partial(sessions.get, session=session)))["node"]
        return await Deputy(self.coordinator, user, node, self.url).run(errand, stdin, note)

    async def attempt(self, *, thin: bool) -> tuple[str, Answer]:
        """If `thin`, the seat leaves out what the server had when it was last asked."""
        order = self.order
        async with self.inspector.open_bundle(self.folder, ["origin"] if thin else []) as (head, pack):
            _demand_committed(head)
            env = {
                "URL": self.url,
                "USERNAME": self.login.username,
                "BRANCH": order.branch,
                "COMMIT": head.commit,
                "BASES": " ".join(head.bases),
                "SHALLOW": " ".join(head.shallow),
                "FORCE": "+" if order.force else "",
                "ALLOW_DEFAULT": "yes" if order.allow_default_branch else "no",
            }
            errand = Errand(f"session push {self.row['id']}", ("push.sh",), env, "git", self.url)
            facts = {"commit": head.commit, "force": order.force}
            return head.commit, await self._run(errand, pack, "session.pushing", **facts)

    async def request_pull(self, request: PullRequest, default_branch: str) -> str:
        """One that is open already will do, so that the same command can be given again."""
        branch = self.order.branch
        if not (base := request.base or default_branch):
            raise MoorageError("the repository has no default branch; give --base")
        request = evolve(request, title=request.title or self.row["title"] or branch, base=base)
        env, body = github.request_for(self.login, self.url, branch, request, found_if="open")
        call = "server.sh", "request_pull", "-"
        errand = Errand(f"session push {self.row['id']} --pr", call, env, "curl", env["URL"])
        answer = await self._run(errand, _once(body), "session.requesting_pull")
        if answer.code:
            raise MoorageError(answer.stderr.strip()[-500:])
        return github.address_in(answer.stdout)


def _demand_committed(head: BundleHead) -> None:
    if head.uncommitted:
        raise MoorageError(f"{head.uncommitted}; add --commit MESSAGE, or have the agent commit")
