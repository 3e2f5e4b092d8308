"""Each user's MCP servers. One is sealed whole, for its arguments and its URL may hold a key too."""

from collections.abc import Sequence
from typing import Literal, TypedDict

from attrs import evolve

from moorage.actors.coordinator.record import ledger, sessions, transcripts
from moorage.actors.coordinator.record.database import Db
from moorage.actors.coordinator.record.vault import Vault
from moorage.model.errors import FieldError, NotFoundError
from moorage.model.mcp import SERVERS_PER_SESSION, SERVERS_PER_USER, Server, checked, shown_url
from moorage.model.transcript import Notice
from moorage.runtime import codec

Change = Literal["added", "replaced", "unchanged", "differs"]
"""`differs`: another of that name is there, and stays."""

_HINT = "`moorage mcp list` shows yours"


class ListedServer(TypedDict):
    name: str
    command: list[str]
    url: str
    env: list[str]
    """Only the names, as with `headers`."""
    headers: list[str]
    net: list[str]
    updated: float


def _open(vault: Vault, user: str, name: str, sealed: bytes) -> Server | None:
    plain = vault.unseal(sealed, f"mcp {user} {name}")
    return None if plain is None else codec.loads(plain, Server)


def _sealed(db: Db, user: str, name: str) -> bytes | None:
    query = "SELECT sealed FROM mcp_servers WHERE user = ? AND name = ?"
    return next((row[0] for row in db.execute(query, (user, name.encode(errors="replace").decode()))), None)


def put(db: Db, vault: Vault, time: float, user: str, given: Server, *, replace: bool) -> Change:
    server = checked(given)
    if (before := _sealed(db, user, server.name)) is None:
        if (
            db.execute("SELECT count(*) FROM mcp_servers WHERE user = ?", (user,)).fetchone()[0]
            >= SERVERS_PER_USER
        ):
            raise FieldError("name", f"you have {SERVERS_PER_USER} MCP servers already; remove one first")
    elif _open(vault, user, server.name, before) == server:
        return "unchanged"
    elif not replace:
        return "differs"
    sealed = vault.seal(codec.dumps(server).encode(), f"mcp {user} {server.name}")
    db.execute("INSERT OR REPLACE INTO mcp_servers VALUES (?, ?, ?, ?)", (user, server.name, sealed, time))
    ledger.note(db, time, "mcp.set", user, server=server.name, net=server.net)
    return "added" if before is None else "replaced"


def listing(db: Db, vault: Vault, user: str) -> list[ListedServer]:
    listed = []
    for row in db.execute("SELECT * FROM mcp_servers WHERE user = ? ORDER BY name", (user,)):
        server = _open(vault, user, row["name"], row["sealed"]) or Server(row["name"])
        shown = ListedServer(
            name=server.name,
            command=[server.command, *server.args] if server.command else [],
            url=shown_url(server.url),
            env=sorted(server.env),
            headers=sorted(server.headers),
            net=list(server.net),
            updated=row["updated"],
        )
        listed.append(shown)
    return listed


def chosen(db: Db, vault: Vault, user: str, names: Sequence[str]) -> list[Server]:
    if len(distinct := dict.fromkeys(names)) > SERVERS_PER_SESSION:
        raise FieldError("mcp", f"a session has at most {SERVERS_PER_SESSION} MCP servers")
    servers = []
    for name in distinct:
        if (sealed := _sealed(db, user, name)) is None:
            raise FieldError("mcp", f"you have no MCP server named {name[:80]!r}; {_HINT}")
        if (server := _open(vault, user, name, sealed)) is None:
            raise FieldError("mcp", f"the MCP server {name} was sealed under another key; add it again")
        servers.append(server)
    return servers


def remove(db: Db, time: float, user: str, name: str) -> list[str]:
    """Returns the sessions that had it. They lose it for good: a later server of that name is not theirs."""
    if _sealed(db, user, name) is None:
        raise NotFoundError(f"you have no MCP server named {name[:80]!r}; {_HINT}")
    db.execute("DELETE FROM mcp_servers WHERE user = ? AND name = ?", (user, name))
    ledger.note(db, time, "mcp.removed", user, server=name)
    query = "SELECT * FROM sessions WHERE user = ? AND ? IN (SELECT value FROM json_each(charter, '$.mcp'))"
    for row in (rows := db.execute(query, (user, name)).fetchall()):
        charter = sessions.charter_of(row)
        rest = tuple(each for each in charter.mcp if each != name)
        sessions.update(db, row, charter=codec.dumps(evolve(charter, mcp=rest)))
        transcripts.append(db, time, row, Notice(f"{user} removed the MCP server {name}"))
    return [row["id"] for row in rows]
