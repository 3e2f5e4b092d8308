"""A join code: where a server is, how to recognise its CA, and a secret, as one word that can be pasted.

The word is `moor` and then base 32, so it holds only letters and digits. Its bytes are a version, the
fields and a checksum. Every version must keep the first and the last of those, since that is how a code
from a newer version is told from a mistyped one. This needs only the standard library.
"""

import hashlib
import io
import re
from base64 import b32decode, b32encode
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple, Self

_PREFIX = "moor"
_VERSION = 1
_CHECKSUM_BYTES = 4
_AUTHORITY_BYTES = 32
_SECRET_BYTES = 16

# An address starts with one byte: the length of its host as text, or one of these.
_IPV4, _IPV6 = 254, 255

_address = re.compile(r"(\[[^\s\[\]]{2,251}\]|[^\s\[\]:]{1,253}):([0-9]{1,5})").fullmatch
_INVISIBLE = re.compile(r"[\s\ufeff\u200b]")
_MISTYPED = "this join code is mistyped or cut short: copy all of it again"


class JoinCode(NamedTuple):
    addresses: tuple[str, ...]
    """Each is `host:port`, with an IPv6 host in brackets."""
    authority: str
    """The SHA-256 fingerprint of the CA's certificate, in hex."""
    secret: str
    """32 hex digits."""

    def encode(self) -> str:
        authority, secret = bytes.fromhex(self.authority), bytes.fromhex(self.secret)
        if (len(authority), len(secret)) != (_AUTHORITY_BYTES, _SECRET_BYTES):
            raise ValueError("a join code needs a fingerprint of 64 hex digits and a secret of 32")
        body = b"".join([bytes([_VERSION]), authority, secret, *map(_pack_address, self.addresses)])
        return _PREFIX + b32encode(body + _checksum(body)).decode().rstrip("=").lower()

    @classmethod
    def decode(cls, text: str) -> Self:
        """Errors never quote `text`: most of a secret may be in it."""
        body = _checked(text)
        if _take(body, 1)[0] > _VERSION:
            raise ValueError("this join code is from a newer version: upgrade, then try it again")
        authority, secret = _take(body, _AUTHORITY_BYTES), _take(body, _SECRET_BYTES)
        addresses = []
        while kind := body.read(1):
            addresses.append(_take_address(body, kind[0]))
        return cls(tuple(addresses), authority.hex(), secret.hex())


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()[:_CHECKSUM_BYTES]


def _checked(text: str) -> io.BytesIO:
    word = _INVISIBLE.sub("", text).lower()
    digits = word.removeprefix(_PREFIX)
    try:
        data = b32decode(digits + "=" * (-len(digits) % 8), casefold=True)
    except ValueError:
        raise ValueError(_MISTYPED) from None
    body, checksum = data[:-_CHECKSUM_BYTES], data[-_CHECKSUM_BYTES:]
    if not word.startswith(_PREFIX) or checksum != _checksum(body):
        raise ValueError(_MISTYPED)
    return io.BytesIO(body)


def _take(body: io.BytesIO, count: int) -> bytes:
    if len(data := body.read(count)) < count:
        raise ValueError(_MISTYPED)
    return data


def _pack_address(address: str) -> bytes:
    match = _address(address)
    if match is None or not address.isascii() or int(match[2]) > 65535:
        raise ValueError(f"{address!r} is not host:port in ASCII, with an IPv6 host in brackets")
    host, port = match[1], int(match[2]).to_bytes(2)
    with suppress(ValueError):
        return bytes([_IPV4]) + IPv4Address(host).packed + port
    with suppress(ValueError):
        # A zone, or an unusual spelling, would not come back from the 16 bytes.
        if host == f"[{IPv6Address(packed := IPv6Address(host[1:-1]).packed)}]":
            return bytes([_IPV6]) + packed + port
    return bytes([len(host)]) + host.encode() + port


def _take_address(body: io.BytesIO, kind: int) -> str:
    if kind == _IPV4:
        host = str(IPv4Address(_take(body, 4)))
    elif kind == _IPV6:
        host = f"[{IPv6Address(_take(body, 16))}]"
    else:
        host = _take(body, kind).decode("ascii", "replace")
    return f"{host}:{int.from_bytes(_take(body, 2))}"
