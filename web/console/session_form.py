"""The form for a new session: from what was typed to a charter, by the rules of `session new`."""

import json
import secrets
from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from typing import Any, cast

from attrs import evolve

from moorage.model.errors import UsageError
from moorage.model.remotes import parse_repo
from moorage.model.sessions import LARGEST_BUDGET, Charter, check_charter
from moorage.model.units import parse_count, parse_duration
from moorage.model.workspace import Repo, Workspace, check_workspace
from moorage.runtime import codec
from moorage.web.api.requests import caller
from moorage.web.client.options import Options
from moorage.web.client.sessions import terms_of
from moorage.web.console import environments
from moorage.web.console.batch_form import OPTIONS, blaming

TERMS = (
    *("allow_net", "allow_read", "allow_write", "secrets", "env", "setup", "setup_net"),
    *("cpus", "memory", "disk", "gpus", "on", "needs"),
)
# By the name of its field: its name in an allowance, and how its text is read.
LIMITS: dict[str, tuple[str, Callable[[str], float]]] = {
    "token_budget": ("token_budget", parse_count),
    "time_budget": ("time_budget_seconds", parse_duration),
    "idle_stop": ("idle_seconds", parse_duration),
}


def new_nonce() -> str:
    return secrets.token_hex(16)


def key_of(form: Mapping[str, object]) -> str:
    """The same form sent twice does one thing, and the form changed and sent again does another."""
    content = caller().user, form.get("nonce") or new_nonce(), dict(form)
    return sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


def read_allowance(form: Mapping[str, str], errors: dict[str, str]) -> dict[str, Any]:
    """A field that is there and empty means no limit."""
    limits = {}
    for field, (name, parse) in LIMITS.items():
        if field in form:
            with blaming(field, errors):
                limits[name] = parse(form[field].strip() or "0")
                if limits[name] > LARGEST_BUDGET:
                    raise UsageError("that is too much; leave it empty for no limit")
    return limits


def allowance_texts(allowance: Mapping[str, float]) -> dict[str, str]:
    """Exactly, so that saving a form changes only what was changed in it."""
    counts, times = {"M": 10**6, "K": 10**3}, {"h": 3600, "m": 60, "s": 1}
    texts = {}
    for field, (name, parse) in LIMITS.items():
        value, units = allowance[name], counts if parse is parse_count else times
        whole = (f"{value // size:.0f}{unit}" for unit, size in units.items() if value % size == 0)
        texts[field] = next(whole, str(value)) if value else ""
    return texts


def _charter(options: Mapping[str, Any], **rest: Any) -> Charter:
    charter = codec.structure(terms_of(cast(Options, options)) | rest, Charter)
    check_charter(charter)
    return charter


def read(
    form: Mapping[str, str], presets: Sequence[str], mcp: Sequence[str], errors: dict[str, str]
) -> Charter | None:
    """Each field is checked alone, so that `errors` names all that are wrong."""
    options: dict[str, Any] = {}
    for name in TERMS:
        if text := form.get(name, "").strip():
            with blaming(name, errors):
                options[name] = OPTIONS[name][1](text)
                alone = {name: options[name]} | (
                    {"setup": options.get("setup")} if name == "setup_net" else {}
                )
                _charter(alone, agent="")
    with blaming("repo", errors):
        repos = tuple(Repo(*parse_repo(each)) for each in form.get("repo", "").split())
        check_workspace(Workspace(repos=repos))
    with blaming(environments.FIELD, errors):
        seated = environments.options_of(environments.chosen_in(form))
    allowance = read_allowance(form, errors)
    if errors:
        return None
    options["allow_net"] = [*options.get("allow_net", ()), *presets]
    options |= seated | {"on": [*options.get("on", ()), *seated.get("on", ())]}
    chosen: dict[str, Any] = {
        "agent": form.get("agent", ""),
        "model": form.get("model", "").strip(),
        "mcp": list(mcp),
    }
    chosen["desktop"] = "desktop" in form
    return evolve(_charter(options, allowance=allowance, **chosen), workspace=Workspace(repos=repos))
