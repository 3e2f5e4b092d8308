"""Finding a coordinator on the local network by mDNS.

Anyone on that network can claim any fingerprint, so what is found is only a hint of where to dial: TLS
decides. zeroconf runs its own thread. It is imported late, for most daemons never need it.
"""

import logging
import secrets
import socket
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import TYPE_CHECKING, NoReturn

import psutil
import trio

if TYPE_CHECKING:
    from zeroconf import Zeroconf

log = logging.getLogger(__name__)

SERVICE = "_moorage._tcp.local."
MAX_CLAIMS = 64
MAX_HINTS = 16


class _MulticastError(Exception):
    pass


async def announce(port: int, authority: str, addresses: Sequence[str]) -> NoReturn:
    """Advertise a coordinator until cancelled, only on the networks where it has one of these addresses."""
    usable = _dialable(addresses)

    def register(zeroconf: "Zeroconf") -> None:
        from zeroconf import ServiceInfo

        # A random name gives away no host name, needs no probing for clashes, and is in nobody's cache
        # with the addresses of an earlier announcement.
        name = _prefix(authority) + secrets.token_hex(4)
        service = ServiceInfo(
            SERVICE,
            f"{name}.{SERVICE}",
            port,
            properties={"authority": authority},
            server=f"{name}.local.",
            addresses=[address.packed for address in usable],
        )
        zeroconf.register_service(service, cooperating_responders=True)

    try:
        async with _open_zeroconf([str(own) for own in _own_addresses() if own in usable], register):
            log.info("announcing the coordinator by mDNS")
            await trio.sleep_forever()
    except _MulticastError as error:
        log.warning("cannot announce the coordinator by mDNS (%s); nodes will need its address", error)
    await trio.sleep_forever()


async def discover(authority: str, seconds: float) -> list[str]:
    """`host:port` of those that claim the fingerprint. It waits out the time, for a liar may answer first."""
    names: list[str] = []

    def browse(zeroconf: "Zeroconf") -> None:
        from zeroconf import ServiceListener

        class Listener(ServiceListener):
            def add_service(self, zc: "Zeroconf", type_: str, name: str) -> None:
                if name.startswith(_prefix(authority)) and name not in names and len(names) < MAX_CLAIMS:
                    names.append(name)

            update_service = remove_service = add_service  # the cache has the last word on each name

        zeroconf.add_service_listener(SERVICE, Listener())

    try:
        async with _open_zeroconf([str(own) for own in _own_addresses()], browse) as zeroconf:
            await trio.sleep(seconds)
    except _MulticastError as error:
        log.warning("cannot look for the coordinator by mDNS (%s)", error)
        return []
    # Its cache is safe to read now that its thread has ended.
    hints = [hint for name in names for hint in _hints(zeroconf, name, authority)]
    return list(dict.fromkeys(hints))[:MAX_HINTS]


def _prefix(authority: str) -> str:
    return f"moorage-{authority[:12]}-"


def _hints(zeroconf: "Zeroconf", name: str, authority: str) -> list[str]:
    from zeroconf import BadTypeInNameException, ServiceInfo

    try:
        service = ServiceInfo(SERVICE, name)
    except BadTypeInNameException:
        return []
    service.load_from_cache(zeroconf)
    if not service.port or service.properties.get(b"authority") != authority.encode():
        return []
    return [
        f"[{address}]:{service.port}" if address.version == 6 else f"{address}:{service.port}"
        for address in _dialable(service.parsed_addresses())
    ]


def _own_addresses() -> list[IPv4Address | IPv6Address]:
    """Those that can carry mDNS, which is spoken over IPv4 only."""
    try:
        links, addresses = psutil.net_if_stats(), psutil.net_if_addrs()
    except OSError:
        return []
    # `isup` waits for a carrier, which can come after the address.
    up = {name for name, link in links.items() if link.isup or "up" in link.flags.split(",")}
    return [
        ip_address(entry.address)
        for name, entries in addresses.items()
        for entry in entries
        if entry.family == socket.AF_INET and name.partition(":")[0] in up
    ]


def _dialable(texts: Iterable[str]) -> list[IPv4Address | IPv6Address]:
    """A stranger must not aim the node at its own loopback, or at a cloud's link-local metadata service."""
    no_strangers = all(own.is_loopback for own in _own_addresses())
    found = []
    for text in texts:
        with suppress(ValueError):  # a host name
            address = ip_address(text)
            address = getattr(address, "ipv4_mapped", None) or address
            special = address.is_link_local or address.is_multicast or address.is_unspecified
            if not special and (no_strangers or not address.is_loopback):
                found.append(address)
    return found


def _in_words(record: logging.LogRecord) -> bool:
    """zeroconf says goodbye from an address that has just gone, and logs that it cannot as if it crashed."""
    if record.exc_info and isinstance(record.exc_info[1], OSError):
        record.exc_info = None
    return True


@asynccontextmanager
async def _open_zeroconf(
    interfaces: list[str], start: Callable[["Zeroconf"], None]
) -> AsyncIterator["Zeroconf"]:
    opened: list[Zeroconf] = []

    def open_and_start() -> None:
        from zeroconf import Zeroconf

        logging.getLogger("zeroconf").addFilter(_in_words)
        opened.append(Zeroconf(interfaces))
        start(opened[0])

    if not interfaces:
        raise _MulticastError("this machine has no suitable IPv4 address")
    try:
        await _call(open_and_start)
        yield opened[0]
    finally:
        if opened:
            # zeroconf puts its own deadline on each step of closing.
            with trio.CancelScope(shield=True), suppress(_MulticastError):
                await _call(opened[0].close)


async def _call(function: Callable[[], None]) -> None:
    def attempt() -> str | None:
        try:
            function()
        except Exception as error:  # discovery is optional, so nothing in it may stop a daemon
            # Only the words are kept: the traceback holds a socket that zeroconf did not close.
            return str(error) or type(error).__name__
        return None

    if trouble := await trio.to_thread.run_sync(attempt):
        raise _MulticastError(trouble)
