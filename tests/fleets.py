"""A real coordinator and real nodes on loopback, each with a home of its own."""

import signal
import socket
import subprocess
import threading
from contextlib import suppress

from moorage.web.client.home import Home
from tests.commands import Moorage, eventually


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Daemon:
    def __init__(self, command, *words):
        self.command, self.words = command, words
        self.log_file = command.home.with_suffix(".log")
        self.start()

    def start(self, *words):
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                [*self.command.prefix, *map(str, words or self.words)],
                env=self.command.env,
                cwd=self.command.cwd,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    @property
    def log(self):
        return self.log_file.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        return self.process.wait(60)


class Fleet:
    def __init__(self, folder, cwd, *flags, config="", prefix=()):
        self.folder, self.port = folder, free_port()
        self.cli = Moorage(folder / "coordinator", cwd, config or None, prefix)
        self.nodes = {}
        listen = "--listen", f"127.0.0.1:{self.port}", "--api-port", 0, "--no-announce"
        self.coordinator = Daemon(self.cli, "coordinator", *listen, *flags)
        eventually((self.cli.home / "daemon.json").exists)

    def home(self, name, config=None, prefix=()):
        return Moorage(self.folder / name, self.cli.cwd, config, prefix)

    def join(self, name, *flags, config=None, env=None, prefix=(), wait=True):
        command = self.home(name, config, prefix)
        command.env |= env or {}
        code = self.cli("join-code").stdout.strip()
        self.nodes[name] = node = Daemon(command, "node", "--join", code, "--name", name, *flags)
        node.words = "node", *flags
        if wait:
            self.wait_for(name, "online")
        return node

    def _lines(self, command):
        """On a busy machine a coordinator may take longer to start again than a command waits for it."""
        eventually(lambda: Home(self.cli.home).daemon() or self.coordinator.process.poll() is not None)
        return self.cli.lines(command)

    def node(self, name):
        return next((node for node in self._lines("nodes") if node["name"] == name), {})

    def wait_for(self, name, state):
        eventually(lambda: self.node(name).get("state") == state, 60)

    def kinds(self):
        return [entry["kind"] for entry in self._lines("ledger")]

    def close(self):
        for daemon in *self.nodes.values(), self.coordinator:
            if daemon.process.poll() is None:
                assert daemon.stop() == 0, daemon.log[-3000:]
                assert daemon.command.leftovers() == []
            assert "Traceback" not in daemon.log, daemon.log[-5000:]


class Relay:
    """A TCP relay on loopback, in which a test can lose what the server says, or strand connections."""

    def __init__(self, port):
        self.deaf = False
        """While set, what the server sends is lost."""
        self.carried = 0
        self.cut_after = None
        """Cut everything, once, when so many bytes have passed."""
        self._port, self._pairs = port, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                try:
                    far = socket.create_connection(("127.0.0.1", self._port))
                except OSError:
                    near.close()
                    continue
                self._pairs.append(pair := {"near": near, "far": far, "stranded": False})
                for ends in ("near", "far"), ("far", "near"):
                    threading.Thread(target=self._copy, args=(pair, *ends), daemon=True).start()

    def _copy(self, pair, source, sink):
        with suppress(OSError):
            while data := pair[source].recv(65536):
                self.carried += len(data)
                if self.cut_after is not None and self.carried > self.cut_after:
                    self.cut_after = None
                    self.cut()
                if not (pair["stranded"] or (self.deaf and source == "far")):
                    pair[sink].sendall(data)
        if not pair["stranded"]:
            _shut(pair[sink])

    def cut(self, *, half_open=False):
        """With `half_open`, the server's side is left standing, and silent."""
        for pair in list(self._pairs):
            pair["stranded"] = half_open
            for end in ["near"] if half_open else ["near", "far"]:
                _shut(pair[end])
        self.deaf = False

    def close(self):
        _shut(self._listener)
        self.cut()
        for each in self._listener, *(pair[end] for pair in self._pairs for end in ("near", "far")):
            each.close()


def _shut(sock):
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
