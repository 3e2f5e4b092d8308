"""What every package does with the system's services, as it is installed, replaced and removed.

Only those services are touched that run on this package's Python.
"""

import os
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from moorage.installers import services
from moorage.installers.interface import ROLES, Init
from moorage.model.errors import MoorageError, UsageError
from moorage.model.logins import text_of

DROP_FOLDER = Path("/etc/moorage")
_MOST_BYTES = 1 << 16


class Request(NamedTuple):
    code: str
    flags: list[str]


def stop_services() -> None:
    """A daemon loads modules and starts keepers all its life, so it must not outlive its own files.

    The node goes first, so that it can still hand back its work.
    """
    _do_all(partial(init.stop, role) for init, role in reversed(_own_services()))


def start_services() -> None:
    _do_all(partial(init.start, role) for init, role in _own_services() if init.is_enabled(role))


def remove_services() -> None:
    _do_all(partial(services.uninstall, init, role) for init, role in reversed(_own_services()))


def _do_all(steps: Iterable[Callable[[], object]]) -> None:
    """In order, and the rest too if one fails."""
    with ExitStack() as stack:
        for step in reversed(list(steps)):
            stack.callback(step)


@contextmanager
def request_to_join(properties: Sequence[str]) -> Iterator[Request | None]:
    """The code and flags that were left for the install, if any.

    A dropped code is tried once. If it stayed, a later upgrade would take it, and so reset the flags of a
    service that had been set up by hand since.
    """
    dropped = None
    if sys.platform == "win32":
        # In the order of moorage.wxs. Its FLAGS have been split already, as a command line's are.
        code, file, *flags = properties or ("", "")
        if code and file:
            raise UsageError("give JOINCODE or JOINFILE, not both")
        code = _read(Path(file)) if file else code
    else:
        code, text = os.environ.get("MOORAGE_JOIN_CODE", ""), os.environ.get("MOORAGE_NODE_FLAGS", "")
        if not code and (DROP_FOLDER / "join-code").exists():
            (dropped := (DROP_FOLDER / "join-code").replace(DROP_FOLDER / "join-code.unused")).chmod(0o600)
            code = _read(dropped)
        if code and not text and (DROP_FOLDER / "node-flags").exists():
            text = _read(DROP_FOLDER / "node-flags")
        try:
            flags = shlex.split(text)
        except ValueError as error:
            raise UsageError(f"the node's flags cannot be read: {error}; quote them as for a shell") from None
    yield Request(code, flags) if code else None
    if dropped:
        dropped.unlink()


def _read(file: Path) -> str:
    with file.open("rb") as opened:
        text = text_of(opened.read(_MOST_BYTES), str(file))
    if not text.strip() and file.name != "node-flags":
        raise UsageError(f"{file} is empty; put a code from `moorage join-code` in it")
    return text


def _own_services() -> list[tuple[Init, str]]:
    try:
        (init,) = services.find_inits()
    except MoorageError:  # As in a container, or a root that is being built.
        return []
    return [(init, role) for role in ROLES if sys.executable in (init.read(role) or "")]
