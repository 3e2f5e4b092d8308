"""The hosts that a session was refused, and that a grant could open to it."""

from functools import cache
from typing import TypedDict

from moorage.actors.coordinator.record import sessions
from moorage.actors.coordinator.record.database import Db
from moorage.model.network import Rules, Target
from moorage.model.presets import PRESETS
from moorage.model.transcript import HostRefused, kind_of
from moorage.runtime import codec
from moorage.web.api.operations import operation
from moorage.web.api.requests import caller, current

SEARCHED_ENTRIES = 5000
REFUSALS = 50


class Refusal(TypedDict):
    target: str
    """One host and one port, as `allow_net` takes them."""
    text: str
    preset: str
    """One that holds it, such as `@npm`, or nothing."""


class RefusalList(TypedDict):
    refusals: list[Refusal]


@cache
def _presets() -> dict[str, Rules]:
    return {f"@{name}": Rules.parse(hosts, ()) for name, hosts in PRESETS.items()}


def _covers(rules: Rules, target: Target) -> bool:
    return any(grant.covers(target) for grant in rules.grants)


def _grantable(text: str) -> Target | None:
    try:
        return Target.parse(text)
    except ValueError:
        return None


@operation("GET", "/sessions/<target>/refusals", "viewer")
async def session_refusals(target: str) -> RefusalList:
    """The hosts that the proxy has lately refused a session and that are still not granted, newest first."""
    who = caller()

    def view(db: Db) -> RefusalList:
        row = sessions.find(db, who, target, "read")
        query = (
            "SELECT body FROM transcript WHERE session = ? AND seq > ? AND kind = ? ORDER BY seq DESC LIMIT ?"
        )
        values = row["number"], row["entries"] - SEARCHED_ENTRIES, kind_of(HostRefused), REFUSALS
        if not (refused := [codec.loads(body, HostRefused) for (body,) in db.execute(query, values)]):
            return {"refusals": []}
        granted, found = Rules.parse(sessions.charter_of(row).spec.net, ()), dict[Target, Refusal]()
        for each in refused:
            if (host := _grantable(each.target)) and host not in found and not _covers(granted, host):
                preset = next((name for name, rules in _presets().items() if _covers(rules, host)), "")
                found[host] = {"target": str(host), "text": each.text, "preset": preset}
        return {"refusals": list(found.values())}

    return await current().coordinator.record.read(view)
