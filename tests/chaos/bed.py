"""The test bed: real daemons with default flags, each on a machine of its own on a made-up network."""

import re
import signal
import subprocess
from contextlib import ExitStack, closing, suppress

from moorage.confinement.linux.sweep import sweep
from tests.chaos.disks import Disk
from tests.chaos.network import Lan, Namespace
from tests.commands import Moorage, eventually
from tests.fleets import Daemon

PROGRAMS = "ip", "ss", "nft", "nsenter", "unshare", "setpriv", "setsid", "mount", "fsfreeze", "mkfs.ext4"
LEASE_SECONDS = 5
PATIENCE_SECONDS = 90

# A daemon hears of Ctrl-C only from the bed, in good order, and stops by itself if the bed is killed.
_TIED = "setsid", "setpriv", "--pdeathsig", "TERM"
_LINK_NEWS = re.compile("this is the node|no link to the coordinator|connected to the coordinator")


class Machine:
    def __init__(self, name, host, address, disk, cli):
        self.name, self.host, self.address, self.disk, self.cli = name, host, address, disk, cli
        self.daemon = None

    def link_news(self):
        return _LINK_NEWS.findall(self.daemon.log)

    def connected(self):
        return self.link_news()[-1:] == ["connected to the coordinator"]

    def close(self):
        """However the run went. Whether the daemon cleaned up by itself is for `Bed.stop` to say."""
        if self.daemon is not None:
            with suppress(subprocess.TimeoutExpired):
                self.daemon.stop()
            self.daemon.kill()
        if (seats := self.cli.home / "joined/seats").exists():
            sweep(seats, None)


class Bed:
    def __init__(self, folder, project, disk_bytes=None):
        self.folder, self.project, self._disk_bytes = folder, project, disk_bytes
        self._stack = ExitStack()
        self.machines, self.nodes = [], []
        self.lan = self.own(Lan("192.0.2"))

    def own(self, thing):
        return self._stack.enter_context(closing(thing))

    def machine(self, name, lan=None, config=None):
        host = self.own(Namespace())
        address = (lan or self.lan).plug(host)
        disk = self._disk_bytes and self.own(Disk(self.folder / name, self._disk_bytes))
        cli = Moorage(self.folder / name, self.project, config, (*_TIED, *host.enter))
        self.machines.append(self.own(Machine(name, host, address, disk, cli)))
        return self.machines[-1]

    def start_coordinator(self, *flags, machine=None):
        machine = machine or self.machine("coordinator", config=f'lease = "{LEASE_SECONDS}s"\n')
        self.coordinator, self.cli = machine, machine.cli
        machine.daemon = Daemon(machine.cli, "coordinator", *flags)
        eventually((machine.cli.home / "daemon.json").exists, PATIENCE_SECONDS)
        return machine

    def join(self, machine, *flags):
        code = self.cli("join-code").stdout.strip()
        machine.daemon = Daemon(machine.cli, "node", "--join", code, "--name", machine.name, *flags)
        machine.daemon.words = "node", *flags
        self.nodes.append(machine)
        return machine

    def wait_until_connected(self):
        eventually(lambda: all(node.connected() for node in self.nodes), PATIENCE_SECONDS)

    def stop(self):
        """Stop every daemon as its owner would, and return what is amiss."""
        started = [machine for machine in reversed(self.machines) if machine.daemon]
        running = [machine for machine in started if machine.daemon.process.poll() is None]
        problems = []
        for machine in running:
            machine.daemon.process.send_signal(signal.SIGTERM)
            if code := machine.daemon.process.wait(PATIENCE_SECONDS):
                problems.append(f"{machine.name} exited with {code}")
        for machine in started:
            # Folders there are cached inputs, but a file is some job's output.
            strays = [path for path in machine.cli.home.glob("joined/cache/scratch/*") if path.is_file()]
            problems += [f"{machine.name} left {left}" for left in machine.cli.leftovers() + strays]
            if (at := (log := machine.daemon.log).find("Traceback")) >= 0:
                problems.append(f"{machine.name} logged: {log[at : at + 5000]}")
        return problems

    def close(self):
        self._stack.close()
