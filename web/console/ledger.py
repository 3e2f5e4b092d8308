"""The ledger: searching it, and its verification."""

import json
from typing import Any

from quart import Blueprint, Response, request

from moorage.web.api import ledger
from moorage.web.api.operations import needs, query_of
from moorage.web.console.render import page, see_other
from moorage.web.console.sentences import sentence

routes = Blueprint("ledger", __name__)

ENTRIES = 30
KINDS = {
    "": "All but single jobs",
    "all": "Everything",
    "batch": "Batches",
    "job.": "Jobs",
    "job.failed": "Failed jobs",
    "session.": "Sessions",
    "stream.": "Streams",
    "task.": "Tasks",
    "module.": "Modules",
    "node.": "Nodes",
    "signin.": "Sign-ins",
    "user.": "Users",
    "token.": "Tokens",
    "secret.": "Secrets",
}


@routes.get("/ledger")
@needs("viewer")
async def show() -> Response:
    asked = query_of(ledger.search_ledger, request.args)
    kind = asked.get("kind", "")
    search: dict[str, Any] = {
        name: asked[name] for name in ("search", "by", "target", "node") if name in asked
    }
    search |= {"kind": "" if kind == "all" else kind, "jobs": bool(kind)}
    found = await ledger.search_ledger(**search, before=asked.get("before", 0), limit=ENTRIES)
    rows = [
        {
            "seq": entry["seq"],
            "time": entry.get("time"),
            "sentence": sentence(entry),
            "whole": json.dumps(entry, ensure_ascii=False),
        }
        for entry in found["entries"]
    ]
    return page(
        "ledger.html",
        rows=rows,
        next=found["next"],
        asked=asked,
        export=search | {"jobs": int(search["jobs"])},
        kinds=KINDS if kind in KINDS else KINDS | {kind: kind},
        check=await ledger.ledger_verification(),
    )


@routes.post("/ledger/verify")
@needs("viewer")
async def verify() -> Response:
    await ledger.start_ledger_verification()
    return see_other("/ledger")
