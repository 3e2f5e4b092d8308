"""From a command, its items and the user's options to a submission. Nothing is sent until all is checked."""

import json
import os
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from moorage.confinement.tool_variables import TOOL_VARIABLES
from moorage.model import globs, limits, powershell
from moorage.model.errors import MoorageError, UsageError
from moorage.model.systems import is_for_windows
from moorage.model.template import Item, Template
from moorage.model.typed_paths import breaks_on_crlf
from moorage.runtime import paths, system
from moorage.web.client.api import Api
from moorage.web.client.blobs import upload
from moorage.web.client.inputs import Inputs, Mention, depth_of, head_of
from moorage.web.client.mentions import Mentions, script_position
from moorage.web.client.options import Options, grants, resources, seating

PIECE_JOBS = 5000
PIECE_BYTES = 4 << 20
TITLE_LENGTH = 1000
SCRIPTS_LOOKED_AT = 100


def current_folder() -> str:
    try:
        return paths.getcwd()
    except FileNotFoundError:
        raise MoorageError("the current folder no longer exists; change to one that does") from None


def tool_folder(program: str | None, folder: str) -> str | None:
    """The folder of a program that works only where it was installed, as in a virtual environment."""
    if not program or "/" not in program:
        return None
    bin_ = os.path.dirname(paths.normpath(os.path.join(folder, program)))
    installed = any(os.path.exists(f"{bin_}/../{sign}") for sign in ("pyvenv.cfg", "conda-meta"))
    return bin_ if installed or program == sys.executable else None


def _pinned_python(folder: str) -> str:
    """What `pyenv local` chose for this folder. The file that says so does not travel with the job."""
    for above in Path(folder), *Path(folder).parents:
        with suppress(OSError):
            lines = (above / ".python-version").read_text(errors="replace").splitlines()
            return ":".join(line.strip() for line in lines if re.fullmatch(r"\s*\w[\w.+-]*\s*", line))
    return ""


def tool_env(api: Api, program: str | None, folder: str) -> dict[str, str]:
    if api.url is not None:
        return {}
    env = {name: os.environ[name] for name in TOOL_VARIABLES if name in os.environ}
    if "PYENV_VERSION" not in env and (pinned := _pinned_python(folder)):
        env["PYENV_VERSION"] = pinned
    if extra := tool_folder(program, folder):
        env["PATH"] = f"{env.get('PATH', os.defpath)}{os.pathsep}{extra}"
    return env


def with_default_seat(api: Api, options: Options) -> Options:
    return options if options.get("seat") else {**options, "seat": api.home.settings().default_env}


def check_seat(api: Api, spec: Mapping[str, Any], *, session: bool = False) -> None:
    """An unknown image, or a machine that cannot run it, is told of before any file is read or sent."""
    if spec["seat"] != "host" or "module" in spec:
        api.post("/batches/check", spec, session=int(session))


class Gathering:
    """Finds the inputs of a batch. A retry does this again, from what the coordinator kept."""

    def __init__(
        self,
        folder: str,
        command: Sequence[str | None],
        outputs: Sequence[str],
        setup: str | None,
        *,
        on: Sequence[str] = (),
        fenced: bool = False,
    ) -> None:
        self.mentions = Mentions(folder, fenced=fenced, for_windows=is_for_windows(on))
        self.setup_tree = ""
        self._for_setup = list(self.mentions.in_command([(0, setup)], 0)) if setup else []
        self._folder = folder
        self._script_at = script_position(command)
        self._open = [at for at, word in enumerate(command) if word is None]
        fixed = [(at, word) for at, word in enumerate(command) if word is not None]
        self._shared = [*self.mentions.in_command(fixed, self._script_at), *self._folders(outputs)]
        self._own: list[Sequence[Mention]] = []

    def add(self, item: Any, words: Sequence[str], outputs: Sequence[str]) -> None:
        values = item.values() if isinstance(item, dict) else item if isinstance(item, list) else [item]
        named = self.mentions.in_command(zip(self._open, words, strict=True), self._script_at)
        unused = (value for value in values if isinstance(value, str) and value not in words)
        # A value that the command does not show may be a stranger's, so it may not leave the folder.
        unseen = (mention for mention in self.mentions.in_words(unused) if not depth_of(mention[0]))
        self._own.append((*named, *unseen, *self._folders(outputs)))

    def _folders(self, outputs: Sequence[str]) -> Iterator[Mention]:
        for pattern in outputs:
            if "/" in pattern and (parent := globs.literal(pattern.rstrip("/").rpartition("/")[0] or ".")):
                yield from self.mentions.folder_for(f"{parent}/")

    def collect(
        self, asked: Sequence[str], home: str, least_depth: int = 0, *, hashing: bool = True
    ) -> tuple[Inputs, str, list[dict[str, Any]]]:
        """The inputs, the manifest of the shared ones, and each job's own."""
        for path in asked:
            if "\0" in path or self.mentions.is_off_limits(path):
                raise UsageError(f"the input {path[:200]!r} is not within {self._folder}")
        named = [path for mentions in (self._shared, self._for_setup, *self._own) for path, _ in mentions]
        named += [paths.normpath(path) for path in asked]
        depth = max(least_depth, max(map(depth_of, named), default=0))
        inputs = Inputs(self._folder, depth, home, hashing=hashing)
        self.setup_tree = inputs.share((), self._for_setup)
        tree = inputs.share(asked, self._shared)
        return inputs, tree, [inputs.own(mentions) if mentions else {} for mentions in self._own]


class Draft:
    """A batch's commands and terms, less its files. It reads nothing on this machine, so the console can make
    one on the coordinator."""

    def __init__(
        self,
        command: Sequence[str],
        items: Sequence[Item] | None,
        options: Options,
        *,
        columns: Sequence[str] = (),
        lists: int = 1,
    ) -> None:
        """With `items` None this is `run`: one job, and braces mean nothing."""
        if not any(command):
            raise UsageError("there is no command to run; put it after --, as in: moorage run -- echo hello")
        if len(items or ()) > limits.ITEMS:
            raise UsageError(f"a batch holds at most {limits.ITEMS:,} jobs; split the items")
        self._options, self.notes = options, list[str]()
        self.items: Sequence[Item | None] = [None] if items is None else items
        self.jobs: list[dict[str, Any]] = []
        self.title = " ".join(command) if options.get("shell") else shlex.join(command)
        words, patterns = (
            [self.title] if options.get("shell") else list(command),
            list(options.get("outputs", ())),
        )
        self._is_powershell = bool(options.get("shell")) and is_for_windows(options.get("on", ()))
        self.command: list[str | None] = list(words)
        self.outputs = patterns
        if items is None:
            self.jobs.append({})
        else:
            self._fill(words, patterns, items, columns, lists)
        if self._is_powershell:
            self.command = [
                *powershell.COMMAND,
                *(each and powershell.script_of(each) for each in self.command),
            ]
            for job in self.jobs if None in self.command else ():
                job["words"] = list(map(powershell.script_of, job["words"]))
        elif options.get("shell"):
            self.command[:0] = "/bin/sh", "-c"
        self._check()
        self._resources, self._grants = resources(options) | seating(options), grants(options)

    def _fill(
        self, words: list[str], patterns: list[str], items: Sequence[Item], columns: Sequence[str], lists: int
    ) -> None:
        common: dict[str, Any] = {"columns": columns, "lists": lists, "marker": self._options.get("marker")}
        if self._is_powershell:
            command = Template(words, append=True, quote=powershell.mark, **common)
        else:
            command = Template(words, append=True, shell=self._options.get("shell", False), **common)
        outputs = Template(patterns, quote=globs.escape, **common)
        self.notes += command.warnings + outputs.warnings
        self.command, self.outputs = list(command.fixed), [word for word in outputs.fixed if word is not None]
        varying = None in outputs.fixed
        for index, item in enumerate(items, 1):
            job = {"words": command.fill(item, index)}
            if varying:
                job["outputs"] = outputs.fill(item, index)
            self.jobs.append(job)

    def _check(self) -> None:
        limits.argument_bytes(filter(None, self.command), "the command")
        writers: dict[str, int] = {}
        for pattern in self.outputs:
            globs.check_output(pattern)
        for index, job in enumerate(self.jobs, 1):
            limits.argument_bytes(job.get("words", ()), f"job {index}")
            for pattern in job.get("outputs", ()):
                globs.check_output(pattern)
                path = globs.literal(pattern)
                if path and writers.setdefault(path, index) != index and not self._is_folder(path):
                    raise UsageError(
                        f"jobs {writers[path]} and {index} would both write {path!r}; "
                        "give each a name of its own, with {#} if need be"
                    )

    def _is_folder(self, path: str) -> bool:
        return False

    def spec(self) -> dict[str, Any]:
        options: dict[str, Any] = dict(self._options)
        spec: dict[str, Any] = self._resources | {
            "command": self.command,
            "env": dict(options.get("env", {})),
            "outputs": self.outputs,
            "exec_written": not options.get("no_exec_written"),
        }
        spec |= self._grants | {"needs": spec["needs"] | self._grants["needs"]}
        if options.get("module"):
            name, _, version = options["module"].partition("@")
            spec["module"] = {"name": name, "version": version, "parameters": options.get("parameters", {})}
        passed = "retries", "at_most_once", "priority", "after", "max_fails", "max_running"
        return spec | {name: options[name] for name in passed if options.get(name) is not None}

    def as_typed(self) -> dict[str, Any]:
        """For the batch's origin: what the spec holds only with the items filled in."""
        options = self._options
        typed = {
            "patterns": options.get("outputs"),
            "shell": options.get("shell"),
            "marker": options.get("marker"),
        }
        whole = {"title": self.title[:TITLE_LENGTH], "outputs": bool(options.get("outputs"))}
        return whole | {name: value for name, value in typed.items() if value}

    def pieces(self, key: str, spec: dict[str, Any], origin: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """The bodies of the requests that submit it."""
        whole = {"key": key, "spec": spec, "total": len(self.jobs), "origin": origin}
        for start, end in pieces(list(zip(self.items, self.jobs, strict=True))):
            yield whole | {"first": start + 1, "items": self.items[start:end], "jobs": self.jobs[start:end]}


class Plan(Draft):
    """A draft with the files that it names on this machine."""

    def __init__(
        self,
        api: Api,
        command: Sequence[str],
        items: Sequence[Item] | None,
        options: Options,
        *,
        columns: Sequence[str] = (),
        lists: int = 1,
        dry_run: bool = False,
        fenced: bool = False,
    ) -> None:
        """`fenced` is for a command that the user did not write: it can have nothing from outside the current
        folder, nor choose which of the user's tools the job sees."""
        self._fenced = fenced
        self._api, self.began, self.folder = api, time.time(), current_folder()
        self.is_request = False
        """Whether a module's coordinator part splits it, so that its batch is the merge."""
        if options.get("module") is not None:
            from moorage.web.client.modules import choose

            version, options = choose(api, options)
            command, self.is_request = [version["name"], *command], version["coordinator"] and items is None
        elif options.get("parameters"):
            raise UsageError("-p sets a parameter of a module, and there is no --module")
        if system.NAME == "windows":
            from moorage.web.client.from_windows import as_jobs_read_it

            command, items, options = as_jobs_read_it(command, items, options, self.folder)
        super().__init__(command, items, with_default_seat(api, options), columns=columns, lists=lists)
        if not dry_run:
            check_seat(api, self.spec())
        if not fenced:
            self._find_program()
        self._gather(dry_run)

    def _is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def _find_program(self) -> None:
        program = self.command[0]
        if program and "/" in program and not paths.isabs(program):
            if self._options["seat"] == "host" and (bin_ := tool_folder(program, self.folder)):
                self.command[0] = f"{bin_}/{os.path.basename(program)}"
            elif not os.path.exists(program) and not self._options.get("after") and len(self.jobs) > 1:
                raise MoorageError(f"the command {program!r} does not exist here; check its path")

    def _gather(self, dry_run: bool) -> None:
        setup = self._options.get("setup")
        gathering = Gathering(
            self.folder,
            self.command,
            self.outputs,
            setup,
            on=self._options.get("on", ()),
            fenced=self._fenced,
        )
        for item, job in zip(self.items, self.jobs, strict=True):
            gathering.add(item, job.get("words", ()), job.get("outputs", ()))
        self.asked = [os.fspath(path) for path in self._options.get("inputs", ())]
        self.inputs, self._tree, own = gathering.collect(
            self.asked, self._api.home.path.as_posix(), hashing=not dry_run
        )
        self._setup_tree = gathering.setup_tree
        for job, files in zip(self.jobs, own, strict=True):
            job.update(files)
        self.notes += self.inputs.notes
        if not is_for_windows(self._options.get("on", ())):
            self._look_at_line_ends()
        granted = tuple(self._grants["needs"]["read"] + self._grants["needs"]["write"])
        self.absolute = [path for path in gathering.mentions.absolute if not path.startswith(granted)]

    def _look_at_line_ends(self) -> None:
        program = paths.normpath(self.command[0] or ".")
        scripts = (path for path in self.inputs.sent if path == program or path.endswith((".sh", ".bash")))
        for path in islice(scripts, SCRIPTS_LOOKED_AT):
            file = f"{self.folder}/{path}"
            with suppress(OSError):
                if os.path.isfile(file) and breaks_on_crlf(path, head_of(file), executed=path == program):
                    self.notes.append(
                        f"{path} has Windows line ends (CRLF), with which it will fail on Linux and macOS; "
                        "save it with LF, and add `*.sh text eol=lf` to .gitattributes"
                    )
                    return

    def submit(
        self,
        origin: Mapping[str, Any],
        *,
        stdin: bool = False,
        progress: Callable[[int, int], None] | None = None,
        named: Callable[[str], None] | None = None,
    ) -> str:
        """`named` is given the batch's id before anything can run, so that an interrupt can cancel it."""
        if not self.jobs:
            raise UsageError("there are no items, and a batch needs at least one")
        key = os.urandom(16).hex()
        program, folder = (None, "/") if self._fenced else (self.command[0], self.folder)
        spec: dict[str, Any] = self.spec() | {
            "cwd": self.inputs.cwd,
            "tree": self._tree,
            "stdin": stdin,
            "tool_env": tool_env(self._api, program, folder),
        }
        if "setup" in spec:
            spec["setup"] = spec["setup"] | {"tree": self._setup_tree}
        self.origin = {**origin, "folder": self.folder, "inputs": self.asked, **self.as_typed()}
        if self.inputs.sources:
            upload(self._api, list(self.inputs.sources.values()), progress)
        if named is not None:
            named(key[:12])
        for piece in self.pieces(key, spec, self.origin):
            reply = self._api.post("/batches", piece)
        if reply["obstacle"]:
            self._api.tell(f"no node can run this yet, so it waits: {reply['obstacle']}")
        return str(reply["id"])


def pieces(rows: Sequence[Any]) -> Iterator[tuple[int, int]]:
    """Spans of `rows` that each fit in one request."""
    start = 0
    while start < len(rows):
        count = min(PIECE_JOBS, len(rows) - start)
        while count > 1 and len(json.dumps(rows[start : start + count])) > PIECE_BYTES:
            count //= 4 if count > 4 else 2
        yield start, start + count
        start += count
