"""Git on the user's own machine. A repository may come from a stranger, and its working files from an agent,
so only commands that read or store objects are used, and no hook, filter or helper of its is run."""

import os
import subprocess
from collections.abc import Mapping
from typing import IO, Any

from moorage.model.errors import MoorageError
from moorage.runtime import system

_KEPT_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH")


class Git:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._settings = {"core.fsmonitor": "", "core.hooksPath": os.devnull}

    def config(self) -> list[tuple[str, str, str]]:
        """Each setting's scope, name and value. The filters among them are switched off from here on."""
        words = self("config", "-z", "--list", "--show-scope").split("\0")
        pairs = zip(words[::2], words[1::2], strict=False)
        found = [(scope, entry.partition("\n")[0], entry.partition("\n")[2]) for scope, entry in pairs]
        self._settings |= {name: "" for _, name, _ in found if name.startswith("filter.")}
        return found

    def start(
        self, *words: str, stdin: int | IO[bytes] = subprocess.PIPE, env: Mapping[str, str] | None = None
    ) -> "subprocess.Popen[bytes]":
        own = {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or k in _KEPT_VARIABLES}
        own |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_ALLOW_PROTOCOL": "none", "GIT_NO_LAZY_FETCH": "1"}
        own["GIT_CONFIG_COUNT"] = str(len(self._settings))
        for number, (name, value) in enumerate(self._settings.items()):
            own |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
        pipes: dict[str, Any] = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        try:
            command = [system.program("git"), "-C", self.folder, *words]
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
