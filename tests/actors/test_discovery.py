"""mDNS must never touch a real network, so each case runs as a script in a network namespace of its own."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

OURS, THEIRS = "ab" * 32, "ab" * 31 + "cd"

PREAMBLE = f"""
import json, os, socket, subprocess, sys, threading, trio, trio.testing
from moorage.actors.discovery import announce, discover

assert os.readlink("/proc/self/ns/net") != sys.argv[1], "this is the machine's own network"
OURS, THEIRS = {OURS!r}, {THEIRS!r}

def ip(*commands):
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)

def say(value):
    print(json.dumps(value), flush=True)

def held():
    # Trio keeps its own idle workers for a few seconds.
    threads = [thread.name for thread in threading.enumerate() if not thread.name.startswith("Trio")]
    return sorted(threads), sorted(os.listdir("/proc/self/fd"))
"""


@contextmanager
def in_namespace(script, beside=None):
    """A namespace that is `beside` another shares its user namespace, so a veth pair can join the two."""
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        pytest.skip("needs util-linux and iproute2")
    enter = ["unshare", "--map-root-user", "--net"]
    if subprocess.run([*enter, "true"], capture_output=True).returncode:
        pytest.skip("this machine does not allow user namespaces")
    if beside:
        enter = ["nsenter", f"--target={beside.pid}", "--user", "--preserve-credentials", "unshare", "--net"]
    command = [*enter, sys.executable, "-c", PREAMBLE + script, os.readlink("/proc/self/ns/net")]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def hear(process):
    line = process.stdout.readline()
    assert line, process.stderr.read()
    return json.loads(line)


def tell(process, value):
    print(value, file=process.stdin, flush=True)


COORDINATORS = """
say("here")
ip(f"link add near type veth peer far netns {input()}")
ip("address add 192.0.2.1/24 dev near", "link set near up")
say("wired")
input()

async def main():
    import moorage.actors.discovery as discovery

    async with trio.open_nursery() as nursery:
        nursery.start_soon(announce, 7443, OURS, ["192.0.2.1", "2001:db8::1", "198.51.100.7", "example.org"])
        nursery.start_soon(announce, 7444, THEIRS, ["192.0.2.1"])
        await trio.testing.wait_all_tasks_blocked()
        # A liar does not sift its own addresses.
        discovery._dialable = lambda texts: list(map(discovery.ip_address, texts))
        lies = ["127.0.0.1", "169.254.7.7", "::ffff:127.0.0.1"]
        nursery.start_soon(announce, 7445, OURS, ["192.0.2.1", *lies])

trio.run(main)
"""

NODE = """
say("here")
input()
ip("address add 192.0.2.2/24 dev far", "link set far up")
say("wired")
say(trio.run(discover, OURS, 3))
"""


def test_a_node_finds_those_who_claim_its_authority_less_addresses_that_no_stranger_should_name():
    with in_namespace(COORDINATORS) as coordinators:
        assert hear(coordinators) == "here"
        with in_namespace(NODE, beside=coordinators) as node:
            assert hear(node) == "here"
            tell(coordinators, node.pid)
            assert hear(coordinators) == "wired"
            tell(node, "")
            assert hear(node) == "wired"
            tell(coordinators, "")
            assert sorted(hear(node)) == [
                "192.0.2.1:7443",
                "192.0.2.1:7445",
                "198.51.100.7:7443",
                "[2001:db8::1]:7443",
            ]


def test_a_late_comer_finds_the_coordinator_and_cancelling_leaves_no_thread_or_descriptor():
    script = """
import logging
ip("link set lo up")

async def main():
    before, announcing = held(), trio.Event()
    logger = logging.getLogger("moorage.actors.discovery")
    logger.setLevel(logging.INFO)
    logger.addFilter(lambda record: announcing.set())
    async with trio.open_nursery() as nursery:
        nursery.start_soon(announce, 7443, OURS, ["127.0.0.1"])
        await announcing.wait()
        say(await discover(OURS, 2.5))
        nursery.start_soon(discover, OURS, 60)
        nursery.start_soon(announce, 7444, OURS, ["127.0.0.1"])
        await trio.sleep(0.05)
        nursery.cancel_scope.cancel()
    say([before, held()])

trio.run(main)
"""
    with in_namespace(script) as process:
        assert hear(process) == ["127.0.0.1:7443"]
        before, after = hear(process)
        assert after == before


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        ("", "no suitable IPv4 address"),
        (
            'ip("link set lo up"); s = socket.socket(type=socket.SOCK_DGRAM); s.bind(("", 5353))',
            "already in use",
        ),
    ],
)
def test_without_multicast_both_sides_log_why_and_go_on(trouble, cause):
    script = f"""
import logging
{trouble}

async def main():
    before, warned = held(), trio.Event()
    logger = logging.getLogger("moorage.actors.discovery")
    logger.addFilter(lambda record: say(record.getMessage()) or warned.set())
    async with trio.open_nursery() as nursery:
        nursery.start_soon(announce, 7443, OURS, ["127.0.0.1"])
        await warned.wait()
        say([await discover(OURS, 60), len(nursery.child_tasks)])
        nursery.cancel_scope.cancel()
    say(held() == before)

trio.run(main)
"""
    with in_namespace(script) as process:
        assert cause in hear(process)
        assert cause in hear(process)
        assert hear(process) == [[], 1]
        assert hear(process)
