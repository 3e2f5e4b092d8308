"""Composing the coordinator's process: its actors, the admin API and perhaps a node, under one root."""

import json
import logging
import logging.handlers
import os
import re
import secrets
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import trio

from moorage import __version__
from moorage.actors.coordinator.tree import Coordinator
from moorage.actors.node.node import Node
from moorage.model.errors import MoorageError, UsageError
from moorage.model.messages import Offer
from moorage.model.settings import Settings
from moorage.runtime.actor import become, ungrouped
from moorage.runtime.files import write_whole
from moorage.runtime.identity import SelfIssued
from moorage.runtime.link import open_connection
from moorage.runtime.supervisor import Child, GaveUpError, open_supervisor, supervise
from moorage.web.api.app import serve_api
from moorage.web.api.daemon import Daemon
from moorage.web.client.home import READY, Home

log = logging.getLogger(__name__)

LOG_BYTES = 10 << 20
NODE_START_SECONDS = 60
LOOPBACK = "127.0.0.1"


def listen(address: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 65536):
        raise UsageError(f"{address!r} is not an address to listen on; write it like 0.0.0.0:7443")
    host = host.strip("[]")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(
            (host, int(port)), family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=host == "::"
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
        raise MoorageError(f"cannot listen on {address}: {cause}; choose another address or port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def start_logging(handler: logging.Handler) -> None:
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", handlers=[handler]
    )
    logging.getLogger("hypercorn.error").setLevel(logging.WARNING)


def run_private(home: Home) -> None:
    """The command that started this holds `start.lock`, and reads the verdict from stdout."""
    if os.fork():
        os._exit(0)  # So that the starter is left no child to reap.
    verdict = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def ready(offer: Offer | None) -> None:
        with verdict:
            verdict.write(f"{READY}\n{offer.measurement.advice if offer else ''}")

    try:
        start_logging(logging.handlers.RotatingFileHandler(home.log_file, maxBytes=LOG_BYTES, backupCount=1))
        with listen(f"{LOOPBACK}:0") as gateway, listen(f"{LOOPBACK}:0") as api:
            _run(home, gateway, api, ready, private=True, with_node=True)
    except MoorageError as error:
        if not verdict.closed:
            with verdict:
                verdict.write(" ".join(str(error).splitlines()))
        raise


def run_coordinator(home: Home, *, listen_on: str, api_port: int, with_node: bool) -> None:
    home.create()
    home.settings()
    start_logging(logging.StreamHandler(sys.stderr))
    with ExitStack() as starting:
        starting.enter_context(home.lock("start.lock"))
        if (running := home.daemon()) and not running["private"]:
            raise MoorageError(f"a coordinator is already running for {home.path}, with pid {running['pid']}")
        with listen(listen_on) as gateway, listen(f"{LOOPBACK}:{api_port}") as api:
            write_whole(
                home.fleet_file, b"`moorage coordinator` runs this home. Delete this to work alone.\n"
            )
            home.stop(locked=True)
            _run(home, gateway, api, lambda _: starting.close(), private=False, with_node=with_node)


def _run(
    home: Home,
    gateway: socket.socket,
    api: socket.socket,
    ready: Callable[[Offer | None], None],
    *,
    private: bool,
    with_node: bool,
) -> None:
    os.umask(0o077)
    raise_file_limit()
    settings = home.settings()
    # Before the lock is taken, for whoever sees it held will believe this file.
    home.daemon_file.unlink(missing_ok=True)
    try:
        with home.lock("daemon.lock"), ungrouped():
            trio.run(partial(_serve, home, settings, gateway, api, ready, private, with_node))
    except (GaveUpError, OSError) as error:
        raise MoorageError(f"the coordinator cannot go on: {error}") from error


def raise_file_limit() -> None:
    import resource

    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (65536 if hard < 0 else min(hard, 65536), hard))


def machine_name(settings: Settings) -> str:
    return (
        settings.node_name
        or re.sub(r"[^\w-]", "", socket.gethostname().split(".")[0], flags=re.A)[:63]
        or "node"
    )


async def _serve(
    home: Home,
    settings: Settings,
    gateway: socket.socket,
    api: socket.socket,
    ready: Callable[[Offer | None], None],
    private: bool,
    with_node: bool,
) -> None:
    if not home.token_file.exists():
        write_whole(home.token_file, secrets.token_urlsafe(32).encode())
    folder = home.path / "coordinator"
    coordinator = Coordinator(folder, gateway, retention_seconds=settings.retention, closed=private)
    facts: dict[str, Any] = {
        "pid": os.getpid(),
        "version": __version__,
        "private": private,
        "home": str(home.path),
        "started": time.time(),
        "api_url": f"http://{LOOPBACK}:{api.getsockname()[1]}",
        "console_url": None,
    }
    with become("moorage") as root, trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        daemon = Daemon(coordinator, root, home.token_file.read_text().strip(), facts)
        children = [*coordinator.children(), Child("web", partial(serve_api, daemon, api))]
        async with open_supervisor() as supervisor, trio.open_nursery() as nursery:
            await supervisor.start(
                Child("coordinator", partial(supervise, children, strategy="rest_for_one"))
            )
            offer = None
            if with_node:
                name = machine_name(settings)
                node = _local_node(home, settings, coordinator, gateway, name)
                await supervisor.start(Child("node", node.run, node.mailbox))
                offer = await _online(coordinator, name)
            write_whole(home.daemon_file, json.dumps(facts).encode())
            log.info(
                "listening for nodes on port %d, and the API is %s",
                gateway.getsockname()[1],
                facts["api_url"],
            )
            ready(offer)
            if private:
                nursery.start_soon(_until_idle, daemon, settings.idle_exit, nursery.cancel_scope)
            await anext(signals)
            nursery.cancel_scope.cancel()
        home.daemon_file.unlink(missing_ok=True)


def _local_node(
    home: Home, settings: Settings, coordinator: Coordinator, gateway: socket.socket, name: str
) -> Node:
    context = SelfIssued(coordinator.authority, name, "client", coordinator.folder / "local-node.pem")
    host, port = gateway.getsockname()[:2]
    host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host)
    return Node(
        home.path / "node",
        lambda path: open_connection(host, port, context(), path),
        settings,
        private=[home.path],
        owners_tools=True,
    )


async def _online(coordinator: Coordinator, name: str) -> Offer:
    with trio.move_on_after(NODE_START_SECONDS):
        while name not in coordinator.scheduler.lines:  # noqa: ASYNC110
            await trio.sleep(0.002)
        return await coordinator.scheduler.call(lambda desk: desk.fleet.nodes[name].offer)
    raise MoorageError(f"the local node did not connect within {NODE_START_SECONDS} s")


async def _until_idle(daemon: Daemon, idle_seconds: float, scope: trio.CancelScope) -> None:
    scheduler = daemon.coordinator.scheduler
    daemon.last_request = trio.current_time()
    while True:
        last = trio.current_time() if scheduler.busy else max(daemon.last_request, scheduler.last_busy)
        if trio.current_time() >= last + idle_seconds:
            log.info("stopping, after %g idle seconds", idle_seconds)
            scope.cancel()
        await trio.sleep_until(last + idle_seconds)
