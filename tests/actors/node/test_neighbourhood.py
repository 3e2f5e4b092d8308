"""Each test builds a network in a namespace of its own, and asks a fresh process about it."""

import json
import subprocess
import sys

import pytest

from tests.registries import require

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs network namespaces")

NETWORK = """
link set lo up
link add docker0 type veth peer name lan
link set docker0 up
link set lan up
address add 172.17.0.1/16 dev docker0
address add 45.0.0.2/24 dev lan
address add 46.0.0.2/24 dev lan
address add 169.254.3.3/16 dev lan
address add 2a00:1::2/64 dev lan nodad
link add idle type veth peer name idle-peer
address add 10.9.9.9/24 dev idle
route add 47.0.0.0/24 dev lan
route add 2a00:2::/64 dev lan
route add local 48.0.0.0/24 dev lo
route add blackhole 49.0.0.0/24
"""
PRELUDE = """
import json, subprocess, sys, trio, trio.testing
from ipaddress import ip_address
from moorage.actors.node import neighbourhood

def located(*texts):
    near = trio.run(trio.to_thread.run_sync, neighbourhood.locate, map(ip_address, texts))
    return [near.get(ip_address(text)) for text in texts]
"""


def ask(code, routes=""):
    require("unshare", "ip")
    script = 'ip -batch - && exec "$0" -W error -c "$1"'
    command = ["unshare", "-Urn", "sh", "-c", script, sys.executable, PRELUDE + code]
    done = subprocess.run(command, input=NETWORK + routes, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    "routes",
    [
        "",
        "route add default via 45.0.0.1\nroute add default via 2a00:1::1\n",
        "route add default nexthop via 45.0.0.1 nexthop via 46.0.0.1\n",
        "route add 0.0.0.0/1 dev lan\nroute add ::/0 dev lan\n",
        "link set lan arp off\nroute add 50.0.0.0/8 dev lan\n",
    ],
    ids=["no way out", "gateway", "two gateways", "default with no gateway", "tunnel"],
)
def test_routes_tell_the_node_and_its_neighbours_from_the_world(routes):
    expected = {
        "45.0.0.2": "own",
        "2a00:1::2": "own",
        "48.0.0.7": "own",
        "45.0.0.9": "on_link",
        "45.0.0.255": "on_link",
        "2a00:1::9": "on_link",
        "47.0.0.9": None if "arp off" in routes else "on_link",
        "2a00:2::9": None if "arp off" in routes else "on_link",
        "49.0.0.1": None,
        "50.0.0.1": None,
        "2a00:3::1": None,
    }
    found = ask(f"print(json.dumps(located(*{list(expected)})))", routes)
    assert dict(zip(expected, found, strict=True)) == expected


def test_netmasks_count_where_the_routes_say_nothing():
    code = "import contextlib; neighbourhood.open_routes = lambda: contextlib.nullcontext(lambda _: None)\n"
    code += "print(json.dumps(located('45.0.0.2', '2a00:1::9', '47.0.0.9')))"
    assert ask(code) == ["own", "on_link", None]


def test_the_default_routes_source_is_advertised_first_and_local_bridges_last():
    found = ask("print(json.dumps(neighbourhood.own_addresses()))", "route add default via 46.0.0.1\n")
    assert found == ["46.0.0.2", "45.0.0.2", "2a00:1::2", "172.17.0.1"]


def test_the_watch_wakes_for_a_new_address_but_not_for_a_renewed_one():
    code = """
neighbourhood.POLL_SECONDS = 3600

async def woken_by(command):
    woken = trio.Event()
    async def watch():
        await neighbourhood.wait_for_address_change()
        woken.set()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(watch)
        await trio.testing.wait_all_tasks_blocked(0.05)
        subprocess.run(command.split(), check=True)
        await trio.testing.wait_all_tasks_blocked(0.05)
        nursery.cancel_scope.cancel()
    return woken.is_set()

commands = ["replace 45.0.0.2/24", "add 51.0.0.2/24", "del 2a00:1::2/64"]
print(json.dumps([trio.run(woken_by, f"ip address {command} dev lan") for command in commands]))
"""
    assert ask(code) == [False, True, True]
