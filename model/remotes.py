"""The addresses of git repositories, and the names of their branches."""

import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from moorage.model.errors import FieldError

URL_CHARACTERS = 2000

_SSH = re.compile(
    r"ssh://(?:[^@/]+@)?([\w.-]+)(?::22)?/(.+)|(?![A-Za-z]:)(?:[^@/:]+@)?([\w.-]+):(?!//)/?(.+)", re.ASCII
)
_HOST = re.compile(r"([\w.-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?", re.ASCII)
_PATH = re.compile(r"(/(?!\.+(/|$))[\w.~+%@-]+)+", re.ASCII)
_NO_BRANCH = re.compile(r"[\0- \x7f~^:?*\[\\]|\.\.|@\{|//|^[-/.+]|/\.|[/.]$|\.lock(/|$)|^(@|HEAD)$")


def plain_remote(text: str, *, drop_password: bool = False) -> str:
    """As http or https, with no user name and no final slash. No message repeats what may be a password."""
    text = text.strip()
    if ssh := _SSH.fullmatch(text):
        text = f"https://{ssh[1] or ssh[3]}/{ssh[2] or ssh[4]}"
    if "://" not in text:
        raise FieldError("repo", "that is not a repository's URL; for a folder on this machine, use --dir")
    try:
        parts = urlsplit(text)
        host, path = parts.netloc.rpartition("@")[2].lower(), parts.path.rstrip("/")
        fits = parts.port != 0 and _HOST.fullmatch(host) and _PATH.fullmatch(path) and not parts.query
    except ValueError:
        fits = False
    if not fits or parts.scheme not in ("http", "https") or parts.fragment or len(text) > URL_CHARACTERS:
        raise FieldError("repo", "give the repository's https address, such as https://github.com/OWNER/NAME")
    if parts.password is not None and not drop_password:
        raise FieldError(
            "repo",
            "the repository's URL holds a password, which the agent could read; leave it out, and store it "
            f"with `moorage login git --base-url {parts.scheme}://{host} --username NAME --key-file FILE`",
        )
    return f"{parts.scheme}://{host}{path}"


def parse_repo(text: str) -> tuple[str, str]:
    """`URL[#REF]`."""
    url, _, ref = text.partition("#")
    url = plain_remote(url)
    if ref:
        check_branch(ref, "repo")
    return url, ref


def check_branch(name: str, field: str = "branch") -> None:
    """By the rules of git-check-ref-format, and never one that reads as an option or a forced refspec."""
    if not name or len(name) > 200 or not name.isprintable() or _NO_BRANCH.search(name):
        raise FieldError(field, f"{name[:80]!r} is not a name that git allows for a branch")


def folders_of(urls: Sequence[str]) -> list[str]:
    """Where each is cloned: one alone at the top, and several under their names."""
    if len(urls) == 1:
        return ["."]

    def name(url: str, parts: int) -> str:
        words = "-".join(url.removesuffix(".git").split("/")[-parts:])
        return re.sub(r"^\W|[^\w.-]", "_", words, flags=re.ASCII)

    short = [name(url, 1) for url in urls]
    names = [name(url, 1 if short.count(each) == 1 else 2) for url, each in zip(urls, short, strict=True)]
    if twice := [each for each in names if names.count(each) > 1]:
        raise FieldError("repo", f"two repositories would share the folder {twice[0]}; give each only once")
    return names
