"""A user's MCP servers: what one may be, and what a session is given of it."""

import re
from collections.abc import Sequence
from urllib.parse import quote, urlsplit

from attrs import evolve, field, frozen

from moorage.model.agents import Casting, McpServer
from moorage.model.credentials import Route
from moorage.model.errors import FieldError
from moorage.model.logins import site_of
from moorage.model.network import parse_grants
from moorage.model.units import format_size

SERVERS_PER_USER = 200
SERVERS_PER_SESSION = 32
SERVER_BYTES = 64 << 10
NAME_CHARACTERS = 64
ROUTE_PREFIX = "mcp-"
WORK_PATH, HOME_PATH = "/moorage/work", "/moorage/home"
"""How a stored server names the seat's folders. A seat with a root of its own has them there."""

REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)\}", re.ASCII)

_NAME = re.compile(rf"[A-Za-z0-9][\w-]{{0,{NAME_CHARACTERS - 1}}}", re.ASCII)
_SEAT_PATH = re.compile(rf"(?<![\w./-])({WORK_PATH}|{HOME_PATH})(?![\w.-])")
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CLIENTS_OWN = {
    *("accept", "accept-encoding", "connection", "content-length", "content-type", "expect", "host"),
    *("mcp-protocol-version", "mcp-session-id", "te", "transfer-encoding", "upgrade"),
}
"""Headers that the agent's client and the proxy must be left to choose."""
_FETCHERS = {
    "@npm": ("npx", "bunx", "pnpx", "npm exec", "pnpm dlx", "yarn dlx", "bun x"),
    "@pypi": ("uvx", "pipx run", "uv run", "uv tool"),
}
_TELLING_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|COOKIE|(^|_)(PASS|PWD|PAT)$", re.IGNORECASE)
_KEY_FLAG = r"--?[\w-]*(?:key|token|secret|password)"
_KEY_IN_WORD = re.compile(rf"(?:^{_KEY_FLAG}=|\bBearer )(\S{{8,}})$|://[^/:@\s]*:([^/@\s]+)@", re.IGNORECASE)
_SETTING = re.compile(r".{0,7}|[A-Za-z]{8,15}|[./~][\w./ -]*|https?://[\w.:-]+(/[a-z]*\d?)*", re.ASCII)


@frozen
class Server:
    """It has a `command` or a `url`. In its words, its URL and its headers, `${NAME}` stands for a value in
    `env`. So its words and its URL can be shown."""

    name: str
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = field(factory=dict, repr=False)
    url: str = ""
    headers: dict[str, str] = field(factory=dict, repr=False)
    net: tuple[str, ...] = ()
    """Granted to a session that has it."""


def checked(server: Server) -> Server:
    """In its one spelling. The messages repeat no value."""
    if not _NAME.fullmatch(server.name):
        raise FieldError(
            "name",
            f"{server.name[:80]!r} cannot name a server; use up to {NAME_CHARACTERS} letters, digits, - _",
        )
    if bool(server.command) == bool(server.url):
        raise FieldError("command", "a server has either a command or a URL")
    pairs = (f"{name}={value}" for name, value in (*server.env.items(), *server.headers.items()))
    texts = [server.command, *server.args, server.url, *pairs, *server.net]
    if sum(len(text.encode(errors="replace")) + 1 for text in texts) > SERVER_BYTES:
        raise FieldError("command", f"a server's words and values take at most {format_size(SERVER_BYTES)}")
    if any(re.search("[\0\ud800-\udfff]", text) for text in texts):
        raise FieldError("command", "it holds a NUL character, or something that is not text")
    for name in server.env:
        if not (name.isascii() and name.isidentifier()):
            raise FieldError("env", f"{name[:60]!r} cannot be the name of a variable")
    if (
        sum(len(server.env.get(name, "")) for text in texts for name in REFERENCE.findall(text))
        > SERVER_BYTES
    ):
        raise FieldError(
            "command", f"with its variables filled in, it takes more than {format_size(SERVER_BYTES)}"
        )
    if server.url:
        return _checked_remote(server)
    if server.headers:
        raise FieldError("headers", "headers are for a server with a URL; a command takes variables")
    return evolve(_without_keys_in_args(server), net=parse_grants(server.net))


def _without_keys_in_args(server: Server) -> Server:
    """An argument that is evidently a key becomes a variable, which is neither shown nor left unmasked."""
    args, env = list(server.args), dict(server.env)
    for at, (before, word) in enumerate(zip(("", *server.args), server.args, strict=False)):
        follows_flag = re.fullmatch(_KEY_FLAG, before, re.IGNORECASE) and re.fullmatch(r"([^-/]\S{7,})", word)
        if (found := follows_flag or _KEY_IN_WORD.search(word)) and not REFERENCE.search(word):
            start, end = found.span(found.lastindex or 0)
            env[name := f"MCP_KEY_{at + 1}"] = word[start:end]
            args[at] = f"{word[:start]}${{{name}}}{word[end:]}"
    return evolve(server, args=tuple(args), env=env)


def _checked_remote(server: Server) -> Server:
    if server.args or server.net:
        raise FieldError("url", "a server with a URL takes no arguments, and needs no network grant")
    if site_of(url := _url(server)) is None or not re.fullmatch(r"https?://[!-~]+", url) or "#" in url:
        raise FieldError("url", "the URL must be an address such as https://mcp.example.org/mcp")
    if "@" in urlsplit(url).netloc:
        raise FieldError("url", "the URL cannot hold a password; give it in an Authorization header")
    if unused := sorted(
        server.env.keys() - set(REFERENCE.findall(" ".join([server.url, *server.headers.values()])))
    ):
        raise FieldError("env", f"a server with a URL takes headers, and has no use for {unused[0]}")
    headers = {name: _filled(value, server).strip() for name, value in server.headers.items()}
    for name, value in headers.items():
        if not _HEADER.fullmatch(name):
            raise FieldError("headers", "a header's name is one word, as in 'Authorization: Bearer …'")
        if not (value and value.isascii() and value.isprintable()):
            raise FieldError("headers", f"the header {name} is empty, or holds what no header can")
    if unset := REFERENCE.search(" ".join([url, *headers.values()])):
        raise FieldError("env", f"it names {unset[0][:60]}, which has no value; add -e {unset[1][:60]}")
    return evolve(
        server,
        env={name: value for name, value in server.env.items() if f"${{{name}}}" in server.url},
        headers={name: value for name, value in headers.items() if name.lower() not in _CLIENTS_OWN},
    )


def evident_net(words: Sequence[str]) -> tuple[str, ...]:
    """The registry from which such a command fetches its server."""
    start = " ".join([words[0].rpartition("/")[2], *words[1:2], ""])
    return tuple(net for net, ways in _FETCHERS.items() if start.startswith(tuple(f"{way} " for way in ways)))


def is_secret(name: str, value: str) -> bool:
    """Servers take settings and keys alike as variables. To mask `1` or `production` would garble a
    transcript, so what is plainly a setting is spared."""
    if _TELLING_NAME.search(name) and not re.search("(FILE|PATH|DIR|URL)$", name):
        return len(value) >= 4 and value.lower() not in ("true", "false", "none")
    return not _SETTING.fullmatch(value)


def _filled(text: str, server: Server) -> str:
    return REFERENCE.sub(lambda match: server.env.get(match[1], match[0]), text)


def _words(server: Server) -> list[str]:
    return [_filled(word, server) for word in (server.command, *server.args)]


def _url(server: Server) -> str:
    place, mark, query = server.url.partition("?")
    quoted = evolve(server, env={name: quote(value, safe="%") for name, value in server.env.items()})
    return _filled(place, server) + mark + _filled(query, quoted)


def shown_url(url: str) -> str:
    """A query often holds a key."""
    place, mark, _ = url.partition("?")
    return place + (mark and "?…")


def in_seat(word: str, work_path: str, home_path: str) -> str:
    """With the seat's folders named as that seat has them."""
    return _SEAT_PATH.sub(lambda found: work_path if found[0] == WORK_PATH else home_path, word)


def route_name(server: str) -> str:
    return ROUTE_PREFIX + server


def equipped(casting: Casting, servers: Sequence[Server]) -> tuple[Casting, tuple[Route, ...]]:
    """Of a server with a URL, the agent learns only the path of its route."""
    seated, routes = [], []
    for server in servers:
        if server.command:
            command, *args = _words(server)
            seated.append(McpServer(server.name, command, tuple(args), server.env))
        else:
            route = Route(
                route_name(server.name), url := _url(server), server.headers, ("(GET|POST|DELETE) /",)
            )
            seated.append(McpServer(server.name, url=route.path + "/" * urlsplit(url).path.endswith("/")))
            routes.append(route)
    net = parse_grants([*casting.net, *(grant for server in servers for grant in server.net)])
    return evolve(casting, mcp=tuple(seated), net=net), tuple(routes)


def secrets_in(servers: Sequence[McpServer]) -> list[str]:
    return [value for server in servers for name, value in server.env.items() if is_secret(name, value)]


def complaint(route: str, status: int, detail: str) -> str:
    """What the user must hear of an answer on a route, if anything. Agents go on without a word."""
    if (name := route.removeprefix(ROUTE_PREFIX)) == route or status not in (0, 401, 403):
        return ""
    if not status:
        return f"The MCP server {name} is out of reach: {detail}"
    return (
        f"The MCP server {name} answered {status}: {detail}. Store its key with `moorage mcp add {name} "
        "--replace --url URL --header HEADER`; a session cannot sign in with OAuth."
    )
