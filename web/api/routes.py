"""Every route of the API, for an application to serve."""

from collections.abc import Sequence
from importlib import import_module

from quart import Quart

from moorage.web.api.operations import OPERATIONS, blueprint

MODULES = (
    "accounts",
    "admin",
    "agents",
    "batches",
    "blobs",
    "builds",
    "desktops",
    "fleet",
    "images",
    "jobs",
    "ledger",
    "mcp",
    "modules",
    "monitoring",
    "overview",
    "pools",
    "refusals",
    "sessions",
    "terminals",
    "snapshots",
    "streams",
    "tasks",
    "workspaces",
)
"""Those that declare operations."""
FOR_JOBS = "batches", "blobs"
"""Each declares every path that starts with its name, and together they are all that `run` and `map` need."""


def load(modules: Sequence[str]) -> None:
    for name in modules:
        import_module(f"moorage.web.api.{name}")


def add_api(app: Quart, modules: Sequence[str]) -> None:
    load(modules)
    chosen = [each for each in list(OPERATIONS.values()) if each.module in modules]
    app.register_blueprint(blueprint(chosen))
    for each in chosen:
        if each.name in ("health", "metrics"):  # Also where monitors look by default.
            app.add_url_rule(each.path, each.name, each.view(), provide_automatic_options=False)
