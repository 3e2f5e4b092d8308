"""What a user asks of a build, and the job that it becomes."""

import re

from attrs import evolve, field, frozen

from moorage.model import limits
from moorage.model.checks import check_spec
from moorage.model.errors import FieldError, UsageError
from moorage.model.guests import DISK_FILE, MEDIUM_FILE, ROOT_FILE, Build, Image, Kind, System
from moorage.model.images import check_start, seat_of, seated
from moorage.model.installations import INSTALLATIONS, check_request
from moorage.model.jobs import Needs, Spec
from moorage.model.network import parse_grants
from moorage.model.recipes import ARCHIVES, DEFAULT_REFERENCE, TEMPLATES, command_of
from moorage.model.settings import parse_name

SECONDS = 6 * 3600
SCRIPT_BYTES = 64 << 10
WINDOWS_SCRIPT_CHARACTERS = 16_000
"""It is an argument. A command line has 32,767 characters there, and quoting may double each."""
INSTALLED_BYTES: dict[System, int] = {"linux": 1 << 30, "windows": 20 << 30, "macos": 40 << 30}
"""The least that a new one takes on its node, beyond what it starts from."""

_PART = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
_LABEL, _PORT = r"[a-z0-9][a-z0-9-]*", r":[0-9]{1,5}"
_REFERENCE = re.compile(
    rf"(?:(?P<registry>(?:localhost|{_LABEL}(?:\.{_LABEL})+)(?:{_PORT})?|{_LABEL}{_PORT})/)?"
    rf"(?P<path>{_PART}(?:/{_PART})*)(?P<tag>:\w[\w.-]{{0,127}})?(?P<digest>@sha256:[0-9a-f]{{64}})?",
    re.ASCII,
)
_REFERENCE_CHARACTERS = 400


@frozen
class Request:
    """It starts from one of `source`, `reference` and `files`. An image with none starts from Debian."""

    kind: Kind
    name: str
    source: str = ""
    """The name of an image or base that the fleet has."""
    reference: str = ""
    """Of an image in a registry."""
    files: dict[str, str] = field(factory=dict)
    """The hash of each, by its name: `root.tar`, or `medium` and what else its installer needs."""
    system: System = "linux"
    arch: str = ""
    """Both are of `files`."""
    options: dict[str, str] = field(factory=dict)
    """For an installer."""
    templates: tuple[str, ...] = ()
    script: str = ""
    """It runs after the templates."""
    net: tuple[str, ...] = ()
    on: tuple[str, ...] = ()
    emulate: bool = False
    cpus: float | None = None
    memory_bytes: int = 0
    timeout_seconds: float = SECONDS


def _parts(reference: str) -> re.Match[str]:
    if len(reference) > _REFERENCE_CHARACTERS or not (found := _REFERENCE.fullmatch(reference)):
        raise FieldError(
            "reference", f"{reference[:80]!r} is no image's reference; write it like python:3.13-slim"
        )
    return found


def whole_reference(reference: str) -> str:
    """With its registry, so that no node's own settings choose one, and no engine takes it for a path."""
    found = _parts(reference)
    registry, path = found["registry"] or "docker.io", found["path"]
    library = "library/" if registry == "docker.io" and "/" not in path else ""
    version = (found["tag"] or "") + (found["digest"] or "") or ":latest"
    return f"{registry}/{library}{path}{version}"


def name_for(reference: str) -> str:
    """Such as python-3.13 for docker.io/library/python:3.13."""
    found = _parts(reference)
    tag = (found["tag"] or "").removeprefix(":")
    return parse_name(found["path"].rpartition("/")[2] + ("" if tag in ("", "latest") else f"-{tag}"))


def _start(request: Request) -> Image:
    kind, system, files = request.kind, request.system, request.files
    if system in INSTALLATIONS and kind == "vm":
        check_request(system, files, request.options)
        known = {each.name for each in INSTALLATIONS[system].files}
    else:
        known = {ROOT_FILE, MEDIUM_FILE} if kind == "vm" else {ROOT_FILE}
        if len(files) > 1 or (kind == "vm" and not files):
            raise FieldError("start", "a Linux base starts from one cloud image, root tar or other base")
    if strange := files.keys() - known:
        raise FieldError("start", f"such a build takes no file named {min(strange)[:60]!r}")
    reference = "" if files else whole_reference(request.reference or DEFAULT_REFERENCE)
    return Image(kind, request.name, system, request.arch, files, reference=reference)


def _check(request: Request) -> None:
    try:
        parse_name(request.name)
    except UsageError as error:
        raise FieldError("name", str(error)) from None
    if sum(map(bool, (request.source, request.reference, request.files))) > 1:
        raise FieldError("start", "a build starts from one thing, and this names several")
    if request.reference and request.kind == "vm":
        raise FieldError("start", "a base cannot start from a registry; give --cloud-image or --root")
    if request.options and (request.source or request.system not in INSTALLATIONS):
        raise FieldError("start", f"--{min(request.options)[:40]} is only for a Windows or macOS install")
    if unknown := [name for name in request.templates if name not in TEMPLATES]:
        raise FieldError(
            "templates", f"there is no template named {unknown[0][:60]!r}; there are {', '.join(TEMPLATES)}"
        )
    if len(request.script.encode(errors="replace")) > SCRIPT_BYTES:
        raise FieldError("script", f"a build's script has at most {SCRIPT_BYTES >> 10} KiB")
    limits.argument_bytes([request.script, *request.options.values()], "the build")


def spec_of(request: Request, source: Image | None) -> Spec:
    """`source` is what `request.source` names."""
    _check(request)
    check_start(start := source or _start(request))
    if request.templates and start.system != "linux":
        raise FieldError("templates", "templates are for Linux; use a script")
    if start.system == "windows" and len(request.script) > WINDOWS_SCRIPT_CHARACTERS:
        raise FieldError(
            "script",
            f"a script for Windows has at most {WINDOWS_SCRIPT_CHARACTERS:,} characters; "
            "split it, and run the rest in a second build with --from",
        )
    net = parse_grants([*request.net, *(ARCHIVES if request.templates else ())])
    needs = Needs(
        request.cpus or (1 if start.system == "linux" else 2),
        request.memory_bytes,
        controls=("net_allowlist",) if net else (),
        on=tuple(sorted(set(request.on))),
    )
    spec = Spec(
        command_of(start.system, request.templates, request.script),
        needs=needs,
        timeout_seconds=request.timeout_seconds,
        net=net,
        seat=seat_of(start.kind, start.name),
        emulate=request.emulate,
    )
    check_spec(spec)
    return evolve(seated(spec, start, lasting=True), build=Build(request.name, request.options))


def disk_bytes(start: Image) -> int:
    """The least that the node must have free: for the start, and then for what is made of it."""
    installed = INSTALLED_BYTES["linux" if DISK_FILE in start.files else start.system]
    return 2 * start.size + installed


def title_of(request: Request, start: Image) -> str:
    origin = request.source or start.reference or ("a root tar" if ROOT_FILE in start.files else "a medium")
    steps = " and ".join([*request.templates, *(["a script"] if request.script else [])])
    return f"build {seat_of(request.kind, request.name)} from {origin}" + (f", with {steps}" if steps else "")
