"""Scripts for a Windows node, which has PowerShell and no sh.

An item is never written into the script. It is put in a variable ahead of it, and the script names that. So
if PowerShell reads the quoting otherwise than this module does, a value may be wrong, but is never code.
"""

import re
from itertools import count

from moorage.model.errors import UsageError

COMMAND = "powershell", "-NoProfile", "-NonInteractive", "-ExecutionPolicy", "Bypass", "-Command"

_EXIT = "\nif (-not $?) { if ($LASTEXITCODE) { exit $LASTEXITCODE }; exit 1 }"
"""By itself PowerShell turns a program's exit code into 0 or 1."""
_HOLE = "\0"
_SINGLE, _DOUBLE = "'\u2018-\u201b", '"\u201c-\u201e'
_TOKEN = rf"""(?sx)(?P<kept>@"\s*?\n.*?\n"@ | <\#.*?\#> | \#[^\n]* | `. | \$[\w:]+[+]?=
        | [{_DOUBLE}](?:`.|[^`{_DOUBLE}])*+[{_DOUBLE}])
    | (?P<literal>@'\s*?\n.*?\n'@)
    | [{_SINGLE}](?P<single>(?:[{_SINGLE}]{{2}}|[^{_SINGLE}])*+)[{_SINGLE}]
    | (?P<bare>[^\s;|&(){{}}<>,`{_SINGLE}{_DOUBLE}]+)"""


def mark(value: str) -> str:
    """For `Template`, as its `quote`."""
    if _HOLE in value:
        raise UsageError("An item holds a NUL character, which no program can be given. Remove it.")
    return f"{_HOLE}{value}{_HOLE}"


def script_of(marked: str) -> str:
    """The last word of COMMAND, for a script in which each item went through `mark`."""
    parts, numbers = marked.split(_HOLE), count(1)
    values = (re.sub(f"[{_SINGLE}]", r"\g<0>\g<0>", value) for value in parts[1::2])
    variables = "".join(f"$__{number}='{value}'; " for number, value in enumerate(values, 1))
    script = re.sub(_TOKEN, _expanding, _HOLE.join(parts[::2]))
    return variables + re.sub(_HOLE, lambda _: f"${{__{next(numbers)}}}", script) + _EXIT


def words_in(script: str) -> list[str]:
    """Those that may name a file, with their items filled in, and `/` in place of `\\`."""
    values: dict[str, str] = {}
    words: list[str] = []
    variable = None
    for token in re.finditer(_TOKEN, script.removesuffix(_EXIT)):
        if (single := token["single"]) is not None:
            word = _undoubled(single)
        else:
            word = token["bare"] or (token[0][1:-1] if re.match(f"[{_DOUBLE}]", token[0]) else "")
        if variable:
            values[variable[1]] = word
        elif word:
            words.append(re.sub(r"\$\{(__[0-9]+)\}", lambda named: values.get(named[1], ""), word))
        variable = re.fullmatch(r"\$(__[0-9]+)=", token[0])
    return [word.replace("\\", "/") for word in words]


def _undoubled(quoted: str) -> str:
    return re.sub(f"[{_SINGLE}]([{_SINGLE}])", r"\1", quoted)


def _expanding(token: re.Match[str]) -> str:
    """A word with an item in it goes in double quotes, where a variable is expanded and stays one word."""
    if _HOLE not in token[0] or token["kept"]:
        return token[0]
    if token["literal"]:
        raise UsageError("""An item cannot stand in @'...'@, which expands nothing. Write @"..."@.""")
    if token["bare"]:
        return f'"{token[0]}"'
    return '"' + re.sub(f"[`${_DOUBLE}]", r"`\g<0>", _undoubled(token["single"])) + '"'
