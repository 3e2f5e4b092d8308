"""What passes through a service's home: a join code on the way in, and how its start went on the way out.

The home is the service's, and whoever installs it may be root. So no link in it is followed, and a file that
is not the service's own, as a hard link to one of root's would be, is not read.
"""

import json
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from moorage.runtime.files import write_whole

VERSION = 1
_MOST_BYTES = 1 << 16
_CAREFULLY = sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))


class Report(NamedTuple):
    state: str
    """`joining` while the coordinator cannot be reached, and then `running` or `failed`."""
    detail: str = ""


class Handover:
    def __init__(self, home: Path, role: str) -> None:
        self._home = home
        self._code = home / "join-code"
        self._report = home / f"{role}-service.json"

    def has_joined(self) -> bool:
        return (self._home / "joined" / "membership.json").exists()

    def code(self) -> bytes | None:
        return _read(self._code)

    def set_code(self, code: bytes | None) -> None:
        self._code.unlink(missing_ok=True)
        if code is None:
            return
        with open(
            os.open(self._code, os.O_WRONLY | os.O_CREAT | os.O_EXCL | _CAREFULLY, 0o600), "wb"
        ) as file:
            if sys.platform != "win32":
                os.fchown(file.fileno(), self._home.stat().st_uid, -1)
            file.write(code)
            file.flush()
            os.fsync(file.fileno())

    def report(self) -> Report | None:
        with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            found = json.loads(_read(self._report) or b"")
            if found["version"] == VERSION:
                return Report(str(found["state"]), str(found["detail"]))
        return None

    def set_report(self, report: Report | None) -> None:
        if report is None:
            self._report.unlink(missing_ok=True)
        else:
            write_whole(self._report, json.dumps({"version": VERSION, **report._asdict()}).encode())


def _read(path: Path) -> bytes | None:
    try:
        with open(os.open(path, os.O_RDONLY | _CAREFULLY), "rb") as file:
            found = os.fstat(file.fileno())
            own = stat.S_ISREG(found.st_mode) and found.st_uid == path.parent.stat().st_uid
            return file.read(_MOST_BYTES) if own else None
    except FileNotFoundError:
        return None
