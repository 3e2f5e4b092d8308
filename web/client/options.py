"""The options of `run` and `map`, and what they become in a spec."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from moorage.model.errors import UsageError
from moorage.model.settings import parse_env
from moorage.model.systems import node_path
from moorage.model.units import parse_duration, parse_size
from moorage.runtime import paths

LISTS = (
    *("inputs", "outputs", "after", "setup_net", "secrets"),
    *("allow_net", "allow_read", "allow_write", "on", "needs", "require"),
)


class Options(TypedDict, total=False):
    """The flags of `run` and `map`, by the same names."""

    inputs: Sequence[str | os.PathLike[str]]
    outputs: Sequence[str]
    env: Mapping[str, str]
    shell: bool
    cpus: float
    memory: int | str | None
    disk: int | str | None
    timeout: float | str | None
    no_exec_written: bool
    retries: int
    at_most_once: bool
    priority: int
    after: Sequence[str]
    max_fails: int | None
    max_running: int | None
    marker: str | None
    setup: str | None
    setup_net: Sequence[str]
    secrets: Sequence[str]
    gpus: int
    allow_net: Sequence[str]
    allow_read: Sequence[str | os.PathLike[str]]
    allow_write: Sequence[str | os.PathLike[str]]
    on: Sequence[str]
    needs: Sequence[str]
    require: Sequence[str]
    seat: str | None
    """That is --env."""
    emulate: bool
    module: str | None
    parameters: Mapping[str, Any]


def resources(options: Options) -> dict[str, Any]:
    """The part of a spec that a retry may change."""
    needs: dict[str, Any] = {"cpus": options["cpus"]} if options.get("cpus") is not None else {}
    for name, size in ("memory", options.get("memory")), ("disk", options.get("disk")):
        if size is not None:
            needs[f"{name}_bytes"] = parse_size(str(size))
            if not needs[f"{name}_bytes"]:
                raise UsageError(f"--{name} must be more than zero; leave it out for no limit")
    timeout = options.get("timeout")
    return {"needs": needs, "timeout_seconds": None if timeout is None else parse_duration(str(timeout))}


def grants(options: Options) -> dict[str, Any]:
    """The part of a spec that says what a job may reach, and where it may run."""
    net, setup_net = _hosts(options.get("allow_net", ())), _hosts(options.get("setup_net", ()))
    if setup_net and not options.get("setup"):
        raise UsageError("--setup-net is the grant of --setup, and there is none; did you mean --allow-net?")
    secrets, secret_hosts = _secrets(options.get("secrets", ()))
    implied = {
        "exec_written": options.get("no_exec_written"),
        "net_allowlist": net or setup_net or secret_hosts,
        "gpu": options.get("gpus"),
    }
    needs = {
        "controls": sorted(
            {*options.get("require", ()), *(name for name, wanted in implied.items() if wanted)}
        ),
        "gpus": options.get("gpus", 0),
        "on": sorted(set(options.get("on", ()))),
        "tools": sorted(set(options.get("needs", ()))),
        "read": sorted({_granted(path) for path in options.get("allow_read", ())}),
        "write": sorted({_granted(path) for path in options.get("allow_write", ())}),
    }
    spec: dict[str, Any] = {"needs": needs, "net": net, "secrets": secrets}
    if secret_hosts:
        spec["secret_hosts"] = secret_hosts
    return spec | ({"setup": {"command": options["setup"], "net": setup_net}} if options.get("setup") else {})


def seating(options: Options) -> dict[str, Any]:
    """The part of a spec that says what it runs in."""
    seat = {"seat": parse_env(given)} if (given := options.get("seat")) else {}
    return seat | ({"emulate": True} if options.get("emulate") else {})


def _granted(path: str | os.PathLike[str]) -> str:
    """It is a path on the node, which may run another system than this."""
    return node_path(os.fspath(path)) or node_path(whole := paths.abspath(path)) or whole


def _secrets(texts: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    if not any("@" in text for text in texts):
        return sorted(set(texts)), ()
    from moorage.model.bindings import parse_secrets

    return parse_secrets(texts)


def _hosts(texts: Sequence[str]) -> tuple[str, ...]:
    if not texts:
        return ()
    from moorage.model.network import parse_grants

    return parse_grants(texts)
