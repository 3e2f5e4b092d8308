"""What a job may reach: the user's grants, the node owner's shares, and the proxy's decisions.

A connection is judged twice. `check_name` sees only what the job asked for, and comes before any lookup,
because a DNS query for a name of the job's choosing is itself a way out. `choose_addresses` then sees what
the name resolved to, and the proxy connects to those addresses and never to the name, so that a second
answer from DNS changes nothing.

Every host is put into one spelling first, so the rules compare plain strings.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Literal, Self

from attrs import frozen

from moorage.model.errors import UsageError
from moorage.model.presets import PRESETS

IPAddress = IPv4Address | IPv6Address
Nearness = Literal["own", "on_link"]
"""What the node's routes say of an address: it is the node's, or a neighbour's."""

ANY = "any"
NODE_LOOPBACK = "host.moorage.internal"
"""The node's loopback, by a name that a job cannot mistake for its own."""
LOOPBACK_ADDRESSES: tuple[IPAddress, ...] = (IPv4Address("127.0.0.1"), IPv6Address("::1"))
MAX_NAME_LENGTH = 253

_LOOPBACK_NAMES = ("localhost", NODE_LOOPBACK)
_PRIVATE_SUFFIXES = (".localhost", ".localdomain", ".local", ".internal", ".lan", ".home.arpa")
_LABEL = re.compile(r"[a-z0-9_][a-z0-9_-]{0,62}")
_NUMBER = re.compile(r"0x[0-9a-f]*|[0-9]+")
_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")

# Not `is_global`, whose answers differ between patch releases of Python.
_SPECIAL_NETWORKS = {
    "a loopback address": "127.0.0.0/8 ::1/128",
    "an unspecified address": "0.0.0.0/8 ::/128",
    "a link-local address": "169.254.0.0/16 fe80::/10",
    "a private address": "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 fc00::/7 fec0::/10",
    "a carrier-grade NAT address": "100.64.0.0/10",
    "a multicast address": "224.0.0.0/4 ff00::/8",
    "a cloud's own service": "168.63.129.16/32",
    "a reserved address": "192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 198.18.0.0/15 198.51.100.0/24 "
    "203.0.113.0/24 240.0.0.0/4 2001::/23 2001:db8::/32 3fff::/20",
}
_SPECIAL = [(ip_network(text), kind) for kind, texts in _SPECIAL_NETWORKS.items() for text in texts.split()]
_NEAR = {"own": "one of the node's own addresses", "on_link": "an address on the node's own network"}


class RefusedError(Exception):
    """The rules forbid a connection. The message is one printable sentence that says what would help."""


@frozen
class Target:
    """Where a job asked to go. `parse` it, so that the host is in its one spelling."""

    host: str
    port: int

    @classmethod
    def parse(cls, authority: str, default_port: int | None = None) -> Self:
        """From `HOST:PORT` or `[IPV6]:PORT`. Raises ValueError."""
        host, port = _split(authority)
        if (port := port or default_port) is None:
            raise ValueError("it has no port")
        return cls.of(host, port)

    @classmethod
    def of(cls, host: str, port: int) -> Self:
        if (host := canonical_host(host)) == ANY:  # A refusal tells the user to grant what was asked for.
            raise ValueError(f"no host is named {ANY}")
        return cls(host, port)

    def __str__(self) -> str:
        return _join(self.host, self.port)


@frozen
class _Pattern:
    host: str
    """A name, an address, `*.` and a name, or `any`."""
    port: int | None

    def names(self, host: str, port: int) -> bool:
        """Whether this spells out the host, as a wildcard does not."""
        return self.host != ANY and self.port in (None, port) and same_host(self.host, host)

    def covers(self, target: Target) -> bool:
        if self.port not in (None, target.port):
            return False
        if self.host.startswith("*."):
            return address_of(target.host) is None and target.host.endswith(self.host[1:])
        return self.host == ANY or self.names(target.host, target.port)


@frozen
class Rules:
    grants: tuple[_Pattern, ...]
    shares: tuple[_Pattern, ...]

    @classmethod
    def parse(cls, grants: Iterable[str], shares: Iterable[str]) -> Self:
        return cls(
            tuple(_Pattern(*_split(text)) for text in parse_grants(grants)),
            tuple(_Pattern(*_split(text)) for text in parse_shares(shares)),
        )

    def naming(self, target: Target) -> "Rules":
        """The same shares, and as the only grant one that spells out this target."""
        return Rules((_Pattern(target.host, target.port),), self.shares)


def parse_grants(texts: Iterable[str]) -> tuple[str, ...]:
    """`--allow-net` values in their one spelling, sorted, with presets expanded."""
    grants: set[str] = set()
    for text in map(str.strip, texts):
        if not text.startswith("@"):
            pattern = _parse_pattern(text, "--allow-net")
            grants.add(_join(pattern.host, pattern.port))
        elif preset := PRESETS.get(text[1:].lower()):
            grants.update(preset)
        else:
            known = ", ".join(f"@{name}" for name in PRESETS)
            raise UsageError(f"--allow-net {text!r} is not a preset. Name a host, or one of {known}.")
    return tuple(sorted(grants))


def parse_shares(texts: Iterable[str]) -> tuple[str, ...]:
    """`--share-net` values in their one spelling, sorted. Each is one host and one port."""
    shares: set[str] = set()
    for text in map(str.strip, texts):
        pattern = None if text.startswith(("@", "*")) else _parse_pattern(text, "--share-net")
        if pattern is None or pattern.host == ANY:
            raise UsageError(
                f"--share-net {text!r} is more than one host. Share each by itself, like 192.168.1.20:8080; "
                "public hosts need no share."
            )
        if pattern.port is None:
            raise UsageError(f"--share-net {text!r} has no port. Write it like {_join(pattern.host, 8080)}.")
        shares.add(_join(pattern.host, pattern.port))
    return tuple(sorted(shares))


def covers(grants: Iterable[str], other: str) -> bool:
    """Whether they allow all that the grant `other` does. A wildcard never opens a private address, and a
    name that is spelt out may, so a name is covered only by itself."""
    host, port = _split(other)
    for own, own_port in map(_split, grants):
        wider = host.startswith("*.") and (own == ANY or (own.startswith("*.") and host.endswith(own[1:])))
        if own_port in (None, port) and (own == host or wider):
            return True
    return False


def grants_loopback(grants: Iterable[str]) -> bool:
    """Whether a grant says `localhost` or a loopback address, and so the job will call the node by it."""
    hosts = (_split(text)[0] for text in parse_grants(grants))
    return any(host == "localhost" or ((ip := address_of(host)) and ip.is_loopback) for host in hosts)


def check_name(rules: Rules, target: Target) -> None:
    """Refuse a target that no grant covers. Only after this may its name be looked up."""
    if any(grant.covers(target) for grant in rules.grants):
        return
    known = known_addresses(target.host)
    if known and (kind := kind_of(known[0], {})):
        raise _not_public(rules, target, known[0], kind)
    presets = (name for name in PRESETS if any(_Pattern(*_split(t)).covers(target) for t in PRESETS[name]))
    preset = next((f" (or @{name})" for name in presets), "")
    raise RefusedError(f"{target} is not granted: add --allow-net {target}{preset}.")


def known_addresses(host: str) -> tuple[IPAddress, ...]:
    """The addresses of a host that needs no lookup; otherwise none."""
    if host in _LOOPBACK_NAMES:
        return LOOPBACK_ADDRESSES
    return () if (address := address_of(host)) is None else (address,)


def choose_addresses(
    rules: Rules, target: Target, addresses: Sequence[IPAddress], near: Mapping[IPAddress, Nearness]
) -> list[IPAddress]:
    """Those of a granted target's addresses that may be dialled, in order. Refuses if none may."""
    chosen, refusals = [], []
    for address in addresses:
        kind = kind_of(address, near)
        if kind is None or all(_consents(rules, target, address)):
            chosen.append(address)
        else:
            refusals.append(_not_public(rules, target, address, kind))
    if refusals and not chosen:
        raise refusals[0]
    return chosen


def check_for_upstream(
    rules: Rules, target: Target, addresses: Sequence[IPAddress], near: Mapping[IPAddress, Nearness]
) -> None:
    """Refuse a granted target that should not be handed to another proxy, which picks its own address.

    So each address that the node knows of must pass. A name that the node cannot resolve is usual behind
    such a proxy, and passes unless it looks like one of a private network.
    """
    for address in addresses:
        choose_addresses(rules, target, [address], near)
    private = "." not in target.host or target.host.endswith(_PRIVATE_SUFFIXES)
    if not addresses and private and not all(_consents(rules, target, None)):
        raise _not_public(rules, target, None, "a name on a private network")


def kind_of(address: IPAddress, near: Mapping[IPAddress, Nearness]) -> str | None:
    """What keeps an address from being public, in words. None if it is public."""
    for form in forms_of(address):
        if kind := next((kind for network, kind in _SPECIAL if form in network), None):
            return kind
        if form in near:
            return _NEAR[near[form]]
    if address.version == 6 and address not in _GLOBAL_UNICAST and len(forms_of(address)) == 1:
        return "a reserved address"
    return None


def forms_of(address: IPAddress) -> tuple[IPAddress, ...]:
    """The address, and the IPv4 address that it leads to if it is mapped, NAT64 or 6to4."""
    if isinstance(address, IPv4Address):
        return (address,)
    inner = (
        IPv4Address(address.packed[12:]) if address in _NAT64 else address.ipv4_mapped or address.sixtofour
    )
    return (address,) if inner is None else (address, inner)


def same_host(one: str, other: str) -> bool:
    return bool(_aliases(one) & _aliases(other))


def spellings(host: str) -> list[str]:
    """All that a job may call a host. Only the node's loopback has more than one name."""
    every = {host, *_LOOPBACK_NAMES, *map(str, LOOPBACK_ADDRESSES)}
    return sorted(name for name in every if same_host(name, host))


def address_of(host: str) -> IPAddress | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def canonical_host(text: str) -> str:
    """A name in lower-case ASCII with no final dot, or an address as `ipaddress` prints it.

    Raises ValueError, whose message never repeats the text.
    """
    if ":" in text:
        if "%" in text or not isinstance(address := address_of(text), IPv6Address):
            raise ValueError("it is not a plain IPv6 address")
        return str(address.ipv4_mapped or address)
    if len(text) > MAX_NAME_LENGTH + 1:
        raise ValueError("the name is too long")
    name = (text if text.isascii() else _punycode(text)).lower().removesuffix(".")
    labels = name.split(".")
    if len(name) > MAX_NAME_LENGTH or not all(map(_LABEL.fullmatch, labels)):
        raise ValueError("it is not a host name or an address")
    return str(_loose_ipv4(labels)) if _NUMBER.fullmatch(labels[-1]) else name


def _punycode(name: str) -> str:
    # The two IDNA standards send these letters to different hosts, and Python has only the older one.
    if set(name) & set("\u00df\u1e9e\u03c2\u200c\u200d"):
        raise ValueError("programs disagree on how to encode the name, so it needs its xn-- form")
    try:
        return name.encode("idna").decode()
    except UnicodeError:
        raise ValueError("it is not a host name or an address") from None


def _loose_ipv4(labels: Sequence[str]) -> IPv4Address:
    """As `inet_aton` reads `0x7f.1` or `2130706433`, which a resolver would not treat as names."""
    try:
        *first, last = (int(part, 16 if part[:2] == "0x" else 8 if part[0] == "0" else 10) for part in labels)
        if len(first) > 3 or not all(map(_NUMBER.fullmatch, labels)):
            raise ValueError
        return IPv4Address(bytes(first) + last.to_bytes(4 - len(first)))
    except (ValueError, OverflowError):
        raise ValueError("it is not an IPv4 address") from None


def _parse_pattern(text: str, flag: str) -> _Pattern:
    if url := re.match(r"[A-Za-z][\w+.-]*://(?:[^/]*@)?([^/?#]*)|[^/@]+@([^/:]+)", text):
        # The rest is not repeated, for it may hold a password.
        raise UsageError(f"{flag} takes a host, not a URL. Write {flag} {url[1] or url[2] or 'HOST'}.")
    try:
        if "," in text or " " in text:
            raise UsageError(f"{flag} {text!r} is a list. Give {flag} once for each host.")
        if "/" in text:
            raise ValueError("it takes no path and no range of addresses")
        host, port = _split(text)
        if host in ("*", "*."):
            raise UsageError(f"{flag} {text!r} is not a host. For every public address, write {flag} any.")
        wild = host.startswith("*.")
        host = host.removeprefix("*.")
        if "*" in host:
            raise ValueError("a * can only be the whole first part of a name")
        canonical = canonical_host(host)
        if address_of(canonical) is not None:
            if wild:
                raise ValueError("a * cannot be part of an address")
            if ":" not in host and canonical != host:
                raise UsageError(f"{flag} {text!r} is ambiguous. If it means {canonical}, write that.")
    except ValueError as error:
        examples = "example.org:443, *.example.org" if flag == "--allow-net" else "localhost:8080"
        raise UsageError(
            f"{flag} {text!r} cannot be used: {error}. Write it like {examples} or [fd00::1]:8080."
        ) from None
    return _Pattern(f"*.{canonical}" if wild else canonical, port)


def _split(text: str) -> tuple[str, int | None]:
    port: str | None
    if bracketed := re.fullmatch(r"\[([^\]:]*:[^\]]*)\](?::(.*))?", text):
        host, port = bracketed.groups()
    elif text.count(":") == 1:
        host, port = text.split(":")
    else:
        host, port = text, None
    if port is not None and not (re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) < 65536):
        raise ValueError("the port must be a number from 1 to 65535")
    return host, None if port is None else int(port)


def _join(host: str, port: int | None) -> str:
    return (f"[{host}]" if ":" in host else host) + ("" if port is None else f":{port}")


def _aliases(host: str) -> set[str]:
    return set(map(str, LOOPBACK_ADDRESSES)) if host in _LOOPBACK_NAMES else {host}


def _consents(rules: Rules, target: Target, address: IPAddress | None) -> tuple[bool, bool]:
    """Whether the user, and whether the node's owner, spelled out this address or the name that led to it."""
    hosts = [] if address is None else [str(address)]
    # A loopback name stands for two addresses, and consent to one of them is not consent to the other.
    if target.host not in _LOOPBACK_NAMES:
        hosts.append(target.host)
    return (
        any(grant.names(host, target.port) for grant in rules.grants for host in hosts),
        any(share.names(host, target.port) for share in rules.shares for host in hosts),
    )


def _not_public(rules: Rules, target: Target, address: IPAddress | None, kind: str) -> RefusedError:
    granted, shared = _consents(rules, target, address)
    host = target.host if address is None else str(address)
    needs = [] if granted else [f"add --allow-net {target}"]
    if not shared:
        needs.append(f"have the node's owner start it with --share-net {_join(host, target.port)}")
    what = f"is {kind}" if host == target.host else f"leads to {host}, {kind}"
    return RefusedError(f"{target} {what}: {' and '.join(needs)}.")
