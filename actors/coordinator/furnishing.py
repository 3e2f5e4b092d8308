"""From what a user asked for to the steps that prepare a session's workspace."""

import re
from base64 import b64encode
from collections.abc import Sequence
from urllib.parse import urlsplit

from moorage.actors.coordinator.record import logins
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.vault import Vault
from moorage.actors.coordinator.workspace import script
from moorage.model.credentials import Route
from moorage.model.sessions import Charter, Step
from moorage.model.snapshots import beginning
from moorage.model.workspace import Workspace

AUTHOR, EMAIL = "Moorage", "session@moorage.invalid"
"""For one whose git has no user.name and user.email."""


def steps_for(charter: Charter, filling: Sequence[Step] = ()) -> list[Step]:
    """`filling` is for a workspace that comes from neither a folder nor a clone."""
    workspace, steps = charter.workspace, [] if charter.spec.seat == "host" else [beginning()]
    identity = identity_of(workspace)
    steps += filling
    if folder := workspace.folder:
        steps += [Step("--dir", "exec tar -xmf -", stdin=pack) for pack in folder.packs]
        unpack = script("furnish", "unpack_plain" if folder.plain else "unpack_repository", folder.commit)
        steps.append(Step("--dir", unpack, stdin=folder.files, env=identity))
    for repo, place in zip(workspace.repos, workspace.remotes, strict=False):
        refused = (
            "there is no such repository, or the server refused the login; store one with "
            f"`{login_command(repo.url)}`, and resume the session"
        )
        clone = script("furnish", "clone", _seen_as(repo.url), place, repo.ref, refused)
        steps.append(Step(f"--repo {repo.url}", clone, env=identity))
    if workspace.inputs:
        unpack = script("furnish", "unpack_inputs", *workspace.input_paths)
        steps.append(Step("-i", unpack, stdin=workspace.inputs))
    if charter.setup:
        text = script("furnish", "set_up") + ' "$MOORAGE_SETUP"'  # It alone may be as long as an argument.
        steps.append(Step("--setup", text, charter.setup_net, env={"MOORAGE_SETUP": charter.setup}))
    return steps


def login_command(url: str) -> str:
    parts = urlsplit(url)
    provider = {"github.com": "github", "gitlab.com": "gitlab"}.get(parts.netloc)
    return f"moorage login {provider or f'git --base-url {parts.scheme}://{parts.netloc}'} --key-file FILE"


def identity_of(workspace: Workspace) -> dict[str, str]:
    name, email = (
        re.sub(r'["\\]', r"\\\g<0>", text) for text in (workspace.author or AUTHOR, workspace.email or EMAIL)
    )
    return {"MOORAGE_GITCONFIG": f'[user]\n\tname = "{name}"\n\temail = "{email}"'}


def _seen_as(url: str) -> str:
    """Git rewrites addresses by their start, and that of NAME must not catch NAME-docs."""
    return url if url.endswith(".git") else f"{url}/"


def access(db: Db, vault: Vault, user: str, charter: Charter) -> tuple[tuple[Route, ...], dict[str, str]]:
    """The routes and variables by which the seat fetches from its repositories. None of them can push."""
    routes, settings = [], []
    for number, repo in enumerate(charter.workspace.repos, 1):
        headers = {}
        if login := logins.for_git(db, vault, user, repo.url):
            headers["Authorization"] = (
                "Basic " + b64encode(f"{login.username}:{login.token}".encode()).decode()
            )
        # Servers redirect from NAME to NAME.git, and that must stay within the route.
        parent, _, name = repo.url.rpartition("/")
        own = rf"/{re.escape(name.removesuffix('.git'))}(\.git)?"
        allowed = rf"GET {own}/info/refs\?service=git-upload-pack", f"POST {own}/git-upload-pack"
        routes.append(route := Route(f"git-{number}", parent, headers, allowed))
        way = f"$MOORAGE_PROXY{route.path}{_seen_as(repo.url).removeprefix(parent)}"
        settings.append(f"'url.{way}.insteadOf={_seen_as(repo.url)}'")
    # Not GIT_CONFIG_KEY_0: some agents keep variables with KEY in their names from their commands.
    return tuple(routes), {"GIT_CONFIG_PARAMETERS": " ".join(settings)} if settings else {}
