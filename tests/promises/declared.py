"""The parts of the surface that can be read from the code, with nothing running."""

import dataclasses
import inspect
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints
from unittest.mock import patch

import attrs
import click
from quart import Quart

import moorage
from moorage.actors.node.membership import Membership
from moorage.cli.main import moorage as main
from moorage.model import (
    channels,
    declarations,
    jobs,
    mcp,
    messages,
    module_toml,
    modules,
    owner_rules,
    pools,
    projects,
    session_messages,
    sessions,
    settings,
    snapshots,
    streams,
    toml_files,
    transcript,
)
from moorage.model.controls import CONTROLS
from moorage.model.presets import PRESETS
from moorage.runtime.codec import converter, encode
from moorage.web.api import openapi, routes
from moorage.web.client.options import Options
from moorage.web.frames.app import routes as frames
from tests.promises.facts import REQUIRED, Fact

SAMPLES = Path(__file__).with_name("samples")
JSON_KINDS = {"string": "text", "boolean": "true or false", "array": "list"}

_FLAG_KINDS = {
    "size": "size",
    "time": "time",
    "integer": "integer",
    "integer range": "integer",
    "n": "number",
}


def python():
    surface = {}
    for name in moorage.__all__:
        kind = getattr(moorage, name)
        surface[f"moorage.{name}"] = facts = {
            f"subclass of {base.__name__}": Fact()
            for base in kind.__mro__[1:]
            if base is Exception or base.__name__ in moorage.__all__
        }
        if dataclasses.is_dataclass(kind):
            facts |= {each.name: Fact(_hint(each.type)) for each in dataclasses.fields(kind)}
        for member, value in vars(kind).items():
            special = member in ("__init__", "__enter__", "__exit__") and not dataclasses.is_dataclass(kind)
            if isinstance(value, property):
                facts[member] = Fact(_hint(get_type_hints(value.fget)["return"]))
            elif inspect.isfunction(value) and (special or not member.startswith("_")):
                surface[f"moorage.{name}.{member}"] = _signature(value)
    surface["**options"] = {name: Fact(_hint(kind)) for name, kind in Options.__annotations__.items()}
    return surface


def _hint(kind):
    """The same text on each version of Python."""
    if get_origin(kind) is Literal:
        return " or ".join(map(repr, get_args(kind)))
    name = getattr(get_origin(kind) or kind, "__name__", None) or getattr(kind, "_name", None) or str(kind)
    inner = [_hint(each) for each in get_args(kind) if each is not ...]
    if name in ("Union", "UnionType"):
        return " or ".join(inner)
    return name.replace("NoneType", "None") + (f"[{', '.join(inner)}]" if inner else "")


def _signature(function):
    signature, facts = inspect.signature(function), {}
    for place, each in enumerate(list(signature.parameters.values())[1:], 1):
        how = f"place {place}" if each.kind is each.POSITIONAL_OR_KEYWORD else each.kind.description
        if each.kind is each.VAR_KEYWORD:
            facts[f"**{each.name}"] = Fact()
        elif each.kind is not each.VAR_POSITIONAL:
            default = REQUIRED if each.default is each.empty else f", default {each.default!r}"
            facts[each.name] = Fact(f"{_hint(each.annotation)}, {how}{default}")
    return facts | {"returns": Fact(_hint(signature.return_annotation))}


def all_commands(command=main, name="moorage"):
    yield name, command
    for word, each in getattr(command, "commands", {}).items():
        if not each.hidden:
            yield from all_commands(each, f"{name} {word}")


def commands():
    surface = {}
    for name, command in all_commands():
        surface[name] = facts = {}
        for place, each in enumerate((p for p in command.params if isinstance(p, click.Argument)), 1):
            facts[f"argument {place}"] = _parameter(each)
        for each in command.params:
            if isinstance(each, click.Option) and not each.hidden:
                *short, long = sorted(each.opts, key=len)
                facts |= {long: _parameter(each)} | dict.fromkeys(short, Fact(f"as {long}"))
    surface["values of flags"] = {
        "--allow-net": Fact("presets", frozenset(f"@{name}" for name in PRESETS)),
        "--require": Fact("controls", frozenset(CONTROLS)),
    }
    return surface


def _parameter(each):
    if getattr(each, "is_flag", False):
        return Fact("switch")
    kind = _FLAG_KINDS.get(each.type.name, "text") + ", many" * (each.multiple or each.nargs != 1)
    if isinstance(each.default, str | int | float) and each.default != "":
        kind += f", default {each.default}"
    return Fact(kind + REQUIRED * each.required, frozenset(getattr(each.type, "choices", ())))


def files():
    """Each sample is read as a user's would be, and each table on the way tells the keys that it knows."""
    settings.parse_settings((SAMPLES / "config.toml").read_bytes(), "config.toml")
    names = [*settings._READERS, *(f"owner.{name}" for name in owner_rules._READERS)]
    return {
        "config.toml": dict.fromkeys(names, Fact()),
        "moorage.toml": _keys(projects.parse_project, (SAMPLES / "moorage.toml").read_text()),
        "module.toml": _keys(
            module_toml.parse_declaration, (SAMPLES / "module.toml").read_bytes(), ["page/index.html"]
        ),
        "agent.toml": _keys(declarations.parse_declaration, (SAMPLES / "agent.toml").read_text()),
    }


def _keys(parse, *given):
    facts = {}

    def read_table(table, where, readers, required=()):
        general = re.sub(r"^(roles|gates|streams|parameters)\.\w+", r"\1.NAME", re.sub(r"\d+\]", "]", where))
        for key in readers if where != "parameters" else ():
            facts[f"{general}.{key}".lstrip(".")] = Fact("key" + REQUIRED * (key in required))
        return toml_files.read_table(table, where, readers, required)

    with ExitStack() as stack:
        for module in projects, module_toml, declarations:
            stack.enter_context(patch.object(module, "read_table", read_table))
        parse(*given)
    return dict(sorted(facts.items()))


def api():
    routes.load(routes.MODULES)
    described, surface = openapi.description(), {}

    def fields(name, schema, *, given, required=True):
        options = [_resolved(each) for each in schema.get("anyOf", [schema])]
        kinds = ["text" if "enum" in each else each.get("type", "anything") for each in options]
        kind = " or ".join(JSON_KINDS.get(each, each) for each in kinds)
        if given and isinstance(schema.get("default"), str | int | float) and schema["default"] != "":
            kind += f", default {encode(schema['default'])}"
        kind += REQUIRED * required if given else ", not always there" * (not required)
        yield name, Fact(kind, frozenset(word or '""' for each in options for word in each.get("enum", ())))
        for each in options:
            for field, inner in each.get("properties", {}).items():
                if inner.get("x-stable", True):
                    needed = field in each.get("required", ())
                    yield from fields(f"{name}.{field}", inner, given=given, required=needed)
            for place, inner in enumerate(each.get("prefixItems", ())):
                yield from fields(f"{name}[{place}]", inner, given=given, required=not given)
            for mark, inner in ("[]", each.get("items")), (".*", each.get("additionalProperties")):
                if isinstance(inner, dict) and inner:
                    yield from fields(name + mark, inner, given=given, required=not given)

    def _resolved(schema):
        return described["components"]["schemas"].get(schema.get("$ref", "").rpartition("/")[2], schema)

    for path, methods in described["paths"].items():
        for method, each in methods.items():
            if not each["x-stable"]:
                continue
            facts = {"needs": Fact(each["security"][0]["token"][0] if each["security"] else "no token")}
            for asked in each["parameters"]:
                if asked["in"] == "query":
                    name, schema = f"?{asked['name']}", asked["schema"]
                    facts.update(fields(name, schema, given=True, required=asked["required"]))
            for name, part in ("body", each.get("requestBody", {})), ("answer", each["responses"]["200"]):
                for media, content in part.get("content", {}).items():
                    found = content and fields(name, content["schema"], given=name == "body")
                    facts.update(found or {name: Fact(media)})
            surface[f"{method.upper()} {re.sub(r'{[a-z_]+}', '{}', path)}"] = facts
    (app := Quart(__name__)).register_blueprint(frames)
    addresses = (rule.rule.partition("/data/")[2] for rule in app.url_map.iter_rules())
    surface["a module's page"] = {
        f"../data/{re.sub('<[^>]+>', '{}', each)}": Fact() for each in addresses if each
    }
    return surface


STORED = (
    *(jobs.Spec, jobs.Job, jobs.Outcome, sessions.Charter, snapshots.Mark, transcript.Entry, mcp.Server),
    *(modules.Declaration, streams.Stream, streams.Task, streams.Event, Membership),
    *(pools.Pool, pools.Standing, pools.Allocation, pools.Commission),
)
SENT = (
    *(messages.FromNode, messages.ToNode, messages.EnrolRequest, messages.EnrolReply),
    *(messages.TransferRequest, messages.TransferReply, session_messages.FromSeat, session_messages.ToSeat),
    *(channels.Inward, channels.Outward),
)


def records():
    """The classes that are stored, or sent between releases, as JSON. That leaves out each value that is its
    field's default, so a default is as much a part of the format as a name is."""
    surface, waiting = {}, [*STORED, *SENT]
    while waiting:
        waiting += get_args(kind := waiting.pop())
        subject = f"{getattr(kind, '__module__', '').rpartition('.')[2]}.{getattr(kind, '__name__', '')}"
        if attrs.has(kind) and subject not in surface:
            fields = attrs.fields(attrs.resolve_types(kind))
            surface[subject] = {each.name: _field(each) for each in fields if each.init}
            waiting += [each.type for each in fields]
    return dict(sorted(surface.items()))


def _field(field):
    choices = frozenset(map(repr, get_args(field.type)) if get_origin(field.type) is Literal else ())
    kind = "str" if choices else _hint(field.type)
    if field.default is attrs.NOTHING:
        return Fact(kind + REQUIRED, choices)
    default = field.default.factory() if isinstance(field.default, attrs.Factory) else field.default
    return Fact(f"{kind}, default {encode(converter.unstructure(default, field.type))}", choices)


PARTS = {each.__name__: each for each in (python, commands, files, api, records)}
