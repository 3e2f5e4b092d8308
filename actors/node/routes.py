"""What the system's routes say of an address: that it is the node's own, or a neighbour's.

A default route with no gateway (or the two halves that VPNs install) does not make the world a neighbour, and
nor does a tunnel, whose far end is the gateway. Where the routes cannot be read, OSError is raised, and the
proxy then connects to nothing.
"""

import errno
import re
import struct
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

from moorage.model.network import IPAddress, Nearness

Lookup = Callable[[IPAddress], Nearness | None]

ROUTE_SECONDS = 10

_NO_ROUTE = (errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EACCES, errno.EINVAL, errno.EOPNOTSUPP)
_RTN_LOCAL = 2
_RTM_F_FIB_MATCH = 0x2000
_IFF_POINTOPOINT, _IFF_NOARP = 0x10, 0x80

_MACOS_TUNNELS = "utun", "ipsec", "ppp", "gif", "stf", "tun"

# From Windows' netioapi.h, ipifcons.h and ws2def.h.
_FORWARD_ROW = struct.Struct("<6xH4x28sB3x28s32x")
"""Of MIB_IPFORWARD_ROW2: the interface's type, the destination and its length, and the next hop."""
_ROWS_OFFSET = 8
_IF_TYPE_SOFTWARE_LOOPBACK = 24
_WINDOWS_TUNNELS = 23, 53, 131
"""IF_TYPE_PPP, IF_TYPE_PROP_VIRTUAL and IF_TYPE_TUNNEL."""
_AF_INET6 = 23


@contextmanager
def open_routes() -> Iterator[Lookup]:
    """Both this and the lookup block."""
    if sys.platform == "win32":
        yield partial(by_forward_table, _forward_table())
    elif sys.platform == "darwin":
        yield _ask_route
    else:
        # The import is slow, and its blocking API runs an event loop of its own.
        from pyroute2 import IPRoute, NetlinkError  # type: ignore[import-untyped, unused-ignore]

        try:
            with IPRoute(groups=0) as routes:
                yield partial(_by_netlink, routes)
        except NetlinkError as error:
            raise OSError(error.code, "the route lookup failed") from error


def _by_netlink(routes: Any, address: IPAddress) -> Nearness | None:
    from pyroute2 import NetlinkError  # type: ignore[import-untyped, unused-ignore]

    try:
        (route,) = routes.route("get", dst=str(address), flags=_RTM_F_FIB_MATCH)
    except NetlinkError as error:
        if error.code in _NO_ROUTE:
            return None
        raise
    if route["type"] == _RTN_LOCAL:
        return "own"
    if route.get("gateway") or route.get("via") or not route.get("oif") or route["dst_len"] <= 1:
        return None
    (link,) = routes.link("get", index=route.get("oif"))
    return None if link["flags"] & (_IFF_POINTOPOINT | _IFF_NOARP) else "on_link"


def _ask_route(address: IPAddress) -> Nearness | None:
    command = ["/sbin/route", "-n", "get", "-inet6" if address.version == 6 else "-inet", str(address)]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=ROUTE_SECONDS)
    except subprocess.TimeoutExpired:
        raise OSError(errno.ETIMEDOUT, "the route lookup failed") from None
    return by_route_report((done.stdout + done.stderr).decode(errors="replace"))


def by_route_report(report: str) -> Nearness | None:
    """From what macOS's `route -n get` prints."""
    fields = dict(re.findall(r"^ *([a-z]+): (\S+)$", report, re.MULTILINE))
    if "not in table" in report:
        return None
    if not fields.keys() >= {"destination", "interface", "flags"}:
        raise OSError(errno.EIO, f"the route lookup failed: {report.strip()[:200]}")
    flags = set(fields["flags"].strip("<>").split(","))
    if flags & {"REJECT", "BLACKHOLE"}:
        return None
    if "LOCAL" in flags or fields["interface"].startswith("lo"):
        return "own"
    far = fields.get("mask") in ("default", "128.0.0.0", "8000::") or "GATEWAY" in flags
    return None if far or fields["interface"].startswith(_MACOS_TUNNELS) else "on_link"


if sys.platform == "win32":

    def _forward_table() -> bytes:
        import ctypes

        from moorage.runtime.system.win32 import bind, check_status

        table = ctypes.c_void_p()
        read = bind("iphlpapi", "GetIpForwardTable2", ctypes.c_ulong, ctypes.c_ushort, ctypes.c_void_p)
        check_status(read(0, ctypes.byref(table)))
        try:
            start = table.value or 0
            count = ctypes.c_ulong.from_address(start).value
            return ctypes.string_at(start + _ROWS_OFFSET, count * _FORWARD_ROW.size)
        finally:
            bind("iphlpapi", "FreeMibTable", None, ctypes.c_void_p)(table)


def by_forward_table(rows: bytes, address: IPAddress) -> Nearness | None:
    """From Windows' table. Of the routes that fit best, one without a gateway is enough."""
    fitting = [
        (length, not int(_address_in(hop)), kind == _IF_TYPE_SOFTWARE_LOOPBACK, kind not in _WINDOWS_TUNNELS)
        for kind, destination, length, hop in _FORWARD_ROW.iter_unpack(rows)
        if address in ip_network((_address_in(destination), length), strict=False)
    ]
    length, direct, own, on_a_link = max(fitting, default=(0, False, False, False))
    return None if length <= 1 or not direct else "own" if own else "on_link" if on_a_link else None


def _address_in(socket_address: bytes) -> IPv4Address | IPv6Address:
    is_long = int.from_bytes(socket_address[:2], "little") == _AF_INET6
    return ip_address(socket_address[8:24] if is_long else socket_address[4:8])
