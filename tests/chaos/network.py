"""Made-up networks. No packet can leave them, and the machine's own interfaces and rules are never touched.

A namespace has no name: a process holds it, and ends when its pipe from this one closes. So however this
process dies, no namespace, link or rule outlives it. `nsenter` is the way in, because `ip netns exec`
mounts a new /sys, which hides the cgroup tree from a node.
"""

import itertools
import os
import subprocess
from contextlib import contextmanager


class Namespace:
    def __init__(self):
        pipe = subprocess.PIPE
        command = "unshare", "--net", "sh", "-c", "echo; exec cat"
        self._holder = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
        self._holder.stdout.readline()
        self.pid = self._holder.pid
        path = f"/proc/{self.pid}/ns/net"
        assert os.readlink(path) != os.readlink("/proc/self/ns/net"), "this is the machine's own network"
        self.enter = "nsenter", f"--net={path}"
        self.ip("link set lo up")

    def run(self, *words, input=None):
        done = subprocess.run([*self.enter, *words], input=input, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, f"{words}: {done.stderr}"
        return done.stdout

    def ip(self, *commands):
        self.run("ip", "-batch", "-", input="\n".join(commands) + "\n")

    def nft(self, rules):
        self.run("nft", "-f", "-", input=rules + "\n")

    def close(self):
        self._holder.communicate()


class Lan(Namespace):
    """A bridge, and the /24 that it serves."""

    def __init__(self, network):
        super().__init__()
        self._network = network
        self._numbers = itertools.count(1)
        self._plugs = {}
        self.ip("link add switch type bridge mcast_snooping 0", "link set switch up")

    def plug(self, host, device="eth0"):
        """Returns the address that `host` now has."""
        port = f"port{len(self._plugs)}"
        self._plugs[host] = port, device
        self.ip(
            f"link add {port} type veth peer {device} netns {host.pid}", f"link set {port} master switch up"
        )
        host.ip(f"link set {device} addrgenmode none", f"link set {device} up")
        return self.renumber(host)

    def renumber(self, host):
        """Take the host's address away, and return its new one."""
        address, (_, device) = f"{self._network}.{next(self._numbers)}", self._plugs[host]
        host.ip(f"address flush dev {device}", f"address add {address}/24 dev {device}")
        return address

    @contextmanager
    def cut_off(self, host, ways=("iifname", "oifname")):
        """Drop what the host sends, or is sent, or both. ARP passes, so that no sender hears of an error."""
        port, _ = self._plugs[host]
        drops = "".join(f"{way} {port} ether type ip drop; " for way in ways)
        self.nft(f"table bridge {port} {{ chain cut {{ type filter hook forward priority 0; {drops}}}; }}")
        try:
            yield
        finally:
            self.nft(f"delete table bridge {port}")


def masquerade(router, outside):
    """As a home router does: those behind it dial out under its address, and nothing dials in."""
    router.run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")  # Each namespace has its own.
    router.nft(f"""
        table ip home {{
            chain leaving {{ type nat hook postrouting priority 100; oifname {outside} masquerade; }}
            chain passing {{ type filter hook forward priority 0; iifname {outside} ct state new drop; }}
        }}""")
