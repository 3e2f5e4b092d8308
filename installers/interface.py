"""What a service is, and what each system's init must do with one."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

ROLES = "coordinator", "node"
FORMAT = 1
"""Of the unit, plist or command line that is stored. `moorage service run` must go on reading each one."""
RESTART_SECONDS = 10
STOP_SECONDS = 90

Undo = list[Callable[[], object]]
"""For each change that was made, what takes it back."""


class Service(NamedTuple):
    role: str
    home: Path
    python: tuple[str, ...]
    """The interpreter and its options."""
    flags: tuple[str, ...] = ()
    """Those of `moorage node` or `moorage coordinator`."""
    env: tuple[tuple[str, str], ...] = ()

    @property
    def command(self) -> list[str]:
        run = "service", "run", f"--format={FORMAT}", f"--home={self.home}"
        return [*self.python, "-m", "moorage", *run, self.role, *self.flags]

    @property
    def runs_jobs(self) -> bool:
        return self.role == "node" or "--with-node" in self.flags


class Init(Protocol):
    """systemd, launchd or Windows' service control manager, for the whole system or for one user.

    What fails raises a MoorageError that names the next step.
    """

    @property
    def system(self) -> bool: ...

    def home(self, role: str) -> Path:
        """Where one that is installed now would have it."""

    def installed_home(self, role: str) -> Path:
        """A user's MOORAGE_HOME may have changed since."""

    def account(self, role: str) -> str: ...

    def log(self, role: str) -> str:
        """The command or the file that shows the log."""

    def check_rights(self) -> None: ...

    def define(self, service: Service) -> str:
        """The text that `write` stores. It changes nothing."""

    def prepare(self, service: Service, undo: Undo) -> None:
        """Make the account and the home, where they are missing."""

    def read(self, role: str) -> str | None:
        """The stored definition, if the service is installed."""

    def write(self, role: str, definition: str) -> None:
        """Store it, and have it start with the machine from now on."""

    def remove(self, role: str) -> None:
        """The opposite of `write`, also of one that got halfway."""

    def start(self, role: str) -> None: ...

    def stop(self, role: str) -> None:
        """Return once its process is gone. It may be gone already."""

    def is_enabled(self, role: str) -> bool:
        """False if an admin has since told the init not to start it."""

    def keep_disabled(self, role: str, undo: Undo) -> None:
        """For one that is not enabled, add what makes it so again after a `write`."""

    def is_running(self, role: str) -> bool: ...
