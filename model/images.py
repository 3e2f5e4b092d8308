"""The rules for images and bases: what one may hold, and what work in one needs."""

import re

from attrs import evolve

from moorage.model.errors import UsageError
from moorage.model.files import is_digest
from moorage.model.guests import DISK_FILE, NOUNS, ROOT_FILE, Facts, GuestNeeds, Image, Kind, System
from moorage.model.jobs import Spec
from moorage.model.settings import parse_name
from moorage.model.systems import is_for_windows

FILES = 32
FACTS_BYTES = 16 << 10
"""They travel with every job."""
ENTRIES = 1000

MAIN_FILES: dict[Kind, str] = {"container": ROOT_FILE, "vm": DISK_FILE}
COMMANDS: dict[Kind, str] = {"container": "moorage image", "vm": "moorage guest"}

is_file_name = re.compile(r"[A-Za-z][\w.-]{0,63}", re.ASCII).fullmatch
"""A node makes paths of them, and QEMU's ids and options, where a comma would start another."""
is_arch = re.compile(r"\w{0,20}", re.ASCII).fullmatch


def seat_of(kind: Kind, name: str) -> str:
    return f"{kind}:{name}"


def check_start(image: Image) -> None:
    """What a build's start has in common with a finished one."""
    parse_name(image.name)
    if image.kind == "container" and image.system != "linux":
        raise UsageError("a container's image is of Linux")
    if not is_arch(image.arch):
        raise UsageError(f"{image.arch[:40]!r} is not an architecture; write it like x86_64")
    if len(image.files) > FILES:
        raise UsageError(f"it has {len(image.files)} files, and the limit is {FILES}")
    for name, digest in image.files.items():
        if not is_file_name(name):
            raise UsageError(
                f"{name[:60]!r} cannot name a file of it; use a letter, and then digits, dots and dashes too"
            )
        if not is_digest(digest):
            raise UsageError(f"{digest[:80]!r} is not a SHA-256 in lower-case hex")


def check_image(image: Image) -> None:
    check_start(image)
    if (main := MAIN_FILES[image.kind]) not in image.files:
        raise UsageError(f"the {NOUNS[image.kind]} lacks its {main}")
    _check_facts(image.facts)


def _check_facts(facts: Facts) -> None:
    if facts.format != Facts().format:
        raise UsageError(f"its facts are of format {facts.format}; upgrade the coordinator's Moorage")
    if len(repr(facts)) > FACTS_BYTES:
        raise UsageError("its facts are too long")
    for name, value in facts.env.items():
        if not name or "=" in name or not name.isprintable():
            raise UsageError(f"its facts have {name[:60]!r} as the name of a variable")
        if re.search("[\0\ud800-\udfff]", value):
            raise UsageError(f"its facts give {name[:60]} a value that no program can be given")


def default_memory_bytes(system: System, *, lasting: bool) -> int:
    """A VM must be given a size, so one that names none has this reserved. A session or a build lasts."""
    return (4 if system != "linux" else 2 if lasting else 1) << 30


def _needs_sh(spec: Spec, lasting: bool) -> bool:
    if spec.command[:1] == ("/bin/sh",) or (spec.setup and not spec.has_powershell_setup):
        return True
    return lasting and not is_for_windows(spec.needs.on)


def seated(spec: Spec, image: Image | None, *, lasting: bool = False) -> Spec:
    """The spec of work in that image, or else on the host, whatever it said of that itself."""
    if image is None:
        sh = _needs_sh(spec, lasting)
        if not (spec.image or spec.build or spec.emulate or spec.needs.guest or spec.needs.sh != sh):
            return spec
        return evolve(
            spec, image=None, build=None, emulate=False, needs=evolve(spec.needs, guest=None, sh=sh)
        )
    emulate, memory = spec.emulate and image.kind == "vm", spec.needs.memory_bytes
    if image.kind == "vm" and not memory:
        memory = default_memory_bytes(image.system, lasting=lasting)
    guest = GuestNeeds(image.kind, image.system, image.arch, emulate)
    needs = evolve(spec.needs, guest=guest, memory_bytes=memory, sh=False)
    return evolve(spec, image=image, build=None, emulate=emulate, needs=needs, tool_env={})


def moved(spec: Spec, seat: str, *, lasting: bool = False) -> Spec:
    """For another seat, which is yet to be looked up. Memory that only the old one called for is let go."""
    old, needs = spec.image, spec.needs
    if old and old.kind == "vm" and needs.memory_bytes == default_memory_bytes(old.system, lasting=lasting):
        needs = evolve(needs, memory_bytes=0)
    return evolve(spec, seat=seat, needs=needs)
