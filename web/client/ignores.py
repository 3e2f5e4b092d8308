"""What git ignores, worked out without running any of a repository's own hooks or helpers."""

import os
import re
from functools import cached_property
from typing import Any

from pathspec import GitIgnoreSpec

from moorage.model.errors import MoorageError
from moorage.model.files import parents
from moorage.web.client.git import Git

Rules = tuple[tuple[str, GitIgnoreSpec], ...]
"""Ignore files, the weakest first, each with the folder that its patterns start from."""

# Git knows a shell's named sets, as in `*.[[:digit:]]`, and pathspec does not.
_RANGES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": " \t",
    "digit": "0-9",
    "lower": "a-z",
    "space": " \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}
_NAMED_SET = re.compile(rf"\[:({'|'.join(_RANGES)}):\](?=.*\])")


def _read(file: str, base: str) -> Rules:
    try:
        with open(file, encoding="utf-8-sig", errors="surrogateescape") as stream:
            lines = stream.read().splitlines()
    except OSError:
        return ()
    patterns: list[Any] = []
    for line in lines:
        try:
            patterns += GitIgnoreSpec.from_lines([_NAMED_SET.sub(lambda it: _RANGES[it[1]], line)]).patterns
        except (ValueError, re.error):  # Git passes over a malformed pattern, too.
            continue
    return ((base.rstrip("/") + "/", GitIgnoreSpec(patterns)),)


def _matches(rules: Rules, path: str, is_folder: bool) -> bool:
    for base, spec in reversed(rules):
        verdict = spec.check_file(path[len(base) :] + ("/" if is_folder else "")).include
        if verdict is not None:
            return verdict
    return False


class Ignores:
    """For one folder that is being sent. All paths are absolute."""

    def __init__(self, top: str) -> None:
        self._top = top
        self._repository = Git(top)
        above = [top]
        while not os.path.lexists(f"{above[-1]}/.git") and above[-1] != os.path.dirname(above[-1]):
            above.append(os.path.dirname(above[-1]))
        self._in_repository = os.path.lexists(f"{above[-1]}/.git")
        self.inherited: Rules = ()
        if self._in_repository:
            root = above[-1]
            config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
            personal = self._git("config", "--global", "-z", "--path", "core.excludesFile")
            rules = _read(personal[0] if personal else f"{config}/git/ignore", root)
            rules += _read(f"{root}/.git/info/exclude", root)
            for folder in reversed(above[1:]):
                rules = self.within(folder, rules)
            # Whoever names an ignored folder means to send it.
            if top == root or not _matches(rules, top, True):
                self.inherited = rules

    def within(self, folder: str, rules: Rules) -> Rules:
        return rules + _read(f"{folder}/.gitignore", folder)

    def ignores(self, rules: Rules, path: str, is_folder: bool) -> bool:
        return _matches(rules, path, is_folder) and path[len(self._top) :].lstrip("/") not in self._tracked

    @cached_property
    def _tracked(self) -> set[str]:
        """Git never ignores what it tracks."""
        files = self._git("ls-files", "-z") if self._in_repository else []
        return {*files, *(folder for file in files for folder in parents(file))}

    def _git(self, *words: str) -> list[str]:
        try:
            return [name for name in self._repository(*words).split("\0") if name]
        except MoorageError:  # No git, no such setting, or a repository that git will not read.
            return []
