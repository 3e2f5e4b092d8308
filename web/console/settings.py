"""The settings pages for tokens, secrets, users and the coordinator."""

import time
from collections.abc import Sequence
from typing import Any, TypeVar

from quart import Blueprint, Response, request

from moorage.model.access import ROLES, SCOPES, TOKEN_SECONDS
from moorage.model.errors import FieldError, MoorageError, UsageError
from moorage.model.units import parse_duration
from moorage.web.api import accounts
from moorage.web.api.operations import needs
from moorage.web.api.requests import caller, current
from moorage.web.console import batch_form
from moorage.web.console.render import see_other
from moorage.web.signin.forms import form_page

T = TypeVar("T", bound=str)

routes = Blueprint("settings", __name__, url_prefix="/settings")

TOKENS, SECRETS, USERS = "/settings/tokens", "/settings/secrets", "/settings/users"


async def _field(name: str) -> str:
    return str((await request.form).get(name, "")).strip()


async def _choice(name: str, choices: Sequence[T]) -> T:
    given = await _field(name)
    for each in choices:
        if each == given:
            return each
    raise FieldError(name, f"choose one of {', '.join(choices)}")


# Tokens


@routes.get("/tokens")
@needs("operator")
async def tokens(error: MoorageError | None = None, **values: Any) -> Response:
    values |= await accounts.list_tokens()
    scopes = [each for each in SCOPES if caller().may(each)]
    return await form_page(
        "settings_tokens.html",
        error,
        scopes=scopes,
        present=time.time(),
        days=TOKEN_SECONDS // 86400,
        **values,
    )


async def _lifetime() -> float | None:
    try:
        return parse_duration(text) if (text := await _field("expires")) else None
    except UsageError as error:
        raise FieldError("expires", str(error)) from None


@routes.post("/tokens")
@needs("operator")
async def create_token() -> Response:
    try:
        asked = accounts.NewToken(
            await _field("name"), None, await _lifetime(), await _choice("scope", SCOPES)
        )
        made = await accounts.create_token(asked)
    except MoorageError as error:
        return await tokens(error)
    return await tokens(made=made, url=(*made["urls"], current().facts["console_url"])[0])


@routes.post("/tokens/<name>/remove")
@needs("operator")
async def remove_token(name: str) -> Response:
    try:
        await accounts.remove_token(name, user=await _field("user"))
    except MoorageError as error:
        return await tokens(error, inline=False)
    return see_other(TOKENS, f"the token {name} is removed")


# Secrets


@routes.get("/secrets")
@needs("operator")
async def secrets(error: MoorageError | None = None, **values: Any) -> Response:
    return await form_page("settings_secrets.html", error, **await accounts.list_secrets(), **values)


@routes.post("/secrets")
@needs("operator")
async def set_secret() -> Response:
    # A browser sends every line end of a text area as CRLF. Like `moorage secret set`, this drops a last one.
    value = (await request.form).get("value", "").replace("\r\n", "\n").removesuffix("\n")
    try:
        await accounts.set_secret(name := await _field("name"), value.encode())
    except MoorageError as error:
        return await secrets(error)
    return see_other(SECRETS, f"the secret {name} is stored")


@routes.post("/secrets/<name>/share")
@needs("operator")
async def share_secret(name: str) -> Response:
    readers = batch_form.names((await _field("users")).lower())
    try:
        await accounts.share_secret(name, accounts.Readers(tuple(readers)))
    except MoorageError as error:
        return await secrets(error, about=name)
    return see_other(SECRETS, f"the secret {name} is shared with {', '.join(readers)}")


@routes.post("/secrets/<name>/unshare")
@needs("operator")
async def unshare_secret(name: str) -> Response:
    try:
        await accounts.unshare_secret(name, accounts.Readers((reader := await _field("user"),)))
    except MoorageError as error:
        return await secrets(error, inline=False)
    return see_other(SECRETS, f"the secret {name} is no longer shared with {reader}")


@routes.post("/secrets/<name>/remove")
@needs("operator")
async def remove_secret(name: str) -> Response:
    try:
        await accounts.remove_secret(name)
    except MoorageError as error:
        return await secrets(error, inline=False)
    return see_other(SECRETS, f"the secret {name} is removed")


# Users


@routes.get("/users")
@needs("admin")
async def users(error: MoorageError | None = None, **values: Any) -> Response:
    values |= await accounts.list_users()
    return await form_page("settings_users.html", error, private=current().facts["private"], **values)


@routes.post("/users")
@needs("admin")
async def add_user() -> Response:
    try:
        link = await accounts.add_user(accounts.NewUser(await _field("name"), await _choice("role", ROLES)))
    except MoorageError as error:
        return await users(error)
    return await users(link=link)


@routes.post("/users/<name>/reset")
@needs("admin")
async def reset_user(name: str) -> Response:
    try:
        link = await accounts.reset_user(name)
    except MoorageError as error:
        return await users(error, inline=False)
    return await users(link=link)


@routes.post("/users/<name>/role")
@needs("admin")
async def set_role(name: str) -> Response:
    try:
        await accounts.set_role(name, accounts.NewRole(role := await _choice("role", ROLES)))
    except MoorageError as error:
        return await users(error, inline=False)
    return see_other(USERS, f"the role of {name} is now {role}")


_CHANGES = {
    "disable": (accounts.disable_user, "disabled"),
    "enable": (accounts.enable_user, "enabled"),
    "signout": (accounts.sign_user_out, "signed out everywhere"),
    "remove": (accounts.remove_user, "removed"),
}


@routes.post(f"/users/<name>/<any({', '.join(_CHANGES)}):change>")
@needs("admin")
async def change_user(name: str, change: str) -> Response:
    act, done = _CHANGES[change]
    try:
        await act(name)
    except MoorageError as error:
        return await users(error, inline=False)
    return see_other(USERS, f"the user {name} is {done}")


@routes.get("/coordinator")
@needs("admin")
async def coordinator() -> Response:
    listed = await accounts.list_settings()
    return await form_page(
        "settings_coordinator.html", facts=current().facts, file=listed["file"], settings=listed["settings"]
    )
