"""A client's side of modules: installing one, and choosing the version that a batch runs."""

import os
from collections.abc import Callable, Iterator
from typing import Any

from moorage.model.errors import UsageError
from moorage.model.modules import split_reference
from moorage.runtime import paths
from moorage.web.client.api import Api, batch_path
from moorage.web.client.blobs import upload
from moorage.web.client.options import Options

DOCTORS_MILLISECONDS = 30_000


def module_path(name: str, rest: str = "") -> str:
    return f"/modules/{split_reference(name)[0]}{rest}"


def install(api: Api, path: str, on: str, progress: Callable[[int, int], None] | None) -> dict[str, Any]:
    from moorage.web.client.module_files import read_module  # Running one needs none of that.

    packed = read_module(path)
    upload(api, packed.sources, progress)
    return dict(api.post("/modules", {"tree": packed.digest, "on": on}))


def examined(api: Api, name: str) -> dict[str, Any]:
    """The module, once its doctors have answered or have had their time."""
    return dict(api.get(module_path(name), wait_ms=DOCTORS_MILLISECONDS))


def _text(value: object) -> str:
    if isinstance(value, os.PathLike):
        return paths.relpath(os.fsdecode(value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def choose(api: Api, options: Options) -> tuple[dict[str, Any], Options]:
    """The version, and options that name it by its hash, so that a promotion meanwhile changes nothing."""
    if options.get("shell"):
        raise UsageError("--shell cannot go with --module, whose own command is given the arguments")
    name, version = split_reference(options.get("module") or "")
    found = api.get(module_path(name, f"/versions/{version or 'current'}"))
    values = {key: _text(value) for key, value in (options.get("parameters") or {}).items()}
    files = [values.get(each["name"]) for each in found["parameters"] if each["type"] == "file"]
    return found, {
        **options,
        "module": f"{name}@{found['hash']}",
        "parameters": values,
        "inputs": [*options.get("inputs", ()), *(path for path in files if path and not paths.isabs(path))],
        "seat": options.get("seat") or "host",  # The module chooses, and not the setting default_env.
    }


def parts_of(api: Api, request: str) -> Iterator[str]:
    """The ids of its split and of its jobs. Ask for the second once the first has ended."""
    for step in range(2):
        yield from api.get(batch_path(request))["spec"]["after"][step : step + 1]
