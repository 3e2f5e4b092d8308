"""Finding MCP servers in the files of agents and editors.

Their formats differ in little but names, so one reader takes them all, and a file's shape tells its kind.
A project's file may be a stranger's. It must not choose which of the user's variables or files go where.
"""

import json
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

from attrs import define, field, frozen

from moorage.model import toml_files
from moorage.model.errors import UsageError
from moorage.model.logins import site_of, text_of
from moorage.model.mcp import (
    HOME_PATH,
    NAME_CHARACTERS,
    SERVER_BYTES,
    SERVERS_PER_USER,
    WORK_PATH,
    Server,
    checked,
    evident_net,
)
from moorage.model.units import format_size

FILE_BYTES = 64 << 20
"""Claude Code keeps its history in the same file."""
COMMENTED_CHARACTERS = 256 << 10
"""JSON with comments is read a hundred times more slowly."""

_IN_SEAT = {
    **dict.fromkeys(("workspaceFolder", "workspaceRoot", "cwd", "PWD", "CLAUDE_PROJECT_DIR"), WORK_PATH),
    **dict.fromkeys(("userHome", "HOME", "USERPROFILE"), HOME_PATH),
    **dict.fromkeys(("pathSeparator", "/"), "/"),
}
# With no bounds, each opening that is never closed would be followed to the end of the text.
_BRACED = r"\$\{(?:(?P<kind>\w+):(?!-))?(?P<name>[^{}:]+)(?::-(?P<default>[^}]{0,1000}+))?\}"
_VARIABLES = {
    "usual": re.compile(_BRACED),
    "gemini": re.compile(rf"{_BRACED}|\$(?P<bare>[A-Za-z_]\w*)"),
    "opencode": re.compile(r"\{(?P<kind>env|file):(?P<name>[^{}]+)\}"),
    "literal": re.compile("(?!)"),
}
_LAUNCHERS = (
    "npx",
    "node",
    "bun",
    "bunx",
    "deno",
    "uv",
    "uvx",
    "pipx",
    "python",
    "python3",
    "docker",
    "moorage",
)
_FILTERS = ("enabled_tools", "disabled_tools", "includeTools", "excludeTools", "disabledTools")

Table = dict[str, Any]


@frozen
class Surroundings:
    project: str
    """The current folder, for which Claude Code may have servers of its own."""
    variables: Mapping[str, str]
    """Those that the file may read."""
    read_file: Callable[[str], str] | None = None
    """None unless the file is the user's own."""


@frozen
class Finding:
    name: str
    server: Server | None
    notes: tuple[str, ...]
    """With no `server`, why it is skipped."""


def findings(data: bytes, path: str, around: Surroundings) -> list[Finding]:
    """Raises UsageError if the file cannot be understood. No message repeats a value."""
    if len(data) > FILE_BYTES:
        raise UsageError(f"it is larger than {format_size(FILE_BYTES)}")
    entries = list(
        islice(_entries(_parse(text_of(data, "it"), path), path, around.project), SERVERS_PER_USER + 1)
    )
    if len(entries) > SERVERS_PER_USER:
        raise UsageError(f"it has more servers than the {SERVERS_PER_USER} that a user can have")
    found = []
    for given, entry, dialect, objection in entries:
        name = re.sub(r"[^\w-]+", "-", given, flags=re.ASCII).strip("-_")[:NAME_CHARACTERS] or given[:80]
        reader = _Reader(around, dialect)
        try:
            if objection:
                raise UsageError(objection)
            found.append(
                Finding(name, checked(reader.server(name, entry)), tuple(dict.fromkeys(reader.notes)))
            )
        except UsageError as error:
            found.append(Finding(name, None, (str(error),)))
    return found


def _parse(text: str, path: str) -> Table:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    is_toml = path.endswith(".toml") or (".json" not in path and text.lstrip()[:1] not in ("{", "/"))
    try:
        parsed = toml_files.parse(text) if is_toml else _parse_json(text) if text.strip() else {}
    except RecursionError:
        raise UsageError("it is nested too deeply") from None
    except ValueError as error:
        raise UsageError(f"it is not valid {'TOML' if is_toml else 'JSON'}: {error}") from None
    if not isinstance(parsed, dict):
        raise UsageError('it is not an object such as {"mcpServers": {…}}')
    return parsed


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        if len(text) > COMMENTED_CHARACTERS:
            limit = format_size(COMMENTED_CHARACTERS)
            raise ValueError(f"{error}; comments are read only in a file of up to {limit}") from None
    import json5

    try:
        return json5.loads(text, parse_int=_number)
    except ValueError as error:
        raise ValueError(
            str(error).replace("<string>:", "line ").replace(" Unexpected", ": unexpected")
        ) from None


def _number(digits: str, base: int = 10) -> int:
    """Python reads one of any length in base 16, and then refuses to print it."""
    if len(digits) > 100:
        raise ValueError("a number is too long")
    return int(digits, base)


def _table(value: object, what: str) -> Table:
    if value is not None and not isinstance(value, dict):
        raise UsageError(f"its {what} must be a table of names")
    return value or {}


def _entries(top: Table, path: str, project: str) -> Iterator[tuple[str, object, str, str]]:
    """Each one's name, its entry, how it writes variables, and any objection to it."""
    mcp, file = _table(top.get("mcp"), "mcp"), path.rpartition("/")[2]
    dialect = {"settings.json": "gemini", "claude_desktop_config.json": "literal"}.get(file, "usual")
    projects = (
        top.get("projects") if "mcp_servers" not in top and isinstance(top.get("projects"), dict) else {}
    )
    local = {folder: each for folder, each in _table(projects, "projects").items() if isinstance(each, dict)}
    excluded = mcp.get("excluded") if isinstance(mcp.get("excluded"), list) else []
    is_opencode = "mcpServers" not in top and (
        "opencode" in f"{file} {top.get('$schema')}" or "servers" not in mcp
    )
    for table, what, way in (
        (local.pop(project, {}).get("mcpServers"), "mcpServers", dialect),
        (top.get("mcpServers"), "mcpServers", dialect),
        (top.get("mcp_servers"), "mcp_servers", "literal"),
        (top.get("servers") or top.get("mcp.servers"), "servers", "usual"),
        (mcp.get("servers"), "mcp.servers", "opencode" if is_opencode else "usual"),
        (
            {n: each for n, each in mcp.items() if isinstance(each, dict) and n != "servers"},
            "mcp",
            "opencode",
        ),
    ):
        for name, entry in _table(table, what).items():
            yield name, entry, way, "it is switched off there" if name in (excluded or ()) else ""
    for folder, settings in local.items():
        for name in _table(settings.get("mcpServers"), "mcpServers"):
            yield name, None, "", f"it is for the project {folder[:200]}; import it from that folder"


def _text(value: object, what: str) -> str:
    if isinstance(value, dict | list) or value is None:
        raise UsageError(f"its {what} must be text")
    if isinstance(value, str) and len(value) > SERVER_BYTES:
        raise UsageError(f"a server's words and values take at most {format_size(SERVER_BYTES)}")
    return json.dumps(value) if isinstance(value, bool) else str(value)


def _list(value: object, what: str) -> list[str]:
    if value is not None and not isinstance(value, list):
        raise UsageError(f"its {what} must be a list")
    return [_text(each, what) for each in value or ()]


@define
class _Reader:
    """Of one entry."""

    around: Surroundings
    dialect: str
    env: dict[str, str] = field(factory=dict)
    notes: list[str] = field(factory=list)

    def server(self, name: str, entry: object) -> Server:
        if not isinstance(entry, dict):
            raise UsageError("its entry must be a table, with a command or a url")
        if entry.get("enabled") is False or entry.get("disabled") is True:
            raise UsageError("it is switched off there")
        if unread := next((key for key in ("envFile", "headersHelper") if entry.get(key)), None):
            raise UsageError(f"its {unread} is not read; give those values to `moorage mcp add`")
        if any(entry.get(key) for key in _FILTERS):
            self.notes.append("its list of tools is not kept, so a session has all of them")
        if url := entry.get("httpUrl") or entry.get("url") or entry.get("serverUrl"):
            return self._remote(name, entry, _text(url, "url"))
        if not entry.get("command"):
            raise UsageError("it has neither a command nor a url")
        return self._local(name, entry)

    def _remote(self, name: str, entry: Table, url: str) -> Server:
        kind = str(entry.get("type") or entry.get("transport") or "")
        if kind == "sse" or (
            url.partition("?")[0].rstrip("/").endswith("/sse") and "http" not in kind.lower()
        ):
            raise UsageError(
                "it speaks the older SSE transport; add its HTTP address, which often ends in /mcp"
            )
        given = _table(entry.get("headers") or entry.get("http_headers"), "headers")
        headers = {key: self._expand(_text(value, "headers")) for key, value in given.items()}
        for key, variable in _table(entry.get("env_http_headers"), "env_http_headers").items():
            headers[key] = self._variable(_text(variable, "env_http_headers"))
        if variable := entry.get("bearer_token_env_var"):
            headers["Authorization"] = f"Bearer {self._variable(_text(variable, 'bearer_token_env_var'))}"
        if entry.get("oauth") and not headers:
            raise UsageError("it signs in with OAuth, which a session cannot; add it with a key in a header")
        url = self._expand(url.strip(), shown=True)
        if site_of(url) and urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1"):
            self.notes.append(
                "that address means the session's node, whose owner must share it (--share-net)"
            )
        return Server(name, env=self.env, url=url, headers=headers)

    def _local(self, name: str, entry: Table) -> Server:
        for key, value in _table(entry.get("env") or entry.get("environment"), "env").items():
            if key == "PATH":
                self.notes.append("its PATH is left out, for the seat has its own")
            elif value is not None:
                self.env[key] = self._expand(_text(value, "env"))
        for variable in _list(entry.get("env_vars"), "env_vars"):
            self.env[variable] = self._variable(variable)
        command, *args = words = [self._expand(word, shown=True) for word in _words(entry)]
        if command == "docker":
            raise UsageError(
                "it needs Docker, which a seat does not have; add its npx or uvx form, or its URL"
            )
        if command == "moorage":
            raise UsageError("it is Moorage itself, which a seat cannot reach")
        if self._expand(_text(entry.get("cwd") or ".", "cwd")) not in (".", WORK_PATH):
            self.notes.append("it starts in the session's work folder, and not in its cwd")
        if any(re.match(r"/(?!moorage/|bin/|usr/bin/)|~/|[A-Za-z]:[\\/]", word) for word in words):
            self.notes.append("it names a path of this machine, which a seat may not have")
        return Server(name, command, tuple(args), self.env, net=evident_net(words))

    def _expand(self, text: str, *, shown: bool = False) -> str:
        """In what is `shown`, a value stays a reference to the server's variables."""

        def replace(match: re.Match[str]) -> str:
            parts = match.groupdict()
            name, kind, default = parts["name"] or parts["bare"], parts["kind"] or "env", parts.get("default")
            if kind == "env" and name in _IN_SEAT:
                return _IN_SEAT[name]
            if shown and kind == "env" and name in self.env:
                return f"${{{name}}}"
            if default is not None and not self.around.variables.get(name):
                return default
            value = self._file(name) if kind == "file" else self._variable(name, kind)
            if not shown:
                return value
            self.env[name := re.sub(r"^(?=\d)|\W", "_", name, flags=re.ASCII)] = value
            return f"${{{name}}}"

        return _VARIABLES[self.dialect].sub(replace, text)

    def _variable(self, name: str, kind: str = "env") -> str:
        if (value := self.around.variables.get(name)) is not None:
            self.notes.append(f"it is given your {name}")
            return value
        name = name[:80]
        if kind != "env":
            raise UsageError(f"it asks for the {kind[:20]} {name}; give that with -e {name}=VALUE")
        if self.around.read_file is None:
            raise UsageError(f"it wants your variable {name}; if you trust it with that, add -e {name}")
        raise UsageError(f"it wants the variable {name}, which is not set here; add -e {name}=VALUE")

    def _file(self, path: str) -> str:
        if self.around.read_file is None:
            raise UsageError(f"it wants your file {path[:200]}; give that value to `moorage mcp add`")
        self.notes.append(f"it is given the content of {path}")
        return self.around.read_file(path).strip()


def _words(entry: Table) -> list[str]:
    """Less what suits only the machine that the file was written on."""
    command, args = entry["command"], _list(entry.get("args"), "args")
    if isinstance(command, list):
        words = _list(command, "command") + args
    elif " " in (line := _text(command, "command").strip()) and not args and not re.match(r"/|.:\\", line):
        try:
            words = shlex.split(line)
        except ValueError:
            raise UsageError("its command has a quote that is not closed") from None
    else:
        words = [line, *args]
    if len(words) > 2 and words[0].lower() in ("cmd", "cmd.exe") and words[1].lower() == "/c":
        words = words[2:]
    program = re.sub(r"^.*[\\/]|\.(exe|cmd)$", "", words[0])
    is_own_copy = re.search(r"venv[\\/]|^\.|^\$", words[0]) and program != "moorage"
    return [program, *words[1:]] if program in _LAUNCHERS and not is_own_copy else words
