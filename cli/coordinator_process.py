"""Composing the coordinator's process: its actors, the admin API and perhaps a node, under one root."""

import errno
import json
import logging
import logging.handlers
import math
import os
import secrets
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import trio
from attrs import frozen

from moorage import __version__
from moorage.actors.coordinator.tree import Coordinator, Exposure
from moorage.actors.node.lending import Lending
from moorage.actors.node.link import LocalTies
from moorage.actors.node.node import Node
from moorage.cli.process import Ending, machine_name, run_daemon, start_logging
from moorage.model.addresses import join_address, split_address
from moorage.model.errors import MoorageError
from moorage.model.messages import Offer
from moorage.model.settings import Settings
from moorage.runtime.actor import become
from moorage.runtime.files import write_whole
from moorage.runtime.supervisor import Child, open_supervisor, supervise
from moorage.web.api.daemon import Daemon
from moorage.web.client.home import READY, Home

log = logging.getLogger(__name__)

LOG_BYTES = 10 << 20
NODE_START_SECONDS = 60
LOOPBACK = "127.0.0.1"
CONSOLE_PORT = 7400
FRAMES_PORT = 7402
FREE_PORT_TRIES = 20

_LEFT = "_MOORAGE_LEFT_STARTER"


def listen(address: str, flag: str = "--listen") -> socket.socket:
    host, port = split_address(f"0.0.0.0{address}" if address.startswith(":") else address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(
            (host, port), family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=host == "::"
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
        raise MoorageError(f"cannot listen on {address}: {cause}; choose another with {flag}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _can_listen_on_ipv6() -> bool:
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@contextmanager
def listen_for_console(
    host: str | None, port: int, flag: str = "--console-port"
) -> Iterator[list[socket.socket]]:
    """Its address says `localhost`, since passkeys need a name. Browsers try ::1 for that first, so it must
    be ours too, or another user of the machine could take that port and be handed the sign-in link."""
    flag, host = f"{flag} or the setting console_bind", host or LOOPBACK
    both = host in (LOOPBACK, "0.0.0.0") and _can_listen_on_ipv6()
    for tries_left in reversed(range(1 if port else FREE_PORT_TRIES)):
        with ExitStack() as stack:
            listeners = [stack.enter_context(listen(join_address(host, port), flag))]
            try:
                if both:
                    listeners.append(
                        stack.enter_context(listen(f"[::1]:{listeners[0].getsockname()[1]}", flag))
                    )
            except MoorageError as error:
                if tries_left and getattr(error.__cause__, "errno", None) == errno.EADDRINUSE:
                    continue
                raise
            yield listeners
            return


def _local_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{join_address('localhost' if host in (LOOPBACK, '0.0.0.0', '::') else host, port)}"


def _leave_starter() -> None:
    """Go on in another process, so that the starter is left no child to reap."""
    if sys.platform == "linux":
        if os.fork():
            os._exit(0)
    elif sys.platform == "darwin" and not os.environ.pop(_LEFT, ""):  # Its libraries do not survive a fork.
        os.posix_spawn(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {_LEFT: "1"})
        os._exit(0)


def run_private(home: Home) -> None:
    """The command that started this holds `start.lock`, and reads the verdict from stdout."""
    _leave_starter()
    verdict = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def ready(offer: Offer | None) -> None:
        with verdict:
            verdict.write(f"{READY}\n{offer.measurement.advice if offer else ''}")

    try:
        start_logging(
            logging.handlers.RotatingFileHandler(home.log_file, maxBytes=LOG_BYTES, backupCount=1),
            home.settings(),
        )
        settings = home.settings()._replace(
            console_bind=None, console_hosts=(), public_url=None, frames_url=None, trusted_proxies=()
        )
        with (
            listen(f"{LOOPBACK}:0") as gateway,
            listen(f"{LOOPBACK}:0") as api,
            listen_for_console(None, 0) as console,
            listen_for_console(None, 0) as frames,
        ):
            _Process(home, settings, gateway, api, console, frames, Exposure(private=True), True, ready).run()
    except MoorageError as error:
        if not verdict.closed:
            with verdict:
                verdict.write(" ".join(str(error).splitlines()))
        raise


def run_public(
    home: Home, settings: Settings, flags: dict[str, Any], ready: Callable[[], None] = lambda: None
) -> None:
    def started(_: Offer | None) -> None:
        starting.close()
        ready()

    home.create()
    start_logging(logging.StreamHandler(sys.stderr), settings)
    with ExitStack() as starting:
        starting.enter_context(home.lock("start.lock"))
        if (running := home.daemon()) and not running["private"]:
            raise MoorageError(f"a coordinator is already running for {home.path}, with pid {running['pid']}")
        if (console_port := flags["console_port"]) is None:
            console_port = CONSOLE_PORT if flags["api_port"] else 0
        if (frames_port := flags["frames_port"]) is None:
            frames_port = FRAMES_PORT if flags["api_port"] else 0
        with (
            listen(flags["listen"]) as gateway,
            listen(f"{LOOPBACK}:{flags['api_port']}", "--api-port") as api,
            listen_for_console(settings.console_bind, console_port) as console,
            listen_for_console(settings.console_bind, frames_port, "--frames-port") as frames,
        ):
            if not home.fleet_file.exists():
                write_whole(
                    home.fleet_file, b"`moorage coordinator` runs this home. Delete this to work alone.\n"
                )
            home.stop(locked=True)
            exposure = Exposure(
                announces=not flags["no_announce"],
                advertised=flags["advertise"],
                remote_api_port=api.getsockname()[1] if flags["remote_api"] else None,
            )
            _Process(
                home,
                settings,
                gateway,
                api,
                console,
                frames,
                exposure,
                flags["with_node"],
                started,
            ).run()


@frozen
class _Process:
    home: Home
    settings: Settings
    gateway: socket.socket
    api: socket.socket
    console: list[socket.socket]
    frames: list[socket.socket]
    exposure: Exposure
    with_node: bool
    ready: Callable[[Offer | None], None]

    def run(self) -> None:
        async def main() -> None:
            ending = Ending()
            await ending.run(partial(self._serve, ending))

        # Before the lock is taken, for whoever sees it held will believe this file.
        self.home.daemon_file.unlink(missing_ok=True)
        with self.home.lock("daemon.lock"):
            run_daemon("the coordinator", main)

    async def _serve(self, ending: Ending) -> None:
        home, settings = self.home, self.settings
        if not home.token_file.exists():
            write_whole(home.token_file, secrets.token_urlsafe(32).encode())
        coordinator = Coordinator(home.path / "coordinator", self.gateway, settings, self.exposure)
        facts: dict[str, Any] = {
            "pid": os.getpid(),
            "version": __version__,
            "private": self.exposure.private,
            "home": str(home.path),
            "started": time.time(),
            "api_url": f"http://{LOOPBACK}:{self.api.getsockname()[1]}",
            "console_url": settings.public_url or _local_url(self.console[0]),
            "console_local_url": _local_url(self.console[0]),
            "frames_port": self.frames[0].getsockname()[1],
            "gateway_port": self.gateway.getsockname()[1],
        }
        with become("moorage") as root:
            daemon = Daemon(coordinator, root, home.token_file.read_text().strip(), facts, settings)
            children = [
                *coordinator.children(),
                Child("web", partial(daemon.serve, self.api)),
                Child("console", partial(daemon.serve_browsers, "moorage.web.signin.app", self.console)),
                Child("frames", partial(daemon.serve_browsers, "moorage.web.frames.app", self.frames)),
            ]
            async with open_supervisor() as supervisor:
                await supervisor.start(
                    Child("coordinator", partial(supervise, children, strategy="rest_for_one"))
                )
                offer = None
                if self.with_node:
                    name = machine_name(settings)
                    ties = LocalTies(self.gateway, coordinator.local_credentials(name), ending.fail)
                    node = Node(home.path / "node", ties, Lending(settings, [home.path], owners_tools=True))
                    await supervisor.start(Child("node", node.run, node.mailbox))
                    offer = await _online(coordinator, name)
                write_whole(home.daemon_file, json.dumps(facts).encode())
                log.info(
                    "listening for nodes on port %d; the API is %s, and the console %s",
                    facts["gateway_port"],
                    facts["api_url"],
                    facts["console_url"],
                )
                self.ready(offer)
                try:
                    await _until_idle(daemon, settings.idle_exit if self.exposure.private else math.inf)
                    ending.scope.cancel()
                finally:
                    if ending.scope.cancel_called:  # Left behind, it tells waiting commands of a crash.
                        home.daemon_file.unlink(missing_ok=True)


async def _online(coordinator: Coordinator, name: str) -> Offer:
    with trio.move_on_after(NODE_START_SECONDS):
        while name not in coordinator.scheduler.lines:  # noqa: ASYNC110
            await trio.sleep(0.002)
        return await coordinator.scheduler.call(lambda desk: desk.fleet.nodes[name].offer)
    raise MoorageError(f"the local node did not connect within {NODE_START_SECONDS} s")


async def _until_idle(daemon: Daemon, idle_seconds: float) -> None:
    scheduler = daemon.coordinator.scheduler
    daemon.last_request = trio.current_time()
    while True:
        last = trio.current_time() if scheduler.busy else max(daemon.last_request, scheduler.last_busy)
        if trio.current_time() >= last + idle_seconds:
            log.info("stopping, after %g idle seconds", idle_seconds)
            return
        await trio.sleep_until(last + idle_seconds)
