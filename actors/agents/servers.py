"""MCP servers as the agent is told of them.

An agent may log what it is told or pass it on a command line, and most start a server with few of their own
variables, the proxy's among those left out. So it is told only of a script in the seat's memory, which
holds the seat's variables and the server's, and then becomes the server.
"""

import shlex
from collections.abc import Callable, Sequence
from functools import partial

from attrs import evolve

from moorage.actors.agents.channel import GoneError
from moorage.actors.agents.home import run_step
from moorage.actors.seat.proxy import Proxy
from moorage.confinement.interface import Command, Lodging
from moorage.model.agents import McpServer
from moorage.model.credentials import Route
from moorage.model.mcp import in_seat, route_name
from moorage.model.transcript import Entry, Notice

_NO_COMMAND = 90
# It is given the script's path, the server's command, and the server's own PATH if it has one.
# Where the agent's install brought Node.js, that is the only npx.
_WRITE = f"""
[ ! -d "$MOORAGE_PREFIX/node/bin" ] || PATH=$PATH:$MOORAGE_PREFIX/node/bin
umask 077; command -p rm -rf "$1"; {{ export -p; command -p cat; }} >"$1"
PATH=${{3:-$PATH}}; command -v -- "$2" >/dev/null || exit {_NO_COMMAND}
"""


async def seat_servers(
    lodging: Lodging, proxy: Proxy, servers: Sequence[McpServer], emit: Callable[[Entry], None]
) -> tuple[McpServer, ...]:
    seated = []
    for server in servers:
        if server.url.startswith("/"):
            route = Route(route_name(server.name), "")
            seated.append(evolve(server, url=proxy.route_url(route) + server.url.removeprefix(route.path)))
        elif server.url:
            seated.append(server)
        else:
            path = f"{lodging.memory_path}/mcp-{server.name}"
            if not await _write_launcher(lodging, server, path):
                # It is offered all the same, for the work may yet install it.
                emit(
                    Notice(
                        f"The MCP server {server.name} cannot start: the seat has no {server.command}", True
                    )
                )
            seated.append(McpServer(server.name, "/bin/sh", (path,)))
    return tuple(seated)


async def _write_launcher(lodging: Lodging, server: McpServer, path: str) -> bool:
    """Returns whether the seat has its command."""
    here = partial(in_seat, work_path=lodging.work_path, home_path=lodging.home_path)
    env = {name: here(value) for name, value in server.env.items()}
    server = evolve(server, command=here(server.command), args=tuple(map(here, server.args)), env=env)
    lines = [
        f"cd {shlex.quote(lodging.work_path)}",
        *(f"export {name}={shlex.quote(value)}" for name, value in server.env.items()),
        f"exec {shlex.join([server.command, *server.args])}\n",
    ]
    argv = "/bin/sh", "-ec", _WRITE, "sh", path, server.command, server.env.get("PATH", "")
    ran = await run_step(lodging, Command(argv, sweep=True), "\n".join(lines).encode())
    if ran.code not in (0, _NO_COMMAND):
        raise GoneError("agent_error", f"the MCP server {server.name} could not be prepared: {ran.complaint}")
    return ran.code == 0
