"""The settings in a home's `config.toml`."""

import os.path
from collections.abc import Callable
from typing import Any, NamedTuple

from moorage.model.errors import MoorageError, UsageError
from moorage.model.owner_rules import OwnerRules, parse_owner_rules
from moorage.model.saved_text import encoding_of
from moorage.model.units import format_duration, format_size, parse_duration, parse_size

NAME_LENGTH = 50
LOG_FORMATS = "text", "json"


class Settings(NamedTuple):
    default_env: str = "host"
    idle_exit: float = 300
    retention: float = 30 * 86400
    lease: float = 60
    snapshot_limit: int = 16 << 30
    backup_folder: str | None = None
    backup_every: float = 86400
    backup_keep: int = 7
    console_bind: str | None = None
    console_hosts: tuple[str, ...] = ()
    public_url: str | None = None
    frames_url: str | None = None
    trusted_proxies: tuple[str, ...] = ()
    signin_lifetime: float = 7 * 86400
    owner: OwnerRules = OwnerRules()
    node_labels: tuple[tuple[str, str], ...] = ()
    node_share_read: tuple[str, ...] = ()
    node_share_write: tuple[str, ...] = ()
    node_share_net: tuple[str, ...] = ()
    node_name: str | None = None
    node_cpus: float | None = None
    node_memory: int | None = None
    node_cache: int = 20 << 30
    node_registries: tuple[str, ...] = (
        *("docker.io", "ghcr.io", "quay.io", "gcr.io", "mcr.microsoft.com", "public.ecr.aws"),
        *("registry.fedoraproject.org", "registry.access.redhat.com"),
    )
    log_format: str = "text"
    webhook_url: str | None = None
    webhook_secret: str | None = None


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise UsageError(f"expected text in quotes, and found {value!r}")
    return value


def _positive(parse: Callable[[str], float]) -> Callable[[object], float]:
    def read(value: object) -> float:
        if (number := parse(str(value))) <= 0:
            raise UsageError("it must be more than zero")
        return number

    return read


def parse_cpus(text: str) -> float:
    try:
        if 0.01 <= (cpus := float(text)) <= 1_000_000:
            return cpus
    except ValueError:
        pass
    raise UsageError(f"{text!r} is not a number of CPUs; write it like 4 or 0.5")


def parse_env(text: str) -> str:
    kind, _, name = text.partition(":")
    if kind in ("container", "vm") and name:
        if ":" in name or "/" in name:
            raise UsageError(
                f"{name[:200]!r} is not a name in the fleet; `moorage image pull` fetches from a registry"
            )
        parse_name(name)
    elif text != "host":
        raise UsageError(f"{text[:80]!r} is not a kind of seat; write host, container:IMAGE or vm:BASE")
    return text


def parse_name(text: str) -> str:
    plain = text.isascii() and text.replace("-", "").replace("_", "").replace(".", "").isalnum()
    if not (plain and text[0].isalnum() and len(text) <= NAME_LENGTH):
        raise UsageError(
            f"{text!r} cannot be a name; use up to {NAME_LENGTH} letters, digits, dots and dashes"
        )
    return text


def parse_label(text: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    if not (key and value and text.isprintable() and len(text) <= 200):
        raise UsageError(f"{text!r} is not a label; write it like room=lab")
    return key, value


def parse_path(text: str) -> str:
    if "\0" in text or not os.path.isabs(os.path.expanduser(text)):
        raise UsageError(f"{text!r} must be an absolute path, or start with ~/")
    return text


def _log_format(value: object) -> str:
    if value not in LOG_FORMATS:
        raise UsageError(f'it is "text" or "json", not {value!r}')
    return str(value)


def _webhook_url(value: object) -> str:
    from urllib.parse import urlsplit

    try:
        parts = urlsplit(text := _text(value))
        plain = text.isascii() and text.isprintable() and " " not in text and "@" not in parts.netloc
        if (
            plain
            and parts.scheme in ("http", "https")
            and parts.port != 0
            and (parts.hostname or "").encode("idna")
        ):
            return text
    except ValueError:
        pass
    raise UsageError("write it like https://example.org/hook, in ASCII and with no user or password")


def signing_key(secret: str) -> bytes:
    """Standard Webhooks writes a key as `whsec_` and base64. Other text is its own key."""
    from base64 import b64decode

    return b64decode(secret[6:], validate=True) if secret.startswith("whsec_") else secret.encode()


def _webhook_secret(value: object) -> str:
    try:
        if len(signing_key(text := _text(value))) >= 16:
            return text
    except ValueError:
        pass
    raise UsageError("it is at least 16 characters, or whsec_ and at least 16 bytes in base64")


def _texts(value: object) -> list[str]:
    return [_text(each) for each in value] if isinstance(value, list) else [_text(value)]


def _table(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"expected a table, and found {value!r}")
    return value


def _count(value: object) -> int:
    if type(value) is not int or value < 1:
        raise UsageError(f"expected a whole number from 1, and found {value!r}")
    return value


def _lease(value: object) -> float:
    if (seconds := parse_duration(str(value))) < 1:
        raise UsageError("it must be at least a second")
    return seconds


def _registry(text: str) -> str:
    if not (text.isascii() and text.replace(".", "").replace("-", "").replace(":", "").isalnum()):
        raise UsageError(f"{text!r} is not a registry's host; write it like ghcr.io or localhost:5000")
    return text.lower()


def _net_shares(value: object) -> tuple[str, ...]:
    from moorage.model.network import parse_shares

    return parse_shares(_texts(value))


def _origins() -> Any:
    """Not at the top, for every command loads this file and few homes have these settings."""
    from moorage.model import origins

    return origins


_READERS: dict[str, Callable[[object], Any]] = {
    "default_env": lambda value: parse_env(_text(value)),
    "idle_exit": _positive(parse_duration),
    "retention": _positive(parse_duration),
    "lease": _lease,
    "snapshot_limit": _positive(parse_size),
    "backup.folder": lambda value: parse_path(_text(value)),
    "backup.every": _positive(parse_duration),
    "backup.keep": _count,
    "console_bind": lambda value: _origins().parse_bind(_text(value)),
    "console_hosts": lambda value: tuple(map(_origins().parse_host, _texts(value))),
    "public_url": lambda value: _origins().parse_public_url(_text(value)),
    "frames_url": lambda value: _origins().parse_public_url(_text(value)),
    "trusted_proxies": lambda value: tuple(map(_origins().parse_network, _texts(value))),
    "signin_lifetime": _positive(parse_duration),
    "owner": lambda value: parse_owner_rules(_table(value)),
    "node.labels": lambda value: tuple(parse_label(f"{key}={text}") for key, text in _table(value).items()),
    "node.share_read": lambda value: tuple(map(parse_path, _texts(value))),
    "node.share_write": lambda value: tuple(map(parse_path, _texts(value))),
    "node.share_net": _net_shares,
    "log_format": _log_format,
    "webhook.url": _webhook_url,
    "webhook.secret": _webhook_secret,
    "node.name": lambda value: parse_name(_text(value)),
    "node.cpus": _positive(parse_cpus),
    "node.memory": _positive(parse_size),
    "node.cache": _positive(parse_size),
    "node.registries": lambda value: tuple(map(_registry, _texts(value))),
}
_DURATIONS = "idle_exit", "retention", "lease", "backup.every", "signin_lifetime"


def _flatten(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        name = prefix + key
        flat |= (
            _flatten(value, f"{name}.") if isinstance(value, dict) and name not in _READERS else {name: value}
        )
    return flat


def parse_settings(data: bytes, where: str) -> Settings:
    from moorage.model import toml_files

    try:
        table = toml_files.parse(data.decode(encoding_of(data)))
    except UnicodeDecodeError:
        raise MoorageError(f"{where} is not UTF-8; save it as UTF-8") from None
    except ValueError as error:
        raise MoorageError(
            f'{where} is not valid TOML: {error}. Sizes and times need quotes: "2G".'
        ) from None
    values = {}
    for name, value in _flatten(table).items():
        if name not in _READERS:
            raise MoorageError(f"{where}: there is no setting {name}; {toml_files.nearest(name, _READERS)}")
        try:
            values[name.replace(".", "_")] = _READERS[name](value)
        except UsageError as error:
            raise MoorageError(
                f"{where}: {'' if str(error).startswith(name) else f'{name}: '}{error}"
            ) from None
    if "frames_url" in values and values["frames_url"] == values.get("public_url"):
        raise MoorageError(f"{where}: frames_url must have another name or port than public_url")
    return Settings(**values)


def _shown(name: str, value: Any) -> str:
    if value is None or value == ():
        return ""
    if name.startswith("webhook") and isinstance(value, str):  # Its address is often its only secret.
        return "(not shown)"
    if name in _DURATIONS:
        return format_duration(value)
    if name in ("node.memory", "node.cache", "snapshot_limit"):
        return format_size(value)
    if isinstance(value, OwnerRules):
        return "" if value == OwnerRules() else "(see the file)"
    if isinstance(value, tuple):
        return ", ".join("=".join(each) if isinstance(each, tuple) else str(each) for each in value)
    return f"{value:g}" if isinstance(value, float) else str(value)


def describe(settings: Settings) -> list[tuple[str, str, bool]]:
    """Each setting's name, its value in words, and whether that is the default."""
    fields = {name: name.replace(".", "_") for name in _READERS}
    values = {name: getattr(settings, field) for name, field in fields.items()}
    return [
        (name, _shown(name, value), value == Settings._field_defaults[fields[name]])
        for name, value in values.items()
    ]
