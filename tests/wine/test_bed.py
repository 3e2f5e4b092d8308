"""The bed itself."""

import socket

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]

_GREETING = """
import sys, psutil, trio, moorage
from cryptography.hazmat.primitives.asymmetric import ec

async def main():
    ec.generate_private_key(ec.SECP256R1())
    async with await trio.open_tcp_stream("127.0.0.1", int(sys.argv[1])) as stream:
        await stream.send_all(sys.platform.encode())

trio.run(main)
print(*sorted(each.address for found in psutil.net_if_addrs().values() for each in found if each.family > 0))
"""


def test_windows_python_runs_trio_and_has_only_the_tests_loopback(wine):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        addresses = wine.python("-c", _GREETING, listener.getsockname()[1]).stdout.split()
        with listener.accept()[0] as accepted:
            assert accepted.recv(100) == b"win32"
    assert "127.0.0.1" in addresses and set(addresses) <= {"127.0.0.1", "::1"}
