"""Git on the user's own machine. A repository may come from a stranger, and its working files from an agent,
so only commands that read or store objects are used, and no hook, filter or helper of its is run."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import IO, Any

from moorage.model.errors import MoorageError
from moorage.runtime import system

_KEPT_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH")
_OFF = "core.fsmonitor=", f"core.hooksPath={os.devnull}"

Config = list[tuple[str, str, str]]
"""Each setting's scope, name and value."""


class Git:
    def __init__(self, folder: str) -> None:
        self.folder = folder

    @cached_property
    def config(self) -> Config:
        listing = self._spawn(_OFF, ("config", "-z", "--list", "--show-scope"))
        words = self.finish(listing).split("\0")
        pairs = zip(words[::2], words[1::2], strict=False)
        return [(scope, entry.partition("\n")[0], entry.partition("\n")[2]) for scope, entry in pairs]

    @property
    def is_partial(self) -> bool:
        return any(name.endswith(".promisor") and value == "true" for _, name, value in self.config)

    @cached_property
    def _overrides(self) -> list[str]:
        """They go by `-c`, since a git before 2.31 would ignore GIT_CONFIG_COUNT without a word. From 2.54 on
        a hook can be a setting, which `core.hooksPath` does not stop."""
        off = {name: "" for _, name, _ in self.config if name.startswith("filter.")}
        for _, name, _ in self.config:
            if name.startswith("hook.") and name.endswith(".command"):
                off[f"{name.removesuffix('.command')}.enabled"] = "false"
        if odd := [name for name in off if "=" in name]:
            raise MoorageError(
                f"git's setting {odd[0][:200]} in {self.folder} cannot be switched off, "
                "for it has = in its name; rename or remove it"
            )
        return [*_OFF, *(f"{name}={value}" for name, value in off.items())]

    def start(
        self, *words: str, stdin: int | IO[bytes] = subprocess.PIPE, env: Mapping[str, str] | None = None
    ) -> "subprocess.Popen[bytes]":
        return self._spawn(self._overrides, words, stdin, env)

    def _spawn(
        self,
        settings: Sequence[str],
        words: Sequence[str],
        stdin: int | IO[bytes] = subprocess.PIPE,
        env: Mapping[str, str] | None = None,
    ) -> "subprocess.Popen[bytes]":
        own = {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or k in _KEPT_VARIABLES}
        own |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_ALLOW_PROTOCOL": "none", "GIT_NO_LAZY_FETCH": "1"}
        flags = [word for setting in settings for word in ("-c", setting)]
        pipes: dict[str, Any] = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        try:
            command = [system.program("git"), "-C", self.folder, *flags, *words]
            return subprocess.Popen(command, env=own | dict(env or {}), **pipes)
        except FileNotFoundError:
            raise MoorageError("that needs git on this machine; install it") from None

    def finish(self, process: "subprocess.Popen[bytes]", text: str = "") -> str:
        stdout, stderr = process.communicate(os.fsencode(text))
        if process.returncode:
            said = stderr.decode(errors="replace").strip()[:1000] or f"exit code {process.returncode}"
            raise MoorageError(f"git failed in {self.folder}: {said}")
        return os.fsdecode(stdout)

    def __call__(self, *words: str) -> str:
        return self.finish(self.start(*words))

    def attempt(self, *words: str) -> str | None:
        """For a question whose answer may be no."""
        process = self.start(*words)
        stdout, _ = process.communicate()
        return None if process.returncode else os.fsdecode(stdout).strip()
