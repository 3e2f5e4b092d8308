"""Which local files a command names."""

import glob
import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from moorage.model import powershell
from moorage.model.files import is_within
from moorage.model.typed_paths import is_relative_path
from moorage.runtime import paths, system

_SHELLS = {"sh", "bash", "dash", "zsh", "ksh"}
_LONGEST_PATH = 4096


def script_position(command: Sequence[str | None]) -> int | None:
    """Where the script stands in `sh -c SCRIPT` and its like."""
    if os.path.basename(command[0] or "") in _SHELLS:
        for at, word in enumerate(command[1:-1], 1):
            if word and word.startswith("-") and not word.startswith("--") and word.endswith("c"):
                return at + 1
    return len(powershell.COMMAND) if tuple(command[:-1]) == powershell.COMMAND else None


def script_words(script: str) -> list[str]:
    lexer = shlex.shlex(script, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:  # The shell will have its own say about that.
        return script.split()


class Mentions:
    def __init__(self, folder: str, *, fenced: bool = False, for_windows: bool = False) -> None:
        """If it is `fenced`, what lies outside the folder might as well not exist."""
        self.absolute: dict[str, None] = {}
        """Absolute paths that were named. They are never sent unasked."""
        self._folder = folder
        self._fenced = fenced
        self._words_in = powershell.words_in if for_windows else script_words
        self._glob = lru_cache(256)(self._expand)
        self._is_folder = lru_cache(4096)(lambda path: os.path.isdir(f"{folder}/{path}"))

    def is_off_limits(self, path: str) -> bool:
        if not self._fenced:
            return False
        plain = paths.normpath(path)
        if system.NAME == "windows" and paths.isabs(path) and not is_within(plain, self._folder):
            return True  # Merely to look at another machine's share would sign the user in there.
        reals = (paths.realpath(os.path.join(self._folder, each)) for each in (path, plain))
        return plain.split("/")[0] == ".." or not all(is_within(real, self._folder) for real in reals)

    def in_command(
        self, words: Iterable[tuple[int, str]], script_at: int | None
    ) -> Iterator[tuple[str, bool]]:
        """`words` come with their places in the command."""
        for at, word in words:
            if at == script_at:
                for part in self._words_in(word):
                    yield from self.in_words(
                        self._glob(part) or [part] if "*" in part or "?" in part else [part]
                    )
            elif at > 0 or "/" in word:  # A bare command is looked up on PATH, never here.
                yield from self.in_words([word])

    def in_words(self, words: Iterable[str]) -> Iterator[tuple[str, bool]]:
        """Relative paths, each with whether it is to be sent whole. If not, it is the folder that a file
        is about to be written to, and only needs to exist."""
        for word in words:
            if len(word) < _LONGEST_PATH and "\0" not in word:
                for text in (word, word.partition("=")[2]) if "=" in word else (word,):
                    if paths.isabs(text):
                        if len(self.absolute) < 100:
                            self.absolute[text] = None
                    elif self.is_off_limits(text) or (
                        system.NAME == "windows" and not is_relative_path(text)
                    ):
                        continue
                    elif text and os.access(f"{self._folder}/{text}", os.F_OK):
                        yield paths.normpath(text), True
                    elif "/" in text:
                        yield from self.folder_for(text)

    def folder_for(self, path: str) -> Iterator[tuple[str, bool]]:
        parent = paths.normpath(os.path.dirname(path))
        if parent != "." and not self.is_off_limits(parent) and self._is_folder(parent):
            yield parent, False

    def _expand(self, pattern: str) -> list[str]:
        if paths.isabs(pattern) or self.is_off_limits(pattern):
            return []
        return sorted(map(paths.slashed, glob.glob(pattern, root_dir=self._folder)))
