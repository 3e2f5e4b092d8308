"""Operations on the caller's own agents and logins."""

import time
from typing import Any, TypedDict

from attrs import field, frozen

from moorage.actors.agents import casting
from moorage.actors.coordinator.record import agents, logins
from moorage.actors.coordinator.record.database import Db
from moorage.model.logins import Kind, plain_url
from moorage.runtime.codec import converter
from moorage.web.api.operations import Nothing, operation
from moorage.web.api.requests import caller, current


class AgentList(TypedDict):
    agents: list[casting.Choice]


@operation("GET", "/agents", "operator")
async def list_agents() -> AgentList:
    """The caller's agents, with whether each is installed and has a login."""
    user = caller().user
    return {"agents": await current().coordinator.record.read(lambda db: casting.choices(db, user))}


class AgentDetail(casting.Choice):
    declaration: str


def _detail(db: Db, user: str, name: str) -> AgentDetail:
    text = agents.get(db, user, name).text
    choice = next(each for each in casting.choices(db, user) if each["name"] == name)
    return {**choice, "declaration": text}


@operation("GET", "/agents/<name>", "operator")
async def show_agent(name: str) -> AgentDetail:
    """One agent, with the text of its declaration."""
    user = caller().user
    return await current().coordinator.record.read(lambda db: _detail(db, user, name))


@frozen
class NewAgent:
    declaration: str


@operation("POST", "/agents", "operator")
async def add_agent(body: NewAgent) -> AgentDetail:
    """Declare an agent of the caller's own, or replace one."""
    by = caller().user

    def add(db: Db) -> AgentDetail:
        return _detail(db, by, agents.add(db, time.time(), by, body.declaration).declaration.name)

    added = await current().coordinator.record.write(add)
    current().coordinator.sessions.rebrief()
    return added


@frozen
class Mirrors:
    """One that is null stays as it was, and one that is empty goes back to the makers' own."""

    registry: str | None = None
    node_mirror: str | None = None


class Installed(TypedDict):
    setup: dict[str, Any] | None
    """A job with this setup installs the agent on its node, ahead of the first session."""


@operation("POST", "/agents/<name>/install", "operator")
async def install_agent(name: str, body: Mirrors) -> Installed:
    """Have each node install the agent when it first needs it."""
    by = caller().user
    registry = body.registry and plain_url(body.registry, "--registry")
    node_mirror = body.node_mirror and plain_url(body.node_mirror, "--node-mirror")

    def install(db: Db) -> Installed:
        agents.install(db, time.time(), by, name, registry, node_mirror)
        setup = casting.install_of(db, by, name)
        return {"setup": converter.unstructure(setup) if setup else None}

    return await current().coordinator.record.write(install)


@operation("POST", "/agents/<name>/remove", "operator")
async def remove_agent(name: str) -> Nothing:
    """Forget the caller's declaration and install of an agent. Its login stays."""
    by = caller().user
    await current().coordinator.record.write(lambda db: agents.remove(db, time.time(), by, name))
    current().coordinator.sessions.rebrief()
    return {}


class LoginList(TypedDict):
    logins: list[logins.Listed]


@operation("GET", "/logins", "operator")
async def list_logins() -> LoginList:
    """The caller's logins, without their values."""
    user = caller().user
    return {"logins": await current().coordinator.record.read(lambda db: logins.listing(db, user))}


@frozen
class NewLogin:
    value: str = field(repr=False)
    kind: Kind = "key"
    base_url: str = ""
    username: str = ""


@operation("POST", "/logins/<name>", "operator")
async def set_login(name: str, body: NewLogin) -> logins.Listed:
    """Store the caller's login for an agent, or for a git server: `github`, `gitlab` or `git`."""
    coordinator, by = current().coordinator, caller().user
    given = logins.Login(body.kind, body.value, body.base_url, body.username)
    stored = await coordinator.record.write(
        lambda db: logins.put(db, coordinator.vault, time.time(), by, name, given)
    )
    current().coordinator.sessions.rebrief()
    return stored


@operation("POST", "/logins/<name>/remove", "operator")
async def remove_login(name: str, *, base_url: str = "") -> Nothing:
    """Remove a login of the caller's own."""
    by = caller().user
    await current().coordinator.record.write(lambda db: logins.remove(db, time.time(), by, name, base_url))
    current().coordinator.sessions.rebrief()
    return {}
