"""macOS's answers are samples of its `route`. tests/wine/ reads a live table in Windows' form."""

import struct
from ipaddress import ip_address, ip_network

import pytest

from moorage.actors.node.routes import by_forward_table, by_route_report

_FIGURES = " recvpipe  sendpipe  ssthresh  rtt,msec    rttvar  hopcount      mtu     expire\n"


@pytest.mark.parametrize(
    ("mask", "interface", "flags", "nearness"),
    [
        ("", "en0", "UP,HOST,DONE,LLINFO,WASCLONED,IFSCOPE,IFREF", "on_link"),
        ("255.255.255.0", "bridge100", "UP,DONE,CLONING", "on_link"),
        ("", "lo0", "UP,HOST,DONE,LLINFO,WASCLONED,LOCAL,IFSCOPE,IFREF", "own"),
        ("default", "en0", "UP,GATEWAY,DONE,STATIC,PRCLONING,GLOBAL", None),
        ("", "en0", "UP,GATEWAY,HOST,DONE,WASCLONED,IFSCOPE,IFREF,GLOBAL", None),
        ("default", "en0", "UP,DONE,STATIC,CLONING", None),
        ("", "utun4", "UP,HOST,DONE,LLINFO,WASCLONED,IFSCOPE,IFREF", None),
    ],
)
def test_macos_routes(mask, interface, flags, nearness):
    report = "   route to: 45.0.0.9\ndestination: 45.0.0.0\n" + f"       mask: {mask}\n" * bool(mask)
    assert (
        by_route_report(f"{report}  interface: {interface}\n      flags: <{flags}>\n{_FIGURES}") == nearness
    )


def test_only_a_plain_no_counts_as_no_route():
    assert by_route_report("route: writing to routing socket: not in table\n") is None
    for report in "", "route: socket: Operation not permitted\n":
        with pytest.raises(OSError, match="the route lookup failed"):
            by_route_report(report)


def _row(network, hop, kind=6):
    def socket_address(address):
        return (b"\2\0\0\0" if address.version == 4 else b"\x17" + bytes(7)) + address.packed

    network, row = ip_network(network), bytearray(104)
    struct.pack_into("<H", row, 6, kind)
    struct.pack_into("28sB", row, 12, socket_address(network[0]), network.prefixlen)
    struct.pack_into("28s", row, 44, socket_address(ip_address(hop)))
    return row


def test_windows_routes():
    rows = [
        *(_row("0.0.0.0/0", "45.0.0.1"), _row("45.0.0.0/24", "0.0.0.0"), _row("45.0.0.128/25", "45.0.0.1")),
        *(
            _row("128.0.0.0/1", "0.0.0.0"),
            _row("46.0.0.0/8", "0.0.0.0", 53),
            _row("48.0.0.0/24", "0.0.0.0", 24),
        ),
        *(_row("::/0", "fe80::1"), _row("2a00:2::/56", "::")),
    ]
    expected = dict.fromkeys(["45.0.0.200", "44.0.0.1", "129.0.0.1", "46.0.0.1", "2a00:3::1"])
    expected |= {"45.0.0.9": "on_link", "2a00:2:0:ff::1": "on_link", "48.0.0.1": "own"}
    assert {each: by_forward_table(b"".join(rows), ip_address(each)) for each in expected} == expected
