"""The node's place in its network: its own addresses, its neighbours, and when they change.

Nothing is cached, for a laptop's answers change with every network it joins.
"""

import socket
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import IPv4Interface, IPv6Interface, ip_address, ip_interface

import psutil
import trio

from moorage.actors.node.routes import open_routes
from moorage.model.network import IPAddress, Nearness

POLL_SECONDS = 5
"""Between looks at the addresses, on systems with no netlink."""

# Documentation addresses, which only a default route leads to. They are looked up, never sent to.
_FAR_AWAY = ("198.51.100.77", "2001:db8:77::77")
_LOCAL_BRIDGES = ("docker", "podman", "virbr", "lxcbr", "lxdbr", "cni", "br-", "vboxnet", "vmnet")
_RTMGRP_IPV4_IFADDR, _RTMGRP_IPV6_IFADDR = 0x10, 0x100


def locate(addresses: Iterable[IPAddress]) -> dict[IPAddress, Nearness]:
    """Those of the addresses that are the node's own, or on one of its links. Blocks; may raise OSError."""
    interfaces = [interface for _, interface in _interfaces()]
    near: dict[IPAddress, Nearness] = {}
    with open_routes() as by_route:
        for address in addresses:
            if any(address == interface.ip for interface in interfaces):
                near[address] = "own"
            elif nearness := by_route(address):
                near[address] = nearness
            elif any(address in interface.network for interface in interfaces):
                near[address] = "on_link"
    return near


def own_addresses() -> list[str]:
    """The addresses at which other machines might reach this one, best first. Blocks."""
    up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    sources = list(_default_sources())
    ranks = {
        str(interface.ip): (
            str(interface.ip) not in sources,
            name.startswith(_LOCAL_BRIDGES),
            interface.version,
        )
        for name, interface in _interfaces()
        if name.partition(":")[0] in up and not (interface.ip.is_loopback or interface.ip.is_link_local)
    }
    return sorted(ranks, key=ranks.__getitem__)


async def wait_for_address_change() -> None:
    """Return once the node has gained or lost an address since this was called."""
    before = _interfaces()
    with suppress(OSError):
        await _watch_netlink(before)
    while _interfaces() == before:  # noqa: ASYNC110 (here the system has no event to wait on)
        await trio.sleep(POLL_SECONDS)


async def _watch_netlink(before: object) -> None:
    if sys.platform != "linux":
        return
    # A plain socket, because Trio can cancel a wait on it, and the messages need no parsing: renewed
    # leases are announced too, so the addresses have to be compared in any case.
    with trio.socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as watch:
        await watch.bind((0, _RTMGRP_IPV4_IFADDR | _RTMGRP_IPV6_IFADDR))
        while _interfaces() == before:
            await watch.recv(65536)


def _interfaces() -> list[tuple[str, IPv4Interface | IPv6Interface]]:
    found = []
    for name, entries in sorted(psutil.net_if_addrs().items()):
        for entry in entries:
            if entry.family not in (socket.AF_INET, socket.AF_INET6):
                continue
            if entry.netmask:
                prefix = int(ip_address(entry.netmask)).bit_count()
            else:  # Windows gives no mask for IPv6, where a link is nearly always a /64.
                prefix = 32 if entry.family == socket.AF_INET else 64
            found.append((name, ip_interface(f"{entry.address.partition('%')[0]}/{prefix}")))
    return found


def _default_sources() -> Iterator[str]:
    for family, address in zip((socket.AF_INET, socket.AF_INET6), _FAR_AWAY, strict=True):
        # Connecting a datagram socket picks a route and sends nothing, on every system.
        with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect((address, 9))
            yield probe.getsockname()[0]
