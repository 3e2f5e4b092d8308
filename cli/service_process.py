"""A daemon that an init system started. It has no terminal, so it tells how it fares through its home."""

import logging
import logging.handlers
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

import click

from moorage.cli import serve
from moorage.installers.handover import Handover, Report
from moorage.model.errors import MoorageError
from moorage.web.client.home import Home

LOG_BYTES = 10 << 20


def run(path: Path, role: str, words: list[str]) -> None:
    handover = Handover(path, role)
    with _under_control(role):
        try:
            handover.set_report(None)
            _serve(Home(path), role, words, handover)
        except Exception as error:
            known = isinstance(error, MoorageError | click.ClickException)
            told = str(error) if known else f"{error!r}; its log shows where"
            if isinstance(error, click.ClickException):
                told = error.format_message()  # Which names the flag.
            with suppress(OSError):
                if sys.platform != "linux":  # There, the journal gets what is printed on the way out.
                    logging.basicConfig(
                        filename=path / f"{role}.log", encoding="utf-8"
                    )  # If it had none yet.
                if sys.platform != "linux" or not known:
                    logging.error("%s", told, exc_info=not known)
            with suppress(OSError):
                handover.set_report(Report("failed", told))
            raise


def _under_control(role: str) -> AbstractContextManager[None]:
    if sys.platform == "win32":
        from moorage.installers.windows.entry import under_service_control
        from moorage.installers.windows.manage import service_name

        return under_service_control(service_name(role), _stop)
    return nullcontext()


def _stop() -> None:
    from moorage.cli.process import request_stop  # Not sooner: Windows waits only so long for a first word.

    request_stop()


def _serve(home: Home, role: str, words: list[str], handover: Handover) -> None:
    from moorage.cli.process import start_logging

    def tell(report: Report) -> None:
        with suppress(OSError):  # A full disk is no reason to stop.
            handover.set_report(report)

    def ready() -> None:
        if role == "node":
            handover.set_code(None)
        tell(Report("running"))

    if sys.platform == "win32":
        from moorage.installers.windows.privileges import give_up_impersonation

        give_up_impersonation()
    os.environ["MOORAGE_HOME"] = str(home.path)
    flags = {"node": serve.node, "coordinator": serve.coordinator}[role].make_context(role, words).params
    settings = serve.settings_of(home, flags)
    if sys.platform != "linux":  # Only the first call counts, so the daemon's own then changes nothing.
        file = home.path / f"{role}.log"
        start_logging(
            logging.handlers.RotatingFileHandler(file, maxBytes=LOG_BYTES, backupCount=1, encoding="utf-8"),
            settings,
        )
    if role == "coordinator":
        from moorage.cli import coordinator_process

        coordinator_process.run_public(home, settings, flags, ready)
        return
    from moorage.actors.node import enrolment
    from moorage.cli import node_process

    code = serve.join_code(waiting.decode() if (waiting := handover.code()) else None, None)
    with _overhearing(enrolment.log, lambda complaint: tell(Report("joining", complaint))):
        node_process.run(home, settings, code, flags["addresses"], ready)


@contextmanager
def _overhearing(log: logging.Logger, hear: Callable[[str], None]) -> Iterator[None]:
    def overhear(record: logging.LogRecord) -> bool:
        hear(record.getMessage())
        return True

    log.addFilter(overhear)
    try:
        yield
    finally:
        log.removeFilter(overhear)
