"""What a login may look like: a key, the file that a vendor's program saved, and the address it is for."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal
from urllib.parse import urlsplit

from attrs import field, frozen

from moorage.model import toml_files
from moorage.model.errors import UsageError
from moorage.model.network import Target
from moorage.model.saved_text import encoding_of

KEY_CHARACTERS = 8192
SAVED_BYTES = 64 << 10
SHORTEST_TOKEN_CHARACTERS = 20

Kind = Literal["key", "subscription"]

GIT_PROVIDERS = {
    "github": ("https://github.com", "x-access-token"),
    "gitlab": ("https://gitlab.com", "oauth2"),
    "git": ("", "git"),
}
"""Each with its usual address, and the user name that goes with a token."""

_PORTS = {"http": 80, "https": 443}


@frozen
class GitLogin:
    username: str
    token: str = field(repr=False)
    base_url: str
    """The server's own address, such as https://github.com, with no final slash."""
    provider: str
    """One of GIT_PROVIDERS."""


def text_of(data: bytes, what: str) -> str:
    """A file as editors and shells save it."""
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"{what} is not text that Moorage can read; save it as UTF-8")
    return text


def plain_key(text: str, *, spaces: bool = False) -> str:
    """The messages never repeat it."""
    key = text.strip()
    if not key:
        raise UsageError("the key is empty")
    if len(key) > KEY_CHARACTERS:
        raise UsageError(f"the key is longer than {KEY_CHARACTERS:,} characters, so it cannot be one")
    if key.startswith("{"):
        raise UsageError("that is JSON, not a key; for a login that an agent saved, use --from-file")
    if len(key.splitlines()) > 1:
        raise UsageError("the key has several lines; give a file that holds the key alone")
    if re.match(r"(export +)?[A-Z][A-Z0-9]*_[A-Z0-9_]+ *=.", key) or key[0] == key[-1] in "'\"":
        raise UsageError("the key comes with a variable's name or with quotes; give the key alone")
    if not key.isprintable() or not (spaces or (key.isascii() and " " not in key)):
        raise UsageError("the key holds a space or another character that no key has; copy it again")
    return key


def plain_url(text: str, what: str) -> str:
    """With no final slash. The messages never repeat it, for it may hold a password."""
    text = text.strip()
    if site_of(text) is None or not (text.isascii() and text.isprintable()) or " " in text:
        raise UsageError(f"{what} must be an address such as https://api.example.org")
    parts = urlsplit(text)
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise UsageError(f"{what} cannot hold a user name, a password or a query")
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}"


def site_of(url: str) -> tuple[str, Target] | None:
    """The scheme, host and port of an HTTP or HTTPS address."""
    try:
        parts = urlsplit(url)
        return parts.scheme, Target.parse(parts.netloc.rpartition("@")[2], _PORTS[parts.scheme])
    except (ValueError, KeyError):
        return None


def parse_saved(text: str) -> dict[str, Any] | None:
    """A login that a vendor's program saved is a JSON object or a TOML document."""
    if len(text.encode(errors="replace")) > SAVED_BYTES or text.encode(errors="replace").decode() != text:
        return None
    for loads in json.loads, toml_files.parse:
        try:
            found = loads(text)
        except (ValueError, RecursionError):
            continue
        return found if isinstance(found, dict) and found else None
    return None


def tokens_in(text: str) -> list[str]:
    """Those of a saved login's values that are long enough to be tokens. A bare token is its own."""

    def texts(value: Any) -> Iterator[str]:
        waiting = [value]
        while waiting:
            match waiting.pop():
                case dict() as table:
                    waiting += table.values()
                case list() as members:
                    waiting += members
                case str() as found:
                    yield found

    return [each for each in texts(parse_saved(text) or text) if len(each) >= SHORTEST_TOKEN_CHARACTERS]


def is_renewal(old: str, new: str) -> bool:
    """Whether what comes back from a seat may replace a stored login. An agent that was signed out, or was
    killed as it wrote, leaves less than it found."""
    before, after = parse_saved(old), parse_saved(new)
    return bool(before and after and before.keys() & after.keys() and tokens_in(new))
