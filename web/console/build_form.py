"""The form for a build: from what was chosen to a request. Its files went ahead, and are named by hash."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from attrs import evolve

from moorage.model.builds import Request, name_for
from moorage.model.errors import FieldError, UsageError
from moorage.model.guests import KINDS, MEDIUM_FILE, ROOT_FILE, Kind, System
from moorage.model.installations import INSTALLATIONS, Choice, Ingredient
from moorage.model.network import parse_grants
from moorage.model.recipes import DEFAULT_REFERENCE
from moorage.model.settings import parse_cpus
from moorage.model.units import parse_size
from moorage.web.console.batch_form import names


class Start(NamedTuple):
    label: str
    kind: Kind
    system: System = "linux"
    files: Sequence[Ingredient] = ()
    options: Sequence[Choice] = ()
    limits: Sequence[str] = ()


_ROOT = Ingredient(ROOT_FILE, "root", "a root file system's tar, as `podman export` or mmdebstrap writes it")
_CLOUD = Ingredient(MEDIUM_FILE, "cloud-image", "a Linux distribution's cloud image, qcow2 or raw")

STARTS = {
    "debian": Start(f"Debian ({DEFAULT_REFERENCE.rpartition('/')[2]})", "container"),
    "registry": Start("An image in a registry", "container"),
    "image-root": Start("A root tar, for an image", "container", files=[_ROOT]),
    "cloud": Start("A Linux cloud image", "vm", files=[_CLOUD]),
    "base-root": Start("A root tar, for a base", "vm", files=[_ROOT]),
    **{
        str(system): Start(f"{each.title}, installed", "vm", system, each.files, each.options, each.limits)
        for system, each in INSTALLATIONS.items()
    },
}
"""By their values in the form. The seat of one of the fleet's own is a value too."""


def field_of(start: str, name: str) -> str:
    """Of a start's file or option."""
    return f"{start}-{name}"


def _parsed(form: Mapping[str, str], field: str, parse: Callable[[str], Any]) -> Any:
    try:
        return parse(text) if (text := form.get(field, "").strip()) else None
    except UsageError as error:
        raise FieldError(field, str(error)) from None


def _started(form: Mapping[str, str]) -> Request:
    chosen = form.get("start", "")
    kind, _, source = chosen.partition(":")
    if kind in KINDS and source:
        return Request(kind, "", source)
    if (start := STARTS.get(chosen)) is None:
        raise FieldError("start", "choose what it starts from")
    files = {each.name: sent for each in start.files if (sent := form.get(field_of(chosen, each.flag)))}
    if lacking := [each for each in start.files if each.required and each.name not in files]:
        raise FieldError(field_of(chosen, lacking[0].flag), f"choose {lacking[0].about}")
    typed = {each.name: form.get(field_of(chosen, each.name), "").strip() for each in start.options}
    reference = form.get("reference", "").strip() if chosen == "registry" else ""
    if chosen == "registry" and not reference:
        raise FieldError("reference", "say which image, such as python:3.13-slim")
    options = {name: text for name, text in typed.items() if text}
    return Request(start.kind, "", reference=reference, files=files, system=start.system, options=options)


def read(form: Mapping[str, str], templates: Sequence[str]) -> Request:
    """What a start hides in the form is not heeded."""
    request = _started(form)
    templates = templates if request.system == "linux" else ()
    name = form.get("name", "").strip() or "-".join(templates)
    if not (name := name or (request.reference and name_for(request.reference))):
        raise FieldError("name", "give it a name, or tick a template")
    return evolve(
        request,
        name=name,
        templates=tuple(templates),
        script=form.get("script", "").replace("\r\n", "\n").strip(),
        net=_parsed(form, "allow_net", lambda text: parse_grants(names(text))) or (),
        on=tuple(names(form.get("on", ""))),
        emulate="emulate" in form,
        cpus=_parsed(form, "cpus", parse_cpus),
        memory_bytes=_parsed(form, "memory", parse_size) or 0,
    )


def is_import(request: Request) -> bool:
    """A root with nothing to add to it needs no node."""
    return request.kind == "container" and bool(request.files) and not (request.templates or request.script)
