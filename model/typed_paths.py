"""What a user of Windows types or saves, as a job on any system must get it."""

from collections.abc import Callable

from moorage.model.names import fault

HEAD_BYTES = 256
"""How much of a file's start the rules here look at."""

_PROGRAMS = b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"
_SHELLS = b"sh", b"bash", b"dash", b"zsh", b"ksh"


def is_relative_path(text: str) -> bool:
    """Whether Windows would read it as just the file that it seems to name, in or near the current folder."""
    names = text.replace("\\", "/").split("/")
    return bool(names[0]) and not any(fault(name, "windows") for name in names if name not in (".", ".."))


def with_slashes(word: str, exists: Callable[[str], bool]) -> str:
    """Backslashes become slashes in a word, or after its `=`, that is plainly a relative path: it exists, or
    its folder does. Any other word may be a pattern or an escape, and stays as it is."""
    if "\\" not in word:
        return word
    for start in dict.fromkeys((0, word.find("=") + 1)):
        folder, _, name = word[start:].rpartition("\\")
        folder = folder.replace("\\", "/")
        if not (is_relative_path(folder) and is_relative_path(name or ".") and exists(f"{folder}/")):
            continue
        if folder.strip("./") or "." in name[1:] or "{" in name or exists(f"{folder}/{name}"):  # Not `.\d+`.
            return f"{word[:start]}{folder}/{name}"
    return word


def mode_by_content(head: bytes) -> int:
    """Windows has no bit for it, so a file may be executed if it starts as a script or a program does."""
    return 0o755 if head.startswith(_PROGRAMS) else 0o644


def breaks_on_crlf(path: str, head: bytes, *, executed: bool) -> bool:
    """Whether it is a script that its Windows line ends will break elsewhere. Python and its like do not mind
    them, but the kernel does in a `#!` line, and a shell does everywhere."""
    first, _, _ = head.partition(b"\n")
    if not first.endswith(b"\r"):
        return False
    if first.removeprefix(b"\xef\xbb\xbf").startswith(b"#!"):
        return executed or any(word.rpartition(b"/")[2] in _SHELLS for word in first.split())
    return path.endswith((".sh", ".bash"))
