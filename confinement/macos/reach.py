"""Which of this Mac's files a policy lets a job reach, each under the path by which Seatbelt knows it.

Seatbelt compares text. A volume takes /tmp for /private/tmp, `Data` for `data` and one way to write `é` for
another, so a rule with a path as the user typed it might match nothing. Each path is asked of the kernel.
"""

import os
import stat
import sys
from collections.abc import Iterable, Mapping, Sequence

from moorage.confinement.interface import GrantError, Policy
from moorage.confinement.macos import darwin, xcode
from moorage.confinement.macos.profile import Access
from moorage.confinement.posix.grants import check_path
from moorage.confinement.tools import discover_tools
from moorage.model.files import is_within

# Not /System, since /System/Volumes/Data is another way to every user's files.
_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/System/Library", "/System/iOSSupport", "/System/Cryptexes"),
    *("/System/Volumes/Preboot/Cryptexes", "/private/var/db/timezone", "/private/var/select"),
    *(f"/Library/{name}" for name in ("Apple", "Fonts", "Frameworks", "GPUBundles", "Java", "Perl", "Ruby")),
)
# Chosen, not filtered: /etc may hold tokens that any user can read.
_SETTINGS = (
    *("passwd", "group", "hosts", "services", "protocols", "shells", "paths", "paths.d", "manpaths"),
    *("manpaths.d", "profile", "bashrc", "zshrc", "zprofile", "apache2/mime.types"),
    *("ssl/cert.pem", "ssl/certs", "ssl/openssl.cnf"),
)
# Homebrew and MacPorts keep their servers' databases among the tools.
_TOOLS_DATA = ("/opt/homebrew/var", "/usr/local/var", "/opt/local/var")
_SYSTEM_LINKS = ("/tmp", "/var", "/etc")
_TEMPORARY = ("/tmp", "/var/tmp")
_NEVER_WITHIN = ("/dev", "/System/Volumes")


class Reach:
    """It reads the disk, so use it in a thread."""

    def __init__(self, private: Sequence[str]) -> None:
        self._private = private
        python = discover_tools({"PATH": os.path.dirname(interpreter()), "HOME": "/var/empty"}, ())
        # A framework's library and program lie beside its `bin`.
        self._launcher = (*python.roots, *([sys.base_prefix] if ".framework/" in sys.base_prefix else []))

    def zones(self, policy: Policy) -> dict[str, Access]:
        """All but the sandbox's own folders."""
        private = [spelled(path) for path in self._private]
        hidden = [*private, *_existing(_TOOLS_DATA)]
        zones: dict[str, Access] = {}
        for path in policy.read:
            zones[_share(path, private, writable=False)] = "read"
        for path in policy.write:
            zones[_share(path, private, writable=True)] = "write"
        writable = [path for path, access in zones.items() if access == "write"]

        home = spelled(os.path.expanduser("~"))
        settings = (f"/etc/{name}" for name in _SETTINGS)
        for path in _existing((*_SYSTEM, *xcode.roots(), *settings, *policy.tools.roots)):
            # PATH may name the home in another letter case, which the search for tools would not notice.
            if not is_within(path, *hidden, *writable) and not is_within(home, path):
                zones.setdefault(path, "read")
        # Read-only even in a writable share, since the node and its keeper run it unconfined.
        for path in _existing(self._launcher):
            if not is_within(path, *private):
                zones.setdefault(path, "read")
        for path in hidden:
            zones.setdefault(path, "hidden")
        return zones


def interpreter() -> str:
    return os.path.realpath(sys.executable)


def spelled(path: str) -> str:
    """Of a path that cannot be opened, as much as can be."""
    path = os.path.realpath(path)
    try:
        return darwin.spelling(path)
    except OSError:
        folder, name = os.path.split(path)
        return os.path.join(spelled(folder), name) if name else path


def finds_program(zones: Mapping[str, Access], search_path: str, name: str) -> bool:
    candidates = [name] if "/" in name else [f"{folder}/{name}" for folder in search_path.split(":")]
    for path in candidates:
        if path.startswith("/") and os.path.isfile(path) and os.access(path, os.X_OK):
            real = spelled(path)
            deepest = max((zone for zone in zones if is_within(real, zone)), key=len, default="")
            if zones.get(deepest) == "read":
                return True
    return False


def _existing(paths: Iterable[str]) -> list[str]:
    return [spelled(path) for path in paths if os.path.exists(path)]


def _share(path: str, private: Sequence[str], *, writable: bool) -> str:
    check_path(path)
    # A job with a writable share can swap any part of it for a link. Those at the top are the system's.
    top = next((link for link in _SYSTEM_LINKS if is_within(path, link)), "")
    plain = os.path.realpath(top) + path.removeprefix(top) if top else path
    if os.path.realpath(path) != plain:
        raise GrantError(f"{path} is a link, or lies behind one. Name its real path.")
    try:
        status = os.stat(path)
        if not (stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode)):
            raise GrantError(f"{path} is not a file or a folder.")
        _check_rights(path, stat.S_ISDIR(status.st_mode), writable)
        real = darwin.spelling(path)
        # The rule is for this text. It must name that same file, and not one that a link led to meanwhile.
        if os.path.realpath(path) != plain or not os.path.samestat(status, os.lstat(real)):
            raise GrantError(f"{path} changed while it was being opened.")
    except (FileNotFoundError, NotADirectoryError):
        raise GrantError(f"{path} does not exist on this node.") from None
    except OSError as error:
        raise GrantError(
            f"{path} cannot be opened: {error.strerror}. If macOS guards it, as it does Documents and "
            "external disks, give the node's Python Full Disk Access in System Settings, Privacy & Security."
        ) from None
    if any(is_within(spelled(each), real) for each in _TEMPORARY):
        raise GrantError(f"{path} would cover every program's temporary files. Share a folder inside it.")
    if is_within(real, *_NEVER_WITHIN) or any(is_within(each, real) for each in _NEVER_WITHIN):
        raise GrantError(f"{path} belongs to the system, and cannot be shared.")
    if is_within(real, *private):
        raise GrantError(f"{path} is private to Moorage, and cannot be shared.")
    for each in private if writable else ():
        if is_within(each.casefold(), real.casefold()) and not os.path.lexists(each):
            raise GrantError(
                f"{path} cannot be shared for writing while {each} is missing: a job could make it."
            )
    return real


def _check_rights(path: str, is_folder: bool, writable: bool) -> None:
    if writable and os.statvfs(path).f_flag & os.ST_RDONLY:
        raise GrantError(f"{path} is on a read-only file system.")
    if not os.access(path, os.R_OK | os.W_OK * writable | os.X_OK * is_folder):
        quoted = "'" + path.replace("'", "'\\''") + "'"
        whom = "u" if os.stat(path).st_uid == os.geteuid() else "o"
        fix = f"chmod {'-R ' * is_folder}{whom}+r{'w' * writable}{'X' * is_folder} {quoted}"
        raise GrantError(f"Jobs may not {'write to' if writable else 'read'} {path}. To let them in: {fix}")
