"""What the two daemons' processes have in common."""

import logging
import re
import signal
import socket
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import partial

import trio

from moorage.cli.log_formats import JsonFormat, TextFormat
from moorage.model.errors import MoorageError
from moorage.model.settings import NAME_LENGTH, Settings
from moorage.runtime import system
from moorage.runtime.actor import ungrouped
from moorage.runtime.supervisor import GaveUpError

SWITCH_SECONDS = 0.0005
"""How long a busy thread may keep the event loop waiting, each time that the loop wants to go on. Python's
own 5 ms is several short jobs."""


def start_logging(handler: logging.Handler, settings: Settings) -> None:
    handler.setFormatter(JsonFormat() if settings.log_format == "json" else TextFormat())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)
    for chatty in "hypercorn.error", "pyroute2", "zeroconf":
        logging.getLogger(chatty).setLevel(logging.WARNING)


def machine_name(settings: Settings) -> str:
    host = re.sub(r"[^A-Za-z0-9-]", "", socket.gethostname().split(".")[0]).lstrip("-")
    return settings.node_name or host[:NAME_LENGTH] or "node"


def run_daemon(what: str, main: Callable[[], Awaitable[None]]) -> None:
    system.prepare_daemon()
    sys.setswitchinterval(SWITCH_SECONDS)
    try:
        with ungrouped():
            trio.run(main)
    except (GaveUpError, OSError) as error:
        raise MoorageError(f"{what} cannot go on: {error}") from error


_stop_requested = threading.Event()
_wakers: list[Callable[[], None]] = []


def request_stop() -> None:
    """End this process's daemon as SIGTERM does. Any thread may call it, even before the start."""
    _stop_requested.set()
    for wake in list(_wakers):
        with suppress(trio.RunFinishedError):
            wake()


class Ending:
    """Ends a daemon cleanly: at a signal or `request_stop`, or when one of its parts says so."""

    def __init__(self) -> None:
        self.scope = trio.CancelScope()
        self._failure = ""

    def fail(self, reason: str) -> None:
        self._failure = reason
        self.scope.cancel()

    async def run(self, body: Callable[[], Awaitable[None]]) -> None:
        with ExitStack() as stack:
            _wakers.append(
                wake := partial(trio.lowlevel.current_trio_token().run_sync_soon, self.scope.cancel)
            )
            stack.callback(_wakers.remove, wake)
            if _stop_requested.is_set():
                return
            signals = None
            if threading.current_thread() is threading.main_thread():  # A Windows service runs in another.
                # Under nohup, a hang-up must not end it.
                heeded = (each for each in system.STOP_SIGNALS if signal.getsignal(each) != signal.SIG_IGN)
                signals = stack.enter_context(
                    trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, *heeded)
                )
            with self.scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(body)
                    if signals is None:
                        await trio.sleep_forever()
                    await anext(signals)
                    self.scope.cancel()
        if self._failure:
            raise MoorageError(self._failure)
