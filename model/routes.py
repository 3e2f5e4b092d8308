"""What a route lets through, and what becomes of a request and its answer on the way."""

import re
from base64 import b64decode
from collections.abc import Iterable
from contextlib import suppress
from typing import Self
from urllib.parse import unquote, urljoin, urlsplit

from attrs import frozen

from moorage.model.credentials import Route
from moorage.model.network import RefusedError, Target

SHORTEST_KEY = 8
"""A shorter one is a placeholder, like a local model's `none`, and masking it would garble answers."""
LONGEST_SETTING = 20
"""A longer value in a query is taken for a key, whatever its name."""

_KEY_NAME = re.compile("key|token|secret|passw|auth|sig", re.IGNORECASE)
_DROPPED = {
    *(b"authorization", b"x-api-key", b"x-goog-api-key", b"api-key", b"cookie", b"proxy-authorization"),
    # With these, a server may serve another method or path than the one that was allowed.
    *(b"x-http-method-override", b"x-http-method", b"x-method-override", b"x-original-url", b"x-rewrite-url"),
}
_PORTS = {"http": 80, "https": 443}


@frozen
class Service:
    """A route's URL, taken apart."""

    target: Target
    secure: bool
    path: str
    query: str

    @classmethod
    def parse(cls, url: str) -> Self:
        """Raises ValueError, whose message never repeats the URL."""
        if not re.fullmatch(r"https?://[!-~]+", url, re.IGNORECASE | re.ASCII):
            raise ValueError("it is not an http:// or https:// URL in plain ASCII")
        try:
            parts = urlsplit(url)
        except ValueError:
            raise ValueError("it is not a URL") from None
        if "@" in parts.netloc:
            raise ValueError("it holds a user name")
        target = Target.parse(parts.netloc, _PORTS[parts.scheme])
        return cls(target, parts.scheme == "https", parts.path.rstrip("/"), parts.query)

    def path_for(self, rest: str) -> str:
        path, _, query = rest.partition("?")
        query = "&".join(filter(None, (self.query, query)))
        return (self.path + path or "/") + (f"?{query}" if query else "")


def find(routes: Iterable[Route], path: str) -> Route | None:
    found = (route for route in routes if re.match(re.escape(route.path) + r"(?:[/?]|\Z)", path))
    return max(found, key=lambda route: len(route.path), default=None)


def admit(route: Route, method: str, path: str) -> str:
    """What follows the route's own path, less any key. Raises RefusedError."""
    rest, _, query = path.removeprefix(route.path).partition("?")
    if "#" in path or not all(map(_is_plain, rest.removesuffix("/").split("/")[1:])):
        raise RefusedError(f"the route {route.name} takes no path that could be read as another.")
    kept = "&".join(pair for pair in query.split("&") if pair and unquote(pair.partition("=")[0]) != "key")
    query = f"?{kept}" if kept else ""
    if not any(re.fullmatch(pattern, f"{method} {rest or '/'}{query}") for pattern in route.allowed):
        raise RefusedError(f"the route {route.name} does not allow {f'{method} {rest}'[:200]}.")
    return rest + query


def _is_plain(segment: str) -> bool:
    """Servers differ in how often they decode, and in what they take for a separator or a dot segment."""
    text = unquote(segment)
    odd = not (text.isascii() and text.isprintable()) or set(text) & set("/\\%?#")
    return not odd and bool(text.partition(";")[0].strip(". "))


def with_credentials(route: Route, headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    own = [(name.encode(), value.strip().encode()) for name, value in route.headers.items()]
    dropped = _DROPPED | {name.lower() for name, _ in own}
    return [(name, value) for name, value in headers if name.lower() not in dropped] + own


def secrets_of(route: Route) -> list[str]:
    """Its headers' values without their scheme, what Basic ones decode to, and keys in its URL's query,
    which a redirect or an error page may repeat."""
    found = []
    for value in map(str.strip, route.headers.values()):
        scheme, _, credentials = value.partition(" ")
        found.append(credentials.strip() or value)
        if scheme.lower() == "basic":
            with suppress(ValueError):
                user, _, password = b64decode(credentials).decode().partition(":")
                # Some servers take a token as the user name. Any other name is one that answers may hold.
                found.append(user if password in ("", "x-oauth-basic") else password)
    for name, _, value in (pair.partition("=") for pair in route.url.partition("?")[2].split("&")):
        if _KEY_NAME.search(name) or len(value) > LONGEST_SETTING:
            found += dict.fromkeys([value, unquote(value)])
    return [secret for secret in found if len(secret) >= SHORTEST_KEY]


def relocate(route: Route, rest: str, location: str, route_url: str) -> str:
    """A redirect as the seat must see it: by the route if it stays within it, and else as a whole URL."""
    base = route.url.partition("?")[0].rstrip("/")
    try:
        whole = urljoin(base + rest, location)
    except ValueError:
        return location
    within = re.match(re.escape(base) + r"(?=[/?]|\Z)", whole)
    return route_url + whole[within.end() :] if within else whole
