"""From a user's agents and logins to what a node needs. These run in the record's thread."""

import re
from typing import TypedDict

from attrs import evolve

from moorage.actors.agents.installs import setup_for
from moorage.actors.coordinator.record import agents, logins
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.vault import Vault
from moorage.model.agents import ByKey, Casting, Declaration, Manner
from moorage.model.credentials import Binding, Route
from moorage.model.errors import FieldError, MoorageError
from moorage.model.jobs import Setup
from moorage.model.logins import Kind, site_of
from moorage.model.network import parse_grants

_MODEL = re.compile(r"[\w.:/@+=,\[\]-]{0,200}", re.ASCII)
"""It is put into files of JSON and TOML as it is."""


class NoLoginError(MoorageError):
    pass


class Choice(TypedDict):
    name: str
    title: str
    own: bool
    """Whether the user declared it."""
    package: str
    installed: bool
    """Or needs no install."""
    logged_in: bool
    """Or needs no login."""
    login: Kind | None


def cast(db: Db, vault: Vault, user: str, agent: str, model: str) -> Casting:
    declaration = agents.get(db, user, agent).declaration
    if not _MODEL.fullmatch(model):
        raise FieldError("model", f"{model[:60]!r} cannot be the name of a model")
    casting = Casting(
        agent,
        declaration.command,
        declaration.env,
        declaration.files,
        model,
        declaration.mode,
        net=declaration.net,
        mcp_file=declaration.mcp_file,
    )
    if not declaration.needs_login:
        return casting
    login = logins.for_agent(db, vault, user, agent)
    if login and login.kind == "key" and declaration.key:
        return _with_key(_in_manner(casting, declaration.key), declaration.key, login)
    if login and login.kind == "subscription" and (subscription := declaration.subscription):
        return evolve(_in_manner(casting, subscription), login_file=subscription.file, login_made=login.made)
    raise NoLoginError(f"you have no login for {agent}; {how_to_log_in(declaration)}")


def how_to_log_in(declaration: Declaration) -> str:
    command = f"moorage login {declaration.name}"
    ways = [f"store an API key with `{command} --key-file FILE`"] if declaration.key else []
    if declaration.subscription:
        ways.append(f"use a subscription with `{command}`")
    return ", or ".join(ways)


def _in_manner(casting: Casting, manner: Manner) -> Casting:
    return evolve(
        casting,
        env=casting.env | manner.env,
        files=casting.files | manner.files,
        net=parse_grants(casting.net + manner.net),
        authenticate=manner.authenticate,
    )


def _with_key(casting: Casting, way: ByKey, login: logins.Login) -> Casting:
    """The address is the one that the key was stored for, so that no later declaration sends it elsewhere."""
    casting = evolve(casting, key=login.value, model=casting.model or way.model)
    if way.headers:
        headers = {name.lower(): text.replace("{key}", login.value) for name, text in way.headers.items()}
        return evolve(casting, routes=(Route("model", login.base_url, headers, way.allowed, way.dialect),))
    site = site_of(login.base_url)
    assert site is not None
    name = f"{casting.agent.upper().replace('-', '_')}_KEY"
    binding = Binding(name, str(site[1]).removesuffix(":443"), login.value, casting.stand_in)
    return evolve(casting, bindings=(binding,), net=parse_grants([*casting.net, str(site[1])]))


def install_of(db: Db, user: str, agent: str) -> Setup | None:
    """None for an agent that needs no install."""
    found = agents.get(db, user, agent)
    if not found.is_ready:
        raise MoorageError(f"the agent {agent} is not installed; run `moorage agent install {agent}`")
    return setup_for(found.declaration, found.registry, found.node_mirror)


def choices(db: Db, user: str) -> list[Choice]:
    kinds = {each["name"]: each["kind"] for each in logins.listing(db, user)}
    listed = []
    for found in agents.listing(db, user):
        declaration = found.declaration
        kind = kinds.get(declaration.name)
        if not (declaration.key if kind == "key" else declaration.subscription):
            kind = None
        choice = Choice(
            name=declaration.name,
            title=declaration.title or declaration.name,
            own=found.own,
            package=declaration.install.npm if declaration.install else "",
            installed=found.is_ready,
            logged_in=kind is not None or not declaration.needs_login,
            login=kind,
        )
        listed.append(choice)
    return listed
