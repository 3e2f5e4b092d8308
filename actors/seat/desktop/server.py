"""The desktop's MCP server, in Streamable HTTP at the seat's proxy. It keeps no state, and streams nothing.

The SDK's server is not used: it would take a web framework into the node, for four methods.
"""

import json
from typing import Any

import h11
import trio

from moorage import __version__
from moorage.actors.seat.desktop import tools
from moorage.actors.seat.desktop.desktop import Desktop
from moorage.actors.seat.proxy.exchange import decline
from moorage.actors.seat.proxy.streams import HttpEnd
from moorage.guests.desktop.wire import DesktopError
from moorage.model.credentials import ROUTE_PREFIX
from moorage.model.desktop import SERVER

PATH = ROUTE_PREFIX + SERVER
VERSIONS = "2025-11-25", "2025-06-18", "2025-03-26"
REQUEST_BYTES = 256 << 10
BODY_SECONDS = 30
CALLS = 8
"""At once. Each screenshot takes the node's memory."""

_INSTRUCTIONS = (
    "This session has a graphical desktop, which its user may be watching. Start programs on it with launch, "
    "look with screenshot, and act with the other tools. While a person has taken control, those wait."
)
_UNPARSED, _INVALID, _NO_METHOD, _BAD_PARAMETERS = -32700, -32600, -32601, -32602


def _error(code: int, message: str) -> dict[str, Any]:
    return {"error": {"code": code, "message": message}}


class Server:
    def __init__(self, desktop: Desktop) -> None:
        self._desktop = desktop
        self._room = trio.Semaphore(CALLS)

    async def serve(self, job: HttpEnd, request: h11.Request) -> None:
        if b"origin" in dict(request.headers):  # Or a page in the seat's own browser could launch programs.
            return await decline(job, request, 403, "the desktop's tools are not for web pages.")
        if request.method != b"POST":
            return await decline(job, request, 405, "the desktop's MCP server takes only POST.")
        body = bytearray()
        with trio.fail_after(BODY_SECONDS):
            if job.state.they_are_waiting_for_100_continue:
                await job.send(h11.InformationalResponse(status_code=100, headers=[]))
            while isinstance(event := await job.receive(), h11.Data):
                body += event.data
                if len(body) > REQUEST_BYTES:
                    return await decline(job, request, 413, "the request is too large.")
        try:
            message = json.loads(body)
        except (ValueError, RecursionError):
            return await _respond(job, 400, None, _error(_UNPARSED, "the body is not JSON"))
        if not (isinstance(message, dict) and isinstance(message.get("id", 0), int | str)):
            return await _respond(job, 400, None, _error(_INVALID, "send one JSON-RPC message"))
        if "id" not in message or "method" not in message:
            head = h11.Response(status_code=202, headers=[("Content-Length", "0")])
            return await job.send(head, h11.EndOfMessage())
        async with self._room:
            answer = None
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_until_hung_up, job, nursery.cancel_scope)
                params = message.get("params")
                answer = await self._answer(message["method"], params if isinstance(params, dict) else {})
                nursery.cancel_scope.cancel()
            if answer is not None:
                await _respond(job, 200, message["id"], answer)

    async def _answer(self, method: object, params: dict[str, Any]) -> dict[str, Any]:
        result: dict[str, Any] = {}
        match method:
            case "initialize":
                asked = params.get("protocolVersion")
                result = {
                    "protocolVersion": asked if asked in VERSIONS else VERSIONS[0],
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": "moorage-desktop", "version": __version__},
                    "instructions": _INSTRUCTIONS,
                }
            case "tools/list":
                result = {"tools": tools.described()}
            case "tools/call":
                if not (isinstance(name := params.get("name"), str) and name in tools.TOOLS):
                    return _error(_BAD_PARAMETERS, f"there is no such tool; use {', '.join(tools.TOOLS)}")
                try:
                    result = {"content": await tools.call(self._desktop, name, params.get("arguments") or {})}
                except DesktopError as error:
                    result = {"content": [tools.text(f"{error}.")], "isError": True}
            case _ if method != "ping":
                return _error(_NO_METHOD, "there is no such method")
        return {"result": result}


async def _until_hung_up(job: HttpEnd, action: trio.CancelScope) -> None:
    """An agent that has given up on a call does not expect its typing to go on."""
    await job.fill()
    if job.state.trailing_data[1]:
        action.cancel()


async def _respond(job: HttpEnd, status: int, asked: object, answer: dict[str, Any]) -> None:
    body = json.dumps({"jsonrpc": "2.0", "id": asked, **answer}).encode()
    headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
    with trio.fail_after(BODY_SECONDS):
        await job.send(h11.Response(status_code=status, headers=headers), h11.Data(body), h11.EndOfMessage())
