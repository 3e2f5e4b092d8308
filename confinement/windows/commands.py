"""Turn an argv and variables into what Windows takes: a program's path, one line, and one block.

The node looks for the program with its own rights, and Windows opens it with them too. So nothing is touched
that the job could not reach itself: a look at `\\\\host\\share` would sign the node in to that host.
"""

import ntpath
import re
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence

from moorage.confinement.windows.endings import CannotExecute

PATHEXT = ".COM;.EXE;.BAT;.CMD"

_PROGRAMS, _BATCH = (".com", ".exe"), (".bat", ".cmd")
_MAX_LINE_UNITS, _MAX_BATCH_UNITS = 32766, 8191
_HEAD_BYTES = 256
# cmd.exe expands %NAME% even between quotes, ends the command at a line's end, and has no escape for a quote
# that every script's own use of the argument would respect.
_UNSAFE_IN_BATCH = re.compile(r'["%\r\n\x1a]')
_PLAIN_IN_BATCH = re.compile(r"[A-Za-z0-9_.:/\\@+-]+")
_ALIASES = {"python3": "python", "pip3": "pip"}


def merged(*layers: Mapping[str, str]) -> dict[str, str]:
    """Names ignore case. A later value wins, and keeps the first spelling."""
    spellings: dict[str, str] = {}
    pairs = (pair for layer in layers for pair in layer.items())
    return {spellings.setdefault(name.upper(), name): value for name, value in pairs}


def variable(env: Mapping[str, str], name: str) -> str:
    return next((value for each, value in env.items() if each.upper() == name.upper()), "")


def environment_block(env: Mapping[str, str]) -> bytes:
    if "\0" in "".join((*env, *env.values())) or "=" in "".join(env) or "" in env:
        raise CannotExecute("a variable holds a NUL byte, or its name is not valid")
    lines = [f"{name}={env[name]}\0" for name in sorted(env, key=str.upper)]
    return _utf16("".join(lines or ["\0"]) + "\0")


def command_line(argv: Sequence[str]) -> str:
    """By the C runtime's rules, which know no escapes in the first word."""
    line = f'"{argv[0]}" {subprocess.list2cmdline(argv[1:])}'.removesuffix(" ")
    if len(_utf16(line)) // 2 > _MAX_LINE_UNITS:
        raise CannotExecute(f"argument list too long; Windows takes {_MAX_LINE_UNITS:,} characters")
    return line


def batch_line(shell: str, argv: Sequence[str]) -> str:
    """For a script that only cmd.exe can run. What cannot be made plain text for it is refused."""
    name = ntpath.basename(argv[0])
    words: list[str] = []
    for word in argv:
        if unsafe := _UNSAFE_IN_BATCH.search(word):
            raise CannotExecute(
                f"{name} is a batch file, and cmd.exe would act on the {unsafe[0]!r} in {word[:80]!r}; "
                "run the program that it wraps, or pass the text in a file or a variable"
            )
        # The program behind a shim would take a backslash before the last quote for an escape.
        slashes = word[len(word.rstrip("\\")) :]
        words.append(word if words and _PLAIN_IN_BATCH.fullmatch(word) else f'"{word}{slashes}"')
    # /d skips AutoRun, /v:off leaves `!` alone, and /s strips exactly the outer quotes.
    line = f'"{shell}" /d /e:on /v:off /s /c "{" ".join(words)}"'
    if len(_utf16(line)) // 2 > _MAX_BATCH_UNITS:
        raise CannotExecute(
            f"argument list too long; {name} is a batch file, and cmd.exe takes 8,191 characters"
        )
    return line


class Finder:
    def __init__(self, is_shown_file: Callable[[str], bool], shell: str) -> None:
        self._is_shown_file = is_shown_file
        self._shell = shell

    def resolve(self, argv: Sequence[str], env: Mapping[str, str], cwd: str) -> tuple[str, str]:
        """The program to start, and its command line."""
        name = argv[0] if argv else ""
        if "\0" in "".join(argv):
            raise CannotExecute("an argument holds a NUL byte")
        if (program := self.find(name, env, cwd)) is None:
            raise CannotExecute(f"{name}: {'no such file' if _is_path(name) else 'command not found'}", 127)
        words = [program, *argv[1:]]
        if _extension(program) not in (*_PROGRAMS, *_BATCH):
            words = [*self._interpreter(name, program, env), *words]
        if _extension(words[0]) in _BATCH:
            return self._shell, batch_line(self._shell, words)
        if _extension(words[0]) not in _PROGRAMS:
            raise CannotExecute(f"{name}: its interpreter is not a program for Windows")
        return words[0], command_line(words)

    def find(self, name: str, env: Mapping[str, str], cwd: str = "") -> str | None:
        """As cmd.exe would, except that only a path leads to the current folder."""
        return next(filter(self._is_shown_file, _candidates(name, env, cwd)), None) if name else None

    def _interpreter(self, name: str, script: str, env: Mapping[str, str]) -> list[str]:
        """A `#!` line from another system names a program by a path that means nothing here."""
        try:
            with open(script, "rb") as file:
                head = file.readline(_HEAD_BYTES).decode("utf-8-sig", "replace")
        except OSError:
            raise CannotExecute(f"{name}: permission denied") from None
        words = head[2:].replace("\0", " ").split() if head.startswith("#!") else []
        if words and ntpath.basename(words[0]) == "env":
            words = words[2:] if words[1:2] == ["-S"] else words[1:]
        if not words:
            raise CannotExecute(f"{name}: exec format error; name the program that runs it")
        if (found := self.find(ntpath.basename(words[0]), env)) is None:
            raise CannotExecute(f"{name}: its interpreter {words[0]!r} was not found", 127)
        return [found, *words[1:]]


def _candidates(name: str, env: Mapping[str, str], cwd: str) -> Iterator[str]:
    endings = [each.lower() for each in (variable(env, "PATHEXT") or PATHEXT).split(";") if each]
    whole = _extension(name) in (*endings, *_PROGRAMS, *_BATCH)
    if _is_path(name):
        path = ntpath.normpath(ntpath.join(cwd, name))
        yield from [path] if whole else [*(path + ending for ending in endings), path]
        return
    # A Python for Windows has no python3.exe, so each folder is asked for both names.
    stems = [name, *filter(None, [_ALIASES.get(name.lower())])]
    names = [name] if whole else [stem + ending for stem in stems for ending in endings]
    for entry in variable(env, "PATH").split(";"):
        if folder := entry.strip('"'):
            yield from (ntpath.normpath(ntpath.join(cwd, folder, each)) for each in names)


def _is_path(name: str) -> bool:
    return any(mark in name for mark in "/\\:")


def _extension(path: str) -> str:
    """Windows drops a name's last dots and spaces, so `a.bat .` is a batch file."""
    return ntpath.splitext(path.rstrip(". "))[1].lower()


def _utf16(text: str) -> bytes:
    return text.encode("utf-16-le", "surrogatepass")
