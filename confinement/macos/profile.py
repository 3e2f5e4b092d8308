"""From what a sandbox may reach to a Seatbelt profile. No I/O but for reading `base.sb`.

No path is ever in the text: each is a parameter, which Seatbelt takes as a string and never parses. And no
path is allowed and then denied again, since which of two such rules wins depends on more than their order.
Each rule that allows a folder leaves out, by itself, what lies in it and is not to be allowed.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Literal

from attrs import frozen

SANDBOX_EXEC = "/usr/bin/sandbox-exec"

Access = Literal["hidden", "stat", "read", "write", "own"]
"""`own` is `write`, and may hold Unix sockets too."""

_READABLE: tuple[Access, ...] = ("read", "write", "own")
_WRITABLE: tuple[Access, ...] = ("write", "own")
_MARK = re.compile(r"[A-Za-z0-9.-]+")
_GPU = """\
(allow iokit-open
  (iokit-connection "IOAccelerator")
  (iokit-user-client-class "AGXDeviceUserClient" "IOSurfaceRootUserClient"))
(allow iokit-get-properties)
(allow mach-lookup
  (global-name "com.apple.MTLCompilerService") (xpc-service-name "com.apple.MTLCompilerService"))"""


@frozen
class Profile:
    text: str
    parameters: Mapping[str, str]

    def command(self, marks: Sequence[str], argv: Sequence[str]) -> list[str]:
        """What runs `argv` under this profile, with these marks added."""
        if not marks or not all(map(_MARK.fullmatch, marks)):
            raise ValueError(f"{marks} cannot mark a profile")
        services = " ".join(f'(global-name "{mark}")' for mark in marks)
        given = [word for name, path in self.parameters.items() for word in ("-D", f"{name}={path}")]
        return [SANDBOX_EXEC, "-p", f"{self.text}\n(allow mach-lookup {services})\n", *given, "--", *argv]


def make_profile(zones: Mapping[str, Access], *, exec_written: bool, port: int | None, gpu: bool) -> Profile:
    """`zones` are paths as the kernel spells them. The deepest that holds a file decides; outside all of them
    it can only be stat'ed."""
    rules = _Rules({"/": "stat", **zones})
    rules.add("allow file-read-metadata", rules.region(("stat", *_READABLE)))
    rules.add("allow file-read-metadata", rules.each(rules.ways_through_hidden()))
    rules.add("allow file-read* file-clone", rules.region(_READABLE))
    rules.add(
        "allow process-exec* file-map-executable", rules.region(_READABLE if exec_written else ["read"])
    )
    # A hard link would make a file that is only readable writable under its new name.
    rules.add("allow file-write* file-link", rules.region(_WRITABLE))
    own = [f"(subpath {rules.name(path)})" for path, access in zones.items() if access == "own"]
    rules.add("allow network-bind network-inbound", [f"(local unix-socket {each})" for each in own])
    rules.add("allow network-outbound", [f"(remote unix-socket {each})" for each in own])
    if port is not None:
        rules.lines.append(f'(allow network-outbound (remote tcp4 "localhost:{port:d}"))')
    if gpu:
        rules.lines.append(_GPU)

    # These come last, and name narrower operations than any rule above, so they win by either measure.
    rules.add("deny file-write-create file-write-unlink", rules.each(rules.pinned()))
    # An access list could keep the node from wiping a file, and a folder's clone brings all that is in it.
    rules.lines.append("(deny file-write-setugid file-write-acl)")
    rules.lines.append("(deny file-clone (vnode-type DIRECTORY))")
    return Profile("\n".join([_base(), *rules.lines]), {name: path for path, name in rules.names.items()})


class _Rules:
    def __init__(self, zones: Mapping[str, Access]) -> None:
        self._zones = zones
        self.names: dict[str, str] = {}
        self.lines: list[str] = []

    def name(self, path: str) -> str:
        name = self.names.setdefault(path, f"P{len(self.names)}")
        return f'(param "{name}")'

    def add(self, head: str, filters: Sequence[str]) -> None:
        if filters:  # With none, the rule would hold for every file.
            self.lines.append("\n  ".join([f"({head}", *filters]) + ")")

    def each(self, paths: Collection[str]) -> list[str]:
        return [f"(literal {self.name(path)})" for path in sorted(paths)]

    def region(self, wanted: Collection[Access]) -> list[str]:
        """Filters that together match just the paths whose access is one of these."""
        holes: dict[str, list[str]] = {}
        for path, access in sorted(self._zones.items()):
            if access in wanted and self._around(path) not in wanted:
                holes[path] = []
            elif access not in wanted and self._around(path) in wanted:
                holes[next(above for above in _above(path) if above in holes)].append(path)
        filters = []
        for top, inside in holes.items():
            whole = f"(subpath {self.name(top)})"
            # `subpath` alone is reported not to cover the making of that very path.
            kinds = [f"({kind} {self.name(hole)})" for hole in inside for kind in ("literal", "subpath")]
            less = "".join(f" (require-not {each})" for each in kinds)
            filters.append(f"(require-all {whole}{less})" if less else whole)
        return filters

    def ways_through_hidden(self) -> set[str]:
        """The hidden folders above what is shown, which `realpath` and `mkdir -p` must be able to stat."""
        shown = [path for path, access in self._zones.items() if access != "hidden"]
        return {above for path in shown for above in _above(path) if self._access(above) == "hidden"}

    def pinned(self) -> set[str]:
        """Rules go by path. So a job must not move a zone or a folder above one, nor put a link there."""
        steps = {step for path in self._zones for step in (path, *_above(path))}
        return {step for step in steps if self._access(step) in _WRITABLE}

    def _access(self, path: str) -> Access | None:
        return self._zones.get(path) or self._around(path)

    def _around(self, path: str) -> Access | None:
        return next((self._zones[above] for above in _above(path) if above in self._zones), None)


def _above(path: str) -> Iterator[str]:
    """Nearest first."""
    while path != "/":
        yield (path := path.rpartition("/")[0] or "/")


@cache
def _base() -> str:
    lines = Path(__file__).with_name("base.sb").read_text().splitlines()
    return "\n".join(line for line in lines if line and not line.startswith(";"))
